"""Reading and changing a results directory, for batches, `Result.save` and the macros alike.

A result whose file no longer has its image is archived in `superseded/` with its edits, and is
restored when that image is analysed again.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tj_skeleton.errors import InputError
from tj_skeleton.io.atomic import move_path, replace_atomically, translate_write_errors, write_text
from tj_skeleton.io.source_metadata import SourceMetadata, make_natural_sort_key, parse_time_point
from tj_skeleton.io.tables import write_rows
from tj_skeleton.measures.columns import get_column_names
from tj_skeleton.result import BaseResult, InMemoryResult
from tj_skeleton.results.failures import FAILURES_FILE, record_failures
from tj_skeleton.results.manifest import (
    ARCHIVE_DIRECTORY,
    Manifest,
    archive_directory,
    choose_archive_names,
    is_archived,
    lock_directory,
    open_manifest,
    read_manifest,
    write_managed_files,
)
from tj_skeleton.results.matching import Matches, match_results
from tj_skeleton.results.naming import assign_unique_names, get_tracks_name
from tj_skeleton.results.run_metadata import (
    CHECKSUMS_KEY,
    RUN_FILE,
    iterate_run_metadata,
    read_run_metadata,
)
from tj_skeleton.results.tracks import update_tracks
from tj_skeleton.results.writer import copy_user_files, write_result_files
from tj_skeleton.tracing.edits import Edits, get_edits_path, load_edits

SUMMARY_FILE = "summary.csv"
_RESERVED_NAMES = {
    *(SUMMARY_FILE, FAILURES_FILE, ARCHIVE_DIRECTORY, "figures", "report.html", "results.xlsx"),
    *(f"{table}.csv" for table in ("animals", "units", "statistics", "effects", "samples")),
}


@dataclass(frozen=True)
class Reservation:
    origin: SourceMetadata  # the input, with its name in the results directory
    notices: tuple[str, ...]


@dataclass(frozen=True)
class StoredResult:
    """The name, edits and `run.json` that a results directory has for one image."""

    name: str
    edits: Edits | None = None
    metadata: dict[str, Any] | None = None


def find_stored_result(directory: Path, source: SourceMetadata) -> StoredResult:
    """Return what `directory` has for the image `source`, archived or not. Writes nothing."""
    with translate_write_errors(directory):
        stored = _list_sources(read_manifest(directory))
        matches = match_results(directory, stored, [source], whole_files=False)
        name = matches.results.get(0) or _complete_names(directory, stored, [source], {})[0]
    return StoredResult(
        name if matches.names.get(0) == name else source.name,
        load_edits(get_edits_path(directory, name)),
        read_run_metadata(directory / name),
    )


def save_result(result: InMemoryResult, directory: Path, *, retrack: bool = True) -> Reservation:
    """Store `result` and update `summary.csv`, and with `retrack` any tracks that its movie has.

    Raises `InputError` if `directory` has edits for the image that differ from those of `result`.
    """
    with lock_directory(directory):
        [reservation] = reserve_names(directory, [result.origin], whole_files=False)
        source = reservation.origin
        edits_path = get_edits_path(directory, source.name)
        if result.edits and not load_edits(edits_path):
            result.edits.write_json(edits_path)
        try:
            notices = commit_result(replace(result, origin=source), directory)
            record_failures(directory, [(source, None)], whole_files=False)
        finally:
            write_summary(directory)
    if retrack:
        notices += tuple(update_tracks(directory, source, should_create=False))
    return Reservation(source, reservation.notices + notices)


def reserve_names(
    directory: Path, inputs: Sequence[SourceMetadata], *, whole_files: bool
) -> list[Reservation]:
    """Reserve a name for each input, move its stored result there, and archive outdated results.

    Each input must have its `sha256`. `whole_files` means that `inputs` includes every field of
    each of its files.
    """
    with open_manifest(directory) as manifest:
        manifest.require_replaceable((SUMMARY_FILE, FAILURES_FILE))
        stored = _list_sources(manifest)
        matches = match_results(directory, stored, inputs, whole_files=whole_files)
        manifest.sources = dict(stored)

        # Renamed results pass through the archive, so that they can exchange names.
        moved = {i: name for i, name in matches.results.items() if matches.names.get(i) != name}
        released = [*matches.outdated, *(name for name in moved.values() if not is_archived(name))]
        archived = _archive_results(manifest, released)
        names = _complete_names(directory, manifest.sources, inputs, matches.names)
        # An edits file that has no manifest entry may be stored under one of the new names.
        _archive_results(
            manifest, [names[i] for i in moved if get_edits_path(directory, names[i]).exists()]
        )
        _move_results(manifest, {archived.get(name, name): names[i] for i, name in moved.items()})

        for name in set(released) - matches.outdated.keys():
            # The name stays reserved for any other image that is now at its path.
            old = stored[name]
            manifest.sources.setdefault(
                name, SourceMetadata(name=name, path=old.path, label=old.label)
            )
        notices = _describe_matches(stored, inputs, matches, names, archived)
        reservations = []
        for index, new in enumerate(inputs):
            source = replace(new, name=names[index])
            reservations.append(Reservation(source, tuple(notices[index])))
            if index in matches.results:
                old = stored[matches.results[index]]
                _update_source(directory / source.name, old, new)
                source = replace(source, pixels_sha256=new.pixels_sha256 or old.pixels_sha256)
            manifest.sources[source.name] = source
        manifest.write_json()
    return reservations


def commit_result(result: BaseResult, directory: Path) -> tuple[str, ...]:
    """Atomically replace the files under the reserved name of `result`, and return any notices.

    Files that the user added or modified are kept. The previous result is archived if it is of
    another channel, or if it has no checksums with which to detect modifications.
    """
    name, notices = result.origin.name, []
    target = directory / name
    # The lock is acquired after the slow writes, and released after the rename.
    with ExitStack() as stack, replace_atomically(target) as temporary_directory:
        temporary_directory.mkdir()
        write_result_files(result, temporary_directory)
        stack.enter_context(lock_directory(directory))
        if load_edits(get_edits_path(directory, name)) != (result.edits or None):
            raise InputError(
                f"{directory} holds corrections to {name} that this result lacks. "
                f"Analyse it again, in Python with edits_from={str(directory)!r}."
            )
        old = read_run_metadata(target) or {}
        notices += copy_user_files(target, old, temporary_directory)
        if old and (changes := result.settings.describe_changes(old["settings"])):
            notices.append(f"This replaces a result made with other settings: {changes}.")
        if old and old["channel"] != result.channel:
            archive_name = archive_directory(target, f"channel-{old['channel']}")
            notices.append(
                f"This is channel {result.channel}. The results for channel {old['channel']} are now "
                f"in {archive_name}. To keep both in use, give each channel its own results directory."
            )
        elif CHECKSUMS_KEY not in old and any(target.glob("*")):
            archive_name = archive_directory(target, "previous")
            notices.append(
                f"The previous result is kept in {archive_name}, since it has no checksums that "
                "would show whether you modified it."
            )
    return tuple(notices)


def write_summary(directory: Path) -> int:
    """Rebuild `summary.csv` from the finished results in `directory`, and return their count."""
    with lock_directory(directory):
        rows = [
            metadata["summary"] | {"image": name}
            for name, metadata in iterate_run_metadata(directory)
        ]
        columns = get_column_names("summary", {name for row in rows for name in row})
        content = (lambda path: write_rows(path, rows, columns)) if rows else None
        write_managed_files(directory, {SUMMARY_FILE: content})
    return len(rows)


def _list_sources(manifest: Manifest) -> dict[str, SourceMetadata]:
    """Return the manifest's sources, corrected for result directories that the user has changed.

    An entry without files is a reservation, which lasts while its input exists. A finished result's
    `run.json` takes precedence, since its directory may have been renamed or copied in.
    """
    sources = {
        name: source
        for name, source in manifest.sources.items()
        if _has_files(manifest.directory, name)
        or (not is_archived(name) and source.path and source.path.exists())
    }
    for name, metadata in iterate_run_metadata(manifest.directory):
        sources[name] = SourceMetadata.from_json(name, metadata["source"])
    return sources


def _has_files(directory: Path, name: str) -> bool:
    return (directory / name).exists() or get_edits_path(directory, name).exists()


def _complete_names(
    directory: Path,
    stored_names: Iterable[str],
    inputs: Sequence[SourceMetadata],
    assigned: Mapping[int, str],
) -> dict[int, str]:
    """Return `assigned`, with an unused name added for each remaining input index."""
    # An empty directory's name is available, as is that of a result with a damaged `run.json`.
    user_names = [
        child.name
        for child in directory.glob("*")
        if not child.is_dir()
        or (
            any(child.iterdir())
            and not all((child / file).exists() for file in (RUN_FILE, "skeleton.tif"))
        )
    ]
    unnamed = {index: source for index, source in enumerate(inputs) if index not in assigned}
    renamed = assign_unique_names(
        list(unnamed.values()),
        [*_RESERVED_NAMES, *stored_names, *user_names, *assigned.values()],
        directory,
        other_sources=[inputs[index] for index in assigned],
    )
    return {**assigned, **{i: source.name for i, source in zip(unnamed, renamed, strict=True)}}


def _describe_matches(
    stored: Mapping[str, SourceMetadata],
    inputs: Sequence[SourceMetadata],
    matches: Matches,
    names: Mapping[int, str],
    archived: Mapping[str, str],
) -> dict[int, list[str]]:
    """Return notices by input index, for each result that was archived, renamed or is in doubt."""
    by_path: dict[Path, list[str]] = defaultdict(list)
    notices: dict[int, list[str]] = defaultdict(list)
    for name, path in matches.outdated.items():
        if name in archived:
            by_path[path].append(
                f"{path.name} no longer holds the image that was analysed as {name}. "
                f"Those results and any corrections are now in {archived[name]}."
            )
    for index, new in enumerate(inputs):
        notices[index] += by_path.pop(new.path.resolve(), []) if new.path else []
        if index not in matches.results or is_archived(name := matches.results[index]):
            continue
        old_parent, new_parent = (s.path and s.path.parent.name for s in (stored[name], new))
        if name != names[index]:
            notices[index].append(
                f"Its file was renamed or moved, so its results have moved here from {name}."
            )
        elif old_parent != new_parent and name.startswith(f"{old_parent}_"):
            notices[index].append(
                f"Its file has moved from the directory {old_parent} to {new_parent}. "
                f"Its results keep the name {name}."
            )
        if index in matches.unconfirmed:
            notices[index].append(
                f"The result {name} has no checksum, and was matched to this image by name alone. "
                "Check that its corrections belong to this image."
            )
    return notices


def _archive_results(manifest: Manifest, names: Sequence[str]) -> dict[str, str]:
    """Release `names`, and return the archive name of each one that has files."""
    present = [name for name in names if _has_files(manifest.directory, name)]
    moves = dict(zip(present, choose_archive_names(manifest.directory, present), strict=True))
    _move_results(manifest, moves)
    for name in names:
        manifest.sources.pop(name, None)
    return moves


def _move_results(manifest: Manifest, moves: Mapping[str, str]) -> None:
    """Rename results and their edits. The stored manifest lists both names during the move."""
    directory, sources = manifest.directory, manifest.sources
    moves = {old: new for old, new in moves.items() if _has_files(directory, old)}
    if not moves:
        return
    sources |= {
        new: replace(sources[old], name=new) for old, new in moves.items() if old in sources
    }
    manifest.write_json()
    archive = directory / ARCHIVE_DIRECTORY
    archive.mkdir(exist_ok=True)
    for old, new in (moves | _plan_track_moves(manifest, moves)).items():
        # The directory goes first, since an open file in it can make its move fail.
        for get_path in (Path.joinpath, get_edits_path):
            if get_path(directory, old).exists():
                move_path(get_path(directory, old), get_path(directory, new))
        sources.pop(old, None)
    if not any(archive.iterdir()):
        archive.rmdir()


def _plan_track_moves(manifest: Manifest, moves: Mapping[str, str]) -> dict[str, str]:
    """Return the renames of the tracks and link corrections of movies whose frames all move."""
    frames = {name: s for name, s in manifest.sources.items() if parse_time_point(s.label)}
    staying = {
        (get_tracks_name(source), source.sha256)
        for name, source in frames.items()
        if name not in moves and _has_files(manifest.directory, name)
    }
    track_moves: dict[str, str] = {}
    for old in sorted(frames.keys() & moves.keys(), key=make_natural_sort_key):
        name, new_name = get_tracks_name(frames[old]), get_tracks_name(frames[moves[old]])
        if (name, frames[old].sha256) not in staying and not _has_files(
            manifest.directory, new_name
        ):
            track_moves.setdefault(name, new_name)
    return track_moves


def _update_source(result_directory: Path, old: SourceMetadata, new: SourceMetadata) -> None:
    """Record a moved input's path in `run.json`, and the checksums that format 1 may lack."""
    if (old.path != new.path or not old.sha256) and read_run_metadata(result_directory):
        metadata = json.loads((result_directory / RUN_FILE).read_bytes())
        metadata["source"] = (replace(old, path=new.path) if old.sha256 else new).to_json()
        write_text(result_directory / RUN_FILE, json.dumps(metadata, indent=1) + "\n")
