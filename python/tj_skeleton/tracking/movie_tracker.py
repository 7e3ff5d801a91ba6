"""The pass over a movie that links its cells and builds the rows of each table."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tj_skeleton.measures.tables import Table
from tj_skeleton.tracking.border_tracks import BorderTracker, replace_zero_with_nan
from tj_skeleton.tracking.cell_events import CellEvent
from tj_skeleton.tracking.cell_tracker import TrackedCells, track_cells
from tj_skeleton.tracking.frames import Frame
from tj_skeleton.tracking.link_edits import LinkEdit

_MAX_UNCERTAINTY = 0.05  # expected wrong links per link
_MAX_LISTED_FRAMES = 10


def link_frames(frames: Sequence[Frame], edits: Sequence[LinkEdit]) -> Iterator[TrackedCells]:
    """Yield the cell tracks of each frame."""
    diameter_px = next(filter(None, (frame.diameter_px for frame in frames)), 1.0)
    return track_cells((frame.labels for frame in frames), diameter_px, edits)


def generate_table_parts(
    borders: BorderTracker, cells: Iterable[TrackedCells]
) -> Iterator[tuple[str, Table]]:
    """Yield (name in `TRACK_COLUMNS`, rows). A table's rows span several parts, in order."""
    frames, times_s = borders.corrected_frames, []
    for index, (frame, tracked) in enumerate(zip(frames, cells, strict=True)):
        times_s.append(frame.time_s)
        if frame.cells:
            yield "cell_tracks", _build_cell_rows(index, frame, tracked)
        if tracked.events:
            yield "cell_events", _build_event_rows(tracked.events, times_s, frame)
        yield from borders.generate_edge_parts(index, frame, tracked)
    yield from borders.generate_event_parts()


def _build_cell_rows(index: int, frame: Frame, tracked: TrackedCells) -> Table:
    measures = dict(frame.cells)
    ids = measures.pop("id").astype(int)
    is_corrected = measures.pop("corrected", 0 * ids) > 0
    track_ids, parent_ids = replace_zero_with_nan(tracked.get_ids(ids))
    return measures | {
        "frame": np.full(len(ids), index + 1),
        "time_s": np.full(len(ids), frame.time_s, float),
        "cell_id": replace_zero_with_nan(ids * ~is_corrected),
        "corrected": is_corrected,
        "track_id": track_ids,
        "parent_track_id": parent_ids,
    }


def _build_event_rows(
    events: Sequence[CellEvent], times_s: list[float | None], frame: Frame
) -> Table:
    points = np.array([(event.y_px, event.x_px) for event in events])
    points_um = points * (frame.pixel_size_um or np.nan)
    track_ids = np.array([(*event.track_ids, 0, 0, 0)[:4] for event in events])
    return {
        "frame": np.array([event.frame + 1 for event in events]),
        "time_s": np.array([times_s[event.frame] for event in events], float),
        "kind": np.array([event.kind for event in events]),
        **dict(zip(("y_px", "x_px", "y_um", "x_um"), (*points.T, *points_um.T), strict=True)),
        **{
            f"track_{letter}": replace_zero_with_nan(ids)
            for letter, ids in zip("abcd", track_ids.T, strict=True)
        },
    }


def list_warnings(borders: BorderTracker, cells: Sequence[TrackedCells]) -> list[str]:
    """Return warnings about uncertain links, ignored link edits, and corrections by time."""
    warnings = {
        "Many links to the previous frame are uncertain in frames {}. Check the tracks there: the "
        "cells may move too far between frames, or be poorly traced.": [
            index for index, tracked in enumerate(cells) if tracked.uncertainty > _MAX_UNCERTAINTY
        ],
        "Link corrections in frames {} were ignored, since their points lie in no whole cell.": [
            index for index, tracked in enumerate(cells) if tracked.ignored_edits
        ],
        "In frames {}, the tracks restore or remove borders by comparison with other frames (column "
        "`corrected`). The frames' own results are unchanged.": borders.retraced_frames,
        "In frames {}, the break events differ from the frames' own breaks (column `regraded` of "
        "edge_tracks.csv).": borders.regraded_frames,
    }
    return [text.format(format_frames(indices)) for text, indices in warnings.items() if indices]


def format_frames(indices: Sequence[int]) -> str:
    """List the frames with the 0-based `indices` by their numbers, abbreviating a long list."""
    listed = ", ".join(str(index + 1) for index in indices[:_MAX_LISTED_FRAMES])
    extra_count = len(indices) - _MAX_LISTED_FRAMES
    return f"{listed} and {extra_count} more" if extra_count > 0 else listed
