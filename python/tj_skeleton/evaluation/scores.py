"""All metrics of one skeleton against its labels, and their totals over several images."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np

from tj_skeleton.evaluation import breaks, metrics, skeletons
from tj_skeleton.evaluation.labels import Labels
from tj_skeleton.evaluation.metrics import Matches
from tj_skeleton.geometry.arrays import LabelImage, Mask, Points, sample_nearest
from tj_skeleton.geometry.labels import remap_labels, sum_by_label

# A tolerance is the larger of a length in pixels and a fraction of the cell diameter.
_LINE_TOLERANCE = (2.0, 0.025)
_JUNCTION_TOLERANCE = (3.0, 0.05)
_COUNT_COLUMNS = tuple(
    f"{kind}s_{outcome}" for kind in ("junction", "cell") for outcome in asdict(Matches(0, 0, 0))
)

Scores = dict[str, float]


def extract_labelled_cells(labels: Labels) -> LabelImage:
    """Return the closed regions of `labels.skeleton` that lie mostly in `labels.valid`."""
    if labels.skeleton is None:
        return np.zeros(labels.valid.shape, np.int32)
    regions = skeletons.label_closed_regions(labels.skeleton)
    area = sum_by_label(regions)
    return remap_labels(
        regions, np.arange(len(area)) * (sum_by_label(regions, labels.valid) > 0.5 * area)
    )


def estimate_labelled_diameter(labels: Labels) -> float | None:
    """Return the labelled cells' median equivalent diameter in pixels, or None without labels.

    Without closed cells it follows from the junction density, at two junctions per cell.
    """
    area = sum_by_label(extract_labelled_cells(labels))[1:]
    if area.any():
        return float(np.sqrt(4 / np.pi * np.median(area[area > 0])))
    junction_count = len(labels.junctions)
    return (
        float(np.sqrt(8 / np.pi * labels.valid.sum() / junction_count)) if junction_count else None
    )


def compute_tolerances(
    labels: Labels, fallback_diameter_px: float | None = None
) -> tuple[float, float]:
    """Return the line and junction tolerances in pixels, which scale with the cell diameter.

    `fallback_diameter_px` is used if the labels give no diameter.
    """
    diameter_px = estimate_labelled_diameter(labels) or fallback_diameter_px or 0.0
    line_px, junction_px = (
        max(min_px, fraction * diameter_px)
        for min_px, fraction in (_LINE_TOLERANCE, _JUNCTION_TOLERANCE)
    )
    return line_px, junction_px


def score_skeleton(
    skeleton: Mask,
    labels: Labels,
    *,
    junctions: Points | None = None,
    tolerance_px: float | None = None,
) -> Scores:
    """Return the scores of a predicted skeleton, by their column names in `scores.csv`.

    Parameters
    ----------
    skeleton : (H, W) bool
    labels : Labels
        Without `labels.skeleton`, only junctions are scored.
    junctions : (N, 2) float, optional
        Predicted junctions as (y, x). By default, those of `skeleton`.
    tolerance_px : float, optional
        For both lines and junctions. By default, those of `compute_tolerances`.
    """
    line_px, junction_px = (
        (tolerance_px, tolerance_px) if tolerance_px else compute_tolerances(labels)
    )
    predicted_junctions = skeletons.find_junctions(skeleton) if junctions is None else junctions
    scores = {"line_tolerance_px": line_px, "junction_tolerance_px": junction_px}
    scores |= _tabulate_matches(
        "junction", match_junctions(predicted_junctions, labels, junction_px)
    )
    if labels.skeleton is None:
        return scores
    valid_predicted, valid_true = skeleton & labels.valid, labels.skeleton & labels.valid
    window_errors = [
        metrics.compute_betti_error(valid_predicted[window], valid_true[window])
        for window in metrics.list_sliding_windows(valid_predicted.shape)
    ]
    return scores | {
        "sdr": metrics.compute_fraction_within(valid_predicted, labels.skeleton, line_px),
        "skeleton_recall": metrics.compute_fraction_within(valid_true, skeleton, line_px),
        "betti_error": metrics.compute_betti_error(valid_predicted, valid_true),
        "betti_error_per_window": float(np.mean(window_errors)),
        "gcr": metrics.compute_connectivity_ratio(valid_predicted, valid_true),
        "mnde": metrics.compute_node_degree_error(valid_predicted, valid_true),
        **_tabulate_matches(
            "cell",
            metrics.match_cells(
                skeletons.label_closed_regions(skeleton), extract_labelled_cells(labels)
            ),
        ),
    }


def pool_scores(rows: Sequence[Mapping[str, float]]) -> Scores:
    """Return totals: junction, cell and break counts are summed, and other metrics are averaged."""
    columns = {
        key: [row[key] for row in rows if not np.isnan(row.get(key, np.nan))]
        for row in rows
        for key in row
    }
    totals = {key: float(np.mean(values)) if values else np.nan for key, values in columns.items()}
    for kind, keys in (("junction", _COUNT_COLUMNS[:3]), ("cell", _COUNT_COLUMNS[3:])):
        if keys[0] in columns:
            totals |= _tabulate_matches(kind, Matches(*(int(sum(columns[key])) for key in keys)))
    if breaks.BREAK_COUNT_COLUMNS[0] in columns:
        totals |= breaks.compute_break_scores(
            {key: sum(columns[key]) for key in breaks.BREAK_COUNT_COLUMNS}
        )
    return totals


def match_junctions(predicted: Points, labels: Labels, tolerance_px: float) -> Matches:
    """Match junctions. A predicted one outside `labels.valid` may match, but is never spurious."""
    true = labels.junctions
    predicted_ids, true_ids = metrics.pair_points(predicted, true, tolerance_px).T
    is_evaluated, is_expected = (
        sample_nearest(labels.valid, predicted),
        sample_nearest(labels.valid, true),
    )
    matched = int(is_expected[true_ids].sum())
    return Matches(
        matched,
        int(is_evaluated.sum() - is_evaluated[predicted_ids].sum()),
        int(is_expected.sum()) - matched,
    )


def _tabulate_matches(kind: str, matches: Matches) -> Scores:
    rates = {f"{kind}_{name}": getattr(matches, name) for name in ("precision", "recall", "f1")}
    if kind == "cell":
        rates["wrong_cells_per_100"] = matches.wrong_per_100
    return rates | {f"{kind}s_{outcome}": count for outcome, count in asdict(matches).items()}
