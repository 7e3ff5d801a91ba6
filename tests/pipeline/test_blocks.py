"""Several blocks against one. The size limits are lowered, so that small images are divided."""

import json
import tempfile
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

import tj_skeleton
from flatmount.simulated import simulate_flatmount
from helpers import run_cli, write_hyperstack
from tj_skeleton.api import open_field
from tj_skeleton.io import image_source
from tj_skeleton.pipeline import (
    analysis,
    analyze_in_blocks,
    layout,
    prediction,
    store,
    stored_source,
)
from tj_skeleton.settings import Settings
from tj_skeleton.simulation.channels import simulate_nuclei, simulate_protein
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.mosaic import MosaicParameters
from tj_skeleton.simulation.staining import Stain
from tj_skeleton.tracing.edits import Edit, Edits


@pytest.fixture
def run_in_blocks(monkeypatch, tmp_path):
    """Return a function that analyses a file in blocks, and returns the result's directory."""
    monkeypatch.setattr(layout, "_MAX_SINGLE_BLOCK_PX", 0)
    monkeypatch.setattr(image_source, "BAND_PX", 50_000)
    for module in (store, stored_source):
        monkeypatch.setattr(module, "CHUNK_SHAPE", (128, 192))

    def analyze_file(path, side_px, *options, workers=1):
        monkeypatch.setattr(layout, "_MAX_BLOCK_SIDE_PX", side_px)
        command = run_cli("analyze", path, "-o", tmp_path / "out", "--workers", workers, *options)
        assert "Measuring" in command.assert_ok().stderr
        assert not list((tmp_path / "out").glob(".blocks-*"))
        return tmp_path / "out" / path.stem

    return analyze_file


def read_run(directory):
    return json.loads((directory / "run.json").read_text("utf-8"))


def compute_agreement(directory, expected_cells):
    """Return the fraction of cells that match within 2 px and 10% of their area."""
    cells = pd.read_csv(directory / "cells.csv")
    distances, nearest = KDTree(expected_cells[["x_px", "y_px"]]).query(cells[["x_px", "y_px"]])
    expected_areas = expected_cells["area_px2"].to_numpy()[nearest]
    is_match = np.isclose(cells["area_px2"], expected_areas, rtol=0.1) & (distances < 2)
    return 2 * is_match.sum() / (len(cells) + len(expected_cells))


def analyze_with_block_side(image, side_px):
    """Return the block count, the summary and the cell table."""
    with (
        tempfile.TemporaryDirectory() as directory,
        open_field(image) as (source, origin),
        mock.patch.object(layout, "_MAX_BLOCK_SIDE_PX", side_px),
    ):
        disk_store = store.DiskStore(Path(directory))
        result = analyze_in_blocks(
            source, Settings(), origin, None, disk_store, store.map_sequentially
        )
        parts = [part["cells"] for part in result.iterate_table_parts() if "cells" in part]
        return len(result.merged_blocks.blocks), result.summary, pd.concat(map(pd.DataFrame, parts))


@settings(max_examples=4, phases=[Phase.generate])  # shrinking would take minutes
@given(st.integers(0, 10**6), st.integers(20, 30), st.integers(8, 14))
def test_block_size_changes_nothing_but_rounding(seed, diameter_px, side_cells):
    stain = Stain(gap_fraction=0.1, gap_lengths=(0.3, 0.5), border_sigma=0.9 / diameter_px)
    shape = (15 * diameter_px, 26 * diameter_px)
    image = simulate_field(seed, shape=shape, diameter_px=diameter_px, stain=stain).image
    single_count, expected, expected_cells = analyze_with_block_side(image, max(shape))
    block_count, actual, cells = analyze_with_block_side(image, side_cells * diameter_px)
    assert single_count == 1 and block_count >= 4

    # Two blocks' positions for one object differ by about 0.03 px. If a seam lies between them,
    # the object is counted twice or not at all.
    for name in ("cell_count", "junction_count", "edge_count", "betti_1"):
        assert actual[name] == pytest.approx(expected[name], abs=1) and expected[name] > 300, name
    distances, nearest = KDTree(expected_cells[["x_px", "y_px"]]).query(cells[["x_px", "y_px"]])
    assert distances.max() < 0.1
    matched_cells = expected_cells.iloc[nearest]
    assert cells["neighbours"].tolist() == matched_cells["neighbours"].tolist()
    assert cells["area_px2"].tolist() == pytest.approx(
        matched_cells["area_px2"].tolist(), rel=0.005
    )
    for name in ("border_length_px", "tissue_area_px2", "mean_cell_area_px2", "border_intensity"):
        assert actual[name] == pytest.approx(expected[name], rel=0.002), name
    # The border width, which sets the shortest break, is estimated from a sample of each block.
    assert expected["border_loss"] > 0.03
    for name in ("border_loss", "break_fraction", "ungraded_fraction"):
        assert actual[name] == pytest.approx(expected[name], abs=0.002), name


def test_analysis_in_memory_writes_no_file(field, monkeypatch):
    for module, name in ((store.DiskStore, "__init__"), (tempfile, "mkdtemp")):
        monkeypatch.setattr(module, name, None)
    assert tj_skeleton.analyze(field.image).summary["cell_count"] > 100


def test_flatmount_in_blocks_has_no_seams(run_in_blocks, tmp_path):
    image = simulate_flatmount(1, radius=570, edge_loss=0.3, lesion_radius=55).image
    expected = tj_skeleton.analyze(image, pixel_size_um=2)
    tifffile.imwrite(tmp_path / "eye.tif", image, tile=(128, 128), compression="zlib")
    directory = run_in_blocks(tmp_path / "eye.tif", 700, "--pixel-size", 2)
    summary = read_run(directory)["summary"]
    cells, edges, junctions, breaks, zones = (
        pd.read_csv(directory / f"{name}.csv")
        for name in ("cells", "edges", "junctions", "breaks", "zones")
    )
    assert compute_agreement(directory, expected.cells) > 0.99
    assert summary["border_loss"] == pytest.approx(expected.summary["border_loss"], abs=0.003)
    assert summary.keys() == expected.summary.keys() and list(zones) == list(expected.zones)
    for name in ("betti_1", "edge_count", "cell_area_cv", "tissue_area_um2", "excluded_fraction"):
        assert summary[name] == pytest.approx(expected.summary[name], rel=0.015)
    name = "shortest_detectable_break_um"
    assert summary[name] == pytest.approx(expected.summary[name], rel=0.02)
    expected_losses = expected.zones["border_loss"][:5].tolist()
    assert zones["border_loss"][:5].tolist() == pytest.approx(expected_losses, abs=0.01)

    # The ids are consecutive in the whole image, and each table's references are valid.
    assert cells["id"].tolist() == list(range(1, len(cells) + 1))
    perimeters = edges.melt("length_px", ["cell_a", "cell_b"]).groupby("value")["length_px"].sum()
    assert np.isclose(perimeters, cells["perimeter_px"], rtol=0.01).mean() > 0.998
    degrees = edges[["junction_a", "junction_b"]].melt()["value"].value_counts().sort_index()
    assert (degrees.to_numpy() == junctions["degree"]).mean() > 0.998
    break_counts = breaks["edge"].value_counts().reindex(edges["id"], fill_value=0)
    assert break_counts.tolist() == edges["break_count"].tolist()
    rows, columns = cells[["y_px", "x_px"]].round().astype(int).to_numpy().T
    assert (tifffile.imread(directory / "cells.tif")[rows, columns] == cells["id"]).mean() > 0.99
    assert np.array_equal(tifffile.imread(directory / "overlay.tif"), image)
    skeleton_px = np.count_nonzero(tifffile.imread(directory / "skeleton.tif"))
    assert skeleton_px == pytest.approx(expected.skeleton.sum(), rel=0.01)


def test_stack_in_blocks_matches_one_block(stack, stack_result, run_in_blocks, tmp_path):
    directory = run_in_blocks(write_hyperstack(tmp_path / "a.tif", stack.image, "ZYX", 0.18), 400)
    assert compute_agreement(directory, stack_result.cells) > 0.9
    expected_loss = stack_result.summary["border_loss"]
    assert read_run(directory)["summary"]["border_loss"] == pytest.approx(expected_loss, abs=0.01)


def test_each_channel_of_a_stack_is_projected_in_blocks(field, run_in_blocks, tmp_path):
    nuclei = simulate_nuclei(2, field.mosaic).image
    planes = np.array([field.image, field.image[::-1], nuclei], np.uint16)
    path = write_hyperstack(
        tmp_path / "a.tif", np.array([planes // 2, planes, planes // 3]), "ZCYX"
    )
    options = {"channel": 1, "measure_channel": 2, "nuclei_channel": 3, "projection": "avg"}
    expected = tj_skeleton.analyze(path, **options)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    directory = run_in_blocks(path, 250, *flags)
    assert np.array_equal(tifffile.imread(directory / "overlay.tif"), expected.projection)
    measured_projection = expected.others[0].projection
    assert np.array_equal(tifffile.imread(directory / "channel-2.tif"), measured_projection)
    summary = read_run(directory)["summary"]
    assert summary["nucleus_count"] == pytest.approx(expected.summary["nucleus_count"], rel=0.03)
    cells = pd.read_csv(directory / "cells.csv")
    _, nearest = KDTree(expected.cells[["x_px", "y_px"]]).query(cells[["x_px", "y_px"]])
    # Blocks' outlines differ by hundredths of a pixel, which can move a pixel to another cell.
    labels = np.append(0, nearest + 1)[tifffile.imread(directory / "cells.tif")]
    changed_ids = np.array([labels, expected.labels])[:, labels != expected.labels]
    has_same_pixels = ~np.isin(nearest + 1, changed_ids)
    assert has_same_pixels.mean() > 0.5
    for name in ("ch2_cell_intensity", "ch2_nuclear_intensity"):
        errors = np.abs(cells[name].to_numpy() / expected.cells[name].to_numpy()[nearest] - 1)
        # Not all: `cells.tif` takes a cell on a seam from two blocks, and its mean is from one.
        assert (errors[has_same_pixels] > 1e-6).mean() < 0.1 and np.nanmax(errors) < 0.02, name


def test_mask_is_registered_or_refused_in_blocks(field, run_in_blocks, tmp_path):
    path = write_hyperstack(tmp_path / "a.tif", field.image, "YX")
    labels = (field.mosaic.regions + 1).astype(np.uint16)
    expected = tj_skeleton.analyze(path, labels=labels).summary
    tifffile.imwrite(mask := tmp_path / "mask.tif", np.pad(labels, (2, 0), "edge")[:-2, :-2])
    summary = read_run(run_in_blocks(path, 250, "--labels", mask))["summary"]
    assert summary["cell_count"] == tj_skeleton.analyze(path, labels=mask).summary["cell_count"]
    for name in ("border_intensity", "border_length_px"):
        assert summary[name] == pytest.approx(expected[name], rel=0.02)
    tifffile.imwrite(mask, labels[::-1])
    run = run_cli("analyze", path, "-o", tmp_path / "out", "--workers", 1, "--labels", mask)
    assert run.exit_code == 1 and "does not match the image" in run.stderr


def test_channels_nuclei_mask_and_edits_in_blocks(field, field_result, run_in_blocks, tmp_path):
    """The protein is absent from the left blocks."""
    levels = np.where(field.mosaic.paths.points[:, 1] > 340, 1, 0)
    protein = simulate_protein(1, field.mosaic, Stain(border_sigma=0.03), levels=levels)
    planes = np.array([field.image, protein.image, simulate_nuclei(2, field.mosaic).image])
    path = write_hyperstack(tmp_path / "a.tif", planes, "CYX")
    tifffile.imwrite(mask := tmp_path / "mask.tif", field_result.labels)
    corners = [(200, 150), (260, 150), (260, 200), (200, 200)]
    options = {"measure_channel": 2, "nuclei_channel": 3, "labels": mask}
    tj_skeleton.analyze(path, **options).save(tmp_path / "out")
    edits = Edits(field.image.shape, (Edit.from_xy("exclude", [corners], is_area=True),))
    edits.write_json(tmp_path / "out/a.edits.json")
    expected = tj_skeleton.analyze(path, **options, edits_from=tmp_path / "out")

    flags = ("--measure-channel", 2, "--nuclei-channel", 3, "--labels", mask)
    directory = run_in_blocks(path, 180, *flags)
    summary, cells = read_run(directory)["summary"], pd.read_csv(directory / "cells.csv")
    assert sorted(cells["mask_label"]) == sorted(expected.cells["mask_label"])
    assert summary["edit_count"] == 1
    assert summary["ch2_border_loss"] == pytest.approx(340 / 448, abs=0.03)
    for name in (
        "ch2_border_loss",
        "ch2_correlation",
        "nuclei_per_cell",
        "nucleus_count",
        "excluded_fraction",
    ):
        assert summary[name] == pytest.approx(expected.summary[name], rel=0.08)
    nucleus_counts = pd.read_csv(directory / "nuclei.csv")["cell"].value_counts()
    nucleus_counts = nucleus_counts.reindex(cells["id"], fill_value=0).to_numpy()
    assert (nucleus_counts == cells["nucleus_count"]).mean() > 0.97
    assert np.array_equal(tifffile.imread(directory / "channel-2.tif"), protein.image)


def test_noise_gives_the_same_summary_and_warnings_in_blocks(noise, run_in_blocks, tmp_path):
    path = write_hyperstack(tmp_path / "a.tif", np.array([noise, noise[::-1]]), "CYX")
    expected = tj_skeleton.analyze(path, channel=1, nuclei_channel=2)
    run = read_run(run_in_blocks(path, 250, "--channel", 1, "--nuclei-channel", 2))
    summary = run["summary"]
    assert (summary["cell_count"], summary["border_loss"], summary["nucleus_count"]) == (0, 1, None)
    assert run["notices"] == expected.notices and "too dim to count nuclei" in run["notices"][-1]
    for name, value in expected.summary.items():
        if not isinstance(value, str):
            assert summary[name] == (None if np.isnan(value) else pytest.approx(value, 1e-5)), name


def test_ruffled_borders_in_blocks_match_one_block(run_in_blocks, tmp_path):
    parameters = MosaicParameters(zigzag_amplitude=0.035, zigzag_wavelength=0.11, meander=0.8)
    image = simulate_field(3, shape=(640, 640), diameter_px=160, layout=parameters).image
    summary = read_run(run_in_blocks(write_hyperstack(tmp_path / "a.tif", image, "YX"), 400))
    expected_px = tj_skeleton.analyze(image).summary["border_length_px"]
    assert summary["summary"]["border_length_px"] == pytest.approx(expected_px, rel=0.01)


def test_interrupted_run_resumes_at_the_failed_block(field_file, run_in_blocks, monkeypatch):
    block_indices, save_block_result = [], analysis.save_block_result

    def fail_on_third_call(disk_store, result, block, *arguments):
        block_indices.append(block.index)
        if len(block_indices) == 3:
            raise MemoryError
        return save_block_result(disk_store, result, block, *arguments)

    monkeypatch.setattr(analysis, "save_block_result", fail_on_third_call)
    with pytest.raises(AssertionError, match="not enough memory"):
        run_in_blocks(field_file, 250)
    monkeypatch.setattr(prediction, "run_tiles", None)
    assert read_run(run_in_blocks(field_file, 250))["summary"]["cell_count"] > 100
    assert block_indices == [0, 1, 2, 2, 3]


def test_worker_processes_analyse_the_blocks(field_file, field_result, run_in_blocks):
    assert compute_agreement(run_in_blocks(field_file, 250, workers=2), field_result.cells) > 0.99


@pytest.mark.filterwarnings("ignore")
def test_dask_cluster_analyses_the_blocks(field_file, field_result, run_in_blocks):
    from distributed import LocalCluster

    with LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster:
        directory = run_in_blocks(field_file, 250, "--scheduler", cluster.scheduler_address)
    assert compute_agreement(directory, field_result.cells) > 0.99


@pytest.mark.parametrize("options", [(), ("--cell-diameter", 32)])
def test_defocused_image_is_ungraded_in_blocks(field, run_in_blocks, tmp_path, options):
    intensity = cv2.GaussianBlur(field.image.astype(np.float32), (0, 0), 7)
    image = np.random.default_rng(0).poisson(intensity).astype(np.uint16)
    path = write_hyperstack(tmp_path / "a.tif", image, "YX")
    summary = read_run(run_in_blocks(path, 250, *options))["summary"]
    assert (summary["border_loss"], summary["ungraded_fraction"]) == (None, 1)


def test_padding_is_excluded_in_blocks(field, run_in_blocks, tmp_path):
    image = (np.tile(field.image, (3, 3)).astype(np.int32) - 25).clip(0).astype(np.uint16)
    image[:600, 500:] = 0
    path = write_hyperstack(tmp_path / "a.tif", image, "YX")
    directory, expected = run_in_blocks(path, 500), tj_skeleton.analyze(path)
    run = read_run(directory)
    assert compute_agreement(directory, expected.cells) > 0.99
    assert run["summary"]["excluded_fraction"] == pytest.approx(0.357, abs=0.01)
    assert run["notices"] == expected.notices


def test_wide_dark_wound_is_cell_free_in_blocks(field, run_in_blocks, tmp_path):
    is_wound = np.isin(field.mosaic.regions, field.mosaic.regions[:, 330:])
    intensity = field.image * (cv2.GaussianBlur(is_wound.astype(np.float32), (0, 0), 2) < 0.95)
    half = np.pad(intensity, ((0, 0), (0, 300)))
    image = np.random.default_rng(0).poisson(np.hstack([half, half[:, ::-1]]) + 3).astype(np.uint16)
    run = read_run(run_in_blocks(write_hyperstack(tmp_path / "a.tif", image, "YX"), 800))
    expected_fraction = (is_wound.mean() * 448 + 300) / 748
    assert run["summary"]["cell_free_fraction"] == pytest.approx(expected_fraction, abs=0.03)
