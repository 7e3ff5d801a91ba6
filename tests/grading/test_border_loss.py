"""`border_loss` on simulated fields: it measures every kind of damage, and ignores image quality."""

import itertools

import numpy as np
import pytest

import tj_skeleton
from helpers import NEEDS_NEW_MODEL, compute_summary
from tj_skeleton.api import open_field
from tj_skeleton.cli.demo import simulate_study
from tj_skeleton.geometry.arrays import blur_image, is_inside_image
from tj_skeleton.grading.features import _add_blank_regions
from tj_skeleton.grading.grid import Grid
from tj_skeleton.inference.focus import is_out_of_focus
from tj_skeleton.pipeline import build_result, run_inference
from tj_skeleton.settings import Settings
from tj_skeleton.simulation.artifacts import render_ripple, render_text
from tj_skeleton.simulation.damage_patterns import DAMAGE_PATTERNS, select_lost_points
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.mosaic import MosaicParameters
from tj_skeleton.simulation.staining import Stain
from tj_skeleton.simulation.synthetic_damage import erase_stain
from tj_skeleton.simulation.textures import generate_grain
from tj_skeleton.tracing.edits import Edit, Edits

# The true losses at which the shipped model's `border_loss` is outside the tolerance.
KNOWN_FAILURES = {"dots": (0.1, 0.7, 0.9), "patches": (0.7, 0.9)}


def erase_points(field, is_lost, radius_px=3.5):
    """Return the image of `field` without stain at the path points with `is_lost`."""
    image, rng = field.image.astype(np.float32), np.random.default_rng(3)
    return erase_stain(rng, image, field.mosaic.paths, 1.0 - is_lost, radius_px)


def compute_true_loss(field, is_lost):
    paths = field.mosaic.paths
    is_visible = is_inside_image(paths.points, field.image.shape)
    return np.average(is_lost, weights=paths.point_lengths * is_visible)


@pytest.mark.parametrize(
    ("pattern", "true_loss"),
    [
        pytest.param(
            name, loss, marks=NEEDS_NEW_MODEL if loss in KNOWN_FAILURES.get(name, ()) else ()
        )
        for name, loss in itertools.product(DAMAGE_PATTERNS, (0.1, 0.4, 0.7, 0.9, 1))
    ],
)
def test_border_loss_equals_the_erased_fraction(field, pattern, true_loss):
    rng, paths = np.random.default_rng(3), field.mosaic.paths
    is_lost = select_lost_points(rng, paths, field.image.shape, 32, pattern, true_loss)
    if pattern == "dots":  # a random period may be below the optical resolution
        is_lost = (paths.arc_lengths / 12 + paths.path_indices / 7) % 1 < true_loss
    image = erase_stain(rng, field.image.astype(np.float32), paths, 1.0 - is_lost, 3.5)
    tolerance = 0.04 if 0.1 < true_loss < 1 else 0.03
    assert compute_summary(image)["border_loss"] == pytest.approx(true_loss, abs=tolerance)


@pytest.mark.parametrize(
    "degrade",
    [
        lambda image, rng: rng.poisson(image * 4 / 170),
        lambda image, _: blur_image(image, 2),
        lambda image, _: (image - np.median(image)).clip(0),
        lambda image, _: image**0.5,
        lambda image, _: image**1.5,
        lambda image, rng: image + 1000 * render_text(rng, image.shape),
        lambda image, rng: image + 20 * render_ripple(rng, image.shape),
    ],
    ids=["4 photons", "blur", "clipped", "gamma 0.5", "gamma 1.5", "text", "ripple"],
)
def test_imaging_artifacts_are_not_loss(field, field_result, degrade):
    assert field_result.summary["border_loss"] < 0.003
    image = degrade(field.image.astype(np.float32), np.random.default_rng(1))
    assert compute_summary(image)["border_loss"] < 0.01


def test_wide_saturated_debris_is_not_a_region_of_lost_borders():
    image = simulate_field(6, shape=(256, 256), diameter_px=16).image.astype(np.float32)
    debris = np.zeros_like(image)
    debris[100:160, 30:220] = 1
    image = np.minimum(image + 1800 * blur_image(debris, 2), 1.2 * np.percentile(image, 99.5))
    summary = compute_summary(image - debris * np.random.default_rng(0).poisson(1, image.shape))
    assert summary["border_loss"] < 0.005 and summary["ungraded_fraction"] > 0.15


def test_giant_cell_among_breaks_is_not_a_region_of_lost_borders():
    stack = next(itertools.islice(simulate_study(0, 4, 2), 11, None))[1]
    result = tj_skeleton.analyze(stack.image)
    assert result.cells["area_px2"].max() > 5 * result.cells["area_px2"].median()
    assert result.summary["border_loss"] == pytest.approx(stack.break_fraction, abs=0.01)


def test_few_intact_cells_give_the_cell_size():
    field = simulate_field(8, shape=(320, 320), diameter_px=16)
    is_lost = np.hypot(*(field.mosaic.paths.points % 160 - 50).T) > 26
    result = tj_skeleton.analyze(erase_points(field, is_lost, radius_px=3))
    assert result.cell_diameter_px == pytest.approx(16, rel=0.25)
    assert result.summary["border_loss"] == pytest.approx(
        compute_true_loss(field, is_lost), abs=0.05
    )


def test_sharp_borders_at_the_edge_show_that_a_hazy_field_is_in_focus():
    rng = np.random.default_rng(0)
    haze = 100 + 4 * generate_grain(rng, (768, 768), 30)
    assert is_out_of_focus(np.float32(rng.poisson(haze)))
    haze[:200] += simulate_field(8, shape=(200, 768), diameter_px=150).image
    assert not is_out_of_focus(np.float32(rng.poisson(haze)))


def test_noise_is_total_loss_and_one_lesion(noise):
    result = tj_skeleton.analyze(noise)
    assert result.summary["border_loss"] == 1 and "total loss" in result.notices[0]
    assert result.lesions["area_px2"].tolist() == pytest.approx([noise.size])


def test_detector_ripple_is_not_tissue():
    rng = np.random.default_rng(4)
    assert compute_summary(rng.poisson(18 + 6 * render_ripple(rng, (160, 160))))["edge_count"] == 0


def test_cells_below_the_minimum_diameter_are_refused():
    stain = Stain(border_sigma=0.1, granules_per_cell=0)
    with pytest.raises(tj_skeleton.InputError, match="the limit is 10 px"):
        tj_skeleton.analyze(simulate_field(1, shape=(160, 160), diameter_px=6, stain=stain).image)


@pytest.mark.parametrize("gain", [1, 20])
def test_defocused_field_is_ungraded_and_not_cell_free(field, gain):
    intensity = gain * blur_image(field.image.astype(np.float32), 9)
    summary = compute_summary(np.random.default_rng(0).poisson(intensity))
    assert summary["ungraded_fraction"] == 1 and summary["cell_free_area_px2"] == 0
    assert np.isnan(summary["border_loss"])


@pytest.mark.parametrize("photons", [20, 2000])
def test_empty_field_with_vignetting_is_total_loss(photons):
    y, x = np.indices((700, 700)) / 700 - 0.5
    intensity = photons * np.exp(-3 * (x**2 + y**2))
    assert compute_summary(np.random.default_rng(0).poisson(intensity))["border_loss"] == 1


def test_gaps_shorter_than_the_working_resolution_are_counted():
    field = simulate_field(5, shape=(1000, 1000), diameter_px=260, stain=Stain(border_sigma=0.006))
    is_lost = field.mosaic.paths.arc_lengths % 40 <= 10
    summary = compute_summary(erase_points(field, is_lost, radius_px=6))
    assert summary["border_loss"] == pytest.approx(compute_true_loss(field, is_lost), abs=0.06)


def test_tear_counts_by_area_and_its_boundary_is_not_graded():
    stain = Stain(gap_fraction=0.1, border_sigma=0.02, gap_lengths=(0.2, 0.3))
    layout = MosaicParameters(cell_free_fraction=0.4, cell_free_size=3)
    field = simulate_field(2, diameter_px=44, layout=layout, stain=stain)
    paths, mosaic = field.mosaic.paths, field.mosaic
    borders_tear = paths.repeat_per_point(mosaic.is_cell_free[mosaic.sides].any(axis=1))
    is_graded = is_inside_image(paths.points, field.image.shape) & ~borders_tear
    break_fraction = np.average(field.gaps, weights=paths.point_lengths * is_graded)
    tear_fraction = field.cell_free_mask.mean()
    result = tj_skeleton.analyze(field.image)
    assert result.summary["break_fraction"] == pytest.approx(break_fraction, abs=0.015)
    expected_loss = tear_fraction + (1 - tear_fraction) * break_fraction
    assert result.summary["border_loss"] == pytest.approx(expected_loss, abs=0.04)
    tears = result.lesions.query("cell_free == 1")
    assert tears["area_px2"].sum() == pytest.approx(field.cell_free_mask.sum(), rel=0.1)


def test_unstained_region_is_a_lesion_and_not_a_giant_cell(field, field_result):
    is_lost = np.hypot(*(field.mosaic.paths.points - (170, 260)).T) <= 70
    result = tj_skeleton.analyze(erase_points(field, is_lost))
    lesions = result.lesions
    centre = np.average(lesions[["y_px", "x_px"]], 0, lesions["area_px2"])
    assert centre == pytest.approx((170, 260), abs=10)
    assert lesions["area_px2"].sum() == pytest.approx(np.pi * 65**2, rel=0.35)
    expected_loss = compute_true_loss(field, is_lost)
    assert result.summary["border_loss"] == pytest.approx(expected_loss, abs=0.03)
    assert result.cells["area_px2"].max() < 5 * field_result.summary["mean_cell_area_px2"]


def test_break_is_found_in_a_field_with_no_whole_cell():
    y, x = np.indices((150, 150))
    to_middle_edge = np.hypot(x - 75, (np.abs(y - 75) - 40).clip(0))
    to_outer_edges = np.abs(np.abs(y - 75) - 40 - 0.55 * np.abs(x - 75)) * 0.88
    distance = np.minimum(to_middle_edge, to_outer_edges)
    stain = np.exp(-0.5 * (distance / 2) ** 2) * (np.abs(y - 72) > 8)
    image = np.random.default_rng(0).poisson(20 + 150 * blur_image(stain, 0.8))
    breaks = tj_skeleton.analyze(image).breaks[["y_px", "x_px", "length_px"]].to_numpy()
    assert breaks == pytest.approx(np.array([[72, 75, 17]]), abs=4)


def test_ruffles_are_traced_and_are_not_breaks():
    layout = MosaicParameters(zigzag_amplitude=0.035, zigzag_wavelength=0.11, meander=0.8)
    field = simulate_field(3, shape=(640, 640), diameter_px=160, layout=layout, stain=Stain())
    summary = compute_summary(field.image)
    assert summary["break_fraction"] < 0.004 and summary["border_loss"] < 0.01
    assert summary["border_length_px"] == pytest.approx(field.border_length_px, rel=0.12)


def test_rejecting_all_breaks_removes_the_loss_without_new_inference(stack, stack_result):
    with open_field(stack.image) as (source, origin):
        inference = run_inference(source, Settings())
    before = build_result(inference, Settings(), origin).summary
    assert before["border_loss"] == stack_result.summary["border_loss"]
    assert before["border_loss"] == pytest.approx(stack.break_fraction, abs=0.01)
    points = stack_result.breaks[["x_px", "y_px"]].to_numpy()
    rejections = tuple(Edit.from_xy("reject-break", [[point]]) for point in points)
    edits = Edits(stack.image.shape[1:], rejections)
    after = build_result(inference, Settings(), origin, edits).summary
    assert after["break_count"] == 0 and after["border_loss"] < 0.01


@pytest.mark.parametrize("width_fraction", [0.35, 0.65, 0.85])
def test_dark_wound_wider_than_the_receptive_field_is_cell_free(width_fraction):
    field = simulate_field(5, shape=(400, 1500), diameter_px=24)
    columns = np.abs(np.arange(1500) - 750) < 750 * width_fraction - 12
    is_wound = columns | np.isin(field.mosaic.regions, field.mosaic.regions[:, columns])
    is_tissue = blur_image(is_wound.astype(np.float32), 2) < 0.95
    intensity = blur_image(field.image * is_tissue.astype(np.float32), 0.5)
    summary = compute_summary(np.random.default_rng(0).poisson(intensity + 3).astype(np.uint16))
    assert summary["cell_free_fraction"] == pytest.approx(is_wound.mean(), abs=0.03)
    assert summary["ungraded_fraction"] < 0.02


def test_tissue_that_fades_to_black_is_ungraded():
    field = simulate_field(5, shape=(400, 1500), diameter_px=24)
    intensity = field.image * 0.003 ** ((np.arange(1500) - 600) / 150).clip(0, 1)
    summary = compute_summary(np.random.default_rng(0).poisson(intensity + 3).astype(np.uint16))
    assert summary["border_loss"] < 0.05 and 0.45 < summary["ungraded_fraction"] < 0.62


def test_blank_region_beyond_an_ungraded_one_is_ungraded():
    """The network predicts stain in the ungraded columns, and nothing in constant tiles."""
    grid, columns = Grid.from_image_shape((280, 840), 28), np.arange(210) * np.ones((70, 1))
    ungraded, density = (columns >= 70) & (columns < 100), np.float32(0.05) * (columns < 100)
    assert np.array_equal(_add_blank_regions(ungraded, grid, density), columns >= 70)
