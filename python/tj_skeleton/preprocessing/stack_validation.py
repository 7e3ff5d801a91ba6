"""Validation of a stack before projection: its axes, glare slices and constant frames.

A monolayer comes into focus once at each position, and correlates between adjacent slices. Planes
are rejected only if a border network contradicts this. Noise, granules and haze do not form one, so
a stack without stain passes. tests/benchmarks/axes.py measures the thresholds' margins.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Image,
    compute_quantiles,
    divide_or_nan,
    sum_blocks,
    to_finite_float32,
)
from tj_skeleton.parallel import map_in_threads
from tj_skeleton.preprocessing.contrast import (
    MIN_VARIANCE,
    ContrastStatistics,
    list_downsampling_factors,
    measure_contrast,
    sample_windows,
)
from tj_skeleton.preprocessing.projection import project_planes

CONSTANT_IMAGE_MESSAGE = (
    "Every pixel has the same value, which indicates a failed acquisition. "
    "Check the channel and the slices, or acquire the image again."
)
MAX_CHANNEL_COUNT = 6
# Line variance / total variance: over 0.02 for real borders, and under 0.005 for granules.
_MIN_NETWORK_LINE_FRACTION = 0.012
_MIN_CLEAN_LINE_FRACTION = 0.05  # the same ratio, for borders with little other structure
_MIN_SPARSE_KURTOSIS = 7  # Gaussian noise has 3, and shot noise slightly more
# Relative to the best slice; the surface projection ignores fainter layers.
_MIN_SECOND_LAYER_CONTRAST = 0.3
_MAX_INTERLAYER_CONTRAST = 0.6  # contrast between two layers, relative to the fainter layer
# Noise-corrected correlations between planes.
_UNRELATED_CORRELATION, _MOVED_CORRELATION, _IDENTICAL_CORRELATION = 0.12, 0.6, 0.975

_MAX_GLARE_CONTRAST = 0.03  # RMS curvature / brightness


@dataclass(frozen=True)
class AxisValidation:
    problem: str = ""  # why the planes are not slices through one monolayer; "" if they are
    remedy: str = ""
    are_channels: bool = False
    warnings: tuple[str, ...] = ()


def validate_stack_axes(
    read_slice: Callable[[int], Image],
    slices: Sequence[int],
    max_projection: Image,
    *,
    is_z_labelled: bool,
    is_z_measured: bool = False,
) -> AxisValidation:
    """Check whether the planes are slices through one monolayer.

    Parameters
    ----------
    read_slice : callable
        Returns the (H, W) plane at each index in `slices`.
    max_projection : (H, W)
        The maximum of those planes.
    is_z_labelled : bool
        The file names the axis Z. If false, weaker evidence rejects the planes.
    is_z_measured : bool
        The microscope recorded the focus positions, so only the test for two layers applies.
    """
    if len(slices) < 2 or not list_downsampling_factors(max_projection.shape):
        return AxisValidation()
    line_fraction, factor = _find_line_scale(max_projection)
    if line_fraction < _MIN_CLEAN_LINE_FRACTION:
        # A channel with a high offset hides the others in the maximum, so subtract the means.
        centred = (
            plane - plane.mean() for plane in map(to_finite_float32, map(read_slice, slices))
        )
        _, factor = _find_line_scale(project_planes(centred, "max"))
    contrast = measure_contrast(np.array([sample_windows(read_slice(z), factor) for z in slices]))
    warnings = []
    network = (contrast.lines > _MIN_NETWORK_LINE_FRACTION * (contrast.signal + contrast.noise)) & (
        contrast.signal > contrast.noise
    )
    has_network = network.any(axis=0).mean() >= 0.25
    layered_fraction, boundary = _detect_second_layer(contrast, network) if has_network else (0, 0)
    problem, remedy, are_channels = "", "", False
    may_be_other_axis = has_network and not is_z_measured
    if may_be_other_axis and (period := _detect_channel_period(contrast)):
        problem = f"seem to be {period} interleaved channels"
        truncation_remedy = "delete the unfinished last slice in Fiji, then " * bool(
            len(slices) % period
        )
        remedy = f"If so, {truncation_remedy}add --axes ZC{period}YX and --channel"
    elif may_be_other_axis and _has_network_changed(contrast, network, is_z_labelled=is_z_labelled):
        problem = "are all in focus but show different borders, as time points or positions do"
        remedy = "To analyse each, add --axes TYX; for channels, --axes CYX"
    elif layered_fraction > 0.5:
        first, last, split = slices[0] + 1, slices[-1] + 1, slices[boundary] + 1
        problem = "contain two layers"
        remedy = (
            f"Choose one with --slices {first}-{split} or --slices {split + 1}-{last}; "
            "for one channel after another, add --axes C2ZYX"
        )
    elif (
        may_be_other_axis and _has_distinct_channels(contrast, network, is_z_labelled=is_z_labelled)
    ) or (len(slices) == 2 and not is_z_labelled and _is_channel_pair(contrast)):
        problem, are_channels = "differ as channels do", True
        remedy = "If they are, add --axes CYX and --channel; for time points, --axes TYX"
    elif layered_fraction > 0.25:
        warnings.append(
            f"About {layered_fraction:.0%} of the tissue has a second layer of lines above or below it, "
            "which may read as borders. To leave it out, use --slices."
        )
    problem = problem and f"The {len(slices)} planes {problem}"
    return AxisValidation(problem, remedy, are_channels, tuple(warnings))


def _find_line_scale(image: Image) -> tuple[float, int]:
    """Return the highest line variance fraction over the pyramid levels, and that level's factor."""
    factors = list_downsampling_factors(image.shape)
    levels = itertools.accumulate(factors[1:], lambda last, _: sum_blocks(last, 2), initial=image)
    pyramid = [sample_windows(level, 1) for level in levels]

    def compute_line_fraction(windows: Array) -> float:
        contrast = measure_contrast(windows[None])
        return float(
            np.nan_to_num(divide_or_nan(contrast.lines, contrast.signal + contrast.noise)).mean()
        )

    return max(
        zip(map_in_threads(compute_line_fraction, pyramid), factors, strict=True),
        key=lambda pair: pair[0],
    )


def _detect_channel_period(contrast: ContrastStatistics) -> int:
    """Return the lag at which planes correlate better than adjacent planes do, or 0 if none."""
    count, curvature = len(contrast.signal), contrast.curvature.reshape(len(contrast.signal), -1)

    @cache
    def correlate_at_lag(lag: int) -> Array:
        """Return the covariance over the arithmetic and the geometric mean of the variances."""
        covariance = (
            np.einsum("ij,ij", curvature[:-lag], curvature[lag:]) / contrast.curvature.shape[2]
        )
        first, second = contrast.signal[:-lag], contrast.signal[lag:]
        means = np.array([(first + second).sum() / 2, np.sqrt(first * second).sum()])
        return np.asarray(np.nan_to_num(divide_or_nan(covariance, means)).clip(max=1))

    periods = [n for n in range(2, MAX_CHANNEL_COUNT + 1) if count >= 3 * n]
    gains = {n: (correlate_at_lag(n) - correlate_at_lag(1) - (0.1, 0.04)).max() for n in periods}
    return max((n for n in periods if gains[n] > 0), key=gains.__getitem__, default=0)


def _has_network_changed(
    contrast: ContrastStatistics, network: Array, *, is_z_labelled: bool
) -> bool:
    """Return whether the borders stay in focus but differ between the first and last planes.

    `network` is a (planes, windows) mask of the windows that show borders.
    """
    tissue, in_both_ends = network.any(axis=0), network[0] & network[-1]
    if in_both_ends.sum() <= tissue.sum() / 2:
        return False
    signal = contrast.signal[:, in_both_ends]
    min_contrast = np.median(np.sqrt(signal.min(axis=0) / signal.max(axis=0)))
    correlation = np.median(contrast.correlate_planes(0, -1)[in_both_ends])
    # Slanted cell walls also decorrelate the planes, but their contrast falls with depth.
    threshold = np.interp(
        min_contrast, (0.6, 0.85), (_UNRELATED_CORRELATION, _MOVED_CORRELATION)
    ) + (0 if is_z_labelled else 0.2)
    return bool(min_contrast > 0.4 and correlation < threshold)


def _detect_second_layer(contrast: ContrastStatistics, network: Array) -> tuple[float, int]:
    """Return the fraction of tissue windows with two focus peaks, and the plane index between them."""
    strength = np.sqrt(contrast.lines)
    depth, window = np.arange(len(strength))[:, None], np.arange(strength.shape[1])
    best = np.where(network, strength, 0).argmax(axis=0)
    # The minimum contrast between each plane and the best plane.
    below = np.minimum.accumulate(np.where(depth >= best, strength, np.inf))
    above = np.minimum.accumulate(np.where(depth <= best, strength, np.inf)[::-1])[::-1]
    is_separated = np.where(depth >= best, below, above) < _MAX_INTERLAYER_CONTRAST * strength
    candidates = np.where(
        network & is_separated & (strength > _MIN_SECOND_LAYER_CONTRAST * strength[best, window]),
        strength,
        0,
    )
    second = candidates.argmax(axis=0)
    # A dark slice between two correlated slices is lamp flicker.
    is_flicker = (np.abs(second - best) <= 3) & (
        contrast.correlate_planes(best, second) > _MOVED_CORRELATION
    )
    is_layered = candidates.any(axis=0) & ~is_flicker
    if not is_layered.any():
        return 0, 0
    boundary = np.median((best + second)[is_layered]) / 2
    return is_layered.sum() / network.any(axis=0).sum(), int(boundary)


def _has_distinct_channels(
    contrast: ContrastStatistics, network: Array, *, is_z_labelled: bool
) -> bool:
    """Return whether a plane with borders adjoins a plane that is not a defocused copy of it."""
    count, has_signal = len(network), contrast.signal > 2 * contrast.noise
    # Widely spaced slices also differ, but some of them lie outside the tissue and are faint.
    min_contrast = np.sqrt(
        np.median(contrast.signal, axis=1).min() / contrast.signal.mean(axis=1).max()
    )
    if count > MAX_CHANNEL_COUNT or (is_z_labelled and min_contrast < _MIN_SECOND_LAYER_CONTRAST):
        return False
    best = contrast.lines.sum(axis=1).argmax()
    for z in range(count - 1):
        is_comparable = has_signal[z] & has_signal[z + 1] & (network[z] | network[z + 1])
        if is_comparable.sum() <= network.any(axis=0).sum() / 2:
            continue
        correlation = np.median(contrast.correlate_planes(z, z + 1)[is_comparable])
        if correlation < _UNRELATED_CORRELATION and best in (z, z + 1) and has_signal.mean() > 0.6:
            return True
        if not is_z_labelled and _is_stain_pair(contrast, z, is_comparable):
            return True
    return False


def _is_stain_pair(contrast: ContrastStatistics, first: int, window_mask: Array) -> bool:
    """Return whether planes `first` and `first + 1` show equally sharp borders with different gaps."""
    curvature, signal, intensity_variance, lines = (
        values[first : first + 2, window_mask]
        for values in (
            contrast.curvature,
            contrast.signal,
            contrast.intensity_variance,
            contrast.lines,
        )
    )
    # Slices differ in sharpness, or their contrast ratio varies across the field.
    low, gain, high = np.percentile(np.log(signal[1] / signal[0]) / 2, (25, 50, 75))
    sharpening = np.median(
        np.diff(np.log(signal / intensity_variance.clip(MIN_VARIANCE)), axis=0)
    ) * np.sign(gain)
    if (
        high - low > 0.3
        or sharpening > 0.15
        or np.median(lines / signal, axis=1).min() < _MIN_CLEAN_LINE_FRACTION
    ):
        return False
    # Noise makes the difference dense, even after smoothing, whereas gaps make it sparse.
    difference = np.diff(curvature / np.sqrt(signal)[..., None], axis=0) ** 2
    is_sparse = (difference**2).mean() > _MIN_SPARSE_KURTOSIS * difference.mean() ** 2
    return bool(
        is_sparse
        and contrast.correlate_planes(first, first + 1)[window_mask].mean() < _IDENTICAL_CORRELATION
    )


def _is_channel_pair(contrast: ContrastStatistics) -> bool:
    """Return whether two unnamed planes are neither identical nor in focus in different areas."""
    has_signal = (contrast.signal > contrast.noise).all(axis=0)
    if has_signal.mean() < 0.25:
        return False
    low, high = np.percentile(np.diff(np.log(contrast.signal[:, has_signal]), axis=0) / 2, (15, 85))
    correlation = contrast.correlate_planes(0, 1)[has_signal].mean()
    return bool(
        correlation < (_MOVED_CORRELATION if low < -0.4 and high > 0.4 else _IDENTICAL_CORRELATION)
    )


def find_glare_slices(read_slice: Callable[[int], Image], slices: Sequence[int]) -> list[int]:
    """Return the featureless `slices` that are brighter than the slice with the most structure.

    Such glare, typically from the coverslip, would dominate the projection.
    """
    if len(slices) < 2 or not (factors := list_downsampling_factors(read_slice(slices[0]).shape)):
        return []
    factor = factors[:2][-1]
    planes = np.array([sample_windows(read_slice(z), factor, stride=3) for z in slices])
    median, bright = np.transpose(
        [compute_quantiles(windows[:, ::4, ::4], (0.5, 0.9)) for windows in planes]
    )
    if median.max() <= bright.min():
        return []
    structure = np.sqrt(np.median(measure_contrast(planes, with_lines=False).signal, axis=1))
    is_featureless = structure < _MAX_GLARE_CONTRAST * (median - median.min())
    best = np.argmax(np.where(is_featureless, -1, structure))
    if not structure[best]:  # no slice has structure
        return []
    glare = is_featureless & (median > bright[best] + structure[best])
    return [z for z, is_glare in zip(slices, glare, strict=True) if is_glare]


def is_constant_image(bands: Iterable[Image]) -> bool:
    """Return whether all finite pixels are equal. It reads `bands` only until two differ."""
    extremes: set[float] = set()
    for band in bands:
        if (values := band[np.isfinite(band)] if band.dtype.kind == "f" else band).size:
            extremes |= {values.min().item(), values.max().item()}
            # Resampling, and the filling of NaN, leave float32 rounding errors.
            if not math.isclose(min(extremes), max(extremes), rel_tol=5e-6):
                return False
    return True
