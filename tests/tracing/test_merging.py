import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tj_skeleton.tracing.merging import merge_regions

DIAMETER_PX = 30


def make_two_discs(second_radius_px, distance_px):
    """Return two overlapping discs, labels 1 and 2, among large regions, and their shared border."""
    y, x = np.indices((90, 120))
    first = np.hypot(y - 45, x - 40) ** 2 - (DIAMETER_PX / 2) ** 2
    second = np.hypot(y - 45, x - 40 - distance_px) ** 2 - second_radius_px**2
    labels = np.where(
        np.minimum(first, second) < 0, 1 + (second < first), 3 + x // 30 + 4 * (y // 45)
    )
    return labels.astype(np.int32), np.maximum(first, second) < -1


def is_divided(labels, shared_mask, probability):
    border = np.where(shared_mask, round(255 * probability), 245).astype(np.uint8)
    merged_labels = merge_regions(labels, border, 12, 0.55, DIAMETER_PX)[0]
    return merged_labels[1] != merged_labels[2]


def test_faint_border_divides_two_cells_but_not_a_sliver_from_its_cell():
    assert is_divided(*make_two_discs(15, 24), 0.48)
    assert not is_divided(*make_two_discs(15, 3), 0.48)


@pytest.mark.parametrize("distance_px", [6, 15, 24])
def test_shape_does_not_overrule_a_clear_probability(distance_px):
    assert is_divided(*make_two_discs(15, distance_px), 0.9)
    assert not is_divided(*make_two_discs(15, distance_px), 0.1)


@given(st.integers(0, 10**6))
def test_merging_is_invariant_to_transposition(seed):
    rng = np.random.default_rng(seed)
    sites = rng.uniform(0, 64, (14, 2, 1, 1))
    labels = 1 + np.square(np.indices((64, 64)) - sites).sum(axis=1).argmin(axis=0).astype(np.int32)
    border = rng.integers(40, 200, labels.shape, np.uint8)
    expected = merge_regions(labels, border, 12, 0.55, 20)[0]
    actual = merge_regions(labels.T.copy(), border.T.copy(), 12, 0.55, 20)[0]
    assert np.array_equal(actual, expected)
