"""Smooth random functions of position, and the flows that deform a mosaic without tearing it."""

from dataclasses import dataclass

import numpy as np

from tj_skeleton.geometry.arrays import Array, Points, PointValues, Shape, compute_norms
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.simulation.sampling import sample_log_uniform

_SHEAR_COUNT = 14


@dataclass(frozen=True, eq=False)
class Boundary:
    """A circle through the field that bounds a specimen, a wound or an unstained region."""

    centre: Array
    radius_px: float
    sign: int  # 1 if the tissue lies inside the circle, and -1 if it lies outside

    @staticmethod
    def from_random(rng: np.random.Generator, shape: Shape, diameter_px: float) -> "Boundary":
        radius_px, angle = diameter_px * sample_log_uniform(rng, 3, 80), rng.uniform(0, 2 * np.pi)
        crossing = rng.uniform(0.1, 0.9, 2) * shape
        centre = crossing + radius_px * np.array([np.sin(angle), np.cos(angle)])
        return Boundary(centre, radius_px, 1 if rng.random() < 0.75 else -1)

    def compute_distances(self, points: Points) -> PointValues:
        """Return the distance of `points` (..., 2) beyond the boundary; it is negative in the tissue."""
        return self.sign * (compute_norms(points - self.centre) - self.radius_px)


def sample_wave_field(rng: np.random.Generator, points: Points, wavelength: float) -> PointValues:
    """Evaluate a smooth random function of unit variance at `points`."""
    angles = rng.uniform(0, 2 * np.pi, 6)
    vectors = np.array([np.sin(angles), np.cos(angles)]) * rng.uniform(0.5, 1.3, 6)
    phases = points @ vectors * (2 * np.pi / wavelength) + rng.uniform(0, 2 * np.pi, 6)
    values: PointValues = np.sin(phases).sum(axis=1) / np.sqrt(3)
    return values


def shear_paths(rng: np.random.Generator, paths: Paths, strain: float, size_px: float) -> Paths:
    """Apply successive sinusoidal shears of wavelength `size_px`. No shear makes two paths cross."""
    y, x = paths.points.T.astype(np.float32)
    envelope = 0.7 + 0.5 * sample_wave_field(rng, paths.points, max(6 * size_px, 150))
    envelope = envelope.clip(0, 1.3).astype(np.float32)
    for _ in range(_SHEAR_COUNT):
        angle, rate = rng.uniform(0, np.pi), 2 * np.pi / size_px * rng.uniform(0.6, 1.5)
        sin, cos = float(np.sin(angle)), float(np.cos(angle))
        phase = (y * sin + x * cos) * rate + rng.uniform(0, 2 * np.pi)
        shift = strain / rate * envelope * np.sin(phase)
        y, x = y + shift * cos, x - shift * sin
    return paths.with_points(np.column_stack([y, x]).astype(np.float64))
