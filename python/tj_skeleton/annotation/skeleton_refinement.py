"""Iterative skeleton refinement: border detection by a ridge filter, with no trained model.

It has the network's interface, so cell size estimation, tiling and sub-pixel tracing are shared.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, Image, LabelImage, blur_image
from tj_skeleton.geometry.labels import get_boundary_labels, remap_labels, sum_by_label
from tj_skeleton.inference.maps import SIZE_RANGE_PX
from tj_skeleton.inference.model import ModelInfo
from tj_skeleton.inference.normalization import LOW_RESOLUTION_STEP_PX
from tj_skeleton.tracing.merging import merge_regions
from tj_skeleton.tracing.watershed import compute_watershed

_ITERATION_COUNT = 3
_RIDGE_SIGMA_PX = 1.5
_NOISE_FLOOR = 3.0  # the curvature that noise reaches, in units of its lower quartile
_MIN_RELATIVE_STRENGTH = 0.65  # floor of the local ridge strength, relative to the global one
_MAX_RELATIVE_AREA = 10  # relative to the median region; a larger region is taken as cell-free
_MIN_COMPONENT_AREA_PX = 20  # a smaller ridge component is pruned as a granule
_GAP_CLOSING_RADIUS_PX = 18  # range of the distance term in the watershed's elevation
_MIN_EDGE_STRENGTH = 0.28  # an edge's mean ridge strength, relative to the local one
_MIN_REGION_AREA_PX = 50
# Boundary minus interior intensity, in interior standard deviations, at tissue probability 0 and 1.
# Noise reaches the first value.
_CONTRAST_RANGE = (1.9, 2.9)


@dataclass(frozen=True)
class SkeletonRefinement:
    """A `Model` that computes its outputs from the first input plane by `_refine_skeleton`."""

    info: ModelInfo = ModelInfo(
        stride_px=LOW_RESOLUTION_STEP_PX,
        working_diameter_px=(18, 40),
        grades=True,
        sure_size_threshold=0.6,
    )
    sha256: str = ""
    device: str = "cpu"

    def run(self, batch: Array) -> list[Array]:
        return [
            np.array(outputs) for outputs in zip(*map(_refine_skeleton, batch[:, 0]), strict=True)
        ]


def _refine_skeleton(image: Image) -> tuple[Array, Array]:
    """Return the (5, H, W) maps and the low-resolution output for a normalised image.

    Each iteration segments the ridges, and then reweights them by the resulting skeleton.
    """
    ridge = _filter_ridges(image)
    weights, support = ridge**2, np.ones_like(ridge)
    for _ in range(_ITERATION_COUNT):
        local_strength = blur_image(ridge * weights, 20) / (blur_image(weights, 20) + 1e-9)
        # Where there are no borders, noise must not be raised to their strength.
        local_strength = np.maximum(
            local_strength,
            _MIN_RELATIVE_STRENGTH * (ridge * weights).sum() / (weights.sum() + 1e-9),
        )
        strength = (support * ridge / (local_strength + 1e-6)).clip(0, 1)
        regions = _segment_regions(strength)
        lines = _find_boundaries(regions)
        weights = lines * ridge
        # Attenuate the ridges that are off the skeleton.
        support = 0.6 + 0.4 * (3 * blur_image(lines, 1.5)).clip(0, 1)
    border = (1.5 * blur_image(lines, 0.8)).clip(0, 1)
    tissue = _estimate_tissue_probability(blur_image(image, 0.8), regions, lines)
    stain = cv2.dilate(strength, np.ones((3, 3)))
    maps = np.array([border, tissue, np.zeros_like(border), blur_image(lines, 0.8) / 2, stain])
    return maps, _build_low_resolution_output(regions, tissue)


def _build_low_resolution_output(regions: LabelImage, tissue: Image) -> Array:
    """Return the ungraded, cell size, size confidence and loss planes.

    The first and last are 0. Each whole tissue region gives its own diameter as the cell size.
    """
    area, (low, high) = sum_by_label(regions), np.log(SIZE_RANGE_PX)
    size = ((np.log(4 / np.pi * area.clip(1)) / 2 - low) / (high - low)).clip(0, 1)
    is_whole = np.ones(len(area), bool)
    is_whole[get_boundary_labels(regions)] = False
    coarse = np.s_[::LOW_RESOLUTION_STEP_PX, ::LOW_RESOLUTION_STEP_PX]
    confidence = tissue[coarse] * is_whole[regions[coarse]]
    return np.array(
        [np.zeros_like(confidence), size[regions[coarse]], confidence, np.zeros_like(confidence)],
        np.float32,
    )


def _filter_ridges(image: Image) -> Image:
    """Return the largest negative Hessian eigenvalue's magnitude, reduced on blobs and by the noise."""
    smoothed = blur_image(image, _RIDGE_SIGMA_PX)
    xx, yy, xy = (cv2.Sobel(smoothed, cv2.CV_32F, dx, dy) for dx, dy in ((2, 0), (0, 2), (1, 1)))
    mean_curvature, anisotropy = -(xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    noise = _NOISE_FLOOR * float(np.quantile(anisotropy[::2, ::2], 0.25))
    ridge: Image = (
        mean_curvature + anisotropy - 0.5 * (mean_curvature - anisotropy).clip(0) - noise
    ).clip(0)
    return ridge


def _segment_regions(strength: Image) -> LabelImage:
    """Return regions whose boundaries follow the ridges, and cross each gap at its narrowest."""
    components: LabelImage = cv2.connectedComponents((strength > 0.45).view(np.uint8))[1]
    is_kept = sum_by_label(components) >= _MIN_COMPONENT_AREA_PX
    is_kept[0] = False
    strength = np.where(is_kept[components] | (components == 0), strength, np.float32(0.2))
    distance = cv2.distanceTransform((~is_kept[components]).view(np.uint8), cv2.DIST_L2, 5)
    elevation = 255 * (
        0.4 * strength + 0.6 * (1 - distance / _GAP_CLOSING_RADIUS_PX).clip(0) ** 1.5
    )
    labels = compute_watershed(elevation, 0.02, 2)
    return remap_labels(
        labels, merge_regions(labels, 255 * strength, _MIN_REGION_AREA_PX, _MIN_EDGE_STRENGTH)[0]
    )


def _find_boundaries(regions: LabelImage) -> Image:
    """Return a float32 image that is 1 on both sides of each boundary between `regions`."""
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    gradient = cv2.morphologyEx(regions.astype(np.float32), cv2.MORPH_GRADIENT, cross)
    return (gradient > 0).astype(np.float32)


def _estimate_tissue_probability(image: Image, regions: LabelImage, borders: Image) -> Image:
    """Return a value from 0 to 1 that rises with the local contrast of `borders` to region interiors."""
    interior = 1 - cv2.dilate(borders, np.ones((5, 5)))

    def compute_region_means(values: Image, weights: Image) -> Image:
        means: Array = sum_by_label(regions, values * weights) / (
            sum_by_label(regions, weights) + 1e-3
        )
        return means.astype(np.float32)[regions]

    interior_mean = compute_region_means(image, interior)
    interior_sd = (
        1.25
        * blur_image(np.abs(image - interior_mean) * interior, 12)
        / (blur_image(interior, 12) + 1e-3)
    )
    contrast = blur_image(
        (compute_region_means(image, borders) - interior_mean) / (interior_sd + 0.02), 6
    )
    area = sum_by_label(regions)
    is_small = area < _MAX_RELATIVE_AREA * np.median(area[area > 0])
    tissue: Image = (
        np.interp(contrast, _CONTRAST_RANGE, (0, 1)).astype(np.float32) * is_small[regions]
    )
    return tissue
