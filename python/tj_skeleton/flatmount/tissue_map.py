"""Low-resolution maps of tissue, stain and brightness, for flatmount detection."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, Image, Mask, Shape, blur_image, resize_image
from tj_skeleton.geometry.windows import Window
from tj_skeleton.inference.prediction import Prediction

MAP_PX_PER_CELL = 2
MIN_CELL_COUNT = 2000  # of a flatmount
_MAX_MAP_PX = 8_000_000
_STEP_PX = 8  # minimum sampling step, in pixels of the network's maps
_BRIGHTNESS_SAMPLES = 4  # per map pixel and axis
_MIN_BORDER_DENSITY = 45  # of 255; lower densities are inferred borders, not visible ones
# Relative to the 97th percentile of stain density; background noise reaches 0.35.
_CLEAR_STAIN, _FAINT_STAIN = 0.55, 0.2
_FAINT_BRIGHTNESS = 0.15  # from 0 for the darkest background to 1 for stained tissue
_CYTOPLASM_BRIGHTNESS = 0.4  # from 0 for the darkest background to 1 for stained cells' cytoplasm


@dataclass(frozen=True)
class ImageShapes:
    """The shape of the whole image, and of its damage maps at the working scale."""

    shape: Shape
    working: Shape


def is_flatmount_sized(shape: Shape, diameter_px: float) -> bool:
    """Return whether an image of `shape` can contain `MIN_CELL_COUNT` cells of `diameter_px`."""
    return shape[0] * shape[1] > MIN_CELL_COUNT * np.pi / 4 * diameter_px**2


def compute_tissue_planes(
    prediction: Prediction,
    image: Image,
    missing_mask: Mask | None,
    shapes: ImageShapes,
    window: Window,
    core: Window,
) -> Array:
    """Return the (3, h, w) float32 tissue, stain density and brightness planes of `core`.

    `prediction`, `image` and `missing_mask` cover `window`, which contains `core`. Both windows are
    in the coordinates of the whole image. The planes of cores that tile the image concatenate to
    the planes of the whole image.
    """
    step = _STEP_PX * max(
        1, int((shapes.working[0] * shapes.working[1] / _MAX_MAP_PX) ** 0.5 / _STEP_PX)
    )
    map_window = Window(*(edge // step for edge in core.rescale_box(shapes.shape, shapes.working)))
    slices = Window(*(edge * step for edge in map_window)).get_slices_in(
        window.rescale_box(shapes.shape, shapes.working)
    )
    damage = prediction.damage
    visible_density = cv2.threshold(
        damage.density[slices], _MIN_BORDER_DENSITY, 0, cv2.THRESH_TOZERO
    )[1]
    rows, columns = (
        (
            (np.arange(_BRIGHTNESS_SAMPLES * span.start, _BRIGHTNESS_SAMPLES * span.stop) + 0.5)
            * step
            / _BRIGHTNESS_SAMPLES
            * size
            / working
        ).astype(int)
        - start
        for span, size, working, start in zip(
            map_window.slices, shapes.shape, shapes.working, window[:2], strict=True
        )
    )
    brightness = _sample_grid(image, rows, columns)
    tissue = resize_image(prediction.maps.tissue, damage.density.shape)[slices]
    planes = tissue, cv2.multiply(visible_density, damage.stain[slices], scale=1 / 255), brightness
    result = np.array([resize_image(plane, map_window.shape) for plane in planes], np.float32)
    if missing_mask is not None:
        result[
            :,
            _sample_grid(
                missing_mask, rows[1::_BRIGHTNESS_SAMPLES], columns[1::_BRIGHTNESS_SAMPLES]
            ),
        ] = np.array([[0], [0], [np.nan]])
    return result


def _sample_grid(image: Image, rows: Array, columns: Array) -> Image:
    """Return `image[np.ix_(rows, columns)]`, row by row to avoid an intermediate copy."""
    values = np.empty((len(rows), len(columns)), image.dtype)
    for row, output_row in zip(rows.tolist(), values, strict=True):
        image[row].take(columns, out=output_row)
    return values


@dataclass(frozen=True, eq=False)
class TissueMap:
    """(h, w) float32 maps in which a cell is `MAP_PX_PER_CELL` wide."""

    tissue: Image  # the network's tissue probability, from 0 to 255
    stain_density: Image  # of visible, stained border
    brightness: Image  # NaN where the image has no data

    @staticmethod
    def from_planes(planes: Array, shape: Shape, diameter_px: float) -> "TissueMap":
        """Resample the `planes` from `compute_tissue_planes`, for an image of `shape`."""
        side = max(diameter_px / MAP_PX_PER_CELL, (shape[0] * shape[1] / _MAX_MAP_PX) ** 0.5)
        map_shape = max(1, round(shape[0] / side)), max(1, round(shape[1] / side))
        return TissueMap(*(resize_image(plane, map_shape) for plane in planes))

    @cached_property
    def occupied(self) -> Mask:
        """The mask of tissue with clear stain, faint stain and signal, or bright cytoplasm.

        The network's tissue output is insufficient: it can classify dark background as tissue, and
        detect borders in its noise.
        """
        density, is_tissue = blur_image(self.stain_density, MAP_PX_PER_CELL / 2), self.tissue > 127
        stain = density / max(np.quantile(density[::2, ::2], 0.97), 1e-6)
        is_clear: Mask = is_tissue & (stain > _CLEAR_STAIN) & np.isfinite(self.brightness)
        if not is_clear.any():
            return is_clear

        def threshold_brightness(brightness: Image, fraction: float) -> Mask:
            dark = np.quantile(brightness[np.isfinite(brightness)], 0.02)
            mask: Mask = brightness > dark + fraction * (np.median(brightness[is_clear]) - dark)
            return mask

        cytoplasm = cv2.erode(
            np.nan_to_num(self.brightness, nan=np.inf, posinf=np.inf), np.ones((3, 3))
        )
        is_faint = (stain > _FAINT_STAIN) & threshold_brightness(self.brightness, _FAINT_BRIGHTNESS)
        occupied: Array = is_clear | (
            is_tissue & (is_faint | threshold_brightness(cytoplasm, _CYTOPLASM_BRIGHTNESS))
        )
        return occupied
