import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tj_skeleton
from tj_skeleton.preprocessing.projection import (
    blend_slices,
    compute_surface_weights,
    project_planes,
)

PLANES = np.array([[[1, 65535]], [[2, 65535]], [[2, 65535]], [[9, 65535]]], np.uint16)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("max", [9, 65535]),
        ("min", [1, 65535]),
        ("sum", [14, 262140]),
        ("avg", [4, 65535]),
        ("median", [2, 65535]),
        ("sd", [(41 / 3) ** 0.5, 0]),
    ],
)
def test_project_planes_returns_known_values(method, expected):
    assert project_planes(PLANES, method)[0] == pytest.approx(expected)


@pytest.mark.parametrize("method", ["max", "min", "sum", "avg", "median"])
def test_project_planes_ignores_nan(method):
    result = project_planes(np.array([[[np.nan, np.nan]], [[3, np.nan]]], np.float32), method)
    assert result[0, 0] == 3 and np.isnan(result[0, 1])


def test_surface_projection_has_higher_contrast_than_maximum(stack):
    planes = stack.image.__getitem__, range(7)
    surface = blend_slices(*planes, compute_surface_weights(*planes, 120)) - 100
    max_projection = stack.image.max(axis=0) - 100.0
    ratios = [image[stack.skeleton].mean() / image.mean() for image in (surface, max_projection)]
    assert ratios[0] > 1.1 * ratios[1]


@given(st.integers(1, 200), st.integers(1, 9), st.sampled_from(["u1", ">u2", "i4", "f8"]))
def test_blend_slices_equals_sum_with_upsampled_weights(height, map_height, dtype):
    rng = np.random.default_rng(height)
    planes = rng.integers(0, 255, (3, height, 50)).astype(dtype)
    weights = (rng.random((3, min(map_height, height), 6), np.float32) - 0.7).clip(0)
    expected = (planes * [cv2.resize(weight, (50, height)) for weight in weights]).sum(axis=0)
    assert np.abs(blend_slices(planes.__getitem__, range(3), weights) - expected).max() < 1e-3


def test_slice_range_excludes_other_slices(field, noise):
    result = tj_skeleton.analyze(
        np.array([noise * 50, field.image, field.image]), slices="2-3", projection="max"
    )
    assert (result.projection == field.image).all()
    with pytest.raises(tj_skeleton.InputError, match="1-1"):
        tj_skeleton.analyze(field.image, slices="2-3")


def test_nans_are_filled_if_scattered_and_excluded_if_in_patches(field, field_result):
    image = field.image.astype(np.float32)
    image[::17, ::13], image[5, 5] = np.nan, np.inf
    assert len(tj_skeleton.analyze(image).cells) == len(field_result.cells)
    image[:, :112] = np.nan
    summary = tj_skeleton.analyze(image).summary
    assert summary["excluded_fraction"] == pytest.approx(0.25, abs=0.01)
    assert summary["cell_free_fraction"] < 0.02 and summary["break_fraction"] < 0.01
    with pytest.raises(tj_skeleton.InputError, match="NaN"):
        tj_skeleton.analyze(image * np.nan)
