"""The paper's Figures 4 to 6: predictions side by side, box plots, and the ablation."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from tj_skeleton.io.atomic import replace_atomically
from tj_skeleton.output.preview import convert_to_greyscale
from tj_skeleton.training.comparison.predictions import SkeletonPrediction
from tj_skeleton.training.comparison.tables import METRICS, average_over_seeds
from tj_skeleton.training.dataset import LabelledImage

_CROP_PX = 192


def write_box_plots(path: Path, scores: pd.DataFrame, methods: Sequence[str]) -> None:
    """Plot each metric's distribution over images, with a row per image set and a box per method."""
    sets = list(average_over_seeds(scores).groupby("set", sort=False))
    figure = Figure(
        figsize=(2 + 1.9 * len(METRICS), (0.9 + 0.35 * len(methods)) * len(sets)),
        layout="constrained",
    )
    for row, (name, set_scores) in zip(
        figure.subplots(len(sets), len(METRICS), sharey=True, squeeze=False), sets, strict=True
    ):
        for axes, metric in zip(row, METRICS, strict=True):
            axes.boxplot(
                [
                    set_scores.loc[set_scores["method"] == method, metric].dropna()
                    for method in methods
                ],
                orientation="horizontal",
                widths=0.6,
            )
            axes.set_title(metric, fontsize=9)
        row[0].set_yticks(range(1, len(methods) + 1), methods)
        row[0].set_ylim(len(methods) + 0.5, 0.5)
        row[0].set_ylabel(name, parse_math=False)
    _save_figure(figure, path)


def write_prediction_panels(
    path: Path, examples: Sequence[tuple[str, LabelledImage, Mapping[str, SkeletonPrediction]]]
) -> None:
    """Plot a row per image set: the centre of one image, its labels, and each method before thinning."""
    column_count = 2 + len(examples[0][2])
    figure = Figure(figsize=(2.1 * column_count, 2.3 * len(examples)), layout="constrained")
    for row, (name, example, predictions) in zip(
        figure.subplots(len(examples), column_count, squeeze=False), examples, strict=True
    ):
        lines = (
            example.labels.skeleton
            if example.labels.skeleton is not None
            else example.labels.valid & False
        )
        panels = {
            "labels": SkeletonPrediction(lines, lines, example.labels.junctions),
            **predictions,
        }
        row[0].imshow(convert_to_greyscale(example.image), cmap="gray")
        row[0].set_ylabel(name, parse_math=False)
        for axes, (title, prediction) in zip(row[1:], panels.items(), strict=True):
            axes.imshow(prediction.lines, cmap="gray_r", vmin=0, vmax=1, interpolation="nearest")
            axes.plot(*prediction.junctions.T[::-1], ".", color="#D55E00", ms=4)
            axes.set_title(title, fontsize=9)
        (top, bottom), (left, right) = (
            (max(0, (size - _CROP_PX) / 2), min(size, (size + _CROP_PX) / 2))
            for size in example.image.shape
        )
        for axes in row:
            axes.set(xlim=(left, right), ylim=(bottom, top), xticks=[], yticks=[])
    _save_figure(figure, path)


def _save_figure(figure: Figure, path: Path) -> None:
    with replace_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=110)
