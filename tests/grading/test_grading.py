"""Breaks and ungraded regions, on simulated fields with large cells."""

import numpy as np
import pytest

import tj_skeleton
from helpers import NEEDS_NEW_MODEL, compute_summary, write_hyperstack
from tj_skeleton.evaluation.metrics import match_points
from tj_skeleton.geometry.arrays import blur_image
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.mosaic import MosaicParameters
from tj_skeleton.simulation.stacks import simulate_stack
from tj_skeleton.simulation.staining import Stain


def simulate_large_cells(layout=None, **stain):
    return simulate_field(
        7, shape=(1500, 1500), diameter_px=200, layout=layout, stain=Stain(**stain), photons=60
    )


@pytest.fixture(scope="module")
def control_image():
    return simulate_large_cells(gap_fraction=0.02).image.astype(np.float32)


@pytest.fixture(scope="module")
def control_summary(control_image):
    return compute_summary(control_image)


@pytest.fixture(scope="module")
def debris(control_image):
    """The area fraction of nine opaque discs over the control, and the summary with them."""
    y, x = np.ogrid[:1500, :1500]
    is_covered = np.hypot(y % 500 - 250, x % 500 - 250) < 60
    return is_covered.mean(), compute_summary(np.where(is_covered, 500, control_image))


def test_breaks_are_found_at_the_papers_sampling(paper_stack):
    result = tj_skeleton.analyze(paper_stack.image, pixel_size_um=paper_stack.pixel_size_um)
    midpoints = result.breaks[["y_px", "x_px"]].to_numpy()
    assert match_points(midpoints, paper_stack.breaks.midpoints, 22).f1 >= 0.93
    assert result.summary["ungraded_fraction"] <= 0.03
    assert result.summary["shortest_detectable_break_um"] < 1.5


@pytest.mark.parametrize(
    ("gap_fraction", "tolerance"), [(0, 0.005), (0.1, 0.01), (0.3, 0.02), (0.5, 0.03)]
)
def test_break_fraction_equals_the_gap_fraction(gap_fraction, tolerance):
    field = simulate_large_cells(gap_fraction=gap_fraction)
    actual = compute_summary(field.image)["break_fraction"]
    assert actual == pytest.approx(field.break_fraction, abs=tolerance)


def defocus_quadrant(image):
    image[:750, :750] = blur_image(image, 18)[:750, :750]
    return image


@pytest.mark.parametrize(
    ("degrade", "ungraded_fraction", "tolerance"),
    [
        (lambda image: np.random.default_rng(0).binomial(image.astype(int), 0.5), 0, 0.03),
        (lambda image: image * np.linspace(0.25, 1, 1500), 0, 0.03),
        (lambda image: image + np.random.default_rng(0).normal(0, np.sqrt(3 * image)), 0, 0.03),
        (defocus_quadrant, 0.25, 0.06),
    ],
    ids=["half the photons", "shading", "twice the noise", "one quadrant defocused"],
)
def test_imaging_artifacts_are_not_breaks(
    control_image, control_summary, degrade, ungraded_fraction, tolerance
):
    summary = compute_summary(degrade(control_image.copy()))
    assert summary["break_fraction"] == pytest.approx(control_summary["break_fraction"], abs=0.01)
    assert summary["ungraded_fraction"] == pytest.approx(ungraded_fraction, abs=tolerance)


@pytest.mark.parametrize("haze_fraction", [0.6, 0])
@pytest.mark.parametrize("projection", ["surface", "max"])
def test_monolayer_outside_the_stack_is_ungraded(haze_fraction, projection):
    stack = simulate_stack(
        8,
        shape=(1000, 1400),
        diameter_px=160,
        slices=8,
        tilt=8,
        haze_fraction=haze_fraction,
        relief=0.5,
        stain=Stain(),
    )
    summary = compute_summary(stack.image, projection=projection)
    assert summary["ungraded_fraction"] > 0.15
    assert summary["break_fraction"] < 0.005 and summary["cell_free_fraction"] < 0.03


def test_granule_in_a_gap_does_not_split_the_break():
    field = simulate_large_cells(gap_fraction=0.05, gap_lengths=(0.18, 0.28))
    image, (y, x) = field.image.astype(np.float32), np.ogrid[:1500, :1500]
    for row, column in field.breaks.midpoints:
        image += 50 * np.exp(-((y - row) ** 2) / 8) * np.exp(-((x - column) ** 2) / 8)
    summary = compute_summary(image)
    assert summary["break_count"] == pytest.approx(len(field.breaks), abs=2)
    assert summary["break_fraction"] == pytest.approx(field.break_fraction, abs=0.01)


def test_debris_adds_no_breaks(debris, control_summary):
    _, summary = debris
    assert summary["break_fraction"] == pytest.approx(control_summary["break_fraction"], abs=0.005)
    assert summary["ungraded_fraction"] > 0.003 > control_summary["ungraded_fraction"]


def test_ungraded_fraction_equals_the_area_under_debris(debris):
    covered_fraction, summary = debris
    assert summary["ungraded_fraction"] == pytest.approx(covered_fraction, abs=0.015)


def test_unstained_edges_count_as_loss():
    field = simulate_large_cells(lost_edge_fraction=0.2)
    actual = compute_summary(field.image)["border_loss"]
    assert actual == pytest.approx(field.break_fraction, abs=0.02)


@NEEDS_NEW_MODEL
def test_cell_free_fraction_equals_the_area_of_lost_cells():
    """A tear of four cells, with a stained rim and as bright as cytoplasm, reads as one cell."""
    field = simulate_large_cells(MosaicParameters(cell_free_fraction=0.25, cell_free_size=3))
    actual = compute_summary(field.image)["cell_free_fraction"]
    assert actual == pytest.approx(field.cell_free_mask.mean(), abs=0.03)


def test_diffuse_stain_lowers_border_to_cytoplasm(control_summary):
    summary = compute_summary(simulate_large_cells(border_level=0.4, cytoplasm=0.3).image)
    assert summary["border_to_cytoplasm"] < 0.5 * control_summary["border_to_cytoplasm"]


def test_saturation_is_measured_on_non_square_pixels(field, tmp_path):
    image = field.image.clip(max=int(np.percentile(field.image, 93)))
    square, non_square = (
        compute_summary(write_hyperstack(tmp_path / "a.tif", image, "YX", pixel_size_um))
        for pixel_size_um in (0.5, (0.6, 0.5))
    )
    assert square["saturated_fraction"] > 0.3
    assert non_square["saturated_fraction"] == pytest.approx(square["saturated_fraction"], abs=0.03)


def test_saturation_gives_a_warning(control_image, control_summary):
    result = tj_skeleton.analyze(control_image.clip(max=55))
    assert result.summary["saturated_fraction"] > 0.3
    assert control_summary["saturated_fraction"] < 0.001
    assert any("saturated" in notice for notice in result.notices)
