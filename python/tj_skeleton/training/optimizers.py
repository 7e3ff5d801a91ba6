"""Table 1's AdamW and cosine schedule, with optional Muon for the inner convolutions."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from tj_skeleton.training.muon import Muon
from tj_skeleton.training.recipe import Recipe

_MIN_MUON_CHANNELS = 32  # the stem, the heads and the attention are too narrow to orthogonalise


def compute_learning_rate(recipe: Recipe, step: int) -> float:
    """Return the learning rate at `step`: cosine annealing, with an optional linear warm-up."""
    cosine = (1 + math.cos(math.pi * step / recipe.steps)) / 2
    rate = recipe.final_learning_rate + (recipe.learning_rate - recipe.final_learning_rate) * cosine
    return rate * min(1, (step + 1) / (recipe.warmup_steps + 1))


class Optimizers:
    """The optimisers, gradient scaler and gradient clipping of a channels-last network."""

    def __init__(self, network: nn.Module, recipe: Recipe, scaler: torch.GradScaler) -> None:
        self._network, self._recipe, self._scaler = network, recipe, scaler
        weights = list(network.parameters())
        kernels = [weight for weight in weights if recipe.muon and _is_inner_kernel(weight)]
        adamw_weights = [
            weight for weight in weights if not (recipe.muon and _is_inner_kernel(weight))
        ]
        decay = recipe.weight_decay
        self._optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(adamw_weights, weight_decay=decay, fused=True)
        ]
        if kernels:
            self._optimizers.append(Muon(kernels, decay))

    def update_weights(self, loss: Tensor, step: int) -> None:
        self._network.zero_grad()
        torch.autograd.backward(self._scaler.scale(loss))
        for optimizer in self._optimizers:
            self._scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(
            self._network.parameters(), self._recipe.max_gradient_norm, foreach=True
        )
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = compute_learning_rate(self._recipe, step)
            self._scaler.step(optimizer)
        self._scaler.update()

    def get_state(self) -> list[dict[str, Any]]:
        return [
            self._scaler.state_dict(),
            *(optimizer.state_dict() for optimizer in self._optimizers),
        ]

    def load_state(self, state: list[dict[str, Any]]) -> None:
        self._scaler.load_state_dict(state[0])
        for optimizer, optimizer_state in zip(self._optimizers, state[1:], strict=True):
            optimizer.load_state_dict(optimizer_state)


def _is_inner_kernel(weight: Tensor) -> bool:
    return weight.dim() == 4 and min(weight.shape[:2]) >= _MIN_MUON_CHANNELS
