"""The network's maps of one image or block, as tracing and grading receive them."""

from dataclasses import dataclass, fields, replace
from typing import TypeVar

import numpy as np

from tj_skeleton.geometry.arrays import Shape
from tj_skeleton.geometry.windows import Window
from tj_skeleton.inference.maps import DamageMaps, Maps
from tj_skeleton.inference.model import ModelInfo

_EMPTY_MAP_SHAPE = (256, 256)
_MapSet = TypeVar("_MapSet", Maps, DamageMaps)


@dataclass(frozen=True, eq=False)
class Prediction:
    """The slow part of an analysis, which no correction or threshold changes.

    `maps` and `damage` both cover the whole image, but their scales may differ.
    """

    shape: Shape  # of the image
    diameter_px: float | None  # the typical cell diameter in image pixels; None if it has no cells
    info: ModelInfo
    maps: Maps
    damage_info: ModelInfo  # that of the shipped model, if the tracing model does not grade
    damage: DamageMaps

    @staticmethod
    def from_empty_image(shape: Shape, info: ModelInfo, *, is_ungraded: bool) -> "Prediction":
        """Return the prediction of an image with no cells: all cell-free, or all ungraded."""
        zeros = np.zeros(_EMPTY_MAP_SHAPE, np.uint8)
        damage = replace(DamageMaps(*[zeros] * 6), ungraded=np.full_like(zeros, 255 * is_ungraded))
        return Prediction(shape, None, info, Maps(*[zeros] * 3), info, damage)

    @property
    def scale_factor(self) -> float:
        """Pixels of `maps` per pixel of the image."""
        return float(self.maps.border.shape[1] / self.shape[1])

    def crop_window(self, window: Window) -> "Prediction":
        """Return the prediction of `window`, which is in image pixels."""

        def crop_maps(maps: _MapSet) -> _MapSet:
            planes = (getattr(maps, field.name) for field in fields(maps))
            crops = (plane[window.rescale_box(self.shape, plane.shape).slices] for plane in planes)
            return type(maps)(*map(np.ascontiguousarray, crops))

        maps, damage = crop_maps(self.maps), crop_maps(self.damage)
        return replace(self, shape=window.shape, maps=maps, damage=damage)
