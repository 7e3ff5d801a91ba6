"""Betti numbers of the border network, with and without its breaks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tj_skeleton.geometry.arrays import Array, Indices
from tj_skeleton.geometry.graph import Graph
from tj_skeleton.geometry.labels import find_components
from tj_skeleton.grading.grades import Grades
from tj_skeleton.measures.tables import Table, sum_over_incident_edges


class Connectivity(NamedTuple):
    """The columns of E edges that `compute_betti_numbers` needs."""

    junction_ids: Array  # (E, 2) int32, and 0 at an end that is not a junction
    is_ring: Array  # (E,) bool: the edge starts and ends at the same node
    is_unbroken: Array  # (E,) bool
    isolated_segment_count: float  # the sum of `_isolated_segments`


def measure_topology_terms(graph: Graph, grades: Grades) -> Table:
    """Return the edge columns for `extract_connectivity`.

    `_isolated_segments` corrects the component count of the graph of unbroken edges. It adds the
    stained segments between two breaks, and subtracts each unstained node, divided among its edges.
    """
    paths = graph.paths
    first, last = paths.find_runs(~grades.broken)
    edges = paths.path_indices[first]
    is_isolated = (first > paths.first_indices[edges]) & (last < paths.last_indices[edges])
    is_unstained_node = sum_over_incident_edges(graph, ~grades.broken) == 0
    unstained_nodes = (is_unstained_node / graph.degree.clip(1))[graph.edge_nodes].sum(axis=1)
    return {
        "_isolated_segments": np.bincount(edges, is_isolated, len(paths)) - unstained_nodes,
        "_is_ring": graph.edge_nodes[:, 0] == graph.edge_nodes[:, 1],
    }


def extract_connectivity(edges: Table) -> Connectivity:
    """Reduce an edge table, which includes `measure_topology_terms`, to its connectivity."""
    junction_ids = np.nan_to_num(np.column_stack([edges["junction_a"], edges["junction_b"]]))
    return Connectivity(
        junction_ids.astype(np.int32),
        edges["_is_ring"],
        edges["break_count"] == 0,
        float(edges["_isolated_segments"].sum()),
    )


def compute_betti_numbers(parts: Sequence[Connectivity]) -> dict[str, float]:
    """Return the four Betti columns of the union of `parts`, which share their junction ids."""
    nodes, is_ring, is_unbroken = (np.concatenate([part[i] for part in parts]) for i in range(3))
    is_free_end = nodes == 0
    nodes[is_free_end] = nodes.max(initial=0) + 1 + np.arange(is_free_end.sum())
    nodes[is_ring, 1] = nodes[is_ring, 0]
    is_used = np.bincount(nodes.ravel()) > 0
    node_count = int(is_used.sum())

    def count_components(pairs: Indices) -> int:
        is_root = find_components(len(is_used), pairs) == np.arange(len(is_used))
        return int(is_root[is_used].sum())

    component_count, unbroken_count = count_components(nodes), count_components(nodes[is_unbroken])
    isolated_count = round(sum(part.isolated_segment_count for part in parts))
    return {
        "betti_0": component_count,
        "betti_1": len(nodes) - node_count + component_count,
        "stained_betti_0": unbroken_count + isolated_count,
        "stained_betti_1": int(is_unbroken.sum()) - node_count + unbroken_count,
    }
