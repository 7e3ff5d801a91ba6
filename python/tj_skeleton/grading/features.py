"""The features that grading reads: along the traced borders, and on the grid between them."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Indices,
    Mask,
    PointMask,
    compute_quantiles,
    rescale_points,
    sample_bilinear,
    sample_nearest,
)
from tj_skeleton.geometry.graph import CELL_FREE_LABEL, OUTSIDE_LABEL
from tj_skeleton.geometry.labels import sum_by_label
from tj_skeleton.grading.border_estimates import BorderEstimates, estimate_borders
from tj_skeleton.grading.defocus import find_defocused_points
from tj_skeleton.grading.fine_gaps import estimate_stain_in_dips
from tj_skeleton.grading.grid import Grid
from tj_skeleton.grading.neighbourhood import Neighbourhood
from tj_skeleton.grading.ridge_profiles import RidgeProfiles
from tj_skeleton.grading.stack_ends import StackProjections, find_points_outside_stack
from tj_skeleton.grading.untraced_borders import UntracedBorders, compute_lost_density
from tj_skeleton.inference.prediction import Prediction
from tj_skeleton.tracing.trace import Tracing

_FADING_SIGMA = 0.3  # cell diameters; tuned on simulated tilted monolayers
_MAX_UNGRADED_FRACTION = 0.95  # above it, the remaining area is too small to give a valid result
_MAX_BLANK_DENSITY = 0.4  # stained border density, relative to the typical one


@dataclass(frozen=True, eq=False)
class GradingFeatures:
    """The arrays after `grid` have one value per square."""

    estimates: BorderEstimates
    is_ungraded: PointMask
    grid: Grid
    analysed_fraction: Array  # the part that is not excluded
    cell_free_fraction: Array
    ungraded_mask: Mask


def extract_features(
    tracing: Tracing,
    prediction: Prediction,
    ridges: RidgeProfiles,
    stack_projections: StackProjections | None,
    break_threshold: float,
) -> GradingFeatures:
    """Sample the damage maps along the paths of `tracing`, and sum them on the grid."""
    graph, damage = tracing.graph, prediction.damage
    grid = Grid.from_image_shape(graph.shape, prediction.diameter_px)
    map_shape = damage.density.shape
    paths = graph.paths.with_points(rescale_points(graph.paths.points, graph.shape, map_shape))
    lost_density = compute_lost_density(damage, break_threshold)
    stain = sample_bilinear(damage.stain, *paths.points.T) / 255
    square_indices = grid.locate_points(graph.paths.points)

    ungraded = grid.compute_means(damage.ungraded) > prediction.damage_info.unseen_threshold
    if prediction.diameter_px and len(square_indices):
        sigma_px = _FADING_SIGMA * prediction.diameter_px
        neighbourhood = Neighbourhood(graph.paths.points, graph.shape, sigma_px)
        is_faded = find_defocused_points(ridges, stain, neighbourhood)
        if stack_projections:
            is_faded |= find_points_outside_stack(ridges, stack_projections, neighbourhood)
        if is_faded.any():
            ungraded |= _find_faded_squares(grid, square_indices, is_faded)
    if ungraded.any() and not ungraded.all():
        stained_density = grid.compute_means(damage.density - lost_density)
        ungraded = _add_blank_regions(ungraded, grid, stained_density)
        ungraded |= ungraded.mean() > _MAX_UNGRADED_FRACTION

    untraced = UntracedBorders.from_tracing(tracing, prediction, lost_density, grid)
    is_verified = np.zeros(len(stain), bool)
    if (verified := tracing.user_verified) is not None:
        is_verified = sample_nearest(
            verified, rescale_points(paths.points, map_shape, verified.shape)
        )
    dip_stain = estimate_stain_in_dips(ridges, graph.shape[1] / map_shape[1])
    stain = np.minimum(stain, dip_stain)
    estimates = estimate_borders(graph, prediction, ridges, untraced, stain, is_verified)
    return GradingFeatures(
        estimates=replace(estimates, stain=np.minimum(estimates.stain, dip_stain)),
        is_ungraded=ungraded.ravel()[square_indices],
        grid=grid,
        analysed_fraction=grid.compute_means(graph.region_classes != OUTSIDE_LABEL),
        cell_free_fraction=grid.compute_means(graph.region_classes == CELL_FREE_LABEL),
        ungraded_mask=ungraded,
    )


def _find_faded_squares(grid: Grid, square_indices: Indices, is_faded: PointMask) -> Mask:
    """Return the squares near faded points, with a margin: fading starts before it is detected."""
    faded_count, point_count = (
        grid.smooth_values(grid.compute_sums(square_indices, flags), 0.4)
        for flags in (is_faded, np.ones_like(is_faded))
    )
    mask: Mask = faded_count > point_count / 7
    return mask


def _add_blank_regions(ungraded: Mask, grid: Grid, stained_density: Array) -> Mask:
    """Add to `ungraded` the regions without stain whose boundary is mostly ungraded."""
    # The network predicts stained borders in ungraded squares too, and those must not count.
    graded = ~ungraded
    density = grid.smooth_values(stained_density * graded, 0.5)
    density = density / (grid.smooth_values(graded, 0.5) + 1e-6)
    is_blank = graded & (density <= _MAX_BLANK_DENSITY * compute_quantiles(density[graded], 0.9))
    labels: Array = cv2.connectedComponents(is_blank.view(np.uint8))[1]
    boundaries = cv2.dilate(labels.astype(np.float32), np.ones((3, 3))).astype(np.int32) * ~is_blank
    votes = sum_by_label(boundaries, ungraded - 0.5, int(labels.max()) + 1)
    votes[0] = 0
    expanded: Mask = ungraded | (votes > 0)[labels]
    return expanded
