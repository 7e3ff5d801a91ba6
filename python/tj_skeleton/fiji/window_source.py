"""Identifying the file, and the field within it, that an ImageJ window displays."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.io.image_files import get_image_stem, open_image_sources
from tj_skeleton.io.image_source import ImageSource
from tj_skeleton.io.source_metadata import (
    SourceMetadata,
    hash_files_cached,
    make_directory_name,
    split_time_point,
)
from tj_skeleton.preprocessing.projection import project_planes


def identify_window(
    source: ImageSource,
    title: str,
    directory: str = "",
    file: str = "",
    *,
    is_modified: bool = False,
) -> SourceMetadata:
    """Return the metadata of the window's file if `source` has that file's pixels.

    The window then shares the file's results and edits. Otherwise it is identified by a hash of its
    pixels. `is_modified` is ImageJ's flag for unsaved changes. Bio-Formats titles a series
    "file - name", where the name need not be unique, so a series is matched by its pixels.
    """
    path = Path(directory, file)
    if directory and path.is_file():
        if file == title and not (is_modified and _find_matching_fields(source, path) == []):
            return _identify_file(path, source.label)
        if (
            title.startswith(f"{file} - ")
            and len(labels := _find_matching_fields(source, path) or []) == 1
        ):
            return _identify_file(path, labels[0])
    projection = project_planes((source.read_plane(0, z) for z in range(source.slice_count)), "max")
    digest = hashlib.sha256(projection.tobytes()).hexdigest()
    name = make_directory_name(title)
    stem = get_image_stem(Path(name)) if "." in name[-5:] else name
    return SourceMetadata(
        name=make_directory_name(stem, source.label),
        label=source.label,
        sha256=digest,
        in_window=True,
    )


def restore_file_time(source: ImageSource, origin: SourceMetadata) -> ImageSource:
    """Return a window's frame with its file's time, unless the window's interval can express that.

    ImageJ has one frame interval, which the user may have corrected, but no irregular times.
    """
    movie_label, time_point = split_time_point(origin.label)
    if not (origin.path and time_point):
        return source
    times_s = _read_times(origin.path, movie_label, origin.sha256)
    intervals_s = np.diff(list(times_s.values()))
    is_regular = np.allclose(intervals_s, intervals_s[:1])
    if is_regular and source.time_s is not None:
        return source
    return replace(source, time_s=times_s.get(origin.label))


@lru_cache(maxsize=1)
def _read_times(path: Path, movie_label: str, _sha256: str | None) -> dict[str, float]:
    """Return the recorded time of each of the movie's frames, by label."""
    with suppress(InputError), open_image_sources(path) as fields:
        return {
            field.label: field.time_s
            for field in fields
            if field.time_s is not None and split_time_point(field.label)[0] == movie_label
        }
    return {}


def _identify_file(path: Path, label: str) -> SourceMetadata:
    origin = replace(SourceMetadata.from_path(path, label), in_window=True)
    with suppress(InputError), open_image_sources(path) as fields:
        for field in fields:
            if field.label == label:
                return origin.add_checksums(field)
    return replace(origin, sha256=hash_files_cached(path))


def _find_matching_fields(source: ImageSource, path: Path) -> list[str] | None:
    """Return the labels of the fields that contain the middle slice of `source`, or None if unreadable."""
    middle = source.slice_count // 2
    plane = source.read_plane(0, middle)
    try:
        with open_image_sources(path) as fields:
            return [
                field.label
                for field in fields
                if (field.shape, field.slice_count) == (source.shape, source.slice_count)
                and not field.error_message
                and any(
                    np.array_equal(field.read_plane(channel, middle), plane, equal_nan=True)
                    for channel in range(len(field.channel_names))
                )
            ]
    except InputError:  # a format that only Bio-Formats reads
        return None
