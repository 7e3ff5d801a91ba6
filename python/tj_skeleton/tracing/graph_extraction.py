"""Extraction of the border graph from a label image, along the inter-pixel boundaries."""

from collections.abc import Callable

import numpy as np

from tj_skeleton.geometry.arrays import (
    CHUNK_SIZE,
    Array,
    Indices,
    LabelImage,
    find_unique,
    map_chunks,
)
from tj_skeleton.geometry.graph import FIRST_TISSUE_LABEL, OUTSIDE_LABEL, Graph
from tj_skeleton.geometry.paths import Paths

# Directions 0 to 3 are east, south, west and north. Each pixel corner has a code, whose bit d is
# set if a boundary leaves the corner in direction d.
_DEGREE = np.array([code.bit_count() for code in range(16)], np.uint8)
_NODE = 16  # replaces the code of a corner at which edges end
# Indexed by 4 * code + incoming direction. It is -1 at a node.
_NEXT_DIRECTION = np.array(
    [
        (code & ~(1 << (direction ^ 2))).bit_length() - 1 if code < _NODE else -1
        for code in range(_NODE + 1)
        for direction in range(4)
    ],
    np.int8,
)


def extract_boundary_graph(regions: LabelImage) -> Graph:
    """Return the graph of the boundaries between `regions`, whose paths follow the pixel sides.

    `regions` is (H, W) int, with the labels of `geometry.graph`. A boundary with `OUTSIDE_LABEL`
    is not an edge.
    """
    height, width = regions.shape[0] + 2, regions.shape[1] + 2  # padded with OUTSIDE_LABEL
    # Corner i is the lower right corner of padded pixel i. Its four pixels are at these offsets.
    pixel_offsets = np.array([1, width + 1, width, 0])
    codes = np.empty((height - 1) * width, np.uint8)

    def get_labels(padded_pixels: Indices) -> Array:
        y, x = np.divmod(padded_pixels - width - 1, width)
        is_inside = (y >= 0) & (y < height - 2) & (x < width - 2)
        labels = regions.take(y * (width - 2) + x, mode="clip")
        return np.where(is_inside, labels, OUTSIDE_LABEL)

    def encode_rows(rows: slice) -> tuple[Indices, Indices]:
        """Fill `codes`. Return the corners on boundaries, and those that adjoin the outside."""
        chunk, size = slice(rows.start * width, rows.stop * width), (rows.stop - rows.start) * width
        padded = np.full(size + width + 1, OUTSIDE_LABEL, regions.dtype)
        band = regions[max(rows.start - 1, 0) : rows.stop]
        padded[:-1].reshape(-1, width)[int(rows.start == 0) :][: len(band), 1:-1] = band
        is_inside = padded != OUTSIDE_LABEL
        right, below = (
            ((padded[:-step] != padded[step:]) & is_inside[:-step] & is_inside[step:]).view(
                np.uint8
            )
            for step in (1, width)
        )
        codes[chunk] = below[1:] + 2 * right[width:] + 4 * below[:-1] + 8 * right[:size]
        inside_counts = sum(is_inside.view(np.uint8)[offset:][:size] for offset in pixel_offsets)
        boundary, outer = (np.flatnonzero(flags > 0) for flags in (codes[chunk], inside_counts & 3))
        return chunk.start + boundary, chunk.start + outer

    chunks = map_chunks(encode_rows, height - 1, CHUNK_SIZE // width)
    boundary_corners, outer_corners = map(np.concatenate, zip(*chunks, strict=True))
    # An outer corner has at most two boundaries, and any other boundary corner at least two.
    nodes = find_unique(
        np.append(
            boundary_corners[_DEGREE.take(codes.take(boundary_corners)) != 2],
            outer_corners[codes.take(outer_corners) > 0],
        )
    )
    label_count = max(int(regions.max()) + 1, FIRST_TISSUE_LABEL)
    loop_starts = _find_loop_starts(get_labels, boundary_corners, pixel_offsets, nodes, label_count)
    nodes = np.sort(np.append(nodes, loop_starts))
    node_codes = codes[nodes]
    codes[nodes] = _NODE

    sources, directions = np.nonzero(node_codes[:, None] >> np.arange(4) & 1)
    index_steps = np.array([1, width, -1, -width])
    corners, is_kept = _follow_boundaries(codes, nodes[sources], directions, index_steps)
    end_corners, directions = corners.points[corners.end_indices], directions[is_kept]
    edge_regions = np.column_stack(
        [get_labels(end_corners[:, 0] + pixel_offsets[(directions + side) % 4]) for side in (0, 1)]
    )

    is_cell = np.bincount(edge_regions.ravel(), minlength=label_count) > 0
    is_cell[:FIRST_TISSUE_LABEL] = False
    is_cell[get_labels(outer_corners[:, None] + pixel_offsets)] = False
    return Graph(
        shape=regions.shape,
        nodes=np.column_stack(np.divmod(nodes, width)) - 0.5,
        is_junction=_DEGREE[node_codes] > 2,
        paths=corners.with_points(np.column_stack(np.divmod(corners.points, width)) - 0.5),
        edge_nodes=np.searchsorted(nodes, end_corners),
        edge_regions=edge_regions,
        is_cell=is_cell,
        region_classes=np.minimum(
            regions, FIRST_TISSUE_LABEL, out=np.empty(regions.shape, np.uint8), casting="unsafe"
        ),
    )


def _find_loop_starts(
    get_labels: Callable[[Indices], Array],
    corners: Indices,
    pixel_offsets: Array,
    nodes: Indices,
    label_count: int,
) -> Indices:
    """Return one corner of each tissue region that has no node, such as an isolated cell."""
    is_isolated = np.arange(label_count) >= FIRST_TISSUE_LABEL
    is_isolated[get_labels(nodes[:, None] + pixel_offsets)] = False
    if not is_isolated.any():
        return corners[:0]
    lower_right = get_labels(corners + pixel_offsets[1])
    is_on_loop = is_isolated[lower_right]
    starts: Indices = corners[is_on_loop][np.unique(lower_right[is_on_loop], return_index=True)[1]]
    return starts


def _follow_boundaries(
    codes: Array, starts: Indices, directions: Array, index_steps: Array
) -> tuple[Paths, Array]:
    """Traverse all half-edges in parallel, from the corners `starts` to the next node.

    Returns the corner indices of one half-edge of each edge, and a mask of those half-edges.
    """
    departures = starts * 4 + directions
    arrivals, counts = np.zeros((2, len(starts)), np.intp)
    active, corners, directions = np.arange(len(starts)), starts, directions.astype(np.int8)
    history = [(active, corners)]
    while len(active):
        corners = corners + index_steps.take(directions)
        history.append((active, corners))
        following = _NEXT_DIRECTION.take(4 * codes.take(corners) + directions.view(np.uint8))
        if len(at_node := (following < 0).nonzero()[0]):
            finished, remaining = active.take(at_node), (following >= 0).nonzero()[0]
            arrivals[finished] = corners.take(at_node) * 4 + (directions.take(at_node) ^ 2)
            counts[finished] = len(history)
            active, corners = active.take(remaining), corners.take(remaining)
            following = following.take(remaining)
        directions = following
    is_kept = departures < arrivals
    total = counts[is_kept].sum()
    # The discarded half-edges are all written to scratch space after `total`.
    offsets = np.where(is_kept, np.cumsum(counts * is_kept) - counts, total)
    visited = np.empty(total + len(history), np.intp)
    for step, (active, corners) in enumerate(history):
        visited[step:][offsets.take(active)] = corners
    return Paths(visited[:total], counts[is_kept]), is_kept
