import numpy as np
import pytest

import tj_skeleton
from tj_skeleton.preprocessing.repair import remove_hot_pixels
from tj_skeleton.simulation.textures import render_spots


def test_hot_pixels_do_not_affect_measures(field, field_result):
    is_hot = np.random.default_rng(0).random(field.image.shape) < 5e-4
    summary = tj_skeleton.analyze(np.where(is_hot, 65535, field.image)).summary
    for column in ("cell_count", "break_fraction", "border_to_cytoplasm"):
        assert summary[column] == pytest.approx(field_result.summary[column], rel=0.01, abs=0.002)


def test_remove_hot_pixels_keeps_thin_line_and_blurred_spot(noise):
    image = noise + 3000 * render_spots(np.random.default_rng(0), noise.shape, 20, 0.9)
    image[100] = 5000
    assert (remove_hot_pixels(image) == image).all()


def test_bright_aggregates_do_not_cause_false_breaks(field):
    aggregates = 3000 * render_spots(np.random.default_rng(0), field.image.shape, 300, 1.0)
    assert tj_skeleton.analyze(field.image + aggregates).summary["break_fraction"] < 0.01
