"""Non-rigid registration of a mask's outlines to the stained borders, and the test of their fit.

Each outline point is attracted along its normal to the nearest stain. A smooth displacement field
is fitted to those offsets by local least squares (Lucas and Kanade, 1981), from coarse to fine. The
mask therefore keeps its topology and fine shape, and unstained outlines follow their neighbours.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import (
    Array,
    Image,
    LabelImage,
    Points,
    Shape,
    blur_image,
    rescale_points,
    resize_image,
    sample_bilinear,
)
from tj_skeleton.geometry.graph import Graph
from tj_skeleton.geometry.labels import get_boundary_labels, remap_labels
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.geometry.raster import draw_lines
from tj_skeleton.inference.prediction import Prediction
from tj_skeleton.tracing.subpixel import reattach_edges, sample_profiles

# Each iteration has two sigmas, in cell diameters: of the field, and of the search along a normal.
_Schedule = Sequence[tuple[float, float]]
_GLOBAL_SCHEDULE = ((2, 0.12), (2, 0.1), (1, 0.1), (1, 0.08))
_LOCAL_SCHEDULE = ((0.5, 0.08), (0.35, 0.08), (0.25, 0.07), (0.18, 0.06), (0.12, 0.06))
_SUBPIXEL_SCHEDULE = ((0.1, 0.05), (0.06, 0.04), (0.06, 0.04))
_SEARCH_OFFSETS = np.linspace(-2.5, 2.5, 21, dtype=np.float32)  # in sigmas of the search
_HALF_CONFIDENCE_WEIGHT = 0.6  # the sum of a profile's weights; an intact border has 2 to 4
_DAMPING = 0.2  # one stained outline has weight 1; less lets unstained outlines in real masks drift
_POINT_SPACING, _MAX_EXTRAPOLATION = 0.04, 0.08  # cell diameters
# Stain on the outlines over that around them: 12 real masks had at least 2.9, and 1.2 when flipped.
_MIN_ENRICHMENT = 1.8
_FIT_SIGMA = 1.5  # cell diameters over which that ratio is taken
_MAX_MISMATCHED_FRACTION = 0.12  # those real masks had under 0.01
_MIN_MEAN_STAIN = 0.02  # those real images had 0.06 to 0.2


@dataclass(frozen=True)
class MaskFit:
    """Sums over the outline points, which add up over the blocks of an image."""

    point_count: int = 0
    nearby_stain: float = 0  # the mean within about a cell diameter, which an outline has by chance
    mismatched_stain: float = 0  # the part of that where the outlines are below `_MIN_ENRICHMENT`


def validate_mask_fit(parts: Sequence[MaskFit]) -> None:
    """Raise `InputError` if the image has stained borders, and the outlines do not follow them.

    Lost borders lower the stain on the outlines and around them alike, so they do not count.
    """
    nearby_stain = sum(part.nearby_stain for part in parts)
    mismatched_stain = sum(part.mismatched_stain for part in parts)
    has_stain = nearby_stain > _MIN_MEAN_STAIN * sum(part.point_count for part in parts)
    if has_stain and mismatched_stain > _MAX_MISMATCHED_FRACTION * nearby_stain:
        raise InputError(
            "The mask does not match the image: its outlines do not follow the stained borders in "
            f"{mismatched_stain / nearby_stain:.0%} of its area. Check that it outlines the whole "
            "cells of this image and time point, and is not flipped, rotated or shifted."
        )


@dataclass(frozen=True, eq=False)
class StainTarget:
    """The stained borders of an image. Graphs and results are in the pixels of that image."""

    stain: Image  # float32 at the working scale: the probability of a border, times its stain
    shape: Shape
    diameter_px: float

    @staticmethod
    def from_prediction(prediction: Prediction, diameter_px: float) -> "StainTarget":
        border = prediction.maps.border
        stain = resize_image(prediction.damage.stain, border.shape).astype(np.float32)
        return StainTarget(stain * border / 255**2, prediction.shape, diameter_px)

    def measure_fit(self, graph: Graph, is_counted: Array) -> MaskFit:
        """Measure the edges with (E,) `is_counted`, after the coarse registration only."""
        if not is_counted.any():
            return MaskFit()
        paths = self._sample_outlines(graph.paths.select_paths(is_counted))
        points = paths.points + self._register_paths(paths, _GLOBAL_SCHEDULE)
        y, x = rescale_points(points, self.shape, self.stain.shape).T
        local_mean = blur_image(self.stain, self.diameter_px * self._scale_factor / 2)
        outline, nearby = (sample_bilinear(image, y, x) for image in (self.stain, local_mean))
        excess = self._sum_nearby(points, [outline - _MIN_ENRICHMENT * nearby], _FIT_SIGMA)
        is_mismatched = self._sample_fields(excess, points)[:, 0] < 0
        return MaskFit(len(points), float(nearby.sum()), float(nearby[is_mismatched].sum()))

    def warp_cells(self, graph: Graph, cells: LabelImage, gaps: Array) -> tuple[LabelImage, Array]:
        """Warp int32 `cells` and uint8 `gaps` by the field that moves their `graph` onto the stain.

        Cells that would have to be extrapolated far beyond the mask's boundary are set to 0.
        """
        if not len(graph.paths):
            return cells, gaps
        paths = self._sample_outlines(graph.paths)
        shifts = self._register_paths(paths, (*_GLOBAL_SCHEDULE, *_LOCAL_SCHEDULE))
        dy, dx = self._interpolate_shifts(paths.points + shifts, shifts, _LOCAL_SCHEDULE[-1][0] / 2)
        rows, columns = (np.arange(size, dtype=np.float32) for size in self.shape)
        y, x = (
            coordinates - cv2.resize(field, self.shape[::-1], interpolation=cv2.INTER_LINEAR)
            for coordinates, field in ((rows[:, None], dy), (columns, dx))
        )
        cells, gaps = (
            cv2.remap(image, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
            for image in (cells, gaps)
        )
        # In the order of `get_boundary_labels`.
        overhangs_px = np.concatenate([-y[0], y[-1] - rows[-1], -x[:, 0], x[:, -1] - columns[-1]])
        is_extrapolated = overhangs_px > _MAX_EXTRAPOLATION * self.diameter_px
        table = np.arange(cells.max() + 1)
        table[get_boundary_labels(cells)[is_extrapolated]] = 0
        return remap_labels(cells, table), gaps

    def refine_graph(self, graph: Graph) -> Graph:
        """Remove the offsets that remain after `warp_cells`, which moves by whole pixels."""
        if not len(graph.paths):
            return graph
        paths = self._sample_outlines(graph.paths)
        shifts = self._register_paths(paths, _SUBPIXEL_SCHEDULE)
        fields = self._interpolate_shifts(paths.points, shifts, _SUBPIXEL_SCHEDULE[-1][0] / 2)
        points, nodes = (
            each + self._sample_fields(fields, each) for each in (graph.paths.points, graph.nodes)
        )
        # A node on the image boundary stays on it.
        is_fixed = (graph.nodes <= -0.499) | (graph.nodes >= np.array(graph.shape) - 0.501)
        nodes = np.where(is_fixed, graph.nodes, nodes)
        return reattach_edges(replace(graph, nodes=nodes, paths=graph.paths.with_points(points)), 1)

    @property
    def _scale_factor(self) -> float:
        return float(self.stain.shape[1] / self.shape[1])

    def _sample_outlines(self, paths: Paths) -> Paths:
        return paths.smooth_points(2).resample_points(_POINT_SPACING * self.diameter_px)

    def _register_paths(self, paths: Paths, schedule: _Schedule) -> Points:
        """Return the (N, 2) displacement of each point of `paths`."""
        points = paths.points
        for field_sigma, search_sigma in schedule:
            moved = paths.with_points(rescale_points(points, self.shape, self.stain.shape))
            offsets_px = _SEARCH_OFFSETS * search_sigma * self.diameter_px
            weights = self._weigh_offsets(moved, offsets_px * self._scale_factor)
            totals = weights.sum(axis=1)
            confidence = totals / (totals + _HALF_CONFIDENCE_WEIGHT)
            offsets = confidence * (weights @ offsets_px) / (totals + 1e-9)
            ny, nx = moved.normals.T
            terms = (confidence * ny**2, confidence * ny * nx, confidence * nx**2)
            yy, yx, xx, y, x = self._sum_nearby(
                points, (*terms, offsets * ny, offsets * nx), field_sigma
            )
            yy, xx = yy + _DAMPING, xx + _DAMPING
            determinant = yy * xx - yx**2
            fields = [(xx * y - yx * x) / determinant, (yy * x - yx * y) / determinant]
            points = points + self._sample_fields(fields, points)
        shifts: Points = points - paths.points
        return shifts

    def _weigh_offsets(self, paths: Paths, offsets: Array) -> Array:
        """Return the (N, K) attraction of the stain at `offsets` from `paths`, in working pixels.

        Stain attracts only its nearest outline, so that a false or unstained outline stays in place.
        """
        background = (draw_lines(paths, self.stain.shape) == 0).view(np.uint8)
        distances = cv2.distanceTransform(background, cv2.DIST_L2, cv2.DIST_MASK_3)
        excess = (np.abs(offsets) - sample_profiles(distances, paths, offsets) - 1).clip(0)
        profiles = sample_profiles(self.stain, paths, offsets)
        weights: Array = profiles**2 * np.exp(-(_SEARCH_OFFSETS**2) / 2 - excess**2)
        return weights

    def _interpolate_shifts(self, points: Points, shifts: Points, sigma: float) -> list[Image]:
        """Return two fields that equal `shifts` near `points`, and fall to 0 far from them."""
        weights, *sums = self._sum_nearby(points, (np.ones(len(points)), *shifts.T), sigma)
        return [each / (weights + 1e-3) for each in sums]

    def _sum_nearby(self, points: Points, columns: Sequence[Array], sigma: float) -> list[Image]:
        """Return the Gaussian-weighted sum of each column on a grid. One outline has weight 1."""
        step_px = max(sigma * self.diameter_px / 1.5, 1)
        shape = (max(round(self.shape[0] / step_px), 1), max(round(self.shape[1] / step_px), 1))
        y, x = np.rint(rescale_points(points, self.shape, shape)).astype(np.intp).T
        indices = np.ravel_multi_index((y, x), shape, mode="clip")
        sigma_steps = sigma * self.diameter_px / step_px
        gain = np.sqrt(2 * np.pi) * sigma_steps * _POINT_SPACING * self.diameter_px / step_px
        sums = (np.bincount(indices, gain * each, shape[0] * shape[1]) for each in columns)
        return [blur_image(each.reshape(shape).astype(np.float32), sigma_steps) for each in sums]

    def _sample_fields(self, fields: Sequence[Image], points: Points) -> Points:
        y, x = rescale_points(points, self.shape, fields[0].shape).T
        return np.column_stack([sample_bilinear(field, y, x) for field in fields])
