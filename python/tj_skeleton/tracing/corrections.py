"""Application of the user's exclusions, and edits of borders and cells, to the traced regions."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Indices,
    LabelImage,
    Mask,
    PointMask,
    Points,
    compute_norms,
    is_inside_image,
    make_disk,
    sample_nearest,
)
from tj_skeleton.geometry.graph import CELL_FREE_LABEL, OUTSIDE_LABEL, Graph
from tj_skeleton.geometry.labels import find_components, remap_labels, sum_by_label
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.geometry.raster import draw_lines
from tj_skeleton.geometry.shapes import DrawnShape
from tj_skeleton.geometry.windows import Window
from tj_skeleton.inference.maps import Maps
from tj_skeleton.tracing.adjacency import RegionAdjacency
from tj_skeleton.tracing.edits import Edits
from tj_skeleton.tracing.regions import compute_min_region_area

_SNAP_DISTANCE_PX = 6  # working pixels by which a stroke's end or a click may miss a border
_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_OUTSIDE_IMAGE, _PENDING_STROKE = -1, -2  # pseudo-labels at which an extended stroke stops


@dataclass(frozen=True, eq=False)
class CorrectedRegions:
    regions: LabelImage
    maps: Maps  # with the drawn borders added to `maps.border`
    applied_edits: frozenset[int]  # indices of the edits that had an effect
    changed: Mask | None  # where borders or the cell-free area changed; None without border edits


def apply_border_edits(
    regions: LabelImage, maps: Maps, edits: Edits | None, diameter_px: float
) -> CorrectedRegions:
    """Apply the exclusions, and then the border edits in order, without modifying the arguments.

    An exclusion only cuts the regions, so it changes no border outside it. An added border splits
    the regions that it crosses, and a deleted border merges two regions. New regions get labels
    above `regions.max()`. `regions` and `maps` have the same shape, and `diameter_px` is in their
    pixels.
    """
    if edits and (excluded := edits.compute_excluded_mask(regions.shape)) is not None:
        regions = np.where(excluded, OUTSIDE_LABEL, regions)
    if not edits or not (border_edits := edits.filter_by_kind("add-border", "delete-border")):
        return CorrectedRegions(regions, maps, frozenset(), None)
    original, regions, applied = regions, regions.copy(), set()
    all_strokes = np.zeros(regions.shape, np.uint8)
    # The edit index + 1 of strokes that split nothing yet, such as the first branch of a Y.
    pending = np.zeros(regions.shape, np.int32)
    pending_pixels, original_max_label = np.empty((0, 2), np.intp), int(original.max())
    for index, edit in border_edits:
        drawn_shape = edit.drawn_shape.rescale_rings(edits.shape, regions.shape)
        if edit.kind == "delete-border":
            if len(pairs := _find_deleted_pairs(regions, drawn_shape)):
                regions = remap_labels(regions, find_components(int(regions.max()) + 1, pairs))
                applied.add(index)
            continue
        stroke = _rasterize_stroke(drawn_shape, regions, pending)
        all_strokes[*stroke.T], pending[*stroke.T] = 1, index + 1
        rows, columns = (pending_pixels := np.vstack([pending_pixels, stroke])).T
        was_interior = ~_is_near_boundary(regions, rows, columns)
        for label in set(regions[*stroke.T].tolist()) - {OUTSIDE_LABEL}:
            box = Window.from_mask(regions == label).slices
            is_tissue = maps.tissue[box] > 127
            if drawn_shape.form == "area":
                is_tissue |= drawn_shape.to_mask(regions.shape)[box]
            max_label = max(int(regions.max()), original_max_label)
            _split_region(regions[box], label, pending[box] > 0, is_tissue, diameter_px, max_label)
        is_resolved = _is_near_boundary(regions, rows, columns)
        edit_indices = pending[rows, columns] - 1
        applied.update(edit_indices[is_resolved & was_interior].tolist())
        # A stroke that is still pending keeps its end, which connects it to an existing border.
        still_pending = set(edit_indices[~is_resolved].tolist()) - applied
        is_resolved &= ~np.isin(edit_indices, list(still_pending))
        pending[rows[is_resolved], columns[is_resolved]] = 0
        pending_pixels = pending_pixels[~is_resolved]
    blurred = cv2.GaussianBlur(all_strokes.astype(np.float32), (5, 5), 1)
    maps = replace(maps, border=np.maximum(maps.border, cv2.convertScaleAbs(blurred, alpha=750)))
    moved = (_mark_boundaries(regions) != _mark_boundaries(original)).view(np.uint8)
    changed = cv2.dilate(moved, make_disk(_SNAP_DISTANCE_PX // 2)) > 0
    changed |= (regions == CELL_FREE_LABEL) != (original == CELL_FREE_LABEL)
    return CorrectedRegions(regions, maps, frozenset(applied), changed)


def reject_cells(
    graph: Graph, regions: LabelImage, edits: Edits | None
) -> tuple[Graph, frozenset[int]]:
    """Return `graph` without the cells at the `reject-cell` edits, and the indices of those applied.

    `graph` was extracted from `regions`. It keeps all its borders.
    """
    if not edits or not (rejections := edits.filter_by_kind("reject-cell")):
        return graph, frozenset()
    is_cell, applied = graph.is_cell.copy(), set()
    for index, edit in rejections:
        points = edit.drawn_shape.rescale_rings(edits.shape, regions.shape).points
        labels = sample_nearest(regions, points[is_inside_image(points, regions.shape)])
        if is_cell[labels].any():
            is_cell[labels] = False
            applied.add(index)
    return replace(graph, is_cell=is_cell), frozenset(applied)


def _mark_boundaries(regions: LabelImage) -> Mask:
    """Mark the pixels whose lower or right neighbour has a different label."""
    boundaries = np.zeros(regions.shape, bool)
    boundaries[:-1] = regions[:-1] != regions[1:]
    boundaries[:, :-1] |= regions[:, :-1] != regions[:, 1:]
    return boundaries


def _rasterize_stroke(drawn_shape: DrawnShape, regions: LabelImage, pending: LabelImage) -> Indices:
    """Return the (N, 2) pixels of a drawn border, with both ends extended to nearby borders."""
    points = drawn_shape.points.clip(0, regions.shape).astype(int)
    window = Window(*points.min(axis=0), *points.max(axis=0))
    window = window.expand_box(2 * _SNAP_DISTANCE_PX, regions.shape, step=2)  # rounding is to even
    lines = drawn_shape.translate_rings(-window.origin).lines
    if drawn_shape.form != "area":
        near_pending = cv2.dilate((pending[window.slices] > 0).view(np.uint8), _CROSS)
        labels = np.where(near_pending, _PENDING_STROKE, regions[window.slices])
        lines = [_extend_line(_extend_line(line, labels)[::-1], labels) for line in lines]
    pixels: Indices = np.argwhere(draw_lines(Paths.from_lines(lines), window.shape)) + window.origin
    return pixels


def _extend_line(line: Points, labels: LabelImage) -> Points:
    """Extrapolate the end of `line` to the next label, if that is within `_SNAP_DISTANCE_PX`."""
    paths = Paths.from_lines([line])
    before_end = paths.interpolate_points(np.zeros(1, int), paths.lengths - _SNAP_DISTANCE_PX / 2)
    direction = line[-1] - before_end[0]
    distances = np.arange(-_SNAP_DISTANCE_PX / 2, _SNAP_DISTANCE_PX, 0.5)
    ray = line[-1] + distances[:, None] * direction / max(compute_norms(direction), 1e-9)
    is_inside = is_inside_image(np.rint(ray), labels.shape)
    ray_labels = np.where(is_inside, sample_nearest(labels, ray), _OUTSIDE_IMAGE)
    crossing = int(np.argmax(ray_labels != ray_labels[0]))
    return np.vstack([line, ray[crossing]]) if distances[crossing] > 0 else line


def _split_region(
    regions: LabelImage,
    label: int,
    strokes: Mask,
    is_tissue: Mask,
    diameter_px: float,
    max_label: int,
) -> None:
    """Relabel in place, above `max_label`, each component that `strokes` cut from region `label`.

    Small components are not split off. A component of the cell-free area becomes a region only if
    most of it `is_tissue`.
    """
    region = regions == label
    barrier = cv2.dilate(strokes.view(np.uint8), _CROSS) > 0  # closes gaps between strokes
    interior = (region & ~barrier).view(np.uint8)
    components: LabelImage = cv2.connectedComponents(interior, connectivity=4)[1]
    areas = sum_by_label(components)
    areas[0] = 0
    # The barrier covers up to half of a small region.
    is_kept = areas >= compute_min_region_area(diameter_px) / 2
    if label == CELL_FREE_LABEL:
        touches_barrier = sum_by_label(components, cv2.dilate(barrier.view(np.uint8), _CROSS)) > 0
        is_new = is_kept & touches_barrier & (sum_by_label(components, is_tissue) > areas / 2)
    else:
        is_new = is_kept & (np.arange(len(areas)) != areas.argmax())
    if is_new.any():
        new_labels = np.where(is_new, max_label + np.cumsum(is_new), label) * is_kept
        grown = _grow_seeds(new_labels.astype(np.float32)[components], region)
        regions[grown > 0] = grown[grown > 0]


def _grow_seeds(seeds: Array, region: Mask) -> Array:
    """Dilate the float32 labels in `seeds`, in place, until they fill `region`."""
    while (added := region & (seeds == 0) & ((dilated := cv2.dilate(seeds, _CROSS)) > 0)).any():
        seeds[added] = dilated[added]
    return seeds


def _is_near_boundary(regions: LabelImage, rows: Indices, columns: Indices) -> PointMask:
    """Return whether each pixel has a different label at a city-block distance of 2."""
    points = np.column_stack([rows, columns])
    offsets = np.array([(0, 2), (2, 0), (0, -2), (-2, 0), (1, 1), (1, -1), (-1, 1), (-1, -1)])
    neighbours = np.array([sample_nearest(regions, points + offset) for offset in offsets])
    is_near: PointMask = (neighbours != regions[rows, columns]).any(axis=0)
    return is_near


def _find_deleted_pairs(regions: LabelImage, drawn_shape: DrawnShape) -> Indices:
    """Return the (N, 2) labels on either side of each border that `drawn_shape` deletes."""
    covered = drawn_shape.to_mask(regions.shape)
    if not covered.any():
        return np.empty((0, 2), int)
    box = Window.from_mask(covered).expand_box(_SNAP_DISTANCE_PX, regions.shape).slices
    crop = np.ascontiguousarray(regions[box])
    if drawn_shape.form == "area":
        adjacency = RegionAdjacency.from_labels(crop, covered[box])
        is_deleted = adjacency.weights > 0.9 * adjacency.lengths
    else:  # a line or point deletes only the border that is closest to it over the greatest length
        distance = cv2.distanceTransform((~covered[box]).view(np.uint8), cv2.DIST_L2, 5)
        proximity = np.exp(-distance) * (distance < _SNAP_DISTANCE_PX)
        adjacency = RegionAdjacency.from_labels(crop, proximity)
        is_deleted = np.zeros(len(adjacency.pairs), bool)
        if adjacency.weights.any():
            is_deleted[adjacency.weights.argmax()] = True
    pairs: Indices = adjacency.pairs[is_deleted & (adjacency.pairs[:, 0] != OUTSIDE_LABEL)]
    return pairs
