"""Time and memory of the analysis, against a classical script, the paper's network and a release."""

import compileall
import io
import subprocess
import tarfile
import time
from functools import partial

import numpy as np
import pandas as pd
import skan
import tifffile
from common import (
    EXECUTABLE,
    measure_command,
    print_metrics,
    register_benchmark,
    run_benchmarks,
    time_alternately,
)
from real_images import read_flatmount
from skimage import filters, measure, morphology, segmentation, transform

import tj_skeleton
from helpers import ROOT
from tj_skeleton.api import open_field
from tj_skeleton.cli.demo import write_specimen
from tj_skeleton.fiji.server.overlay import Overlay
from tj_skeleton.fiji.server.preview import Preview, update_preview
from tj_skeleton.fiji.server.session import Session
from tj_skeleton.pipeline import run_inference
from tj_skeleton.settings import Settings
from tj_skeleton.simulation.stacks import simulate_stack
from tj_skeleton.tracing.edits import Edit, Edits

RELEASE_VERSION, RELEASE_COMMIT = "0.3.1", "747e308"
RPE_PIXEL_SIZE_UM = 1.243


def run_classical(image, diameter_px):
    """Run the fastest alternative, which is given the cell diameter and grades nothing."""
    projection = (image.max(axis=0) if image.ndim == 3 else image).astype(np.float32)
    if diameter_px > 80:
        projection = transform.rescale(projection, 80 / diameter_px, anti_aliasing=True)
    smoothed = filters.gaussian(projection, max(1, min(diameter_px, 80) / 20))
    smoothed = (smoothed - smoothed.min()) / np.ptp(smoothed)
    cells = segmentation.watershed(
        smoothed, measure.label(morphology.h_minima(smoothed, 0.05)), watershed_line=True
    )
    columns = ("label", "area", "centroid", "perimeter", "eccentricity", "solidity")
    table = pd.DataFrame(measure.regionprops_table(cells, properties=columns))
    return table, skan.summarize(skan.Skeleton(morphology.skeletonize(cells == 0)), separator="_")


def read_tables(result):
    return result.summary, result.cells, result.edges, result.junctions, result.breaks


def run_analysis(image, pixel_size_um=0.09):
    return read_tables(tj_skeleton.analyze(image, pixel_size_um=pixel_size_um, device="cpu"))


def print_ratio(name, classical_s, analyze_s):
    print_metrics(name, classical_s=classical_s, analyze_s=analyze_s, ratio=classical_s / analyze_s)


def time_once(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


@register_benchmark
def time_warm(data_directory, _):
    crops = sorted(data_directory.glob("rpe/*.tif"))
    for name, image, diameter_px, pixel_size_um, repeats in (
        ("simulated 2048 x 2048 x 12", simulate_stack(9001).image, 240, 0.09, 5),
        *((f"real crop {p.stem}", tifffile.imread(p), 17, RPE_PIXEL_SIZE_UM, 2) for p in crops),
    ):
        functions = (
            partial(run_classical, image, diameter_px),
            partial(run_analysis, image, pixel_size_um),
        )
        print_ratio(name, *time_alternately(*functions, repeats=repeats))


@register_benchmark
def time_flatmount(data_directory, _):
    """Time the whole analysis, and the numbers after each kind of correction, as Fiji's server does.

    This leaves out the overlay's update, which `fiji.py flatmount` includes.
    """
    image, settings = (
        read_flatmount(data_directory),
        Settings(pixel_size_um=RPE_PIXEL_SIZE_UM, device="cpu"),
    )
    warm_up_image = image[1792:2048, 3328:3584]
    run_classical(warm_up_image, 17), run_analysis(warm_up_image)
    with open_field(image) as (source, origin):
        infer = partial(run_inference, source, settings)
        session = Session(infer, settings, origin, Edits(image.shape), None)
        analyze_s = time_once(lambda: read_tables(session.compute_result()))
    result = session.last_result
    y, x = result.break_paths.midpoints[len(result.breaks) // 2]
    centre = result.cells[["x_px", "y_px"]].to_numpy()[len(result.cells) // 2]
    for edit in (
        Edit.from_xy("reject-break", [[(x, y)]]),
        Edit.from_xy("add-border", [centre + np.array([(-9, 0), (9, 0)])]),
        Edit.from_xy("exclude", [np.add((x, y), [(50, 0), (250, 0), (50, 200)])], is_area=True),
    ):
        preview = Preview(session.edits, Overlay.from_rois([]), session.last_result.measures)
        session.edits = session.edits.with_edit(edit)
        start = time.perf_counter()
        measures = update_preview(preview, session, ()).measures
        metrics = {"preview_s": time.perf_counter() - start}
        metrics["replay_s"] = time_once(lambda: session.compute_result().summary)
        error = (
            measures
            and measures.summary["border_loss"] - session.last_result.summary["border_loss"]
        )
        print_metrics(
            edit.kind, **metrics, preview_error_ppm=np.nan if error is None else 1e6 * error
        )
    # The classical script is slow. On the whole image it takes 4.2 times as long as on a quadrant.
    quadrant = image[: image.shape[0] // 2, : image.shape[1] // 2]
    classical_s = 4 * time_once(partial(run_classical, quadrant, 17))
    print_ratio("real flatmount (classical: 4 times a quadrant)", classical_s, analyze_s)


@register_benchmark
def time_paper(_, temporary_directory):
    """Time the paper-size network in the same ONNX Runtime, over the paper's 49 windows."""
    from tj_skeleton.evaluation.metrics import list_sliding_windows
    from tj_skeleton.inference.model import load_model
    from tj_skeleton.inference.normalization import build_input_planes, normalize_image
    from tj_skeleton.training.export import build_model_info, export_onnx
    from tj_skeleton.training.networks import DualHeadNetwork
    from tj_skeleton.training.recipe import PRESETS

    network, stack = DualHeadNetwork(PRESETS["paper"].architecture), simulate_stack(9001).image
    export_onnx(
        network, build_model_info(network, PRESETS["paper"]), temporary_directory / "paper.onnx"
    )
    model, image = (
        load_model(temporary_directory / "paper.onnx", "cpu"),
        build_input_planes(normalize_image(stack.max(axis=0)), None),
    )
    model.run(image[None, :, :512, :512])
    start = time.perf_counter()
    for window in list_sliding_windows(image.shape[1:]):
        model.run(image[None, :, *window])
    paper_s, analyze_s = (
        time.perf_counter() - start,
        time_alternately(lambda: run_analysis(stack))[0],
    )
    print_metrics(
        "simulated 2048 x 2048 x 12",
        paper_s=paper_s,
        analyze_s=analyze_s,
        ratio=paper_s / analyze_s,
    )


@register_benchmark
def time_cold(data_directory, temporary_directory):
    stack = write_specimen(temporary_directory / "stack.tif", simulate_stack(9002))
    print_metrics(
        "--help",
        seconds=float(np.median([measure_command(EXECUTABLE, "--help")[0] for _ in range(5)])),
    )
    archive_command = ["git", "-C", ROOT, "archive", RELEASE_COMMIT, "python", "models"]
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(archive_command))) as archive:
        archive.extractall(temporary_directory / "release", filter="data")
    compileall.compile_dir(temporary_directory / "release", quiet=1)
    versions = {"old": {"PYTHONPATH": str(temporary_directory / "release/python")}, "new": {}}
    for name, label, arguments, repeats in (
        ("s", "simulated stack", [stack], 5),
        (
            "f",
            "real flatmount",
            [data_directory / "rpe/sample_01.jpg", "--pixel-size", RPE_PIXEL_SIZE_UM],
            3,
        ),
    ):
        runs = [
            [
                measure_command(
                    EXECUTABLE,
                    "analyze",
                    *arguments,
                    "-o",
                    temporary_directory / f"{version}-{name}{repeat}",
                    environment=environment,
                )
                for version, environment in versions.items()
            ]
            for repeat in range(repeats)
        ]
        for version, (seconds, gigabytes) in zip(versions, np.median(runs, axis=0), strict=True):
            byte_count = sum(
                file.stat().st_size
                for file in (temporary_directory / f"{version}-{name}0").rglob("*")
            )
            title = f"{label}, {RELEASE_VERSION if version == 'old' else 'now'}"
            print_metrics(
                title, seconds=seconds, gigabytes=gigabytes, megabytes_written=byte_count / 1e6
            )
    for name, command in (
        ("colour-map, stack", ["colour-map", temporary_directory / "new-s0/stack", "area_um2"]),
        (
            "colour-map, flatmount",
            ["colour-map", temporary_directory / "new-f0/sample_01", "area_um2"],
        ),
        (
            "evaluate, 3 real frames",
            [
                "evaluate",
                data_directory / "validation/zo1-hipsc-dlite",
                "-o",
                temporary_directory / "e",
            ],
        ),
        (
            "figure, stack",
            ["figure", temporary_directory / "new-s0/stack", "-o", temporary_directory / "s.pdf"],
        ),
        (
            "figure, flatmount",
            [
                "figure",
                temporary_directory / "new-f0/sample_01",
                "-o",
                temporary_directory / "f.pdf",
            ],
        ),
        ("pseudo-label, stack", ["pseudo-label", stack, "-o", temporary_directory / "p"]),
        ("demo", ["demo", "-o", temporary_directory / "d"]),
        ("doctor", ["doctor"]),
    ):
        print_metrics(name, seconds=measure_command(EXECUTABLE, *command)[0])


if __name__ == "__main__":
    run_benchmarks()
