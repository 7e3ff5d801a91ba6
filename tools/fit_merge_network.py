"""The training of the network that adjusts the border threshold for each pair of regions."""

import cv2
import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits as compute_cross_entropy

from tj_skeleton.geometry.arrays import resize_labels, resize_mask
from tj_skeleton.geometry.raster import draw_skeleton
from tj_skeleton.inference.model import ModelInfo
from tj_skeleton.inference.perceptron import run_perceptron
from tj_skeleton.tracing import merge_network
from tj_skeleton.tracing.merging import measure_regions, merge_regions
from tj_skeleton.tracing.regions import compute_min_region_area, find_basins

STAGE_THRESHOLDS = (0, 0.3, 0.5)  # merging up to each gives the regions of a later iteration
HIDDEN_WIDTH, STEP_COUNT, BATCH_SIZE = 24, 3000, 2048
MAX_LOSS = 0.65  # with more damage than this, no cell can be outlined


def make_merge_example(field):
    """Return a row for each doubtful pair of regions: margin, is real, weight, and its features."""
    prediction, truth = field.prediction, field.truth
    if not prediction.diameter_px or np.sum(truth.levels < 0.25) > MAX_LOSS * len(truth.levels):
        return None
    border, diameter_px = prediction.maps.border, prediction.diameter_px * prediction.scale_factor
    is_interior = ~draw_skeleton(truth.paths, truth.valid.shape) & truth.valid
    count, cells = cv2.connectedComponents(is_interior.view(np.uint8), connectivity=4)
    cells = resize_labels(cells, border.shape)
    is_valid = resize_mask(truth.valid & ~truth.cell_free, border.shape)
    basins, rows = find_basins(prediction.maps, prediction.info, diameter_px), []
    min_area_px2 = compute_min_region_area(diameter_px)
    for threshold in STAGE_THRESHOLDS:
        labels = merge_regions(basins, border, min_area_px2, threshold)[0][basins]
        labels = np.unique(labels, return_inverse=True)[1].reshape(labels.shape) + 1
        adjacency, areas, is_truncated = measure_regions(labels, border)
        overlaps = np.bincount((labels * count + cells)[is_valid], minlength=len(areas) * count)
        overlaps = overlaps.reshape(-1, count) * (np.arange(count) > 0)
        pairs = adjacency.pairs
        first, second = overlaps.argmax(axis=1)[pairs].T
        # A region that spans several true cells has no right answer, and a fragment matters little.
        purities = (overlaps.max(axis=1) / areas.clip(1))[pairs].min(axis=1)
        weights = purities**2 * np.minimum(1, 5 * areas[pairs].min(axis=1) / diameter_px**2)
        margins = adjacency.weights / adjacency.lengths / 255 - ModelInfo.border_threshold
        features = merge_network.extract_pair_features(adjacency, areas, is_truncated, diameter_px)
        table = np.column_stack([margins, first != second, weights, features]).astype(np.float32)
        rows.append(table[(np.abs(margins) < merge_network.MAX_OFFSET) & (weights > 0.05)])
    return rows


def fit_merge_network(examples):
    """Return the weights of a logistic model of each pair's margin over its adjusted threshold."""
    table = torch.from_numpy(np.vstack([rows for example in examples for rows in example]))
    generator = torch.Generator().manual_seed(0)
    shapes = {"hidden": (table.shape[1] - 2, HIDDEN_WIDTH), "output": (HIDDEN_WIDTH + 1, 1)}
    weights = {
        name: (0.1 * torch.randn(shape, generator=generator)).requires_grad_()
        for name, shape in shapes.items()
    }
    log_slope = torch.tensor(2.0, requires_grad=True)
    optimizer = torch.optim.AdamW([*weights.values(), log_slope], weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.015, STEP_COUNT)
    for _ in range(STEP_COUNT):
        batch = table[torch.randint(len(table), (BATCH_SIZE,), generator=generator)]
        margins, is_real, pair_weights = batch[:, :3].T
        offsets = merge_network.MAX_OFFSET * run_perceptron(weights, batch[:, 3:])[:, 0].tanh()
        optimizer.zero_grad()
        compute_cross_entropy(
            log_slope.exp() * (margins - offsets), is_real, pair_weights
        ).backward()
        optimizer.step()
        schedule.step()
    return {name: values.detach().numpy() for name, values in weights.items()}
