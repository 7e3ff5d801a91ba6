"""Writing a study's tables, plots and HTML pages into its results directory."""

import math
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from statistics import fmean

from tj_skeleton.io.tables import write_rows
from tj_skeleton.results.manifest import FileContent, write_managed_files
from tj_skeleton.study.design.events import EVENT_COUNTS
from tj_skeleton.study.design.loading import load_runs, load_study
from tj_skeleton.study.design.model import ReportOptions, Row, Sample
from tj_skeleton.study.design.sample_sheet import REGION
from tj_skeleton.study.design.stored_options import save_report_options
from tj_skeleton.study.design.study import Study, pool_quality
from tj_skeleton.study.report.blind import (
    BLIND_KEY_COLUMNS,
    BLIND_KEY_FILENAME,
    assign_blind_numbers,
)
from tj_skeleton.study.report.cells import write_cell_table
from tj_skeleton.study.report.content import ReportContent, build_report_content
from tj_skeleton.study.report.html import render_blind_page, render_report
from tj_skeleton.study.report.plots import (
    TIME_COURSE_SUFFIX,
    render_area_plot,
    render_dot_plot,
    render_time_course,
)
from tj_skeleton.study.report.workbook import Table, write_workbook
from tj_skeleton.study.statistics.comparisons import COMPARISON_COLUMNS
from tj_skeleton.study.statistics.effects import EFFECT_COLUMNS

REPORT_FILENAME = "report.html"
BLIND_PAGE_FILENAME = "blind.html"
# Tables that only some studies have. Those of a previous report are deleted.
_OPTIONAL_TABLES = (
    "animals", "units", "animals_by_region", "units_by_region", "statistics_by_region", "cell_areas",
    "animals_by_time", "units_by_time", "time_courses", "event_rates",
)  # fmt: skip


def write_report(
    results_directory: Path, sheet_path: Path | None, options: ReportOptions
) -> ReportContent:
    """Analyse a study, write its report files, and return their content.

    Parameters
    ----------
    results_directory : Path
        The output directory of `analyze`, which also receives the report files.
    sheet_path : Path or None
        The sample sheet; by default `samples.csv` in `results_directory`.
    options : ReportOptions
        The design columns, the controls, the primary metric and the scale.
    """
    study = load_study(results_directory, sheet_path, options)
    content = build_report_content(study, options.scale)
    tables = _build_tables(content)
    plots = _render_plots(content)
    files: dict[str, FileContent] = {
        **{f"{name}.csv": None for name in _OPTIONAL_TABLES},
        **{f"figures/{path.name}": None for path in results_directory.glob("figures/*.svg")},
        **{f"figures/{name}.svg": svg for name, svg in plots.items()},
        **{f"{name}.csv": partial(write_rows, **table._asdict()) for name, table in tables.items()},
        "cells.csv": partial(write_cell_table, study=study),
        "results.xlsx": partial(
            write_workbook,
            study=study,
            tables=tables | {"images": _build_image_table(study)},
            paragraphs=[
                *content.findings,
                *content.quality_paragraphs,
                *content.warnings,
                *content.notes,
                *content.methods.values(),
            ],
        ),
        REPORT_FILENAME: render_report(content, plots),
    }
    write_managed_files(results_directory, files)
    save_report_options(results_directory, sheet_path, options)
    return content


def write_blind_page(
    results_directory: Path, sheet_path: Path | None, options: ReportOptions
) -> None:
    """Write a page of numbered images in random order, and its key.

    The page has the images in `sheet_path`, or all of `results_directory` if that is None.
    """
    runs = load_runs(results_directory, sheet_path, options)
    all_runs = runs if sheet_path is None else load_runs(results_directory, None, options)
    review = assign_blind_numbers(results_directory, all_runs, runs)
    files: dict[str, FileContent] = {
        BLIND_PAGE_FILENAME: render_blind_page(results_directory, runs, review),
        BLIND_KEY_FILENAME: partial(write_rows, rows=review.key_rows, columns=BLIND_KEY_COLUMNS),
    }
    write_managed_files(results_directory, files)


def _render_plots(content: ReportContent) -> dict[str, str]:
    """Return the SVG documents by filename stem. A long time factor is plotted as time courses."""
    study, courses = content.study, content.time_courses
    overall = study.without_time_factor
    plots = {
        metric: render_dot_plot(overall, metric)
        for metric in study.event_metrics
        if metric == study.primary or any(sample.values[metric] > 0 for sample in overall.samples)
    }
    for metric in (*study.headline_metrics, *study.other_metrics):
        if courses and study.has_long_time_factor:
            plots[metric] = render_time_course(courses, metric)
        elif metric not in plots:
            plots[metric] = render_dot_plot(study, metric)
            if courses and metric in study.headline_metrics:
                plots[metric + TIME_COURSE_SUFFIX] = render_time_course(courses, metric)
    if content.area_distribution.histograms:
        plots["cell_areas"] = render_area_plot(study.summarized, content.area_distribution)
    return plots


def _build_tables(content: ReportContent) -> dict[str, Table]:
    """Return the CSV tables, by filename stem. A design column replaces any other of its name."""
    study, tests = content.study, content.tests
    unit_table_name = "animals" if study.design.unit == "animal" else "units"
    rows = _build_sample_rows(study, study.samples)
    time_columns = ["time_s"] if any(row["time_s"] > 0 for row in rows) else []
    quality_columns = list(pool_quality(study.images[:1]))
    columns = [*study.design.columns, *time_columns, "image_count", *study.metrics]
    columns += quality_columns
    tables = {
        unit_table_name: Table(columns, rows),
        "statistics": Table(COMPARISON_COLUMNS, tests.comparisons),
        "effects": Table(EFFECT_COLUMNS, tests.effects),
    }
    if content.by_region:
        sample_rows, comparison_rows = [], []
        for region, (samples, region_tests) in content.by_region.items():
            sample_rows += [row | {REGION: region} for row in _build_sample_rows(study, samples)]
            comparison_rows += [row | {REGION: region} for row in region_tests.comparisons]
        tables[f"{unit_table_name}_by_region"] = Table([REGION, *columns], sample_rows)
        tables["statistics_by_region"] = Table([REGION, *COMPARISON_COLUMNS], comparison_rows)
    if area_rows := list(content.area_distribution.generate_rows(study.summarized.design)):
        tables["cell_areas"] = Table(list(area_rows[0]), area_rows)
    overall = study.without_time_factor
    if courses := content.time_courses:
        metrics = [metric for metric in study.metrics if metric not in study.event_metrics]
        mean_rows = list(courses.generate_mean_rows(metrics))
        tables["time_courses"] = Table(list(mean_rows[0]), mean_rows)
        tables[f"{unit_table_name}_by_time"] = Table(
            [*overall.design.columns, courses.column, "image_count", *metrics, *quality_columns],
            [
                row | {courses.column: time}
                for time, samples in courses.samples_by_time.items()
                for row in _build_sample_rows(overall, samples)
            ],
        )
    if study.event_metrics:
        tables["event_rates"] = Table(
            [*overall.design.columns, "image_count", *EVENT_COUNTS.values(), *study.event_metrics],
            _build_sample_rows(overall, overall.samples),
        )
    return {name: Table([*dict.fromkeys(t.columns)], t.rows) for name, t in tables.items()}


def _build_sample_rows(study: Study, samples: Iterable[Sample]) -> list[Row]:
    """Return a row per sample. `time_s` is the mean of its images', if they are of one time point."""
    images, rows = {image.name: image for image in study.images}, []
    for sample in samples:
        members = [images[name] for name in sample.image_names]
        is_one_time = len({image.time_point for image in members}) == 1
        rows.append(
            {**sample.values, "image_count": len(members)}
            | pool_quality(members)
            | {"time_s": fmean(i.summary["time_s"] for i in members) if is_one_time else math.nan}
            | study.design.get_labels(sample.unit, sample.group)
        )
    return rows


def _build_image_table(study: Study) -> Table:
    rows = [
        {**image.summary, REGION: image.region}
        | study.design.get_labels(image.unit, image.group)
        | {"image": image.result_name}
        for image in study.images
    ]
    region_columns = [REGION] if any(image.region for image in study.images) else []
    summary_columns = (name for image in study.images for name in image.summary)
    columns = ["image", *study.design.columns, *region_columns, *summary_columns]
    return Table(list(dict.fromkeys(columns)), rows)
