"""The composite loss, equations 5-8 of the paper. Pixels outside `valid` are ignored."""

import torch
from torch import Tensor
from torch.nn import functional

from tj_skeleton.training.recipe import Recipe

_FOCAL_ALPHA, _FOCAL_GAMMA = 0.85, 2.0  # section 2.3
_SKELETON_ITERATIONS = 2  # each erodes one pixel from both sides, which suffices for 5 px tubes
_TISSUE_WEIGHT = 4.0


def compute_composite_loss(
    skeleton: Tensor, junction: Tensor, targets: Tensor, recipe: Recipe
) -> Tensor:
    """Return the scalar loss of the two tracing heads' logits, for the `TRACING_PLANES` in
    `targets`.
    """
    border_target, junction_target, tissue_target, border_valid, junction_valid, tissue_valid = (
        targets.unbind(1)
    )
    border, tissue = skeleton.float().unbind(1)
    junction_logits = junction.float()[:, 0]
    predicted, expected = torch.sigmoid(border) * border_valid, border_target * border_valid
    centreline_loss = (  # equation 6
        compute_weighted_bce(border, border_target, border_valid, recipe.max_border_weight)
        + compute_dice_loss(predicted, expected)
    )
    if recipe.cldice_weight:
        centreline_loss = centreline_loss + recipe.cldice_weight * compute_cldice_loss(
            predicted, expected
        )
    junction_loss = 0.5 * (  # equation 7
        compute_focal_loss(junction_logits, junction_target, junction_valid)
        + compute_weighted_bce(
            junction_logits, junction_target, junction_valid, recipe.max_junction_weight
        )
    )
    total = centreline_loss + recipe.junction_weight * junction_loss  # equation 8
    return total + _TISSUE_WEIGHT * compute_weighted_bce(tissue, tissue_target, tissue_valid, 1.0)


def compute_weighted_bce(
    logits: Tensor, target: Tensor, valid: Tensor, max_weight: float
) -> Tensor:
    """Return the class-balanced binary cross-entropy, with a positive weight from 1 to
    `max_weight`.
    """
    weight = (((1 - target) * valid).sum() / ((target * valid).sum() + 1)).clamp(1, max_weight)
    losses = (1 - target) * logits + (1 + (weight - 1) * target) * _compute_negative_log_sigmoid(
        logits
    )
    return _compute_masked_mean(losses, valid)


def compute_focal_loss(logits: Tensor, target: Tensor, valid: Tensor) -> Tensor:
    alpha = _FOCAL_ALPHA * target + (1 - _FOCAL_ALPHA) * (1 - target)
    error = (torch.sigmoid(logits) - target).abs()
    return _compute_masked_mean(
        alpha * error**_FOCAL_GAMMA * compute_cross_entropy(logits, target), valid
    )


def compute_cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """Return the binary cross-entropy of each pixel."""
    return (1 - target) * logits + _compute_negative_log_sigmoid(logits)


def _compute_negative_log_sigmoid(logits: Tensor) -> Tensor:
    """Return -log(sigmoid(`logits`)). On a CPU, this is several times faster than `softplus`."""
    magnitude = logits.abs()
    return (magnitude - logits) / 2 + torch.log(1 + torch.exp(-magnitude))


def compute_dice_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Return the Dice loss. Squaring the denominator puts the minimum at `target` for soft labels
    too.
    """
    return 1 - (2 * (predicted * target).sum() + 1) / ((predicted**2).sum() + (target**2).sum() + 1)


def compute_cldice_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Return the clDice loss (equation 5) of two (N, H, W) probability maps."""
    predicted_skeleton, target_skeleton = (
        compute_soft_skeleton(predicted),
        compute_soft_skeleton(target),
    )
    precision = ((predicted_skeleton * target).sum() + 1) / (predicted_skeleton.sum() + 1)
    sensitivity = ((target_skeleton * predicted).sum() + 1) / (target_skeleton.sum() + 1)
    return 1 - 2 * precision * sensitivity / (precision + sensitivity)


def compute_soft_skeleton(tube: Tensor) -> Tensor:
    """Return the differentiable morphological skeleton of (N, H, W) maps (Shit et al. 2021)."""
    skeleton = torch.zeros_like(tube)
    for _ in range(_SKELETON_ITERATIONS + 1):
        eroded = -_compute_maximum(_compute_max_of_three(-tube, 1), _compute_max_of_three(-tube, 2))
        ridge = functional.relu(tube - _compute_max_of_three(_compute_max_of_three(eroded, 1), 2))
        skeleton = skeleton + ridge * (1 - skeleton)
        tube = eroded
    return skeleton


def _compute_max_of_three(maps: Tensor, axis: int) -> Tensor:
    size = maps.shape[axis]
    padded = functional.pad(maps, (0, 0, 1, 1) if axis == 1 else (1, 1), value=-1.0)
    before, after = padded.narrow(axis, 0, size), padded.narrow(axis, 2, size)
    return _compute_maximum(_compute_maximum(before, after), maps)


def _compute_maximum(first: Tensor, second: Tensor) -> Tensor:
    """On a CPU this backpropagates seven times faster than torch.maximum."""
    return first + functional.relu(second - first)


def _compute_masked_mean(values: Tensor, valid: Tensor) -> Tensor:
    return (values * valid).sum() / (valid.sum() + 1)
