"""The fluorescence of a mosaic's borders, in units of a typical border's peak."""

import numpy as np

from tj_skeleton.geometry.arrays import (
    Image,
    PointValues,
    blur_image,
    compute_norms,
    sample_nearest,
)
from tj_skeleton.simulation.mosaic import Mosaic
from tj_skeleton.simulation.staining import Stain
from tj_skeleton.simulation.synthetic_damage import find_nearest_points
from tj_skeleton.simulation.textures import generate_grain, generate_smooth_noise, splat_points


def render_borders(
    rng: np.random.Generator, mosaic: Mosaic, stain: Stain, levels: PointValues
) -> Image:
    """Render the borders, given the stain left at each point of `mosaic.paths` in `levels`."""
    paths, shape, diameter_px = mosaic.paths, mosaic.shape, mosaic.diameter_px
    sigma_px = max(0.45, stain.border_sigma * diameter_px)
    intensity = levels * _sample_intensities(rng, mosaic, stain, sigma_px)
    flux = intensity * paths.point_lengths * np.sqrt(2 * np.pi)
    wide_weight = paths.repeat_per_point(rng.random(len(paths)) ** 2)
    sides = [1, -1] if stain.doubling else [0]
    points = np.concatenate(
        [paths.points + side * stain.doubling * diameter_px * paths.normals for side in sides]
    )
    image = np.zeros(shape, np.float32)
    wide_sigma_px = sigma_px * (1 + 2 * stain.width_spread)
    for weight, width_px in ((1 - wide_weight, sigma_px), (wide_weight, wide_sigma_px)):
        integrals = np.tile(flux * weight * width_px / len(sides), len(sides))
        image += splat_points(shape, points, integrals, width_px)
    if stain.plaque_width and image.any():
        image = _add_plaques(rng, image, mosaic, intensity, stain.plaque_width, sigma_px)
    if stain.fringe and len(paths):
        image *= rng.uniform(0.5, 1)
        image += _render_fringe(rng, mosaic, intensity, stain.fringe * diameter_px, sigma_px)
    if stain.border_speckle:
        puncta = generate_grain(rng, shape, rng.uniform(1, 2.5))
        image *= np.exp(stain.border_speckle * (puncta - stain.border_speckle / 2))
    halo_sigma_px = max(0.08 * diameter_px, 2.5 * sigma_px)
    image += stain.halo * halo_sigma_px / sigma_px * blur_image(image, halo_sigma_px)
    return stain.border_level * image


def _sample_intensities(
    rng: np.random.Generator, mosaic: Mosaic, stain: Stain, sigma_px: float
) -> PointValues:
    """Return the peak intensity at each point of an intact border."""
    paths = mosaic.paths
    bead_position = np.cumsum(paths.point_lengths) / max(stain.bead_size * mosaic.diameter_px, 1.0)
    knots = rng.normal(0, stain.beading, int(bead_position.max(initial=0)) + 2)
    angle = rng.uniform(0, np.pi)
    intensity = paths.repeat_per_point(rng.lognormal(0, stain.edge_spread, len(paths)))
    intensity *= 1 - stain.polarity * (paths.normals @ [np.sin(angle), np.cos(angle)]) ** 2
    if stain.expression_spread:
        expression = rng.lognormal(0, stain.expression_spread, len(mosaic.centres))
        intensity *= paths.repeat_per_point(expression[mosaic.sides].mean(axis=1))
    intensity = intensity.clip(stain.min_edge_level)
    intensity *= np.exp(np.interp(bead_position, np.arange(len(knots)), knots))
    junction_distance = np.minimum(*paths.end_distances)
    intensity *= 1 + stain.junction_glow * np.exp(-((junction_distance / (2 * sigma_px)) ** 2))
    return intensity


def _add_plaques(
    rng: np.random.Generator,
    image: Image,
    mosaic: Mosaic,
    intensity: PointValues,
    half_width: float,
    sigma_px: float,
) -> Image:
    """Widen stretches of border into ragged, reticular bands with a brighter outline."""
    shape, diameter_px = mosaic.shape, mosaic.diameter_px
    distance, nearest = find_nearest_points(mosaic.paths, shape)
    raggedness = generate_smooth_noise(rng, shape, max(2, diameter_px * rng.uniform(0.04, 0.12)))
    extent = generate_smooth_noise(rng, shape, diameter_px * rng.uniform(0.2, 0.7))
    extent += rng.uniform(0.1, 0.5) * raggedness + rng.uniform(-0.4, 0.8)
    half_width_px = half_width * diameter_px * extent.clip(0, 2.2)
    coverage = (half_width_px - distance + 0.5).clip(0, 1) * (half_width_px - 1).clip(0, 1)
    mesh = generate_smooth_noise(rng, shape, rng.uniform(1.5, 4), stretch=rng.uniform(1, 3))
    plaques = rng.uniform(0.3, 0.9) * np.exp(rng.uniform(0.1, 0.7) * (0.8 - np.abs(mesh)))
    plaques += rng.uniform(0, 1) * np.exp(-(((half_width_px - distance) / 1.5) ** 2))
    plaques *= coverage * intensity.astype(np.float32)[nearest]
    centreline = image * (1 - rng.uniform(0.3, 1) * coverage)
    return np.asarray(centreline + blur_image(plaques, 0.8 * sigma_px))


def _render_fringe(
    rng: np.random.Generator,
    mosaic: Mosaic,
    intensity: PointValues,
    length_px: float,
    sigma_px: float,
) -> Image:
    """Render patches of streaks through the borders: perpendicular to them, or all parallel."""
    paths = mosaic.paths
    count = int(paths.lengths.sum() / (sigma_px * rng.uniform(1.5, 5))) + 1
    sites = rng.integers(len(intensity), size=count)
    direction = paths.normals[sites] + rng.normal(0, 0.3, (count, 2)) + rng.normal(0, 0.8, 2)
    direction /= compute_norms(direction)[:, None]
    patches = generate_smooth_noise(rng, mosaic.shape, 0.5 * mosaic.diameter_px)
    lengths = (0.6 + 0.6 * sample_nearest(patches, paths.points[sites])).clip(0, 2)
    lengths = lengths * length_px * rng.lognormal(0, 0.4, count)
    step_count = int(2 * length_px) + 3
    positions = np.linspace(-0.5, 0.5, step_count) + rng.normal(0, 0.3, (count, 1))
    offsets = direction[:, None] * (lengths[:, None] * positions)[..., None]
    points = (paths.points[sites, None] + offsets).reshape(-1, 2)
    flux = intensity[sites] * rng.lognormal(-0.6, 0.5, count) * lengths * 2.5 * sigma_px
    return splat_points(mosaic.shape, points, np.repeat(flux / step_count, step_count), sigma_px)
