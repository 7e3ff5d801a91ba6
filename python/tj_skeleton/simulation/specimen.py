"""A simulated image together with its ground truth."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Image,
    LabelImage,
    Mask,
    PointMask,
    Points,
    PointValues,
    is_inside_image,
)
from tj_skeleton.geometry.labels import get_boundary_labels
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.geometry.raster import draw_skeleton
from tj_skeleton.simulation.mosaic import Mosaic


@dataclass(frozen=True, eq=False)
class Specimen:
    image: Array  # (Y, X) or (Z, Y, X)
    mosaic: Mosaic
    levels: PointValues  # the stain left at each point of `mosaic.paths`, from 0 to 1
    pixel_size_um: float | None = None
    ungraded: Image | None = None  # 1 where the image could not show a gap

    @property
    def gaps(self) -> PointMask:
        is_damaged: PointMask = self.levels < 1
        return is_damaged

    @cached_property
    def skeleton(self) -> Mask:
        """Every border, including its gaps, one pixel wide."""
        return draw_skeleton(self.mosaic.paths, self.mosaic.shape)

    @property
    def junctions(self) -> Points:
        return self.mosaic.junctions

    @property
    def cell_free_mask(self) -> Mask:
        return self.mosaic.cell_free_mask

    @cached_property
    def cells(self) -> LabelImage:
        """The cells that do not touch the image boundary, with 0 elsewhere."""
        regions = self.mosaic.regions
        is_whole = ~self.mosaic.is_cell_free
        is_whole[get_boundary_labels(regions)] = False
        return np.where(is_whole[regions], regions + 1, 0)

    @cached_property
    def _is_visible(self) -> PointMask:
        return is_inside_image(self.mosaic.paths.points, self.mosaic.shape)

    @property
    def breaks(self) -> Paths:
        return self.mosaic.paths.extract_runs(self.gaps & self._is_visible)[0]

    @property
    def border_length_px(self) -> float:
        return float(self.mosaic.paths.point_lengths[self._is_visible].sum())

    @property
    def break_fraction(self) -> float:
        return float(self.breaks.lengths.sum()) / self.border_length_px
