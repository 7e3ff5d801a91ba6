"""`compare`: train five networks with one split and one budget, over several seeds."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from tj_skeleton.errors import InputError
from tj_skeleton.inference.model import load_model
from tj_skeleton.io.atomic import write_text
from tj_skeleton.io.tables import write_rows
from tj_skeleton.settings import Settings
from tj_skeleton.training.comparison import figures, tables
from tj_skeleton.training.comparison.predictions import (
    SkeletonPrediction,
    predict_by_thinning,
    predict_by_tracing,
    resample_to_working_scale,
)
from tj_skeleton.training.dataset import generate_examples, load_labelled_images, split_dataset
from tj_skeleton.training.export import build_model_info, export_onnx
from tj_skeleton.training.loop import fit_network
from tj_skeleton.training.recipe import Recipe
from tj_skeleton.training.run import select_torch_device

PAPER_METHOD, DECODER_METHOD = "U-Net + CBAM + clDice", "the same + our decoder"
_PAPER_TOLERANCE_PX = 5.0
# Each network's kind, and whether it has CBAM and clDice. The last three are the ablation.
NETWORKS: dict[str, tuple[Literal["unet", "resunet", "unet++"], bool, bool]] = {
    "UNet++": ("unet++", False, False),
    "ResUNet": ("resunet", False, False),
    "U-Net": ("unet", False, False),
    "U-Net + CBAM": ("unet", True, False),
    PAPER_METHOD: ("unet", True, True),
}


def compare_networks(
    labelled_directory: Path,
    output_directory: Path,
    recipe: Recipe,
    settings: Settings,
    *,
    seed_count: int,
    sample_sheet: Path | None = None,
    test_directories: Sequence[Path] = (),
) -> list[dict[str, Any]]:
    """Train and score `NETWORKS`, write the tables and figures, and return Table 2 as text rows.

    Each network is trained `seed_count` times, and scored on the validation split and on each of
    `test_directories`. With `sample_sheet`, the split is by animal. A repeated call resumes.
    """
    device = select_torch_device(settings.device)
    training, validation = split_dataset(
        load_labelled_images(labelled_directory, settings), sample_sheet, recipe.seed
    )
    if not validation:
        raise InputError(
            "A comparison needs at least two labelled images or animals, "
            "so that one can be held out for validation. Label more."
        )
    image_sets = {"held back": validation} | {
        str(directory): load_labelled_images(directory, settings) for directory in test_directories
    }
    image_sets = {
        name: [resample_to_working_scale(image, recipe) for image in images]
        for name, images in image_sets.items()
    }
    examples, tolerance_px = (
        list(generate_examples(training, recipe)),
        None if recipe.rescale else _PAPER_TOLERANCE_PX,
    )
    rows: list[dict[str, Any]] = []
    first_predictions: dict[str, dict[str, SkeletonPrediction]] = {name: {} for name in image_sets}
    for seed in range(recipe.seed, recipe.seed + seed_count):
        for number, (network_name, (kind, has_cbam, has_cldice)) in enumerate(NETWORKS.items(), 1):
            architecture = replace(recipe.architecture, kind=kind, cbam=has_cbam)
            run_recipe = replace(
                recipe,
                architecture=architecture,
                seed=seed,
                cldice_weight=recipe.cldice_weight * has_cldice,
            )
            run_directory = output_directory / "runs" / f"network-{number}-seed-{seed}"
            network, _ = fit_network(
                examples,
                run_recipe,
                run_directory / "checkpoint.pt",
                device=device,
                title=f"{network_name}, seed {seed}",
            )
            export_onnx(
                network, build_model_info(network, run_recipe), run_directory / "model.onnx"
            )
            model = load_model(run_directory / "model.onnx", "cpu")
            predictors = {network_name: predict_by_thinning}
            if network_name == PAPER_METHOD:
                predictors[DECODER_METHOD] = predict_by_tracing
            for (method, predict), (name, images) in product(
                predictors.items(), image_sets.items()
            ):
                for image in images:
                    prediction = predict(model, image)
                    first_predictions[name].setdefault(method, prediction)
                    rows.append(
                        {"set": name, "method": method, "seed": seed, "image": str(image.path)}
                        | dict.fromkeys(tables.METRICS, float("nan"))
                        | prediction.compute_scores(image.labels, tolerance_px)
                    )

    scores, methods, ablation = pd.DataFrame(rows), [*NETWORKS, DECODER_METHOD], list(NETWORKS)[2:]
    summary = tables.summarize_scores(scores, methods)
    for name, content in (
        ("scores", rows),
        ("table2", summary),
        ("ablation", tables.summarize_scores(scores, ablation)),
        ("wilcoxon", tables.run_wilcoxon_tests(scores, PAPER_METHOD)),
    ):
        write_rows(output_directory / f"{name}.csv", content, list(content[0]))
    figures.write_box_plots(output_directory / "box_plots.png", scores, methods)
    figures.write_box_plots(output_directory / "ablation.png", scores, ablation)
    figures.write_prediction_panels(
        output_directory / "side_by_side.png",
        [(name, images[0], first_predictions[name]) for name, images in image_sets.items()],
    )
    budget = {
        "recipe": asdict(recipe),
        "seeds": seed_count,
        "device": device,
        "trained_on": [str(image.path) for image in training],
    }
    write_text(output_directory / "budget.json", json.dumps(budget, indent=1) + "\n")
    return tables.format_summary(summary)
