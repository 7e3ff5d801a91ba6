"""`track` on the label movies of other tools, and the exports of its tracks."""

import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from PIL import Image
from skimage.segmentation import find_boundaries

from helpers import run_cli, write_hyperstack
from tj_skeleton.simulation.movies import render_movie, simulate_movie, simulate_segmentation
from tj_skeleton.simulation.tissue_dynamics import Dynamics
from tracking_scores import list_links, match_labels


@pytest.fixture(scope="module")
def movie():
    dynamics = Dynamics(division_rate=0.04, extrusion_rate=0)
    return simulate_movie(2, frame_count=3, shape=(112, 128), diameter_px=20, dynamics=dynamics)


@pytest.fixture(scope="module")
def masks(movie):
    rng = np.random.default_rng(0)
    return np.array([simulate_segmentation(rng, labels) for labels in movie.labels], np.uint16)


def run_track(path, output, *options):
    result = run_cli("track", path, "-o", output, *options).assert_ok()
    (directory,) = output.glob("*_tracks")
    return directory, pd.read_csv(directory / "cell_tracks.csv"), result.stderr


def read_links(cells, labels, masks):
    """Return the links between the labels of `masks`, given the tracked `labels`."""
    parents = dict(zip(cells.track_id, cells.parent_track_id, strict=True))
    return list_links(list(map(match_labels, masks, labels)), parents)


def write_variant(directory, variant, masks):
    path, lines = directory / "movie.tif", np.array(list(map(find_boundaries, masks)))
    if variant == "npy":
        np.save(path := path.with_suffix(".npy"), masks)
    elif variant in ("cellpose", "colours"):
        (path := directory / "movie").mkdir()
        colours = np.random.default_rng(0).integers(1, 255, (256, 3), np.uint8)
        colours[0] = 0
        for number, mask in enumerate(masks, 9):
            picture = Image.fromarray(mask if variant == "cellpose" else colours[mask])
            picture.save(path / f"t{number}_cp_masks.png")
            tifffile.imwrite(path / f"t{number}.tif", mask * 0)
    elif variant == "channels":
        write_hyperstack(path, masks, "CYX")
    else:
        arrays = {"float": masks.astype("f4"), "sparse": masks * np.uint32(9_999_991)}
        tifffile.imwrite(path, arrays.get(variant, masks * ~lines), photometric="minisblack")
    return path


@pytest.mark.parametrize(
    "variant", ["float", "sparse", "gaps", "channels", "npy", "cellpose", "colours"]
)
def test_track_finds_true_links_in_each_format(tmp_path, movie, masks, variant):
    directory, cells, _ = run_track(write_variant(tmp_path, variant, masks), tmp_path / "out")
    expected = list_links(list(map(match_labels, masks, movie.labels)), movie.parents)
    assert read_links(cells, tifffile.imread(directory / "tracked_cells.tif"), masks) == expected
    assert cells.parent_track_id.notna().any()
    if variant != "colours":
        factor = 9_999_991 if variant == "sparse" else 1
        assert set(cells.mask_label[cells.frame == 1] / factor) == set(np.unique(masks[0])[1:])


def test_track_measures_cells_with_file_calibration(tmp_path, movie):
    labels = movie.labels.astype(np.uint16)
    path = write_hyperstack(tmp_path / "a.tif", labels, "TYX", (1, 0.5), finterval=30)
    cells = run_track(path, tmp_path / "out")[1]
    assert list(cells.time_s.unique()) == [0, 30, 60]
    cells = cells[cells.frame == 2].set_index("mask_label")
    whole, cut = cells.loc[labels[1, 56, 64]], cells.loc[labels[1, 0, 64]]
    pixels = np.argwhere(labels[1] == whole.name)
    np.testing.assert_allclose([whole.y_um, whole.x_um], pixels.mean(axis=0) * [1, 0.5], atol=0.01)
    assert whole.area_um2 == pytest.approx(len(pixels) / 2, rel=0.02)
    assert np.isnan(cut.area_um2) and cut.track_id > 0


def test_track_refuses_invalid_input(tmp_path, movie, masks):
    def assert_refused(path, fragment):
        run_cli("track", path, "-o", tmp_path / "out").assert_refused(fragment)
        assert not (tmp_path / "out").exists()

    for array, axes, fragment in [
        (render_movie(0, movie), "TYX", "use `analyze`"),
        (masks[0], "YX", "needs two"),
        (masks * 0, "TYX", "cells in 0 of its 3 frames"),
        (np.array([masks, masks]), "TZYX", "several slices"),
    ]:
        assert_refused(write_hyperstack(tmp_path / "a.tif", array, axes), fragment)
    assert_refused(tmp_path / "missing.tif", "no file")
    for name, mask, fragment in [
        ("s1_t1", masks[0], "needs two"),
        ("s1_t2", masks[1, :99], "128 x 99 px"),
        ("s2_t1", masks[0], "more than a frame number"),
    ]:
        assert_refused(write_hyperstack(tmp_path / f"in/{name}.tif", mask, "YX").parent, fragment)


@pytest.fixture
def gapped(tmp_path, masks):
    """The tracks of a movie whose second frame is empty, with their table and links."""
    frames = np.insert(masks, 1, 0, axis=0)
    directory, cells, stderr = run_track(
        write_hyperstack(tmp_path / "a.tif", frames, "TYX"), tmp_path
    )
    assert "Frames 2 have no cells" in stderr
    links = read_links(cells, tifffile.imread(directory / "tracked_cells.tif"), frames)
    assert any(target[0] - source[0] == 2 for source, target in links)
    return directory, frames, links


def test_geff_export_has_every_link(tmp_path, gapped):
    directory, frames, links = gapped
    for _ in range(2):
        run_cli("export", directory, "-o", tmp_path / "a.geff").assert_ok()
    root = zarr.open_group(tmp_path / "a.geff")
    t, y, x = (root[f"nodes/props/{name}/values"][:].round().astype(int) for name in "tyx")
    nodes = list(zip(t, frames[t, y, x], strict=True))
    assert {(nodes[source], nodes[target]) for source, target in root["edges/ids"][:]} == links
    assert root.attrs["geff"]["node_props_metadata"].keys() == set(root["nodes/props"])


def test_ctc_export_has_every_link_and_no_gap(tmp_path, gapped):
    directory, frames, links = gapped
    for _ in range(2):
        run_cli("export", directory, "-o", tmp_path / "a.ctc").assert_ok()
    labels = [tifffile.imread(tmp_path / f"a.ctc/mask00{index}.tif") for index in range(4)]
    tracks = np.loadtxt(tmp_path / "a.ctc/res_track.txt", int)
    assert list_links(list(map(match_labels, frames, labels)), dict(tracks[:, [0, 3]])) == links
    for label, first, last, _ in tracks:
        assert [n for n, each in enumerate(labels) if label in each] == [*range(first, last + 1)]

    other = write_hyperstack(tmp_path / "other/mask000.tif", frames[0], "YX").parent
    run_cli("export", directory, "-o", other).assert_refused("not an earlier export")
    run_cli("export", directory, "-o", tmp_path / "a.geojson").assert_refused(".geff")
