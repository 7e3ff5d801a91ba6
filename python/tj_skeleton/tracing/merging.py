"""Region merging, which turns the watershed's basins into cells."""

import numpy as np

from tj_skeleton.geometry.arrays import Array, Indices, LabelImage, ProbabilityMap
from tj_skeleton.geometry.graph import OUTSIDE_LABEL
from tj_skeleton.geometry.labels import find_components, get_boundary_labels, sum_by_label
from tj_skeleton.tracing.adjacency import RegionAdjacency
from tj_skeleton.tracing.merge_network import compute_threshold_offsets, extract_pair_features


def measure_regions(
    labels: LabelImage, border: ProbabilityMap
) -> tuple[RegionAdjacency, Array, Array]:
    """Return the adjacency without `OUTSIDE_LABEL`, each label's area, and whether it is truncated."""
    areas, adjacency = sum_by_label(labels), RegionAdjacency.from_labels(labels, border)
    is_inner = adjacency.pairs[:, 0] != OUTSIDE_LABEL
    is_truncated = np.zeros(len(areas), bool)
    is_truncated[get_boundary_labels(labels)] = is_truncated[adjacency.pairs[~is_inner, 1]] = True
    adjacency = RegionAdjacency(
        adjacency.pairs[is_inner], adjacency.lengths[is_inner], adjacency.weights[is_inner]
    )
    return adjacency, areas, is_truncated


def merge_regions(
    labels: LabelImage,
    border: ProbabilityMap,
    min_area_px2: float,
    threshold: float,
    diameter_px: float | None = None,
) -> tuple[Indices, Array]:
    """Merge regions across weak borders, and merge small or enclosed regions into a neighbour.

    Parameters
    ----------
    labels : (H, W) int
        The initial regions. `OUTSIDE_LABEL` is never merged.
    border : (H, W) uint8
    min_area_px2 : float
        Smaller regions are merged. At the image boundary, the limit is a third of this.
    threshold : float
        A border is weak if its mean probability is lower.
    diameter_px : float, optional
        Typical cell diameter. If given, the threshold depends on the two regions' sizes and shapes.

    Returns
    -------
    merged_labels : (L,) int
        The new label of each initial label.
    areas : (L,) float
        The area of each new label.
    """
    adjacency, areas, is_truncated = measure_regions(labels, border)
    merged_labels, offsets = np.arange(len(areas)), np.zeros(1)
    while True:
        if diameter_px:
            features = extract_pair_features(adjacency, areas, is_truncated, diameter_px)
            offsets = compute_threshold_offsets(features)
        merges = _select_merges(adjacency, areas, is_truncated, min_area_px2, threshold + offsets)
        if not len(merges):
            return merged_labels, areas
        roots = find_components(len(areas), merges)
        merged_labels, adjacency = roots[merged_labels], adjacency.remap_labels(roots)
        areas = np.bincount(roots, areas, len(roots))
        is_truncated = np.bincount(roots, is_truncated, len(roots)) > 0


def _select_merges(
    adjacency: RegionAdjacency,
    areas: Array,
    is_truncated: Array,
    min_area_px2: float,
    threshold: Array,
) -> Indices:
    """Return the (N, 2) pairs to merge in one iteration.

    A region merges only across its weakest border, so a fragment in a gap cannot connect the
    cells on its two sides.
    """
    margins = np.tile(adjacency.weights / adjacency.lengths / 255 - threshold, 2)
    region, neighbour = np.concatenate([adjacency.pairs, adjacency.pairs[:, ::-1]]).T
    min_margins = np.full(len(areas), np.inf)
    np.minimum.at(min_margins, region, margins)
    weakest = np.flatnonzero(margins == min_margins[region])
    weakest = weakest[np.unique(region[weakest], return_index=True)[1]]
    is_enclosed = (np.bincount(region, minlength=len(areas)) == 1) & ~is_truncated
    region, neighbour = region[weakest], neighbour[weakest]
    is_small = areas[region] < np.where(is_truncated[region], min_area_px2 / 3, min_area_px2)
    is_weak = (margins[weakest] < 0) & (areas[region] <= areas[neighbour])
    merges: Indices = np.column_stack([region, neighbour])[is_small | is_weak | is_enclosed[region]]
    return merges
