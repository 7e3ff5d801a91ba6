"""The part of a block's result that lies in its interior, as it is saved for merging."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, Points, Shape
from tj_skeleton.geometry.graph import OUTSIDE_LABEL
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.grading.grid import Grid
from tj_skeleton.measures.areas import AreaMaps
from tj_skeleton.measures.morphometry import compute_frame_weights
from tj_skeleton.measures.tables import Table, get_positions, select_rows
from tj_skeleton.pipeline.layout import Block
from tj_skeleton.pipeline.store import Store
from tj_skeleton.result import InMemoryResult

REFERENCED_TABLES = ("cells", "junctions", "edges")  # other tables hold their ids
_MAX_GRID_SQUARES = 16_000_000  # bounds the memory for finding lesions


@dataclass(frozen=True, eq=False, kw_only=True)
class BlockSummary:
    """What merging keeps in memory of a block's interior. Positions are in the whole image."""

    counts: dict[str, int]  # rows by table name, and ROIs by kind
    positions: dict[str, Points]  # of the cells and the junctions
    applied_edits: tuple[int, ...]
    lengths_by_threshold: dict[float, tuple[float, float]]
    analysed_px2: float
    has_uncountable_nuclei: bool


@dataclass(frozen=True, eq=False)
class BlockTables:
    """The rows of a block's interior. Their ids still number the objects of the whole window."""

    tables: dict[str, Table]
    positions: dict[str, Points]  # of all cells and junctions in the window
    is_interior: dict[str, Array]  # for each of `REFERENCED_TABLES`, by row of the window's table


def create_merge_grid(shape: Shape, diameter_px: float | None) -> Grid:
    """Return the whole image's grid, coarsened to at most `_MAX_GRID_SQUARES`."""
    grid = Grid.from_image_shape(shape, diameter_px)
    factor = max(1.0, (math.prod(grid.shape) / _MAX_GRID_SQUARES) ** 0.5)
    rows, columns = (round(side / factor) for side in grid.shape)
    cell_width = grid.cell_width * columns / grid.shape[1]
    return replace(grid, shape=(rows, columns), cell_width=cell_width)


def format_part_name(part: str, block: Block) -> str:
    """Return the store's name for a block's "tables", "areas", image or ROI kind."""
    return f"{part}-of-block-{block.index}"


def save_block_result(
    store: Store, result: InMemoryResult, block: Block, grid: Grid, analysed_shape: Shape
) -> BlockSummary:
    """Save the objects of `result`, a block's window, whose centres lie in the block's interior.

    `grid` and `analysed_shape` are those of the whole image.
    """
    origin, interior = block.window.origin, block.interior.relative_to(block.window)
    graph, tables = result.graph, dict(result.measures.tables)
    del tables["lesions"]  # they can exceed a block, so they are found on the merged area maps
    frame_weights = compute_frame_weights(graph.outlines, np.array(analysed_shape))
    tables["cells"] = tables["cells"] | {"frame_weight": frame_weights}
    row_masks = {name: interior.contains_points(get_positions(t)) for name, t in tables.items()}
    row_masks["breaks"] = row_masks["edges"][tables["breaks"]["edge"] - 1]
    shape_masks = {
        "cell": row_masks["cells"],
        "edge": row_masks["edges"],
        "junction": row_masks["junctions"],
        "break": row_masks["breaks"],
        "nucleus": row_masks.get("nuclei", np.zeros(0, bool)),
        "inferred": row_masks["edges"][tables["edges"]["inferred"] > 0],
        **{
            kind: interior.contains_points(result.get_shapes(kind).midpoints)
            for kind in ("ungraded", "gap")
        },
    }
    positions = {name: get_positions(tables[name]) + origin for name in ("cells", "junctions")}
    parts: dict[str, object] = {
        "tables": BlockTables(
            {
                name: _translate_table(select_rows(table, row_masks[name]), origin)
                for name, table in tables.items()
            },
            positions,
            {name: row_masks[name] for name in REFERENCED_TABLES},
        ),
        "areas": _resample_area_maps(result.measures.area_maps, block, grid),
        "skeleton": result.skeleton[interior.slices].astype(np.uint8),
        "classes": interior.upsample_nearest(graph.region_classes, graph.shape),
        "labels": result.labels[interior.slices].astype(np.min_scalar_type(len(graph.outlines))),
    }
    for kind, mask in shape_masks.items():
        paths = result.get_shapes(kind).select_paths(mask)
        parts[kind] = Paths((paths.points + origin).astype(np.float32), paths.counts)
    for part, value in parts.items():
        store.save_value(format_part_name(part, block), value)

    classes, nuclei = graph.region_classes, result.detected_nuclei
    classes = classes[interior.rescale_box(graph.shape, classes.shape).slices]
    return BlockSummary(
        counts={name: int(mask.sum()) for name, mask in (row_masks | shape_masks).items()},
        positions={name: points[row_masks[name]] for name, points in positions.items()},
        applied_edits=tuple(result.applied_edits),
        lengths_by_threshold=result.grading.compute_lengths_by_threshold(
            graph.paths.repeat_per_point(row_masks["edges"])
        ),
        analysed_px2=float(np.mean(classes != OUTSIDE_LABEL)) * math.prod(interior.shape),
        has_uncountable_nuclei=nuclei is not None and not nuclei.is_countable,
    )


def _translate_table(table: Table, offset: Array) -> Table:
    return table | {"y": table["y"] + offset[0], "x": table["x"] + offset[1]}


def _resample_area_maps(area_maps: AreaMaps, block: Block, grid: Grid) -> list[Array]:
    """Return the planes of `area_maps` on the squares of `grid` that the block's interior covers."""
    window, interior = (
        box.rescale_box(grid.image_shape, grid.shape) for box in (block.window, block.interior)
    )
    area_ratio = np.float32(grid.square_px2 / area_maps.loss.grid.square_px2)
    # Averaging squares of equal size would only blur away the smallest lesions.
    interpolation = cv2.INTER_AREA if area_ratio > 1.1 else cv2.INTER_NEAREST_EXACT
    planes = (
        cv2.resize(plane, window.shape[::-1], interpolation=interpolation)
        for plane in area_maps.planes
    )
    return [area_ratio * plane[interior.get_slices_in(window)] for plane in planes]
