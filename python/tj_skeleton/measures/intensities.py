"""The mean intensity of each measured channel over each cell, and over its nuclei.

Both depend only on the cell's own pixels, and so not on the division of the image into blocks.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, Image, Indices, divide_or_nan
from tj_skeleton.geometry.raster import draw_skeleton, fill_outlines
from tj_skeleton.grading.grading import Grading
from tj_skeleton.measures.columns import format_channel_prefix
from tj_skeleton.measures.tables import Table
from tj_skeleton.preprocessing.stack import SecondaryChannel

_SMOOTHING_SIGMA = 0.03  # cell diameters: half the radius of the smallest detectable nucleus


def measure_cell_intensities(
    grading: Grading,
    cells: Table,
    channels: Sequence[SecondaryChannel],
    nuclear_image: Image | None,
) -> Table:
    """Return the columns `chN_cell_intensity` and `chN_nuclear_intensity` of `channels`.

    A cell's pixels are those of its label in `cells.tif`, except any without data. The mean of no
    pixels is NaN. `cells` must have `nucleus_count` if `nuclear_image` is given.
    """
    if not channels:
        return {}
    graph, cell_count = grading.graph, len(cells["id"])
    labels = fill_outlines(graph.outlines, graph.shape)
    is_in_cell = (labels > 0) & ~draw_skeleton(graph.paths, graph.shape)
    cell_indices = labels[is_in_cell].astype(np.intp) - 1
    is_nuclear = np.zeros(len(cell_indices), bool)
    if nuclear_image is not None:
        smoothed = cv2.GaussianBlur(nuclear_image, (0, 0), _SMOOTHING_SIGMA * grading.diameter_px)
        is_nuclear = _threshold_per_cell(smoothed[is_in_cell], cell_indices, cell_count)
        is_nuclear &= (cells["nucleus_count"] > 0)[cell_indices]
    table = {}
    for channel in channels:
        prefix, values = format_channel_prefix(channel.number), channel.image[is_in_cell]
        has_data = np.ones(len(values), bool)
        if channel.missing_mask is not None:
            has_data = ~channel.missing_mask[is_in_cell]
        for region, is_selected in (("cell", has_data), ("nuclear", has_data & is_nuclear)):
            table[f"{prefix}{region}_intensity"] = divide_or_nan(
                np.bincount(cell_indices, values * is_selected, cell_count),
                np.bincount(cell_indices, is_selected, cell_count),
            )
    return table


def _threshold_per_cell(values: Array, cell_indices: Indices, cell_count: int) -> Array:
    """Return which `values` exceed the midpoint of their cell's minimum and maximum."""
    minima, maxima = (np.full(cell_count, start, values.dtype) for start in (np.inf, -np.inf))
    np.minimum.at(minima, cell_indices, values)
    np.maximum.at(maxima, cell_indices, values)
    is_above: Array = 2 * values > minima[cell_indices] + maxima[cell_indices]
    return is_above
