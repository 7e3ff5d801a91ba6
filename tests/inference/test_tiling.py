from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tj_skeleton.geometry.arrays import resize_image
from tj_skeleton.geometry.windows import Window
from tj_skeleton.inference.tiling import _compute_spans, estimate_levels, resize_lazily
from tj_skeleton.inference.windowed_image import InMemoryImage


@given(st.integers(1, 300), st.integers(5, 40))
def test_tiles_cover_each_pixel_once_and_keep_their_margins(image_strides, tile_strides):
    size = 32 * image_strides
    spans = _compute_spans(size, 32 * tile_strides, 64, 32)
    assert [index for _, output in spans for index in range(size)[output]] == list(range(size))
    assert len({source.stop - source.start for source, _ in spans}) == 1
    for source, output in spans:
        assert source.start % 32 == 0 and source.start <= output.start < output.stop <= source.stop
        assert output.start == 0 or output.start - source.start >= 64
        assert output.stop == size or source.stop - output.stop >= 64


@given(st.floats(0.1, 3), st.floats(0, 0.6), st.floats(0, 0.6))
def test_resized_window_equals_window_of_resized_image(scale, top, left):
    image = np.random.default_rng(0).random((131, 203), np.float32)
    height, width = shape = round(131 * scale), round(203 * scale)
    window = Window(int(top * height), int(left * width), height, int((left + 0.4) * width))
    resized = resize_lazily(InMemoryImage(image), shape)
    actual = resized(window)
    assert np.array_equal(actual, resized(Window.from_shape(shape))[window.slices])
    assert np.abs(actual - resize_image(image, shape)[window.slices]).max() < 2e-3


def test_slide_background_does_not_affect_the_levels(field):
    tissue, levels = np.tile(field.image, (4, 4)), []
    noise = np.random.default_rng(0).poisson(3, (2800, 2800)).astype(np.float32)
    for image in (noise, np.full_like(noise, 60)):
        image[700 : 700 + len(tissue), 500 : 500 + tissue.shape[1]] = tissue
        levels.append(astuple(estimate_levels(InMemoryImage(image), image.shape)))
    assert levels[0] == pytest.approx(levels[1], rel=0.1)
