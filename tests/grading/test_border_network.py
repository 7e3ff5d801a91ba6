"""The border network's symmetries."""

from dataclasses import replace

import numpy as np
import pytest

import tj_skeleton
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.grading import border_estimates
from tj_skeleton.grading.border_network import Averaging, run_border_network
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.staining import Stain


def analyze_with_features(monkeypatch, image):
    calls = []
    monkeypatch.setattr(
        border_estimates,
        "run_border_network",
        lambda each: calls.append(each) or run_border_network(each),
    )
    return tj_skeleton.analyze(image, cell_diameter_px=32), calls[0]


@pytest.fixture(scope="module")
def image():
    return simulate_field(4, shape=(160, 192), stain=Stain(gap_fraction=0.1)).image.astype(
        np.float32
    )


def test_outputs_do_not_depend_on_the_direction_of_the_edges(monkeypatch, image):
    features = analyze_with_features(monkeypatch, image)[1]
    edges = Paths(np.arange(len(features.segments)), features.segment_counts)
    order = edges.select_paths(np.arange(len(edges)), is_reversed=np.ones(len(edges), bool)).points
    reversed_features = replace(
        features,
        segments=features.segments[order],
        edge_nodes=features.edge_nodes[:, ::-1],
        edge_regions=features.edge_regions[:, ::-1],
    )
    expected, actual = run_border_network(features), run_border_network(reversed_features)
    assert actual[0] == pytest.approx(expected[0][order], abs=1e-3)
    assert actual[1] == pytest.approx(expected[1], abs=1e-3)
    assert actual[2] == pytest.approx(expected[2], abs=1e-3)


def test_confidence_does_not_depend_on_gain_or_offset(image):
    expected, actual = (
        tj_skeleton.analyze(each, cell_diameter_px=32) for each in (image, 16 * image + 512)
    )
    for table in ("cells", "breaks"):
        confidences = (
            result.tables[table]["confidence"].to_numpy() for result in (actual, expected)
        )
        assert next(confidences) == pytest.approx(next(confidences), abs=0.02)


def test_averaging_gives_weighted_means_and_zero_for_empty_rows():
    matrix = Averaging.from_entries(
        np.array([2, 0, 2]), np.array([0, 1, 1]), np.array([1, 5, 3.0]), 4
    )
    assert (matrix @ np.array([[4], [8]], np.float32)).ravel() == pytest.approx([8, 0, 7, 0])
