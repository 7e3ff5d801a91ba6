"""A small graph network that scores candidate links, and the assignment that selects among them.

`tools/train_linker.py` fits the weights to simulated movies.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.special import expit

from tj_skeleton.geometry.arrays import Array
from tj_skeleton.inference.perceptron import load_weights
from tj_skeleton.tracking.cell_maps import CellMap
from tj_skeleton.tracking.link_edits import resolve_constraints
from tj_skeleton.tracking.link_features import (
    HISTORY_SIZE,
    LinkGraph,
    build_link_graph,
    update_history,
)

WEIGHTS_PATH = Path(__file__).with_name("link_network.npz")
_ITERATION_COUNT = 4
# The least probabilities of a cell's first and second successor. The first is under 0.5 because a
# cell with two similar candidates for its predecessor still has one.
_MIN_PROBABILITIES = (0.15, 0.5)


@dataclass(frozen=True)
class Links:
    """The links between two frames, by the label in the earlier one."""

    successors: dict[int, list[int]]  # one label, or two daughters
    hosts: dict[int, int]  # for a cell without successors, the one with which it was falsely merged
    uncertainty: float  # the expected number of errors per link
    history: Array  # of the later frame's labels


def link_cells(
    previous: CellMap, current: CellMap, history: Array, edits: list[tuple[str, int, int]]
) -> Links:
    """Link `previous`, already warped, to `current`.

    See `update_history` for `history`, and `resolve_constraints` for `edits`.
    """
    graph = build_link_graph(previous, current)
    links, hosts, uncertainty = dict[int, int](), dict[int, int](), 0.0
    constraints = resolve_constraints(edits, {})
    updated = np.zeros((current.label_count, HISTORY_SIZE), np.float32)
    if graph:
        probabilities, merge_probabilities = _score_links(graph, history, {})
        links = _select_links(graph, probabilities)
        if constraints := resolve_constraints(edits, links):
            probabilities, merge_probabilities = _score_links(graph, history, constraints)
            links = _select_links(graph, probabilities)
        uncertainty = float(np.minimum(probabilities, 1 - probabilities).sum()) / max(len(links), 1)
        is_merged = np.minimum(probabilities, merge_probabilities) > 0.5
        hosts = dict(np.column_stack([graph.sources, graph.targets])[is_merged].tolist())
        updated = update_history(history, graph, probabilities, current.label_count)
    successors: dict[int, list[int]] = {}
    for target, source in (links | constraints).items():
        if source:
            successors.setdefault(source, []).append(target)
        hosts.pop(source, None)
    return Links(successors, hosts, uncertainty, updated)


def iterate_logits(
    weights: Mapping[str, Any],
    features: Any,
    relations: list[tuple[Any, Any, Any]],
    activate: Callable[[Any], Any],
) -> Iterator[Any]:
    """Yield successive estimates of (N, 2) log-odds: that a link is true, and enters a false merge.

    A link is true if it joins parts of one lineage. Each iteration revises it by the states of the
    related links and by their probabilities, which `activate` computes from the first log-odds.
    The arrays are all NumPy's or all PyTorch's, and `relations` are those of `build_matrices`.
    """

    def apply_layer(name: str, inputs: Any) -> Any:
        return inputs @ weights[name] + weights[f"{name}_bias"]

    embeddings = [apply_layer(f"pair{n}", each[2]) for n, each in enumerate(relations)]
    inputs = own = apply_layer("own", apply_layer("input", features).clip(0))
    for iteration in range(1, _ITERATION_COUNT + 1):
        state = apply_layer("hidden", inputs.clip(0)).clip(0)
        logits = apply_layer("output", state)
        yield logits
        if iteration == _ITERATION_COUNT:
            return
        probabilities = activate(logits[:, 0])[:, None]
        inputs = own + apply_layer("state", state) + apply_layer("frame", state.mean(0))
        for n, (summation, selection, _) in enumerate(relations):
            related = selection @ probabilities
            pair_states = (embeddings[n] + selection @ (state @ weights[f"other{n}"])).clip(0)
            messages = summation @ (pair_states * related)
            # A link's fraction of the total lets the best of several weak alternatives win.
            fractions = probabilities / (probabilities + summation @ related + 0.01)
            inputs = (
                inputs + messages @ weights[f"message{n}"] + fractions * weights[f"fraction{n}"]
            )


def build_matrices(graph: LinkGraph) -> Iterator[tuple[csr_array, csr_array, Array]]:
    """Yield for each relation of M pairs: two sparse matrices, and the pairs' features.

    The (N, M) one sums over each link's pairs, and the (M, N) one selects each pair's other link.
    """
    link_count = len(graph.sources)
    for first, second, features in graph.relations:
        ones, pairs = np.ones(len(first), np.float32), np.arange(len(first) + 1)
        bounds = np.searchsorted(first, np.arange(link_count + 1))
        summation = csr_array((ones, pairs[:-1], bounds), (link_count, len(first)))
        yield summation, csr_array((ones, second, pairs), (len(first), link_count)), features


def _score_links(
    graph: LinkGraph, history: Array, constraints: dict[int, int]
) -> tuple[Array, Array]:
    """Return the probabilities of `iterate_logits`. `constraints` fix some, and inform the others."""
    fixed = np.where(np.isin(graph.sources, [*constraints.values()]), 0, np.nan)
    for target, source in constraints.items():
        fixed[graph.targets == target] = graph.sources[graph.targets == target] == source

    def activate(logits: Array) -> Array:
        return np.where(np.isnan(fixed), expit(logits), fixed).astype(np.float32)

    features = np.hstack([graph.features, history[graph.sources]], dtype=np.float32)
    *_, logits = iterate_logits(
        load_weights(WEIGHTS_PATH), features, [*build_matrices(graph)], activate
    )
    return activate(logits[:, 0]), expit(logits[:, 1])


def _select_links(graph: LinkGraph, probabilities: Array) -> dict[int, int]:
    """Return target -> source with the fewest expected errors; a source has at most two targets."""
    is_likely = probabilities > _MIN_PROBABILITIES[0]
    if not is_likely.any():
        return {}
    targets, rows = np.unique(graph.targets[is_likely], return_inverse=True)
    sources = graph.sources[is_likely]
    # The overlap decides between the parts of a merged cell, whose links are all certain.
    gains = (probabilities + 0.05 * graph.overlaps)[is_likely]
    # Each source has two columns, and each target has one more in which it stays unlinked.
    unlinked = np.arange(len(targets))
    columns = np.concatenate([unlinked, *(len(targets) + 2 * sources + n for n in (0, 1))])
    costs = 2 - np.concatenate([0 * unlinked, *(gains - least for least in _MIN_PROBABILITIES)])
    matrix = csr_array((costs, (np.concatenate([unlinked, rows, rows]), columns)))
    matched, assigned = min_weight_full_bipartite_matching(matrix)
    pairs = zip(targets[matched].tolist(), ((assigned - len(targets)) // 2).tolist(), strict=True)
    return {target: source for target, source in pairs if source > 0}
