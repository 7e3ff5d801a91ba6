"""How strong a border must be to divide two regions, given their sizes and shapes.

A faint border across the neck of a double-sized region is real, and one that cuts off a sliver is
not. `tools/train_shipped.py` fits the weights.
"""

from pathlib import Path

import numpy as np

from tj_skeleton.geometry.arrays import Array
from tj_skeleton.inference.perceptron import load_weights, run_perceptron
from tj_skeleton.tracing.adjacency import RegionAdjacency

WEIGHTS_PATH = Path(__file__).with_name("merge_network.npz")
MAX_OFFSET = 0.3  # so that shape alone neither erases a clear border nor invents one


def extract_pair_features(
    adjacency: RegionAdjacency, areas: Array, is_truncated: Array, diameter_px: float
) -> Array:
    """Return (N, F) float32 features of `adjacency.pairs`, each scaled to a range of a few units.

    The weights of `adjacency` are from the uint8 border map. No feature depends on the resolution,
    the orientation or the order of the labels.
    """
    pairs, lengths = adjacency.pairs, adjacency.lengths
    is_swapped = areas[pairs[:, :1]] > areas[pairs[:, 1:]]
    regions = np.where(is_swapped, pairs[:, ::-1], pairs).T  # (2, N), the smaller first
    perimeters, weights = (
        np.bincount(pairs.ravel(), values.repeat(2), len(areas))[regions]
        for values in (lengths, adjacency.weights)
    )
    largest_neighbours = np.zeros(len(areas))
    np.maximum.at(largest_neighbours, regions.ravel(), areas[regions[::-1]].ravel())
    pair_areas, other_lengths = areas[regions], perimeters - lengths
    other_probabilities = (weights - adjacency.weights + 128) / (other_lengths + 1) / 255
    rows = [
        np.log(lengths / diameter_px + 0.05),
        *np.log(pair_areas / diameter_px**2 + 0.01),
        *np.log(largest_neighbours[regions] / diameter_px**2 + 0.01),
        *is_truncated[regions],
        *3 * np.log(perimeters / np.sqrt(16 * pair_areas) + 0.1),
        *3 * lengths / perimeters,
        *4 * other_probabilities - 3,
        5 * np.log(other_lengths.sum(axis=0) / np.sqrt(16 * pair_areas.sum(axis=0)) + 0.1),
    ]
    return np.array(rows, np.float32).T


def compute_threshold_offsets(features: Array) -> Array:
    """Return the (N,) offsets to the border threshold, for the result of `extract_pair_features`."""
    offsets: Array = MAX_OFFSET * np.tanh(
        run_perceptron(load_weights(WEIGHTS_PATH), features)[:, 0]
    )
    return offsets
