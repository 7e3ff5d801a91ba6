"""The training loop of the border network."""

import math
from dataclasses import fields, replace

import numpy as np
import torch
from border_targets import BorderExample
from torch.nn.functional import binary_cross_entropy_with_logits as compute_cross_entropy

from tj_skeleton.grading import border_estimates as outputs
from tj_skeleton.grading.border_features import BorderFeatures
from tj_skeleton.grading.border_network import Averaging, NetworkInputs, run_layers
from tj_skeleton.inference.maps import STAIN_SHARPNESS
from tj_skeleton.training.examples import STAIN_THRESHOLDS

SEGMENT_WIDTH, EDGE_WIDTH, BATCH_SIZE, STEP_COUNT = 32, 40, 4, 7000
OUTPUT_WIDTHS = {"segment_output": 3, "edge_output": 1, "region_output": 5}
SEGMENT_LAYERS = ("input", "own", "along", "junction", "context")
MIN_LOST_LENGTH = 0.15  # cell diameters of untraced loss, for a region to have lost a border
MISSED_LOSS_PENALTY = 0.5
ERROR_TOLERANCE = 0.015  # of `border_loss`; smaller errors are penalised quadratically


class TorchAveraging:
    """`Averaging` with a gradient. PyTorch's own sparse product is several times slower."""

    def __init__(self, matrix):
        self.rows, self.columns, self.weights = map(torch.from_numpy, matrix[:3])
        self.row_count = matrix.row_count

    def __matmul__(self, values):
        entries = values.index_select(0, self.columns) * self.weights
        return values.new_zeros(self.row_count, values.shape[1]).index_add(0, self.rows, entries)


def to_tensors(features):
    return NetworkInputs._make(
        TorchAveraging(each) if isinstance(each, Averaging) else torch.from_numpy(each)
        for each in NetworkInputs.from_features(features)
    )


def concatenate_examples(examples):
    """Return one example of all graphs, and the example's index for each segment and region."""
    parts, node_count, region_count = [], 0, 0
    for features in (example.features for example in examples):
        regions = features.edge_regions
        # The labels of the outside and of cell-free areas are shared.
        regions = np.where(regions > 1, regions + region_count, regions)
        parts.append(
            replace(features, edge_nodes=features.edge_nodes + node_count, edge_regions=regions)
        )
        node_count += features.edge_nodes.max() + 1
        region_count += len(features.regions)
    features = BorderFeatures(
        *(
            np.concatenate([getattr(part, field.name) for part in parts])
            for field in fields(BorderFeatures)
        )
    )
    features = replace(features, segments=np.ascontiguousarray(features.segments, np.float32))
    _, *targets, losses = zip(*examples, strict=True)
    batch = BorderExample(
        features,
        *(torch.from_numpy(np.concatenate(each)) for each in targets),
        torch.tensor(losses),
    )
    owners = (
        torch.from_numpy(np.repeat(np.arange(len(examples)), [len(rows) for rows in each]))
        for each in targets
    )
    return batch, *owners


def compute_losses(apply_layer, examples):
    """Return the terms of the loss by name. Each image weighs as the root of its border length."""
    batch, segment_owners, edge_owners, region_owners = concatenate_examples(examples)
    segments, edges, regions = run_layers(
        apply_layer,
        to_tensors(batch.features),
        torch.relu_,
        lambda values, indices: values.index_select(0, indices),
    )

    def sum_per_image(owners, values):
        return values.new_zeros(len(examples)).index_add(0, owners, values)

    initial, counted, weights, is_real = batch.segments[:, :4].T
    is_under = batch.segments[:, 4:]
    image_weights = (sum_per_image(segment_owners, weights) + 10) ** -0.5 / 9 / len(examples)
    # In heavy damage no single point matters, yet such images have most of the entropy.
    emphasis = 0.4 / (0.2 + batch.tissue_loss.clamp(min=0.15))
    weights = weights * (image_weights * emphasis)[segment_owners]
    thresholds = torch.logit(torch.tensor(STAIN_THRESHOLDS))
    unstained, verified = (
        STAIN_SHARPNESS * (thresholds - (initial + segments[:, column])[:, None])
        for column in (outputs.STAIN_CHANGE, outputs.VERIFIED_STAIN_CHANGE)
    )
    threshold_weights = torch.tensor([0.2, 0.6, 0.2])

    def sum_entropy(logits, truth, weights):
        return compute_cross_entropy(logits, truth, weights, reduction="sum")

    is_cell, is_evaluated, lost, missing, stained, true_lost, true_stained, is_graded = (
        batch.regions.T
    )
    region_weights = image_weights[region_owners]
    has_loss = (true_lost > MIN_LOST_LENGTH).float()
    factors = regions.clamp(max=outputs.MAX_LOG_FACTOR).exp().T
    lost = factors[outputs.LOST_FACTOR] * lost + factors[outputs.MISSING_FACTOR] * missing
    stained = factors[outputs.STAINED_FACTOR] * stained
    errors = has_loss * (lost - true_lost).abs() + (stained - true_stained).abs()

    # The error of `border_loss` itself, with steep sigmoids in place of its two thresholds.
    lost = lost * torch.sigmoid(3 * regions[:, outputs.HAS_LOST_BORDER]) * is_graded
    gaps = counted * torch.sigmoid(2.5 * (unstained[:, 1] - 0.2))
    lost_lengths = sum_per_image(segment_owners, gaps) + sum_per_image(region_owners, lost)
    lengths = sum_per_image(segment_owners, counted) + sum_per_image(
        region_owners, lost + stained * is_graded
    )
    fraction_errors = lost_lengths / (lengths + 1e-3) - batch.tissue_loss
    # Slight loss is often doubtful, and its median estimate would then be too low.
    is_missed = (fraction_errors < 0) & (batch.tissue_loss < 0.3)
    fraction_errors = (fraction_errors**2 + ERROR_TOLERANCE**2).sqrt()
    fraction_errors = fraction_errors * (1 + MISSED_LOSS_PENALTY * is_missed)
    fraction_weights = (
        (lengths / (lengths + 10)).detach() * 0.4 / (0.15 + batch.tissue_loss.clamp(max=0.25))
    )
    return {
        "stain": 2 * sum_entropy(unstained, is_under, weights[:, None] * threshold_weights),
        "verified": sum_entropy(
            verified, is_under, (weights * is_real)[:, None] * threshold_weights
        )
        / 3,
        "gap": sum_entropy(segments[:, outputs.REAL_GAP], is_under[:, 1] * is_real, weights) / 3,
        "edge": sum_entropy(
            edges[:, outputs.REAL_EDGE],
            batch.edges[:, 0],
            batch.edges[:, 1] * image_weights[edge_owners],
        )
        / 3,
        "cell": sum_entropy(regions[:, outputs.REAL_CELL], is_cell, is_evaluated * region_weights),
        "region": sum_entropy(
            regions[:, outputs.HAS_LOST_BORDER], has_loss, is_graded * region_weights
        ),
        "length": (torch.log1p(errors) * is_graded * region_weights).sum(),
        "fraction": (fraction_errors * fraction_weights).mean(),
    }


def fit_border_network(examples):
    """Return the weights by layer, each with its bias in row 0, after one cycle of the learning rate."""
    rng = np.random.default_rng(0)
    weights = {}

    def apply_layer(name, values):
        if name not in weights:
            width = SEGMENT_WIDTH if name.startswith(SEGMENT_LAYERS) else EDGE_WIDTH
            shape = values.shape[1] + 1, OUTPUT_WIDTHS.get(name, width)
            gain = 0.02 if name in OUTPUT_WIDTHS else 1 if name.startswith(("input", "m")) else 0.4
            weights[name] = torch.tensor(
                np.float32(rng.normal(0, gain / math.sqrt(shape[0]), shape)), requires_grad=True
            )
        return torch.addmm(weights[name][0], values, weights[name][1:])

    compute_losses(apply_layer, examples[:1])
    optimizer = torch.optim.AdamW(
        weights.values(), betas=(0.9, 0.98), weight_decay=0.03, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 5e-3, STEP_COUNT, pct_start=0.04, anneal_strategy="linear", cycle_momentum=False
    )
    history = []
    for step in range(1, STEP_COUNT + 1):
        losses = compute_losses(
            apply_layer, [examples[i] for i in rng.integers(len(examples), size=BATCH_SIZE)]
        )
        optimizer.zero_grad()
        sum(losses.values()).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1)
        optimizer.step()
        schedule.step()
        history.append([loss.item() for loss in losses.values()])
        if step % 500 == 0:
            means = np.mean(history[-500:], axis=0)
            print(
                step,
                *(f"{name} {mean:.4f}" for name, mean in zip(losses, means, strict=True)),
                flush=True,
            )
    return {name: values.detach().numpy().astype(np.float16) for name, values in weights.items()}
