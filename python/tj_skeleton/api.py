"""The Python interface: `analyze`, and the `Result` that it returns."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Array
from tj_skeleton.io.axes import create_array_sources
from tj_skeleton.io.image_files import is_zarr, open_image_sources
from tj_skeleton.io.image_source import ImageSource
from tj_skeleton.io.plane_sets import find_single_plane_set
from tj_skeleton.io.source_metadata import SourceMetadata, make_directory_name
from tj_skeleton.pipeline import analyze_scan
from tj_skeleton.pipeline.layout import is_tracked
from tj_skeleton.pipeline.movies import group_movies, share_cell_size
from tj_skeleton.result import InMemoryResult
from tj_skeleton.results.failures import record_failures
from tj_skeleton.results.store import (
    StoredResult,
    commit_result,
    find_stored_result,
    reserve_names,
    save_result,
    write_summary,
)
from tj_skeleton.results.tracks import find_movie, open_tracks, update_movie
from tj_skeleton.settings import Settings, document_settings
from tj_skeleton.tracing.edits import get_edits_path, load_edits
from tj_skeleton.tracking.tracks import Tracks

_Item = TypeVar("_Item")


class Result(InMemoryResult):
    """One image's network and measures. Tables are DataFrames; `summary` is a dict.

    An undefined value is NaN. The two images, `skeleton` and `labels`, are drawn on first use.
    """

    def save(self, folder: str | PathLike[str]) -> Path:
        """Write the files of `tj-skeleton analyze -o folder`, and return this image's directory.

        Warns if that replaces a result with other settings, or moves an earlier one.
        """
        saved = save_result(self, Path(folder))
        for notice in saved.notices:
            warnings.warn(f"{saved.origin.name}: {notice}", stacklevel=2)
        return Path(folder, saved.origin.name)


@document_settings
def analyze(
    source: str | PathLike[str] | Array,
    *,
    name: str | None = None,
    field: int | None = None,
    edits_from: str | PathLike[str] | None = None,
    **settings: Any,
) -> Result:
    """Trace and measure an image file, or an array that is (Y, X) or (Z, Y, X).

    Raises `InputError` on bad input. All but `source` are optional:

    name
        The name of the result, in place of the file's stem or "image".
    field
        Which of a file's series, scenes and time points to analyse, counted from 1.
    edits_from
        A results directory whose corrections to this image are replayed.

    `labels` may also be an array, such as the masks that Cellpose returns.
    """
    mask = settings.pop("labels") if isinstance(settings.get("labels"), np.ndarray) else None
    options = Settings(**settings)
    with _open_fields(source, options.axes) as (sources, describe_field):
        image_source = select_field(sources, field)
        origin = describe_field(image_source)
        origin = replace(origin, name=make_directory_name(name)) if name else origin
        if mask is None and is_tracked(image_source, options):
            sha256 = origin.add_checksums(image_source).sha256 if origin.path else None
            image_source = share_cell_size(sources, sources.index(image_source), options, sha256)
        return analyze_field(image_source, options, origin, edits_from, mask)


@document_settings
def analyze_movie(
    source: str | PathLike[str] | Array,
    output_directory: str | PathLike[str],
    *,
    name: str | None = None,
    series: int | None = None,
    **settings: Any,
) -> Tracks:
    """Analyse and track a time series: an image file, or an array with `axes` such as "TYX".

    Writes the files of `tj-skeleton analyze -o output_directory`, replaying the corrections that
    are stored there. Raises `InputError` on bad input. The other arguments are optional:

    name
        The name of the movie, in place of the file's stem or "image".
    series
        Which of a file's series, scenes and positions to analyse, counted from 1.
    """
    mask = settings.pop("labels") if isinstance(settings.get("labels"), np.ndarray) else None
    options = Settings(**settings)
    with _open_fields(source, options.axes) as (sources, describe_field):
        frames = select_movie(sources, series)
        origins = [describe_field(frame) for frame in frames]
        for index, (origin, frame) in enumerate(zip(origins, frames, strict=True)):
            if name or not origin.path:
                frame_name = make_directory_name(name or origin.name, frame.label)
                origins[index] = replace(origin, name=frame_name, label=frame.label)
        return analyze_frames(frames, origins, options, Path(output_directory), mask)


def analyze_frames(
    sources: Sequence[ImageSource],
    origins: Sequence[SourceMetadata],
    settings: Settings,
    output_directory: Path,
    mask: Array | None = None,
) -> Tracks:
    """Analyse the open frames of one movie into `output_directory`, and track them.

    A frame that cannot be analysed is listed in `failures.csv`, and the tracks skip it.
    `mask` is a (T, H, W) label movie that is not a file.
    """
    if not is_tracked(sources[0], settings):
        raise InputError(
            "Tracking needs a time axis, frames of at most 40 megapixels, and tracking='on'. "
            "Name the time axis with axes=, as in 'TYX', or analyse one frame with analyze()."
        )
    diameter_px = share_cell_size(sources, 0, settings).cell_diameter_px if mask is None else None
    inputs = [
        origin if origin.in_window else origin.add_checksums(source)
        for source, origin in zip(sources, origins, strict=True)
    ]
    errors: list[tuple[SourceMetadata, str | None]] = []
    try:
        reservations = reserve_names(output_directory, inputs, whole_files=False)
        for source, reservation in zip(sources, reservations, strict=True):
            origin, source = reservation.origin, replace(source, cell_diameter_px=diameter_px)
            try:
                edits = load_edits(get_edits_path(output_directory, origin.name))
                frame = analyze_scan(source, settings, origin, edits, mask=mask)
                notices = commit_result(frame, output_directory)
                errors.append((origin, None))
            except InputError as error:
                notices = (str(error),)
                errors.append((origin, str(error)))
            for notice in reservation.notices + notices:
                warnings.warn(f"{origin.name}: {notice}", stacklevel=3)
    finally:
        if errors and write_summary(output_directory):
            record_failures(output_directory, errors, whole_files=False)
    messages = [message for _, message in errors if message]
    movie = find_movie(output_directory, errors[0][0])
    if not movie or len(errors) - len(messages) < 2:
        raise InputError(messages[0] if messages else "The movie has only one recorded frame.")
    for notice in update_movie(movie):
        warnings.warn(f"{movie.directory.name}: {notice}", stacklevel=3)
    return open_tracks(movie.directory)


def analyze_field(
    source: ImageSource,
    settings: Settings,
    origin: SourceMetadata,
    edits_from: str | PathLike[str] | None,
    mask: Array | None = None,
) -> Result:
    """Analyse an open field of view, with its corrections from the directory `edits_from`.

    `mask` is an (H, W) label mask that is not a file.
    """
    if not origin.in_window:
        origin = origin.add_checksums(source)
    stored = StoredResult(origin.name)
    if edits_from is not None:
        stored = find_stored_result(Path(edits_from), origin)
    origin = replace(origin, name=stored.name)
    return Result(**vars(analyze_scan(source, settings, origin, stored.edits, mask=mask)))


@contextmanager
def open_field(
    source: str | PathLike[str] | Array, field: int | None = None, axes: str | None = None
) -> Iterator[tuple[ImageSource, SourceMetadata]]:
    """Open one field of view of a file or array. `field` counts from 1; `axes` is as --axes."""
    with _open_fields(source, axes) as (sources, describe_field):
        selected = select_field(sources, field)
        yield selected, describe_field(selected)


@contextmanager
def _open_fields(
    source: str | PathLike[str] | Array, axes: str | None
) -> Iterator[tuple[list[ImageSource], Callable[[ImageSource], SourceMetadata]]]:
    if not isinstance(source, str | PathLike):
        sources, origin = create_array_sources(source, axes=axes), SourceMetadata.from_array(source)
        yield sources, lambda _: origin
        return
    path = Path(source)
    plane_set = find_single_plane_set(path, axes) if path.is_dir() and not is_zarr(path) else None
    path = plane_set.planes[0].path if plane_set else path
    with (plane_set.open_sources if plane_set else open_image_sources)(path, axes) as sources:
        yield sources, lambda field: SourceMetadata.from_path(path, field.label, field.name)


def select_movie(sources: list[ImageSource], series: int | None) -> list[ImageSource]:
    """Return the frames of the movie numbered `series`, from 1. It may be None if there is only one."""
    movies = list(group_movies(sources).values())
    return _select_item(movies, series, "positions", "series=", "")


def select_field(sources: list[ImageSource], field: int | None) -> ImageSource:
    """Return the source numbered `field`, from 1. It may be None if there is only one."""
    is_movie = (sources[0].time_point_count or 1) > 1
    hint = ", and analyze_movie() tracks them" if is_movie else ""
    return _select_item(sources, field, "time points", "--field, or field= in Python", hint)


def _select_item(
    items: Sequence[_Item], number: int | None, noun: str, option: str, hint: str
) -> _Item:
    """Return the item with the 1-based `number`. The other arguments complete the error message."""
    if number is None and len(items) == 1:
        return items[0]
    if number is None or not 1 <= number <= len(items):
        raise InputError(
            f"The file holds {len(items)} series, scenes or {noun}. Choose one of 1 to "
            f"{len(items)} with {option}; `tj-skeleton analyze` takes them all{hint}."
        )
    return items[number - 1]
