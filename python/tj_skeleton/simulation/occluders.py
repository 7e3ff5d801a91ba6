"""Bright structures that lie over the tissue and hide its borders: debris, fibres and cilia."""

import numpy as np

from tj_skeleton.geometry.arrays import Image, Shape, blur_image, is_inside_image
from tj_skeleton.simulation.mosaic import Mosaic
from tj_skeleton.simulation.sampling import sample_choice, sample_log_uniform
from tj_skeleton.simulation.textures import (
    generate_smooth_noise,
    render_fibres,
    render_spots,
    splat_points,
    warp_randomly,
)


def render_occluders(rng: np.random.Generator, mosaic: Mosaic) -> Image:
    """Render one random kind of occluder, or none, in units of a typical border's peak."""
    kind = sample_choice(rng, {"none": 0.74, "debris": 0.15, "fibres": 0.06, "cilia": 0.05})
    if kind == "debris":
        return render_debris(rng, mosaic.shape, mosaic.diameter_px)
    if kind == "fibres":
        return _render_fibre_bundles(rng, mosaic.shape, mosaic.diameter_px)
    if kind == "cilia" and mosaic.diameter_px > 16:
        return _render_cilia(rng, mosaic)
    return np.zeros(mosaic.shape, np.float32)


def render_debris(rng: np.random.Generator, shape: Shape, diameter_px: float) -> Image:
    """Render clumps of one random size, from a fraction of a cell to several cells."""
    size = sample_log_uniform(
        rng, *sample_choice(rng, {(0.04, 0.16): 0.4, (0.16, 1): 0.35, (1, 3): 0.25})
    )
    per_cell = sample_log_uniform(rng, 0.02, 0.3) * min(1, 0.16 / size) ** 1.7
    size_px = size * diameter_px
    clumps = render_spots(rng, shape, 1 + per_cell * shape[0] * shape[1] / diameter_px**2, size_px)
    clumps = warp_randomly(rng, clumps, size_px, rng.uniform(0, 0.4) * size_px)
    if rng.random() < 0.6:  # solid, with a sharp outline
        clumps = blur_image((clumps > 0.4).astype(np.float32), rng.uniform(0.4, 1.5))
    noise = generate_smooth_noise(rng, shape, size_px * sample_log_uniform(rng, 0.1, 1))
    return np.asarray(
        sample_log_uniform(rng, 1.3, 10) * clumps**2 * np.exp(rng.uniform(0, 0.4) * noise)
    )


def _render_fibre_bundles(rng: np.random.Generator, shape: Shape, diameter_px: float) -> Image:
    """Render nerve fibres and folds, which are longer and brighter than borders."""
    sigma_px = max(0.8, diameter_px * sample_log_uniform(rng, 0.03, 0.3))
    count = 1 + int(sample_log_uniform(rng, 0.3, 12) / sigma_px)
    length_px = min(diameter_px * rng.uniform(4, 25), 500)
    fibres = render_fibres(rng, shape, count, length_px, sigma_px)
    strands = generate_smooth_noise(rng, shape, rng.uniform(1.5, 5), stretch=rng.uniform(1, 8))
    return np.asarray(
        sample_log_uniform(rng, 1.2, 6) * fibres * np.exp(rng.uniform(0, 0.45) * strands)
    )


def _render_cilia(rng: np.random.Generator, mosaic: Mosaic) -> Image:
    """Render a tuft of cilia on some of the cells, which extends over their borders."""
    centres, semi_axes, _ = mosaic.ellipses
    is_ciliated = rng.random(len(centres)) < sample_log_uniform(rng, 0.03, 0.18)
    is_ciliated &= is_inside_image(centres, mosaic.shape) & ~mosaic.is_cell_free
    centres, radii = centres[is_ciliated], semi_axes[is_ciliated].mean(axis=1)
    size = (len(centres), int(sample_log_uniform(rng, 120, 500)), 1)
    bases = (
        np.sqrt(rng.random(size)) * np.exp(2j * np.pi * rng.random(size)) * rng.uniform(0.5, 0.95)
    )
    directions = bases + 0.5 * np.exp(2j * np.pi * rng.random(size))
    steps = np.linspace(0, rng.uniform(0.1, 0.3), 8)
    offsets = (bases + directions * steps) * radii[:, None, None]
    points = np.stack([offsets.imag, offsets.real], axis=-1) + centres[:, None, None]
    # The mean intensity inside a tuft is then about `level`.
    level = sample_log_uniform(rng, 1.5, 7)
    flux = (
        level
        * np.pi
        * radii[:, None, None] ** 2
        / (size[1] * len(steps))
        * rng.lognormal(0, 0.5, size)
    )
    weights = np.broadcast_to(flux, offsets.shape).ravel()
    return splat_points(mosaic.shape, points.reshape(-1, 2), weights, rng.uniform(0.5, 1.1))
