"""The shift between two channels, from the offsets of their ridges across the traced borders."""

import numpy as np

from tj_skeleton.geometry.arrays import Array, Image, Indices, PointMask, compute_norms
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.tracing.subpixel import sample_profiles

_STEPS_PER_WIDTH = 4
_MAX_SHIFT_WIDTHS = 2.0  # border widths
_MAX_SHIFT_CELLS = 0.2  # cell diameters: beyond it, the next border would fit equally well
_MAX_POINT_COUNT, _DIRECTION_COUNT = 4000, 24
_SEGMENT_WIDTHS = 3  # the length, in border widths, of a segment that counts as independent
_MIN_Z_SCORE = 5.0  # of the ridges' height; the best of all shifts in noise reaches about 4


def estimate_channel_shift(
    traced: Image,
    other: Image,
    paths: Paths,
    is_selected: PointMask,
    width_px: float,
    diameter_px: float,
) -> Array:
    """Return the (y, x) shift from `traced` to `other`, or zeros if `other` shows no borders.

    Only the points of `paths` with `is_selected` are read. `width_px` is the border width.
    """
    indices = np.flatnonzero(is_selected)
    indices = indices[:: 1 + len(indices) // _MAX_POINT_COUNT]
    if len(indices) < _DIRECTION_COUNT:
        return np.zeros(2)
    step_px = width_px / _STEPS_PER_WIDTH
    max_shift_px = min(_MAX_SHIFT_WIDTHS * width_px, _MAX_SHIFT_CELLS * diameter_px)
    max_steps = max(2, int(max_shift_px / step_px))
    traced_shift, other_shift = (
        _estimate_ridge_shift(image, paths, indices, step_px, max_steps)
        for image in (traced, other)
    )
    if other_shift is None:
        return np.zeros(2)
    return other_shift if traced_shift is None else other_shift - traced_shift


def _estimate_ridge_shift(
    image: Image, paths: Paths, indices: Indices, step_px: float, max_steps: int
) -> Array | None:
    """Return the shift from `paths` to the ridges of `image`, or None if it is not significant.

    A ridge moves by the shift's component along its normal, so profiles are summed by direction.
    """
    flank = _STEPS_PER_WIDTH
    offsets_px = step_px * np.arange(-max_steps - flank, max_steps + flank + 1)
    profiles = sample_profiles(image, paths, offsets_px, indices)
    flanks = (profiles[:, : -2 * flank] + profiles[:, 2 * flank :]) / 2
    heights = profiles[:, flank:-flank] - flanks
    limit = np.quantile(np.abs(heights[:, ::2]), 0.98)  # a few bright granules must not dominate
    heights = heights.clip(-limit, limit)
    normals = paths.normals[indices]
    directions = np.rint(np.arctan2(*normals.T) / (2 * np.pi) * _DIRECTION_COUNT) % _DIRECTION_COUNT
    sums = (directions == np.arange(_DIRECTION_COUNT)[:, None]).astype(np.float32) @ heights
    angles = np.arange(_DIRECTION_COUNT) * 2 * np.pi / _DIRECTION_COUNT
    unit_vectors = np.column_stack([np.sin(angles), np.cos(angles)])
    steps = np.arange(-max_steps, max_steps + 1)

    best = np.zeros(2)
    for radius in (max_steps, 1):
        axis = np.linspace(-radius, radius, 4 * max_steps + 1)
        shifts = best + np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
        shifts = shifts[compute_norms(shifts) <= max_steps]
        pairs = zip(unit_vectors, sums, strict=True)
        scores = np.sum([np.interp(shifts @ vector, steps, row) for vector, row in pairs], axis=0)
        best = shifts[scores.argmax()]
    # Neighbouring points are correlated, so the standard error comes from the sums of segments.
    columns = np.rint(normals @ best).astype(int) + max_steps
    segment_px = _SEGMENT_WIDTHS * flank * step_px
    segments = (np.cumsum(paths.point_lengths)[indices] / segment_px).astype(int)
    totals = np.bincount(segments, heights[np.arange(len(indices)), columns])
    is_significant = totals.sum() > _MIN_Z_SCORE * np.sqrt((totals**2).sum())
    return best * step_px if is_significant and compute_norms(best) < max_steps - 0.5 else None
