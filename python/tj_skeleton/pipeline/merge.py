"""The merge stage: the blocks' results as one, with ids that are unique in the whole image."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.flatmount.detection import FlatmountGeometry
from tj_skeleton.geometry.arrays import Image, Indices, Shape
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.grading.grid import Grid
from tj_skeleton.io.banded_image import BandedImage
from tj_skeleton.io.image_source import compute_band_height
from tj_skeleton.measures.areas import AreaMaps
from tj_skeleton.measures.measure import Measures, finalize_measures
from tj_skeleton.measures.regions import REGION_KINDS
from tj_skeleton.measures.summary import TotalsAccumulator
from tj_skeleton.measures.tables import Table
from tj_skeleton.measures.topology import compute_betti_numbers, extract_connectivity
from tj_skeleton.measures.zones import add_location_columns
from tj_skeleton.pipeline.block_result import (
    REFERENCED_TABLES,
    BlockSummary,
    BlockTables,
    format_part_name,
)
from tj_skeleton.pipeline.layout import Block
from tj_skeleton.pipeline.store import Store, StoredArray
from tj_skeleton.result import BaseResult, select_label_dtype
from tj_skeleton.tracing.edits import Edits

# Cell diameters between two blocks' positions for one object. The distance is nearly always 0.
_MAX_MATCH_DISTANCE = 0.2
_VALUES_BY_PART = {"skeleton": np.array([0, 255]), "classes": np.arange(3)}
_TABLES_BY_ID_COLUMN = {
    "cell": "cells",
    "cell_a": "cells",
    "cell_b": "cells",
    "junction_a": "junctions",
    "junction_b": "junctions",
    "edge": "edges",
}
_GLOBAL_ROI_KINDS = ("lesion", "zone", *REGION_KINDS)  # these are found after merging


@dataclass(frozen=True, eq=False)
class MergedBlocks:
    """Reads the saved results of all blocks, and converts their ids to global ones."""

    store: Store
    grid: Grid
    diameter_px: float
    blocks: Sequence[Block]
    summaries: Mapping[Block, BlockSummary]  # in the order of `blocks`, without the excluded ones
    _id_maps: dict[Block, dict[str, Indices]] = field(default_factory=dict)

    @staticmethod
    def from_summaries(
        store: Store,
        grid: Grid,
        diameter_px: float,
        blocks: Sequence[Block],
        summaries: Sequence[BlockSummary | None],
    ) -> "MergedBlocks":
        """`summaries` has an item for each block, which is None if the block is excluded."""
        included = {block: each for block, each in zip(blocks, summaries, strict=True) if each}
        if not included:
            raise InputError("Every pixel is padding or NaN. Export the image again.")
        return MergedBlocks(store, grid, diameter_px, blocks, included)

    @property
    def applied_edits(self) -> frozenset[int]:
        return frozenset().union(*(summary.applied_edits for summary in self.summaries.values()))

    def count_objects(self, name: str) -> int:
        """Return the number of rows in the table `name`, or of ROIs of the kind `name`."""
        return sum(summary.counts.get(name, 0) for summary in self.summaries.values())

    def compute_measures(
        self, flatmount: FlatmountGeometry, constants: dict[str, float], empty_space: str
    ) -> Measures:
        """Return the summary, with `constants`, and only the tables of lesions and zones."""
        totals, connectivity = TotalsAccumulator(flatmount), []
        for tables in self.iterate_tables():
            totals.add_tables(tables)
            connectivity.append(extract_connectivity(tables["edges"]))
        summaries = self.summaries.values()
        analysed_px2 = sum(summary.analysed_px2 for summary in summaries)
        constants = constants | compute_betti_numbers(connectivity)
        constants["excluded_fraction"] = 1 - analysed_px2 / math.prod(self.grid.image_shape)
        # `totals` weights the blocks by their cells, which decides nothing if there are none.
        if all(summary.has_uncountable_nuclei for summary in summaries):
            constants["nucleus_count"] = np.nan
        return finalize_measures({}, totals, self._load_area_maps(), constants, empty_space)

    def iterate_tables(self) -> Iterator[dict[str, Table]]:
        """Yield the rows of each block's interior."""
        for block in self.summaries:
            block_tables: BlockTables = self.store.load_value(format_part_name("tables", block))
            id_maps = self._get_id_maps(block, block_tables)
            for name, table in block_tables.tables.items():
                table["id"] = self._first_ids[block][name] + np.arange(len(table["id"]))
                for column in _TABLES_BY_ID_COLUMN.keys() & table.keys():
                    local_ids = np.nan_to_num(table[column]).astype(np.intp)
                    global_ids = id_maps[_TABLES_BY_ID_COLUMN[column]][local_ids]
                    table[column] = np.where(global_ids > 0, global_ids, np.nan)
            yield block_tables.tables

    def load_shapes(self, kind: str) -> Paths:
        names = (format_part_name(kind, block) for block in self.summaries)
        return Paths.from_parts([self.store.load_value(name) for name in names])

    def iterate_bands(self, part: str, dtype: type) -> Iterator[Image]:
        """Yield the "skeleton", "classes" or "labels" image from the top down."""
        width = self.grid.image_shape[1]
        band_height = compute_band_height(width)
        for (top, bottom), row in itertools.groupby(self.blocks, lambda block: block.interior[::2]):
            images = {
                block: self.store.load_value(format_part_name(part, block))
                for block in row
                if block in self.summaries
            }
            for start in range(0, bottom - top, band_height):
                rows = slice(start, min(start + band_height, bottom - top))
                band = np.zeros((rows.stop - start, width), dtype)
                for block, image in images.items():
                    is_labels = part == "labels"
                    values = (
                        self._get_id_maps(block)["cells"] if is_labels else _VALUES_BY_PART[part]
                    )
                    band[:, block.interior.slices[1]] = values.astype(dtype).take(image[rows])
                yield band

    def _load_area_maps(self) -> AreaMaps:
        planes = np.zeros((AreaMaps.PLANE_COUNT, *self.grid.shape), np.float32)
        for block in self.summaries:
            slices = block.interior.rescale_box(self.grid.image_shape, self.grid.shape).slices
            planes[:, *slices] = self.store.load_value(format_part_name("areas", block))
        return AreaMaps.from_planes(self.grid, list(planes))

    @cached_property
    def _first_ids(self) -> dict[Block, dict[str, int]]:
        """The global id of each block's first row, by table name."""
        first_ids, preceding_counts = {}, Counter[str]()
        for block, summary in self.summaries.items():
            first_ids[block] = {name: preceding_counts[name] + 1 for name in summary.counts}
            preceding_counts.update(summary.counts)
        return first_ids

    def _get_id_maps(self, block: Block, tables: BlockTables | None = None) -> dict[str, Indices]:
        """Return, by table name, the global id of each local id, or 0 if it has none."""
        if block not in self._id_maps:
            tables = tables or self.store.load_value(format_part_name("tables", block))
            self._id_maps[block] = {
                name: self._build_id_map(block, tables, name) for name in REFERENCED_TABLES
            }
        return self._id_maps[block]

    def _build_id_map(self, block: Block, tables: BlockTables, name: str) -> Indices:
        """Number the interior's objects, and match those in the halo to other blocks by position."""
        from scipy.spatial import KDTree  # slow to import, and an image of one block needs none

        is_interior = tables.is_interior[name]
        ids = np.where(is_interior, self._first_ids[block][name] + np.cumsum(is_interior) - 1, 0)
        positions, neighbour_ids = [np.empty((0, 2))], [np.empty(0, int)]
        for other, summary in self.summaries.items():
            is_neighbour = other != block and block.window.intersect_box(other.interior)
            if is_neighbour and name in summary.positions:
                indices = np.flatnonzero(block.window.contains_points(summary.positions[name]))
                positions.append(summary.positions[name][indices])
                neighbour_ids.append(self._first_ids[other][name] + indices)
        if len(candidates := np.concatenate(neighbour_ids)):
            _, nearest = KDTree(np.vstack(positions)).query(
                tables.positions[name][~is_interior],
                distance_upper_bound=_MAX_MATCH_DISTANCE * self.diameter_px,
            )
            ids[~is_interior] = np.append(candidates, 0)[nearest]
        return np.append(0, ids).astype(np.int32)


@dataclass(frozen=True, eq=False, kw_only=True)
class MergedResult(BaseResult):
    """The result of several blocks. Its tables and images stay on disk until they are written."""

    merged_blocks: MergedBlocks
    projections: Mapping[int, StoredArray]  # by channel, from 1
    replayed_edits: Edits | None

    @property
    def shape(self) -> Shape:
        return self.merged_blocks.grid.image_shape

    @property
    def edits(self) -> Edits | None:
        return self.replayed_edits

    def iterate_table_parts(self) -> Iterator[dict[str, Table]]:
        for tables in self.merged_blocks.iterate_tables():
            located = add_location_columns(tables, self.flatmount)
            yield {name: self.format_table(name, table) for name, table in located.items()}
        yield from super().iterate_table_parts()

    def get_shapes(self, kind: str) -> Paths:
        if kind in _GLOBAL_ROI_KINDS:
            return super().get_shapes(kind)
        return self.merged_blocks.load_shapes(kind)

    def count_shapes(self, kind: str) -> int:
        if kind in _GLOBAL_ROI_KINDS:
            return super().count_shapes(kind)
        return self.merged_blocks.count_objects(kind)

    def get_channel_bands(self, channel: int) -> BandedImage:
        return self.projections[channel].bands

    def get_skeleton_bands(self) -> BandedImage:
        return self._get_part_bands("skeleton", np.uint8)

    def _get_region_class_bands(self) -> BandedImage:
        return self._get_part_bands("classes", np.uint8)

    def get_label_bands(self) -> BandedImage:
        cell_count = self.merged_blocks.count_objects("cells")
        return self._get_part_bands("labels", select_label_dtype(cell_count))

    def compute_lengths_by_threshold(self) -> dict[float, tuple[float, float]]:
        parts = [summary.lengths_by_threshold for summary in self.merged_blocks.summaries.values()]
        return {
            threshold: tuple(np.sum([part[threshold] for part in parts], axis=0).tolist())
            for threshold in parts[0]
        }

    def _get_part_bands(self, part: str, dtype: type) -> BandedImage:
        iterate_bands = partial(self.merged_blocks.iterate_bands, part, dtype)
        return BandedImage(self.shape, np.dtype(dtype), iterate_bands)
