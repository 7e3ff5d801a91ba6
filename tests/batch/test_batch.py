import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from helpers import COMMAND, read_summary, run_cli, run_process, write_hyperstack
from tj_skeleton.simulation.fields import simulate_field


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    for seed in range(10):
        write_hyperstack(
            directory / f"f{seed}.tif", simulate_field(seed, shape=(400, 400)).image, "YX"
        )
    return directory


def read_tables(directory):
    return {
        p.relative_to(directory): p.read_bytes()
        for p in directory.rglob("*.csv")
        if not p.parent.name.startswith(".")
    }


@pytest.fixture(scope="module")
def expected_tables(image_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("undisturbed")
    run_cli("analyze", image_directory, "-o", directory, "--workers", 1).assert_ok()
    return read_tables(directory)


def start_batch(image_directory, output_directory):
    """Start a batch with two workers, and return its process once one image has finished."""
    batch = subprocess.Popen(
        [*COMMAND, "analyze", image_directory, "-o", output_directory, "--workers", "2"],
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    while not list(output_directory.glob("f*/run.json")):
        assert batch.poll() is None
        time.sleep(0.01)
    return batch


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_killed_batch_resumes_to_same_tables(
    image_directory, expected_tables, tmp_path, signal_number
):
    with start_batch(image_directory, tmp_path) as batch:
        os.killpg(batch.pid, signal_number)
    assert batch.returncode != 0
    assert (
        " 0 unchanged"
        not in run_cli("analyze", image_directory, "-o", tmp_path, "--workers", 1)
        .assert_ok()
        .stdout
    )
    assert read_tables(tmp_path) == expected_tables


def test_killed_worker_loses_no_results(image_directory, expected_tables, tmp_path):
    with start_batch(image_directory, tmp_path) as batch:
        next(
            p for p in psutil.Process(batch.pid).children() if "spawn_main" in " ".join(p.cmdline())
        ).kill()
    assert batch.returncode == 0
    assert read_tables(tmp_path) == expected_tables


def test_dask_cluster_gives_same_tables(image_directory, expected_tables, tmp_path):
    script = (
        "import subprocess, sys, distributed\n"
        "with distributed.LocalCluster(n_workers=2, threads_per_worker=1, host='127.0.0.1', "
        "dashboard_address=None) as cluster:\n"
        "    sys.exit(subprocess.call([*sys.argv[1:], '--scheduler', cluster.scheduler_address]))"
    )
    run_process(
        sys.executable, "-c", script, *COMMAND, "analyze", image_directory, "-o", tmp_path
    ).assert_ok()
    assert read_tables(tmp_path) == expected_tables


def test_rerun_skips_only_unchanged_images(field, field_file, tmp_path):
    def is_reanalysed(*options):
        return (
            "1 analysed"
            in run_cli("analyze", field_file, "-o", tmp_path / "out", *options).assert_ok().stdout
        )

    assert is_reanalysed() and not is_reanalysed()
    assert is_reanalysed("--break-threshold", 0.3) and is_reanalysed()
    file_status = field_file.stat()
    write_hyperstack(field_file, field.image[::-1], "YX")
    os.utime(field_file, ns=(file_status.st_atime_ns, file_status.st_mtime_ns))
    assert is_reanalysed()
    (tmp_path / "out/field/cells.csv").unlink()
    assert is_reanalysed()
    metadata_path = tmp_path / "out/field/run.json"
    metadata_path.write_text(
        json.dumps(json.loads(metadata_path.read_text()) | {"model_sha256": "another"})
    )
    assert is_reanalysed()


def test_unreadable_file_is_reported_and_others_finish(field_file, tmp_path):
    (truncated_file := field_file.with_name("bad.tif")).write_bytes(field_file.read_bytes()[:5000])
    run_cli("analyze", field_file.parent / "*.tif", "-o", tmp_path / "out").assert_refused(
        "bad.tif"
    )
    assert read_summary(tmp_path / "out")["image"].tolist() == ["field"]
    assert "bad.tif" in (tmp_path / "out/failures.csv").read_text()
    truncated_file.write_bytes(field_file.read_bytes())
    run_cli("analyze", field_file.parent, "-o", tmp_path / "out").assert_ok()
    assert not (tmp_path / "out/failures.csv").exists()


def test_equal_stems_get_distinct_names_and_outputs_are_not_inputs(field, tmp_path):
    for directory, image in (("m1", field.image), ("m2", field.image[:200])):
        write_hyperstack(tmp_path / directory / "a.tif", image, "YX")
    output_directory = tmp_path / "out"
    for source in (tmp_path / "m1", tmp_path / "m2", tmp_path, tmp_path / "**" / "*.tif"):
        run_cli("analyze", source, "-o", output_directory).assert_ok()
    rows = read_summary(output_directory)
    assert rows["image"].tolist() == ["a", "m2_a"] and rows["cell_count"].nunique() == 2


def test_moved_inputs_keep_their_rows(field_file, tmp_path):
    run_cli("analyze", field_file, "-o", tmp_path / "out").assert_ok()
    run_cli(
        "analyze", field_file.parent.rename(tmp_path / "moved"), "-o", tmp_path / "out"
    ).assert_ok()
    assert read_summary(tmp_path / "out")["image"].tolist() == ["field"]


def test_each_time_point_is_one_row(field, noise, tmp_path):
    path = write_hyperstack(tmp_path / "a.tif", np.array([field.image, noise]), "TYX")
    run_cli("analyze", path, "-o", tmp_path / "out").assert_ok()
    rows = read_summary(tmp_path / "out")
    assert rows["image"].tolist() == ["a_t1", "a_t2"] and (rows["cell_count"] > 0).tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize("section", ["source", "settings", "summary"])
def test_damaged_run_metadata_triggers_reanalysis(field_file, tmp_path, section):
    run_cli("analyze", field_file, "-o", tmp_path / "out").assert_ok()
    metadata_path = tmp_path / "out/field/run.json"
    metadata_path.write_text(json.dumps(json.loads(metadata_path.read_text()) | {section: {}}))
    assert "1 analysed" in run_cli("analyze", field_file, "-o", tmp_path / "out").assert_ok().stdout
    assert read_summary(tmp_path / "out")["image"].tolist() == ["field"]
