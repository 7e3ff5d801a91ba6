import shutil

import pandas as pd
import pytest
from matplotlib.figure import Figure

from helpers import run_cli
from study.stored import limit_dot_plots, store_study
from tj_skeleton.study.design.model import ReportOptions
from tj_skeleton.study.design.stored_options import save_report_options
from tj_skeleton.study.formatting import format_p_statement
from tj_skeleton.study.report.figure_plot import load_study_plot


@limit_dot_plots()
def test_plot_repeats_the_statistics_of_the_latest_report(saved_result, tmp_path):
    """The eyes differ consistently and the mice widely, so the p-value depends on --paired."""
    rows = [
        (f"m{mouse}", group, 0.1 * mouse + effect * (1 + 0.1 * mouse))
        for mouse in (1, 2, 3)
        for group, effect in (("sham", 0), ("injured", 0.02))
    ]
    sheet = store_study(saved_result, tmp_path / "out", "animal,group", rows)
    sheet = sheet.rename(sheet.with_name("eyes.csv"))
    run_cli("report", sheet.parent, "--samples", sheet, "--paired", "--control", "sham").assert_ok()
    directory = shutil.move(sheet.parent, tmp_path / "moved")
    statistics = pd.read_csv(directory / "statistics.csv").set_index("metric")
    expected = format_p_statement(statistics.p_adjusted["border_loss"])

    arguments = ["figure", directory / "scan0", directory / "scan1", "-o", tmp_path / "a.svg"]
    run = run_cli(*arguments, "--plot", "border_loss").assert_ok()
    assert f"(n = 3 and 3): paired t-test of logarithms, Holm-adjusted {expected}." in run.stdout
    svg = (tmp_path / "a.svg").read_text("utf-8")
    assert f">{expected}<" in svg and svg.count(">n = 3<") == 2 and "<a " not in svg
    run_cli(*arguments, "--plot", "colour").assert_refused("--plot one of: border_loss")
    (directory / ".tj-skeleton/report-options.json").unlink()
    run_cli(*arguments, "--plot", "border_loss").assert_refused("`tj-skeleton report` again")


def test_each_bracket_spans_the_groups_of_its_comparison(saved_result, tmp_path):
    means = {"control": 0.1, "low": 0.11, "high": 0.5}
    rows = [(f"{g}{i}", g, mean + 0.01 * i) for g, mean in means.items() for i in range(3)]
    store_study(saved_result, tmp_path, "animal,group", rows)
    save_report_options(tmp_path, None, ReportOptions(controls=["control"]))
    plot, axes = load_study_plot([tmp_path / "scan0"], "border_loss"), Figure().subplots()
    plot.draw_plot(axes)
    ticks = {
        label.get_text().split()[0]: label.get_position()[0] for label in axes.get_xticklabels()
    }
    assert {text.get_text(): text.get_position()[0] for text in axes.texts} == {
        format_p_statement(row["p_adjusted"]): pytest.approx(
            (ticks["control"] + ticks[row["group"]]) / 2
        )
        for row in plot.comparisons
    }
    assert len({text.get_position()[1] for text in axes.texts}) == 2
