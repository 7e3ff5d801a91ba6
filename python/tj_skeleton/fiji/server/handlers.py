"""Consuming the journal, and answering the macros' requests."""

import math
import shutil
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tj_skeleton.errors import InputError
from tj_skeleton.fiji.server.dialog import replace_flags_with_labels
from tj_skeleton.fiji.server.display_state import (
    SUMMARY_TABLE,
    DisplayState,
    list_quality_notices,
    read_shown_finding,
)
from tj_skeleton.fiji.server.gestures import VERDICTS, read_selection, store_gesture
from tj_skeleton.fiji.server.journal import Journal, count_attempt
from tj_skeleton.fiji.server.movie import FrameRecord, find_record, invalidate_record, write_record
from tj_skeleton.fiji.server.overlay import Overlay
from tj_skeleton.fiji.server.protocol import MissingInput, Reply, Request
from tj_skeleton.fiji.server.review import SCOPES, Finding, select_finding
from tj_skeleton.fiji.server.session import Session
from tj_skeleton.fiji.server.session_cache import SessionCache, find_saved_result, resolve_settings
from tj_skeleton.inference.model import load_model
from tj_skeleton.io.resources import __version__
from tj_skeleton.output.palette import LEGEND_LABELS
from tj_skeleton.pipeline import analyze_scan
from tj_skeleton.results.failures import record_failures
from tj_skeleton.results.run_metadata import (
    list_pooling_warnings,
    read_all_run_metadata,
    read_run_metadata,
)
from tj_skeleton.tracking.frames import Frame

SCORES_TABLE = "TJ Scores"
_REVIEW_STEPS = ("next", "previous", *VERDICTS, *SCOPES, "end")
# During the delay the overlay is drawn, and a further correction may supersede the save.
_SAVE_DELAY_S, _LARGE_SAVE_DELAY_S = 0.3, 2.0


class RequestHandler:
    """The only consumer of one runtime directory's journal. It is drained before each request.

    `notices` are reported with the first reply.
    """

    def __init__(self, runtime_directory: Path, notices: Iterable[str] = ()) -> None:
        self._runtime_directory, self._notices = runtime_directory, list(notices)
        self._journal = Journal(runtime_directory)
        self._cache = SessionCache(runtime_directory / "snapshots")
        self._names_by_notice: dict[str, list[str]] = defaultdict(list)
        self._lock = threading.RLock()  # not held while waiting for a replay, a save or a batch
        self._resume_saves()

    def warm_up(self) -> None:
        with self._lock, suppress(InputError):
            self._drain_journal()
            load_model()

    def handle_request(self, request_name: str) -> None:
        """Write the reply to the request in that subdirectory of the runtime directory."""
        directory, reply = self._runtime_directory / Path(request_name).name, Reply()
        try:
            request = _read_request(directory)
            with self._lock:
                self._drain_journal()
                if errors := self._journal.pop_errors(request.gesture_number):
                    raise InputError(" ".join(errors))
                self._cache.delete_snapshots(request.values.get("obsolete_snapshots", "").split())
            getattr(self, f"_handle_{request.values['command']}")(request, reply)
            # A movie's frames often have the same notices, which are reported together later.
            for notice in [] if request.values["command"] == "analyze" else self._pop_notices():
                reply.add_text("notice", notice)
        except MissingInput as missing:
            reply = Reply([f"missing {missing.name}"])
        except Exception as error:
            reply.add_text("error", self._describe_error(error))
        reply.write_file(directory)

    def close(self) -> list[str]:
        """Complete the journal and the saves, and return the messages that were not reported."""
        with self._lock:
            self._drain_journal()
            self._cache.wait_for_saves()
            return [*self._journal.pop_errors(math.inf), *self._pop_notices()]

    def _drain_journal(self) -> None:
        for entry in self._journal.iterate_pending():
            try:
                count_attempt(entry)
                request = _read_request(entry)
                display = self._cache.load_display(request)
                session = display.session
                invalidate_record(display.snapshot.directory)
                if request.values["command"] == "correct":
                    store_gesture(session, request)
                else:  # a setting has changed
                    session.store_edits()
            except Exception as error:
                message = f"A correction was not stored. {self._describe_error(error)}"
                self._journal.mark_failed(entry, message)
            else:
                delay_s = _LARGE_SAVE_DELAY_S if session.is_large else _SAVE_DELAY_S
                self._schedule_save(session, request, delay_s)

    def _resume_saves(self) -> None:
        """Repeat the saves that a killed server did not complete."""
        for entry in self._journal.list_unsaved():
            try:
                count_attempt(entry)
                # The selection to save is in the edits file, and the memo's may be older.
                request = replace(_read_request(entry), memo={})
                request.values["command"] = "save"
                session = self._cache.load_display(request).session
                session.store_edits()
                self._schedule_save(session, request, _SAVE_DELAY_S)
            except Exception as error:
                self._notices.append(f"A result was not saved. {self._describe_error(error)}")
                shutil.rmtree(entry)

    def _schedule_save(self, session: Session, request: Request, delay_s: float) -> None:
        # The frames of a run are followed by a "track" request.
        is_run = request.is_set("tracked") and request.values["command"] in ("run", "analyze")
        entry = self._journal.mark_unsaved(request.directory)
        self._cache.schedule_save(session, delay_s, entry, updates_tracks=not is_run)

    def _collect_notices(self) -> None:
        for name, text in self._cache.pop_notices():
            self._names_by_notice[text].append(name)

    def _pop_notices(self) -> list[str]:
        with self._lock:
            notices, self._notices = self._notices, []
            self._collect_notices()
            for text, (name, *others) in self._names_by_notice.items():
                notices.append(f"{name}{f' and {len(others)} more' if others else ''}: {text}")
            self._names_by_notice.clear()
        return list(map(replace_flags_with_labels, notices))

    def _describe_error(self, error: Exception) -> str:
        if isinstance(error, InputError):
            return replace_flags_with_labels(str(error))
        if isinstance(error, MemoryError):
            with self._lock:
                self._cache.clear()
            return "Python ran out of memory. Close other programs, or crop the image."
        return f"Python failed with {error!r}. Please report this."

    def _handle_run(self, request: Request, reply: Reply) -> None:
        selection = read_selection(request, "select")
        with self._lock:
            display = self._cache.load_display(request, (selection,) if selection else ())
            if request.is_set("save"):
                display.session.store_edits()
            self._write_update(display, request, reply)
            if request.is_set("save"):
                self._schedule_save(display.session, request, 0)

    def _write_update(
        self, display: DisplayState, request: Request, reply: Reply, finding: Finding | None = None
    ) -> None:
        window, movie = self._cache.get_window(request), self._cache.get_tracker(request).display
        display.write_update(window, movie, request, reply, finding)

    def _handle_estimate(self, request: Request, reply: Reply) -> None:
        reply.add_line("movie-diameter", self._cache.estimate_movie_diameter(request) or 0)

    def _handle_analyze(self, request: Request, _: Reply) -> None:
        """Record a frame of a movie, without displaying it. One that fails is skipped."""
        with self._lock:
            display = self._cache.load_display(request)
            session, should_save = display.session, request.is_set("save")
            if should_save:
                session.store_edits()
        try:
            session.compute_result()
        except InputError as error:
            session.notices.append(f"FAILED. {error}")
            if should_save and session.output_directory:
                record_failures(
                    session.output_directory, [(session.origin, str(error))], whole_files=False
                )
            frame = Frame.from_shape(session.edits.shape)
            record = FrameRecord(frame, session.origin, {}, Overlay.from_rois([]), False)
            write_record(display.snapshot.directory, record, request)
            return
        self._cache.wait_for_saves()  # a queued save keeps its session in memory
        with self._lock:
            write_record(display.snapshot.directory, display.build_record(), request)
            if should_save:
                self._schedule_save(session, request, 0)
            self._collect_notices()

    def _handle_track(self, request: Request, reply: Reply) -> None:
        """Update the tracks, or list the frames that must be analysed first."""
        with self._lock:
            tracker = self._cache.get_tracker(request)
            indices = [find_record(d, request) for d in self._cache.list_frame_snapshots(request)]
        if missing := [number for number, index in enumerate(indices, 1) if not index]:
            reply.add_line("unanalysed", *missing)
        else:
            tracker.update_display(list(filter(None, indices)), request, reply)

    def _handle_show(self, request: Request, reply: Reply) -> None:
        """Update the display after a gesture, which ends a review, or after a replay."""
        with self._lock:
            display = self._load_after_gesture(request)
            session, is_gesture = display.session, bool(request.gesture_number)
            finding = None if is_gesture else read_shown_finding(request, session)
            self._write_update(display, request, reply, finding)
        if is_gesture and not request.is_set("tracked"):
            count = len(session.edits.manual_edits)
            reply.add_status(f"{count} edit{'s' * (count != 1)} stored.")

    def _handle_review(self, request: Request, reply: Reply) -> None:
        step = request.get_choice("step", _REVIEW_STEPS)
        with self._lock:
            display = self._load_after_gesture(request)
            current = None if step in SCOPES else read_shown_finding(request, display.session)
            scope = current.scope if current else step
            findings = display.list_unreviewed(scope)
            finding = select_finding(findings, current, step)
            finding = finding and replace(finding, scope=scope)
            self._write_update(display, request, reply, finding)
        if finding is None:
            reply.add_line("unzoom")
            reply.add_status(f"{len(findings)} unreviewed.")
        else:
            label = LEGEND_LABELS.get(finding.kind, finding.kind).capitalize()
            reply.add_text(
                "status",
                f"{label}, confidence {finding.confidence:.0%}; {len(findings)} left. "
                "Keys: y accept, n reject, r skip, q end",
            )

    def _load_after_gesture(self, request: Request) -> DisplayState:
        """A gesture that was made during a run has been stored through the previous snapshot."""
        cached = self._cache.get_cached(request)
        display = self._cache.load_display(request)
        if request.gesture_number and request.is_set("save"):
            edits = display.session.edits
            display.session.store_edits()
            if display is not cached or display.session.edits != edits:
                self._schedule_save(display.session, request, _SAVE_DELAY_S)
        return display

    def _handle_wait(self, request: Request, _: Reply) -> None:
        if (display := self._cache.get_cached(request)) is None:
            self._cache.wait_for_saves()
        elif request.values["for"] == "numbers":
            display.encode_result(display.session.compute_result())
        else:
            display.session.wait_until_saved()

    def _handle_score(self, request: Request, reply: Reply) -> None:
        from tj_skeleton.annotation.roi_classification import build_annotation
        from tj_skeleton.evaluation.scoring import score_result

        try:
            tolerance_px = float(text) if (text := request.get_text("tolerance")) else None
        except ValueError as error:
            raise InputError(
                f"The tolerance is {text!r}. Give a number of pixels, or auto."
            ) from error
        snapshot = self._cache.open_snapshot(request)
        with snapshot.open_source(request.get_text("axes")) as source:
            labels = build_annotation(request.shapes, source.shape, areas="junctions").labels
            origin = snapshot.identify_source(source, request.get_text("channel"))
            settings = resolve_settings(request, find_saved_result(request, origin).metadata)
            snapshot.require_channels(settings)
            result = analyze_scan(source, settings, origin)
        scores = score_result(result, labels, tolerance_px)
        reply.add_row(SCORES_TABLE, {"image": result.origin.name} | scores)

    def _handle_batch(self, request: Request, reply: Reply) -> None:
        from tj_skeleton.batch.runner import run_batch

        input_directory, output_directory = request.get_path("images"), request.output_directory
        if not input_directory or not output_directory:
            raise InputError("Choose both Images and Save to.")
        self._cache.wait_for_saves()
        outcomes = run_batch(
            [input_directory],
            output_directory,
            request.settings,
            inherited_settings=request.blank_settings,
        )
        if all(outcome.error for outcome in outcomes):
            raise InputError(f"{outcomes[0].origin.name}: {outcomes[0].error}")
        for outcome in sorted(outcomes, key=lambda outcome: outcome.origin.name):
            name = outcome.origin.name
            for notice in [f"FAILED. {outcome.error}"] if outcome.error else outcome.notices:
                reply.add_notice(name, notice)
            if not outcome.error and (metadata := read_run_metadata(output_directory / name)):
                reply.add_row(SUMMARY_TABLE, metadata["summary"])
                for notice in list_quality_notices(metadata["summary"]):
                    reply.add_notice(name, notice)
        for warning in list_pooling_warnings(read_all_run_metadata(output_directory)):
            reply.add_text("notice", warning)


def _read_request(directory: Path) -> Request:
    request = Request.from_directory(directory)
    if (version := request.values["version"]) != __version__:
        raise InputError(
            f"The macro is version {version} and the Python package {__version__}. "
            "Run 'tj-skeleton install-macro' on this Fiji again, and restart Fiji."
        )
    return request
