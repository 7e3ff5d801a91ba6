"""The loss and the cells that have not been reviewed, in order of increasing confidence."""

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Points,
    compute_norms,
    divide_or_nan,
    rescale_points,
    sample_nearest,
)
from tj_skeleton.geometry.labels import sum_by_label
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.inference.prediction import Prediction
from tj_skeleton.result import InMemoryResult
from tj_skeleton.tracing.edits import Edits

GAP_KINDS = ("break", "gap")
LOST_AREA_KINDS = ("lesion", "acellular", "unstained")
# The ROI kinds of a limited review, by the step that starts it. Any other review covers all loss.
SCOPES = {"lesions": ("lesion",), "cells": ("cell",)}
_MATCH_DISTANCE = 0.05  # cell diameters; an earlier verdict this near a gap applies to it


@dataclass(frozen=True, order=True)
class Finding:
    confidence: float  # the probability that it is real
    y: float  # of a point on it
    x: float
    kind: str  # its ROI kind
    box: tuple[float, ...]  # top, left, bottom, right
    scope: str = field(default="", compare=False)  # the review's key in `SCOPES`, if it has one


@dataclass(frozen=True, eq=False)
class Review:
    result: InMemoryResult
    prediction: Prediction
    _findings: dict[str, dict[int, Finding]] = field(default_factory=dict)  # by kind and ROI number

    def list_unreviewed(self, edits: Edits, scope: str) -> list[Finding]:
        """Return the findings that `edits`, which may be newer than the result, do not decide."""
        replayed = {
            str(e.to_json()) for e in (self.result.edits.items if self.result.edits else ())
        }
        # A replayed rejection or exclusion decides nothing: what it has left still counts.
        items = (
            e
            for e in edits.items
            if e.kind.startswith(("accept", "add")) or str(e.to_json()) not in replayed
        )
        edits = Edits(edits.shape, tuple(items))
        findings, decided = [], self._find_decided_rois(edits)
        for kind in SCOPES.get(scope, (*GAP_KINDS, *LOST_AREA_KINDS)):
            if kind not in self._findings:
                self._findings[kind] = self._create_findings(kind)
            findings += [f for n, f in self._findings[kind].items() if (kind, n) not in decided]
        shape = self.result.grading.loss.grid.shape
        if findings and (excluded := edits.compute_excluded_mask(shape)) is not None:
            points = rescale_points(np.array([(f.y, f.x) for f in findings]), edits.shape, shape)
            findings = [findings[i] for i in np.flatnonzero(~sample_nearest(excluded, points))]
        return sorted(findings, key=lambda f: (f.confidence, f.y, f.x, f.kind))

    def _find_decided_rois(self, edits: Edits) -> set[tuple[str, int]]:
        """Return the kind and number of each ROI that an edit accepts, or has yet to remove."""
        result, paths, decided = self.result, self._gap_paths, set()
        radius_px = max(2, _MATCH_DISTANCE * (result.cell_diameter_px or 0))
        for edit in edits.items:
            shape = edit.drawn_shape
            if edit.kind in ("accept-break", "reject-break", "add-break"):
                for point in Paths.from_lines(shape.lines).midpoints:
                    candidates = np.flatnonzero(np.abs(paths.points[:, 0] - point[0]) < radius_px)
                    distances = compute_norms(paths.points[candidates] - point)
                    if distances.min(initial=radius_px) < radius_px:
                        number = int(paths.path_indices[candidates[distances.argmin()]]) + 1
                        gap_number = number - len(result.break_paths)
                        decided.add(("gap", gap_number) if gap_number > 0 else ("break", number))
            elif edit.kind.endswith("-cell"):
                decided.add(("cell", int(sample_nearest(result.labels, shape.points)[0])))
            elif edit.kind in ("accept-lesion", "reject-unstained"):
                kinds = LOST_AREA_KINDS if edit.kind == "accept-lesion" else ("unstained",)
                decided |= {(k, get_region_number(result, k, shape.points[0])) for k in kinds}
        return decided

    @cached_property
    def _gap_paths(self) -> Paths:
        """The breaks, followed by the short gaps."""
        return Paths.from_parts(list(map(self.result.get_shapes, GAP_KINDS))).resample_points(0.5)

    def _create_findings(self, kind: str) -> dict[int, Finding]:
        result, shapes = self.result, self.result.get_shapes(kind)
        if not len(shapes):
            return {}
        points = shapes.midpoints if kind in GAP_KINDS else self._find_innermost_points(kind)
        boxes = shapes.bounding_boxes.reshape(-1, 4).tolist()
        rows = zip(self._compute_confidences(kind).tolist(), points.tolist(), boxes, strict=True)
        is_in_lesion = set()
        if kind == "acellular":  # these are reviewed as lesions
            is_in_lesion = set(result.region_labels[kind][self._cell_free_lesion_mask].tolist())
        return {
            number: Finding(confidence, y, x, kind, tuple(box))
            for number, (confidence, (y, x), box) in enumerate(rows, 1)
            if number not in is_in_lesion
        }

    @property
    def _cell_free_lesion_mask(self) -> Array:
        lesions = self.result.measures.lesions
        mask: Array = np.append(0, lesions.table["cell_free"]).astype(bool)[lesions.labels]
        return mask

    def _compute_confidences(self, kind: str) -> Array:
        """Cells and breaks have a calibrated column. The other kinds have the network's means."""
        result = self.result
        tables, grades, loss = result.measures.tables, result.grading.grades, result.grading.loss
        if kind in ("cell", "break"):
            return tables[f"{kind}s"]["confidence"]
        if kind == "gap":
            is_lost = grades.select_short_gaps(result.graph)
            runs = Paths(result.graph.paths.points[is_lost], result.gap_paths.counts - 2)
            means: Array = runs.sum_per_path(grades.unstained[is_lost]) / runs.counts
            return means
        labels = result.region_labels[kind]
        tissue = loss.grid.compute_means(self.prediction.maps.tissue)
        areas, tissue_areas, lost, expected = (
            sum_by_label(labels, values)[1:]
            for values in (None, tissue, loss.lost_px, loss.expected_px)
        )
        is_cell_free = tables["lesions"]["cell_free"] if kind == "lesion" else kind == "acellular"
        return np.where(is_cell_free, 1 - tissue_areas / areas, divide_or_nan(lost, expected))

    def _find_innermost_points(self, kind: str) -> Points:
        """Return a point inside each area. The centroid of a concave one may be outside it."""
        if kind == "cell":
            import shapely

            outlines = self.result.graph.outlines
            rings = shapely.linearrings(outlines.points, indices=outlines.path_indices)
            return shapely.get_coordinates(shapely.point_on_surface(shapely.polygons(rings)))
        labels = self.result.region_labels[kind]
        distances = cv2.distanceTransform(np.pad(labels > 0, 1).view(np.uint8), cv2.DIST_L2, 3)
        rows, columns = np.nonzero(labels)
        order = np.lexsort((distances[rows + 1, columns + 1], labels[rows, columns]))
        innermost = order[np.cumsum(sum_by_label(labels)[1:]).astype(int) - 1]
        points = np.column_stack([rows, columns])[innermost]
        return rescale_points(points, labels.shape, self.result.shape)


def select_finding(findings: list[Finding], current: Finding | None, step: str) -> Finding | None:
    """Return the one of the sorted `findings` to show after the review `step`, wrapping around.

    `current` need not be in the list. After a verdict it stays if it is: the verdict was then on
    an earlier finding, because the key was pressed again before the display had changed.
    """
    if step == "end" or not findings:
        return None
    if current is None:
        return findings[-1 if step == "previous" else 0]
    if step == "previous":
        return max((finding for finding in findings if finding < current), default=findings[-1])
    if step in ("accept", "reject") and current in findings:
        return current
    return min((finding for finding in findings if finding > current), default=findings[0])


def get_region_number(result: InMemoryResult, kind: str, point: Array) -> int:
    """Return the number of the ROI of `kind`, in `LOST_AREA_KINDS`, at the (y, x) `point`, or 0."""
    labels = result.region_labels[kind]
    return int(sample_nearest(labels, rescale_points(point[None], result.shape, labels.shape))[0])
