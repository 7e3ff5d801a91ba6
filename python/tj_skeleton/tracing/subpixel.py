"""Sub-pixel localisation of edges and junctions on the network's probability maps."""

from dataclasses import replace

import numpy as np

from tj_skeleton.geometry.arrays import (
    CHUNK_SIZE,
    Array,
    Image,
    Points,
    PointValues,
    ProbabilityMap,
    compute_norms,
    map_chunks,
    sample_bilinear,
)
from tj_skeleton.geometry.graph import Graph
from tj_skeleton.geometry.labels import find_components
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.inference.maps import Maps

_POINT_SPACING_PX = 1.5
_POINTS_PER_BATCH = 1600  # the pixels around this many points stay in the CPU cache
_NORMAL_OFFSETS_PX = np.arange(-2, 3, dtype=np.float32)  # spans the width of a predicted border
_JUNCTION_RADIUS_PX = 2.2  # within this radius the incident borders overlap, biasing their centres
_PEAK_SIGMA_PX = 2.5
# Under a probability of two thirds, a path is smoothed by 5 px. Both were tuned on the training fields.
_SMOOTHING_GAIN, _SMOOTHING_PASS_COUNT = 3.0, 24
# Junctions closer than both limits (in working and input pixels) merge into one of higher degree.
_MIN_EDGE_LENGTH_PX, _MIN_EDGE_LENGTH_INPUT_PX = 1.3, 2.0


def snap_to_maps(graph: Graph, maps: Maps, scale_factor: float = 1.0) -> Graph:
    """Centre the edges on the ridges of `maps.border`, and junctions on the peaks of `maps.junction`.

    `graph` is in pixels of `maps`, and `scale_factor` is the number of those per input pixel.
    """
    paths = graph.paths.smooth_points(3).resample_points(_POINT_SPACING_PX)
    profiles = sample_profiles(maps.border, paths, _NORMAL_OFFSETS_PX)
    weights = profiles**2
    # The constant shrinks the shift where the border probability is low.
    shifts = weights @ _NORMAL_OFFSETS_PX / (weights.sum(axis=1) + 1000)
    paths = paths.shift_along_normals(paths.smooth_values(shifts, 1))
    paths = _smooth_uncertain_points(paths, profiles.max(axis=1) / 255)
    nodes = graph.nodes.copy()
    nodes[graph.is_junction] = _shift_to_peaks(maps.junction, nodes[graph.is_junction])
    min_length_px = min(_MIN_EDGE_LENGTH_PX, _MIN_EDGE_LENGTH_INPUT_PX * scale_factor)
    graph = _contract_short_edges(replace(graph, nodes=nodes, paths=paths), min_length_px)
    return reattach_edges(graph, _JUNCTION_RADIUS_PX)


def _smooth_uncertain_points(paths: Paths, probabilities: PointValues) -> Paths:
    """Smooth where the border probability is low: a path that follows noise is too long."""
    weights = (1 - probabilities) * _SMOOTHING_GAIN
    is_uncertain = paths.sum_per_path(weights > 0.5) > 0
    subset, is_selected = paths.select_paths(is_uncertain), paths.repeat_per_point(is_uncertain)
    weights = subset.smooth_values(weights[is_selected].clip(max=1), 4)[:, None]
    points = paths.points.copy()
    points[is_selected] += weights * (
        subset.smooth_points(_SMOOTHING_PASS_COUNT).points - subset.points
    )
    return paths.with_points(points)


def sample_profiles(
    image: Image, paths: Paths, offsets: Array, selection: Array | slice = slice(None)
) -> Array:
    """Sample `image` bilinearly along the normal of each selected path point.

    Parameters
    ----------
    offsets : (K,) float
        Distances from the path in pixels, positive to its left.
    selection : mask, indices or slice
        Selects N of `paths.points`.

    Returns
    -------
    (N, K) float32
        In column-major order, because NumPy reduces short rows slowly.
    """
    points, normals = (
        array[selection].T.astype(np.float32, order="C") for array in (paths.points, paths.normals)
    )
    distances = offsets.astype(np.float32)[:, None]
    profiles = np.empty((len(offsets), points.shape[1]), np.float32)

    def sample_chunk(chunk: slice) -> None:
        for start in range(chunk.start, chunk.stop, _POINTS_PER_BATCH):
            batch = slice(start, min(start + _POINTS_PER_BATCH, chunk.stop))
            coordinates = normals[:, None, batch] * distances
            coordinates += points[:, None, batch]
            profiles[:, batch] = sample_bilinear(image, *coordinates)

    map_chunks(sample_chunk, points.shape[1], CHUNK_SIZE // len(offsets))
    return profiles.T


def reattach_edges(graph: Graph, radius_px: float) -> Graph:
    """Connect the paths to nodes that have moved, by straightening their last `radius_px`.

    A node where the image boundary cuts an edge instead follows its path along that boundary.
    """
    paths, nodes = graph.paths, graph.nodes.copy()
    points, edges = paths.points.copy(), np.arange(len(paths))
    radii, end_distances = np.minimum(radius_px, paths.lengths / 2), paths.end_distances
    is_short = paths.lengths < 2 * radius_px
    for end, end_indices, anchor_arcs in (
        (0, paths.first_indices, radii),
        (1, paths.last_indices, paths.lengths - radii),
    ):
        node = graph.edge_nodes[:, end]
        is_cut = ~graph.is_junction[node] & (graph.degree[node] == 1)
        is_fixed = (nodes[node] <= -0.499) | (nodes[node] >= np.array(graph.shape) - 0.501)
        nodes[node[is_cut]] = np.where(is_fixed, nodes[node], paths.points[end_indices])[is_cut]
        near = np.flatnonzero(end_distances[end] < paths.repeat_per_point(radii))
        edge = paths.path_indices[near]
        anchors = paths.interpolate_points(edges, anchor_arcs)
        anchors[is_short] = graph.nodes[graph.edge_nodes[is_short]].mean(axis=1)
        fraction = (end_distances[end][near] / radii[edge])[:, None]
        points[near] = (1 - fraction) * nodes.take(node[edge], 0) + fraction * anchors.take(edge, 0)
        points[end_indices] = nodes[node]
    for axis, size in enumerate(graph.shape):
        for coordinates in (nodes[:, axis], points[:, axis]):
            coordinates.clip(-0.5, size - 0.5, out=coordinates)
    return replace(graph, nodes=nodes, paths=paths.with_points(points))


def _shift_to_peaks(junction_map: ProbabilityMap, points: Points) -> Points:
    """Take two mean-shift steps. A point does not move where the probability is near 0."""
    dy, dx = np.mgrid[-2:3, -2:3].reshape(2, -1).astype(np.float32)
    kernel = np.exp(-(dy**2 + dx**2) / (2 * _PEAK_SIGMA_PX**2))
    for _ in range(2):
        probabilities = sample_bilinear(junction_map, points[:, :1] + dy, points[:, 1:] + dx) / 255
        weights = kernel * probabilities**2
        total = weights.sum(axis=1, keepdims=True) + 0.05
        points = points + weights @ np.column_stack([dy, dx]) / total
    return points


def _contract_short_edges(graph: Graph, min_length_px: float) -> Graph:
    """Merge adjacent junctions that are closer than `min_length_px` at their mean position."""
    spans = compute_norms(np.diff(graph.nodes[graph.edge_nodes], axis=1)[:, 0])
    is_short = (spans < min_length_px) & (graph.paths.lengths < 4)
    is_short &= graph.is_junction[graph.edge_nodes].all(axis=1)
    # A region whose edges are all short keeps them.
    is_short &= (graph.sum_per_region(~is_short)[graph.edge_regions] > 0).all(axis=1)
    roots = find_components(len(graph.nodes), graph.edge_nodes[is_short])
    kept_nodes, new_indices = np.unique(roots, return_inverse=True)
    sums = np.column_stack([np.bincount(new_indices, axis) for axis in graph.nodes.T])
    return replace(
        graph,
        nodes=sums / np.bincount(new_indices)[:, None],
        is_junction=graph.is_junction[kept_nodes],
        paths=graph.paths.select_paths(~is_short),
        edge_nodes=new_indices[graph.edge_nodes[~is_short]],
        edge_regions=graph.edge_regions[~is_short],
    )
