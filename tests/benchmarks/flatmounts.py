"""Whole flatmounts: centre and rings, block-wise against in-memory analysis, and very large files."""

import json
import time
from unittest import mock

import cv2
import numpy as np
import pandas as pd
import tifffile
from common import EXECUTABLE, measure_command, print_metrics, register_benchmark, run_benchmarks
from real_images import read_flatmount
from scipy.spatial import KDTree

import tj_skeleton
from flatmount.simulated import draw_tear, simulate_flatmount
from helpers import run_cli, write_hyperstack
from tj_skeleton.pipeline import layout
from tj_skeleton.simulation.stacks import simulate_stack
from tj_skeleton.simulation.staining import Stain

PIXEL_UM = 1.243
NERVE_HEAD_XY = np.array([2385, 2480])  # model-labelled: the middle of its bright rim


def read_summary(directory):
    return json.loads((directory / "run.json").read_text())["summary"]


@register_benchmark
def score_centre(data_directory, _):
    """Locate the nerve head after rotation. The last case has dark noise in place of the white padding."""
    image = read_flatmount(data_directory)
    for degrees, shift, has_white_padding in (
        (0, (0, 0), True),
        (37, (420, 150), True),
        (200, (60, 380), False),
    ):
        transform = cv2.getRotationMatrix2D((image.shape[1] / 2, len(image) / 2), degrees, 1)
        transform[:, 2] += shift
        size = np.add(image.shape[::-1], shift).tolist()
        rotated = cv2.warpAffine(image, transform, size, flags=cv2.INTER_CUBIC, borderValue=255)
        if not has_white_padding:
            components = cv2.connectedComponents((rotated > 200).view(np.uint8))[1]
            is_padding = (
                cv2.dilate((components == components[0, 0]).view(np.uint8), np.ones((9, 9))) > 0
            )
            rotated[is_padding] = np.random.default_rng(0).poisson(3, is_padding.sum())
        result = tj_skeleton.analyze(rotated, pixel_size_um=PIXEL_UM)
        error_mm = np.hypot(*(result.centre_xy - transform @ [*NERVE_HEAD_XY, 1])) * PIXEL_UM / 1000
        print_metrics(
            f"real, rotated {degrees}, shifted {shift}, {'white' if has_white_padding else 'dark'} background",
            error_mm=error_mm,
            area_mm2=result.summary["analysed_area_um2"] / 1e6,
            border_loss=result.summary["border_loss"],
            rings=result.zones["border_loss"].round(3).tolist(),
        )


@register_benchmark
def score_centre_with_tear(data_directory, _):
    """Locate the nerve head after brightening it and drawing a tear 0.3 mm to its right."""
    image, centre = read_flatmount(data_directory).copy(), NERVE_HEAD_XY[::-1]
    head = np.hypot(*(np.indices(image.shape, np.float32).T - centre).T) < 100
    image[head] = 120 + image[head] // 2
    image[draw_tear(image.shape, centre, radius=2190, angle=0)] = 5
    result = tj_skeleton.analyze(image, pixel_size_um=PIXEL_UM)
    print_metrics(
        "real, with a bright nerve head and a simulated tear",
        error_mm=np.hypot(*(result.centre_xy - NERVE_HEAD_XY)) * PIXEL_UM / 1000,
        area_mm2=result.summary["analysed_area_um2"] / 1e6,
        border_loss=result.summary["border_loss"],
    )


@register_benchmark
def score_rings(*_):
    for name, options in (
        ("intact", {}),
        ("loss that rises outwards", {"edge_loss": 0.4}),
        ("central lesion", {"lesion_radius": 110}),
    ):
        flatmount = simulate_flatmount(7, radius=1000, **options)
        result = tj_skeleton.analyze(flatmount.image, pixel_size_um=2.5)
        zones = result.zones[:5]
        true_losses = [
            flatmount.compute_true_loss(*radii)
            for radii in zones[["inner_radius_px", "outer_radius_px"]].to_numpy()
        ]
        print_metrics(
            f"simulated, {name}",
            centre_error_px=np.hypot(*(result.centre_xy - flatmount.centre[::-1])),
            expected=np.round(true_losses, 3).tolist(),
            measured=zones["border_loss"].round(3).tolist(),
            lesion_px2=int(flatmount.lesion.sum()),
            largest_found_px2=int(np.max(result.lesions["area_px2"].to_numpy(), initial=0)),
        )


def compare_with_in_memory(label, path, side_px):
    """Two cells agree if their centroids are within 2 px and their areas within 10%."""
    in_memory, output_directory = (
        tj_skeleton.analyze(path, pixel_size_um=PIXEL_UM),
        path.parent / "out",
    )
    with mock.patch.multiple(layout, _MAX_SINGLE_BLOCK_PX=0, _MAX_BLOCK_SIDE_PX=side_px):
        run_cli("analyze", path, "--pixel-size", PIXEL_UM, "-o", output_directory).assert_ok()
    cells, summary = (
        pd.read_csv(output_directory / path.stem / "cells.csv"),
        read_summary(output_directory / path.stem),
    )
    distance, nearest = KDTree(in_memory.cells[["x_px", "y_px"]]).query(cells[["x_px", "y_px"]])
    has_same_area = np.isclose(
        cells["area_px2"], in_memory.cells["area_px2"].to_numpy()[nearest], rtol=0.1
    )
    print_metrics(
        label,
        agreeing=2 * (has_same_area & (distance < 2)).sum() / (len(cells) + len(in_memory.cells)),
        **{
            name: f"{summary[name]:.5g} against {in_memory.summary[name]:.5g}"
            for name in ("cell_count", "border_loss", "break_fraction", "lesion_count")
        },
    )


@register_benchmark
def score_blocks(data_directory, temporary_directory):
    tifffile.imwrite(
        temporary_directory / "eye.tif", read_flatmount(data_directory), tile=(512, 512)
    )
    compare_with_in_memory("real flatmount, 9 blocks", temporary_directory / "eye.tif", 1700)


@register_benchmark
def score_stack_blocks(_, temporary_directory):
    stain = Stain(gap_fraction=0.08, border_sigma=0.02)
    stack = simulate_stack(7, shape=(2400, 2400), slices=7, diameter_px=70, stain=stain, relief=0.7)
    path = write_hyperstack(temporary_directory / "stack.tif", stack.image, "ZYX")
    compare_with_in_memory("simulated stack, 9 blocks", path, 800)


def time_flatmount_grid(data_directory, temporary_directory, grid_size, step=1):
    """Time a tiled TIFF with a `grid_size` x `grid_size` grid, and a flatmount at every `step`th position."""
    image = np.pad(
        read_flatmount(data_directory), ((0, 5120 - 4937), (0, 5120 - 4917)), constant_values=255
    )
    blank = np.full((512, 512), 255, np.uint8)

    def generate_tiles():
        for row, column in np.ndindex(10 * grid_size, 10 * grid_size):
            y, x = row % 10 * 512, column % 10 * 512
            is_filled = (row // 10 * grid_size + column // 10) % step == 0
            yield image[y : y + 512, x : x + 512] if is_filled else blank

    shape, path = (5120 * grid_size,) * 2, temporary_directory / "large.tif"
    tifffile.imwrite(
        path, generate_tiles(), shape=shape, dtype="u1", tile=(512, 512), compression="zlib"
    )
    start, output_directory = time.perf_counter(), temporary_directory / "out"
    _, gigabytes = measure_command(
        EXECUTABLE,
        "analyze",
        path,
        "--pixel-size",
        PIXEL_UM,
        "--workers",
        1,
        "-o",
        output_directory,
    )
    seconds, copy_count = time.perf_counter() - start, len(range(0, grid_size**2, step))
    print_metrics(
        f"{copy_count} real flatmounts in {shape[0] * shape[1] / 1e6:.0f} megapixels, one worker",
        seconds=seconds,
        seconds_per_flatmount=seconds / copy_count,
        gigabytes=gigabytes,
        cells=read_summary(output_directory / "large")["cell_count"],
        megabytes_written=sum(file.stat().st_size for file in output_directory.rglob("*")) / 1e6,
    )


@register_benchmark
def time_four(data_directory, temporary_directory):
    time_flatmount_grid(data_directory, temporary_directory, 2)


@register_benchmark
def time_gigapixel(data_directory, temporary_directory):
    time_flatmount_grid(data_directory, temporary_directory, 7, step=2)


if __name__ == "__main__":
    run_benchmarks()
