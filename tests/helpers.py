"""Helpers for the tests and benchmarks, which run the product through its public interfaces."""

import contextlib
import io
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile

import tj_skeleton
from tj_skeleton.cli.main import main

ROOT = Path(__file__).parents[1]
IJ_JAR = os.environ.get("IJ_JAR", "/usr/share/java/ij.jar")
COMMAND = [sys.executable, "-m", "tj_skeleton"]
NEEDS_NEW_MODEL = pytest.mark.xfail(
    reason="the shipped model is outside the tolerance", raises=AssertionError, strict=True
)


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str

    def assert_ok(self):
        assert self.exit_code == 0, self.stderr
        return self

    def assert_refused(self, *fragments):
        """Assert a non-zero exit code, and one line on stderr that contains all `fragments`."""
        assert self.exit_code != 0
        assert len(self.stderr.strip().splitlines()) == 1, self.stderr
        for fragment in fragments:
            assert fragment in self.stderr


def run_cli(*arguments):
    """Run the command line in this process."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as error:
            return CommandResult(error.code, stdout.getvalue(), stderr.getvalue())
    raise AssertionError("main() returned instead of raising SystemExit")


def run_process(*arguments, **options):
    process = subprocess.run(
        list(map(str, arguments)), capture_output=True, text=True, timeout=300, **options
    )
    return CommandResult(process.returncode, process.stdout, process.stderr)


def write_hyperstack(path, array, axes, pixel_size_um=0.5, **metadata):
    """Write an ImageJ TIFF. `pixel_size_um` is one value, or the height and width."""
    path.parent.mkdir(parents=True, exist_ok=True)
    resolution = 1 / np.broadcast_to(pixel_size_um, 2)[::-1]
    tifffile.imwrite(
        path,
        array,
        imagej=True,
        resolution=tuple(resolution),
        metadata={"axes": axes, "unit": "um", **metadata},
    )
    return path


def compute_summary(source, **settings):
    return tj_skeleton.analyze(source, **settings).summary


def read_summary(directory):
    return pd.read_csv(
        directory / "summary.csv", dtype={"image": str}, keep_default_na=False, na_values=[""]
    )
