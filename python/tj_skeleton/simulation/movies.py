"""Simulated time-lapse movies with their ground truth. Frames are indexed from 0."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.ndimage import binary_dilation

from tj_skeleton.geometry.arrays import Array, Mask, Shape, blur_image, compute_norms
from tj_skeleton.geometry.labels import get_boundary_labels, remap_labels
from tj_skeleton.simulation.tissue_dynamics import Dynamics, Tissue

Pair = tuple[int, int]  # two cell identifiers, the lower one first

_MARGIN = 3  # cell diameters of tissue outside the field of view


@dataclass(frozen=True)
class TimedBreak:
    """An unstained interval in the middle of the border between two cells."""

    cells: Pair
    first_frame: int
    last_frame: int  # inclusive
    length_px: float


@dataclass(frozen=True, eq=False)
class Movie:
    """Each array has shape (T, Y, X). A cell keeps its identifier, and daughters get new ones."""

    labels: Array  # the identifier at each pixel, including cells at the image boundary
    neighbours: Array  # the identifier of the cell across the nearest border
    border_distances_px: Array
    diameter_px: float
    parents: dict[int, int]  # daughter -> mother, also outside the field of view
    extruded: frozenset[int]

    @cached_property
    def border_lengths_px(self) -> list[dict[Pair, float]]:
        """For each frame, the length of the border between each pair of adjacent cells."""
        return [self._measure_borders(frame) for frame in range(len(self.labels))]

    def _measure_borders(self, frame: int) -> dict[Pair, float]:
        labels = self.labels[frame].astype(np.int64)
        counts: dict[Pair, list[int]] = {}
        for axis, rows in enumerate((labels, labels.T)):
            keys = np.minimum(rows[1:], rows[:-1]) << 32 | np.maximum(rows[1:], rows[:-1])
            keys, key_counts = np.unique(keys[rows[1:] != rows[:-1]], return_counts=True)
            for key, count in zip(keys.tolist(), key_counts.tolist(), strict=True):
                counts.setdefault(divmod(key, 2**32), [0, 0])[axis] = count
        return {pair: math.hypot(*extents) for pair, extents in counts.items()}

    @cached_property
    def exchanges(self) -> list[tuple[int, Pair, Pair]]:
        """(frame, separated cells, joined cells) of each change of contact within four cells."""
        exchanges, last_frames = [], dict[Pair, int]()
        for frame, lengths in enumerate(self.border_lengths_px):
            neighbours = defaultdict(set)
            for first, second in (*lengths, *(pair[::-1] for pair in lengths)):
                neighbours[first].add(second)
            for joined in lengths:
                common = sorted(neighbours[joined[0]] & neighbours[joined[1]])
                for separated in combinations(common, 2):
                    last_frame = last_frames.get(separated, -1)
                    is_replaced = separated not in lengths and last_frame > last_frames.get(
                        joined, -1
                    )
                    if is_replaced and np.isin(joined, self.labels[last_frame]).all():
                        exchanges.append((last_frame + 1, separated, joined))
            last_frames |= dict.fromkeys(lengths, frame)
        return exchanges

    def get_border_mask(self, frame: int, cells: Pair) -> Mask:
        """Return the pixels whose nearest border is the one between `cells`."""
        mask: Mask = np.isin(self.labels[frame], cells) & np.isin(self.neighbours[frame], cells)
        return mask

    def locate_border(self, frame: int, cells: Pair) -> Array:
        """Return the (y, x) centre of the border between `cells`, in pixels."""
        is_on_border = self.get_border_mask(frame, cells) & (self.border_distances_px[frame] < 1)
        centre: Array = np.argwhere(is_on_border).mean(axis=0)
        return centre


def simulate_movie(
    seed: int,
    *,
    frame_count: int = 10,
    shape: Shape = (256, 256),
    diameter_px: float = 28,
    dynamics: Dynamics | None = None,
) -> Movie:
    """Return the cells of a moving monolayer. `render_movie` makes its images."""
    dynamics = dynamics or Dynamics()
    scale = np.sqrt([dynamics.aspect_ratio, 1 / dynamics.aspect_ratio]) / diameter_px
    tissue = Tissue(np.random.default_rng(seed), shape * scale + 2 * _MARGIN, dynamics)
    for _ in range(dynamics.extrusion_frames + 2):  # reach the steady state
        tissue.advance()
    points = np.moveaxis(np.indices(shape), 0, -1) * scale
    labels, neighbours = np.empty((2, frame_count, *shape), np.int32)
    distances = np.empty(labels.shape, np.float32)
    for frame in range(frame_count):
        if frame:
            tissue.advance()
        labels[frame], neighbours[frame], distances[frame] = tissue.sample_cells(
            points - frame * np.array(dynamics.drift)
        )
    distances *= diameter_px
    extruded = frozenset(tissue.extruded)
    return Movie(labels, neighbours, distances, diameter_px, tissue.parents, extruded)


def sample_breaks(
    seed: int, movie: Movie, count: int, *, frame_counts: Pair = (3, 6), length: float = 0.4
) -> list[TimedBreak]:
    """Return up to `count` breaks of `length` cell diameters, of which no two share a cell.

    Each lasts from `frame_counts[0]` to `frame_counts[1]` frames. Its border is longer than the
    break and distant from the image boundary, from the frame before it to the frame after it.
    """
    rng, lengths = np.random.default_rng(seed), movie.border_lengths_px
    length_px, breaks = length * movie.diameter_px, list[TimedBreak]()
    for _ in range(count):
        duration = min(int(rng.integers(*frame_counts, endpoint=True)), len(lengths) - 2)
        first = int(rng.integers(1, len(lengths) - duration))
        frames = slice(first - 1, first + duration + 1)
        labels = movie.labels[frames]
        excluded = {cell for each in breaks for cell in each.cells}
        excluded |= {*labels[:, [0, -1]].ravel().tolist(), *labels[..., [0, -1]].ravel().tolist()}
        pairs = [
            pair
            for pair in lengths[first]
            if excluded.isdisjoint(pair)
            and all(each.get(pair, 0) > 1.2 * length_px for each in lengths[frames])
        ]
        if pairs:
            pair = pairs[rng.integers(len(pairs))]
            breaks.append(TimedBreak(pair, first, first + duration - 1, length_px))
    return breaks


def render_movie(
    seed: int,
    movie: Movie,
    breaks: list[TimedBreak] | None = None,
    *,
    photons: float = 150,
    final_brightness: float = 1,
) -> Array:
    """Return (T, Y, X) uint16 images with shot noise.

    `photons` is the count at a typical border's peak in the first frame. Exponential bleaching
    reduces it to the fraction `final_brightness` in the last frame.
    """
    rng = np.random.default_rng(seed)
    sigma_px = max(0.9, 0.02 * movie.diameter_px)
    expression = rng.lognormal(0, 0.15, max(movie.labels.max(), movie.neighbours.max()) + 1)
    pixels = np.moveaxis(np.indices(movie.labels.shape[1:]), 0, -1)
    images = np.empty(movie.labels.shape, np.uint16)
    for frame, brightness in enumerate(np.geomspace(1, final_brightness, len(images))):
        own, other = expression[movie.labels[frame]], expression[movie.neighbours[frame]]
        light = (
            (own + other) / 2 * np.exp(-0.5 * (movie.border_distances_px[frame] / sigma_px) ** 2)
        )
        for each in breaks or []:
            if each.first_frame <= frame <= each.last_frame:
                distances = compute_norms(pixels - movie.locate_border(frame, each.cells))
                light[
                    movie.get_border_mask(frame, each.cells) & (distances < each.length_px / 2)
                ] = 0
        images[frame] = rng.poisson(photons * brightness * blur_image(light + 0.12 * own, 0.6))
    return images


def simulate_segmentation(
    rng: np.random.Generator,
    labels: Array,
    error_rate: float = 0,
    *,
    has_partial_cells: bool = False,
) -> Array:
    """Return a segmentation of one frame's true `labels`, with label values in random order.

    Cells at the image boundary are 0 unless `has_partial_cells`. A fraction `error_rate` of the cells
    is merged with a neighbour, split, omitted, or given a small false cell at its outline.
    """
    segments = labels * (has_partial_cells | ~np.isin(labels, get_boundary_labels(labels)))
    cells = np.unique(segments[segments > 0])
    for cell in cells[rng.random(len(cells)) < error_rate]:
        mask = segments == cell
        if not mask.any():
            continue
        outline = np.argwhere(binary_dilation(mask) & ~mask)
        point, pixels = outline[rng.integers(len(outline))], np.argwhere(mask)
        error = rng.choice(["merge", "split", "omit", "insert"], p=[0.45, 0.3, 0.15, 0.1])
        if error == "split":
            heights = pixels @ rng.normal(size=2)
            is_cut = heights > np.quantile(heights, rng.uniform(0.5, 0.85))
            segments[tuple(pixels[is_cut].T)] = segments.max() + 1
        elif error == "insert":
            distances = compute_norms(np.moveaxis(np.indices(mask.shape), 0, -1) - point)
            segments[distances < rng.uniform(0.1, 0.2) * np.sqrt(len(pixels))] = segments.max() + 1
        else:
            segments[mask] = segments[tuple(point)] if error == "merge" else 0
    cells, table = np.unique(segments[segments > 0]), np.zeros(segments.max() + 1, np.int32)
    table[cells] = rng.permutation(len(cells)) + 1
    return remap_labels(segments, table)
