"""The pipeline's input: a stack that is projected and then read in windows."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tj_skeleton.errors import InputError, prefix_errors
from tj_skeleton.geometry.arrays import Array, Image, Mask
from tj_skeleton.geometry.windows import Window
from tj_skeleton.grading.stack_ends import StackProjections
from tj_skeleton.inference.windowed_image import InMemoryImage, WindowedImage
from tj_skeleton.io.image_source import ImageSource, is_within_memory_limits
from tj_skeleton.io.mask_files import find_mask_path
from tj_skeleton.io.segmentation_masks import load_mask
from tj_skeleton.io.source_metadata import SourceMetadata, hash_files
from tj_skeleton.preprocessing.stack import SecondaryChannel, Stack, select_stack
from tj_skeleton.settings import Settings
from tj_skeleton.tracing.label_masks import Segmentation, prepare_segmentation


@dataclass(frozen=True, eq=False, kw_only=True)
class BlockImages:
    """The pixels of one block. All but `projection` are on square pixels."""

    projection: Image
    image: Image  # `projection`, repaired, as float32
    missing_mask: Mask | None
    saturation_mask: Mask
    stack_projections: StackProjections | None  # None with fewer than three slices
    others: tuple[SecondaryChannel, ...]  # the channels to measure along the borders
    nuclear: SecondaryChannel | None
    segmentation: Segmentation | None  # the user's label mask, which replaces the tracing


class Projections(Protocol):
    """The projections of all selected channels."""

    @property
    def traced(self) -> WindowedImage:
        """The channel that the network reads."""

    @property
    def measured(self) -> Sequence[WindowedImage]:
        """The channels of `BlockImages.others`."""

    @property
    def padded_fraction(self) -> float: ...

    def read_window(self, window: Window) -> BlockImages: ...


class StackSource(Protocol):
    """The selected channels and slices of one field of view, and its label mask if it has one."""

    @property
    def stack(self) -> Stack:
        """The selection and its calibration. Its pixels may be only a sample of the image."""

    @property
    def max_projection(self) -> WindowedImage: ...

    @property
    def mask_diameter_px(self) -> float | None:
        """The typical cell diameter in the label mask."""

    @property
    def mask_sha256(self) -> str | None: ...

    def project_channels(self, diameter_px: float | None) -> Projections: ...


@dataclass(frozen=True, eq=False)
class InMemorySource:
    """A `StackSource` that is read as one block. Its pixels need not be square."""

    stack: Stack
    max_projection: InMemoryImage
    segmentation: Segmentation | None = None
    mask_sha256: str | None = None

    @staticmethod
    def from_image_source(
        source: ImageSource, settings: Settings, origin: SourceMetadata, mask: Array | None
    ) -> "InMemorySource":
        """Read `source`, and the label mask that `settings` names or else the array `mask`."""
        stack = load_stack(source, settings)
        max_projection = InMemoryImage(*stack.prepare_image(stack.max_projection))
        path = find_mask_path(settings, origin)
        if path is None and mask is None:
            return InMemorySource(stack, max_projection)
        with prefix_errors(path.name if path else "labels"):
            labels = load_mask(path or np.asarray(mask), source)
            segmentation = prepare_segmentation(labels, stack.square_shape)
        sha256 = (
            hash_files(path) if path else hashlib.sha256(np.asarray(mask).tobytes()).hexdigest()
        )
        return InMemorySource(stack, max_projection, segmentation, sha256)

    @property
    def mask_diameter_px(self) -> float | None:
        return self.segmentation.diameter_px if self.segmentation else None

    def project_channels(self, diameter_px: float | None) -> Projections:
        projection, traced = self.stack.compute_projection(diameter_px), self.max_projection
        if projection is not self.stack.max_projection:
            traced = InMemoryImage(self.stack.prepare_image(projection)[0], traced.missing_mask)
        others = (
            self.stack.prepare_channel(own, diameter_px) for own in self.stack.measured_channels
        )
        return _InMemoryProjections(self, diameter_px, projection, traced, tuple(others))


@dataclass(frozen=True, eq=False)
class _InMemoryProjections:
    source: InMemorySource
    diameter_px: float | None
    projection: Image
    traced: InMemoryImage
    others: tuple[SecondaryChannel, ...]

    @property
    def measured(self) -> Sequence[WindowedImage]:
        return [InMemoryImage(channel.image, channel.missing_mask) for channel in self.others]

    @property
    def padded_fraction(self) -> float:
        return self.source.stack.padded_fraction

    def read_window(self, window: Window) -> BlockImages:
        assert window.shape == self.traced.shape, "an image in memory is one block"
        stack, max_projection = self.source.stack, self.source.max_projection.pixels
        end_slices, nuclear = stack.project_end_slices(), None
        if stack.nuclear_channel is not None:
            nuclear = stack.prepare_nuclear_channel(stack.nuclear_channel, self.diameter_px)
        return BlockImages(
            projection=self.projection,
            image=self.traced.pixels,
            missing_mask=self.traced.missing_mask,
            saturation_mask=stack.find_saturated_pixels(),
            stack_projections=(
                None if end_slices is None else StackProjections(max_projection, end_slices)
            ),
            others=self.others,
            nuclear=nuclear,
            segmentation=self.source.segmentation,
        )


def load_stack(source: ImageSource, settings: Settings) -> Stack:
    """Select the channel and slices of `source`. Raise `InputError` if one block cannot hold it."""
    if not is_within_memory_limits(source.shape, source.slice_count):
        height, width = source.shape
        raise InputError(
            f"An image of {width} x {height} x {source.slice_count} px exceeds the limit for an "
            "analysis in memory. Run `tj-skeleton analyze` on its file, which divides an image "
            "with square pixels into blocks."
        )
    return select_stack(source, settings)
