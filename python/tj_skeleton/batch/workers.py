"""Running jobs in this process, in worker processes, or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, nullcontext
from typing import Any

from tj_skeleton.batch.jobs import Job, JobOutcome, TrackingJob, run_job
from tj_skeleton.errors import InputError
from tj_skeleton.inference.sessions import get_max_gpu_processes, set_gpu_process_count
from tj_skeleton.pipeline.store import ParallelMap

ProgressWrapper = Callable[[Iterable[Any], int, str], Iterable[Any]]  # (items, count, title)
_AnyJob = Job | TrackingJob

_MAX_WORKERS = 8
_MIN_JOBS_PER_WORKER = 3  # amortises a worker's start-up time
_MAX_CONCURRENT_PIXELS = 50_000_000  # about 5 GB with a flatmount's small cells, the worst case
_WORKER_KILLED_MESSAGE = (
    "Its worker was killed, perhaps for lack of memory. Run again with fewer --workers."
)


def choose_worker_count(jobs: Sequence[Job]) -> int:
    """Return the default number of worker processes, given the cores, memory and `jobs`."""
    max_pixel_count = max((job.pixel_count for job in jobs), default=1)
    limits = (len(jobs) // _MIN_JOBS_PER_WORKER, _MAX_CONCURRENT_PIXELS // max_pixel_count)
    return max(1, min(_count_cores(), *limits, *map(_get_max_workers, jobs[:1])))


def _get_max_workers(job: Job) -> int:
    """Only `cuda` is limited by GPU memory: with `auto`, further workers use the CPU."""
    return (
        max(1, min(get_max_gpu_processes(), _MAX_WORKERS))
        if job.settings.device == "cuda"
        else _MAX_WORKERS
    )


def run_locally(jobs: Sequence[_AnyJob], worker_count: int) -> Iterator[JobOutcome]:
    """Yield the outcomes of `jobs` in order of completion, using `worker_count` processes."""
    if worker_count == 1 or len(jobs) < 2:
        yield from map(run_job, jobs)
        return
    pending = deque(jobs)
    while pending:
        interrupted = yield from _run_in_new_pool(pending, worker_count)
        # Any of the interrupted jobs may have broken the pool, so each is retried in isolation.
        for job in interrupted:
            if (yield from _run_in_new_pool(deque([job]), 1)):
                yield JobOutcome(job.origin, _WORKER_KILLED_MESSAGE)


def run_block_jobs(
    jobs: Sequence[Job], requested_workers: int | None, track_blocks: ProgressWrapper
) -> Iterator[JobOutcome]:
    """Run `jobs` one at a time, with each image's blocks distributed over the workers."""
    for job in jobs:
        worker_count = requested_workers or min(_count_cores(), _get_max_workers(job))
        with _create_pool(worker_count) if worker_count > 1 else nullcontext() as pool:
            yield run_job(job, _make_parallel_map(pool, job, track_blocks))


def _make_parallel_map(
    executor: Executor | None, job: Job, track_blocks: ProgressWrapper
) -> ParallelMap:
    def map_blocks(title: str, task: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        try:
            results = (executor.map if executor else map)(task, items)
            yield from track_blocks(results, len(items), f"{job.origin.name}: {title}")
        except BrokenProcessPool as error:
            raise InputError(_WORKER_KILLED_MESSAGE) from error

    return map_blocks


def run_on_cluster(
    jobs: Sequence[Job], address: str, track_blocks: ProgressWrapper
) -> Iterator[JobOutcome]:
    """Run `jobs` on the Dask scheduler at `address`.

    Its workers need this package, and the same paths to the inputs and the output directory.
    """
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError(
            '--scheduler needs Dask. In the project directory, run: pip install ".[dask]"'
        ) from error
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}. Start one, or check the address."
        ) from error
    with client:
        executor = client.get_executor(pure=False)
        yield from _run_concurrently(
            executor, deque(job for job in jobs if not job.in_blocks), len(jobs)
        )
        yield from (
            run_job(job, _make_parallel_map(executor, job, track_blocks))
            for job in jobs
            if job.in_blocks
        )


def _run_in_new_pool(
    pending: deque[_AnyJob], worker_count: int
) -> Generator[JobOutcome, None, list[_AnyJob]]:
    with _create_pool(worker_count) as pool:
        return (yield from _run_concurrently(pool, pending, worker_count))


@contextmanager
def _create_pool(worker_count: int) -> Iterator[Executor]:
    thread_count = max(1, _count_cores() // worker_count)
    pool = ProcessPoolExecutor(
        worker_count,
        multiprocessing.get_context("spawn"),
        _initialize_worker,
        (thread_count, worker_count),
    )
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _run_concurrently(
    executor: Executor, pending: deque[_AnyJob], max_concurrency: int
) -> Generator[JobOutcome, None, list[_AnyJob]]:
    """Run up to `max_concurrency` jobs at once. Return those that a broken pool interrupted."""
    running: dict[Future[JobOutcome], _AnyJob] = {}
    interrupted: list[_AnyJob] = []
    while running or (pending and not interrupted):
        while pending and not interrupted and len(running) < max_concurrency:
            job = pending.popleft()
            try:
                running[executor.submit(run_job, job)] = job
            except BrokenProcessPool:
                interrupted.append(job)
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            job, error = running.pop(future), future.exception()
            if isinstance(error, BrokenProcessPool):
                interrupted.append(job)
            elif error:
                cause = type(error).__name__
                yield JobOutcome(
                    job.origin, f"Its worker failed ({cause}). Check the worker's log."
                )
            else:
                yield future.result()
    return interrupted


def _initialize_worker(thread_count: int, worker_count: int) -> None:
    import cv2

    os.environ["OMP_NUM_THREADS"] = str(thread_count)
    cv2.setNumThreads(thread_count)
    set_gpu_process_count(worker_count)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, finish the current image
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
