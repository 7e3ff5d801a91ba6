"""A low-resolution grid over the image, on which areas and border lengths are summed."""

from dataclasses import dataclass

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Indices,
    Mask,
    Points,
    PointValues,
    ProbabilityMap,
    Shape,
    blur_image,
    rescale_points,
)

_SQUARES_PER_CELL = 7  # across a typical cell: enough to outline a lesion of one cell


@dataclass(frozen=True)
class Grid:
    """Its methods return float32 arrays of `shape`, with one value per square."""

    image_shape: Shape
    shape: Shape
    cell_width: float  # the typical cell diameter, in squares

    @staticmethod
    def from_image_shape(image_shape: Shape, diameter_px: float | None) -> "Grid":
        """`diameter_px` is the typical cell diameter, or None if the image has no cells."""
        side_px = diameter_px / _SQUARES_PER_CELL if diameter_px else max(image_shape) / 256
        rows, columns = (max(1, round(side / max(side_px, 1))) for side in image_shape)
        return Grid(image_shape, (rows, columns), (diameter_px or 0) * columns / image_shape[1])

    @property
    def square_px2(self) -> float:
        return self.image_shape[0] * self.image_shape[1] / (self.shape[0] * self.shape[1])

    def compute_means(self, values: Mask | ProbabilityMap) -> Array:
        """Return the means, from 0 to 1, of a map that covers the image at any scale."""
        if (first := values.flat[0]) == values.flat[-1] and values.min() == values.max():
            return np.full(self.shape, first if values.dtype == bool else first / 255, np.float32)
        scaled = values.view(np.uint8) * np.uint8(255) if values.dtype == bool else values
        interpolation = cv2.INTER_AREA if values.shape[1] >= self.shape[1] else cv2.INTER_LINEAR
        return cv2.resize(scaled, self.shape[::-1], interpolation=interpolation) / np.float32(255)

    def locate_points(self, points: Points) -> Indices:
        """Return the flat index of the square that contains each point of the image."""
        y, x = np.rint(rescale_points(points, self.image_shape, self.shape)).astype(np.intp).T
        return np.asarray(np.ravel_multi_index((y, x), self.shape, mode="clip"))

    def compute_sums(self, square_indices: Indices, values: PointValues) -> Array:
        """Return the sums of `values`, whose points are in the squares from `locate_points`."""
        sums = np.bincount(square_indices, values, self.shape[0] * self.shape[1])
        return sums.reshape(self.shape).astype(np.float32)

    def smooth_values(self, values: Array, sigma_cells: float) -> Array:
        """Blur an array of `shape` by a Gaussian of `sigma_cells` cell diameters."""
        sigma = max(sigma_cells * self.cell_width, 0.1)
        return blur_image(values.astype(np.float32, copy=False), sigma)
