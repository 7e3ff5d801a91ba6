"""The accuracy of cell links and cell events. A wrong link is a missed one or a false one."""

from dataclasses import replace

import numpy as np
import pandas as pd
import tifffile
from common import print_metrics, register_benchmark, run_benchmarks

import tj_skeleton
from helpers import run_cli, write_hyperstack
from tj_skeleton.simulation.movies import render_movie, simulate_movie
from tj_skeleton.simulation.tissue_dynamics import Dynamics
from tracking_scores import EVENT_KINDS, compute_f1, list_links, match_labels, score_movie

MONOLAYER = Dynamics(division_rate=0.015, extrusion_rate=0.01, shear=0.1)
STRATIFIED = Dynamics(
    division_rate=0.08,
    extrusion_rate=0.08,
    extrusion_frames=1,
    motility=0.06,
    area_noise=0.1,
    shape_memory=0.7,
)


@register_benchmark
def score_epidermis(data_directory, directory):
    """Run `track` with the labels of each frame shuffled, since the file's are the true tracks."""
    truth = tifffile.imread(data_directory / "movies/epidermis-area1.labels.tif")
    lineage = np.loadtxt(data_directory / "movies/epidermis-area1.man_track.txt", int)
    rng = np.random.default_rng(0)
    masks = [np.append(0, rng.permutation(truth.max()) + 1)[labels] for labels in truth]
    path = write_hyperstack(directory / "a.tif", np.array(masks, np.uint16), "TYX")
    run_cli("track", path, "-o", directory).assert_ok()
    cells = pd.read_csv(directory / "a_tracks/cell_tracks.csv")
    expected = list_links(list(map(match_labels, masks, truth)), dict(lineage[:, [0, 3]]))
    frames = [rows.set_index("mask_label").track_id for _, rows in cells.groupby("frame")]
    links = list_links(list(map(dict, frames)), dict(cells[["track_id", "parent_track_id"]].values))
    print_metrics(
        "epidermis-area1",
        links=len(expected),
        missed=len(expected - links),
        false=len(links - expected),
        wrong_per_100=100 * len(expected ^ links) / len(expected),
    )


def print_scores(label, scores):
    totals = {kind: np.sum([each[kind] for each in scores], axis=0) for kind in scores[0]}
    true_count, shared_count, found_count, _ = totals["link"]
    print_metrics(
        label,
        links=true_count,
        wrong_per_100=100 * (true_count + found_count - 2 * shared_count) / true_count,
        **{kind: f"{compute_f1(*totals[kind]):.3f} {totals[kind]}" for kind in EVENT_KINDS},
    )


def simulate_movies(dynamics, count, **options):
    return [
        simulate_movie(seed, frame_count=15, dynamics=dynamics, **options) for seed in range(count)
    ]


@register_benchmark
def score_simulated_labels(*_):
    options = {"shape": (300, 300), "diameter_px": 22}
    movies = simulate_movies(MONOLAYER, 3, **options)
    print_scores("exact labels", [score_movie(movie) for movie in movies])
    print_scores("2% mis-segmented", [score_movie(movie, error_rate=0.02) for movie in movies])
    for label, dynamics in (
        ("drift", replace(MONOLAYER, drift=(0.6, 0.8))),
        ("stratified", STRATIFIED),
    ):
        print_scores(label, list(map(score_movie, simulate_movies(dynamics, 3, **options))))


@register_benchmark
def score_simulated_images(*_):
    """Trace each frame of bleaching movies that drift by half a cell per frame."""
    scores = []
    for movie in simulate_movies(replace(MONOLAYER, drift=(0.3, 0.4)), 2, shape=(352, 352)):
        images = render_movie(0, movie, final_brightness=0.5)
        scores.append(score_movie(movie, [tj_skeleton.analyze(image).labels for image in images]))
    print_scores("traced", scores)


if __name__ == "__main__":
    run_benchmarks()
