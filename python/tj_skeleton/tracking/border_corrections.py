"""A frame's cells and edges after missing borders are restored and false ones are removed."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, Indices
from tj_skeleton.geometry.graph import Graph
from tj_skeleton.geometry.labels import find_components, get_boundary_labels
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.geometry.raster import draw_lines
from tj_skeleton.measures.tables import Table, select_rows
from tj_skeleton.tracking.border_points import ATTACHMENT_DISTANCE, is_in_tissue
from tj_skeleton.tracking.border_states import BorderStates
from tj_skeleton.tracking.cell_maps import PairTable
from tj_skeleton.tracking.frames import Frame, LazySequence
from tj_skeleton.tracking.point_matching import build_tree
from tj_skeleton.tracking.spool import Spool

_MIN_CELL_AREA = 0.05  # squared cell diameters; a smaller region is a sliver beside a border
_Patch = tuple[Indices, Array, Table]  # flat pixel indices, their new labels, and the cell table


def correct_frames(frames: Sequence[Frame], states: Sequence[BorderStates]) -> Sequence[Frame]:
    """Return `frames` with labels and cell tables corrected by the `states` of the same index.

    A corrected cell has an `id` above those of the frame's result, and `corrected` = 1. Its other
    columns are empty, except for its position and area.
    """
    patches, positions = Spool[_Patch | None](), dict[int, int]()

    def load_frame(index: int) -> Frame:
        frame = frames[index]
        if index not in positions:
            positions[index] = len(patches)
            patches.append(_correct_cells(frame, states[index]) if frame.has_edges else None)
        if not (patch := patches[positions[index]]):
            return frame
        pixels, values, cells = patch
        labels = frame.labels.copy()
        labels.put(pixels, values)
        return replace(frame, labels=labels, cells=cells)

    return LazySequence(len(frames), load_frame)


def _correct_cells(frame: Frame, states: BorderStates) -> _Patch | None:
    assert frame.borders
    if not states.is_corrected.any():
        return None
    graph, points = frame.borders.graph, states.points
    # The restored borders are extended to the traced ones, and joined where they meet.
    ends, targets = states.attachments
    max_distance_px = ATTACHMENT_DISTANCE * points.diameter_px
    pairs = build_tree(points.paths.points[ends]).query_pairs(
        max_distance_px, output_type="ndarray"
    )
    segments = points.paths.points[
        np.vstack([np.column_stack([ends, targets])[targets >= 0], ends[pairs]])
    ]
    restored = points.paths.select_paths(states.exists & ~points.is_traced)
    restored = Paths.from_parts([restored, Paths.from_lines(list(segments))])
    is_kept = states.exists[points.is_traced]
    thick = cv2.dilate(draw_lines(restored, graph.shape), np.ones((2, 2), np.uint8))
    lines = draw_lines(graph.paths.select_paths(is_kept), graph.shape) | thick
    _, regions, statistics, centroids = cv2.connectedComponentsWithStats(1 - lines, connectivity=4)
    changed = thick | draw_lines(graph.paths.select_paths(~is_kept), graph.shape)
    is_near = cv2.dilate(changed, np.ones((3, 3), np.uint8)).view(bool)
    areas = statistics[:, cv2.CC_STAT_AREA]
    is_affected = np.bincount(regions[is_near], minlength=len(areas)) > 0
    is_affected &= (areas > _MIN_CELL_AREA * points.diameter_px**2) & (np.arange(len(areas)) > 0)
    pixels = np.flatnonzero(is_affected.take(regions))
    positions = np.column_stack(np.divmod(pixels, graph.shape[1])).astype(float)
    own_regions, own_labels = regions.take(pixels), frame.labels.take(pixels)
    is_cell = np.bincount(own_regions, ~is_in_tissue(positions, graph), len(areas)) == 0
    is_cell[get_boundary_labels(regions)] = False

    # A region that corresponds to exactly one cell of the frame is unchanged.
    overlaps = PairTable.from_sums(own_regions, own_labels)
    is_major = overlaps.values > np.where(overlaps.columns > 0, 0, 0.5 * areas[overlaps.rows])
    region_ids, labels = overlaps.rows[is_major], overlaps.columns[is_major]
    is_changed = (np.bincount(region_ids)[region_ids] > 1) | (np.bincount(labels)[labels] > 1)
    is_changed |= labels == 0
    new_regions = np.unique(region_ids[is_changed & is_cell[region_ids]])
    old_labels = labels[is_changed & (labels > 0)]
    if not (len(new_regions) or len(old_labels)):
        return None
    new_labels = np.zeros(len(areas), np.int32)
    new_labels[new_regions] = len(frame.cells["id"]) + 1 + np.arange(len(new_regions))
    pixels = np.flatnonzero(np.isin(frame.labels, old_labels) | (new_labels > 0).take(regions))
    height_um, width_um = frame.pixel_size_um or (np.nan, np.nan)
    # The area reaches the centre line of the border: half a pixel beyond the bounding box's sides.
    widths, heights, interiors = statistics[new_regions, cv2.CC_STAT_WIDTH :].T
    area_px2 = (interiors + widths + heights) * np.nan_to_num(height_um / width_um, nan=1)
    x, y = centroids[new_regions].T
    added = {"id": new_labels[new_regions], "corrected": np.ones(len(x)), "x_px": x, "y_px": y}
    added |= {"x_um": x * width_um, "y_um": y * height_um}
    added |= {"area_px2": area_px2, "area_um2": area_px2 * width_um**2}
    kept = select_rows(frame.cells, ~np.isin(frame.cells["id"], old_labels))
    kept["corrected"] = np.zeros(len(kept["id"]))
    cells = {name: np.append(kept[name], added.get(name, x * np.nan)) for name in kept}
    return pixels, new_labels[regions.take(pixels)], cells


def group_points(states: BorderStates, graph: Graph) -> tuple[Indices, Array]:
    """Return the corrected edge of each point, or -1, and whether each edge differs from `graph`'s.

    A restored border divides the edges that it joins, and a removed one no longer does.
    """
    points, paths = states.points, states.points.paths
    if not states.is_corrected.any():
        exists = paths.repeat_per_point(states.exists)
        return np.where(exists, paths.path_indices, -1), np.zeros(len(graph.paths), bool)
    cuts = states.attachments[1]
    is_start = np.zeros(len(paths.points), bool)
    is_start[cuts[cuts >= 0]] = True
    is_start &= np.minimum(*paths.end_distances) > points.width_px
    is_changed = ~points.is_traced | (paths.sum_per_path(is_start) > 0)
    is_start[paths.first_indices] = True
    pieces = np.cumsum(is_start) - 1
    is_kept = states.exists[points.is_traced]
    nodes, ends = (
        graph.edge_nodes[is_kept].ravel(),
        paths.end_indices[: len(is_kept)][is_kept].ravel(),
    )
    is_joined = np.isin(nodes, graph.edge_nodes[~is_kept]) & (np.bincount(nodes)[nodes] == 2)
    joined = ends[is_joined][np.argsort(nodes[is_joined])]
    is_changed[paths.path_indices[joined]] = True
    components = find_components(pieces[-1] + 1, pieces[joined].reshape(-1, 2))[pieces]
    exists, groups = paths.repeat_per_point(states.exists), np.full(len(pieces), -1)
    groups[exists] = np.unique(components[exists], return_inverse=True)[1]
    return groups, np.bincount(groups[exists], paths.repeat_per_point(is_changed)[exists]) > 0
