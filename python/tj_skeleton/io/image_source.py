"""`ImageSource`, a field of view whose planes are read on demand, and the image size limits."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Image, Shape

# Limits on the side, plane and stack size: for analysis in memory, then for blockwise analysis.
MAX_SIDE_PX, MAX_PLANE_PX, MAX_STACK_PX = 32_000, 400_000_000, 4_000_000_000
_BLOCKWISE_LIMITS_PX = (100_000, 4_000_000_000, 40_000_000_000)
BAND_PX = 16_000_000  # pixels per read, if the format supports partial reads
MAX_FIELD_COUNT = 100_000
MIN_SIDE_PX = 24  # twice the smallest cell diameter
COLOUR_NAMES = ("red", "green", "blue")

PixelSize = tuple[float, float]  # height and width, in micrometres

_MICROMETRES_PER_UNIT = {
    "nm": 1e-3, "nanometer": 1e-3, "nanometre": 1e-3,
    "um": 1.0, "\u00b5m": 1.0, "\u03bcm": 1.0, "\\u00b5m": 1.0,
    "micron": 1.0, "micrometer": 1.0, "micrometre": 1.0,
    "mm": 1e3, "millimeter": 1e3, "millimetre": 1e3,
    "cm": 1e4, "centimeter": 1e4, "centimetre": 1e4,
    "inch": 25_400.0, "inche": 25_400.0, "m": 1e6, "meter": 1e6, "metre": 1e6,
}  # fmt: skip
_SECONDS_PER_UNIT = {
    "us": 1e-6, "\u00b5s": 1e-6, "microsecond": 1e-6, "ms": 1e-3, "msec": 1e-3, "millisecond": 1e-3,
    "s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60,
    "h": 3600, "hr": 3600, "hour": 3600, "d": 86_400, "day": 86_400,
}  # fmt: skip
_MAX_PRINT_UNIT_PIXEL_UM = 10.0  # 2,540 dpi; a coarser resolution is a screen or printer setting


def convert_pixel_size(
    height: float | None, width: float | None, unit: str | None
) -> PixelSize | None:
    """Return the (height, width) of a pixel in µm, or None if it is not a microscope calibration.

    `height` and `width` are in `unit`, such as "nm" or "inch". `height` defaults to `width`.
    """
    factor = _MICROMETRES_PER_UNIT.get((unit or "").strip().lower().removesuffix("s"))
    if factor is None or not width:
        return None
    size = ((height or width) * factor, width * factor)
    limit = _MAX_PRINT_UNIT_PIXEL_UM if factor > 1 else math.inf
    return size if all(1e-5 < side < limit for side in size) else None


def convert_to_seconds(value: float | str | None, unit: str | None) -> float | None:
    """Return `value`, which is in `unit`, in seconds. Return None if either is unknown or invalid."""
    name = str(unit).strip().lower()
    factor = _SECONDS_PER_UNIT.get(name) or _SECONDS_PER_UNIT.get(name.removesuffix("s"))
    with suppress(ValueError):
        if factor and value is not None and math.isfinite(time_s := float(value) * factor):
            return time_s
    return None


def is_within_memory_limits(shape: Shape, slice_count: int = 1) -> bool:
    """Return whether `slice_count` planes of `shape` can be analysed without blocks."""
    return _is_within_limits(shape, slice_count, (MAX_SIDE_PX, MAX_PLANE_PX, MAX_STACK_PX))


def validate_image_size(shape: Shape, slice_count: int = 1) -> None:
    """Raise `InputError` if `slice_count` planes of `shape` exceed the blockwise limits."""
    if not _is_within_limits(shape, slice_count, _BLOCKWISE_LIMITS_PX):
        max_side, max_plane, max_stack = _BLOCKWISE_LIMITS_PX
        raise InputError(
            f"The image size is {shape[1]} x {shape[0]} x {slice_count} px, which exceeds the limit of "
            f"{max_side:,} px a side, {max_plane // 10**9} gigapixels a plane and "
            f"{max_stack // 10**9} a stack. Crop it, or check that the file is not corrupt."
        )


def _is_within_limits(shape: Shape, slice_count: int, limits: tuple[int, int, int]) -> bool:
    plane_px = int(shape[0]) * int(shape[1])
    return max(shape) <= limits[0] and plane_px <= limits[1] and plane_px * slice_count <= limits[2]


def compute_band_height(width: int, chunk_height: int = 1) -> int:
    """Return the row count per read: the largest multiple of `chunk_height` within `BAND_PX`."""
    return max(1, BAND_PX // (width * chunk_height)) * chunk_height


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageSource:
    """One field of view: a series, scene or time point. Channel and slice indices are 0-based."""

    shape: Shape
    slice_count: int
    channel_names: tuple[str, ...]  # "" for an unnamed channel
    read_plane: Callable[[int, int], Image]  # (channel, z) -> (H, W) plane
    pixel_size_um: PixelSize | None = None
    label: str = ""  # identifies the field within its file, such as "s2_t3"
    time_s: float | None = None  # since the first time point; None if the file records no times
    time_point_count: int | None = None  # of its series; None if it has no time axis
    cell_diameter_px: float | None = None  # its movie's, which replaces its own estimate
    is_rgb: bool = False  # the channels are colour components, not detector channels
    is_z_assumed: bool = False  # the file does not name the axis that is used as Z
    is_z_default: bool = False  # Z is ImageJ's default axis name, with no slice spacing
    is_z_measured: bool = False  # the microscope recorded the focus positions
    # (channel, z, top) -> one or more rows from `top`; None if only whole planes can be read.
    read_band: Callable[[int, int, int], Image] | None = None
    # (channel, slices, method) -> ImageJ's projection, which replaces `project_planes`.
    project_in_imagej: Callable[[int, range, str], Image] | None = None
    files: tuple[Path, ...] = ()  # the files that store the pixels, if there are several
    name: str = ""  # replaces the file stem for an image made of several files
    warnings: tuple[str, ...] = ()  # assumptions made by the reader
    error_message: str = ""  # set if this series is invalid but others in the file are valid

    @property
    def is_z_labelled(self) -> bool:
        return not (self.is_z_assumed or self.is_z_default)

    def iter_bands(self, channel: int, z: int) -> Iterator[Image]:
        """Yield consecutive (rows, W) bands of a plane, or the whole plane if it is small."""
        top = 0
        while top < self.shape[0]:
            is_large = self.shape[0] * self.shape[1] > BAND_PX
            band = (
                self.read_band(channel, z, top)
                if self.read_band and is_large
                else self.read_plane(channel, z)
            )
            top += len(band)
            yield band

    @staticmethod
    def from_error(label: str, message: str) -> "ImageSource":
        """Return a placeholder source whose reads raise `InputError(message)`."""

        def raise_error(*_: int) -> Image:
            raise InputError(message)

        return ImageSource(
            shape=(MIN_SIDE_PX, MIN_SIDE_PX),
            slice_count=1,
            channel_names=("",),
            read_plane=raise_error,
            label=label,
            error_message=message,
        )

    def __post_init__(self) -> None:
        validate_image_size(self.shape, self.slice_count)
        height, width = self.shape
        if min(self.shape) < MIN_SIDE_PX or not self.slice_count:
            raise InputError(
                f"The image is {width} x {height} px, too small to contain a cell. "
                f"Give an image of at least {MIN_SIDE_PX} px per side."
            )
