"""The files that `report` writes."""

from xml.etree import ElementTree

import numpy as np
import openpyxl
import pandas as pd
import pytest
import tifffile

from helpers import read_summary, run_cli, write_hyperstack
from study.stored import (
    PRIMARY_METRIC,
    limit_dot_plots,
    store_result,
    store_study,
    write_sample_sheet,
)
from tj_skeleton.cli.demo import GAP_FRACTION_BY_GROUP
from tj_skeleton.results.run_metadata import LENGTHS_BY_THRESHOLD_KEY, read_run_metadata
from tj_skeleton.tracing.edits import Edit, Edits


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    results_directory = tmp_path_factory.mktemp("study")
    run_cli("demo", "--study", "-o", results_directory).assert_ok()
    return results_directory


def test_dose_response_is_recovered_from_simulated_images(demo_directory):
    animals, tests = (
        pd.read_csv(demo_directory / "animals.csv"),
        pd.read_csv(demo_directory / "statistics.csv"),
    )
    assert not read_summary(demo_directory)["cell_free_fraction"].any()  # three have a giant cell
    assert animals.groupby("group", sort=False)[PRIMARY_METRIC].mean().tolist() == pytest.approx(
        list(GAP_FRACTION_BY_GROUP.values()), rel=0.25, abs=0.01
    )
    primary = tests[tests["role"] == "primary"]
    assert primary["n_group"].tolist() == [4, 4] and (primary["p_adjusted"] < 0.05).all()
    assert 0 < primary["difference"].iloc[0] < primary["difference"].iloc[1]
    effects = pd.read_csv(demo_directory / "effects.csv").set_index(["metric", "term"])
    assert effects.loc[(PRIMARY_METRIC, "group (trend)"), "p_value"] < 0.01


def test_report_repeats_comparisons_at_other_break_thresholds(demo_directory):
    page = (demo_directory / "report.html").read_text("utf-8")
    section = page.partition("Sensitivity to the break threshold")[2].partition("<h2>")[0]
    metadata = read_run_metadata(demo_directory / "simulated-03-2")
    thresholds = list(metadata[LENGTHS_BY_THRESHOLD_KEY])
    assert len(thresholds) > 1 and section.count(" versus ") == 2 * len(thresholds)
    assert all(f"<span>{threshold}</span>" in section for threshold in thresholds)


def test_workbook_matches_csv_tables(demo_directory):
    workbook, animals = (
        pd.read_excel(demo_directory / "results.xlsx", None),
        pd.read_csv(demo_directory / "animals.csv"),
    )
    for name in ("animals", "statistics", "effects", "cell_areas"):
        pd.testing.assert_frame_equal(
            workbook[name], pd.read_csv(demo_directory / f"{name}.csv"), check_dtype=False
        )
    prism = workbook[f"Prism {PRIMARY_METRIC}"]
    assert list(prism) == list(GAP_FRACTION_BY_GROUP) and len(workbook["images"]) == 24
    assert prism.to_numpy().T.ravel() == pytest.approx(animals[PRIMARY_METRIC].to_numpy())


def test_cell_table_and_area_distribution_match_image_tables(demo_directory):
    cells, areas = (
        pd.read_csv(demo_directory / "cells.csv"),
        pd.read_csv(demo_directory / "cell_areas.csv"),
    )
    assert len(cells) == pd.read_csv(demo_directory / "summary.csv")["cell_count"].sum()
    image_cells = pd.read_csv(demo_directory / "simulated-03-2/cells.csv")
    pooled = cells[cells["image"] == "simulated-03-2"]
    assert (
        set(pooled["animal"]) == {"mouse 3"}
        and pooled["area_um2"].tolist() == image_cells["area_um2"].tolist()
    )
    assert areas.groupby("animal")["share"].sum().to_numpy() == pytest.approx(1, abs=1e-5)
    mouse, bins = cells[cells["animal"] == "mouse 3"], areas[areas["animal"] == "mouse 3"]
    limit = bins["to_area_um2"].iloc[18]
    expected = np.average(mouse["area_um2"] < limit, weights=mouse["frame_weight"])
    assert 0 < expected < 1 and bins["share"].iloc[:19].sum() == pytest.approx(expected, abs=1e-5)


@limit_dot_plots()
def test_rerun_replaces_only_generated_files(saved_result, tmp_path):
    results_directory = tmp_path / "out"
    rows = [
        (f"m{n // 2}", f"w{n // 2}", "ab"[n // 6], "nt"[n % 2], 0.1 + n / 100) for n in range(12)
    ]
    sheet = store_study(saved_result, results_directory, "animal,well,group,region", rows)
    (results_directory / "scan3/cells.csv").unlink()
    text = sheet.read_text()
    user_file = sheet.rename(results_directory / "animals.csv")
    run_cli("report", results_directory, "--samples", user_file, "--control", "a").assert_refused(
        "animals.csv", "not be replaced"
    )
    assert user_file.read_text() == text
    user_file.rename(sheet)

    assert (
        "cells.csv is missing or corrupt: scan3"
        in run_cli("report", results_directory, "--control", "a").assert_ok().stderr
    )
    assert set(pd.read_csv(results_directory / "statistics_by_region.csv")["region"]) == {"n", "t"}
    assert "By region" in (results_directory / "report.html").read_text()
    options = [
        "--unit",
        "well",
        "--factor",
        "region",
        "--factor",
        "group",
        "--control",
        "n",
        "--control",
        "a",
    ]
    run_cli("report", results_directory, *options).assert_ok()
    assert not [
        path
        for path in results_directory.glob("*.csv")
        if "animals" in path.name or "region" in path.name
    ]
    assert list(pd.read_csv(results_directory / "units.csv"))[:4] == [
        "well",
        "region",
        "group",
        "image_count",
    ]
    prism = pd.read_excel(
        results_directory / "results.xlsx", f"Prism {PRIMARY_METRIC}", index_col=0
    )
    assert prism.loc["w4"].dropna().to_dict() == pytest.approx({"n, b": 0.18, "t, b": 0.19})


@limit_dot_plots()
def test_modified_report_files_are_not_overwritten(saved_result, tmp_path):
    directory, rows = tmp_path / "out", [(n, "ab"[n // 2], 0.1) for n in range(4)]
    store_study(saved_result, directory, "animal,group", rows)
    for options, filenames in (
        (("--control", "a"), ("results.xlsx", f"figures/{PRIMARY_METRIC}.svg")),
        (("--blind",), ("blind.html", "blind-key.csv")),
    ):
        run_cli("report", directory, *options).assert_ok()
        for path in (directory / filename for filename in filenames):
            path.write_bytes(modified := path.read_bytes() + b"\n")
            run_cli("report", directory, *options).assert_refused(path.name, "not be replaced")
            assert path.read_bytes() == modified
            path.unlink()


def test_time_points_are_sorted_and_have_time_in_seconds(field, tmp_path):
    frames, output_directory = np.array([field.image[:96, :96]] * 10), tmp_path / "out"
    write_hyperstack(tmp_path / "in/a.tif", frames, "TYX", finterval=2.5, tunit="min")
    ome = {"axes": "TYX", "TimeIncrement": 150_000, "TimeIncrementUnit": "ms"}
    tifffile.imwrite(tmp_path / "in/b.ome.tif", frames[:2], metadata=ome)
    run_cli(
        "analyze", tmp_path / "in", "-o", output_directory, "--workers", 1, "--cell-diameter", 32
    ).assert_ok()
    time_points = [*range(1, 11), 1, 2]
    times_s = [150 * (point - 1) for point in time_points]
    assert read_summary(output_directory)[["time_point", "time_s"]].T.to_numpy().tolist() == [
        time_points,
        times_s,
    ]
    write_sample_sheet(
        output_directory / "samples.csv", [["image", "well"], ["a", "a"], ["b", "b"]]
    )
    run_cli("report", output_directory, "--factor", "time").assert_ok()
    units = pd.read_csv(output_directory / "units.csv")
    assert [units["time"].tolist(), units["time_s"].tolist()] == [
        sorted(time_points),
        sorted(times_s),
    ]
    assert pd.read_csv(output_directory / "units_by_time.csv")["time_s"].tolist() == sorted(times_s)
    assert pd.read_csv(output_directory / "event_rates.csv")["division_rate_per_h"].tolist() == [
        0,
        0,
    ]
    assert "Time (min)" in (output_directory / "figures/border_loss.svg").read_text()


@limit_dot_plots()
def test_special_characters_in_names_remain_text(saved_result, tmp_path):
    names, results_directory = (
        ["=1+1", "<script>alert(1)", 'β "x", y', "TRUE", "007", "$a_b$", "#N&A"],
        tmp_path / "out",
    )
    for name in names:
        store_result(saved_result, results_directory, name)
    escaped_names = [f"'{name}" if name[0] == "=" else name for name in names]
    write_sample_sheet(
        results_directory / "samples.csv",
        [["image", "animal", "group"], *([name] * 3 for name in escaped_names)],
    )
    run_cli("report", results_directory, "--control", "=1+1").assert_ok()
    for table in ("animals.csv", "cells.csv"):
        assert (
            list(
                pd.read_csv(results_directory / table, dtype=str, na_filter=False)[
                    "animal"
                ].unique()
            )
            == escaped_names
        )
    workbook = openpyxl.load_workbook(results_directory / "results.xlsx")
    assert [cell.value for cell in workbook[f"Prism {PRIMARY_METRIC}"][1]] == names
    assert {cell.data_type for sheet in workbook for row in sheet for cell in row} == {"s", "n"}
    assert "<script>alert" not in (results_directory / "report.html").read_text()
    assert set(names) <= set(
        ElementTree.parse(results_directory / f"figures/{PRIMARY_METRIC}.svg").getroot().itertext()
    )


def test_edit_newer_than_result_is_rejected(saved_result, tmp_path):
    results_directory = tmp_path / "out"
    store_study(
        saved_result, results_directory, "animal,group", [(n, "ab"[n // 2], 0.1) for n in range(4)]
    )
    Edits((640, 768), (Edit.from_xy("accept-break", [[(5, 5)]]),)).write_json(
        results_directory / "scan0.edits.json"
    )
    Edits((640, 768), (Edit.from_xy("reject-break", [[(5, 5)]]),)).write_json(
        results_directory / "scan2.edits.json"
    )
    run_cli("report", results_directory, "--control", "a").assert_refused(
        "corrections to scan2 have changed"
    )
