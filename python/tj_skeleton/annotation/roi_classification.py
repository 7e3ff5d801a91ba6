"""Classification of one annotator's ROIs by role, and the labels that they form."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from tj_skeleton.annotation.cell_outlines import is_covered_by_lines, rasterize_cells
from tj_skeleton.errors import InputError
from tj_skeleton.evaluation.labels import Labels
from tj_skeleton.geometry.arrays import (
    Image,
    LabelImage,
    Mask,
    Shape,
    is_inside_image,
    make_disk,
    sample_nearest,
)
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.geometry.raster import draw_lines, skeletonize_lines
from tj_skeleton.geometry.shapes import DrawnShape
from tj_skeleton.geometry.tessellation import tessellate_cells

AREA_ROLES = ("junctions", "cells")
IGNORED_ROLE = "passed over"
_AREA_ROLES_BY_NAME = {
    "valid": "valid area", "exclude": "excluded area", "excluded": "excluded area", "ignore": "excluded area",
    "junction": "junctions", "junctions": "junctions", "cell": "cells", "cells": "cells",
}  # fmt: skip
_UNGRADED_ROI_NAME = re.compile(r"ungraded-\d+")
_MIN_CELL_WIDTH_PX = 12  # narrower cells cannot be traced
_BORDER_TOLERANCE_PX = 3
# Distances between the centroids of neighbouring areas, divided by their mean diameter.
_MAX_CELL_SPACING = 1.5
_MIN_JUNCTION_SPACING = 1.8


@dataclass(frozen=True)
class ClassifiedRoi:
    roi: DrawnShape
    role: str
    reason: str


@dataclass(frozen=True, eq=False)
class Annotation:
    classified_rois: list[ClassifiedRoi]
    labels: Labels


def build_annotation(
    rois: Sequence[DrawnShape], shape: Shape, *, areas: str | None = None
) -> Annotation:
    """Classify each of `rois`, and rasterise them to labels for an image of (H, W) `shape`.

    `areas` is the role of the areas whose name gives none, one of `AREA_ROLES`. By default it is
    inferred from their size and spacing, and `InputError` is raised if that is ambiguous.
    """
    if areas not in (None, *AREA_ROLES):
        raise InputError(f"--areas is {areas!r}. Give {' or '.join(AREA_ROLES)}.")
    classified = [ClassifiedRoi(roi, *_classify_roi(roi)) for roi in rois]
    _require_inside_image([item.roi for item in classified if item.role != IGNORED_ROLE], shape)
    if unnamed := [item.roi for item in classified if not item.role]:
        role, reason = (areas, "as asked") if areas else _classify_unnamed_areas(unnamed, shape)
        classified = [
            item if item.role else ClassifiedRoi(item.roi, role, reason) for item in classified
        ]
    cell_labels, duplicates = rasterize_cells(
        [item.roi for item in classified if item.role == "cells"], shape
    )
    classified = [
        ClassifiedRoi(item.roi, IGNORED_ROLE, "a later outline repeats it")
        if item.roi in duplicates
        else item
        for item in classified
    ]
    return Annotation(classified, _build_labels(classified, cell_labels))


def _classify_roi(roi: DrawnShape) -> tuple[str, str]:
    """Return the role of `roi` and the reason. Both are empty for an area whose name gives no role."""
    if roi.form in ("annotation", "angle") or not roi.rings:
        return IGNORED_ROLE, "text, arrows and angles mark no structure"
    if _UNGRADED_ROI_NAME.fullmatch(roi.name):
        return IGNORED_ROLE, "a grade of a border, not a border"
    prefix = re.split(r"[^a-z]", roi.name.lower().strip())[0]
    if prefix in ("break", "breaks"):
        return "breaks", f"named {prefix}"
    if roi.form != "area":
        return ("junctions", "points") if roi.form == "points" else ("borders", "a line")
    return (
        (_AREA_ROLES_BY_NAME[prefix], f"an area named {prefix}")
        if prefix in _AREA_ROLES_BY_NAME
        else ("", "")
    )


def _require_inside_image(rois: Sequence[DrawnShape], shape: Shape) -> None:
    def is_in_image(roi: DrawnShape) -> bool:
        return bool(is_inside_image(roi.points, shape).any() or roi.to_mask(shape).any())

    if outside := [roi.name for roi in rois if not is_in_image(roi)]:
        names = ", ".join(outside[:10]) + (
            f" and {len(outside) - 10} more" if len(outside) > 10 else ""
        )
        raise InputError(
            f"These ROIs lie wholly outside the {shape[1]} x {shape[0]} px image: {names}. "
            "Check that they were drawn on it."
        )


def _classify_unnamed_areas(rois: Sequence[DrawnShape], shape: Shape) -> tuple[str, str]:
    """Return a role and the reason. Cells are adjacent to their neighbours; junction marks are not."""
    from scipy.spatial import KDTree

    widths, centres = (
        np.array([roi.equivalent_diameter_px for roi in rois]),
        np.array([roi.centroid for roi in rois]),
    )
    median_width = float(np.median(widths))
    spacing = np.nan  # distance to the nearest area, divided by the pair's mean width
    if len(rois) >= 3:
        # The nearest area that is not a duplicate of this one.
        distances, neighbour_ids = map(np.array, KDTree(centres).query(centres, min(len(rois), 6)))
        selection = np.arange(len(rois)), (distances > 0.25 * widths[:, None]).argmax(axis=1)
        distance, nearest = distances[selection], neighbour_ids[selection]
        spacing = float(np.median(2 * distance / (widths + widths[nearest] + 1e-9)))
    if median_width >= _MIN_CELL_WIDTH_PX and spacing < _MAX_CELL_SPACING:
        return "cells", f"areas about {median_width:.0f} px wide that lie side by side"
    is_small = median_width < _MIN_CELL_WIDTH_PX or (
        spacing > _MIN_JUNCTION_SPACING and median_width < max(shape) / 25
    )
    if is_small and widths.max() < max(5 * median_width, _MIN_CELL_WIDTH_PX):
        return "junctions", f"small, separate areas about {median_width:.0f} px wide"
    raise InputError(
        f"{len(rois)} area(s) {widths.min():.0f}-{widths.max():.0f} px wide, such as "
        f"{rois[int(widths.argmax())].name}, could be "
        "junctions, cells or regions. Add --areas junctions or --areas cells, or name a region "
        "'valid' or 'exclude'."
    )


def _build_labels(classified: Sequence[ClassifiedRoi], cell_labels: LabelImage) -> Labels:
    """Combine the ROIs into labels. `cell_labels` is the label image of those with the role `cells`."""
    shape = cell_labels.shape

    def select_rois(role: str) -> list[DrawnShape]:
        return [item.roi for item in classified if item.role == role]

    def rasterize_rois(rois: Sequence[DrawnShape]) -> Mask:
        mask = np.zeros(shape, bool)
        for roi in rois:
            roi.add_to_image(mask)
        return mask

    junctions, borders, cells = (
        select_rois("junctions"),
        select_rois("borders"),
        select_rois("cells"),
    )
    breaks = select_rois("breaks")
    if not (junctions or borders or cells or breaks):
        reasons = sorted(
            {
                ignored.reason
                if ignored.role == IGNORED_ROLE
                else f"{ignored.reason} labels nothing by itself"
                for ignored in classified
            }
        )
        raise InputError(
            f"Every ROI was passed over: {'; '.join(reasons)}. Add points, lines, cell outlines or breaks."
        )
    points = (
        np.concatenate(
            [roi.points if roi.form == "points" else roi.centroid[None] for roi in junctions]
        )
        if junctions
        else None
    )
    valid = (
        rasterize_rois(select_rois("valid area"))
        if select_rois("valid area")
        else np.ones(shape, bool)
    )
    skeleton = None
    if borders or cells:
        lines = draw_lines(Paths.from_lines([line for roi in borders for line in roi.lines]), shape)
        tessellation = (
            None
            if not cells or (borders and is_covered_by_lines(cells, lines))
            else tessellate_cells(cell_labels)
        )
        lines |= tessellation.borders if tessellation else 0
        skeleton = skeletonize_lines(
            lines | _draw_missing_break_lines(breaks, lines) if borders else lines
        )
        if tessellation and not borders and not select_rois("valid area"):
            valid = tessellation.compute_valid_mask(skeleton)
    valid &= ~rasterize_rois(select_rois("excluded area"))
    return Labels(skeleton, points, valid, rasterize_rois(breaks) if breaks else None)


def _draw_missing_break_lines(breaks: Sequence[DrawnShape], lines: Image) -> Image:
    """Draw the line `breaks` that are not on `lines`: a border may be drawn only up to its break."""
    dilated = cv2.dilate(lines, make_disk(_BORDER_TOLERANCE_PX))
    paths = [line for roi in breaks if roi.form == "line" for line in roi.lines]
    midpoints = [(line[(len(line) - 1) // 2] + line[len(line) // 2]) / 2 for line in paths]
    is_drawn = sample_nearest(dilated, np.reshape(midpoints, (-1, 2)))
    return draw_lines(Paths.from_lines(list(itertools.compress(paths, is_drawn == 0))), lines.shape)
