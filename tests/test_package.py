"""Package metadata, and installation from a wheel and a git URL without torch or Java."""

import shutil
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from helpers import ROOT, read_summary, run_process

UV = [sys.executable, "-m", "uv"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]


def test_requires_python_admits_only_checked_versions():
    """tools/check_wheels.py checks the versions in the classifiers."""
    checked = [text.split()[-1] for text in PROJECT["classifiers"] if ":: Python :: 3." in text]
    versions = [f"3.{minor}" for minor in range(30)]
    assert list(SpecifierSet(PROJECT["requires-python"]).filter(versions)) == checked


def test_every_runtime_dependency_has_minimum_version():
    extras = [lines for name, lines in PROJECT["optional-dependencies"].items() if name != "dev"]
    requirements = [
        Requirement(line) for lines in (PROJECT["dependencies"], *extras) for line in lines
    ]
    bounded = {r.name for r in requirements if any(s.operator == ">=" for s in r.specifier)}
    assert bounded == {requirement.name for requirement in requirements}


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A new git repository with the working tree's files."""
    directory = tmp_path_factory.mktemp("clone")
    for name in (
        run_process("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT)
        .assert_ok()
        .stdout.splitlines()
    ):
        if (ROOT / name).exists():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "test"],
    ):
        run_process("git", *command, cwd=directory).assert_ok()
    return directory


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs(clone, field_file, tmp_path, source):
    requirement = f"git+{clone.as_uri()}"
    if source == "wheel":  # built from the source archive, which must also be complete
        run_process(*UV, "build", "-o", tmp_path / "dist", clone).assert_ok()
        requirement = next((tmp_path / "dist").glob("*.whl"))
    run_process(*UV, "venv", "--python", sys.executable, tmp_path / "env").assert_ok()
    run_process(*UV, "pip", "install", "--python", tmp_path / "env", requirement).assert_ok()
    assert not list((tmp_path / "env").glob("lib/*/site-packages/torch"))

    def run_installed(*arguments):
        return run_process(
            tmp_path / "env/bin/tj-skeleton", *arguments, cwd=tmp_path, env={"PATH": ""}
        )

    run_installed("analyze", field_file, "-o", "out").assert_ok()
    assert read_summary(tmp_path / "out")["cell_count"][0] > 100
    Path(tmp_path, "s.csv").write_text("image,animal,group\nfield,a,g\n")
    if source == "wheel":
        run_installed("report", "out", "--samples", "s.csv").assert_ok()
    (tmp_path / "plugins").mkdir()
    run_installed("install-macro", ".").assert_ok()
    run_installed("train", "in", "-o", "model").assert_refused("[train]")
