import networkx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tj_skeleton.geometry.graph import CELL_FREE_LABEL, OUTSIDE_LABEL
from tj_skeleton.geometry.labels import find_components
from tj_skeleton.inference.maps import Maps
from tj_skeleton.inference.model import ModelInfo
from tj_skeleton.tracing.graph_extraction import extract_boundary_graph
from tj_skeleton.tracing.regions import segment_regions

# One 2 x 3 cell, surrounded by four regions that touch the image boundary.
PINWHEEL = np.array([
    [2, 2, 2, 2, 3],
    [5, 6, 6, 6, 3],
    [5, 6, 6, 6, 3],
    [5, 4, 4, 4, 4],
])  # fmt: skip


def make_lattice(pitch=20, size=81):
    border = np.zeros((size, size), np.uint8)
    for shift, value in ((-1, 170), (1, 170), (0, 255)):
        border[10 + shift :: pitch] = border[:, 10 + shift :: pitch] = value
    return border


def count_cells(border, tissue=255):
    maps = Maps(border, np.full_like(border, tissue), np.zeros_like(border))
    return extract_boundary_graph(segment_regions(maps, ModelInfo(), 22)).is_cell.sum()


def test_pinwheel_graph_is_exact():
    graph = extract_boundary_graph(PINWHEEL)
    assert graph.junctions.tolist() == [
        [0.5, 0.5],
        [0.5, 3.5],
        [2.5, 0.5],
        [2.5, 3.5],
    ]
    assert (len(graph.paths), graph.is_cell.sum()) == (8, 1)
    assert graph.outlines.lengths.tolist() == [10]
    assert graph.tissue_area == pytest.approx(20)
    assert len(networkx.cycle_basis(networkx.Graph(graph.to_networkx()))) == 1


def test_region_adjoining_an_exclusion_is_not_a_cell():
    assert not extract_boundary_graph(
        np.where(PINWHEEL == 3, OUTSIDE_LABEL, PINWHEEL)
    ).is_cell.any()
    assert (
        extract_boundary_graph(np.where(PINWHEEL == 3, CELL_FREE_LABEL, PINWHEEL)).is_cell.sum()
        == 1
    )


def test_short_gap_is_closed_but_missing_border_is_not():
    border = make_lattice()
    assert count_cells(border) == 9
    border[29:32, 39:42] = 0
    assert count_cells(border) == 9
    border[29:32, 32:49] = 0
    assert count_cells(border) == 8


def test_spurs_and_small_loops_add_no_cells():
    border = make_lattice()
    border[19:22, 10:19] = 255
    border[36:45, 36:45], border[39:42, 39:42] = 255, 0
    assert count_cells(border) == 9


def test_cell_free_area_has_no_cells():
    assert count_cells(make_lattice(), tissue=0) == 0


@given(st.integers(0, 10**6))
def test_random_border_map_gives_a_valid_graph(seed):
    rng = np.random.default_rng(seed)
    border = np.kron(rng.random((14, 17)) < 0.45, np.full((3, 3), 255)).astype(np.uint8)
    regions = segment_regions(Maps(border, np.full_like(border, 255), border), ModelInfo(), 10)
    graph = extract_boundary_graph(regions)
    assert (graph.degree[graph.is_junction] >= 3).all()
    assert (graph.edge_regions[:, 0] != graph.edge_regions[:, 1]).all()
    assert (
        graph.paths.points[graph.paths.first_indices] == graph.nodes[graph.edge_nodes[:, 0]]
    ).all()
    assert len(graph.outlines) == graph.is_cell.sum()
    assert (
        graph.outlines.points[graph.outlines.first_indices]
        == graph.outlines.points[graph.outlines.last_indices]
    ).all()


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=30))
def test_components_agree_with_networkx(pairs):
    roots = find_components(20, np.array(pairs, int).reshape(-1, 2))
    for component in networkx.connected_components(networkx.Graph(pairs)):
        assert set(roots[list(component)]) == {min(component)}


@pytest.mark.parametrize("adjoins_cell_free", [False, True])
def test_uncertain_region_is_cell_free_only_if_it_adjoins_cell_free_area(adjoins_cell_free):
    border, tissue = np.zeros((150, 150), np.uint8), np.full((150, 150), 250, np.uint8)
    for position in range(30, 150, 30):
        border[position - 1 : position + 2] = border[:, position - 1 : position + 2] = 255
    tissue[60:90, 60:90] = 210
    tissue[60:90, 90:] *= not adjoins_cell_free
    regions = segment_regions(Maps(border, tissue, 0 * border), ModelInfo(), 34)
    assert (regions[75, 75] == CELL_FREE_LABEL) == adjoins_cell_free
    assert regions[45, 75] != CELL_FREE_LABEL
