"""Tiled inference: the tile layout, each tile's input, and the assembly of the outputs."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, Image, Mask, ProbabilityMap, Shape
from tj_skeleton.geometry.windows import ResizedImage, Window, make_window_grid
from tj_skeleton.inference.model import Model, ModelInfo
from tj_skeleton.inference.normalization import (
    FILTER_RADIUS_PX,
    LOW_RESOLUTION_STEP_PX,
    IntensityLevels,
    NormalizedImage,
    build_input_planes,
    normalize_image,
)
from tj_skeleton.inference.windowed_image import InMemoryImage, WindowedImage
from tj_skeleton.parallel import map_in_threads

TILE_PX = 768
_TILES_PER_CUDA_BATCH = 4
_PATCH_PX, _PATCHES_PER_SIDE = 192, 14  # the sample from which a large image's levels are estimated
_MIN_RELATIVE_TEXTURE = 0.25  # of a sampled patch, relative to the patches' 95th percentile
_MAX_FLAT_CONTRAST = 0.01  # a tile with no higher normalised contrast is constant, and is skipped


class Tile(NamedTuple):
    """In working pixels. Both windows may extend past the image, to a multiple of the stride."""

    input_window: Window
    output_window: Window


class TileOutput(NamedTuple):
    """The maps that tile number `tile_index` gives for `window`, in the order of `run_tiled`."""

    tile_index: int
    window: Window
    planes: list[ProbabilityMap]


@dataclass(frozen=True, eq=False)
class NetworkInput:
    """An image at the working scale, with the normalisation that all of its tiles share."""

    image: WindowedImage
    shape: Shape  # at the working scale
    diameter_px: float | None  # at the working scale
    # A small image is normalised at once. A large one is normalised per tile, with these levels.
    normalization: NormalizedImage | IntensityLevels

    @staticmethod
    def from_image(image: WindowedImage, shape: Shape, diameter_px: float | None) -> "NetworkInput":
        if max(shape) > _PATCH_PX * _PATCHES_PER_SIDE:
            return NetworkInput(image, shape, diameter_px, estimate_levels(image, shape))
        return NetworkInput(image, shape, diameter_px, normalize_image(image.read_resized(shape)))

    def build_planes(self, tile: Tile) -> Array | None:
        """Return the (4, H, W) float32 input of `tile`, or None if its pixels are constant."""
        if isinstance(self.normalization, NormalizedImage):
            window, normalized = Window.from_shape(self.shape), self.normalization
        else:
            window = tile.input_window.expand_box(FILTER_RADIUS_PX, self.shape)
            pixels = resize_lazily(self.image, self.shape)(window)
            normalized = normalize_image(pixels, self.normalization)
        contrast = normalized.contrast[tile.output_window.get_slices_in(window)]
        if cv2.norm(contrast, cv2.NORM_INF) <= _MAX_FLAT_CONTRAST:
            return None
        slices = tile.input_window.get_slices_in(window)
        return build_input_planes(normalized, self.diameter_px, slices)

    def trim_tile(self, tile: Tile, info: ModelInfo) -> Tile | None:
        """Crop `tile` to the imaged pixels and the model's margin. Return None if it has none."""
        image_shape = self.image.shape
        source = tile.output_window.rescale_box(self.shape, image_shape).expand_box(1, image_shape)
        if (missing_mask := self.image.read_missing_mask(source)) is None:
            return tile
        imaged = Window.from_mask(~missing_mask).translate_box(*source[:2])
        bounds = imaged.rescale_box(image_shape, self.shape).expand_box(
            info.margin_px, tile.input_window[2:], info.stride_px
        )
        input_window, output_window = (window.intersect_box(bounds) for window in tile)
        if all(imaged.shape) and input_window and output_window:
            return Tile(input_window, output_window)
        return None


def run_tiled(
    model: Model, image: Image, diameter_px: float | None, *, missing_mask: Mask | None = None
) -> list[ProbabilityMap]:
    """Run `model` on an array at its own scale.

    Parameters
    ----------
    image : (H, W) float32
    diameter_px : float or None
        The typical cell diameter, if it is known.
    missing_mask : (H, W) bool, optional
        Padding. The maps may be 0 there, beyond the model's margin.

    Returns
    -------
    list of uint8 arrays
        The fields of `Maps` and then, if the model grades, those of `DamageMaps`.
    """
    network_input = NetworkInput.from_image(
        InMemoryImage(image, missing_mask), image.shape, diameter_px
    )
    tiles = list(enumerate(split_into_tiles(image.shape, model.info)))
    outputs = run_tiles(model, network_input, tiles)
    return assemble_tiles(outputs, Window.from_shape(image.shape), model.info)


def resize_lazily(image: WindowedImage, shape: Shape) -> ResizedImage:
    """Return a view of `image` at `shape`, which reads only the windows that are requested."""
    return ResizedImage(lambda window: image[window.slices], image.shape, shape)


def estimate_levels(image: WindowedImage, shape: Shape) -> IntensityLevels:
    """Estimate the levels of `image` resized to `shape`, from patches with texture throughout.

    The slide background around a flatmount therefore has no influence.
    """
    resized = resize_lazily(image, shape)
    # The denser grid finds a small specimen in a large padded image.
    for count in (_PATCHES_PER_SIDE, 4 * _PATCHES_PER_SIDE):
        sampled = map(resized, itertools.chain(*make_window_grid(shape, _PATCH_PX, count)))
        patches = [patch for patch in sampled if patch.min() < patch.max()]
        if len(patches) >= _PATCHES_PER_SIDE:
            break
    if not patches:
        return normalize_image(np.zeros((1, 1), np.float32)).levels
    textures = np.array([_compute_texture(patch) for patch in patches])
    is_textured = textures >= _MIN_RELATIVE_TEXTURE * np.quantile(textures, 0.95)
    return normalize_image(np.vstack(list(itertools.compress(patches, is_textured)))).levels


def _compute_texture(patch: Image) -> float:
    """Return the lowest standard deviation among the 3 x 3 parts of `patch`."""
    return min(
        float(part.std())
        for rows in np.array_split(patch, 3)
        for part in np.array_split(rows, 3, 1)
    )


def split_into_tiles(shape: Shape, info: ModelInfo, tile_px: int = TILE_PX) -> list[Tile]:
    """Return equal tiles that overlap by twice the model's margin, and start on its stride."""
    row_spans, column_spans = (
        _compute_spans(size + -size % info.stride_px, tile_px, info.margin_px, info.stride_px)
        for size in shape
    )
    return [
        Tile(
            *(Window(y.start, x.start, y.stop, x.stop) for y, x in zip(rows, columns, strict=True))
        )
        for rows, columns in itertools.product(row_spans, column_spans)
    ]


def _compute_spans(size: int, tile_px: int, margin: int, stride: int) -> list[tuple[slice, slice]]:
    """Return each tile's input and output range along one axis."""
    if size <= tile_px:
        return [(slice(0, size),) * 2]
    count = -(-(size - 2 * margin) // max(tile_px - 2 * margin, stride))
    step = -(-(size - 2 * margin) // (count * stride)) * stride
    side = min(size, step + 2 * margin)
    starts = sorted({min(index * step, size - side) for index in range(count)})
    bounds = [0, *(start + side - margin for start in starts[:-1]), size]
    return [
        (slice(start, start + side), slice(low, high))
        for start, (low, high) in zip(starts, itertools.pairwise(bounds), strict=True)
    ]


def run_tiles(
    model: Model, network_input: NetworkInput, tiles: Iterable[tuple[int, Tile]]
) -> Iterator[TileOutput]:
    """Run `model` on each (index, tile) that is neither constant nor all padding.

    On a CPU each thread takes whole tiles: two cores give a speed-up of 1.9, against 1.3 when they
    share one tile.
    """

    def run_batch(batch: Sequence[tuple[int, Tile]]) -> list[TileOutput]:
        inputs = list(map_in_threads(network_input.build_planes, [tile for _, tile in batch]))
        batch = [item for item, planes in zip(batch, inputs, strict=True) if planes is not None]
        if not (arrays := [planes for planes in inputs if planes is not None]):
            return []
        outputs = model.run(np.stack(arrays) if len(arrays) > 1 else arrays[0][None])
        return [
            TileOutput(index, tile.output_window, _crop_outputs(tile, heads, model.info))
            for (index, tile), *heads in zip(batch, *outputs, strict=True)
        ]

    items = [
        (index, trimmed)
        for index, tile in tiles
        if (trimmed := network_input.trim_tile(tile, model.info))
    ]
    if model.device != "cuda":
        return itertools.chain.from_iterable(map_in_threads(run_batch, [[item] for item in items]))
    groups = itertools.groupby(items, lambda item: item[1].input_window.shape)
    batches = (
        group[start : start + _TILES_PER_CUDA_BATCH]
        for group in (list(group) for _, group in groups)
        for start in range(0, len(group), _TILES_PER_CUDA_BATCH)
    )
    return itertools.chain.from_iterable(map(run_batch, batches))


def _crop_outputs(tile: Tile, heads: Iterable[Array], info: ModelInfo) -> list[ProbabilityMap]:
    """Crop the (C, H, W) float outputs of `tile` to its output window, as uint8 planes."""
    window = tile.output_window.relative_to(tile.input_window)
    return [
        cv2.convertScaleAbs(plane[downsample_window(window, step).slices], alpha=255)
        for plane, step in zip(itertools.chain(*heads), _get_plane_steps(info), strict=True)
    ]


def assemble_tiles(
    outputs: Iterable[TileOutput], window: Window, info: ModelInfo
) -> list[ProbabilityMap]:
    """Return the planes of `window`, in working pixels. They are 0 where no tile has output."""
    steps = _get_plane_steps(info)
    targets = [downsample_window(window, step) for step in steps]
    maps = [np.zeros(target.shape, np.uint8) for target in targets]
    for output in outputs:
        for assembled, target, plane, step in zip(maps, targets, output.planes, steps, strict=True):
            source = downsample_window(output.window, step)
            if overlap := source.intersect_box(target):
                assembled[overlap.get_slices_in(target)] = plane[overlap.get_slices_in(source)]
    return maps


def _get_plane_steps(info: ModelInfo) -> list[int]:
    """Return the working pixels per pixel of each output plane."""
    return [1] * 5 + [LOW_RESOLUTION_STEP_PX] * 4 if info.grades else [1] * 3


def downsample_window(window: Window, step: int) -> Window:
    """Return the smallest window on a grid of `step` pixels that covers `window`."""
    top, left, bottom, right = window
    return Window(top // step, left // step, -(-bottom // step), -(-right // step))
