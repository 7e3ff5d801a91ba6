"""The small networks that run in NumPy. Row 0 of each layer's weights is its bias."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np

from tj_skeleton.geometry.arrays import Array


@cache
def load_weights(path: Path) -> Mapping[str, Array]:
    with np.load(path) as file:
        return {name: file[name].astype(np.float32) for name in file}


def run_perceptron(weights: Mapping[str, Array], features: Array) -> Array:
    """Return the (..., K) outputs for (..., F) `features`, through the layers `hidden` and `output`."""
    hidden = (features @ weights["hidden"][1:] + weights["hidden"][0]).clip(0)
    outputs: Array = hidden @ weights["output"][1:] + weights["output"][0]
    return outputs
