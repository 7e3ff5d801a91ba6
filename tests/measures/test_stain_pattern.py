"""The published indices of stain pattern, and the outlines of lesions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tj_skeleton
from tj_skeleton.geometry.arrays import sample_nearest
from tj_skeleton.geometry.graph import FIRST_TISSUE_LABEL
from tj_skeleton.geometry.raster import extract_outlines
from tj_skeleton.geometry.shapes import DrawnShape
from tj_skeleton.grading.border_loss import BorderLoss
from tj_skeleton.grading.grades import Grades
from tj_skeleton.grading.grid import Grid
from tj_skeleton.measures.lesions import find_lesions
from tj_skeleton.measures.stain_pattern import compute_min_continuous_length, measure_stain_segments
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.staining import Stain
from tj_skeleton.tracing.graph_extraction import extract_boundary_graph


def test_segments_are_classified_by_length_and_normal_extent():
    regions = np.full((90, 90), FIRST_TISSUE_LABEL, np.int32)
    regions[45:] += 1
    # One square cell, with a junction at the middle of its left and right sides.
    regions[20:70, 20:70] = FIRST_TISSUE_LABEL + 2
    graph, image = extract_boundary_graph(regions), np.zeros((90, 90), np.float32)
    image[39:51, 18:22] = image[39:51, 68:72] = 1  # 13 px through each junction: 6 on either side
    image[18:22, 30:34] = 1  # punctate
    image[63:77, 40:44] = 1  # perpendicular
    before, after = (sample_nearest(image, graph.paths.points + shift) for shift in (-0.5, 0.5))
    no_points = np.zeros(len(before), bool)
    grades = Grades(no_points, no_points, 1.0 - np.maximum(before, after))
    fractions = measure_stain_segments(graph, grades, image, 10)
    assert {name: value.item() for name, value in fractions.items()} == pytest.approx(
        {
            "continuous_fraction": 26 / 200,
            "punctate_fraction": 5 / 200,
            "perpendicular_fraction": 5 / 200,
        }
    )


def test_min_continuous_length_uses_the_calibration_if_known():
    assert compute_min_continuous_length(0.09, 500) == pytest.approx(30)
    assert compute_min_continuous_length(None, 240) == 30


def test_segment_classes_sum_to_cell_coverage(stack_result):
    cells = stack_result.cells
    classes = cells[["continuous_fraction", "punctate_fraction", "perpendicular_fraction"]]
    assert classes.sum(axis=1).to_numpy() == pytest.approx(cells["coverage"].to_numpy())
    assert stack_result.summary["coverage"] == pytest.approx(0.95, abs=0.015)
    assert stack_result.summary["continuous_fraction"] > 0.88


def test_tricellular_enrichment_increases_with_junction_intensity():
    uniform, enriched = (
        tj_skeleton.analyze(
            simulate_field(
                1, diameter_px=90, stain=Stain(border_sigma=0.015, junction_glow=glow)
            ).image
        ).summary["tricellular_enrichment"]
        for glow in (0, 1)
    )
    assert uniform == pytest.approx(1.45, abs=0.15)  # three half borders overlap
    assert enriched / uniform == pytest.approx(1.7, abs=0.2)


@given(st.integers(0, 10**6))
def test_lesion_outline_encloses_exactly_its_grid_squares(seed):
    cell_free = np.random.default_rng(seed).random((9, 12)) < 0.75
    zeros = np.zeros(cell_free.shape, np.float32)
    lesions = find_lesions(
        BorderLoss(
            Grid((45, 60), cell_free.shape, 1.5),
            25.0 * ~cell_free,
            25.0 * cell_free,
            zeros,
            zeros + 1,
            *3 * [zeros],
        )
    )
    assert lesions.table["area"].sum() == 25 * cell_free.sum()
    for label, ring in enumerate(extract_outlines(lesions.labels, cell_free.shape), 1):
        assert (
            DrawnShape("", "area", [ring]).to_mask(cell_free.shape) == (lesions.labels == label)
        ).all()
