"""Score a model on real images with default settings: damage, imaging faults, invariance, tracing.

Choose models on the development split only. `real_images.py` defines the splits, and stores the
reference tracings that this script needs.
"""

import argparse
import itertools
import multiprocessing
import os
import zlib
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from inpainting import FILLS
from real_images import INTACT_SETS, SPLITS, find_images, read_flatmount, read_image
from scipy import ndimage
from synthetic_damage import (
    PATTERNS,
    add_mottling,
    apply_imaging_faults,
    generate_dark_bands,
    load_erased_image,
    load_intact_image,
    mirror_cytoplasm,
)

import tj_skeleton
from tj_skeleton.evaluation.labels import read_labels
from tj_skeleton.evaluation.scores import pool_scores, score_skeleton

SLIGHT_FRACTIONS = (0.05, 0.1)
FRACTIONS = (*SLIGHT_FRACTIONS, 0.3, 0.5, 0.7, 0.8, 0.9, 1)
MIN_RANK_STEP = 0.01  # a smaller rise in border_loss is a tie
HARD_SETS = {"hard RPE, mirrored": False, "hard RPE, inpainted": True}
HARD_PATTERNS = ("gaps", "edges", "beads")  # not patches, in which no cell could be recovered
MAX_INVARIANCE_RANGE = 0.02
INVARIANCE_PATTERNS = ("damage/*.png", "damage/*.tif", "tissues/*.tif", "rpe/*.tif")
READING_PATTERNS = ("damage/*.png", "damage/*.tif", "tissues/*.tif")
# What a quick run keeps. A series is a pattern, a fill, a seed and the fractions.
QUICK_SERIES = (
    ("edges", "exemplar", 0, (0.1, 0.5)),
    ("gaps", "synthesis", 0, (0.1, 0.8, 0.9, 1)),
    ("patches", "exemplar", 0, (0.1,)),
    ("dots", "synthesis", 0, (0.1, 0.3)),
)
QUICK_FAULTS = ("4 photons", "blur")
QUICK_TRANSFORMS = ("original", "flip x", "2x")
QUICK_INVARIANCE_IMAGES = ("damage/noisy-rpe-07.png", "rpe/s01_y1792_x3328.tif")
QUICK_TRACING_IMAGES = (
    "validation/*/endo02.tif",
    "validation/*/t00.tif",
    "validation/*/P060_7643_1.tif",
)
QUICK_READING_IMAGES = ("damage/noisy-rpe-07*.png", "tissues/airway*.tif", "tissues/follicle*.tif")


def enlarge_image(image, factor):
    """Return a Y, X or Z, Y, X image with `factor` times as many rows and columns."""
    if image.ndim == 3:
        return np.array([enlarge_image(plane, factor) for plane in image])
    return cv2.resize(image, None, None, factor, factor, cv2.INTER_CUBIC)


TRANSFORMS = {
    "original": np.asarray,
    "flip x": partial(np.flip, axis=-1),
    "flip y": partial(np.flip, axis=-2),
    "shift": lambda image: image[..., 3:, 5:],
    "2x": partial(enlarge_image, factor=2),
    "3x": partial(enlarge_image, factor=3),
}


@dataclass(frozen=True)
class Run:
    data_directory: Path
    split: str
    model: Path | None
    is_quick: bool
    executor: Executor

    def find_images(self, *patterns):
        return [
            p for pattern in patterns for p in find_images(self.data_directory, pattern, self.split)
        ]

    def find_intact_images(self):
        """Return (path, image set) pairs. A quick run takes the first image of each set."""
        return [
            (path, image_set)
            for image_set in INTACT_SETS
            for path in self.find_images(image_set.pattern)[: 1 if self.is_quick else None]
        ]

    def collect_rows(self, function, tasks):
        """Return a table of the rows that `function(model, *task)` returns for every task."""
        futures = [self.executor.submit(function, self.model, *task) for task in tasks]
        return pd.DataFrame([row for future in futures for row in future.result()])


def measure_image(model, image):
    """Return the summary's main columns, which are NaN if the image is refused."""
    columns = (
        "border_loss",
        "cell_free_fraction",
        "ungraded_fraction",
        "cell_count",
        "break_count",
    )
    try:
        summary = tj_skeleton.analyze(image, model=model).summary
    except tj_skeleton.InputError:
        return dict.fromkeys(columns, np.nan)
    return {column: summary[column] for column in columns}


def read_frames(path):
    """Return the images of a file by name: the time points of a laser cut, or else the one image."""
    image = read_image(path)
    if path.name.startswith("laser-cut"):
        return {f"{path.stem} t{number}": frame for number, frame in enumerate(image, 1)}
    return {path.stem: image}


def make_rng(path, *keys):
    return np.random.default_rng([zlib.crc32(path.name.encode()), *keys])


def print_table(title, table):
    print(f"\n{title}\n{table.to_string(float_format='{:.3f}'.format)}", flush=True)


@cache
def measure_intact(model, path):
    return [
        {
            "image": path.stem,
            "intact": measure_image(model, load_intact_image(path)[0])["border_loss"],
        }
    ]


def measure_damage_series(model, path, image_set, pattern, fill, seed, fractions):
    """Return a row for each fraction. The damage at one fraction includes that at the smaller ones."""
    image, borders = load_intact_image(path)
    erased_image = load_erased_image(path, image_set, fill)
    rng = make_rng(path, PATTERNS.index(pattern), list(FILLS).index(fill), seed)
    ranks = borders.rank_points(rng, pattern, image_set.diameter_px, image_set.border_width_px)
    labels = {"set": image_set.name, "image": path.stem, "pattern": pattern, "fill": fill}
    rows = []
    for fraction in fractions:
        is_lost, true_loss = borders.select_lost_points(ranks, fraction)
        measures = measure_image(model, borders.erase_points(image, erased_image, is_lost))
        rows.append(labels | {"fraction": fraction, "true_loss": true_loss} | measures)
    return rows


def summarize_damage(rows):
    """An undefined `border_loss` counts as nothing recovered, an error of 1 and a wrong rank."""
    slight, graded = rows[rows.fraction <= SLIGHT_FRACTIONS[-1]], rows[rows.fraction >= 0.1]
    heavy = rows[rows.fraction >= 0.8].pivot(
        index=["image", "pattern", "fill"], columns="fraction", values="border_loss"
    )
    return pd.Series(
        {
            "recovered": (slight.border_loss - slight.intact).sum() / slight.true_loss.sum(),
            "mean_error": (graded.border_loss - graded.true_loss).abs().fillna(1).mean(),
            "ranked": (np.diff(heavy) >= MIN_RANK_STEP).all(axis=1).mean(),
            "ungraded": rows.ungraded_fraction.mean(),
            "undefined": rows.border_loss.isna().mean(),
            "intact": rows.intact.mean(),
            **rows.groupby("fraction").border_loss.mean(),
        }
    )


def score_damage(run):
    images = run.find_intact_images()
    # Slight damage touches few edges, so it is repeated with other seeds.
    all_series = [
        (pattern, fill, seed, SLIGHT_FRACTIONS if seed else FRACTIONS)
        for pattern, fill, seed in itertools.product(PATTERNS, FILLS, range(3))
    ]
    selected_series = QUICK_SERIES if run.is_quick else all_series
    tasks = [(*image, *series) for image in images for series in selected_series]
    intact = run.collect_rows(measure_intact, [(path,) for path, _ in images])
    rows = run.collect_rows(measure_damage_series, tasks).merge(intact)
    print(
        "recovered: rise in border_loss over the true loss, at 5% and 10%. mean_error: from 10% to 100%."
        "\nranked: fraction of the series in which 80% < 90% < 100%. Then the mean at each true loss."
    )
    for keys in (["set"], ["set", "pattern"], ["set", "fill"])[: 1 if run.is_quick else None]:
        summaries = {key: summarize_damage(group) for key, group in rows.groupby(keys, sort=False)}
        print_table(f"by {' and '.join(keys)}", pd.DataFrame(summaries).T)


def measure_faults(model, path, image_set, is_quick):
    intact_loss = measure_intact(model, path)[0]["intact"]
    degraded_images = apply_imaging_faults(*load_intact_image(path), image_set.border_width_px)
    rows = []
    for fault in QUICK_FAULTS if is_quick else degraded_images:
        measures = measure_image(model, degraded_images[fault])
        change = measures["border_loss"] - intact_loss
        rows.append({"set": image_set.name, "fault": fault, "change": change} | measures)
    return rows


def select_largest(values):
    """Return the value of largest magnitude, or NaN if any is NaN."""
    return values.iloc[np.argmax(np.abs(values.to_numpy()))]


def score_faults(run):
    tasks = [(*image, run.is_quick) for image in run.find_intact_images()]
    groups = run.collect_rows(measure_faults, tasks).groupby(["set", "fault"], sort=False)
    print_table("largest change in border_loss", groups.change.agg(select_largest).unstack())
    print_table("largest ungraded_fraction", groups.ungraded_fraction.max().unstack())


def measure_transform(model, path, transform):
    return [
        {"image": name, "transform": transform} | measure_image(model, TRANSFORMS[transform](image))
        for name, image in read_frames(path).items()
    ]


def score_invariance(run):
    paths = run.find_images(*(QUICK_INVARIANCE_IMAGES if run.is_quick else INVARIANCE_PATTERNS))
    transforms = list(QUICK_TRANSFORMS if run.is_quick else TRANSFORMS)
    rows = run.collect_rows(measure_transform, itertools.product(paths, transforms))
    table = rows.pivot(index="image", columns="transform", values="border_loss")[transforms]
    table["range"] = np.ptp(table.to_numpy(), axis=1)
    print_table("border_loss", table)
    passed_count = (table["range"] <= MAX_INVARIANCE_RANGE).sum()
    print(
        f"range at most {MAX_INVARIANCE_RANGE}: {passed_count} of {len(table)}; "
        f"mean {table['range'].mean():.3f}, largest {table['range'].max():.3f}"
    )


def make_hard_rpe(path, is_inpainted):
    """Return an RPE strip with 30% of its stain erased, under mottling and shot noise."""
    image_set, (image, borders), rng = INTACT_SETS[1], load_intact_image(path), make_rng(path)
    index = sorted(path.parent.glob("*.tif")).index(path)
    if is_inpainted:
        erased_image = load_erased_image(path, image_set, list(FILLS)[index % 2])
    else:
        erased_image = mirror_cytoplasm(image, borders, image_set.diameter_px / 4)
    ranks = borders.rank_points(
        rng, HARD_PATTERNS[index % 3], image_set.diameter_px, image_set.border_width_px
    )
    image = borders.erase_points(image, erased_image, borders.select_lost_points(ranks, 0.3)[0])
    return add_mottling(rng, image, borders, image_set.diameter_px)


def score_labelled_image(model, path, set_name):
    is_hard = set_name in HARD_SETS
    image = make_hard_rpe(path, HARD_SETS[set_name]) if is_hard else read_image(path)
    skeleton = tj_skeleton.analyze(image, model=model).skeleton
    return [{"set": set_name} | score_skeleton(skeleton, read_labels(path, image.shape))]


def score_tracing(run):
    paths = run.find_images(*(QUICK_TRACING_IMAGES if run.is_quick else ["validation/*/*.tif"]))
    rpe_paths = [path for path in paths if path.match(INTACT_SETS[1].pattern)]
    tasks = [
        *((path, path.parent.name) for path in paths),
        *itertools.product(rpe_paths, HARD_SETS),
    ]
    groups = run.collect_rows(score_labelled_image, tasks).groupby("set", sort=False)
    table = pd.DataFrame(
        {name: pool_scores(group.drop(columns="set").to_dict("records")) for name, group in groups}
    ).T
    counts = table[["cells_matched", "cells_missed", "cells_spurious"]].astype(int)
    print_table(
        "against the labels",
        table[["wrong_cells_per_100", "junction_f1", "sdr", "skeleton_recall"]].join(counts),
    )


def measure_frames(model, path):
    return [
        {"image": name} | measure_image(model, image) for name, image in read_frames(path).items()
    ]


def count_merged_marks(model, path):
    """Compare the cells with the source's marks, of which there is one in each cell."""
    labels = tj_skeleton.analyze(read_image(path), model=model).labels
    marks = pd.read_csv(path.with_suffix(".points.csv"))
    cell_ids = ndimage.map_coordinates(labels, [marks.y, marks.x], order=0, mode="nearest")
    mark_counts = np.bincount(cell_ids, minlength=labels.max() + 1)[1:]
    row = {
        "image": path.stem,
        "marks": len(marks),
        "in_no_whole_cell": (cell_ids == 0).sum(),
        "sharing_a_cell": mark_counts[mark_counts > 1].sum(),
        "cells_without_mark": (mark_counts == 0).sum(),
    }
    return [row]


def score_readings(run):
    paths = run.find_images(*(QUICK_READING_IMAGES if run.is_quick else READING_PATTERNS))
    print_table("unaltered images", run.collect_rows(measure_frames, zip(paths)).set_index("image"))
    if marked := [path for path in paths if path.with_suffix(".points.csv").exists()]:
        print_table(
            "cell marks", run.collect_rows(count_merged_marks, zip(marked)).set_index("image")
        )


def measure_dark_bands(model, path, image_set):
    bands = generate_dark_bands(make_rng(path), *load_intact_image(path), image_set.diameter_px)
    return [
        {"set": image_set.name, "band": name, "true_loss": true_loss} | measure_image(model, image)
        for name, image, true_loss in bands
    ]


def score_wounds(run):
    rows = run.collect_rows(measure_dark_bands, run.find_intact_images())
    groups = rows.assign(error=rows.border_loss - rows.true_loss).groupby(
        ["set", "band"], sort=False
    )
    print_table("largest values", groups[["error", "ungraded_fraction"]].agg(select_largest))


def measure_tile(model, tile):
    return [tj_skeleton.analyze(tile, model=model, cell_diameter_px=18).summary]


def score_contrast(run):
    """Test whether `border_loss` follows contrast, over the confluent tiles of one flatmount."""
    if run.find_images("rpe/*.jpg"):  # the one flatmount is in the development split
        image = read_flatmount(run.data_directory)
        corners = 400 * np.argwhere(np.ones(np.array(image.shape) // 400))
        tiles = [image[y : y + 256, x : x + 256] for y, x in corners]
        rows = run.collect_rows(measure_tile, [(t,) for t in tiles if (t > 250).mean() < 0.02])
        rows = rows[rows.cell_free_fraction < 0.01]
        correlation = rows.border_loss.corr(rows.border_to_cytoplasm, method="spearman")
        print(
            f"{len(rows)} tiles: median border_loss {rows.border_loss.median():.3f}, "
            f"rank correlation with border_to_cytoplasm {correlation:.2f}"
        )


def measure_fill(_, path, image_set, fill):
    image, borders = load_intact_image(path)
    erased = load_erased_image(path, image_set, fill)
    offset_px = borders.distance_px - image_set.erase_radius_px
    is_beside = (offset_px > 0) & (offset_px <= 2)
    height, remaining_height = (
        plane[borders.pixels].mean() - plane[is_beside].mean() for plane in (image, erased)
    )
    noise = np.abs(erased - ndimage.gaussian_filter(erased, 1))
    row = {
        "remaining_height": remaining_height / height,
        "noise_ratio": noise[offset_px < -1].mean() / noise[offset_px > 0].mean(),
    }
    return [{"set": image_set.name, "fill": fill} | row]


def score_fills(run):
    """Check the inpainting itself, which should leave a height of 0 and a noise ratio of 1."""
    tasks = [(*image, fill) for image in run.find_intact_images() for fill in FILLS]
    groups = run.collect_rows(measure_fill, tasks).groupby(["set", "fill"], sort=False)
    print_table("erased borders against the cytoplasm", groups.agg(["min", "max"]))


BENCHMARKS = {
    "damage": score_damage,
    "faults": score_faults,
    "invariance": score_invariance,
    "tracing": score_tracing,
    "readings": score_readings,
    "wounds": score_wounds,
    "contrast": score_contrast,
    "fills": score_fills,
}
DEFAULT_BENCHMARKS = list(BENCHMARKS)[:5]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument(
        "parts",
        nargs="*",
        metavar="PART",
        help=f"of {', '.join(BENCHMARKS)}; by default the first five",
    )
    parser.add_argument("--model", type=Path, help="a model.onnx, in place of the shipped model")
    parser.add_argument("--split", choices=SPLITS, default=SPLITS[0])
    parser.add_argument("--quick", action="store_true", help="a subset of the development split")
    parser.add_argument(
        "--workers", type=int, default=1, metavar="N", help="single-threaded processes"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - BENCHMARKS.keys():
        parser.error(f"There is no part {min(unknown)!r}. Choose from {', '.join(BENCHMARKS)}.")
    if options.quick and options.split != SPLITS[0]:
        parser.error("--quick applies only to the development split.")
    os.environ["OMP_NUM_THREADS"] = "1"
    if options.model:  # `measure_image` would report a bad model as refused images
        tj_skeleton.analyze(
            read_image(options.data / "damage/noisy-rpe-02.png"), model=options.model
        )
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as executor:
        run = Run(options.data, options.split, options.model, options.quick, executor)
        for name in options.parts or DEFAULT_BENCHMARKS:
            print(f"\n## {name}: {options.split} split{', quick' * options.quick}", flush=True)
            BENCHMARKS[name](run)


if __name__ == "__main__":
    main()
