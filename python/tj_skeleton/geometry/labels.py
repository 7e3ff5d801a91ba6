"""Operations on label images, and connected components of an edge list."""

import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Image,
    Indices,
    LabelImage,
    find_run_starts,
    map_chunks,
)


def find_components(node_count: int, pairs: Indices) -> Indices:
    """Return, for each node, the lowest node to which the (N, 2) `pairs` connect it.

    Importing SciPy's equivalent takes longer than all the calls for one image: see
    tests/benchmarks/libraries.py.
    """
    root = np.arange(node_count)
    while len(pairs := root[pairs][root[pairs[:, 0]] != root[pairs[:, 1]]]):
        np.minimum.at(root, pairs.max(axis=1), pairs.min(axis=1))
        while not np.array_equal(root, compressed := root[root]):
            root = compressed
    return root


def get_boundary_labels(labels: LabelImage) -> Array:
    """Return the label of every pixel in the first and last rows and columns, as a 1-D array."""
    return np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])


def sum_by_label(labels: LabelImage, weights: Image | None = None, label_count: int = 0) -> Array:
    """Return the sum of `weights` for each label, or its area in pixels without `weights`.

    The result is indexed by label, and has at least `label_count` entries.
    """
    return compute_areas_and_sums(labels, weights, label_count)[-1]


def compute_areas_and_sums(
    labels: LabelImage, weights: Image | None, label_count: int = 0
) -> list[Array]:
    """Return [areas, sums of `weights`] as `sum_by_label` does, or [areas] without `weights`.

    Runs of one label are summed first, which is faster than `np.bincount` on all pixels.
    """
    flat_labels, flat_weights = labels.ravel(), [] if weights is None else [weights.ravel()]

    def sum_runs(chunk: slice) -> list[Array]:
        chunk_labels = flat_labels[chunk]
        starts = find_run_starts(chunk_labels)
        sums = (np.add.reduceat(values[chunk], starts, dtype=float) for values in flat_weights)
        return [chunk_labels.take(starts), np.diff(starts, append=len(chunk_labels)), *sums]

    chunks = map_chunks(sum_runs, len(flat_labels))
    run_labels, *columns = map(np.concatenate, zip(*chunks, strict=True))
    return [np.bincount(run_labels, column, label_count) for column in columns]


def apply_lookup_table(table: Array, labels: LabelImage, out: Array | None = None) -> Array:
    """Return `table[labels]` without making a 64-bit copy of `labels`.

    `out` must be contiguous, and may be `labels` itself.
    """
    result = np.empty(labels.shape, table.dtype) if out is None else out
    source, target = labels.ravel(), result.ravel()
    map_chunks(lambda chunk: table.take(source[chunk], out=target[chunk]), len(source))
    return result


def remap_labels(labels: LabelImage, table: Array) -> LabelImage:
    """Return an int32 image in which each label is replaced by `table[label]`."""
    return apply_lookup_table(table.astype(np.int32), labels)
