"""The loss of the grading outputs."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from tj_skeleton.inference.maps import SIZE_RANGE_PX, STAIN_SHARPNESS
from tj_skeleton.inference.normalization import LOW_RESOLUTION_STEP_PX
from tj_skeleton.training.examples import STAIN_THRESHOLDS
from tj_skeleton.training.losses import compute_cross_entropy

# With these weights, each term's gradient is similar in magnitude to those of the tracing terms.
_DENSITY_WEIGHT, _STAIN_WEIGHT, _UNGRADED_WEIGHT, _SIZE_WEIGHT, _CONFIDENCE_WEIGHT = (
    4.0,
    35.0,
    3.0,
    0.5,
    0.2,
)
_BORDER_LOSS_WEIGHT = 2.0
_OVERESTIMATE_PENALTY = 0.25  # overestimated damage has weight 1.25, and underestimated 0.75
_SIZE_TOLERANCE = 0.22  # log ratio; the confidence target is 1 for a size error below about 25%


def compute_grading_loss(stain_head: Tensor, low_resolution: Tensor, targets: Tensor) -> Tensor:
    """Return the scalar loss of the two grading heads' logits, for the `GRADING_PLANES` in
    `targets`.
    """
    true_density, density_valid, stain_weight, *below_threshold = targets[:, :-6].unbind(1)
    density, stain = stain_head.float().unbind(1)
    total = _DENSITY_WEIGHT * (compute_cross_entropy(density, true_density) * density_valid).mean()
    # One output gives P(stain < threshold) for every threshold.
    for threshold, target in zip(STAIN_THRESHOLDS, below_threshold, strict=True):
        logits = STAIN_SHARPNESS * (math.log(threshold / (1 - threshold)) - stain)
        total = (
            total
            + _STAIN_WEIGHT
            / len(below_threshold)
            * (compute_cross_entropy(logits, target) * stain_weight).mean()
        )

    coarse = functional.avg_pool2d(targets[:, -6:], LOW_RESOLUTION_STEP_PX)
    true_ungraded, in_image, true_size, size_valid, true_border_loss, border_loss_valid = (
        coarse.unbind(1)
    )
    ungraded, size, confidence, border_loss = low_resolution.float().unbind(1)
    log_range = math.log(SIZE_RANGE_PX[1] / SIZE_RANGE_PX[0])
    error = log_range * (torch.sigmoid(size) - true_size).abs()
    true_confidence = size_valid * torch.sigmoid((_SIZE_TOLERANCE - error.detach()) / 0.04)
    # The absolute error fits a quantile, not a mean, so that uncertainty alone adds no border loss.
    excess = torch.sigmoid(border_loss) - true_border_loss
    pinball_loss = (
        excess.abs()
        + _OVERESTIMATE_PENALTY * excess
        + 0.2 * compute_cross_entropy(border_loss, true_border_loss)
    )
    low_resolution_loss = (
        _BORDER_LOSS_WEIGHT * pinball_loss * border_loss_valid
        + _UNGRADED_WEIGHT * compute_cross_entropy(ungraded, true_ungraded)
        + _SIZE_WEIGHT * error * size_valid
        + _CONFIDENCE_WEIGHT * compute_cross_entropy(confidence, true_confidence)
    )
    return total + (low_resolution_loss * in_image).mean()
