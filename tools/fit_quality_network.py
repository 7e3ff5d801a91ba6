"""The training of the network that gives each image's interval and verdict."""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits as compute_cross_entropy

from tj_skeleton.evaluation.metrics import match_cells
from tj_skeleton.geometry.arrays import is_inside_image, sample_nearest
from tj_skeleton.geometry.raster import fill_outlines
from tj_skeleton.grading.grading import grade_borders
from tj_skeleton.inference.perceptron import run_perceptron
from tj_skeleton.measures import quality
from tj_skeleton.measures.areas import CELL_FREE_CLASS, TISSUE_CLASS
from tj_skeleton.measures.measure import measure_network
from tj_skeleton.settings import Settings

HIDDEN_WIDTH, MEMBER_COUNT, STEP_COUNT = 12, 4, 500
MAX_WRONG_CELLS, MAX_ERROR = 20, 0.1
# The training fields are harder than real images, so these tails give a 90% interval on those.
# Both values were chosen on the development split of tests/benchmarks/quality.py.
TAIL_PROBABILITY, REAL_WEIGHT = 0.12, 6.0


class QualityExample(NamedTuple):
    features: np.ndarray
    border_loss: float
    true_loss: float
    wrong_cells: float  # per 100; NaN without labelled cells
    is_real: bool


def measure_field(image, prediction, tracing):
    grading = grade_borders(tracing, prediction, image, break_threshold=Settings().break_threshold)
    return measure_network(grading, image, np.zeros(image.shape, bool), None)


def make_quality_example(field):
    """Return the example of a `TracedField`, or None if it is ungraded or mostly unlabelled."""
    image, prediction, tracing, truth = field
    measures = measure_field(image, prediction, tracing)
    classes = measures.area_maps.class_map
    grid_points = (np.argwhere(np.ones(classes.shape)) + 0.5) * image.shape / classes.shape - 0.5
    is_graded = np.isin(classes, (TISSUE_CLASS, CELL_FREE_CLASS))
    graded_points = grid_points[is_graded.ravel()]
    is_labelled = sample_nearest(truth.valid | truth.cell_free, graded_points)
    if (
        np.isnan(loss := measures.summary["border_loss"])
        or is_labelled.sum() <= 0.7 * is_graded.sum()
    ):
        return None
    points = truth.paths.points
    is_counted = is_inside_image(points, image.shape) & truth.is_between_cells
    is_counted &= sample_nearest(is_graded, (points + 0.5) * classes.shape / image.shape - 0.5)
    lengths = truth.paths.point_lengths * is_counted
    stain_loss = lengths @ (truth.levels < Settings().break_threshold) / (lengths.sum() + 1e-6)
    cell_free = sample_nearest(truth.cell_free, graded_points).mean()
    cells = fill_outlines(tracing.graph.outlines, image.shape)
    matches = match_cells(cells, truth.cells, (truth.cells > 0) | truth.cell_free)
    return QualityExample(
        quality.extract_quality_features(measures.sums),
        loss,
        cell_free + (1 - cell_free) * stain_loss,
        matches.wrong_per_100,
        bool(truth.source),
    )


def fit_member(seed, examples):
    features, loss, truth, wrong_cells, is_real = (
        torch.tensor(np.float32(column)) for column in zip(*examples, strict=True)
    )
    generator = torch.Generator().manual_seed(seed)
    shapes = {"hidden": (features.shape[1] + 1, HIDDEN_WIDTH), "output": (HIDDEN_WIDTH + 1, 4)}
    weights = {
        name: 0.2 * torch.randn(shape, generator=generator) for name, shape in shapes.items()
    }
    weights["output"][0, :2] = torch.tensor([-0.5, -3])
    optimizer = torch.optim.Adam([each.requires_grad_() for each in weights.values()])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.03, STEP_COUNT)
    for _ in range(STEP_COUNT):
        noise = 0.1 * torch.randn(features.shape, generator=generator)
        outputs = run_perceptron(weights, features + noise).T
        lower = outputs[quality.LOWER_MARGIN].exp() * (loss + quality.MIN_MARGIN)
        upper = outputs[quality.UPPER_MARGIN].exp() + quality.MIN_MARGIN
        # The quantile loss, scaled so that narrow intervals matter too.
        scale = 8 / ((lower + upper).detach() + 0.04) ** 0.7
        losses = sum(
            scale * (TAIL_PROBABILITY * margin + (error - margin).relu())
            for margin, error in ((lower, loss - truth), (upper, truth - loss))
        )
        for index, values, limit in (
            (quality.HAS_WRONG_CELLS, wrong_cells, MAX_WRONG_CELLS),
            (quality.HAS_WRONG_LOSS, (loss - truth).abs(), MAX_ERROR),
        ):
            is_wrong, is_known = (values > limit).float(), values.isfinite().float()
            losses = losses + compute_cross_entropy(
                outputs[index], is_wrong, is_known, reduction="none"
            )
        penalty = 1e-3 * sum(each[1:].square().sum() for each in weights.values())
        optimizer.zero_grad()
        ((losses * (1 + (REAL_WEIGHT - 1) * is_real)).mean() + penalty).backward()
        optimizer.step()
        schedule.step()
    return {name: values.detach().numpy() for name, values in weights.items()}


def fit_quality_network(examples):
    """Return the mean of several small networks, as one wider network."""
    members = [fit_member(seed, examples) for seed in range(MEMBER_COUNT)]
    outputs = np.array([member["output"] for member in members]) / MEMBER_COUNT
    return {
        "hidden": np.hstack([member["hidden"] for member in members]),
        "output": np.vstack([outputs[:, 0].sum(axis=0), *outputs[:, 1:]]),
    }
