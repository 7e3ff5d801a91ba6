"""Time and memory of whole studies, and the error rates of their statistics."""

import json
import os
import resource
import time

import numpy as np
from common import EXECUTABLE, measure_command, print_metrics, register_benchmark, run_benchmarks
from playwright.sync_api import sync_playwright

from study.simulated import DESIGNS, METRIC, estimate_rejection_rates, simulate_samples
from study.stored import launch_browser, write_sample_sheet
from tj_skeleton.cli.demo import write_specimen
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.stacks import simulate_stack
from tj_skeleton.study.design.model import Sample, Unit
from tj_skeleton.study.statistics.hypothesis_tests import run_hypothesis_tests

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM", "OPENBLAS_NUM_THREADS"), "1"
)


def write_linked_images(directory, specimens, count):
    """Write `specimens`, and hard-link them until `directory` has `count` images."""
    files = [
        write_specimen(directory / f"{index}.tif", specimen)
        for index, specimen in enumerate(specimens)
    ]
    for index in range(len(files), count):
        os.link(files[index % len(files)], directory / f"{index}.tif")
    return directory


@register_benchmark
def time_study(_, temporary_directory):
    images = write_linked_images(
        temporary_directory / "in", map(simulate_stack, range(7001, 7006)), 60
    )
    (temporary_directory / "s.csv").write_text(
        "image,animal,group\n" + "".join(f"{n},m{n // 3},g{n // 3 % 3}\n" for n in range(60))
    )
    analyze_s = measure_command(EXECUTABLE, "analyze", images, "-o", temporary_directory / "two")[0]
    report_s = measure_command(
        EXECUTABLE,
        "report",
        temporary_directory / "two",
        "--samples",
        temporary_directory / "s.csv",
        "--control",
        "g0",
    )[0]
    rerun_s = measure_command(EXECUTABLE, "analyze", images, "-o", temporary_directory / "two")[0]
    one_thread_s = measure_command(
        EXECUTABLE,
        "analyze",
        images,
        "-o",
        temporary_directory / "one",
        "--workers",
        1,
        environment=ONE_THREAD,
    )[0]
    print_metrics(
        "60 simulated stacks",
        analyze_s=analyze_s,
        report_s=report_s,
        rerun_s=rerun_s,
        one_thread_s=one_thread_s,
        speed_up=one_thread_s / analyze_s,
    )


@register_benchmark
def score_memory(_, temporary_directory):
    for count in (60, 600):
        images = write_linked_images(
            temporary_directory / f"in{count}",
            (simulate_field(n, shape=(320, 320)) for n in range(5)),
            count,
        )
        seconds, gigabytes = measure_command(
            EXECUTABLE, "analyze", images, "-o", temporary_directory / str(count), "--workers", 2
        )
        print_metrics(f"{count} simulated fields", seconds=seconds, gigabytes=gigabytes)


def format_percentages(rates):
    return {name: f"{100 * rate:.1f}" for name, rate in rates.items()}


@register_benchmark
def score_false_positives(*_):
    """Print the percentage of 2,000 simulated studies with no effect that are significant."""
    for seed, (name, design) in enumerate(DESIGNS.items()):
        for kind in ("even", "skewed"):
            print_metrics(
                f"{name}, {kind}",
                **format_percentages(
                    estimate_rejection_rates(design, 2000, seed, skewed=kind == "skewed")
                ),
            )


@register_benchmark
def score_three_units(*_):
    """Print the false positive rate with three units in every group, and skewed values."""
    for seed, (name, design) in enumerate(DESIGNS.items()):
        print_metrics(
            name,
            **format_percentages(
                estimate_rejection_rates(design, 2000, seed, skewed=True, units=(3, 3))
            ),
        )


@register_benchmark
def score_unequal_variances(*_):
    """The last group has three units, and three times the SD of the others, which have six."""
    rng = np.random.default_rng(0)
    for name in ("two groups", "three groups", "four doses", "two factors"):
        design, p_values = DESIGNS[name], []
        for _ in range(2000):
            samples = [
                Sample(Unit("", f"{group}{n}"), group, {METRIC: value})
                for group in design.groups
                for n, value in enumerate(
                    rng.normal(0.3, *((0.06, 3) if group == design.groups[-1] else (0.02, 6)))
                )
            ]
            effects = run_hypothesis_tests(design, samples, [METRIC]).effects
            p_values.append([row["p_value"] for row in effects])
        terms, rates = [row["term"] for row in effects], (np.array(p_values) < 0.05).mean(axis=0)
        print_metrics(name, **format_percentages(dict(zip(terms, rates, strict=True))))


@register_benchmark
def score_planted_effects(*_):
    """One group's mean is doubled, or if skewed multiplied by ten. 400 studies of each design."""
    for skewed, effect in ((False, 2), (True, 10)):
        for name, design in DESIGNS.items():
            rng, rows = np.random.default_rng(0), []
            for _ in range(400):
                samples = simulate_samples(design, rng, skewed=skewed, effect=effect)
                rows.append(run_hypothesis_tests(design, samples, [METRIC]).comparisons[-1])
            true_difference = np.mean([row["mean_control"] for row in rows]) * (effect - 1)
            print_metrics(
                f"{name}, times {effect}",
                power=np.mean([row["p_adjusted"] < 0.05 for row in rows]),
                estimate_over_truth=np.mean([row["difference"] for row in rows]) / true_difference,
                interval_coverage=np.mean(
                    [row["ci_low"] <= true_difference <= row["ci_high"] for row in rows]
                ),
            )


@register_benchmark
def time_large_report(data_directory, temporary_directory):
    """600 images: the results of the real MDCK fields and RPE strips and of two simulated stacks, repeated."""
    stacks, original_directory = (
        write_linked_images(temporary_directory / "in", map(simulate_stack, (7001, 7002)), 2),
        temporary_directory / "few",
    )
    real_directories = (
        data_directory / "train/zo1-mdck-jahn",
        data_directory / "validation/rpe-emory",
    )
    measure_command(
        EXECUTABLE, "analyze", stacks, *real_directories, "-o", original_directory, "--workers", 1
    )
    originals, directory = (
        sorted(path.parent for path in original_directory.glob("*/run.json")),
        temporary_directory / "many",
    )
    for n in range(600):
        (directory / str(n)).mkdir(parents=True)
        for name in ("overlay.tif", "cells.csv"):
            os.link(originals[n % len(originals)] / name, directory / str(n) / name)
        metadata = json.loads((originals[n % len(originals)] / "run.json").read_text())
        metadata["source"]["sha256"] = str(n)
        (directory / str(n) / "run.json").write_text(json.dumps(metadata))
    rows = [[n, f"m{n // 10}", "abc"[n // 200]] for n in range(600)]
    write_sample_sheet(directory / "samples.csv", [["image", "animal", "group"], *rows])

    def get_cpu_seconds():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start_cpu_s = get_cpu_seconds()
    gigabytes = measure_command(EXECUTABLE, "report", directory, "--control", "a")[1]
    megabytes = (directory / "report.html").stat().st_size / 1e6
    print_metrics(
        "600 images",
        report_cpu_s=get_cpu_seconds() - start_cpu_s,
        gigabytes=gigabytes,
        page_mb=megabytes,
    )
    with sync_playwright() as playwright:
        page = launch_browser(playwright).new_page()
        start = time.perf_counter()
        page.goto((directory / "report.html").as_uri())
        load_s = time.perf_counter() - start
        first_paint_ms = page.evaluate(
            "performance.getEntriesByName('first-contentful-paint')[0].startTime"
        )
        print_metrics("in Chromium", result_shown_s=first_paint_ms / 1000, all_loaded_s=load_s)


if __name__ == "__main__":
    run_benchmarks()
