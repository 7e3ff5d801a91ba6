"""Detection of padding: constant areas from missing tiles, rotation or a painted background.

Candidates are found on a grid of blocks of `PADDING_GRID_PX`, and refined per pixel.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, Image, Mask, combine_masks, make_disk
from tj_skeleton.geometry.labels import get_boundary_labels, sum_by_label
from tj_skeleton.geometry.windows import Window

PADDING_GRID_PX = 8
_FRINGE_BLOCKS = 2  # extent of JPEG ringing at the edge of the padding
_MIN_AREA_FRACTION = 0.005  # of the image; smaller regions are saturated debris or text
_MAX_FRACTION_ELSEWHERE = 0.02  # a value this common outside the regions is a clipped background
# Intensity 1 px outside the region / intensity 3-4 px outside: 1 at a hard edge, and 0.5 at an
# interpolated one.
_MIN_EDGE_STEP = 0.35
_MIN_TILE_PX = 48  # minimum width and straight edge length of a missing tile
# Fraction of a region's boundary that is straight and adjoins signal: under 0.06 for simulated
# wounds, and over 0.3 for missing tiles.
_MIN_STRAIGHT_FRACTION = 0.2


@dataclass(frozen=True, eq=False)
class PaddingRegion:
    """A candidate for padding: the pixels within `tolerance` of `value` in `blocks`."""

    value: float
    is_white: bool
    tolerance: float
    blocks: Mask  # one element per grid block
    is_value_common: bool = False  # `value` also occurs in the imaged area

    def crop_window(self, window: Window) -> "PaddingRegion":
        """Return the part in `window`, whose origin must be a multiple of `PADDING_GRID_PX`."""
        slices = tuple(
            slice(span.start // PADDING_GRID_PX, -(-span.stop // PADDING_GRID_PX))
            for span in window.slices
        )
        return replace(self, blocks=self.blocks[slices])

    def select_pixels(self, image: Image) -> Array:
        """Return a uint8 mask of the region's pixels in `image`."""
        mask = self.blocks.repeat(PADDING_GRID_PX, 1).repeat(PADDING_GRID_PX, 0)[
            : len(image), : image.shape[1]
        ]
        low, high = self.value - self.tolerance, self.value + self.tolerance
        if image.dtype.kind in "ui":  # avoids converting the image to float
            low, high = math.ceil(low), math.floor(high)
        mask = mask & (image >= low) & (image <= high)
        return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3)))

    def has_sharp_edge(self, image: Image) -> bool:
        """Return whether the edge in `image` is a step. A black wound's edge is blurred by the optics."""
        mask = self.select_pixels(image)
        if self.is_value_common:
            return _has_straight_edge(mask, image > self.value)
        dilated = [mask, *(cv2.dilate(mask, make_disk(radius)) for radius in (1, 2, 4))]
        near, far = (image[dilated[n + 1] > dilated[n]].astype(float) - self.value for n in (0, 2))
        return not len(far) or bool(np.median(near) > _MIN_EDGE_STEP * np.median(far))


def _has_straight_edge(mask: Mask, has_signal: Mask) -> bool:
    """Return whether the edge is axis-aligned, which separates a tile from a clipped wound."""
    solid = cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((_MIN_TILE_PX // 2 | 1,) * 2))
    boundary = cv2.dilate(solid, make_disk(1)) - solid
    lines = ((1, _MIN_TILE_PX | 1), (_MIN_TILE_PX | 1, 1))
    rows, columns = (cv2.morphologyEx(boundary, cv2.MORPH_OPEN, np.ones(line)) for line in lines)
    return bool(
        np.count_nonzero(has_signal & (cv2.max(rows, columns) > 0))
        > _MIN_STRAIGHT_FRACTION * np.count_nonzero(boundary)
    )


def detect_padding(image: Image) -> Mask | None:
    """Return the mask of large black or white non-imaged areas in the (H, W) `image`, or None."""
    low, high = image.min(), image.max()
    if np.isin(get_boundary_labels(image), [low, high]).sum() < 4 * PADDING_GRID_PX:
        return None
    sample = image[::PADDING_GRID_PX, ::PADDING_GRID_PX]
    regions = find_padding_regions(
        sample, lambda value: find_full_blocks(image == value), low, high
    )
    return rasterize_padding(
        image, [region for region in regions if region.is_white or _has_sharp_edge(region, image)]
    )


def _has_sharp_edge(region: PaddingRegion, image: Image) -> bool:
    box = Window(*(PADDING_GRID_PX * edge for edge in Window.from_mask(region.blocks)))
    box = box.expand_box(PADDING_GRID_PX, image.shape)
    return region.crop_window(box).has_sharp_edge(image[box.slices])


def find_padding_regions(
    sample: Image, find_blocks: Callable[[Any], Mask], low: Any, high: Any
) -> list[PaddingRegion]:
    """Return the candidate regions at the image's minimum `low` and maximum `high`.

    `sample` has one pixel per grid block. `find_blocks(value)` returns the mask, of the same shape,
    of the blocks whose pixels all equal `value`.
    """
    regions = []
    for value in (low, high) if low < high else ():
        full_blocks = find_blocks(value).view(np.uint8)
        dilated = cv2.dilate(full_blocks, np.ones((2 * _FRINGE_BLOCKS + 1,) * 2))
        deviations = np.abs(sample[dilated == 0].astype(float) - float(value))
        if not full_blocks.any():
            continue
        if (deviations == 0).sum() >= _MAX_FRACTION_ELSEWHERE * deviations.size:
            regions += _find_missing_tiles(full_blocks, float(value)) if value == low else []
            continue
        components: Array = cv2.connectedComponents(dilated)[1]
        is_selected = sum_by_label(components, full_blocks) > _MIN_AREA_FRACTION * full_blocks.size
        is_selected &= np.isin(np.arange(len(is_selected)), get_boundary_labels(components))
        if is_selected.any():
            tolerance = float(np.quantile(deviations, 0.05) / 2)
            regions.append(
                PaddingRegion(float(value), bool(value == high), tolerance, is_selected[components])
            )
    return regions


def _find_missing_tiles(full_blocks: Array, value: float) -> list[PaddingRegion]:
    """Return each tile-sized component separately, so that a wound is not tested with a tile."""
    wide = cv2.morphologyEx(
        full_blocks, cv2.MORPH_OPEN, np.ones((_MIN_TILE_PX // PADDING_GRID_PX | 1,) * 2)
    )
    components: Array = cv2.connectedComponents(cv2.dilate(wide, np.ones((3, 3))))[1]
    labels = np.flatnonzero(sum_by_label(components, wide) > _MIN_AREA_FRACTION * full_blocks.size)
    return [
        PaddingRegion(value, False, 0, components == label, is_value_common=True)
        for label in labels
    ]


def rasterize_padding(image: Image, regions: Iterable[PaddingRegion]) -> Mask | None:
    """Return the mask of `regions` in `image`, dilated over their blurred edges; None if there are none."""
    return combine_masks(
        *(cv2.dilate(region.select_pixels(image), np.ones((5, 5))).view(bool) for region in regions)
    )


def find_full_blocks(mask: Mask) -> Mask:
    """Return one flag per grid block: whether all its pixels are set in `mask`."""
    eroded = cv2.erode(mask.view(np.uint8), np.ones((PADDING_GRID_PX,) * 2), anchor=(0, 0))
    return eroded[::PADDING_GRID_PX, ::PADDING_GRID_PX].astype(bool)
