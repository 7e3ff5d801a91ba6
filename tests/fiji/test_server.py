"""Corrections, previews, overlays and reviews, requested as the macros request them."""

from collections import Counter

import numpy as np
import pytest
import roifile
from scipy.spatial import KDTree

import tj_skeleton
from fake_imagej import POINT, POLYGON, POLYLINE, FakeImageJ, FakeWindow
from helpers import read_summary, run_cli, write_hyperstack
from tj_skeleton.evaluation.labels import read_labels
from tj_skeleton.fiji.server import session
from tj_skeleton.fiji.server.handlers import RequestHandler
from tj_skeleton.fiji.server.protocol import CORRECTIONS
from tj_skeleton.geometry.arrays import blur_image
from tj_skeleton.output.roi_format import decode_roi
from tj_skeleton.output.rois import encode_result_rois
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.mosaic import MosaicParameters
from tj_skeleton.simulation.staining import Stain
from tj_skeleton.tracing.edits import get_edits_path, load_edits


def collect_points(rois, *kinds):
    points = [xy for name, xy in map(decode_roi, rois) if name.rpartition("-")[0] in kinds]
    return np.unique(np.concatenate([np.empty((0, 2)), *points]), axis=0)


def analyze_with_stored_edits(window, **options):
    window.send_request("wait", **{"for": "files"})
    return tj_skeleton.analyze(window.path, edits_from=window.imagej.output_directory, **options)


@pytest.fixture(scope="module")
def damaged_image():
    layout = MosaicParameters(cell_free_fraction=0.2, cell_free_size=3)
    return simulate_field(
        104, shape=(352, 448), layout=layout, stain=Stain(gap_fraction=0.02)
    ).image


@pytest.fixture
def imagej(tmp_path):
    imagej = FakeImageJ(tmp_path / "runtime", tmp_path / "out")
    yield imagej
    imagej.handler.close()


@pytest.fixture
def window(imagej, damaged_image, tmp_path):
    window = FakeWindow(imagej, write_hyperstack(tmp_path / "in/a.tif", damaged_image, "YX"))
    window.send_request("run")
    return window


@pytest.mark.parametrize("is_large", [False, True])
def test_display_and_files_equal_a_fresh_analysis(imagej, window, monkeypatch, tmp_path, is_large):
    monkeypatch.setattr(session, "LARGE_MAP_PX", 0 if is_large else session.LARGE_MAP_PX)
    rng, edit_count = np.random.default_rng(is_large), 0
    for kind in rng.permutation(2 * CORRECTIONS):
        points = rng.uniform(40, 310, 2) + rng.uniform(-35, 35, (3, 2))
        window.correct(kind, POLYGON if kind == "exclude" else POLYLINE, points)
        edit_count += 1
        if rng.random() < 0.3:
            window.correct("undo")
            edit_count -= 1
            if rng.random() < 0.6:  # the server is restarted
                imagej.handler.close()
                imagej.handler = RequestHandler(imagej.runtime_directory)
    expected = analyze_with_stored_edits(window)
    row = window.send_request("show")
    assert len(expected.edits) == edit_count
    numbers = {key: value for key, value in expected.summary.items() if not isinstance(value, str)}
    assert {key: row[key] for key in numbers} == pytest.approx(numbers, nan_ok=True)
    expected_directory = expected.save(tmp_path / "expected")
    for name in ("cells.csv", "edges.csv", "breaks.csv"):
        assert (tmp_path / "out/a" / name).read_text() == (expected_directory / name).read_text()
    kinds = ("edge", "break", "junction", "lesion")
    rois = [roi for _, roi in encode_result_rois(expected)]
    assert np.array_equal(collect_points(window.overlay, *kinds), collect_points(rois, *kinds))
    assert sum(decode_roi(roi)[0].startswith("edit-") for roi in window.overlay) == edit_count


def test_large_image_previews_correction_before_its_replay(window, monkeypatch, tmp_path):
    monkeypatch.setattr(session, "LARGE_MAP_PX", 0)
    window.send_request("wait", **{"for": "files"})
    monkeypatch.setattr(session.Session, "_save_result", lambda *_: None)  # it would replay
    before = list(window.overlay)
    reply = window.correct("exclude", POLYGON, [(330, 40), (410, 40), (410, 120), (330, 120)])
    assert "pending" in reply and "edit_count" not in reply
    assert len(load_edits(get_edits_path(tmp_path / "out", "a"))) == 1
    assert len(set(before) & set(window.overlay)) > 0.7 * len(before)
    shown = collect_points(window.overlay, "edge")
    rois = encode_result_rois(analyze_with_stored_edits(window))
    exact = collect_points([roi for _, roi in rois], "edge")
    for points, references in ((shown, exact), (exact, shown)):
        assert np.mean(KDTree(references).query(points)[0] < 1.5) > 0.99
    assert not (np.abs(shown - (370, 80)) < 37).all(axis=1).any()


def test_previewed_row_matches_the_replay(imagej, monkeypatch, tmp_path):
    field = simulate_field(5, shape=(500, 600), diameter_px=22, stain=Stain(gap_fraction=0.03))
    window = FakeWindow(imagej, write_hyperstack(tmp_path / "in/a.tif", field.image, "YX"))
    previous_row = window.send_request("run")
    monkeypatch.setattr(session, "LARGE_MAP_PX", 0)
    window.send_request("wait", **{"for": "files"})
    monkeypatch.setattr(session.Session, "_save_result", lambda *_: None)  # it would replay
    centre, corners = np.array([300, 250]), np.array([(-25, -25), (25, -25), (25, 25), (-25, 25)])
    gap = min(field.breaks.midpoints[:, ::-1], key=lambda point: np.abs(point - centre).sum())
    for gesture in (
        ("reject-break", POINT, [gap]),
        ("add-border", POLYLINE, centre + 100 + corners[:2]),
        ("exclude", POLYGON, centre - 100 + corners),
        ("undo",),
    ):
        row, expected = window.correct(*gesture), analyze_with_stored_edits(window).summary
        assert "pending" in row and row["border_loss"] != previous_row["border_loss"]
        for column in ("cell_count", "junction_count", "break_count"):
            assert row[column] == pytest.approx(expected[column], abs=1, rel=0.003)
        for column in ("border_loss", "break_fraction", "ungraded_fraction"):
            assert row[column] == pytest.approx(expected[column], abs=3e-4)
        assert row["tissue_area_px2"] == pytest.approx(expected["tissue_area_px2"], rel=1e-3)
        assert np.isnan(row["betti_1"])
        previous_row = row


def test_preview_has_no_numbers_if_the_background_changes(imagej, monkeypatch, tmp_path):
    field, (y, x) = simulate_field(5, diameter_px=24), np.indices((512, 512)) - 256
    is_outside = np.isin(field.mosaic.regions, field.mosaic.regions[np.hypot(y, x) > 200])
    is_tissue = blur_image(is_outside.astype(np.float32), 2) < 0.95
    image = np.random.default_rng(0).poisson(field.image * is_tissue + 3).astype(np.uint16)
    window = FakeWindow(imagej, write_hyperstack(tmp_path / "in/a.tif", image, "YX"))
    assert window.send_request("run")["background_fraction"] > 0.1
    monkeypatch.setattr(session, "LARGE_MAP_PX", 0)
    window.send_request("wait", **{"for": "files"})
    monkeypatch.setattr(session.Session, "_save_result", lambda *_: None)
    row = window.correct("exclude", POLYGON, [(400, 220), (470, 220), (470, 290)])
    assert "pending" in row and "border_loss" not in row


def test_overlay_update_changes_only_its_frame(imagej, field, tmp_path):
    frames = np.array([field.image[:160, start : start + 160] for start in (0, 140, 280)])
    window = FakeWindow(imagej, write_hyperstack(tmp_path / "movie.tif", frames, "TYX"))
    methods = []
    for window.frame in (1, 2, 3):
        methods.append(window.send_request("run")["overlay"][0])
    for window.frame, x in ((3, 40), (1, 80), (1, 100)):
        reply = window.correct("exclude", POLYGON, [(0, 0), (x, 0), (x, 160), (0, 160)])
        methods.append(reply["overlay"][0])
    assert methods == ["replace", "patch", "patch", "patch", "replace", "patch"]
    rois = map(roifile.ImagejRoi.frombytes, window.overlay)
    counts = Counter(roi.t_position for roi in rois if roi.name.startswith("edge-"))
    assert counts == {t: len(analyze_with_stored_edits(window, field=t).edges) for t in (1, 2, 3)}


def test_verdict_applies_to_finding_that_was_displayed(window):
    window.review("next")
    _, y, x, *_ = window.finding
    for number in [window.journal_gesture("accept") for _ in range(2)]:
        window.send_request("review", step="accept", gesture=number)
    second = window.finding
    [edit] = analyze_with_stored_edits(window).edits.items
    assert edit.drawn_shape.points.tolist() == [[y, x]]
    window.review("end")
    window.review("next")
    assert window.finding == second  # the repeated key skipped nothing


def test_review_order_verdicts_and_exported_labels(window, tmp_path):
    original = analyze_with_stored_edits(window)
    assert len(original.breaks) > 2 and len(original.lesions)
    export_command = ("export-labels", tmp_path / "out", "-o", tmp_path / "labels")
    run_cli(*export_command).assert_refused("no corrected")
    window.review("next")
    findings = []
    while window.finding:
        findings.append(window.finding)
        window.review("accept")
    counts = Counter(finding[3] for finding in findings)
    assert (counts["break"], counts["gap"]) == (len(original.breaks), len(original.gap_paths))
    assert 0 < counts["lesion"] <= len(original.lesions)  # a region's verdict covers its lesion
    assert [finding[0] for finding in findings] == sorted(finding[0] for finding in findings)
    assert analyze_with_stored_edits(window).summary == pytest.approx(original.summary, nan_ok=True)

    for _ in findings:
        window.correct("undo")
    for step in ("lesions", "next", "previous"):
        window.review(step)
        assert window.finding[3] == "lesion"
    window.review("end")
    while window.review("next") and window.finding[3] != "break":
        pass
    _, y, x, *_ = window.finding
    assert window.review("reject")["break_count"] == original.summary["break_count"] - 1
    _, lesion_y, lesion_x, *_ = next(finding for finding in findings if finding[3] == "lesion")
    row = window.correct("exclude", POINT, (lesion_x, lesion_y))
    assert row["lesion_count"] < len(original.lesions) and row["excluded_fraction"] > 0

    corrected = analyze_with_stored_edits(window)
    run_cli(*export_command).assert_ok()
    labels = read_labels(tmp_path / "labels/a.tif", (352, 448))
    assert np.array_equal(labels.skeleton, corrected.skeleton)
    assert labels.breaks.any() and not labels.breaks[round(y), round(x)]
    assert 0.2 < labels.valid.mean() < 1 and not labels.valid[round(lesion_y), round(lesion_x)]
    run_cli("evaluate", tmp_path / "labels", "-o", tmp_path / "scores").assert_ok()
    assert read_summary(tmp_path / "out")["edit_count"].tolist() == [2]
