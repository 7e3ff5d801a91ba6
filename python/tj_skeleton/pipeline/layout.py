"""The division of an image into blocks."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from tj_skeleton.geometry.arrays import Shape
from tj_skeleton.geometry.windows import Window
from tj_skeleton.io.image_source import ImageSource, is_within_memory_limits
from tj_skeleton.settings import Settings

_MAX_SINGLE_BLOCK_PX = 40_000_000  # takes about 4 GB if the cells are small
_MAX_ASPECT_ERROR = 0.002  # a pixel's height and width may differ by their rounding
_MAX_WORKING_SIDE_PX = 3584  # of an interior at the working scale: about 2 GB in dense tissue
_MAX_BLOCK_SIDE_PX = 5120  # of an interior in image pixels
_HALO_CELLS, _MAX_HALO_PX = 6, 2048  # 6 cell diameters hold a giant cell and its neighbours
_MAX_ALIGNMENT_SHIFT_PX = 16


@dataclass(frozen=True)
class Block:
    """`window` is `interior` plus a halo. All of it is analysed, and only `interior` is kept."""

    index: int
    interior: Window
    window: Window

    @staticmethod
    def from_shape(shape: Shape) -> "Block":
        """Return the single block of an image that is not divided."""
        return Block(0, Window.from_shape(shape), Window.from_shape(shape))


def needs_blocks(source: ImageSource) -> bool:
    """Return whether a batch divides `source` into several blocks, which needs square pixels."""
    height_um, width_um = source.pixel_size_um or (1, 1)
    is_square = abs(height_um / width_um - 1) < _MAX_ASPECT_ERROR
    is_large = math.prod(source.shape) > _MAX_SINGLE_BLOCK_PX
    return is_square and (is_large or not is_within_memory_limits(source.shape, source.slice_count))


def is_tracking_requested(source: ImageSource, settings: Settings) -> bool:
    return (source.time_point_count or 1) > 1 and settings.tracking == "on"


def is_tracked(source: ImageSource, settings: Settings) -> bool:
    """Return whether `source` is a frame of a movie that is to be tracked."""
    return is_tracking_requested(source, settings) and not needs_blocks(source)


def split_into_blocks(
    shape: Shape,
    working_shape: Shape,
    diameter_px: float | None,
    *,
    working_side_px: int = _MAX_WORKING_SIDE_PX,
    chunk_shape: Shape = (1, 1),
) -> list[Block]:
    """Return blocks whose interiors tile an image of `shape`, in row-major order.

    Parameters
    ----------
    working_shape
        The image's shape at the network's scale.
    diameter_px
        The cell diameter in image pixels, which sets the halo. None gives no halo.
    working_side_px
        The maximum side of an interior at the network's scale.
    chunk_shape
        The interiors' bounds are then rounded to multiples of it.
    """
    side_px = min(working_side_px * shape[1] / working_shape[1], _MAX_BLOCK_SIDE_PX)
    halo_px = min(round(_HALO_CELLS * (diameter_px or 0)), _MAX_HALO_PX)

    def split_axis(size: int, step: int) -> list[tuple[int, int]]:
        inner_bounds = np.linspace(0, size, math.ceil(size / side_px) + 1)[1:-1]
        bounds = {0, size, *(min(step * round(bound / step), size) for bound in inner_bounds)}
        return list(itertools.pairwise(sorted(bounds)))

    interiors = (
        Window(top, left, bottom, right)
        for (top, bottom), (left, right) in itertools.product(*map(split_axis, shape, chunk_shape))
    )
    return [
        Block(index, inner, align_window(inner.expand_box(halo_px, shape), shape, working_shape))
        for index, inner in enumerate(interiors)
    ]


def align_window(window: Window, shape: Shape, working_shape: Shape) -> Window:
    """Expand `window` to where image and working pixels line up best, so that the maps fit it."""

    def align_bound(bound: int, direction: int, size: int, working_size: int) -> int:
        candidates = (bound + direction * np.arange(_MAX_ALIGNMENT_SHIFT_PX)).clip(0, size)
        scaled = candidates * working_size / size
        return int(candidates[np.abs(scaled - np.rint(scaled)).argmin()])

    return Window(*map(align_bound, window, (-1, -1, 1, 1), 2 * shape, 2 * working_shape))
