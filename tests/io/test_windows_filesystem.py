"""Mocked Windows behaviour: an open file cannot be replaced, nor can its directory be moved."""

import os
from pathlib import Path

import pytest

from helpers import read_summary, run_cli, write_hyperstack
from tj_skeleton import InputError
from tj_skeleton.io import atomic
from tj_skeleton.io.atomic import translate_write_errors, write_text


@pytest.fixture
def open_files(monkeypatch):
    """A list of the paths that another program has open."""
    open_paths, original_open = [], Path.open

    def wrap_move(move):
        def move_unless_open(source, target, **options):
            if any(path.is_relative_to(source) or path == Path(target) for path in open_paths):
                raise PermissionError(13, "Access is denied", str(source))
            return move(source, target, **options)

        return move_unless_open

    def open_read_only(path, mode="r", *arguments, **options):
        if path in open_paths and set(mode) & set("wa+"):
            raise PermissionError(13, "Permission denied", str(path))
        return original_open(path, mode, *arguments, **options)

    for name in ("replace", "rename"):
        monkeypatch.setattr(os, name, wrap_move(getattr(os, name)))
    monkeypatch.setattr(Path, "open", open_read_only)
    monkeypatch.setattr(atomic, "_RETRY_DELAYS_S", (0,))
    return open_paths


@pytest.fixture
def small_image(field):
    return field.image[:130, :130]


@pytest.mark.parametrize("table", ["summary.csv", "a/cells.csv"])
def test_open_table_is_reported_and_nothing_is_lost(open_files, small_image, tmp_path, table):
    image_directory, output_directory = tmp_path / "in", tmp_path / "out"
    run_cli(
        "analyze",
        write_hyperstack(image_directory / "a.tif", small_image, "YX"),
        "-o",
        output_directory,
    ).assert_ok()
    write_hyperstack(image_directory / "b.tif", small_image[::-1], "YX")
    open_files.append(output_directory / table)
    before, command = (
        (output_directory / table).read_bytes(),
        ("analyze", image_directory, "-o", output_directory, "--pixel-size", 2),
    )
    run = run_cli(*command)
    assert run.exit_code and f"{output_directory / table} is open in another program" in run.stderr
    assert (output_directory / table).read_bytes() == before and not list(
        output_directory.glob(".partial*")
    )
    open_files.clear()
    assert "0 unchanged" not in run_cli(*command).assert_ok().stdout
    assert read_summary(output_directory)["pixel_size_um"].tolist() == [2, 2]


def test_briefly_open_file_is_retried(open_files, tmp_path, monkeypatch):
    open_files.append(tmp_path / "a.csv")
    monkeypatch.setattr(atomic.time, "sleep", lambda _: open_files.clear())
    write_text(tmp_path / "a.csv", "new")
    assert (tmp_path / "a.csv").read_text() == "new"


def test_sharing_violation_names_the_file(tmp_path):
    error = PermissionError(13, "in use", str(tmp_path / "failures.csv"))
    error.winerror = 32
    with (
        pytest.raises(InputError, match=r"failures\.csv is open"),
        translate_write_errors(tmp_path),
    ):
        raise error


def test_long_names_are_shortened_to_path_limit(small_image, tmp_path, monkeypatch):
    monkeypatch.setattr(atomic, "MAX_PATH_LENGTH", 259)
    for n in (1, 2):
        write_hyperstack(tmp_path / "in" / f"{'x' * 95}{n}{'y' * 95}.tif", small_image + n, "YX")
    for unchanged_count in (0, 2):
        run = run_cli("analyze", tmp_path / "in", "-o", tmp_path / "out").assert_ok()
        assert f"{unchanged_count} unchanged" in run.stdout
    assert max(len(str(path)) for path in (tmp_path / "out").rglob("*")) < 260
    assert read_summary(tmp_path / "out")["file"].str.len().tolist() == [195, 195]
