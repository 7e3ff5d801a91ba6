"""Analysing many files into one results directory."""

import itertools
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tj_skeleton.batch.inputs import find_images
from tj_skeleton.batch.jobs import JobOutcome, SourceOpener, plan_jobs, plan_tracking_jobs
from tj_skeleton.batch.workers import (
    ProgressWrapper,
    choose_worker_count,
    run_block_jobs,
    run_locally,
    run_on_cluster,
)
from tj_skeleton.inference.model import load_model
from tj_skeleton.io.atomic import TEMPORARY_PREFIX, translate_write_errors
from tj_skeleton.io.image_files import open_image_sources
from tj_skeleton.results.failures import record_failures
from tj_skeleton.results.run_metadata import read_all_run_metadata
from tj_skeleton.results.store import write_summary
from tj_skeleton.settings import Settings

_STALE_AFTER_S = 3600  # a newer temporary directory may belong to a running batch


def run_batch(
    inputs: Iterable[str | Path],
    output_directory: Path,
    settings: Settings,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    open_file: SourceOpener = open_image_sources,
    inherited_settings: Collection[str] = (),
    track_outcomes: Callable[
        [Iterator[JobOutcome], int], Iterable[JobOutcome]
    ] = lambda outcomes, _: outcomes,
    track_blocks: ProgressWrapper = lambda items, *_: items,
    report_skipped: Callable[[str], None] = lambda _: None,
) -> list[JobOutcome]:
    """Analyse every field of `inputs` whose result in `output_directory` is not up to date.

    The movies among them are then tracked.

    Parameters
    ----------
    inputs : iterable of files, directories and glob patterns
    workers : int, optional
        Number of worker processes. The default depends on the cores and the images.
    scheduler : str, optional
        Address of a Dask scheduler on which to run the jobs.
    inherited_settings : collection of str
        Fields of `Settings` to take from each image's previous result, if it has one.
    track_outcomes, track_blocks : callable
        Progress wrappers, called with (outcomes, count) and with (blocks, count, title).
    report_skipped : callable
        Called with lines that name the files that were not taken as inputs.

    Returns
    -------
    One outcome per field, unreadable file, or movie whose tracking failed, in order of completion.
    """
    files = find_images(inputs, report_skipped)
    # An invalid model is reported once, and not for each image.
    load_model(settings.model, "cpu" if scheduler else settings.device)
    with translate_write_errors(output_directory):
        jobs, unreadable = plan_jobs(
            files, output_directory, settings, open_file, inherited_settings
        )
        _remove_stale_temporaries(output_directory)
    small_jobs, block_jobs = (
        [job for job in jobs if job.in_blocks == is_large] for is_large in (False, True)
    )
    job_outcomes = (
        run_on_cluster(jobs, scheduler, track_blocks)
        if scheduler
        else itertools.chain(
            run_locally(small_jobs, workers or choose_worker_count(small_jobs)),
            run_block_jobs(block_jobs, workers, track_blocks),
        )
    )
    outcomes: list[JobOutcome] = []
    try:
        outcomes.extend(
            track_outcomes(itertools.chain(unreadable, job_outcomes), len(unreadable) + len(jobs))
        )
        if tracking_jobs := plan_tracking_jobs(jobs, output_directory):
            worker_count = 1 if scheduler else workers or choose_worker_count(small_jobs)
            tracked = run_locally(tracking_jobs, min(worker_count, len(tracking_jobs)))
            outcomes += [each for each in track_outcomes(tracked, len(tracking_jobs)) if each.error]
    finally:
        if (jobs or read_all_run_metadata(output_directory)) and write_summary(output_directory):
            record_failures(
                output_directory,
                [(outcome.origin, outcome.error) for outcome in outcomes],
                whole_files=True,
            )
    return outcomes


def _remove_stale_temporaries(directory: Path) -> None:
    for path in directory.glob(f"{TEMPORARY_PREFIX}*"):
        with suppress(OSError):  # another batch has just renamed it
            if time.time() - path.stat().st_mtime > _STALE_AFTER_S:
                shutil.rmtree(path)
