"""Atomic writes: a reader sees the old file or directory or the new one, never a partial one."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from tj_skeleton.errors import InputError

TEMPORARY_PREFIX = ".partial-"
# Excel and Fiji keep Windows' MAX_PATH limit even where long paths are enabled.
MAX_PATH_LENGTH = 259 if os.name == "nt" else None
_DIRECTORY_PATH_MARGIN = 12  # Windows' limit for a directory is this much lower than for a file
_WINDOWS_SHARING_ERRORS = (32, 33)  # ERROR_SHARING_VIOLATION, ERROR_LOCK_VIOLATION
_RETRY_DELAYS_S = (0.05, 0.2, 0.75)  # virus scanners and sync clients briefly open each new file


@contextmanager
def translate_write_errors(target: Path) -> Iterator[Path]:
    """Yield `target`, and convert an `OSError` into an `InputError` with its cause and remedy."""
    try:
        yield target
    except OSError as error:
        failed_path = Path(os.fsdecode(error.filename or target))
        if getattr(error, "winerror", None) in _WINDOWS_SHARING_ERRORS:
            raise _make_in_use_error(failed_path) from error
        path_length = len(str(failed_path.absolute()))
        if MAX_PATH_LENGTH and path_length > MAX_PATH_LENGTH - _DIRECTORY_PATH_MARGIN:
            raise InputError(
                f"The path of {target} is too long for Windows. Choose a directory with a shorter path."
            ) from error
        raise InputError(
            f"Cannot write {target}: {error.strerror or error}. "
            "Choose a writable directory with enough free space."
        ) from error


@contextmanager
def replace_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path at which to create a file or directory, then rename it to `target`.

    If the block raises, `target` is unchanged and the temporary path is removed.
    """
    temporary_path = target.with_name(f"{TEMPORARY_PREFIX}{uuid4().hex[:12]}{target.suffix[:8]}")
    backup_path = temporary_path.with_name(temporary_path.name + "-old")
    with translate_write_errors(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
            if temporary_path.is_dir() and target.is_dir():
                move_path(target, backup_path)
            move_path(temporary_path, target)
        finally:
            if backup_path.exists() and not target.exists():
                backup_path.rename(target)
            for path in (temporary_path, backup_path):
                shutil.rmtree(path, ignore_errors=True)
                with suppress(OSError):  # a cleanup error must not replace the block's exception
                    path.unlink()


def write_text(target: Path, text: str) -> None:
    """Write `text` to `target` atomically, as UTF-8 with LF line endings."""
    with replace_atomically(target) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


def move_path(source: Path, destination: Path) -> None:
    """Rename `source` to `destination`, retrying while another program has a file open.

    The directory must be writable, since a `PermissionError` is reported as an open file.
    """
    for delay_s in (*_RETRY_DELAYS_S, None):
        try:
            source.replace(destination)
            return
        except PermissionError as error:
            if delay_s is None:
                path = destination if destination.exists() else source
                raise _make_in_use_error(next(filter(_is_open, path.rglob("*")), path)) from error
            time.sleep(delay_s)


def _is_open(path: Path) -> bool:
    try:
        if path.is_file():
            path.open("r+b").close()
    except PermissionError:
        return True
    return False


def _make_in_use_error(path: Path) -> InputError:
    subject = f"A file in {path}" if path.is_dir() else path
    return InputError(
        f"{subject} is open in another program, such as Excel, or is read-only. Close it and run "
        "the same command again. Earlier results are unchanged."
    )
