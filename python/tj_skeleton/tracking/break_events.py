"""Break events: the broken points of all frames, connected in space and time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tj_skeleton.geometry.arrays import Array, Indices, compute_norms, divide_or_nan
from tj_skeleton.geometry.labels import find_components
from tj_skeleton.grading.grades import MIN_BREAK_LENGTH
from tj_skeleton.measures.columns import format_channel_prefix
from tj_skeleton.measures.tables import Table, select_rows
from tj_skeleton.tracking.border_points import BorderPoints
from tj_skeleton.tracking.border_states import BorderStates, take_or_default
from tj_skeleton.tracking.point_matching import build_tree

CONTEXT_FRAME_COUNT = 20  # before and after each event, in `break_tracks`
_MAX_SEPARATION = 0.2  # cell diameters between broken points of one event, or two border widths


@dataclass(frozen=True, eq=False)
class FrameBreaks:
    """The broken points of one frame that belong to events."""

    point_indices: Indices
    event_ids: Indices  # from 1


def find_break_events(states: Iterable[BorderStates]) -> dict[int, FrameBreaks]:
    """Group the broken points of `states`, which run backwards in time, by frame index.

    An event must reach the detection limit for breaks in at least one frame.
    """
    frames: list[tuple[int, Indices, Indices]] = []  # the broken points, and the cluster of each
    links, is_detectable = [np.empty((0, 2), int)], [np.empty(0, bool)]
    later, cluster_count = None, 0
    for state in states:
        points, indices = state.points, np.flatnonzero(state.is_broken)
        radius_px = max(_MAX_SEPARATION * points.diameter_px, MIN_BREAK_LENGTH * points.width_px)
        pairs = build_tree(points.paths.points[indices]).query_pairs(
            radius_px, output_type="ndarray"
        )
        roots, clusters = np.unique(find_components(len(indices), pairs), return_inverse=True)
        lengths, own_lengths = _sum_lengths(points, indices, clusters)
        is_detectable.append((own_lengths > 0) | (lengths >= MIN_BREAK_LENGTH * points.width_px))
        clusters, cluster_count = clusters + cluster_count, cluster_count + len(roots)
        if later:
            later_tree = build_tree(later.paths.points[frames[-1][1]])
            near = build_tree(later.moved[indices]).sparse_distance_matrix(
                later_tree, radius_px, output_type="ndarray"
            )
            links.append(np.column_stack([clusters[near["i"]], frames[-1][2][near["j"]]]))
        frames.append((points.frame_index, indices, clusters))
        later = points
    # Reversed, the lowest cluster of each event is one of its first frame.
    events = find_components(cluster_count, cluster_count - 1 - np.vstack(links))[::-1]
    is_event = np.bincount(events, np.concatenate(is_detectable), cluster_count) > 0
    ids = (np.cumsum(is_event) * is_event)[events]
    return {
        index: FrameBreaks(indices[ids[clusters] > 0], ids[clusters][ids[clusters] > 0])
        for index, indices, clusters in frames
    }


def _sum_lengths(points: BorderPoints, indices: Indices, groups: Indices) -> list[Array]:
    """Return the graded length of each group of `indices`, and the part in the frame's own breaks."""
    return [
        np.bincount(groups, lengths[indices] * points.is_graded[indices])
        for lengths in (points.lengths, points.break_lengths)
    ]


def measure_break_events(
    states: Sequence[BorderStates], breaks: dict[int, FrameBreaks]
) -> tuple[Table, Table]:
    """Return a row for each event, and a row for each event and frame, in order of event.

    Positions are `y` and `x`, and lengths `length`, in pixels. `_point` is an index into the
    frame's border points. Without events, both tables have no columns.
    """
    if not any(len(own.event_ids) for own in breaks.values()):
        return {}, {}
    parts: list[Table] = []
    # Forwards, each event's site is its open part, or follows the border on after it has closed.
    ids, sites, ages = np.zeros((3, 0), int)
    onsets: dict[int, tuple[Indices, Indices]] = {}
    for position, state in enumerate(states):
        points = state.points
        rows = _measure_open_breaks(points, breaks[points.frame_index])
        sites = take_or_default(points.following, sites, -1)
        is_new = ~np.isin(rows["event_id"], ids)
        onsets[position] = rows["event_id"][is_new], rows["_point"][is_new]
        is_kept = ~np.isin(ids, rows["event_id"]) & (ages < CONTEXT_FRAME_COUNT) & (sites >= 0)
        parts += [rows, _measure_sites(points, ids[is_kept], sites[is_kept])]
        ids, sites = (
            np.append(ids[is_kept], rows["event_id"]),
            np.append(sites[is_kept], rows["_point"]),
        )
        ages = np.append(ages[is_kept] + 1, 0 * rows["_point"])
    ids, sites, ages = np.zeros((3, 0), int)
    for position in reversed(range(len(states))):
        if len(ids) or len(onsets[position][0]):
            points = states[position].points
            parts.append(_measure_sites(points, ids, sites))
            ids, sites = map(np.append, (ids, sites), onsets[position])
            ages = np.append(ages + 1, 0 * onsets[position][0])
            sites = points.previous[sites]
            is_kept = (ages < CONTEXT_FRAME_COUNT) & (sites >= 0)
            ids, sites, ages = ids[is_kept], sites[is_kept], ages[is_kept]
    rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = np.lexsort((rows["frame"], rows["event_id"]))
    return _summarize_events({name: values[order] for name, values in rows.items()})


def _measure_sites(points: BorderPoints, event_ids: Indices, sites: Indices) -> Table:
    """Return the rows of events that are not open, at the point indices `sites`."""
    y, x = points.paths.points[sites].T
    rows = {
        "event_id": event_ids,
        "frame": np.full(len(sites), points.frame_index + 1),
        "time_s": np.full(len(sites), points.time_s),
        "y": y,
        "x": x,
        "length": np.where(points.is_graded[sites], 0.0, np.nan),
        "regraded": np.zeros(len(sites), bool),
        "_point": sites,
    }
    for channel, values in points.intensities.items():
        prefix = format_channel_prefix(channel)
        rows[f"{prefix}site_intensity"] = values[sites]
        rows[f"{prefix}relative_intensity"] = divide_or_nan(
            values[sites], max(np.median(values), 0)
        )
    return rows


def _measure_open_breaks(points: BorderPoints, breaks: FrameBreaks) -> Table:
    ids, groups = np.unique(breaks.event_ids, return_inverse=True)
    indices = breaks.point_indices
    positions = points.paths.points[indices]
    centres = np.column_stack(
        [np.bincount(groups, axis) / np.bincount(groups) for axis in positions.T]
    )
    order = np.argsort(compute_norms(positions - centres[groups]))
    sites = indices[order[np.unique(groups[order], return_index=True)[1]]]
    lengths, own_lengths = _sum_lengths(points, indices, groups)
    # The frame's own length is reported unless it has missed most of the break.
    is_regraded = own_lengths < lengths / 2
    lengths = np.where(is_regraded, lengths, own_lengths)
    return _measure_sites(points, ids, sites) | {
        "length": np.where(lengths > 0, lengths, np.nan),
        "regraded": is_regraded,
    }


def _summarize_events(rows: Table) -> tuple[Table, Table]:
    """Return the event table, and `rows` aligned on the onsets and divided by their baselines."""
    events, row_indices = rows["event_id"] - 1, np.arange(len(rows["frame"]))
    starts = np.flatnonzero(np.diff(events, prepend=-1))
    is_open, is_intact = rows["length"] > 0, rows["length"] == 0
    first = np.minimum.reduceat(np.where(is_open, row_indices, len(events)), starts)
    last = np.maximum.reduceat(row_indices * is_open, starts)
    is_baseline = is_intact & (row_indices < first[events])
    is_closed = np.bincount(events, is_intact & (row_indices > last[events])) > 0
    times = rows["time_s"]
    table = select_rows(rows, np.isin(row_indices, first))
    table = {name: table[name] for name in ("x", "y", "_point")} | {
        "id": table["event_id"],
        "first_frame": table["frame"],
        "last_frame": rows["frame"][last],
        "onset_s": times[first],
        "duration_s": times[last + is_closed] - times[first],
        "max_length": np.fmax.reduceat(rows["length"], starts),
        "opened": np.bincount(events, is_baseline) > 0,
        "closed": is_closed,
        "regraded_frame_count": np.bincount(events, rows["regraded"]),
    }
    aligned = {
        "frames_from_onset": rows["frame"] - rows["frame"][first][events],
        "time_from_onset_s": times - times[first][events],
    }
    for name in (name for name in rows if name.endswith("_relative_intensity")):
        sums = np.bincount(events, np.where(is_baseline, rows[name], 0))
        baselines: Array = divide_or_nan(sums, np.bincount(events, is_baseline))
        aligned[name] = divide_or_nan(rows[name], baselines.clip(0)[events])
    return table, rows | aligned
