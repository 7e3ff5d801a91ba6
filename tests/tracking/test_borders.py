"""Border tracks, break events and the corrections by time, on simulated movies."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tifffile

import tj_skeleton
from helpers import run_cli, write_hyperstack
from tj_skeleton.io.axes import create_array_sources
from tj_skeleton.io.source_metadata import SourceMetadata
from tj_skeleton.pipeline import analyze_scan
from tj_skeleton.results.tracks import compute_tracks
from tj_skeleton.settings import Settings
from tj_skeleton.simulation.movies import render_movie, sample_breaks, simulate_movie
from tj_skeleton.simulation.tissue_dynamics import Dynamics
from tj_skeleton.tracing.edits import Edit, Edits
from tj_skeleton.tracking.frames import Frame

DIAMETER_PX, INTERVAL_S, PIXEL_SIZE_UM = 32, 5, 0.5
FLARE_DELAY = 2  # frames from a break's onset to the one in which the reporter doubles


@pytest.fixture(scope="module")
def movie():
    dynamics = Dynamics(division_rate=0, extrusion_rate=0, shear=0.01, drift=(0.03, 0.02))
    return simulate_movie(
        3, frame_count=9, shape=(176, 176), diameter_px=DIAMETER_PX, dynamics=dynamics
    )


@pytest.fixture(scope="module")
def borders(movie):
    """Long borders between whole cells, of which no two share a cell."""
    return sample_breaks(0, movie, 8, frame_counts=(7, 7), length=0.4)


@pytest.fixture(scope="module")
def breaks(borders):
    """A break that closes, one of a single frame, and one that stays open."""
    intervals = [(2, 5), (4, 4), (6, 8)]
    return [
        replace(own, first_frame=first, last_frame=last)
        for own, (first, last) in zip(borders[:3], intervals, strict=True)
    ]


@pytest.fixture(scope="module")
def tracks(movie, breaks, tmp_path_factory):
    directory = tmp_path_factory.mktemp("borders")
    reporter = np.full(movie.labels.shape, 1000.0)
    for own in breaks:
        centre = movie.locate_border(frame := own.first_frame + FLARE_DELAY, own.cells)
        reporter[frame, np.hypot(*(np.indices(reporter.shape[1:]).T - centre).T) < 9] *= 2
    reporter *= np.geomspace(1, 0.5, len(reporter))[:, None, None]
    channels = [render_movie(0, movie, breaks, final_brightness=0.3), reporter.astype(np.uint16)]
    path = write_hyperstack(
        directory / "a.tif", np.stack(channels, 1), "TCYX", PIXEL_SIZE_UM, finterval=INTERVAL_S
    )
    with warnings.catch_warnings():  # the last, dimmest frame may lack a border
        warnings.filterwarnings("ignore", ".*In frames 9, the tracks restore")
        return tj_skeleton.analyze_movie(path, directory / "out", channel=1, measure_channel=2)


def analyze_frame(image, *edits):
    (source,) = create_array_sources(image)
    settings, stored = Settings(cell_diameter_px=DIAMETER_PX), Edits(image.shape, edits) or None
    return Frame.from_result(analyze_scan(source, settings, SourceMetadata(name="a"), stored))


def drop_edits(frame):
    """Make the frame's corrections look like errors of the analysis."""
    return replace(frame, borders=replace(frame.borders, edits=None))


@pytest.fixture(scope="module")
def images(movie):
    return render_movie(0, movie)[:6]


@pytest.fixture(scope="module")
def frames(images):
    return [analyze_frame(image) for image in images]


def test_each_break_is_one_event_despite_bleaching(movie, breaks, tracks):
    events = tracks.break_events
    assert events[["first_frame", "last_frame", "opened", "closed"]].to_numpy().tolist() == [
        [3, 6, 1, 1],
        [5, 5, 1, 1],
        [7, 9, 1, 0],
    ]
    assert events["onset_s"].tolist() == [10, 20, 30]
    assert events["duration_s"].tolist() == [20, 5, 10]
    expected = np.array([movie.locate_border(own.first_frame, own.cells) for own in breaks])
    assert events[["y_um", "x_um"]].to_numpy() == pytest.approx(expected * PIXEL_SIZE_UM, abs=1.5)
    assert events["max_length_px"].to_numpy() == pytest.approx(breaks[0].length_px, rel=0.3)
    for event in events.itertuples():
        rows = tracks.edge_tracks.query("break_event_id == @event.id")
        assert set(rows["frame"]) == set(range(event.first_frame, event.last_frame + 1))
        assert event.edge_track_id in set(rows["track_id"])


def test_tracks_equal_the_frames_results_unless_flagged(tracks):
    directory, edges = tracks.directory.parent, tracks.edge_tracks
    assert not edges.duplicated(["frame", "track_id"]).any()
    assert (edges["edge_id"].isna() == (edges["corrected"] == 1)).all()
    for frame, rows in edges.query("corrected == 0").groupby("frame"):
        own = pd.read_csv(directory / f"a_t{frame}/edges.csv", index_col="id").loc[rows["edge_id"]]
        for name in ("length_um", "intensity", "ch2_intensity", "break_count"):
            assert rows[name].to_numpy() == pytest.approx(own[name].to_numpy(), nan_ok=True)
        is_different = (rows["break_count"] > 0) != rows["break_event_id"].notna()
        assert (is_different == (rows["regraded"] == 1)).all()
    for row in tracks.break_tracks.query("regraded == 0 and length_px > 0").itertuples():
        own = pd.read_csv(directory / f"a_t{row.frame}/breaks.csv")
        is_near = np.hypot(own["x_px"] - row.x_px, own["y_px"] - row.y_px) < 10
        assert row.length_px == pytest.approx(own["length_px"][is_near].sum(), abs=0.01)


def test_each_pair_of_cells_has_one_border_track(tracks):
    edges = tracks.edge_tracks
    is_inner = edges[["cell_track_a", "cell_track_b"]].notna().all(axis=1)
    edges = edges[is_inner.groupby(edges["track_id"]).transform("all")]
    pairs = [
        frozenset(pair) for pair in edges[["cell_track_a", "cell_track_b"]].to_numpy().tolist()
    ]
    assert len(set(pairs)) > 30
    assert len(set(pairs)) == len({*zip(pairs, edges["track_id"], strict=True)})
    assert len(set(pairs)) == edges["track_id"].nunique()


def test_reporter_peak_is_aligned_on_the_onsets(tracks, tmp_path):
    run_cli("onsets", tracks.directory, "-o", tmp_path / "a.csv").assert_ok()
    means = pd.read_csv(tmp_path / "a.csv", index_col="frames_from_onset").loc[-2:2]
    assert means["event_count"].tolist() == [3] * 5
    assert means["time_from_onset_s"].tolist() == [-10, -5, 0, 5, 10]
    assert means["ch2_relative_intensity"].tolist() == pytest.approx([1, 1, 1, 1, 2], abs=0.05)
    assert means["ch1_relative_intensity"][0] < 0.3
    run_cli("onsets", tracks.directory, "-o", tmp_path / "a.svg").assert_ok()
    assert "Time from onset (s)" in (tmp_path / "a.svg").read_text("utf-8")


def test_kymograph_shows_the_gap_and_the_flare(tracks, tmp_path):
    run_cli("kymograph", tracks.directory, "--event", 1, "-o", tmp_path / "a.tif").assert_ok()
    values = tifffile.imread(tmp_path / "a.tif")
    stain, reporter = values[..., values.shape[-1] // 2]
    stain /= np.geomspace(1, 0.3, len(stain))
    assert np.flatnonzero(stain < stain.max() / 2).tolist() == [2, 3, 4, 5]
    assert reporter.argmax() == 2 + FLARE_DELAY
    plot = tj_skeleton.save_kymograph(tracks.directory, tmp_path / "a.svg", border=1)
    assert "Distance along the border (µm)" in plot.read_text("utf-8")


def test_kymograph_refuses_bad_arguments(tracks, tmp_path):
    command, target = ("kymograph", tracks.directory), ("-o", tmp_path / "a.png")
    run_cli(*command, *target).assert_refused("--border", "--event")
    run_cli(*command, "--border", 9999, *target).assert_refused("no border track 9999")
    run_cli(*command, "--event", 9, *target).assert_refused("no break event 9")
    run_cli(*command, "--event", 1, "-o", tmp_path / "a.jpg").assert_refused(".png")
    for path in (tracks.directory / "tracked_cells.tif", tracks.directory.parents[1] / "a.tif"):
        run_cli(*command, "--event", 1, "-o", path).assert_refused("Choose another name")


def track_with_frame(frames, index, frame):
    return compute_tracks([*frames[:index], frame, *frames[index + 1 :]])


def get_lengths(tracks, frame):
    """Return the length of the border between each pair of whole cells."""
    rows = tracks.edge_tracks.query("frame == @frame").dropna(
        subset=["cell_track_a", "cell_track_b"]
    )
    pairs = map(frozenset, rows[["cell_track_a", "cell_track_b"]].to_numpy().tolist())
    return dict(zip(pairs, rows["length_px"], strict=True))


@pytest.mark.parametrize("kind", ["delete-border", "add-border"])
def test_tracing_error_in_one_frame_is_corrected(kind, movie, borders, images, frames):
    y, x = movie.locate_border(3, borders[0].cells)
    xy, image = [[x, y]], images[3].copy()
    if kind == "add-border":
        cell = movie.labels[3] == borders[0].cells[0]
        y = round(np.argwhere(cell)[:, 0].mean())
        xy = [[x, y] for x in np.flatnonzero(cell[y])[[0, -1]]]
    edited = analyze_frame(image, Edit.from_xy(kind, [xy]))
    assert abs(len(edited.cells["id"]) - len(frames[3].cells["id"])) == 1
    expected, actual = compute_tracks(frames), track_with_frame(frames, 3, drop_edits(edited))

    columns = ["frame", "track_id"]
    cells, expected_cells = (
        own.cell_tracks.set_index(columns).sort_index() for own in (actual, expected)
    )
    assert cells.index.equals(expected_cells.index)
    assert (
        cells["corrected"].sum() == cells["cell_id"].isna().sum() == 1 + (kind == "delete-border")
    )
    assert cells["area_px2"].to_numpy() == pytest.approx(expected_cells["area_px2"], rel=0.06)
    assert np.mean(actual.labels[3] != expected.labels[3]) < 0.005
    assert get_lengths(actual, 4) == pytest.approx(get_lengths(expected, 4), abs=3.5)
    assert actual.break_events.empty
    assert any("In frames 4, the tracks restore" in notice for notice in actual.notices)
    for track_id in actual.edge_tracks.query("corrected == 1")["track_id"]:
        kymograph = actual.compute_kymograph(track_id)
        assert np.nanmedian(kymograph.images[1][kymograph.frames == 4]) > 70

    verified = track_with_frame(frames, 3, edited)  # the user's correction outranks time
    assert not verified.cell_tracks["corrected"].any()


def test_break_in_one_frame_needs_a_loss_of_stain_or_the_user(movie, borders, images, frames):
    y, x = movie.locate_border(3, borders[0].cells)
    edited = analyze_frame(
        images[3], Edit.from_xy("add-break", [[[x - 5, y - 5], [x, y], [x + 5, y - 5]]])
    )
    assert edited.borders.grades.broken.any()
    tracks = track_with_frame(frames, 3, drop_edits(edited))
    assert tracks.break_events.empty
    assert set(tracks.edge_tracks.query("regraded == 1")["frame"]) == {4}
    events = track_with_frame(frames, 3, edited).break_events
    assert events[["first_frame", "last_frame"]].to_numpy().tolist() == [[4, 4]]


def test_untraced_border_without_stain_is_an_event(movie, borders, frames):
    lost = replace(borders[0], first_frame=2, last_frame=3, length_px=3 * DIAMETER_PX)
    images, damaged = render_movie(0, movie, [lost]), list(frames)
    for index in (2, 3):
        edit = Edit.from_xy("delete-border", [movie.locate_border(index, lost.cells)[::-1]])
        damaged[index] = drop_edits(analyze_frame(images[index], edit))
    events = compute_tracks(damaged).break_events
    assert events[["first_frame", "last_frame", "closed"]].to_numpy().tolist() == [[3, 4, 1]]
    assert events[["cell_track_a", "cell_track_b"]].notna().all(axis=None)


def test_slow_loss_of_stain_is_an_event(movie, borders, images):
    lost = render_movie(0, movie, [replace(borders[0], first_frame=0)])[0]
    steps = [analyze_frame(images[0] + own * (1.0 * lost - images[0])) for own in (0, 0.4, 0.7, 1)]
    events = compute_tracks([frame for frame in steps for _ in range(5)]).break_events
    assert events["last_frame"].tolist() == [20]
    assert events["first_frame"][0] in (11, 16)


def test_event_without_whole_cells_spans_a_missing_frame(movie, borders):
    cut = replace(borders[0], first_frame=0, last_frame=4)
    y, x = movie.locate_border(2, cut.cells).round().astype(int)
    crops = render_movie(0, movie, [cut])[:5, y - 22 : y + 22, x - 22 : x + 22]
    frames = [analyze_frame(crop) for crop in crops]
    tracks = track_with_frame(frames, 2, Frame.from_shape(crops.shape[1:]))
    assert tracks.cell_tracks.empty
    (event,) = tracks.break_events.itertuples()
    assert (event.first_frame, event.last_frame, event.opened, event.closed) == (1, 5, 0, 0)
    assert tracks.average_on_onsets().empty
    kymograph = tracks.compute_kymograph(event.edge_track_id).images[1]
    assert np.isnan(kymograph).all(axis=1).tolist() == [False, False, True, False, False]


@pytest.mark.parametrize("seed", range(3))
def test_tables_are_consistent_for_unrelated_frames(seed, tracks):
    order = np.random.default_rng(seed).permutation(len(tracks.frames))[:5]
    shuffled = compute_tracks([tracks.frames[index] for index in order])
    assert not shuffled.edge_tracks.duplicated(["frame", "track_id"]).any()
    open_frames = shuffled.break_tracks.query("length_px > 0").groupby("event_id")["frame"]
    events = shuffled.break_events
    assert len(events)
    assert open_frames.min().tolist() == events["first_frame"].tolist()
    assert open_frames.max().tolist() == events["last_frame"].tolist()
