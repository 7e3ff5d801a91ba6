from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tj_skeleton
from helpers import read_summary, run_cli, write_hyperstack
from tj_skeleton.geometry.arrays import blur_image
from tj_skeleton.inference.model import load_model
from tj_skeleton.inference.windowed_image import InMemoryImage
from tj_skeleton.measures.columns import get_column_names
from tj_skeleton.measures.measure import measure_network
from tj_skeleton.measures.pooling import pool_measures
from tj_skeleton.pipeline.prediction import predict_channels, predict_image
from tj_skeleton.pipeline.store import MemoryStore
from tj_skeleton.preprocessing.stack import SecondaryChannel
from tj_skeleton.results.run_metadata import get_stored_ratios, read_all_run_metadata
from tj_skeleton.simulation.channels import simulate_protein
from tj_skeleton.simulation.staining import Stain


@pytest.fixture
def measure_secondary(field, field_result):
    traced = field.image.astype(np.float32)
    model, diameter_px = load_model(), field_result.cell_diameter_px

    def measure_image(image, missing_mask=None):
        image = image.astype(np.float32)
        channel = SecondaryChannel(2, "", image, image, missing_mask, np.zeros(image.shape, bool))
        prediction = predict_image(
            MemoryStore(), model, InMemoryImage(traced), diameter_px, is_estimated=False
        )
        prediction = predict_channels(prediction, model, [InMemoryImage(image, missing_mask)])
        channel = replace(channel, stain=next(prediction.read_channel_stains(prediction.blocks[0])))
        summary = measure_network(
            field_result.grading, traced, traced < 0, None, secondary_channels=[channel]
        ).summary
        return {stem[4:]: value for stem, value in summary.items() if stem.startswith("ch2_")}

    return measure_image


def test_loss_is_localised_in_every_table(three_channel_result):
    summary = three_channel_result.summary
    assert summary["ch2_border_loss"] == pytest.approx(0.5, abs=0.04)
    assert summary["ch2_coverage"] == pytest.approx(0.5, abs=0.04)
    assert (summary["ch2_shift_y_px"], summary["ch2_shift_x_px"]) == pytest.approx(
        (-0.5, 1), abs=0.2
    )
    for table in (
        three_channel_result.cells,
        three_channel_result.edges,
        three_channel_result.junctions,
    ):
        left, right = table[table.x_px < 200], table[table.x_px > 250]
        assert left.ch2_border_loss.mean() > 0.95 and right.ch2_border_loss.mean() < 0.05
        assert abs(left.ch2_intensity.mean()) < 0.1 * right.ch2_intensity.mean()
        assert left.ch2_border_to_cytoplasm.median() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("lost_fraction", [0, 0.5, 1])
@pytest.mark.parametrize(("photons", "sigma"), [(6, 0.03), (80, 0.06)], ids=["noisy", "wide"])
def test_border_loss_matches_the_simulation(
    field, measure_secondary, lost_fraction, photons, sigma
):
    stain = Stain(border_sigma=sigma, cytoplasm=0.3, lost_edge_fraction=lost_fraction)
    protein = simulate_protein(3, field.mosaic, stain, photons=photons, shift_px=(0.6, 0))
    assert measure_secondary(protein.image)["border_loss"] == pytest.approx(
        protein.break_fraction, abs=0.08
    )


def test_stain_at_5_percent_is_lost_and_at_60_percent_is_not(field, measure_secondary):
    left = field.mosaic.paths.points[:, 1] < 224
    for level, expected in ((0.05, 0.5), (0.6, 0)):
        levels = np.where(left, level, 1)
        protein = simulate_protein(4, field.mosaic, Stain(border_sigma=0.03), levels=levels)
        assert measure_secondary(protein.image)["border_loss"] == pytest.approx(expected, abs=0.05)


def test_few_bright_cells_do_not_make_the_others_unstained(field, measure_secondary):
    cells = field.mosaic.regions
    is_bright = np.isin(cells, cells[100:300:80, 100:350:80])
    is_bright = blur_image(is_bright.astype(np.float32), 2) > 0.1
    assert measure_secondary(field.image * (1 + 5.0 * is_bright))["border_loss"] < 0.01


def test_absent_protein_has_complete_loss(measure_secondary, noise):
    images = (noise, 0 * noise, 0 * noise + 7, blur_image(noise.astype(np.float32), 3))
    assert [measure_secondary(image)["border_loss"] for image in images] == pytest.approx(
        [1] * 4, abs=0.03
    )
    assert measure_secondary(noise > 45)["border_loss"] > 0.9  # single photons on a zero background


def test_blotches_as_wide_as_borders_are_not_stain(measure_secondary, noise):
    for sigma_px in (3.5, 4, 5):
        assert (
            measure_secondary(blur_image(noise.astype(np.float32), sigma_px))["border_loss"] > 0.9
        )


def test_missing_pixels_are_not_counted_as_loss(field, measure_secondary):
    missing = np.indices(field.image.shape)[1] < 200
    assert measure_secondary(field.image * ~missing, missing)["border_loss"] < 0.03


def test_gain_and_offset_change_only_the_intensities(field, field_result, measure_secondary):
    @settings(max_examples=6)
    @given(st.floats(0.01, 100), st.floats(0, 50))
    def check_invariance(gain, offset):
        summary = measure_secondary(gain * (field.image + 100 * offset))
        assert summary["border_loss"] < 0.02
        assert (summary["ratio"] / gain, summary["correlation"]) == pytest.approx((1, 1), abs=0.01)

    check_invariance()
    identical = measure_secondary(field.image)
    for name in ("border_to_cytoplasm", "tricellular_enrichment"):
        assert identical[name] == pytest.approx(field_result.summary[name], rel=0.1)


def test_secondary_channel_is_projected_on_the_traced_surface(stack):
    """Channel 3 has borders only far from the surface, which a maximum projection would show."""
    first = np.pad(stack.image, ((0, 4), (0, 0), (0, 0)), constant_values=100)
    off_surface = np.random.default_rng(0).poisson(100, first.shape).astype(first.dtype)
    off_surface[-1] = stack.image.max(axis=0)
    image = np.stack([first, first // 2, off_surface], axis=1)
    summary = tj_skeleton.analyze(image, axes="ZCYX", measure_channel="3, 2").summary
    assert summary["ch2_ratio"] == pytest.approx(0.5, abs=0.01)
    assert summary["ch2_border_loss"] < 0.1 and summary["ch3_border_loss"] > 0.97


def test_secondary_loss_is_undefined_without_traced_borders(field, noise):
    image = np.array([noise, field.image])
    result = tj_skeleton.analyze(image, axes="CYX", measure_channel=2)
    assert np.isnan(result.summary["ch2_border_loss"])
    assert any("trace that one" in notice for notice in result.notices)


def test_optional_columns_require_their_option(field_result, three_channel_result):
    assert list(field_result.summary) == get_column_names("summary")
    assert list(field_result.cells) == get_column_names("cells") and field_result.nuclei.empty
    assert three_channel_result.summary["border_loss"] == field_result.summary["border_loss"]


def test_channel_measures_reach_the_batch_summary_and_report(three_channel_image, tmp_path):
    for index in range(4):
        crop = (
            three_channel_image[:, :160, 288:] if index < 2 else three_channel_image[:, :160, :160]
        )
        write_hyperstack(tmp_path / "in" / f"eye{index}.tif", crop[:, :: (-1) ** index], "CYX")
    output_directory = tmp_path / "out"
    command = [
        "analyze",
        tmp_path / "in",
        "-o",
        output_directory,
        "--workers",
        1,
        "--nuclei-channel",
        3,
    ]
    first = run_cli(*command, "--measure-channel", 2, "--measure-channel", 2).assert_ok()
    assert "ch2_border_loss" in first.stdout and "Channel 2 shows no stain" in first.stderr
    assert read_summary(output_directory).ch2_border_loss.round().tolist() == [0, 0, 1, 1]
    assert "4 unchanged" in run_cli(*command, "--measure-channel", 2).assert_ok().stdout
    pooled = pool_measures(map(get_stored_ratios, read_all_run_metadata(output_directory).values()))
    assert pooled["ch2_border_loss"] == pytest.approx(0.5, abs=0.03)

    sample_sheet = tmp_path / "samples.csv"
    sample_sheet.write_text(
        "image,animal,group\n"
        + "".join(f"eye{index},a{index},g{index // 2}\n" for index in range(4))
    )
    run_cli(
        "report",
        output_directory,
        "--samples",
        sample_sheet,
        "--control",
        "g0",
        "--primary",
        "ch2_border_loss",
    ).assert_ok()
    animals = pd.read_csv(output_directory / "animals.csv")
    assert animals.ch2_border_loss.round().tolist() == [0, 0, 1, 1]
    assert animals.binucleate_fraction.between(0.1, 0.8).all()
    html = (output_directory / "report.html").read_text("utf-8")
    assert "Channel 2 border loss" in html and "Nuclei were counted in channel 3" in html


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"channel": 1, "measure_channel": 4}, "Give --measure-channel one of"),
        ({"channel": 1, "nuclei_channel": "DAPI"}, "Give --nuclei-channel one of"),
        ({"channel": 1, "measure_channel": 1}, "is the one that is traced"),
        ({"measure_channel": 2}, "Choose the junction stain"),
    ],
)
def test_invalid_channel_is_rejected(three_channel_image, options, message):
    with pytest.raises(tj_skeleton.InputError, match=message):
        tj_skeleton.analyze(three_channel_image, axes="CYX", **options)
