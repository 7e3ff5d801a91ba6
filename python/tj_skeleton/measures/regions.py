"""The connected regions of the loss grid that are drawn as filled areas."""

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import LabelImage, Mask, make_disk
from tj_skeleton.geometry.labels import remap_labels, sum_by_label
from tj_skeleton.grading.border_loss import BorderLoss
from tj_skeleton.measures.areas import AreaMaps

REGION_KINDS = ("background", "unseen", "acellular", "unstained")
# In real tears, islands of false cells had a loss of 0.6 to 0.9, and real tissue had under 0.2.
_MIN_FALSE_ISLAND_LOSS = 0.5
_MAX_DEBRIS_AREA = 1  # squared cell diameters


def label_regions(areas: AreaMaps, kind: str) -> LabelImage:
    """Return consecutive 4-connected labels on the grid, for one of `REGION_KINDS`.

    Every square with cell-free area is "acellular", and every one with untraced lost border is
    "unstained". With the gaps of the traced borders, they therefore show all of `border_loss`.
    """
    if kind == "unstained":
        return _label_unstained_regions(areas.loss)
    if kind == "unseen":
        return _label_components(areas.ungraded_mask)
    plane = areas.loss.cell_free_px2 if kind == "acellular" else areas.background_px2
    return _label_components(np.zeros(areas.loss.grid.shape, bool) if plane is None else plane > 0)


def _label_components(mask: Mask) -> LabelImage:
    labels: LabelImage = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)[1]
    return labels


def _label_unstained_regions(loss: BorderLoss) -> LabelImage:
    """Label each tissue region between the traced borders that contains untraced lost border."""
    is_lost = loss.untraced_lost_px > 0
    labels = _label_components((loss.tissue_px2 > 0) & (loss.traced_px == 0))
    has_loss = sum_by_label(labels, is_lost) > 0
    has_loss[0] = False
    labels = remap_labels(labels, np.cumsum(has_loss) * has_loss)
    # A square on a traced border joins an adjacent region. Two steps reach the corners.
    for _ in range(2):
        adjacent = cv2.dilate(labels.astype(np.float32), make_disk(1))
        np.copyto(labels, adjacent, "unsafe", is_lost & (labels == 0))
    remaining = _label_components(is_lost & (labels == 0))
    return np.where(remaining > 0, remaining + labels.max(), labels)


def add_false_islands(tear: Mask, loss: BorderLoss) -> Mask:
    """Return the cell-free region `tear` of the grid, with the false cells that it surrounds.

    Those are the adjacent islands of tissue that are smaller than `tear`, and are either mostly
    unstained or no larger than a cell. The image boundary may cut an island.
    """
    islands = _label_components(loss.tissue_px2 + loss.ungraded_px2 >= loss.grid.square_px2 / 2)
    areas, lost, expected, contact = (
        sum_by_label(islands, values)
        for values in (
            None,
            loss.lost_px,
            loss.expected_px,
            cv2.dilate(tear.view(np.uint8), make_disk(1)),
        )
    )
    is_false = lost > _MIN_FALSE_ISLAND_LOSS * expected
    is_false |= areas < _MAX_DEBRIS_AREA * loss.grid.cell_width**2
    is_false &= (contact > 0) & (areas < tear.sum())
    is_false[0] = False
    mask: Mask = tear | is_false[islands]
    return mask
