"""Tracing from the user's mask of cells or borders, instead of from the network's maps."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import (
    Image,
    LabelImage,
    Mask,
    Shape,
    blur_image,
    make_disk,
    resize_image,
    resize_labels,
    resize_mask,
)
from tj_skeleton.geometry.graph import CELL_FREE_LABEL, FIRST_TISSUE_LABEL, OUTSIDE_LABEL, Graph
from tj_skeleton.geometry.labels import (
    compute_areas_and_sums,
    get_boundary_labels,
    remap_labels,
    sum_by_label,
)
from tj_skeleton.geometry.tessellation import (
    find_nearest_cells,
    label_unlabelled_regions,
    tessellate_cells,
)
from tj_skeleton.geometry.windows import Window
from tj_skeleton.inference.maps import Maps
from tj_skeleton.inference.prediction import Prediction
from tj_skeleton.io.segmentation_masks import SegmentationMask, label_components
from tj_skeleton.tracing.corrections import apply_border_edits, reject_cells
from tj_skeleton.tracing.edits import Edits
from tj_skeleton.tracing.graph_extraction import extract_boundary_graph
from tj_skeleton.tracing.mask_registration import MaskFit, StainTarget
from tj_skeleton.tracing.mask_repair import MAX_RELATIVE_CELL_AREA, fill_holes, remove_fragments
from tj_skeleton.tracing.regions import find_cell_free_mask, segment_regions
from tj_skeleton.tracing.subpixel import snap_to_maps
from tj_skeleton.tracing.trace import Tracing

# In an oversized label, the border density relative to the median label's, above which it covers
# other cells or a wound. One cell of that size has under 0.3.
_MAX_GIANT_CELL_DENSITY = 0.6
# Unlabelled tissue below these areas, in squared cell diameters, goes to the adjacent cells. A round
# gap is a subtracted nucleus, whereas the real holes in endothelium are angular or narrow.
_MAX_GAP_AREA, _MAX_ROUND_GAP_AREA = 0.05, 0.25
_MIN_ROUNDNESS = 0.6  # the area of the largest inscribed circle, relative to that of the gap


@dataclass(frozen=True, eq=False)
class Segmentation:
    cells: LabelImage  # expanded over `gaps`, and 0 where there is no cell
    gaps: Mask  # the border lines, or the gaps between adjacent cells
    labels: LabelImage  # the original values of the mask, or 0
    diameter_px: float  # equivalent diameter of the median cell


def prepare_segmentation(mask: SegmentationMask, shape: Shape) -> Segmentation:
    """Convert `mask` to adjoining cells, on the image resampled to square pixels with `shape`.

    Raises `InputError` if the mask contains no cell.
    """
    if mask.lines is None:
        interiors = remove_fragments(mask.cells, mask.labels)
        cells = tessellate_cells(fill_holes(interiors)).cells
    else:
        interiors = cv2.connectedComponents(1 - mask.lines.view(np.uint8), connectivity=4)[1]
        areas = sum_by_label(interiors)
        is_kept = areas >= mask.MIN_CELL_AREA_PX
        interiors = remap_labels(interiors, np.arange(len(areas)) * is_kept)
        cells = find_nearest_cells(interiors)[0]
        areas = sum_by_label(cells)
        is_oversized = areas > MAX_RELATIVE_CELL_AREA * np.median(areas[areas > 0])
        cells = remap_labels(cells, np.arange(len(areas)) * ~is_oversized)
    cells = fill_holes(cells)
    gaps = (interiors == 0) & ((cells > 0) | (mask.lines is not None))
    cells, gaps, labels = (_resample_rows(image, shape) for image in (cells, gaps, mask.labels))
    areas = sum_by_label(cells)
    areas[0] = 0
    whole_areas = np.delete(areas, get_boundary_labels(cells))
    if whole_areas.any():
        areas = whole_areas
    elif np.count_nonzero(areas) < (1 if mask.lines is None else 2):
        raise InputError("The mask outlines no cell. Give a mask of this image's cells or borders.")
    diameter_px = float(np.sqrt(4 / np.pi * np.median(areas[areas > 0])))
    return Segmentation(cells, gaps, labels, diameter_px)


def _resample_rows(image: Image, shape: Shape) -> Image:
    rows = ((np.arange(shape[0]) + 0.5) * len(image) / shape[0]).astype(int)
    resampled: Image = image if image.shape == shape else image[rows]
    return resampled


def measure_mask_fit(
    segmentation: Segmentation, prediction: Prediction, interior: Window
) -> MaskFit:
    """Measure the stain on those outlines of `segmentation` whose midpoints are in `interior`."""
    graph = _extract_outlines(segmentation.cells)
    target = StainTarget.from_prediction(prediction, prediction.diameter_px or 1)
    return target.measure_fit(graph, interior.contains_points(graph.paths.midpoints))


def trace_label_mask(
    segmentation: Segmentation, prediction: Prediction, edits: Edits | None, excluded: Mask | None
) -> Tracing:
    """Trace the cells of `segmentation` at full resolution, and apply the border `edits`.

    The outlines are moved onto the stain of `prediction`, which also decides where there is tissue,
    and supplies the borders where the mask has no cell. `excluded` has the shape of
    `segmentation.cells`.
    """
    cells, gaps, shape = segmentation.cells, segmentation.gaps.view(np.uint8), prediction.shape
    diameter_px = prediction.diameter_px or segmentation.diameter_px
    cell_free = resize_mask(find_cell_free_mask(prediction.maps, prediction.info), shape)
    target = StainTarget.from_prediction(prediction, diameter_px)
    if prediction.diameter_px:
        cells, gaps = target.warp_cells(_extract_outlines(cells), cells, gaps)
        cells = remove_fragments(label_components(cells), cells)  # warping can detach a thin tip
        cells = _remove_non_cells(cells, cell_free, prediction)
    regions = _segment_unlabelled_area(cells, cell_free, prediction)
    is_labelled = (regions > CELL_FREE_LABEL) & (regions <= cells.max() + CELL_FREE_LABEL)
    if excluded is not None:
        regions[excluded] = OUTSIDE_LABEL
    # Snapping to this map moves each edge from the side of a drawn line to its centre.
    border = cv2.convertScaleAbs(blur_image(gaps.astype(np.float32), 0.7), alpha=255)
    maps = Maps(border, resize_image(prediction.maps.tissue, shape), np.zeros((1, 1), np.uint8))
    corrected = apply_border_edits(regions, maps, edits, segmentation.diameter_px)
    first_added_label = regions.max() + 1
    regions, user_verified = corrected.regions, is_labelled.copy()
    if corrected.changed is not None:
        user_verified |= corrected.changed
    graph = target.refine_graph(snap_to_maps(extract_boundary_graph(regions), corrected.maps))
    label_count = len(graph.is_cell)
    region_areas = sum_by_label(regions, label_count=label_count)
    is_drawn = sum_by_label(regions, is_labelled, label_count) > region_areas / 2
    is_drawn[first_added_label:] = True  # regions that an edit created
    classes = np.where(cell_free, np.uint8(CELL_FREE_LABEL), np.uint8(FIRST_TISSUE_LABEL))
    classes = np.where(user_verified | (regions == OUTSIDE_LABEL), graph.region_classes, classes)
    graph = replace(graph, is_cell=graph.is_cell & is_drawn, region_classes=classes)
    graph, rejections = reject_cells(graph, regions, edits)
    return Tracing(graph, regions, corrected.applied_edits | rejections, user_verified)


def _extract_outlines(cells: LabelImage) -> Graph:
    return extract_boundary_graph(cells + np.int32(CELL_FREE_LABEL))


def _remove_non_cells(cells: LabelImage, cell_free: Mask, prediction: Prediction) -> LabelImage:
    """Set to 0 each label that is mostly cell-free, or is oversized and covers more than a cell."""
    areas, cell_free_areas = compute_areas_and_sums(cells, cell_free)
    is_kept = cell_free_areas < areas / 2
    is_kept[0] = False
    if is_kept.any():
        is_oversized = areas > MAX_RELATIVE_CELL_AREA * np.median(areas[is_kept])
        density = resize_image(prediction.damage.density, cells.shape)
        densities = sum_by_label(cells, density) / areas.clip(1)
        limit = _MAX_GIANT_CELL_DENSITY * np.median(densities[is_kept])
        is_kept &= ~is_oversized | (densities < limit * (1 - 2 * cell_free_areas / areas.clip(1)))
    return remap_labels(cells, np.arange(len(areas)) * is_kept)


def _segment_unlabelled_area(
    cells: LabelImage, cell_free: Mask, prediction: Prediction
) -> LabelImage:
    """Return the region labels of `cells`, with the network's own regions where `cells` is 0.

    Those are not measured as cells, but they give the mask's cells their neighbours and junctions.
    """
    is_unlabelled, components = cells == 0, label_unlabelled_regions(cells)
    areas, cell_free_areas = compute_areas_and_sums(components, cell_free)
    is_component = np.arange(len(areas)) > cells.max()
    is_cell_free = is_component & (cell_free_areas > areas / 2)
    table = np.where(is_cell_free, CELL_FREE_LABEL, np.arange(len(areas)) + CELL_FREE_LABEL)
    regions = remap_labels(components, table)
    if not (prediction.diameter_px and is_component.any()):
        return regions
    diameter_px = prediction.diameter_px
    working = segment_regions(
        prediction.maps, prediction.info, diameter_px * prediction.scale_factor
    )
    traced = resize_labels(working, cells.shape)
    traced_areas, unlabelled_areas = compute_areas_and_sums(traced, is_unlabelled)
    is_missing = unlabelled_areas > traced_areas / 2
    is_missing[CELL_FREE_LABEL] = True
    seeds = remap_labels(traced, np.arange(len(is_missing)) * is_missing) * is_unlabelled
    seeds[cell_free & is_unlabelled & (seeds == 0)] = CELL_FREE_LABEL

    # The rim of a missing cell may reach into a small component, which is then only a gap.
    has_seed = sum_by_label(components, seeds > 0) > areas / 4
    is_gap = is_component & ~has_seed & ~is_cell_free
    is_gap[get_boundary_labels(components)] = False
    depths = cv2.distanceTransform(is_unlabelled.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    radii = np.zeros(len(areas), np.float32)
    np.maximum.at(radii, components[is_unlabelled], depths[is_unlabelled])
    is_round = np.pi * radii**2 > _MIN_ROUNDNESS * areas
    is_gap &= areas < np.where(is_round, _MAX_ROUND_GAP_AREA, _MAX_GAP_AREA) * diameter_px**2
    if has_seed.any():
        is_seeded = has_seed[components]
        nearest = find_nearest_cells(seeds * is_seeded)[0]
        nearest[nearest > CELL_FREE_LABEL] += len(areas)
        np.copyto(regions, nearest, where=is_seeded)
    return _fill_gaps(regions, is_gap[components], traced) if is_gap.any() else regions


def _fill_gaps(regions: LabelImage, gaps: Mask, traced: LabelImage) -> LabelImage:
    """Divide `gaps` among the adjacent `regions`, along the borders of the network's `traced` ones."""
    regions = regions * ~gaps
    rim = (cv2.dilate(gaps.view(np.uint8), make_disk(1)) > 0) & ~gaps
    pairs, counts = np.unique([traced[rim], regions[rim]], axis=1, return_counts=True)
    owners = np.zeros(traced.max() + 1, np.int32)
    by_count = np.argsort(counts)
    owners[pairs[0, by_count]] = pairs[1, by_count]  # the last assignment has the highest count
    proposed = np.where(gaps, owners[traced], regions)
    # A part that does not connect to its owner goes to the nearest region instead.
    components = label_components(proposed)
    is_connected = sum_by_label(components, ~gaps) > 0
    is_connected[0] = False
    return find_nearest_cells(np.where(is_connected[components], proposed, regions))[0]
