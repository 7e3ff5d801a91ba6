"""Cell tracks and cell events from a stream of label images.

A cell that is merged with a neighbour or not segmented is carried forward: it is drawn into the
map to which the next frame is linked. Its track therefore resumes, without a false event.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from tj_skeleton.geometry.arrays import Array, LabelImage, Shape, rescale_points
from tj_skeleton.tracking.cell_events import CellEvent, EventKind, ExchangeDetector
from tj_skeleton.tracking.cell_maps import CellMap
from tj_skeleton.tracking.link_edits import LinkEdit
from tj_skeleton.tracking.link_features import HISTORY_SIZE
from tj_skeleton.tracking.link_network import link_cells
from tj_skeleton.tracking.motion import warp_cells

MAX_GAP_FRAMES = 5  # also the number of frames that are read ahead
# Below this uncertainty cells change slowly, so one that lasts one frame is a segmentation error.
_MAX_TRANSIENT_UNCERTAINTY = 0.012
_FIELD_MARGIN = 0.5  # cell diameters; a cell that vanishes there has left the field of view
_MAX_EXPOSED_FRACTION = 0.2  # of an extruded cell's outline and area that no other cell adjoins


@dataclass(frozen=True, eq=False)
class TrackedCells:
    """One frame. Both arrays are indexed by label, and 0 means none."""

    track_ids: Array
    parent_track_ids: Array
    events: list[CellEvent]  # confirmed in this frame; an exchange may have happened earlier
    uncertainty: float  # the expected number of wrong links from the previous frame, per link
    ignored_edits: list[LinkEdit]  # those of this frame with a point outside every cell

    def get_ids(self, labels: Array) -> Array:
        """Return the track ids and the parent track ids of `labels`, stacked on a new first axis.

        Both are 0 for a cell that is too thin to have a pixel in the label image.
        """
        ids = np.pad([self.track_ids, self.parent_track_ids], ((0, 0), (0, 1)))
        return ids.take(labels, axis=1, mode="clip")


@dataclass(eq=False)
class _Track:
    track_id: int = 0  # assigned when the first frame is emitted
    parent_id: int = 0
    gap_frames: int = 0  # since the cell was last segmented
    support: int = 1  # frames in which it was segmented, minus those in which it was merged
    is_fragment: bool = False  # it appeared without a mother, and was segmented only once


@dataclass(eq=False)
class _Frame:
    index: int
    cells: CellMap  # with the carried cells, whose labels follow those of the input
    input_label_count: int
    input_shape: Shape
    history: Array
    tracks: dict[int, _Track] = field(default_factory=dict)  # by label
    divisions: list[tuple[_Track, list[int]]] = field(default_factory=list)  # daughters' labels
    extrusions: list[tuple[_Track, Array]] = field(default_factory=list)  # with the last centroid
    uncertainty: float = 0
    ignored_edits: list[LinkEdit] = field(default_factory=list)


def track_cells(
    frames: Iterable[LabelImage], diameter_px: float, edits: Sequence[LinkEdit] = ()
) -> Iterator[TrackedCells]:
    """Yield the tracks of each frame, with memory that does not depend on the number of frames.

    Parameters
    ----------
    frames : (H, W) int, all of one shape
        Cells are numbered from 1 without large gaps, and 0 is no cell. The numbers of different
        frames are unrelated.
    diameter_px : float
        The typical cell diameter.
    edits
        Corrections, of which a later one overrides an earlier one.
    """
    pending: deque[_Frame] = deque()
    track_ids, detector = count(1), ExchangeDetector()
    for frame in _link_frames(frames, diameter_px, edits):
        pending.append(frame)
        if len(pending) > MAX_GAP_FRAMES:
            yield _emit_frame(pending.popleft(), track_ids, detector)
    for frame in pending:
        yield _emit_frame(frame, track_ids, detector)


def _link_frames(
    frames: Iterable[LabelImage], diameter_px: float, edits: Sequence[LinkEdit]
) -> Iterator[_Frame]:
    previous: _Frame | None = None
    sources: dict[int, _Track | None] = {}  # by the index of an edit whose frame is still to come
    for index, labels in enumerate(frames):
        cells = CellMap.from_labels(labels, diameter_px)
        frame = _Frame(
            index,
            cells,
            cells.label_count,
            labels.shape,
            np.zeros((cells.label_count, HISTORY_SIZE)),
        )
        resolved = []
        for number, edit in enumerate(edits):
            if edit.frame == index:
                source = sources.pop(number, None)
                target = cells.find_label(edit.point, labels.shape)
                if target and (source or edit.kind == "unlink"):
                    resolved.append((edit.kind, target, source))
                else:
                    frame.ignored_edits.append(edit)
        if previous:
            _extend_tracks(previous, frame, resolved, set(sources.values()))
        for label in cells.present_labels.tolist():
            frame.tracks.setdefault(label, _Track(is_fragment=index > 0))
        for number, edit in enumerate(edits):
            if edit.source_frame == index and edit.source_point and edit.kind != "unlink":
                sources[number] = frame.tracks.get(
                    cells.find_label(edit.source_point, labels.shape)
                )
        yield (previous := frame)


def _extend_tracks(
    previous: _Frame,
    frame: _Frame,
    edits: Sequence[tuple[str, int, _Track | None]],
    reserved: set[_Track | None],
) -> None:
    """Continue, divide, carry forward or end each track. One in `reserved` awaits a later edit."""
    warped, cells = warp_cells(previous.cells, frame.cells), frame.cells
    labels: dict[_Track | None, int] = {track: label for label, track in previous.tracks.items()}
    links = link_cells(
        warped,
        cells,
        previous.history,
        [(kind, target, labels.get(source, 0)) for kind, target, source in edits],
    )
    frame.uncertainty = links.uncertainty
    uncovered = np.bincount(warped.labels[cells.labels == 0], minlength=warped.label_count)
    uncovered_fractions = uncovered / warped.areas.clip(1)
    is_central = warped.find_central_cells(_FIELD_MARGIN)
    # For each carried cell: the label over which it is drawn, and its own new label.
    hosts, new_labels = np.full((2, warped.label_count), -1, np.int32)
    label_count = cells.label_count
    for label, track in previous.tracks.items():
        targets = links.successors.get(label, [])
        if len(targets) == 2 and track not in reserved:
            is_verified = any(source is track for _, _, source in edits)
            for target in targets:
                frame.tracks[target] = _Track(support=1 + is_verified * MAX_GAP_FRAMES)
            frame.divisions.append((track, targets))
        elif targets:
            frame.tracks[targets[0]] = track
            track.gap_frames, track.is_fragment = 0, False
            track.support += 1
        else:
            is_omitted = uncovered_fractions[label] > 0.5 and is_central[label]
            host = links.hosts.get(label, 0 if is_omitted else -1)
            track.support -= host > 0
            track.gap_frames += 1
            if track in reserved or (host >= 0 and track.gap_frames <= MAX_GAP_FRAMES):
                hosts[label], new_labels[label] = host, label_count
                frame.tracks[label_count] = track
                label_count += 1
            elif (
                track.gap_frames == 1
                and not track.is_fragment
                and warped.areas[label]
                and max(uncovered_fractions[label], warped.exposed_fractions[label])
                < _MAX_EXPOSED_FRACTION
            ):
                if track.support == 1 and links.uncertainty < _MAX_TRANSIENT_UNCERTAINTY:
                    track.support = 0
                else:
                    frame.extrusions.append((track, warped.centroids[label]))
    frame.history = np.pad(links.history, ((0, label_count - cells.label_count), (0, 0)))
    if label_count > cells.label_count:
        is_drawn = hosts[warped.labels] == cells.labels
        drawn = np.where(is_drawn, new_labels[warped.labels], cells.labels)
        frame.cells = replace(cells, labels=drawn, label_count=label_count)


def _emit_frame(frame: _Frame, new_ids: Iterator[int], detector: ExchangeDetector) -> TrackedCells:
    """Assign the track ids, now that the following frames have confirmed or refuted each division."""
    cells, tracks, events = frame.cells, frame.tracks, []

    def add_event(kind: EventKind, index: int, point: Array, *track_ids: int) -> None:
        y, x = rescale_points(point, cells.labels.shape, frame.input_shape).tolist()
        events.append(CellEvent(kind, index, y, x, track_ids))

    for mother, labels in frame.divisions:
        weaker, stronger = sorted(
            (tracks[label] for label in labels), key=lambda each: each.support
        )
        if weaker.support <= 0:  # the mother was split by a false border
            stronger.track_id, stronger.parent_id = mother.track_id, mother.parent_id
        else:
            for label in labels:
                tracks[label].track_id, tracks[label].parent_id = next(new_ids), mother.track_id
            centre, daughter_ids = (
                cells.centroids[labels].mean(axis=0),
                sorted([weaker.track_id, stronger.track_id]),
            )
            add_event("division", frame.index, centre, mother.track_id, *daughter_ids)
    for track, centroid in frame.extrusions:
        add_event("extrusion", frame.index, centroid, track.track_id)
    ids = np.zeros((2, cells.label_count), np.int64)
    for label, track in sorted(tracks.items()):
        track.track_id = track.track_id or next(new_ids)
        ids[:, label] = track.track_id, track.parent_id
    contacts = cells.contacts
    first, second = ids[0, contacts.rows], ids[0, contacts.columns]
    is_pair = (first > 0) & (first < second)
    pairs = zip(first[is_pair].tolist(), second[is_pair].tolist(), strict=True)
    lengths = dict(zip(pairs, (contacts.values[is_pair] / cells.diameter_px).tolist(), strict=True))
    for index, track_ids in detector.find_exchanges(frame.index, lengths):
        members = np.flatnonzero(np.isin(ids[0], track_ids))
        if members.max() < frame.input_label_count:  # a carried cell's borders are not observed
            add_event("exchange", index, cells.centroids[members].mean(axis=0), *track_ids)
    ids = ids[:, : frame.input_label_count]
    return TrackedCells(ids[0], ids[1], events, frame.uncertainty, frame.ignored_edits)
