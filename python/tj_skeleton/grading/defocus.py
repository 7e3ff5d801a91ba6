"""Detection of local defocus, which needs a comparison beyond the network's receptive field."""

import numpy as np

from tj_skeleton.geometry.arrays import Array
from tj_skeleton.grading.neighbourhood import Neighbourhood
from tj_skeleton.grading.ridge_profiles import CYTOPLASM, RidgeProfiles

# The profile row at 0.9 border widths, where a sharp border has a tenth of its peak intensity.
_SHOULDER_ROW = 3
_MIN_SHOULDER_RATIO = 0.72  # shoulder / peak of a border that is 2.6 times as wide
_MIN_STAIN = 0.6  # unstained borders have no ridge profile, and do not indicate defocus


def find_defocused_points(
    ridges: RidgeProfiles, stain: Array, neighbourhood: Neighbourhood
) -> Array:
    """Return the (N,) mask of path points whose borders are stained, but much wider than typical.

    `stain` is the (N,) stain at each path point, where 1 is an intact border.
    """
    peak, shoulder = (
        neighbourhood.compute_mean(ridges.average_sides(row) - ridges.average_sides(CYTOPLASM))
        for row in (0, _SHOULDER_ROW)
    )
    is_defocused: Array = (shoulder > _MIN_SHOULDER_RATIO * peak) & (peak > 0)
    if is_defocused.any():
        is_defocused &= neighbourhood.compute_mean(stain.astype(np.float32)) > _MIN_STAIN
    return is_defocused
