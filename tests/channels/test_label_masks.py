import cv2
import numpy as np
import pytest
import tifffile

import tj_skeleton
from helpers import read_summary, run_cli, write_hyperstack
from tj_skeleton.geometry.arrays import sample_nearest
from tj_skeleton.tracing.edits import Edit, Edits, get_edits_path


@pytest.fixture(scope="module")
def label_mask(field):
    """A mask in Cellpose's format: one label per cell, with no gaps between neighbours."""
    return (field.mosaic.regions + 1).astype(np.uint16)


def test_cells_are_taken_from_the_mask(field, protein, label_mask):
    """Two cells have the same label and one has none, whereas tracing would find all three."""
    mask, whole_cells = label_mask.copy(), np.unique(field.cells)[1:]
    first, second = next(
        pair for pair in field.mosaic.sides + 1 if np.isin(pair, whole_cells).all()
    )
    omitted = np.setdiff1d(whole_cells, [first, second])[40]
    mask[mask == second], mask[mask == omitted] = first, 0
    image = np.array([field.image, protein.image])
    result = tj_skeleton.analyze(image, axes="CYX", labels=mask, measure_channel=2)
    labels = result.cells.mask_label.to_numpy(int)
    assert (
        set(labels) <= set(whole_cells) - {second, omitted} and len(labels) >= len(whole_cells) - 6
    )
    # The outlines move onto the stain, which the simulation displaces slightly from the mosaic.
    area_errors = np.abs(result.cells.area_px2 / np.bincount(mask.ravel())[labels] - 1)
    assert area_errors.mean() < 0.015 and area_errors.max() < 0.08
    assert result.summary["border_loss"] < 0.03 and result.summary["cell_free_fraction"] == 0
    assert result.summary["ch2_border_loss"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("kind", ["lines", "dark lines", "gaps"])
def test_edges_follow_the_centre_of_mask_lines(field, field_result, label_mask, kind):
    mask = {
        "lines": field.skeleton,
        "dark lines": ~field.skeleton,
        "gaps": label_mask * ~field.skeleton,
    }
    result = tj_skeleton.analyze(field.image, labels=mask[kind])
    summary, traced = result.summary, field_result.summary
    assert summary["cell_count"] == pytest.approx(traced["cell_count"], abs=4)
    for name in ("mean_cell_area_px2", "border_length_px", "mean_shape_index"):
        assert summary[name] == pytest.approx(traced[name], rel=0.025)
    assert summary["border_intensity"] == pytest.approx(traced["border_intensity"], rel=0.06)
    assert sample_nearest(field.skeleton, result.graph.paths.points).mean() > 0.7


def test_unstained_mask_borders_are_breaks(protein, label_mask):
    summary = tj_skeleton.analyze(protein.image, labels=label_mask).summary
    assert summary["border_loss"] == pytest.approx(0.5, abs=0.1)
    assert summary["break_fraction"] == pytest.approx(0.5, abs=0.1)


def test_batch_finds_each_mask_and_detects_changes(field, label_mask, tmp_path):
    input_directory, output_directory = tmp_path / "in", tmp_path / "out"
    for name, crop in (("a", np.s_[:150, :150]), ("b", np.s_[150:300, :200])):
        write_hyperstack(input_directory / f"{name}.tif", field.image[crop], "YX")
    cv2.imwrite(str(input_directory / "a_cp_masks.png"), label_mask[:150, :150])
    (input_directory / "b").mkdir()
    lines = np.dstack([field.skeleton[150:300, :200].astype(np.uint8) * 255] * 3)
    tifffile.imwrite(input_directory / "b/handCorrection.tif", lines)
    command = ["analyze", input_directory, "-o", output_directory, "--workers", 1, "--labels"]
    assert "2 analysed" in run_cli(*command, input_directory).assert_ok().stdout
    original_counts = read_summary(output_directory).cell_count
    cv2.imwrite(
        str(input_directory / "a_cp_masks.png"),
        label_mask[:150, :150] * (np.arange(150) < 80).astype(np.uint16),
    )
    assert "1 analysed, 1 unchanged" in run_cli(*command, input_directory).assert_ok().stdout
    assert read_summary(output_directory).cell_count[0] < original_counts[0]
    single_mask = [
        "--labels",
        input_directory / "a_cp_masks.png",
        input_directory / "a.tif",
        input_directory / "b.tif",
    ]
    run_cli("analyze", "-o", output_directory, *single_mask).assert_refused(
        "One mask cannot outline"
    )


def test_invalid_mask_is_rejected(field, field_file, label_mask, tmp_path):
    for mask, message in (
        (label_mask[1:], "Save the labels at the image's size"),
        (field.image, "no mask of cells"),
        (0 * label_mask, "no mask of cells"),
        (0 * label_mask + 1, "no mask of cells"),
    ):
        tifffile.imwrite(tmp_path / "mask.tif", mask)
        run = run_cli(
            "analyze", field_file, "-o", tmp_path / "out", "--labels", tmp_path / "mask.tif"
        )
        run.assert_refused("mask.tif", message)
    for path, message in (
        (tmp_path / "none.png", "There is no mask"),
        (field_file.parent, "has no mask"),
    ):
        run_cli("analyze", field_file, "-o", tmp_path / "out", "--labels", path).assert_refused(
            message
        )


@pytest.mark.parametrize("delete_first", [False, True])
def test_cell_drawn_in_a_cell_free_area_of_a_mask_is_measured(
    field, label_mask, noise, tmp_path, delete_first
):
    """Deleting the borders of the highest label must not change which later regions are cells."""
    image, mask = field.image.copy(), label_mask.copy()
    image[:, 224:], mask[:, 224:] = noise[:, 224:] // 2, 0
    mask[100:130, 100:130] = mask.max() + 1
    deletion = Edit.from_xy("delete-border", [[(115, 99.5)]])
    square = Edit.from_xy(
        "add-border", [[(330, 80), (360, 80), (360, 110), (330, 110)]], is_area=True
    )
    edits = Edits(image.shape, (deletion, square) if delete_first else (square,))
    edits.write_json(get_edits_path(tmp_path, "image"))
    result = tj_skeleton.analyze(image, labels=mask, edits_from=tmp_path, empty_space="loss")
    assert result.summary["cell_free_fraction"] == pytest.approx(0.5, abs=0.03)
    assert result.summary["edit_count"] == len(edits)
    assert result.cells.query("x_px > 300").area_px2.tolist() == pytest.approx([900], rel=0.05)
