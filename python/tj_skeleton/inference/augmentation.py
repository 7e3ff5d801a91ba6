"""Test-time augmentation: a model's mean output over rotations and flips of its input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tj_skeleton.geometry.arrays import Array, ProbabilityMap
from tj_skeleton.inference.model import Model, ModelInfo
from tj_skeleton.parallel import map_in_threads

REFLECTED_VIEW = 3  # about the antidiagonal, which both swaps and reverses the axes


def compute_uncertainty(border_maps: Sequence[ProbabilityMap]) -> float:
    """Return sum(p * (1 - p)) / sum(p) over every third row and column of `border_maps`.

    The result is 0 for binary maps, and approaches 1 when all probabilities are low.
    """
    probabilities = (
        np.concatenate([border_map[::3, ::3].ravel() for border_map in border_maps]) / 255
    )
    return float((probabilities * (1 - probabilities)).sum() / (probabilities.sum() + 1))


@dataclass(frozen=True)
class AugmentedModel:
    """A model whose output is the mean over `views`: rotations and flips, numbered 0 to 7."""

    model: Model
    info: ModelInfo
    views: Sequence[int]

    @property
    def sha256(self) -> str:
        return self.model.sha256

    @property
    def device(self) -> str:
        return self.model.device

    def run(self, batch: Array) -> list[Array]:
        """Return the mean of each of the model's outputs for an (N, C, H, W) `batch`."""

        def run_view(view_index: int) -> list[Array]:
            flip = np.s_[..., :: 1 - 2 * ((view_index + view_index // 4) % 2)]
            outputs = self.model.run(np.rot90(batch[flip], view_index, (-2, -1)))
            return [np.rot90(output, -view_index, (-2, -1))[flip] for output in outputs]

        views = self.views
        results = map(run_view, views) if self.device == "cuda" else map_in_threads(run_view, views)
        return [np.mean(outputs, axis=0) for outputs in zip(*results, strict=True)]
