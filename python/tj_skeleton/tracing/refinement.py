"""Refinement of the graph on the full-resolution image, after tracing on a downsampled one.

Intensity is sampled at K normal offsets from each of N path points, in (K, N) arrays. The Viterbi
algorithm then selects one offset for each point.
"""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tj_skeleton.geometry.arrays import (
    Array,
    Image,
    Indices,
    Points,
    PointValues,
    blur_for_sampling,
    compute_norms,
    compute_quantiles,
)
from tj_skeleton.geometry.graph import Graph
from tj_skeleton.geometry.paths import Paths, enumerate_within_groups
from tj_skeleton.tracing.subpixel import reattach_edges, sample_profiles

FULL_DETAIL_SCALE = 0.7  # above this scale factor, downsampling loses no detail
# Lengths are in working pixels, which is the size of the network's localisation error.
_OFFSET_SPACING = 0.25
_OFFSETS_PER_SIDE = 9
_POINT_SPACING = 0.35
_MAX_OFFSET_CHANGE = 3  # offset indices between consecutive points
_TRANSITION_COST = 0.035  # per squared change of offset index; a typical border has contrast 1
_DEVIATION_COST = 0.15  # at the outermost offset
# Refinement fades out between these border sigmas, since wider borders survive downsampling.
_BORDER_SIGMAS = (0.7, 1.1)
_MAX_SHARPENING_GAIN = 2.0  # a higher gain adds more length from noise than from real zigzags
_DIRECTION_FIT_RANGE = (0.9, 2.6)  # distances from a junction that give an edge's direction
_JUNCTION_PRIOR_WEIGHT = 6.0  # of the network's position; a fully stained edge has weight 1


def refine_graph(graph: Graph, image: Image, working_px: float, default_working_px: float) -> Graph:
    """Move the paths and junctions of `graph` onto the intensity ridges of `image`.

    Parameters
    ----------
    graph : Graph
        In the coordinates of `image`, with at least one edge.
    image : (H, W) float32
    working_px : float
        Size in image pixels of the pixels on which `graph` was traced.
    default_working_px : float
        The same at the model's default scale. It is larger after a high-resolution pass.
    """
    offset_spacing = max(_OFFSET_SPACING * working_px, 0.6)
    point_spacing = max(_POINT_SPACING * working_px, 1.0)
    initial = (
        graph.paths.resample_points(working_px).smooth_points(2).resample_points(point_spacing)
    )
    offsets = offset_spacing * np.arange(-_OFFSETS_PER_SIDE, _OFFSETS_PER_SIDE + 1)
    contrast = _compute_contrast(
        initial, sample_profiles(blur_for_sampling(image, 0.8 * offset_spacing), initial, offsets).T
    )
    # Near a junction the other edges cross the profiles, so the permitted offsets are narrowed.
    junction_distance = np.minimum(
        *(
            distance + initial.repeat_per_point(np.where(graph.is_junction[nodes], 0, np.inf))
            for distance, nodes in zip(initial.end_distances, graph.edge_nodes.T, strict=True)
        )
    )
    scores = np.minimum(contrast, 1.3)
    near = np.flatnonzero(junction_distance < offsets[-1])
    is_allowed = np.abs(offsets)[:, None] <= np.maximum(junction_distance[near], 0.6 * working_px)
    scores[:, near] = np.where(is_allowed, scores[:, near], -1)
    scores -= (_DEVIATION_COST * (offsets[:, None] / offsets[-1]) ** 2).astype(np.float32)
    best = _find_best_offsets(initial, scores)

    # The centroid of the five samples around the best offset gives a continuous shift.
    peak_indices = (best + np.arange(-2, 3)[:, None]).clip(0, len(offsets) - 1)
    peak_profiles = contrast.take(peak_indices * len(best) + np.arange(len(best)))
    weights = (peak_profiles - peak_profiles.min(axis=0)) ** 2 + 1e-9
    shifts = (weights * offsets.take(peak_indices)).sum(axis=0) / weights.sum(axis=0)
    variance = _estimate_blur_variance(peak_profiles, offset_spacing)
    gain = float(np.interp(np.sqrt(variance) / default_working_px, _BORDER_SIGMAS, (1, 0)))
    # Unstained points stay on the network's path.
    confidence = gain * ((initial.smooth_values(peak_profiles[2], 2) - 0.2) / 0.25).clip(0, 1)
    paths = initial.shift_along_normals(initial.smooth_values(shifts * confidence, 1))
    nodes = _fit_junctions(replace(graph, paths=paths), confidence, working_px)
    graph = replace(graph, nodes=nodes, paths=_sharpen_paths(paths, point_spacing, gain * variance))
    return reattach_edges(graph, _DIRECTION_FIT_RANGE[0] * working_px)


def _estimate_blur_variance(peak_profiles: Array, offset_spacing: float) -> float:
    """Return the variance in px² of a Gaussian through the (5, N) `peak_profiles`.

    A low quantile is used, because profiles that cross a border obliquely are too wide.
    """
    if not (is_stained := peak_profiles[2] > 0.5).any():
        return 0.0
    flanks = (peak_profiles[0] + peak_profiles[4])[is_stained] / 2
    falloff = compute_quantiles(flanks / peak_profiles[2][is_stained], 0.3)
    return float((2 * offset_spacing) ** 2 / (-2 * np.log(np.clip(falloff, 0.01, 0.95))))


def _sharpen_paths(paths: Paths, point_spacing: float, variance: float) -> Paths:
    """Undo the shift of a blurred ridge into each bend, which is `variance` / 2 times the curvature.

    This restores the amplitude of zigzags, and leaves straight borders unchanged.
    """
    resampled = paths.resample_points(point_spacing)
    smoothed = resampled.smooth_points(3)
    # Four passes have a variance of 2 squared point spacings.
    detail = smoothed.points - smoothed.smooth_points(4).points
    gain = min(_MAX_SHARPENING_GAIN, (variance + point_spacing**2 / 2) / (2 * point_spacing**2))
    return resampled.with_points(resampled.points + gain * detail)


def _compute_contrast(paths: Paths, profiles: Array) -> Array:
    """Subtract the background from (K, N) `profiles`, and divide by each edge's ridge height.

    The divisor is at least 0.4 times the median over all edges.
    """
    centre = len(profiles) // 2
    background = (profiles[:centre].min(axis=0) + profiles[centre + 1 :].min(axis=0)) / 2
    background = paths.smooth_values(background, 2)
    heights = (profiles.max(axis=0) - background).clip(0)
    edge_heights = paths.sum_per_path(heights**2) / (paths.sum_per_path(heights) + 1e-30)
    edge_heights = np.maximum(edge_heights, 0.4 * np.median(edge_heights)) + 1e-30
    contrast: Array = profiles - background
    contrast /= paths.repeat_per_point(edge_heights.astype(np.float32))
    return contrast


def _find_best_offsets(paths: Paths, scores: Array) -> Indices:
    """Return each point's offset index on the Viterbi path through the (K, N) `scores`."""
    order = np.argsort(-paths.counts)
    first, counts = paths.first_indices[order], paths.counts[order]
    offset_count, max_change = len(scores), _MAX_OFFSET_CHANGE
    # All paths advance together: points are ordered by step, and then by decreasing path length.
    active_counts = np.searchsorted(-counts, -np.arange(counts[0]))
    points = first.take(enumerate_within_groups(active_counts))
    points += np.repeat(np.arange(len(active_counts)), active_counts)
    starts = (np.cumsum(active_counts) - active_counts).tolist()

    padded = np.full((offset_count + 2 * max_change, len(points)), -np.inf, np.float32)
    totals = scores.take(points, axis=1, out=padded[max_change:-max_change], mode="clip")
    reachable = sliding_window_view(padded, offset_count, axis=0).swapaxes(1, 2)
    changes = np.arange(-max_change, max_change + 1)
    costs = (_TRANSITION_COST * changes**2).astype(np.float32)[:, None, None]
    for previous, start, count in zip(starts, starts[1:], active_counts[1:].tolist(), strict=False):
        candidates = reachable[..., previous : previous + count] - costs
        totals[:, start : start + count] += candidates.max(0)

    changes = np.arange(offset_count)[:, None] - np.arange(offset_count)
    transitions = (_TRANSITION_COST * changes**2).astype(np.float32)
    transitions[np.abs(changes) > max_change] = np.inf
    rows, best, following = totals.T.copy(), np.empty(len(points), np.intp), np.zeros(0, np.intp)
    for start, count in zip(reversed(starts), reversed(active_counts.tolist()), strict=True):
        rows[start : start + len(following)] -= transitions.take(following, axis=0)
        following = rows[start : start + count].argmax(axis=1, out=best[start : start + count])
    best_by_point = np.empty_like(best)
    best_by_point[points] = best
    return best_by_point


def _fit_junctions(graph: Graph, confidence: PointValues, working_px: float) -> Points:
    """Return the nodes, with each junction at the least-squares intersection of its edges."""
    paths, edges = graph.paths, np.arange(len(graph.paths))
    near, far = (
        np.minimum(distance * working_px, paths.lengths * fraction)
        for distance, fraction in zip(_DIRECTION_FIT_RANGE, (0.3, 0.7), strict=True)
    )
    full_span = (_DIRECTION_FIT_RANGE[1] - _DIRECTION_FIT_RANGE[0]) * working_px
    matrices = np.tile(_JUNCTION_PRIOR_WEIGHT * np.eye(2), (len(graph.nodes), 1, 1))
    right_sides = np.zeros_like(graph.nodes)
    for end, distances in enumerate(paths.end_distances):
        inner, outer = (
            paths.interpolate_points(edges, paths.lengths - distance if end else distance)
            for distance in (near, far)
        )
        span = compute_norms(outer - inner)
        normal = (outer - inner)[:, ::-1] * [1, -1] / np.maximum(span, 1e-9)[:, None]
        is_fitted = distances <= paths.repeat_per_point(far)
        weight = (paths.sum_per_path(confidence * is_fitted) / paths.sum_per_path(is_fitted)) ** 2
        weight *= (span / full_span).clip(0, 1)
        node = graph.edge_nodes[:, end]
        residual = ((inner - graph.nodes[node]) * normal).sum(axis=1)
        np.add.at(matrices, node, weight[:, None, None] * normal[:, :, None] * normal[:, None, :])
        np.add.at(right_sides, node, (weight * residual)[:, None] * normal)
    shifts = np.linalg.solve(matrices, right_sides[..., None])[..., 0]
    nodes: Points = graph.nodes + shifts * graph.is_junction[:, None]
    return nodes
