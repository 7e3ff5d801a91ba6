"""A movie's tracks in a results directory, from the command line and from Python."""

import json
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import tj_skeleton
from helpers import read_summary, run_cli, write_hyperstack
from tj_skeleton import InputError
from tj_skeleton.io.source_metadata import SourceMetadata, split_time_point
from tj_skeleton.results.frames import read_frame
from tj_skeleton.results.naming import get_tracks_name
from tj_skeleton.results.tracks import list_movies, load_link_edits, open_tracks, save_link_edits
from tj_skeleton.simulation.movies import render_movie, simulate_movie
from tj_skeleton.simulation.tissue_dynamics import Dynamics
from tj_skeleton.tracing.edits import Edit, Edits
from tj_skeleton.tracking.frames import Frame
from tj_skeleton.tracking.link_edits import LinkEdit

SHAPE = (112, 136)


@pytest.fixture(scope="module")
def movie():
    dynamics = Dynamics(drift=(0.1, 0.15), division_rate=0)
    return simulate_movie(3, frame_count=4, shape=SHAPE, diameter_px=22, dynamics=dynamics)


@pytest.fixture(scope="module")
def images(movie):
    return render_movie(3, movie)


@pytest.fixture(scope="module")
def analysed(images, tmp_path_factory):
    path = write_hyperstack(tmp_path_factory.mktemp("movie") / "a.tif", images, "TYX", finterval=30)
    run_cli("analyze", path, "-o", path.parent / "out", "--workers", 1).assert_ok()
    return path


@pytest.fixture
def output_directory(analysed, tmp_path):
    return shutil.copytree(analysed.parent / "out", tmp_path / "out")


def rerun_analysis(path, output_directory, *options):
    return run_cli("analyze", path, "-o", output_directory, "--workers", 1, *options)


def get_central_cell(tracks, frame):
    cells = tracks.cell_tracks.query(f"frame == {frame}")
    return cells.loc[np.hypot(cells["y_px"] - SHAPE[0] / 2, cells["x_px"] - SHAPE[1] / 2).idxmin()]


def test_each_true_cell_has_one_track_with_its_frames_measures(movie, output_directory):
    tracks = open_tracks(output_directory / "a_tracks")
    rows = tracks.cell_tracks
    index = rows["frame"] - 1, rows["y_px"].round().astype(int), rows["x_px"].round().astype(int)
    pairs = Counter(zip(rows["track_id"], movie.labels[index], strict=True))
    assert len(pairs) == rows["track_id"].nunique() == len({cell for _, cell in pairs})
    assert sum(count == 4 for count in pairs.values()) >= 8
    assert (
        tifffile.imread(tracks.directory / "tracked_cells.tif")[index] == rows["track_id"]
    ).all()
    assert (rows["time_s"] == 30 * index[0]).all()
    cells, tracked = pd.read_csv(output_directory / "a_t3/cells.csv"), rows.query("frame == 3")
    assert tracked["cell_id"].tolist() == cells["id"].tolist()
    assert tracked["area_um2"].tolist() == cells["area_um2"].tolist()


def test_frames_share_one_cell_size_also_in_python(analysed, output_directory):
    runs = [json.loads(path.read_text()) for path in output_directory.glob("*/run.json")]
    [diameter_px] = {run["cell_diameter_px"] for run in runs}
    assert diameter_px == pytest.approx(22, rel=0.15)
    assert all(run["settings"]["cell_diameter_px"] is None for run in runs)
    result = tj_skeleton.analyze(analysed, field=3)
    assert result.cell_diameter_px == diameter_px
    expected, actual = Frame.from_result(result), read_frame(output_directory / "a_t3")
    for get_values in (
        lambda frame: (frame.labels, frame.cells, frame.time_s, frame.pixel_size_um),
        lambda frame: (frame.borders.edges, vars(frame.borders.grades), frame.borders.width_px),
        lambda frame: (frame.borders.graph.outlines.points, frame.borders.read_image(1)),
    ):
        np.testing.assert_equal(get_values(actual), get_values(expected))


def test_rerun_keeps_current_tracks_and_restores_missing_files(analysed, output_directory):
    table = output_directory / "a_tracks/cell_tracks.csv"
    modified_ns, content = table.stat().st_mtime_ns, table.read_bytes()
    assert "4 unchanged" in rerun_analysis(analysed, output_directory).assert_ok().stdout
    assert table.stat().st_mtime_ns == modified_ns
    table.write_text("annotated")
    (table.parent / "tracked_cells.tif").unlink()
    assert "your-cell_tracks.csv" in rerun_analysis(analysed, output_directory).assert_ok().stderr
    assert table.read_bytes() == content
    assert table.with_name("your-cell_tracks.csv").read_text() == "annotated"
    run_cli("analyze", output_directory, "-o", output_directory).assert_refused("No image")


def test_saving_an_edited_frame_updates_the_tracks(analysed, output_directory):
    cell = get_central_cell(open_tracks(output_directory / "a_tracks"), 4)
    x, y = cell["x_px"], cell["y_px"]
    exclusion = Edit.from_xy(
        "exclude", [[(x - 6, y - 6), (x + 6, y - 6), (x, y + 6)]], is_area=True
    )
    Edits(SHAPE, (exclusion,)).write_json(output_directory / "a_t4.edits.json")
    tj_skeleton.analyze(analysed, field=4, edits_from=output_directory).save(output_directory)
    rows = open_tracks(output_directory / "a_tracks").cell_tracks
    assert rows["frame"][rows["track_id"] == cell["track_id"]].tolist() == [1, 2, 3]


def test_link_corrections_are_replayed_and_follow_a_renamed_file(images, tmp_path):
    path, output_directory = (
        write_hyperstack(tmp_path / "a.tif", images[:2], "TYX"),
        tmp_path / "out",
    )
    tracks = tj_skeleton.analyze_movie(path, output_directory)
    cell = get_central_cell(tracks, 2)
    assert cell["track_id"] in tracks.labels[0]
    edit = LinkEdit("unlink", 1, (cell["y_px"], cell["x_px"]))
    save_link_edits(output_directory / "a_tracks.edits.json", [edit])
    assert not list_movies(output_directory)[0].is_current()
    with pytest.raises(InputError, match="analyze"):
        open_tracks(output_directory / "a_tracks")
    rerun_analysis(path.rename(tmp_path / "b.tif"), output_directory).assert_ok()
    assert not list(output_directory.glob("a_*"))
    tracks = open_tracks(output_directory / "b_tracks")
    assert get_central_cell(tracks, 2)["track_id"] not in tracks.labels[0]


def test_tracks_are_archived_with_all_of_their_frames_and_not_with_some(images, tmp_path):
    path, output_directory = tmp_path / "a.tif", tmp_path / "out"
    for frames, is_archived in ((images[:3], False), (images[:2], False), (images[2:], True)):
        rerun_analysis(write_hyperstack(path, frames, "TYX"), output_directory).assert_ok()
        assert len(open_tracks(output_directory / "a_tracks").labels) == len(frames)
        assert (output_directory / "superseded/a_tracks").exists() == is_archived


def test_damaged_link_corrections_fail_only_the_tracks(analysed, output_directory):
    (output_directory / "a_tracks.edits.json").write_text('{"format": 1, "link_edits": [{}]}')
    rerun_analysis(analysed, output_directory).assert_refused("a_tracks.edits.json", "Restore")
    failures = pd.read_csv(output_directory / "failures.csv")
    assert failures[["image", "field"]].to_numpy().tolist() == [["a_tracks", "tracks"]]


def test_tracking_off_archives_the_tracks(analysed, output_directory):
    result = rerun_analysis(analysed, output_directory, "--tracking", "off").assert_ok()
    assert "superseded/a_tracks-previous" in result.stderr
    assert not list(output_directory.glob("*_tracks")) and len(read_summary(output_directory)) == 4


def test_tracks_bridge_a_frame_that_fails(images, tmp_path):
    frames = np.array([images[0], images[1] * 0, images[2]])
    with pytest.warns(UserWarning) as warnings:
        tracks = tj_skeleton.analyze_movie(frames, tmp_path, axes="TYX", name="b")
    assert any("Frames 2 have no result" in str(warning.message) for warning in warnings)
    assert pd.read_csv(tmp_path / "failures.csv")["image"].tolist() == ["b_t2"]
    assert tracks.directory.name == "b_tracks" and not tracks.labels[1].any()
    assert get_central_cell(tracks, 3)["track_id"] in tracks.labels[0]


def test_analyze_movie_refuses_a_still_image_and_an_unchosen_position(images, tmp_path):
    with pytest.raises(InputError, match="time axis"):
        tj_skeleton.analyze_movie(images, tmp_path / "out")
    with pytest.raises(InputError, match="series="):
        tj_skeleton.analyze_movie(images.reshape(2, 2, *SHAPE), tmp_path / "out", axes="PTYX")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "label", "expected"),
    [
        ("a_t1_t12", "t12", "a_t1_tracks"),
        ("a_well_t2_t5", "well_t2_t5", "a_well_t2_tracks"),
        ("a_t3_p2", "t3_p2", "a_tracks_p2"),
    ],
)
def test_tracks_name_replaces_the_time_point(name, label, expected):
    assert get_tracks_name(SourceMetadata(name=name, label=label)) == expected
    assert split_time_point(label)[1] == {"t12": 12, "well_t2_t5": 5, "t3_p2": 3}[label]


points = st.tuples(st.floats(0, 1e4), st.floats(0, 1e4))
kinds = st.sampled_from(["link", "divide"])
link_edits = st.builds(LinkEdit, st.just("unlink"), st.integers(0, 9), points, st.none(), st.none())
link_edits |= st.builds(LinkEdit, kinds, st.integers(5, 9), points, st.integers(0, 4), points)


@given(st.lists(link_edits, max_size=3))
def test_link_corrections_survive_storage(tmp_path_factory, edits):
    path = tmp_path_factory.getbasetemp() / "a_tracks.edits.json"
    save_link_edits(path, edits)
    assert load_link_edits(path) == tuple(edits)
