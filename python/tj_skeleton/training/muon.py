"""The Muon optimiser (Jordan et al. 2024), for convolution kernels.

`torch.optim.Muon` accepts only matrices, and always computes in bfloat16. On a CPU that emulates
bfloat16, that takes a fifth of each training step.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_MOMENTUM = 0.95
_MIN_MOMENTUM = 1e-15  # inactive channels would decay to denormals, which are slow on a CPU
_ADAMW_UPDATE_RMS = 0.2  # updates are scaled to this, so that one learning rate serves both
_NEWTON_SCHULZ_COEFFICIENTS, _NEWTON_SCHULZ_STEP_COUNT = (3.4445, -4.775, 2.0315), 5


class Muon(torch.optim.Optimizer):
    """Each channels-last kernel is updated as a matrix with one row per filter."""

    def __init__(self, kernels: Sequence[Tensor], weight_decay: float) -> None:
        super().__init__(kernels, {"lr": 0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in group["params"]:
            matrix, gradient = _view_as_matrix(kernel), _view_as_matrix(kernel.grad)
            momentum = self.state[kernel].setdefault("momentum_buffer", torch.zeros_like(matrix))
            momentum.copy_(momentum.lerp(gradient, 1 - _MOMENTUM).hardshrink(_MIN_MOMENTUM))
            update = _orthogonalize(gradient.lerp(momentum, _MOMENTUM))
            matrix *= 1 - group["lr"] * group["weight_decay"]
            matrix -= group["lr"] * _ADAMW_UPDATE_RMS * math.sqrt(max(matrix.shape)) * update


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular values moved close to 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalize(matrix.T).T
    first, second, third = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    # Each iteration multiplies the matrix by a polynomial in its Gram matrix, which is far smaller.
    gram, product = matrix @ matrix.T, torch.eye(len(matrix), device=matrix.device)
    for _ in range(_NEWTON_SCHULZ_STEP_COUNT):
        polynomial = torch.addmm(gram, gram, gram, beta=second, alpha=third)
        polynomial.diagonal().add_(first)
        gram, product = polynomial @ gram @ polynomial, polynomial @ product
    return product @ matrix


def _view_as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)
