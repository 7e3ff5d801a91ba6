"""The network's input planes, in training and inference. They are invariant to gain and offset."""

from dataclasses import dataclass

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, Image, compute_quantiles

NORMALIZATION = "local-contrast-1"  # stored in each model, which is only valid with this function
CONTEXT_PLANES = 3
LOW_RESOLUTION_STEP_PX = 8  # of the context planes, and of the outputs that vary slowly
FILTER_RADIUS_PX = 48  # covers the filters of `normalize_image`
_BACKGROUND_BOX_PX = 21
_CONTRAST_BOX_PX = 41
_CONTRAST_FLOOR = 0.05  # of the image's mean contrast: padding must not amplify rounding error
_BACKGROUND_FLOOR = 0.03  # of a bright border: darker backgrounds are not distinguished
_BRIGHT_QUANTILE = 0.995  # it still lies on the borders when a tenth of them is stained


@dataclass(frozen=True)
class IntensityLevels:
    """Statistics of the whole image, in its own intensities. All tiles share them."""

    black: float
    min_contrast: float
    bright: float  # above the local background
    median_background: float  # above `black`


@dataclass(frozen=True, eq=False)
class NormalizedImage:
    """`contrast` is local. `context` holds what that removes, relative to `levels`."""

    contrast: Image
    # (2, h, w): log ratios of the contrast scale and of the background, at low resolution
    context: Array
    levels: IntensityLevels


def normalize_image(image: Image, levels: IntensityLevels | None = None) -> NormalizedImage:
    """Normalise an (H, W) float32 image by its local contrast.

    The contrast scale is a squared mean of square roots, so a bright granule barely dims the cells
    beside it. `levels` are those of a larger image; by default they are estimated from `image`.
    """
    low, high, _, _ = cv2.minMaxLoc(image)
    grid = np.s_[::LOW_RESOLUTION_STEP_PX, ::LOW_RESOLUTION_STEP_PX]
    if low == high:
        zeros = np.zeros(image.shape, np.float32)
        levels = levels or IntensityLevels(low, 1, 1, 1)
        return NormalizedImage(zeros, np.array([zeros[grid]] * 2), levels)
    # In place where possible: on a flatmount each copy is hundreds of megabytes.
    values = np.subtract(image, low, dtype=np.float32)
    values /= (span := high - low)
    scale: Array = cv2.blur(values, (7, 7))
    black = (levels.black - low) / span if levels else float(compute_quantiles(scale[grid], 0.01))
    cv2.sqrt(cv2.absdiff(values, scale, dst=scale), dst=scale)
    scale = _apply_triangular_filter(scale, _CONTRAST_BOX_PX)
    scale *= scale
    background = _apply_triangular_filter(values, _BACKGROUND_BOX_PX)
    values -= background
    above_black = (background[grid] - black).clip(0)
    if levels is None:
        step = 1 + int(values.size**0.5) // 300
        bright = max(float(compute_quantiles(values[::step, ::step], _BRIGHT_QUANTILE)), 1e-6)
        levels = IntensityLevels(
            black=low + black * span,
            min_contrast=(_CONTRAST_FLOOR * cv2.mean(scale)[0] + 1e-7) * span,
            bright=bright * span,
            median_background=float(compute_quantiles(above_black, 0.5)) * span,
        )
    bright = levels.bright / span
    scale += levels.min_contrast / span
    floor = _BACKGROUND_FLOOR * bright
    background_ratio = (above_black + floor) / (levels.median_background / span + floor)
    context = np.log([16 * scale[grid] / bright, background_ratio]).clip(-4, 4) / 2
    np.arcsinh(cv2.divide(values, scale, dst=values, scale=0.25), out=values)
    return NormalizedImage(values, context.astype(np.float32), levels)


def build_input_planes(
    image: NormalizedImage, diameter_px: float | None, slices: tuple[slice, slice] | None = None
) -> Array:
    """Return the network's (4, H, W) float32 input: contrast, two context planes, and cell size.

    Parameters
    ----------
    diameter_px
        The typical cell diameter in pixels of `image`, if it is known.
    slices
        The window to return, by default all of `image`. It must start at a multiple of
        `LOW_RESOLUTION_STEP_PX`. All planes are 0 where it extends past the image.
    """
    rows, columns = slices or tuple(slice(0, side) for side in image.contrast.shape)
    contrast, step = image.contrast[rows, columns], LOW_RESOLUTION_STEP_PX
    planes = np.zeros((4, rows.stop - rows.start, columns.stop - columns.start), np.float32)
    height, width = contrast.shape
    context = image.context[
        :,
        rows.start // step : -(-rows.stop // step),
        columns.start // step : -(-columns.stop // step),
    ]
    planes[0, :height, :width] = contrast
    context_rows = context.repeat(step, 2)[..., :width]
    for offset in range(min(step, height)):
        target = planes[1:3, offset:height:step, :width]
        target[:] = context_rows[:, : target.shape[1]]
    planes[3, :height, :width] = np.log(diameter_px / 6) if diameter_px else 0
    return planes


def _apply_triangular_filter(image: Image, box_px: int) -> Image:
    blurred = cv2.blur(image, (box_px, box_px))
    return cv2.blur(blurred, (box_px, box_px), dst=blurred)
