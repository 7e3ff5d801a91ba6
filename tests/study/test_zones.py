"""Concentric zones as a within-unit factor."""

import json

import numpy as np
import pandas as pd
import pytest

from helpers import run_cli
from study.stored import limit_dot_plots, store_study
from tj_skeleton.results.run_metadata import RATIOS_KEY, ZONES_KEY

RINGS = ["0-500 um", "500-1000 um", "1000-1500 um"]
OPTIONS = ("--factor", "group", "--factor", "zone", "--control", "wt")


@pytest.fixture
def results_directory(saved_result, tmp_path):
    """Three animals in each group. The ko group has border loss only in the central ring."""
    results_directory, rng = tmp_path / "out", np.random.default_rng(0)
    store_study(
        saved_result,
        results_directory,
        "animal,group",
        [(f"m{n}", "ko" if n > 2 else "wt", 0.1) for n in range(6)],
    )
    for n in range(6):
        run = json.loads((results_directory / f"scan{n}/run.json").read_text())
        for ring_index, ring in enumerate([*RINGS, "1500-2000 um"][: 3 + (n == 0)]):
            loss = 0.1 + 0.3 * (n > 2 and ring_index == 0) + rng.normal(0, 0.005)
            ratios = run[RATIOS_KEY] | {"border_loss": [loss, 1]}
            run[ZONES_KEY][ring] = {"summary": {"border_loss": loss}, RATIOS_KEY: ratios}
        (results_directory / f"scan{n}/run.json").write_text(json.dumps(run))
        cells = pd.read_csv(results_directory / f"scan{n}/cells.csv")
        cells.assign(zone=np.resize(RINGS, len(cells))).to_csv(
            results_directory / f"scan{n}/cells.csv", index=False
        )
    return results_directory


@limit_dot_plots()
def test_central_loss_gives_group_by_zone_interaction(results_directory):
    command = run_cli("report", results_directory, *OPTIONS).assert_ok()
    assert "only some images have were excluded: 1500-2000 um" in command.stderr
    assert "In 0-500 um, border loss was higher in ko than in wt" in command.stdout
    animals = pd.read_csv(results_directory / "animals.csv")
    assert len(animals) == 18 and animals["zone"].unique().tolist() == RINGS
    effects = (
        pd.read_csv(results_directory / "effects.csv")
        .query("metric == 'border_loss'")
        .set_index("term")
    )
    assert effects["p_value"]["group:zone"] < 1e-4
    cells = pd.read_csv(results_directory / "cells.csv")
    assert len(cells) == 6 * len(pd.read_csv(results_directory / "scan0/cells.csv"))
    assert (cells["zone"] == np.array(RINGS)[(cells["id"] - 1) % 3]).all()
    page = (results_directory / "report.html").read_text()
    assert "6 images from 6 animals" in page and "within each animal" in page


@limit_dot_plots()
def test_quality_order_and_methods_cover_every_zone_and_image(results_directory):
    path = results_directory / "scan4/run.json"
    run = json.loads(path.read_text())
    run["summary"]["quality"], run["zones_sha256"] = "unreliable", "drawn"
    path.write_text(json.dumps(run))
    run_cli("report", results_directory, *OPTIONS).assert_ok()
    page = (results_directory / "report.html").read_text()
    assert page.partition("unreliable first")[2].partition("<b>")[2].startswith("scan4")
    assert "Image quality: 5 good and 1 unreliable." in page and "90% interval" not in page
    images = pd.read_excel(results_directory / "results.xlsx", "images")
    assert len(images) == 18 and images["border_loss_low"].isna().all()
    assert "concentric rings in 5 images and drawn manually in 1 image" in page


def test_mismatched_or_missing_zones_are_rejected(results_directory):
    run = json.loads((results_directory / "scan1/run.json").read_text())
    for zones, expected_text in (
        ({"0-200 um": run[ZONES_KEY][RINGS[0]]}, "one --ring-width"),
        ({}, "no zones in scan1"),
    ):
        (results_directory / "scan1/run.json").write_text(json.dumps(run | {ZONES_KEY: zones}))
        run_cli("report", results_directory, *OPTIONS).assert_refused(expected_text)
