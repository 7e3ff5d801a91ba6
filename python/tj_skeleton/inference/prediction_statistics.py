"""Statistics of the network's maps over a whole image, which can be pooled from its blocks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tj_skeleton.geometry.arrays import Array, compute_quantiles
from tj_skeleton.inference.maps import DamageMaps, decode_diameter_px
from tj_skeleton.inference.model import ModelInfo

_CONFIDENCE_QUANTILE = 0.85  # so that tears and background do not count against a scale
_PEAK_QUANTILE = 0.995
_MIN_CONFIDENCE = 0.7  # of the cell size; any sharp patch of stained cells gives more
_MIN_CLEAR_SAMPLE_COUNT = 40  # the area of two or three cells; blurred images have none
_MAX_UNGRADED_FRACTION = 0.8  # above it, the remaining area only just passed the threshold


@dataclass(frozen=True, eq=False)
class PredictionStatistics:
    """(N,) uint8 samples of the maps of these names, at the same points."""

    size: Array
    size_confidence: Array
    ungraded: Array
    loss: Array

    @staticmethod
    def from_maps(damage: DamageMaps) -> "PredictionStatistics":
        planes = damage.size, damage.size_confidence, damage.ungraded, damage.loss
        return PredictionStatistics(*(plane.flatten() for plane in planes))

    @staticmethod
    def from_parts(parts: Sequence["PredictionStatistics"]) -> "PredictionStatistics":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return PredictionStatistics(*map(np.concatenate, columns))

    @property
    def confidence(self) -> float:
        return float(compute_quantiles(self.size_confidence / 255, _CONFIDENCE_QUANTILE))

    @property
    def peak_confidence(self) -> float:
        return float(compute_quantiles(self.size_confidence / 255, _PEAK_QUANTILE))

    @property
    def stain_confidence(self) -> float:
        """`confidence`, reduced by the local border loss: dark lines between cells give a low one."""
        values = self.size_confidence / 255 * (1 - self.loss / 255)
        return float(compute_quantiles(values, _CONFIDENCE_QUANTILE))

    def estimate_diameter_px(self, info: ModelInfo) -> float | None:
        """Return the confidence-weighted median diameter in map pixels, or None with no cells."""
        weights = (self.size_confidence / 255 - info.size_threshold).clip(0)
        cumulative = np.bincount(self.size, weights, 1).cumsum()
        if cumulative[-1] < 2:
            return None
        return decode_diameter_px(int(np.searchsorted(cumulative, cumulative[-1] / 2)))

    def has_clear_cells(self, info: ModelInfo) -> bool:
        is_clear = self.size_confidence > 255 * _MIN_CONFIDENCE
        is_clear &= self.ungraded < 255 * info.unseen_threshold
        return bool(np.count_nonzero(is_clear) >= _MIN_CLEAR_SAMPLE_COUNT)

    def is_mostly_ungraded(self, info: ModelInfo) -> bool:
        ungraded_fraction = np.mean(self.ungraded > 255 * info.unseen_threshold)
        return bool(ungraded_fraction > _MAX_UNGRADED_FRACTION and not self.has_clear_cells(info))
