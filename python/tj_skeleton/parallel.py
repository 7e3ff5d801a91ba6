"""Thread parallelism within one image. NumPy, OpenCV and ONNX Runtime all release the GIL.

Callers partition their work independently of the thread count, so that no result depends on it.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import cv2

_Item = TypeVar("_Item")
_Value = TypeVar("_Value")
_MAX_THREADS = 8  # inference on one tile may allocate 0.15 GB in each
_thread_state = threading.local()


def get_thread_count() -> int:
    """Return the number of threads that the caller may use, which is 1 inside `map_in_threads`."""
    if hasattr(_thread_state, "is_pool_thread"):
        return 1
    requested = int(os.environ.get("OMP_NUM_THREADS", "0").split(",")[0] or 0)
    return max(1, min(requested or cv2.getNumThreads(), _MAX_THREADS))


def map_in_threads(function: Callable[[_Item], _Value], items: Sequence[_Item]) -> Iterator[_Value]:
    """Yield `function(item)` for each of `items`, in order, computed in a thread pool.

    Pending items are cancelled when one raises an exception, or on Ctrl-C.
    """
    if (thread_count := min(get_thread_count(), len(items))) < 2:
        yield from map(function, items)
        return
    flag = (_thread_state, "is_pool_thread", True)
    with ThreadPoolExecutor(thread_count, initializer=setattr, initargs=flag) as pool:
        yield from pool.map(function, items)
