"""The prediction stage: the network runs on all tiles, and its maps are then read block by block."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Image, ProbabilityMap, Shape, resize_mask
from tj_skeleton.geometry.windows import Window
from tj_skeleton.inference.augmentation import REFLECTED_VIEW, AugmentedModel, compute_uncertainty
from tj_skeleton.inference.focus import is_out_of_focus
from tj_skeleton.inference.maps import DamageMaps, Maps
from tj_skeleton.inference.model import Model, ModelInfo, get_grading_model
from tj_skeleton.inference.normalization import LOW_RESOLUTION_STEP_PX
from tj_skeleton.inference.prediction import Prediction
from tj_skeleton.inference.prediction_statistics import PredictionStatistics
from tj_skeleton.inference.tiling import (
    TILE_PX,
    NetworkInput,
    Tile,
    assemble_tiles,
    downsample_window,
    run_tiles,
    split_into_tiles,
)
from tj_skeleton.inference.windowed_image import InMemoryImage, WindowedImage
from tj_skeleton.inference.wound_interior import clear_masked_pixels, find_wound_interior
from tj_skeleton.io.image_source import MAX_SIDE_PX
from tj_skeleton.pipeline.layout import Block, split_into_blocks
from tj_skeleton.pipeline.store import MemoryStore, Store

TILE_PREFIX = "tile-"  # of the tiles' names in the store
_TILES_PER_TASK = 12
_MAX_WORKING_PX = 600_000_000  # of one block: bounds the memory that enlarging small cells takes
_MAX_DIAMETER_RATIO = 1.25  # between the two estimates; beyond it the image is predicted again
_MAX_UNCERTAINTY = 0.25  # clear real images give 0.14-0.23
_MAX_AUGMENTED_PX = 1_000_000  # working pixels; in a larger image the random errors average out


@dataclass(frozen=True, eq=False)
class _NetworkOutput:
    """The tiles of one pass of one model over the whole image."""

    store: Store
    name: str
    info: ModelInfo
    image_shape: Shape
    shape: Shape  # at the working scale
    tile_px: int
    other_view: "_NetworkOutput | None" = None  # a pass at the same scale, to average with this one

    def read_planes(self, window: Window) -> list[ProbabilityMap]:
        """Return the planes of `window`, in image pixels. Overlapping windows agree exactly."""
        planes = self._assemble_planes(window.rescale_box(self.image_shape, self.shape))
        if self.other_view:
            for plane, other in zip(planes, self.other_view.read_planes(window), strict=True):
                cv2.addWeighted(plane, 0.5, other, 0.5, 0, dst=plane)
        return planes

    def _assemble_planes(self, window: Window) -> list[ProbabilityMap]:
        names = (
            _format_tile_name(self.name, index)
            for index, tile in enumerate(split_into_tiles(self.shape, self.info, self.tile_px))
            if tile.output_window.intersect_box(window)
        )
        outputs = (self.store.load_value(name) for name in names if name in self.store)
        return assemble_tiles(outputs, window, self.info)


@dataclass(frozen=True, eq=False, kw_only=True)
class ImagePrediction:
    """The network's maps of a whole image, and the blocks in which they are read."""

    store: Store
    image: WindowedImage
    info: ModelInfo  # of the model that traces
    blocks: Sequence[Block]
    diameter_px: float | None = None  # None if the image has no cells, and then it has no maps
    damage: _NetworkOutput | None = None
    borders: _NetworkOutput | None = None  # if another model or scale gives them
    channels: tuple[_NetworkOutput, ...] = ()  # the measured ones
    is_ungraded: bool = False  # the absence of cells is then not loss
    stain_confidence: float = 0  # see `PredictionStatistics`

    def read_block(self, block: Block) -> Prediction:
        """Return the prediction of the block's window."""
        window = block.window
        if not self.damage:
            return Prediction.from_empty_image(
                window.shape, self.info, is_ungraded=self.is_ungraded
            )
        planes, damage_info = self.damage.read_planes(window), self.damage.info
        damage = DamageMaps(*planes[3:])
        wound_interior = self.store.load_or_compute(
            "-".join(map(str, ("wound", self.damage.name, *window))),
            lambda: find_wound_interior(
                planes[1], damage, damage_info, lambda: self.image[window.slices]
            ),
        )
        if self.borders:
            planes[:3] = self.borders.read_planes(window)[:3]
        clear_masked_pixels(planes, wound_interior)
        maps = Maps(*planes[:3])
        return Prediction(window.shape, self.diameter_px, self.info, maps, damage_info, damage)

    def read_channel_stains(self, block: Block) -> Iterator[ProbabilityMap]:
        """Yield the stain map of each measured channel, which is 0 where it shows no border."""
        for output in self.channels:
            border, _, _, *planes = output.read_planes(block.window)
            damage, info = DamageMaps(*planes), output.info
            # The stain output is trained only on visible borders: a blotch reads as stained.
            is_visible = resize_mask(damage.ungraded <= 255 * info.unseen_threshold, border.shape)
            is_visible &= cv2.dilate(border, np.ones((3, 3))) > 255 * info.border_threshold
            yield damage.stain * is_visible


def predict_channels(
    prediction: ImagePrediction, model: Model, images: Sequence[WindowedImage]
) -> ImagePrediction:
    """Run the grading model on the measured channels, at the scale of the traced channel."""
    if not (traced := prediction.damage):
        return prediction
    store, model, diameter_px = (
        prediction.store,
        get_grading_model(model),
        prediction.diameter_px or 0,
    )
    scale = traced.shape[1] / traced.image_shape[1]
    outputs = (
        _run_network(store, f"channel-{index}", model, image, diameter_px, scale, traced.tile_px)
        for index, image in enumerate(images)
    )
    return replace(prediction, channels=tuple(outputs))


def predict_maps(
    model: Model, image: Image, diameter_px: float | None, *, tile_px: int = TILE_PX
) -> Prediction:
    """Run `predict_image` on an (H, W) float32 array whose cells are `diameter_px` wide."""
    prediction = predict_image(
        MemoryStore(), model, InMemoryImage(image), diameter_px, is_estimated=False, tile_px=tile_px
    )
    return prediction.read_block(prediction.blocks[0])


def predict_image(
    store: Store,
    model: Model,
    image: WindowedImage,
    diameter_px: float | None,
    *,
    is_estimated: bool,
    tile_px: int = TILE_PX,
) -> ImagePrediction:
    """Run `model` on `image`, at the scale that suits its cells.

    Parameters
    ----------
    diameter_px
        The typical cell diameter in image pixels, or None if no cells were found.
    is_estimated
        Whether `diameter_px` came from a sample, and is to be refined on the whole image.
    """
    blocks = _split_image(store, image.shape, image.shape, None)
    empty = ImagePrediction(store=store, image=image, info=model.info, blocks=blocks)
    if diameter_px is None:
        return replace(empty, is_ungraded=is_out_of_focus(image))
    grading_model = get_grading_model(model)
    info = grading_model.info

    def run_pass(
        name: str, network: Model, diameter_px: float, other_view: _NetworkOutput | None = None
    ) -> tuple[ImagePrediction, PredictionStatistics, float]:
        scale = info.compute_scale_factor(diameter_px)
        damage = _run_network(store, name, network, image, diameter_px, scale, tile_px)
        damage = replace(damage, other_view=other_view)
        blocks = _split_image(store, image.shape, damage.shape, diameter_px)
        prediction = replace(empty, blocks=blocks, diameter_px=diameter_px, damage=damage)
        sample_block = partial(_sample_statistics, damage.shape)
        parts = store.run_tasks(
            f"{name}-sample", sample_block, prediction, blocks, title="Sampling"
        )
        return prediction, PredictionStatistics.from_parts(parts), damage.shape[1] / image.shape[1]

    prediction, statistics, scale = run_pass("initial", grading_model, diameter_px)
    refined_px = diameter_px
    if is_estimated and (working_diameter_px := statistics.estimate_diameter_px(info)):
        refined_px = working_diameter_px / scale
        if not 1 / _MAX_DIAMETER_RATIO < refined_px / diameter_px < _MAX_DIAMETER_RATIO:
            diameter_px = refined_px
            prediction, statistics, _ = run_pass("rescaled", grading_model, diameter_px)

    # Three rules that correct the network. Each is independent of the others.
    if not statistics.has_clear_cells(info) and is_out_of_focus(image):
        return replace(empty, is_ungraded=True)
    if _needs_augmentation(prediction):  # on real images, four views were hardly better than two
        reflected_model = AugmentedModel(grading_model, info, [REFLECTED_VIEW])
        prediction, statistics, _ = run_pass(
            "reflected", reflected_model, diameter_px, prediction.damage
        )
    if statistics.is_mostly_ungraded(info):
        return replace(empty, is_ungraded=True)

    prediction = replace(
        prediction, diameter_px=refined_px, stain_confidence=statistics.stain_confidence
    )
    if grading_model is model:
        return prediction
    scale = model.info.compute_scale_factor(refined_px)
    return _predict_borders(prediction, "borders", model, scale, tile_px)


def predict_high_resolution(prediction: ImagePrediction, model: Model) -> ImagePrediction:
    """Predict the borders again at twice the scale, up to the image's own. Keep the damage maps."""
    output = prediction.borders or prediction.damage
    assert output, "an image with no cells has no borders"
    scale = min(2 * output.shape[1] / output.image_shape[1], 1)
    return _predict_borders(prediction, "high-resolution", model, scale, output.tile_px)


def _predict_borders(
    prediction: ImagePrediction, name: str, model: Model, scale: float, tile_px: int
) -> ImagePrediction:
    store, image, diameter_px = prediction.store, prediction.image, prediction.diameter_px or 0
    borders = _run_network(store, name, model, image, diameter_px, scale, tile_px)
    blocks = _split_image(store, image.shape, borders.shape, diameter_px)
    return replace(prediction, borders=borders, blocks=blocks)


def _split_image(
    store: Store, shape: Shape, working_shape: Shape, diameter_px: float | None
) -> list[Block]:
    if store.is_in_memory:
        return [Block.from_shape(shape)]
    return split_into_blocks(shape, working_shape, diameter_px)


def _run_network(
    store: Store,
    name: str,
    model: Model,
    image: WindowedImage,
    diameter_px: float,
    scale: float,
    tile_px: int,
) -> _NetworkOutput:
    """Run `model` on `image` resized by `scale`, and save the tiles under `name`."""
    height, width = image.shape
    if store.is_in_memory:
        max_scale = (_MAX_WORKING_PX / (height * width)) ** 0.5
        scale = min(scale, MAX_SIDE_PX / max(height, width), max_scale)
    if min(height, width) * scale < 4:
        raise InputError(
            f"Cells of {diameter_px:g} px do not fit in this image. Check --cell-diameter."
        )
    shape = round(height * scale), round(width * scale)
    network_input = NetworkInput.from_image(image, shape, diameter_px * scale)
    tiles = list(enumerate(split_into_tiles(shape, model.info, tile_px)))
    # In memory, one task keeps all threads busy until the last tile.
    task_size = len(tiles) if store.is_in_memory else _TILES_PER_TASK
    batches = [tiles[start : start + task_size] for start in range(0, len(tiles), task_size)]
    task = partial(_save_tiles, store, name, model)
    store.run_tasks(name, task, network_input, batches, title="Finding borders")
    return _NetworkOutput(store, name, model.info, image.shape, shape, tile_px)


def _save_tiles(
    store: Store,
    name: str,
    model: Model,
    network_input: NetworkInput,
    tiles: Sequence[tuple[int, Tile]],
) -> None:
    for output in run_tiles(model, network_input, tiles):
        store.save_value(_format_tile_name(name, output.tile_index), output)


def _format_tile_name(pass_name: str, index: int) -> str:
    return f"{TILE_PREFIX}{pass_name}-{index}"


def _sample_statistics(
    working_shape: Shape, prediction: ImagePrediction, block: Block
) -> PredictionStatistics:
    """Sample the maps at the points of the low-resolution grid that lie in the block's interior."""
    step, damage = LOW_RESOLUTION_STEP_PX, prediction.read_block(block).damage
    interior, window = (
        box.rescale_box(prediction.image.shape, working_shape)
        for box in (block.interior, block.window)
    )
    grid = Window(*(-(-bound // step) for bound in interior))
    slices = grid.get_slices_in(downsample_window(window, step))
    planes = damage.size, damage.size_confidence, damage.ungraded, damage.loss
    stride = 1 if math.prod(working_shape) <= _MAX_WORKING_PX else 3  # to bound the memory
    return PredictionStatistics(*(plane[slices][::stride, ::stride].flatten() for plane in planes))


def _needs_augmentation(prediction: ImagePrediction) -> bool:
    """Return whether the image is small, and its border map uncertain."""
    if not prediction.damage or math.prod(prediction.damage.shape) >= _MAX_AUGMENTED_PX:
        return False
    interiors = (
        prediction.read_block(block).crop_window(block.interior.relative_to(block.window))
        for block in prediction.blocks
    )
    return compute_uncertainty([each.maps.border for each in interiors]) > _MAX_UNCERTAINTY
