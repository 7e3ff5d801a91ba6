from dataclasses import replace

import cv2
import numpy as np
import pytest

import tj_skeleton
from helpers import write_hyperstack
from tj_skeleton.geometry.arrays import is_inside_image
from tj_skeleton.grading.grades import grade_path_points
from tj_skeleton.grading.ridge_profiles import sample_ridge_profiles
from tj_skeleton.measures.morphometry import measure_cells
from tj_skeleton.measures.tables import measure_edges
from tj_skeleton.measures.topology import (
    compute_betti_numbers,
    extract_connectivity,
    measure_topology_terms,
)
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.mosaic import MosaicParameters
from tj_skeleton.tracing.graph_extraction import extract_boundary_graph

BRICKS = np.kron([[2, 2, 2, 2, 3], [5, 6, 6, 6, 3], [5, 4, 4, 4, 4]], np.ones((20, 20), int))


def test_rectangle_has_exact_measures():
    image = np.ones(BRICKS.shape, np.float32)
    graph = extract_boundary_graph(BRICKS)
    stain = np.ones(len(graph.paths.points))
    grades = grade_path_points(graph, stain, stain < 0, 2, 0.25)
    edges = measure_edges(
        graph, grades, sample_ridge_profiles(image, graph.paths, 40), image, image < 0
    )
    cell = {stem: values[0] for stem, values in measure_cells(graph, edges).items()}
    assert (cell["x"], cell["y"], cell["area"], cell["perimeter"]) == pytest.approx(
        (49.5, 29.5, 1200, 160)
    )
    assert (cell["elongation"], cell["solidity"], cell["neighbours"]) == pytest.approx((3, 1, 4))
    assert cell["polygonality"] == pytest.approx(1200 / 40**2)
    assert cell["polygonality_score"] == pytest.approx(5 * (2 - 40 / 1200**0.5 + 0.75))
    assert cell["orientation_deg"] == 0
    assert cell["frame_weight"] == pytest.approx(60 / 40 * 100 / 40)


@pytest.mark.parametrize("angle", [30, 90, 160])
def test_orientation_is_anticlockwise_on_screen(angle):
    y, x = np.indices((300, 300))
    radians = np.radians(angle)
    along, across = (
        x * np.cos(radians) - y * np.sin(radians),
        x * np.sin(radians) + y * np.cos(radians),
    )
    bricks = (across // 20 + 30) * 50 + (along / 50 + across // 20 / 2) // 1 + 20
    outlines = cv2.morphologyEx(bricks, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0
    image = cv2.GaussianBlur(np.float32(outlines), (0, 0), 1)
    result = tj_skeleton.analyze(image, labels=bricks)
    assert result.cells["orientation_deg"].to_numpy() == pytest.approx(angle, abs=1.5)
    assert result.summary["mean_orientation_deg"] == pytest.approx(angle, abs=0.5)
    assert result.summary["alignment"] > 0.99


def test_round_cells_are_not_aligned(field_result):
    assert field_result.summary["alignment"] < 0.3
    assert 9 < field_result.summary["mean_polygonality_score"] < 10


def test_breaks_change_the_stained_betti_numbers():
    graph = extract_boundary_graph(BRICKS)
    y, x = graph.paths.points.T
    stain = np.where((y == 19.5) & ((abs(x - 35) < 5) | (abs(x - 60) < 5)), 0.0, 1.0)
    grades = grade_path_points(graph, stain, stain < 0, 2, 0.25)
    assert graph.paths.extract_runs(grades.broken)[0].lengths.tolist() == [10, 10]
    first, second = graph.junction_ids[graph.edge_nodes].T
    edges = {
        "junction_a": first,
        "junction_b": second,
        "break_count": graph.paths.sum_per_path(grades.broken),
    }
    betti_numbers = compute_betti_numbers(
        [extract_connectivity(edges | measure_topology_terms(graph, grades))]
    )
    assert betti_numbers == {"betti_0": 1, "betti_1": 1, "stained_betti_0": 2, "stained_betti_1": 0}


@pytest.mark.parametrize("angle", [0, 22.5, 45])
@pytest.mark.parametrize("side", [14, 110])
def test_area_and_perimeter_are_accurate_at_any_rotation(angle, side):
    y, x = np.indices((7 * side + 200,) * 2)
    radians = np.radians(angle)
    u, v = (
        x * np.cos(radians) + y * np.sin(radians) + 0.3,
        y * np.cos(radians) - x * np.sin(radians) + 0.3,
    )
    pitch = 1.5 * side
    u += (v // pitch % 2) * pitch / 2  # offset alternate rows
    distance = np.minimum(*(np.abs((axis + pitch / 2) % pitch - pitch / 2) for axis in (u, v)))
    image = np.random.default_rng(0).poisson(
        20 + 200 * np.exp(-0.5 * (distance / max(0.9, side / 55)) ** 2)
    )
    cells = tj_skeleton.analyze(image).cells
    assert cells["area_px2"].median() == pytest.approx(pitch**2, rel=0.02)
    assert cells["perimeter_px"].median() == pytest.approx(4 * pitch, rel=0.02)


def test_tortuosity_of_zigzag_borders_is_accurate():
    field = simulate_field(
        3,
        shape=(1300, 1300),
        diameter_px=220,
        layout=MosaicParameters(zigzag_amplitude=0.025, zigzag_wavelength=0.16),
    )
    paths = field.mosaic.paths
    is_inside = paths.sum_per_path(~is_inside_image(paths.points, field.image.shape)) == 0
    expected = paths.lengths[is_inside].sum() / paths.chord_lengths[is_inside].sum()
    assert expected > 1.12
    assert tj_skeleton.analyze(field.image).summary["tortuosity"] == pytest.approx(
        expected, rel=0.05
    )


def test_frame_weights_remove_the_bias_in_mean_cell_area():
    field = simulate_field(
        5,
        shape=(900, 900),
        diameter_px=30,
        layout=MosaicParameters(giant_fraction=0.05, jitter=0.3),
    )
    full_field_mean = tj_skeleton.analyze(field.image).summary["mean_cell_area_px2"]
    crops = [
        tj_skeleton.analyze(field.image[y : y + 180, x : x + 180], cell_diameter_px=32).cells
        for y in range(0, 721, 120)
        for x in range(0, 721, 120)
    ]
    area, weight = (
        np.concatenate([crop[column] for crop in crops]) for column in ("area_px2", "frame_weight")
    )
    assert np.average(area, weights=weight) == pytest.approx(full_field_mean, rel=0.025)
    assert area.mean() < 0.96 * full_field_mean


def test_metric_columns_scale_with_pixel_size(field_result):
    doubled, uncalibrated = (
        replace(field_result, pixel_size_um=size) for size in ((1.0, 1.0), None)
    )
    assert doubled.cells["area_um2"].to_numpy() == pytest.approx(4 * field_result.cells["area_um2"])
    assert doubled.summary["network_density_per_mm"] == pytest.approx(
        1000 * doubled.summary["network_density_per_px"]
    )
    assert (
        uncalibrated.edges["length_um"].isna().all()
        and uncalibrated.edges["length_px"].notna().all()
    )


def test_non_square_pixels_give_the_same_metric_measures(stack, stack_result, tmp_path):
    anisotropic = np.array(
        [cv2.resize(plane, (768, 320), interpolation=cv2.INTER_AREA) for plane in stack.image]
    )
    result = tj_skeleton.analyze(
        write_hyperstack(tmp_path / "a.tif", anisotropic, "ZYX", (0.36, 0.18))
    )
    for column in ("mean_cell_area_um2", "border_length_um", "mean_elongation"):
        assert result.summary[column] == pytest.approx(stack_result.summary[column], rel=0.02)
    assert result.skeleton.shape == (320, 768)
    rows, columns = (result.cells[name].round().astype(int) for name in ("y_px", "x_px"))
    assert (result.labels[rows, columns] == result.cells["id"]).all()
