"""The border graph, from which every table, image and ROI is derived."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tj_skeleton.geometry.arrays import Array, Indices, LabelImage, Points, Shape, rescale_points
from tj_skeleton.geometry.paths import Paths

if TYPE_CHECKING:
    import networkx

OUTSIDE_LABEL = 0  # outside the image, or excluded
CELL_FREE_LABEL = 1  # shared by all cell-free regions
FIRST_TISSUE_LABEL = 2  # each tissue region has its own label, starting here


@dataclass(frozen=True, eq=False)
class Graph:
    """A planar graph of V nodes, E edges and R region labels, on an image of `shape`.

    Coordinates are (y, x), with 0 at the centre of the first pixel. The tables number junctions,
    edges and cells from 1, in the order that they have here.

    Attributes
    ----------
    nodes : (V, 2) float
        Junctions, points where the image boundary cuts an edge, and one point on the outline of
        each isolated cell.
    is_junction : (V,) bool
    paths : Paths
        The polyline of each edge.
    edge_nodes : (E, 2) int
        The start node and end node of each edge.
    edge_regions : (E, 2) int
        The region labels to the left and right of each edge.
    is_cell : (R,) bool
        Tissue regions that neither the image boundary nor an exclusion cuts.
    region_classes : (h, w) uint8
        `OUTSIDE_LABEL`, `CELL_FREE_LABEL` or `FIRST_TISSUE_LABEL`, at the working scale.
    """

    shape: Shape
    nodes: Points
    is_junction: Array
    paths: Paths
    edge_nodes: Indices
    edge_regions: Indices
    is_cell: Array
    region_classes: LabelImage

    @cached_property
    def degree(self) -> Array:
        """(V,) int: the number of edge ends at each node."""
        return np.bincount(self.edge_nodes.ravel(), minlength=len(self.nodes))

    @property
    def junctions(self) -> Points:
        points: Points = self.nodes[self.is_junction]
        return points

    @property
    def junction_ids(self) -> Array:
        """(V,) int: each node's id in the junction table, or 0."""
        ids: Array = np.cumsum(self.is_junction) * self.is_junction
        return ids

    @property
    def cell_ids(self) -> Array:
        """(R,) int: each region's id in the cell table, or 0."""
        ids: Array = np.cumsum(self.is_cell) * self.is_cell
        return ids

    @cached_property
    def borders_cell_free(self) -> Array:
        """(E,) bool: edges with a cell-free region on one side."""
        flags: Array = (self.edge_regions == CELL_FREE_LABEL).any(axis=1)
        return flags

    @cached_property
    def _class_fractions(self) -> Array:
        counts = [np.count_nonzero(self.region_classes == label) for label in range(3)]
        return np.array(counts) / self.region_classes.size

    @property
    def tissue_area(self) -> float:
        return float(self._class_fractions[FIRST_TISSUE_LABEL] * self.shape[0] * self.shape[1])

    @property
    def cell_free_area(self) -> float:
        return float(self._class_fractions[CELL_FREE_LABEL] * self.shape[0] * self.shape[1])

    @property
    def excluded_fraction(self) -> float:
        return float(self._class_fractions[OUTSIDE_LABEL])

    @cached_property
    def outlines(self) -> Paths:
        """Each cell's closed outline, anticlockwise on screen, with the first point repeated."""
        rings = self.outline_indices
        is_end = np.zeros(len(self.paths.points), bool)
        is_end[self.paths.first_indices] = is_end[self.paths.last_indices] = True
        # Consecutive edges both contain their shared junction, so one copy is dropped.
        is_kept = np.ones(len(rings.points), bool)
        is_kept[np.flatnonzero(is_end.take(rings.points))[1::2]] = False
        is_kept[rings.last_indices] = True
        counts = rings.sum_per_path(is_kept).astype(np.intp)
        return Paths(self.paths.points.take(rings.points[is_kept], 0), counts)

    @cached_property
    def outline_indices(self) -> Paths:
        """For each cell, the indices into `paths.points` of its edges' points, in outline order."""
        # Half-edge 2i is edge i forwards, and half-edge 2i + 1 is edge i reversed.
        region, node = self.edge_regions.ravel(), self.edge_nodes.ravel()
        half_edges = np.flatnonzero(self.is_cell[region])
        source, target, cell = node[half_edges], node[half_edges ^ 1], region[half_edges]
        successor = np.zeros(len(region), np.intp)
        successor[half_edges[np.lexsort((target, cell))]] = half_edges[np.lexsort((source, cell))]
        # Starting at the topmost node selects the outer ring of a cell that has a hole.
        order = half_edges[np.lexsort((self.nodes[source, 0], cell))]
        start = order[np.diff(region[order], prepend=-1) > 0]
        steps, current = [start], start
        while len(current):
            current = successor[current]
            is_active = current != start
            current, start = current[is_active], start[is_active]
            steps.append(current)
        visited = np.concatenate(steps)
        visited = visited[np.argsort(region[visited], kind="stable")]
        index_paths = self.paths.with_points(np.arange(len(self.paths.points)))
        segments = index_paths.select_paths(visited // 2, is_reversed=visited % 2 == 1)
        counts = np.bincount(self.cell_ids[region[visited]] - 1, segments.counts).astype(np.intp)
        return Paths(segments.points, counts)

    def sum_per_region(self, edge_values: Array) -> Array:
        """Sum (E,) `edge_values` over the edges of each region, giving (R,) float."""
        return np.bincount(self.edge_regions.ravel(), np.repeat(edge_values, 2), len(self.is_cell))

    def sum_per_cell(self, edge_values: Array) -> Array:
        """Sum (E,) `edge_values` over the edges of each cell, in the order of the cell ids."""
        sums: Array = self.sum_per_region(edge_values)[self.is_cell]
        return sums

    def rescale_to(self, shape: Shape) -> "Graph":
        """Return this graph in the coordinates of its image resized to `shape`."""
        if shape == self.shape:
            return self
        paths = self.paths.with_points(rescale_points(self.paths.points, self.shape, shape))
        nodes = rescale_points(self.nodes, self.shape, shape)
        return replace(self, shape=shape, nodes=nodes, paths=paths)

    def to_networkx(self) -> "networkx.MultiGraph[int]":
        """Convert to a NetworkX multigraph.

        Nodes have `x_px`, `y_px` and `junction` (the id, or 0). Edges are keyed by their id, and
        have `path_yx` and `length_px`.
        """
        import networkx

        graph: networkx.MultiGraph[int] = networkx.MultiGraph()
        for node, ((y, x), junction) in enumerate(zip(self.nodes, self.junction_ids, strict=True)):
            graph.add_node(node, x_px=float(x), y_px=float(y), junction=int(junction))
        edges = zip(self.edge_nodes.tolist(), self.paths, self.paths.lengths.tolist(), strict=True)
        for edge_id, ((start, end), path, length) in enumerate(edges, 1):
            graph.add_edge(start, end, edge_id, path_yx=path, length_px=length)
        return graph
