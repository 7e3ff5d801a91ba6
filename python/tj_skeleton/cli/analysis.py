"""The commands that measure images."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tj_skeleton.cli.options import (
    ImageJLocation,
    InputPatterns,
    OutputDirectory,
    add_setting_options,
)
from tj_skeleton.settings import Settings
from tj_skeleton.terminal import print_table, print_warning, track_progress

if TYPE_CHECKING:
    from tj_skeleton.batch.jobs import JobOutcome
    from tj_skeleton.io.image_source import ImageSource

_MAX_PRINTED_ROWS = 20
_QUALITY_COLUMNS = ("image", "quality", "quality_reason")
# Summary columns that --measure-channel and --nuclei-channel add.
_CHANNEL_COLUMN_SUFFIXES = ("_border_loss", "anucleate_fraction", "binucleate_fraction")


@add_setting_options()
def analyze_images(
    inputs: InputPatterns,
    output: OutputDirectory,
    *,
    settings: Settings,
    imagej: ImageJLocation = None,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="The number of images, or blocks of a large image, in parallel. Default: one per core.",
        ),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")
    ] = None,
) -> None:
    """Trace and measure images, and track movies. A rerun skips those that are unchanged."""
    from tj_skeleton.batch.jobs import SourceOpener
    from tj_skeleton.batch.runner import run_batch
    from tj_skeleton.io.image_files import open_image_sources
    from tj_skeleton.io.source_metadata import split_time_point
    from tj_skeleton.results.run_metadata import iterate_run_metadata, list_pooling_warnings
    from tj_skeleton.results.tracks import list_movies

    printed_warnings: set[object] = set()

    def report_outcomes(outcomes: Iterator["JobOutcome"], total: int) -> Iterator["JobOutcome"]:
        for outcome in track_progress(outcomes, total, "Analysing"):
            source = outcome.origin
            if outcome.error:
                location = f"{source.path} {source.label}" if source.label else source.path
                print_warning(f"Error: {location}: {outcome.error}")
            for warning in outcome.notices:
                # A warning that a movie's frames have in common is printed once.
                key = source.path, split_time_point(source.label)[0], warning
                if key not in printed_warnings:
                    printed_warnings.add(key)
                    print_warning(f"{source.name}: {warning}")
            yield outcome

    open_file: SourceOpener = open_image_sources
    if imagej:
        from tj_skeleton.fiji.jvm import start_imagej

        start_imagej(imagej)  # to fail once for a bad path, and not once for each image
        open_file = partial(_open_with_imagej, imagej)
    outcomes = run_batch(
        inputs,
        output,
        settings,
        workers=workers,
        scheduler=scheduler,
        open_file=open_file,
        track_outcomes=report_outcomes,
        track_blocks=partial(track_progress, in_logs=True),
        report_skipped=print_warning,
    )
    succeeded = [outcome for outcome in outcomes if not outcome.error]
    names = {outcome.origin.name for outcome in succeeded}
    runs, rows = {}, []
    for name, run in iterate_run_metadata(output):
        runs[name] = {key: run[key] for key in ("source", "channel")}  # little memory per frame
        if name in names:
            is_printed = len(names) <= _MAX_PRINTED_ROWS
            summary = run["summary"]
            rows.append(summary if is_printed else {c: summary.get(c) for c in _QUALITY_COLUMNS})
    if rows and len(names) <= _MAX_PRINTED_ROWS:
        _print_summaries(rows)
    _print_quality(rows)
    for warning in list_pooling_warnings(runs):
        print(warning)
    skipped_count = sum(outcome.skipped for outcome in succeeded)
    failed_count = len(outcomes) - len(succeeded)
    if succeeded:
        print(
            f"{len(succeeded) - skipped_count} analysed, {skipped_count} unchanged, {failed_count} failed. "
            f"Results are in {output}"
        )
    paths = {outcome.origin.path for outcome in succeeded}
    for movie in list_movies(output)[:_MAX_PRINTED_ROWS]:
        if movie.origin.path in paths and movie.directory.exists():
            print(f"Tracks are in {movie.directory}")
    if failed_count:
        raise typer.Exit(1)


def _print_summaries(summaries: Sequence[Mapping[str, Any]]) -> None:
    """Print the headline measures of each image, and then those of any other channels."""
    from tj_skeleton.measures.columns import HEADLINE_MEASURES

    rows = []
    for summary in summaries:
        low, high = summary.get("border_loss_low"), summary.get("border_loss_high")
        is_defined = low is not None and low <= high  # false for NaN
        rows.append({**summary, "90% interval": f"{low:.3f}-{high:.3f}" if is_defined else None})
    primary, *others = HEADLINE_MEASURES
    print_table(rows, ["image", "quality", "cell_count", primary, "90% interval", *others])
    columns = dict.fromkeys(column for row in rows for column in row)
    if channel_columns := [c for c in columns if c.endswith(_CHANNEL_COLUMN_SUFFIXES)]:
        print_table(rows, ["image", *channel_columns])


def _print_quality(summaries: Sequence[Mapping[str, Any]]) -> None:
    """Print the count of each rating, and the reasons for those that are not good, worst first."""
    from tj_skeleton.study.formatting import QUALITY_LABELS, format_list, format_quality_counts

    if len(summaries) > 1:
        ratings = (summary.get("quality") or "" for summary in summaries)
        print(f"Image quality: {format_quality_counts(ratings)}.")
    lines = []
    for quality, label in QUALITY_LABELS.items():
        names_by_reason = defaultdict(list)
        for summary in summaries:
            if summary.get("quality") == quality and summary["quality_reason"]:
                names_by_reason[summary["quality_reason"]].append(summary["image"])
        for reason, names in names_by_reason.items():
            lines.append(f"{label.capitalize()} ({reason}): {format_list(names, 6)}")
    for line in lines[:_MAX_PRINTED_ROWS]:
        print(line)


def _open_with_imagej(
    imagej: str, path: Path, axes: str | None
) -> AbstractContextManager[list["ImageSource"]]:
    from tj_skeleton.fiji.images import open_with_imagej

    return open_with_imagej(path, imagej, axes)


def run_demo(
    output: OutputDirectory = Path("tj-demo"),
    study: Annotated[
        bool, typer.Option("--study", help="Simulate and report a study of twelve animals.")
    ] = False,
) -> None:
    """Analyse a simulated stack, to see the results."""
    from tj_skeleton.cli.demo import run_stack_demo, run_study_demo

    if study:
        print(
            "Simulating 24 small stacks: three groups of four animals. None of this is real data."
        )
        print(f"Open {run_study_demo(output)}")
        return
    print("Simulating a 2048 x 2048 x 12 stack of RPE with breaks. It is not a real image.")
    preview, row, true_fraction = run_stack_demo(output)
    _print_summaries([row])
    _print_quality([row])
    print(f"The true border_loss is {true_fraction:.3f}. Open {preview}")
