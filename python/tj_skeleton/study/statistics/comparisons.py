"""t-tests of each level of a factor against its control, within each level of the other factor."""

import math
from collections.abc import Mapping
from statistics import median_low
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from tj_skeleton.geometry.arrays import Array
from tj_skeleton.study.design.model import Design, Group, Row, Unit
from tj_skeleton.study.design.study import ValuesByGroup
from tj_skeleton.study.formatting import format_plural
from tj_skeleton.study.statistics.anova import MIN_RELATIVE_SD, encode_one_hot, is_estimable
from tj_skeleton.study.statistics.transforms import (
    LOG_OFFSET_FRACTION,
    Transform,
    back_transform_interval,
)

MIN_UNIT_COUNT = 3  # per group, for a p-value or a confidence interval
COMPARISON_COLUMNS = (
    "metric", "group", "control", "n_group", "n_control", "difference", "ci_low", "ci_high", "p_value",
    "p_adjusted", "effect_size", "mean_group", "mean_control", "role", "test", "note", "factor", "at",
    "scale",
)  # fmt: skip
WELCH_TEST, PAIRED_TEST, BLOCKED_TEST = "Welch t", "paired t", "t with blocks"
SCALE_CONFLICT_NOTE = (
    "No p-value: the log-scale test contradicts the means, owing to outliers. Give --scale plain."
)


class _DifferenceEstimate(NamedTuple):
    difference: float
    covariance: Array  # (2, 2), of the two means
    standard_error: float
    df: float
    pooled_sd: float  # the denominator of Hedges' g
    pooled_sd_df: float

    @property
    def critical_t(self) -> float:
        return float(stdtrit(self.df, 0.975))

    @property
    def interval(self) -> tuple[float, float]:
        margin = self.critical_t * self.standard_error
        return self.difference - margin, self.difference + margin


def compare_with_controls(design: Design, values: ValuesByGroup, transform: Transform) -> list[Row]:
    """Return rows of `statistics.csv`, Holm-adjusted over all the comparisons of each factor."""
    rows = []
    for index, factor in enumerate(design.factors):
        family = []
        for group in sorted(
            design.groups, key=lambda g: _get_other_level_indices(design, g, index)
        ):
            control = (*group[:index], factor.control, *group[index + 1 :])
            if group != control and group in values:
                labels = {
                    "factor": factor.name,
                    "group": group[index],
                    "control": factor.control,
                    "at": "".join(group[:index] + group[index + 1 :]),
                }
                family.append(
                    labels | _run_t_test(design, values[group], values.get(control, {}), transform)
                )
        adjusted = adjust_holm(np.array([row["p_value"] for row in family])).tolist()
        family_size = sum(map(math.isfinite, adjusted))
        for row, p_adjusted in zip(family, adjusted, strict=True):
            rows.append(row | {"p_adjusted": p_adjusted, "family_size": family_size})
    return rows


def adjust_holm(p_values: Array) -> Array:
    """Return Holm-adjusted `p_values`. A NaN does not count as a test, and stays NaN."""
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    scaled = p_values[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return adjusted


def _get_other_level_indices(design: Design, group: Group, factor_index: int) -> list[int]:
    return [f.levels.index(group[i]) for i, f in enumerate(design.factors) if i != factor_index]


def _run_t_test(
    design: Design, group: Mapping[Unit, float], control: Mapping[Unit, float], transform: Transform
) -> Row:
    """Use a paired test if the groups share units; otherwise adjust for any blocks."""
    paired_units = [unit for unit in group if unit in control]
    group_units, control_units = paired_units or list(group), paired_units or list(control)
    raw_values = [
        np.array([group[unit] for unit in group_units]),
        np.array([control[unit] for unit in control_units]),
    ]
    mean_group, mean_control = (float(v.mean()) if len(v) else math.nan for v in raw_values)
    blocks = [unit.block for unit in group_units + control_units]
    test = PAIRED_TEST if paired_units else BLOCKED_TEST if len(set(blocks)) > 1 else WELCH_TEST
    row: Row = dict.fromkeys(("ci_low", "ci_high", "p_value", "effect_size"), math.nan) | {
        "n_group": len(group_units),
        "n_control": len(control_units),
        "mean_group": mean_group,
        "mean_control": mean_control,
        "difference": mean_group - mean_control,
        "test": test,
        "note": "",
    }
    if min(map(len, raw_values)) < MIN_UNIT_COUNT:
        units = f"{format_plural(design.unit)} in {'both groups' if paired_units else 'a group'}"
        return row | {"note": f"No p-value: fewer than {MIN_UNIT_COUNT} {units} have this measure."}
    scores = list(map(transform, raw_values))
    if test == BLOCKED_TEST:
        group_indicator = np.repeat([1.0, 0.0], [len(group_units), len(control_units)])
        design_matrix = np.column_stack([group_indicator, encode_one_hot(blocks)])
        if not is_estimable(design_matrix):
            block_noun = format_plural(design.block or "")
            return row | {"note": f"No p-value: too few {block_noun} contain both groups."}
        estimate, plain_estimate = (
            _estimate_with_blocks(np.concatenate(v), design_matrix) for v in (scores, raw_values)
        )
    else:
        estimate, plain_estimate = (
            _estimate_without_blocks(v[0], v[1], is_paired=bool(paired_units))
            for v in (scores, raw_values)
        )
    row["difference"] = plain_estimate.difference
    if estimate.pooled_sd <= MIN_RELATIVE_SD * np.abs(np.concatenate(scores)).max():
        return row | {"note": f"No p-value: the {format_plural(design.unit)} have zero variance."}

    low, high = estimate.interval
    if transform.log_offset is not None:
        is_higher, is_lower = low > 0, high < 0
        low, high = _convert_log_interval(estimate, plain_estimate, scores, raw_values)
        if (is_higher and low <= 0) or (is_lower and high >= 0):
            return row | {"note": SCALE_CONFLICT_NOTE}
    hedges_correction = 1 - 3 / (4 * estimate.pooled_sd_df - 1)
    return row | {
        "ci_low": low,
        "ci_high": high,
        "p_value": float(
            2 * stdtr(estimate.df, -abs(estimate.difference) / estimate.standard_error)
        ),
        "effect_size": estimate.difference / estimate.pooled_sd * hedges_correction,
    }


def _convert_log_interval(
    log_estimate: _DifferenceEstimate,
    plain_estimate: _DifferenceEstimate,
    scores: list[Array],
    raw_values: list[Array],
) -> tuple[float, float]:
    """Return the 95% CI of the difference of means. The lists are [group, control].

    Back-transformation assumes log-normal values. A limit for which that assumption fails is taken
    from `plain_estimate` instead.
    """
    sum_of_means = sum(values.mean() for values in scores)
    log_means = (sum_of_means + np.array([1, -1]) * log_estimate.difference) / 2
    residuals = np.concatenate([values - values.mean() for values in scores])
    low, high = back_transform_interval(
        log_means, log_estimate.covariance, log_estimate.critical_t, residuals
    )
    difference = plain_estimate.difference
    plain_low, plain_high = (
        plain_estimate.interval if plain_estimate.standard_error else (difference, difference)
    )
    # If half of the higher group is near 0, its log variance inflates the limit farther from 0.
    higher_values = raw_values[0 if difference > 0 else 1]
    if median_low(higher_values) < LOG_OFFSET_FRACTION * higher_values.mean():
        low, high = (low, min(high, plain_high)) if difference > 0 else (max(low, plain_low), high)
    return plain_low if difference < low else low, plain_high if difference > high else high


def _estimate_without_blocks(
    group: Array, control: Array, *, is_paired: bool
) -> _DifferenceEstimate:
    """Use the Welch-Satterthwaite degrees of freedom, which are n - 1 for paired differences."""
    samples = [group - control] if is_paired else [group, control]
    counts, variances = np.array([[len(sample), sample.var(ddof=1)] for sample in samples]).T
    squared_errors = variances / counts
    df = 0.0
    if squared_errors.any():
        df = float(squared_errors.sum() ** 2 / (squared_errors**2 / (counts - 1)).sum())
    return _DifferenceEstimate(
        difference=float(group.mean() - control.mean()),
        covariance=np.cov(group, control) / len(group) if is_paired else np.diag(squared_errors),
        standard_error=math.sqrt(squared_errors.sum()),
        df=df,
        pooled_sd=math.sqrt(np.average(variances, weights=counts - 1)),
        pooled_sd_df=float((counts - 1).sum()),
    )


def _estimate_with_blocks(scores: Array, design_matrix: Array) -> _DifferenceEstimate:
    """Fit by least squares. The first column of `design_matrix` is the group indicator."""
    pseudoinverse, df = np.linalg.pinv(design_matrix), len(scores) - design_matrix.shape[1]
    coefficients = pseudoinverse @ scores
    residual_sd = math.sqrt(((scores - design_matrix @ coefficients) ** 2).sum() / df)
    standard_error = residual_sd * float(np.linalg.norm(pseudoinverse[0]))
    # Block effects shift both means equally, which matters only after back-transformation.
    block_variance = coefficients[1:].var(ddof=1) / (len(coefficients) - 1)
    covariance = np.eye(2) * standard_error**2 / 2 + block_variance
    return _DifferenceEstimate(
        float(coefficients[0]), covariance, standard_error, df, residual_sd, df
    )
