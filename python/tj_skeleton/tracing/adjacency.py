"""The region adjacency graph of a label image."""

from dataclasses import dataclass

import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Image,
    Indices,
    LabelImage,
    find_run_starts,
    map_chunks,
)


@dataclass(frozen=True, eq=False)
class RegionAdjacency:
    """The edge list of a region adjacency graph."""

    pairs: Indices  # (N, 2) adjacent labels, the lower first
    lengths: Array  # (N,) length of the shared boundary, in pixel sides
    weights: Array  # (N,) sum along that boundary of the greater weight of the two pixels

    @staticmethod
    def from_labels(labels: LabelImage, weights: Image) -> "RegionAdjacency":
        flat_labels, flat_weights, width = labels.ravel(), weights.ravel(), labels.shape[1]

        def scan_chunk(chunk: slice) -> RegionAdjacency:
            def find_changes(step: int) -> Indices:
                start, stop = chunk.start, max(chunk.start, min(chunk.stop, labels.size - step))
                is_boundary = flat_labels[start:stop] != flat_labels[start + step : stop + step]
                return np.flatnonzero(is_boundary) + int(start)

            horizontal, vertical = find_changes(1), find_changes(width)
            horizontal = horizontal[horizontal % width != width - 1]
            first = np.concatenate([horizontal, vertical])
            second = np.concatenate([horizontal + 1, vertical + width])
            maxima = np.maximum(flat_weights.take(first), flat_weights.take(second))
            return _sum_by_pair(
                flat_labels.take(first), flat_labels.take(second), np.ones(len(first)), maxima
            )

        chunks = map_chunks(scan_chunk, labels.size)
        columns = [(*chunk.pairs.T, chunk.lengths, chunk.weights) for chunk in chunks]
        return _sum_by_pair(*map(np.concatenate, zip(*columns, strict=True)))

    def remap_labels(self, table: Indices) -> "RegionAdjacency":
        """Return the adjacency after each label is replaced by `table[label]`."""
        first, second = table[self.pairs].T
        kept = first != second
        return _sum_by_pair(first[kept], second[kept], self.lengths[kept], self.weights[kept])


def _sum_by_pair(first: Array, second: Array, lengths: Array, weights: Array) -> RegionAdjacency:
    keys = np.minimum(first, second).astype(np.int64) << 32 | np.maximum(first, second)
    order = np.argsort(keys)
    starts = find_run_starts(keys := keys.take(order))
    keys = keys.take(starts)
    sums = (np.add.reduceat(array.take(order), starts, dtype=float) for array in (lengths, weights))
    return RegionAdjacency(np.column_stack([keys >> 32, keys & 0xFFFFFFFF]), *sums)
