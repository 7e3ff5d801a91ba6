"""Batch jobs: one per field of view, skipped if its result is up to date."""

from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tj_skeleton.batch.block_store import open_block_store
from tj_skeleton.errors import InputError
from tj_skeleton.flatmount.zone_files import find_zones_path
from tj_skeleton.inference.model import load_model
from tj_skeleton.io.image_source import ImageSource
from tj_skeleton.io.mask_files import count_mask_frames, find_mask_path, is_mask_file
from tj_skeleton.io.plane_sets import group_plane_files
from tj_skeleton.io.source_metadata import (
    SourceMetadata,
    get_file_versions,
    hash_files,
    hash_pixels,
    split_time_point,
)
from tj_skeleton.pipeline import analyze_in_blocks, analyze_scan
from tj_skeleton.pipeline.layout import is_tracking_requested, needs_blocks
from tj_skeleton.pipeline.movies import share_cell_size
from tj_skeleton.pipeline.store import ParallelMap, map_sequentially
from tj_skeleton.result import BaseResult
from tj_skeleton.results.naming import TRACKS_WORD
from tj_skeleton.results.run_metadata import read_all_run_metadata, read_run_metadata
from tj_skeleton.results.store import commit_result, reserve_names
from tj_skeleton.results.tracks import StoredMovie, list_movies, update_movie
from tj_skeleton.results.writer import REQUIRED_FILES, build_provenance
from tj_skeleton.settings import Settings
from tj_skeleton.tracing.edits import get_edits_path, load_edits

# A picklable function like `open_image_sources`, which takes a path and its axes.
SourceOpener = Callable[[Path, str | None], AbstractContextManager[list[ImageSource]]]

_CHECKSUM_THREADS = 4
_UNTRACKED_NOTICE = "Its frames are too large to track, so they are analysed as unrelated images."


@dataclass(frozen=True, kw_only=True)
class Job:
    path: Path
    field_index: int  # from 0
    files: tuple[Path, ...]  # all files that contain its pixels
    file_versions: object  # of `files`, read before their checksum
    origin: SourceMetadata
    pixel_count: int  # in one plane
    in_blocks: bool
    output_directory: Path
    settings: Settings
    inherited_settings: Collection[str]  # fields to take from the previous result
    open_file: SourceOpener
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class TrackingJob:
    """Brings the tracks of a movie up to date, after the jobs of its frames."""

    movie: StoredMovie
    notices: tuple[str, ...] = ()

    @property
    def origin(self) -> SourceMetadata:
        """Its label is not empty, since a failure without one discards all results of the file."""
        return replace(self.movie.origin, name=self.movie.directory.name, label=TRACKS_WORD)


@dataclass(frozen=True)
class JobOutcome:
    """The status of one field, or of a file that could not be opened."""

    origin: SourceMetadata
    error: str | None = None
    skipped: bool = False
    notices: tuple[str, ...] = ()


def plan_jobs(
    files: Iterable[Path],
    output_directory: Path,
    settings: Settings,
    open_file: SourceOpener,
    inherited_settings: Collection[str],
) -> tuple[list[Job], list[JobOutcome]]:
    """Return a job for each field of `files`, and a failed outcome for each unreadable file.

    The result names are reserved in `output_directory`, so that no other batch can take them.
    """
    jobs, unreadable, seen_fields = [], [], set()
    # The axes determine a file's fields, so an inherited value is needed before matching.
    previous_runs = (
        read_all_run_metadata(output_directory).values() if "axes" in inherited_settings else ()
    )
    axes_by_path = {
        metadata["source"]["path"]: metadata["settings"].get("axes") for metadata in previous_runs
    }
    if settings.labels:
        files = [file for file in files if not is_mask_file(file, settings.labels)]
    for path, planes in group_plane_files(files, settings.axes).items():
        opener = planes.open_sources if planes else open_file
        axes = axes_by_path.get(str(path.absolute()), settings.axes)
        try:
            with opener(path, axes) as sources:
                for field_index, source in enumerate(sources):
                    field_files = tuple(file.absolute() for file in source.files or [path])
                    # Each file of a multi-file OME-TIFF opens the entire dataset.
                    if (field_files, field_index) in seen_fields:
                        continue
                    seen_fields.add((field_files, field_index))
                    is_untracked = is_tracking_requested(source, settings) and needs_blocks(source)
                    jobs.append(
                        Job(
                            path=path.absolute(),
                            field_index=field_index,
                            files=field_files,
                            file_versions=get_file_versions(field_files),
                            origin=SourceMetadata.from_path(path, source.label, source.name),
                            pixel_count=source.shape[0] * source.shape[1],
                            in_blocks=needs_blocks(source),
                            output_directory=output_directory.absolute(),
                            settings=replace(settings, axes=axes),
                            inherited_settings=set(inherited_settings) - {"axes"},
                            open_file=opener,
                            notices=(_UNTRACKED_NOTICE,) * is_untracked,
                        )
                    )
        except InputError as error:
            unreadable.append(JobOutcome(SourceMetadata.from_path(path), str(error)))
    if not jobs:
        return [], unreadable
    if len(jobs) > 1 and settings.labels and not _has_mask_per_job(Path(settings.labels), jobs):
        raise InputError(
            f"One mask cannot outline {len(jobs)} images. Give --labels a directory with a mask for "
            f"each, such as {jobs[0].origin.name}_cp_masks.png, or a label movie for one time series."
        )
    file_groups = list(dict.fromkeys(job.files for job in jobs))
    with ThreadPoolExecutor(_CHECKSUM_THREADS) as executor:
        digests = executor.map(lambda files: hash_files(*files), file_groups)
        checksums = dict(zip(file_groups, digests, strict=True))
    inputs = [replace(job.origin, sha256=checksums[job.files]) for job in jobs]
    reservations = zip(jobs, reserve_names(output_directory, inputs, whole_files=True), strict=True)
    return [
        replace(job, origin=reservation.origin, notices=job.notices + reservation.notices)
        for job, reservation in reservations
    ], unreadable


def plan_tracking_jobs(jobs: Sequence[Job], output_directory: Path) -> list[TrackingJob]:
    """Return a job for each stored movie in the files of `jobs`."""
    paths = {job.origin.path for job in jobs if split_time_point(job.origin.label)[1]}
    movies = list_movies(output_directory.absolute()) if paths else []
    return [TrackingJob(movie) for movie in movies if movie.origin.path in paths]


def _has_mask_per_job(labels_path: Path, jobs: list[Job]) -> bool:
    """Return whether `labels_path` is a directory, or a label movie of the jobs' only file."""
    is_one_file = len({job.files for job in jobs}) == 1
    return labels_path.is_dir() or (is_one_file and count_mask_frames(labels_path) > 1)


def run_job(job: Job | TrackingJob, map_blocks: ParallelMap = map_sequentially) -> JobOutcome:
    """Run `job`, with its blocks distributed by `map_blocks`. An exception becomes a failed outcome."""
    try:
        if isinstance(job, TrackingJob):
            return JobOutcome(job.origin, notices=tuple(update_movie(job.movie)))
        outcome = _analyze_field(job, map_blocks)
    except InputError as error:
        outcome = JobOutcome(job.origin, str(error))
    except MemoryError:
        outcome = JobOutcome(
            job.origin, "There is not enough memory. Use fewer --workers, or crop the image."
        )
    except Exception as error:
        outcome = JobOutcome(
            job.origin, f"TJ Skeleton failed ({' '.join(repr(error).split())}). Please report this."
        )
    return replace(outcome, notices=job.notices + outcome.notices)


def _analyze_field(job: Job, map_blocks: ParallelMap) -> JobOutcome:
    origin, target = job.origin, job.output_directory / job.origin.name
    metadata = read_run_metadata(target)
    edits = load_edits(get_edits_path(job.output_directory, origin.name))
    settings = (
        job.settings.restore_fields(job.inherited_settings, metadata["settings"])
        if metadata
        else job.settings
    )
    model, mask = load_model(settings.model, settings.device), find_mask_path(settings, origin)
    checksums = (
        hash_files(path) if path else None
        for path in (mask, find_zones_path(settings, origin.name))
    )
    provenance = build_provenance(settings, model.sha256, edits, *checksums)
    if metadata and _is_up_to_date(job, metadata, provenance):
        return JobOutcome(origin, skipped=True, notices=tuple(metadata["notices"]))
    with ExitStack() as stack:
        with job.open_file(job.path, settings.axes) as sources:
            _require_unchanged(job)
            source = share_cell_size(sources, job.field_index, settings, origin.sha256)
            origin = replace(origin, pixels_sha256=hash_pixels(source))
            result: BaseResult
            if job.in_blocks:
                inputs = provenance, origin.sha256, origin.label
                store = stack.enter_context(
                    open_block_store(job.output_directory, origin.name, inputs)
                )
                result = analyze_in_blocks(source, settings, origin, edits, store, map_blocks)
            else:
                result = analyze_scan(source, settings, origin, edits)
            _require_unchanged(job)
        del source, sources  # frees the decoded pixels before writing
        return JobOutcome(
            job.origin, notices=(*commit_result(result, job.output_directory), *result.notices)
        )


def _is_up_to_date(job: Job, metadata: dict[str, Any], provenance: dict[str, Any]) -> bool:
    """Return whether the stored result, whose `run.json` is `metadata`, is complete and current."""
    name, summary = job.origin.name, metadata["summary"]
    stored_source = SourceMetadata.from_json(name, metadata["source"])
    filenames = {*REQUIRED_FILES, *metadata["files"]}
    return (
        all(metadata.get(key) == value for key, value in provenance.items())
        and replace(stored_source, pixels_sha256=None) == job.origin
        and (summary["image"], summary["file"]) == (name, job.path.name)
        and all((job.output_directory / name / filename).exists() for filename in filenames)
    )


def _require_unchanged(job: Job) -> None:
    if get_file_versions(job.files) != job.file_versions:
        raise InputError("The file changed during the batch. Run the command again.")
