"""Unique names for the results in a results directory."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tj_skeleton.io import atomic
from tj_skeleton.io.source_metadata import SourceMetadata, make_directory_name, parse_time_point

TRACKS_WORD = "tracks"
_PATH_OVERHEAD = 64  # the longest parent directory and file name that are added to a result's name
_MIN_NAME_LENGTH = 24


def assign_unique_names(
    sources: Sequence[SourceMetadata],
    used_names: Iterable[str] = (),
    directory: Path | None = None,
    *,
    other_sources: Iterable[SourceMetadata] = (),
) -> list[SourceMetadata]:
    """Return `sources` with names that differ, ignoring case, from each other and `used_names`.

    A name that occurs more than once in `sources` and `other_sources` is prefixed with that of the
    parent directory. Names are shortened to fit Windows' path limit within `directory`.
    """
    used_names = {name.casefold() for name in used_names}
    name_counts = Counter(source.name.casefold() for source in (*sources, *other_sources))
    renamed = []
    for source in sources:
        candidates = _generate_names(source, is_unique=name_counts[source.name.casefold()] == 1)
        names = (_shorten_name(candidate, directory) for candidate in candidates)
        name = next(name for name in names if name.casefold() not in used_names)
        used_names.add(name.casefold())
        renamed.append(replace(source, name=name))
    return renamed


def get_tracks_name(frame: SourceMetadata) -> str:
    """Return the name of the tracks that `frame` is part of: `FILE_tracks` for `FILE_t3`."""
    match = re.fullmatch(rf"(.*_)t{parse_time_point(frame.label)}(_.*)?", frame.name)
    return f"{match[1]}{TRACKS_WORD}{match[2] or ''}" if match else f"{frame.name}_{TRACKS_WORD}"


def _generate_names(source: SourceMetadata, *, is_unique: bool) -> Iterator[str]:
    if is_unique:
        yield source.name
    if source.path:
        yield make_directory_name(source.path.parent.name, source.name)
        yield make_directory_name(source.path.parent.name, source.name, source.path.suffix[1:])
        yield make_directory_name(*source.path.parts[1:-1][-2:], source.name)
    yield from (f"{source.name}_{number}" for number in itertools.count(2))


def _shorten_name(name: str, directory: Path | None) -> str:
    """Remove the middle of a name that is too long, since similar names differ at their ends."""
    if atomic.MAX_PATH_LENGTH is None or directory is None:
        return name
    available_length = atomic.MAX_PATH_LENGTH - len(str(directory.absolute())) - _PATH_OVERHEAD
    max_length = max(available_length, _MIN_NAME_LENGTH)
    half_length = (max_length - 1) // 2
    return name if len(name) <= max_length else f"{name[:half_length]}~{name[-half_length:]}"
