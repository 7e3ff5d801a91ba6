"""Removal of the fragments and holes in a mask of cells, whose outlines would count as borders."""

import numpy as np

from tj_skeleton.geometry.arrays import LabelImage
from tj_skeleton.geometry.labels import get_boundary_labels, remap_labels, sum_by_label
from tj_skeleton.geometry.tessellation import label_unlabelled_regions
from tj_skeleton.tracing.adjacency import RegionAdjacency
from tj_skeleton.tracing.regions import compute_min_region_area

MAX_RELATIVE_CELL_AREA = 12  # median areas; a larger region may be background or a wound
_MAX_FRAGMENT_AREA = 0.3  # median areas, for a detached part of a label
# A hole is a region with this much of its outline on one cell. A gap between cells has about half.
_MIN_ENCLOSED_FRACTION = 0.7


def remove_fragments(components: LabelImage, values: LabelImage) -> LabelImage:
    """Set to 0 the `components` that are too small for a cell, or are a minor part of their label.

    `values` has the mask's original labels, or is 0. Both are (H, W) int.
    """
    areas = sum_by_label(components)
    areas[0] = 0
    is_whole = areas > 0
    is_whole[get_boundary_labels(components)] = False
    if not is_whole.any():
        return components
    # The first pass keeps any number of specks from lowering the median.
    large_area = np.quantile(areas[is_whole], 0.9, method="lower")
    median_area = np.median(areas[is_whole & (areas > large_area / 50)])
    is_fragment = areas < compute_min_region_area(np.sqrt(4 / np.pi * median_area))

    labels = sum_by_label(components, values) / areas.clip(1)
    by_area = np.argsort(-areas)
    is_minor = labels != 0
    is_minor[by_area[np.unique(labels[by_area], return_index=True)[1]]] = False
    is_small = areas < _MAX_FRAGMENT_AREA * median_area
    # In a mask that reuses its values, as an 8-bit one must, a small cell also shares its label.
    if np.count_nonzero(is_minor & is_whole & ~is_small) <= 1:
        is_fragment |= is_minor & is_small
    return remap_labels(components, np.arange(len(areas)) * ~(is_fragment & is_whole))


def fill_holes(cells: LabelImage) -> LabelImage:
    """Merge into a cell each smaller region that it encloses, such as a subtracted nucleus.

    An unlabelled region need be only mostly enclosed, since a nucleus may reach the cell's outline.
    """
    regions = label_unlabelled_regions(cells)
    areas, adjacency = sum_by_label(regions), RegionAdjacency.from_labels(regions, cells)
    is_cell = np.arange(len(areas)) <= cells.max()
    if not len(adjacency.pairs):
        return cells
    inner, outer = np.concatenate([adjacency.pairs, adjacency.pairs[:, ::-1]]).T
    lengths = np.tile(adjacency.lengths, 2)
    perimeters = np.bincount(inner, lengths, len(areas))
    perimeters += np.bincount(get_boundary_labels(regions), minlength=len(areas))
    min_fractions = np.where(is_cell, 1, _MIN_ENCLOSED_FRACTION)
    is_hole = (lengths >= (min_fractions * perimeters)[inner]) & is_cell[outer]
    is_hole &= areas[inner] < np.where(is_cell[inner], 1, 3) * areas[outer]
    # A label that is far larger than the others is background, and what it encloses are cells.
    outer_areas = np.delete(areas * is_cell, inner[is_hole])
    is_hole &= areas[outer] < MAX_RELATIVE_CELL_AREA * np.median(outer_areas[outer_areas > 0])
    table = np.arange(len(areas)) * is_cell
    table[inner[is_hole]] = outer[is_hole]
    return remap_labels(regions, table[table])
