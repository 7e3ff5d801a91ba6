"""Secondary channels of a simulated mosaic, with ground truth: a junction protein, and nuclei."""

from dataclasses import dataclass

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, blur_image, is_inside_image, sample_nearest
from tj_skeleton.geometry.labels import sum_by_label
from tj_skeleton.geometry.raster import draw_lines
from tj_skeleton.simulation.borders import render_borders
from tj_skeleton.simulation.cytoplasm import render_cells, render_particles
from tj_skeleton.simulation.mosaic import Mosaic
from tj_skeleton.simulation.specimen import Specimen
from tj_skeleton.simulation.staining import Stain, sample_gaps
from tj_skeleton.simulation.textures import generate_smooth_noise

_SUBPIXEL_FACTOR = 16  # fixed-point units per pixel, for OpenCV's `shift` argument
_NUCLEUS_SIGMA_SLICES = 1.2  # Gaussian extent of a nucleus along z


def simulate_protein(
    seed: int,
    mosaic: Mosaic,
    stain: Stain,
    *,
    levels: Array | None = None,
    photons: float = 80,
    shift_px: tuple[float, float] = (0, 0),
) -> Specimen:
    """Simulate a second junction protein on `mosaic`, as a uint16 image.

    Parameters
    ----------
    levels : (N,) float, optional
        Remaining stain at each point of `mosaic.paths`, from 0 to 1. By default, gaps are sampled
        from `stain`.
    photons : float
        Photon count at the peak of a typical border.
    shift_px : (y, x)
        Translation of the channel relative to `mosaic`.
    """
    rng = np.random.default_rng(seed)
    levels = sample_gaps(rng, mosaic, stain) if levels is None else levels
    intensity = render_borders(rng, mosaic, stain, levels) + render_cells(rng, mosaic, stain)
    intensity += render_particles(rng, mosaic, stain)
    translation = np.array([[1, 0, shift_px[1]], [0, 1, shift_px[0]]], float)
    intensity = cv2.warpAffine(
        intensity, translation, intensity.shape[::-1], borderMode=cv2.BORDER_REPLICATE
    )
    return Specimen(
        rng.poisson(photons * (intensity.clip(0) + 0.02)).astype(np.uint16), mosaic, levels
    )


@dataclass(frozen=True, kw_only=True)
class NuclearStain:
    """The defaults resemble DAPI in mouse RPE. Lengths are in cell diameters."""

    count_fractions: tuple[float, ...] = (0.03, 0.57, 0.37, 0.03)  # cells with 0, 1, 2, 3 nuclei
    radius: float = 0.16
    size_spread: float = 0.08  # log-normal
    elongation: float = 1.3  # maximum axis ratio
    spacing: tuple[float, float] = (0.9, 1.15)  # of a cell's nuclei; at 1 they just touch
    brightness_spread: float = 0.25  # log-normal
    chromatin: float = 0.2  # log-normal texture
    blur: float = 0.015
    background: float = 0.06
    photons: float = 60


@dataclass(frozen=True, eq=False)
class NuclearSpecimen:
    image: Array
    centres: Array  # (y, x)
    counts: Array  # nucleus count of each region of the mosaic


def simulate_nuclei(
    seed: int, mosaic: Mosaic, stain: NuclearStain | None = None, *, depths: Array | None = None
) -> NuclearSpecimen:
    """Simulate a uint16 nuclear channel for `mosaic`. Larger cells get more nuclei.

    Parameters
    ----------
    depths : (Z,) or (Z, W) float, optional
        Distance of each slice from the nuclei, in slices. If given, the image is (Z, H, W).
    """
    rng, stain = np.random.default_rng(seed), stain or NuclearStain()
    shape, diameter = mosaic.shape, mosaic.diameter_px
    area = sum_by_label(mosaic.regions, label_count=len(mosaic.centres))
    cell_indices = np.flatnonzero((area > 0.15 * diameter**2) & ~mosaic.is_cell_free)
    coordinate_sums = np.column_stack(
        [sum_by_label(mosaic.regions, axis)[cell_indices] for axis in np.indices(shape)]
    )
    counts = np.zeros(len(area), int)
    sorted_counts = np.sort(
        rng.choice(len(stain.count_fractions), len(cell_indices), p=stain.count_fractions)
    )
    counts[
        cell_indices[np.argsort(area[cell_indices] * rng.lognormal(0, 0.1, len(cell_indices)))]
    ] = sorted_counts
    border_distance = cv2.distanceTransform(1 - draw_lines(mosaic.paths, shape), cv2.DIST_L2, 3)

    intensity, centres = np.zeros(shape, np.float32), [np.empty((0, 2))]
    for cell_index, centroid in zip(
        cell_indices, coordinate_sums / area[cell_indices, None], strict=True
    ):
        radii = stain.radius * diameter * rng.lognormal(0, stain.size_spread, counts[cell_index])
        cell_nuclei = _sample_nucleus_centres(rng, centroid, radii, stain, border_distance)
        counts[cell_index] = len(cell_nuclei)
        centres.append(cell_nuclei)
        for (y, x), radius in zip(
            _SUBPIXEL_FACTOR * cell_nuclei, _SUBPIXEL_FACTOR * radii, strict=False
        ):
            stretch = rng.uniform(1, stain.elongation) ** 0.5
            axes = round(radius * stretch), round(radius / stretch)
            level, angle = rng.lognormal(0, stain.brightness_spread), rng.uniform(0, 180)
            outline = cv2.ellipse2Poly((round(x), round(y)), axes, round(angle), 0, 360, 10)
            cv2.fillConvexPoly(
                intensity, np.array(outline), level, shift=_SUBPIXEL_FACTOR.bit_length() - 1
            )
    intensity *= np.exp(
        stain.chromatin * generate_smooth_noise(rng, shape, 0.3 * stain.radius * diameter)
    )
    intensity = blur_image(intensity, max(0.6, stain.blur * diameter))
    if depths is not None:
        intensity = intensity * np.exp(-0.5 * (depths / _NUCLEUS_SIGMA_SLICES) ** 2).reshape(
            len(depths), 1, -1
        )
    intensity = (intensity + stain.background) * np.exp(
        0.2 * generate_smooth_noise(rng, shape, 5 * diameter)
    )
    image = rng.poisson(stain.photons * intensity).astype(np.uint16)
    return NuclearSpecimen(image, np.concatenate(centres), counts)


def _sample_nucleus_centres(
    rng: np.random.Generator,
    centroid: Array,
    radii: Array,
    stain: NuclearStain,
    border_distance: Array,
) -> Array:
    """Return (N, 2) centres on a ring around `centroid`, without those outside the image.

    Of six random rotations, the one with the largest minimum `border_distance` is used.
    """
    count = len(radii)
    if not count:
        return np.empty((0, 2))
    ring_radius = (
        radii.mean() * rng.uniform(*stain.spacing) / np.sin(np.pi / count) if count > 1 else 0
    )
    angles = rng.uniform(0, 2 * np.pi, (6, 1)) + 2 * np.pi * np.arange(count) / count
    candidates = centroid + rng.normal(0, 0.2 * radii.mean(), (6, 1, 2))
    candidates = candidates + ring_radius * np.stack([np.sin(angles), np.cos(angles)], axis=-1)
    clearance = (
        sample_nearest(border_distance, candidates.reshape(-1, 2)).reshape(6, count).min(axis=1)
    )
    best: Array = candidates[clearance.argmax()]
    visible: Array = best[is_inside_image(best, border_distance.shape)]
    return visible
