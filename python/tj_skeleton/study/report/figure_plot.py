"""The report's dot plot as a panel of a manuscript figure, with its n and p-values."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection

from tj_skeleton.errors import InputError
from tj_skeleton.io.spreadsheets import normalize_column_name
from tj_skeleton.output.figure_layout import MM_PER_INCH
from tj_skeleton.study.design.loading import load_study
from tj_skeleton.study.design.model import Group, Row
from tj_skeleton.study.design.stored_options import load_report_options
from tj_skeleton.study.design.study import Study, group_values
from tj_skeleton.study.formatting import (
    format_metric_unit,
    format_p_statement,
    format_plural,
    format_range,
    format_title,
    format_title_with_unit,
    is_fraction,
)
from tj_skeleton.study.report.content import ReportContent, build_report_content
from tj_skeleton.study.report.plots import compute_group_positions, draw_dot_plot
from tj_skeleton.study.report.summary_text import format_comparison_name
from tj_skeleton.study.statistics.hypothesis_tests import select_rows

_SCALE = 0.7  # of text and markers, relative to the report's
_GROUP_WIDTH_MM, _MARGIN_MM, _HEIGHT_MM, _BRACKET_MM = 14, 18, 52, 4
_MAX_WIDTH_MM = 180
_MAX_COMPARISON_COUNT = 16


@dataclass(frozen=True)
class StudyPlot:
    """A `Plot` of one `metric` of a report."""

    content: ReportContent
    metric: str

    @property
    def _study(self) -> Study:
        study = self.content.study
        return study.without_time_factor if self.metric in study.event_metrics else study

    @cached_property
    def comparisons(self) -> list[Row]:
        return select_rows(self.content.tests.comparisons, [self.metric])

    @cached_property
    def _positions(self) -> dict[Group, float]:
        return compute_group_positions(self._study)

    @cached_property
    def _brackets(self) -> list[list[tuple[float, float, str]]]:
        """By level from the lowest: the left x, right x and label of each comparison with a result."""
        brackets = []
        for row in self.comparisons:
            if row.get("is_undetected") or not row["note"]:
                left, right = sorted(self._positions[g] for g in self._study.design.get_groups(row))
                label = "no loss detected" if row["note"] else format_p_statement(row["p_adjusted"])
                brackets.append((left, right, label))
        levels: list[list[tuple[float, float, str]]] = []
        for left, right, label in sorted(brackets, key=lambda b: round(b[1] - b[0], 6)):
            free = (level for level in levels if all(b[1] < left or b[0] > right for b in level))
            if (level := next(free, None)) is None:
                levels.append(level := [])
            level.append((left, right, label))
        return levels

    @property
    def size_mm(self) -> tuple[float, float]:
        width = _MARGIN_MM + _GROUP_WIDTH_MM * (max(self._positions.values()) + 1.2)
        return min(width, _MAX_WIDTH_MM), _HEIGHT_MM + _BRACKET_MM * len(self._brackets)

    def draw_plot(self, axes: Axes) -> None:
        study, figure_size = self._study, np.divide(axes.figure.bbox.size, axes.figure.dpi)
        width_inches = figure_size[0] * (1 - _MARGIN_MM / self.size_mm[0])
        draw_dot_plot(axes, study, self.metric, width_inches / _SCALE)
        for collection in axes.collections:
            collection.set_urls([None])  # they link the report's points to its images
            if isinstance(collection, PathCollection):
                collection.set_sizes(collection.get_sizes() * _SCALE**3)
        for line in axes.lines:
            line.set(linewidth=line.get_linewidth() * _SCALE, markersize=3)
        has_unit = not is_fraction(self.metric) and format_metric_unit(self.metric) != "ratio"
        format_label = format_title_with_unit if has_unit else format_title
        axes.set(title="", xlabel="", ylabel=format_label(self.metric))
        axes.spines[["top", "right"]].set_visible(False)

        values, labels = group_values(study.samples, self.metric), axes.get_xticklabels()
        template = "{} (n = {})" if labels[0].get_rotation() else "{}\nn = {}"
        axes.set_xticklabels(
            template.format(label.get_text(), len(values[group]))
            for label, group in zip(labels, self._positions, strict=True)
        )

        # The y axis keeps its range and ticks, and the brackets go above it.
        low, high = axes.get_ylim()
        height_mm = axes.get_position().height * figure_size[1] * MM_PER_INCH - _MARGIN_MM
        step = _BRACKET_MM * (high - low) / (height_mm - _BRACKET_MM * len(self._brackets))
        axes.set_yticks([y for y in axes.get_yticks() if low <= y <= high])
        axes.spines["left"].set_bounds(low, high)
        axes.set_ylim(low, high + step * (len(self._brackets) + 0.5))
        for index, level in enumerate(self._brackets):
            y, tick_y = high + step * (index + 0.5), high + step * (index + 0.3)
            for left, right, label in level:
                axes.plot([left, left, right, right], [tick_y, y, y, tick_y], "k", lw=0.6)
                axes.text((left + right) / 2, y + 0.2 * step, label, ha="center", size=6)

    def describe_statistics(self) -> Iterator[str]:
        """Yield sentences for the figure's legend."""
        study = self._study
        yield (
            f"Large points are {format_plural(study.design.unit)}, which n counts, and any small "
            "points are images. Bars show the mean and its 95% confidence interval."
        )
        if study.unreliable_results:
            yield "An open point is, or includes, an unreliable image."
        if self.metric == "border_loss" and (limits := study.detection_limits.values()):
            yield f"Dashed lines mark the detection limit ({format_range(limits)})."
        for row in self.comparisons:
            scale = " of logarithms" if row["scale"] == "log" else ""
            test = re.sub(r"\bt\b", f"t-test{scale}", row["test"])
            outcome = f"{test}, Holm-adjusted {format_p_statement(row['p_adjusted'])}."
            yield (
                f"{format_comparison_name(study.design, row)} (n = {row['n_group']} and "
                f"{row['n_control']}): {row['note'] or outcome}"
            )
        if self.comparisons and self.metric != study.primary:
            yield f"This measure is exploratory: the study's primary measure is {study.primary}."
        yield self.content.quality
        if self.metric == study.primary and self.content.sensitivity:
            yield self.content.sensitivity
        yield from study.exclusions


def load_study_plot(directories: Sequence[Path], measure: str) -> StudyPlot:
    """Analyse the study that contains the result `directories`, with its latest report's options."""
    parents = {directory.resolve().parent for directory in directories}
    if len(parents) > 1:
        raise InputError("--plot shows one study. Give results that are in one directory.")
    sheet_path, options = load_report_options(results_directory := parents.pop())
    try:
        study = load_study(results_directory, sheet_path, options)
    except InputError as error:  # its remedy names the options of `report`
        raise InputError(f"Run `tj-skeleton report` before --plot. It reports: {error}") from error
    metric = normalize_column_name(measure)
    metrics = dict.fromkeys([*study.headline_metrics, *study.other_metrics, *study.event_metrics])
    if metric not in metrics:
        raise InputError(
            f"The study has no measure {measure!r}. Give --plot one of: {', '.join(metrics)}."
        )
    plot = StudyPlot(build_report_content(study, options.scale), metric)
    if (count := len(plot.comparisons)) > _MAX_COMPARISON_COUNT:
        raise InputError(
            f"The study has {count} comparisons, and --plot shows up to {_MAX_COMPARISON_COUNT}. "
            "Use a plot from the report's figures directory."
        )
    return plot
