"""Detection of lesions: connected cell-free areas, and connected areas of unstained tissue."""

from dataclasses import dataclass

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, LabelImage, divide_or_nan, rescale_points
from tj_skeleton.geometry.labels import get_boundary_labels, remap_labels
from tj_skeleton.grading.border_loss import BorderLoss
from tj_skeleton.measures.tables import Table, make_position_table

_MIN_UNSTAINED_FRACTION = 0.8  # of the expected border length, after smoothing
_SMOOTHING_SIGMA = 0.4  # cell diameters, so that the kernel always includes a border
_MIN_AREAS = (0.5, 1.0)  # typical cell areas, for a cell-free and an unstained lesion


@dataclass(frozen=True, eq=False)
class Lesions:
    labels: LabelImage  # the lesion id of each square of the loss grid, or 0
    table: Table


def find_lesions(loss: BorderLoss) -> Lesions:
    """Label and measure the lesions. The cell-free ones are numbered first."""
    grid = loss.grid
    cell_free = loss.cell_free_px2 > grid.square_px2 / 2
    lost, expected = (
        grid.smooth_values(lengths, _SMOOTHING_SIGMA)
        for lengths in (loss.lost_px, loss.expected_px)
    )
    unstained = lost > _MIN_UNSTAINED_FRACTION * expected
    unstained &= loss.tissue_px2 > grid.square_px2 / 2
    typical_cell_area = np.pi / 4 * grid.cell_width**2  # in grid squares
    labels = np.zeros(grid.shape, np.int32)
    counts: list[int] = []
    for mask, min_area in zip((cell_free, unstained), _MIN_AREAS, strict=True):
        _, components, stats, _ = cv2.connectedComponentsWithStats(
            mask.view(np.uint8), connectivity=4
        )
        is_kept = stats[:, cv2.CC_STAT_AREA] > min_area * typical_cell_area
        is_kept[0] = False
        labels[mask] += remap_labels(components[mask], (sum(counts) + np.cumsum(is_kept)) * is_kept)
        counts.append(int(is_kept.sum()))

    squares = np.nonzero(labels)
    lesion_indices, lesion_count = labels[squares] - 1, sum(counts)

    def sum_per_lesion(values: Array | None) -> Array:
        return np.bincount(lesion_indices, values, lesion_count)

    areas, is_cell_free = sum_per_lesion(None), np.repeat([1, 0], counts)
    centroids = np.column_stack([sum_per_lesion(axis) / areas for axis in squares])
    tissue_loss = divide_or_nan(
        sum_per_lesion(loss.lost_px[squares]), sum_per_lesion(loss.expected_px[squares])
    )
    table = make_position_table(rescale_points(centroids, grid.shape, grid.image_shape))
    table |= {
        "cell_free": is_cell_free,
        "area": areas * grid.square_px2,
        "cell_equivalents": divide_or_nan(areas, typical_cell_area),
        "border_loss": np.where(is_cell_free, 1, tissue_loss),
        "touches_frame": np.isin(table["id"], get_boundary_labels(labels)).astype(int),
    }
    return Lesions(labels, table)
