"""Time courses and tracked events, in which the unit is never a frame."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from helpers import run_cli, write_hyperstack
from study.stored import analyze_study, store_result, write_sample_sheet
from study.test_designs import get_primary_comparisons
from tj_skeleton import InputError
from tj_skeleton.study.design.events import compute_mean_survival


def store_movie(saved_result, directory, name, values, interval_s=None):
    for index, value in enumerate(values):
        label, time_s = f"t{index + 1}", interval_s and index * interval_s
        options = {"path": f"{name}.tif", "field": label, "time_s": time_s}
        store_result(saved_result, directory, f"{name}_{label}", value, **options)


def test_time_course_aligns_movies_by_time_and_counts_units(saved_result, tmp_path):
    directory = tmp_path / "out"
    movies = {  # the value is the well's offset plus the time in seconds, over 1000
        "a1": (0.1, 10, 7), "a2": (0.2, 10, 7), "b": (0.25, 5, 13), "c": (0.45, 10, 4),
    }  # fmt: skip
    for name, (offset, interval_s, count) in movies.items():
        values = offset + np.arange(count) * interval_s / 1000
        store_movie(saved_result, directory, name, values, interval_s)
    write_sample_sheet(
        directory / "samples.csv", [["image", "well", "group"], *([n, n[0], "x"] for n in movies)]
    )
    content = analyze_study(directory, pooled=["time"])
    rows = pd.DataFrame(content.time_courses.generate_mean_rows(["border_loss"])).set_index(
        "time_s"
    )
    wells = np.array([0.15, 0.25, 0.45]) + 0.02
    low, high = stats.t.interval(0.95, 2, wells.mean(), stats.sem(wells))
    assert rows.loc[20, ["n", "mean", "ci_low", "ci_high"]].tolist() == pytest.approx(
        [3, wells.mean(), max(low, 0), high]
    )
    assert rows.loc[60, ["n", "mean"]].tolist() == pytest.approx([2, 0.26])
    assert np.isnan(rows.loc[60, "ci_low"])
    assert "length (30 s in c; 60 s in b)" in content.warnings[0]
    assert "frame interval (5 s in b; 10 s in c)" in content.warnings[1]
    assert any("were not tracked" in note for note in content.notes)


def test_frames_of_a_movie_are_never_separate_units(saved_result, tmp_path):
    directory = tmp_path / "out"
    for name in "ab":
        store_movie(saved_result, directory, name, [0.1, 0.2, 0.3])
    with pytest.raises(InputError, match="template"):
        analyze_study(directory, unit="well")
    assert (directory / "samples.csv").read_text() == "image,well,group,region\na,,,\nb,,,\n"
    rows = [[f"{name}_t{t}", name + t, name, name] for name, t in itertools.product("ab", "123")]
    write_sample_sheet(directory / "samples.csv", [["image", "well", "dish", "group"], *rows])
    for options in ({"unit": "well"}, {"unit": "dish", "block": "time"}):
        with pytest.raises(InputError, match=r"frames of a .* not independent"):
            analyze_study(directory, controls=["a"], **options)
    content = analyze_study(directory, unit="image", controls=["a"], pooled=["time"])
    assert get_primary_comparisons(content, "n_group", "n_control") == [(1, 1)]


def test_long_time_factor_is_described_by_ranges(saved_result, tmp_path):
    directory, rng = tmp_path / "out", np.random.default_rng(0)
    for name in "abc":
        values = np.repeat([0.1, 0.2, 0.3], [3, 4, 1]) + rng.normal(0, 0.001, 8)
        store_movie(saved_result, directory, name, values)
    write_sample_sheet(directory / "samples.csv", [["image", "well"], *([n, n] for n in "abc")])
    content = analyze_study(directory, factors=["time"])
    assert "higher in time points 4 to 7 than in time 1." in content.findings[1]
    assert "3 movies (24 frames) from 3 wells" in content.methods["Design"]
    assert len(content.study.displayed_results) == 3 * 6


@pytest.mark.parametrize(
    ("primary", "values", "expected"),
    [("cell_count", [10, 20, 30, 50], 25), ("mean_orientation_deg", [176, 178, 179, 3], 4)],
)
def test_column_that_is_not_a_ratio_can_be_primary(
    saved_result, tmp_path, primary, values, expected
):
    directory = tmp_path / "out"
    for index, value in enumerate(values):
        store_result(saved_result, directory, f"scan{index}", **{primary: value})
    rows = [[f"scan{index}", group, group] for index, group in enumerate("aabb")]
    write_sample_sheet(directory / "samples.csv", [["image", "animal", "group"], *rows])
    content = analyze_study(directory, controls=["a"], primary=primary)
    assert get_primary_comparisons(content, "difference") == [(pytest.approx(expected),)]
    assert "by averaging" in content.methods["Design"]
    with pytest.raises(InputError, match="no measure 'file'"):
        analyze_study(directory, controls=["a"], primary="file")


@given(st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=12))
def test_mean_survival_is_the_area_under_scipys_curve(observations):
    durations, is_observed = map(np.array, zip(*observations, strict=True))
    curve = stats.ecdf(stats.CensoredData.right_censored(durations, ~is_observed)).sf
    expected = curve.evaluate(np.arange(durations.max())).sum()
    assert compute_mean_survival(durations, is_observed) == pytest.approx(expected)


def test_event_rates_divide_counts_by_exposure(field, tmp_path):
    directory, frames = tmp_path / "out", np.array([field.image[:128, :128]] * 4)
    path = write_hyperstack(tmp_path / "a.tif", frames, "TYX", finterval=30)
    run_cli("analyze", path, "-o", directory, "--workers", 1, "--cell-diameter", 32).assert_ok()
    (directory / "a_tracks/cell_events.csv").write_text("frame,kind\n2,division\n4,division\n")
    (directory / "a_tracks/break_events.csv").write_text(
        "first_frame,last_frame,duration_s,opened,closed\n"
        "1,3,90,0,1\n2,2,30,1,1\n2,3,60,1,1\n3,4,30,1,0\n"
    )
    write_sample_sheet(directory / "samples.csv", [["image", "well", "group"], ["a", "w", "x"]])
    with pytest.raises(InputError, match="whole movies"):
        analyze_study(directory, factors=["time"], primary="break_rate")
    content = analyze_study(directory, primary="break_duration")
    assert "Break duration was 50.0 s in x" in content.findings[0]  # 30 s, and then 2/3 of 30 s
    row = pd.Series(content.study.samples[0].values)
    cell_count = len(pd.read_csv(directory / "a_t1/cells.csv"))
    edge_count = len(pd.read_csv(directory / "a_t1/edges.csv"))
    assert (row.break_event_count, row.division_event_count, row.extrusion_rate_per_h) == (3, 2, 0)
    assert row.division_rate_per_h == pytest.approx(2 / (cell_count * 90 / 3600))
    assert row.break_rate_per_h == pytest.approx(3 / (edge_count * 90 / 3600), rel=0.1)
    assert row.break_duration_frames == pytest.approx(50 / 30)
    assert row.closed_break_fraction == pytest.approx(2 / 3)
