"""Accuracy of the shipped model and the tracing, on simulated images not used for tuning."""

import cv2
import numpy as np
import pytest

import tj_skeleton
from tj_skeleton.evaluation.labels import Labels
from tj_skeleton.evaluation.metrics import match_cells
from tj_skeleton.evaluation.scores import score_skeleton
from tj_skeleton.evaluation.skeletons import compute_betti_numbers, find_nodes, label_closed_regions
from tj_skeleton.geometry.raster import draw_skeleton
from tj_skeleton.inference.model import load_model
from tj_skeleton.pipeline import predict_maps
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.mosaic import MosaicParameters
from tj_skeleton.simulation.textures import generate_smooth_noise
from tj_skeleton.tracing.trace import trace_borders


def test_stack_at_paper_sampling_meets_accuracy_targets(paper_stack):
    result = tj_skeleton.analyze(paper_stack.image)
    labels = Labels(paper_stack.skeleton, None, np.ones(result.skeleton.shape, bool))
    scores = score_skeleton(result.skeleton, labels, tolerance_px=5)
    assert min(scores["sdr"], scores["skeleton_recall"]) >= 0.99
    assert scores["junction_f1"] >= 0.95
    assert scores["betti_error_per_window"] <= 0.5


@pytest.mark.parametrize("diameter", [12, 20, 50, 130, 400])
def test_cell_diameter_is_estimated(diameter):
    side = max(300, 5 * diameter)
    field = simulate_field(diameter, shape=(side, side), diameter_px=diameter)
    result = tj_skeleton.analyze(field.image)
    assert result.cell_diameter_px == pytest.approx(diameter, rel=0.15)
    assert match_cells(result.labels, field.cells).f1 >= 0.94


def test_small_tissue_area_in_a_corner_is_traced(field):
    image = np.random.default_rng(1).poisson(15, (1400, 1400)).astype(np.uint16)
    image[-200:, -200:] = field.image[:200, :200]
    assert tj_skeleton.analyze(image).summary["cell_count"] >= 20


def test_skeleton_is_thin_and_has_no_spurs(field_result):
    skeleton = field_result.skeleton
    assert not (skeleton[1:, 1:] & skeleton[:-1, 1:] & skeleton[1:, :-1] & skeleton[:-1, :-1]).any()
    # Thinning can take the last pixel of a border that leaves the image at a slant.
    points, degrees = find_nodes(skeleton)
    is_inner = ((points > 1) & (points < np.subtract(skeleton.shape, 2))).all(axis=1)
    assert (degrees[is_inner] >= 3).all()
    assert field_result.summary["betti_1"] == len(field_result.cells)
    # Two borders that reach the image boundary 1 px apart close a loop in the skeleton only.
    assert compute_betti_numbers(skeleton)[1] == pytest.approx(len(field_result.cells), abs=1)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_cell_free_areas_contain_no_borders(seed):
    field = simulate_field(
        seed, diameter_px=24, layout=MosaicParameters(cell_free_fraction=0.4, cell_free_size=8)
    )
    result = tj_skeleton.analyze(field.image)
    interior = cv2.erode(field.cell_free_mask.view(np.uint8), np.ones((9, 9))) > 0
    assert result.skeleton[interior].mean() <= 0.02 * field.skeleton[~field.cell_free_mask].mean()
    assert result.summary["cell_free_fraction"] == pytest.approx(
        field.cell_free_mask.mean(), abs=0.03
    )


@pytest.mark.parametrize("diameter", [None, 30])
@pytest.mark.parametrize("kind", ["noise", "sparse", "haze"])
def test_image_without_tissue_gives_no_cells_and_a_warning(kind, diameter):
    rng = np.random.default_rng(2)
    mean_intensity = {
        "noise": 50,
        "sparse": 0.3,
        "haze": 80 * np.exp(0.3 * generate_smooth_noise(rng, (500, 500), 25)),
    }[kind]
    result = tj_skeleton.analyze(rng.poisson(mean_intensity, (500, 500)), cell_diameter_px=diameter)
    assert result.summary["cell_count"] == 0
    assert not result.skeleton.any()
    assert np.isnan(result.summary["break_fraction"])
    # Smooth intensity variation cannot be distinguished from defocused tissue.
    expected_warning = "100% of the image could not be graded" if kind == "haze" else "No tissue"
    assert expected_warning in " ".join(result.notices)


def test_tile_size_does_not_change_the_cells():
    image = simulate_field(4, shape=(900, 1000), diameter_px=28, photons=25).image.astype(
        np.float32
    )
    untiled, tiled = (
        trace_borders(predict_maps(load_model(), image, 28, tile_px=side), image).graph
        for side in (2048, 320)
    )
    regions = [
        label_closed_regions(draw_skeleton(graph.paths, graph.shape)) for graph in (untiled, tiled)
    ]
    assert match_cells(*regions).f1 >= 0.995


@pytest.mark.parametrize(
    ("transform", "scale_factor"),
    [
        (np.rot90, 1),
        (np.fliplr, 1),
        (lambda image: cv2.resize(image, None, fx=2, fy=2), 2),
        (lambda image: image * 0.01 - 5, 1),
    ],
)
def test_measures_are_stable_under_rotation_flip_scale_and_gain(
    field, field_result, transform, scale_factor
):
    summary = tj_skeleton.analyze(transform(field.image), pixel_size_um=0.5 / scale_factor).summary
    for column in ("cell_count", "border_length_um"):
        assert summary[column] == pytest.approx(field_result.summary[column], rel=0.03)


def test_cluster_of_small_cells_among_large_ones_is_traced():
    large = simulate_field(5, shape=(900, 900), diameter_px=100).image
    small = simulate_field(6, shape=(300, 300), diameter_px=28)
    large[600:, 600:] = small.image
    labels = tj_skeleton.analyze(large).labels[600:, 600:]
    assert match_cells(labels, small.cells).recall > 0.9
