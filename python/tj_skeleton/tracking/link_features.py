"""Candidate links between the cells of two registered frames, and the link network's input."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from tj_skeleton.geometry.arrays import Array, Indices, find_run_starts
from tj_skeleton.geometry.paths import enumerate_within_groups
from tj_skeleton.tracking.cell_maps import CellMap, PairTable

HISTORY_SIZE = 7
_MIN_OVERLAP = 0.1  # of the smaller cell; with less, only the nearest cells are candidates
_NEAREST_COUNT, _MAX_DISTANCE = 2, 1.5  # cell diameters


@dataclass(frozen=True, eq=False)
class LinkGraph:
    """N candidate links, and the relations between links that compete or support each other."""

    sources: Indices  # (N,) labels in the earlier frame
    targets: Indices  # (N,) labels in the later frame
    overlaps: Array  # (N,) intersection over union
    growths: Array  # (N,) log of the ratio of the areas
    features: Array  # (N, F) float32
    # For each kind of relation: the two links of M pairs, sorted by the first, and their features.
    relations: list[tuple[Indices, Indices, Array]]


def update_history(
    history: Array, graph: LinkGraph, probabilities: Array, label_count: int
) -> Array:
    """Return the (`label_count`, HISTORY_SIZE) history of the later frame's labels.

    It is the expectation under the links' `probabilities`, given the `history` of the earlier
    frame's labels, and is 0 for a cell that has just appeared. A young cell rarely divides, and a
    growing one rarely leaves the layer.
    """
    sibling_sums = np.bincount(graph.sources, probabilities)[graph.sources] - probabilities
    births = sibling_sums.clip(0, 1)
    division_rate = births @ probabilities / 2 / (probabilities.sum() + 1)
    _, duration, fast_youth, slow_youth, age, _, mean_growth = history[graph.sources].T
    columns = [
        1,
        0.25 + 0.75 * duration,  # approaches 1 with the number of observed frames
        births + (1 - births) * 0.4 * fast_youth,
        births + (1 - births) * 0.8 * slow_youth,
        (1 - births) * (age + 2 * division_rate).clip(0, 2),  # in cell cycles, at least
        (1 - births) * graph.growths,
        (1 - births) * (graph.growths + 0.6 * mean_growth),
    ]
    weights = probabilities / np.bincount(graph.targets, probabilities).clip(1)[graph.targets]
    return _stack_features([np.bincount(graph.targets, weights * c, label_count) for c in columns])


def build_link_graph(previous: CellMap, current: CellMap) -> LinkGraph | None:
    """Return the candidates from `previous`, already warped, to `current`; None without any.

    Lengths and areas are relative to the median cell, so no feature depends on the pixel size.
    """
    labels = previous.present_labels, current.present_labels
    if not (len(labels[0]) and len(labels[1])):
        return None
    unit_area = np.median(np.append(previous.areas[labels[0]], current.areas[labels[1]]))
    unit = np.sqrt(unit_area * 4 / np.pi)
    starts = find_run_starts(
        (previous.labels * np.int64(current.label_count) + current.labels).ravel()
    )
    run_lengths = np.diff(starts, append=current.labels.size)
    run_labels = previous.labels.take(starts), current.labels.take(starts)
    intersections = PairTable.from_sums(*run_labels, run_lengths)
    # A cell's interior stays in place while it extends a thin lobe, so depth weights a second overlap.
    depths = np.add.reduceat(current.compute_depths().ravel() ** 2, starts)
    cores = PairTable.from_sums(*run_labels, depths)
    rows, columns = intersections.rows, intersections.columns
    smaller = np.minimum(previous.areas[rows], current.areas[columns])
    is_large = (intersections.values > _MIN_OVERLAP * smaller) & (rows > 0) & (columns > 0)
    forward = _find_nearest(previous, labels[0], current, labels[1], unit)
    backward = _find_nearest(current, labels[1], previous, labels[0], unit)[::-1]
    pairs = np.hstack([[rows[is_large], columns[is_large]], forward, backward])
    candidates = PairTable.from_sums(pairs[0], pairs[1])
    sources, targets = candidates.rows, candidates.columns
    if not len(sources):
        return None

    before, after = previous.areas[sources], current.areas[targets]
    shared = intersections.get_values(sources, targets)
    overlaps = shared / (before + after - shared)
    steps = (current.centroids[targets] - previous.centroids[sources]) @ [1, 1j] / unit
    directions = steps**2 / (abs(steps) ** 2 + 0.01)  # doubled angles, as in the elongations
    growths = np.log(after / before).clip(-1.5, 1.5)
    shapes = previous.elongations[sources], current.elongations[targets]
    best_overlaps = np.zeros(current.label_count)
    np.maximum.at(best_overlaps, targets, overlaps)
    shared_fractions = (1 - current.exposed_fractions).clip(0.01)
    local_overlaps = current.average_over_outline(best_overlaps) / shared_fractions
    features = [
        overlaps,
        abs(steps),
        np.log(abs(steps) + 0.05) / 2,
        abs(growths),
        abs(shapes[0] - shapes[1]),
        local_overlaps[targets],
        cores.get_values(sources, targets) / np.bincount(cores.columns, cores.values)[targets],
        np.full(
            len(steps),
            np.log(current.areas[1:].sum() / len(labels[1]) / previous.areas[labels[0]].mean()) * 3,
        ).clip(-2, 2),
        # How much this tissue changes between frames, which sets the tolerance for all of the above.
        *(np.full(len(steps), q) for q in np.quantile(best_overlaps[labels[1]], [0.3, 0.7])),
    ]
    for cells, ends, shape, uncovered in (
        (previous, sources, shapes[0], intersections.get_values(sources, 0)),
        (current, targets, shapes[1], intersections.get_values(0 * targets, targets)),
    ):
        areas = cells.areas[ends]
        shape_indices = np.bincount(cells.contacts.rows, cells.contacts.values)[ends] / np.sqrt(
            areas
        )
        features += [
            2 * (shape_indices - np.median(shape_indices)).clip(-1, 1),
            np.bincount(cells.contacts.rows)[ends].clip(0, 12) / 3 - 2,
            shared / areas,
            uncovered / areas,
            2 * np.log(areas / unit_area).clip(-3, 2),
            abs(shape),
            (shape * directions.conj()).real,
            cells.exposed_fractions[ends],
        ]

    relations = [
        _relate_alternatives(previous, sources, current, targets, shared, steps),
        _relate_alternatives(current, targets, previous, sources, shared, steps),
        _relate_neighbours(previous, sources, current, targets, steps, unit),
    ]
    return LinkGraph(sources, targets, overlaps, growths, _stack_features(features), relations)


def _find_nearest(
    cells: CellMap, labels: Indices, others: CellMap, other_labels: Indices, unit: float
) -> Indices:
    """Return (2, N) pairs of each of `labels` and the nearest of `other_labels`."""
    tree = KDTree(others.centroids[other_labels])
    distances, indices = map(np.asarray, tree.query(cells.centroids[labels], _NEAREST_COUNT))
    rows, ranks = np.nonzero(distances < _MAX_DISTANCE * unit)
    return np.array([labels[rows], other_labels[indices[rows, ranks]]])


def _join_labels(first: Indices, second: Indices) -> Indices:
    """Return the (2, N) index pairs (i, j) with `first[i] == second[j]`, sorted by i."""
    order = np.argsort(second)
    starts, stops = (np.searchsorted(second[order], first, side) for side in ("left", "right"))
    indices = np.repeat(np.arange(len(first)), stops - starts)
    return np.array([indices, order[starts[indices] + enumerate_within_groups(stops - starts)]])


def _relate_alternatives(
    cells: CellMap, ends: Indices, others: CellMap, other_ends: Indices, shared: Array, steps: Array
) -> tuple[Indices, Indices, Array]:
    """Relate links that share one of `cells`, by how well their other two cells add up to it."""
    pairs = _join_labels(ends, ends)
    first, second = pairs = pairs[:, pairs[0] != pairs[1]]
    whole, parts = cells.areas[ends[first]], others.areas[other_ends[pairs]]
    union, intersection = parts.sum(axis=0), shared[pairs].sum(axis=0)
    contacts = others.contacts.get_values(other_ends[first], other_ends[second])
    axes = (steps[first] - steps[second]) ** 2
    features = [
        intersection / (whole + union - intersection),
        shared[second] / whole,
        np.log(union / whole).clip(-2, 2),
        abs(np.log(parts[0] / parts[1])).clip(0, 3),
        np.log(parts[1] / whole).clip(-3, 3),
        abs((parts * steps[pairs]).sum(axis=0)) / union,
        abs(steps[second]),
        contacts > 0,
        contacts / np.sqrt(union),
        (cells.elongations[ends[first]] * axes.conj()).real / (abs(axes) + 0.01),
    ]
    return first, second, _stack_features(features)


def _relate_neighbours(
    previous: CellMap,
    sources: Indices,
    current: CellMap,
    targets: Indices,
    steps: Array,
    unit: float,
) -> tuple[Indices, Indices, Array]:
    """Relate links whose cells are adjacent in both frames, by how well they move together."""
    first, borders = _join_labels(sources, previous.contacts.rows)
    indices, second = _join_labels(previous.contacts.columns[borders], sources)
    after = current.contacts.get_values(targets[first[indices]], targets[second])
    indices, second = indices[after > 0], second[after > 0]
    first = first[indices]
    lengths = previous.contacts.values[borders[indices]] / unit, after[after > 0] / unit
    features = [
        *lengths,
        abs(lengths[0] - lengths[1]),
        abs(steps[first] - steps[second]),
        abs(steps[second]),
    ]
    return first, second, _stack_features(features)


def _stack_features(columns: list[Array]) -> Array:
    return np.stack(columns, axis=1, dtype=np.float32)
