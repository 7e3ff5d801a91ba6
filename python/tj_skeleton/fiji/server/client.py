"""The script that a macro runs for each request. It starts the server if necessary, and waits.

It imports only the standard library, so that it starts in tens of milliseconds. It prints "ok",
or the reason why the server failed.
"""

import os
import sys
import time
from contextlib import ExitStack, suppress
from multiprocessing.connection import Client
from pathlib import Path
from typing import IO, Any

_MAX_ATTEMPTS = 3
_START_TIMEOUT_S = 300
_REMEDY = "Run 'tj-skeleton doctor', and 'tj-skeleton install-macro' on this Fiji again."


def get_address(runtime_directory: Path) -> str:
    """Return the path of a Unix socket or a named pipe. No network port is used."""
    if sys.platform == "win32":
        return rf"\\.\pipe\{runtime_directory.name}"
    return str(runtime_directory / "socket")


def connect_to_server(runtime_directory: Path) -> Any:
    """Return a connection, or None if no server is listening."""
    try:
        return Client(get_address(runtime_directory))
    except OSError:
        return None


def is_private_directory(directory: Path) -> bool:
    if sys.platform == "win32":  # each user has a temporary directory
        return True
    status = directory.lstat()
    return status.st_uid == os.getuid() and not status.st_mode & 0o077


def send_request(runtime_directory: Path, request_name: str, python: str, python_path: str) -> str:
    """Have the server answer a request, and return "ok" or an error message.

    `request_name` is a subdirectory of `runtime_directory`, or "start" to only start the server.
    """
    runtime_directory.mkdir(0o700, exist_ok=True)
    if not is_private_directory(runtime_directory):
        return f"{runtime_directory} is accessible to other users. Restart Fiji."
    for _ in range(_MAX_ATTEMPTS):
        with ExitStack() as stack:
            log = None
            if (connection := connect_to_server(runtime_directory)) is None:
                import tempfile

                # The system deletes it on close. Windows cannot delete a named log that is open.
                log = stack.enter_context(tempfile.TemporaryFile())
                connection = _start_server(runtime_directory, python, python_path, log)
            if connection is not None:
                with connection, suppress(EOFError, OSError):
                    if request_name != "start":
                        connection.send_bytes(request_name.encode())
                        connection.recv_bytes()
                    return "ok"
            if log and (message := _extract_error_message(log)):
                outcome = "does not start" if connection is None else "stopped"
                return f"Python {outcome}. {message} {_REMEDY}"
    if connection is None:
        return f"Python does not start, and printed no error. {_REMEDY}"
    return (
        f"Python was killed {_MAX_ATTEMPTS} times, perhaps for lack of memory. Close other images."
    )


def _start_server(runtime_directory: Path, python: str, python_path: str, log: IO[bytes]) -> Any:
    """Return a connection, or None if the server exits or times out before it listens."""
    import subprocess

    # Fiji's PYTHONPATH or PYTHONHOME may belong to another Python.
    environment = {k: v for k, v in os.environ.items() if not k.upper().startswith("PYTHON")}
    environment["MALLOC_ARENA_MAX"] = "2"  # otherwise glibc retains each thread's freed memory
    arguments = ["macro", str(runtime_directory), "--fiji", str(os.getppid())]
    server = subprocess.Popen(
        [python, "-P", "-m", "tj_skeleton", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        env=environment | ({"PYTHONPATH": python_path} if python_path else {}),
        start_new_session=True,  # so that it can finish saving if Fiji is killed
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    deadline = time.monotonic() + _START_TIMEOUT_S
    while time.monotonic() < deadline:
        has_exited = server.poll() is not None
        if (connection := connect_to_server(runtime_directory)) or has_exited:
            return connection
        time.sleep(0.01)
    server.kill()
    return None


def _extract_error_message(log: IO[bytes]) -> str:
    log.seek(0)
    lines = log.read().decode(errors="replace").splitlines()
    errors = [line for line in lines if "error" in line.lower() or "No module" in line]
    return errors[-1].strip().rstrip(".") + "." if errors else ""


def main(runtime_directory: str, request_name: str, python: str, python_path: str) -> None:
    python_path = python_path.removeprefix("PYTHONPATH=")
    try:
        status = send_request(Path(runtime_directory), request_name, python, python_path)
    except OSError as error:
        status = f"Python does not start. {error}. {_REMEDY}"
    print(status.encode("ascii", "backslashreplace").decode())


if __name__ == "__main__":
    main(*sys.argv[1:])
