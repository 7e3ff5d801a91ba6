"""Scores of cell tracks against a known lineage, for the tests and the benchmarks."""

from itertools import pairwise, takewhile
from statistics import harmonic_mean

import numpy as np

from tj_skeleton.simulation.movies import simulate_segmentation
from tj_skeleton.tracking.cell_tracker import track_cells

EVENT_KINDS = ("division", "extrusion", "exchange")
CLEAR_BORDER_LENGTH = 0.2  # cell diameters


def list_links(frames, parents):
    """Return the edges ((frame, label), (frame, label)) of a lineage, including those over gaps.

    Each of `frames` maps label -> track, and `parents` maps daughter track -> mother track.
    """
    last_nodes, links = {}, set()
    for index, tracks in enumerate(frames):
        for label, track in tracks.items():
            if source := last_nodes.get(track) or last_nodes.get(parents.get(track)):
                links.add((source, (index, label)))
        last_nodes |= {track: (index, label) for label, track in tracks.items()}
    return links


def match_labels(segments, truth):
    """Return each non-zero label of `segments` -> the label of `truth` that it overlaps most."""
    keys, counts = np.unique(segments.astype(np.int64) << 32 | truth, return_counts=True)
    return dict(divmod(key, 2**32) for key in keys[counts.argsort()].tolist() if key >> 32)


def list_tracked_links(tracked):
    frames = [{n: track for n, track in enumerate(each.track_ids) if track} for each in tracked]
    parents = {}
    for each in tracked:
        parents |= dict(zip(each.track_ids, each.parent_track_ids, strict=True))
    return list_links(frames, parents)


def compute_f1(true_count, recalled_count, found_count, correct_count):
    return harmonic_mean([recalled_count / true_count, correct_count / found_count])


def list_true_events(movie, visible):
    """Return kind -> (frame, cells) -> whether the event must be found.

    `visible` has each frame's segmented cells. An event is optional if one of its cells is not
    segmented, and an exchange also if its old or new border never reaches `CLEAR_BORDER_LENGTH`.
    """
    events, lengths = {kind: {} for kind in EVENT_KINDS}, movie.border_lengths_px
    for index, (before, after) in enumerate(pairwise(visible), 1):
        for cell in before - after:
            daughters = frozenset(key for key, mother in movie.parents.items() if mother == cell)
            if daughters & after:
                events["division"][index, daughters] = daughters <= after
            if cell in movie.extruded and cell not in movie.labels[index]:
                neighbours = {sum(pair) - cell for pair in lengths[index - 1] if cell in pair}
                events["extrusion"][index, frozenset([cell])] = neighbours <= before & after

    def is_clear(pair, cells, indices):
        frames = takewhile(lambda n: pair in lengths[n] and cells <= visible[n], indices)
        return any(lengths[n][pair] > CLEAR_BORDER_LENGTH * movie.diameter_px for n in frames)

    for index, separated, joined in movie.exchanges:
        cells = frozenset(separated + joined)
        is_required = is_clear(separated, cells, reversed(range(index)))
        first = next(n for n in range(index, len(visible)) if joined in lengths[n])
        is_required &= is_clear(joined, cells, range(first, len(visible)))
        events["exchange"][index, cells] = is_required
    return events


def score_movie(movie, segments=None, error_rate=0):
    """Track `segments`, by default a simulated segmentation of `movie`.

    Returns the arguments of `compute_f1` for the links between successive frames, and for each kind
    of event. An event matches one of the same cells within two frames.
    """
    if segments is None:
        rng = np.random.default_rng(0)
        segments = [simulate_segmentation(rng, labels, error_rate) for labels in movie.labels]
    tracked = list(track_cells(segments, movie.diameter_px))
    truth = list(map(match_labels, segments, movie.labels))
    # Links are compared as pairs of true cells, so either part of a split cell can continue it.
    true_links, links = (
        {(n, truth[m][a], truth[n][b]) for (m, a), (n, b) in each if n - m == 1}
        for each in (list_links(truth, movie.parents), list_tracked_links(tracked))
    )
    identities, found = [{}], {kind: [] for kind in EVENT_KINDS}  # track -> its latest true cell
    for each, cells in zip(tracked, truth, strict=True):
        identities.append(identities[-1] | {each.track_ids[n]: cell for n, cell in cells.items()})
        for event in each.events:
            ids = event.track_ids[1:] if event.kind == "division" else event.track_ids
            found[event.kind].append((event.frame, frozenset(map(identities[-1].get, ids))))

    def count_matches(events, others):
        return sum(any(a == b and abs(m - n) <= 2 for m, a in others) for n, b in events)

    shared_count = len(true_links & links)
    counts = {"link": (len(true_links), shared_count, len(links), shared_count)}
    for kind, events in list_true_events(movie, [set(each.values()) for each in truth]).items():
        required = [event for event, is_required in events.items() if is_required]
        recalled_count = count_matches(required, found[kind])
        correct_count = count_matches(found[kind], events)
        counts[kind] = len(required), recalled_count, len(found[kind]), correct_count
    return counts
