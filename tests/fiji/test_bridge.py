"""The bridge, on a real ImageJ or Fiji."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray
from scipy.spatial import KDTree

import tj_skeleton
from desktop import IMAGEJ
from helpers import COMMAND, ROOT, read_summary, run_process, write_hyperstack
from tj_skeleton.fiji.images import attach_z_projector
from tj_skeleton.fiji.jvm import import_java_class
from tj_skeleton.io.axes import create_array_sources
from tj_skeleton.preprocessing.projection import project_planes
from tj_skeleton.preprocessing.stack import select_stack
from tj_skeleton.settings import IMAGEJ_PROJECTIONS, Settings


def get_numbers(result):
    return [value for value in result.summary.values() if not isinstance(value, str)]


@pytest.mark.parametrize("method", IMAGEJ_PROJECTIONS)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_projections_equal_z_projector(bridge, method, dtype):
    planes = (
        np.random.default_rng(0).random((6, 30, 40)) * (255 if dtype == np.uint8 else 65535)
    ).astype(dtype)
    source = attach_z_projector(create_array_sources(planes)[0])
    expected = select_stack(source, Settings(projection=method)).compute_projection(None)
    np.testing.assert_allclose(project_planes(planes, method), expected, rtol=1e-6)


def test_all_image_types_give_same_result(bridge, field, field_result, noise, tmp_path):
    channels = np.array([noise * 9, field.image])
    path = write_hyperstack(tmp_path / "é.tif", channels, "CYX")
    labelled = xarray.DataArray(channels.T, dims=("col", "row", "ch"))
    for image, pixel_size_um in ((path, None), (bridge.open(path), None), (labelled, 0.5)):
        result = bridge.analyze(image, channel=2, projection="max", pixel_size_um=pixel_size_um)
        assert get_numbers(result) == pytest.approx(get_numbers(field_result), nan_ok=True)
    with pytest.raises(tj_skeleton.InputError, match="dimensions"):
        bridge.analyze(xarray.DataArray(field.image))


def test_overlay_matches_true_borders_and_table_areas(bridge, stack, stack_result, tmp_path):
    image = bridge.open(write_hyperstack(tmp_path / "a.tif", stack.image[0], "YX", 0.18))
    rois = {str(roi.getName()): roi for roi in bridge.overlay(stack_result).toArray()}
    for cell in stack_result.cells.itertuples():
        image.setRoi(rois[cell.roi])
        measured = image.getAllStatistics()
        assert measured.area == pytest.approx(cell.area_um2, rel=0.01)
        assert (measured.xCentroid / 0.18 - 0.5, measured.yCentroid / 0.18 - 0.5) == pytest.approx(
            (cell.x_px, cell.y_px), abs=0.2
        )
    polygons = [rois[name].getFloatPolygon() for name in stack_result.edges["roi"]]
    points = np.concatenate([np.column_stack([p.ypoints, p.xpoints]) for p in polygons])
    assert np.median(KDTree(stack.mosaic.paths.points).query(points)[0]) < 0.5


def test_results_tables(bridge, stack_result):
    tables = bridge.tables(stack_result)
    assert isinstance(tables["cells"], import_java_class("ij.measure.ResultsTable"))
    assert list(tables["summary"].getHeadings()) == list(stack_result.summary)
    assert tables["breaks"].getValue("length_um", 1) == stack_result.breaks["length_um"][1]
    assert tables["edges"].getStringValue("roi", 4) == "edge-5"


def test_analyze_through_imagej(stack, tmp_path):
    path = write_hyperstack(tmp_path / "a.tif", stack.image, "ZYX")
    for name, options in (("ours", []), ("imagej", ["--imagej", IMAGEJ])):
        run_process(
            *COMMAND, "analyze", path, "-o", tmp_path / name, "--projection", "avg", *options
        ).assert_ok()
    pd.testing.assert_frame_equal(
        read_summary(tmp_path / "imagej"), read_summary(tmp_path / "ours")
    )


def test_format_that_only_imagej_reads(bridge, field, field_result, tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 448 352 65535\n" + field.image.astype(">u2").tobytes())
    assert len(bridge.analyze(tmp_path / "a.pgm").cells) == len(field_result.cells)


def test_example_script(field_file, field_result, tmp_path):
    run_process(
        sys.executable,
        ROOT / "examples/headless_batch.py",
        IMAGEJ,
        field_file.parent,
        tmp_path / "out",
    ).assert_ok()
    assert len(pd.read_csv(tmp_path / "out/field-cells.csv")) == len(field_result.cells)
    assert (tmp_path / "out/field-traced.tif").exists()


def test_doctor():
    output = run_process(*COMMAND, "doctor", "--imagej", IMAGEJ).assert_ok().stdout
    assert "ok      model" in output and "ok      ImageJ" in output and "CUDA" in output


def test_dataset_without_gateway_is_refused(bridge, monkeypatch):
    monkeypatch.setattr(bridge, "gateway", None)
    with pytest.raises(tj_skeleton.InputError, match=r"Bridge\(ij\)"):
        bridge.analyze(SimpleNamespace(getImgPlus=None))


def test_movie_has_times_tables_and_an_overlay_of_tracks(bridge, field, tmp_path):
    frames = np.array([field.image[:112, :112]] * 2)
    image = bridge.open(write_hyperstack(tmp_path / "a.tif", frames, "TYX", finterval=5))
    image.getCalibration().setTimeUnit("min")
    tracks = bridge.analyze_movie(image, tmp_path / "out", cell_diameter_px=32)
    cells = tracks.cell_tracks
    assert sorted(set(cells["time_s"])) == [0, 300]
    assert bridge.tables(tracks)["cell_tracks"].size() == len(cells)
    rois = bridge.overlay_tracks(tracks, image).toArray()
    assert [(roi.getTPosition(), str(roi.getName())) for roi in rois] == [
        (cell.frame, f"track-{cell.track_id}") for cell in cells.itertuples()
    ]
