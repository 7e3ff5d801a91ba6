"""The parts of a tracing that are reliable enough to train on."""

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, Image, Mask, resize_mask
from tj_skeleton.geometry.graph import CELL_FREE_LABEL
from tj_skeleton.geometry.raster import draw_lines
from tj_skeleton.result import InMemoryResult

_MIN_COVERAGE = 0.4  # an edge with less stain may be false; one with more teaches gap closing
_MIN_SOLIDITY = 0.85  # a more concave cell may be two merged cells
_LINE_MARGIN = 0.08  # cell diameters


def compute_line_margin(diameter_px: float) -> int:
    """Return the distance in pixels to which an unreliable line invalidates the labels."""
    return max(2, round(_LINE_MARGIN * diameter_px))


def compute_confidence_mask(result: InMemoryResult) -> Mask:
    """Return the (H, W) mask of the tissue in which the tracing of `result` is reliable.

    It excludes weakly stained edges, ungraded stretches and the margins of cell-free regions. It
    also excludes concave and oversized cells.
    """
    graph, cells = result.graph, result.cells
    margin_px = compute_line_margin(result.cell_diameter_px or 0)

    def dilate_lines(lines: Image) -> Mask:
        return cv2.dilate(lines, np.ones((2 * margin_px + 1,) * 2)) > 0

    def draw_edges(is_selected: Array) -> Image:
        return draw_lines(graph.paths.select_paths(is_selected), graph.shape)

    is_irregular = np.append(False, (cells["oversized"] > 0) | (cells["solidity"] < _MIN_SOLIDITY))
    is_near_border = dilate_lines(result.skeleton.view(np.uint8))
    is_uncertain = dilate_lines(draw_edges(~(result.edges["coverage"].to_numpy() >= _MIN_COVERAGE)))
    is_uncertain |= dilate_lines(draw_lines(result.ungraded_paths, graph.shape)) | (
        is_irregular[result.labels] & ~is_near_border
    )
    is_uncertain |= dilate_lines(draw_edges(graph.borders_cell_free))
    is_confident: Mask = (
        resize_mask(graph.region_classes > CELL_FREE_LABEL, graph.shape)
    ) & ~is_uncertain
    return is_confident
