import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tj_skeleton.evaluation.skeletons import compute_betti_numbers
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.geometry.raster import draw_skeleton, thin_mask

CORNER = np.array([[0.0, 0], [0, 1], [1, 2]])


def make_random_paths(seed):
    rng = np.random.default_rng(seed)
    return Paths.from_lines(
        [rng.normal(0, 3, (count, 2)).cumsum(axis=0) for count in rng.integers(2, 12, 6)]
    ), rng


def test_lengths_chords_and_midpoints_are_exact():
    paths = Paths.from_lines([CORNER, 2 * CORNER[:2]])
    assert paths.lengths == pytest.approx([1 + 2**0.5, 2])
    assert paths.chord_lengths == pytest.approx([5**0.5, 2])
    assert paths.end_indices.tolist() == [[0, 2], [3, 4]]
    assert paths.midpoints[1] == pytest.approx([0, 1])


def test_normals_point_to_the_left_on_screen():
    assert Paths.from_lines([CORNER[:2]]).normals[0] == pytest.approx([-1, 0])


@given(st.integers(0, 10**6))
def test_complementary_runs_partition_the_paths(seed):
    paths, rng = make_random_paths(seed)
    flags = rng.random(len(paths.points)) < 0.5
    flagged, unflagged = paths.extract_runs(flags)[0], paths.extract_runs(~flags)[0]
    assert flagged.lengths.sum() == pytest.approx(paths.point_lengths[flags].sum())
    assert flagged.lengths.sum() + unflagged.lengths.sum() == pytest.approx(paths.lengths.sum())


@given(st.integers(0, 10**6))
def test_resampling_and_smoothing_preserve_end_points(seed):
    paths, _ = make_random_paths(seed)
    for changed in (paths.resample_points(0.7), paths.smooth_points(3)):
        assert changed.points[changed.first_indices] == pytest.approx(
            paths.points[paths.first_indices]
        )
        assert changed.points[changed.last_indices] == pytest.approx(
            paths.points[paths.last_indices]
        )
        assert (changed.lengths <= paths.lengths + 1e-9).all()


@given(st.integers(0, 10**6), st.floats(0.2, 0.9))
def test_thinning_preserves_topology_and_is_idempotent(seed, density):
    mask = np.pad(np.random.default_rng(seed).random((20, 24)) < density, 1)
    thinned = thin_mask(mask)
    assert compute_betti_numbers(thinned) == compute_betti_numbers(mask)
    assert not (thinned & ~mask).any()
    assert (thin_mask(thinned) == thinned).all()


def test_wide_band_thins_to_its_centre_line():
    band = np.zeros((11, 30), bool)
    band[2:9] = True
    assert set(np.nonzero(thin_mask(band)[:, 5:-5])[0]) == {5}


def test_drawn_line_is_one_pixel_wide():
    line = Paths.from_lines([np.array([[0.0, 0], [9, 27]])]).resample_points(0.3)
    assert draw_skeleton(line, (10, 28)).sum() == 28
