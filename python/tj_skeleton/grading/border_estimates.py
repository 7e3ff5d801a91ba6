"""What the border network's outputs mean for each path point, edge, region and grid square."""

from dataclasses import dataclass

import numpy as np

from tj_skeleton.geometry.arrays import Array, PointMask, PointValues
from tj_skeleton.geometry.graph import CELL_FREE_LABEL, Graph
from tj_skeleton.geometry.labels import sum_by_label
from tj_skeleton.grading.border_features import compute_stain_logits, extract_border_features
from tj_skeleton.grading.border_network import run_border_network
from tj_skeleton.grading.ridge_profiles import RidgeProfiles
from tj_skeleton.grading.untraced_borders import UntracedBorders
from tj_skeleton.inference.prediction import Prediction

# The columns of the network's outputs.
STAIN_CHANGE, VERIFIED_STAIN_CHANGE, REAL_GAP = range(3)  # of a segment
REAL_EDGE = 0
REAL_CELL, HAS_LOST_BORDER, STAINED_FACTOR, LOST_FACTOR, MISSING_FACTOR = range(5)  # of a region
MAX_LOG_FACTOR = 3
# Of the border that a region lacks, the U-Net must see this much as lost. By shape alone, a giant
# cell or a patch of debris cannot be told from merged cells; in those it sees under a tenth.
_MIN_SEEN_FRACTION = 0.12


@dataclass(frozen=True, eq=False)
class BorderEstimates:
    """Each confidence estimates a probability. `gap_confidence` is too low in real images."""

    stain: PointValues  # relative to an intact border
    stain_change: PointValues  # from the initial estimate
    gap_confidence: PointValues  # that a real border is here, and is unstained
    edge_confidence: Array  # (E,) that the edge is a real border
    cell_confidence: Array  # (R,) that the region matches one real cell, with an IoU over 0.5
    region_loss_confidence: Array  # (R,) that an untraced border in the region is unstained
    untraced_px: Array  # per square: border length that is expected away from the traced borders
    untraced_lost_px: Array  # the unstained part of that; 0 unless the region has lost a border


def estimate_borders(
    graph: Graph,
    prediction: Prediction,
    ridges: RidgeProfiles,
    untraced: UntracedBorders,
    stain: PointValues,
    is_verified: PointMask,
) -> BorderEstimates:
    """Revise the initial `stain`, and the lengths of `untraced`.

    A doubtful edge is no evidence of loss, unless the user drew it: those points have `is_verified`.
    """
    if not len(graph.paths):
        empty, zeros = np.empty(0), np.zeros(len(graph.is_cell))
        lengths = untraced.untraced_px, untraced.lost_px
        return BorderEstimates(empty, empty, empty, empty, zeros, zeros, *lengths)
    sums = untraced.sums
    features = extract_border_features(graph, prediction, ridges, sums, stain)
    segments, edges, regions = run_border_network(features)
    points: Array = np.repeat(segments.T, features.point_counts, axis=1)
    change = np.where(is_verified, points[VERIFIED_STAIN_CHANGE], points[STAIN_CHANGE])
    change = graph.paths.smooth_values(change, 1)

    factors = np.exp(regions.clip(max=MAX_LOG_FACTOR)).T
    is_tissue = np.arange(len(regions)) > CELL_FREE_LABEL
    has_loss = (regions[:, HAS_LOST_BORDER] > 0) & is_tissue
    has_loss &= sums.lost_px > _MIN_SEEN_FRACTION * sums.missing_px
    labels = untraced.labels
    # The position of a missing border is unknown, so it is spread evenly over its region.
    missing_px = has_loss * factors[MISSING_FACTOR] * sums.missing_px
    missing_px /= sum_by_label(labels, label_count=len(regions)).clip(1)
    lost_px = (has_loss * factors[LOST_FACTOR])[labels] * untraced.lost_px
    lost_px += missing_px.astype(np.float32)[labels] * untraced.tissue_fractions
    stained_px = factors[STAINED_FACTOR][labels] * (untraced.untraced_px - untraced.lost_px).clip(0)
    revised = compute_sigmoid(compute_stain_logits(stain) + change)
    return BorderEstimates(
        stain=revised,
        stain_change=revised - stain,
        gap_confidence=compute_sigmoid(points[REAL_GAP]),
        edge_confidence=compute_sigmoid(edges[:, REAL_EDGE]),
        cell_confidence=compute_sigmoid(regions[:, REAL_CELL]),
        region_loss_confidence=compute_sigmoid(regions[:, HAS_LOST_BORDER]) * is_tissue,
        untraced_px=stained_px + lost_px,
        untraced_lost_px=lost_px,
    )


def compute_sigmoid(logits: Array) -> Array:
    probabilities: Array = (1 + np.tanh(logits / 2)) / 2
    return probabilities
