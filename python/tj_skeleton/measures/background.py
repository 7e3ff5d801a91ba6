"""Whether each cell-free region is a wound, or lies outside the specimen.

The network sees only a few cells far, and both look the same to it. Each connected region is
therefore classified as a whole, on the grid of the whole image.
"""

from dataclasses import replace

import cv2
import numpy as np

from tj_skeleton.flatmount.tissue_mask import fill_convex_hull
from tj_skeleton.geometry.arrays import Array, Mask, make_disk, resize_mask
from tj_skeleton.geometry.labels import get_boundary_labels, sum_by_label
from tj_skeleton.measures.areas import AreaMaps

# Empty space is darker than all but this fraction of the tissue. Unstained cells are not.
_EMPTY_QUANTILE = 0.05
_MAX_TEAR_RADIUS = 0.12  # of a flatmount's; the widest tear in a real one had 0.04
_MIN_EDGE_FRACTION = 0.6  # of the hull's outline across a region, within half a cell of tissue
_MIN_SPECIMEN_CELLS = 3  # smaller patches of tissue do not extend the specimen's outline


def separate_background(areas: AreaMaps, flatmount_mask: Mask | None, empty_space: str) -> AreaMaps:
    """Return `areas` with the cell-free area that lies outside the specimen moved to the background.

    Parameters
    ----------
    flatmount_mask : bool, optional
        The analysed part of a whole mount, at any scale. Narrow regions that reach its outline are
        tears from the dissection, and are background.
    empty_space
        `auto`: empty space outside the convex hull of the tissue is background. `background`: so is
        every cell-free region that reaches the edge of the analysed area. `loss`: none is.
    """
    loss, grid = areas.loss, areas.loss.grid
    analysed = loss.tissue_px2 + loss.cell_free_px2 + loss.ungraded_px2
    is_absent = analysed - areas.total_tissue_px2 > grid.square_px2 / 2
    is_tissue = areas.total_tissue_px2 > grid.square_px2 / 2
    is_graded_tissue = is_tissue & (loss.tissue_px2 > grid.square_px2 / 2)
    if empty_space == "loss" or not (loss.cell_free_px2.any() and is_graded_tissue.any()):
        return areas
    cell_radius = max(1, round(grid.cell_width / 2))
    label_count, labels = cv2.connectedComponents(is_absent.view(np.uint8), connectivity=4)
    # Each region, with the half cell of tissue around it.
    expanded = cv2.dilate(labels.astype(np.float32), make_disk(cell_radius)).astype(np.int32)
    expanded = np.where(is_absent, labels, expanded)

    def sum_per_region(values: Array) -> Array:
        sums = sum_by_label(expanded, values, label_count)
        sums[0] = 0
        return sums

    is_open = sum_per_region(_dilate(analysed < grid.square_px2 / 2, 1) & is_absent) > 0
    is_open[get_boundary_labels(labels)] = True
    is_open[0] = False
    is_background = is_open[expanded]
    if empty_space == "auto":
        intensity = areas.summed_intensity
        # A region that is graded as unstained may itself be empty, so it is no reference.
        is_reference = is_graded_tissue & (loss.untraced_lost_px == 0)
        reference = intensity[is_reference if is_reference.any() else is_graded_tissue]
        is_dark = intensity < np.quantile(reference, _EMPTY_QUANTILE)
        is_open &= sum_per_region((is_dark - 0.5) * is_absent) > 0
        hull = _fill_specimen_hull(is_tissue, _MIN_SPECIMEN_CELLS * grid.cell_width**2)
        is_outside = is_open & (sum_per_region(is_absent & ~hull) > cell_radius**2)
        # The hull follows a specimen's edge, whereas it spans a patch of lost cells at a distance.
        is_beside_tissue = _dilate(is_tissue, cell_radius)
        is_outside &= (
            sum_per_region((is_beside_tissue - _MIN_EDGE_FRACTION) * (_dilate(hull, 1) & ~hull)) > 0
        )
        # A specimen's outline is as ragged as its cells are large.
        is_background = is_outside[expanded] & _dilate(~hull, 2 * cell_radius)
    if flatmount_mask is not None:
        mount = resize_mask(flatmount_mask, grid.shape)
        surround = _find_surround(mount)
        depth = cv2.distanceTransform(is_absent.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
        is_lesion = depth > _MAX_TEAR_RADIUS * np.sqrt(mount.sum() / np.pi)
        is_lesion |= _dilate(~mount & ~surround, 1) & is_absent  # it joins the nerve head
        is_tear = sum_per_region(_dilate(surround, 1) & is_absent) > 0
        is_background |= (is_tear & (sum_per_region(is_lesion) == 0))[expanded]

    cell_free = loss.cell_free_px2 * ~is_background
    return replace(
        areas,
        loss=replace(loss, cell_free_px2=cell_free),
        background_px2=loss.cell_free_px2 * is_background,
        open_wound_px2=float(sum_per_region(cell_free)[is_open].sum()),
    )


def _dilate(mask: Mask, radius: int) -> Mask:
    return cv2.dilate(mask.view(np.uint8), make_disk(radius)) > 0


def _fill_specimen_hull(mask: Mask, min_area: float) -> Mask:
    """Return the convex hull of the components of `mask` that have `min_area`, or else of the largest."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    component_areas = statistics[1:, cv2.CC_STAT_AREA]
    is_kept = np.append(False, component_areas >= min(min_area, component_areas.max()))
    return fill_convex_hull(is_kept.take(np.asarray(labels, np.intp)))


def _find_surround(flatmount_mask: Mask) -> Mask:
    """Return the slide around a flatmount, without the nerve head inside it."""
    labels = cv2.connectedComponents((~flatmount_mask).view(np.uint8))[1]
    return np.isin(labels, get_boundary_labels(labels)) & ~flatmount_mask
