"""The fluorescence between a mosaic's borders, in units of a typical border's peak."""

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, Image, blur_image, compute_norms, is_inside_image
from tj_skeleton.simulation import substrate
from tj_skeleton.simulation.mosaic import Mosaic
from tj_skeleton.simulation.staining import Stain
from tj_skeleton.simulation.textures import (
    generate_grain,
    generate_smooth_noise,
    render_fibres,
    render_spots,
    splat_points,
)

_SUBSTRATES = {
    "mixed": substrate.render_cell_free_texture,
    "choroid": substrate.render_choroid,
    "empty": substrate.render_empty_slide,
}


def render_cells(
    rng: np.random.Generator, mosaic: Mosaic, stain: Stain, interiors: Array | None = None
) -> Image:
    """Render the cytoplasm and nuclei, and the substrate in cell-free regions.

    Parameters
    ----------
    interiors : (N, S, S) float32, optional
        Real cell interiors, each mapped onto the disk inscribed in its tile. If given, they
        replace the simulated cytoplasm and nuclei.
    """
    shape, diameter_px = mosaic.shape, mosaic.diameter_px
    if interiors is None:
        sigma_px = max(0.5, 0.7 * stain.border_sigma * diameter_px)
        image = blur_image(_render_cytoplasm(rng, mosaic, stain), sigma_px)
    else:
        image = blur_image(_map_interiors(rng, mosaic, interiors), 0.4)
    if mosaic.is_cell_free.any():
        texture = _SUBSTRATES[stain.substrate](rng, shape, stain.cell_free_grain * diameter_px)
        weight = blur_image(mosaic.cell_free_mask.astype(np.float32), 0.8)
        image += weight * (stain.cell_free_level * blur_image(texture, 0.6) - image)
    return image


def render_particles(rng: np.random.Generator, mosaic: Mosaic, stain: Stain) -> Image:
    """Render granules throughout the tissue, and vesicles beside its borders."""
    shape, diameter_px, paths = mosaic.shape, mosaic.diameter_px, mosaic.paths
    cell_count = shape[0] * shape[1] / diameter_px**2
    sigma_px = max(0.5, stain.granule_sigma * diameter_px)
    granules = render_spots(rng, shape, stain.granules_per_cell * cell_count, sigma_px)
    image = stain.granule_level * granules
    if stain.vesicles_per_cell and len(paths):
        count = int(stain.vesicles_per_cell * cell_count / 10) + 1
        sites = np.concatenate(
            [rng.choice(paths.first_indices, count), rng.integers(len(paths.points), size=count)]
        )
        points = np.repeat(paths.points[sites], 5, axis=0)
        points += rng.normal(0, diameter_px * rng.uniform(0.025, 0.09), points.shape)
        integrals = rng.lognormal(-0.5, 0.6, len(points)) * 2 * np.pi * sigma_px**2
        image += splat_points(shape, points, integrals, sigma_px)
    if stain.substrate == "empty" and mosaic.is_cell_free.any():
        image *= ~mosaic.cell_free_mask
    return image


def _render_cytoplasm(rng: np.random.Generator, mosaic: Mosaic, stain: Stain) -> Image:
    shape, diameter_px = mosaic.shape, mosaic.diameter_px
    cell_count = shape[0] * shape[1] / diameter_px**2
    levels = stain.cytoplasm * rng.lognormal(0, stain.cell_spread, len(mosaic.centres))
    if stain.bright_cell_fraction:
        relative_area = mosaic.ellipses[1].prod(axis=1) / (diameter_px / 2) ** 2
        probability = stain.bright_cell_fraction * np.where(relative_area < 0.35, 6, 1)
        levels += (rng.random(len(levels)) < probability) * rng.lognormal(-0.3, 0.6, len(levels))
    image: Image = levels.astype(np.float32)[mosaic.regions]
    if stain.doming:
        depth = cv2.distanceTransform(1 - mosaic.border_mask, cv2.DIST_L2, 3)
        depth = depth.clip(max=sum(shape))  # it is the largest float in an image without borders
        profile = np.tanh(depth / (rng.uniform(0.1, 0.35) * diameter_px))
        image *= np.exp(stain.doming * (profile - 0.7))
    if stain.nuclei or stain.nuclear_rim:
        image += _render_nuclei(rng, mosaic, stain)
    mottle = generate_smooth_noise(rng, shape, stain.mottle_size * diameter_px)
    mottle += generate_smooth_noise(rng, shape, 0.4 * diameter_px) / 2
    image = image.clip(0) * np.exp(stain.mottling * mottle)
    if stain.pigment_per_cell:
        sigma_px = max(0.6, diameter_px * rng.uniform(0.015, 0.07))
        image *= np.exp(-render_spots(rng, shape, stain.pigment_per_cell * cell_count, sigma_px))
    if stain.speckle:
        grain = generate_grain(rng, shape, rng.uniform(1, 2.5))
        image *= np.exp(stain.speckle * (grain - stain.speckle / 2))
    if stain.fibre_level:
        count = int(cell_count * rng.uniform(0.3, 3)) + 1
        sigma_px = max(0.5, stain.border_sigma * diameter_px)
        image += stain.fibre_level * render_fibres(rng, shape, count, 0.8 * diameter_px, sigma_px)
    return np.asarray(image)


def _render_nuclei(rng: np.random.Generator, mosaic: Mosaic, stain: Stain) -> Image:
    """Render one nucleus in each cell, or two, as RPE cells often have."""
    image = np.zeros(mosaic.shape, np.float32)
    diameter_px, (height, width) = mosaic.diameter_px, mosaic.shape
    radius_px = stain.nucleus_radius * diameter_px
    centres, semi_axes, axes = mosaic.ellipses
    padded_shape = (height + int(diameter_px), width + int(diameter_px))
    has_nucleus = is_inside_image(centres + diameter_px / 2, padded_shape) & ~mosaic.is_cell_free
    has_nucleus &= semi_axes[:, 0] > 0.12 * diameter_px
    centres, semi_axes, axes = centres[has_nucleus], semi_axes[has_nucleus], axes[has_nucleus]
    sizes = 2 * radius_px * (2 * semi_axes / diameter_px).clip(max=1.6) ** stain.nucleus_scaling
    sizes *= rng.uniform(0.75, 1.15, sizes.shape)
    angles = np.degrees(np.arctan2(axes[:, 0, 0], axes[:, 1, 0])) + rng.normal(0, 15, len(sizes))
    offsets = rng.normal(0, 1, centres.shape)
    is_pair = rng.random(len(centres)) < rng.choice([0, 0.05, 0.5]) * (stain.nucleus_radius < 0.25)
    pair_scale = 0.9 * radius_px / compute_norms(offsets)
    offsets *= np.where(is_pair, pair_scale, stain.nucleus_offset * diameter_px)[:, None]
    rows = np.vstack(
        [
            np.column_stack([centres + offsets, sizes, angles]),
            np.column_stack([centres - offsets, sizes, angles])[is_pair],
        ]
    )
    spread = 0.3 if stain.nuclei > 0 else 0.15
    for (y, x, minor, major, angle), level in zip(
        rows.tolist(), rng.lognormal(0, spread, len(rows)).tolist(), strict=True
    ):
        box = ((x, y), (minor, major), angle)
        cv2.ellipse(image, box, stain.nuclei * level, -1)
        if stain.nuclear_rim:
            cv2.ellipse(image, box, (stain.nuclear_rim + max(stain.nuclei, 0)) * level, 1)
    if stain.nuclear_glow:
        glow = np.abs(blur_image(image, radius_px * rng.uniform(0.5, 1.2)))
        image += stain.nuclear_glow * glow
    edge_sigma_px = radius_px * rng.uniform(0.03, 0.1 if stain.nuclear_rim else 0.4)
    return blur_image(image, max(0.5, edge_sigma_px))


def _map_interiors(rng: np.random.Generator, mosaic: Mosaic, interiors: Array) -> Image:
    """Fill each region with a randomly rotated tile of `interiors`, stretched to its ellipse."""
    centres, semi_axes, axes = mosaic.ellipses
    tile_count, side = interiors.shape[:2]
    angles = rng.uniform(0, 2 * np.pi, len(centres))
    rotations = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]])
    transforms = rotations.transpose(2, 0, 1) @ (axes / (1.15 * semi_axes[:, None])).swapaxes(1, 2)
    y, x = np.indices(mosaic.shape, np.float32)
    y -= centres[:, 0].astype(np.float32)[mosaic.regions]
    x -= centres[:, 1].astype(np.float32)[mosaic.regions]
    row, column = (
        weights[0][mosaic.regions] * y + weights[1][mosaic.regions] * x
        for weights in transforms.transpose(1, 2, 0).astype(np.float32)
    )
    radius = np.hypot(row, column) + 1e-6
    reflected = (1 - np.abs(1 - radius % 2)) / radius  # corners beyond the disk mirror back into it
    row, column = ((1 + axis * reflected) * ((side - 1) / 2) for axis in (row, column))
    row += (side * rng.integers(tile_count, size=len(centres))).astype(np.float32)[mosaic.regions]
    return cv2.remap(interiors.reshape(-1, side), column, row, cv2.INTER_LINEAR)
