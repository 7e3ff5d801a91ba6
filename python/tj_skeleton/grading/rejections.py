"""Replay of the edits that reject loss away from the traced borders."""

from dataclasses import replace

import numpy as np

from tj_skeleton.geometry.arrays import resize_mask
from tj_skeleton.geometry.graph import CELL_FREE_LABEL, OUTSIDE_LABEL
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.geometry.raster import draw_lines
from tj_skeleton.grading.grading import Grading


def apply_loss_edits(grading: Grading) -> Grading:
    """Replay "reject-unstained" and "reject-loss" on the grid squares that their areas touch.

    Both remove the untraced lost border from the lost and the expected length. "reject-loss" also
    excludes the cell-free area; `apply_break_edits` has removed its gaps.
    """
    edits, loss, graph = grading.edits, grading.loss, grading.graph
    if not edits or not (rejections := edits.filter_by_kind("reject-unstained", "reject-loss")):
        return grading
    grid_shape, applied_edits = loss.grid.shape, set(grading.grades.applied_edits)
    untraced, cell_free = loss.untraced_lost_px.copy(), loss.cell_free_px2.copy()
    for index, edit in rejections:
        area = edit.drawn_shape.rescale_rings(edits.shape, grid_shape)
        mask = area.to_mask(grid_shape) | (draw_lines(Paths.from_lines(area.lines), grid_shape) > 0)
        for plane in (untraced, cell_free) if edit.kind == "reject-loss" else (untraced,):
            if plane[mask].any():
                plane[mask] = 0
                applied_edits.add(index)
    classes = graph.region_classes
    is_excluded = resize_mask(cell_free != loss.cell_free_px2, classes.shape)
    classes = np.where(is_excluded & (classes == CELL_FREE_LABEL), np.uint8(OUTSIDE_LABEL), classes)
    expected = np.maximum(loss.expected_px - (loss.untraced_lost_px - untraced), 0)
    return replace(
        grading,
        graph=replace(graph, region_classes=classes),
        grades=replace(grading.grades, applied_edits=frozenset(applied_edits)),
        loss=replace(
            loss, cell_free_px2=cell_free, untraced_lost_px=untraced, expected_px=expected
        ),
    )
