"""The cell tracker on label images: simulated movies, and a still mosaic with planted changes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import center_of_mass

from tj_skeleton.errors import InputError
from tj_skeleton.simulation.movies import simulate_movie, simulate_segmentation
from tj_skeleton.simulation.tissue_dynamics import Dynamics
from tj_skeleton.tracking.cell_events import ExchangeDetector
from tj_skeleton.tracking.cell_maps import CellMap
from tj_skeleton.tracking.cell_tracker import MAX_GAP_FRAMES, track_cells
from tj_skeleton.tracking.link_edits import LinkEdit
from tj_skeleton.tracking.link_features import HISTORY_SIZE, build_link_graph, update_history
from tj_skeleton.tracking.motion import warp_cells
from tracking_scores import compute_f1, score_movie

DIAMETER_PX = 16


@pytest.fixture(scope="module")
def mosaic():
    movie = simulate_movie(3, frame_count=1, shape=(128, 144), diameter_px=DIAMETER_PX)
    return simulate_segmentation(np.random.default_rng(0), movie.labels[0])


@pytest.fixture(scope="module")
def pair(mosaic):
    """Two adjacent cells in the middle of `mosaic`."""
    row = mosaic[64, 64:]
    return int(row[0]), int(row[row != row[0]][0])


def locate_cell(labels, label):
    return center_of_mass(labels == label)


def split_cell(labels, label):
    is_lower = np.arange(len(labels))[:, None] > locate_cell(labels, label)[0]
    return np.where((labels == label) & is_lower, labels.max() + 1, labels)


def track_frames(frames, *edits):
    tracked = list(track_cells(frames, DIAMETER_PX, edits))
    return tracked, [event for each in tracked for event in each.events]


@pytest.mark.parametrize("drift", [(0, 0), (0.6, -0.8)])
def test_simulated_movie_has_correct_links_and_events(drift):
    dynamics = Dynamics(division_rate=0.02, extrusion_rate=0.015, drift=drift, shear=0.1)
    movie = simulate_movie(1, frame_count=12, shape=(180, 200), diameter_px=18, dynamics=dynamics)
    counts = score_movie(movie)
    assert min(true_count for true_count, *_ in counts.values()) >= 5
    assert compute_f1(*counts["link"]) > 0.995
    assert compute_f1(*counts["division"]) > 0.95
    assert compute_f1(*counts["extrusion"]) > 0.85
    assert compute_f1(*counts["exchange"]) > 0.95


def test_warp_cells_follows_drift_of_one_diameter(mosaic):
    first = np.pad(mosaic, 20)
    previous, current = (
        CellMap.from_labels(labels, DIAMETER_PX)
        for labels in (first, np.roll(first, (16, -10), (0, 1)))
    )
    np.testing.assert_allclose(
        warp_cells(previous, current).centroids[1:], current.centroids[1:], atol=1
    )


@pytest.mark.parametrize("frame_count", [1, 2])
@pytest.mark.parametrize("error", ["merge", "split", "omit", "blank"])
def test_transient_segmentation_error_causes_no_event(mosaic, pair, error, frame_count):
    cell, neighbour = pair
    wrong = {
        "merge": np.where(mosaic == cell, neighbour, mosaic),
        "split": split_cell(mosaic, cell),
        "omit": mosaic * (mosaic != cell),
        "blank": 0 * mosaic,
    }[error]
    tracked, events = track_frames([mosaic] * 2 + [wrong] * frame_count + [mosaic] * 4)
    assert events == []
    assert (tracked[0].track_ids[[*pair]] == tracked[-1].track_ids[[*pair]]).all()
    assert not any(each.parent_track_ids.any() for each in tracked)


def test_false_cell_in_one_frame_causes_no_event(mosaic):
    wrong = mosaic.copy()
    wrong[60:66, 68:74] = mosaic.max() + 1
    assert track_frames([mosaic, mosaic, wrong, mosaic, mosaic])[1] == []


def test_lasting_split_is_division_at_cell_position(mosaic, pair):
    cell, divided = pair[0], split_cell(mosaic, pair[0])
    tracked, (event,) = track_frames([mosaic] * 2 + [divided] * 2)
    daughters, mother = tracked[2].track_ids[[cell, -1]], tracked[0].track_ids[cell]
    assert (event.kind, event.frame, event.track_ids) == (
        "division",
        2,
        (mother, *sorted(daughters)),
    )
    assert (tracked[3].parent_track_ids[[cell, -1]] == mother).all()
    np.testing.assert_allclose((event.y_px, event.x_px), locate_cell(mosaic, cell), atol=1.5)


def test_history_records_growth_and_birth(mosaic, pair):
    cell, history = pair[0], np.zeros((mosaic.max() + 1, HISTORY_SIZE))
    previous, current = (
        CellMap.from_labels(labels, DIAMETER_PX) for labels in (mosaic, split_cell(mosaic, cell))
    )
    graph = build_link_graph(previous, current)
    is_true = np.where(graph.targets > mosaic.max(), cell, graph.targets) == graph.sources
    history[:, 2:] = 0.5, 0.5, 1, 0.2, 0.2
    updated = update_history(history, graph, 1.0 * is_true, current.label_count)
    np.testing.assert_allclose(updated[[cell, -1]], [[1, 0.25, 1, 1, 0, 0, 0]] * 2)
    age = 1 + 2 / (is_true.sum() + 1)
    np.testing.assert_allclose(updated[pair[1]], [1, 0.25, 0.2, 0.4, age, 0, 0.12], rtol=1e-6)


def test_exchange_needs_confirmed_contact():
    sides = dict.fromkeys([(1, 3), (1, 4), (2, 3), (2, 4)], 0.6)
    contacts = [((1, 2), 0.3), ((3, 4), 0.05), ((1, 2), 0.05), ((3, 4), 0.05), ((3, 4), 0.3)]
    detector = ExchangeDetector()
    exchanges = [
        list(detector.find_exchanges(frame, sides | {cells: length}))
        for frame, (cells, length) in enumerate(contacts)
    ]
    assert exchanges == [[], [], [], [], [(3, (1, 2, 3, 4))]]


def test_link_edits_override_links_in_order(mosaic, pair):
    cell, neighbour = pair
    point, other_point = (locate_cell(mosaic, label) for label in pair)
    link = LinkEdit("link", 1, other_point, 0, point)
    (first, second), _ = track_frames([mosaic] * 2, link)
    assert second.track_ids[neighbour] == first.track_ids[cell] != second.track_ids[cell]
    assert (np.delete(first.track_ids, pair) == np.delete(second.track_ids, pair)).all()

    (first, second), _ = track_frames([mosaic] * 2, link, LinkEdit("link", 1, point, 0, point))
    assert (first.track_ids == second.track_ids).all()

    (first, second), _ = track_frames([mosaic] * 2, LinkEdit("divide", 1, other_point, 0, point))
    assert (second.parent_track_ids[[*pair]] == first.track_ids[cell]).all()

    (first, second), _ = track_frames([mosaic] * 2, LinkEdit("unlink", 1, point))
    assert second.track_ids[cell] not in first.track_ids


def test_link_edit_closes_long_gap(mosaic, pair):
    cell, gap = pair[0], MAX_GAP_FRAMES + 1
    frames, point = [mosaic, *[mosaic * (mosaic != cell)] * gap, mosaic], locate_cell(mosaic, cell)
    automatic, _ = track_frames(frames)
    edited, _ = track_frames(frames, LinkEdit("link", gap + 1, point, 0, point))
    assert automatic[-1].track_ids[cell] != automatic[0].track_ids[cell]
    assert edited[-1].track_ids[cell] == edited[0].track_ids[cell]


def test_invalid_link_edits_are_reported(mosaic):
    outside = LinkEdit("unlink", 1, (0, 0))
    assert track_frames([mosaic] * 2, outside)[0][1].ignored_edits == [outside]
    with pytest.raises(InputError, match="earlier frame"):
        LinkEdit("link", 1, (5, 5), 1, (9, 9))


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.integers(1, 6), st.sampled_from([3, 12, 50]))
def test_lineage_is_consistent_for_arbitrary_frames_and_edits(seed, side, diameter_px):
    rng = np.random.default_rng(seed)
    blocks = [rng.permutation(side**2) * (rng.random(side**2) < rng.random() * 2) for _ in range(6)]
    frames = [np.kron(each.reshape(side, side), np.ones((12, 12), int)) for each in blocks]
    edits = [
        LinkEdit(kind, frame, tuple(points[0]), int(rng.integers(frame)), tuple(points[1]))
        for kind in ["link", "divide", "unlink"] * 2
        for frame, points in [(int(rng.integers(1, 6)), rng.random((2, 2)) * 12 * side)]
    ]
    seen, mothers = set(), set()
    for labels, tracked in zip(frames, track_cells(frames, diameter_px, edits), strict=True):
        present = np.unique(labels[labels > 0])
        ids = set(tracked.track_ids[present].tolist())
        mothers |= set(tracked.parent_track_ids[present].tolist()) - {0}
        assert len(ids - {0}) == len(present)
        assert mothers <= seen and not mothers & ids
        seen |= ids
