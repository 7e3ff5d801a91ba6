"""The interval, the verdict and the confidences, on simulated fields whose errors are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tj_skeleton
from helpers import compute_summary
from tj_skeleton.evaluation.metrics import find_matched_cells, match_cells
from tj_skeleton.geometry.arrays import blur_image
from tj_skeleton.measures.quality import assess_quality
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.staining import Stain
from tj_skeleton.simulation.synthetic_damage import erase_stain
from tj_skeleton.simulation.textures import render_spots


@pytest.fixture(scope="module")
def hard_result(field):
    """Two fifths of the edges are erased, and the rest lie among granules and noise."""
    rng, paths = np.random.default_rng(0), field.mosaic.paths
    levels = paths.repeat_per_point(rng.random(len(paths)) > 0.4).astype(float)
    image = erase_stain(rng, field.image.astype(np.float32), paths, levels, 3.5)
    granules = render_spots(rng, image.shape, 3000, 1.2)
    return tj_skeleton.analyze(rng.poisson(4 * (image / 170 + granules + 0.5)))


def test_clean_field_is_good_and_its_narrow_interval_includes_zero(field_result):
    summary = field_result.summary
    assert (summary["quality"], summary["quality_reason"]) == ("good", "")
    assert summary["border_loss_low"] == 0 and 0 < summary["border_loss_high"] < 0.04
    assert summary["border_loss"] < summary["detection_limit"] < 0.04
    assert field_result.cells["confidence"].mean() > 0.98


def test_clear_gaps_are_detected_with_high_confidence():
    stain = Stain(gap_fraction=0.1, border_sigma=0.02, gap_lengths=(0.2, 0.3))
    field = simulate_field(2, diameter_px=44, stain=stain)
    result = tj_skeleton.analyze(field.image)
    summary = result.summary
    assert 0 < summary["border_loss_low"] < field.break_fraction < summary["border_loss_high"] < 0.2
    assert summary["detection_limit"] < summary["border_loss"]
    assert result.breaks["confidence"].median() > 0.8


def test_field_with_many_wrong_cells_is_not_good(field, hard_result):
    assert match_cells(hard_result.labels, field.cells).wrong_per_100 > 20
    summary = hard_result.summary
    assert summary["quality"] != "good" and summary["quality_reason"]
    assert summary["border_loss_low"] < 0.4 < summary["border_loss_high"]


def test_wrong_cells_have_lower_confidence(field, hard_result):
    cells = hard_result.cells
    is_real = cells["id"].isin(find_matched_cells(hard_result.labels, field.cells))
    assert cells["confidence"][~is_real].mean() < cells["confidence"][is_real].mean() - 0.15


def test_field_with_few_cells_must_be_checked():
    summary = compute_summary(simulate_field(3, shape=(200, 200), diameter_px=80).image)
    assert summary["quality"] == "check" and "whole cells" in summary["quality_reason"]


def test_ungraded_field_is_unreliable_and_has_no_interval(field):
    blurred = blur_image(field.image.astype(np.float32), 9)
    summary = compute_summary(np.random.default_rng(0).poisson(blurred))
    assert summary["quality"] == "unreliable" and np.isnan(summary["border_loss_high"])


@given(st.floats(0, 1), st.data())
def test_interval_contains_the_reading_whatever_is_undefined(field_result, loss, data):
    sums = field_result.measures.sums
    stems = sorted(stem for stem in sums if not stem.endswith("count"))
    undefined = dict.fromkeys(data.draw(st.sets(st.sampled_from(stems), max_size=40)), np.nan)
    actual = assess_quality(sums | undefined | {"border_loss": loss})
    assert 0 <= actual["border_loss_low"] <= loss <= actual["border_loss_high"] <= 1
    assert (actual["quality"] == "good") == (actual["quality_reason"] == "")
