"""Conversion of cell labels to borders. Adjacent cells share one border, midway between them."""

from dataclasses import dataclass

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, Image, LabelImage, Mask, make_disk
from tj_skeleton.geometry.labels import sum_by_label

# Radii are in cell diameters. A gap between adjacent cells may be two radii wide.
_DEFAULT_GAP_RADIUS = 0.06  # and at least 2 px
_MAX_GAP_RADIUS = 0.25  # used only if most gaps are that wide
_MAX_CORNER_HOLE_AREA = 0.03  # squared cell diameters: the hole between three rounded outlines
_MIN_SHARED_FRACTION = 0.3  # of the outline length; a cluster of seven cells shares 0.4
_BOUNDARY_MARGIN_PX = 3
_NEIGHBOUR_SLICES = ((np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:]))


@dataclass(frozen=True, eq=False)
class Tessellation:
    """Cells that have been expanded to fill the gaps between them."""

    borders: Array  # (H, W) uint8, 0 or 1, not yet thinned
    covered: Mask  # the cells and the gaps between them
    gap_radius_px: int
    cells: LabelImage  # the expanded cells

    def compute_valid_mask(self, skeleton: Mask) -> Mask:
        """Return the area in which the thinned borders, `skeleton`, are a complete annotation.

        Unannotated borders meet the outer boundary of the cells, where they form real junctions.
        That boundary is therefore excluded, unless the cells share too few borders.
        """
        covered = self.covered.view(np.uint8)
        interior = cv2.erode(covered, make_disk(self.gap_radius_px)) > 0
        if skeleton.any() and interior[skeleton].mean() > _MIN_SHARED_FRACTION:
            return interior
        return cv2.dilate(covered, make_disk(_BOUNDARY_MARGIN_PX)) > 0


def find_nearest_cells(cells: LabelImage) -> tuple[LabelImage, Image]:
    """Return the nearest non-zero label of each pixel, and the distance to it in pixels."""
    from scipy.ndimage import distance_transform_edt

    distance, indices = distance_transform_edt(cells == 0, return_indices=True)
    return cells[tuple(indices)], distance


def label_unlabelled_regions(cells: LabelImage) -> LabelImage:
    """Return `cells` with a new label, above `cells.max()`, for each 4-connected region of 0."""
    unlabelled: LabelImage = cv2.connectedComponents((cells == 0).view(np.uint8), connectivity=4)[1]
    return np.where(cells > 0, cells, unlabelled + cells.max())


def tessellate_cells(cells: LabelImage) -> Tessellation:
    """Close the gaps between `cells` (0 is background). The image boundary is not a border."""
    areas = sum_by_label(cells)[1:]
    if not areas.any():
        return Tessellation(np.zeros(cells.shape, np.uint8), cells > 0, _BOUNDARY_MARGIN_PX, cells)
    diameter = float(np.sqrt(4 / np.pi * np.median(areas[areas > 0])))
    nearest, distance = find_nearest_cells(cells)
    half_gaps = distance[_mark_boundaries(nearest, distance)]
    half_gaps = half_gaps[half_gaps < _MAX_GAP_RADIUS * diameter]
    radius = max(2, round(_DEFAULT_GAP_RADIUS * diameter))
    if len(half_gaps) > _MIN_SHARED_FRACTION * np.count_nonzero(areas) * diameter:
        radius = max(radius, int(np.ceil(np.percentile(half_gaps, 75))) + 1)
    # This also closes gaps between the cells and the image boundary.
    closed = cv2.morphologyEx((cells > 0).view(np.uint8), cv2.MORPH_CLOSE, make_disk(radius))
    holes: LabelImage = cv2.connectedComponents(1 - closed, connectivity=4)[1]
    max_hole_area = max(
        _MAX_CORNER_HOLE_AREA * diameter**2, np.pi * (2 * radius) ** 2 * (radius > 0.1 * diameter)
    )
    covered = (closed > 0) | (sum_by_label(holes) < min(max_hole_area, 0.3 * diameter**2))[holes]
    # Rounding would decide whether a border in the outermost pixels closes its cell, so none does.
    expanded = np.pad((nearest * covered)[1:-1, 1:-1], 1, "edge")
    borders = _mark_boundaries(expanded, distance).view(np.uint8)
    return Tessellation(borders, covered, radius, expanded)


def _mark_boundaries(cells: LabelImage, distance: Image) -> Mask:
    """Of each pair of adjacent pixels with different labels, mark the one at greater `distance`."""
    boundaries = np.zeros(cells.shape, bool)
    for first, second in _NEIGHBOUR_SLICES:
        is_different, is_further = cells[first] != cells[second], distance[first] > distance[second]
        boundaries[first] |= is_different & is_further
        boundaries[second] |= is_different & ~is_further
    return boundaries
