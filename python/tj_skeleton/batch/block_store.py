"""The lifetime of a large image's `DiskStore`, a hidden directory in the output directory."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import Timeout

from tj_skeleton.errors import InputError
from tj_skeleton.io.locks import acquire_lock
from tj_skeleton.pipeline.prediction import TILE_PREFIX
from tj_skeleton.pipeline.store import DiskStore

STORE_PREFIX = ".blocks-"


@contextmanager
def open_block_store(output_directory: Path, name: str, inputs: Any) -> Iterator[DiskStore]:
    """Lock and yield the store of the image called `name`, and delete it on success.

    After a failure it is kept if inference has started. A call with equal `inputs`, which is any
    JSON value, then resumes from it, and a call with other `inputs` deletes it.
    """
    image_directory = output_directory / f"{STORE_PREFIX}{_compute_short_digest(name)}"
    store = DiskStore(image_directory / _compute_short_digest(inputs))
    with ExitStack() as stack:
        try:
            stack.enter_context(acquire_lock(image_directory / "lock", blocking=False))
        except Timeout as error:
            raise InputError(
                "Another run is analysing this image. Wait for that run, or stop it."
            ) from error
        is_resumable = False
        try:
            for path in image_directory.iterdir():
                if path != store.directory and path.stem != "lock":
                    shutil.rmtree(path, ignore_errors=True)
            store.directory.mkdir(exist_ok=True)
            yield store
        except BaseException:
            is_resumable = any(store.directory.glob(f"{TILE_PREFIX}*"))
            raise
        finally:
            if not is_resumable:
                shutil.rmtree(store.directory, ignore_errors=True)
            stack.close()  # Windows cannot delete a lock file that is held
            with suppress(OSError):  # the directories are not empty if another run has started
                (image_directory / "lock").unlink(missing_ok=True)
                for path in (*image_directory.glob("lock.soft"), image_directory):
                    path.rmdir()


def _compute_short_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
