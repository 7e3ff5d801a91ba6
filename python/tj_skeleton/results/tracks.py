"""The tracks of the movies in a results directory, which follow their frames' stored results.

`FILE_tracks/tracks.json` records a checksum of the frames and link corrections that the tracks were
made from. The corrections are in `FILE_tracks.edits.json`, outside the directory that is replaced.
"""

import hashlib
import json
import weakref
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tj_skeleton.errors import InputError
from tj_skeleton.io.atomic import replace_atomically, write_text
from tj_skeleton.io.image_files import get_image_stem
from tj_skeleton.io.resources import __version__
from tj_skeleton.io.source_metadata import SourceMetadata, make_directory_name, split_time_point
from tj_skeleton.results.frames import FRAME_FILE, read_frame
from tj_skeleton.results.manifest import archive_directory, lock_directory
from tj_skeleton.results.naming import TRACKS_WORD, get_tracks_name
from tj_skeleton.results.run_metadata import CHECKSUMS_KEY, iterate_run_metadata
from tj_skeleton.results.writer import compute_file_checksums, copy_user_files
from tj_skeleton.tracing.edits import get_edits_path
from tj_skeleton.tracking.frames import Frame, LazySequence
from tj_skeleton.tracking.link_edits import LinkEdit
from tj_skeleton.tracking.tracks import Tracks

TRACKS_FILE = "tracks.json"
_FORMAT = 1  # of `TRACKS_FILE` and of the link corrections


@dataclass(frozen=True)
class StoredMovie:
    """The results that are frames of one movie. The mappings' keys are time points, from 1."""

    directory: Path  # of its tracks, which may not exist
    origin: SourceMetadata  # of its first stored frame
    frame_names: dict[int, str]  # none if the movie was analysed without tracking
    frame_checksums: dict[int, int]
    differing_time_points: tuple[int, ...]  # analysed with other settings than the first frame

    def compute_inputs_checksum(self) -> str:
        edits = load_link_edits(_get_edits_path(self.directory))
        inputs = (__version__, self.frame_names, self.frame_checksums, self.differing_time_points)
        return hashlib.sha256(json.dumps([*inputs, _encode_edits(edits)]).encode()).hexdigest()

    def is_current(self) -> bool:
        """Return whether the tracks are complete, and of the present frames and link corrections."""
        metadata = read_tracks_metadata(self.directory)
        return metadata.get("inputs_sha256") == self.compute_inputs_checksum() and all(
            (self.directory / filename).exists() for filename in metadata["files"]
        )

    def open_frames(self) -> Sequence[Frame]:
        paths = {
            number - 1: self.directory.parent / name for number, name in self.frame_names.items()
        }
        empty_frame = Frame.from_shape(read_frame(paths[min(paths)]).labels.shape)
        return LazySequence(
            max(paths) + 1,
            lambda index: read_frame(paths[index]) if index in paths else empty_frame,
        )


def list_movies(
    directory: Path, runs: Mapping[str, dict[str, Any]] | None = None
) -> list[StoredMovie]:
    """Return the movies in a results directory. `runs` is its `read_all_run_metadata`, if known."""
    movies: dict[object, dict[int, tuple[SourceMetadata, int | None, int]]] = defaultdict(dict)
    for name, run in runs.items() if runs else iterate_run_metadata(directory):
        origin = SourceMetadata.from_json(name, run["source"])
        if time_point := split_time_point(origin.label)[1]:
            settings = run["settings"] | {"channel": run["channel"], "device": None}
            settings_hash = hash(json.dumps([settings, run["model_sha256"]], sort_keys=True))
            checksum = run.get(CHECKSUMS_KEY, {}).get(FRAME_FILE)
            # A copy that the user made of a frame's directory has a later name.
            movies[_get_movie_key(origin)].setdefault(time_point, (origin, checksum, settings_hash))
    stored = []
    for frames in movies.values():
        origin, _, first_hash = frames[min(frames)]
        checksums = {n: checksum for n in sorted(frames) if (checksum := frames[n][1]) is not None}
        stored.append(
            StoredMovie(
                directory / get_tracks_name(origin),
                origin,
                {number: frames[number][0].name for number in checksums},
                checksums,
                tuple(number for number in checksums if frames[number][2] != first_hash),
            )
        )
    return stored


def _get_movie_key(origin: SourceMetadata) -> object:
    return origin.path or get_tracks_name(origin), split_time_point(origin.label)[0]


def find_movie(directory: Path, origin: SourceMetadata) -> StoredMovie | None:
    """Return the stored movie that the frame `origin` belongs to, if there is one."""
    movies = list_movies(directory) if split_time_point(origin.label)[1] else []
    return next((m for m in movies if _get_movie_key(m.origin) == _get_movie_key(origin)), None)


def update_tracks(
    directory: Path, origin: SourceMetadata, *, should_create: bool = True
) -> list[str]:
    """Run `update_movie` on the movie of the frame `origin`, if it has tracks or `should_create`."""
    movie = find_movie(directory, origin)
    return update_movie(movie) if movie and (should_create or movie.directory.exists()) else []


def update_movie(movie: StoredMovie) -> list[str]:
    """Track `movie` from its stored frames, unless its tracks are current. Return the warnings."""
    if len(movie.frame_names) < 2:
        with lock_directory(movie.directory.parent):
            if not read_tracks_metadata(movie.directory).get("frames"):
                return []
            name = archive_directory(movie.directory, "previous")
        return [f"The movie is no longer tracked. Its earlier tracks are now in {name}."]
    if movie.is_current():
        return list(read_tracks_metadata(movie.directory)["notices"])
    from tj_skeleton.tracking.movie_tracker import format_frames

    frames, warnings = movie.open_frames(), []
    if missing := [index for index in range(len(frames)) if index + 1 not in movie.frame_names]:
        warnings.append(f"Frames {format_frames(missing)} have no result, so the tracks skip them.")
    if differing := [number - 1 for number in movie.differing_time_points]:
        warnings.append(
            f"Frames {format_frames(differing)} were analysed with other settings than the first, "
            "so their measures may not be comparable. Analyse the whole movie again."
        )
    metadata = {"inputs_sha256": movie.compute_inputs_checksum(), "frames": movie.frame_names}
    return _commit_tracks(movie.directory, frames, metadata, warnings)


def save_label_tracks(
    output_directory: Path, path: Path, frames: Sequence[Frame], warnings: list[str]
) -> Tracks:
    """Track `frames`, which are those of the label movie at `path`, into `output_directory`."""
    target = output_directory / make_directory_name(get_image_stem(path), TRACKS_WORD)
    notices = _commit_tracks(target, frames, {"label_movie": str(path.resolve())}, warnings)
    return Tracks(target, frames, tuple(notices))


def _commit_tracks(
    target: Path, frames: Sequence[Frame], metadata: dict[str, Any], warnings: list[str]
) -> list[str]:
    """Atomically replace `target` with the tracks of `frames`. The user's files in it are kept."""
    if any(target.glob("*")) and not (target / TRACKS_FILE).exists():
        raise InputError(
            f"{target} holds no tracks, so it will not be replaced. Rename or move it."
        )
    edits = load_link_edits(_get_edits_path(target))
    # The lock is acquired after the slow writes, and released after the rename.
    with ExitStack() as stack, replace_atomically(target) as temporary_directory:
        temporary_directory.mkdir()
        notices = warnings + _write_tracks(temporary_directory, frames, edits)
        checksums = compute_file_checksums(temporary_directory)
        metadata = {"format": _FORMAT, "version": __version__, **metadata} | {
            "frame_count": len(frames),
            "link_edits": _encode_edits(edits),
            "notices": notices,
            "files": sorted([TRACKS_FILE, *checksums]),
            CHECKSUMS_KEY: checksums,
        }
        write_text(temporary_directory / TRACKS_FILE, json.dumps(metadata, indent=1) + "\n")
        stack.enter_context(lock_directory(target.parent))
        old = read_tracks_metadata(target)
        if old and old.get("label_movie") != metadata.get("label_movie"):
            name = archive_directory(target, "previous")
            notices.append(f"The tracks of another movie with this name are now in {name}.")
        notices += copy_user_files(target, old, temporary_directory)
    return notices


def _write_tracks(directory: Path, frames: Sequence[Frame], edits: Sequence[LinkEdit]) -> list[str]:
    from tj_skeleton.output.tracks import (
        write_tracks,
    )  # imports SciPy, which still images do not need

    return write_tracks(directory, frames, edits)


def read_tracks_metadata(tracks_directory: Path) -> dict[str, Any]:
    """Return the content of `TRACKS_FILE`, which is empty if the file is absent or damaged."""
    try:
        metadata = dict(json.loads((tracks_directory / TRACKS_FILE).read_bytes()))
        is_newer = metadata["format"] > _FORMAT
    except (OSError, ValueError, TypeError, KeyError):
        return {}
    if is_newer:
        raise InputError(
            f"{tracks_directory} was written by a newer TJ Skeleton. Upgrade this one."
        )
    return metadata


def open_tracks(tracks_directory: Path) -> Tracks:
    """Return the stored tracks of an analysed movie. Raise `InputError` unless they are current."""
    tracks_directory = tracks_directory.resolve()
    for movie in list_movies(tracks_directory.parent):
        if movie.directory == tracks_directory and movie.is_current():
            notices = read_tracks_metadata(tracks_directory)["notices"]
            return Tracks(tracks_directory, movie.open_frames(), tuple(notices))
    raise InputError(
        f"{tracks_directory} does not hold the tracks of the frames' results beside it. Run "
        "`tj-skeleton analyze` on the movie, and give the FILE_tracks directory that it writes."
    )


def compute_tracks(frames: Sequence[Frame], link_edits: Sequence[LinkEdit] = ()) -> Tracks:
    """Track `frames` into a temporary directory, which is deleted with the returned object."""
    temporary_directory = TemporaryDirectory(prefix="tj-skeleton-", ignore_cleanup_errors=True)
    directory = Path(temporary_directory.name)
    tracks = Tracks(directory, frames, tuple(_write_tracks(directory, frames, link_edits)))
    weakref.finalize(tracks, temporary_directory.cleanup)
    return tracks


def get_link_edits_path(directory: Path, origin: SourceMetadata) -> Path:
    """Return the file of link corrections for the movie of `origin`, a frame with its stored name."""
    movie = find_movie(directory, origin)
    return _get_edits_path(movie.directory if movie else directory / get_tracks_name(origin))


def _get_edits_path(tracks_directory: Path) -> Path:
    return get_edits_path(tracks_directory.parent, tracks_directory.name)


def _encode_edits(edits: Sequence[LinkEdit]) -> list[dict[str, Any]]:
    """As in the tables, frames count from 1 and points are (x, y)."""
    return [
        {"kind": edit.kind}
        | {
            key: {"frame": int(frame) + 1, "xy": [float(value) for value in point[::-1]]}
            for key, frame, point in (
                ("cell", edit.frame, edit.point),
                ("predecessor", edit.source_frame, edit.source_point),
            )
            if frame is not None and point is not None
        }
        for edit in edits
    ]


def save_link_edits(path: Path, edits: Sequence[LinkEdit]) -> None:
    write_text(path, json.dumps({"format": _FORMAT, "link_edits": _encode_edits(edits)}) + "\n")


def load_link_edits(path: Path) -> tuple[LinkEdit, ...]:
    """Read the link corrections in `path`, in chronological order. A missing file has none."""

    def decode_cell(cell: Mapping[str, Any]) -> tuple[int, tuple[float, float]]:
        x, y = map(float, cell["xy"])
        return int(cell["frame"]) - 1, (y, x)

    def decode_edit(stored: Mapping[str, Any]) -> LinkEdit:
        kind, cell = stored["kind"], decode_cell(stored["cell"])
        if kind not in ("link", "divide", "unlink"):
            raise ValueError(f"unknown kind {kind!r}")
        if kind == "unlink":
            return LinkEdit(kind, *cell)
        return LinkEdit(kind, *cell, *decode_cell(stored["predecessor"]))

    if not path.exists():
        return ()
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > _FORMAT:
            raise ValueError(f"format {content['format']} is from a newer TJ Skeleton")
        return tuple(map(decode_edit, content["link_edits"]))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"Cannot read the link corrections in {path} ({error}). Restore or delete that file."
        ) from error
