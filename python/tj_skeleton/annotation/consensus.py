"""Majority voting over several annotators' labels for one image."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from tj_skeleton.evaluation.labels import Labels
from tj_skeleton.evaluation.metrics import compute_fraction_within, pair_points
from tj_skeleton.evaluation.scores import match_junctions
from tj_skeleton.geometry.arrays import Image, Mask, Points, make_disk
from tj_skeleton.geometry.labels import sum_by_label
from tj_skeleton.geometry.raster import skeletonize_lines


@dataclass(frozen=True, eq=False)
class Consensus:
    labels: Labels
    disputed: Points  # junctions without a majority
    agreement: list[dict[str, float]]  # a row for each pair of annotators, indexed from 0


def compute_consensus(label_sets: Sequence[Labels], tolerance_px: float) -> Consensus:
    """Return the junctions and borders that most of `label_sets` share within `tolerance_px`.

    The surroundings of disputed labels are removed from the valid mask, so they are not scored.
    """
    valid = np.logical_and.reduce([labels.valid for labels in label_sets])
    position_sums, votes = np.empty((0, 2)), np.empty(0)
    for labels in label_sets:
        points = labels.junctions
        cluster_ids, point_ids = pair_points(position_sums / votes[:, None], points, tolerance_px).T
        position_sums[cluster_ids] += points[point_ids]
        votes[cluster_ids] += 1
        unmatched = np.delete(points, point_ids, axis=0)
        position_sums, votes = (
            np.vstack([position_sums, unmatched]),
            np.append(votes, np.ones(len(unmatched))),
        )
    centres, has_majority = position_sums / votes[:, None], votes > len(label_sets) / 2

    disputed_mask = np.zeros(valid.shape, np.uint8)
    for value, points, radius in (
        (1, centres[~has_majority], tolerance_px),
        (0, centres[has_majority], 1),
    ):
        for y, x in np.rint(points).astype(int).tolist():
            cv2.circle(disputed_mask, (x, y), round(radius), value, -1)
    skeleton = None
    if skeletons := [labels.skeleton for labels in label_sets if labels.skeleton is not None]:
        skeleton, disputed_lines = _compute_skeleton_consensus(skeletons, round(tolerance_px))
        disputed_mask |= disputed_lines
    agreement = [
        {"first": first_index, "second": second_index}
        | _compute_agreement(first, second, valid, tolerance_px)
        for (first_index, first), (second_index, second) in itertools.combinations(
            enumerate(label_sets), 2
        )
    ]
    junctions = (
        centres[has_majority] if any(labels.points is not None for labels in label_sets) else None
    )
    return Consensus(
        Labels(skeleton, junctions, valid & (disputed_mask == 0)), centres[~has_majority], agreement
    )


def compute_break_consensus(break_masks: Sequence[Mask], tolerance_px: float) -> tuple[Mask, Mask]:
    """Return the breaks that most of `break_masks` share, and a mask around the other breaks.

    Each agreed break keeps its shape from the first mask that has it.
    """
    disk = make_disk(round(tolerance_px))
    dilated_masks = [cv2.dilate(mask.view(np.uint8), disk) > 0 for mask in break_masks]
    agreed, disputed = np.zeros((2, *break_masks[0].shape), bool)
    for mask in break_masks:
        count, components = cv2.connectedComponents(mask.view(np.uint8))
        votes = np.sum(
            [sum_by_label(components, other, count) > 0 for other in dilated_masks], axis=0
        )
        is_new = sum_by_label(components, cv2.dilate(agreed.view(np.uint8), disk), count) == 0
        agreed |= mask & ((votes > len(break_masks) / 2) & is_new)[components]
        disputed |= mask & (votes <= len(break_masks) / 2)[components]
    return agreed, cv2.dilate(disputed.view(np.uint8), disk) > 0


def _compute_skeleton_consensus(skeletons: Sequence[Mask], tolerance_px: int) -> tuple[Mask, Image]:
    """Return the lines that most of `skeletons` share, and a uint8 mask around the other lines."""
    disk = make_disk(tolerance_px)
    votes = np.sum([cv2.dilate(lines.view(np.uint8), disk) for lines in skeletons], axis=0)
    union, has_majority = np.logical_or.reduce(skeletons), votes > len(skeletons) / 2
    disputed = cv2.dilate((union & ~has_majority).view(np.uint8), disk)
    if len(skeletons) == 1:
        return union, disputed
    bands = cv2.morphologyEx((union & has_majority).view(np.uint8), cv2.MORPH_CLOSE, disk)
    return skeletonize_lines(bands), disputed


def _compute_agreement(
    first: Labels, second: Labels, valid: Mask, tolerance_px: float
) -> dict[str, float]:
    matches = match_junctions(first.junctions, Labels(None, second.junctions, valid), tolerance_px)
    line_f1 = np.nan
    if first.skeleton is not None and second.skeleton is not None:
        precision = compute_fraction_within(first.skeleton & valid, second.skeleton, tolerance_px)
        recall = compute_fraction_within(second.skeleton & valid, first.skeleton, tolerance_px)
        line_f1 = 2 * precision * recall / max(precision + recall, 1e-9)
    return {"junction_f1": matches.f1, "line_f1": line_f1}
