"""Zones, the regions that are measured separately: concentric rings or user-drawn areas."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import (
    Array,
    Mask,
    PointMask,
    Points,
    Shape,
    compute_norms,
    is_inside_image,
    rescale_points,
    sample_nearest,
)
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.geometry.shapes import DrawnShape

MAX_ZONE_COUNT = 200
_RING_VERTEX_COUNT = 360
_MAX_RASTER_SIDE_PX = 2000  # a larger drawn zone is rasterized at reduced resolution


class Zone(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def radii_px(self) -> tuple[float, float]:
        """The inner and outer radius of a ring; NaN for a drawn zone."""

    @property
    def outlines(self) -> Paths:
        """Closed paths for display."""

    def contains_points(self, points: Points) -> PointMask:
        """Return whether each of the (N, 2) (y, x) `points` is in the zone."""

    def rasterize_mask(self, grid_shape: Shape, image_shape: Shape) -> Mask:
        """Return a mask of `grid_shape`, spanning `image_shape`, of the pixel centres in the zone."""


@dataclass(frozen=True, eq=False)
class Ring:
    name: str
    centre: Array
    radii_px: tuple[float, float]

    @property
    def outlines(self) -> Paths:
        angles = np.linspace(0, 2 * np.pi, _RING_VERTEX_COUNT + 1)
        circle = np.column_stack([np.sin(angles), np.cos(angles)])
        return Paths.from_lines([self.centre + self.radii_px[1] * circle])

    def contains_points(self, points: Points) -> PointMask:
        distance = compute_norms(points - self.centre)
        is_inside: PointMask = (distance >= self.radii_px[0]) & (distance < self.radii_px[1])
        return is_inside

    def rasterize_mask(self, grid_shape: Shape, image_shape: Shape) -> Mask:
        y, x = (
            (((np.arange(n) + 0.5) * side / n - 0.5 - coordinate) ** 2).astype(np.float32)
            for n, side, coordinate in zip(grid_shape, image_shape, self.centre, strict=True)
        )
        inner, outer = (np.float32(radius**2) - y[:, None] for radius in self.radii_px)
        is_inside: Mask = (x >= inner) & (x < outer)
        return is_inside


@dataclass(frozen=True, eq=False)
class DrawnZone:
    """The union of the ROIs with one name."""

    name: str
    parts: tuple[DrawnShape, ...]
    radii_px: tuple[float, float] = (np.nan, np.nan)

    def rescale_coordinates(self, old_shape: Shape, new_shape: Shape) -> "DrawnZone":
        parts = tuple(part.rescale_rings(old_shape, new_shape) for part in self.parts)
        return replace(self, parts=parts)

    @property
    def outlines(self) -> Paths:
        return Paths.from_lines([line for part in self.parts for line in part.lines])

    def contains_points(self, points: Points) -> PointMask:
        mask, corner, step = self._raster
        positions = (points - corner) / step
        is_inside: PointMask = is_inside_image(positions, mask.shape) & sample_nearest(
            mask, positions
        )
        return is_inside

    def rasterize_mask(self, grid_shape: Shape, image_shape: Shape) -> Mask:
        canvas = np.zeros(grid_shape, bool)
        for part in self.parts:
            replace(
                part, rings=[rescale_points(r, image_shape, grid_shape) for r in part.rings]
            ).add_to_image(canvas)
        return canvas

    @cached_property
    def _raster(self) -> tuple[Mask, Array, float]:
        points = self.outlines.points
        corner = np.floor(points.min(axis=0))
        extent = points.max(axis=0) - corner
        step = max(1.0, float(extent.max()) / _MAX_RASTER_SIDE_PX)
        canvas = np.zeros((extent / step).astype(int) + 2, bool)
        for part in self.parts:
            replace(part, rings=[(ring - corner) / step for ring in part.rings]).add_to_image(
                canvas
            )
        return canvas, corner, step


def build_rings(
    centre: Array,
    width: float,
    min_distance_px: float,
    max_distance_px: float,
    pixel_size_um: float | None,
) -> list[Ring]:
    """Return the rings around the (y, x) `centre` that span `min_distance_px` to `max_distance_px`.

    `width` is in µm if `pixel_size_um` is known, and otherwise in pixels.
    """
    width_px, unit = width / (pixel_size_um or 1), "um" if pixel_size_um else "px"
    indices = range(int(min_distance_px / width_px), int(max_distance_px / width_px) + 1)
    if len(indices) > MAX_ZONE_COUNT:
        raise InputError(
            f"A width of {width:g} {unit} gives {len(indices):,} rings; the limit is {MAX_ZONE_COUNT}. "
            "Give a larger --ring-width."
        )
    return [
        Ring(
            f"{n * width:g}-{(n + 1) * width:g} {unit}", centre, (n * width_px, (n + 1) * width_px)
        )
        for n in indices
    ]
