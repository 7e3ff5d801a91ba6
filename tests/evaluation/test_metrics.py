import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from helpers import run_cli
from tj_skeleton.evaluation import metrics, skeletons
from tj_skeleton.evaluation.labels import Labels
from tj_skeleton.evaluation.metrics import Matches
from tj_skeleton.evaluation.scores import pool_scores, score_skeleton


def parse_mask(*rows):
    return np.array([[character == "#" for character in row] for row in rows])


RING = parse_mask(".....", "..#..", ".#.#.", "..#..", ".....")
TEE = parse_mask(".......", ".#####.", "...#...", "...#...", ".......")
DASHES = parse_mask(".......", ".##.##.", ".......", ".......", ".......")


def test_fraction_within_gives_precision_or_recall():
    true, predicted = np.zeros((2, 20, 20), bool)
    true[2, :], predicted[7, :5], predicted[8, 15:] = True, True, True
    assert metrics.compute_fraction_within(predicted, true, 5) == 0.5
    assert metrics.compute_fraction_within(true, predicted, 5) == 0.25
    assert np.isnan(metrics.compute_fraction_within(predicted & False, true, 5))


def test_junction_matching_is_one_to_one_and_optimal():
    true = np.array([[0.0, 0], [0, 4]])
    # Taking the nearest pair first would leave the second point with no partner.
    assert metrics.match_points(np.array([[0.0, 1], [0, -3]]), true, 3.5) == Matches(2, 0, 0)
    assert metrics.match_points(np.array([[0.0, 0], [1, 0]]), true, 2) == Matches(1, 1, 1)
    assert metrics.match_points(np.array([[3.0, 8]]), true, 5) == Matches(0, 1, 2)
    assert metrics.match_points(np.empty((0, 2)), true, 5).f1 == 0


def test_matches_rates():
    matches = Matches(6, 2, 4)
    assert (matches.precision, matches.recall, matches.wrong_per_100) == (0.75, 0.6, 60)
    assert matches.f1 == pytest.approx(2 / 3)


def test_betti_error_and_gcr():
    assert skeletons.compute_betti_numbers(RING) == (1, 1)
    assert metrics.compute_betti_error(np.pad(RING, ((0, 0), (1, 1))), DASHES) == 2
    assert metrics.compute_connectivity_ratio(TEE, DASHES) == 0.5


def test_mnde():
    # The tee's degrees are 3, 1, 1, 1, and the dashes' 1, 1, 1, 1.
    assert metrics.compute_node_degree_error(TEE, DASHES) == pytest.approx(0.5 + np.sqrt(0.75))


def test_find_nodes_ignores_ends_on_image_boundary():
    cross = parse_mask("...#...", "...#...", "#######", "...#...", "...#...")
    points, degrees = skeletons.find_nodes(cross)
    assert (points.tolist(), degrees.tolist()) == ([[2, 3]], [4])


def test_match_cells_ignores_cells_outside_true_cells():
    true = np.array([[1, 1, 1, 1, 2, 2, 2, 0, 0]])
    assert metrics.match_cells(np.array([[1, 1, 2, 2, 3, 3, 0, 4, 4]]), true) == Matches(1, 2, 1)


def test_sliding_window_count_matches_paper():
    assert len(metrics.list_sliding_windows((2048, 2048))) == 49


@given(st.integers(0, 10**6))
def test_match_points_is_symmetric(seed):
    first, second = np.random.default_rng(seed).random((2, 25, 2)) * 30
    assert (
        metrics.match_points(first, second, 3).matched
        == metrics.match_points(second, first, 3).matched
    )


def test_score_skeleton_ignores_errors_outside_valid_mask(field):
    valid = np.zeros(field.image.shape, bool)
    valid[:, :200] = True
    partial = field.skeleton.copy()
    partial[:, 260:] = False
    scores = score_skeleton(field.skeleton, Labels(partial, None, valid))
    expected = {"sdr": 1, "junction_f1": 1, "wrong_cells_per_100": 0, "betti_error": 0}
    assert {column: scores[column] for column in expected} == expected
    assert pool_scores([scores, scores])["cells_matched"] == 2 * scores["cells_matched"]


def test_evaluate_scores_skeleton_labels_and_point_labels(field, field_file, tmp_path):
    directory = field_file.parent
    run_cli("evaluate", directory, "-o", tmp_path / "out").assert_refused("no labelled image")
    Image.fromarray(field.skeleton).save(directory / "field.skeleton.png")
    (directory / "points.tif").write_bytes(field_file.read_bytes())
    pd.DataFrame(field.junctions, columns=["y_px", "x_px"]).to_csv(
        directory / "points.junctions.csv"
    )
    output = run_cli("evaluate", directory, "-o", tmp_path / "out").assert_ok().stdout
    printed_columns = output.splitlines()[0].split()[1:]
    assert "mnde" in printed_columns
    assert [name for name in printed_columns if f"  {name}: " not in output] == []
    scores = pd.read_csv(tmp_path / "out" / "scores.csv", index_col="image")
    assert scores["junction_f1"].min() > 0.95
    assert scores.loc["field", "sdr"] > 0.99
    assert np.isnan(scores.loc["points", "sdr"])
    Image.fromarray(field.skeleton[:100]).save(directory / "field.skeleton.png")
    run_cli("evaluate", directory, "-o", tmp_path / "out").assert_refused(
        "field.skeleton.png", "448 x 100"
    )
