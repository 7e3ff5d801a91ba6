import json
import shutil

import numpy as np
import pandas as pd
import pytest
import roifile
import tifffile
from PIL import Image

import tj_skeleton
from helpers import read_summary, run_cli
from tj_skeleton.measures.columns import get_column_names
from tj_skeleton.results import writer
from tj_skeleton.results.writer import REQUIRED_FILES, TABLE_NAMES


@pytest.fixture(scope="module")
def result_directory(stack_result, tmp_path_factory):
    return stack_result.save(tmp_path_factory.mktemp("out"))


def test_every_file_and_column_is_written(result_directory, stack_result):
    assert sorted(path.name for path in result_directory.iterdir()) == sorted(
        [*REQUIRED_FILES, "ground.tif"]
    )
    assert list(read_summary(result_directory.parent)) == get_column_names("summary")
    for name in TABLE_NAMES:
        table = pd.read_csv(result_directory / f"{name}.csv")
        assert list(table) == get_column_names(name)
        pd.testing.assert_frame_equal(
            table.drop(columns="roi"),
            getattr(stack_result, name).drop(columns="roi").astype(float),
            check_dtype=False,
        )
    metadata = json.loads((result_directory / "run.json").read_text())
    assert (
        metadata["cell_diameter_px"] == pytest.approx(120, rel=0.15)
        and len(metadata["model_sha256"]) == 64
    )


def test_summary_agrees_with_exported_tables(result_directory):
    row = read_summary(result_directory.parent).iloc[0]
    cells, edges, junctions, breaks, lesions = (
        pd.read_csv(result_directory / f"{name}.csv") for name in TABLE_NAMES
    )
    assert row["lesion_count"] == len(lesions)
    assert (row["cell_count"], row["junction_count"], row["break_count"]) == (
        len(cells),
        len(junctions),
        len(breaks),
    )
    assert row["break_fraction"] == pytest.approx(
        breaks["length_um"].sum() / (edges["length_um"] - edges["ungraded_length_um"]).sum(),
        rel=1e-5,
    )
    assert row["mean_cell_area_um2"] == pytest.approx(
        np.average(cells["area_um2"], weights=cells["frame_weight"]), rel=1e-5
    )
    assert edges.groupby("cell_a")["length_px"].sum().add(
        edges.groupby("cell_b")["length_px"].sum(), fill_value=0
    ).to_numpy() == pytest.approx(cells["perimeter_px"], rel=1e-5)


def test_images_and_rois_agree_with_tables(result_directory, stack_result):
    with tifffile.TiffFile(result_directory / "skeleton.tif") as file:
        assert set(np.unique(file.asarray())) == {0, 255} and file.asarray().shape == (640, 768)
        assert file.pages[0].resolution == pytest.approx((1 / 0.18,) * 2)
    cells, labels = stack_result.cells, tifffile.imread(result_directory / "cells.tif")
    assert np.bincount(labels.ravel())[1:] == pytest.approx(cells["area_px2"], rel=0.05)
    rois = {roi.name: roi for roi in roifile.roiread(result_directory / "rois.zip")}
    assert {
        roi for name in TABLE_NAMES for roi in getattr(stack_result, name)["roi"]
    } <= rois.keys()
    assert rois["junction-3"].coordinates()[0] == pytest.approx(
        stack_result.junctions.loc[2, ["x_px", "y_px"]].to_numpy(float)
    )
    assert len(roifile.roiread(result_directory / "overlay.tif")) == len(rois)


def test_image_without_cells_gives_empty_tables(noise, tmp_path):
    target = tj_skeleton.analyze(noise[:80, :90], pixel_size_um=0.3).save(tmp_path)
    row = read_summary(tmp_path).iloc[0]
    assert (row["cell_count"], row["pixel_size_um"]) == (0, 0.3) and np.isnan(row["break_fraction"])
    assert list(pd.read_csv(target / "cells.csv")) == get_column_names("cells")


def test_full_disk_leaves_previous_result_unchanged(field_result, tmp_path, monkeypatch):
    target = field_result.save(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(writer, "write_preview", raise_disk_full)
    with pytest.raises(tj_skeleton.InputError, match="No space left"):
        field_result.save(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before
    assert target.is_dir()


def test_user_files_and_directories_are_kept(field_file, tmp_path):
    (tmp_path / "out/field").mkdir(parents=True)
    (tmp_path / "out/field/cells.csv").write_text("mine")
    target = tj_skeleton.analyze(field_file).save(tmp_path / "out")
    assert (tmp_path / "out/field/cells.csv").read_text() == "mine"
    (target / "notes.txt").write_text("mine too")
    assert tj_skeleton.analyze(field_file).save(tmp_path / "out") == target
    assert (target / "notes.txt").read_text() == "mine too"


def test_different_arrays_do_not_replace_each_other(field, tmp_path):
    for image in (field.image[:100], field.image[100:200], field.image[:100]):
        tj_skeleton.analyze(image, pixel_size_um=np.float32(0.5)).save(tmp_path)
    tj_skeleton.analyze(field.image[:100], name="left eye").save(tmp_path)
    assert read_summary(tmp_path)["image"].tolist() == ["image", "image_2", "left eye"]


def test_colour_maps_are_written(result_directory, tmp_path):
    directory = shutil.copytree(result_directory, tmp_path / "copy")
    run_cli("colour-map", directory, "area_um2", "edges.coverage").assert_ok()
    for name in ("map-cells-area_um2.png", "map-edges-coverage.png"):
        with Image.open(directory / name) as image:
            assert (np.ptp(np.asarray(image)[..., :3], axis=2) > 60).mean() > 0.02
    run_cli("colour-map", directory, "girth").assert_refused("girth")
