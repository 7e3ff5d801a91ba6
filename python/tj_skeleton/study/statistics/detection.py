"""Withholding the tests of groups whose border loss is below the detection limit."""

import math
from collections.abc import Iterable

from tj_skeleton.study.design.model import Row
from tj_skeleton.study.design.study import LOSS_METRICS, Study
from tj_skeleton.study.formatting import format_range
from tj_skeleton.study.statistics.hypothesis_tests import HypothesisTests, run_hypothesis_tests

_TEST_COLUMNS = (
    "ci_low", "ci_high", "p_value", "p_adjusted", "effect_size", "f_value", "df_effect", "df_error",
)  # fmt: skip


def run_study_tests(
    study: Study, metrics: Iterable[str], scale: str, primary: str | None = None
) -> HypothesisTests:
    """Return `run_hypothesis_tests`, without the results that compare only `undetected_groups`.

    Those rows have `is_undetected` and a note. They still count in Holm's adjustment, because a
    family that was selected by the data would have too many false positives.
    """
    design, undetected = study.design, study.undetected_groups
    tests = run_hypothesis_tests(design, study.samples, metrics, primary=primary, scale=scale)
    limit = format_range(undetected.values())

    def withhold_result(row: Row, scope: str) -> None:
        row.pop("direction", None)
        row |= {column: math.nan for column in _TEST_COLUMNS if column in row}
        row["is_undetected"] = True
        row["note"] = f"No p-value: border loss is below the detection limit ({limit}) in {scope}."

    for row in tests.comparisons:
        if row["metric"] in LOSS_METRICS and undetected.keys() >= {*design.get_groups(row)}:
            withhold_result(row, "both groups")
    for row in tests.effects:
        if row["metric"] in LOSS_METRICS and study.is_loss_undetected:
            withhold_result(row, "every group")
    return tests
