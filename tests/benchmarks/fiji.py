"""The speed of the macros and the bridge, and the import of public ROI files."""

import os
import shutil
import time

import cv2
import numpy as np
import tifffile
from common import (
    EXECUTABLE,
    measure_command,
    print_metrics,
    register_benchmark,
    run_benchmarks,
    time_alternately,
)
from pylibCZIrw import czi

import tj_skeleton
from desktop import IMAGEJ, Desktop, create_imagej_directory, plan_corrections, run_macro
from helpers import IJ_JAR, read_summary, run_cli
from tj_skeleton.cli.demo import write_specimen
from tj_skeleton.evaluation.labels import read_labels
from tj_skeleton.evaluation.metrics import match_cells
from tj_skeleton.evaluation.scores import extract_labelled_cells
from tj_skeleton.fiji import Bridge
from tj_skeleton.fiji.server.installer import install_macros
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.stacks import simulate_stack


def time_macro(directory, path, repeats):
    install_macros(create_imagej_directory(directory))
    macro = f"""open(args[0]);
        for (i = 0; i < {repeats}; i++) {{
            start = getTime(); run("Run TJ Skeleton", "channel=1 show=everything save=[" + args[1] + "]");
            print("took " + (getTime() - start) / 1000);
        }}"""
    lines = run_macro(directory, macro, path, directory / "macro", gui=True)
    return float(np.median([float(line.split()[1]) for line in lines if line.startswith("took")]))


@register_benchmark
def macro(_, directory):
    path = write_specimen(directory / "stack.tif", simulate_stack(9002))
    command = float(
        np.median(
            [
                measure_command(EXECUTABLE, "analyze", path, "-o", directory / str(n))[0]
                for n in range(3)
            ]
        )
    )
    print_metrics(
        "simulated 2048 x 2048 x 12, all files saved",
        command_line_s=command,
        macro_s=time_macro(directory, path, 3),
    )


def time_gesture(desktop, key, points):
    """Return the time from the button's release until the edit's marker is displayed."""

    def count_marker_pixels():
        window = np.asarray(desktop.take_screenshot().crop((0, 140, 720, 860)))
        return cv2.countNonZero(cv2.inRange(window, (150, 0, 150), (255, 90, 255)))

    screen_points, before = desktop.convert_to_screen(points), count_marker_pixels()
    desktop.select_tool(key)
    desktop.drag(screen_points)
    start = desktop.release_time
    while count_marker_pixels() < before + 10 and time.perf_counter() < start + 20:
        time.sleep(0.02)
    return time.perf_counter() - start


def time_corrections(directory, path, options, result, view="", region=None):
    """`view` is a macro that scrolls to the square `region`."""
    install_macros(create_imagej_directory(directory))
    wrap_in_timer = 'start = getTime(); {}; return "" + (getTime() - start) / 1000;'.format
    run = f'run("Run TJ Skeleton", "{options} save=[{directory}/out]")'
    height, width = result.projection.shape
    with Desktop(directory) as desktop:

        def time_macro_text(macro):
            return float(desktop.run_macro(wrap_in_timer(macro), 600))

        desktop.run_macro(f'open("{path}"); setLocation(0, 100);')
        metrics = {"first_run_s": time_macro_text(run)}
        desktop.run_macro(f"""run("TJ Skeleton Tools"); {view}
            Table.setLocationAndSize(0, 860, 1200, 100, "TJ Summary");""")
        gesture_times = []
        for key, points in plan_corrections(result, region).items():
            gesture_times.append(time_gesture(desktop, key, points))
            desktop.wait_until('!isNaN(Table.get("edit_count", 0, "TJ Summary"))', 600)
            time.sleep(0.5)
        metrics |= {"tool_median_s": np.median(gesture_times), "tool_worst_s": max(gesture_times)}
        for wait in ("nothing", "numbers", "files"):
            times = []
            for step in range(1 if region else 3):
                x = width * (0.4 + 0.05 * step)
                desktop.run_macro(f"makeOval({x}, {0.3 * height}, {width / 20}, {height / 20});")
                times.append(
                    time_macro_text(f'run("Correct TJ Skeleton", "edit=exclude wait={wait}")')
                )
                time_macro_text('run("Correct TJ Skeleton", "edit=undo wait=files")')
            metrics[f"correct_wait_{wait}_s"] = np.median(times)
    return metrics


@register_benchmark
def corrections(_, directory):
    path = write_specimen(directory / "stack.tif", simulate_stack(9002))
    metrics = time_corrections(directory, path, "channel=1", tj_skeleton.analyze(path))
    print_metrics("simulated 2048 x 2048 x 12", **metrics)


@register_benchmark
def second_image(_, directory):
    install_macros(create_imagej_directory(directory))
    paths = [write_specimen(directory / f"{n}.tif", simulate_stack(9002 + n)) for n in range(5)]
    print_metrics(
        "for comparison", analyze_s=time_alternately(lambda: tj_skeleton.analyze(paths[0]))[0]
    )
    for label, options in (("shown", ""), ("all files saved", f"save=[{directory}/out]")):
        macro = f"""for (i = 0; i < args.length; i++) {{
            open(args[i]); start = getTime(); run("Run TJ Skeleton", "channel=1 {options}");
            print("took " + (getTime() - start) / 1000); close(); wait(500);
        }}"""
        lines = run_macro(directory, macro, *paths, gui=True)
        first, *later = (float(line.split()[1]) for line in lines if line.startswith("took"))
        print_metrics(
            f"simulated stacks, {label}", first_s=first, second_s=later[0], later_s=np.median(later)
        )


@register_benchmark
def flatmount(data_directory, directory):
    path = data_directory / "rpe/sample_01.jpg"
    result = tj_skeleton.analyze(path, channel=2, cell_diameter_px=17)
    x, y = 3500, 2400
    view = f'run("Set... ", "zoom=150 x={x} y={y}");'
    metrics = time_corrections(
        directory, path, "channel=2 cell_diameter=17", result, view, (x, y, 170)
    )
    print_metrics("real flatmount", cells=len(result.cells), **metrics)


@register_benchmark
def overlay(_, directory):
    path = write_specimen(
        directory / "large.tif", simulate_field(9003, shape=(3700, 3700), diameter_px=18)
    )
    print_metrics(
        "simulated 3700 x 3700, all files saved",
        command_line_s=measure_command(EXECUTABLE, "analyze", path, "-o", directory / "cli")[0],
        macro_s=time_macro(directory, path, 1),
    )
    result, bridge, times = tj_skeleton.analyze(path), Bridge(IMAGEJ), [time.perf_counter()]
    size = bridge.overlay(result).size()
    times.append(time.perf_counter())
    bridge.tables(result)
    print_metrics(
        "bridge",
        cells=len(result.cells),
        rois=int(size),
        overlay_s=times[1] - times[0],
        tables_s=time.perf_counter() - times[1],
    )


@register_benchmark
def bridge(_, directory):
    path, bridge = write_specimen(directory / "stack.tif", simulate_stack(9002)), Bridge(IMAGEJ)
    image = bridge.open(path)
    times = time_alternately(
        lambda: tj_skeleton.analyze(path),
        lambda: bridge.analyze(image),
        lambda: bridge.analyze(image, projection="max"),
    )
    print_metrics(
        "simulated stack", api_s=times[0], image_plus_s=times[1], with_z_projector_s=times[2]
    )


@register_benchmark
def bio_formats(data_directory, directory):
    """The macro on files that Bio-Formats has opened, against the command line on the same files."""
    (directory / "plugins").mkdir()
    shutil.copy(os.environ["BIOFORMATS_JAR"], directory / "plugins/bioformats_package.jar")
    shutil.copy(IJ_JAR, directory / "ij.jar")
    run_cli("install-macro", directory).assert_ok()
    with czi.create_czi(str(directory / "scenes.czi")) as file:
        for scene in range(3):
            file.write(simulate_field(scene).image[..., None], (1000 * scene, 0), scene=scene)
        file.write_metadata(scale_x=5e-7, scale_y=5e-7)
    public = (
        p for p in data_directory.glob("formats/*") if p.suffix in (".czi", ".nd2", ".oib", ".lsm")
    )
    files = [directory / "scenes.czi", *sorted(public)]
    macro = """for (k = 1; k < args.length; k++) {
        run("Bio-Formats Importer", "open=[" + args[k] + "] open_all_series view=Hyperstack");
        for (i = 1; i <= nImages; i++) {
            selectImage(i); run("Run TJ Skeleton", "channel=1 save=[" + args[0] + "/macro]");
        }
        if (k == 1) run("Bio-Formats Exporter", "save=[" + args[0] + "/scene.ics]");
        close("*");
    }"""
    run_macro(directory, macro, directory, *files)
    run_cli("analyze", *files, "-o", directory / "cli", "--channel", 1).assert_ok()
    actual, expected = (
        read_summary(directory / n).set_index("image").select_dtypes("number")
        for n in ("macro", "cli")
    )
    is_equal = np.isclose(actual, expected.loc[actual.index], rtol=1e-4, equal_nan=True).all(axis=1)
    print_metrics(
        "macro against command line", files=len(files), rows=len(actual), equal=int(is_equal.sum())
    )
    measure_command(
        EXECUTABLE,
        "analyze",
        directory / "scene.ics",
        "-o",
        directory / "ics",
        "--imagej",
        directory,
    )
    cells = read_summary(directory / "ics")["cell_count"][0]
    print_metrics(
        "an ICS file through --imagej", cells=cells, as_czi=expected["cell_count"]["scenes_s3"]
    )


@register_benchmark
def rois(data_directory, directory):
    tifffile.imwrite(directory / "blank.tif", np.zeros((4096, 8400), np.uint8))
    for path in sorted(p for p in data_directory.glob("rois/*/*") if p.suffix in (".roi", ".zip")):
        arguments = [
            "import-rois",
            directory / "blank.tif",
            path,
            "-o",
            directory / "lab",
            "--imagej",
            IJ_JAR,
        ]
        run = run_cli(*arguments)
        is_ambiguous = "--areas" in run.stderr
        run = run_cli(*arguments, "--areas", "cells") if is_ambiguous else run
        print(
            f"{path.name}: "
            f"{'ambiguous; ' * is_ambiguous}{' '.join((run.stderr or run.stdout.splitlines()[1]).replace(str(path), '').split())}"
        )
    for path in sorted(data_directory.glob("train/tj-intestinal-weizmann/*.tif")):
        start = time.perf_counter()
        run_cli(
            "import-rois",
            path,
            path.with_name(f"{path.stem}_ROIs.zip"),
            "-o",
            directory / "w",
            "--imagej",
            IJ_JAR,
        ).assert_ok()
        actual, expected = (
            extract_labelled_cells(read_labels(p, (1024, 1024)))
            for p in (directory / "w" / path.name, path)
        )
        print_metrics(
            path.stem,
            cell_f1_against_its_skeleton=match_cells(actual, expected).f1,
            seconds=time.perf_counter() - start,
        )


if __name__ == "__main__":
    run_benchmarks()
