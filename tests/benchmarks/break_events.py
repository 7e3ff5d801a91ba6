"""Break events in movies: planted gaps, untouched movies, laser cuts and simulated breaks.

All parts together take under three CPU minutes.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import cv2
import inpainting
import numpy as np
import tifffile
from common import print_metrics, register_benchmark, run_benchmarks
from scipy.spatial import KDTree
from synthetic_damage import Borders

import tj_skeleton
from tj_skeleton.results.tracks import compute_tracks
from tj_skeleton.simulation.movies import render_movie, sample_breaks, simulate_movie
from tj_skeleton.simulation.tissue_dynamics import Dynamics
from tj_skeleton.tracking.frames import Frame

MOVIES = ("zo1-hipsc", "epicure-003", "epicure-area3", "epitools-wing", "fly-germband")
PATTERNS = ("middle", "anywhere", "whole edge")
SEEDS = (11, 12)  # the tracker's constants were chosen on seeds below 10
ATTEMPT_COUNT, MAX_GAP_COUNT = 600, 60
MATCH_DISTANCE = 0.3  # cell diameters from a gap's centre to the centre of an event


@dataclass(frozen=True)
class Gap:
    pattern: str
    centres: dict[int, np.ndarray]  # (y, x) by frame index


def analyze_frames(images, diameter_px):
    return [tj_skeleton.analyze(image, cell_diameter_px=diameter_px) for image in images]


def track_results(results):
    return compute_tracks([Frame.from_result(result) for result in results])


def compute_flows(images, diameter_px):
    """Return (H, W, 2) steps in (y, x). The tracker uses another algorithm, on the damaged frames."""
    scaled = [cv2.convertScaleAbs(image / np.quantile(image, 0.99), alpha=255) for image in images]
    options = (None, 0.5, 4, int(diameter_px) | 1, 5, 5, 1.1, 0)
    return [cv2.calcOpticalFlowFarneback(*pair, *options)[..., ::-1] for pair in pairwise(scaled)]


def sample_gaps(rng, results, diameter_px, width_px):
    """Return gaps that last 3 to 6 frames, and each frame's flags for the lost path points.

    A gap follows a border that is traced and stained from the frame before it to the frame after.
    """
    flows = compute_flows([result.projection for result in results], diameter_px)
    trees = [KDTree(result.graph.paths.points) for result in results]
    length_px, margin_px = max(0.3 * diameter_px, 3 * width_px), 0.4 * diameter_px

    def follow_border(pattern, frames):
        centre, steps = rng.choice(trees[frames[0]].data), {}
        for frame in frames:
            paths, (distance_px, index) = results[frame].graph.paths, trees[frame].query(centre)
            edge = paths.path_indices[index]
            centre = paths.points[index] if pattern == "anywhere" else paths.midpoints[edge]
            is_lost = np.hypot(*(paths.points - centre).T) < length_px / 2
            if pattern == "whole edge":
                is_lost = paths.path_indices == edge
            if (
                distance_px > max(width_px, 0.1 * diameter_px)
                or min(*centre, *(results[frame].shape - centre)) < margin_px
                or (pattern != "anywhere" and paths.lengths[edge] < length_px)
                or not results[frame].grading.grades.stained[is_lost].all()
            ):
                return {}
            steps[frame] = centre, is_lost
            centre = centre + flows[min(frame, len(flows) - 1)][tuple(centre.round().astype(int))]
        return {frame: steps[frame] for frame in frames[1:-1]}

    gaps, lost = [], [np.zeros(tree.n, bool) for tree in trees]
    for _ in range(ATTEMPT_COUNT):
        pattern = PATTERNS[len(gaps) % len(PATTERNS)]
        duration = rng.integers(3, min(6, len(results) - 2), endpoint=True)
        first = rng.integers(1, len(results) - duration)
        steps = follow_border(pattern, range(first - 1, first + duration + 1))
        is_isolated = all(
            np.hypot(*(centre - other)) > 1.5 * diameter_px
            for frame, (centre, _) in steps.items()
            for gap in gaps
            for other_frame, other in gap.centres.items()
            if abs(frame - other_frame) <= 3
        )
        if steps and is_isolated and len(gaps) < MAX_GAP_COUNT:
            gaps.append(Gap(pattern, {frame: centre for frame, (centre, _) in steps.items()}))
            for frame, (_, is_lost) in steps.items():
                lost[frame] |= is_lost
    return gaps, lost


def plant_gaps(rng, results):
    """Return the frames' images with gaps, and the gaps."""
    diameter_px = results[0].settings.cell_diameter_px
    width_px = np.median([result.grading.ridges.width_px for result in results])
    gaps, lost = sample_gaps(rng, results, diameter_px, width_px)
    images = [result.projection for result in results]
    radius_px = min(2.5 * width_px, max(0.2 * diameter_px, width_px))
    for frame in np.flatnonzero([is_lost.any() for is_lost in lost]):
        image, borders = images[frame].astype("f4"), Borders.from_skeleton(results[frame].skeleton)
        erased = inpainting.fill_with_synthesis(rng, image, borders.distance_px <= radius_px)
        nearest = KDTree(results[frame].graph.paths.points).query(np.transpose(borders.pixels))[1]
        planted = borders.erase_points(image, erased, lost[frame][nearest])
        images[frame] = planted.clip(image.min(), image.max()).astype(images[frame].dtype)
    return images, gaps


def find_events(tracks, gap):
    """Return the ids of the events that are open at `gap`, and whether they are exactly right."""
    rows = tracks.break_tracks.query("length_px > 0 and frame - 1 in @gap.centres")
    centres = np.reshape([gap.centres[frame - 1] for frame in rows["frame"]], (-1, 2))
    distances = np.hypot(*(rows[["y_px", "x_px"]].to_numpy(float) - centres).T)
    ids = set(rows["event_id"][distances < MATCH_DISTANCE * tracks.frames[0].diameter_px])
    intervals = tracks.break_events.query("id in @ids")[["first_frame", "last_frame"]] - 1
    return ids, intervals.to_numpy().tolist() == [[min(gap.centres), max(gap.centres)]]


@register_benchmark
def score_real(data_directory, _):
    totals = Counter()
    for name in MOVIES:
        images = tifffile.imread(data_directory / f"movies/{name}.tif")
        diameter_px = tj_skeleton.analyze(images[len(images) // 2]).cell_diameter_px
        results = analyze_frames(images, diameter_px)
        tracks = track_results(results)
        counts = Counter(
            border_frames=len(tracks.edge_tracks),
            untouched_events=len(tracks.break_events),
            untouched_frame_breaks=sum(len(result.breaks) for result in results),
        )
        for seed in SEEDS:
            planted, gaps = plant_gaps(np.random.default_rng(seed), results)
            tracks = track_results(analyze_frames(planted, diameter_px))
            for gap in gaps:
                ids, is_exact = find_events(tracks, gap)
                counts.update(gaps=1, found=int(bool(ids)), exact=int(is_exact))
                totals.update({gap.pattern: 1, f"{gap.pattern} exact": int(is_exact)})
        print_metrics(name, **counts)
        totals.update(counts)
    print_metrics(
        "all",
        found=totals["found"] / totals["gaps"],
        exact=totals["exact"] / totals["gaps"],
        **{pattern: totals[f"{pattern} exact"] / totals[pattern] for pattern in PATTERNS},
        untouched_events_per_1000=1000 * totals["untouched_events"] / totals["border_frames"],
    )


@register_benchmark
def score_laser_cuts(data_directory, directory):
    for path in sorted(data_directory.glob("*/laser-cut-*")):
        tracks = tj_skeleton.analyze_movie(path, directory / path.name)
        intervals = tracks.break_events[["first_frame", "last_frame"]].to_numpy().tolist()
        lengths_px = tracks.break_tracks["length_px"].round(1).tolist()
        print_metrics(path.name, events=intervals, lengths_px=lengths_px)


@register_benchmark
def score_simulated(*_):
    """Dividing tissue that bleaches to 30%."""
    for frame_counts, drift in (((1, 2), 0), ((3, 6), 0), ((3, 6), 1)):
        counts = Counter()
        for seed in SEEDS:
            dynamics = Dynamics(drift=(0.6 * drift, 0.8 * drift))
            movie = simulate_movie(seed, frame_count=10, shape=(320, 320), dynamics=dynamics)
            breaks = sample_breaks(seed, movie, 20, frame_counts=frame_counts)
            images = render_movie(seed, movie, breaks, final_brightness=0.3)
            tracks, matched = track_results(analyze_frames(images, movie.diameter_px)), set()
            for own in breaks:
                frames = range(own.first_frame, own.last_frame + 1)
                gap = Gap("middle", {each: movie.locate_border(each, own.cells) for each in frames})
                ids, is_exact = find_events(tracks, gap)
                counts.update(breaks=1, exact=int(is_exact))
                matched |= ids
            false_count = len(tracks.break_events) - len(matched)
            counts.update(false_events=false_count, border_frames=len(tracks.edge_tracks))
        print_metrics("{} to {} frames".format(*frame_counts) + f", drift {drift}", **counts)


if __name__ == "__main__":
    run_benchmarks()
