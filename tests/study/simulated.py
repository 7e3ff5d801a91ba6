"""Simulated samples for every design, shared by the tests and the benchmarks."""

import itertools

import numpy as np

from tj_skeleton.study.design.model import Design, Factor, Sample, Unit
from tj_skeleton.study.statistics.hypothesis_tests import run_hypothesis_tests

METRIC = "break_fraction"


def build_factor(name, levels, **flags):
    return Factor(name=name, levels=tuple(levels.split()), control=levels.split()[0], **flags)


def build_design(*factors, block=None):
    return Design(unit="animal", factors=factors, block=block)


GENOTYPE, TREATMENT = build_factor("genotype", "wt ko"), build_factor("treatment", "vehicle drug")
WITHIN_TREATMENT = build_factor("treatment", "vehicle drug", is_within=True)
TIME = build_factor("time", "1 2 3 4", is_within=True, is_ordered=True)
DESIGNS = {
    "two groups": build_design(GENOTYPE),
    "three groups": build_design(build_factor("group", "a b c")),
    "four doses": build_design(build_factor("dose", "0 5 20 100", is_ordered=True)),
    "two factors": build_design(GENOTYPE, TREATMENT),
    "blocks": build_design(TREATMENT, block="day"),
    "two factors in blocks": build_design(GENOTYPE, TREATMENT, block="day"),
    "fellow eyes": build_design(WITHIN_TREATMENT),
    "time points": build_design(TIME),
    "fellow eyes in two genotypes": build_design(GENOTYPE, WITHIN_TREATMENT),
    "time points in two genotypes": build_design(GENOTYPE, TIME),
    "regions of fellow eyes": build_design(
        WITHIN_TREATMENT, build_factor("region", "centre middle rim", is_within=True)
    ),
}


def simulate_samples(design, rng, *, skewed=False, effect=1.0, units=(3, 6)):
    """Simulate one study, with random effects of block, unit and sample, and Poisson counting noise.

    Each group's unit count is drawn from the inclusive range `units`. `effect` multiplies the last
    group's mean. `skewed` values are counts of rare breaks, near 0.005 and sometimes exactly 0.
    """
    between = [f for f in design.factors if not f.is_within]
    log_sd = 0.8 if skewed else 0.12
    block_effects, samples = rng.normal(0, log_sd, 3), []
    for between_levels in itertools.product(*(f.levels for f in between)):
        groups = [group for group in design.groups if set(between_levels) <= set(group)]
        for index in range(rng.integers(units[0], units[1] + 1)):
            unit = Unit(str(index % 3) if design.block else "", f"{between_levels}{index}")
            unit_effect = rng.normal(0, log_sd) + (block_effects[index % 3] if design.block else 0)
            # A random walk, so that neighbouring time points are more correlated than distant ones.
            drift = rng.normal(0, log_sd / 2, len(groups)).cumsum()
            drift = drift - drift.mean() + rng.normal(0, log_sd / 4, len(groups))
            for group, group_drift in zip(groups, drift, strict=True):
                rate = np.exp(unit_effect + group_drift) * (
                    effect if group == design.groups[-1] else 1
                )
                break_count = rng.poisson(rate * (5 if skewed else 300))
                value = break_count * rng.lognormal(0, 0.05) / (1500 if skewed else 3000)
                samples.append(Sample(unit, group, {METRIC: min(value, 1.0)}))
    return samples


def estimate_rejection_rates(design, study_count, seed=0, **options):
    """Return the fraction of studies with p < 0.05: per term, and in any comparison of each factor."""
    rng, rejections = np.random.default_rng(seed), {}
    for _ in range(study_count):
        tests = run_hypothesis_tests(design, simulate_samples(design, rng, **options), [METRIC])
        for row in tests.effects:
            rejections.setdefault(row["term"], []).append(row["p_value"] < 0.05)
        for factor in design.factors:
            rejections.setdefault(f"any {factor.name} comparison", []).append(
                any(
                    row["p_adjusted"] < 0.05
                    for row in tests.comparisons
                    if row["factor"] == factor.name
                )
            )
    return {name: float(np.mean(flags)) for name, flags in rejections.items()}
