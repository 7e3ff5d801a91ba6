"""One frame's inference result and edits, cached so that a correction needs no new inference."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import replace
from pathlib import Path

from tj_skeleton.errors import InputError
from tj_skeleton.io.source_metadata import SourceMetadata
from tj_skeleton.pipeline import InferenceResult, build_result
from tj_skeleton.pipeline.stage_cache import StageCache
from tj_skeleton.result import InMemoryResult
from tj_skeleton.results.failures import record_failures
from tj_skeleton.results.manifest import lock_directory
from tj_skeleton.results.store import commit_result, reserve_names, write_summary
from tj_skeleton.results.tracks import update_tracks
from tj_skeleton.settings import Settings
from tj_skeleton.tracing.edits import Edits, get_edits_path, load_edits

LARGE_MAP_PX = 1_000_000  # above this size of the network's maps, a replay is not interactive


class Session:
    """The edits file is the source of truth. The result and its files are derived from it.

    `run_inference` is called when it is first needed, so storing an edit does not wait for it.
    """

    def __init__(
        self,
        run_inference: Callable[[], InferenceResult],
        settings: Settings,
        origin: SourceMetadata,
        edits: Edits,
        output_directory: Path | None,
    ) -> None:
        self.settings, self.origin = settings, origin
        self.edits, self.output_directory = edits, output_directory
        self.notices: list[str] = []  # from storing and saving, until they are reported
        self.cached_inference: InferenceResult | None = None
        self._run_inference = run_inference
        self._last_result: InMemoryResult | None = None
        self._stage_cache = StageCache()
        self._compute_lock = threading.RLock()
        self._stored: tuple[Path, Edits] | None = None
        self._save_future: Future[None] | None = None
        self._save_count = 0
        self._save_error: str | None = None

    @property
    def inference(self) -> InferenceResult:
        if self.cached_inference is None:
            with self._compute_lock:
                self.cached_inference = self.cached_inference or self._run_inference()
        return self.cached_inference

    @property
    def last_result(self) -> InMemoryResult:
        """The result that was last computed, which may lack the latest edits."""
        return self._last_result or self.compute_result()

    @property
    def is_large(self) -> bool:
        """False until inference has run."""
        inference = self.cached_inference
        return inference is not None and inference.prediction.maps.border.size > LARGE_MAP_PX

    @property
    def is_saving(self) -> bool:
        return bool(self._save_future and not self._save_future.done())

    def get_current_result(self) -> InMemoryResult | None:
        """Return the result of the current edits, or None if that requires a replay."""
        if (result := self._last_result) is None:
            return None
        edits = self.edits
        replayed = result.edits or Edits(edits.shape)
        if (replayed.corrections, replayed.selection) != (edits.corrections, edits.selection):
            return None
        if replayed == edits and result.origin == self.origin:
            return result
        grading = replace(result.grading, edits=edits or None)
        return replace(result, origin=self.origin, grading=grading)

    def compute_result(self) -> InMemoryResult:
        """Return the result of the current edits, replaying them if necessary."""
        with self._compute_lock:
            while (result := self.get_current_result()) is None:
                self._last_result = build_result(
                    self.inference,
                    self.settings,
                    self.origin,
                    self.edits or None,
                    cache=self._stage_cache,
                )
        return result

    def store_edits(self, update: Callable[[Edits], Edits] = lambda edits: edits) -> None:
        """Apply `update` to the edits on disk, which another program may have changed."""
        if (directory := self.output_directory) is None:
            raise InputError("Corrections are stored with the results. Choose where to save them.")
        with lock_directory(directory):
            if self._stored != (directory, stored := self._load_edits(directory)):
                [reservation] = reserve_names(directory, [self.origin], whole_files=False)
                self.origin = reservation.origin
                self.notices += reservation.notices
                stored = self._load_edits(directory)
            edits = update(stored.with_selection(self.edits.selection))
            if edits != stored:
                edits.write_json(get_edits_path(directory, self.origin.name))
            self.edits, self._stored = edits, (directory, edits)

    def schedule_save(
        self, executor: Executor, delay_s: float, *, updates_tracks: bool
    ) -> Future[None]:
        """Save the result after `delay_s`, unless a later call supersedes this one.

        `store_edits` must have been called. With `updates_tracks`, any stored tracks follow it.
        """
        assert self._stored
        self._save_count, self._save_error = self._save_count + 1, None
        start_time = time.monotonic() + delay_s
        self._save_future = executor.submit(
            self._save_result, self._stored[0], self._save_count, start_time, updates_tracks
        )
        return self._save_future

    def wait_until_saved(self) -> None:
        """Raise `InputError` if the last save failed."""
        while self._save_future and self.is_saving:
            self._save_future.result()
        if message := self._save_error:
            self.notices = [notice for notice in self.notices if notice != message]
            self._save_error = None
            raise InputError(f"{self.origin.name}: {message}")

    def _load_edits(self, directory: Path) -> Edits:
        return load_edits(get_edits_path(directory, self.origin.name)) or Edits(self.edits.shape)

    def _save_result(
        self, directory: Path, save_number: int, start_time: float, updates_tracks: bool
    ) -> None:
        """The directory is not locked while the files are written, so edits can still be stored."""
        time.sleep(max(0, start_time - time.monotonic()))
        if save_number != self._save_count:
            return
        try:
            result = self.compute_result()
            self.notices += commit_result(result, directory)
            record_failures(directory, [(result.origin, None)], whole_files=False)
            write_summary(directory)
            if updates_tracks:
                update_tracks(directory, result.origin, should_create=False)
        except Exception as error:  # no caller waits for this thread, so it is reported later
            if save_number == self._save_count:  # otherwise a newer edit has superseded it
                cause = str(error) if isinstance(error, InputError) else repr(error)
                reassurance = " Its corrections are stored." if self.edits.manual_edits else ""
                self._save_error = f"Its files were not saved.{reassurance} {cause}"
                self.notices.append(self._save_error)
