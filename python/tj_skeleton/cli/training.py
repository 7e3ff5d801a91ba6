"""The commands that score and train models."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from tj_skeleton.cli.options import (
    InputPatterns,
    LabelledDirectory,
    OutputDirectory,
    add_setting_options,
)
from tj_skeleton.errors import InputError
from tj_skeleton.evaluation.definitions import format_score_legend
from tj_skeleton.settings import Settings
from tj_skeleton.terminal import print_table, print_warning, track_progress

_TRACING_SCORES = (
    "sdr",
    "skeleton_recall",
    "junction_f1",
    "betti_error",
    "gcr",
    "mnde",
    "wrong_cells_per_100",
)
_BREAK_SCORES = (
    "break_precision",
    "break_recall",
    "break_f1",
    "marked_break_share",
    "found_break_share",
)
_Tolerance = Annotated[
    float | None,
    typer.Option(
        min=0.5,
        metavar="PX",
        help="For lines and junctions; the paper's is 5. By default it follows the cell size.",
    ),
]
_SampleSheet = Annotated[
    Path | None,
    typer.Option(
        metavar="SHEET", help="A sample sheet, to assign whole animals to the validation set."
    ),
]
_Steps = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Training steps, instead of the preset's.")
]
_Preset = Annotated[
    str,
    typer.Option(metavar="NAME", help="fine-tune; from scratch: compact, labels-only or paper."),
]


@add_setting_options("channel", "axes", "cell_diameter_px", "projection", "model", "device")
def evaluate_model(
    labelled: LabelledDirectory,
    output: OutputDirectory,
    *,
    settings: Settings,
    tolerance: _Tolerance = None,
) -> None:
    """Score the tracing and the breaks against labels."""
    from tj_skeleton.evaluation import scoring

    rows = scoring.evaluate_directory(labelled, output, settings, tolerance)
    for columns in (_TRACING_SCORES, _BREAK_SCORES):
        if scored_rows := [row for row in rows if row.keys() & columns]:
            _print_scores(scored_rows, ["image", *columns])
    print(f"All scores are in {output / 'scores.csv'}")


@add_setting_options(
    "channel",
    "axes",
    "pixel_size_um",
    "cell_diameter_px",
    "projection",
    "slices",
    "model",
    "device",
)
def generate_pseudo_labels(
    inputs: InputPatterns,
    output: OutputDirectory,
    *,
    settings: Settings,
    from_model: Annotated[
        bool,
        typer.Option("--from-model", help="Start from the shipped model's tracing, or --model's."),
    ] = False,
) -> None:
    """Make training labels from raw images."""
    from tj_skeleton.annotation.pseudo_labels import write_pseudo_labels
    from tj_skeleton.batch.inputs import find_images
    from tj_skeleton.io.plane_sets import group_plane_files
    from tj_skeleton.io.source_metadata import SourceMetadata
    from tj_skeleton.results.naming import assign_unique_names

    files = group_plane_files(find_images(inputs, print_warning), settings.axes)
    sources = assign_unique_names(
        [SourceMetadata.from_path(p, name=s.name if s else "") for p, s in files.items()]
    )
    rows, has_failed = [], False
    from_model = from_model or settings.model is not None
    for path, source in track_progress(zip(files, sources, strict=True), len(files), "Labelling"):
        try:
            rows += write_pseudo_labels(
                path, source, output, settings, files[path], from_model=from_model
            )
        except InputError as error:
            print_warning(f"Error: {path}: {error}")
            has_failed = True
    if rows:
        print_table(rows, list(rows[0]))
        print(
            f"The labels in {output} are generated automatically. "
            "Check the .rois.zip files in Fiji before you train."
        )
    if has_failed:
        raise typer.Exit(1)


def export_labels(
    results: Annotated[
        Path, typer.Argument(metavar="DIR", help="A results directory with corrections from Fiji.")
    ],
    output: OutputDirectory,
    *,
    whole: Annotated[
        bool,
        typer.Option(
            "--whole", help="You checked all of each image, and not only around the corrections."
        ),
    ] = False,
) -> None:
    """Turn results that you corrected in Fiji into a labelled directory."""
    from tj_skeleton.annotation.corrected_results import export_corrected_results

    rows = export_corrected_results(results, output, is_fully_reviewed=whole)
    print_table(rows, list(rows[0]))
    print(f"To train on them, run: tj-skeleton train {output} -o MODEL_DIR")


@add_setting_options("channel", "device")
def train_model(
    labelled: LabelledDirectory,
    output: OutputDirectory,
    *,
    settings: Settings,
    steps: _Steps = None,
    preset: _Preset = "fine-tune",
    samples: _SampleSheet = None,
    start: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A checkpoint.pt to start from.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="By default, the paper's 42.")
    ] = None,
) -> None:
    """Fine-tune the shipped model on a labelled directory. Repeat the command to resume."""
    with _require_training_extra():
        from tj_skeleton.training import run
    from tj_skeleton.training.recipe import choose_recipe

    outcome = run.train_model(
        labelled,
        output,
        choose_recipe(preset, steps, seed),
        settings,
        sample_sheet=samples,
        start=start,
    )
    if outcome.scores:
        _print_scores(outcome.scores, ["model", *_TRACING_SCORES])
    print(outcome.verdict)
    print(f"The model, for --model, is {output / 'model.onnx'}")


@add_setting_options("channel", "device")
def compare_networks(
    labelled: LabelledDirectory,
    output: OutputDirectory,
    *,
    settings: Settings,
    steps: _Steps = None,
    seeds: Annotated[int, typer.Option(min=1, metavar="N", help="Runs of each network.")] = 3,
    preset: Annotated[
        str, typer.Option(metavar="NAME", help="small (for a CPU) or paper.")
    ] = "small",
    samples: _SampleSheet = None,
    test: Annotated[
        list[Path] | None,
        typer.Option(metavar="LABELLED", help="Score on this directory too. May be repeated."),
    ] = None,
) -> None:
    """Rerun the paper's comparison and ablation. Repeat the command to resume."""
    with _require_training_extra():
        from tj_skeleton.training.comparison import run
    from tj_skeleton.training.recipe import choose_recipe

    table = run.compare_networks(
        labelled,
        output,
        choose_recipe(preset, steps),
        settings,
        seed_count=seeds,
        sample_sheet=samples,
        test_directories=test or [],
    )
    _print_scores(table, list(table[0]))
    print(f"Tables, tests and figures are in {output}")


def _print_scores(rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> None:
    print_table(rows, columns)
    print(f"\n{format_score_legend(columns)}\n")


@contextmanager
def _require_training_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f'Training needs {error.name}. In the project directory, run: pip install ".[train]"'
        ) from error
