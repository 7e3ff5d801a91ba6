"""Level order, missing values, worksheets and constant frames, from the sample sheet to the study."""

import numpy as np
import openpyxl
import pytest
import tifffile

from helpers import run_cli
from study.stored import store_result, store_study, write_sample_sheet
from tj_skeleton import InputError
from tj_skeleton.study.design.level_parsing import AmbiguousOrderError, sort_levels
from tj_skeleton.study.design.loading import load_study
from tj_skeleton.study.design.model import ReportOptions
from tj_skeleton.study.report.content import build_report_content


def load_default_study(results_directory, sheet=None, **options):
    return load_study(results_directory, sheet, ReportOptions(**options))


def store_series(saved_result, results_directory, levels):
    """Store three animals per level of `age`, whose loss rises with the level's index."""
    rows = [
        (f"m{index}-{n}", level, 0.1 + index / 10 + n / 100)
        for index, level in enumerate(levels)
        for n in range(3)
    ]
    store_study(saved_result, results_directory, "animal,age", rows[::-1])


@pytest.mark.parametrize(
    "series",
    [
        "10-9 M|10-8 M|10-7 M",
        "vehicle|10-12M|10-11M|3x10-11 M",
        "0|10⁻⁹ M|10⁻⁸ M|1 µM",
        "10^-6|2 x 10^-6|10^-5",
        "10|500|10³",
        "10\N{EN DASH}9 mol/L|10\N{EN DASH}8 mol/L",
        "\N{MINUS SIGN}2 h|\N{MINUS SIGN}1 h|0 h|1 h",
        "0-500 um|500-1000 um|1000-1500 um",
        "day 0|1 week|2 weeks",
        "baseline|2 h|1 day",
        "EtOH|500 nM|2 µM",
        "E14.5|E16|E19",
    ],
)
def test_unambiguous_series_is_sorted(series):
    levels = series.split("|")
    assert sort_levels(levels[::-1], levels[0]) == (levels, True)


@pytest.mark.parametrize(
    "series",
    [
        "E16|E19|P0",
        "E16|E19|0",
        "16 dpc|19 dpc|0 dpp",
        "adult|P7|P14",
        "positive control|1 nM|10 nM",
        "10-9 g|10-8 g|10-7 g",
        "10-12 M|1 nM|1 µM",
        "10-12 g|10-11 g|10-13 g",
    ],
)
def test_ambiguous_series_is_rejected(series):
    levels = series.split("|")
    with pytest.raises(AmbiguousOrderError):
        sort_levels(levels, levels[0])


@pytest.mark.parametrize(
    ("levels", "orders"),
    [
        (("10-9 M", "10-8 M", "10-7 M"), []),
        (("E16", "E19", "P0"), ["e16, E19,P0"]),
        (("low", "0,5 mM", "high"), ["low;0,5 mM;high"]),
        (("3", "2", "1"), ["3,2,1"]),
    ],
)
def test_trend_follows_level_order(saved_result, tmp_path, levels, orders):
    store_series(saved_result, tmp_path / "out", levels)
    study = load_default_study(tmp_path / "out", factors=["age"], orders=orders)
    (factor,) = study.design.factors
    assert (factor.levels, factor.control) == (levels, levels[0])
    effects = build_report_content(study, "auto").tests.effects
    (trend,) = (e for e in effects if (e["metric"], e["term"]) == (study.primary, "age (trend)"))
    assert trend["direction"] == "rising" and trend["p_value"] < 0.001


def test_ambiguous_order_requires_order_option(saved_result, tmp_path):
    store_series(saved_result, tmp_path / "out", ("E16", "E19", "P0"))
    command = ("report", tmp_path / "out", "--factor", "age", "--control", "E16")
    run_cli(*command).assert_refused("age is ambiguous", "P0 may come before or after", "--order")
    for order in ("E16,E19", "E16,E19,P0,P7", "E16,E19,P0,E16"):
        run_cli(*command, "--order", order).assert_refused("each level of one factor once")


def test_unordered_series_gets_note(saved_result, tmp_path):
    store_series(saved_result, tmp_path / "out", ("E16", "P7", "adult"))
    study = load_default_study(tmp_path / "out", factors=["age"], controls=["E16"])
    assert not study.design.factors[0].is_ordered and "give --order" in study.notes[0]


def test_placeholder_is_not_an_identifier(saved_result, tmp_path):
    store_result(saved_result, tmp_path / "out", "a")

    def load_row(*cells):
        rows = [["image", "animal", "group", "region"], ["a", *cells]]
        write_sample_sheet(tmp_path / "out/samples.csv", rows)
        return load_default_study(tmp_path / "out").images[0]

    for placeholder in ("NA", "Na", "N.A.", "<NA>", "-", "?", "None", "NULL", "unknown", "n.d."):
        with pytest.raises(InputError, match="line 2: a has no animal"):
            load_row(placeholder, "wt")
    with pytest.raises(InputError, match="no group, as NA marks a missing value"):
        load_row("m1", "NA")
    for level in ("none", "null", "-", "Na"):
        image = load_row("NA1", level, "NA")
        assert (image.unit.name, image.group, image.region) == ("NA1", (level,), "")


def test_worksheet_is_selected_by_columns_or_option(saved_result, tmp_path):
    store_result(saved_result, tmp_path / "out", "a")
    workbook, path = openpyxl.Workbook(), tmp_path / "samples.xlsx"

    def add_worksheet(name, *rows):
        worksheet = workbook.create_sheet(name)
        for row in rows:
            worksheet.append(row)
        workbook.save(path)

    add_worksheet("imaging", ["image", "exposure"], ["a", 5])
    add_worksheet("draft", ["image", "well", "group"], ["a", "A1", "wt"])
    assert load_default_study(tmp_path / "out", path).groups == [("wt",)]
    add_worksheet("final", ["image", "well", "group"], ["a", "A1", "ko"])
    command = ("report", tmp_path / "out", "--samples", path)
    run_cli(*command).assert_refused("--worksheet one of: draft, final")
    run_cli(*command, "--worksheet", "old").assert_refused("no visible worksheet 'old'")
    assert load_default_study(tmp_path / "out", path, worksheet="final").groups == [("ko",)]


@pytest.mark.parametrize(("maximum", "expected_loss"), [(7, 0.1), (9, 0.55)])
def test_stored_result_of_constant_frame_is_excluded(
    saved_result, tmp_path, maximum, expected_loss
):
    store_result(saved_result, tmp_path / "out", "intact", 0.1)
    blank_directory = store_result(saved_result, tmp_path / "out", "blank", 1, coverage=0)
    pixels = np.random.default_rng(0).integers(7, maximum, (40, 40), np.uint8, endpoint=True)
    tifffile.imwrite(blank_directory / "overlay.tif", pixels)
    rows = [["image", "animal", "group"], ["intact", "m1", "wt"], ["blank", "m1", "wt"]]
    write_sample_sheet(tmp_path / "out/samples.csv", rows)
    study = load_default_study(tmp_path / "out")
    assert study.samples[0].values["border_loss"] == pytest.approx(expected_loss)
    assert ["failed acquisition" in text for text in study.exclusions] == [True] * (maximum == 7)
