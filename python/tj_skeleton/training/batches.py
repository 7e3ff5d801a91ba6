"""Batches of training windows. A batch depends only on the seed and step, so resuming is exact."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from tj_skeleton.geometry.arrays import Array
from tj_skeleton.simulation.real_fields import RealImage
from tj_skeleton.training.damaged_examples import make_damaged_example
from tj_skeleton.training.examples import JUNCTION_VALID_PLANE, make_simulated_example
from tj_skeleton.training.recipe import Recipe

_POOL_STEPS = 50  # the pool has one field for each generated window of this many steps
_WINDOWS_PER_FIELD = 7  # generating the fields then takes a fifth of a CPU's training time
_SMALL_IMAGE_FRACTION = 0.06  # of the augmented windows, cropped to simulate very small images


@dataclass(frozen=True, eq=False)
class _GeneratedFields(Dataset[Array]):
    """An endless sequence of examples: simulated, or `intact` images with synthetic damage."""

    recipe: Recipe
    intact: Sequence[RealImage]

    def __getitem__(self, index: int) -> Array:
        rng = np.random.default_rng([self.recipe.seed, index, 2])
        if self.intact and rng.random() < self.recipe.planted_share:
            return make_damaged_example(
                self.intact[int(rng.integers(len(self.intact)))], self.recipe, rng
            )
        interior_sets = [image.interiors for image in self.intact if len(image.interiors)]
        return make_simulated_example(self.recipe, index, interior_sets)


def generate_batches(
    examples: Sequence[Array],
    recipe: Recipe,
    intact: Sequence[RealImage],
    steps: range,
    device: str,
) -> Iterator[Tensor]:
    """Yield the (N, planes, H, W) float32 batch of each of `steps`, on `device`.

    Windows are cropped from the labelled `examples`, and from a sliding pool of generated fields.
    """
    generated_count = round(recipe.batch_size * (recipe.simulated_share if examples else 1))
    pool_size = generated_count * min(_POOL_STEPS, recipe.steps)

    def get_first_index(step: int) -> int:
        return step * generated_count // _WINDOWS_PER_FIELD

    next_index = get_first_index(steps.start)
    loader = DataLoader(
        _GeneratedFields(recipe, intact),
        batch_size=None,
        sampler=range(next_index, get_first_index(steps.stop) + pool_size),
        num_workers=_count_workers(device) if pool_size else 0,
        worker_init_fn=_limit_worker_threads,
    )
    fields, pool = iter(loader), deque[Tensor](maxlen=pool_size)
    weights = np.sqrt([own[JUNCTION_VALID_PLANE].sum(dtype=np.float64) for own in examples])
    for step in steps:
        while next_index < get_first_index(step) + pool_size:
            pool.append(next(fields).to(device))
            next_index += 1
        rng = np.random.default_rng([recipe.seed, step, 1])
        sources = [pool[rng.integers(pool_size)] for _ in range(generated_count)]
        while len(sources) < recipe.batch_size:
            index = rng.choice(len(examples), p=weights / weights.sum())
            sources.append(torch.from_numpy(examples[index]))
        side = recipe.window_px
        batch = torch.zeros(len(sources), len(sources[0]), side, side, device=device)
        for destination, source in zip(batch, sources, strict=True):
            window = _sample_window(rng, source, recipe)
            destination[:, : window.shape[1], : window.shape[2]] = window
        yield batch


def _sample_window(rng: np.random.Generator, example: Tensor, recipe: Recipe) -> Tensor:
    side, stride = recipe.window_px, recipe.window_stride_px
    if recipe.augment and rng.random() < _SMALL_IMAGE_FRACTION:
        side = int(rng.integers(side // 4, side * 3 // 4))
    for _ in range(20):  # with partial labels, a window may have no valid pixels
        y, x = (
            stride * rng.integers(max(size - side, 0) // stride + 1) for size in example.shape[1:]
        )
        window = example[:, y : y + side, x : x + side]
        if window[JUNCTION_VALID_PLANE, ::4, ::4].any():
            break
    if recipe.augment:
        is_transposed, *is_flipped = rng.integers(2, size=3)
        window = window.flip([axis for axis in (1, 2) if is_flipped[axis - 1]])
        return window.mT if is_transposed else window
    return window


def _count_workers(device: str) -> int:
    """Return how many processes generate fields. On a CPU they would compete with the training."""
    return (os.cpu_count() or 1) - 1 if device == "cuda" else 0


def _limit_worker_threads(_worker_index: int) -> None:
    cv2.setNumThreads(0)
