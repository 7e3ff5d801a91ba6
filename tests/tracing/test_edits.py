import numpy as np
import pytest
from scipy.ndimage import distance_transform_edt

import tj_skeleton
from helpers import read_summary, run_cli, write_hyperstack
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.mosaic import MosaicParameters
from tj_skeleton.tracing.edits import Edit, Edits, get_edits_path, load_edits


@pytest.fixture
def analyze_with_edits(stack, tmp_path):
    def analyze(*items):
        Edits((640, 768), items).write_json(get_edits_path(tmp_path, "image"))
        return tj_skeleton.analyze(stack.image, pixel_size_um=0.18, edits_from=tmp_path)

    return analyze


def make_edit(kind, *points_yx, is_area=False):
    return Edit.from_xy(kind, [np.array(points_yx)[:, ::-1]], is_area=is_area)


def find_longest_intact_edge(result):
    edges = result.edges
    intact = edges[edges["cell_a"].notna() & edges["cell_b"].notna() & (edges["break_count"] == 0)]
    return list(result.graph.paths)[intact["length_px"].idxmax()]


def test_excluded_area_is_not_measured(analyze_with_edits, stack_result):
    result = analyze_with_edits(
        make_edit("exclude", (-5, -5), (-5, 383), (700, 383), (700, -5), is_area=True)
    )
    assert result.summary["excluded_fraction"] == pytest.approx(0.5, abs=0.01)
    assert result.summary["cell_free_fraction"] == pytest.approx(0, abs=0.01)
    assert not result.skeleton[:, :375].any()
    assert result.summary["network_density_per_mm"] == pytest.approx(
        stack_result.summary["network_density_per_mm"], rel=0.1
    )


def test_delete_border_merges_two_cells(analyze_with_edits, stack_result):
    path = find_longest_intact_edge(stack_result)
    result = analyze_with_edits(make_edit("delete-border", path[len(path) // 2] + 2))
    assert len(result.cells) == len(stack_result.cells) - 1
    assert result.summary["edit_count"] == 1


@pytest.mark.parametrize("overshoot_px", [-4, 6])
def test_add_border_splits_a_cell_despite_undershoot_or_overshoot(
    analyze_with_edits, stack_result, overshoot_px
):
    cell = stack_result.cells.iloc[stack_result.cells["area_px2"].idxmax()]
    columns = np.flatnonzero(stack_result.labels[round(cell["y_px"])] == cell["id"])
    result = analyze_with_edits(
        make_edit(
            "add-border",
            (cell["y_px"], columns[0] - overshoot_px),
            (cell["y_px"], columns[-1] + overshoot_px),
        )
    )
    assert len(result.cells) == len(stack_result.cells) + 1
    # The drawn border is unstained.
    assert result.summary["break_fraction"] > stack_result.summary["break_fraction"]


def test_deleted_border_can_be_redrawn_and_deleted_again(analyze_with_edits, stack_result):
    path = find_longest_intact_edge(stack_result)
    delete, redraw = (
        make_edit("delete-border", path[len(path) // 2]),
        make_edit("add-border", *path),
    )
    result = analyze_with_edits(delete, redraw)
    assert np.sort(result.cells["area_px2"]) == pytest.approx(
        np.sort(stack_result.cells["area_px2"]), rel=0.02
    )
    assert result.summary["edit_count"] == 2
    assert len(analyze_with_edits(delete, redraw, delete).cells) == len(stack_result.cells) - 1


def test_strokes_that_jointly_split_a_cell_are_all_applied(analyze_with_edits, stack_result):
    cell = stack_result.cells["area_px2"].idxmax()
    centre = stack_result.cells.loc[cell, ["y_px", "x_px"]].to_numpy(float)
    outline = list(stack_result.graph.outlines)[cell]
    branches = [
        make_edit("add-border", centre, outline[index * len(outline) // 3]) for index in range(3)
    ]
    result = analyze_with_edits(*branches)
    assert len(result.cells) == len(stack_result.cells) + 2
    assert result.summary["edit_count"] == 3


def test_edit_without_effect_warns_and_is_not_counted(analyze_with_edits, stack_result):
    cell = stack_result.cells.iloc[stack_result.cells["area_px2"].idxmax()]
    centre = cell[["y_px", "x_px"]].to_numpy(float)
    result = analyze_with_edits(
        make_edit("delete-border", centre),
        make_edit("add-border", centre, centre + 8),
        make_edit("add-break", centre, centre + 8),
        make_edit("reject-break", centre),
        make_edit("exclude", (-50, -50), (-50, -9), (-9, -9), is_area=True),
    )
    assert result.summary == pytest.approx(stack_result.summary, nan_ok=True)
    assert [
        notice.split(" at ")[0] for notice in result.notices if "changed nothing" in notice
    ] == [
        "Correction 1 (delete-border",
        "Correction 2 (add-border",
        "Correction 3 (add-break",
        "Correction 4 (reject-break",
        "Correction 5 (exclude",
    ]


def test_small_exclusion_does_not_change_frame_weights(analyze_with_edits, stack_result):
    result = analyze_with_edits(
        make_edit("exclude", (100, 100), (100, 110), (110, 110), (110, 100), is_area=True)
    )
    before, after = (
        analysis.cells.query("x_px > 400").sort_values("x_px")
        for analysis in (stack_result, result)
    )
    assert after["frame_weight"].tolist() == pytest.approx(before["frame_weight"].tolist())


def test_break_edits_change_the_break_length(analyze_with_edits, stack_result):
    path, first_break = find_longest_intact_edge(stack_result), stack_result.breaks.iloc[0]
    segment = path[len(path) // 3 : 2 * len(path) // 3]
    added = analyze_with_edits(make_edit("add-break", *(segment[[0, -1]] + 1))).summary
    assert added["break_count"] == stack_result.summary["break_count"] + 1
    assert added["break_length_px"] - stack_result.summary["break_length_px"] == pytest.approx(
        np.hypot(*(segment[-1] - segment[0])), abs=4
    )
    rejected = analyze_with_edits(
        make_edit("reject-break", (first_break["y_px"] + 2, first_break["x_px"]))
    ).summary
    assert rejected["break_length_px"] == pytest.approx(
        stack_result.summary["break_length_px"] - first_break["length_px"]
    )


def test_stored_edits_are_applied_and_never_overwritten(stack, tmp_path):
    path, output_directory = (
        write_hyperstack(tmp_path / "a.tif", stack.image, "ZYX"),
        tmp_path / "out",
    )
    run_cli("analyze", path, "-o", output_directory).assert_ok()
    edits = Edits((640, 768), (make_edit("exclude", (0, 0), (0, 300), (300, 0), is_area=True),))
    edits.write_json(get_edits_path(output_directory, "a"))
    assert "1 analysed" in run_cli("analyze", path, "-o", output_directory).assert_ok().stdout
    assert read_summary(output_directory)["edit_count"][0] == 1
    with pytest.raises(tj_skeleton.InputError, match="edits_from"):
        tj_skeleton.analyze(path).save(output_directory)
    tj_skeleton.analyze(path, edits_from=output_directory).save(output_directory)
    assert load_edits(get_edits_path(output_directory, "a")) == edits
    get_edits_path(output_directory, "a").write_text("{")
    run_cli("analyze", path, "-o", output_directory).assert_refused("a.edits.json")


def test_format_1_edits_file_loads(tmp_path):
    (tmp_path / "e.json").write_text(
        '{"format": 1, "width_px": 40, "height_px": 30, "edits": [{"kind": "reject-break", "is_area": false, "xy": [[[3, 4]]]}]}'
    )
    assert load_edits(tmp_path / "e.json") == Edits((30, 40), (make_edit("reject-break", (4, 3)),))


def test_isolated_cell_drawn_in_a_cell_free_area_is_measured(tmp_path):
    field = simulate_field(2, layout=MosaicParameters(cell_free_fraction=0.4, cell_free_size=8))
    tissue_distance = distance_transform_edt(np.pad(field.cell_free_mask, 1))[1:-1, 1:-1]
    image, (y, x) = field.image, np.unravel_index(tissue_distance.argmax(), tissue_distance.shape)
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    ring = np.column_stack([y + 18 * np.sin(angles), x + 18 * np.cos(angles)])
    before = tj_skeleton.analyze(image)
    Edits(image.shape, (make_edit("add-border", *ring, is_area=True),)).write_json(
        get_edits_path(tmp_path, "image")
    )
    after = tj_skeleton.analyze(image, edits_from=tmp_path)
    assert len(after.cells) == len(before.cells) + 1 == after.summary["betti_1"]
    cell = after.cells.iloc[after.labels[y, x] - 1]
    assert cell["area_px2"] == pytest.approx(np.pi * 18**2, rel=0.06)
    assert (cell["neighbours"], len(after.junctions)) == (0, len(before.junctions))
    after.save(tmp_path)


@pytest.mark.parametrize(
    ("kind", "points_yx", "message"),
    [
        ("erase", [(0, 0)], "There is no edit 'erase'"),
        ("exclude", [(0, 0), (5, 5)], "needs an area"),
        ("add-border", [(0, 0)], "needs a line"),
        ("delete-border", [(0, np.nan)], "needs a line across a false border"),
    ],
)
def test_invalid_edit_is_rejected(kind, points_yx, message):
    with pytest.raises(tj_skeleton.InputError, match=message):
        make_edit(kind, *points_yx)


def test_undo_removes_a_repeated_edit_once_and_keeps_the_selection():
    selection = (make_edit("select", (0, 0), (0, 9), (9, 9), is_area=True),)
    click = make_edit("reject-break", (4, 3))
    edits = Edits((30, 40)).with_edit(click).with_selection(selection).with_edit(click)
    assert edits.items == (click, *selection)
    assert edits.without_last_edit().items == selection
