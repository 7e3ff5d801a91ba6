"""`evaluate`: analyse the images of a labelled directory, and score the results."""

from pathlib import Path
from typing import Any

from tj_skeleton.api import open_field
from tj_skeleton.errors import prefix_errors
from tj_skeleton.evaluation.breaks import compute_break_scores, count_breaks
from tj_skeleton.evaluation.labels import Labels, find_labelled_images, read_labels
from tj_skeleton.evaluation.scores import Scores, compute_tolerances, pool_scores, score_skeleton
from tj_skeleton.geometry.raster import draw_lines
from tj_skeleton.io.tables import write_rows
from tj_skeleton.pipeline import analyze_scan
from tj_skeleton.result import InMemoryResult
from tj_skeleton.settings import Settings

TOTAL_ROW_NAME = "(all)"


def score_result(
    result: InMemoryResult, labels: Labels, tolerance_px: float | None = None
) -> Scores:
    """Return the scores of `result` for each kind of label, by their column names in `scores.csv`.

    Junctions are compared like with like: labelled points with the graph's junctions, and those of
    a labelled skeleton with those of the result's skeleton.
    """
    junctions = None if labels.points is None else result.graph.junctions
    scores = {}
    if labels.is_traced:
        scores = score_skeleton(
            result.skeleton, labels, junctions=junctions, tolerance_px=tolerance_px
        )
    if labels.breaks is not None:
        break_tolerance_px = tolerance_px or compute_tolerances(labels, result.cell_diameter_px)[1]
        predicted_breaks = draw_lines(result.break_paths, labels.breaks.shape) > 0
        scores |= compute_break_scores(
            count_breaks(
                predicted_breaks, result.skeleton, labels, labels.breaks, break_tolerance_px
            )
        )
    return scores


def score_image(path: Path, settings: Settings, tolerance_px: float | None = None) -> Scores:
    """Analyse the image at `path`, and score it against the label files beside it."""
    with prefix_errors(path.name), open_field(path, axes=settings.axes) as (source, metadata):
        labels = read_labels(path, source.shape)
        return score_result(analyze_scan(source, settings, metadata), labels, tolerance_px)


def evaluate_directory(
    labelled_directory: Path,
    output_directory: Path,
    settings: Settings,
    tolerance_px: float | None = None,
) -> list[dict[str, Any]]:
    """Write `scores.csv` and return its rows: one for each image, then their pooled scores."""
    images = find_labelled_images(labelled_directory, include_breaks_only=True)
    scores = [score_image(path, settings, tolerance_px) for path in images]
    names = [path.relative_to(labelled_directory).with_suffix("").as_posix() for path in images]
    rows: list[dict[str, Any]] = [
        {"image": name, **row}
        for name, row in zip([*names, TOTAL_ROW_NAME], [*scores, pool_scores(scores)], strict=True)
    ]
    write_rows(output_directory / "scores.csv", rows, list(rows[-1]))
    return rows
