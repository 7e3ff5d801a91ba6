import sys

import numpy as np
import pytest
import tifffile

from helpers import COMMAND, read_summary, run_cli, run_process, write_hyperstack
from tj_skeleton.cli import doctor


def list_imported_modules(*arguments):
    code = "import sys, atexit; from tj_skeleton.cli.main import main; atexit.register(lambda: print(*sys.modules)); main()"
    return set(run_process(sys.executable, "-c", code, *arguments).assert_ok().stdout.split())


def test_heavy_imports_are_lazy(field_file, tmp_path):
    assert not list_imported_modules("--help") & {"numpy", "pandas", "onnxruntime"}
    assert not list_imported_modules("analyze", field_file, "-o", tmp_path / "out") & {
        "torch",
        "jpype",
        "nd2",
        "liffile",
        "matplotlib",
        "scipy",
    }


def test_demo_is_labelled_as_simulated(tmp_path):
    assert "not a real image" in run_cli("demo", "-o", tmp_path).assert_ok().stdout
    row = read_summary(tmp_path).iloc[0]
    assert row["cell_count"] > 50 and row["break_fraction"] == pytest.approx(0.03, abs=0.01)


def test_options_reach_the_analysis(field, noise, tmp_path):
    path = write_hyperstack(tmp_path / "a.tif", np.array([noise, field.image]), "CYX")
    original_bytes = path.read_bytes()
    run_cli("analyze", path, "-o", tmp_path / "out").assert_refused("channels 1, 2", "--channel")
    run_cli(
        "analyze", path, "-o", tmp_path / "out", "--channel", 2, "--pixel-size", 0.25
    ).assert_ok()
    assert read_summary(tmp_path / "out")["pixel_size_um"][0] == 0.25
    assert path.read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--channel", "3"], "no single channel"),
        (["--channel", "0"], "no single channel"),
        (["--pixel-size", "-1"], "pixel size"),
        (["--pixel-size", "nan"], "pixel size"),
        (["--cell-diameter", "1"], "cell diameter"),
        (["--projection", "mean"], "avg"),
        (["--axes", "XY"], "Invalid axes"),
        (["--model", "absent.onnx"], "no model"),
        (["--imagej", "absent"], "ImageJ"),
    ],
)
def test_invalid_option_gives_one_line_error(field_file, tmp_path, options, message):
    run_process(*COMMAND, "analyze", field_file, "-o", tmp_path / "out", *options).assert_refused(
        message
    )
    assert not list(tmp_path.glob("out/[!.]*"))


def test_invalid_path_gives_one_line_error(field_file, tmp_path):
    tifffile.imwrite(tmp_path / "tiny.tif", np.ones((10, 10), np.uint8))
    (tmp_path / "scan.vsi").write_text("x")
    for name, message in (
        ("tiny.tif", "too small"),
        ("absent.tif", "no file"),
        ("scan.vsi", "--imagej"),
        ("*.czi", "No image"),
    ):
        run_cli("analyze", tmp_path / name, "-o", tmp_path / "out").assert_refused(message)
    run_cli("analyze", field_file, "-o", field_file / "out").assert_refused("Cannot write")


def test_doctor_reports_conflicting_runtimes(monkeypatch):
    monkeypatch.setattr(doctor, "_get_version", lambda _: "1.0")
    state, detail = doctor._check_runtime()
    assert state == doctor.PROBLEM and "pip uninstall onnxruntime onnxruntime-gpu" in detail


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["analyze", "a.tif"], "--output"), (["analyse"], "analyze"), (["demo", "--stdy"], "--study")],
)
def test_usage_error_gives_one_line_error(arguments, message):
    run_cli(*arguments).assert_refused(message, "--help")
