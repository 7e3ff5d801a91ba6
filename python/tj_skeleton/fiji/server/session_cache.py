"""The sessions that the server keeps in memory, and their background saves.

Any session may be dropped, and is then rebuilt from its snapshot and the stored edits.
"""

import shutil
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tj_skeleton.fiji.server.dialog import SETTINGS
from tj_skeleton.fiji.server.display_state import DisplayState, read_shown_selection
from tj_skeleton.fiji.server.movie import MovieTracker
from tj_skeleton.fiji.server.overlay import WindowOverlay
from tj_skeleton.fiji.server.protocol import Request
from tj_skeleton.fiji.server.session import Session
from tj_skeleton.fiji.server.snapshot import Snapshot
from tj_skeleton.fiji.window_source import restore_file_time
from tj_skeleton.io.image_source import ImageSource
from tj_skeleton.io.mask_files import find_mask_path
from tj_skeleton.io.source_metadata import SourceMetadata, hash_files
from tj_skeleton.pipeline import InferenceResult, run_inference
from tj_skeleton.pipeline.movies import share_cell_size
from tj_skeleton.results.store import StoredResult, find_stored_result
from tj_skeleton.settings import Settings
from tj_skeleton.tracing.edits import Edit, Edits

_MAX_CACHED_PX = 40_000_000  # ten fields or one flatmount; the session in use is always kept
_CHANNEL_KEYS = {  # the key in `run.json` that has each setting as channel numbers
    "channel": "channel", "measure_channel": "measured_channels", "nuclei_channel": "nuclei_channel",
}  # fmt: skip


class SessionCache:
    def __init__(self, snapshots_directory: Path) -> None:
        self._snapshots_directory = snapshots_directory
        self._displays: dict[tuple[str, str], DisplayState] = {}  # least recently used first
        self._windows: dict[str, WindowOverlay] = {}
        self._trackers: dict[str, MovieTracker] = {}
        self._save_executor = ThreadPoolExecutor(1)  # one thread, so that saves keep their order
        self._unreported: set[Session] = set()  # they are saving, or may have notices

    def open_snapshot(self, request: Request) -> Snapshot:
        return Snapshot.from_directory(self._snapshots_directory / request.values["snapshot"])

    def get_window(self, request: Request) -> WindowOverlay:
        return self._windows.setdefault(request.values["id"], WindowOverlay())

    def get_tracker(self, request: Request) -> MovieTracker:
        return self._trackers.setdefault(request.values["id"], MovieTracker(self.run_after_saves))

    def list_frame_snapshots(self, request: Request) -> list[Path]:
        """Return each frame's snapshot directory, which does not exist if the frame has none."""
        names = request.values["snapshots"].split()
        return [self._snapshots_directory / Path(name).name for name in names]

    def estimate_movie_diameter(self, request: Request) -> float | None:
        """Return the cell size that `tj-skeleton analyze` would use for all frames."""
        snapshots = list(map(Snapshot.from_directory, self.list_frame_snapshots(request)))
        self.wait_for_saves()  # the saved settings are about to be read
        with snapshots[request.frame_number - 1].open_source(None) as source:
            origin = self.open_snapshot(request).identify_source(
                source, request.get_text("channel")
            )
        settings = resolve_settings(request, find_saved_result(request, origin).metadata)
        with ExitStack() as stack:

            def defer_opening(snapshot: Snapshot) -> ImageSource:
                """Only a few frames are sampled, and the number of open files is limited."""
                open_source = cache(lambda: stack.enter_context(snapshot.open_source(None)))
                return replace(
                    source,
                    read_plane=lambda channel, z: open_source().read_plane(channel, z),
                    read_band=None,
                    project_in_imagej=None,
                )

            return share_cell_size(
                list(map(defer_opening, snapshots)), 0, settings
            ).cell_diameter_px

    def get_cached(self, request: Request) -> DisplayState | None:
        """Return the display of the request's window and frame, whatever its snapshot or options."""
        return self._displays.get(_get_key(request))

    def load_display(
        self, request: Request, selection: tuple[Edit, ...] | None = None
    ) -> DisplayState:
        """Return the display of the request's snapshot and options, from the cache if possible.

        A new session has `selection`, or by default that of the frame's last run.
        """
        key = _get_key(request)
        display = self._displays.get(key)
        is_same = display and display.snapshot.directory.name == request.values["snapshot"]
        if not (display and is_same and self._try_reuse(display.session, request)):
            snapshot = self.open_snapshot(request)
            session = self._create_session(snapshot, request, selection)
            display = DisplayState(session, snapshot, request)
        self._displays.pop(key, None)
        self._displays[key] = display
        total_px = 0
        for other_key, other in reversed(list(self._displays.items())):
            height, width = other.session.edits.shape
            total_px += height * width
            if total_px > _MAX_CACHED_PX and other is not display:
                del self._displays[other_key]
        return display

    def schedule_save(
        self, session: Session, delay_s: float, entry: Path, *, updates_tracks: bool
    ) -> None:
        """Save in the background, and then delete the journal's `entry`."""
        self._unreported.add(session)
        future = session.schedule_save(self._save_executor, delay_s, updates_tracks=updates_tracks)
        future.add_done_callback(lambda _: shutil.rmtree(entry, ignore_errors=True))

    def wait_for_saves(self) -> None:
        self.run_after_saves(lambda: None)

    def run_after_saves(self, function: Callable[[], None]) -> None:
        self._save_executor.submit(function).result()

    def pop_notices(self) -> list[tuple[str, str]]:
        """Return each new notice with its image's name. A save's may follow its own request."""
        notices = []
        for session in self._unreported.copy():
            if not session.is_saving:
                self._unreported.discard(session)
            while session.notices:
                notices.append((session.origin.name, session.notices.pop(0)))
        return notices

    def delete_snapshots(self, names: Collection[str]) -> None:
        """Delete these snapshots once the pending saves, which may read them, are complete."""
        for key, display in list(self._displays.items()):
            if display.snapshot.directory.name in names:
                del self._displays[key]
        for window_id in self._windows.keys() - {window_id for window_id, _ in self._displays}:
            del self._windows[window_id]
            self._trackers.pop(window_id, None)
        for name in names:
            directory = self._snapshots_directory / Path(name).name
            self._save_executor.submit(shutil.rmtree, directory, ignore_errors=True)

    def clear(self) -> None:
        self._displays.clear()
        self._windows.clear()
        self._trackers.clear()

    def _try_reuse(self, session: Session, request: Request) -> bool:
        """Return whether `session` fits `request`. It takes another output directory if it can."""
        directory, inference = request.output_directory, session.cached_inference
        mask_path = find_mask_path(session.settings, session.origin)
        if inference and mask_path and hash_files(mask_path) != inference.mask_sha256:
            return False
        if directory == session.output_directory:
            used = session.settings.to_json()
            return request.settings.restore_fields(request.blank_settings, used).to_json() == used
        self.wait_for_saves()
        stored = find_saved_result(request, session.origin)
        if stored.edits or resolve_settings(request, stored.metadata) != session.settings:
            return False
        session.output_directory = directory
        session.origin = replace(session.origin, name=stored.name)
        session.edits = Edits(session.edits.shape).with_selection(session.edits.selection)
        return True

    def _create_session(
        self, snapshot: Snapshot, request: Request, selection: tuple[Edit, ...] | None
    ) -> Session:
        axes = request.get_text("axes")
        movie_diameter_px = float(request.get_text("movie_diameter") or 0) or None

        def infer_source(source: ImageSource) -> InferenceResult:
            snapshot.require_channels(settings)
            source = replace(restore_file_time(source, origin), cell_diameter_px=movie_diameter_px)
            return run_inference(source, settings, origin=origin)

        def infer_snapshot() -> InferenceResult:
            with snapshot.open_source(axes) as source:
                return infer_source(source)

        with snapshot.open_source(axes) as source:
            origin = snapshot.identify_source(source, request.get_text("channel"))
            saving = [(s.origin.sha256, s.origin.label) for s in self._unreported.copy()]
            if (origin.sha256, origin.label) in saving:
                self.wait_for_saves()  # its saved settings are about to be read
            stored = find_saved_result(request, origin)
            settings = resolve_settings(request, stored.metadata)
            origin = replace(origin, name=stored.name)
            edits = stored.edits or Edits(source.shape)
            if selection is None:
                selection = read_shown_selection(request, source.shape)
            edits = edits if selection is None else edits.with_selection(selection)
            session = Session(infer_snapshot, settings, origin, edits, request.output_directory)
            if request.values["command"] == "run":  # while the source's planes are cached
                session.cached_inference = infer_source(source)
        session.notices += [
            f"As in its saved result, {setting.metadata['flag']} is {value}."
            for setting in SETTINGS
            if (value := getattr(settings, setting.name)) != getattr(request.settings, setting.name)
        ]
        self._unreported.add(session)
        return session


def find_saved_result(request: Request, origin: SourceMetadata) -> StoredResult:
    directory = request.output_directory
    return find_stored_result(directory, origin) if directory else StoredResult(origin.name)


def resolve_settings(request: Request, metadata: Mapping[str, Any] | None) -> Settings:
    """Fill blank settings from the saved `metadata`. A window has its own axes, and no channel names."""
    saved = dict(metadata["settings"]) if metadata else {}
    saved.pop("axes", None)
    for name, key in _CHANNEL_KEYS.items():
        if metadata and saved.get(name) and metadata.get(key):
            saved[name] = metadata[key]
    return request.settings.restore_fields(request.blank_settings, saved)


def _get_key(request: Request) -> tuple[str, str]:
    return request.values["id"], request.values["frame"]
