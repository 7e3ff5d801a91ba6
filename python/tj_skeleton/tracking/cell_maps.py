"""A frame's cells at the linker's working scale, with their moments and neighbour graph."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Image,
    Indices,
    LabelImage,
    Points,
    Shape,
    make_disk,
    rescale_points,
    sample_nearest,
)
from tj_skeleton.geometry.labels import sum_by_label

_WORKING_DIAMETER_PX = 20
_GAP_RADIUS = 0.1  # cell diameters; a narrower unlabelled gap is a border between cells


@dataclass(frozen=True, eq=False)
class PairTable:
    """A value for each of N distinct pairs of labels, which are sorted.

    A SciPy sparse matrix would spend a third of the linker's time on argument checks.
    """

    rows: Indices
    columns: Indices
    values: Array

    @classmethod
    def from_sums(cls, rows: Array, columns: Array, weights: Array | None = None) -> "PairTable":
        """Sum `weights`, or count the occurrences, for each distinct pair."""
        keys, indices = np.unique(_pack_pairs(rows, columns), return_inverse=True)
        return cls(keys >> 32, keys & 0xFFFFFFFF, np.bincount(indices, weights).astype(float))

    def get_values(self, rows: Array, columns: Array | int) -> Array:
        """Return the value of each pair, or 0 if it is absent."""
        keys, queries = _pack_pairs(self.rows, self.columns), _pack_pairs(rows, columns)
        indices = np.searchsorted(keys[:-1], queries)
        values: Array = self.values[indices] * (keys[indices] == queries)
        return values


def _pack_pairs(rows: Array, columns: Array | int) -> Array:
    return rows.astype(np.int64) << 32 | columns


@dataclass(frozen=True, eq=False)
class CellMap:
    """Arrays are indexed by label, and label 0 is the area without cells."""

    labels: LabelImage  # int32
    label_count: int  # exceeds every label
    diameter_px: float  # the movie's typical cell diameter, in the pixels of `labels`

    @classmethod
    def from_labels(cls, labels: LabelImage, diameter_px: float) -> "CellMap":
        """Downsample `labels`, keeping every label, and close the gaps between adjacent cells."""
        scale = min(1, _WORKING_DIAMETER_PX / diameter_px)
        shape = np.ceil(np.multiply(labels.shape, scale)).astype(int)
        rows, columns = (
            ((np.arange(size) + 0.5) * full_size / size).astype(int)
            for size, full_size in zip(shape, labels.shape, strict=True)
        )
        small, areas = labels[rows].take(columns, axis=1).astype(np.int32), sum_by_label(labels)
        is_lost = (areas > 0) & (sum_by_label(small, None, len(areas)) == 0)
        if is_lost[1:].any():
            y, x = np.nonzero(is_lost[labels] & (labels > 0))
            small[y * shape[0] // len(labels), x * shape[1] // labels.shape[1]] = labels[y, x]
        is_empty = (small == 0).view(np.uint8)
        disk = make_disk(max(1, round(_GAP_RADIUS * diameter_px * scale)))
        is_gap = is_empty > cv2.morphologyEx(is_empty, cv2.MORPH_OPEN, disk)
        if is_gap.any():
            nearest = cv2.distanceTransformWithLabels(
                is_empty, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
            )[1]
            small[is_gap] = small[small > 0][nearest[is_gap] - 1]
        return cls(small, len(areas), diameter_px * scale)

    def find_label(self, point: tuple[float, float], input_shape: Shape) -> int:
        """Return the label at `point`, which is (y, x) on an image of `input_shape`."""
        points = rescale_points(np.array([point], float), input_shape, self.labels.shape)
        return int(sample_nearest(self.labels, points)[0])

    def find_central_cells(self, margin: float) -> Array:
        """Return whether each cell lies wholly over `margin` diameters from the image boundary."""
        margin_px = int(np.ceil(margin * self.diameter_px))
        interior = self.labels[margin_px:-margin_px, margin_px:-margin_px]
        is_central: Array = np.bincount(interior.ravel(), minlength=self.label_count) == self.areas
        return is_central

    @cached_property
    def present_labels(self) -> Indices:
        return np.flatnonzero(self.areas[1:]) + 1

    @cached_property
    def _moments(self) -> Array:
        """The sums of 1, y, x, y², xy and x² over each cell, from its horizontal runs."""
        is_start = np.ones(self.labels.shape, bool)
        is_start[:, 1:] = self.labels[:, 1:] != self.labels[:, :-1]
        starts = np.flatnonzero(is_start)
        lengths = np.diff(starts, append=is_start.size)
        y, left = np.divmod(starts, self.labels.shape[1])
        x, labels = left + (lengths - 1) / 2, self.labels.take(starts)
        terms = (1, y, x, y * y + 1 / 12, x * y, x * x + lengths**2 / 12)
        return np.array([np.bincount(labels, lengths * term, self.label_count) for term in terms])

    @property
    def areas(self) -> Array:
        areas: Array = self._moments[0]
        return areas

    @cached_property
    def centroids(self) -> Points:
        centroids: Points = (self._moments[1:3] / self.areas.clip(1)).T
        return centroids

    @cached_property
    def elongations(self) -> Array:
        """Complex: the modulus is 0 for a disk and 1 for a line, and the phase is twice the axis."""
        y, x = self.centroids.T
        yy, xy, xx = self._moments[3:] / self.areas.clip(1) - [y * y, x * y, x * x]
        elongations: Array = (yy - xx + 2j * xy) / (yy + xx).clip(0.1)
        return elongations

    @cached_property
    def contacts(self) -> PairTable:
        """Border lengths in pixels, with each pair in both orders. Outside the image is label 0."""
        padded, extents = np.pad(self.labels, 1), []
        for step in (padded.shape[1], 1):
            first, second = padded.ravel()[step:], padded.ravel()[:-step]
            borders = np.flatnonzero(first != second)
            first, second = first[borders], second[borders]
            keys = _pack_pairs(np.minimum(first, second), np.maximum(first, second))
            extents.append(np.unique(keys, return_counts=True))
        keys, counts = np.hstack(extents)
        pairs = np.array([keys >> 32, keys & 0xFFFFFFFF])
        # A border's length is the norm of its vertical and horizontal extents.
        squares = PairTable.from_sums(pairs.ravel(), pairs[::-1].ravel(), np.tile(counts**2, 2))
        return PairTable(squares.rows, squares.columns, np.sqrt(squares.values))

    def compute_depths(self) -> Image:
        """Return each pixel's approximate distance from the nearest border, which is at least 0.5."""
        labels, is_interior = self.labels, np.zeros(self.labels.shape, np.uint8)
        is_interior[:-1, :-1] = (labels[1:, :-1] == labels[:-1, :-1]) & (
            labels[:-1, 1:] == labels[:-1, :-1]
        )
        depths: Image = cv2.distanceTransform(is_interior, cv2.DIST_L2, 3) + 0.5
        return depths

    def average_over_outline(self, values: Array) -> Array:
        """Return the mean over each cell's outline of the `values` of the adjacent labels."""
        rows, lengths = self.contacts.rows, self.contacts.values
        sums = np.bincount(rows, lengths * values[self.contacts.columns], self.label_count)
        means: Array = sums / np.bincount(rows, lengths, self.label_count).clip(1)
        return means

    @cached_property
    def exposed_fractions(self) -> Array:
        """The fraction of each cell's outline that adjoins no cell."""
        return self.average_over_outline(np.arange(self.label_count) == 0)
