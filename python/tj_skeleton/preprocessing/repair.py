"""Replacement of invalid pixels: NaN, infinity, padding and hot pixels."""

from dataclasses import dataclass

import cv2
import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Array, Image, Mask, combine_masks, compute_quantiles
from tj_skeleton.preprocessing.padding import PADDING_GRID_PX

# A hot pixel exceeds both its neighbours and `IntensityLevels.high` by this factor, which is
# sharper than any point spread function.
_HOT_PIXEL_RATIO = 3


@dataclass(frozen=True)
class IntensityLevels:
    """Intensity quantiles of the whole image, shared by all of its blocks."""

    median: float  # the fill value for padding
    low: float  # 1st percentile
    high: float  # 99th percentile

    @staticmethod
    def from_sample(sample: Image, padding: Mask | None) -> "IntensityLevels":
        """Measure the finite pixels of `sample` outside the mask `padding`, of the same shape."""
        values = sample[np.isfinite(sample) & (True if padding is None else ~padding)].astype(
            np.float32
        )
        return (
            IntensityLevels(*compute_quantiles(values, (0.5, 0.01, 0.99)).tolist())
            if len(values)
            else IntensityLevels(0, 0, 0)
        )


def repair_image(
    image: Image, padding: Mask | None, levels: IntensityLevels | None = None
) -> tuple[Image, Mask | None]:
    """Replace the non-finite, `padding` and hot pixels of the (H, W) `image`.

    `levels` defaults to those of `image`. Returns a finite float32 image, and the mask of missing
    or padded areas (None if empty).
    """
    values, missing = fill_missing_pixels(image)
    levels = levels or _sample_levels(image, padding)
    if padding is not None:  # white padding would dominate the normalization
        values = values.copy() if values is image else values
        np.copyto(values, levels.median, where=padding)
    return remove_hot_pixels(values, levels), combine_masks(missing, padding)


def _sample_levels(image: Image, padding: Mask | None) -> IntensityLevels:
    step = min(PADDING_GRID_PX, max(1, int(image.size**0.5) // 200))
    return IntensityLevels.from_sample(
        image[::step, ::step], None if padding is None else padding[::step, ::step]
    )


def fill_missing_pixels(image: Image) -> tuple[Image, Mask | None]:
    """Replace NaN and infinity in the (H, W) `image` by the local mean.

    Returns a float32 image, and the mask of areas too large to interpolate (None if empty).
    """
    values = image.astype(np.float32, copy=False)
    if image.dtype.kind != "f" or (is_finite := np.isfinite(values)).all():
        return values, None
    if not is_finite.any():
        raise InputError("Every pixel is NaN or infinite. Export the image again.")
    values = np.where(is_finite, values, 0)
    finite_fraction = cv2.blur(is_finite.astype(np.float32), (5, 5))
    estimate = np.where(
        finite_fraction > 0.01,
        cv2.blur(values, (5, 5)) / finite_fraction.clip(0.01),
        np.median(values[is_finite]),
    )
    missing = cv2.dilate((finite_fraction <= 0.01).view(np.uint8), np.ones((5, 5))) > 0
    return np.where(is_finite, values, estimate).astype(
        np.float32
    ), missing if missing.any() else None


def remove_hot_pixels(image: Image, levels: IntensityLevels | None = None) -> Image:
    """Return the float32 `image` with each hot pixel set to the maximum of its 8 neighbours."""
    levels = levels or _sample_levels(image, None)
    low, high = levels.low, levels.high
    if low == high:
        return image
    y, x = np.divmod(np.flatnonzero(image > low + _HOT_PIXEL_RATIO * (high - low)), image.shape[1])
    offsets = [(dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1) if dy or dx]

    def reflect_indices(indices: Array, size: int) -> Array:
        reflected: Array = size - 1 - np.abs(size - 1 - np.abs(indices))
        return reflected

    neighbour_max = np.max(
        [
            image[reflect_indices(y + dy, len(image)), reflect_indices(x + dx, image.shape[1])]
            for dy, dx in offsets
        ],
        axis=0,
    )
    is_hot = image[y, x] - low > _HOT_PIXEL_RATIO * (neighbour_max - low)
    if is_hot.any():
        image = image.copy()
        image[y[is_hot], x[is_hot]] = neighbour_max[is_hot]
    return image
