"""The time and memory that tracking takes, on real movies and on long simulated ones."""

import shutil
import time

import numpy as np
from common import measure_command, print_metrics, register_benchmark, run_benchmarks

from helpers import COMMAND, run_cli, write_hyperstack
from tj_skeleton.simulation.movies import render_movie, simulate_movie


def measure_cpu_time_s(*arguments):
    start = time.process_time()
    run_cli("analyze", *arguments, "--workers", 1).assert_ok()
    return time.process_time() - start


@register_benchmark
def time_tracking(data_directory, directory):
    """Compare the CPU time of `analyze` with and without tracking, and that of tracking again."""
    paths = sorted((data_directory / "movies").glob("*.[tc][iz][fi]"))
    paths = [path for path in paths if ".labels" not in path.name]
    measure_cpu_time_s(paths[0], "-o", directory / "warm-up")
    for path in paths:
        output_directory = directory / path.stem
        untracked_s = measure_cpu_time_s(path, "-o", directory / "off", "--tracking", "off")
        tracked_s = measure_cpu_time_s(path, "-o", output_directory)
        shutil.rmtree(output_directory / f"{path.stem}_tracks")
        retrack_s = measure_cpu_time_s(path, "-o", output_directory)
        print_metrics(
            path.name,
            untracked_s=untracked_s,
            added_fraction=tracked_s / untracked_s - 1,
            tracking_alone_fraction=retrack_s / untracked_s,
        )


@register_benchmark
def score_memory(_, directory):
    """Peak memory of a first run, and of one that resumes with the last frame missing."""
    frames = render_movie(1, simulate_movie(1, frame_count=25, shape=(128, 128), diameter_px=20))
    for frame_count in (50, 500):
        movie = np.resize(np.concatenate([frames, frames[::-1]]), (frame_count, 128, 128))
        path = write_hyperstack(directory / f"{frame_count}.tif", movie, "TYX")
        command = [*COMMAND, "analyze", path, "-o", directory / path.stem, "--workers", 1]
        first_s, first_gb = measure_command(*command)
        for name in (f"t{frame_count}", "tracks"):
            shutil.rmtree(directory / path.stem / f"{path.stem}_{name}")
        resumed_s, resumed_gb = measure_command(*command)
        print_metrics(
            f"{frame_count} frames",
            first_s=first_s,
            first_gb=first_gb,
            resumed_s=resumed_s,
            resumed_gb=resumed_gb,
        )


if __name__ == "__main__":
    run_benchmarks()
