"""User-drawn shapes (corrections, annotations and zones), and their rasterisation."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Indices,
    Mask,
    Points,
    Shape,
    is_inside_image,
    rescale_points,
)
from tj_skeleton.geometry.paths import Paths, enumerate_within_groups
from tj_skeleton.geometry.raster import draw_lines

ANNOTATION = -1  # text, arrows and image ROIs; the other types are ImageJ's Roi.getType()
_FORMS = {ANNOTATION: "annotation", 5: "line", 6: "line", 7: "line", 8: "angle", 10: "points"}


@dataclass(frozen=True, eq=False)
class DrawnShape:
    """A named shape in (y, x) pixel-centre coordinates."""

    name: str
    form: str  # "area", "line", "points", "angle" or "annotation"
    rings: list[Points]  # an area has one for each component and each hole

    @staticmethod
    def from_imagej(name: str, imagej_type: int, rings_xy: list[Array]) -> "DrawnShape":
        """Convert from ImageJ's (x, y), whose origin is a pixel corner for areas only."""
        form = _FORMS.get(imagej_type, "area")
        shift = 0.5 if form == "area" else 0
        return DrawnShape(name, form, [ring[:, ::-1] - shift for ring in rings_xy if len(ring)])

    @staticmethod
    def from_mask(mask: Mask) -> "DrawnShape":
        """Invert `to_mask`. The rings run through the centres of the outermost pixels."""
        rings, _ = cv2.findContours(
            (mask > 0).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE
        )
        return DrawnShape("", "area", [ring[:, 0, ::-1].astype(float) for ring in rings])

    def rescale_rings(self, source_shape: Shape, target_shape: Shape) -> "DrawnShape":
        """Map the shape from an image of `source_shape` to that image resized to `target_shape`."""
        rings = [rescale_points(ring, source_shape, target_shape) for ring in self.rings]
        return replace(self, rings=rings)

    def translate_rings(self, offset: Array) -> "DrawnShape":
        """Add the (dy, dx) `offset` to every point."""
        return replace(self, rings=[ring + offset for ring in self.rings])

    @cached_property
    def points(self) -> Points:
        return np.concatenate([np.empty((0, 2)), *self.rings])

    @property
    def lines(self) -> list[Points]:
        """Polylines of at least two points. An area's are closed, and a single point is repeated."""
        rings = list(self.points[:, None]) if self.form == "points" else self.rings
        return [
            np.vstack([ring, ring[:1]]) if self.form == "area" or len(ring) == 1 else ring
            for ring in rings
        ]

    @cached_property
    def _moments(self) -> Array:
        """The area and first moments about `points[0]`. A ring at an odd nesting depth is a hole."""
        rings = [(ring - self.points[0]).astype(np.float32) for ring in self.rings]
        total = np.zeros(3)
        for ring in rings:
            depth = sum(
                cv2.pointPolygonTest(other, ring[0].tolist(), False) > 0
                for other in rings
                if other is not ring
            )
            moments = cv2.moments(ring[:, None])
            total += (-1) ** depth * np.array([moments["m00"], moments["m10"], moments["m01"]])
        return total

    @property
    def equivalent_diameter_px(self) -> float:
        """The diameter of the disk with the same area."""
        return float(np.sqrt(4 / np.pi * max(self._moments[0], 0)))

    @property
    def centroid(self) -> Array:
        """(y, x) of the whole shape, including any part outside the image."""
        area, moments = self._moments[0], self._moments[1:]
        centre: Array = self.points[0] + moments / area if area > 1e-6 else self.points.mean(axis=0)
        return centre

    def to_mask(self, shape: Shape) -> Mask:
        """Return the covered pixels of an image of `shape`."""
        mask = np.zeros(shape, bool)
        self.add_to_image(mask)
        return mask

    def add_to_image(self, image: Array) -> None:
        """Add 1 to the covered pixels of `image` in place, or set them if it is boolean.

        An area covers the pixels whose centres lie inside it or exactly on its outline.
        """
        low = np.floor(self.points.min(axis=0, initial=1e9)).clip(0, image.shape).astype(int)
        high = np.ceil(self.points.max(axis=0, initial=-1) + 1).clip(0, image.shape).astype(int)
        crop = image[low[0] : high[0], low[1] : high[1]]
        if crop.size:
            outline = Paths.from_lines([line - low for line in self.lines])
            crop += (_fill_even_odd if self.form == "area" else draw_lines)(outline, crop.shape) > 0


def _find_pixel_centres_on(outline: Paths, shape: Shape) -> Indices:
    """Return the rows and columns, (2, N), by stepping along each segment's major axis."""
    major_axis, indices = np.abs(outline.steps).argmax(axis=1), np.arange(len(outline.points))
    start, step = outline.points[indices, major_axis], outline.steps[indices, major_axis]
    low = np.ceil(np.minimum(start, start + step)).clip(0, max(shape)).astype(int)
    high = np.floor(np.maximum(start, start + step)).clip(-1, max(shape) - 1).astype(int) + 1
    segment = np.repeat(indices, high - low)
    distance = low[segment] + enumerate_within_groups(high - low) - start[segment]
    fraction = distance / np.where(step, step, 1)[segment]
    points = outline.points[segment] + fraction[:, None] * outline.steps[segment]
    is_centre = (np.abs(points - np.rint(points)) < 1e-6).all(axis=1)
    centres: Indices = np.rint(points[is_centre & is_inside_image(points, shape)]).astype(int).T
    return centres


def _fill_even_odd(outline: Paths, shape: Shape) -> Array:
    """Return a 0/1 uint8 image of closed rings, filled by scan lines with the even-odd rule."""
    (y, x), (dy, dx) = outline.points.T, outline.steps.T
    low, high = (
        np.ceil(ends).clip(0, shape[0]).astype(int) for ends in np.sort([y, y + dy], axis=0)
    )
    segment = np.repeat(np.arange(len(y)), high - low)
    row = low[segment] + enumerate_within_groups(high - low)
    crossing_x = x[segment] + (row - y[segment]) * dx[segment] / dy[segment]
    toggles = np.zeros((shape[0], shape[1] + 1), np.uint8)
    np.bitwise_xor.at(toggles, (row, np.ceil(crossing_x).clip(0, shape[1]).astype(int)), 1)
    filled: Array = np.bitwise_xor.accumulate(toggles, axis=1, out=toggles)[:, :-1]
    filled[tuple(_find_pixel_centres_on(outline, shape))] = 1
    return filled
