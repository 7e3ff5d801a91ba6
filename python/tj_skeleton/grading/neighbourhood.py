"""Local averages of values that are known only at scattered points."""

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, Points, PointValues, Shape, sample_bilinear


class Neighbourhood:
    """Gaussian-weighted means around the (N, 2) `points`, on a grid with a step of about
    `sigma_px`.
    """

    def __init__(self, points: Points, shape: Shape, sigma_px: float) -> None:
        step_px = max(sigma_px / 1.2, 1.0)
        self._sigma = sigma_px / step_px
        self._grid_shape = (int(shape[0] / step_px) + 2, int(shape[1] / step_px) + 2)
        self._y, self._x = (
            np.ascontiguousarray(axis, np.float32) for axis in points.clip(0).T / step_px
        )
        rows, columns = (np.rint(axis).astype(np.intp) for axis in (self._y, self._x))
        self._bin_indices = rows * self._grid_shape[1] + columns

    def compute_mean(self, values: PointValues, weights: PointValues | None = None) -> PointValues:
        """Return the weighted mean around each point, or 0 where no nearby point has weight."""
        sums = self._compute_sum(values if weights is None else values * weights)
        means = sums / np.maximum(self._compute_sum(weights), 1e-20)
        return sample_bilinear(means, self._y, self._x)

    def _compute_sum(self, values: PointValues | None) -> Array:
        shape = self._grid_shape
        sums = np.bincount(self._bin_indices, values, shape[0] * shape[1]).reshape(shape)
        return cv2.GaussianBlur(sums.astype(np.float32), (0, 0), self._sigma)
