"""Border tracks and break events: the passes over a movie's borders, and their tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Indices,
    compute_norms,
    sample_nearest,
    to_finite_float32,
)
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.grading.ridge_profiles import CYTOPLASM_OFFSET
from tj_skeleton.measures.columns import format_channel_prefix
from tj_skeleton.measures.tables import Table
from tj_skeleton.tracing.subpixel import sample_profiles
from tj_skeleton.tracking.border_corrections import correct_frames, group_points
from tj_skeleton.tracking.border_points import BorderPoints, match_border_points
from tj_skeleton.tracking.border_states import BorderStates, infer_border_states, take_or_default
from tj_skeleton.tracking.break_events import find_break_events, measure_break_events
from tj_skeleton.tracking.cell_tracker import TrackedCells
from tj_skeleton.tracking.frames import Frame, FrameBorders, LazySequence
from tj_skeleton.tracking.point_matching import match_groups
from tj_skeleton.tracking.spool import Spool

_SIDE_OFFSETS_PX = (1.5, 3)  # from a border to the pixels that identify a corrected cell


@dataclass(frozen=True, eq=False)
class _TrackedEdges:
    """One frame's E edges, after the corrections."""

    points: BorderPoints
    groups: Indices  # (N,) the edge of each point, or -1
    cell_tracks: Array  # (E, 2), with 0 for a region that is not a whole cell
    track_ids: list[int]


class BorderTracker:
    """Compares the borders of all frames on construction.

    Link the cells of `corrected_frames`, and then call `generate_edge_parts` for each frame in
    order, and `generate_event_parts` once.
    """

    def __init__(self, frames: Sequence[Frame]) -> None:
        states = Spool(infer_border_states(match_border_points(frames)))
        self._breaks = find_break_events(states)
        states.reverse()
        positions = {index: position for position, index in enumerate(sorted(self._breaks))}
        # By frame index; only a frame that has edges can be read.
        self._states = LazySequence(len(frames), lambda index: states[positions[index]])
        self.corrected_frames = correct_frames(frames, self._states)
        self._events, self._event_rows = measure_break_events(states, self._breaks)
        # The edge track and the two cell tracks at each event's onset.
        self._event_tracks = np.zeros((len(self._events.get("id", ())), 3))
        self._previous: _TrackedEdges | None = None
        self._ids_by_pair: dict[tuple[int, int], int] = {}
        self._new_ids = count(1)
        self._pixel_size_um: tuple[float, float] = (np.nan, np.nan)
        # The indices of the frames whose own results differ from the tracks.
        self.retraced_frames: list[int] = []
        self.regraded_frames: list[int] = []

    def generate_edge_parts(
        self, index: int, frame: Frame, cells: TrackedCells
    ) -> Iterator[tuple[str, Table]]:
        """Yield rows of `edge_tracks` and `corrected_edges` for one of `corrected_frames`."""
        if not (frame.has_edges and frame.borders):
            return
        states: BorderStates = self._states[index]
        points, borders, breaks = states.points, frame.borders, self._breaks[index]
        self._pixel_size_um = frame.pixel_size_um or self._pixel_size_um
        groups, is_corrected = group_points(states, borders.graph)
        group_ids, first_points = np.unique(groups, return_index=True)
        edge_indices = np.where(
            is_corrected, -1, points.paths.path_indices[first_points[group_ids >= 0]]
        )
        rows = {
            name: take_or_default(own, edge_indices, np.nan) for name, own in borders.edges.items()
        }
        corrected_indices = np.flatnonzero(is_corrected)
        paths = Paths.from_lines(
            [_order_points(points.paths.points[groups == own]) for own in corrected_indices]
        )
        if len(paths):
            lengths = np.bincount(groups + 1, points.lengths)[1:][is_corrected]
            measures = _measure_paths(paths, borders, points.diameter_px) | {"length": lengths}
            for name, values in self._convert_units(measures).items():
                rows[name][is_corrected] = values

        labels = np.nan_to_num(np.column_stack([rows["cell_a"], rows["cell_b"]])).astype(int)
        if states.is_corrected.any():
            labels = _find_adjacent_cells(frame, points, groups, labels, is_corrected)
        cell_tracks = cells.get_ids(labels)[0]
        track_ids = np.array(self._assign_track_ids(points, groups, cell_tracks, cells))
        event_ids, is_graded = np.zeros(len(track_ids)), points.is_graded[breaks.point_indices]
        event_ids[groups[breaks.point_indices[is_graded]]] = breaks.event_ids[is_graded]
        has_own_break = np.bincount(groups + 1, points.break_lengths)[1:] > 0
        is_regraded = has_own_break != (event_ids > 0)
        self.retraced_frames += [index] * bool(states.is_corrected.any())
        self.regraded_frames += [index] * bool(is_regraded.any())
        if len(self._event_tracks):
            is_onset = self._events["first_frame"] == index + 1
            onset_groups = groups[self._events["_point"][is_onset]]
            self._event_tracks[is_onset] = np.column_stack([track_ids, cell_tracks])[onset_groups]
        yield "edge_tracks", {
            "frame": np.full(len(track_ids), index + 1),
            "time_s": np.full(len(track_ids), points.time_s),
            "edge_id": rows.pop("id"),
            "track_id": track_ids,
            "cell_track_a": replace_zero_with_nan(cell_tracks[:, 0]),
            "cell_track_b": replace_zero_with_nan(cell_tracks[:, 1]),
            "corrected": is_corrected,
            "break_event_id": replace_zero_with_nan(event_ids),
            "regraded": is_regraded,
            **rows,
        }  # fmt: skip
        if len(paths):
            y, x = paths.points.T
            ids = paths.repeat_per_point(track_ids[is_corrected])
            vertices = {"frame": np.full(len(ids), index + 1), "track_id": ids, "x": x, "y": y}
            yield "corrected_edges", self._convert_units(vertices)

    def generate_event_parts(self) -> Iterator[tuple[str, Table]]:
        """Yield the rows of `break_events` and `break_tracks`."""
        if len(self._event_tracks):
            names = ("edge_track_id", "cell_track_a", "cell_track_b")
            tracks = dict(zip(names, replace_zero_with_nan(self._event_tracks.T), strict=True))
            yield "break_events", self._convert_units(self._events | tracks)
            yield "break_tracks", self._convert_units(self._event_rows)

    def _convert_units(self, table: Table) -> Table:
        """Replace each position and length by two columns, and drop the private columns."""
        height_um, width_um = self._pixel_size_um
        scales = {"x": width_um, "y": height_um, "length": width_um, "max_length": width_um}
        columns: Table = {}
        for name, values in table.items():
            if name in scales:
                columns |= {f"{name}_px": values, f"{name}_um": values * scales[name]}
            elif not name.startswith("_"):
                columns[name] = values
        return columns

    def _assign_track_ids(
        self, points: BorderPoints, groups: Indices, cell_tracks: Array, cells: TrackedCells
    ) -> list[int]:
        """Continue the track between the same two cells, or else the one at the same position.

        The second case is that of a partial cell, and of a daughter that inherits a border.
        """
        pairs = [(first, second) for first, second in np.sort(cell_tracks).tolist()]
        ids = [self._ids_by_pair.pop(pair, 0) for pair in pairs]
        if before := self._previous:
            moved = before.points.paths.with_points(points.moved)
            previous = np.where(np.equal(ids, 0)[groups], points.previous, -1)
            matches = match_groups(points.paths, groups, moved, before.groups, previous)
            parents = dict(
                zip(cells.track_ids.tolist(), cells.parent_track_ids.tolist(), strict=True)
            )
            used_ids = set(ids)
            for edge in np.flatnonzero(matches >= 0).tolist():
                earlier, track_id = (
                    before.cell_tracks[matches[edge]].tolist(),
                    before.track_ids[matches[edge]],
                )
                unrelated = [
                    cell
                    for cell in pairs[edge]
                    if cell and {cell, parents[cell] or cell}.isdisjoint(earlier)
                ]
                if len(unrelated) <= earlier.count(0) and track_id not in used_ids:
                    ids[edge] = track_id
        ids = [track_id or next(self._new_ids) for track_id in ids]
        # Two cells that lose contact resume their border's track if they meet again.
        present, used_ids = set(cells.track_ids.tolist()), set(ids)
        self._ids_by_pair = {
            pair: track_id
            for pair, track_id in self._ids_by_pair.items()
            if present.issuperset(pair) and track_id not in used_ids
        }
        self._ids_by_pair |= {
            pair: own for pair, own in zip(pairs[::-1], ids[::-1], strict=True) if pair[0]
        }
        self._previous = _TrackedEdges(points, groups, cell_tracks, ids)
        return ids


def replace_zero_with_nan(ids: Array) -> Array:
    return np.where(ids > 0, ids, np.nan)


def _order_points(points: Array) -> Array:
    """Return the points of an edge, which may be joined from several, from one end to the other."""
    end = points[compute_norms(points - points.mean(axis=0)).argmax()]
    ordered: Array = points[np.argsort(compute_norms(points - end))]
    return np.resize(ordered, (max(len(points), 2), 2))


def _measure_paths(paths: Paths, borders: FrameBorders, diameter_px: float) -> Table:
    """Return the position and the intensities of corrected edges, as the edge table defines them."""
    measures = dict(zip("yx", paths.midpoints.T, strict=True))
    offsets = CYTOPLASM_OFFSET * diameter_px * np.array([0, 1, -1])
    for channel in (borders.channel, *borders.measured_channels):
        profiles = sample_profiles(to_finite_float32(borders.read_image(channel)), paths, offsets)
        border, left, right = (paths.sum_per_path(own) / paths.counts for own in profiles.T)
        if channel == borders.channel:
            measures |= {"intensity": border, "cytoplasm_intensity": (left + right) / 2}
        else:
            measures[f"{format_channel_prefix(channel)}intensity"] = border - (left + right) / 2
    return measures


def _find_adjacent_cells(
    frame: Frame, points: BorderPoints, groups: Indices, labels: Array, is_corrected: Array
) -> Array:
    """Return the (E, 2) `labels` beside each edge, read from the image where they have changed."""
    order = np.argsort(groups, kind="stable")[np.count_nonzero(groups < 0) :]
    counts = np.bincount(groups[order])
    middles = order[np.cumsum(counts) - 1 - counts // 2]
    offsets = points.paths.normals[middles, None] * np.array([[1], [-1]])
    near, far = (
        sample_nearest(
            frame.labels, (points.paths.points[middles, None] + step * offsets).reshape(-1, 2)
        )
        for step in _SIDE_OFFSETS_PX
    )
    sampled = np.where(near > 0, near, far).reshape(-1, 2)
    ids = frame.cells["id"]
    is_new = np.isin(sampled, ids[frame.cells.get("corrected", 0 * ids) > 0])
    return np.where(np.isin(labels, ids), labels, sampled * (is_new | is_corrected[:, None]))
