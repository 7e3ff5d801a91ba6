import json
import shutil

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import tj_skeleton
from helpers import run_cli
from tj_skeleton.api import open_field
from tj_skeleton.output import geojson, ome_zarr
from tj_skeleton.results.exports import open_result


def read_features(path, class_name):
    """Return the geometries of one class, and a table of their measurements."""
    collection = json.loads(path.read_text(), parse_constant=pytest.fail)  # NaN is not JSON
    features = [
        feature
        for feature in collection["features"]
        if feature["properties"]["classification"]["name"] == class_name
    ]
    return (
        np.array([shapely.geometry.shape(feature["geometry"]) for feature in features]),
        pd.DataFrame([feature["properties"]["measurements"] for feature in features]),
    )


def get_centroids(geometries):
    """Return (x, y), measured from the centre of the first pixel like the tables' positions."""
    return shapely.get_coordinates(shapely.centroid(geometries)) - 0.5


def copy_result(directory, target, **entries):
    """Copy a result, and replace `entries` in its `run.json`."""
    path = shutil.copytree(directory, target) / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))
    return target


@pytest.fixture(scope="module")
def stack_directory(stack_result, tmp_path_factory):
    return stack_result.save(tmp_path_factory.mktemp("out"))


@pytest.mark.parametrize(("class_name", "table"), [("Cell", "cells"), ("Nucleus", "nuclei")])
def test_geojson_has_outlines_and_measures(three_channel_directory, tmp_path, class_name, table):
    run_cli("export", three_channel_directory, "-o", tmp_path / "a.geojson").assert_ok()
    outlines, measurements = read_features(tmp_path / "a.geojson", class_name)
    expected = pd.read_csv(three_channel_directory / f"{table}.csv").drop(columns="roi")
    pd.testing.assert_frame_equal(measurements, expected, check_dtype=False, check_like=True)
    assert get_centroids(outlines) == pytest.approx(expected[["x_px", "y_px"]].to_numpy(), abs=0.02)
    assert shapely.area(outlines) == pytest.approx(expected.area_px2.to_numpy(), rel=0.03)


def test_geojson_has_breaks_on_the_frame_of_a_movie(stack_result, stack_directory, tmp_path):
    summary = open_result(stack_directory).metadata["summary"] | {"time_point": 3}
    directory = copy_result(stack_directory, tmp_path / "a", summary=summary)
    path = tj_skeleton.export(str(directory), tmp_path / "a.geojson")
    lines, measurements = read_features(path, "Break")
    assert len(lines) == len(stack_result.breaks) > 0
    assert shapely.length(lines) == pytest.approx(measurements.length_px.to_numpy(), abs=0.1)
    assert {f["geometry"]["plane"]["t"] for f in json.loads(path.read_text())["features"]} == {2}


def test_large_result_is_outlined_from_its_label_image(
    three_channel_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr(geojson, "_CHUNK_ROW_COUNT", 50)
    monkeypatch.setattr(geojson, "_BAND_HEIGHT_PX", 64)
    kinds = {"overlay.tif": ["lesion", "break"]}
    directory = copy_result(three_channel_directory, tmp_path / "a", roi_kinds=kinds)
    path = tj_skeleton.export(directory, tmp_path / "a.geojson")
    outlines, cells = read_features(path, "Cell")
    assert len(cells) == len(pd.read_csv(directory / "cells.csv"))
    assert get_centroids(outlines) == pytest.approx(cells[["x_px", "y_px"]].to_numpy(), abs=0.4)
    assert shapely.area(outlines).sum() == pytest.approx(cells.area_px2.sum(), rel=0.005)
    points, nuclei = read_features(path, "Nucleus")
    assert get_centroids(points) == pytest.approx(nuclei[["x_px", "y_px"]].to_numpy())


@settings(max_examples=25)
@given(st.lists(st.tuples(*[st.integers(0, 6)] * 2), min_size=3, max_size=12), st.floats(0.004, 2))
def test_any_outline_becomes_a_valid_geometry(three_channel_directory, vertices, scale):
    saved = open_result(three_channel_directory)
    vars(saved)["roi_points"] = {"lesion-1": scale * np.array(vertices)}
    rows = pd.DataFrame({"id": [1], "x_px": [1], "y_px": [1]})
    [geometry] = geojson._build_geometries(saved, "lesion", rows)
    assert geometry.is_valid and not geometry.is_empty
    assert geometry.geom_type in ("Polygon", "MultiPolygon", "Point")


def test_ome_zarr_reopens_with_its_channels(three_channel_image, three_channel_directory, tmp_path):
    for _ in range(2):  # the second export replaces the first
        run_cli("export", three_channel_directory, "-o", tmp_path / "a.ome.zarr").assert_ok()
    with open_field(tmp_path / "a.ome.zarr") as (source, _):
        assert list(source.channel_names) == ["ZO-1", "$occludin$ <b>", "DAPI"]
        assert source.pixel_size_um == (0.5, 0.5)
    assert np.array_equal(zarr.open_array(tmp_path / "a.ome.zarr/0"), three_channel_image)


def test_ome_zarr_pyramids_match_the_result(stack_result, stack_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(ome_zarr, "_CHUNK_SIDE_PX", 250)
    monkeypatch.setattr(ome_zarr, "_MAX_COARSEST_SIDE_PX", 400)
    root = zarr.open_group(tj_skeleton.export(stack_directory, tmp_path / "a.ome.zarr"))
    image = tifffile.imread(stack_directory / "overlay.tif")
    assert np.allclose(root["1"][0], image.reshape(320, 2, 384, 2).mean(axis=(1, 3)), atol=0.5)
    scale, translation = root.attrs["multiscales"][0]["datasets"][1]["coordinateTransformations"]
    assert scale["scale"] == [1, 0.36, 0.36] and translation["translation"] == [0, 0.09, 0.09]
    assert root["labels"].attrs["labels"] == ["cells", "skeleton", "breaks"]
    assert np.array_equal(root["labels/cells/0"][0], stack_result.labels)
    assert np.array_equal(root["labels/cells/1"][0], stack_result.labels[::2, ::2])
    assert np.array_equal(root["labels/skeleton/0"][0] > 0, stack_result.skeleton)
    pixels = shapely.multipoints(np.argwhere(root["labels/breaks/0"][0]))
    assert pixels.hausdorff_distance(shapely.multipoints(stack_result.break_paths.points)) < 1.5


def test_result_without_tissue_is_exported(noise, tmp_path):
    directory = tj_skeleton.analyze(noise[:96, :96]).save(tmp_path)
    assert not len(read_features(tj_skeleton.export(directory, tmp_path / "a.geojson"), "Cell")[0])
    root = zarr.open_group(tj_skeleton.export(directory, tmp_path / "a.ome.zarr"))
    assert not root["labels/breaks/0"][:].any()
    assert "unit" not in root.attrs["multiscales"][0]["axes"][1]


def test_export_refuses_bad_input_and_changes_nothing(three_channel_directory, tmp_path):
    directory, target = three_channel_directory, tmp_path / "a.ome.zarr"
    run_cli("export", directory, "-o", tmp_path / "a.csv").assert_refused(".geojson")
    run_cli("export", directory.parent, "-o", target).assert_refused("not an image's results")
    damaged = copy_result(directory, tmp_path / "damaged")
    (damaged / "cells.csv").write_text("id;x_px\n1;2\n")
    run_cli("export", damaged, "-o", tmp_path / "a.geojson").assert_refused("cells.csv", "damaged")
    zarr.create_group(target)
    run_cli("export", directory, "-o", target).assert_refused("not an earlier export")
    source = open_result(directory).metadata["source"] | {"path": str(target)}
    analysed = copy_result(directory, tmp_path / "analysed", source=source)
    run_cli("export", analysed, "-o", target).assert_refused("is an input")
    assert {path.name for path in tmp_path.iterdir()} == {"a.ome.zarr", "analysed", "damaged"}
