"""Running all hypothesis tests of a study. Each experimental unit is one observation per group."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from tj_skeleton.study.design.model import Design, Row, Sample
from tj_skeleton.study.design.study import ValuesByGroup, group_values
from tj_skeleton.study.formatting import is_fraction
from tj_skeleton.study.statistics.comparisons import (
    MIN_UNIT_COUNT,
    SCALE_CONFLICT_NOTE,
    adjust_holm,
    compare_with_controls,
)
from tj_skeleton.study.statistics.effects import run_effect_tests
from tj_skeleton.study.statistics.transforms import Transform, choose_transform

SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class HypothesisTests:
    comparisons: list[Row]  # rows of statistics.csv
    effects: list[Row]  # rows of effects.csv
    transforms: dict[str, Transform]  # by metric

    def __add__(self, other: "HypothesisTests") -> "HypothesisTests":
        return HypothesisTests(
            self.comparisons + other.comparisons,
            self.effects + other.effects,
            self.transforms | other.transforms,
        )


def run_hypothesis_tests(
    design: Design,
    samples: Sequence[Sample],
    metrics: Iterable[str],
    *,
    primary: str | None = None,
    scale: str = "auto",
) -> HypothesisTests:
    """Run the t-tests and F-tests of `design` on each of `metrics`.

    Parameters
    ----------
    samples : sequence of Sample
        One per unit and group. A sample is excluded from a metric for which its value is NaN.
    primary : str, optional
        The metric whose rows have the role "primary"; the others are "exploratory".
    scale : {"auto", "plain", "log"}
        See `choose_transform`. "auto" is plain for a metric whose log scale contradicts its means.
    """
    tests = HypothesisTests([], [], {})
    for metric in metrics:
        values = group_values(samples, metric)
        groups = (np.array(list(by_unit.values())) for by_unit in values.values())
        transform = choose_transform(groups, scale)
        comparisons, effects = _run_metric_tests(design, values, transform)
        is_automatic_log = scale == "auto" and transform.log_offset is not None
        if is_automatic_log and _has_scale_conflict(design, values, comparisons, effects):
            transform = Transform()
            comparisons, effects = _run_metric_tests(design, values, transform)
        tests.transforms[metric] = transform
        role = "primary" if metric == primary else "exploratory"
        labels = {"metric": metric, "role": role, "scale": transform.scale}
        for row in comparisons:
            # A back-transformed interval is unbounded, unlike a difference of fractions.
            if is_fraction(metric) and transform.log_offset is not None:
                row |= {end: float(np.clip(row[end], -1, 1)) for end in ("ci_low", "ci_high")}
            tests.comparisons.append(labels | row)
        tests.effects.extend(labels | row for row in effects)
    return tests


def _run_metric_tests(
    design: Design, values: ValuesByGroup, transform: Transform
) -> tuple[list[Row], list[Row]]:
    comparisons = compare_with_controls(design, values, transform)
    return comparisons, run_effect_tests(design, values, transform)


def _has_scale_conflict(
    design: Design, values: ValuesByGroup, comparisons: Sequence[Row], effects: Sequence[Row]
) -> bool:
    """Return whether the means contradict a comparison or trend that is significant on the log scale."""
    if any(row["note"] == SCALE_CONFLICT_NOTE for row in comparisons):
        return True
    directions = {
        row["term"]: row["direction"]
        for row in effects
        if "direction" in row and row["p_value"] < SIGNIFICANCE_LEVEL
    }
    return bool(directions) and any(
        row["term"] in directions and row.get("direction") != directions[row["term"]]
        for row in run_effect_tests(design, values, Transform())
    )


def select_rows(rows: Sequence[Row], metrics: Iterable[str]) -> list[Row]:
    """Return the `rows` whose metric is in `metrics`, in the order of `metrics`."""
    return [row for metric in metrics for row in rows if row["metric"] == metric]


def find_significant_metrics(tests: HypothesisTests, metrics: Sequence[str]) -> list[str]:
    """Return the `metrics` with an effect after Holm adjustment over all of them, by ascending p."""
    rows = select_rows(tests.effects, metrics)
    adjusted = adjust_holm(np.array([row["p_value"] for row in rows]))
    significant = (i for i in adjusted.argsort() if adjusted[i] < SIGNIFICANCE_LEVEL)
    return list(dict.fromkeys(rows[index]["metric"] for index in significant))


def compute_mean_interval(unit_values: Iterable[float], metric: str) -> tuple[float, float, float]:
    """Return one group's mean and its 95% t interval, clipped to the range of `metric`."""
    values = np.array(list(unit_values))
    if len(values) < MIN_UNIT_COUNT:
        return float(values.mean()) if len(values) else math.nan, math.nan, math.nan
    margin = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / math.sqrt(len(values))
    limits = (0 if values.min() >= 0 else -math.inf, 1 if is_fraction(metric) else math.inf)
    low, high = np.clip([values.mean() - margin, values.mean() + margin], *limits)
    return float(values.mean()), float(low), float(high)
