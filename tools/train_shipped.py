"""Train the four shipped networks, and overwrite their weights in this checkout.

    python tools/train_shipped.py DATA START WORK

DATA holds train/ as docs/benchmarks.md describes. START is the models directory of version 0.3.1:
its model labels the real images, and its checkpoint has the initial weights. Repeat the command to
resume: it skips what is already in WORK, which takes 12 GB. It needs a C++ compiler.
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch
from label_training_images import find_source, label_images
from train_small_networks import train_small_networks
from work_files import load_or_compute

from tj_skeleton.inference.model import get_model_path, load_model
from tj_skeleton.training.checkpoints import load_checkpoint, save_checkpoint
from tj_skeleton.training.export import build_model_info, export_onnx
from tj_skeleton.training.loop import fit_network
from tj_skeleton.training.quantization import quantize_model
from tj_skeleton.training.recipe import PRESETS
from tj_skeleton.training.run import select_torch_device

FIRST_RECIPE = replace(
    PRESETS["compact"],
    steps=8_400,
    batch_size=6,
    window_px=160,
    learning_rate=8e-4,
    warmup_steps=100,
    planted_share=0.3,
    empty_share=0.055,
    frozen_statistics=True,
)
# The second stage has larger windows, which hold a whole giant cell or a small tear.
RECIPES = (
    FIRST_RECIPE,
    replace(FIRST_RECIPE, steps=3_800, batch_size=5, window_px=192, learning_rate=6e-4, seed=43),
)
CELLS_PER_REPEAT_SQUARED = 16


def count_repeats(name, image):
    """Weight an image by the root of its labelled cell count, and double it if its source traced it."""
    cell_count = image.valid.sum() / image.diameter_px**2
    repeat_count = round((cell_count / CELLS_PER_REPEAT_SQUARED) ** 0.5)
    return repeat_count * (2 if find_source(name).labels == "skeleton" else 1)


def average_checkpoints(first_path, second_path):
    """The first stage alone takes giant cells for tears, and the second draws borders in real tears."""
    first, second = (load_checkpoint(path)[0] for path in (first_path, second_path))
    with torch.no_grad():
        for weights, others in zip(first.parameters(), second.parameters(), strict=True):
            weights.lerp_(others, 0.5)
    return first


def train_unet(real_images, start_path, work_directory):
    intact = [own for name, own in real_images.items() for _ in range(count_repeats(name, own))]
    device = select_torch_device("auto")
    progress_paths = [work_directory / f"progress-{number}.pt" for number in (1, 2)]
    for recipe, initial_path, progress_path in zip(
        RECIPES, (start_path, progress_paths[0]), progress_paths, strict=True
    ):
        fit_network(
            [],
            recipe,
            progress_path,
            intact=intact,
            start=initial_path,
            device=device,
            is_compiled=device == "cpu",
        )
    network = average_checkpoints(*progress_paths)
    save_checkpoint(get_model_path(None).with_name("checkpoint.pt"), network)
    export_onnx(network, build_model_info(network, recipe), work_directory / "float.onnx")
    quantize_model(work_directory / "float.onnx", recipe, get_model_path(None))


def main(data_directory, start_directory, work_directory):
    teacher = load_model(start_directory / "model.onnx", "cpu")
    # Inactive channels decay to denormals, which are slow. Loading the first model resets this flag.
    torch.set_flush_denormal(True)
    labels_path = work_directory / "labels.pickle"
    real_images = load_or_compute(
        labels_path,
        lambda: dict(label_images(data_directory / "train", teacher)),
    )
    train_unet(real_images, start_directory / "checkpoint.pt", work_directory)
    train_small_networks(labels_path)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
