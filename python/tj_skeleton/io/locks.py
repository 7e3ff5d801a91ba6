"""Locks between processes, also on network shares that do not support file locking."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tj_skeleton.errors import InputError
from tj_skeleton.io.atomic import translate_write_errors

_UNSUPPORTED_ERRNOS = {errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOLCK, errno.ENOSYS}
_SOFT_LOCK_TIMEOUT_S = 120


@contextmanager
def acquire_lock(lock_path: Path, *, blocking: bool = True) -> Iterator[None]:
    """Hold an exclusive lock, which is reentrant within a thread. Creates the parent directory.

    The operating system's lock is used, which a crash releases. A client whose file system does
    not support it creates the directory `<lock_path>.soft`. From then on every client also takes
    a soft lock (an exclusively created file) there, so that the two kinds exclude each other.

    Raises `filelock.Timeout` if `blocking` is false and the lock is held.
    """
    from filelock import FileLock, SoftFileLock, Timeout

    directory = lock_path.parent
    soft_lock_path = directory.resolve() / f"{lock_path.name}.soft" / "lock"
    with ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            lock = FileLock(lock_path.resolve(), is_singleton=True, fallback_to_soft=False)
            try:
                stack.enter_context(lock.acquire(blocking=blocking))
            except OSError as error:
                if error.errno not in _UNSUPPORTED_ERRNOS:
                    raise
                soft_lock_path.parent.mkdir(exist_ok=True)
            if soft_lock_path.parent.exists():
                soft_lock = SoftFileLock(soft_lock_path, is_singleton=True)
                stack.enter_context(soft_lock.acquire(_SOFT_LOCK_TIMEOUT_S, blocking=blocking))
        except Timeout as error:
            if not blocking:
                raise
            # filelock detects a dead lock holder only on the same host.
            raise InputError(
                f"{directory} is on a file system without file locking, and its lock file was not "
                f"released in {_SOFT_LOCK_TIMEOUT_S} s. If no other run is writing there, "
                f"delete {soft_lock_path}."
            ) from error
        except OSError:
            with translate_write_errors(directory):
                raise
        yield
