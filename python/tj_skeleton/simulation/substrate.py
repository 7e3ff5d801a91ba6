"""The fluorescence of cell-free regions, with a median of about 1."""

import numpy as np

from tj_skeleton.geometry.arrays import Image, Shape, blur_image
from tj_skeleton.simulation.sampling import sample_log_uniform
from tj_skeleton.simulation.textures import (
    generate_grain,
    generate_smooth_noise,
    render_fibres,
    render_spots,
    warp_randomly,
)


def render_cell_free_texture(rng: np.random.Generator, shape: Shape, diameter_px: float) -> Image:
    """Render a random mixture of haze, blotches, streaks, fibres and particles."""
    cell_count = shape[0] * shape[1] / diameter_px**2
    pattern: Image = np.zeros(shape, np.float32)
    if rng.random() < 0.4:  # single-scale haze, whose random ridges close into loops
        size_px = diameter_px * sample_log_uniform(rng, 0.1, 0.8)
        pattern = generate_grain(rng, shape, size_px) * sample_log_uniform(rng, 0.1, 0.7)
        if rng.random() < 0.6:
            return np.asarray(np.exp(pattern))
    elif rng.random() < 0.9:
        stretch = sample_log_uniform(rng, 1, 4) if rng.random() < 0.6 else 1
        slope, scale = rng.uniform(-0.2, 0.6), sample_log_uniform(rng, 0.7, 1.4)
        for size in (0.12 * scale, 0.28 * scale, 0.7 * scale, 2.5 * scale):
            layer = generate_smooth_noise(rng, shape, size * diameter_px, stretch=stretch)
            pattern += size**slope * rng.uniform(0.1, 0.45) * layer
        if rng.random() < 0.5:
            size_px = diameter_px * rng.uniform(0.5, 2)
            pattern = warp_randomly(rng, pattern, size_px, 0.3 * size_px)
    texture: Image = np.exp(pattern)
    if rng.random() < 0.4:
        contours = generate_smooth_noise(
            rng, shape, diameter_px * rng.uniform(0.25, 1), stretch=rng.uniform(1, 4)
        )
        patches = generate_smooth_noise(rng, shape, diameter_px * rng.uniform(0.3, 1)).clip(0)
        ridges = np.exp(-((contours / rng.uniform(0.15, 0.5)) ** 2))
        texture += rng.uniform(0.3, 2) * ridges * patches
    if rng.random() < 0.45:
        count = int(cell_count * sample_log_uniform(rng, 0.02, 1.5)) + 1
        length_px = diameter_px * sample_log_uniform(rng, 0.5, 6)
        sigma_px = max(0.6, diameter_px * sample_log_uniform(rng, 0.02, 0.12))
        fibres = render_fibres(rng, shape, count, length_px, sigma_px)
        texture += sample_log_uniform(rng, 0.4, 4) * fibres
    if rng.random() < 0.5:  # loose pigment
        sigma_px = max(0.6, diameter_px * sample_log_uniform(rng, 0.02, 0.15))
        spots = render_spots(rng, shape, cell_count * sample_log_uniform(rng, 0.05, 2), sigma_px)
        texture += sample_log_uniform(rng, 0.5, 5) * spots
    if rng.random() < 0.15:  # detached cells, or a nuclear channel selected by mistake
        body_count = cell_count * sample_log_uniform(rng, 0.03, 0.4)
        bodies = render_spots(rng, shape, body_count, diameter_px * rng.uniform(0.2, 0.7)) > 0.5
        texture *= 0.1 + 2 * blur_image(bodies.astype(np.float32), rng.uniform(0.6, 2))
    return texture


def render_choroid(rng: np.random.Generator, shape: Shape, diameter_px: float) -> Image:
    """Render the marbled layer under torn RPE, whose features are about as large as cells."""
    stretch = sample_log_uniform(rng, 1, 1.8)
    scale_px = diameter_px * sample_log_uniform(rng, 0.7, 1.4)
    pattern: Image = np.zeros(shape, np.float32)
    for size in (0.1, 0.2, 0.4, 0.9, 3):
        layer = generate_smooth_noise(rng, shape, size * scale_px, stretch=stretch)
        shaped = (layer, 1.3 - 1.6 * np.abs(layer), layer.clip(0) ** 2 - 0.5)[rng.integers(3)]
        pattern += rng.uniform(0.3, 1) * min(1, 4 * size * scale_px / diameter_px) * shaped
    size_px = diameter_px * rng.uniform(0.5, 2.5)
    pattern = warp_randomly(rng, pattern, size_px, size_px * sample_log_uniform(rng, 0.03, 0.25))
    texture = np.exp(sample_log_uniform(rng, 0.08, 0.35) * pattern)
    if rng.random() < 0.65:  # bundles of collagen, and the remains of torn cells
        count = int(texture.size / diameter_px**2 * sample_log_uniform(rng, 0.3, 5)) + 1
        length_px = diameter_px * sample_log_uniform(rng, 0.4, 3)
        fibres = render_fibres(rng, shape, count, length_px, rng.uniform(0.7, 1.8))
        patches = generate_smooth_noise(rng, shape, diameter_px * rng.uniform(0.5, 4))
        texture += sample_log_uniform(rng, 0.15, 0.9) * fibres * (patches + 0.7).clip(0)
    return np.asarray(texture)


def render_empty_slide(rng: np.random.Generator, shape: Shape, diameter_px: float) -> Image:
    """Render glass or medium: faint shading, with a few particles."""
    size_px = diameter_px * sample_log_uniform(rng, 0.5, 6)
    shading = np.exp(rng.uniform(0, 0.25) * generate_smooth_noise(rng, shape, size_px))
    count = shape[0] * shape[1] / diameter_px**2 * sample_log_uniform(rng, 0.002, 1)
    particles = render_spots(rng, shape, count, rng.uniform(0.6, 2))
    return np.asarray(shading + sample_log_uniform(rng, 0.5, 20) * particles)
