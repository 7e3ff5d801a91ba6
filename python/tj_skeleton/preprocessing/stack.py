"""The selected channel and slices of an image source, and their projections."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from tj_skeleton.errors import InputError, prefix_errors
from tj_skeleton.geometry.arrays import (
    Image,
    Mask,
    ProbabilityMap,
    Shape,
    resize_image,
    resize_mask,
    to_finite_float32,
)
from tj_skeleton.io.image_source import COLOUR_NAMES, MAX_SIDE_PX, ImageSource, PixelSize
from tj_skeleton.preprocessing.channels import select_channels
from tj_skeleton.preprocessing.padding import detect_padding
from tj_skeleton.preprocessing.projection import (
    blend_slices,
    compute_surface_weights,
    project_nuclei,
    project_planes,
)
from tj_skeleton.preprocessing.repair import repair_image
from tj_skeleton.preprocessing.stack_validation import (
    MAX_CHANNEL_COUNT,
    find_glare_slices,
    validate_stack_axes,
)
from tj_skeleton.settings import Settings

_MAX_CACHED_PX = 300_000_000  # slices of a larger stack are read again for each pass
_MAX_PIXEL_ASPECT = 8


@dataclass(frozen=True, eq=False)
class SecondaryChannel:
    """A projected channel other than the traced one."""

    number: int  # 1-based
    name: str
    projection: Image
    image: Image  # the projection, repaired, as float32 on square pixels
    missing_mask: Mask | None  # pixels of `image` without data; None if there are none
    saturation_mask: Mask
    stain: ProbabilityMap | None = None  # `DamageMaps.stain`, if the traced channel has cells


@dataclass(frozen=True, eq=False)
class Stack:
    """The slices of the traced channel. Channel and slice indices are 0-based."""

    source: ImageSource
    shape: Shape
    channel: int
    slices: Sequence[int]
    read_slice: Callable[[int], Image]
    max_projection: Image
    project_in_imagej: Callable[[str], Image] | None
    method: str  # `Settings.projection`
    pixel_size_um: PixelSize | None
    warnings: tuple[str, ...] = ()  # assumptions made while reading and selecting
    measured_channels: tuple[int, ...] = ()
    nuclear_channel: int | None = None

    def project_end_slices(self) -> Image | None:
        """Return the maximum of the first and last slices, in `square_shape`; None if under 3 slices."""
        if len(self.slices) < 3:
            return None
        projection = project_planes(map(self.read_slice, (self.slices[0], self.slices[-1])), "max")
        if projection.dtype not in (np.uint8, np.uint16):
            projection = to_finite_float32(projection)
        return resize_image(projection, self.square_shape)

    def compute_projection(
        self, diameter_px: float | None, *, reference: "Stack | None" = None
    ) -> Image:
        """Return the (H, W) projection of the slices by `method`.

        The surface projection follows the monolayer of `reference`, by default this stack. It needs
        the cell diameter `diameter_px`, and falls back to the maximum if that is None.
        """
        # ImageJ 1.53t leaves a slice out of the average of a 32-bit stack.
        is_integer = self.max_projection.dtype in (np.uint8, np.uint16)
        is_float_average = self.method == "avg" and not is_integer
        if (
            self.project_in_imagej
            and self.method != "surface"
            and len(self.slices) > 1
            and not is_float_average
        ):
            return self.project_in_imagej(self.method)
        if len(self.slices) == 1 or self.method == "max":
            return self.max_projection
        if self.method != "surface":
            return project_planes(map(self.read_slice, self.slices), self.method)
        if diameter_px is None:
            return self.max_projection
        surface = blend_slices(
            self.read_slice, self.slices, (reference or self)._get_surface_weights(diameter_px)
        )
        if self.max_projection.dtype.kind == "f":
            surface[~np.isfinite(self.max_projection)] = np.nan
        return surface

    @cached_property
    def _get_surface_weights(self) -> Callable[[float], Image]:
        return cache(partial(compute_surface_weights, self.read_slice, self.slices))

    def prepare_channel(self, channel: int, diameter_px: float | None) -> SecondaryChannel:
        """Project and repair the secondary `channel`, for cells of `diameter_px`."""
        return self._build_channel(channel, *self.project_channel(channel, diameter_px))

    def project_channel(self, channel: int, diameter_px: float | None) -> tuple[Image, Image]:
        """Return `channel` projected on the traced channel's surface, and its maximum projection."""
        read_slice = _make_slice_reader(self.source, channel, len(self.slices))
        stack = replace(
            self,
            read_slice=read_slice,
            max_projection=project_planes(map(read_slice, self.slices), "max"),
            project_in_imagej=None,
        )
        return stack.compute_projection(diameter_px, reference=self), stack.max_projection

    def prepare_nuclear_channel(self, channel: int, diameter_px: float | None) -> SecondaryChannel:
        """Project and repair the nuclear `channel`, for cells of `diameter_px`."""
        layer = self.project_nuclear_layer(channel, diameter_px)
        return self._build_channel(channel, layer, layer)

    def project_nuclear_layer(self, channel: int, diameter_px: float | None) -> Image:
        """Project the nuclear layer nearest to the monolayer, which may lie outside `slices`."""
        slice_count = self.source.slice_count
        read_slice = _make_slice_reader(self.source, channel, slice_count)
        if slice_count == 1 or diameter_px is None:
            return project_planes(map(read_slice, range(slice_count)), "max")
        surface_depth = np.tensordot(
            np.array(self.slices, np.float32), self._get_surface_weights(diameter_px), 1
        )
        return project_nuclei(
            read_slice, slice_count, surface_depth.astype(np.float32), diameter_px
        )

    def _build_channel(
        self, channel: int, projection: Image, max_projection: Image
    ) -> SecondaryChannel:
        with prefix_errors(f"Channel {channel + 1}"):
            image, missing_mask = self.prepare_image(projection)
        saturation_mask = self.find_saturated_pixels(max_projection) & (image.min() < image.max())
        name = self.source.channel_names[channel]
        return SecondaryChannel(channel + 1, name, projection, image, missing_mask, saturation_mask)

    @property
    def square_shape(self) -> Shape:
        """The shape after resampling the rows so that the pixel height equals the pixel width."""
        height, width = self.pixel_size_um or (1, 1)
        row_count = round(self.shape[0] * height / width)
        if (
            not 1 / _MAX_PIXEL_ASPECT <= height / width <= _MAX_PIXEL_ASPECT
            or row_count > MAX_SIDE_PX
        ):
            raise InputError(
                f"Pixels of {width:g} x {height:g} µm exceed the aspect ratio or image height limit. "
                "Check the calibration."
            )
        return row_count, self.shape[1]

    def prepare_image(self, image: Image) -> tuple[Image, Mask | None]:
        """Repair an (H, W) projection, and resample it to `square_shape`.

        Returns the finite float32 image, and the mask of missing or padded pixels (None if empty).
        """
        values, missing_mask = self._repair_image(image)
        if missing_mask is not None:
            missing_mask = resize_mask(missing_mask, self.square_shape)
        return resize_image(values, self.square_shape), missing_mask

    def find_saturated_pixels(self, max_projection: Image | None = None) -> Mask:
        """Return the mask, in `square_shape`, of the highest value of `max_projection`.

        The default is the traced channel's. Thresholding precedes resampling, which blurs the
        values.
        """
        values = self._repair_image(
            self.max_projection if max_projection is None else max_projection
        )[0]
        return resize_mask(values >= values.max(), self.square_shape)

    def _repair_image(self, image: Image) -> tuple[Image, Mask | None]:
        if image is self.max_projection:
            return self._repaired_max_projection
        return repair_image(image, self._padding_mask)

    @cached_property
    def _repaired_max_projection(self) -> tuple[Image, Mask | None]:
        return repair_image(self.max_projection, self._padding_mask)

    @property
    def padded_fraction(self) -> float:
        mask = self._padding_mask
        return 0.0 if mask is None else np.count_nonzero(mask) / mask.size

    @cached_property
    def _padding_mask(self) -> Mask | None:
        return detect_padding(self.max_projection)


def select_stack(source: ImageSource, settings: Settings) -> Stack:
    """Select the channels and slices of `source` that `settings` requests, and validate them.

    Raises `InputError`, naming the option that resolves it, if the channel is ambiguous, or the
    planes are not slices through one monolayer.
    """
    has_secondary_channels = bool(settings.measured_channels) or settings.nuclei_channel is not None
    may_be_channels = (
        source.is_z_assumed
        and len(source.channel_names) == 1
        and source.slice_count <= MAX_CHANNEL_COUNT
        and (settings.channel is not None or has_secondary_channels)
        and settings.slices is None
    )
    if may_be_channels and (has_secondary_channels or str(settings.channel).strip() != "1"):
        return select_stack(_convert_slices_to_channels(source), settings)
    channel, measured_channels, nuclear_channel = select_channels(source, settings)
    slices = settings.get_slice_range(source.slice_count)
    read_slice = _make_slice_reader(source, channel, len(slices))
    glare_slices = find_glare_slices(read_slice, slices)
    usable_slices = [z for z in slices if z not in glare_slices] if glare_slices else slices
    max_projection = project_planes(map(read_slice, usable_slices), "max")
    validation = validate_stack_axes(
        read_slice,
        usable_slices,
        max_projection,
        is_z_labelled=source.is_z_labelled,
        is_z_measured=source.is_z_measured,
    )
    if validation.are_channels and may_be_channels:
        return select_stack(_convert_slices_to_channels(source), settings)
    if validation.problem and not settings.axes:
        raise InputError(
            f"{validation.problem}. {validation.remedy}. If they are one monolayer, add --axes ZYX."
        )
    warnings = source.warnings
    if glare_slices:
        numbers = ", ".join(str(z + 1) for z in glare_slices)
        warnings += (f"Bright, featureless slices were left out as glare: {numbers}.",)
    warnings += validation.warnings
    if validation.problem:
        warnings += (f"{validation.problem}, but were projected as --axes specifies.",)
    if source.is_z_assumed:
        warnings += (
            f"The file does not name the axis of its {source.slice_count} planes. "
            "They were taken as slices; if they are not, give --axes.",
        )
    pixel_size_um = source.pixel_size_um
    if width := float(settings.pixel_size_um or 0):
        # --pixel-size sets the width, and preserves the file's pixel aspect ratio.
        pixel_size_um = (
            width * (pixel_size_um[0] / pixel_size_um[1]) if pixel_size_um else width,
            width,
        )
    # A macro projects before the slices are validated, so its projection includes any glare.
    project_in_imagej = (
        partial(source.project_in_imagej, channel, slices)
        if source.project_in_imagej and not glare_slices
        else None
    )
    return Stack(
        source=source,
        shape=source.shape,
        channel=channel,
        slices=usable_slices,
        read_slice=read_slice,
        max_projection=max_projection,
        project_in_imagej=project_in_imagej,
        method=settings.projection,
        pixel_size_um=pixel_size_um,
        warnings=warnings,
        measured_channels=measured_channels,
        nuclear_channel=nuclear_channel,
    )


def _make_slice_reader(
    source: ImageSource, channel: int, slice_count: int
) -> Callable[[int], Image]:
    read_slice = partial(source.read_plane, channel)
    return (
        cache(read_slice)
        if 1 < slice_count <= _MAX_CACHED_PX / (source.shape[0] * source.shape[1])
        else read_slice
    )


def _convert_slices_to_channels(source: ImageSource) -> ImageSource:
    """Reinterpret the unnamed planes of `source` as channels."""
    warning = (
        f"The file does not name the axis of its {source.slice_count} planes. "
        "They were taken as channels, because a channel was requested."
    )
    return replace(
        source,
        slice_count=1,
        channel_names=(*COLOUR_NAMES, "")[: source.slice_count]
        if source.slice_count in (3, 4)
        else ("",) * source.slice_count,
        read_plane=lambda channel, _: source.read_plane(0, channel),
        read_band=None,
        is_z_assumed=False,
        warnings=(*source.warnings, warning),
    )
