"""F-tests of main effects, of the interaction of two factors, and of trends over ordered levels."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np
from scipy.linalg import helmert

from tj_skeleton.geometry.arrays import Array
from tj_skeleton.study.design.model import Design, Factor, Row
from tj_skeleton.study.design.study import ValuesByGroup
from tj_skeleton.study.formatting import format_plural
from tj_skeleton.study.statistics.anova import FTest, encode_one_hot, is_estimable, run_f_test
from tj_skeleton.study.statistics.comparisons import MIN_UNIT_COUNT
from tj_skeleton.study.statistics.transforms import Transform

EFFECT_COLUMNS = (
    "metric", "term", "p_value", "f_value", "df_effect", "df_error", "n", "direction", "role",
    "test", "scale", "note",
)  # fmt: skip
TREND_SUFFIX, BLOCKS_SUFFIX = " (trend)", " with blocks"
_MIN_REGRESSION_UNIT_COUNT = 5  # over all levels


def run_effect_tests(design: Design, values: ValuesByGroup, transform: Transform) -> list[Row]:
    """Return a row of `effects.csv` per term, from the units that have every within-unit level."""
    between = [factor for factor in design.factors if not factor.is_within]
    within = [factor for factor in design.factors if factor.is_within]
    table, group_indices, blocks = _tabulate_complete_units(design, values, between, within)
    group_count = math.prod(len(factor.levels) for factor in between)
    has_small_group = np.bincount(group_indices, minlength=group_count).min() < MIN_UNIT_COUNT
    rows = []
    for term, contrasts in _generate_terms(design):
        is_trend = term.endswith(TREND_SUFFIX)
        is_repeated = any(factor.name in contrasts for factor in within)
        # A block effect is common to all of a unit's values, so within-unit contrasts cancel it.
        is_blocked = len(set(blocks)) > 1 and not is_repeated
        is_regression = is_trend and has_small_group and len(design.factors) == len(between) == 1
        if is_trend:
            test = "linear regression on the order" if is_regression else "linear contrast"
        elif is_repeated:
            test = "mixed ANOVA" if group_count > 1 else "repeated-measures ANOVA"
        else:
            test = "ANOVA" if is_blocked else "unequal-variance ANOVA"
        row = dict.fromkeys(FTest._fields, math.nan) | {"term": term, "n": len(table), "note": ""}
        row["test"] = test + BLOCKS_SUFFIX if is_blocked else test
        rows.append(row)
        if len(table) < _MIN_REGRESSION_UNIT_COUNT if is_regression else has_small_group:
            condition = f" at every {' and '.join(f.name for f in within)}" if within else ""
            row["note"] = (
                f"No p-value: fewer than {MIN_UNIT_COUNT} {format_plural(design.unit)} in a group "
                f"have this measure{condition}."
            )
            continue
        scores = transform(table) @ _combine_contrasts(within, contrasts).T
        design_matrix = np.eye(group_count)[group_indices]
        hypothesis = _combine_contrasts(between, contrasts)
        intercept = np.ones((len(table), 1))
        variance_groups = intercept if is_blocked or is_regression else design_matrix
        if is_regression:  # with one or two units per level, the error term is the fit's residuals
            design_matrix = np.column_stack([group_indices, intercept])
            hypothesis = np.array([[1.0, 0.0]])
        if is_blocked:
            block_columns = encode_one_hot(blocks)[:, 1:]
            design_matrix = np.hstack([design_matrix, block_columns])
            hypothesis = np.pad(hypothesis, ((0, 0), (0, block_columns.shape[1])))
        if not is_estimable(design_matrix):
            row["note"] = f"No p-value: too few groups share a {design.block or 'level'}."
        elif (f_test := run_f_test(scores, design_matrix, hypothesis, variance_groups)) is None:
            row["note"] = f"No p-value: the {format_plural(design.unit)} have zero variance."
        else:
            row |= f_test._asdict()
            if is_trend and len(contrasts) == 1:
                slope = (hypothesis @ np.linalg.pinv(design_matrix) @ scores).item()
                row["direction"] = "rising" if slope > 0 else "falling"
    return rows


def _tabulate_complete_units(
    design: Design, values: ValuesByGroup, between: Sequence[Factor], within: Sequence[Factor]
) -> tuple[Array, Array, list[str]]:
    """Return the values (N, within-unit levels), between-unit group indices (N,) and blocks (N)."""
    table, group_indices, blocks = [], [], []
    for group_index, between_levels in enumerate(itertools.product(*(f.levels for f in between))):
        columns = []
        for within_levels in itertools.product(*(f.levels for f in within)):
            levels = dict(zip((*between, *within), (*between_levels, *within_levels), strict=True))
            columns.append(values.get(tuple(levels[factor] for factor in design.factors), {}))
        for unit in columns[0]:
            if all(unit in column for column in columns):
                table.append([column[unit] for column in columns])
                group_indices.append(group_index)
                blocks.append(unit.block)
    return np.array(table), np.array(group_indices, int), blocks


def _generate_terms(design: Design) -> Iterator[tuple[str, dict[str, Array]]]:
    """Yield each term's name, and the orthonormal contrasts of its factors by factor name."""
    main_effects = {f.name: helmert(len(f.levels)) for f in design.factors if len(f.levels) > 1}
    trends = {
        factor.name: _build_linear_contrast(len(factor.levels))
        for factor in design.factors
        if factor.is_ordered and len(factor.levels) > 2
    }
    for suffix, contrasts_by_factor in (("", main_effects), (TREND_SUFFIX, trends)):
        for name, contrasts in contrasts_by_factor.items():
            yield name + suffix, {name: contrasts}
        if contrasts_by_factor and len(main_effects) == 2:
            yield ":".join(main_effects) + suffix, main_effects | contrasts_by_factor


def _build_linear_contrast(level_count: int) -> Array:
    """Space the levels equally, so that a dose series need be neither linear nor logarithmic."""
    weights = np.arange(level_count) - (level_count - 1) / 2
    return weights[None] / np.linalg.norm(weights)


def _combine_contrasts(factors: Sequence[Factor], contrasts: Mapping[str, Array]) -> Array:
    """Return the Kronecker product of the contrasts, summing over any factor that has none."""
    matrices = (contrasts.get(f.name, np.ones((1, len(f.levels)))) for f in factors)
    return reduce(np.kron, matrices, np.ones((1, 1)))
