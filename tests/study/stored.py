"""Results directories with specified values, built from copies of one saved result."""

import csv
import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from playwright.sync_api import Playwright

from tj_skeleton.measures.columns import HEADLINE_MEASURES
from tj_skeleton.results.run_metadata import RATIOS_KEY
from tj_skeleton.study.design.loading import load_study
from tj_skeleton.study.design.model import ReportOptions
from tj_skeleton.study.report import plots, writer
from tj_skeleton.study.report.content import build_report_content

PRIMARY_METRIC = HEADLINE_MEASURES[0]


def store_result(
    saved_result, results_directory, name, value=0.1, *, path=None, field="", **summary
):
    """Copy `saved_result` as `name`, with `value` as its primary metric, and create an empty input file."""
    result_directory = shutil.copytree(
        saved_result,
        results_directory / name,
        ignore=shutil.ignore_patterns("*.zip", "skeleton.tif"),
    )
    run = json.loads((result_directory / "run.json").read_text())
    input_path = results_directory.parent / "in" / (path or f"{name}.tif")
    input_path.parent.mkdir(parents=True, exist_ok=True)
    input_path.touch()
    run["source"] |= {"path": str(input_path), "field": field, "sha256": name}
    loss = summary.get(PRIMARY_METRIC, value)
    defaults = {"quality": "good", "quality_reason": "", "detection_limit": 0.0}
    defaults |= {"border_loss_low": 0.8 * loss, "border_loss_high": 1.5 * loss}
    for stem, metric_value in (defaults | {PRIMARY_METRIC: value} | summary).items():
        run["summary"][stem] = metric_value
        if stem in run[RATIOS_KEY]:
            run[RATIOS_KEY][stem] = [1000 * metric_value, 1000]
    (result_directory / "run.json").write_text(json.dumps(run))
    return result_directory


def write_sample_sheet(path, rows, **options):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **options).writerows(rows)
    return path


def store_study(saved_result, results_directory, header, rows):
    """Store one result per row, whose last item is its primary metric. Return the sample sheet's path."""
    results_directory.mkdir(exist_ok=True)
    for index, (*_, value) in enumerate(rows):
        store_result(saved_result, results_directory, f"scan{index}", value)
    sheet_rows = [[f"scan{index}", *row[:-1]] for index, row in enumerate(rows)]
    return write_sample_sheet(
        results_directory / "samples.csv", [["image", *header.split(",")], *sheet_rows]
    )


def analyze_study(results_directory, sheet=None, **options):
    options = ReportOptions(**options)
    return build_report_content(load_study(results_directory, sheet, options), options.scale)


@contextmanager
def limit_dot_plots(*metrics):
    """Render only the dot plots of the primary metric and `metrics`; the others are empty.

    The 45 plots are most of a report's run time. The demo study and test_page.py render them all.
    """

    def render_dot_plot(study, metric):
        is_needed = metric in (study.primary, *metrics)
        return plots.render_dot_plot(study, metric) if is_needed else "<svg></svg>"

    with mock.patch.object(writer, "render_dot_plot", render_dot_plot):
        yield


def launch_browser(playwright: Playwright):
    """Launch the system's Chromium with background networking disabled."""
    path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert path, "Install Chromium, or set CHROMIUM to it."
    flags = "gpu quic background-networking component-update sync"
    arguments = ["--no-first-run", *(f"--disable-{flag}" for flag in flags.split())]
    return playwright.chromium.launch(executable_path=Path(path), args=arguments)
