"""What ImageJ displays of a session, and the reply that updates it."""

from collections.abc import Mapping
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from tj_skeleton.fiji.server.movie import FrameRecord, MovieDisplay
from tj_skeleton.fiji.server.overlay import (
    Overlay,
    WindowOverlay,
    encode_edit_markers,
    encode_review_box,
)
from tj_skeleton.fiji.server.preview import Preview, update_preview
from tj_skeleton.fiji.server.protocol import TABLES, VIEWS, Reply, Request
from tj_skeleton.fiji.server.review import GAP_KINDS, Finding, Review
from tj_skeleton.fiji.server.session import Session
from tj_skeleton.fiji.server.snapshot import Snapshot
from tj_skeleton.geometry.arrays import Shape
from tj_skeleton.io.tables import write_measures
from tj_skeleton.output.palette import COLOURS
from tj_skeleton.output.preview import format_border_loss
from tj_skeleton.output.rois import encode_result_rois
from tj_skeleton.pipeline.stage_cache import StageCache
from tj_skeleton.result import InMemoryResult
from tj_skeleton.tracing.edits import Edit, Edits
from tj_skeleton.tracking.frames import Frame

SUMMARY_TABLE = "TJ Summary"
_BOX_MARGIN, _ZOOM_MARGIN = 0.15, 1.2  # cell diameters around a finding under review


class DisplayState:
    """One frame's overlay, summary row and tables, with the display options of `request`."""

    def __init__(self, session: Session, snapshot: Snapshot, request: Request) -> None:
        self.session, self.snapshot = session, snapshot
        self._kinds = VIEWS[request.get_choice("show", VIEWS)]
        self._colour_by = None if (colour := request.get_text("colour")) == "grade" else colour
        self._table_names = [name for key, name in TABLES.items() if request.is_set(key)]
        self._is_tracked = request.is_set("tracked") and snapshot.position is not None
        self._exact: tuple[InMemoryResult, Overlay] | None = None
        self._overlays_by_kind = StageCache()
        self._shown: Preview | None = None
        self._review: Review | None = None
        self._shown_measures: object = None
        self._shown_notices: set[str] = set()
        self._shown_quality: str | None = None

    def encode_result(self, result: InMemoryResult) -> Overlay:
        """Return the ROIs of `result`. Those of the last one are cached."""
        if not (exact := self._exact) or exact[0].measures is not result.measures:
            if self._colour_by:
                rois = encode_result_rois(result, self._kinds, colour_by=self._colour_by)
                overlay = Overlay.from_rois(rois)
            else:
                parts = (self._encode_kind(result, kind) for kind in COLOURS if kind in self._kinds)
                overlay = sum(parts, Overlay.from_rois([]))
            exact = self._exact = result, overlay
        return exact[1]

    def _encode_kind(self, result: InMemoryResult, kind: str) -> Overlay:
        """Most corrections leave the edges and junctions, which are most of the ROIs, unchanged."""
        shapes = result.get_shapes(kind)
        return self._overlays_by_kind.get_or_compute(
            kind,
            (shapes.points.tobytes(), shapes.counts.tobytes()),
            lambda: Overlay.from_rois(encode_result_rois(result, [kind])),
        )

    def list_unreviewed(self, scope: str) -> list[Finding]:
        session = self.session
        result = session.last_result if session.is_large else session.compute_result()
        if not self._review or self._review.result is not result:
            self._review = Review(result, session.inference.prediction)
        return self._review.list_unreviewed(session.edits, scope)

    def build_record(self) -> FrameRecord:
        """Return the current record of a frame, and queue its new notices in the session."""
        result = self.session.compute_result()
        self.session.notices += self._list_new_notices(result)
        return self._create_record(result, self.encode_result(result) + self._encode_markers())

    def write_update(
        self,
        window: WindowOverlay,
        movie: MovieDisplay | None,
        request: Request,
        reply: Reply,
        finding: Finding | None = None,
    ) -> None:
        """Add the session's current state to `reply`, with `finding` marked as under review.

        If a large image needs a replay, the reply is "pending", and holds a preview.
        `movie` has the colours of the cells, and for a request with `all_frames` the other frames.
        """
        session, command = self.session, request.values["command"]
        is_deferred = session.is_large and command != "run"
        result = session.get_current_result() if is_deferred else session.compute_result()
        if result or not self._shown:
            self._shown = self._create_preview(result or session.last_result)
        if not result:
            self._shown = update_preview(self._shown, session, self._kinds)
        rois = self._shown.rois
        diameter_px, markers = self._diameter_px, self._encode_markers()
        if finding:
            box = np.reshape(finding.box, (2, 2))
            markers += Overlay.from_rois(
                encode_review_box(box + _BOX_MARGIN * diameter_px * np.array([[-1], [1]]))
            )
            if finding.kind in GAP_KINDS:  # these ROIs would hide the stain under review
                point = np.array([finding.y, finding.x])
                is_outside = (point < rois.boxes[:, 0]) | (rois.boxes[:, 1] < point)
                rois = rois[is_outside[:, 0] | is_outside[:, 1]]
            if command == "review":
                y, x = box.mean(axis=0)
                span_px = np.ptp(box, axis=0).max() + 2 * _ZOOM_MARGIN * diameter_px
                reply.add_line("zoom", x, y, span_px)

        if not window.is_synchronized(request):  # the last reply may have been discarded
            self._shown_measures = None
        is_new = result is not None and result.measures is not self._shown_measures
        rois, all_frames = rois + markers, None
        if self._is_tracked:
            reply.add_line("tracked", self.snapshot.values["frames"])
        if self._is_tracked and movie:
            record = self._create_record(result or session.last_result, rois)
            rois = movie.add_tracks(record, request.frame_number)
            all_frames = movie.generate_overlays() if request.is_set("all_frames") else None
        window.write_update(
            rois,
            self.snapshot.position,
            request,
            reply,
            needs_current_names=command == "run" or (is_new and bool(self._table_names)),
            all_frames=all_frames,
        )
        if movie and all_frames:
            movie.write_tables(request, reply)
        reply.add_line("cell-diameter", diameter_px)
        if result is None:
            row: dict[str, Any] = {"image": session.origin.name}
            if measures := self._shown.measures:
                row |= replace(session.last_result, measures=measures).summary
                del row["edit_count"]
            reply.add_row(SUMMARY_TABLE, row, "replace-row")
            reply.add_line("pending")
            self._shown_measures = None
        else:
            if is_new or command != "review":
                keyword = "image-row" if command == "run" else "replace-row"
                reply.add_row(SUMMARY_TABLE, result.summary, keyword)
            reply.headline = format_border_loss(result.summary, is_brief=True)
            if is_new:
                self._write_tables(result, request, reply)
            for notice in self._list_new_notices(result):
                reply.add_notice(session.origin.name, notice)
        reply.set_memo(
            {
                "field": _format_field_key(session.edits.shape),
                "selection": [edit.to_json() for edit in session.edits.selection],
                "finding": finding and astuple(finding),
            }
        )

    @property
    def _diameter_px(self) -> float:
        return self.session.inference.prediction.diameter_px or min(self.session.edits.shape) / 10

    def _encode_markers(self) -> Overlay:
        edits = self.session.edits
        return Overlay.from_rois(
            encode_edit_markers(edits, self._diameter_px) if self._kinds else []
        )

    def _create_record(self, result: InMemoryResult, rois: Overlay) -> FrameRecord:
        shows_tracks = not self._colour_by and not {"edge", "cell"}.isdisjoint(self._kinds)
        return FrameRecord(
            Frame.from_result(result), result.origin, result.summary, rois, shows_tracks
        )

    def _list_new_notices(self, result: InMemoryResult) -> list[str]:
        shown, self._shown_notices = self._shown_notices, set(result.notices)
        notices = [notice for notice in result.notices if notice not in shown]
        # The numbers change with every edit, so they are logged only when the verdict does.
        if (quality := result.summary.get("quality")) != self._shown_quality:
            notices += list_quality_notices(result.summary)
        self._shown_quality = quality
        return notices

    def _create_preview(self, result: InMemoryResult) -> Preview:
        edits = result.edits or Edits(result.shape)
        return Preview(edits, self.encode_result(result), result.measures)

    def _write_tables(self, result: InMemoryResult, request: Request, reply: Reply) -> None:
        for name in self._table_names:
            if name in result.measures.tables:
                path = request.directory / f"TJ {name.title()}"
                write_measures(path, getattr(result, name), separator="\t", missing_value="NaN")
                reply.add_text("table", path.name)
        self._shown_measures = result.measures


def list_quality_notices(summary: Mapping[str, Any]) -> list[str]:
    """Return a line for the Log, unless the verdict is "good" or `summary` predates verdicts."""
    return [format_border_loss(summary)] if summary.get("quality_reason") else []


def read_shown_selection(request: Request, shape: Shape) -> tuple[Edit, ...] | None:
    """Return the selection of the frame's last run, or None if it is unknown."""
    if request.memo.get("field") != _format_field_key(shape):
        return None
    return tuple(map(Edit.from_json, request.memo["selection"]))


def read_shown_finding(request: Request, session: Session) -> Finding | None:
    """Return the finding that was displayed when `request` was made."""
    field_key = _format_field_key(session.edits.shape)
    if not request.memo.get("finding") or request.memo["field"] != field_key:
        return None
    confidence, y, x, kind, box, scope = request.memo["finding"]
    return Finding(confidence, y, x, kind, tuple(box), scope)


def _format_field_key(shape: Shape) -> str:
    """ImageJ copies the memo to a duplicate, where it is invalid if this key differs."""
    return f"{shape[0]} {shape[1]} "
