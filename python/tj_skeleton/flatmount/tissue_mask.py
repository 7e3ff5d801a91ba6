"""The mask of a flatmount: one monolayer of thousands of cells, surrounded by background.

All masks have the resolution of `TissueMap`, in which a cell is `MAP_PX_PER_CELL` wide.
"""

import cv2
import numpy as np

from tj_skeleton.flatmount.tissue_map import MAP_PX_PER_CELL, MIN_CELL_COUNT
from tj_skeleton.geometry.arrays import Array, Mask, make_disk
from tj_skeleton.geometry.labels import get_boundary_labels

_CELL_AREA = np.pi / 4 * MAP_PX_PER_CELL**2
_MIN_MAIN_COMPONENT_FRACTION = 0.6  # of the tissue area; a petal may be detached
_MIN_COMPONENT_FRACTION = 0.02  # of the largest component; smaller ones are debris
_MAX_BOUNDARY_FRACTION = 0.15  # of the image boundary, which may clip the tips of the petals
_MIN_LESION_WIDENING = 1.5  # width of a lesion / width of its opening into a relief cut
_RADIUS_STEP = 1.2  # ratio of successive probe radii


def find_flatmount_mask(tissue: Mask) -> Mask | None:
    """Return the mask of the flatmount including its lesions, or None if `tissue` is not one."""
    if np.count_nonzero(tissue) < MIN_CELL_COUNT * _CELL_AREA:
        return None
    closed = cv2.morphologyEx(
        tissue.view(np.uint8), cv2.MORPH_CLOSE, make_disk(MAP_PX_PER_CELL // 2)
    )
    if get_boundary_labels(closed).mean() > _MAX_BOUNDARY_FRACTION:
        return None
    _, components, stats, _ = cv2.connectedComponentsWithStats(closed)
    areas = np.append(0, stats[1:, cv2.CC_STAT_AREA])
    if areas.max() < max(MIN_CELL_COUNT * _CELL_AREA, _MIN_MAIN_COMPONENT_FRACTION * areas.sum()):
        return None
    return ~_find_background((areas >= _MIN_COMPONENT_FRACTION * areas.max())[components])


def _find_background(tissue: Mask) -> Mask:
    """Return the empty area connected to the image boundary, without lesions that open into it.

    A relief cut narrows inwards, whereas a lesion is wider than its opening.
    """
    clearance = cv2.distanceTransform((~tissue).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    outside = _select_boundary_connected(~tissue)
    radius = 2.0 * MAP_PX_PER_CELL
    max_radius = clearance[fill_convex_hull(tissue) & outside].max(initial=0)
    lesions = np.zeros(tissue.shape, bool)
    while radius <= max_radius:
        # Centres of discs of `radius` that a smaller disc cannot reach from the image boundary.
        enclosed = (
            outside
            & (clearance >= radius)
            & ~_select_boundary_connected(clearance >= radius / _MIN_LESION_WIDENING)
        )
        if enclosed.any():
            distance = cv2.distanceTransform(
                (~enclosed).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5
            )
            lesions |= distance <= radius + 1
        radius *= _RADIUS_STEP
    return _select_boundary_connected(outside & ~lesions) if lesions.any() else outside


def _select_boundary_connected(mask: Mask) -> Mask:
    flooded = np.pad(mask.view(np.uint8), 1, constant_values=1)
    cv2.floodFill(flooded, None, (0, 0), (2,))
    reached: Mask = flooded[1:-1, 1:-1] == 2
    return reached


def fill_convex_hull(mask: Mask) -> Mask:
    filled = np.zeros(mask.shape, np.uint8)
    cv2.fillConvexPoly(filled, compute_convex_hull(mask), 1)
    return filled.view(bool)


def compute_convex_hull(mask: Mask) -> Array:
    """Return the hull vertices in OpenCV's layout: (N, 1, 2), as (x, y)."""
    outlines = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return cv2.convexHull(np.vstack(outlines))
