"""Axis naming: from `--axes`, from the file's metadata, or inferred from the shape."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Array
from tj_skeleton.io.image_source import MAX_STACK_PX, MIN_SIDE_PX, ImageSource, PixelSize
from tj_skeleton.io.series import (
    BAND_TOP_KEY,
    AxisIndex,
    Series,
    SeriesOpeners,
    extract_plane,
    iter_indices,
    split_series,
)

AxisLengths = dict[str, int | None]  # the axes of `--axes`, each with its length if specified
_MAX_PLANE_ASPECT = 4  # if both preceding axes exceed the last by this factor, they may be Y and X


def create_series_sources(series: Series, axes: str | None = None) -> list[ImageSource]:
    """Return the fields of view of `series`. `axes`, such as "ZCYX", overrides its axis names."""
    return split_series(
        _apply_user_axes(series, _parse_axes(axes)) if axes else _infer_unnamed_axes(series)
    )


def create_file_sources(
    openers: SeriesOpeners, axes: str | None, *, stored_values: bool = False
) -> list[ImageSource]:
    """Return the fields of view of every series in `openers`.

    An invalid series, such as an XZ section or a thumbnail, becomes a source with `error_message`.
    Raises `InputError` if no series is valid. `stored_values` selects `Series.stored`.
    """
    sources, failures = [], []
    for label, open_series in openers.items():
        try:
            series = open_series()
            series = series.stored if stored_values and series.stored else series
            sources += create_series_sources(replace(series, label=label), axes)
        except InputError as error:
            if len(openers) == 1:
                raise
            failures.append(ImageSource.from_error(label, str(error)))
    if failures and not sources:
        raise InputError(f"Series {', '.join(openers)}: {failures[0].error_message}")
    return sources + failures


def create_array_sources(
    array: Array,
    names: Sequence[str] | None = None,
    pixel_size_um: PixelSize | None = None,
    *,
    axes: str | None = None,
) -> list[ImageSource]:
    """Return the fields of view of an in-memory array.

    Parameters
    ----------
    array : numeric, at least 2D
        Without `names` or `axes`: (Y, X), (Z, Y, X), or (Y, X, C) with at most 4 channels.
    names : sequence of str, optional
        One axis name per dimension, treated like a file's metadata.
    pixel_size_um : (height, width), optional
    axes : str, optional
        The user's `--axes`, which overrides `names`.
    """
    array = np.asarray(array)
    if array.ndim < 2 or array.dtype.kind not in "buif":
        raise InputError(
            f"Got an array of {array.dtype} with shape {array.shape}. "
            "Give a numeric (Y, X) or (Z, Y, X) array, or name the axes with axes=."
        )
    if not (names or axes) and array.ndim == 3 and array.shape[-1] in (3, 4):
        names = "YXS"
    elif not (names or axes) and array.ndim == 3 and array.shape[-1] >= MIN_SIDE_PX:
        names = "ZYX"
    axis_names = names or [*map(str, range(array.ndim - 2)), "Y", "X"]
    series = Series(
        sizes=dict(zip(axis_names, array.shape, strict=True)),
        read_plane=lambda index: extract_plane(array, axis_names, index),
        pixel_size_um=pixel_size_um,
    )
    return create_series_sources(series, axes)


def _parse_axes(axes: str) -> AxisLengths:
    return {axis: int(n) if n else None for axis, n in re.findall(r"([A-Z])(\d*)", axes.upper())}


def _infer_unnamed_axes(series: Series) -> Series:
    """Name the one unnamed axis that is longer than 1. Raise `InputError` if there are several."""
    sizes = series.sizes
    unnamed = [axis for axis in sizes if axis.isdigit()]
    if not unnamed:
        return series
    ambiguous = [axis for axis in unnamed if sizes[axis] > 1]
    if list(sizes)[-3:] == [unnamed[-1], "Y", "X"]:
        *leading_sizes, first, second, last = sizes.values()
        if last < MIN_SIDE_PX <= min(first, second):  # channels-last layout
            last_axis = "S" if last in (3, 4) else "C" if last == 2 else str(len(sizes))
            names = [*list(sizes)[: len(leading_sizes)], "Y", "X", last_axis]
            return _infer_unnamed_axes(_reassign_plane_axes(series, names))
        if min(first, second) > _MAX_PLANE_ASPECT * last:
            ambiguous += ["Y", "X"]
    if len(ambiguous) > 1:
        example = "YXZ" if "Y" in ambiguous else "TZCYX"[-min(5, len(ambiguous) + 2) :]
        raise InputError(
            f"The file does not say which axes of {_format_shape(series)} are channels, slices or time. "
            f"Name them in that order with --axes, as in --axes {example}."
        )
    if not ambiguous:
        return series
    length, has_slices = sizes[ambiguous[0]], sizes.get("Z", 1) > 1
    if has_slices:
        warning = (
            f"The file does not name its axis of length {length}. Each index is a separate image."
        )
        return replace(series, warnings=(*series.warnings, warning))
    names = ["Z" if axis == ambiguous[0] else "z" if axis == "Z" else axis for axis in sizes]
    return replace(_rename_axes(series, names), is_z_assumed=length > 1)


def _apply_user_axes(series: Series, requested: AxisLengths) -> Series:
    """Rename the axes one to one, with or without those of length 1, or else reshape the pages."""
    sizes, names = series.sizes, list(requested)
    for file_axes in (list(sizes), [axis for axis in sizes if sizes[axis] > 1 or axis in "YX"]):
        if len(file_axes) == len(names) and all(
            requested[new] in (None, sizes[old]) for old, new in zip(file_axes, names, strict=True)
        ):
            renames = dict(zip(file_axes, names, strict=True))
            all_names = [renames.get(axis, str(position)) for position, axis in enumerate(sizes)]
            if all(renames.get(axis) == axis for axis in "YX"):
                return _rename_axes(series, all_names)
            if any(axis.isdigit() for axis in sizes):  # Y and X were only assumed
                return _reassign_plane_axes(series, all_names)
    return _reshape_pages(series, requested)


def _rename_axes(series: Series, names: Sequence[str]) -> Series:
    old_names = dict(zip(names, series.sizes, strict=True))
    sizes = {new: series.sizes[axis] for new, axis in old_names.items()}
    return _reindex_series(
        series, sizes, lambda index: {old_names[new]: position for new, position in index.items()}
    )


def _reshape_pages(series: Series, requested: AxisLengths) -> Series:
    """Reshape the sequence of pages, in file order, to the `requested` axes."""
    colour_sizes = {"S": series.sizes["S"]} if list(series.sizes)[-1] == "S" else {}
    page_sizes = {
        axis: n for axis, n in series.sizes.items() if axis not in ("Y", "X", *colour_sizes)
    }
    requested_sizes = {
        axis: n for axis, n in requested.items() if axis not in ("Y", "X", *colour_sizes)
    }
    page_count, specified_count = (
        math.prod(page_sizes.values()),
        math.prod(n or 1 for n in requested_sizes.values()),
    )
    unspecified_axes = [axis for axis, n in requested_sizes.items() if n is None]
    is_divisible = page_count == specified_count or (
        len(unspecified_axes) == 1 and page_count % specified_count == 0
    )
    has_plane_last = [axis for axis in requested if axis not in colour_sizes][-2:] == ["Y", "X"]
    if not (
        is_divisible and (has_plane_last or page_count == 1) and {"Y", "X"} <= series.sizes.keys()
    ):
        raise InputError(
            f"--axes does not fit the file's shape, {_format_shape(series)}. Give a letter for each of these "
            "axes. To divide one of them, add lengths, as in ZC2YX for two channels that alternate."
        )
    sizes = {axis: n or page_count // specified_count for axis, n in requested_sizes.items()}

    def to_file_index(index: AxisIndex) -> AxisIndex:
        page = 0
        for axis, n in sizes.items():
            page = page * n + index[axis]
        position = np.unravel_index(page, tuple(page_sizes.values()) or (1,))
        return dict(zip(page_sizes, map(int, position), strict=False)) | {
            axis: index[axis] for axis in colour_sizes
        }

    return _reindex_series(
        series, sizes | {axis: series.sizes[axis] for axis in "YX"} | colour_sizes, to_file_index
    )


def _reindex_series(
    series: Series, sizes: AxisIndex, to_file_index: Callable[[AxisIndex], AxisIndex]
) -> Series:
    is_recorded, get_timestamp_s = series.is_recorded, series.get_timestamp_s

    def read_plane(index: AxisIndex) -> Array:
        band = {BAND_TOP_KEY: index[BAND_TOP_KEY]} if BAND_TOP_KEY in index else {}
        return series.read_plane(
            to_file_index(
                {axis: position for axis, position in index.items() if axis != BAND_TOP_KEY}
            )
            | band
        )

    return replace(
        series,
        sizes=sizes,
        read_plane=read_plane,
        is_recorded=(lambda index: is_recorded(to_file_index(index))) if is_recorded else None,
        get_timestamp_s=get_timestamp_s and (lambda index: get_timestamp_s(to_file_index(index))),
        is_z_assumed=False,
        is_z_default=False,
    )


def _reassign_plane_axes(series: Series, names: Sequence[str]) -> Series:
    """Rename the axes where the new Y or X spans pages. The first read loads the whole series."""
    sizes = series.sizes
    if math.prod(sizes.values()) > MAX_STACK_PX:
        raise InputError(
            f"An array of {_format_shape(series)} exceeds the limit of {MAX_STACK_PX // 10**9} gigapixels. "
            "Crop it, or check that the file is not corrupt."
        )

    @cache
    def load_array() -> Array:
        page_axes = [axis for axis in sizes if axis not in "YX"]
        planes = np.array([series.read_plane(index) for index in iter_indices(sizes, page_axes)])
        stored_axes = [*page_axes, "Y", "X"]
        array = planes.reshape([sizes[axis] for axis in stored_axes])
        return array.transpose([stored_axes.index(axis) for axis in sizes])

    return replace(
        series,
        sizes=dict(zip(names, sizes.values(), strict=True)),
        read_plane=lambda index: extract_plane(load_array(), names, index),
        is_recorded=None,
        get_timestamp_s=None,
        supports_bands=False,
    )


def _format_shape(series: Series) -> str:
    return " x ".join(str(n) for axis, n in series.sizes.items() if n > 1 or axis in "YX")
