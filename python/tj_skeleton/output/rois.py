"""Encoding a result as ImageJ ROIs.

ImageJ's integer coordinates are pixel centres for lines and points, as in this package, but pixel
corners for areas. Area outlines are therefore shifted by 0.5 px.
"""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from roifile import ROI_TYPE

from tj_skeleton.measures.columns import find_measure, require_column
from tj_skeleton.measures.regions import REGION_KINDS
from tj_skeleton.output.palette import COLOURS, FILL_OPACITY, map_to_viridis
from tj_skeleton.output.roi_format import NamedRoi, encode_rois
from tj_skeleton.result import BaseResult, InMemoryResult

AREA_KINDS = (*REGION_KINDS, "lesion", "cell", "nucleus")
_LINE_WIDTHS_PX = {"gap": 2, "break": 2, "lesion": 2, "zone": 2}  # the others are hairlines
# ROI counts above which ImageJ's ROI Manager, and an overlay, are too slow to use.
_MAX_ROI_SET_SIZE, MAX_OVERLAY_SIZE = 50_000, 300_000
_REVIEW_KINDS = ("zone", "lesion", "break", *REGION_KINDS, "gap")
_LINE_KINDS = (*_REVIEW_KINDS, "ungraded", "inferred", "edge")


def encode_result_rois(
    result: InMemoryResult, kinds: Collection[str] = tuple(COLOURS), *, colour_by: str | None = None
) -> list[NamedRoi]:
    """Encode the ROIs of `kinds` in drawing order, named as in the tables' `roi` column.

    `colour_by` is a measure such as `cells.area_px2`. It colours its cells or edges, which are
    included even if they are not in `kinds`.
    """
    colours: dict[str, Any] = {kind: COLOURS[kind] for kind in kinds}
    if colour_by:
        table, column = find_measure(colour_by)
        require_column(getattr(result, table), column)
        values = getattr(result, table)[column].to_numpy(float, na_value=np.nan)
        colours[table.removesuffix("s")] = map_to_viridis(values)
        if table == "cells":
            colours.pop("edge", None)  # edges would hide the cells' outlines
    return [
        roi
        for kind in COLOURS
        if kind in colours
        for roi in encode_roi_kind(result, kind, colours[kind])
    ]


def encode_roi_kind(result: BaseResult, kind: str, colour: Any = None) -> list[NamedRoi]:
    """Encode the ROIs of one `kind`. `colour` is RGB, (3,) or (N, 3), and defaults to the palette's."""
    shapes = result.get_shapes(kind)
    roi_type = ROI_TYPE.POINT if kind == "junction" else ROI_TYPE.POLYLINE
    if kind in AREA_KINDS:
        roi_type, shapes = ROI_TYPE.POLYGON, shapes.with_points(shapes.points + 0.5)
    colour = COLOURS[kind] if colour is None else colour
    if kind in REGION_KINDS:
        colours = np.tile(colour, (len(shapes), 1))
        return encode_rois(kind, roi_type, shapes, colours, opacity=round(255 * FILL_OPACITY))
    return encode_rois(kind, roi_type, shapes, colour, width_px=_LINE_WIDTHS_PX.get(kind, 0))


def choose_stored_roi_kinds(result: BaseResult) -> tuple[list[str], list[str]]:
    """Return the ROI kinds for `rois.zip` and for `overlay.tif`, each in drawing order.

    Both files have all kinds unless that exceeds `_MAX_ROI_SET_SIZE` ROIs.
    """
    if len(_select_kinds(result, COLOURS, _MAX_ROI_SET_SIZE)) == len(COLOURS):
        return list(COLOURS), list(COLOURS)
    return _select_kinds(result, _REVIEW_KINDS, _MAX_ROI_SET_SIZE), _select_kinds(
        result, _LINE_KINDS, MAX_OVERLAY_SIZE
    )


def _select_kinds(result: BaseResult, kinds: Iterable[str], capacity: int) -> list[str]:
    """Return the longest prefix of `kinds` with at most `capacity` ROIs, in drawing order."""
    selected = []
    for kind in kinds:
        if (capacity := capacity - result.count_shapes(kind)) < 0:
            break
        selected.append(kind)
    return [kind for kind in COLOURS if kind in selected]
