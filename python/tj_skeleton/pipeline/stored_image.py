"""A projection on disk, whose windows are repaired with parameters from the whole image."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Image, Mask, Shape
from tj_skeleton.geometry.windows import Window
from tj_skeleton.inference.tiling import resize_lazily
from tj_skeleton.pipeline.store import StoredArray
from tj_skeleton.preprocessing.padding import (
    PADDING_GRID_PX,
    PaddingRegion,
    find_full_blocks,
    find_padding_regions,
    rasterize_padding,
)
from tj_skeleton.preprocessing.repair import IntensityLevels, repair_image

_HALO_PX = 8  # exceeds the radius of every filter in the repair and the padding mask
_EDGE_SAMPLE_COUNT, _EDGE_SAMPLE_RADIUS_PX = 15, 96  # windows that test a black region's edge
_GRID_SLICES = np.s_[::PADDING_GRID_PX, ::PADDING_GRID_PX]


@dataclass(frozen=True, eq=False)
class StoredPadding:
    """The padding of the traced channel's maximum projection, which applies to all channels."""

    max_projection: StoredArray
    regions: tuple[PaddingRegion, ...]

    @staticmethod
    def from_array(array: StoredArray) -> "StoredPadding":
        samples, flat_masks, extremes = [], [], []
        for band in array.bands.iter_bands():
            low, high = band.min(), band.max()
            samples.append(band[_GRID_SLICES].copy())
            flat_masks.append(find_full_blocks(band == low) | find_full_blocks(band == high))
            extremes += [low, high]
        sample, is_flat = np.vstack(samples), np.vstack(flat_masks)
        regions = find_padding_regions(
            sample, lambda value: is_flat & (sample == value), np.min(extremes), np.max(extremes)
        )
        return StoredPadding(
            array, tuple(each for each in regions if each.is_white or _has_sharp_edge(each, array))
        )

    def read_mask(self, window: Window, pixels: Image | None = None) -> Mask | None:
        """Return the padding in `window`, which must start on the padding grid.

        `pixels` is that window of `max_projection`, if the caller has already read it.
        """
        cropped = (region.crop_window(window) for region in self.regions)
        if not (regions := [region for region in cropped if region.blocks.any()]):
            return None
        if pixels is None:
            pixels = self.max_projection.read_window(window)
        return rasterize_padding(pixels, regions)


def _has_sharp_edge(region: PaddingRegion, array: StoredArray) -> bool:
    """Return whether at least half of the sampled windows on the edge of `region` show a step."""
    mask = region.blocks.view(np.uint8)
    edge_points = np.argwhere(mask > cv2.erode(mask, np.ones((3, 3)))) * PADDING_GRID_PX
    votes = []
    for y, x in edge_points[:: max(1, len(edge_points) // _EDGE_SAMPLE_COUNT)].tolist():
        window = Window(y, x, y, x).expand_box(_EDGE_SAMPLE_RADIUS_PX, array.shape, PADDING_GRID_PX)
        votes.append(region.crop_window(window).has_sharp_edge(array.read_window(window)))
    return 2 * sum(votes) >= len(votes)


class RepairedWindow(NamedTuple):
    image: Image  # finite float32
    missing_mask: Mask | None  # padding and NaN regions
    padding_mask: Mask | None


@dataclass(frozen=True, eq=False)
class StoredImage:
    """A `WindowedImage` of a stored array."""

    array: StoredArray
    padding: StoredPadding
    levels: IntensityLevels

    @staticmethod
    def from_array(array: StoredArray, padding: StoredPadding) -> "StoredImage":
        top, samples = 0, []
        for band in array.bands.iter_bands():
            window = Window(top, 0, top + len(band), array.shape[1])
            sample, mask = band[_GRID_SLICES], _read_padding_mask(padding, window)
            samples.append(sample.flatten() if mask is None else sample[~mask[_GRID_SLICES]])
            top += len(band)
        levels = IntensityLevels.from_sample(np.concatenate(samples), None)
        return StoredImage(array, padding, levels)

    @property
    def shape(self) -> Shape:
        return self.array.shape

    def __getitem__(self, slices: tuple[slice, slice]) -> Image:
        (top, bottom, _), (left, right, _) = map(slice.indices, slices, self.shape)
        return self.read_window(Window(top, left, bottom, right)).image

    def read_missing_mask(self, window: Window) -> Mask | None:
        if self.array.dtype.kind == "f":  # only floats can be NaN
            return self.read_window(window).missing_mask
        return _read_padding_mask(self.padding, window)

    def read_resized(self, shape: Shape) -> Image:
        return resize_lazily(self, shape)(Window.from_shape(shape))

    def read_window(self, window: Window) -> RepairedWindow:
        expanded = window.expand_box(_HALO_PX, self.shape, PADDING_GRID_PX)
        pixels = self.array.read_window(expanded)
        is_max_projection = self.array == self.padding.max_projection
        padding_mask = self.padding.read_mask(expanded, pixels if is_max_projection else None)
        missing_mask: Mask | None
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).any():
            image, missing_mask = np.zeros(pixels.shape, np.float32), np.ones(pixels.shape, bool)
        else:
            image, missing_mask = repair_image(pixels, padding_mask, self.levels)
        slices = window.get_slices_in(expanded)
        return RepairedWindow(
            np.ascontiguousarray(image[slices]),
            _crop_mask(missing_mask, slices),
            _crop_mask(padding_mask, slices),
        )


def _read_padding_mask(padding: StoredPadding, window: Window) -> Mask | None:
    expanded = window.expand_box(_HALO_PX, padding.max_projection.shape, PADDING_GRID_PX)
    return _crop_mask(padding.read_mask(expanded), window.get_slices_in(expanded))


def _crop_mask(mask: Mask | None, slices: tuple[slice, slice]) -> Mask | None:
    return None if mask is None else np.ascontiguousarray(mask[slices])
