"""Segmentation of the probability maps into regions, by watershed and region merging."""

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import (
    LabelImage,
    Mask,
    resize_mask,
)
from tj_skeleton.geometry.graph import CELL_FREE_LABEL, FIRST_TISSUE_LABEL, OUTSIDE_LABEL
from tj_skeleton.geometry.labels import (
    apply_lookup_table,
    compute_areas_and_sums,
    sum_by_label,
)
from tj_skeleton.inference.maps import Maps
from tj_skeleton.inference.model import ModelInfo
from tj_skeleton.tracing.merging import merge_regions
from tj_skeleton.tracing.watershed import compute_watershed

# The gap radius and the minimum area were tuned on random simulated fields.
_GAP_RADIUS = 0.2  # cell diameters
_MIN_REGION_AREA = 0.035  # typical cell areas
_MIN_REGION_AREA_PX2 = 12  # the width of a predicted border leaves no smaller interior


def segment_regions(
    maps: Maps,
    info: ModelInfo,
    diameter_px: float,
    excluded: Mask | None = None,
    padding: Mask | None = None,
) -> LabelImage:
    """Segment `maps` into tissue regions and cell-free area.

    Parameters
    ----------
    diameter_px : float
        Typical cell diameter, in pixels of `maps`.
    excluded : (H, W) bool, optional
        Pixels to label `OUTSIDE_LABEL`.
    padding : (H, W) bool, optional
        Pixels without image data. A cell that they truncate looks cell-free, so nothing within
        half a cell diameter of them counts as cell-free.

    Returns
    -------
    (H, W) int32
        `OUTSIDE_LABEL`, `CELL_FREE_LABEL`, or consecutive labels from `FIRST_TISSUE_LABEL`.
    """
    basins = find_basins(maps, info, diameter_px, excluded)
    basin_regions, areas = merge_regions(
        basins,
        maps.border,
        compute_min_region_area(diameter_px),
        info.border_threshold,
        diameter_px,
    )
    cell_free = find_cell_free_mask(maps, info)
    if padding is not None:
        near_padding = cv2.dilate(padding.view(np.uint8), np.ones((round(diameter_px) | 1,) * 2))
        np.copyto(cell_free, False, where=near_padding.view(bool))
    cell_free_areas = (
        np.bincount(basin_regions, sum_by_label(basins, cell_free, len(basin_regions)), len(areas))
        if cell_free.any()
        else 0
    )
    is_tissue = cell_free_areas < areas / 2
    is_tissue[OUTSIDE_LABEL] = False
    labels = np.where(is_tissue, np.cumsum(is_tissue) - 1 + FIRST_TISSUE_LABEL, CELL_FREE_LABEL)
    labels[OUTSIDE_LABEL] = OUTSIDE_LABEL
    return apply_lookup_table(labels[basin_regions].astype(basins.dtype), basins, out=basins)


def find_basins(
    maps: Maps, info: ModelInfo, diameter_px: float, excluded: Mask | None = None
) -> LabelImage:
    """Return the regions before any merging. The parameters are those of `segment_regions`."""
    return compute_watershed(maps.border, info.seed_threshold, _GAP_RADIUS * diameter_px, excluded)


def compute_min_region_area(diameter_px: float) -> float:
    """Return the area in px² below which a region is merged into a neighbour."""
    return max(_MIN_REGION_AREA_PX2, _MIN_REGION_AREA * (np.pi / 4 * diameter_px**2))


def find_cell_free_mask(maps: Maps, info: ModelInfo) -> Mask:
    """Threshold `maps.tissue` by connected component, and return a mask of its shape.

    A component below `info.sure_tissue_threshold` is cell-free if its mean probability is below
    `info.tissue_threshold`.
    """
    tissue = np.ascontiguousarray(maps.tissue[::2, ::2])
    candidates = (tissue < 255 * info.sure_tissue_threshold).view(np.uint8)
    components: LabelImage = cv2.connectedComponents(candidates)[1]
    areas, sums = compute_areas_and_sums(components, tissue)
    is_cell_free = sums < 255 * info.tissue_threshold * areas
    is_cell_free[0] = False
    return resize_mask(apply_lookup_table(is_cell_free, components), maps.tissue.shape)
