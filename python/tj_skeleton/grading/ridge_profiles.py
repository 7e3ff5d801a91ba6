"""Intensity profiles across the traced borders, which give their height, width and background."""

from dataclasses import dataclass

import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Image,
    PointMask,
    PointValues,
    blur_for_sampling,
    find_unique,
)
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.tracing.subpixel import sample_profiles

# Distances from the path at which the image is sampled, in border widths (FWHM).
_OFFSETS = np.array([0, 0.3, 0.6, 0.9, 1.3, 1.8, 2.6, 3.8])
FLANK, CYTOPLASM = 5, 8  # row indices of a profile
CYTOPLASM_OFFSET = 0.28  # cell diameters; a larger offset would reach the next border
_SMOOTHING_SIGMA = 0.25  # border widths: halves the noise, and widens a border by a sixth
_FWHM_PER_SIGMA = 2.355
_MIN_WIDTH_PX = 1.5
_SAMPLED_EDGE_COUNT = 300  # for the typical width


@dataclass(frozen=True, eq=False)
class RidgeProfiles:
    """`left` and `right` have a row for each of `offsets_px`, and a column for each path point."""

    paths: Paths
    width_px: float  # the typical border's FWHM
    offsets_px: Array
    left: Array
    right: Array

    @property
    def height(self) -> PointValues:
        """The intensity at each point, minus that on its flanks."""
        heights: PointValues = self.left[0] - self.average_sides(FLANK)
        return heights

    def average_sides(self, row: int) -> PointValues:
        """Return the mean of `left[row]` and `right[row]`."""
        means: PointValues = (self.left[row] + self.right[row]) / 2
        return means

    def compute_widths_px(self, is_counted: PointMask) -> Array:
        """Return each edge's FWHM before smoothing, from its points with `is_counted`."""
        rows = range(len(_OFFSETS))
        sums = [self.paths.sum_per_path(self.average_sides(row) * is_counted) for row in rows]
        smoothed_px = _compute_fwhm(np.array(sums), self.offsets_px[: len(rows)])
        kernel_px = _FWHM_PER_SIGMA * _SMOOTHING_SIGMA * self.width_px
        widths_px: Array = np.sqrt((smoothed_px**2 - kernel_px**2).clip(0))
        return widths_px


def sample_ridge_profiles(
    image: Image, paths: Paths, diameter_px: float, width_px: float | None = None
) -> RidgeProfiles:
    """Sample an (H, W) float32 `image` across every point of `paths`.

    `diameter_px` is the typical cell diameter. `width_px`, the border width, is estimated if None.
    """
    cytoplasm_px = CYTOPLASM_OFFSET * diameter_px
    width_px = width_px or estimate_border_width(
        sample_border_profiles(image, paths, diameter_px), diameter_px
    )
    max_offset_px = max(cytoplasm_px, 1.3 * width_px)
    offsets_px = np.append(np.minimum(_OFFSETS * width_px, max_offset_px), cytoplasm_px)
    smoothed = blur_for_sampling(image, _SMOOTHING_SIGMA * width_px)
    profiles = sample_profiles(smoothed, paths, np.concatenate([offsets_px, -offsets_px[1:]]))
    rows, count = np.ascontiguousarray(profiles.T), len(offsets_px)
    right = rows[[0, *range(count, len(rows))]]
    return RidgeProfiles(paths, width_px, offsets_px, rows[:count], right)


def sample_border_profiles(image: Image, paths: Paths, diameter_px: float) -> Array:
    """Return (N, 24) profiles outwards from a sample of points, each the sum of both sides."""
    offsets_px = _compute_profile_offsets(diameter_px)
    if not len(paths):
        return np.empty((0, len(offsets_px)), np.float32)
    indices = find_unique(np.linspace(0, len(paths) - 1, _SAMPLED_EDGE_COUNT).astype(int))
    sample = paths.select_paths(indices).resample_points(offsets_px[-1] / 2)
    is_inner = np.ones(len(sample.points), bool)
    is_inner[sample.first_indices] = is_inner[sample.last_indices] = False
    selection = is_inner if is_inner.any() else slice(None)
    left, right = (sample_profiles(image, sample, sign * offsets_px, selection) for sign in (1, -1))
    profiles: Array = left + right
    return profiles


def estimate_border_width(profiles: Array, diameter_px: float) -> float:
    """Return the FWHM in pixels of the rows of `sample_border_profiles`.

    Only the higher profiles are averaged, so that gaps and haze do not widen the result.
    """
    if not len(profiles):
        return _MIN_WIDTH_PX
    offsets_px = _compute_profile_offsets(diameter_px)
    heights = profiles[:, :4].mean(axis=1) - profiles[:, -6:].mean(axis=1)
    low = np.quantile(heights, 0.5, method="lower")
    high = np.quantile(heights, 0.97, method="higher")
    mean_profile = profiles[(heights >= low) & (heights <= high)].mean(axis=0)
    width_px = np.nan_to_num(_compute_fwhm(mean_profile[:, None], offsets_px)[0])
    return float(np.clip(width_px, _MIN_WIDTH_PX, max(offsets_px[-1], _MIN_WIDTH_PX)))


def _compute_profile_offsets(diameter_px: float) -> Array:
    return CYTOPLASM_OFFSET * diameter_px * np.linspace(0, 1, 24) ** 2


def _compute_fwhm(profiles: Array, offsets_px: Array) -> Array:
    """Return twice the offset at which each column falls halfway to its minimum, or NaN."""
    half_maximum = (profiles[0] + profiles.min(axis=0)) / 2
    row = np.argmax(profiles < half_maximum, axis=0)
    high, low = np.take_along_axis(profiles, np.array([row - 1, row]), axis=0)
    fraction = (high - half_maximum) / np.where(row > 0, high - low, np.nan)
    inner_px, outer_px = offsets_px[row - 1], offsets_px[row]
    widths_px: Array = 2 * (inner_px + fraction * (outer_px - inner_px))
    return widths_px
