"""Locks on a mocked network share whose `flock` fails."""

import errno
import fcntl
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import filelock
import pytest

from helpers import read_summary, run_cli, run_process
from tj_skeleton import InputError
from tj_skeleton.io import locks
from tj_skeleton.io.locks import acquire_lock


def make_flock_fail(monkeypatch, error_number=errno.ENOTSUP):
    def flock(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", flock)


def acquire_in_other_thread(path, **options):
    def acquire_and_release():
        with acquire_lock(path, **options):
            pass

    with ThreadPoolExecutor(1) as executor:
        executor.submit(acquire_and_release).result()


@pytest.mark.parametrize("error_number", [errno.ENOTSUP, errno.ENOLCK, errno.ENOSYS])
def test_analysis_succeeds_without_flock(field_file, tmp_path, monkeypatch, error_number):
    make_flock_fail(monkeypatch, error_number)
    run_cli("analyze", field_file, "-o", tmp_path / "out").assert_ok()
    assert read_summary(tmp_path / "out")["image"].tolist() == ["field"]
    assert list((tmp_path / "out/.tj-skeleton/lock.soft").iterdir()) == []


@pytest.mark.parametrize("other_has_flock", [False, True])
def test_soft_lock_is_reentrant_and_exclusive(tmp_path, monkeypatch, other_has_flock):
    make_flock_fail(monkeypatch)
    with acquire_lock(path := tmp_path / "lock"):
        with acquire_lock(path):
            if other_has_flock:
                monkeypatch.undo()
        with pytest.raises(filelock.Timeout):
            acquire_in_other_thread(path, blocking=False)
    acquire_in_other_thread(path, blocking=False)


def test_soft_lock_of_crashed_process_is_recovered(tmp_path):
    (tmp_path / "lock.soft").mkdir()
    script = (
        "import os, pathlib, sys; from tj_skeleton.io.locks import acquire_lock\n"
        "with acquire_lock(pathlib.Path(sys.argv[1])): os._exit(0)"
    )
    run_process(sys.executable, "-c", script, tmp_path / "lock").assert_ok()
    assert (tmp_path / "lock.soft/lock").exists()
    acquire_in_other_thread(tmp_path / "lock")
    assert not (tmp_path / "lock.soft/lock").exists()


def test_soft_lock_timeout_names_cause_and_lock_file(tmp_path, monkeypatch):
    make_flock_fail(monkeypatch)
    monkeypatch.setattr(locks, "_SOFT_LOCK_TIMEOUT_S", 0.05)
    message = r"without file locking.*delete .*lock\.soft"
    with acquire_lock(tmp_path / "lock"), pytest.raises(InputError, match=message):
        acquire_in_other_thread(tmp_path / "lock")


def test_other_lock_errors_are_reported(tmp_path, monkeypatch):
    make_flock_fail(monkeypatch, errno.EIO)
    with pytest.raises(InputError, match="Input/output error"):
        acquire_in_other_thread(tmp_path / "lock")
