"""The paper's metrics (equations 9-18), and cell matching. An undefined value is NaN."""

import itertools
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from tj_skeleton.evaluation.skeletons import compute_betti_numbers, find_nodes
from tj_skeleton.geometry.arrays import (
    Indices,
    LabelImage,
    Mask,
    Points,
    compute_norms,
    divide_or_nan,
)
from tj_skeleton.geometry.labels import find_components, sum_by_label

WINDOW_PX, WINDOW_STRIDE_PX = 512, 256


@dataclass(frozen=True)
class Matches:
    """Counts of a one-to-one matching of predicted to true objects (equations 10-12)."""

    matched: int
    spurious: int
    missed: int

    @property
    def precision(self) -> float:
        return float(divide_or_nan(self.matched, self.matched + self.spurious))

    @property
    def recall(self) -> float:
        return float(divide_or_nan(self.matched, self.matched + self.missed))

    @property
    def f1(self) -> float:
        return float(
            divide_or_nan(2 * self.matched, 2 * self.matched + self.spurious + self.missed)
        )

    @property
    def wrong_per_100(self) -> float:
        return float(100 * divide_or_nan(self.spurious + self.missed, self.matched + self.missed))


def compute_fraction_within(lines: Mask, other: Mask, tolerance_px: float) -> float:
    """Return the fraction of the pixels of `lines` that are within `tolerance_px` of `other`.

    This is the SDR (equation 13) if `lines` is the prediction, and the recall if it is the truth.
    """
    if not other.any():
        return 0.0 if lines.any() else np.nan
    distance_px = cv2.distanceTransform((~other).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return float(divide_or_nan((distance_px[lines] <= tolerance_px + 1e-4).sum(), lines.sum()))


def pair_points(predicted: Points, true: Points, tolerance_px: float) -> Indices:
    """Return the largest one-to-one matching with distances under `tolerance_px` (equation 9).

    The result is an (M, 2) array of indices into `predicted` and `true`.
    """
    candidates = KDTree(predicted).sparse_distance_matrix(
        KDTree(true), tolerance_px, output_type="ndarray"
    )
    candidates = candidates[candidates["v"] < tolerance_px]
    # Each connected component of the candidate pairs is a small, separate assignment problem.
    component_ids = find_components(
        len(predicted) + len(true),
        np.column_stack([candidates["i"], candidates["j"] + len(predicted)]),
    )
    candidates = candidates[np.argsort(component_ids[candidates["i"]], kind="stable")]
    pairs = [np.empty((0, 2), np.intp)]
    for group in np.split(candidates, np.flatnonzero(np.diff(component_ids[candidates["i"]])) + 1):
        predicted_ids, true_ids = np.unique(group["i"]), np.unique(group["j"])
        distance_px = compute_norms(predicted[predicted_ids, None] - true[true_ids])
        rows, columns = linear_sum_assignment(
            np.where(distance_px < tolerance_px, distance_px, 1e9)
        )
        is_close = distance_px[rows, columns] < tolerance_px
        pairs.append(np.column_stack([predicted_ids[rows[is_close]], true_ids[columns[is_close]]]))
    return np.concatenate(pairs)


def match_points(predicted: Points, true: Points, tolerance_px: float) -> Matches:
    """Count the matches of `pair_points`, and the unmatched points of each set."""
    matched = len(pair_points(predicted, true, tolerance_px))
    return Matches(matched, len(predicted) - matched, len(true) - matched)


def find_matched_cells(predicted: LabelImage, true: LabelImage) -> Indices:
    """Return the labels of `predicted` whose IoU with a label of `true` exceeds 0.5."""
    predicted_area, true_area = sum_by_label(predicted), sum_by_label(true)
    is_in_both = (predicted > 0) & (true > 0)
    keys, overlap = np.unique(
        predicted[is_in_both].astype(np.int64) * len(true_area) + true[is_in_both],
        return_counts=True,
    )
    predicted_ids, true_ids = np.divmod(keys, len(true_area))
    is_matched = 2 * overlap > predicted_area[predicted_ids] + true_area[true_ids] - overlap
    matched_ids: Indices = predicted_ids[is_matched]
    return matched_ids


def match_cells(
    predicted: LabelImage, true: LabelImage, evaluated_mask: Mask | None = None
) -> Matches:
    """Match the cells of two label images by IoU > 0.5. Label 0 is no cell.

    An unmatched predicted cell is spurious only if most of it lies in `evaluated_mask`. By default
    that is the true cells, since the labels are incomplete where they enclose no cell.
    """
    predicted_area, true_area = sum_by_label(predicted), sum_by_label(true)
    matched_ids = find_matched_cells(predicted, true)
    is_spurious = (
        2 * sum_by_label(predicted, true > 0 if evaluated_mask is None else evaluated_mask)
        > predicted_area
    )
    is_spurious[0] = is_spurious[matched_ids] = False
    return Matches(
        len(matched_ids),
        int(is_spurious.sum()),
        int(np.count_nonzero(true_area[1:])) - len(matched_ids),
    )


def compute_betti_error(predicted: Mask, true: Mask) -> int:
    """Return the summed absolute differences of the two skeletons' Betti numbers (equation 14)."""
    return int(
        np.abs(np.subtract(compute_betti_numbers(predicted), compute_betti_numbers(true))).sum()
    )


def compute_connectivity_ratio(predicted: Mask, true: Mask) -> float:
    """Return the GCR (equation 15), with connectivity taken as the number of components."""
    predicted_count, true_count = (
        compute_betti_numbers(predicted)[0],
        compute_betti_numbers(true)[0],
    )
    return 1 - abs(predicted_count - true_count) / max(predicted_count, true_count, 1)


def compute_node_degree_error(predicted: Mask, true: Mask) -> float:
    """Return the MNDE of two skeletons (equations 16-18)."""
    degrees, true_degrees = find_nodes(predicted)[1], find_nodes(true)[1]
    if not len(degrees) or not len(true_degrees):
        return np.nan
    return float(
        abs(degrees.mean() - true_degrees.mean()) + abs(degrees.std() - true_degrees.std())
    )


def list_sliding_windows(shape: tuple[int, ...]) -> list[tuple[slice, ...]]:
    """Return the paper's sliding windows as slices. An image under `WINDOW_PX` is one window."""
    spans = [
        [
            slice(start, start + WINDOW_PX)
            for start in range(0, max(size - WINDOW_PX, 0) + 1, WINDOW_STRIDE_PX)
        ]
        for size in shape
    ]
    return list(itertools.product(*spans))
