"""Noise-corrected signal and line contrast of planes, in a grid of sample windows.

Multiplying a window by a checkerboard of ±1 preserves white noise and removes smooth signal from
the filter's passband. Filtering that product estimates the noise variance, which is subtracted.
"""

import itertools
from dataclasses import dataclass
from functools import reduce

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Image,
    Shape,
    map_chunks,
    resize_image,
    to_finite_float32,
)

MIN_VARIANCE = 1e-200  # prevents division by zero at any intensity scale
_MIN_SIDE_PX = 48
_WINDOW_PX, _MARGIN_PX, _WINDOWS_PER_SIDE = 80, 8, 4
_DOWNSAMPLING_FACTORS = (1, 2, 4, 8)  # borders are 1-20 px wide; the filter matches 2-3 px
_WINDOWS_PER_CHUNK = 32
_SIGMA_PX, _SEGMENT_RADIUS_PX = 1.3, 5
_STEPS_PER_DEVIATION = 32  # quantization for the line filter, which is 4 times as fast in uint8
_NOISE_LINE_FRACTION = 0.0017  # line variance / curvature variance, for white noise


def _make_segment_kernel(angle: float) -> Array:
    steps = np.outer(
        (np.sin(angle), np.cos(angle)), range(-_SEGMENT_RADIUS_PX, _SEGMENT_RADIUS_PX + 1)
    )
    kernel = np.zeros((2 * _SEGMENT_RADIUS_PX + 1,) * 2, np.uint8)
    kernel[tuple(np.rint(steps).astype(int) + _SEGMENT_RADIUS_PX)] = 1
    return kernel


_SEGMENT_KERNELS = [_make_segment_kernel(angle) for angle in np.arange(8) * np.pi / 8]


@dataclass(frozen=True, eq=False)
class ContrastStatistics:
    """Statistics per plane and window. All fields but `curvature` are (planes, windows) variances."""

    curvature: Array  # (planes, windows, samples) negative Laplacian of Gaussian
    signal: Array  # of `curvature`, minus `noise`
    noise: Array
    intensity_variance: Array  # of the smoothed pixels; less sensitive to blur than `signal`
    lines: Array  # of the response to thin, straight, bright ridges

    def correlate_planes(self, first: Array | int, second: Array | int) -> Array:
        """Return the noise-corrected correlation of planes `first` and `second` in each window.

        Each is a plane index, or a (windows,) array with one plane index per window.
        """
        windows = np.arange(self.signal.shape[1])
        normalizer = np.sqrt(self.signal[first, windows] * self.signal[second, windows])
        covariance = (self.curvature[first, windows] * self.curvature[second, windows]).mean(axis=1)
        correlation: Array = covariance / normalizer.clip(MIN_VARIANCE)
        return correlation


def list_downsampling_factors(shape: Shape) -> list[int]:
    """Return the factors that leave a plane of `shape` at least `_MIN_SIDE_PX` per side."""
    return [factor for factor in _DOWNSAMPLING_FACTORS if min(shape) // factor >= _MIN_SIDE_PX]


def sample_windows(plane: Image, factor: int, *, stride: int = 1) -> Array:
    """Return (windows, side, side) float32 samples of `plane`, downsampled by `factor`.

    `stride` selects every nth window of the grid.
    """
    shape = [length // factor for length in plane.shape]
    side = min(_WINDOW_PX, *shape)
    rows, columns = (
        [factor * start for start in _compute_window_starts(length, side)] for length in shape
    )
    corners = list(itertools.product(rows, columns))[::stride]
    windows = np.empty((len(corners), side, side), np.float32)
    for window, (y, x) in zip(windows, corners, strict=True):
        window[:] = resize_image(
            to_finite_float32(plane[y : y + factor * side, x : x + factor * side]), (side, side)
        )
    return windows


def _compute_window_starts(length: int, side: int) -> list[int]:
    """Return evenly spaced offsets, inset from the image boundary, which is often empty."""
    count = min(_WINDOWS_PER_SIDE, -(-length // side))
    inset = max(0, length // count - side) // 2
    return [inset + (length - side - 2 * inset) * n // max(count - 1, 1) for n in range(count)]


def make_checkerboard(shape: Shape) -> Array:
    """Return a float32 array of `shape` with alternating 1 and -1."""
    signs = np.ones(shape, np.float32)
    signs[::2, 1::2] = signs[1::2, ::2] = -1
    return signs


def measure_contrast(planes: Array, *, with_lines: bool = True) -> ContrastStatistics:
    """Measure (planes, windows, side, side) samples. `lines` is 0 unless `with_lines` is true."""
    side = planes.shape[-1]
    windows = planes.reshape(-1, side, side)
    chunks = map_chunks(
        lambda chunk: _measure_windows(windows[chunk], with_lines), len(windows), _WINDOWS_PER_CHUNK
    )
    columns = map(np.concatenate, zip(*chunks, strict=True))
    return ContrastStatistics(
        *(column.reshape(*planes.shape[:2], *column.shape[1:]) for column in columns)
    )


def _measure_windows(windows: Array, with_lines: bool) -> tuple[Array, ...]:
    """Return the fields of `ContrastStatistics` for `windows`, filtered side by side as one image."""
    count, side, _ = windows.shape
    strip = np.empty((side, count, side), np.float32)
    np.subtract(windows.swapaxes(0, 1), windows.mean(axis=(1, 2))[:, None], out=strip)

    def sample_interior(image: Array) -> Array:
        interior = slice(_MARGIN_PX, -_MARGIN_PX, 2)
        pixels = image.reshape(strip.shape)[interior, :, interior].swapaxes(0, 1)
        return pixels.astype(float, order="C").reshape(count, -1)

    def compute_mean_square(values: Array) -> Array:
        means: Array = np.einsum("ij,ij->i", values, values) / values.shape[1]
        return means

    def apply_filters(image: Array) -> tuple[Array, Array]:
        smooth = cv2.GaussianBlur(image.reshape(side, -1), (0, 0), _SIGMA_PX)
        return cv2.Laplacian(smooth, cv2.CV_32F, scale=-1), smooth

    curvature, smooth = apply_filters(strip)
    strip *= make_checkerboard((side, side))[:, None]
    noise, intensity_noise = (
        compute_mean_square(sample_interior(image)) for image in apply_filters(strip)
    )
    curvature_samples = sample_interior(curvature)
    total, lines = compute_mean_square(curvature_samples), np.zeros(count)
    if with_lines:
        # A constant window's margin may be nonzero.
        max_curvature = cv2.norm(curvature, cv2.NORM_INF)
        step = np.sqrt(total).clip(max(1e-6 * max_curvature, 1e-30)) / _STEPS_PER_DEVIATION
        curvature *= np.repeat(1 / step, side).astype(np.float32)
        lines = (
            compute_mean_square(
                sample_interior(_filter_lines(cv2.convertScaleAbs(cv2.max(curvature, 0.0))))
            )
            * step**2
        )
    signal, intensity_variance, lines = np.clip(
        [
            total - noise,
            compute_mean_square(sample_interior(smooth)) - intensity_noise,
            lines - _NOISE_LINE_FRACTION * noise,
        ],
        0,
        None,
    )
    return curvature_samples, signal, noise, intensity_variance, lines


def _filter_lines(curvature: Array) -> Array:
    thin = cv2.morphologyEx(curvature, cv2.MORPH_TOPHAT, np.ones((5, 5), np.uint8))
    return reduce(cv2.max, (cv2.erode(thin, segment) for segment in _SEGMENT_KERNELS))
