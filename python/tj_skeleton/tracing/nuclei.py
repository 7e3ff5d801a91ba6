"""Detection of nuclei, including touching ones.

Near the centre of a blurred convex blob, both eigenvalues of the Hessian are negative. At the neck
between two blobs, one is not. Each sufficiently strong concave component is therefore one nucleus.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Image,
    Indices,
    LabelImage,
    Mask,
    Points,
    Shape,
    blur_image,
    make_disk,
    rescale_points,
    resize_image,
)
from tj_skeleton.geometry.paths import Paths

_RADIUS_RANGE = (0.06, 0.42)  # cell diameters
_RADIUS_RANGE_PX = (1.5, 64.0)  # if the cell diameter is unknown
_SCALE_SEARCH_CROP_PX = 448
# A nucleus's scale-space response reaches this fraction of its peak at this fraction of its radius.
_RISE_RESPONSE, _RISE_RADIUS = 0.8, 0.72
_WORKING_RADIUS_PX = 3.6
# The following were tuned on simulated nuclei and on real RPE.
_SMOOTHING_SIGMA = 0.45  # radii
_MIN_CURVATURE_RATIO = 0.17  # smaller over larger principal curvature
_MIN_RELATIVE_STRENGTH = 0.08  # of the typical nucleus
_MIN_SEPARATION = 1.1  # radii; closer peaks belong to one nucleus
_MIN_SIGNAL_TO_NOISE = 4.0
# A channel is countable if its typical nucleus exceeds these multiples of the noise and of the
# background variation. Pure noise reaches 4 and 3.6.
_COUNTABLE_SIGNAL_TO_NOISE, _COUNTABLE_CONTRAST = 6.5, 4.5
_OUTLINE_VERTEX_COUNT = 16


@dataclass(frozen=True, eq=False)
class Nuclei:
    """N ellipses in image pixels, each fitted to the part of a nucleus above half its height."""

    centres: Points
    semi_axes: Array  # (N, 2) major and minor
    angles: Array  # (N,) of the major axis, from x towards y, in radians
    intensities: Array  # (N,) mean above the background
    is_countable: bool = True

    @staticmethod
    def make_uncountable() -> "Nuclei":
        """Return the empty result for a channel in which nuclei cannot be detected."""
        return Nuclei(np.empty((0, 2)), np.empty((0, 2)), np.empty(0), np.empty(0), False)

    def select_nuclei(self, selection: Array) -> "Nuclei":
        """Return the nuclei in `selection`, an (N,) mask or indices."""
        return Nuclei(
            self.centres[selection],
            self.semi_axes[selection],
            self.angles[selection],
            self.intensities[selection],
            self.is_countable,
        )

    @property
    def outlines(self) -> Paths:
        """The ellipses as polygons, without a repeated last point."""
        phase = np.linspace(0, 2 * np.pi, _OUTLINE_VERTEX_COUNT, endpoint=False)
        rings = self.semi_axes[:, :1] * np.cos(phase) + 1j * self.semi_axes[:, 1:] * np.sin(phase)
        rings *= np.exp(1j * self.angles)[:, None]
        points = self.centres[:, None] + np.stack([rings.imag, rings.real], axis=-1)
        return Paths(points.reshape(-1, 2), np.full(len(rings), _OUTLINE_VERTEX_COUNT))


def find_nuclei(image: Image, diameter_px: float | None) -> Nuclei:
    """Detect the nuclei in an (H, W) float32 `image`.

    `diameter_px` is the typical cell diameter, which limits the nuclear radii that are searched.
    If no nuclei stand out from the noise, the result is empty and not `is_countable`.
    """
    radius = _estimate_radius(image, diameter_px)
    if radius is None:
        return Nuclei.make_uncountable()
    scaled = _scale_image(image, _WORKING_RADIUS_PX / radius)
    smoothed = blur_image(scaled, _SMOOTHING_SIGMA * _WORKING_RADIUS_PX)
    curvature, is_concave = _compute_curvature(smoothed)
    components: LabelImage = cv2.connectedComponents(is_concave.view(np.uint8), connectivity=4)[1]
    peaks = _find_peaks(components, curvature)
    background = _estimate_background(smoothed)
    foreground = smoothed - background
    heights, strengths = foreground.ravel()[peaks], curvature.ravel()[peaks]

    # The weights keep the many weak noise peaks from dominating the medians.
    typical_strength = _compute_weighted_median(strengths, strengths**2)
    typical_height = _compute_weighted_median(heights, strengths**2)
    noise = _estimate_curvature_noise(image, radius)
    if (
        typical_strength <= _COUNTABLE_SIGNAL_TO_NOISE * noise
        or typical_height <= _COUNTABLE_CONTRAST * _estimate_background_variation(foreground)
    ):
        return Nuclei.make_uncountable()
    is_kept = strengths > _MIN_RELATIVE_STRENGTH * typical_strength
    is_kept &= strengths >= _compute_local_maxima(peaks, strengths, scaled.shape)
    is_kept &= strengths > _MIN_SIGNAL_TO_NOISE * noise
    is_kept &= heights > _MIN_RELATIVE_STRENGTH * typical_height
    if not is_kept.any():
        return Nuclei.make_uncountable()
    return _fit_ellipses(scaled, background, peaks[is_kept], image.shape)


def _scale_image(image: Image, scale_factor: float) -> Image:
    height, width = (max(4, round(size * scale_factor)) for size in image.shape)
    return resize_image(image, (height, width))


def _estimate_radius(image: Image, diameter_px: float | None) -> float | None:
    """Select the scale by the normalised determinant of the Hessian (Lindeberg 1998).

    Only the brightest crop is searched. The result is None if the response has no peak.
    """
    low, high = np.multiply(_RADIUS_RANGE, diameter_px) if diameter_px else _RADIUS_RANGE_PX
    radii = np.geomspace(low, high, 2 + round(2.5 * np.log2(high / low)))
    side = round(_SCALE_SEARCH_CROP_PX * max(low / 2, 1 / 1.5))
    step = max(1, side // 16)
    brightness = cv2.blur(image[::step, ::step], (16, 16))
    centre = np.array(np.unravel_index(brightness.argmax(), brightness.shape)) * step
    top, left = (centre - side // 2).clip(0, np.maximum(np.array(image.shape) - side, 0))
    crop = _scale_image(image[top : top + side, left : left + side], min(2 / low, 1.5))
    scale_factor = crop.shape[1] / min(side, image.shape[1])
    responses = []
    for radius in radii * scale_factor:
        scaled = _scale_image(crop, min(1, 3 / radius))
        sigma = radius * scaled.shape[1] / crop.shape[1] / 2**0.5
        xx, yy, xy = _compute_hessian(blur_image(scaled, sigma))
        determinant = (xx * yy - xy * xy).clip(0) * (xx < 0) * sigma**4
        responses.append(np.sqrt((determinant.astype(float) ** 2).mean()))
    # The response to noise and chromatin falls with the scale, so only nuclei make it rise.
    rises = np.flatnonzero(np.diff(responses) > 0) + 1
    if not len(rises):
        return None
    peak = int(rises[np.take(responses, rises).argmax()])
    # Touching pairs widen the peak towards larger scales, so the radius is read on its rising side.
    rising = slice(max(set(range(peak)) - set(rises.tolist())), peak + 1)
    crossing = np.interp(_RISE_RESPONSE * responses[peak], responses[rising], np.log(radii[rising]))
    return float(np.clip(np.exp(crossing) / _RISE_RADIUS, 0.75 * radii[peak], 1.1 * radii[peak]))


def _compute_hessian(image: Image) -> tuple[Image, Image, Image]:
    xx, yy, xy = (cv2.Sobel(image, -1, *orders, scale=0.25) for orders in ((2, 0), (0, 2), (1, 1)))
    return xx, yy, xy


def _compute_curvature(image: Image) -> tuple[Image, Mask]:
    """Return the negated mean eigenvalue of the Hessian, and where both are clearly negative."""
    xx, yy, xy = _compute_hessian(image)
    mean, half_range = -(xx + yy) / 2, cv2.magnitude((xx - yy) / 2, xy)
    return mean, (mean > 0) & (mean - half_range > _MIN_CURVATURE_RATIO * (mean + half_range))


def _find_peaks(components: LabelImage, curvature: Image) -> Indices:
    """Return the flat index of the maximum `curvature` in each component."""
    pixels = np.flatnonzero(components)
    indices, values = components.ravel()[pixels] - 1, curvature.ravel()[pixels]
    maxima, peaks = np.zeros(components.max(), np.float32), np.zeros(components.max(), np.intp)
    np.maximum.at(maxima, indices, values)
    is_peak = values == maxima[indices]
    peaks[indices[is_peak]] = pixels[is_peak]
    return peaks


def _compute_local_maxima(peaks: Indices, strengths: Array, shape: Shape) -> Array:
    """Return the maximum of `strengths` within `_MIN_SEPARATION` of each peak."""
    canvas = np.zeros(shape, np.float32)
    canvas.ravel()[peaks] = strengths
    dilated = cv2.dilate(canvas, make_disk(round(_MIN_SEPARATION * _WORKING_RADIUS_PX)))
    maxima: Array = dilated.ravel()[peaks]
    return maxima


def _estimate_background(image: Image) -> Image:
    side = 2 * round(2.5 * _WORKING_RADIUS_PX) + 1
    return cv2.blur(cv2.erode(image, np.ones((side, side))), (side, side))


def _estimate_background_variation(foreground: Image) -> float:
    low, high = np.quantile(foreground[::2, ::2], (0.03, 0.25))
    return float(high - low)


def _estimate_curvature_noise(image: Image, radius_px: float) -> float:
    """Return the standard deviation of the curvature that independent pixel noise causes."""
    rows = image[:: 1 + image.size // 200_000]
    pixel_noise = np.diff(rows, 4, axis=1).std() / 70**0.5  # a fourth difference has variance 70
    sigma = _SMOOTHING_SIGMA * _WORKING_RADIUS_PX
    return float(pixel_noise * _WORKING_RADIUS_PX / radius_px / (8 * np.pi) ** 0.5 / sigma**3)


def _compute_weighted_median(values: Array, weights: Array) -> float:
    if not weights.sum() > 0:
        return 0.0
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def _fit_ellipses(scaled: Image, background: Image, peaks: Indices, shape: Shape) -> Nuclei:
    """Fit, by moments, the pixels that are nearest to each peak and above half its height.

    The result is in the coordinates of the original image, which has `shape`.
    """
    seeds = np.ones(scaled.shape, np.uint8)
    seeds.ravel()[peaks] = 0
    distance, nearest = cv2.distanceTransformWithLabels(
        seeds, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    pixels = np.flatnonzero(distance < 1.8 * _WORKING_RADIUS_PX)
    nucleus = np.asarray(nearest.ravel()[pixels], np.intp) - 1
    intensity = (blur_image(scaled, 0.6) - background).ravel()[pixels]
    is_central = distance.ravel()[pixels] < 0.5 * _WORKING_RADIUS_PX
    heights = np.bincount(nucleus, intensity * is_central) / np.bincount(nucleus, is_central)
    is_member = (intensity > heights[nucleus] / 2) | (distance.ravel()[pixels] == 0)
    points = np.column_stack(np.divmod(pixels[is_member], scaled.shape[1]))
    points, nucleus = rescale_points(points, scaled.shape, shape), nucleus[is_member]
    pixel_counts, working_px = np.bincount(nucleus), shape[1] / scaled.shape[1]

    def compute_means(values: Array) -> Array:
        means: Array = np.bincount(nucleus, values) / pixel_counts
        return means

    centres = np.column_stack([compute_means(axis) for axis in points.T])
    y, x = (points - centres[nucleus]).T
    anisotropy = compute_means(x * x - y * y) + 2j * compute_means(x * y)
    variance = compute_means(x * x + y * y) + working_px**2 / 6
    axis_factor = ((variance + np.abs(anisotropy)) / (variance - np.abs(anisotropy))) ** 0.25
    radii = np.sqrt(pixel_counts / np.pi) * working_px
    semi_axes = np.column_stack([radii * axis_factor, radii / axis_factor])
    return Nuclei(centres, semi_axes, np.angle(anisotropy) / 2, compute_means(intensity[is_member]))
