"""The `train` command: trains a model on labelled images, and scores it before and after."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from tj_skeleton.errors import InputError
from tj_skeleton.evaluation.scores import pool_scores
from tj_skeleton.evaluation.scoring import score_image
from tj_skeleton.io.atomic import replace_atomically, write_text
from tj_skeleton.io.resources import __version__, get_resource_directory
from tj_skeleton.io.tables import write_rows
from tj_skeleton.settings import Settings
from tj_skeleton.training.checkpoints import load_checkpoint
from tj_skeleton.training.dataset import (
    LabelledImage,
    generate_examples,
    load_labelled_images,
    split_dataset,
)
from tj_skeleton.training.export import build_model_info, export_onnx
from tj_skeleton.training.loop import fit_network
from tj_skeleton.training.model_check import compare_models, describe_changes
from tj_skeleton.training.recipe import Recipe

# Smaller differences are reported as no change.
_MIN_SCORE_CHANGE = {"wrong_cells_per_100": 0.5, "junction_f1": 0.005}
_MAX_CHECKED_IMAGE_COUNT = 20  # the validation images come first


@dataclass(frozen=True)
class TrainingOutcome:
    scores: list[dict[str, Any]]  # on the validation set, before and after training
    verdict: str


def select_torch_device(requested: str) -> str:
    """Resolve the `requested` device to "cuda" or "cpu". Raises InputError if CUDA is required but
    absent.
    """
    if requested == "cuda" and not torch.cuda.is_available():
        raise InputError(
            "PyTorch finds no CUDA device. Use --device cpu, or install a CUDA build of PyTorch."
        )
    return "cuda" if requested != "cpu" and torch.cuda.is_available() else "cpu"


def train_model(
    labelled_directory: Path,
    output_directory: Path,
    recipe: Recipe,
    settings: Settings,
    *,
    sample_sheet: Path | None = None,
    start: Path | None = None,
) -> TrainingOutcome:
    """Train on `labelled_directory`, and write the model, checkpoint and scores to
    `output_directory`.

    Parameters
    ----------
    sample_sheet : Path, optional
        Assigns images to animals, so that the validation set consists of whole animals.
    start : Path, optional
        Checkpoint with the initial weights. It is also the baseline for the scores.
    """
    device = select_torch_device(settings.device)
    settings = replace(settings, device="cpu")  # for scoring: ONNX Runtime may lack CUDA
    training, validation = split_dataset(
        load_labelled_images(labelled_directory, settings), sample_sheet, recipe.seed
    )
    model_path = output_directory / "model.onnx"
    with tempfile.TemporaryDirectory() as temporary_directory:
        baseline_path = Path(temporary_directory, "start.onnx") if start else None
        if start and baseline_path:
            initial_network = load_checkpoint(start)[0]
            export_onnx(initial_network, build_model_info(initial_network, recipe), baseline_path)
        elif recipe.from_shipped:
            start = get_resource_directory("models") / "checkpoint.pt"
        rows = _score_images("before", validation, replace(settings, model=baseline_path))
        network, losses = fit_network(
            list(generate_examples(training, recipe)),
            recipe,
            output_directory / "checkpoint.pt",
            start=start,
            device=device,
        )
        export_onnx(network, build_model_info(network, recipe), model_path)
        images = {
            image.path.relative_to(labelled_directory).as_posix(): image.image
            for image in [*validation, *training][:_MAX_CHECKED_IMAGE_COUNT]
        }
        checks = compare_models(images, baseline_path, model_path)
    write_rows(output_directory / "check.csv", checks, list(checks[0]))
    _write_curves(output_directory, losses)
    verdict = (
        "The new model is untested: label a second image or animal, so that one can be held back."
    )
    if rows := rows + _score_images("after", validation, replace(settings, model=model_path)):
        write_rows(output_directory / "scores.csv", rows, list(rows[0]))
        verdict = _describe_score_change(*rows)
    if changes := describe_changes(checks):
        verdict = (
            f"The new model CHANGES your results: {'; '.join(changes)}. Compare both models' "
            f"previews of the images in check.csv before you use it. {verdict}"
        )
    record = {
        "version": __version__,
        "recipe": asdict(recipe),
        "device": device,
        "trained_on": [image.path.relative_to(labelled_directory).as_posix() for image in training],
        "held_back": [
            image.path.relative_to(labelled_directory).as_posix() for image in validation
        ],
        "verdict": verdict,
    }
    write_text(output_directory / "training.json", json.dumps(record, indent=1) + "\n")
    return TrainingOutcome(rows, verdict)


def _score_images(
    model_name: str, images: Sequence[LabelledImage], settings: Settings
) -> list[dict[str, Any]]:
    """Return one row of pooled scores, or none if there are no `images`."""
    scores = [score_image(image.path, settings) for image in images]
    return [{"model": model_name, **pool_scores(scores)}] if scores else []


def _describe_score_change(before: dict[str, Any], after: dict[str, Any]) -> str:
    score_names = [
        name
        for name in _MIN_SCORE_CHANGE
        if not np.isnan(after.get(name, np.nan) + before.get(name, np.nan))
    ]
    changes = ", ".join(f"{name} {before[name]:.3g} -> {after[name]:.3g}" for name in score_names)
    for name in score_names:  # in order of priority
        improvement = (after[name] - before[name]) * (1 if name == "junction_f1" else -1)
        if improvement < -_MIN_SCORE_CHANGE[name]:
            return f"The new model is WORSE on the held-back labels ({changes}). Keep the old one."
        if improvement > _MIN_SCORE_CHANGE[name]:
            return f"The new model agrees better with the held-back labels ({changes})."
    return f"The new model is no better on the held-back labels ({changes})."


def _write_curves(output_directory: Path, losses: list[float]) -> None:
    write_rows(
        output_directory / "losses.csv",
        ({"step": step, "loss": loss} for step, loss in enumerate(losses, 1)),
        ("step", "loss"),
    )
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes, window_size = figure.subplots(), max(1, len(losses) // 20)
    axes.plot(range(1, len(losses) + 1), losses, color="#bbbbbb", lw=0.5, label="each batch")
    axes.plot(
        np.arange(len(losses) - window_size + 1) + (window_size + 1) / 2,
        np.convolve(losses, np.ones(window_size) / window_size, "valid"),
        label=f"mean of {window_size}",
    )
    axes.set(xlabel="step", ylabel="training loss (equation 8)")
    axes.legend()
    with replace_atomically(output_directory / "curves.png") as temporary_path:
        figure.savefig(temporary_path, dpi=130)
