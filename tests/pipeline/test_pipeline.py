"""Properties that hold for every image and every sequence of edits."""

import numpy as np
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

import tj_skeleton
from tj_skeleton.api import open_field
from tj_skeleton.output.rois import encode_result_rois
from tj_skeleton.pipeline import build_result, run_inference
from tj_skeleton.pipeline.stage_cache import StageCache
from tj_skeleton.settings import Settings
from tj_skeleton.simulation.random_fields import simulate_random_field
from tj_skeleton.tracing.edits import EDIT_KINDS, REVIEW_KINDS, Edit, Edits

# For each kind of edit, the summary column that it changes and the sign of the change.
EFFECTS = {
    "select": ("excluded_fraction", 1),
    "exclude": ("excluded_fraction", 1),
    "add-border": ("border_length_px", 1),
    "delete-border": ("border_length_px", -1),
    "add-break": ("break_length_px", 1),
    "reject-break": ("border_loss", -1),
    "reject-unstained": ("border_loss", -1),
    "reject-loss": ("border_loss", -1),
    "reject-cell": ("cell_count", -1),
}


def test_effects_cover_every_kind_of_edit():
    assert EDIT_KINDS.keys() == {*EFFECTS, *REVIEW_KINDS}


def assert_valid_result(result):
    """Assert that the summary is consistent, and is NaN only where a denominator is zero."""
    summary = result.summary
    numbers = {name: value for name, value in summary.items() if not isinstance(value, str)}
    is_analysed = summary["excluded_fraction"] < 1
    is_graded = is_analysed and summary["ungraded_fraction"] < 1
    is_defined = {
        **{name: True for name in numbers if name.endswith("_count") and "nucle" not in name},
        **dict.fromkeys(["excluded_fraction", "border_length_px", "tissue_area_px2"], True),
        "ungraded_fraction": is_analysed,
        **dict.fromkeys(["border_loss", "stain_loss", "cell_free_fraction"], is_graded),
        "break_fraction": summary["graded_length_px"] > 0,
        "degree_3_fraction": summary["junction_count"] > 0,
        **dict.fromkeys(["mean_cell_area_px2", "mean_elongation"], summary["cell_count"] > 0),
    }
    assert {name: bool(np.isfinite(summary[name])) for name in is_defined} == is_defined
    for name, value in numbers.items():
        if name.endswith(("_fraction", "_loss")) and not np.isnan(value):
            assert -1e-6 <= value <= 1 + 1e-6, name
    if is_graded:
        components = summary["stain_loss"] + summary["cell_free_fraction"]
        assert summary["border_loss"] == pytest.approx(components, abs=1e-6)

    for name in ("cell", "edge", "junction", "break"):
        table = result.tables[f"{name}s"]
        assert len(table) == summary[f"{name}_count"]
        assert np.isfinite(table[["x_px", "y_px"]].to_numpy(float)).all(), name
    edge_totals = result.edges[["length_px", "break_length_px"]].sum(skipna=False).tolist()
    assert edge_totals == pytest.approx([summary["border_length_px"], summary["break_length_px"]])
    assert summary["betti_1"] >= summary["stained_betti_1"] >= 0
    assert summary["betti_1"] >= summary["cell_count"]
    assert (result.junctions["degree"] >= 3).all() and (result.cells["area_px2"] > 0).all()
    assert result.skeleton.shape == result.labels.shape == result.projection.shape
    roi_count = len(encode_result_rois(result, ["cell", "edge"]))
    assert roi_count == summary["cell_count"] + summary["edge_count"]


def test_intact_field_defines_every_measure(field_result):
    assert_valid_result(field_result)
    undefined = [name for name, value in field_result.summary.items() if value != value]
    assert undefined == ["time_point", "time_s"]


@given(st.integers(0, 10**6), st.integers(24, 260), st.integers(24, 260), st.floats(12, 90))
def test_random_field_gives_a_valid_result(seed, height, width, diameter_px):
    field = simulate_random_field(np.random.default_rng(seed), (height, width), diameter_px)
    try:
        result = tj_skeleton.analyze(field.image)
    except (
        tj_skeleton.InputError
    ):  # granules can pass for tiny cells, and dark nuclei for a negative
        reject()
    assert_valid_result(result)


@pytest.fixture(scope="module")
def replay_edits(field):
    """Return a function from edits to the result of a 160 x 160 px image. Inference runs once."""
    with open_field(field.image[:160, :160]) as (source, origin):
        inference = run_inference(source, Settings())
    return lambda *edits, cache=None: build_result(
        inference, Settings(), origin, Edits((160, 160), edits), cache=cache
    )


def test_cached_stages_give_the_tables_of_a_full_replay(replay_edits):
    """Each kind of edit is added in turn, and then the last one is undone."""
    cache, edits, previous = StageCache(), [], None
    rng = np.random.default_rng(0)
    for kind in [None, *reversed(EDIT_KINDS), "undo"]:
        if kind == "undo":
            edits.pop()
        elif kind:
            ring = rng.uniform(10, 150, (3, 2))
            edits.append(Edit.from_xy(kind, [ring], is_area=kind != "add-break"))
        actual, expected = replay_edits(*edits, cache=cache), replay_edits(*edits)
        np.testing.assert_equal(actual.measures.tables, expected.measures.tables)
        np.testing.assert_equal(actual.summary, expected.summary)
        if kind in ("add-break", "reject-break"):
            assert actual.grading.ridges is previous.grading.ridges
        previous = actual


@given(st.integers(0, 10**6), st.lists(st.sampled_from(list(EFFECTS)), min_size=1, max_size=4))
def test_random_edit_has_its_effect_or_gives_a_warning(replay_edits, seed, kinds):
    rng = np.random.default_rng(seed)
    rings = [rng.uniform(-30, 190, (3, 2)).tolist() for _ in kinds]
    edits = []
    for kind, ring in zip(kinds, rings, strict=True):
        is_area = kind in ("select", "exclude", "reject-unstained", "reject-loss")
        is_area = is_area or (kind != "add-break" and rng.random() < 0.4)
        edits.append(Edit.from_xy(kind, [ring], is_area=is_area))
    before, after, kind = replay_edits(*edits[:-1]), replay_edits(*edits), kinds[-1]
    assert_valid_result(after)
    column, sign = EFFECTS[kind]
    change = sign * np.diff(np.nan_to_num([before.summary[column], after.summary[column]]))[0]
    if len(edits) - 1 in after.applied_edits:
        assert change > 0 or (change == 0 and kind == "exclude" and len(edits) > 1)
    elif kind != "select":
        assert change == 0 or kind == "add-border"  # which may shift a border that it follows
        assert f"({kind} at" in after.notices[-1]


@given(st.integers(0, 10**6), st.sampled_from(["exclude", "delete-border", "add-break"]))
def test_edit_on_any_border_is_applied(replay_edits, seed, kind):
    before = replay_edits()
    edges = before.edges.query("length_px > 12 and cell_a > 0 and cell_b > 0")
    row_index = seed % len(edges)
    path = list(before.graph.paths)[edges.index[row_index]][:, ::-1]
    middle = path[len(path) // 2]
    xy = {"exclude": middle + 3 * np.array([[-1, -1], [1, -1], [0, 1]]), "add-break": path}
    after = replay_edits(Edit.from_xy(kind, [xy.get(kind, middle)], is_area=kind == "exclude"))
    assert after.summary["edit_count"] == 1
    assert len(before.cells) - len(after.cells) == {"exclude": 2, "delete-border": 1}.get(kind, 0)
    if kind == "add-break":
        added_px = after.summary["break_length_px"] - before.summary["break_length_px"]
        assert added_px == pytest.approx(edges["length_px"].iloc[row_index], abs=3)


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image.astype(">u2"),
        np.asfortranarray,
        lambda image: image.astype(np.int64) - 1000,
        lambda image: image * 1e-12,
        lambda image: image * 1e12,
        lambda image: image.astype(np.float16),
        lambda image: np.array([image] * 3, np.int32),
        lambda image: np.dstack([image] * 3),
    ],
)
def test_result_is_independent_of_dtype_and_intensity_range(field, field_result, convert):
    summary = tj_skeleton.analyze(convert(field.image)).summary
    for column in ("cell_count", "border_length_px", "break_fraction", "ungraded_fraction"):
        assert summary[column] == pytest.approx(field_result.summary[column], rel=0.01, abs=0.002)


@pytest.mark.parametrize(
    "array", [np.zeros(50), np.zeros((2, 2, 50, 50)), np.full((50, 50), "a"), np.zeros((0, 50, 50))]
)
def test_array_that_is_not_an_image_is_refused(array):
    with pytest.raises(tj_skeleton.InputError):
        tj_skeleton.analyze(array)
