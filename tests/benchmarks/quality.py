"""Score the interval, the verdict and the confidences on real images with known errors.

Each intact image is scored as it is, under each imaging fault, with four patterns of synthetic
damage, and with both. Its true loss is what was erased. Its true cells are its labels, or else the
reference tracing of `real_images.py`. The other labelled images and hard RPE are added.
"""

import argparse
import itertools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from damage import HARD_SETS, Run, make_hard_rpe, make_rng, print_table
from inpainting import FILLS
from real_images import INTACT_SETS, SPLITS, read_image, read_reference_skeleton
from scipy import ndimage
from synthetic_damage import PATTERNS, apply_imaging_faults, load_erased_image, load_intact_image

import tj_skeleton
from tj_skeleton.evaluation.labels import Labels, read_labels
from tj_skeleton.evaluation.metrics import find_matched_cells, match_cells
from tj_skeleton.evaluation.scores import extract_labelled_cells
from tj_skeleton.geometry.arrays import sample_nearest
from tj_skeleton.geometry.labels import sum_by_label

FRACTIONS, DEGRADED_FRACTION = (0.05, 0.1, 0.3, 0.5, 0.8), 0.1
CONFIDENCE_BINS = (0, 0.5, 0.7, 0.9, 0.97, 1)


def load_true_cells(path, shape):
    if path.with_suffix(".skeleton.png").exists():
        return extract_labelled_cells(read_labels(path, shape))
    return extract_labelled_cells(Labels(read_reference_skeleton(path), None, np.ones(shape, bool)))


def score_image(image, true_cells, true_loss, lost_mask=None):
    """Return one row. `lost_mask` covers the erased borders. A refused image has no interval."""
    try:
        result = tj_skeleton.analyze(image)
    except tj_skeleton.InputError:
        return {"true_loss": true_loss, "quality": "refused", "cells": [], "breaks": []}
    labels, count = result.labels, len(result.cells) + 1
    is_matched = np.isin(np.arange(count), find_matched_cells(labels, true_cells))
    is_labelled = 2 * sum_by_label(labels, true_cells > 0, count) > sum_by_label(
        labels, None, count
    )
    cells = np.column_stack([result.cells["confidence"], is_matched[1:]])
    breaks = []
    if lost_mask is not None:
        paths = result.break_paths
        is_real = paths.sum_per_path(sample_nearest(lost_mask, paths.points)) > paths.counts / 2
        breaks = np.column_stack([result.breaks["confidence"], is_real])
    return result.summary | {
        "true_loss": true_loss,
        "wrong_cells": match_cells(labels, true_cells).wrong_per_100,
        "cells": cells[(is_matched | is_labelled)[1:]],
        "breaks": breaks,
    }


def score_intact_image(_, path, image_set):
    image, borders = load_intact_image(path)
    true_cells, width_px = load_true_cells(path, image.shape), image_set.border_width_px
    variants = [image, *apply_imaging_faults(image, borders, width_px).values()]
    rows = [score_image(each, true_cells, 0, np.zeros(image.shape, bool)) for each in variants]
    for index, (pattern, fill) in enumerate(zip(PATTERNS, itertools.cycle(FILLS))):
        ranks = borders.rank_points(make_rng(path, index), pattern, image_set.diameter_px, width_px)
        for fraction in FRACTIONS:
            is_lost, true_loss = borders.select_lost_points(ranks, fraction)
            damaged = borders.erase_points(image, load_erased_image(path, image_set, fill), is_lost)
            lost_mask = is_lost[borders.nearest_index] & (
                borders.distance_px < 0.15 * image_set.diameter_px
            )
            lost_mask = ndimage.binary_dilation(lost_mask)
            rows.append(score_image(damaged, true_cells, true_loss, lost_mask))
            if fraction == DEGRADED_FRACTION:
                degraded = list(apply_imaging_faults(damaged, borders, width_px).values())[index]
                rows.append(score_image(degraded, true_cells, true_loss, lost_mask))
    return [row | {"set": image_set.name} for row in rows]


def score_labelled_image(_, path, set_name):
    is_hard = set_name in HARD_SETS
    image = make_hard_rpe(path, HARD_SETS[set_name]) if is_hard else read_image(path)
    row = score_image(image, load_true_cells(path, image.shape), 0.3 * is_hard)
    return [row | {"set": "hard RPE" if is_hard else "other labelled"}]


def summarize_rows(rows):
    errors = (rows.border_loss - rows.true_loss).abs().fillna(1)
    is_wrong = (rows.wrong_cells > 20) | (errors > 0.1)
    is_right = (rows.wrong_cells < 5) & (errors < 0.03)
    is_covered = rows.true_loss.between(rows.border_loss_low, rows.border_loss_high)
    # An image in which most cells are wrong has too many for a tenth to hold half of them.
    reviewed = [cells[np.argsort(cells[:, 0])] for cells in rows.cells[rows.wrong_cells <= 50]]
    found_count = sum((1 - cells[: round(len(cells) / 10), 1]).sum() for cells in reviewed)
    return pd.Series(
        {
            "images": len(rows),
            "coverage": is_covered[rows.border_loss.notna()].mean(),
            "median_width": (rows.border_loss_high - rows.border_loss_low).median(),
            "wrong": is_wrong.sum(),
            "wrong_but_good": (rows.quality[is_wrong] == "good").mean(),
            "right": is_right.sum(),
            "right_and_good": (rows.quality[is_right] == "good").mean(),
            "found_in_a_tenth": found_count
            / max(1, sum((1 - cells[:, 1]).sum() for cells in reviewed)),
        }
    )


def print_scores(rows):
    levels = pd.cut(rows.true_loss, (-1, 0, 0.2, 0.6, 1))
    groups = [("all", rows), *rows.groupby("set"), *rows.groupby(levels, observed=True)]
    table = pd.DataFrame({str(name): summarize_rows(group) for name, group in groups}).T
    print_table("by set, and by true loss", table)
    for kind in ("cells", "breaks"):
        objects = pd.DataFrame(
            np.vstack([each for each in rows[kind] if len(each)]), columns=["confidence", "real"]
        )
        bins = objects.groupby(pd.cut(objects.confidence, CONFIDENCE_BINS), observed=True)
        print_table(kind, bins.mean().assign(count=bins.size()))


def collect_rows(run):
    paths = run.find_images("validation/*/*.tif")
    rpe_paths = [path for path in paths if path.match(INTACT_SETS[1].pattern)]
    tasks = [
        (path, "") for path in paths if not any(path.match(each.pattern) for each in INTACT_SETS)
    ]
    tasks += itertools.product(rpe_paths, HARD_SETS)
    intact = run.collect_rows(score_intact_image, run.find_intact_images())
    return pd.concat([intact, run.collect_rows(score_labelled_image, tasks)], ignore_index=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--split", choices=SPLITS, default=SPLITS[0])
    parser.add_argument("--workers", type=int, default=1, metavar="N")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as executor:
        print_scores(collect_rows(Run(options.data, options.split, None, False, executor)))
