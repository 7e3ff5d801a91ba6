"""Fit the link network to simulated movies, and overwrite its weights in the package.

Run `python tools/train_linker.py CACHE_DIRECTORY`. It needs the `train` extra, and takes about six
minutes of CPU. The directory keeps the examples; empty it after a change to the simulation or features.
"""

import pickle
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from lattice_tissue import DIAMETER_PX, simulate_lattice_movie
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.sparse import csr_array

from tj_skeleton.simulation.movies import simulate_movie, simulate_segmentation
from tj_skeleton.simulation.tissue_dynamics import Dynamics
from tj_skeleton.tracking.cell_maps import CellMap
from tj_skeleton.tracking.link_features import HISTORY_SIZE, build_link_graph, update_history
from tj_skeleton.tracking.link_network import WEIGHTS_PATH, build_matrices, iterate_logits
from tj_skeleton.tracking.motion import warp_cells

FIRST_SEED = 1000  # the tests and benchmarks use lower seeds
MOVIE_COUNT, STEP_COUNT = 150, 5500
STATE_SIZE, MESSAGE_SIZE = 40, 16
# Per unit of 1 - overlap. It hides the fine regularities of a simulation, which no real tissue has.
FEATURE_NOISE = 0.12
MAX_LABEL_COUNT = 1000  # in a frame


def sample_dynamics(rng, interval):
    """`interval` is near 0 for a frequently imaged monolayer, and 1 for epidermis imaged daily."""

    def sample_change(maximum):
        return maximum * interval * rng.uniform(0.2, 1)

    turnover = sample_change(0.25)
    return Dynamics(
        division_rate=turnover * rng.uniform(0.3, 1.3),
        extrusion_rate=turnover * rng.uniform(0.3, 1.3) * min(1, 2 * interval),
        extrusion_frames=int(np.clip(rng.uniform(0.2, 1) / interval + 0.5, 1, 8)),
        rate_spread=rng.uniform(0, 0.9),
        replacement=rng.uniform(0, 1),
        size_control=rng.uniform(1, 9),
        size_recovery=0.02 + sample_change(0.7),
        axis_noise=rng.uniform(0.2, 1),
        daughter_growth=1 + sample_change(0.5),
        drift=tuple(rng.normal(0, 0.5, 2) * rng.integers(2)),
        shear=0.6 * rng.random() ** 4,
        motility=sample_change(0.2),
        area_spread=rng.uniform(0.1, 0.5),
        area_noise=sample_change(0.3),
        irregularity=rng.uniform(0.03, 0.18),
        shape_memory=1 - sample_change(0.7),
        aspect_ratio=np.exp(rng.normal(0, 0.35)),
        relaxation_steps=int(rng.integers(1, 10)),
    )


def jitter_borders(rng, labels, jitter_px):
    offsets = gaussian_filter(rng.normal(size=(2, *labels.shape)), 2, axes=(1, 2))
    coordinates = np.indices(labels.shape) + offsets / offsets.std() * jitter_px
    return map_coordinates(labels, coordinates, order=0, mode="nearest")


def simulate_lineage(rng, seed):
    """Return a movie's labels, daughter -> mother, the cell diameter and a segmentation error rate."""
    if seed % 5 < 2:
        labels, parents = simulate_lattice_movie(rng, 12, rng.integers(150, 220, 2))
        return labels, parents, DIAMETER_PX, 0
    diameter_px, interval = rng.uniform(12, 18), 0.02 + rng.random() ** 1.5
    movie = simulate_movie(
        seed,
        frame_count=7,
        shape=tuple(int(diameter_px * side) for side in rng.uniform(6, 16, 2)),
        diameter_px=diameter_px,
        dynamics=sample_dynamics(rng, interval),
    )
    jitter_px = rng.uniform(0, 0.04) * diameter_px
    labels = np.array([jitter_borders(rng, each, jitter_px) for each in movie.labels])
    # After a long interval, a false merge cannot be told from an extrusion.
    return labels, movie.parents, diameter_px, rng.choice([0, 0.03, 0.1]) * (1 - interval) ** 2


def simulate_examples(seed):
    """Yield each pair of frames' link graph and the true outputs of `iterate_logits`."""
    rng = np.random.default_rng(seed)
    movie, parents, diameter_px, error_rate = simulate_lineage(rng, seed)
    has_partial_cells, size = rng.random() < 0.3, max(movie.max(), *parents, 0) + 1
    pairs = np.array([[*range(size), *parents.values()], [*range(size), *parents]])
    lineage = csr_array((np.ones(pairs.shape[1]), pairs), (size, size))
    frames = []
    for labels in movie:
        segments = simulate_segmentation(
            rng, labels, error_rate, has_partial_cells=has_partial_cells
        )
        overlaps = csr_array((np.ones(labels.size), (segments.ravel(), labels.ravel()))).toarray()
        is_part = overlaps > 0.14 * overlaps.sum(axis=0)  # which no inserted false cell reaches
        parts = csr_array(np.pad(is_part, ((0, 0), (0, size - is_part.shape[1]))), dtype=float)
        frames.append((CellMap.from_labels(segments, diameter_px), parts))
    for (previous, before), (current, after) in pairwise(frames):
        warped = warp_cells(previous, current)
        if graph := build_link_graph(warped, current):
            is_true = (before @ lineage @ after.T)[graph.sources, graph.targets] > 0
            # A segment with two true predecessors is a false merge, or ends a false split.
            is_merged = is_true & (np.bincount(graph.targets, is_true)[graph.targets] > 1)
            yield graph, torch.tensor(np.transpose([is_true, is_merged])).float()


def load_or_simulate_examples(seed, cache_directory):
    path = cache_directory / f"{seed}.pkl"
    if not path.exists():
        cache_directory.mkdir(exist_ok=True)
        path.write_bytes(pickle.dumps(list(simulate_examples(seed))))
    return pickle.loads(path.read_bytes())


def generate_steps(movies, rng):
    """Yield the index of a random movie and of its next example, which wraps around to 0."""
    frames = np.zeros(len(movies), int)
    weights = np.array([len(examples) for examples in movies])
    for index in rng.choice(len(movies), STEP_COUNT, p=weights / weights.sum()):
        yield index, frames[index]
        frames[index] = (frames[index] + 1) % len(movies[index])


class SparseMatrix:
    """Multiplies tensors by a SciPy matrix, which is several times faster than PyTorch's own."""

    def __init__(self, matrix):
        self.matrix, self.transposed = matrix, matrix.T

    def __matmul__(self, values):
        return SparseProduct.apply(self, values)


class SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(context, sparse, values):
        context.transposed = sparse.transposed
        return torch.from_numpy(sparse.matrix @ values.detach().numpy())

    @staticmethod
    def backward(context, gradient):
        return None, torch.from_numpy(context.transposed @ gradient.numpy())


def initialize_weights(graph):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    shapes = dict.fromkeys(("own", "hidden", "state", "frame"), (STATE_SIZE, STATE_SIZE))
    shapes["input"] = (graph.features.shape[1] + HISTORY_SIZE, STATE_SIZE)
    shapes["output"] = (STATE_SIZE, 2)
    for n, (_, _, features) in enumerate(graph.relations):
        shapes[f"pair{n}"] = (features.shape[1], MESSAGE_SIZE)
    weights = {f"{name}_bias": torch.zeros(columns) for name, (_, columns) in shapes.items()}
    for n in range(len(graph.relations)):
        shapes[f"other{n}"] = (STATE_SIZE, MESSAGE_SIZE)
        shapes[f"message{n}"] = (MESSAGE_SIZE, STATE_SIZE)
        shapes[f"fraction{n}"] = (1, STATE_SIZE)
    weights |= {name: 0.7 * torch.randn(shape) / shape[0] ** 0.5 for name, shape in shapes.items()}
    return {name: values.requires_grad_() for name, values in weights.items()}


def add_noise(features, deviation):
    return torch.from_numpy(features) + deviation * torch.randn(features.shape)


def fit_weights(movies):
    """Return the weights after one cycle of the learning rate.

    A movie's frames are visited in order, so that the history has the network's own errors.
    """
    weights = initialize_weights(movies[0][0][0])
    optimizer = torch.optim.AdamW(weights.values(), weight_decay=0.03, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, STEP_COUNT, pct_start=0.05)
    histories = {}
    for index, frame in generate_steps(movies, np.random.default_rng(0)):
        graph, expected = movies[index][frame]
        history = histories[index] if frame else np.zeros((MAX_LABEL_COUNT, HISTORY_SIZE), "f4")
        is_true = expected.numpy()[:, 0]
        deviation = FEATURE_NOISE * float((1 - graph.overlaps) @ is_true / (is_true.sum() + 1))
        features = add_noise(np.hstack([graph.features, history[graph.sources]]), deviation)
        relations = [
            (SparseMatrix(summation), SparseMatrix(selection), add_noise(values, deviation))
            for summation, selection, values in build_matrices(graph)
        ]
        logits = torch.stack(list(iterate_logits(weights, features, relations, torch.sigmoid)))
        losses = torch.nn.functional.binary_cross_entropy_with_logits(
            logits, expected.expand_as(logits), reduction="none"
        ).sum(dim=(1, 2))
        optimizer.zero_grad()
        (losses @ 2.0 ** torch.arange(-len(logits), 0) / 500).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1)
        optimizer.step()
        schedule.step()
        probabilities = logits[-1, :, 0].detach().sigmoid().numpy()
        histories[index] = update_history(history, graph, probabilities, MAX_LABEL_COUNT)
    return {name: values.detach().numpy().astype(np.float16) for name, values in weights.items()}


if __name__ == "__main__":
    seeds = range(FIRST_SEED, FIRST_SEED + MOVIE_COUNT)
    movies = [load_or_simulate_examples(seed, Path(sys.argv[1])) for seed in seeds]
    np.savez(WEIGHTS_PATH, **fit_weights(movies))
