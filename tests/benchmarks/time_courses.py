"""The false-positive rates of the tests over a movie's frames."""

from collections import defaultdict

import numpy as np
from common import print_metrics, register_benchmark, run_benchmarks

from study.simulated import GENOTYPE, build_design, build_factor
from tj_skeleton.study.design.model import Unit
from tj_skeleton.study.statistics.effects import run_effect_tests
from tj_skeleton.study.statistics.transforms import choose_transform

FRAMES = [str(number) for number in range(1, 31)]
TIME = build_factor("time", " ".join(FRAMES), is_within=True, is_ordered=True)


def simulate_values(rng, correlation, log_sd, mean_count):
    """Return Poisson counts of 3-6 units per group, whose log rates are stationary AR(1) series."""
    values = defaultdict(dict)
    for group in GENOTYPE.levels:
        for index in range(rng.integers(3, 7)):
            series = rng.normal(size=len(FRAMES))
            for t in range(1, len(series)):
                series[t] = correlation * series[t - 1] + (1 - correlation**2) ** 0.5 * series[t]
            counts = rng.poisson(mean_count * np.exp(log_sd * (series + rng.normal())))
            for frame, count in zip(FRAMES, counts, strict=True):
                values[group, frame][Unit("", f"{group}{index}")] = float(count)
    return values


@register_benchmark
def correlated_frames(*_):
    rng, design = np.random.default_rng(0), build_design(GENOTYPE, TIME)
    for parameters in ((0.9, 0.15, 300), (0.9, 0.6, 5), (0.5, 0.6, 5), (0.99, 0.6, 50)):
        rejections = defaultdict(list)
        for _ in range(700):
            values = simulate_values(rng, *parameters)
            transform = choose_transform(np.array([*v.values()]) for v in values.values())
            for row in run_effect_tests(design, values, transform):
                rejections[row["term"]].append(row["p_value"] < 0.05)
        print_metrics(str(parameters), **{t: np.mean(flags) for t, flags in rejections.items()})


if __name__ == "__main__":
    run_benchmarks()
