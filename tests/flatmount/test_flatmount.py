"""The outline, centre and zones of a flatmount."""

import json
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from roifile import ROI_TYPE, ImagejRoi, roiwrite

import tj_skeleton
from flatmount.simulated import draw_tear, simulate_flatmount
from helpers import run_cli
from tj_skeleton.errors import InputError
from tj_skeleton.flatmount.detection import detect_flatmount
from tj_skeleton.flatmount.tissue_map import TissueMap
from tj_skeleton.flatmount.tissue_mask import find_flatmount_mask
from tj_skeleton.flatmount.zone_files import read_zones
from tj_skeleton.inference.cell_size import estimate_diameter
from tj_skeleton.inference.model import load_model
from tj_skeleton.measures.columns import POOLED_COLUMNS
from tj_skeleton.measures.pooling import ImageRatios, pool_measures
from tj_skeleton.output import rois
from tj_skeleton.settings import Settings


def make_tissue_mask(angle=0.0, centre=(100, 100), cut_count=4):
    """Return a low-resolution flatmount mask with a hole at `centre`."""
    y, x = np.indices((220, 220)) - np.reshape(centre, (2, 1, 1))
    distance = np.hypot(y, x)
    cut_distance = (
        np.abs(((np.arctan2(y, x) - angle) * cut_count) % (2 * np.pi) - np.pi) * distance / 4
    )
    return (
        (distance < 90)
        & (distance > 5)
        & ((cut_distance > 0.12 * (distance - 30)) | (not cut_count))
    )


def detect_in_mask(tissue, **settings):
    planes = np.array([tissue * 255, tissue * 20, tissue * 9], np.float32)
    return detect_flatmount(
        TissueMap(*planes), tissue.shape, tissue.shape, 10, Settings(**settings)
    )


@given(st.floats(0, 7), st.integers(95, 125), st.integers(95, 125))
def test_centre_follows_rotation_and_translation(angle, y, x):
    geometry = detect_in_mask(make_tissue_mask(angle, (y, x)))
    assert geometry.centre == pytest.approx((y, x), abs=1.5)
    assert (
        not geometry.analysed_mask[y, x]
        and (geometry.analysed_mask & ~make_tissue_mask(angle, (y, x))).sum()
        < 0.005 * geometry.analysed_mask.sum()
    )


# The (tissue probability, stain density, brightness) of regions in a `TissueMap`.
TISSUE, EMPTY = (255, 20, 30), (0, 0, 2)
NERVE_HEADS = {
    "dark": EMPTY,
    "as bright as tissue": (0, 0, 30),
    "bright and cell-free": (0, 0, 90),
    "bright and obscured": (255, 0, 90),
    "bright with traced fibres": (255, 20, 90),
}
HULL_CENTRE, RADIUS = np.array([210, 210]), 180


def detect_with_damage(head, centre, damage, angle):
    """Detect a flatmount with `head` at `centre`, and a tear or a deep cut in direction `angle`."""
    tissue = make_tissue_mask()
    tissue[90:110, 90:110] = True
    tissue = np.pad(tissue.repeat(2, 0).repeat(2, 1), (10, 0))
    if damage == "tear":
        tissue &= ~draw_tear(tissue.shape, centre, RADIUS, angle)
    else:
        ends = centre[::-1] + np.outer([0.11, 2], [np.cos(angle), np.sin(angle)]) * RADIUS
        tissue &= cv2.line(np.zeros(tissue.shape, np.uint8), *ends.astype(int), 1, 12) == 0
    planes = np.where(tissue[..., None], TISSUE, EMPTY)
    planes[np.hypot(*(np.indices(tissue.shape).T - centre).T) < 0.05 * RADIUS] = head
    noise = np.random.default_rng(0).normal(1, 0.1, planes.shape)
    tissue_map = TissueMap(*np.moveaxis(planes * noise, -1, 0).astype(np.float32, order="C"))
    return detect_flatmount(tissue_map, tissue.shape, tissue.shape, 10, Settings())


@given(st.sampled_from(list(NERVE_HEADS)), st.sampled_from(["tear", "cut"]), st.floats(0, 7))
def test_round_nerve_head_is_preferred_to_more_central_damage(kind, damage, angle):
    centre = HULL_CENTRE - 0.11 * RADIUS * np.array([np.sin(angle), np.cos(angle)])
    geometry = detect_with_damage(NERVE_HEADS[kind], centre, damage, angle)
    assert geometry.centre == pytest.approx(centre, abs=0.015 * RADIUS)
    assert "is the optic nerve head" in geometry.warnings[0]
    assert not geometry.analysed_mask[tuple(centre.astype(int))]


def test_central_tear_without_nerve_head_is_analysed():
    geometry = detect_with_damage(TISSUE, HULL_CENTRE - [0, 0.11 * RADIUS], "tear", 0)
    assert "no nerve head" in geometry.warnings[0]
    assert geometry.analysed_mask[tuple(HULL_CENTRE)]


def test_two_round_holes_give_ambiguity_warning():
    tissue = make_tissue_mask()
    tissue[94:107, 86:114] = np.tile(tissue[94:107, 93:107], 2)
    assert "one of several" in detect_in_mask(tissue).warnings[0]


def test_analyze_finds_bright_nerve_head_beside_tear():
    mount = simulate_flatmount(2, radius=570, head_intensity=1, has_tear=True)
    result = tj_skeleton.analyze(mount.image)
    assert result.centre_xy == pytest.approx(mount.centre[::-1], abs=0.015 * mount.radius)


def test_lesion_connected_to_relief_cut_is_not_background():
    tissue = make_tissue_mask()
    lesion = cv2.circle(np.zeros(tissue.shape, np.uint8), (72, 100), 18, 1, -1) > 0
    tissue &= ~lesion
    tissue[98:103, :60] = False
    flatmount_mask = find_flatmount_mask(tissue)
    assert flatmount_mask[lesion].mean() > 0.97 and not flatmount_mask[100, :45].any()


def test_bright_unstained_tissue_at_margin_is_analysed():
    tissue = make_tissue_mask()
    stained = tissue & (np.indices(tissue.shape)[1] < 150)
    planes = np.array([np.full(tissue.shape, 255), stained * 20, 100 + tissue * 9], np.float32)
    analysed_mask = detect_flatmount(
        TissueMap(*planes), tissue.shape, tissue.shape, 10, Settings()
    ).analysed_mask
    assert (
        analysed_mask[:, 155:].sum() > 0.7 * tissue[:, 155:].sum()
        and not analysed_mask[:, 192:].any()
    )


def test_false_borders_in_dark_background_are_not_tissue():
    tissue, noise = make_tissue_mask(), np.random.default_rng(0).random((220, 220))
    planes = np.array(
        [np.full(tissue.shape, 255), np.where(tissue, 20, 14 * noise), 100 + tissue * 30 + noise],
        np.float32,
    )
    assert (TissueMap(*planes).occupied == tissue).mean() > 0.98


def test_hole_in_culture_without_relief_cuts_is_not_nerve_head():
    geometry = detect_in_mask(make_tissue_mask(cut_count=0))
    assert geometry.analysed_mask[100, 100] and "no nerve head" in geometry.warnings[0]


@pytest.mark.parametrize(
    "tissue",
    [
        np.ones((220, 220), bool),
        make_tissue_mask()[::2, ::2],
        np.tile(make_tissue_mask(), (1, 2)),
        make_tissue_mask()[60:140],
    ],
    ids=["full field", "small island", "two flatmounts", "strip"],
)
def test_detect_flatmount_rejects_other_layouts(tissue):
    geometry = detect_in_mask(np.ascontiguousarray(tissue))
    assert geometry.analysed_mask is None and geometry.centre is None and not geometry.zones


def test_background_and_nerve_head_are_excluded(mount, mount_result):
    summary = mount_result.summary
    assert mount_result.centre_xy == pytest.approx(mount.centre[::-1], abs=12)
    assert summary["analysed_area_px2"] == pytest.approx(0.88 * mount.tissue_mask.sum(), rel=0.1)
    assert summary["border_loss"] == pytest.approx(mount.compute_true_loss(0, np.inf), abs=0.06)
    assert "whole mount" in mount_result.notices[0]


def test_rings_recover_radial_gradient_and_central_lesion(mount, mount_result):
    zones = mount_result.zones[:5]
    assert zones["zone"].tolist()[:2] == ["0-200 um", "200-400 um"]
    expected = [
        mount.compute_true_loss(*radii)
        for radii in zones[["inner_radius_px", "outer_radius_px"]].values
    ]
    assert zones["border_loss"].tolist() == pytest.approx(expected, abs=0.07)
    assert zones["border_loss"][2:].is_monotonic_increasing
    largest = mount_result.lesions.nlargest(1, "area_px2").iloc[0]
    assert mount.lesion[round(largest["y_px"]), round(largest["x_px"])]
    assert largest["zone"] == "200-400 um"


def test_pooled_rings_equal_image_summary(mount_result):
    summary, zones, cells = mount_result.summary, mount_result.zones, mount_result.cells
    assert {name for column in POOLED_COLUMNS for name in column.names} <= set(zones)
    for column in (
        "cell_count",
        "break_count",
        "lesion_count",
        "border_length_um",
        "tissue_area_um2",
    ):
        assert zones[column].sum() == pytest.approx(summary[column], rel=1e-3)
    pooled = pool_measures(ImageRatios(zone.ratios, 2) for zone in mount_result.measures.zones)
    for column in ("border_loss", "break_fraction", "mean_cell_area_um2", "six_sided_fraction"):
        assert pooled[column] == pytest.approx(summary[column], abs=0.002)
    assert cells["zone"].value_counts().to_dict() == dict(
        zones.query("cell_count > 0")[["zone", "cell_count"]].values
    )


def test_centre_option_overrides_detection(build_mount_result):
    cells = build_mount_result(centre=(300, 400), ring_width=500).cells
    offsets = cells["x_px"] - 300 + 1j * (400 - cells["y_px"])
    polar = cells["distance_um"] / 2 * np.exp(1j * np.radians(cells["angle_deg"]))
    assert polar.to_numpy() == pytest.approx(offsets.to_numpy(), abs=0.01)
    assert set(cells["zone"][cells["distance_um"] < 500]) == {"0-500 um"}


def test_centre_none_disables_detection(build_mount_result):
    result = build_mount_result(centre="none")
    assert result.summary["excluded_fraction"] == 0 and "zones" not in result.tables


def test_large_result_saves_limited_roi_kinds_and_zone_outputs(mount_result, tmp_path, monkeypatch):
    monkeypatch.setattr(rois, "_MAX_ROI_SET_SIZE", 10_000)
    directory = mount_result.save(tmp_path)
    run = json.loads((directory / "run.json").read_text())
    loss_kinds = {"acellular", "unstained", "lesion", "gap", "break"}
    assert set(run["roi_kinds"]["rois.zip"]) == {"background", "unseen", "zone", *loss_kinds}
    assert (
        "edge" in run["roi_kinds"]["overlay.tif"] and "cell" not in run["roi_kinds"]["overlay.tif"]
    )
    assert pd.read_csv(directory / "zones.csv")["zone"].tolist() == list(run["zones"])
    assert cv2.imread(str(directory / "zones.png")).std() > 20
    assert np.unique(tifffile.imread(directory / "ground.tif")).tolist()[:2] == [0, 1]
    run_cli("colour-map", directory, "distance_um").assert_ok()
    blue, green, red = cv2.split(
        cv2.imread(str(directory / "map-cells-distance_um.png")).astype(int)
    )
    assert (np.abs(green - red) + np.abs(green - blue) > 60).mean() > 0.25


def make_roi(name, left, top, right, bottom, roitype=ROI_TYPE.RECT):
    return ImagejRoi(roitype=roitype, name=name, left=left, top=top, right=right, bottom=bottom)


def test_drawn_zones_are_measured_and_changes_trigger_reanalysis(field_file, tmp_path):
    zones, output_directory = tmp_path / "field.zip", tmp_path / "out"
    parts = [
        make_roi("=left, upper", 0, 0, 200, 352),
        make_roi("spot", 250, 50, 400, 300, ROI_TYPE.OVAL),
    ]
    roiwrite(zones, parts, name=["a", "b"])
    run_cli("analyze", field_file, "-o", output_directory, "--zones", tmp_path).assert_ok()
    table, cells = (
        pd.read_csv(output_directory / "field" / f"{name}.csv") for name in ("zones", "cells")
    )
    assert [name.lstrip("'") for name in table["zone"]] == ["=left, upper", "spot"]
    assert not table["zone"][0].startswith("=")
    assert table["analysed_area_px2"].tolist() == pytest.approx(
        [200 * 352, np.pi * 75 * 125], rel=0.02
    )
    assert (
        table["cell_count"][0]
        == (cells["x_px"] < 199.5).sum()
        == (cells["zone"] == table["zone"][0]).sum()
    )
    assert (
        "1 unchanged"
        in run_cli("analyze", field_file, "-o", output_directory, "--zones", tmp_path).stdout
    )
    roiwrite(zones, parts[1:], mode="w")
    assert (
        "1 analysed"
        in run_cli("analyze", field_file, "-o", output_directory, "--zones", tmp_path).stdout
    )


@pytest.mark.parametrize(
    ("roi", "message"),
    [
        (make_roi("far", 900, 900, 950, 950), "outside the image"),
        (make_roi("cut", 0, 0, 9, 9, ROI_TYPE.LINE), "not an area"),
        (None, "Cannot read ROIs"),
    ],
)
def test_invalid_zone_file_is_rejected(roi, message, tmp_path):
    (tmp_path / "a.roi").write_bytes(roi.tobytes() if roi else b"nothing")
    with pytest.raises(InputError, match=message):
        read_zones(tmp_path / "a.roi", (100, 100))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"centre": "12"}, "Give X,Y"),
        ({"centre": "1,nan"}, "Give X,Y"),
        ({"centre": (9, 9), "ring_width": 50}, "--pixel-size"),
        ({"centre": (9, 9), "ring_width": 1, "pixel_size_um": 9}, "larger --ring-width"),
        ({"zones": Path("nowhere.zip")}, "no ROI set"),
    ],
)
def test_invalid_flatmount_settings_are_rejected(settings, message, field):
    with pytest.raises(InputError, match=message):
        tj_skeleton.analyze(field.image[:96, :96], **settings)


def test_estimate_diameter_finds_flatmount_in_corner_of_large_image(mount, mount_result):
    """Few fine-scale crops contain tissue, and at coarse scales the petals resemble cells."""
    image = np.pad(mount.image[:40, :40], ((0, 4460),) * 2, "symmetric").astype(np.float32)
    image[: len(mount.image), : mount.image.shape[1]] = mount.image
    diameter_px = estimate_diameter(load_model(), image)
    assert diameter_px == pytest.approx(mount_result.cell_diameter_px, rel=0.15)
