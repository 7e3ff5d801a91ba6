"""A `StackSource` for an image that is too large for memory. Its planes are copied to zarr arrays."""

import itertools
import math
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from tj_skeleton.errors import InputError, prefix_errors
from tj_skeleton.geometry.arrays import Image, Shape, to_finite_float32
from tj_skeleton.geometry.windows import Window, make_window_grid
from tj_skeleton.grading.stack_ends import StackProjections
from tj_skeleton.io.banded_image import BandedImage
from tj_skeleton.io.image_source import ImageSource
from tj_skeleton.io.mask_files import find_mask_path
from tj_skeleton.io.segmentation_masks import (
    NOT_A_MASK_MESSAGE,
    open_mask_source,
    parse_mask,
)
from tj_skeleton.io.source_metadata import SourceMetadata, hash_files
from tj_skeleton.pipeline.layout import Block, split_into_blocks
from tj_skeleton.pipeline.source import BlockImages
from tj_skeleton.pipeline.store import CHUNK_SHAPE, DiskStore, StoredArray
from tj_skeleton.pipeline.stored_image import StoredImage, StoredPadding
from tj_skeleton.preprocessing.projection import project_planes
from tj_skeleton.preprocessing.stack import SecondaryChannel, Stack, select_stack
from tj_skeleton.settings import Settings
from tj_skeleton.tracing.label_masks import Segmentation, prepare_segmentation

_PATCH_PX, _PATCHES_PER_SIDE = 256, 8  # the sample on which the channel and slices are selected
_MASK_SAMPLE_COUNT, _MASK_SAMPLE_PX = 5, 2048  # the windows that give a label mask's cell diameter
_PROJECTION_BLOCK_PX = 3072  # before rounding to whole chunks
_DTYPE_SAMPLE_PX = 64
_MIN_FREE_BYTES = 500_000_000


@dataclass(frozen=True, eq=False)
class _StoredMask:
    """The user's label mask."""

    planes: Sequence[StoredArray]  # one per colour
    diameter_px: float

    @staticmethod
    def from_file(store: DiskStore, path: Path, image: ImageSource) -> "_StoredMask":
        shape = image.shape
        with prefix_errors(path.name):
            with open_mask_source(path, shape, image) as source:
                channels = range(len(source.channel_names))
                planes = [_copy_plane(store, source, "mask", channel, 0) for channel in channels]
            blocks = split_into_blocks(shape, shape, None, working_side_px=_MASK_SAMPLE_PX)
            order = np.random.default_rng(0).permutation(len(blocks))
            samples = filter(None, (_parse_window(planes, blocks[i].interior) for i in order))
            diameters = [each.diameter_px for each in itertools.islice(samples, _MASK_SAMPLE_COUNT)]
            if not diameters:
                raise InputError(NOT_A_MASK_MESSAGE)
        return _StoredMask(planes, float(np.median(diameters)))

    def read_window(self, window: Window) -> Segmentation:
        if segmentation := _parse_window(self.planes, window):
            return segmentation
        zeros = np.zeros(window.shape, np.int32)
        return Segmentation(zeros, np.zeros(window.shape, bool), zeros, self.diameter_px)


def _parse_window(planes: Sequence[StoredArray], window: Window) -> Segmentation | None:
    """Return the cells that a label mask has in `window`, or None if it has none."""
    if mask := parse_mask([plane.read_window(window) for plane in planes]):
        with suppress(InputError):
            return prepare_segmentation(mask, window.shape)
    return None


@dataclass(frozen=True, eq=False, kw_only=True)
class _StoredStack:
    """The fields of `Stack` that a worker needs to project a window."""

    shape: Shape
    planes: Mapping[tuple[int, int], StoredArray]  # by channel and slice, from 0
    channel_names: tuple[str, ...]
    slice_count: int
    channel: int
    slices: tuple[int, ...]
    method: str
    measured_channels: tuple[int, ...]
    nuclear_channel: int | None

    def read_window(self, window: Window) -> Stack:
        def read_plane(channel: int, z: int) -> Image:
            return self.planes[channel, z].read_window(window)

        read_slice = partial(read_plane, self.channel)
        return Stack(
            source=ImageSource(
                shape=window.shape,
                slice_count=self.slice_count,
                channel_names=self.channel_names,
                read_plane=read_plane,
            ),
            shape=window.shape,
            channel=self.channel,
            slices=self.slices,
            read_slice=read_slice,
            max_projection=project_planes(map(read_slice, self.slices), "max"),
            project_in_imagej=None,
            method=self.method,
            pixel_size_um=None,
            measured_channels=self.measured_channels,
            nuclear_channel=self.nuclear_channel,
        )


@dataclass(frozen=True, eq=False)
class _StoredChannel:
    number: int  # from 1
    projection: StoredImage
    max_projection: StoredImage
    saturation_level: float  # the highest value of the repaired `max_projection`

    def read_window(self, window: Window) -> tuple[SecondaryChannel, Image]:
        """Return the channel in `window`, and its maximum projection there."""
        image, missing_mask, _ = self.projection.read_window(window)
        is_same = self.max_projection.array == self.projection.array
        maximum = image if is_same else self.max_projection[window.slices]
        is_saturated = (maximum >= self.saturation_level) & (image.min() < image.max())
        return SecondaryChannel(self.number, "", image, image, missing_mask, is_saturated), maximum


@dataclass(frozen=True, eq=False)
class StoredProjections:
    """`Projections` on disk."""

    channels: Sequence[_StoredChannel]  # the traced one, the measured ones, and the nuclear one
    has_nuclear_channel: bool
    end_slices: StoredArray | None
    mask: _StoredMask | None
    padded_fraction: float

    @property
    def traced(self) -> StoredImage:
        return self.channels[0].projection

    @property
    def measured(self) -> Sequence[StoredImage]:
        channels = self.channels[1 : len(self.channels) - self.has_nuclear_channel]
        return [channel.projection for channel in channels]

    @property
    def arrays(self) -> dict[int, StoredArray]:
        """The projections before repair, by channel number."""
        return {channel.number: channel.projection.array for channel in self.channels}

    def read_window(self, window: Window) -> BlockImages:
        traced, maximum = self.channels[0].read_window(window)
        others = [channel.read_window(window)[0] for channel in self.channels[1:]]
        nuclear, stack_projections = others.pop() if self.has_nuclear_channel else None, None
        if self.end_slices:
            end_slices = to_finite_float32(self.end_slices.read_window(window))
            stack_projections = StackProjections(maximum, end_slices)
        return BlockImages(
            projection=traced.image,
            image=traced.image,
            missing_mask=traced.missing_mask,
            saturation_mask=traced.saturation_mask,
            stack_projections=stack_projections,
            others=tuple(others),
            nuclear=nuclear,
            segmentation=self.mask.read_window(window) if self.mask else None,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredSource:
    """A `StackSource` on disk. Its pixels must be square."""

    store: DiskStore
    stack: Stack  # of a mosaic of patches from the image
    stored_stack: _StoredStack
    max_projection: StoredImage
    end_slices: StoredArray | None
    mask: _StoredMask | None
    mask_sha256: str | None

    @staticmethod
    def from_image_source(
        source: ImageSource, settings: Settings, origin: SourceMetadata, store: DiskStore
    ) -> "StoredSource":
        """Copy the required planes of `source` and its label mask to `store`."""
        stack, stored_stack = _copy_stack(store, source, settings)
        path = find_mask_path(settings, origin)
        mask = _StoredMask.from_file(store, path, source) if path else None
        maxima = [stored_stack.planes[stack.channel, stack.slices[0]]]
        if len(stack.slices) > 1:
            maxima = _write_projections(store, "maximum", stored_stack, _project_maxima, None)
        padding = store.load_or_compute("padding", partial(StoredPadding.from_array, maxima[0]))
        return StoredSource(
            store=store,
            stack=stack,
            stored_stack=stored_stack,
            max_projection=_open_image(maxima[0], padding),
            end_slices=maxima[1] if len(maxima) > 1 else None,
            mask=mask,
            mask_sha256=hash_files(path) if path else None,
        )

    @property
    def mask_diameter_px(self) -> float | None:
        return self.mask.diameter_px if self.mask else None

    def project_channels(self, diameter_px: float | None) -> StoredProjections:
        stack, measured = self.stored_stack, self.stack.measured_channels
        nuclear = () if stack.nuclear_channel is None else (stack.nuclear_channel,)
        channels = (stack.channel, *measured, *nuclear)
        if stack.slice_count == 1:
            arrays = [stack.planes[channel, 0] for channel in (*channels, *measured)]
        else:
            project = partial(_project_channels, diameter_px)
            arrays = _write_projections(self.store, "projection", stack, project, diameter_px)
        images = [_open_image(array, self.max_projection.padding) for array in arrays]
        projections, measured_maxima = images[: len(channels)], images[len(channels) :]
        maxima = [self.max_projection, *measured_maxima, *projections[1 + len(measured) :]]

        blocks = split_into_blocks(stack.shape, stack.shape, None)
        rows = self.store.run_tasks("extremes", _measure_extremes, maxima, blocks, title="Scanning")
        levels = np.max([highest for highest, _ in rows], axis=0).tolist()
        numbers = [channel + 1 for channel in channels]
        return StoredProjections(
            list(map(_StoredChannel, numbers, projections, maxima, levels)),
            bool(nuclear),
            self.end_slices,
            self.mask,
            sum(padded_px2 for _, padded_px2 in rows) / math.prod(stack.shape),
        )


def _copy_stack(
    store: DiskStore, source: ImageSource, settings: Settings
) -> tuple[Stack, _StoredStack]:
    """Select the channels and slices on a sample of `source`, and copy their planes."""
    if source.error_message:
        raise InputError(source.error_message)
    get_plane = cache(partial(_copy_plane, store, source, "plane"))
    patches = make_window_grid(source.shape, _PATCH_PX, _PATCHES_PER_SIDE)

    @cache
    def read_sample(channel: int, z: int) -> Image:
        return np.block([list(map(get_plane(channel, z).read_window, row)) for row in patches])

    height, width = np.multiply(patches[0][0].shape, (len(patches), len(patches[0]))).tolist()
    sample = replace(
        source,
        shape=(height, width),
        read_plane=read_sample,
        read_band=None,
        project_in_imagej=None,
    )
    stack = select_stack(sample, settings)
    read_sample.cache_clear()
    slice_count = stack.source.slice_count
    keys = list(itertools.product((stack.channel, *stack.measured_channels), stack.slices))
    if stack.nuclear_channel is not None:
        keys += [(stack.nuclear_channel, z) for z in range(slice_count)]
    are_slices_channels = slice_count != source.slice_count
    return stack, _StoredStack(
        shape=source.shape,
        planes={key: get_plane(*((0, key[0]) if are_slices_channels else key)) for key in keys},
        channel_names=stack.source.channel_names,
        slice_count=slice_count,
        channel=stack.channel,
        slices=tuple(stack.slices),
        method=stack.method,
        measured_channels=stack.measured_channels,
        nuclear_channel=stack.nuclear_channel,
    )


def _copy_plane(
    store: DiskStore, source: ImageSource, prefix: str, channel: int, z: int
) -> StoredArray:
    name = f"{prefix}-{channel}-{z}"

    def copy_bands() -> StoredArray:
        bands = source.iter_bands(channel, z)
        first_band = next(bands)
        required_bytes = math.prod(source.shape) * first_band.itemsize + _MIN_FREE_BYTES
        if shutil.disk_usage(store.directory).free < required_bytes:
            raise InputError(
                f"The disk is too full: the uncompressed copy of a plane needs {required_bytes:,} "
                "free bytes during the analysis. Free some space, or choose another output directory."
            )
        array, top = store.create_array(name, source.shape, first_band.dtype), 0
        image = BandedImage(source.shape, array.dtype, lambda: itertools.chain([first_band], bands))
        for strip in image.iter_strips(CHUNK_SHAPE[0]):
            array.write_window(Window(top, 0, top + len(strip), source.shape[1]), strip)
            top += len(strip)
        return array

    array = store.load_or_compute(name, copy_bands)
    array.validate_chunks()
    return array


def _open_image(array: StoredArray, padding: StoredPadding) -> StoredImage:
    levels = array.store.load_or_compute(
        f"{array.name}-levels", lambda: StoredImage.from_array(array, padding).levels
    )
    return StoredImage(array, padding, levels)


def _project_maxima(stack: Stack) -> list[Image]:
    """Return the maximum projection and, with three or more slices, that of the end slices."""
    if len(stack.slices) < 3:
        return [stack.max_projection]
    end_slices = map(stack.read_slice, (stack.slices[0], stack.slices[-1]))
    return [stack.max_projection, project_planes(end_slices, "max")]


def _project_channels(diameter_px: float | None, stack: Stack) -> list[Image]:
    """Return the traced, measured and nuclear projections, and then the measured maxima."""
    pairs = [stack.project_channel(channel, diameter_px) for channel in stack.measured_channels]
    images = [stack.compute_projection(diameter_px), *(projection for projection, _ in pairs)]
    if stack.nuclear_channel is not None:
        images.append(stack.project_nuclear_layer(stack.nuclear_channel, diameter_px))
    return [*images, *(maximum for _, maximum in pairs)]


def _write_projections(
    store: DiskStore,
    name: str,
    stack: _StoredStack,
    project: Callable[[Stack], list[Image]],
    diameter_px: float | None,
) -> list[StoredArray]:
    """Apply `project` to each block of `stack`, and return an array for each of its outputs."""

    def create_arrays() -> list[StoredArray]:
        corner = Window(0, 0, 0, 0).expand_box(_DTYPE_SAMPLE_PX, stack.shape)
        return [
            store.create_array(f"{name}-{index}", stack.shape, image.dtype)
            for index, image in enumerate(project(stack.read_window(corner)))
        ]

    arrays = store.load_or_compute(name, create_arrays)
    blocks = split_into_blocks(
        stack.shape,
        stack.shape,
        diameter_px and diameter_px / 3,  # the surface's filters need a third of the usual halo
        working_side_px=_PROJECTION_BLOCK_PX,
        chunk_shape=CHUNK_SHAPE,
    )
    task = partial(_project_block, project)
    store.run_tasks(name, task, (stack, arrays), blocks, title="Projecting")
    for array in arrays:
        array.validate_chunks()
    return arrays


def _project_block(
    project: Callable[[Stack], list[Image]],
    state: tuple[_StoredStack, Sequence[StoredArray]],
    block: Block,
) -> None:
    stack, arrays = state
    for array, image in zip(arrays, project(stack.read_window(block.window)), strict=True):
        array.write_window(block.interior, image[block.interior.get_slices_in(block.window)])


def _measure_extremes(images: Sequence[StoredImage], block: Block) -> tuple[list[float], int]:
    """Return the highest value of each image in the block's interior, and its padded area."""
    highest, padded_px2 = [], 0
    for image in images:
        pixels, _, padding_mask = image.read_window(block.interior)
        highest.append(float(pixels.max()))
        padded_px2 = 0 if padding_mask is None else int(np.count_nonzero(padding_mask))
    return highest, padded_px2
