"""The tests of each design, compared with SciPy, statsmodels or a textbook formula."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.anova import AnovaRM, anova_lm
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.oneway import anova_oneway

from study.simulated import DESIGNS, METRIC, estimate_rejection_rates, simulate_samples
from tj_skeleton import InputError
from tj_skeleton.study.design.level_parsing import parse_quantities
from tj_skeleton.study.design.model import Sample, Unit
from tj_skeleton.study.formatting import format_number, format_p_value
from tj_skeleton.study.statistics.anova import encode_one_hot, run_f_test
from tj_skeleton.study.statistics.comparisons import adjust_holm
from tj_skeleton.study.statistics.hypothesis_tests import run_hypothesis_tests


def simulate_and_test(name, seed=0, scale="plain", **options):
    """Return a simulated study as a table, with its comparisons and its effects by term."""
    design = DESIGNS[name]
    samples = simulate_samples(design, np.random.default_rng(seed), effect=1.3, **options)
    table = pd.DataFrame(
        [design.get_labels(s.unit, s.group) | {"y": s.values[METRIC]} for s in samples]
    )
    tests = run_hypothesis_tests(design, samples, [METRIC], scale=scale)
    return table, tests.comparisons, {row["term"]: row for row in tests.effects}


def run_tests_on_values(name, scale="auto", **groups):
    design = DESIGNS[name]
    samples = [
        Sample(Unit("", f"{'' if design.is_paired else group}{n}"), (group,), {METRIC: value})
        for group, values in groups.items()
        for n, value in enumerate(values)
    ]
    return run_hypothesis_tests(design, samples, [METRIC], scale=scale)


def assert_t_test(row, expected):
    assert (row["p_value"], row["ci_low"], row["ci_high"]) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval())
    )


def compute_huynh_feldt_epsilon(wide):
    count, df = len(wide), wide.shape[1] - 1
    eigenvalues = np.linalg.eigvalsh(np.cov(wide.T - wide.T.mean(axis=0)))
    epsilon = eigenvalues.sum() ** 2 / (df * (eigenvalues**2).sum())
    return min(1, (count * df * epsilon - 2) / (df * (count - 1 - df * epsilon)))


@given(st.integers(0, 10**6), st.sampled_from(["two groups", "fellow eyes"]))
def test_two_groups_match_scipy(seed, name):
    table, (row,), effects = simulate_and_test(name, seed)
    group, control = (
        table["y"][table[row["factor"]] == row[column]] for column in ("group", "control")
    )
    expected = (
        stats.ttest_rel(group, control)
        if name == "fellow eyes"
        else stats.ttest_ind(group, control, equal_var=False)
    )
    assert_t_test(row, expected)
    assert effects[row["factor"]]["p_value"] == pytest.approx(expected.pvalue)


def test_three_groups_match_brown_forsythe_and_holm():
    table, rows, effects = simulate_and_test("three groups")
    groups = [values for _, values in table.groupby("group")["y"]]
    assert effects["group"]["f_value"] == pytest.approx(
        anova_oneway(groups, use_var="bf").statistic
    )
    unadjusted = [
        stats.ttest_ind(values, groups[0], equal_var=False).pvalue for values in groups[1:]
    ]
    assert [row["p_adjusted"] for row in rows] == pytest.approx(
        multipletests(unadjusted, method="holm")[1]
    )


def test_equal_variances_give_ordinary_anova():
    groups = {"a": [10, 11, 13, 14], "b": [12, 13, 15, 16], "c": [15, 16, 18, 19]}
    (row,) = run_tests_on_values("three groups", **groups).effects
    assert (row["df_effect"], row["df_error"]) == (2, 9)
    assert row["p_value"] == pytest.approx(stats.f_oneway(*groups.values()).pvalue)


def compute_welch_contrast_p_value(groups, weights):
    variances = np.array(
        [w**2 * np.var(g, ddof=1) / len(g) for g, w in zip(groups, weights, strict=True)]
    )
    df = variances.sum() ** 2 / sum(
        p**2 / (len(g) - 1) for p, g in zip(variances, groups, strict=True)
    )
    return 2 * stats.t.sf(
        abs(np.dot(weights, [np.mean(g) for g in groups])) / variances.sum() ** 0.5, df
    )


def test_trend_matches_linear_contrast():
    table, _, effects = simulate_and_test("four doses")
    groups = [values for _, values in table.groupby("dose", sort=False)["y"]]
    assert effects["dose (trend)"]["p_value"] == pytest.approx(
        compute_welch_contrast_p_value(groups, [-3, -1, 1, 3])
    )
    assert effects["dose (trend)"]["direction"] == "rising"


def test_trend_with_small_groups_matches_linear_regression():
    groups = {"0": [0.3, 0.28], "5": [0.25], "20": [0.26, 0.2], "100": [0.18]}
    main_effect, trend = run_tests_on_values("four doses", **groups).effects
    regression = stats.linregress([0, 0, 1, 2, 2, 3], np.concatenate([*groups.values()]))
    assert (trend["p_value"], trend["direction"]) == (pytest.approx(regression.pvalue), "falling")
    assert "fewer than 3" in main_effect["note"]


def test_two_factors_match_welch_contrasts_and_statsmodels():
    table, rows, effects = simulate_and_test("two factors")
    groups = [values for _, values in table.groupby(["genotype", "treatment"], sort=False)["y"]]
    contrasts = {
        "genotype": [1, 1, -1, -1],
        "treatment": [1, -1, 1, -1],
        "genotype:treatment": [1, -1, -1, 1],
    }
    for term, weights in contrasts.items():
        assert effects[term]["p_value"] == pytest.approx(
            compute_welch_contrast_p_value(groups, weights)
        )
    assert [(r["group"], r["at"]) for r in rows] == [
        ("ko", "vehicle"),
        ("ko", "drug"),
        ("drug", "wt"),
        ("drug", "ko"),
    ]
    assert_t_test(rows[3], stats.ttest_ind(groups[3], groups[2], equal_var=False))

    table, _, effects = simulate_and_test("two factors", units=(4, 4))
    ordinary = anova_lm(smf.ols("y ~ genotype * treatment", table).fit())
    assert [effects[term]["f_value"] for term in contrasts] == pytest.approx(
        ordinary["F"][:3].tolist()
    )


def test_blocks_match_statsmodels():
    table, (row,), effects = simulate_and_test("blocks", seed=3)
    fit = smf.ols("y ~ I(1 * (treatment == 'drug')) + day", table).fit()
    assert row["n_group"] != row["n_control"]
    assert (row["difference"], row["p_value"], row["ci_low"], row["ci_high"]) == pytest.approx(
        (fit.params.iloc[-1], fit.pvalues.iloc[-1], *fit.conf_int().iloc[-1])
    )
    assert effects["treatment"]["p_value"] == pytest.approx(row["p_value"])

    table, _, effects = simulate_and_test("two factors in blocks")
    fit = smf.ols("y ~ day + C(genotype, Sum) * C(treatment, Sum)", table).fit()
    expected = anova_lm(fit, typ=3)["PR(>F)"].iloc[2:5].tolist()
    assert [row["p_value"] for row in effects.values()] == pytest.approx(expected)


def test_time_points_match_huynh_feldt():
    table, _, effects = simulate_and_test("time points", seed=2, units=(6, 6))
    wide = table.pivot(index="animal", columns="time", values="y").to_numpy()
    f_value, epsilon = (
        AnovaRM(table, "y", "animal", ["time"]).fit().anova_table["F Value"].item(),
        compute_huynh_feldt_epsilon(wide),
    )
    assert epsilon < 1
    assert effects["time"]["p_value"] == pytest.approx(
        stats.f.sf(f_value, 3 * epsilon, 15 * epsilon)
    )
    assert effects["time (trend)"]["p_value"] == pytest.approx(
        stats.ttest_1samp(wide @ [-3, -1, 1, 3], 0).pvalue
    )


def test_two_within_unit_factors_match_statsmodels():
    table, _, effects = simulate_and_test("regions of fellow eyes")
    expected = AnovaRM(table, "y", "animal", ["treatment", "region"]).fit().anova_table
    assert [row["f_value"] for row in effects.values()] == pytest.approx(
        expected["F Value"].tolist()
    )
    assert effects["treatment"]["p_value"] == pytest.approx(expected["Pr > F"].iloc[0])


def test_mixed_design_matches_scipy_t_tests():
    table, rows, effects = simulate_and_test("fellow eyes in two genotypes")
    wide = table.pivot(index=["genotype", "animal"], columns="treatment", values="y")
    for term, scores in (
        ("genotype:treatment", wide["drug"] - wide["vehicle"]),
        ("genotype", wide.mean(axis=1)),
    ):
        expected = stats.ttest_ind(scores["wt"], scores["ko"], equal_var=False)
        assert effects[term]["p_value"] == pytest.approx(expected.pvalue)
    assert [row["test"] for row in rows] == ["Welch t"] * 2 + ["paired t"] * 2
    assert_t_test(rows[3], stats.ttest_rel(wide["drug"]["ko"], wide["vehicle"]["ko"]))


def test_mixed_design_with_time_points_matches_split_plot_anova():
    table, _, effects = simulate_and_test("time points in two genotypes", units=(4, 4))
    additive_fit, fit = (
        smf.ols(f"y ~ animal + time{interaction_terms}", table).fit()
        for interaction_terms in (
            "",
            " + I(1 * (genotype == 'ko') * (time == '2')) + I(1 * (genotype == 'ko') * (time == '3')) + I(1 * (genotype == 'ko') * (time == '4'))",
        )
    )
    assert effects["genotype:time"]["f_value"] == pytest.approx(fit.compare_f_test(additive_fit)[0])
    slopes = table.pivot(index=["genotype", "animal"], columns="time", values="y") @ [-3, -1, 1, 3]
    expected = stats.ttest_ind(slopes["wt"], slopes["ko"], equal_var=False)
    assert effects["genotype:time (trend)"]["p_value"] == pytest.approx(expected.pvalue)


def test_paired_test_excludes_incomplete_unit():
    tests = run_tests_on_values("fellow eyes", vehicle=[10, 12, 13, 11], drug=[12, 15, 14, np.nan])
    assert tests.comparisons[0]["n_control"] == tests.effects[0]["n"] == 3
    assert_t_test(tests.comparisons[0], stats.ttest_rel([12, 15, 14], [10, 12, 13]))


def test_skewed_values_are_log_transformed():
    wt, ko = np.array([0, 0.004, 0.009]), np.array([0.05, 0.1, 0.22])
    (row,) = run_tests_on_values("two groups", wt=wt, ko=ko).comparisons
    logs = [np.log(values + np.mean([wt, ko]) / 10) for values in (ko, wt)]
    assert (row["scale"], row["p_value"]) == (
        "log",
        pytest.approx(stats.ttest_ind(*logs, equal_var=False).pvalue),
    )
    assert 0 < row["ci_low"] < row["difference"] == pytest.approx(ko.mean() - wt.mean())
    (row,) = run_tests_on_values("two groups", "plain", wt=wt, ko=ko).comparisons
    assert_t_test(row, stats.ttest_ind(ko, wt, equal_var=False))


@given(st.integers(0, 10**6), st.sampled_from(["two groups", "fellow eyes", "blocks"]))
def test_back_transformed_interval_agrees_with_p_value(seed, name):
    _, (row,), _ = simulate_and_test(name, seed, "log", skewed=True)
    assume(not row["note"])
    assert row["ci_low"] <= row["difference"] <= row["ci_high"]
    assert (row["ci_low"] <= 0 <= row["ci_high"]) == (row["p_value"] >= 0.05)


@pytest.mark.parametrize("step", [1, -1])
def test_log_scale_is_not_used_when_it_contradicts_means(step):
    wt, ko = [[0.001] * 11 + [0.5], [0.03, 0.035] * 6][::step]
    tests = run_tests_on_values("two groups", wt=wt, ko=ko)
    assert {row["scale"] for row in tests.comparisons + tests.effects} == {"plain"}
    assert_t_test(tests.comparisons[0], stats.ttest_ind(ko, wt, equal_var=False))
    (row,) = run_tests_on_values("two groups", "log", wt=wt, ko=ko).comparisons
    assert np.isnan(row["p_value"]) and "--scale plain" in row["note"]


@given(
    st.lists(st.sampled_from([0, 0.001, 0.03, 0.035, 0.5]), min_size=8, max_size=40),
    st.sampled_from(["two groups", "fellow eyes"]),
    st.sampled_from(["auto", "log"]),
)
def test_direction_difference_and_interval_agree(values, name, scale):
    groups = dict(zip(DESIGNS[name].factors[0].levels, (values[::2], values[1::2]), strict=True))
    (row,) = run_tests_on_values(name, scale, **groups).comparisons
    assume(not row["note"])
    assert row["ci_low"] <= row["difference"] <= row["ci_high"]
    assert (row["ci_low"] * row["ci_high"] > 0) == (row["p_value"] < 0.05)
    assert row["p_value"] >= 0.05 or row["effect_size"] * row["difference"] > 0


@pytest.mark.parametrize("floor", [0, 0.0002])
def test_interval_of_mostly_zero_values_is_not_inflated(floor):
    wt, ko = [0, 0, floor, 0], [0, floor, 0, 0.064]
    (row,) = run_tests_on_values("two groups", wt=wt, ko=ko).comparisons
    expected = stats.ttest_ind(ko, wt, equal_var=False).confidence_interval().high
    assert row["ci_low"] < 0 and row["ci_high"] == pytest.approx(expected)


def test_adjust_holm_ignores_nan():
    assert adjust_holm(np.array([0.04, np.nan, 0.01, 0.03])) == pytest.approx(
        [0.06, np.nan, 0.03, 0.06], nan_ok=True
    )


def test_effect_size_is_hedges_g():
    (row,) = run_tests_on_values("two groups", wt=[10, 11, 12], ko=[12, 13, 14]).comparisons
    assert row["effect_size"] == pytest.approx(2 * 0.8)


@pytest.mark.parametrize(
    ("ko", "reason"),
    [
        ([1, 2], "fewer than 3"),
        ([1, 2, np.nan], "fewer than 3"),
        ([0, 0, 0], "zero variance"),
        ([0.1] * 3, "zero variance"),
    ],
)
def test_missing_p_value_has_note(ko, reason):
    tests = run_tests_on_values("two groups", wt=[0, 0, 0], ko=ko)
    for row in tests.comparisons + tests.effects:
        assert np.isnan(row["p_value"]) and reason in row["note"]


def test_false_positive_rate_is_near_five_percent():
    """Pooled over all designs. tests/benchmarks/batch.py measures each design with 2,000 studies."""
    for skewed in (False, True):
        rates = [
            estimate_rejection_rates(design, 80, seed, skewed=skewed)
            for seed, design in enumerate(DESIGNS.values())
        ]
        all_rates = list(itertools.chain.from_iterable(r.values() for r in rates))
        assert 0.03 <= np.mean(all_rates) <= 0.07 and max(all_rates) < 0.14


@pytest.mark.parametrize("name", DESIGNS)
def test_simulated_effect_is_detected(name):
    design = DESIGNS[name]
    rates = estimate_rejection_rates(design, 8, effect=2, units=(5, 6))
    assert rates[":".join(factor.name for factor in design.factors)] > 0.8
    assert rates[f"any {design.factors[-1].name} comparison"] > 0.8


@pytest.mark.parametrize(
    ("levels", "expected_order"),
    [
        ("0|100|5|20", "0|5|20|100"),
        ("1 µM|0|500 nM|0,1 mM", "0|500 nM|1 µM|0,1 mM"),
        ("2 h|30 min|1 day|vehicle", "30 min|2 h|1 day"),
        ("P180|P30|P45", "P30|P45|P180"),
        ("day 14|Day 7", "Day 7|day 14"),
        ("1e-6|1e-7|0", "0|1e-7|1e-6"),
        ("1 500|0,5|20", "0,5|20|1 500"),
        ("6.25|3.125|100", "3.125|6.25|100"),
        ("clone 2|clone 1|clone 3", None),
        ("5 mg|2 h|1 h", None),
        ("wt|ko|5", None),
    ],
)
def test_parse_quantities_orders_levels_numerically(levels, expected_order):
    quantities = parse_quantities(levels.split("|"))
    assert (quantities and "|".join(sorted(quantities, key=quantities.get))) == expected_order


@pytest.mark.parametrize("levels", ["0|500|1.500", "0|0,5|1.500", "0.5|1,500"])
def test_parse_quantities_rejects_ambiguous_separator(levels):
    with pytest.raises(InputError, match="thousands or decimals"):
        parse_quantities(levels.split("|"))


def test_format_p_value_and_number_round_to_significant_figures():
    assert [format_p_value(p) for p in (0, 3e-9, 0.00042, 0.04996, 0.2, 1)] == [
        "< 0.0001",
        "< 0.0001",
        "0.00042",
        "0.04996",
        "0.20",
        "1.0",
    ]
    assert [format_number(v) for v in (0, 0.000321, -0.015, 1234.5)] == [
        "0",
        "0.000321",
        "-0.0150",
        "1,234",
    ]


def test_f_test_is_undefined_if_weighted_groups_have_no_variance():
    groups = encode_one_hot([0, 0, 1, 1, 2, 2])
    scores = np.array([[0], [0], [1], [3], [0], [0]], float)
    assert run_f_test(scores, groups, np.array([[-1.0, 0, 1]]), groups) is None
