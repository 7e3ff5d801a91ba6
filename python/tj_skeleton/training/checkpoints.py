"""Checkpoint files. They hold only tensors and plain values, so loading one executes no code."""

import pickle
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from tj_skeleton.errors import InputError
from tj_skeleton.io.atomic import replace_atomically
from tj_skeleton.training.networks import DualHeadNetwork
from tj_skeleton.training.recipe import Architecture

_FORMAT = 2  # 1 had no `grading` in its architecture


def save_checkpoint(path: Path, network: DualHeadNetwork, **progress: Any) -> None:
    """Atomically write the architecture and weights of `network`, and the `progress` entries."""
    state = {
        "format": _FORMAT,
        "architecture": asdict(network.architecture),
        "weights": network.state_dict(),
    }
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        torch.save(state | progress, file)


def load_checkpoint(path: Path) -> tuple[DualHeadNetwork, dict[str, Any]]:
    """Return the network and the checkpoint's full dictionary, or raise InputError."""
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        network = DualHeadNetwork(Architecture(**state["architecture"]))
        network.load_state_dict(state["weights"])
    except (
        OSError,
        EOFError,
        RuntimeError,
        KeyError,
        TypeError,
        IndexError,
        pickle.UnpicklingError,
    ) as error:
        raise InputError(
            f"{path} is not a TJ Skeleton checkpoint. Give a checkpoint.pt that `train` wrote."
        ) from error
    return network, state
