"""The border network's training examples: the features of a `TracedField`, with their targets."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from tj_skeleton.evaluation.metrics import find_matched_cells
from tj_skeleton.geometry.arrays import (
    is_inside_image,
    rescale_points,
    sample_bilinear,
    sample_nearest,
)
from tj_skeleton.geometry.graph import CELL_FREE_LABEL
from tj_skeleton.geometry.labels import sum_by_label
from tj_skeleton.geometry.raster import fill_outlines
from tj_skeleton.grading.border_features import (
    BorderFeatures,
    compute_stain_logits,
    extract_border_features,
)
from tj_skeleton.grading.fine_gaps import estimate_stain_in_dips
from tj_skeleton.grading.grid import Grid
from tj_skeleton.grading.ridge_profiles import sample_ridge_profiles
from tj_skeleton.grading.untraced_borders import UntracedBorders, compute_lost_density
from tj_skeleton.training.examples import STAIN_THRESHOLDS

DOUBTFUL_WEIGHT = 0.3  # of a real border that is dim, but was not erased
REAL_DISTANCE, UNTRACED_DISTANCE = 0.11, 0.15  # cell diameters between a true and a traced border


class BorderExample(NamedTuple):
    """Lengths are in cell diameters. A weight is 0 where its target is unknown."""

    features: BorderFeatures
    # (S, 7): the initial stain logit, length that counts, weight, is real, and then
    # whether the nearest true border is under each of the three thresholds
    segments: np.ndarray
    edges: np.ndarray  # (E, 2): is real, weight
    # (R, 8): is a true cell and its weight; the U-Net's untraced lost, the missing and the stained lengths;
    # the true ones; their weight
    regions: np.ndarray
    tissue_loss: float  # the unstained fraction of the true border in the graded tissue


def sample_at_any_scale(plane, points, shape):
    return sample_nearest(plane, rescale_points(points, shape, plane.shape))


def make_border_example(field):
    """Return the example of `field`, or None if it has no traced or no true border."""
    image, prediction, tracing, truth = field
    graph, diameter_px, shape = tracing.graph, prediction.diameter_px, image.shape
    is_inside = is_inside_image(truth.paths.points, shape)
    if not len(paths := graph.paths) or not is_inside.any():
        return None
    ridges = sample_ridge_profiles(image, paths, diameter_px)
    grid, damage = Grid.from_image_shape(shape, diameter_px), prediction.damage
    lost_density = compute_lost_density(damage, STAIN_THRESHOLDS[1])
    sums = UntracedBorders.from_tracing(tracing, prediction, lost_density, grid).sums
    map_points = rescale_points(paths.points, shape, damage.stain.shape)
    stain = sample_bilinear(damage.stain, *map_points.T) / 255
    stain = np.minimum(stain, estimate_stain_in_dips(ridges, shape[1] / damage.stain.shape[1]))
    features = extract_border_features(graph, prediction, ridges, sums, stain)
    features = replace(features, segments=np.ascontiguousarray(features.segments, np.float16))

    def select_graded(points):
        ungraded = sample_at_any_scale(damage.ungraded, points, shape)
        is_graded = ungraded <= 255 * prediction.damage_info.unseen_threshold
        return is_graded & sample_nearest(truth.valid, points)

    true_points, levels = truth.paths.points[is_inside], truth.levels[is_inside]
    is_between_cells = truth.is_between_cells[is_inside]
    distances, nearest = KDTree(true_points).query(paths.points)
    is_real = distances < max(REAL_DISTANCE * diameter_px, 2)
    is_counted = select_graded(paths.points) & ~paths.repeat_per_point(graph.borders_cell_free)
    weights = sample_nearest(truth.valid, paths.points) * np.where(is_counted, 1, 0.2)
    weights *= np.where(truth.is_level_known[is_inside][nearest], 1, DOUBTFUL_WEIGHT)
    nearest_levels = levels[nearest]
    lengths = paths.point_lengths / diameter_px
    columns = [compute_stain_logits(stain), lengths * is_counted, lengths * weights, is_real]
    columns += [nearest_levels < threshold for threshold in STAIN_THRESHOLDS]
    starts = np.cumsum(features.point_counts) - features.point_counts
    segments = np.add.reduceat(np.array(columns, np.float32), starts, axis=1).T
    segments[:, [0, 3, 4, 5, 6]] /= features.point_counts[:, None]
    real_fractions, valid_fractions = (
        paths.sum_per_path(flags) / paths.counts
        for flags in (is_real, sample_nearest(truth.valid, paths.points))
    )

    labels = sample_at_any_scale(tracing.regions, true_points, shape)
    classes = sample_at_any_scale(graph.region_classes, true_points, shape)
    true_lengths = truth.paths.point_lengths[is_inside] / diameter_px * is_between_cells
    true_lengths *= select_graded(true_points) * (classes > CELL_FREE_LABEL)
    is_lost = levels < STAIN_THRESHOLDS[1]
    is_untraced = KDTree(paths.points).query(true_points)[0] > UNTRACED_DISTANCE * diameter_px
    region_count = len(graph.is_cell)
    true_untraced = [
        np.bincount(labels, true_lengths * is_untraced * flags, region_count)
        for flags in (is_lost, ~is_lost)
    ]
    points = np.argwhere(np.ones(shape, bool)[::2, ::2]) * 2.0
    point_labels = sample_at_any_scale(tracing.regions, points, shape)
    graded_fractions = np.bincount(point_labels, select_graded(points), region_count)
    graded_fractions /= np.bincount(point_labels, minlength=region_count).clip(1)
    is_matched, is_evaluated = np.zeros((2, region_count))
    is_matched[graph.is_cell], is_evaluated[graph.is_cell] = match_traced_cells(graph, truth)
    regions = [
        is_matched,
        is_evaluated,
        sums.lost_px / diameter_px,
        sums.missing_px / diameter_px,
        (sums.untraced_px - sums.lost_px).clip(0) / diameter_px,
        *true_untraced,
        (graded_fractions > 0.6) & (np.arange(region_count) > CELL_FREE_LABEL),
    ]
    return BorderExample(
        features,
        segments,
        np.float32([real_fractions > 0.6, valid_fractions > 0.8]).T,
        np.float32(regions).T,
        float(true_lengths @ is_lost / (true_lengths.sum() + 1e-6)),
    )


def match_traced_cells(graph, truth):
    """Return for each cell of `graph` whether it matches a true one, and whether that is known."""
    cells, count = fill_outlines(graph.outlines, graph.shape), len(graph.outlines) + 1
    is_matched = np.isin(np.arange(count), find_matched_cells(cells, truth.cells))
    # A cell that the image's edge cuts in the truth is not wrong for being closed.
    is_labelled = (truth.cells > 0) | truth.cell_free
    is_evaluated = 2 * sum_by_label(cells, is_labelled, count) > sum_by_label(cells, None, count)
    return is_matched[1:], (is_matched | is_evaluated)[1:]
