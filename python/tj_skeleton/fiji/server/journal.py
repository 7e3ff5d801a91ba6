"""The on-disk queue of gestures, and of saves that have not completed.

An entry is a request directory, named NUMBER_SUFFIX. It changes state by an atomic rename, so the
server can be killed at any point:

    journal/  -> unsaved/ -> deleted     its edit is stored, and then the result files are written
              -> failed/  -> deleted     it is rejected, and then its error is reported

The macros add entries to `journal/`. Only the server that holds the directory's lock removes them.
"""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from tj_skeleton.errors import InputError
from tj_skeleton.fiji.server.protocol import REQUEST_FILE
from tj_skeleton.io.atomic import write_text

_MAX_ATTEMPTS = 8
_ERROR_FILE = "error.txt"


class Journal:
    def __init__(self, runtime_directory: Path) -> None:
        self._pending, self._unsaved, self._failed = (
            runtime_directory / name for name in ("journal", "unsaved", "failed")
        )
        for directory in (self._pending, self._unsaved, self._failed):
            directory.mkdir(exist_ok=True)

    def iterate_pending(self) -> Iterator[Path]:
        """Yield the oldest entry until there is none. The caller must move each one."""
        # A listing can miss an entry that is added while it runs, but the next listing cannot.
        while any(self._pending.iterdir()):
            yield min(self._pending.iterdir(), key=_get_number)

    def list_unsaved(self) -> list[Path]:
        """Return the entries whose results may be out of date, oldest first."""
        return sorted((p.parent for p in self._unsaved.glob(f"*/{REQUEST_FILE}")), key=_get_number)

    def mark_unsaved(self, directory: Path) -> Path:
        """Move an entry, or copy any other request, to `unsaved/`, and return the new entry."""
        entry = self._unsaved / f"{time.time_ns()}_{directory.name[-12:]}"
        if directory.parent in (self._pending, self._unsaved):
            return directory.rename(entry)
        write_text(entry / REQUEST_FILE, (directory / REQUEST_FILE).read_text())
        return entry

    def mark_failed(self, entry: Path, message: str) -> None:
        write_text(entry / _ERROR_FILE, message)
        entry.rename(self._failed / entry.name)

    def pop_errors(self, max_number: float) -> list[str]:
        """Delete the failed entries up to the sequence number `max_number`, and return their errors."""
        paths = self._failed.glob(f"*/{_ERROR_FILE}")
        entries = sorted((path.parent for path in paths), key=_get_number)
        entries = [entry for entry in entries if _get_number(entry) <= max_number]
        messages = [(entry / _ERROR_FILE).read_text("utf-8") for entry in entries]
        for entry in entries:
            shutil.rmtree(entry)
        return messages


def count_attempt(entry: Path) -> None:
    """Raise `InputError` for an entry that keeps crashing the server, so that it blocks no other."""
    with (entry / "attempts").open("ab") as file:
        if file.tell() >= _MAX_ATTEMPTS:
            raise InputError(
                f"Python was killed {_MAX_ATTEMPTS} times, perhaps for lack of memory."
            )
        file.write(b".")


def _get_number(entry: Path) -> int:
    return int(entry.name.partition("_")[0])
