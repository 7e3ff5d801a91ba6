"""Grading of a secondary channel along the traced borders, by the network that grades those."""

from dataclasses import dataclass

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Image,
    PointMask,
    PointValues,
    blur_image,
    make_disk,
    rescale_points,
    resize_mask,
    sample_nearest,
)
from tj_skeleton.geometry.graph import CELL_FREE_LABEL
from tj_skeleton.geometry.raster import draw_lines
from tj_skeleton.grading.grading import Grading
from tj_skeleton.grading.registration import estimate_channel_shift
from tj_skeleton.preprocessing.stack import SecondaryChannel

_SMOOTHING = 0.18  # border widths, before registration; tuned on real pairs of stains
_INTERIOR_DISTANCE = 0.25  # cell diameters from the nearest border


@dataclass(frozen=True, eq=False)
class SecondaryChannelGrades:
    shift_px: Array  # (y, x) from the traced channel
    unstained: PointValues  # a probability, at each point of the graph's paths


def grade_secondary_channel(
    grading: Grading, traced_image: Image, channel: SecondaryChannel, is_counted: PointMask
) -> SecondaryChannelGrades:
    """Register `channel` to the traced borders, and read `channel.stain` along them.

    Parameters
    ----------
    traced_image : (H, W) float32
        The channel that `grading` was made from.
    is_counted : (N,) bool
        The path points that are used for the registration.
    """
    graph, width_px = grading.graph, grading.ridges.width_px
    if channel.stain is None or not is_counted.any():
        return SecondaryChannelGrades(np.zeros(2), np.full(len(is_counted), np.nan))
    traced, secondary = (
        blur_image(image, _SMOOTHING * width_px) for image in (traced_image, channel.image)
    )
    shift_px = estimate_channel_shift(
        traced, secondary, graph.paths, is_counted, width_px, grading.diameter_px
    )
    shape, is_stained = channel.stain.shape, channel.stain >= 255 * grading.break_threshold
    paths = graph.paths.with_points(
        rescale_points(graph.paths.points + shift_px, graph.shape, shape)
    )
    stained = sample_nearest(is_stained, paths.points)

    # A blotchy channel has ridges everywhere. The cell interiors show how many are there by chance.
    radius_px = round(_INTERIOR_DISTANCE * grading.diameter_px * shape[1] / graph.shape[1])
    is_interior = cv2.dilate(draw_lines(paths, shape), make_disk(radius_px)) == 0
    is_interior &= resize_mask(graph.region_classes > CELL_FREE_LABEL, shape)
    chance = np.count_nonzero(is_stained & is_interior) / (np.count_nonzero(is_interior) + 1)
    observed = stained[is_counted].mean()
    specific = (observed - chance) / (1 - chance) / observed if observed > chance else 0
    return SecondaryChannelGrades(shift_px, (1 - specific * stained).astype(np.float32))
