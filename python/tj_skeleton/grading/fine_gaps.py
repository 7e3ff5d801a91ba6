"""Detection of gaps that are too short for the network, which downsamples images of large cells."""

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, compute_quantiles
from tj_skeleton.grading.ridge_profiles import FLANK, RidgeProfiles

_MAX_GAP_WORKING_PX = 7  # the network detects longer gaps
_MIN_DOWNSAMPLING_FACTOR = 2  # below this, the network resolves the gaps and is more accurate
_NOISE_MARGIN_SD = 2


def estimate_stain_in_dips(ridges: RidgeProfiles, working_px: float) -> Array:
    """Return an (N,) upper bound on the relative stain at each path point, or 1 outside dips.

    A dip is a run of points below half of the ridge height on both sides along the border, which is
    where a blurred gap ends. All its points get its minimum plus a noise margin, relative to that
    height. `working_px` is the size of a working pixel in image pixels.
    """
    paths, max_gap_px = ridges.paths, _MAX_GAP_WORKING_PX * working_px
    stain = np.ones(len(paths.points), np.float32)
    if not len(paths) or working_px < _MIN_DOWNSAMPLING_FACTOR or max_gap_px < 3 * ridges.width_px:
        return stain
    # The maximum between the flanks is used, so that a path offset from its border yields no gap.
    peak = np.maximum(ridges.left[:FLANK].max(axis=0), ridges.right[:FLANK].max(axis=0))
    background = np.minimum(ridges.left[FLANK:].min(axis=0), ridges.right[FLANK:].min(axis=0))
    height = (peak - background).clip(0)
    noise = 1.05 * compute_quantiles(np.abs(ridges.left[FLANK] - ridges.left[FLANK + 1]), 0.5)
    window = 2 * round(max_gap_px / compute_quantiles(paths.point_lengths, 0.5) / 2) + 1
    # Zeros separate the paths.
    padded_indices = np.arange(len(height)) + window * paths.path_indices
    row = np.zeros((1, padded_indices[-1] + window), np.float32)
    row[0, padded_indices] = height
    envelope = cv2.morphologyEx(row, cv2.MORPH_CLOSE, np.ones((1, window), np.uint8))[
        0, padded_indices
    ]
    in_dip = height < envelope / 2
    start, stop = paths.find_runs(in_dip)
    counts = stop - start + 1
    upper_bound = (height[in_dip] + _NOISE_MARGIN_SD * noise) / envelope[in_dip]
    stain[in_dip] = np.repeat(np.minimum.reduceat(upper_bound, np.cumsum(counts) - counts), counts)
    return stain
