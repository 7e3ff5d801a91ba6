"""Area measures and border loss, summed over the coarse grid of `BorderLoss`."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, Image, LabelImage, Mask, Shape
from tj_skeleton.geometry.graph import CELL_FREE_LABEL, FIRST_TISSUE_LABEL
from tj_skeleton.geometry.windows import Window
from tj_skeleton.grading.border_loss import BorderLoss
from tj_skeleton.grading.grading import Grading
from tj_skeleton.grading.grid import Grid
from tj_skeleton.measures.pooling import Ratio, Totals

# The values of `ground.tif`.
EXCLUDED_CLASS, TISSUE_CLASS, CELL_FREE_CLASS, UNGRADED_CLASS, BACKGROUND_CLASS = range(5)
_CLASS_BY_REGION_LABEL = np.full(256, EXCLUDED_CLASS, np.uint8)
_CLASS_BY_REGION_LABEL[[CELL_FREE_LABEL, FIRST_TISSUE_LABEL]] = CELL_FREE_CLASS, TISSUE_CLASS


@dataclass(frozen=True, eq=False)
class AreaMaps:
    """Areas and border lengths in each square of `loss.grid`."""

    PLANE_COUNT: ClassVar[int] = 9

    loss: BorderLoss
    total_tissue_px2: Array  # graded and ungraded
    summed_intensity: Array  # of the traced channel
    # Whole-image areas by column stem, from the finer `Graph.region_classes`.
    exact_areas: dict[str, float] = field(default_factory=dict)
    # These two are set by `separate_background`.
    background_px2: Array | None = None
    open_wound_px2: float = 0  # empty space that reaches the edge of the image, and counts as loss

    @staticmethod
    def from_grading(grading: Grading, image: Image) -> "AreaMaps":
        """`image` is the traced channel, as (H, W) float32."""
        graph, grid = grading.graph, grading.loss.grid
        tissue_fractions = grid.compute_means(graph.region_classes == FIRST_TISSUE_LABEL)
        exact_areas = {
            "tissue_area": graph.tissue_area,
            "analysed_area": graph.tissue_area + graph.cell_free_area,
        }
        intensity = cv2.resize(image, grid.shape[::-1], interpolation=cv2.INTER_AREA)
        area = grid.square_px2
        return AreaMaps(grading.loss, tissue_fractions * area, intensity * area, exact_areas)

    @staticmethod
    def from_planes(grid: Grid, planes: list[Array]) -> "AreaMaps":
        """Invert the property `planes`. The result has no `exact_areas`."""
        return AreaMaps(BorderLoss(grid, *planes[:-2]), planes[-2], planes[-1])

    @property
    def planes(self) -> list[Array]:
        """All `PLANE_COUNT` arrays, each of the grid's shape."""
        loss = self.loss
        return [
            loss.tissue_px2,
            loss.cell_free_px2,
            loss.ungraded_px2,
            loss.expected_px,
            loss.gap_px,
            loss.untraced_lost_px,
            loss.traced_px,
            self.total_tissue_px2,
            self.summed_intensity,
        ]

    @cached_property
    def ungraded_mask(self) -> Mask:
        mask: Mask = self.loss.ungraded_px2 > self.loss.tissue_px2 + self.loss.cell_free_px2
        return mask

    @property
    def class_map(self) -> LabelImage:
        """The majority class of each grid square, as uint8."""
        tissue, cell_free, ungraded = self.planes[:3]
        classes = np.where(cell_free > tissue, np.uint8(CELL_FREE_CLASS), np.uint8(TISSUE_CLASS))
        classes[self.ungraded_mask] = UNGRADED_CLASS
        classes[tissue + cell_free + ungraded < self.loss.grid.square_px2 / 2] = EXCLUDED_CLASS
        if self.background_px2 is not None:
            classes[self.background_px2 > tissue + cell_free + ungraded] = BACKGROUND_CLASS
        return classes

    def classify_pixels(
        self, region_classes: LabelImage, window: Window, shape: Shape
    ) -> LabelImage:
        """Return the uint8 class of each pixel in `window` of an image of `shape`.

        `region_classes` has the values of `Graph.region_classes` for those pixels.
        """
        classes: LabelImage = cv2.LUT(region_classes, _CLASS_BY_REGION_LABEL)
        if self.ungraded_mask.any():
            is_ungraded = window.upsample_nearest(self.ungraded_mask, shape)
            classes[is_ungraded & (classes != EXCLUDED_CLASS)] = UNGRADED_CLASS
        if self.background_px2 is not None:
            is_background = window.upsample_nearest(self.background_px2, shape) > 0
            classes[is_background & (classes == CELL_FREE_CLASS)] = BACKGROUND_CLASS
        return classes

    def sum_areas(self, grid_mask: Mask | None = None) -> Totals:
        """Sum the planes over the squares in `grid_mask`, or over the whole grid."""
        mask = None if grid_mask is None else grid_mask.view(np.uint8)
        square_count = self.total_tissue_px2.size if mask is None else cv2.countNonZero(mask)
        tissue, cell_free, ungraded, expected, gaps, untraced, _, total_tissue, _, background = (
            0.0 if plane is None else cv2.mean(plane, mask)[0] * square_count
            for plane in (*self.planes, self.background_px2)
        )
        totals: Totals = {
            "_graded_tissue_area": tissue,
            "_expected_length": expected,
            "_lost_length": gaps + untraced,
            "_untraced_lost_length": untraced,
            "_background_area": background,
            "cell_free_area": cell_free,
            "unseen_area": ungraded,
            "tissue_area": total_tissue,
            "analysed_area": tissue + cell_free + ungraded,
        }
        if grid_mask is None and self.exact_areas:
            totals |= self.exact_areas | {
                "analysed_area": self.exact_areas["analysed_area"] - background
            }
        return totals


def derive_area_measures(sums: dict[str, float]) -> Totals:
    """Return the border loss, its two components, and the ungraded and background fractions."""
    cell_free, ungraded = sums["cell_free_area"], sums["unseen_area"]
    graded, expected = sums["_graded_tissue_area"] + cell_free, sums["_expected_length"]
    background = sums["_background_area"]
    return {
        **compute_loss_fractions(sums, sums["_lost_length"] / expected if expected > 0 else 0),
        "cell_free_fraction": Ratio.from_terms(cell_free, graded),
        "ungraded_fraction": Ratio.from_terms(ungraded, graded + ungraded),
        "background_fraction": Ratio.from_terms(background, graded + ungraded + background),
    }


def compute_loss_fractions(sums: dict[str, float], tissue_loss: float) -> Totals:
    """Return `border_loss` and `stain_loss`, given the unstained fraction within tissue.

    Cell-free area is assumed to have lost the same border length per area as tissue has, so the
    fractions can be weighted by area.
    """
    tissue, cell_free = sums["_graded_tissue_area"], sums["cell_free_area"]
    unstained = tissue * float(tissue_loss)
    return {
        "border_loss": Ratio.from_terms(unstained + cell_free, tissue + cell_free),
        "stain_loss": Ratio.from_terms(unstained, tissue + cell_free),
    }
