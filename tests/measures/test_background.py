"""Regions without tissue, on a grid of 70 x 140 squares of 1 px, with cells 7 squares wide."""

import numpy as np
import pytest

import tj_skeleton
from tj_skeleton.geometry.arrays import blur_image
from tj_skeleton.grading.border_loss import BorderLoss
from tj_skeleton.grading.grid import Grid
from tj_skeleton.measures.areas import AreaMaps
from tj_skeleton.measures.background import separate_background

Y, X = np.indices((70, 140))
NOWHERE = np.zeros(X.shape, bool)
OUTSIDE_DISK, BAND = np.hypot(Y - 35, X - 70) > 30, np.abs(X - 70) < 30


def classify_areas(absent, *, empty=None, ungraded=NOWHERE, flatmount=None, mode="auto"):
    """Return the cell-free, ungraded and background areas."""
    analysed = ~NOWHERE if flatmount is None else flatmount
    masks = (
        ~absent & ~ungraded,
        absent & ~ungraded,
        ungraded,
        *4 * [NOWHERE],
        ~absent,
        ~(absent if empty is None else empty),
    )
    *planes, tissue, intensity = ((mask & analysed).astype(np.float32) for mask in masks)
    areas = AreaMaps(BorderLoss(Grid(X.shape, X.shape, 7), *planes), tissue, intensity)
    sums = separate_background(areas, flatmount, mode).sum_areas()
    return pytest.approx(
        [sums[name] for name in ("cell_free_area", "unseen_area", "_background_area")]
    )


@pytest.mark.parametrize(
    ("absent", "mode", "is_background"),
    [
        (OUTSIDE_DISK, "auto", True),
        (OUTSIDE_DISK, "loss", False),
        (BAND, "auto", False),
        (np.hypot(Y, X) < 40, "auto", False),
        (BAND, "background", True),
        (~OUTSIDE_DISK, "auto", False),
        (~OUTSIDE_DISK, "background", False),
    ],
)
def test_empty_space_is_background_by_position_and_mode(absent, mode, is_background):
    expected = [0, 0, absent.sum()] if is_background else [absent.sum(), 0, 0]
    assert classify_areas(absent, mode=mode) == expected


def test_exposed_substrate_outside_outline_is_loss():
    assert classify_areas(OUTSIDE_DISK, empty=NOWHERE) == [OUTSIDE_DISK.sum(), 0, 0]
    actual = classify_areas(OUTSIDE_DISK, empty=NOWHERE, mode="background")
    assert actual == [0, 0, OUTSIDE_DISK.sum()]


def test_stray_cell_does_not_extend_outline():
    absent = OUTSIDE_DISK & (np.hypot(Y - 8, X - 8) > 4)
    assert classify_areas(absent) == [0, 0, absent.sum()]


def test_ungraded_area_outside_outline_stays_ungraded():
    assert classify_areas(OUTSIDE_DISK, ungraded=OUTSIDE_DISK) == [0, OUTSIDE_DISK.sum(), 0]


def test_tear_from_flatmount_outline_is_background_and_lesion_at_nerve_head_is_loss():
    distance = np.hypot(Y - 35, X - 70)
    flatmount = (np.abs(X - 70) < 60) & (np.abs(Y - 35) < 30) & (distance > 5)
    tear, lesion = flatmount & (X < 40) & (np.abs(Y - 35) < 4), flatmount & (distance < 12)
    actual = classify_areas(tear | lesion, empty=NOWHERE, flatmount=flatmount)
    assert actual == [lesion.sum(), 0, tear.sum()]


@pytest.mark.parametrize("joins_nerve_head", [False, True])
def test_wide_or_central_lesion_that_reaches_flatmount_outline_is_loss(joins_nerve_head):
    flatmount = (np.abs(X - 70) < 60) & (np.abs(Y - 35) < 30) & (np.hypot(Y - 35, X - 70) > 5)
    lesion = flatmount & (np.abs(X - 70) < 3 if joins_nerve_head else np.hypot(Y - 20, X - 35) < 16)
    assert classify_areas(lesion, empty=NOWHERE, flatmount=flatmount) == [lesion.sum(), 0, 0]


def test_dark_area_that_is_graded_as_unstained_does_not_hide_the_background():
    is_absent, is_unstained = X > 110, X < 20
    masks = (~is_absent, is_absent, *3 * [NOWHERE], is_unstained, NOWHERE, ~is_absent)
    *planes, tissue = (mask.astype(np.float32) for mask in masks)
    areas = AreaMaps(BorderLoss(Grid(X.shape, X.shape, 7), *planes), tissue, tissue * ~is_unstained)
    assert separate_background(areas, None, "auto").background_px2.sum() == is_absent.sum()


def test_empty_space_around_intact_specimen_is_not_loss(field):
    y, x = np.indices(field.image.shape)
    regions = field.mosaic.regions
    is_outside = np.isin(regions, regions[np.hypot(y - y.mean(), x - x.mean()) > 170])
    is_tissue = blur_image(is_outside.astype(np.float32), 2) < 0.95
    image = np.random.default_rng(0).poisson(field.image * is_tissue + 3).astype(np.uint16)
    result = tj_skeleton.analyze(image)
    assert result.summary["border_loss"] < 0.02
    assert result.summary["background_fraction"] == pytest.approx(is_outside.mean(), abs=0.03)
    assert any("--empty-space loss" in notice for notice in result.notices)
    summary = tj_skeleton.analyze(image, empty_space="loss").summary
    assert summary["border_loss"] == pytest.approx(is_outside.mean(), abs=0.03)
