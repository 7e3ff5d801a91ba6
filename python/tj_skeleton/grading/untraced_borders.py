"""The border that the U-Net expects inside each region, away from the traced edges."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    LabelImage,
    ProbabilityMap,
    rescale_points,
    resize_labels,
    resize_mask,
)
from tj_skeleton.geometry.graph import CELL_FREE_LABEL
from tj_skeleton.geometry.labels import sum_by_label
from tj_skeleton.geometry.raster import draw_lines
from tj_skeleton.grading.grid import Grid
from tj_skeleton.inference.maps import DamageMaps, compute_unstained_probability
from tj_skeleton.inference.prediction import Prediction
from tj_skeleton.tracing.trace import Tracing

# Dilating a traced border by this kernel covers its density.
_BORDER_KERNEL = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))
_BORDER_MAP_WIDTH_PX = 3
_LENGTH_PER_AREA = 2.1  # of a mosaic of regular hexagons, whose diameter is 1
_MIN_MISSING_LENGTH = 0.3  # cell diameters


def compute_lost_density(damage: DamageMaps, break_threshold: float) -> ProbabilityMap:
    """Return the part of `damage.density` whose stain is under `break_threshold`."""
    probabilities = compute_unstained_probability(np.arange(256) / 255, break_threshold)
    unstained = cv2.LUT(damage.stain, (255 * probabilities).round().astype(np.uint8))
    return cv2.multiply(damage.density, unstained, scale=1 / 255)


class RegionSums(NamedTuple):
    """One value per region label."""

    area_px2: Array
    untraced_px: Array  # from the U-Net's border density
    lost_px: Array  # the unstained part of that
    border_px: Array  # from its border probability
    # What a region of this area lacks to be divided into typical cells, and at least a short edge.
    # It is 0 where the user set the borders.
    missing_px: Array


@dataclass(frozen=True, eq=False)
class UntracedBorders:
    """One value per square of the grid. Lengths omit the areas where the user set the borders."""

    labels: LabelImage  # of the regions
    tissue_fractions: Array
    untraced_px: Array  # the expected border length
    lost_px: Array  # the unstained part of that
    sums: RegionSums

    @staticmethod
    def from_tracing(
        tracing: Tracing, prediction: Prediction, lost_density: ProbabilityMap, grid: Grid
    ) -> "UntracedBorders":
        """`lost_density` is from `compute_lost_density`."""
        graph, shape = tracing.graph, lost_density.shape
        paths = graph.paths.with_points(rescale_points(graph.paths.points, graph.shape, shape))
        is_untraced = cv2.dilate(draw_lines(paths, shape), _BORDER_KERNEL) == 0
        is_tissue = graph.region_classes > CELL_FREE_LABEL
        is_untraced &= resize_mask(is_tissue, shape)
        labels = resize_labels(tracing.regions, grid.shape)
        sum_per_region = partial(sum_by_label, labels, label_count=len(graph.is_cell))
        diameter_px, areas = prediction.diameter_px or 1, sum_per_region() * grid.square_px2
        missing = (
            _LENGTH_PER_AREA * areas / diameter_px - graph.sum_per_region(graph.paths.lengths) / 2
        )
        missing = missing.clip(0) + _MIN_MISSING_LENGTH * diameter_px
        if tracing.user_verified is not None:
            is_verified = is_untraced & resize_mask(tracing.user_verified, shape)
            missing *= sum_per_region(grid.compute_means(is_verified)) == 0
            is_untraced &= ~is_verified
        border = cv2.resize(prediction.maps.border, shape[::-1], interpolation=cv2.INTER_NEAREST)
        length_per_density = grid.square_px2 * shape[1] / graph.shape[1]
        untraced, lost, border = (
            grid.compute_means(plane * is_untraced) * length_per_density
            for plane in (prediction.damage.density, lost_density, border)
        )
        sums = (sum_per_region(plane) for plane in (untraced, lost, border / _BORDER_MAP_WIDTH_PX))
        return UntracedBorders(
            labels,
            grid.compute_means(is_tissue),
            untraced,
            lost,
            RegionSums._make([areas, *sums, missing]),
        )
