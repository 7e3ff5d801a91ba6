"""The server's life cycle, and the journal's guarantee: each gesture is stored once, in order."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

from desktop import TIMEOUT_S, wait_until
from fake_imagej import POINT, POLYGON, POLYLINE, FakeImageJ, FakeWindow
from helpers import read_summary, write_hyperstack
from tj_skeleton.fiji.server import client, handlers, listener
from tj_skeleton.fiji.server.handlers import RequestHandler
from tj_skeleton.results.tracks import load_link_edits
from tj_skeleton.tracing.edits import Edits, get_edits_path, load_edits
from tj_skeleton.tracking.link_edits import LinkEdit

LEFT_HALF = [(0, 0), (64, 0), (64, 128), (0, 128)]


class Killed(BaseException):
    """Ends a handler where SIGKILL might, since no `except Exception` catches it."""


@pytest.fixture
def temporary_directory():
    """It has a short path, as a socket requires."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


@pytest.fixture
def imagej(temporary_directory, tmp_path):
    return FakeImageJ(temporary_directory / "tj-skeleton-a", tmp_path / "out")


@pytest.fixture
def window(imagej, field, tmp_path):
    return FakeWindow(imagej, write_hyperstack(tmp_path / "a.tif", field.image[:128, :128], "YX"))


@pytest.fixture(autouse=True)
def _restore_switch_interval():
    interval = sys.getswitchinterval()
    yield
    sys.setswitchinterval(interval)


def read_points(imagej, name):
    edits = load_edits(get_edits_path(imagej.output_directory, name))
    return [tuple(edit.drawn_shape.points[0, ::-1]) for edit in edits.items] if edits else []


def get_exited_pid():
    with subprocess.Popen(["true"]) as process:
        return process.pid


@pytest.mark.parametrize("seed", range(4))
def test_random_gestures_and_kills_store_exactly_the_gestures(
    imagej, window, field, monkeypatch, tmp_path, seed
):
    """The server is killed before or after any write, and consumes the journal at random times."""
    rng = np.random.default_rng(seed)
    frames = np.array([field.image[:128, start : start + 128] for start in (100, 200, 300)])
    movie = FakeWindow(imagej, write_hyperstack(tmp_path / "movie.tif", frames, "TYX"))
    expected, kill_count = {}, 0

    def inject_kills(function):
        def call_or_kill(*arguments):
            if (draw := rng.random()) > 0.04:
                result = function(*arguments)
            if draw < 0.08:
                raise Killed
            return result

        return call_or_kill

    def consume_journal():
        nonlocal kill_count
        with monkeypatch.context() as patch:
            patch.setattr(Edits, "write_json", inject_kills(Edits.write_json))
            patch.setattr(
                handlers.Journal, "mark_unsaved", inject_kills(handlers.Journal.mark_unsaved)
            )
            patch.setattr(
                handlers.SessionCache, "schedule_save", lambda *a, **_: shutil.rmtree(a[-1])
            )
            while True:
                try:
                    imagej.handler = imagej.handler or RequestHandler(imagej.runtime_directory)
                    assert imagej.handler.close() == []
                    return
                except Killed:
                    imagej.handler, kill_count = None, kill_count + 1

    for _ in range(60):
        movie.frame = int(rng.integers(1, 4))
        target, name = (window, "a") if rng.random() < 0.3 else (movie, f"movie_t{movie.frame}")
        points = expected.setdefault(name, [])
        if points and rng.random() < 0.35:
            target.journal_gesture("undo")
            points.pop()
        else:
            points.append(tuple(rng.uniform(0, 127, 2)))
            target.journal_gesture("delete-border", POINT, points[-1])
        if rng.random() < 0.2:
            consume_journal()
    consume_journal()
    assert kill_count > 3
    assert {name: read_points(imagej, name) for name in expected} == expected


def test_link_gestures_are_validated_and_stored_once(imagej, field, monkeypatch, tmp_path):
    frames = np.array([field.image[:64, :64]] * 3)
    movie = FakeWindow(imagej, write_hyperstack(tmp_path / "movie.tif", frames, "TYX"))
    line, options = [(10, 20), (30, 40)], {"tracked": 1, "frames": 3}
    movie.journal_gesture("divide", POLYLINE, line, **options, **{"from": 3})
    movie.journal_gesture("link", POLYLINE, line, **options)  # frame 1 has no previous frame
    movie.journal_gesture("unlink", POINT, line[:1], **options)
    movie.journal_gesture("undo-link", **options)

    def kill_server(*_):
        raise Killed

    monkeypatch.setattr(handlers.SessionCache, "schedule_save", lambda *a, **_: None)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(handlers.Journal, "mark_unsaved", kill_server)
        imagej.handler.close()
    [message] = RequestHandler(imagej.runtime_directory).close()
    assert "Frame 1 cannot be linked to frame 0" in message
    edits = load_link_edits(imagej.output_directory / "movie_tracks.edits.json")
    assert edits == (LinkEdit("divide", 2, (20, 10), 0, (40, 30)),)


def test_rejected_gesture_is_reported_once_and_blocks_no_other(imagej, window):
    number = window.journal_gesture("undo")
    window.journal_gesture("delete-border", POINT, (5, 6))
    with pytest.raises(AssertionError, match=r"not stored.*no edit to undo"):
        window.send_request("show", gesture=number)
    window.send_request("show", gesture=number + 1)
    imagej.handler.close()
    assert read_points(imagej, "a") == [(5, 6)]


def test_gesture_that_always_kills_server_is_abandoned(imagej, window, monkeypatch):
    def kill_server(*_):
        raise Killed

    monkeypatch.setattr(handlers, "store_gesture", kill_server)
    window.journal_gesture("delete-border", POINT, (5, 6))
    for _ in range(8):
        with pytest.raises(Killed):
            RequestHandler(imagej.runtime_directory).close()
    [message] = RequestHandler(imagej.runtime_directory).close()
    assert "not stored" in message and "killed 8 times" in message


def test_next_fiji_completes_journal_and_saves_of_a_killed_one(imagej, window, monkeypatch):
    """One edit was stored but its files were not saved, and another is still in the journal."""
    other = FakeWindow(imagej, Path(shutil.copy(window.path, window.path.with_name("b.tif"))))
    write_hyperstack(other.path, other.pixels[::-1], "YX")
    other.pixels = other.pixels[::-1]
    with monkeypatch.context() as patch:
        patch.setattr(handlers.SessionCache, "schedule_save", lambda *_, **__: None)
        window.journal_gesture("exclude", POLYGON, LEFT_HALF)
        imagej.handler.close()
    other.journal_gesture("exclude", POLYGON, LEFT_HALF)
    (imagej.runtime_directory / "fiji.pid").write_text(str(get_exited_pid()))
    live = FakeImageJ(imagej.runtime_directory.with_name("tj-skeleton-live"), None)
    (live.runtime_directory / "fiji.pid").write_text(str(os.getpid()))

    next_fiji = FakeImageJ(imagej.runtime_directory.with_name("tj-skeleton-next"), None)
    listener.serve_requests(next_fiji.runtime_directory, os.getpid(), idle_timeout_s=0)
    rows = read_summary(imagej.output_directory)[["image", "excluded_fraction"]]
    assert rows.to_numpy().tolist() == [[name, pytest.approx(0.5, abs=0.01)] for name in "ab"]
    assert not imagej.runtime_directory.exists() and live.runtime_directory.exists()


def test_server_drains_journal_and_closes_files_before_deleting_directory(
    imagej, window, monkeypatch
):
    """Windows cannot delete a file that is open."""
    window.journal_gesture("exclude", POLYGON, LEFT_HALF)
    remove_tree, open_files = shutil.rmtree, []

    def record_open_files(directory, **options):
        paths = [Path(file.path) for file in psutil.Process().open_files()]
        open_files.extend(path for path in paths if path.is_relative_to(directory))
        remove_tree(directory, **options)

    monkeypatch.setattr(shutil, "rmtree", record_open_files)
    listener.serve_requests(imagej.runtime_directory, get_exited_pid())
    assert not open_files and not imagej.runtime_directory.exists()
    assert read_summary(imagej.output_directory)["edit_count"].tolist() == [1]


def test_second_server_yields_to_first(imagej):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as fiji:
        arguments = imagej.runtime_directory, fiji.pid
        first = threading.Thread(target=listener.serve_requests, args=arguments)
        first.start()
        wait_until(lambda: client.connect_to_server(imagej.runtime_directory)).close()
        listener.serve_requests(*arguments)
        assert first.is_alive() and (imagej.runtime_directory / "socket").exists()
    first.join(TIMEOUT_S)


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # the client does not wait for the server
def test_server_is_private_and_exits_with_fiji(temporary_directory, monkeypatch):
    directory, python_path = temporary_directory / "runtime", os.environ.get("PYTHONPATH", "")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as fiji:
        monkeypatch.setattr(os, "getppid", lambda: fiji.pid)
        assert client.send_request(directory, "start", sys.executable, python_path) == "ok"
        [server] = [p for p in psutil.Process().children() if str(directory) in p.cmdline()]
        assert not server.net_connections("inet") and server.net_connections("unix")
        assert directory.stat().st_mode & 0o777 == 0o700
        # A log there would still be open when the server deletes the directory.
        assert not Path(f"/proc/{server.pid}/fd/2").readlink().is_relative_to(directory)
    assert server.wait(TIMEOUT_S) == 0 and not directory.exists()

    directory.mkdir()
    directory.chmod(0o755)
    assert "other users" in client.send_request(directory, "start", sys.executable, "")


def test_idle_server_exits_and_keeps_snapshots(imagej, window):
    window.journal_gesture("delete-border", POINT, (5, 6))
    listener.serve_requests(imagej.runtime_directory, os.getpid(), idle_timeout_s=0.1)
    assert client.connect_to_server(imagej.runtime_directory) is None
    assert any(imagej.runtime_directory.glob("snapshots/*/stack.tif"))
