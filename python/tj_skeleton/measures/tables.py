"""The table type, and the edge, break and junction tables."""

import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Image,
    Mask,
    Points,
    PointValues,
    divide_or_nan,
    sample_bilinear,
    sample_nearest,
)
from tj_skeleton.geometry.graph import CELL_FREE_LABEL, Graph
from tj_skeleton.grading.border_estimates import BorderEstimates
from tj_skeleton.grading.grades import Grades
from tj_skeleton.grading.ridge_profiles import CYTOPLASM, RidgeProfiles

# Columns of equal length, keyed by column stem and in pixel units. A stem that starts with an
# underscore is an intermediate term of the summary, and is not written to any file.
Table = dict[str, Array]
_MIN_OBSERVED_COVERAGE = 0.25  # an edge with less coverage is reported as inferred


def make_position_table(points: Points) -> Table:
    """Return a table with the columns `id` (from 1), `x` and `y`."""
    return {"id": np.arange(1, len(points) + 1), "x": points[:, 1], "y": points[:, 0]}


def get_positions(table: Table) -> Points:
    """Return the (y, x) of each row."""
    return np.column_stack([table["y"], table["x"]])


def select_rows(table: Table, is_selected: Array) -> Table:
    """Return the rows for which the boolean `is_selected` is true."""
    indices = np.flatnonzero(is_selected)
    return {stem: column.take(indices) for stem, column in table.items()}


def measure_edges(
    graph: Graph, grades: Grades, ridges: RidgeProfiles, image: Image, saturation_mask: Mask
) -> Table:
    """Return the edge table. `image` and `saturation_mask` have the shape of `graph`."""
    paths = graph.paths

    def sum_lengths(weights: PointValues) -> Array:
        return paths.sum_per_path(paths.point_lengths * weights)

    graded = paths.point_lengths * ~grades.ungraded
    graded_length = paths.sum_per_path(graded)
    coverage = divide_or_nan(sum_lengths(grades.fully_stained), graded_length)
    intensity = paths.sum_per_path(sample_bilinear(image, *paths.points.T) * graded)
    is_tissue = graph.edge_regions != CELL_FREE_LABEL
    cytoplasm = np.column_stack(
        [paths.sum_per_path(side[CYTOPLASM] * graded) for side in (ridges.left, ridges.right)]
    )
    junction_a, junction_b = _replace_zero_with_nan(graph.junction_ids[graph.edge_nodes]).T
    cell_a, cell_b = _replace_zero_with_nan(graph.cell_ids[graph.edge_regions]).T
    break_edges = paths.path_indices[paths.find_runs(grades.broken)[0]]
    is_saturated = sample_nearest(saturation_mask, paths.points)
    return make_position_table(paths.midpoints) | {
        "_borders_cell_free": graph.borders_cell_free,
        "junction_a": junction_a,
        "junction_b": junction_b,
        "cell_a": cell_a,
        "cell_b": cell_b,
        "length": paths.lengths,
        "tortuosity": divide_or_nan(paths.lengths, paths.chord_lengths),
        "width": ridges.compute_widths_px(grades.stained),
        "intensity": divide_or_nan(intensity, graded_length),
        "cytoplasm_intensity": divide_or_nan(
            (cytoplasm * is_tissue).sum(1), graded_length * is_tissue.sum(1)
        ),
        "coverage": coverage,
        "inferred": (coverage < _MIN_OBSERVED_COVERAGE).astype(int),
        "break_count": np.bincount(break_edges, minlength=len(paths)),
        "break_length": sum_lengths(grades.broken),
        "ungraded_length": sum_lengths(grades.ungraded),
        "saturated_fraction": divide_or_nan(sum_lengths(is_saturated), paths.lengths),
    }


def measure_breaks(graph: Graph, grades: Grades, estimates: BorderEstimates, edges: Table) -> Table:
    """Return the break table, with a row for each run of broken points on an edge."""
    breaks, edge_indices = graph.paths.extract_runs(grades.broken)
    point_counts = breaks.counts - 2  # without the two interpolated end points
    break_indices = np.repeat(np.arange(len(breaks)), point_counts)
    confidence = np.where(grades.is_added, 1, estimates.gap_confidence)
    stain_sums, confidence_sums = (
        np.bincount(break_indices, values[grades.broken], len(breaks))
        for values in (estimates.stain, confidence)
    )
    return make_position_table(breaks.midpoints) | {
        "length": breaks.lengths,
        "edge": edge_indices + 1,
        "cell_a": edges["cell_a"][edge_indices],
        "cell_b": edges["cell_b"][edge_indices],
        "residual_stain": stain_sums / point_counts,
        "confidence": confidence_sums / point_counts,
    }


def sum_over_incident_edges(graph: Graph, point_values: PointValues) -> Array:
    """For each node, sum `point_values` at the end points of the edges that meet there."""
    end_values = point_values[graph.paths.end_indices].ravel()
    return np.bincount(graph.edge_nodes.ravel(), end_values, len(graph.nodes))


def measure_junctions(graph: Graph, grades: Grades, image: Image) -> Table:
    """Return the junction table. A junction is stained if any incident edge is stained there."""
    is_stained, has_ungraded_edge = (
        sum_over_incident_edges(graph, flags)[graph.is_junction] > 0
        for flags in (grades.stained, grades.ungraded)
    )
    is_ungraded = has_ungraded_edge & ~is_stained
    return make_position_table(graph.junctions) | {
        "degree": graph.degree[graph.is_junction],
        "stained": np.where(is_ungraded, np.nan, is_stained),
        "intensity": np.where(is_ungraded, np.nan, sample_bilinear(image, *graph.junctions.T)),
    }


def _replace_zero_with_nan(ids: Array) -> Array:
    return np.where(ids > 0, ids, np.nan)
