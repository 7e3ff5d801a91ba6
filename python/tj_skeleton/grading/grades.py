"""The classification of each path point as stained, broken or ungraded."""

from dataclasses import dataclass, replace

import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Indices,
    PointMask,
    PointValues,
    compute_norms,
    sample_nearest,
)
from tj_skeleton.geometry.graph import Graph
from tj_skeleton.geometry.paths import Paths, enumerate_within_groups
from tj_skeleton.geometry.shapes import DrawnShape
from tj_skeleton.inference.maps import compute_unstained_probability
from tj_skeleton.tracing.edits import Edits

MIN_BREAK_LENGTH = 2.0  # border widths: shorter dips are the beading of healthy ZO-1
_MAX_GRANULE_LENGTH = 1.8  # border widths: shorter stain between two gaps does not separate them
_MIN_PEAK_PROBABILITY = 0.8  # a gap has a point that is unstained with at least this probability
EDIT_TOLERANCE = 0.12  # cell diameters between a drawn line and the border that it marks


@dataclass(frozen=True, eq=False)
class Grades:
    """One value per point of the graph's paths. No point is both broken and ungraded."""

    broken: PointMask
    ungraded: PointMask
    unstained: PointValues  # a probability; it is also high in gaps too short to be breaks
    applied_edits: frozenset[int] = frozenset()  # the indices of the edits that changed a grade
    is_added: PointMask | bool = False  # by an edit, so certainly a break

    @property
    def stained(self) -> PointMask:
        mask: PointMask = ~(self.broken | self.ungraded)
        return mask

    @property
    def fully_stained(self) -> PointMask:
        """Stained, and not in a gap of any length."""
        mask: PointMask = self.stained & (self.unstained < 0.5)
        return mask

    def select_confident_gaps(self, paths: Paths) -> PointMask:
        """Return the points in gaps of any length, without those that noise alone could cause."""
        first, last = paths.find_runs(self.unstained > 0.5)
        is_confident = _sum_runs(self.unstained > _MIN_PEAK_PROBABILITY, first, last) > 0
        return _mask_runs(paths, first, last, is_confident)

    def select_short_gaps(self, graph: Graph) -> PointMask:
        """Return the points that count as lost, but are not in a break."""
        mask: PointMask = self.select_confident_gaps(graph.paths) & ~self.broken
        mask &= self.select_counted_points(graph)
        return mask

    def select_counted_points(self, graph: Graph) -> PointMask:
        """Return the graded points between two cells: the denominator of the break fraction."""
        mask: PointMask = ~(self.ungraded | graph.paths.repeat_per_point(graph.borders_cell_free))
        return mask


def grade_path_points(
    graph: Graph,
    relative_stain: PointValues,
    is_ungraded: PointMask,
    border_width_px: float,
    break_threshold: float,
) -> Grades:
    """Classify each point of `graph.paths` as stained, broken or ungraded.

    Parameters
    ----------
    relative_stain : (N,) float
        Stain at each path point, where 1 is an intact border.
    is_ungraded : (N,) bool
        Points where image quality prevents grading.
    border_width_px : float
        Typical border FWHM, which sets the minimum break length.
    break_threshold : float
        A point is unstained if P(stain < `break_threshold`) exceeds 0.5.
    """
    paths = graph.paths
    probabilities = compute_unstained_probability(relative_stain, break_threshold)
    is_gap = probabilities > 0.5
    first, last = paths.find_runs(~is_gap)
    edges = paths.path_indices[first]
    is_between_gaps = (first > paths.first_indices[edges]) & (last < paths.last_indices[edges])
    is_short = _sum_runs(paths.point_lengths, first, last) < _MAX_GRANULE_LENGTH * border_width_px
    is_gap |= _mask_runs(paths, first, last, is_between_gaps & is_short)

    first, last = paths.find_runs(is_gap)
    # An edge beside a cell-free region joins no two cells, so missing stain there is no break.
    cannot_break = is_ungraded | paths.repeat_per_point(graph.borders_cell_free)
    is_undecidable = _sum_runs(cannot_break, first, last) > 0
    is_confident = _sum_runs(probabilities > _MIN_PEAK_PROBABILITY, first, last) > 0
    is_long = _measure_gaps(graph, first, last) >= MIN_BREAK_LENGTH * border_width_px
    return Grades(
        broken=_mask_runs(paths, first, last, is_confident & is_long & ~is_undecidable),
        ungraded=is_ungraded | _mask_runs(paths, first, last, is_undecidable),
        unstained=probabilities,
    )


def _measure_gaps(graph: Graph, first: Indices, last: Indices) -> Array:
    """Return each run's length, plus half of that of the runs that it meets at a junction."""
    paths = graph.paths
    lengths, edges = _sum_runs(paths.point_lengths, first, last), paths.path_indices[first]
    reaches_node = [first == paths.first_indices[edges], last == paths.last_indices[edges]]
    runs, ends = np.nonzero(np.column_stack(reaches_node))
    nodes = graph.edge_nodes[edges[runs], ends]
    node_totals = np.bincount(nodes, lengths[runs], len(graph.nodes))
    np.add.at(lengths, runs, (node_totals[nodes] - lengths[runs]) / 2)
    return lengths


def apply_break_edits(
    grades: Grades, graph: Graph, edits: Edits | None, diameter_px: float
) -> Grades:
    """Replay the edits that add breaks, or reject breaks and short gaps, in chronological order."""
    if not edits:
        return grades
    applied_edits, paths = set(), graph.paths
    for index, edit in edits.filter_by_kind("add-break", "reject-break", "reject-loss"):
        shape = edit.drawn_shape.rescale_rings(edits.shape, graph.shape)
        is_marked = select_marked_points(graph, shape, EDIT_TOLERANCE * diameter_px)
        if edit.kind == "add-break":
            is_marked &= ~paths.repeat_per_point(graph.borders_cell_free)
            is_changed = is_marked & ~grades.broken
            broken, ungraded = grades.broken | is_marked, grades.ungraded & ~is_marked
        else:
            first, last = paths.find_runs(grades.broken | grades.select_short_gaps(graph))
            is_changed = _mask_runs(paths, first, last, _sum_runs(is_marked, first, last) > 0)
            broken, ungraded = grades.broken & ~is_changed, grades.ungraded
        if is_changed.any():
            unstained = np.where(is_changed, broken, grades.unstained)
            is_added = broken & (grades.is_added | is_changed)
            grades = Grades(broken, ungraded, unstained, is_added=is_added)
            applied_edits.add(index)
    return replace(grades, applied_edits=frozenset(applied_edits))


def select_marked_points(graph: Graph, shape: DrawnShape, tolerance_px: float) -> PointMask:
    """Return the path points inside an area, or those nearest to a line within `tolerance_px`."""
    paths, points = graph.paths, graph.paths.points.copy()
    if shape.form == "area":
        return sample_nearest(shape.to_mask(graph.shape), points)
    # The edges at a junction share their end point, so each is moved to the centre of its half step.
    points[paths.first_indices] += paths.steps[paths.first_indices] / 4
    points[paths.last_indices] -= paths.steps[paths.last_indices - 1] / 4
    line = Paths.from_lines(shape.lines).resample_points(0.5).points
    is_marked = np.zeros(len(points), bool)
    low, high = line.min(0) - tolerance_px, line.max(0) + tolerance_px
    candidates = np.flatnonzero(((points > low) & (points < high)).all(1))
    for point in line if len(candidates) else ():
        distances = compute_norms(points[candidates] - point)
        is_marked[candidates[distances.argmin()]] |= distances.min() < tolerance_px
    return is_marked


def _sum_runs(values: PointValues, first: Indices, last: Indices) -> Array:
    """Return the sum of `values` from each of `first` to its `last`, inclusive."""
    cumulative = np.zeros(len(values) + 1)
    np.cumsum(values, out=cumulative[1:])
    sums: Array = cumulative[last + 1] - cumulative[first]
    return sums


def _mask_runs(paths: Paths, first: Indices, last: Indices, is_selected: Array) -> PointMask:
    """Return the points of `paths` that lie in a run with `is_selected`."""
    mask = np.zeros(len(paths.points), bool)
    counts = (last - first + 1)[is_selected]
    mask[np.repeat(first[is_selected], counts) + enumerate_within_groups(counts)] = True
    return mask
