"""The cell table, measured on each cell's sub-pixel outline."""

from weakref import WeakKeyDictionary

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Indices,
    LabelImage,
    Points,
    divide_or_nan,
    find_unique,
)
from tj_skeleton.geometry.graph import OUTSIDE_LABEL, Graph
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.geometry.raster import fill_outlines
from tj_skeleton.geometry.windows import Window
from tj_skeleton.measures.tables import Table, make_position_table

_CONCAVE_SOLIDITY = 0.9  # two hexagons without their common border have a solidity of 0.86
_OVERSIZED_RATIO = 2.5  # healthy binucleate RPE cells have about twice their neighbours' area
# A correction that only regrades borders measures the same graph again.
_shapes_by_graph: WeakKeyDictionary[Graph, Table] = WeakKeyDictionary()


def measure_cell_shapes(graph: Graph) -> Table:
    """Return the columns of the cell table that need no intensities."""
    outlines = graph.outlines
    areas, centroids, elongations, orientations = _compute_moments(outlines)
    centred_points = (outlines.points - outlines.repeat_per_point(centroids)).astype(np.float32)
    hulls = map(cv2.convexHull, outlines.with_points(centred_points))
    solidities = divide_or_nan(areas, np.fromiter(map(cv2.contourArea, hulls), float)).clip(max=1)
    pairs = _find_adjacent_pairs(graph)
    neighbour_counts = np.bincount(pairs.ravel(), minlength=len(graph.is_cell))[graph.is_cell]
    side_counts = np.where(neighbour_counts >= 3, neighbour_counts, np.nan)
    polygonality = divide_or_nan(
        4 * side_counts * np.tan(np.pi / side_counts) * areas, outlines.lengths**2
    )
    # The mean side length, relative to that of the regular polygon with the same area.
    side_ratios = divide_or_nan(1, np.sqrt(polygonality))
    deviations = np.abs(1 - side_ratios) + np.abs(1 - polygonality)
    neighbour_areas = _compute_neighbour_mean_area(graph, pairs, areas)
    return make_position_table(centroids) | {
        "area": areas,
        "perimeter": outlines.lengths,
        "elongation": elongations,
        "solidity": solidities,
        "shape_index": divide_or_nan(outlines.lengths, np.sqrt(areas)),
        "neighbours": neighbour_counts,
        "polygonality": polygonality,
        "polygonality_score": 5 * (2 - deviations),
        "orientation_deg": orientations,
        "touches_cell_free": (graph.sum_per_cell(graph.borders_cell_free) > 0).astype(int),
        "concave": (solidities < _CONCAVE_SOLIDITY).astype(int),
        "oversized": (areas > _OVERSIZED_RATIO * neighbour_areas).astype(int),
        "frame_weight": compute_frame_weights(outlines, _compute_frame_size(graph)),
    }


def measure_cells(graph: Graph, edges: Table) -> Table:
    """Return the cell table, given the edge table from `measure_edges`."""
    sum_per_cell = graph.sum_per_cell
    graded_lengths = edges["length"] - edges["ungraded_length"]

    def average_graded(stem: str) -> Array:
        sums = sum_per_cell(np.nan_to_num(edges[stem]) * graded_lengths)
        means: Array = divide_or_nan(sums, sum_per_cell(graded_lengths))
        return means

    if graph not in _shapes_by_graph:
        _shapes_by_graph[graph] = measure_cell_shapes(graph)
    return _shapes_by_graph[graph] | {
        "intensity": average_graded("intensity"),
        "coverage": average_graded("coverage"),
        "break_count": sum_per_cell(edges["break_count"]).astype(int),
        "ungraded_fraction": divide_or_nan(
            sum_per_cell(edges["ungraded_length"]), sum_per_cell(edges["length"])
        ),
    }


def find_majority_labels(graph: Graph, labels: LabelImage) -> Array:
    """Return the most frequent non-zero value of `labels` in each cell, or NaN if there is none."""
    cells = fill_outlines(graph.outlines, graph.shape)
    overlap = (cells > 0) & (labels > 0)
    keys, counts = np.unique(
        cells[overlap].astype(np.int64) << 32 | labels[overlap].astype(np.int64), return_counts=True
    )
    keys = keys[np.argsort(counts, kind="stable")]
    majority = np.full(len(graph.outlines), np.nan)
    majority[(keys >> 32) - 1] = keys & 0xFFFFFFFF  # the last assignment has the highest count
    return majority


def to_axial_degrees(double_angle_vectors: Array) -> Array:
    """Return half the argument of each complex number, in degrees in [0, 180)."""
    degrees: Array = np.round(np.angle(double_angle_vectors, deg=True) / 2, 4) % 180
    return degrees


def _compute_moments(outlines: Paths) -> tuple[Array, Points, Array, Array]:
    """Return the area, centroid, axis ratio and orientation of closed polygons (Green's theorem)."""
    origins = outlines.points[outlines.first_indices]
    y, x = (outlines.points[:, i] - outlines.repeat_per_point(origins[:, i]) for i in (0, 1))
    # Each ring now starts and ends at (0, 0), so the step to the next ring contributes nothing.
    next_y, next_x = np.roll(y, -1), np.roll(x, -1)
    cross = y * next_x - x * next_y
    areas = outlines.sum_per_path(cross) / 2

    def compute_mean(values: Array) -> Array:
        means: Array = outlines.sum_per_path(values * cross) / np.where(areas == 0, 1, areas)
        return means

    sum_y, sum_x = y + next_y, x + next_x
    mean_y, mean_x = compute_mean(sum_y) / 6, compute_mean(sum_x) / 6
    yy = compute_mean(sum_y * sum_y - y * next_y) / 12 - mean_y**2
    xx = compute_mean(sum_x * sum_x - x * next_x) / 12 - mean_x**2
    xy = compute_mean(sum_x * sum_y + x * y + next_x * next_y) / 24 - mean_x * mean_y
    # The eigenvalues of the covariance matrix are mean ± half_range.
    mean, half_range = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    elongations = np.sqrt(divide_or_nan(mean + half_range, (mean - half_range).clip(0)).clip(1))
    orientations = to_axial_degrees(xx - yy - 2j * xy)  # y points down
    return np.abs(areas), origins + np.column_stack([mean_y, mean_x]), elongations, orientations


def _find_adjacent_pairs(graph: Graph) -> Indices:
    """Return the (N, 2) distinct pairs of tissue regions that share an edge."""
    left, right = graph.edge_regions[~graph.borders_cell_free].astype(np.int64).T
    keys = np.minimum(left, right) * len(graph.is_cell) + np.maximum(left, right)
    return np.column_stack(np.divmod(find_unique(keys), len(graph.is_cell)))


def _compute_neighbour_mean_area(graph: Graph, pairs: Indices, areas: Array) -> Array:
    """Return the geometric mean area of each cell's whole neighbours.

    The geometric mean of all cells counts as one additional neighbour.
    """
    first, second = graph.cell_ids[pairs[graph.is_cell[pairs].all(axis=1)]].T - 1
    log_areas = np.log(areas.clip(1e-9))
    cells, neighbours = np.concatenate([first, second]), np.concatenate([second, first])
    image_mean = log_areas.sum() / max(len(areas), 1)
    sums = np.bincount(cells, log_areas[neighbours], len(areas)) + image_mean
    means: Array = np.exp(sums / (np.bincount(cells, minlength=len(areas)) + 1))
    return means


def _compute_frame_size(graph: Graph) -> Array:
    """Return the (height, width) in image pixels of the bounding box of the analysed area."""
    box = Window.from_mask(graph.region_classes != OUTSIDE_LABEL)
    size: Array = np.divide(box.shape, graph.region_classes.shape) * graph.shape
    return size


def compute_frame_weights(outlines: Paths, frame_size: Array) -> Array:
    """Return the Miles-Lantuéjoul weight of each outline, in a (height, width) `frame_size`.

    That is the inverse of the probability that the outline lies wholly inside the frame.
    """
    if not len(outlines):
        return np.empty(0)
    extents = np.diff(outlines.bounding_boxes, axis=1)[:, 0]
    # The limit of 5 per axis keeps one cell that barely fits from outweighing all the others.
    weights: Array = (frame_size / np.maximum(frame_size - extents, 0.2 * frame_size)).prod(axis=1)
    return weights
