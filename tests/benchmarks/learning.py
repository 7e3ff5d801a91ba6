"""Pseudo-labels, fine-tuning, and the paper's comparison: python learning.py DATA [PART...]

It prints every figure of the section "Training" in docs/benchmarks.md. With --quick, it takes two
steps on a few images, which checks the script and gives no meaningful figures.
"""

import contextlib
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import EXECUTABLE, measure_command, print_metrics, register_benchmark, run_benchmarks

import tj_skeleton
from helpers import run_cli
from tj_skeleton.annotation.pseudo_labels import compute_pseudo_labels
from tj_skeleton.annotation.writer import write_labels
from tj_skeleton.api import open_field
from tj_skeleton.cli.demo import write_specimen
from tj_skeleton.evaluation.labels import Labels
from tj_skeleton.evaluation.metrics import match_cells
from tj_skeleton.evaluation.scoring import evaluate_directory
from tj_skeleton.settings import Settings
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.random_fields import simulate_random_field
from tj_skeleton.simulation.stacks import simulate_stack
from tj_skeleton.simulation.staining import Stain

IS_QUICK = "--quick" in sys.argv
# The manual's heading for each column of table2.csv.
COMPARISON_HEADINGS = {
    "sdr": "SDR",
    "skeleton_recall": "recall",
    "junction_f1": "junction F1",
    "betti_error_per_window": "Betti error",
    "gcr": "GCR",
    "mnde": "MNDE",
    "line_width_px": "width, px",
    "wrong_cells_per_100": "wrong cells",
}


def list_seeds(first_seed, count):
    return range(first_seed, first_seed + (2 if IS_QUICK else count))


def get_step_options(step_count):
    return "--steps", 2 if IS_QUICK else step_count


def compute_pseudo_label_f1(specimen):
    with open_field(specimen.image) as (source, metadata):
        result = compute_pseudo_labels(source, metadata, Settings())[0]
    return match_cells(result.labels, specimen.cells).f1


def compute_model_f1(specimen, model):
    return match_cells(tj_skeleton.analyze(specimen.image, model=model).labels, specimen.cells).f1


@register_benchmark
def score_pseudo_labels(_, temporary_directory):
    print_metrics(
        "6 simulated stacks",
        cell_f1=float(
            np.mean([compute_pseudo_label_f1(simulate_stack(seed)) for seed in list_seeds(8001, 6)])
        ),
    )
    # Damaged, noisy stacks, on which a network can be more accurate than its labels.
    damage_options = {
        "stain": Stain(gap_fraction=0.15, granules_per_cell=15, edge_spread=0.35),
        "photons": 15,
    }
    for seed in list_seeds(8011, 10):
        write_specimen(
            temporary_directory / "raw" / f"{seed}.tif", simulate_stack(seed, **damage_options)
        )
    run_cli(
        "pseudo-label", temporary_directory / "raw", "-o", temporary_directory / "lab"
    ).assert_ok()
    run_cli(
        "train",
        temporary_directory / "lab",
        "-o",
        temporary_directory / "net",
        "--preset",
        "labels-only",
        *get_step_options(1000),
    ).assert_ok()
    test_stacks = [simulate_stack(seed, **damage_options) for seed in list_seeds(8021, 6)]
    network_scores = [
        compute_model_f1(stack, temporary_directory / "net/model.onnx") for stack in test_stacks
    ]
    print_metrics(
        "6 new damaged stacks, cell F1",
        labels=float(np.mean([compute_pseudo_label_f1(stack) for stack in test_stacks])),
        network=float(np.mean(network_scores)),
    )


@register_benchmark
def time_fine_tuning(_, temporary_directory):
    for seed in list_seeds(8031, 4):
        write_specimen(temporary_directory / "raw" / f"{seed}.tif", simulate_stack(seed))
    commands = (
        ["pseudo-label", temporary_directory / "raw", "-o", temporary_directory / "lab"],
        [
            "train",
            temporary_directory / "lab",
            "-o",
            temporary_directory / "net",
            *get_step_options(200),
        ],
        [
            "analyze",
            temporary_directory / "raw",
            "-o",
            temporary_directory / "out",
            "--model",
            temporary_directory / "net/model.onnx",
        ],
    )
    seconds = {command[0]: measure_command(EXECUTABLE, *command)[0] for command in commands}
    fields = (simulate_stack(8035), simulate_field(8036))
    scores = [compute_model_f1(field, temporary_directory / "net/model.onnx") for field in fields]
    print_metrics(
        "4 simulated stacks, seconds",
        **seconds,
        new_stack_f1=scores[0],
        new_field_f1=scores[1],
    )


@register_benchmark
def score_endothelium(data_directory, temporary_directory):
    start = time.perf_counter()
    print(
        run_cli(
            "train",
            data_directory / "train/endothelium-lu",
            "-o",
            temporary_directory,
            *get_step_options(2000),
        )
        .assert_ok()
        .stdout
    )
    seconds = time.perf_counter() - start
    for name, model in (("shipped", None), ("fine-tuned", temporary_directory / "model.onnx")):
        total = evaluate_directory(
            data_directory / "validation/endothelium-lu",
            temporary_directory / name,
            Settings(model=model),
        )[-1]
        print_metrics(
            f"real endothelium, {name}",
            **{column: total[column] for column in ("wrong_cells_per_100", "junction_f1")},
        )
    print_metrics("fine-tuning", seconds=seconds)


@register_benchmark
def score_comparison(data_directory, temporary_directory):
    """Run the paper's comparison. A second run resumes, until build/comparison is deleted."""
    directory = temporary_directory if IS_QUICK else Path("build/comparison")
    rng, count = np.random.default_rng(8040), 0
    while count < (10 if IS_QUICK else 100):
        field = simulate_random_field(rng, (384, 384), rng.uniform(24, 44))
        if not field.cell_free_mask.any():
            write_specimen(directory / "simulated" / f"{count:03}.tif", field)
            write_labels(
                directory / "simulated",
                f"{count:03}",
                Labels(field.skeleton, field.junctions, ~field.cell_free_mask),
            )
            count += 1
    for name in ("zo1-hipsc-dlite", "fly-embryo-kursawe", "fly-ishihara"):
        shutil.copytree(
            data_directory / "validation" / name,
            directory / "real" / name,
            dirs_exist_ok=True,
            copy_function=shutil.copyfile,
        )
    with contextlib.chdir(directory):
        options = (*get_step_options(2000), "--seeds", 1 if IS_QUICK else 3)
        run_cli("compare", "simulated", "-o", "results", "--test", "real", *options).assert_ok()
    print_comparison(directory / "results")


def print_comparison(directory):
    """Print the means as a Markdown table, then the p-values against the paper's network."""
    print("| images | network |", " | ".join(COMPARISON_HEADINGS.values()), "|")
    print("|---" * (2 + len(COMPARISON_HEADINGS)) + "|")
    for row in pd.read_csv(directory / "table2.csv").to_dict("records"):
        images = "real" if row["set"] == "real" else "simulated"
        means = [f"{row[name]:.{3 if row[name] < 2 else 1}f}" for name in COMPARISON_HEADINGS]
        print("|", " | ".join([images, row["method"], *means]), "|")
    tests = pd.read_csv(directory / "wilcoxon.csv")
    p_values = tests.pivot(index=["set", "method"], columns="metric", values="p_value")
    print("Wilcoxon p-values", p_values.round(3).to_string(), sep="\n")


if __name__ == "__main__":
    if IS_QUICK:
        sys.argv.remove("--quick")
    run_benchmarks()
