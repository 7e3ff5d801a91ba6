"""Detection of borders outside the z range of a stack. They fade without blurring, so the maximum
projection alone cannot distinguish them from stain loss.
"""

from dataclasses import dataclass

import numpy as np

from tj_skeleton.geometry.arrays import Array, compute_quantiles
from tj_skeleton.grading.neighbourhood import Neighbourhood
from tj_skeleton.grading.ridge_profiles import RidgeProfiles
from tj_skeleton.tracing.subpixel import sample_profiles

# Both values were tuned on simulated stacks of tilted monolayers.
_MAX_RELATIVE_CONTRAST = 0.5  # local ridge height / its upper quartile in the image
_MIN_END_SLICE_RATIO = 0.75  # ridge height in the end slices / that in the maximum projection


@dataclass(frozen=True, eq=False)
class StackProjections:
    """Maximum projections of the whole stack, and of its first and last slices alone."""

    peak: Array
    ends: Array


def find_points_outside_stack(
    ridges: RidgeProfiles, projections: StackProjections, neighbourhood: Neighbourhood
) -> Array:
    """Return the (N,) mask of path points whose borders are weak, and brightest in an end slice."""
    height = ridges.height.clip(0)
    local_height = neighbourhood.compute_mean(height, np.sqrt(height))
    is_faded: Array = local_height < _MAX_RELATIVE_CONTRAST * compute_quantiles(local_height, 0.75)
    if is_faded.any():
        offsets = np.array([-1.8, 0, 1.8]) * ridges.width_px
        end_slice_height, max_height = (
            sample_profiles(image, ridges.paths, offsets) @ np.array([-0.5, 1, -0.5])
            for image in (projections.ends, projections.peak)
        )
        is_faded &= neighbourhood.compute_mean(
            end_slice_height
        ) > _MIN_END_SLICE_RATIO * neighbourhood.compute_mean(max_height)
    return is_faded
