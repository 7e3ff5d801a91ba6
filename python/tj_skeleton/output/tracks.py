"""Tracking a movie into a directory of tables and a label movie, a few frames at a time."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tj_skeleton.io.tables import write_measures, write_rows
from tj_skeleton.measures.tables import Table
from tj_skeleton.output.tiff import write_label_movie
from tj_skeleton.tracking.border_tracks import BorderTracker
from tj_skeleton.tracking.cell_tracker import TrackedCells
from tj_skeleton.tracking.columns import TRACK_COLUMNS, get_track_column_names
from tj_skeleton.tracking.frames import Frame
from tj_skeleton.tracking.link_edits import LinkEdit
from tj_skeleton.tracking.movie_tracker import generate_table_parts, link_frames, list_warnings
from tj_skeleton.tracking.spool import Spool
from tj_skeleton.tracking.tracks import TRACKED_LABELS_FILE


def write_tracks(
    directory: Path, frames: Sequence[Frame], link_edits: Sequence[LinkEdit] = ()
) -> list[str]:
    """Track `frames`, write the files into the empty `directory`, and return any warnings."""
    borders = BorderTracker(frames)
    frames, cells = borders.corrected_frames, Spool[TrackedCells]()
    linked = cells.record_items(link_frames(frames, link_edits))
    _write_tables(directory, generate_table_parts(borders, linked))
    write_label_movie(
        directory / TRACKED_LABELS_FILE,
        (own.track_ids.take(frame.labels) for frame, own in zip(frames, cells, strict=True)),
        (len(frames), *frames[-1].labels.shape),
        max(int(tracked.track_ids.max()) for tracked in cells),
        frames[-1].pixel_size_um,
        (frames[-1].time_s or 0) / max(1, len(frames) - 1),
    )
    return list_warnings(borders, cells)


def _write_tables(directory: Path, parts: Iterable[tuple[str, Table]]) -> None:
    """Each table has its declared columns, followed by the other columns of its first part."""
    headers: dict[str, list[str]] = {}
    for name, rows in parts:
        path, is_started = directory / f"{name}.csv", name in headers
        header = headers.setdefault(name, [*dict.fromkeys([*get_track_column_names(name), *rows])])
        missing = np.full(len(next(iter(rows.values()))), np.nan)
        write_measures(
            path, {column: rows.get(column, missing) for column in header}, append=is_started
        )
    for name in TRACK_COLUMNS.keys() - headers.keys():
        write_rows(directory / f"{name}.csv", [], get_track_column_names(name))
