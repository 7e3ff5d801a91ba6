"""The tracks of a window with a time axis, computed from a record of each frame.

A record is kept in its snapshot's directory, so that it outlives the frame's session and the server.
Its file is named by its checksum and never changes. `_INDEX_FILE` names the current one.
"""

import hashlib
import json
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tj_skeleton.fiji.server.overlay import Overlay, encode_link_markers
from tj_skeleton.fiji.server.protocol import Reply, Request
from tj_skeleton.fiji.track_overlay import TrackPalette
from tj_skeleton.io.atomic import write_text
from tj_skeleton.io.source_metadata import SourceMetadata
from tj_skeleton.output.rois import MAX_OVERLAY_SIZE
from tj_skeleton.results.naming import get_tracks_name
from tj_skeleton.results.tracks import (
    compute_tracks,
    find_movie,
    get_link_edits_path,
    load_link_edits,
    open_tracks,
    update_movie,
)
from tj_skeleton.tracking.frames import Frame, LazySequence
from tj_skeleton.tracking.link_edits import LinkEdit
from tj_skeleton.tracking.tracks import Tracks

_INDEX_FILE = "record.json"
_OPTIONAL_TABLES = {"cell_table": "cell_tracks", "edge_table": "edge_tracks"}
_NUMEROUS_KINDS = ("edge", "junction", "nucleus")  # omitted if the movie's overlay is too large


@dataclass(frozen=True)
class FrameRecord:
    frame: Frame
    origin: SourceMetadata
    summary: dict[str, Any]  # empty if the frame could not be analysed
    rois: Overlay
    shows_tracks: bool


class RecordIndex(NamedTuple):
    path: str  # of the pickled record
    saved_directory: str | None  # the results directory that has the frame's result

    def load_record(self) -> FrameRecord:
        record: FrameRecord = pickle.loads(Path(self.path).read_bytes())
        return record


def write_record(snapshot_directory: Path, record: FrameRecord, request: Request) -> None:
    data = pickle.dumps(record)
    path = snapshot_directory / hashlib.sha256(data).hexdigest()
    if not path.exists():
        path.with_suffix(".tmp").write_bytes(data)
        path.with_suffix(".tmp").rename(path)
    index = RecordIndex(str(path), _get_saved_directory(request))
    write_text(snapshot_directory / _INDEX_FILE, json.dumps(index))


def invalidate_record(snapshot_directory: Path) -> None:
    (snapshot_directory / _INDEX_FILE).unlink(missing_ok=True)


def find_record(snapshot_directory: Path, request: Request) -> RecordIndex | None:
    """Return None if the frame must be analysed, or must be saved where `request` saves."""
    if not (path := snapshot_directory / _INDEX_FILE).exists():
        return None
    index = RecordIndex(*json.loads(path.read_bytes()))
    return index if _get_saved_directory(request) in (None, index.saved_directory) else None


def _get_saved_directory(request: Request) -> str | None:
    return str(request.output_directory) if request.is_set("save") else None


@dataclass(frozen=True)
class MovieDisplay:
    """What a window shows of one state of its tracks."""

    indices: Sequence[RecordIndex]
    link_edits: Sequence[LinkEdit]
    palette: TrackPalette
    tables: dict[str, pd.DataFrame]  # by window title
    track_count: int

    def add_tracks(self, record: FrameRecord, number: int) -> Overlay:
        """Return the ROIs of `record`, between the fills of its cells and its link corrections."""
        if not record.shows_tracks:
            return record.rois
        points = [edit.point for edit in self.link_edits if edit.frame == number - 1]
        fills = self.palette.encode_cells(record.frame, number)
        markers = encode_link_markers(points, record.frame.diameter_px or 0)
        return Overlay.from_rois(fills) + record.rois + Overlay.from_rois(markers)

    def generate_overlays(self) -> Iterator[tuple[int, Overlay]]:
        """Yield each frame's number and ROIs."""
        for number, index in enumerate(self.indices, 1):
            rois = self.add_tracks(index.load_record(), number)
            if len(rois) * len(self.indices) > MAX_OVERLAY_SIZE:
                rois = rois[np.array([not name.startswith(_NUMEROUS_KINDS) for name in rois.names])]
            yield number, rois

    def write_tables(self, request: Request, reply: Reply) -> None:
        for title, table in self.tables.items():
            table.to_csv(request.directory / title, sep="\t", index=False, na_rep="NaN")
            reply.add_text("table", title)
        count = len(self.link_edits)
        corrections = f"{count} link correction{'s' * (count != 1)}"
        reply.add_text(
            "status", f"This movie has {self.track_count} cell tracks, and {corrections}."
        )


class MovieTracker:
    """Keeps the display of one window's tracks up to date.

    `run_after_saves` calls a function on the thread that saves results, once that is idle.
    """

    def __init__(self, run_after_saves: Callable[[Callable[[], None]], None]) -> None:
        self.display: MovieDisplay | None = None
        self._run_after_saves = run_after_saves
        self._lock = threading.Lock()
        self._inputs: object = None
        self._notices: Sequence[str] = ()

    def update_display(
        self, indices: Sequence[RecordIndex], request: Request, reply: Reply
    ) -> None:
        """Track the frames, unless they and their link corrections are unchanged."""
        origin, directory = indices[0].load_record().origin, request.output_directory
        saved_directory = directory if request.is_set("save") else None
        with self._lock:
            edits = load_link_edits(get_link_edits_path(directory, origin)) if directory else ()
            table_names = [name for key, name in _OPTIONAL_TABLES.items() if request.is_set(key)]
            checksums = [Path(index.path).name for index in indices]
            inputs = checksums, edits, table_names, saved_directory
            if self.display:
                self.display = replace(self.display, indices=indices)
            old_notices = self._notices

            def build_display() -> None:
                tracks, notices = _load_tracks(indices, edits, saved_directory)
                if inputs != self._inputs:
                    self.display = MovieDisplay(
                        indices,
                        edits,
                        TrackPalette(tracks),
                        _build_tables(tracks, indices, table_names),
                        tracks.cell_tracks["track_id"].nunique(),
                    )
                    reply.add_line("changed")
                self._inputs, self._notices = inputs, notices

            if saved_directory:
                self._run_after_saves(build_display)
            elif inputs != self._inputs:
                build_display()
            for notice in self._notices:
                if notice not in old_notices:
                    reply.add_notice(get_tracks_name(origin), notice)


def _load_tracks(
    indices: Sequence[RecordIndex], edits: Sequence[LinkEdit], directory: Path | None
) -> tuple[Tracks, list[str]]:
    """Return the updated tracks in `directory`, or else temporary ones, and their notices."""
    notices = []
    if directory:
        records = (index.load_record() for index in indices)
        origins = [record.origin for record in records if record.summary]
        movie = find_movie(directory, origins[0]) if len(origins) > 1 else None
        if movie and {origin.name for origin in origins} <= set(movie.frame_names.values()):
            notices = update_movie(movie)
            return open_tracks(movie.directory), notices
        notices.append(
            "The tracks were not saved, as the frames' results are not those of one movie. Save "
            "the window as a file, and run it again.",
        )
    tracks = compute_tracks(
        LazySequence(len(indices), lambda i: indices[i].load_record().frame), edits
    )
    return tracks, [*notices, *tracks.notices]


def _build_tables(
    tracks: Tracks, indices: Sequence[RecordIndex], names: Sequence[str]
) -> dict[str, pd.DataFrame]:
    """Each table has a `frame` column, by which a double-clicked row selects its time point."""
    rows = [
        {"frame": n, "time_s": None} | i.load_record().summary for n, i in enumerate(indices, 1)
    ]
    frames = pd.DataFrame(rows).drop(columns=["image", "file", "time_point"], errors="ignore")
    breaks = tracks.break_events.rename(columns={"first_frame": "frame"}).assign(kind="break")
    breaks["time_s"] = breaks["frame"].map(frames.set_index("frame")["time_s"])
    parts = [table for table in (tracks.cell_events, breaks) if len(table)]
    events = pd.concat(parts or [tracks.cell_events]).sort_values("frame", kind="stable")
    leading_columns = ["frame", "time_s", "kind"]
    return {
        "TJ Frames": frames,
        "TJ Events": events[list(dict.fromkeys([*leading_columns, *events]))],
        **{f"TJ {name.replace('_', ' ').title()}": getattr(tracks, name) for name in names},
    }
