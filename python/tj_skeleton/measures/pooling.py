"""Pooling of measures over blocks or images, by summing numerators and denominators."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tj_skeleton.geometry.arrays import Array
from tj_skeleton.measures.columns import Dimension, get_columns


class Ratio(NamedTuple):
    """The two terms of a pooled measure, in pixel units."""

    numerator: float
    denominator: float

    @staticmethod
    def from_terms(numerator: float, denominator: float) -> "Ratio":
        """Store an undefined measure as 0 / 0, which adds nothing when pooled."""
        is_defined = math.isfinite(numerator) and math.isfinite(denominator) and denominator > 0
        return Ratio(float(numerator), float(denominator)) if is_defined else Ratio(0.0, 0.0)

    @staticmethod
    def from_mean(values: Array, weights: Array | float = 1.0) -> "Ratio":
        """Return the weighted mean of the finite `values`."""
        is_finite = np.isfinite(values)
        weighted_sum = (np.where(is_finite, values, 0) * weights).sum()
        return Ratio.from_terms(weighted_sum, (is_finite * weights).sum())

    @property
    def value(self) -> float:
        return self.numerator / self.denominator if self.denominator else math.nan


# Quantities that are additive over the parts of an image, keyed by column stem and in pixel units.
# A stem that starts with an underscore is an intermediate term of another measure.
Totals = dict[str, float | Ratio]


def add_totals(first: Totals, second: Totals) -> Totals:
    """Add by stem. The numerators and denominators of ratios are added separately."""

    def add_values(a: float | Ratio, b: float | Ratio) -> float | Ratio:
        if isinstance(a, Ratio) and isinstance(b, Ratio):
            return Ratio(a.numerator + b.numerator, a.denominator + b.denominator)
        return a + b  # type: ignore[operator, return-value]

    return first | {
        stem: add_values(first[stem], total) if stem in first else total
        for stem, total in second.items()
    }


def evaluate_totals(totals: Totals) -> dict[str, float]:
    """Replace each ratio by its quotient."""
    return {
        stem: total.value if isinstance(total, Ratio) else total for stem, total in totals.items()
    }


@dataclass(frozen=True)
class ImageRatios:
    """The terms of one image's pooled measures, as stored in `run.json`."""

    by_stem: Mapping[str, Ratio]
    pixel_size_um: float | None


def pool_measures(images: Iterable[ImageRatios]) -> dict[str, float]:
    """Divide each measure's summed numerators by its summed denominators.

    Lengths and areas are summed in µm, so that an image's weight is independent of its pixel size.
    If any image is uncalibrated they are summed in pixels, and the metric columns omit that image.

    Returns
    -------
    dict
        Keyed by column of `summary.csv`: all of `POOLED_COLUMNS`, and the nucleus and channel
        columns that any image has. A measure that no image defines is NaN.
    """
    images = list(images)
    calibrated = [(image, image.pixel_size_um) for image in images if image.pixel_size_um]
    scaled = calibrated if len(calibrated) == len(images) else [(image, 1.0) for image in images]
    pooled = {}
    for column in get_columns("summary", {stem for image in images for stem in image.by_stem}):
        if not column.denominator:
            continue
        power = column.denominator.power
        pooled[column.names[0]] = _pool_ratio(scaled, column.stem, power, power)
        if isinstance(unit := column.unit, Dimension):
            value = _pool_ratio(calibrated, column.stem, power + unit.power, power)
            pooled[column.names[1]] = value * unit.factor
    return pooled


def _pool_ratio(
    images: list[tuple[ImageRatios, float]], stem: str, numerator_power: int, denominator_power: int
) -> float:
    """Pool (image, pixel size) pairs, skipping results that predate the measure `stem`."""
    ratios = [(image.by_stem[stem], size) for image, size in images if stem in image.by_stem]
    return Ratio(
        sum(ratio.numerator * size**numerator_power for ratio, size in ratios),
        sum(ratio.denominator * size**denominator_power for ratio, size in ratios),
    ).value
