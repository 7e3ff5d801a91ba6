"""Quality ratings, intervals and detection limits in a study's findings, tables and pages."""

import json
import math
import re

import pandas as pd
import pytest
from matplotlib.figure import Figure

from helpers import run_cli
from study.stored import analyze_study, limit_dot_plots, store_result, write_sample_sheet
from tj_skeleton import InputError
from tj_skeleton.cli.analysis import _print_quality, _print_summaries
from tj_skeleton.results.run_metadata import RATIOS_KEY
from tj_skeleton.study.design.study import INTERVAL_COLUMNS, pool_quality
from tj_skeleton.study.report.figure_plot import StudyPlot
from tj_skeleton.study.statistics.hypothesis_tests import select_rows

UNRELIABLE = {"quality": "unreliable", "quality_reason": "<i>noisy"}
CHECK = {"quality": "check", "quality_reason": "few cells"}
INTACT, TRACE = [0, 0, 0, 0], [0.0003, 0.0004, 0.0003, 0.0005]
LOW, HIGH = [0.1, 0.11, 0.12, 0.105], [0.2, 0.21, 0.22, 0.205]


@pytest.fixture
def store_groups(saved_result, tmp_path):
    """Return a function that stores an image per value, named as "wt0", with `overrides` by name."""

    def store(values_by_group, **overrides):
        rows = [["image", "animal", "group"]]
        for group, values in values_by_group.items():
            for index, value in enumerate(values):
                name = f"{group}{index}"
                summary = {"detection_limit": 0.02, "break_fraction": value}
                store_result(
                    saved_result, tmp_path / "out", name, value, **summary | overrides.get(name, {})
                )
                rows.append([name, name, group])
        return write_sample_sheet(tmp_path / "out/samples.csv", rows).parent

    return store


def update_metadata(path, update):
    metadata = json.loads(path.read_text())
    update(metadata)
    path.write_text(json.dumps(metadata))


def get_comparisons(content):
    return select_rows(content.tests.comparisons, ["border_loss"])


def test_groups_below_detection_limit_have_no_p_value(store_groups):
    content = analyze_study(store_groups({"wt": TRACE, "ko": INTACT}), controls=["wt"])
    (finding,) = content.findings
    assert finding.startswith("No border loss was detected") and "limit of 0.020." in finding
    for row in select_rows(
        content.tests.comparisons + content.tests.effects,
        ["border_loss", "break_fraction", "breaks_per_mm"],
    ):
        assert math.isnan(row["p_value"]) and "detection limit (0.020)" in row["note"]
    assert "was not tested" in content.methods["Statistics"] and not content.warnings
    assert "was 0.020." in content.methods["Quality control"]
    plot, axes = StudyPlot(content, "border_loss"), Figure().subplots()
    plot.draw_plot(axes)
    assert [text.get_text() for text in axes.texts] == ["no loss detected"]
    assert [line.get_ydata()[0] for line in axes.lines if line.is_dashed()] == [0.02, 0.02]
    assert not re.search(r"\bp [=<]", " ".join(plot.describe_statistics()))


def test_undetected_comparison_still_counts_in_holm_adjustment(store_groups):
    directory = store_groups({"wt": INTACT, "het": TRACE, "ko": LOW})
    content = analyze_study(directory, controls=["wt"])
    undetected, detected = get_comparisons(content)
    assert math.isnan(undetected["p_adjusted"]) and undetected["difference"] > 0
    assert detected["p_adjusted"] == pytest.approx(2 * detected["p_value"], abs=0)
    assert "higher in ko" in content.findings[0] and "detection limit" in content.findings[1]
    assert "correction for 2 comparisons" in content.methods["Statistics"]


def test_one_high_limit_does_not_conceal_loss(store_groups):
    directory = store_groups({"wt": INTACT, "ko": LOW}, ko0={"detection_limit": 0.9})
    assert "higher in ko" in analyze_study(directory, controls=["wt"]).findings[0]


def test_image_above_its_limit_is_named_when_group_is_below(store_groups):
    (finding,) = analyze_study(store_groups({"wt": [0, 0, 0.05]})).findings
    assert finding.startswith("No border loss was detected") and finding.endswith(" wt2.")


@pytest.mark.parametrize(
    ("ko_values", "unreliable_names", "pattern"),
    [
        (HIGH, "ko3", r"is the same \(difference 0.101; .*n = 3 and 4\)\. .* ko3 \(ko\)\.$"),
        ([*HIGH[:3], 0], "ko3", "changes: ko versus wt showed a significant increase"),
        (HIGH, "ko2 ko3", r"cannot be confirmed: ko versus wt could not be tested \(n = 2 and 4\)"),
        (HIGH[:3], "ko0 ko1 ko2", r"cannot be confirmed: .* No image remains for ko\.$"),
        (HIGH, "wt0 wt1 wt2 wt3", r"cannot be confirmed: .* No image remains for wt\.$"),
        (HIGH[:2], "ko1", r"image: Border loss was 0.109 in wt .* and 0.200 in ko"),
    ],
)
def test_sensitivity_states_outcome_without_unreliable_images(
    store_groups, ko_values, unreliable_names, pattern
):
    overrides = dict.fromkeys(unreliable_names.split(), UNRELIABLE)
    directory = store_groups({"wt": LOW, "ko": ko_values}, **overrides)
    content = analyze_study(directory, controls=["wt"])
    assert re.search(pattern, content.sensitivity), content.sensitivity
    assert [(r["n_group"], r["n_control"]) for r in get_comparisons(content)] == [
        (len(ko_values), 4)
    ]


def test_exclusion_is_reported_and_keeps_tests_of_remaining_groups(store_groups):
    groups = {"wt": LOW, "a": HIGH, "b": HIGH, "c": LOW[:1]}
    directory = store_groups(groups, a3=UNRELIABLE, b0=CHECK, c0=UNRELIABLE)
    content = analyze_study(directory, controls=["wt"], exclude_unreliable=True)
    assert [(r["group"], r["n_group"]) for r in get_comparisons(content)] == [("a", 3), ("b", 4)]
    assert select_rows(content.tests.effects, ["border_loss"])[0]["p_value"] < 0.001
    assert "(1 of 4 in a; 1 of 1 in c): a3 and c0." in content.methods["Exclusions"]
    assert "Excluded as unreliable: a3 and c0." in content.quality and not content.sensitivity
    assert "differ in image quality (wt: 4 good; c: 1 unreliable)" in content.warnings[0]


def test_sensitivity_counts_tests_that_cannot_be_repeated(store_groups):
    groups = {"wt": LOW, "a": HIGH[:3], "b": HIGH[:3], "c": HIGH}
    content = analyze_study(store_groups(groups, a0=UNRELIABLE, b0=UNRELIABLE), controls=["wt"])
    assert "cannot be confirmed: 2 of the 3 tests could not be repeated." in content.sensitivity


def test_study_without_reliable_images_has_no_conclusion(store_groups):
    directory = store_groups({"wt": [0.1]}, wt0=UNRELIABLE)
    assert analyze_study(directory).sensitivity.startswith("Every image is unreliable")
    with pytest.raises(InputError, match="Omit --exclude-unreliable"):
        analyze_study(directory, exclude_unreliable=True)


@pytest.mark.parametrize(
    ("overrides", "expects_warning"),
    [
        ({"ko0": CHECK}, False),
        ({"ko0": CHECK, "ko1": CHECK}, True),
        ({"ko0": UNRELIABLE}, True),
        ({"ko0": UNRELIABLE, "wt0": UNRELIABLE}, False),
    ],
)
def test_unequal_quality_gets_warning(store_groups, overrides, expects_warning):
    content = analyze_study(store_groups({"wt": LOW, "ko": HIGH}, **overrides), controls=["wt"])
    assert ["in image quality" in text for text in content.warnings] == [True] * expects_warning


def test_results_without_quality_columns_are_tested_as_before(store_groups):
    directory = store_groups({"wt": TRACE, "ko": INTACT})
    columns = ("quality", "quality_reason", "detection_limit", *INTERVAL_COLUMNS)
    for path in directory.glob("ko*/run.json"):
        update_metadata(path, lambda run: [run["summary"].pop(column) for column in columns])
    content = analyze_study(directory, controls=["wt"], exclude_unreliable=True)
    assert "lower in ko" in content.findings[0] and "within 0.01" in content.warnings[0]
    assert "4 good and 4 not rated" in content.quality
    assert math.isnan(pool_quality(content.study.images)["border_loss_low"])


def test_pooled_interval_has_weights_of_border_loss(store_groups):
    directory = store_groups({"wt": [0.1, 0.5]}, wt1=CHECK)
    weights = {"border_loss": [300, 3000]}
    update_metadata(directory / "wt0/run.json", lambda run: run[RATIOS_KEY].update(weights))
    images = analyze_study(directory).study.images
    row = pool_quality(images)
    assert [row[c] for c in INTERVAL_COLUMNS] == pytest.approx([0.8 * 0.2, 1.5 * 0.2])
    assert row["quality"] == "check"


@limit_dot_plots()
def test_report_shows_ratings_and_blind_page_does_not(store_groups):
    directory = store_groups({"wt": LOW[:2], "ko": HIGH[:2]}, wt1=CHECK, ko1=UNRELIABLE)
    command = run_cli("report", directory, "--control", "wt").assert_ok()
    assert "Unreliable, but included: ko1." in command.stdout
    gallery = (directory / "report.html").read_text("utf-8").partition("unreliable first")[2]
    assert re.findall(r"<figcaption><b>(\w+)", gallery) == ["ko1", "wt1", "wt0", "ko0"]
    assert "Unreliable: &lt;i&gt;noisy" in gallery and "90% interval 0.168 to 0.315" in gallery
    workbook = pd.read_excel(directory / "results.xlsx", ["animals", "images"])
    for table in workbook.values():
        assert table["quality"].tolist() == ["good", "check", "good", "unreliable"]
        assert table["border_loss_high"].tolist() == pytest.approx(1.5 * table["border_loss"])

    run_cli("report", directory, "--blind").assert_ok()
    expected = (directory / "blind.html").read_bytes()
    update_metadata(directory / "wt0/run.json", lambda run: run["summary"].update(UNRELIABLE))
    run_cli("report", directory, "--blind", "--exclude-unreliable").assert_ok()
    assert (directory / "blind.html").read_bytes() == expected


def test_terminal_shows_interval_rating_and_reason(capsys):
    rated = {"border_loss": 0.2, "border_loss_low": 0.15, "border_loss_high": 0.3}
    rows = [{"image": "a", **rated, **CHECK}, {"image": "b", **UNRELIABLE}, {"image": "old"}]
    _print_summaries(rows)
    _print_quality(rows)
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split()[:5] == ["a", "check", "-", "0.200", "0.150-0.300"]
    assert lines[4:] == [
        "Image quality: 1 not rated, 1 to check and 1 unreliable.",
        "Unreliable (<i>noisy): b",
        "To check (few cells): a",
    ]
