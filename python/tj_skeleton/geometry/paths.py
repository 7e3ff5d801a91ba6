"""A ragged array of polylines, so that operations are vectorised over all edges."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Indices,
    PointMask,
    Points,
    PointValues,
    compute_norms,
)


@dataclass(frozen=True, eq=False)
class Paths:
    """P polylines with N points in all. Iteration yields the (y, x) points of each.

    Attributes
    ----------
    points : (N, 2) float
        The points of all paths, concatenated.
    counts : (P,) int
        The number of points in each path, at least 2.
    """

    points: Points
    counts: Array

    @staticmethod
    def from_lines(lines: Sequence[Points]) -> "Paths":
        counts = np.array([len(line) for line in lines], np.intp)
        return Paths(np.concatenate([np.empty((0, 2)), *lines]), counts)

    @staticmethod
    def from_points(points: Points) -> "Paths":
        """Make a single-point path of each point. Such paths can only be drawn."""
        return Paths(points, np.ones(len(points), np.intp))

    @staticmethod
    def from_parts(parts: Sequence["Paths"]) -> "Paths":
        """Concatenate `parts`, which may be empty."""
        parts = [Paths.from_lines([]), *parts]
        return Paths(
            np.concatenate([part.points for part in parts]),
            np.concatenate([part.counts for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.counts)

    def __iter__(self) -> Iterator[Points]:
        slices = map(slice, self.first_indices.tolist(), (self.last_indices + 1).tolist())
        return map(self.points.__getitem__, slices)

    @cached_property
    def last_indices(self) -> Indices:
        """(P,) the index of each path's last point."""
        indices: Indices = np.cumsum(self.counts) - 1
        return indices

    @cached_property
    def first_indices(self) -> Indices:
        """(P,) the index of each path's first point."""
        indices: Indices = self.last_indices - self.counts + 1
        return indices

    @property
    def end_indices(self) -> Indices:
        """(P, 2) the indices of each path's first and last point."""
        return np.column_stack([self.first_indices, self.last_indices])

    @cached_property
    def path_indices(self) -> Indices:
        """(N,) the index of the path that contains each point."""
        return np.repeat(np.arange(len(self)), self.counts)

    @cached_property
    def steps(self) -> Array:
        """(N, 2) the vector from each point to the next, or zero at a path's last point."""
        steps = np.empty_like(self.points)
        np.subtract(self.points[1:], self.points[:-1], out=steps[:-1])
        steps[self.last_indices] = 0
        return steps

    @cached_property
    def _step_lengths(self) -> PointValues:
        return compute_norms(self.steps)

    @cached_property
    def _cumulative_lengths(self) -> PointValues:
        lengths: PointValues = np.cumsum(self._step_lengths) - self._step_lengths
        return lengths

    @cached_property
    def arc_lengths(self) -> PointValues:
        """The distance along its path from the first point to each point."""
        offsets = self.repeat_per_point(self._cumulative_lengths[self.first_indices])
        lengths: PointValues = self._cumulative_lengths - offsets
        return lengths

    @property
    def end_distances(self) -> tuple[PointValues, PointValues]:
        """The distances along its path from each point to the first and to the last point."""
        return self.arc_lengths, self.repeat_per_point(self.lengths) - self.arc_lengths

    @cached_property
    def lengths(self) -> Array:
        """(P,) the length of each path."""
        return self.sum_per_path(self._step_lengths)

    @property
    def chord_lengths(self) -> Array:
        """(P,) the straight distance between each path's end points."""
        return compute_norms(self.points[self.last_indices] - self.points[self.first_indices])

    @cached_property
    def point_lengths(self) -> PointValues:
        """Half the length of each point's two adjacent steps. They sum to `lengths`."""
        lengths: PointValues = (self._step_lengths + np.roll(self._step_lengths, 1)) / 2
        return lengths

    @cached_property
    def normals(self) -> Array:
        """(N, 2) unit vectors that point to the left of the path's direction, on screen."""
        normals = np.empty_like(self.steps)
        dy, dx = (steps + np.roll(steps, 1) for steps in self.steps.T)
        magnitude = np.maximum(np.sqrt(dy * dy + dx * dx), 1e-12)
        np.divide(-dx, magnitude, out=normals[:, 0])
        np.divide(dy, magnitude, out=normals[:, 1])
        return normals

    def repeat_per_point(self, path_values: Array) -> Array:
        """Expand (P, ...) `path_values` to (N, ...), repeating each for its path's points."""
        return np.repeat(path_values, self.counts, axis=0)

    def sum_per_path(self, point_values: PointValues) -> Array:
        """Sum `point_values` over each path, giving (P,) float."""
        sums: Array = np.add.reduceat(point_values, self.first_indices, dtype=float)
        return sums

    @property
    def bounding_boxes(self) -> Array:
        """(P, 2, 2) the minimum (y, x) and maximum (y, x) of each path."""
        reducers = (np.minimum, np.maximum)
        return np.stack([ufunc.reduceat(self.points, self.first_indices) for ufunc in reducers], 1)

    def interpolate_points(self, path_indices: Indices, arc_lengths: Array) -> Points:
        """Return the point at `arc_lengths[i]` along path `path_indices[i]`, clipped to its ends."""
        if not len(self):
            return np.empty((0, 2))
        starts = self._interpolation_axis[self.first_indices][path_indices]
        positions = starts + np.clip(arc_lengths, 0, self.lengths[path_indices])
        # A complex view interpolates both coordinates with one search.
        complex_points = np.ascontiguousarray(self.points, float).view(complex)[:, 0]
        interpolated: Array = np.interp(positions, self._interpolation_axis, complex_points)
        return interpolated.view(float).reshape(-1, 2)

    @cached_property
    def _interpolation_axis(self) -> PointValues:
        """The cumulative length, with a gap of 1 between paths to keep it increasing."""
        axis: PointValues = self._cumulative_lengths + self.path_indices
        return axis

    @cached_property
    def midpoints(self) -> Points:
        """(P, 2) the point halfway along each path."""
        return self.interpolate_points(np.arange(len(self)), self.lengths / 2)

    def with_points(self, points: Points) -> "Paths":
        """Return paths with the same `counts` and these N `points`."""
        return Paths(points, self.counts)

    def shift_along_normals(self, offsets: PointValues) -> "Paths":
        """Move each point along its normal. Positive `offsets` are to the left."""
        points = np.empty_like(self.points)
        for axis in (0, 1):
            np.add(self.points[:, axis], offsets * self.normals[:, axis], out=points[:, axis])
        return self.with_points(points)

    def open_rings(self) -> "Paths":
        """Remove the repeated last point of each closed path."""
        return Paths(np.delete(self.points, self.last_indices, axis=0), self.counts - 1)

    def select_paths(self, selection: Array, *, is_reversed: Array | None = None) -> "Paths":
        """Return the paths in `selection`, a (P,) mask or indices.

        `is_reversed` has a flag for each selected path, which reverses its point order.
        """
        counts = self.counts[selection]
        offsets = enumerate_within_groups(counts)
        if is_reversed is not None:
            reversed_offsets = np.repeat(counts - 1, counts) - offsets
            offsets = np.where(np.repeat(is_reversed, counts), reversed_offsets, offsets)
        indices = np.repeat(self.first_indices[selection], counts) + offsets
        return Paths(self.points.take(indices, axis=0), counts)

    def resample_points(self, max_spacing: float) -> "Paths":
        """Return the same curves with evenly spaced points, at most `max_spacing` apart."""
        counts = np.maximum(np.ceil(self.lengths / max_spacing).astype(np.intp), 1) + 1
        path_indices = np.repeat(np.arange(len(self)), counts)
        arc_lengths = enumerate_within_groups(counts) * (self.lengths / (counts - 1))[path_indices]
        return Paths(self.interpolate_points(path_indices, arc_lengths), counts)

    def smooth_values(self, values: Array, pass_count: int, *, fix_ends: bool = False) -> Array:
        """Filter (N, ...) `values` along each path with the kernel [1, 2, 1] / 4.

        The result approximates a Gaussian with a variance of `pass_count` / 2 squared steps.
        With `fix_ends`, the values at the end points do not change.
        """
        for _ in range(pass_count):
            smoothed = values * 2
            smoothed[1:] += values[:-1]
            smoothed[:-1] += values[1:]
            smoothed *= 0.25
            for end, step in ((self.first_indices, 1), (self.last_indices, -1)):
                smoothed[end] = values[end] if fix_ends else (values[end] + values[end + step]) / 2
            values = smoothed
        return values

    def smooth_points(self, pass_count: int) -> "Paths":
        """Apply `smooth_values` to the coordinates, with fixed end points."""
        return self.with_points(self.smooth_values(self.points, pass_count, fix_ends=True))

    def find_runs(self, flags: PointMask) -> tuple[Indices, Indices]:
        """Return the first and last point index of each run of true `flags` within a path."""
        previous, following = np.roll(flags, 1), np.roll(flags, -1)
        previous[self.first_indices] = False
        following[self.last_indices] = False
        return np.flatnonzero(flags & ~previous), np.flatnonzero(flags & ~following)

    def extract_runs(self, flags: PointMask) -> tuple["Paths", Indices]:
        """Return each run of true `flags` as a path, and the index of the path that contains it.

        A run extends half a step beyond its end points, so its length is the sum of its
        `point_lengths`, and the runs of `flags` and `~flags` partition the paths.
        """
        first, last = self.find_runs(flags)
        counts = last - first + 3
        indices = np.repeat(first - 1, counts) + enumerate_within_groups(counts)
        runs = Paths(self.points.take(indices, axis=0, mode="clip"), counts)
        runs.points[runs.first_indices] = self.points[first] - self.steps[first - 1] / 2
        runs.points[runs.last_indices] = self.points[last] + self.steps[last] / 2
        return runs, self.path_indices[first]


def enumerate_within_groups(counts: Array) -> Indices:
    """Concatenate `range(count)` for each of `counts`: [2, 3] gives [0, 1, 0, 1, 2]."""
    indices: Indices = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return indices
