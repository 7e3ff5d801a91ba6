"""Metrics of a secondary channel, which only some studies have."""

import json

import pandas as pd
import pytest

from helpers import run_cli
from study.stored import limit_dot_plots, store_study
from tj_skeleton.results.run_metadata import RATIOS_KEY


@limit_dot_plots()
def test_secondary_channel_is_reported_and_can_be_primary(saved_result, tmp_path):
    results_directory = tmp_path / "out"
    store_study(
        saved_result, results_directory, "animal,group", [(n, "ab"[n // 3], 0.1) for n in range(6)]
    )
    for n, value in enumerate([0.1, 0.11, 0.12, 0.5, 0.51, 0.52]):
        if n == 5:
            command = run_cli(
                "report", results_directory, "--control", "a", "--primary", "ch2_border_loss"
            )
            command.assert_refused("not measured in scan5")
        run = json.loads((results_directory / f"scan{n}/run.json").read_text())
        run["summary"]["ch2_border_loss"], run[RATIOS_KEY]["ch2_border_loss"] = value, [value, 1]
        (results_directory / f"scan{n}/run.json").write_text(json.dumps(run))
        cells = pd.read_csv(results_directory / f"scan{n}/cells.csv").assign(ch2_coverage=1 - value)
        cells.to_csv(results_directory / f"scan{n}/cells.csv", index=False)
    command = run_cli(
        "report", results_directory, "--control", "a", "--primary", "ch2_border_loss"
    ).assert_ok()
    assert (
        "Channel 2 border loss was higher in b than in a: mean 0.510 versus 0.110" in command.stdout
    )
    workbook = pd.read_excel(results_directory / "results.xlsx", None)
    assert workbook["Prism ch2_border_loss"]["b"].tolist() == pytest.approx([0.5, 0.51, 0.52])
    assert workbook["images"]["ch2_border_loss"][0] == 0.1
    assert pd.read_csv(results_directory / "cells.csv")["ch2_coverage"][0] == 0.9
    assert (
        "Channel 2 border loss" in (results_directory / "figures/ch2_border_loss.svg").read_text()
    )
