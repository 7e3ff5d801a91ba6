"""Which borders exist in each frame, and which of their points are broken, given all frames.

Each point follows a two-state hidden Markov model: stained or broken. The forward-backward
algorithm passes log odds along the matches between frames, so no point needs an explicit track.
The constants were chosen with tests/benchmarks/break_events.py, on other seeds than it reports.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from tj_skeleton.geometry.arrays import Array, Indices, PointMask, PointValues
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.tracking.border_points import ATTACHMENT_DISTANCE, BorderPoints
from tj_skeleton.tracking.point_matching import build_tree, query_tree
from tj_skeleton.tracking.spool import Spool

_OPENING_PROBABILITY, _CLOSING_PROBABILITY = 0.001, 0.18  # per point and frame
# Log odds and log likelihood ratios of broken to stained:
_INITIAL_LOG_ODDS = -3.0
_GRADE_EVIDENCE_RANGE = (-1.0, 2.0)  # of the frame's own grade
_STAIN_EVIDENCE_RANGE = (-12.0, 8.0)  # of the comparison with the point's earlier stain
_STAIN_EVIDENCE_SLOPE = 12.0  # per unit of the logarithm of that ratio
_VERIFIED_EVIDENCE = 100.0
# In units of `BorderPoints.stain`:
_STAIN_NOISE = 0.1
_THRESHOLD_MARGIN = 0.05  # blur fills a short gap by this much
_MIN_REFERENCE = 0.4
_REFERENCE_WEIGHT = 0.2  # of the latest frame, in the moving average of a point's intact stain
_MIN_LOSS_RELIABILITY = 0.8  # for a missing border that is never traced again
_MIN_SUPPORT = 3  # frames in which a real border is traced; each end of the movie counts as one


@dataclass(frozen=True, eq=False)
class _FilteredFrame:
    """The output of the forward pass, which depends only on this and earlier frames."""

    points: BorderPoints
    evidence: PointValues
    log_odds: PointValues
    reference: PointValues  # the stain of each point while it was intact, at most 1
    support: Array  # (P,) frames so far in which each border was traced
    absence: Array  # (P,) frames since it was last traced
    loss_reliability: Array  # (P,) of the matches around it, in the first of those frames
    was_inserted: Array  # (P,) it first appeared across the interior of a region


@dataclass(frozen=True, eq=False)
class BorderStates:
    """One frame's borders, after comparison with all other frames."""

    points: BorderPoints
    exists: Array  # (P,) bool
    is_broken: PointMask  # also at ungraded points, where other frames imply it

    @property
    def is_corrected(self) -> Array:
        """(P,) bool: carried borders that exist, and traced ones that do not."""
        is_corrected: Array = self.exists != self.points.is_traced
        return is_corrected

    @cached_property
    def attachments(self) -> tuple[Indices, Indices]:
        """The end points of the restored borders, and the point that each one joins, or -1."""
        paths, is_traced = self.points.paths, self.points.is_traced
        ends = paths.end_indices[self.exists & ~is_traced].ravel()
        candidates = np.flatnonzero(paths.repeat_per_point(self.exists & is_traced))
        max_distance_px = 2 * ATTACHMENT_DISTANCE * self.points.diameter_px
        tree = build_tree(paths.points.take(candidates, axis=0))
        nearest = query_tree(tree, paths.points[ends], max_distance_px)[1]
        return ends, take_or_default(candidates, nearest, -1)


def infer_border_states(frames: Iterable[BorderPoints]) -> Iterator[BorderStates]:
    """Yield the states of `frames` in reverse order, from the last frame to the first."""
    filtered, before = Spool[_FilteredFrame](), None
    for points in frames:
        filtered.append(before := _filter_frame(before, points))
    later: BorderPoints | None = None
    for frame in reversed(filtered):
        points, paths = frame.points, frame.points.paths
        # These describe each border's whole life, and are passed back from its last frame.
        # A border that is still missing at the end of the movie has an infinite absence.
        if later is None:
            backward, is_retraced = np.zeros(len(paths.points)), np.zeros(len(paths), bool)
            support = frame.support + points.is_traced
            final_absence = np.where(points.is_traced, 0, np.inf)
        else:
            backward = _dilate_values(later.paths, backward)
            backward = _propagate_backward(take_or_default(backward, later.following, 0))
            successors = np.full(len(paths) + 1, -1)
            successors[later.previous_paths] = np.arange(len(later.paths))
            support = take_or_default(support, successors[:-1], frame.support)
            final_absence = take_or_default(final_absence, successors[:-1], frame.absence)
            is_retraced = take_or_default(is_retraced, successors[:-1], False)
        is_real = support >= _MIN_SUPPORT
        is_false = ~is_real & frame.was_inserted & (final_absence > 0) & ~points.is_verified
        is_lost = (final_absence >= _MIN_SUPPORT) & (frame.loss_reliability > _MIN_LOSS_RELIABILITY)
        is_restored = is_real & (is_retraced | is_lost)
        exists = np.where(points.is_traced, ~is_false, is_restored)
        is_core = (frame.log_odds + backward > 0) & paths.repeat_per_point(exists)
        # A break extends to where its stain has half recovered, or as far as the frame found it.
        is_dim = (points.stain < frame.reference / 2) & ~paths.repeat_per_point(points.is_verified)
        is_dim |= is_core | (points.break_lengths > 0)
        runs = np.cumsum(~is_dim) + paths.path_indices
        yield BorderStates(points, exists, is_dim & (np.bincount(runs, is_core) > 0)[runs])
        later, backward = points, backward + frame.evidence
        is_retraced = is_retraced | points.is_traced


def take_or_default(values: Array, indices: Indices, default: Array | float) -> Array:
    """Return `values[indices]`, with `default` where the index is -1."""
    return np.where(indices >= 0, np.append(values, values.dtype.type(0))[indices], default)


def _filter_frame(before: _FilteredFrame | None, points: BorderPoints) -> _FilteredFrame:
    paths, stain = points.paths, points.stain.clip(0)
    loss_reliability = points.reliability[(paths.first_indices + paths.last_indices) // 2]
    if before:
        previous, previous_paths = points.previous, points.previous_paths
        reference = take_or_default(before.reference, previous, stain.clip(0, 1))
        log_odds = _dilate_values(before.points.paths, before.log_odds)
        prior = _propagate_forward(take_or_default(log_odds, previous, -np.inf))
        support = take_or_default(before.support, previous_paths, 0)
        absence = take_or_default(before.absence, previous_paths, 0)
        lost_paths = np.where(absence > 0, previous_paths, -1)
        loss_reliability = take_or_default(before.loss_reliability, lost_paths, loss_reliability)
        was_inserted = take_or_default(before.was_inserted, previous_paths, points.is_inserted)
    else:  # a break has no earlier stain, so it is compared with the nearby borders
        reference = np.where(points.break_lengths > 0, 1, stain.clip(0, 1))
        prior = np.full(len(stain), _INITIAL_LOG_ODDS)
        support, absence, was_inserted = (
            np.ones(len(paths)),
            np.zeros(len(paths)),
            points.is_inserted,
        )
    evidence = _compare_stain(stain, reference.clip(_MIN_REFERENCE), points.break_threshold)
    # A slow loss lowers the reference, so only the nearby borders can refute the frame's own break.
    refutation = _compare_stain(stain, 1.0, points.break_threshold).clip(max=0)
    evidence = np.where(points.break_lengths > 0, np.maximum(evidence, refutation), evidence)
    evidence = np.minimum(evidence, evidence * points.reliability)
    evidence += logit(points.unstained).clip(*_GRADE_EVIDENCE_RANGE)
    verdicts = np.where(points.break_lengths > 0, _VERIFIED_EVIDENCE, -_VERIFIED_EVIDENCE)
    evidence = np.where(paths.repeat_per_point(points.is_verified), verdicts, evidence)
    evidence *= points.is_graded
    weights = _REFERENCE_WEIGHT * expit(-evidence) * points.is_graded
    return _FilteredFrame(
        points=points,
        evidence=evidence,
        log_odds=prior + evidence,
        reference=reference + weights * (stain.clip(0, 1) - reference),
        support=support + points.is_traced,
        absence=(absence + 1) * ~points.is_traced,
        loss_reliability=loss_reliability,
        was_inserted=was_inserted,
    )


def _compare_stain(
    stain: PointValues, intact: PointValues | float, threshold: float
) -> PointValues:
    """Return the evidence for a break. An `intact` stain varies in proportion, apart from noise."""
    ratios = ((threshold + _THRESHOLD_MARGIN) * intact + _STAIN_NOISE) / (stain + _STAIN_NOISE)
    evidence: PointValues = (_STAIN_EVIDENCE_SLOPE * np.log(ratios)).clip(*_STAIN_EVIDENCE_RANGE)
    return evidence


def _dilate_values(paths: Paths, values: PointValues) -> PointValues:
    """Return the maximum over each point and its neighbours, since a match may be off by one."""
    before, after = np.roll(values, 1), np.roll(values, -1)
    before[paths.first_indices] = after[paths.last_indices] = -np.inf
    dilated: PointValues = np.maximum(values, np.maximum(before, after))
    return dilated


def _propagate_forward(log_odds: PointValues) -> PointValues:
    """Return the log odds of a break one frame later."""
    transitions = (_OPENING_PROBABILITY, 1 - _CLOSING_PROBABILITY)
    propagated: PointValues = logit(np.interp(expit(log_odds), (0, 1), transitions))
    return propagated


def _propagate_backward(evidence: PointValues) -> PointValues:
    """Return the log likelihood ratio of a break, given that of the next frame's point."""
    broken = expit(evidence)
    if_broken, if_stained = (
        broken * transition + (1 - broken) * (1 - transition)
        for transition in (1 - _CLOSING_PROBABILITY, _OPENING_PROBABILITY)
    )
    propagated: PointValues = np.log(if_broken / if_stained)
    return propagated
