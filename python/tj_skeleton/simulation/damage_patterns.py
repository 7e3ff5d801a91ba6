"""Where a border network has lost its stain: several patterns, at any fraction up to total loss."""

import numpy as np

from tj_skeleton.geometry.arrays import (
    PointMask,
    PointValues,
    Shape,
    is_inside_image,
    sample_nearest,
)
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.simulation.sampling import sample_choice, sample_log_uniform
from tj_skeleton.simulation.textures import generate_smooth_noise

# Each pattern, with its probability in training.
DAMAGE_PATTERNS = {"gaps": 0.23, "middles": 0.11, "borders": 0.29, "dots": 0.2, "patches": 0.17}
_MIN_GAP_SIGMAS = 3.5  # one and a half border widths


def sample_damage_fraction(rng: np.random.Generator) -> float:
    """Return the fraction of the border to damage. It is often 0, so that noise implies no damage."""
    slight, heavy = sample_log_uniform(rng, 0.015, 0.2), rng.uniform(0.1, 0.97)
    return sample_choice(rng, {0.0: 0.34, slight: 0.27, heavy: 0.33, 1.0: 0.06})


def select_lost_points(
    rng: np.random.Generator,
    paths: Paths,
    shape: Shape,
    diameter_px: float,
    pattern: str,
    fraction: float,
    min_gap_px: float = 0,
) -> PointMask:
    """Select `fraction` of the border length inside the image, in one of `DAMAGE_PATTERNS`.

    Typical gaps are longer than `min_gap_px`.
    """
    lengths = paths.point_lengths * is_inside_image(paths.points, shape)
    if fraction >= 1 or fraction <= 0 or not lengths.any():
        return np.full(len(lengths), fraction >= 1)
    rank = _rank_points(rng, paths, shape, diameter_px, pattern, fraction, min_gap_px)
    rank = rank + 1e-6 * paths.repeat_per_point(rng.random(len(paths)))
    is_lost: PointMask = rank <= np.quantile(rank, fraction, weights=lengths, method="inverted_cdf")
    return is_lost


def sample_stain_levels(
    rng: np.random.Generator,
    paths: Paths,
    shape: Shape,
    diameter_px: float,
    fraction: float,
    border_sigma_px: float,
) -> PointValues:
    """Return the stain left at each point, from 0 to 1, with about `fraction` of it damaged.

    Typical gaps are long enough to be resolved in a border of `border_sigma_px`.
    """
    is_lost = np.zeros(len(paths.points), bool)
    pattern_count = 1 if rng.random() < 0.78 else 2
    for _ in range(pattern_count):
        pattern, part = sample_choice(rng, DAMAGE_PATTERNS), (1 - fraction) ** (1 / pattern_count)
        is_lost |= select_lost_points(
            rng, paths, shape, diameter_px, pattern, 1 - part, _MIN_GAP_SIGMAS * border_sigma_px
        )
    if fraction < 1 and rng.random() < 0.12:  # a part of the field is spared
        spared = generate_smooth_noise(rng, shape, diameter_px * rng.uniform(2, 6))
        is_lost &= sample_nearest(spared, paths.points) < 0.3
    residue = sample_choice(rng, {0: 0.72, rng.uniform(0, 0.15): 0.2, rng.uniform(0.1, 0.6): 0.08})
    # The level is relative to the intact borders, so it is undefined where hardly any are left.
    residue *= min(1, 2 * (1 - fraction))
    return np.where(is_lost, residue * paths.repeat_per_point(rng.uniform(0.7, 1.3, len(paths))), 1)


def _rank_points(
    rng: np.random.Generator,
    paths: Paths,
    shape: Shape,
    diameter_px: float,
    pattern: str,
    fraction: float,
    min_gap_px: float,
) -> PointValues:
    """Return a rank for each point. Points with lower ranks lose their stain first."""

    def sample_per_edge() -> PointValues:
        return paths.repeat_per_point(rng.random(len(paths)))

    def sample_along_edges(size_px: float) -> PointValues:
        position = np.cumsum(paths.point_lengths) / size_px + 2 * paths.path_indices
        knots = rng.random(int(position[-1]) + 2)
        return np.asarray(np.interp(position, np.arange(len(knots)), knots))

    if pattern == "borders":
        return sample_per_edge()
    if pattern == "patches":
        size_px = diameter_px * sample_log_uniform(rng, 0.3, 5)
        return sample_nearest(generate_smooth_noise(rng, shape, size_px), paths.points)
    if pattern == "middles":  # one gap in an edge, which grows towards its junctions
        centre = 0.5 + rng.choice([0, rng.random()]) * (sample_per_edge() - 0.5)
        position = paths.arc_lengths / paths.repeat_per_point(paths.lengths + 1e-9)
        delay = sample_log_uniform(rng, 0.05, 6) * sample_per_edge()
        return np.asarray(np.abs(position - centre) + delay)
    if pattern == "gaps":
        size_px = max(3, 1.5 * min_gap_px, diameter_px * sample_log_uniform(rng, 0.1, 0.8))
        if rng.random() < 0.4:
            return sample_along_edges(size_px)
        segment = (paths.arc_lengths / size_px + sample_per_edge()).astype(int)
        segment += paths.repeat_per_point(np.cumsum(paths.lengths // size_px + 2).astype(int))
        return np.asarray(rng.random(segment.max() + 1)[segment])
    resolved_px = max(0.8 / min(fraction, 1 - fraction) ** 0.7, min_gap_px / min(fraction, 0.6))
    period_px = max(3, diameter_px * sample_log_uniform(rng, 0.08, 0.5), resolved_px)
    phase = paths.arc_lengths / period_px + sample_per_edge()
    phase += rng.choice([0, rng.uniform(0, 1)]) * sample_along_edges(period_px)
    jitter = rng.choice([0, rng.uniform(0, 0.6)]) * sample_along_edges(period_px)
    return np.asarray(np.abs(phase % 1 - 0.5) + jitter)
