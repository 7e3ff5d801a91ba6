"""Import of cell outlines, segmentation masks and break labels."""

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.ndimage import distance_transform_edt

from helpers import run_cli
from tj_skeleton.annotation.consensus import compute_break_consensus, compute_consensus
from tj_skeleton.annotation.roi_classification import build_annotation
from tj_skeleton.evaluation.breaks import compute_break_scores, count_breaks
from tj_skeleton.evaluation.labels import Labels, read_labels
from tj_skeleton.evaluation.scores import pool_scores, score_skeleton
from tj_skeleton.geometry.shapes import DrawnShape


@pytest.fixture(scope="module")
def cells(field):
    """A label image with no background, like Cellpose's mask of a confluent monolayer."""
    regions = cv2.connectedComponents((~field.skeleton).view(np.uint8), connectivity=4)[1]
    nearest = distance_transform_edt(regions == 0, return_distances=False, return_indices=True)
    return regions[tuple(nearest)].astype(np.uint16)


def trace_outlines(cells, erosion_px=0):
    """Return ROIs through the centres of each cell's outermost pixels, which ImageJ reads as corners."""
    rois = []
    for number in np.unique(cells):
        mask = cv2.erode((cells == number).view(np.uint8), np.ones((3, 3)), iterations=erosion_px)
        rings = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
        rois += [
            DrawnShape.from_imagej(f"{number:04}", 0, [item[:, 0].astype(float)])
            for item in rings
            if len(item) > 8
        ]
    return rois


def assert_labels_match_field(field, labels):
    scores = score_skeleton(field.skeleton, labels)
    assert scores["junction_f1"] > 0.95 and scores["junctions_matched"] > 250
    assert scores["wrong_cells_per_100"] <= 2
    assert scores["skeleton_recall"] > 0.98


@pytest.mark.parametrize("erosion_px", [0, 1, 2, 3])
def test_adjacent_outlines_form_one_border(field, cells, erosion_px):
    assert_labels_match_field(
        field, build_annotation(trace_outlines(cells, erosion_px), cells.shape).labels
    )


@pytest.mark.parametrize(("step", "shift"), [(40, 0), (1, 0), (9, 1.5)])
def test_duplicate_outlines_are_ignored(field, cells, step, shift):
    rois = trace_outlines(cells)
    duplicates = [
        DrawnShape("again", "area", [roi.rings[0] + shift])
        for roi in rois
        if roi.equivalent_diameter_px > 20
    ]
    once, twice = (
        build_annotation(item, cells.shape) for item in (rois, duplicates[::step] + rois)
    )
    assert (once.labels.skeleton == twice.labels.skeleton).all()
    assert sum("repeats" in item.reason for item in twice.classified_rois) == len(
        duplicates[::step]
    )


def test_scattered_cells_are_not_joined():
    ring = 15 * np.column_stack([np.sin(angles := np.arange(40) / 40 * 2 * np.pi), np.cos(angles)])
    rois = [DrawnShape("cell", "area", [ring + np.array([40, x])]) for x in (40, 100, 160)]
    skeleton = build_annotation(rois, (80, 200)).labels.skeleton
    assert cv2.connectedComponents(skeleton.view(np.uint8))[0] - 1 == 3


def add_boundary(lines):
    lines = lines.copy()
    lines[[0, -1]] = lines[:, [0, -1]] = True
    return lines


def colour_cells(cells, lines):
    colours = np.random.default_rng(0).integers(1, 250, (cells.max() + 1, 3), np.uint8)[cells]
    colours[add_boundary(lines)] = 255
    return colours


MASKS = {
    "a_cp_masks.png": lambda cells, lines: cells,
    "a_cp_masks.tif": lambda cells, lines: (cells * ~lines).astype(np.int32),
    "reused_values.png": lambda cells, lines: ((cells % 7 + 1) * ~lines).astype(np.uint8),
    "handCorrection.tif": lambda cells, lines: np.dstack([add_boundary(lines) * np.uint8(255)] * 3),
    "cell_identity.png": colour_cells,
    "watershed.png": lambda cells, lines: ~lines * np.uint8(255),
}


@pytest.mark.parametrize("name", MASKS)
def test_import_rois_reads_mask_formats(field, cells, field_file, tmp_path, name):
    Image.fromarray(MASKS[name](cells, field.skeleton)).save(tmp_path / name)
    run_cli("import-rois", field_file, tmp_path / name, "-o", tmp_path / "lab").assert_ok()
    assert_labels_match_field(field, read_labels(tmp_path / "lab/field.tif", cells.shape))


def test_import_rois_rejects_invalid_masks(cells, field_file, tmp_path):
    tifffile.imwrite(tmp_path / "small.tif", cells[:100])
    np.save(tmp_path / "a_seg.npy", cells)
    for path, message in (
        (field_file, "not a mask"),
        (tmp_path / "small.tif", "448 x 100"),
        (tmp_path / "a_seg.npy", "as PNG"),
    ):
        run_cli("import-rois", field_file, path, "-o", tmp_path / "lab").assert_refused(message)
    assert not (tmp_path / "lab").exists()


def make_span_mask(*spans, rows=slice(10, 11)):
    mask = np.zeros((21, 100), bool)
    for start, stop in spans:
        mask[rows, start:stop] = True
    return mask


@pytest.mark.parametrize("rows", [slice(10, 11), slice(6, 15)], ids=["lines", "areas"])
def test_break_scores_match_exact_values(rows):
    border, predicted = make_span_mask((0, 100)), make_span_mask((10, 14), (16, 20), (80, 85))
    labelled = make_span_mask((10, 20), (50, 60), rows=rows)
    labels = Labels(None, None, np.ones(border.shape, bool), labelled)
    scores = compute_break_scores(count_breaks(predicted, border, labels, labelled, 3))
    assert (scores["break_precision"], scores["break_recall"]) == (2 / 3, 1 / 2)
    assert scores["break_f1"] == pytest.approx(4 / 7)
    assert (scores["found_break_share"], scores["marked_break_share"]) == (0.13, 0.2)
    intact_scores = compute_break_scores(
        count_breaks(make_span_mask(), border, labels, make_span_mask(), 3)
    )
    assert np.isnan(intact_scores["break_f1"])
    assert pool_scores([scores, intact_scores])["marked_break_share"] == 0.1


def test_breaks_outside_valid_mask_are_ignored():
    labelled = make_span_mask((10, 20), (70, 75))
    labels = Labels(None, None, make_span_mask((0, 50), rows=slice(None)), labelled)
    scores = compute_break_scores(
        count_breaks(
            make_span_mask((10, 20), (90, 95)), make_span_mask((0, 100)), labels, labelled, 3
        )
    )
    assert (scores["break_f1"], scores["marked_break_share"]) == (1, 0.2)


def test_break_consensus_keeps_majority():
    break_masks = [
        make_span_mask((10, 20), (50, 55)),
        make_span_mask((12, 22), (80, 90)),
        make_span_mask((81, 88)),
    ]
    agreed, disputed = compute_break_consensus(break_masks, 2)
    assert (agreed == make_span_mask((10, 20), (80, 90))).all()
    assert np.flatnonzero(disputed[10]).tolist() == list(range(48, 57))


def test_junction_consensus_averages_majority_and_masks_disputed_points():
    point_sets = ([(10, 10), (10, 50)], [(12, 10)], [(11, 13), (10, 80)])
    valid = np.ones((21, 100), bool)
    consensus = compute_consensus(
        [Labels(None, np.array(points, float), valid) for points in point_sets], 4
    )
    assert consensus.labels.points.tolist() == [[11, 11]]
    assert consensus.disputed.tolist() == [[10, 50], [10, 80]]
    assert np.flatnonzero(~consensus.labels.valid[10]).tolist() == [*range(46, 55), *range(76, 85)]
    assert [row["junction_f1"] for row in consensus.agreement] == [2 / 3, 1 / 2, 2 / 3]


def test_break_line_joins_two_borders():
    def make_line(name, start, stop):
        return DrawnShape(name, "line", [np.array([[10.0, start], [10, stop]])])

    rois = [make_line("a", 0, 39), make_line("Break 1", 40, 59), make_line("b", 60, 99)]
    labels = build_annotation(rois, (21, 100)).labels
    assert (labels.skeleton == make_span_mask((0, 100))).all() and (
        labels.breaks == make_span_mask((40, 60))
    ).all()
