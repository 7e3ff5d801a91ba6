"""Formatting of metric names, numbers and lists for the report and for error messages."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

from tj_skeleton.measures.columns import Column, Dimension, get_columns
from tj_skeleton.study.design.events import EVENT_COLUMNS

# Titles that cannot be derived from the column's stem.
_TITLES = {
    "stain_loss": "Stain loss within tissue",
    "border_to_cytoplasm": "Border-to-cytoplasm intensity",
    "border_to_noise": "Signal-to-noise ratio",
    "anucleate_fraction": "Cells with no nucleus",
    "mononucleate_fraction": "Cells with one nucleus",
    "binucleate_fraction": "Cells with two nuclei",
    "multinucleate_fraction": "Cells with three or more nuclei",
    "breaks": "Break density",
    "break_rate": "Break rate per border",
    "division_rate": "Division rate per cell",
    "extrusion_rate": "Extrusion rate per cell",
    "exchange_rate": "Exchange rate per cell",
    "closed_break_fraction": "Breaks that closed",
    "cell_area_cv": "Variation in cell area",
    "cell_free_fraction": "Cell-free fraction",
    "degree_3_fraction": "Three-way junctions",
    "degree_4_fraction": "Four-way junctions",
    "degree_5_plus_fraction": "Junctions of five or more",
    "shortest_continuous": "The minimum continuous length",
    "six_sided_fraction": "Six-sided cells",
}
_UNIT_LABELS = {
    "um": "µm", "um2": "µm²", "px2": "px²", "per_px": "per px", "per_mm": "per mm",
    "per_px2": "per px²", "per_mm2": "per mm²", "per_h": "per h", "per_frame": "per frame",
    "0-1": "fraction, 0 to 1",
}  # fmt: skip
_MIN_DISPLAYED_P_VALUE = 0.0001
# By value of the `quality` column, from worst to best. Results up to version 0.3.1 have none.
QUALITY_LABELS = {"unreliable": "unreliable", "check": "to check", "": "not rated", "good": "good"}


def split_channel_prefix(metric: str) -> tuple[str, str]:
    """Split "ch2_border_loss" into ("ch2_", "border_loss"). The traced channel's prefix is empty."""
    prefix = match[0] if (match := re.match(r"ch\d+_", metric)) else ""
    return prefix, metric.removeprefix(prefix)


@cache
def find_summary_column(name: str) -> Column | None:
    """Return the column of `summary.csv`, or the event metric, with the name or stem `name`."""
    columns = (*get_columns("summary", [name]), *EVENT_COLUMNS)
    return next((column for column in columns if name in (column.stem, *column.names)), None)


def get_metric_stem(metric: str) -> str:
    """Return `metric` without its unit suffix."""
    return column.stem if (column := find_summary_column(metric)) else metric


def format_title(metric: str) -> str:
    prefix, stem = split_channel_prefix(get_metric_stem(metric))
    title = _TITLES.get(stem, stem.replace("_", " ").capitalize())
    return f"Channel {prefix[2:-1]} {title.lower()}" if prefix else title


def format_metric_unit(metric: str) -> str:
    column = find_summary_column(metric)
    if column is None:
        return ""
    unit = column.unit if isinstance(column.unit, str) else metric.removeprefix(f"{column.stem}_")
    return _UNIT_LABELS.get(unit, unit)


def is_fraction(metric: str) -> bool:
    return format_metric_unit(metric) == _UNIT_LABELS["0-1"]


def format_title_with_unit(metric: str) -> str:
    unit = format_metric_unit(metric)
    return format_title(metric) + (f" ({unit})" if unit else "")


def format_definition(metric: str) -> str:
    """Return the column definition of `metric` without Markdown, and with titles for column names."""
    text = column.description if (column := find_summary_column(metric)) else ""
    text = text.replace("**The primary measure.** ", "").replace("**", "")
    return re.sub(r"`(.*?)`", lambda match: format_title(match[1]).lower(), text)


def compute_range(values: Iterable[float]) -> float:
    """Return the largest minus the smallest of the finite `values`, or 0 if there are none."""
    finite_values = list(filter(math.isfinite, values))
    return max(finite_values, default=0) - min(finite_values, default=0)


def format_quantity(value: float, metric: str, resolution: float = 0) -> str:
    """Format `value` as `format_number` does, followed by the physical unit of `metric` if it has one."""
    has_unit = (column := find_summary_column(metric)) and isinstance(column.unit, Dimension)
    return format_number(value, resolution) + (f" {format_metric_unit(metric)}" if has_unit else "")


def format_number(value: float, resolution: float = 0) -> str:
    """Format `value` with three significant figures and at most six decimals; NaN is a dash.

    Decimals are added until a difference of `resolution` has two significant figures, so that values
    such as 1.0123 and 1.0087 can be compared.
    """
    if not math.isfinite(value):
        return "\N{EN DASH}"
    if not round(value, 6):
        return "0"
    decimals = max(0, 2 - math.floor(math.log10(abs(value))))
    if math.isfinite(resolution) and round(resolution, 6):
        decimals = max(decimals, 1 - math.floor(math.log10(abs(resolution))))
    return f"{value:,.{min(6, decimals)}f}"


def format_range(values: Iterable[float]) -> str:
    """Return "0.010 to 0.025" for the extremes of `values`, or one number if they round alike."""
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(f"{value:.3f}" for value in ordered[:1] + ordered[-1:]))


def format_quality_counts(ratings: Iterable[str]) -> str:
    """Return a phrase such as "20 good and 1 unreliable" for keys of `QUALITY_LABELS`."""
    counts = Counter(ratings)
    labels = reversed(QUALITY_LABELS.items())
    return format_list(f"{counts[key]:,} {label}" for key, label in labels if counts[key])


def format_p_value(p_value: float) -> str:
    """Format `p_value` with two significant figures, or five decimals if it would round to 0.05."""
    if math.isnan(p_value):
        return "\N{EN DASH}"
    if p_value < _MIN_DISPLAYED_P_VALUE:
        return f"< {_MIN_DISPLAYED_P_VALUE}"
    return f"{p_value:.5f}" if 0.0495 <= p_value < 0.0505 else f"{p_value:#.2g}"


def format_p_statement(p_value: float, symbol: str = "p") -> str:
    """Return "p = 0.012" or "p < 0.0001"."""
    text = format_p_value(p_value)
    return f"{symbol} {text}" if text.startswith("<") else f"{symbol} = {text}"


def format_singular(column: str) -> str:
    """Return the noun in a sample sheet's column name: "mouse" for `mouse_id`."""
    return column.removesuffix("_id").replace("_", " ")


def format_plural(column: str) -> str:
    """Return the plural of the noun in a sample sheet's column name: "mice" for `mouse_id`."""
    noun = format_singular(column)
    if noun.endswith("mouse"):
        return noun.removesuffix("mouse") + "mice"
    if noun.endswith("y") and not noun.endswith(("ay", "ey")):
        return noun[:-1] + "ies"
    return noun + ("es" if noun.endswith(("s", "sh", "ch", "x")) else "s")


def format_count(count: int, column: str) -> str:
    return f"{count:,} {format_singular(column) if count == 1 else format_plural(column)}"


def format_list(names: Iterable[str], max_count: int = 12) -> str:
    """Return "a, b and c", or "a, b and 7 more" if there are more than `max_count` names."""
    names = list(names)
    if len(names) > max_count:
        names = [*names[: max_count - 1], f"{len(names) - max_count + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def format_time_points(levels: Sequence[str]) -> str:
    """Return a phrase such as "time points 2 to 40 and 45" for the frame numbers `levels`."""
    items = []
    for _, pairs in itertools.groupby(enumerate(sorted(map(int, levels))), lambda p: p[1] - p[0]):
        numbers = [str(number) for _, number in pairs]
        items += numbers if len(numbers) < 3 else [f"{numbers[0]} to {numbers[-1]}"]
    return f"time point{'s' * (len(levels) > 1)} {format_list(items, len(items))}"


def format_level(column: str, level: str) -> str:
    """Return `level`, prefixed with the noun in `column` if it has no letters: "dose 5"."""
    return level if any(map(str.isalpha, level)) else f"{format_singular(column)} {level}"
