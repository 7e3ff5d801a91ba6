"""`Series`, the array with named axes that every reader returns, and its fields of view."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Array, Image
from tj_skeleton.io.image_source import COLOUR_NAMES, MAX_FIELD_COUNT, ImageSource, PixelSize

AxisIndex = dict[str, int]
PlaneReader = Callable[[AxisIndex], Array]
BAND_TOP_KEY = "top"  # an `AxisIndex` with this key requests a band that starts at that row


@dataclass(frozen=True, eq=False, kw_only=True)
class Series:
    """A lazily read array with named axes.

    C is channels, S colour components, and Z slices. A digit stands for an axis that the file does
    not name. Each index along any other axis, such as T, is a separate field of view. Fields
    without a comment are as in `ImageSource`.
    """

    sizes: Mapping[str, int]  # axis lengths, in the file's order
    read_plane: PlaneReader  # takes an index for every axis except Y and X
    supports_bands: bool = False  # `read_plane` accepts `BAND_TOP_KEY`
    channel_names: Sequence[str] = ()
    pixel_size_um: PixelSize | None = None
    interval_s: float | None = None  # between time points; used only without valid timestamps
    # A plane's acquisition time, from any origin. It raises `LookupError` if there is none.
    get_timestamp_s: Callable[[AxisIndex], float] | None = None
    label: str = ""
    is_recorded: Callable[[AxisIndex], bool] | None = None  # None if no plane can be missing
    is_z_assumed: bool = False
    is_z_default: bool = False
    is_z_measured: bool = False
    files: tuple[Path, ...] = ()
    warnings: tuple[str, ...] = ()
    stored: "Series | None" = None  # the values before a lookup table or inversion was applied


# Maps a label to a function that opens the series, so that one invalid series does not fail the
# rest.
SeriesOpeners = Mapping[str, Callable[[], Series]]


def extract_plane(array: Array, axes: Sequence[str], index: Mapping[str, int]) -> Image:
    """Return the (Y, X) plane at `index` of `array`, whose axes are named by `axes`."""
    plane: Array = array[tuple(index.get(axis, slice(None)) for axis in axes)]
    return plane.T if list(axes).index("X") < list(axes).index("Y") else plane


def iter_indices(sizes: Mapping[str, int], axes: Iterable[str]) -> Iterable[AxisIndex]:
    """Yield every index along `axes`, in row-major order."""
    names = list(axes)
    positions = itertools.product(*(range(sizes[axis]) for axis in names))
    return (dict(zip(names, position, strict=True)) for position in positions)


def split_series(series: Series) -> list[ImageSource]:
    """Return a source for each position and time point that has a recorded plane."""
    sizes = series.sizes
    _validate_xy_plane(sizes)
    field_axes = [axis for axis in sizes if axis not in "CSZYX"]
    if math.prod(sizes[axis] for axis in sizes if axis not in "ZYX") > MAX_FIELD_COUNT:
        raise InputError(
            f"The file declares over {MAX_FIELD_COUNT:,} images. Split it, or check that it is not corrupt."
        )
    fields = list(iter_indices(sizes, field_axes))
    recorded = [field_index for field_index in fields if _has_recorded_plane(series, field_index)]
    sources = [
        _build_source(series, field_index, time_s)
        for field_index, time_s in zip(recorded, _compute_times_s(series, recorded), strict=True)
    ]
    if not sources:
        raise InputError("The file contains no recorded plane. Check the acquisition.")
    if len(sources) < len(fields):
        warning = (
            f"The file has only {len(sources)} of its {len(fields)} positions and time points. "
            "The acquisition was stopped, or some of its files are missing."
        )
        sources = [replace(source, warnings=(*source.warnings, warning)) for source in sources]
    return sources


def _validate_xy_plane(sizes: Mapping[str, int]) -> None:
    plane_axes = [axis for axis in sizes if axis in "ZYX"][-2:]
    if sizes.get("Y") == 1 and sizes.get("Z", 1) > 1:
        plane_axes = ["Z", "X"]
    elif {"X", "Y"} <= sizes.keys():
        return
    raise InputError(
        f"This is an {''.join(plane_axes[::-1])} scan, a section through the monolayer. "
        "Give an XY image or a z-stack of them."
    )


def _has_recorded_plane(series: Series, field_index: AxisIndex) -> bool:
    indices = iter_indices(series.sizes, (axis for axis in series.sizes if axis in "CSZ"))
    return series.is_recorded is None or any(
        series.is_recorded(field_index | index) for index in indices
    )


def _compute_times_s(series: Series, fields: Sequence[AxisIndex]) -> Sequence[float | None]:
    """Return each field's time since the first time point of its position, or None if unknown."""
    if "T" not in series.sizes:
        return [None] * len(fields)
    if series.get_timestamp_s and series.sizes["T"] > 1:
        first_plane = {axis: 0 for axis in series.sizes if axis not in "YX"}
        timestamps: dict[object, list[float]] = defaultdict(list)  # by position
        times_s = []
        with suppress(LookupError):
            for field_index in fields:
                movie = timestamps[tuple((field_index | {"T": 0}).values())]
                movie.append(float(series.get_timestamp_s(first_plane | field_index)))
                times_s.append(round(movie[-1] - movie[0], 6))
            if all((np.diff(movie) > 0).all() for movie in timestamps.values()):
                return times_s
    interval_s = series.interval_s
    return [round(index["T"] * interval_s, 6) if interval_s else None for index in fields]


def _build_source(series: Series, field_index: AxisIndex, time_s: float | None) -> ImageSource:
    sizes = series.sizes
    channel_count, sample_count = sizes.get("C", 1), sizes.get("S", 1)
    is_colour = sample_count in (3, 4)
    # Merging each RGB channel into one plane preserves the acquisition software's channel numbers.
    should_merge_colours = is_colour and channel_count > 1
    samples_per_channel = 1 if should_merge_colours else sample_count
    channel_names = series.channel_names
    if is_colour and channel_count == 1:
        channel_names = COLOUR_NAMES
    elif len(channel_names) != channel_count * samples_per_channel:
        channel_names = [""] * (channel_count * samples_per_channel)

    def read_sample(channel: int, sample: int, z: int, top: int | None) -> Image:
        index = field_index | {"C": channel, "S": sample, "Z": z}
        index = {axis: index[axis] for axis in sizes if axis not in "YX"}
        if series.is_recorded and not series.is_recorded(index):
            raise InputError(
                f"Slice {z + 1} of channel {channel + 1} is missing: the acquisition was stopped, or "
                "a file is lost. Keep a set's files in one directory under their original names, "
                "or choose what was recorded with --channel and --slices."
            )
        plane = series.read_plane(index if top is None else index | {BAND_TOP_KEY: top})
        row_count = sizes["Y"] if top is None else max(len(plane), 1)
        if plane.shape != (row_count, sizes["X"]):
            raise InputError(
                f"The file is damaged: slice {z + 1} has shape {plane.shape}; expected "
                f"{(row_count, sizes['X'])}. Copy or export it again."
            )
        return plane

    def read_plane(channel: int, z: int, top: int | None = None) -> Image:
        if should_merge_colours:
            brightest: Array = np.max(
                [read_sample(channel, colour, z, top) for colour in range(3)], axis=0
            )
            return brightest
        return read_sample(*divmod(channel, samples_per_channel), z, top)

    label_parts = [
        f"{axis.lower()}{position + 1}" for axis, position in field_index.items() if sizes[axis] > 1
    ]
    return ImageSource(
        shape=(sizes["Y"], sizes["X"]),
        slice_count=sizes.get("Z", 1),
        channel_names=tuple(channel_names),
        read_plane=read_plane,
        read_band=read_plane if series.supports_bands else None,
        pixel_size_um=series.pixel_size_um,
        label="_".join(filter(None, [series.label, *label_parts])),
        time_s=time_s,
        time_point_count=sizes.get("T"),
        is_rgb=is_colour and channel_count == 1,
        is_z_assumed=series.is_z_assumed,
        is_z_default=series.is_z_default,
        is_z_measured=series.is_z_measured,
        files=series.files,
        warnings=series.warnings,
    )
