"""The optimised label image operations, compared with reference implementations."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tj_skeleton.geometry.arrays import compute_quantiles, find_unique
from tj_skeleton.geometry.labels import compute_areas_and_sums, remap_labels
from tj_skeleton.geometry.raster import skeletonize_lines, thin_mask
from tj_skeleton.tracing.adjacency import RegionAdjacency

SEEDS = st.integers(0, 2**16)


@pytest.fixture(scope="module")
def labels():
    """A label image of several chunks, with runs that cross the chunk boundaries."""
    coarse = np.random.default_rng(0).integers(0, 50, (130, 170), np.int32)
    return coarse.repeat(9, 0).repeat(7, 1)


def test_sums_and_remapping_match_numpy(labels):
    weights = np.random.default_rng(1).integers(0, 256, labels.shape, np.uint8)
    areas, sums = compute_areas_and_sums(labels, weights, 60)
    assert np.array_equal(areas, np.bincount(labels.ravel(), minlength=60))
    assert np.array_equal(sums, np.bincount(labels.ravel(), weights.ravel(), 60))
    assert np.array_equal(remap_labels(labels, np.arange(50)[::-1]), 49 - labels)


def test_region_adjacency_matches_pixel_counts(labels):
    lengths = np.zeros((50, 50))
    for first, second in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
        np.add.at(lengths, (np.minimum(first, second), np.maximum(first, second)), first != second)
    adjacency = RegionAdjacency.from_labels(labels, np.full(labels.shape, 200, np.uint8))
    assert np.array_equal(adjacency.pairs, np.argwhere(lengths))
    assert np.array_equal(adjacency.lengths, lengths[lengths > 0])
    assert np.array_equal(adjacency.weights, 200 * adjacency.lengths)


@given(SEEDS, st.floats(0.3, 0.8))
def test_skeletonize_lines_fills_holes_of_up_to_three_pixels(seed, fraction):
    lines = (np.random.default_rng(seed).random((24, 31)) < fraction).astype(np.uint8)
    _, components, stats, _ = cv2.connectedComponentsWithStats(1 - lines, connectivity=4)
    filled = (lines > 0) | (stats[:, cv2.CC_STAT_AREA] <= 3)[components]
    assert np.array_equal(skeletonize_lines(lines), thin_mask(filled))


@given(SEEDS, st.integers(1, 40), st.floats(0, 1))
def test_quantiles_and_unique_values_match_numpy(seed, count, fraction):
    values = np.random.default_rng(seed).integers(-9, 9, count)
    assert compute_quantiles(values, fraction) == pytest.approx(
        np.quantile(values, fraction), abs=1e-9
    )
    assert np.array_equal(find_unique(values), np.unique(values))
