"""All border loss is drawn, and can be rejected."""

import cv2
import numpy as np
import pytest
import roifile
import tifffile
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tj_skeleton.api import open_field
from tj_skeleton.fiji.server.gestures import create_verdict_edit, resolve_rejection
from tj_skeleton.fiji.server.review import Review
from tj_skeleton.geometry.shapes import DrawnShape
from tj_skeleton.grading.border_loss import BorderLoss
from tj_skeleton.grading.grid import Grid
from tj_skeleton.measures import areas
from tj_skeleton.measures.regions import add_false_islands
from tj_skeleton.output.palette import COLOURS
from tj_skeleton.output.preview import format_border_loss
from tj_skeleton.pipeline import analyze_in_blocks, build_result, layout, run_inference, store
from tj_skeleton.results.writer import write_result_files
from tj_skeleton.settings import Settings
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.mosaic import MosaicParameters
from tj_skeleton.simulation.staining import Stain
from tj_skeleton.tracing.edits import Edit, Edits

SHAPE, SETTINGS = (176, 240), Settings(cell_diameter_px=24, empty_space="loss")


class Analysis:
    """One inference of `image`, on which edits are replayed."""

    def __init__(self, image):
        with open_field(image) as (source, self.origin):
            self.image, self.inference = image, run_inference(source, SETTINGS)
        self.result = self.replay_edits()

    def replay_edits(self, *edits):
        return build_result(self.inference, SETTINGS, self.origin, Edits(self.image.shape, edits))

    def list_findings(self, result, scope=""):
        return Review(result, self.inference.prediction).list_unreviewed(result.edits, scope)


def simulate_damage(seed, cell_free_fraction=0.25, gap_fraction=0.05):
    """Return a field with tears, gaps, and a disc in which every border is erased."""
    tears = MosaicParameters(cell_free_fraction=cell_free_fraction, cell_free_size=3)
    stain = Stain(gap_fraction=gap_fraction, gap_lengths=(0.1, 0.25))
    field = simulate_field(seed, shape=SHAPE, diameter_px=24, layout=tears, stain=stain)
    depth = cv2.distanceTransform(np.pad(~field.cell_free_mask, 1).view(np.uint8), cv2.DIST_L2, 3)
    y, x = np.unravel_index(depth.argmax(), depth.shape)
    is_erased = np.hypot(*(np.indices(SHAPE).T - (y, x)).T) < 36
    cytoplasm = np.percentile(field.image[~field.cell_free_mask], 35)
    return np.where(is_erased, np.random.default_rng(seed).poisson(cytoplasm, SHAPE), field.image)


def make_rectangle(kind, left, top, right, bottom):
    corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)]) - 0.5
    return Edit.from_xy(kind, [corners], is_area=True)


@pytest.fixture(scope="module")
def damaged():
    return Analysis(simulate_damage(104).astype(np.uint16))


@settings(max_examples=3, phases=[Phase.generate])
@given(st.integers(0, 10**6), st.sampled_from([0.25, 0]), st.sampled_from([0.05, 0.3]))
def test_all_loss_is_drawn_and_rejecting_it_gives_zero(seed, cell_free_fraction, gap_fraction):
    analysis = Analysis(simulate_damage(seed, cell_free_fraction, gap_fraction))
    result, edits = analysis.result, []
    loss = result.measures.area_maps.loss
    assert result.summary["border_loss"] > 0.03
    for kind, plane in (("acellular", loss.cell_free_px2), ("unstained", loss.untraced_lost_px)):
        is_drawn = np.zeros(loss.grid.shape, bool)
        for ring in result.get_shapes(kind):
            DrawnShape("", "area", [ring]).rescale_rings(SHAPE, is_drawn.shape).add_to_image(
                is_drawn
            )
        assert not plane[~is_drawn].any(), kind
    drawn_px = result.break_paths.lengths.sum() + result.gap_paths.lengths.sum()
    assert loss.gap_px.sum() <= drawn_px + 0.01  # a break may include a granule of stain

    for _ in range(4):  # an exclusion changes the border width, and so a few grades
        if findings := analysis.list_findings(result):
            edits += [create_verdict_edit(result, finding, "reject") for finding in findings]
            result = analysis.replay_edits(*edits)
    assert result.summary["border_loss"] == 0


def test_click_rejects_the_loss_under_it_and_no_gap_elsewhere(damaged):
    before = damaged.result
    findings = {finding.kind: finding for finding in damaged.list_findings(before)}
    expected_kinds = {
        "gap": "reject-break",
        "break": "reject-break",
        "unstained": "reject-unstained",
    }
    for kind, edit_kind in expected_kinds.items():
        offset_px = 0 if kind == "unstained" else 1
        point = findings[kind].x + offset_px, findings[kind].y + offset_px
        edit = resolve_rejection(before, Edit.from_xy("reject-break", [[point]]))
        after = damaged.replay_edits(edit)
        assert edit.kind == edit_kind and after.summary["edit_count"] == 1
        assert after.summary["border_loss"] < before.summary["border_loss"]
        removed = {k: before.count_shapes(k) - after.count_shapes(k) for k in expected_kinds}
        assert removed == {k: int(k == kind) for k in expected_kinds}
        if kind != "unstained":  # a second click does not reject the adjacent region
            repeated = Edit.from_xy("reject-break", [[(findings[kind].x, findings[kind].y)]])
            assert resolve_rejection(after, repeated) == repeated


def test_stored_reject_break_area_rejects_only_gaps(damaged):
    stored = make_rectangle("reject-break", 0, 0, *SHAPE[::-1])
    before, after = damaged.result.grading.loss, damaged.replay_edits(stored).grading.loss
    assert not after.gap_px.any()
    assert after.untraced_lost_px.sum() == before.untraced_lost_px.sum() > 0
    assert after.cell_free_px2.sum() == before.cell_free_px2.sum() > 0
    assert (
        damaged.replay_edits(resolve_rejection(damaged.result, stored)).summary["border_loss"] == 0
    )


def test_blocks_draw_and_reject_the_same_loss(damaged, monkeypatch, tmp_path):
    monkeypatch.setattr(layout, "_MAX_BLOCK_SIDE_PX", 130)

    def analyze_blocks(name, *edits):
        with open_field(damaged.image) as (source, origin):
            (tmp_path / name).mkdir()
            arguments = (
                Edits(SHAPE, edits),
                store.DiskStore(tmp_path / name),
                store.map_sequentially,
            )
            return analyze_in_blocks(source, SETTINGS, origin, *arguments)

    merged, whole = analyze_blocks("before"), damaged.result
    assert len(merged.merged_blocks.blocks) > 1
    for kind in ("gap", "acellular", "unstained"):
        assert merged.count_shapes(kind) == pytest.approx(whole.count_shapes(kind), rel=0.25), kind
    actual, expected = (r.get_class_bands().read_downsampled(np.inf) for r in (merged, whole))
    assert np.mean(actual == expected) > 0.98
    rejected = analyze_blocks("after", make_rectangle("reject-loss", 0, 0, *SHAPE[::-1]))
    assert rejected.summary["border_loss"] == 0


def test_excluding_a_tear_adds_no_border_and_no_break(damaged):
    before = damaged.result
    is_near_border = cv2.dilate(before.skeleton.view(np.uint8), np.ones((5, 5))) > 0
    tears = before.lesions.query("cell_free == 1")
    assert len(tears) >= 2
    for tear in tears.itertuples():
        click = resolve_rejection(before, Edit.from_xy("reject-break", [[(tear.x_px, tear.y_px)]]))
        after = damaged.replay_edits(click)
        removed_px2 = before.summary["cell_free_area_px2"] - after.summary["cell_free_area_px2"]
        assert click.kind == "exclude" and removed_px2 == pytest.approx(tear.area_px2, rel=0.1)
        assert after.summary["break_count"] <= before.summary["break_count"]
        assert is_near_border[after.skeleton].all()


def test_tear_includes_debris_and_unstained_islands_but_no_other_tissue():
    monolayer, intact, unstained, debris = masks = np.zeros((4, 60, 90), bool)
    monolayer[:, :60], intact[2:12, 70:80], unstained[20:30, 80:], debris[40:45, 70:75] = 4 * [True]
    tissue, zeros = masks.any(axis=0).astype(np.float32), np.zeros((60, 90), np.float32)
    lost = 0.8 * (monolayer | unstained)
    loss = BorderLoss(
        Grid((60, 90), (60, 90), 7), tissue, 1 - tissue, zeros, tissue, lost, zeros, zeros
    )
    assert np.array_equal(add_false_islands(tissue == 0, loss), ~(monolayer | intact))


@pytest.mark.parametrize(("kind", "scope"), [("break", ""), ("cell", "cells")])
def test_confidence_column_orders_the_review(damaged, monkeypatch, kind, scope):
    table = damaged.result.measures.tables[f"{kind}s"]
    monkeypatch.setitem(table, "confidence", np.random.default_rng(0).random(len(table["id"])))
    findings = [f for f in damaged.list_findings(damaged.result, scope) if f.kind == kind]
    order = np.argsort(table["confidence"])
    assert [f.confidence for f in findings] == table["confidence"][order].tolist()
    assert [f.x for f in findings] == pytest.approx(table["x"][order], abs=8)


def test_verdicts_on_cells_change_no_border(damaged):
    before = damaged.result
    findings = damaged.list_findings(before, "cells")
    ids = [before.labels[round(finding.y), round(finding.x)] for finding in findings]
    assert sorted(ids) == before.cells["id"].tolist()
    accept, reject = (
        create_verdict_edit(before, findings[i], v) for i, v in enumerate(["accept", "reject"])
    )
    after = damaged.replay_edits(accept, reject)
    assert {f.box for f in damaged.list_findings(after, "cells")} == {f.box for f in findings[2:]}
    assert len(after.cells) == len(before.cells) - 1 and np.array_equal(
        after.skeleton, before.skeleton
    )


def test_saved_files_show_the_loss_on_the_pixels_of_the_image(damaged, tmp_path):
    result = damaged.replay_edits(make_rectangle("exclude", 0, 0, 31, 17))
    write_result_files(result, tmp_path)
    classes = tifffile.imread(tmp_path / "ground.tif")
    assert classes.shape == SHAPE
    is_excluded = classes == areas.EXCLUDED_CLASS
    assert is_excluded[:16, :30].all() and not (is_excluded[18:].any() or is_excluded[:, 32:].any())
    assert np.mean(classes[~is_excluded] == areas.CELL_FREE_CLASS) == pytest.approx(
        result.summary["cell_free_fraction"], abs=0.005
    )
    rois = {roi.name: roi for roi in roifile.roiread(tmp_path / "rois.zip")}
    assert tuple(rois["gap-1"].stroke_color[1:]) == COLOURS["gap"]
    for kind in ("acellular", "unstained"):
        assert tuple(rois[f"{kind}-1"].fill_color[1:]) == COLOURS[kind]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((0.1, 0.08, 0.13, "good", ""), "0.100 (90% interval 0.080-0.130), good"),
        ((None, None, None, "unreliable", "no tissue"), "undefined, unreliable: no tissue"),
        ((0.1,), "0.100"),  # from an earlier release
    ],
)
def test_border_loss_is_formatted_with_its_interval_and_verdict(values, expected):
    names = ("border_loss", "border_loss_low", "border_loss_high", "quality", "quality_reason")
    assert format_border_loss(dict(zip(names, values, strict=False))) == f"border_loss {expected}"
