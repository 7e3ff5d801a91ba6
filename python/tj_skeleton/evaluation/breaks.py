"""Scores of predicted breaks against labelled breaks."""

from collections.abc import Mapping

import cv2
import numpy as np

from tj_skeleton.evaluation.labels import Labels
from tj_skeleton.geometry.arrays import Mask, divide_or_nan, make_disk
from tj_skeleton.geometry.raster import thin_mask

# Columns that are summed over images. Lengths are counts of skeleton pixels.
BREAK_COUNT_COLUMNS = (
    *("breaks_found", "breaks_confirmed", "breaks_marked", "breaks_recovered"),
    *("found_break_px", "found_border_px", "marked_break_px", "marked_border_px"),
)


def count_breaks(
    predicted_breaks: Mask,
    skeleton: Mask,
    labels: Labels,
    labelled_breaks: Mask,
    tolerance_px: float,
) -> dict[str, float]:
    """Return the value of each of `BREAK_COUNT_COLUMNS`, within `labels.valid`.

    A break is a connected component. It is matched if any of its pixels is within `tolerance_px` of
    a break of the other mask, so one labelled gap that is predicted in two parts is no error.
    `skeleton` is the predicted one. The labelled lengths are NaN if the breaks are labelled as points.
    """
    valid, disk = labels.valid, make_disk(round(tolerance_px))

    def dilate_mask(mask: Mask) -> Mask:
        return cv2.dilate(mask.view(np.uint8), disk) > 0

    def count_matches(mask: Mask, other: Mask) -> tuple[int, int]:
        components = cv2.connectedComponents(mask.view(np.uint8))[1]
        evaluated_ids = np.unique(components[mask & valid])
        return len(evaluated_ids), int(np.isin(evaluated_ids, components[dilate_mask(other)]).sum())

    true_skeleton = skeleton if labels.skeleton is None else labels.skeleton
    # A break that is labelled as an area has the length of the skeleton inside it.
    area_marks = (
        cv2.morphologyEx(labelled_breaks.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3))) > 0
    )
    off_skeleton = thin_mask(labelled_breaks) & ~dilate_mask(true_skeleton)
    labelled_lines = thin_mask(labelled_breaks) & (
        cv2.dilate(area_marks.view(np.uint8), make_disk(1)) == 0
    )
    labelled_lines |= (true_skeleton & area_marks) | off_skeleton
    counts = (
        *count_matches(predicted_breaks, labelled_breaks),
        *count_matches(labelled_breaks, predicted_breaks),
    )
    masks = (thin_mask(predicted_breaks), skeleton, labelled_lines, true_skeleton | off_skeleton)
    lengths = [float((mask & valid).sum()) for mask in masks]
    if counts[2] and lengths[2] <= counts[2]:  # one pixel per break: point labels
        lengths[2:] = np.nan, np.nan
    return dict(zip(BREAK_COUNT_COLUMNS, (*counts, *lengths), strict=True))


def compute_break_scores(counts: Mapping[str, float]) -> dict[str, float]:
    """Return `counts` with the precision, recall, F1 and length fractions that follow from it."""
    found, confirmed, marked, recovered, *lengths = (counts[name] for name in BREAK_COUNT_COLUMNS)
    precision, recall = (
        float(divide_or_nan(confirmed, found)),
        float(divide_or_nan(recovered, marked)),
    )
    f1 = 2 * precision * recall / (precision + recall) if confirmed and recovered else 0.0
    return {
        "break_precision": precision,
        "break_recall": recall,
        "break_f1": f1 if found or marked else np.nan,
        "found_break_share": float(divide_or_nan(*lengths[:2])),
        "marked_break_share": float(divide_or_nan(*lengths[2:])),
        **counts,
    }
