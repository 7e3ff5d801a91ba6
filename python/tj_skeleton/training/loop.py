"""The optimisation loop: Table 1's recipe with mixed precision, checkpoints and resume."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Array
from tj_skeleton.simulation.real_fields import RealImage
from tj_skeleton.terminal import track_progress
from tj_skeleton.training.attention import compile_attention
from tj_skeleton.training.batches import generate_batches
from tj_skeleton.training.checkpoints import load_checkpoint, save_checkpoint
from tj_skeleton.training.examples import GRADING_PLANES, INPUT_PLANES, TRACING_PLANES
from tj_skeleton.training.grading_loss import compute_grading_loss
from tj_skeleton.training.losses import compute_composite_loss
from tj_skeleton.training.networks import DualHeadNetwork
from tj_skeleton.training.optimizers import Optimizers
from tj_skeleton.training.recipe import Recipe

_CHECKPOINT_INTERVAL_S = 15


def fit_network(
    examples: Sequence[Array],
    recipe: Recipe,
    checkpoint: Path,
    *,
    intact: Sequence[RealImage] = (),
    start: Path | None = None,
    device: str = "cpu",
    is_compiled: bool = False,
    title: str = "Training",
) -> tuple[DualHeadNetwork, list[float]]:
    """Train a network, and return it with the loss at each step.

    Parameters
    ----------
    examples : sequence of (planes, H, W) float16
        Labelled examples, from `generate_examples`.
    checkpoint : Path
        Written periodically. If it exists, training resumes from it; InputError is raised if it
        belongs to other `examples`, `recipe` or `start`.
    intact : sequence of RealImage
        Real images to which synthetic damage is applied.
    start : Path, optional
        Checkpoint with the initial weights.
    is_compiled : bool
        Makes a step on a CPU a fifth shorter. It needs a C++ compiler, and minutes to start.
    """
    torch.manual_seed(recipe.seed)
    network = load_checkpoint(start)[0] if start else DualHeadNetwork(recipe.architecture)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    network.train(not recipe.frozen_statistics)
    precision = _select_half_precision(device)
    scaler = torch.GradScaler(device, enabled=precision == torch.float16)
    optimizers = Optimizers(network, recipe, scaler)
    fingerprint, losses = _compute_fingerprint(examples, recipe, start), []
    if checkpoint.exists():
        saved_network, state = load_checkpoint(checkpoint)
        if state.get("job") != fingerprint:
            raise InputError(
                f"{checkpoint.parent} holds a run with other images or settings. "
                "Choose a new output directory, or repeat that run's command to resume it."
            )
        network.load_state_dict(saved_network.state_dict())
        optimizers.load_state(state["optimizers"])
        losses = state["losses"].tolist()

    if is_compiled:
        compile_attention(network)
    steps, last_save_time = range(len(losses), recipe.steps), time.monotonic()
    batches = generate_batches(examples, recipe, intact, steps, device)
    for step in track_progress(steps, len(steps), title, in_logs=True):
        batch = next(batches)
        with torch.autocast(device, precision, enabled=precision is not None):
            skeleton, junction, *grading = network(batch[:, INPUT_PLANES])
        loss = compute_composite_loss(skeleton, junction, batch[:, TRACING_PLANES], recipe)
        if grading:
            loss = loss + compute_grading_loss(grading[0], grading[1], batch[:, GRADING_PLANES])
        optimizers.update_weights(loss, step)
        losses.append(loss.item())
        if step == steps[-1] or time.monotonic() - last_save_time > _CHECKPOINT_INTERVAL_S:
            save_checkpoint(
                checkpoint,
                network,
                job=fingerprint,
                optimizers=optimizers.get_state(),
                losses=torch.tensor(losses),
            )
            last_save_time = time.monotonic()
    return network.cpu().eval(), losses


def _select_half_precision(device: str) -> torch.dtype | None:
    """Return a natively supported 16-bit dtype, or None. Emulation is slower than float32."""
    if device == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


def _compute_fingerprint(examples: Sequence[Array], recipe: Recipe, start: Path | None) -> str:
    digest = hashlib.sha256(repr(asdict(recipe)).encode() + (start.read_bytes() if start else b""))
    for example in examples:
        digest.update(example.tobytes())
    return digest.hexdigest()
