import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tj_skeleton.geometry.shapes import DrawnShape


@given(st.integers(0, 10**6), st.floats(0.1, 0.95))
def test_mask_round_trips_through_its_outline(seed, density):
    mask = np.random.default_rng(seed).random((13, 17)) < density
    assert (DrawnShape.from_mask(mask).to_mask(mask.shape) == mask).all()


def test_imagej_rectangle_covers_its_pixels_within_the_image():
    rectangle = DrawnShape.from_imagej("", 0, [np.array([[2.0, 1], [9, 1], [9, 3], [2, 3]])])
    expected = np.zeros((4, 5), bool)
    expected[1:3, 2:] = True
    assert (rectangle.to_mask((4, 5)) == expected).all()


def test_point_selection_is_not_drawn_as_a_line():
    points = DrawnShape.from_imagej("", 10, [np.array([[0.0, 1], [4, 3]])])
    assert np.argwhere(points.to_mask((5, 5))).tolist() == [[1, 0], [3, 4]]
