"""The transform that is applied to a metric before testing: identity or shifted logarithm.

Damage in healthy tissue is near zero and skewed. A t-test of the untransformed values then has a
false-positive rate of about 2% at a nominal 5%, and correspondingly less power.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tj_skeleton.geometry.arrays import Array

LOG_OFFSET_FRACTION = 0.1  # of the mean; keeps a value at or near zero from becoming an outlier
_MAX_SYMMETRIC_CV = 1 / 3  # SD / mean; above it, a symmetric distribution would extend below zero
_ANGLES = np.linspace(0, 2 * np.pi, 720, endpoint=False)
_UNIT_CIRCLE = np.array([np.cos(_ANGLES), np.sin(_ANGLES)])


@dataclass(frozen=True)
class Transform:
    log_offset: float | None = None  # added before the logarithm; None is the identity

    @property
    def scale(self) -> str:
        """The value of the `scale` column and of --scale."""
        return "plain" if self.log_offset is None else "log"

    def __call__(self, values: Array) -> Array:
        return values if self.log_offset is None else np.log(values + self.log_offset)


def choose_transform(groups: Iterable[Array], scale: str = "auto") -> Transform:
    """Return the transform for `scale`, which is "plain", "log" or "auto".

    "auto" depends on the coefficient of variation within `groups`, not on their differences.
    Values that are all zero, or include a negative one, are never transformed.
    """
    groups = list(groups)
    all_values = np.concatenate([np.empty(0), *groups])
    if scale == "plain" or not all_values.any() or all_values.min() < 0:
        return Transform()
    squared_cvs = [v.var(ddof=1) / v.mean() ** 2 for v in groups if len(v) > 1 and v.any()]
    if scale == "log" or (squared_cvs and np.mean(squared_cvs) > _MAX_SYMMETRIC_CV**2):
        return Transform(LOG_OFFSET_FRACTION * float(all_values.mean()))
    return Transform()


def back_transform_interval(
    log_means: Array, covariance: Array, critical_t: float, log_residuals: Array
) -> tuple[float, float]:
    """Return the confidence interval of a difference of two means, in the metric's original units.

    The interval is the range of the difference over the confidence ellipse of `log_means` (2,),
    whose covariance is `covariance` (2, 2). It therefore contains zero exactly when the test is not
    significant. The mean of exp(`log_residuals`) converts geometric to arithmetic means.
    """
    variances, axes = np.linalg.eigh(covariance)
    ellipse = log_means[:, None] + critical_t * (axes * np.sqrt(variances.clip(0))) @ _UNIT_CIRCLE
    group_means, control_means = np.exp(ellipse)
    differences = (group_means - control_means) * np.exp(log_residuals).mean()
    return float(differences.min()), float(differences.max())
