"""A small graph network that judges whole edges and cells, given the U-Net's maps and the image.

`tools/train_shipped.py` fits its weights.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tj_skeleton.geometry.arrays import Array, Indices, find_run_starts
from tj_skeleton.geometry.graph import CELL_FREE_LABEL
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.grading.border_features import BorderFeatures
from tj_skeleton.inference.perceptron import load_weights

WEIGHTS_PATH = Path(__file__).with_name("border_network.npz")
_DILATIONS = (1, 2, 4, 1)  # in segments, of the four filters along the edges
_ROUND_COUNT = 2  # of messages between edges, junctions and regions


class Averaging(NamedTuple):
    """A sparse matrix: `rows` ascend, and `weights` sum to 1 in each row that has entries."""

    rows: Indices
    columns: Indices
    weights: Array  # (N, 1)
    row_count: int

    @staticmethod
    def from_entries(
        rows: Indices, columns: Indices, weights: Array, row_count: int
    ) -> "Averaging":
        order = np.argsort(rows, kind="stable")
        weights = weights / (np.bincount(rows, weights, row_count)[rows] + 1e-9)
        return Averaging(
            rows[order], columns[order], weights[order, None].astype(np.float32), row_count
        )

    def __matmul__(self, values: Array) -> Array:
        starts = find_run_starts(self.rows)
        means = np.zeros((self.row_count, values.shape[1]), np.float32)
        means[self.rows[starts]] = np.add.reduceat(values[self.columns] * self.weights, starts)
        return means


class NetworkInputs(NamedTuple):
    """`BorderFeatures` with the index arrays that the layers need."""

    segments: Any
    edges: Any
    regions: Any
    neighbours: Any  # (dilation, 2, S) the earlier and the later segment, within the edge
    segment_edges: Any  # (S,)
    segment_nodes: Any  # (2, S) the nearer end of the edge twice, or both ends for its middle
    edge_nodes: Any  # (2, E)
    edge_regions: Any  # (2, E)
    segments_to_edges: Any
    ends_to_nodes: Any
    edges_to_nodes: Any
    edges_to_regions: Any

    @staticmethod
    def from_features(features: BorderFeatures) -> "NetworkInputs":
        indices, edge_count = np.arange(len(features.segments)), len(features.edges)
        edges = Paths(indices, features.segment_counts)
        first, last = edges.repeat_per_point(edges.end_indices).T
        nodes, regions = features.edge_nodes.ravel(), features.edge_regions.ravel()
        end_edges, node_count = np.repeat(np.arange(edge_count), 2), int(nodes.max()) + 1
        lengths = np.repeat(features.edge_lengths, 2) * (regions > CELL_FREE_LABEL)
        offsets = 2 * indices - first - last
        nearer_ends = 2 * edges.path_indices + np.array([offsets > 0, offsets >= 0])
        average = Averaging.from_entries
        return NetworkInputs(
            features.segments,
            features.edges,
            features.regions,
            np.array(
                [
                    [np.maximum(indices - step, first), np.minimum(indices + step, last)]
                    for step in _DILATIONS
                ]
            ),
            edges.path_indices,
            nodes[nearer_ends],
            features.edge_nodes.T,
            features.edge_regions.T,
            average(edges.path_indices, indices, np.ones(len(indices)), edge_count),
            average(nodes, edges.end_indices.ravel(), np.ones(len(nodes)), node_count),
            average(nodes, end_edges, np.ones(len(nodes)), node_count),
            average(regions, end_edges, lengths, len(features.regions)),
        )


def run_layers(
    apply_layer: Callable[[str, Any], Any],
    inputs: NetworkInputs,
    activate: Callable[[Any], Any],
    take: Callable[[Any, Any], Any],
) -> tuple[Any, Any, Any]:
    """Return the outputs for the segments, the edges and the regions.

    `apply_layer` is the affine map of a given name, `activate` is the ReLU, and `take` selects rows.
    The arrays are all NumPy's or all PyTorch's. Every layer is symmetric in an edge's direction and
    in its two sides.
    """

    def add_pairs(values: Any, pairs: Any) -> Any:
        return take(values, pairs[0]) + take(values, pairs[1])

    def filter_segments(index: int, state: Any, addition: Any = None) -> Any:
        sums = apply_layer(f"own{index}", state)
        sums += apply_layer(f"along{index}", add_pairs(state, inputs.neighbours[index]))
        return state + activate(sums if addition is None else sums + addition)

    def update_regions(index: int, edges: Any) -> Any:
        own = apply_layer(f"region{index}", inputs.regions)
        hidden = activate(own + apply_layer(f"outline{index}", inputs.edges_to_regions @ edges))
        return activate(apply_layer(f"mix{index}", hidden))

    segments = activate(apply_layer("input", inputs.segments))
    segments = filter_segments(1, filter_segments(0, segments))
    means = inputs.segments_to_edges @ segments
    edges = activate(apply_layer("mean", means) + apply_layer("edge", inputs.edges))
    for index in range(_ROUND_COUNT):
        regions, nodes = update_regions(index, edges), inputs.edges_to_nodes @ edges
        left, right = (take(regions, side) for side in inputs.edge_regions)
        surroundings = left + right
        for _ in range(2):
            surroundings = (
                add_pairs(inputs.edges_to_regions @ surroundings, inputs.edge_regions) / 2
            )
        edges = edges + activate(
            apply_layer(f"self{index}", edges)
            + apply_layer(f"sides{index}", left + right)
            + apply_layer(f"contrast{index}", abs(left - right))
            + apply_layer(f"ends{index}", add_pairs(nodes, inputs.edge_nodes))
            + apply_layer(f"surroundings{index}", surroundings)
        )
    nodes = apply_layer("junction", inputs.ends_to_nodes @ segments)
    context = take(apply_layer("context", edges), inputs.segment_edges)
    context = context + add_pairs(nodes, inputs.segment_nodes) * (inputs.segments[:, :1] / 2)
    segments = filter_segments(3, filter_segments(2, segments, context))
    return (
        apply_layer("segment_output", segments),
        apply_layer("edge_output", edges),
        apply_layer("region_output", update_regions(_ROUND_COUNT, edges)),
    )


def run_border_network(features: BorderFeatures) -> tuple[Array, Array, Array]:
    """Return the outputs of `run_layers` with the shipped weights."""
    weights = load_weights(WEIGHTS_PATH)

    def apply_layer(name: str, values: Array) -> Array:
        result: Array = values @ weights[name][1:]
        result += weights[name][0]
        return result

    return run_layers(
        apply_layer,
        NetworkInputs.from_features(features),
        lambda x: np.maximum(x, 0, out=x),
        partial(np.take, axis=0),
    )
