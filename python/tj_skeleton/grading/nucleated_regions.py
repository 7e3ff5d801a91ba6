"""Reclassification of cell-free regions that contain nuclei as unstained tissue."""

from dataclasses import replace

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, make_disk, rescale_points, sample_nearest
from tj_skeleton.geometry.graph import CELL_FREE_LABEL, FIRST_TISSUE_LABEL, Graph
from tj_skeleton.grading.grading import Grading
from tj_skeleton.tracing.nuclei import Nuclei

_MAX_NUCLEUS_DISTANCE = 0.75  # in cell diameters; this includes the corners of the cell
_DIAMETER_PER_NUCLEAR_RADIUS = 6.0  # used if the cell diameter is unknown
_BORDER_PER_AREA = 2.1  # border length * cell diameter / area, for regular hexagons


def reclassify_nucleated_regions(
    grading: Grading, nuclei: Nuclei, diameter_px: float | None
) -> Grading:
    """Return `grading` with the cell-free area around `nuclei` reclassified as unstained tissue.

    The total border loss is unchanged: part of it moves from `cell_free_fraction` to `stain_loss`.
    If `diameter_px` is None, the cell diameter is estimated from the size of the nuclei.
    """
    graph, loss = grading.graph, grading.loss
    points = rescale_points(nuclei.centres, graph.shape, graph.region_classes.shape)
    points = points[sample_nearest(graph.region_classes, points) == CELL_FREE_LABEL]
    if not len(points):
        return grading
    diameter = diameter_px or _DIAMETER_PER_NUCLEAR_RADIUS * float(np.median(nuclei.semi_axes))
    non_nucleus = np.ones(graph.region_classes.shape, np.uint8)
    non_nucleus[tuple(np.rint(points).astype(int).clip(0, np.array(non_nucleus.shape) - 1).T)] = 0
    distance = cv2.distanceTransform(non_nucleus, cv2.DIST_L2, 5)
    # The maps of an image with no cells are square, whatever its shape.
    scale_factor = (graph.region_classes.size / (graph.shape[0] * graph.shape[1])) ** 0.5
    is_nucleated = (graph.region_classes == CELL_FREE_LABEL) & (
        distance < _MAX_NUCLEUS_DISTANCE * diameter * scale_factor
    )

    area = np.minimum(
        loss.grid.compute_means(is_nucleated) * loss.grid.square_px2, loss.cell_free_px2
    )
    tissue, expected = float(loss.tissue_px2.sum()), float(loss.expected_px.sum())
    length = area * (expected / tissue if expected > 0 else _BORDER_PER_AREA / diameter)
    loss = replace(
        loss,
        tissue_px2=loss.tissue_px2 + area,
        cell_free_px2=loss.cell_free_px2 - area,
        expected_px=loss.expected_px + length,
        untraced_lost_px=loss.untraced_lost_px + length,
    )
    return replace(grading, graph=_add_tissue_region(graph, is_nucleated), loss=loss)


def _add_tissue_region(graph: Graph, is_nucleated: Array) -> Graph:
    """Add `is_nucleated` as one tissue region. Adjacent edges no longer bound a cell-free region."""
    midpoints = rescale_points(graph.paths.midpoints, graph.shape, is_nucleated.shape)
    is_adjacent = (
        sample_nearest(cv2.dilate(is_nucleated.view(np.uint8), make_disk(3)), midpoints) > 0
    )
    return replace(
        graph,
        region_classes=np.where(is_nucleated, np.uint8(FIRST_TISSUE_LABEL), graph.region_classes),
        edge_regions=np.where(
            (graph.edge_regions == CELL_FREE_LABEL) & is_adjacent[:, None],
            len(graph.is_cell),
            graph.edge_regions,
        ),
        is_cell=np.append(graph.is_cell, False),
    )
