"""SVG plots. Each point has a tooltip, and the indices of its images for the HTML viewer."""

import io
import json
import re
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple
from xml.etree import ElementTree

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path

from tj_skeleton.study.design.model import Design, Group, Unit
from tj_skeleton.study.design.study import Study, StudyImage, group_by_field, group_values
from tj_skeleton.study.formatting import (
    compute_range,
    format_level,
    format_metric_unit,
    format_quality_counts,
    format_quantity,
    format_singular,
    format_title,
    format_title_with_unit,
    is_fraction,
)
from tj_skeleton.study.report.cells import AreaDistribution
from tj_skeleton.study.statistics.hypothesis_tests import compute_mean_interval
from tj_skeleton.study.statistics.time_courses import TimeCourses

TIME_COURSE_SUFFIX = "_time_course"
# Grey for the control, then the Okabe-Ito palette.
_PALETTE = ("#555555", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_DETECTION_LIMIT_COLOUR = "#777777"
# Labels are not parsed as TeX, and remain editable text in the SVG.
_RC_PARAMS: Any = {
    "text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "", "font.size": 10,
    "font.sans-serif": ["Arial", "Helvetica", "DejaVu Sans"], "axes.titlesize": 11,
    "axes.titleweight": "bold", "axes.spines.top": False, "axes.spines.right": False,
    "legend.frameon": False, "axes.formatter.useoffset": False,
}  # fmt: skip
_SVG, _XLINK = "http://www.w3.org/2000/svg", "http://www.w3.org/1999/xlink"
_HEIGHT_INCHES, _MAX_WIDTH_INCHES = 2.8, 7.0
_POINTS_PER_INCH, _LINE_HEIGHT_PT = 72, 12
_MAX_LABEL_LINES = 3
_TIME_UNITS = (("h", 3600), ("min", 60), ("s", 1))
_CLUSTER_GAP = 0.6  # adjacent groups within a cluster are 1 apart
_MIN_FRACTION_RANGE = 0.01  # of the y axis, so that noise is not magnified
ElementTree.register_namespace("", _SVG)
ElementTree.register_namespace("xlink", _XLINK)


class _Point(NamedTuple):
    x: float
    y: float
    colour: str
    label: str
    images: Sequence[StudyImage]

    @property
    def is_unreliable(self) -> bool:
        return any(image.is_unreliable for image in self.images)


def render_dot_plot(study: Study, metric: str) -> str:
    """Return the SVG of `draw_dot_plot`."""
    max_x = max(compute_group_positions(study).values())
    width_inches = min(_MAX_WIDTH_INCHES, 0.8 + 0.8 * (max_x + 1))
    with _create_axes(width_inches) as axes:
        return _export_svg(axes, study, draw_dot_plot(axes, study, metric, width_inches), metric)


def draw_dot_plot(axes: Axes, study: Study, metric: str, width_inches: float) -> list[_Point]:
    """Draw a large point per unit, a small one per image or movie, and each group's mean and 95% CI.

    A point with an unreliable image is open. A dashed line marks a detection limit.
    """
    design, images = study.design, {image.name: image for image in study.images}
    outer, inner = _assign_factor_roles(design)
    positions, values = compute_group_positions(study), group_values(study.samples, metric)
    unit_points: list[_Point] = []
    image_points: list[_Point] = []
    unit_lines: dict[tuple[Unit, str], list[tuple[float, float]]] = defaultdict(list)
    for group, centre in positions.items():
        samples = [sample for sample in study.samples if sample.group == group]
        colour = _PALETTE[design.factors[inner].levels.index(group[inner]) % len(_PALETTE)]
        offsets = np.linspace(-0.38, 0.22, len(samples) + 2)[1:-1]
        for sample, x in zip(samples, centre + offsets, strict=True):
            label = f"{design.format_unit(sample.unit)}, {design.format_group(group)}"
            unit_images = [images[name] for name in sample.image_names]
            y = sample.values[metric]
            unit_points.append(_Point(x, y, colour, label, unit_images))
            unit_lines[sample.unit, "" if outer is None else group[outer]].append((x, y))
            fields = group_by_field(unit_images)
            for frames in fields if len(fields) > 1 else ():
                name = f"{frames[0].movie or frames[0].name} ({label})"
                is_stored = len(frames) == 1 and metric in frames[0].summary
                values_by_metric = frames[0].summary if is_stored else study.pool_images(frames)
                image_points.append(_Point(x, values_by_metric[metric], colour, name, frames))
        if metric == "border_loss" and (limit := study.detection_limits.get(group)):
            ends = centre - 0.45, centre + 0.45
            axes.plot(ends, [limit] * 2, "--", color=_DETECTION_LIMIT_COLOUR, lw=1, zorder=0)
        mean, low, high = compute_mean_interval(values[group].values(), metric)
        axes.plot([centre - 0.34, centre + 0.38], [mean] * 2, color="black", lw=1.2, zorder=1)
        axes.plot([centre + 0.3] * 2, [low, high], "_-", color="black", lw=1, ms=5, clip_on=False)
    paired_lines = [line for line in unit_lines.values() if len(line) > 1]
    axes.add_collection(LineCollection(paired_lines, colors="#bbbbbb", linewidths=0.6, zorder=0))
    points: list[_Point] = []
    for layer, size, opacity in ((image_points, 14, 0.4), (unit_points, 60, 0.9)):
        if finite_points := [point for point in layer if np.isfinite(point.y)]:
            xs, ys, colours, *_ = zip(*finite_points, strict=True)
            collection = axes.scatter(xs, ys, size, alpha=opacity, clip_on=False, zorder=3)
            collection.set(
                facecolor=["white" if p.is_unreliable else p.colour for p in finite_points],
                edgecolor=list(colours),
                linewidth=[1.1 * point.is_unreliable for point in finite_points],
            )
            collection.set_urls([str(len(points) + index) for index in range(len(xs))])
            points += finite_points
    heading_height_pt = _label_groups(axes, design, positions, width_inches)
    axes.set_title(format_title(metric), pad=8 + heading_height_pt)
    if metric in study.parts:  # use the y range of the primary metric
        losses = [image.summary[study.primary] for image in study.images]
        axes.update_datalim([(0, y) for y in (*losses, *study.detection_limits.values())])
    _format_y_axis(axes, metric)
    return points


def render_area_plot(study: Study, distribution: AreaDistribution) -> str:
    """Plot each group's mean histogram of cell areas, in which every unit has equal weight."""
    with _create_axes(5.2) as axes:
        for index, group in enumerate(study.groups):
            histograms = [h for sample, h in distribution.histograms if sample.group == group]
            if histograms:
                axes.stairs(
                    np.mean(histograms, axis=0),
                    distribution.bin_edges,
                    lw=1.5,
                    **_get_line_style(index),
                )
        _add_legend(axes, study)
        axes.set(
            title="Distribution of cell areas",
            xlabel=f"Cell area ({format_metric_unit(f'mean_cell_{distribution.column}')})",
            ylabel="Fraction of cells",
            xlim=(0, distribution.bin_edges[-1]),
        )
        return _export_svg(axes, study, [], "cell_areas")


def render_time_course(courses: TimeCourses, metric: str) -> str:
    """Plot a thin line per unit, and each group's mean with its pointwise 95% CI as a band."""
    study, times, label = courses.study, np.array([*courses.samples_by_time], float), "Frame"
    if courses.column == "time_s":
        unit, seconds = next(u for u in _TIME_UNITS if times.max() >= 3 * u[1] or u[1] == 1)
        times, label = times / seconds, f"Time ({unit})"
    values = [group_values(samples, metric) for samples in courses.samples_by_time.values()]
    with _create_axes(4.2) as axes:
        for index, group in enumerate(study.groups):
            by_time, style = (
                [by_group.get(group, {}) for by_group in values],
                _get_line_style(index),
            )
            for name in dict.fromkeys(name for by_unit in by_time for name in by_unit):
                unit_values = [by_unit.get(name, np.nan) for by_unit in by_time]
                axes.plot(times, unit_values, lw=0.6, alpha=0.45, **style)
            mean, low, high = np.transpose(
                [compute_mean_interval(v.values(), metric) for v in by_time]
            )
            axes.fill_between(times, low, high, color=style["color"], alpha=0.15, lw=0)
            axes.plot(times, mean, lw=2, zorder=3, **style)
        if len(study.groups) > 1:
            _add_legend(axes, study)
        axes.set_title(format_title(metric), pad=8)
        axes.set(xlabel=label)
        axes.margins(x=0)
        axes.locator_params("x", integer=True)
        _format_y_axis(axes, metric)
        return _export_svg(axes, study, [], metric + TIME_COURSE_SUFFIX)


def _get_line_style(group_index: int) -> dict[str, Any]:
    cycle, colour_index = divmod(group_index, len(_PALETTE))
    return {"color": _PALETTE[colour_index], "ls": ("-", "--", ":")[cycle % 3]}


def _add_legend(axes: Axes, study: Study) -> None:
    handles = [Line2D([], [], **_get_line_style(index)) for index in range(len(study.groups))]
    labels = [study.design.format_group(group) for group in study.groups]
    axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1))


def _format_y_axis(axes: Axes, metric: str) -> None:
    """Label the y axis. That of a fraction starts at 0, or ends at 1 if all values exceed 0.5."""
    axes.set(ylabel=format_title_with_unit(metric).replace(" (", "\n("))
    if not is_fraction(metric):
        return
    low, high = axes.dataLim.intervaly
    if low > 0.5 and np.isfinite(low):
        axes.set_ylim(min(low - 0.1 * (1 - low), 1 - _MIN_FRACTION_RANGE), 1)
    else:
        axes.set_ylim(0, min(1, max(1.05 * high, _MIN_FRACTION_RANGE)))


@contextmanager
def _create_axes(width_inches: float) -> Iterator[Axes]:
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser renders text with its own fonts
        yield Figure(figsize=(width_inches, _HEIGHT_INCHES)).subplots()


def _assign_factor_roles(design: Design) -> tuple[int | None, int]:
    """Return the indices of the outer factor, which forms clusters, and of the inner factor.

    A within-unit factor is the inner one if possible, so that a unit's points are in one cluster.
    """
    if len(design.factors) == 1:
        return None, 0
    first, second = design.factors
    return (1, 0) if first.is_within and not second.is_within else (0, 1)


def compute_group_positions(study: Study) -> dict[Group, float]:
    """Return the x coordinate of each group."""
    factors, (outer, inner) = study.design.factors, _assign_factor_roles(study.design)
    cluster_width = len(factors[inner].levels) + _CLUSTER_GAP
    return {
        group: factors[inner].levels.index(group[inner])
        + (0 if outer is None else cluster_width * factors[outer].levels.index(group[outer]))
        for group in study.groups
    }


def _label_groups(
    axes: Axes, design: Design, positions: dict[Group, float], width_inches: float
) -> float:
    """Label the groups below the axes and any clusters above, and return the latter's height in points."""
    factors, (outer, inner) = design.factors, _assign_factor_roles(design)
    max_x = max(positions.values())
    spacing_pt = axes.get_position().width * width_inches * _POINTS_PER_INCH / (max_x + 1.2)
    labels = [group[inner] for group in positions]
    wrapped = [_wrap_label(label, 0.95 * spacing_pt) for label in labels]
    is_horizontal = all(
        " ".join(lines).split() == label.split() and len(lines) <= _MAX_LABEL_LINES
        for label, lines in zip(labels, wrapped, strict=True)
    )
    rotation = 0 if is_horizontal else 35 if spacing_pt > 2 * _LINE_HEIGHT_PT else 90
    axes.set_xticks(
        list(positions.values()),
        ["\n".join(lines) for lines in wrapped] if is_horizontal else labels,
        rotation=rotation,
        ha="center" if is_horizontal else "right",
        va="center" if rotation == 90 else "top",
        rotation_mode="anchor",
    )
    axes.set(xlim=(-0.6, max_x + 0.6), xlabel=format_singular(factors[inner].name).capitalize())
    if outer is None:
        return 0
    line_count, cluster_width = 0, len(factors[inner].levels) + _CLUSTER_GAP
    for index, level in enumerate(factors[outer].levels):
        if any(group[outer] == level for group in positions):
            centre = index * cluster_width + (len(factors[inner].levels) - 1) / 2
            lines = _wrap_label(
                format_level(factors[outer].name, level), spacing_pt * (cluster_width - 0.2)
            )
            transform = axes.get_xaxis_transform()
            axes.text(centre, 1.03, "\n".join(lines), ha="center", transform=transform)
            line_count = max(line_count, len(lines))
    return 4 + line_count * _LINE_HEIGHT_PT


@cache
def _wrap_label(label: str, width_pt: float) -> list[str]:
    """Return lines that fit in `width_pt`. A word is split only if it does not fit on a line of its own."""
    # DejaVu Sans is the widest of the fonts that the browser may use.
    font = FontProperties(family=_RC_PARAMS["font.sans-serif"][-1], size=_RC_PARAMS["font.size"])
    for character_count in range(len(label), 0, -1):
        lines = textwrap.wrap(label, character_count, break_on_hyphens=False)
        widths_pt = (text_to_path.get_text_width_height_descent(t, font, False)[0] for t in lines)
        if max(widths_pt, default=0) <= width_pt:
            return lines
    return list(label)


def _export_svg(axes: Axes, study: Study, points: Sequence[_Point], plot_name: str) -> str:
    """Return the figure as SVG, with a tooltip and the viewer's data on each of `points`.

    Matplotlib wraps a point that has a URL in an <a> element. Here the URL is an index in `points`.
    """
    buffer = io.StringIO()
    assert isinstance(axes.figure, Figure)
    metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    axes.figure.savefig(buffer, format="svg", bbox_inches="tight", metadata=metadata)
    root = ElementTree.fromstring(buffer.getvalue())
    indices = study.displayed_results
    resolution = compute_range(point.y for point in points)
    for link in list(root.iter(f"{{{_SVG}}}a")):
        point = points[int(link.attrib[f"{{{_XLINK}}}href"])]
        link.tag = f"{{{_SVG}}}g"
        images = [image for image in point.images if image.result_name in indices]
        captions = [
            f"{format_title(plot_name)}{f' in {image.zone}' if image.zone else ''}: "
            + format_quantity(image.summary[plot_name], plot_name, resolution)
            if plot_name in image.summary
            else ""
            for image in images
        ]
        link.attrib = {
            "class": "dot",
            "data-images": " ".join(str(indices[image.result_name]) for image in images),
            "data-measures": json.dumps(captions, ensure_ascii=False),
        }
        tooltip = ElementTree.SubElement(link, f"{{{_SVG}}}title")
        tooltip.text = f"{point.label}: {format_quantity(point.y, plot_name, resolution)}"
        if any(ratings := [image.quality for image in point.images]):
            tooltip.text += f" (image quality: {format_quality_counts(ratings)})"
    for element in root.iter():  # several plots share one page, so their ids need a unique prefix
        element.tail, element.text = None, element.text if (element.text or "").strip() else None
        for attribute, value in element.items():
            if attribute in ("id", "clip-path", f"{{{_XLINK}}}href"):
                element.set(attribute, re.sub(r"^(url\(#|#|)", rf"\g<1>{plot_name}-", value))
    return ElementTree.tostring(root, encoding="unicode")
