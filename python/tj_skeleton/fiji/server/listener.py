"""The server's life cycle. It serves one Fiji through a private runtime directory."""

import os
import shutil
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Listener
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tj_skeleton.fiji.server.client import connect_to_server, get_address, is_private_directory

IDLE_TIMEOUT_S = 20 * 60
_POLL_INTERVAL_S = 0.25
_LOCK_FILE, _PID_FILE = "server.lock", "fiji.pid"


def serve_requests(
    runtime_directory: Path, fiji_pid: int, idle_timeout_s: float = IDLE_TIMEOUT_S
) -> None:
    """Answer requests until the process `fiji_pid` exits or none arrives for `idle_timeout_s`.

    The journal and the pending saves are completed before it returns. It returns at once if another
    server is listening, since a journal must have only one consumer.
    """
    lock = FileLock(runtime_directory / _LOCK_FILE)
    while not _try_acquire(lock):  # the other server may be starting or exiting
        if connection := connect_to_server(runtime_directory):
            connection.close()
            return
    try:
        (runtime_directory / _PID_FILE).write_text(str(fiji_pid))
        (runtime_directory / "socket").unlink(missing_ok=True)  # left by a killed server
        with Listener(get_address(runtime_directory), backlog=64) as listener:
            # Connections queue during this import, which usually overlaps with a dialog.
            from tj_skeleton.fiji.server.handlers import RequestHandler

            # A background replay or save must not delay each small step of a correction.
            sys.setswitchinterval(0.0005)
            handler = RequestHandler(runtime_directory, _recover_journals(runtime_directory))
            connections = _Connections(handler.handle_request)
            threading.Thread(target=connections.accept_all, args=(listener,), daemon=True).start()
            handler.warm_up()
            while _is_running(fiji_pid) and connections.idle_time_s < idle_timeout_s:
                time.sleep(_POLL_INTERVAL_S)
        handler.close()
    finally:
        lock.release()  # Windows cannot delete an open file
    if not _is_running(fiji_pid):
        shutil.rmtree(runtime_directory, ignore_errors=True)


def _recover_journals(runtime_directory: Path) -> list[str]:
    """Complete and delete what any Fiji that was killed with its server left. Return the notices."""
    from tj_skeleton.fiji.server.handlers import RequestHandler

    notices = []
    for pid_file in runtime_directory.parent.glob(f"tj-skeleton-*/{_PID_FILE}"):
        directory = pid_file.parent
        with suppress(OSError, ValueError):  # another server may be recovering it
            is_own = directory == runtime_directory
            if is_own or not is_private_directory(directory):
                continue
            if not _is_running(int(pid_file.read_text())):
                with FileLock(directory / _LOCK_FILE, timeout=0):
                    notices += RequestHandler(directory).close()
                shutil.rmtree(directory)
    return notices


def _try_acquire(lock: FileLock) -> bool:
    with suppress(Timeout):
        lock.acquire(_POLL_INTERVAL_S)
    return lock.is_locked


class _Connections:
    """Handles each connection on its own thread, since some only wait for a replay or a save."""

    def __init__(self, handle_request: Callable[[str], None]) -> None:
        self._handle_request = handle_request
        self._last_request_time = time.monotonic()
        self._open: set[Any] = set()

    @property
    def idle_time_s(self) -> float:
        return 0 if self._open else time.monotonic() - self._last_request_time

    def accept_all(self, listener: Listener) -> None:
        with suppress(OSError):
            while True:
                self._open.add(connection := listener.accept())
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: Any) -> None:
        try:
            with connection, suppress(EOFError, OSError):
                self._handle_request(connection.recv_bytes(200).decode())
                connection.send_bytes(b"")
        finally:
            self._last_request_time = time.monotonic()
            self._open.discard(connection)


def _is_running(pid: int) -> bool:
    if sys.platform == "win32":  # where os.kill would terminate the process
        import _winapi

        with suppress(OSError):
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
            state = _winapi.WaitForSingleObject(handle, 0)
            _winapi.CloseHandle(handle)
            return state == _winapi.WAIT_TIMEOUT
        return False
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    with suppress(OSError):  # on Linux, os.kill also succeeds for a zombie
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    return True
