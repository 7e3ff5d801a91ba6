"""What tracking reads of each frame, and a sequence that keeps only a few frames in memory.

A movie is a `Sequence[Frame]` with an item for every time point, so that index 0 is `frame` 1 of
the tables. A time point without a result is a `Frame.from_shape`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from tj_skeleton.geometry.arrays import Image, LabelImage, Shape
from tj_skeleton.geometry.graph import Graph
from tj_skeleton.grading.grades import Grades
from tj_skeleton.io.image_source import PixelSize
from tj_skeleton.measures.tables import Table
from tj_skeleton.result import InMemoryResult
from tj_skeleton.tracing.edits import Edits

_Item = TypeVar("_Item")
_CACHED_ITEM_COUNT = 8  # exceeds the linker's look-ahead, so that a pass loads each frame once


@dataclass(frozen=True, eq=False, kw_only=True)
class FrameBorders:
    """A frame's graded border network, in input pixels. Channels count from 1."""

    graph: Graph
    grades: Grades
    width_px: float  # the typical border FWHM
    break_threshold: float
    edges: Table  # the numeric columns of edges.csv; row i is edge i of `graph`
    edits: Edits | None
    channel: int  # the traced one
    measured_channels: tuple[int, ...]
    read_image: Callable[[int], Image]  # channel -> (H, W) projection, in the input's grey values


@dataclass(frozen=True, eq=False, kw_only=True)
class Frame:
    """One time point of a movie."""

    labels: LabelImage  # (H, W): `cell_id`, or 0 outside the whole cells
    cells: Table = field(default_factory=dict)  # the numeric columns of cells.csv
    time_s: float | None = None
    pixel_size_um: PixelSize | None = None
    diameter_px: float | None = None  # None without cells
    borders: FrameBorders | None = None  # None without a result, and for a label image

    @property
    def has_edges(self) -> bool:
        return bool(self.borders and len(self.borders.graph.paths) and self.diameter_px)

    @staticmethod
    def from_shape(shape: Shape) -> "Frame":
        """Return the placeholder of a time point that has no result."""
        return Frame(labels=np.zeros(shape, np.int32))

    @staticmethod
    def from_result(result: InMemoryResult) -> "Frame":
        """Return the record of `result`, which holds no reference to it."""
        cells, edges = (
            {
                column: values
                for column, values in result.format_table(
                    name, result.measures.tables[name]
                ).items()
                if values.dtype.kind in "biuf"
            }
            for name in ("cells", "edges")
        )
        images = {other.number: other.projection for other in result.others}
        images[result.channel] = result.projection
        return Frame(
            labels=result.labels,
            cells=cells,
            time_s=result.time_s,
            pixel_size_um=result.pixel_size_um,
            diameter_px=result.cell_diameter_px,
            borders=FrameBorders(
                graph=result.graph,
                grades=result.grading.grades,
                width_px=result.grading.ridges.width_px,
                break_threshold=result.settings.break_threshold,
                edges=edges,
                edits=result.edits,
                channel=result.channel,
                measured_channels=result.measured_channels,
                read_image=images.__getitem__,
            ),
        )


class LazySequence(Sequence[_Item]):
    """`length` items that `load_item(index)` loads on demand. The most recent few are cached."""

    def __init__(self, length: int, load_item: Callable[[int], _Item]) -> None:
        self._indices, self._load_item = range(length), lru_cache(_CACHED_ITEM_COUNT)(load_item)

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[_Item]:
        return map(self._load_item, self._indices)

    def __getitem__(self, index: Any) -> Any:
        selected = self._indices[index]
        if isinstance(selected, range):
            return LazySequence(len(selected), lambda position: self[selected[position]])
        return self._load_item(selected)
