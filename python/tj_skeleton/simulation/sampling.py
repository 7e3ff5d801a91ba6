"""Random scalars. They are Python floats, which keep float32 images in float32."""

import math
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def sample_log_uniform_or_zero(
    rng: np.random.Generator, probability: float, low: float, high: float
) -> float:
    """Return a log-uniform value with the given `probability`, and otherwise 0."""
    return sample_log_uniform(rng, low, high) if rng.random() < probability else 0.0


def sample_choice(rng: np.random.Generator, weights: Mapping[T, float]) -> T:
    """Return a key of `weights`, with a probability proportional to its value."""
    cumulative = np.cumsum(list(weights.values()))
    return list(weights)[int(np.searchsorted(cumulative, rng.random() * cumulative[-1]))]
