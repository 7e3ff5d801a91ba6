"""Rasterisation of cell outlines to a label image."""

from collections.abc import Sequence

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Image, LabelImage, Shape
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.geometry.raster import draw_lines
from tj_skeleton.geometry.shapes import DrawnShape

_DUPLICATE_IOU = 0.6  # intersection over union
_LINE_TOLERANCE_PX = 2


def is_covered_by_lines(cells: Sequence[DrawnShape], line_image: Image) -> bool:
    """Return whether `line_image` (uint8) already follows every outline, as in an exported ROI set."""
    outlines = draw_lines(
        Paths.from_lines([line for cell in cells for line in cell.lines]), line_image.shape
    )
    return not (outlines > cv2.dilate(line_image, np.ones((2 * _LINE_TOLERANCE_PX + 1,) * 2))).any()


def rasterize_cells(
    cells: Sequence[DrawnShape], shape: Shape
) -> tuple[LabelImage, list[DrawnShape]]:
    """Return a label image of `cells`, and the outlines that a later one duplicates.

    Pixels where neighbouring outlines overlap are 0.
    """
    labels, is_overlap = np.zeros(shape, np.int32), np.zeros(shape, bool)
    areas, duplicates = [0], []
    for cell in reversed(cells):
        low = np.floor(cell.points.min(axis=0)).clip(0, shape).astype(int)
        high = np.ceil(cell.points.max(axis=0) + 1).clip(low, shape).astype(int)
        box = np.s_[low[0] : high[0], low[1] : high[1]]
        mask = DrawnShape("", "area", [ring - low for ring in cell.rings]).to_mask(
            labels[box].shape
        )
        area = int(mask.sum())
        other_ids, overlaps = np.unique(labels[box][mask & (labels[box] > 0)], return_counts=True)
        other_areas = np.array([areas[other] for other in other_ids])
        if (overlaps > _DUPLICATE_IOU * (area + other_areas - overlaps)).any():
            duplicates.append(cell)
            continue
        # A cell that is drawn within another keeps all of its area.
        inner_ids, outer_ids = (other_ids[overlaps > 0.9 * size] for size in (other_areas, area))
        mask &= ~np.isin(labels[box], inner_ids)
        is_free = mask & np.isin(labels[box], [0, *outer_ids])
        is_overlap[box] |= mask & ~is_free
        labels[box][is_free] = len(areas)
        areas.append(area)
    labels[is_overlap] = 0
    return labels, duplicates
