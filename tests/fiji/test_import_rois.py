"""ROIs created by a real ImageJ, imported through its decoder."""

import zipfile

import cv2
import numpy as np
import pandas as pd
import pytest
import roifile
from PIL import Image

from helpers import run_cli, write_hyperstack
from tj_skeleton.evaluation.labels import find_labelled_images, read_labels
from tj_skeleton.evaluation.metrics import compute_fraction_within, match_cells
from tj_skeleton.evaluation.scores import extract_labelled_cells, score_skeleton
from tj_skeleton.fiji.jvm import import_java_class
from tj_skeleton.output.roi_format import write_roi_set
from tj_skeleton.output.rois import encode_result_rois
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.staining import Stain


@pytest.fixture
def import_rois(bridge, field_file, tmp_path):
    def run_import(*sets, options=()):
        paths = []
        for number, rois in enumerate(sets):
            paths.append(rois if not isinstance(rois, dict) else tmp_path / f"set{number}.zip")
            if isinstance(rois, dict):
                write_roi_set(
                    paths[-1],
                    [
                        (name, bytes(import_java_class("ij.io.RoiEncoder").saveAsByteArray(roi)))
                        for name, roi in rois.items()
                    ],
                )
        outcome = run_cli("import-rois", field_file, *paths, "-o", tmp_path / "lab", *options)
        return outcome, None if outcome.exit_code else read_labels(
            tmp_path / "lab/field.tif", (352, 448)
        )

    return run_import


def create_roi(name, *arguments):
    return import_java_class(f"ij.gui.{name}")(*arguments)


def create_point_rois(rows):
    return {f"p{n}": create_roi("PointRoi", float(x), float(y)) for n, (y, x) in enumerate(rows)}


@pytest.mark.parametrize("file", ["rois.zip", "overlay.tif"])
def test_exported_rois_round_trip(import_rois, field_result, tmp_path, file):
    _, labels = import_rois(field_result.save(tmp_path / "out") / file)
    assert (labels.skeleton != field_result.skeleton).sum() <= 4
    assert labels.points == pytest.approx(
        field_result.junctions[["y_px", "x_px"]].to_numpy(), abs=1e-3
    )


def test_unnamed_cell_outlines_with_gaps_become_shared_borders(import_rois, field_result):
    decode_roi, enlarge_roi = (
        import_java_class("ij.io.RoiDecoder").openFromByteArray,
        import_java_class("ij.plugin.RoiEnlarger").enlarge,
    )
    outlines = {
        f"{n:04}": enlarge_roi(decode_roi(data), -1.0)
        for n, (_, data) in enumerate(encode_result_rois(field_result, ["cell"]))
    }
    for roi in outlines.values():
        roi.setName(None)
    outcome, labels = import_rois(outlines)
    assert "side by side" in outcome.stdout
    assert match_cells(extract_labelled_cells(labels), field_result.labels).f1 > 0.99
    # The outer boundary has only one outline, so it stays where it was drawn.
    shared = labels.skeleton & (cv2.erode(labels.valid.view(np.uint8), np.ones((15, 15))) > 0)
    assert compute_fraction_within(shared, field_result.skeleton, 1.5) > 0.99


def test_regions_points_lines_splines_and_named_areas(import_rois, tmp_path):
    spline = create_roi(
        "PolygonRoi", import_java_class("java.awt.Polygon")([200, 250, 300], [200, 150, 200], 3), 6
    )
    spline.fitSpline()
    wide = create_roi("Line", 10, 300, 100, 300)
    wide.setStrokeWidth(9.0)
    _, labels = import_rois({
        "a": create_roi("Roi", 10, 20, 5, 5), "b": create_roi("OvalRoi", 100, 50, 7, 7), "overhang": create_roi("Roi", -4, 100, 6, 5),
        "c": create_roi("PointRoi", 60, 70), "spline": spline, "wide": wide, "note": create_roi("TextRoi", 5, 5, "hello"),
        "valid": create_roi("Roi", 0, 0, 400, 340), "Exclude 1": create_roi("Roi", 50, 50, 10, 20),
    })  # fmt: skip
    assert labels.points == pytest.approx(
        np.array([[22, 12], [53, 103], [102, -1.5], [70, 60]]), abs=0.01
    )
    assert labels.skeleton[290:310].sum() == 91
    assert np.flatnonzero(labels.skeleton[:, 225])[0] < 170  # on the curve, not its chord at 175
    assert labels.valid.sum() == 400 * 340 - 200
    assert (
        pd.read_csv(tmp_path / "lab/field.rois.csv", index_col="roi").loc["note", "read as"]
        == "passed over"
    )


def test_ambiguous_area_requires_areas_option(import_rois):
    area = {"blob": create_roi("OvalRoi", 100, 100, 60, 60)}
    import_rois(area)[0].assert_refused("blob", "--areas")
    assert len(import_rois(area, options=["--areas", "junctions"])[1].points) == 1
    assert extract_labelled_cells(import_rois(area, options=["--areas", "cells"])[1]).max() == 1


def test_roi_outside_image_is_refused_by_name(import_rois, tmp_path):
    import_rois({"far away": create_roi("Roi", 900, 900, 5, 5), **create_point_rois([(5, 5)])})[
        0
    ].assert_refused("far away", "outside")
    assert not (tmp_path / "lab").exists()


@pytest.mark.parametrize("suffix", ["zip", "roi", "tif"])
def test_corrupt_roi_file_is_refused(import_rois, tmp_path, suffix):
    (tmp_path / f"bad.{suffix}").write_text("nonsense")
    import_rois(tmp_path / f"bad.{suffix}")[0].assert_refused(f"bad.{suffix}")


def test_two_annotators(import_rois, field, tmp_path):
    junctions = field.junctions[(field.junctions > 2).all(axis=1)][::3][:40]
    outcome, labels = import_rois(
        create_point_rois(junctions[:36] + 0.5), create_point_rois(junctions[2:] - 0.5)
    )
    assert labels.points == pytest.approx(junctions[2:36], abs=1e-3)
    assert f"F1 {2 * 34 / 74:.3f}" in outcome.stdout
    assert len(roifile.roiread(tmp_path / "lab/field.disputed.zip")) == 6
    run_cli("evaluate", tmp_path / "lab", "-o", tmp_path / "scores").assert_ok()
    assert pd.read_csv(tmp_path / "scores/scores.csv")["junction_recall"][0] > 0.9


def test_pseudo_labels_round_trip(bridge, field_file, tmp_path):
    labels_directory = tmp_path / "lab"
    run_cli("pseudo-label", field_file, "-o", labels_directory).assert_ok()
    before, image = (
        read_labels(labels_directory / "field.tif", (352, 448)),
        (labels_directory / "field.tif").read_bytes(),
    )
    assert zipfile.is_zipfile(labels_directory / "field.rois.zip")
    run_cli(
        "import-rois",
        labels_directory / "field.tif",
        labels_directory / "field.rois.zip",
        "-o",
        labels_directory,
    ).assert_ok()
    after = read_labels(labels_directory / "field.tif", (352, 448))
    assert (after.skeleton != before.skeleton).sum() <= 4
    assert (after.valid != before.valid).mean() < 0.002
    assert (labels_directory / "field.tif").read_bytes() == image


def test_junctions_on_boundary_of_outlined_patch_are_not_false_positives(
    import_rois, field_result, tmp_path
):
    cells = field_result.cells
    patch = set(cells["roi"][np.hypot(cells["x_px"] - 220, cells["y_px"] - 170) < 70])
    write_roi_set(
        tmp_path / "p.zip", [r for r in encode_result_rois(field_result) if r[0] in patch]
    )
    scores = score_skeleton(field_result.skeleton, import_rois(tmp_path / "p.zip")[1])
    assert scores["cells_matched"] == len(patch) and scores["junctions_matched"] > 10
    assert scores["junction_precision"] > 0.9


def test_import_for_one_field_or_result_overlay(bridge, field, tmp_path):
    path = write_hyperstack(tmp_path / "a.tif", np.array([field.image] * 2), "TYX")
    run_cli("analyze", path, "-o", tmp_path / "out").assert_ok()
    rois = tmp_path / "out/a_t1/rois.zip"
    run_cli("import-rois", path, rois, "-o", tmp_path / "lab").assert_refused("--field")
    run_cli("import-rois", path, rois, "-o", tmp_path / "lab", "--field", 2).assert_ok()
    run_cli("import-rois", rois.with_name("overlay.tif"), rois, "-o", tmp_path / "lab").assert_ok()
    assert sorted(p.stem for p in (tmp_path / "lab").glob("*.tif")) == ["a_t1", "a_t2"]


def test_marked_breaks_are_imported_and_scored(bridge, tmp_path):
    stain = Stain(
        gap_fraction=0.06, gap_lengths=(0.2, 0.28), border_sigma=0.02, granules_per_cell=0
    )
    field = simulate_field(7, shape=(384, 384), diameter_px=60, stain=stain)
    image, labels_directory = (
        write_hyperstack(tmp_path / "eye.tif", field.image, "YX"),
        tmp_path / "lab",
    )
    gaps = list(field.mosaic.paths.extract_runs(field.gaps)[0])
    gaps = [gap for gap in gaps if ((gap > 0) & (gap < 383)).all()]
    rois = [roifile.ImagejRoi.frompoints(g[:, ::-1], name=f"break-{n}") for n, g in enumerate(gaps)]
    for roi in rois:
        roi.roitype = roifile.ROI_TYPE.POLYLINE
    roifile.roiwrite(tmp_path / "b.zip", rois, mode="w")
    run_cli("import-rois", image, tmp_path / "b.zip", "-o", labels_directory).assert_ok()
    assert (
        "break_f1" in run_cli("evaluate", labels_directory, "-o", tmp_path / "s").assert_ok().stdout
    )
    row = pd.read_csv(tmp_path / "s/scores.csv").iloc[-1]
    assert row["breaks_marked"] == len(gaps) > 10 and row["break_f1"] > 0.8
    assert row["marked_break_share"] == pytest.approx(0.06, abs=0.015)
    assert row["found_break_share"] == pytest.approx(0.06, abs=0.025)
    with pytest.raises(ValueError, match="no labelled image"):  # nothing to train on
        find_labelled_images(labels_directory)

    Image.fromarray(field.skeleton).save(tmp_path / "lines.png")
    assert (
        "kept"
        in run_cli("import-rois", image, tmp_path / "lines.png", "-o", labels_directory)
        .assert_ok()
        .stdout
    )
    labels = read_labels(labels_directory / "eye.tif", (384, 384))
    assert labels.breaks.any() and labels.skeleton.any()
