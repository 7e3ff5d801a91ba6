"""A simulated confocal z-stack of a curved RPE monolayer, at the paper's pixel size."""

import numpy as np

from tj_skeleton.geometry.arrays import Shape, blur_image
from tj_skeleton.simulation.borders import render_borders
from tj_skeleton.simulation.cytoplasm import render_cells, render_particles
from tj_skeleton.simulation.mosaic import MosaicParameters, make_mosaic
from tj_skeleton.simulation.specimen import Specimen
from tj_skeleton.simulation.staining import Stain, sample_gaps
from tj_skeleton.simulation.textures import generate_smooth_noise

PIXEL_SIZE_UM = 184.61 / 2048
CELL_DIAMETER_PX = 240
_SECTION_SIGMA_SLICES = 0.75  # the optical section, widened by the junction's own depth
_CYTOPLASM_SIGMA_SLICES = 3.0
_PARTICLE_DEPTHS = (0.0, 2.0, 3.5)  # slices below the surface; a third of the granules lie in it
_OFFSET, _GAIN, _READ_NOISE = 100, 12, 0.6  # counts, counts per photon, and photons


def simulate_stack(
    seed: int,
    *,
    shape: Shape = (2048, 2048),
    slices: int = 12,
    diameter_px: float = CELL_DIAMETER_PX,
    layout: MosaicParameters | None = None,
    stain: Stain | None = None,
    photons: float = 60,
    relief: float = 1.5,
    tilt: float = 0.0,
    haze_fraction: float = 0.6,
) -> Specimen:
    """Simulate a (Z, H, W) uint16 stack. By default, 3% of the border length is in 2-6 um gaps.

    Parameters
    ----------
    shape, diameter_px, layout, stain, photons
        As in `simulate_field`.
    relief : float
        Standard deviation of the monolayer's height, in slices.
    tilt : float
        Rise of the monolayer across the image width, in slices.
    haze_fraction : float
        Fraction of the out-of-focus light that passes the pinhole.
    """
    rng = np.random.default_rng(seed)
    mosaic = make_mosaic(rng, shape, diameter_px, layout or MosaicParameters(giant_fraction=0.01))
    stain = stain or Stain(gap_fraction=0.03)
    levels = sample_gaps(rng, mosaic, stain)
    borders, cells = render_borders(rng, mosaic, stain, levels), render_cells(rng, mosaic, stain)
    haze = blur_image(borders, 3.5 * stain.border_sigma * diameter_px)
    particles = render_particles(rng, mosaic, stain)
    depth = np.array(_PARTICLE_DEPTHS, np.float32)[mosaic.regions % len(_PARTICLE_DEPTHS)]
    surface_z = (slices - 1) / 2 + relief * generate_smooth_noise(rng, shape, 4 * diameter_px).clip(
        -2.5, 2.5
    )
    surface_z += np.linspace(0, tilt, shape[1], dtype=np.float32)
    gain = photons * np.exp(0.15 * generate_smooth_noise(rng, shape, 6 * diameter_px))

    stack = np.empty((slices, *shape), np.uint16)
    for z in range(slices):
        z_offset = z - surface_z
        focus_weight = np.exp(-0.5 * (z_offset / _SECTION_SIGMA_SLICES) ** 2)
        intensity = borders * focus_weight + haze * (1 - focus_weight) * (
            haze_fraction / (1 + z_offset**2 / 4)
        )
        intensity += cells * np.exp(-0.5 * ((z_offset - 1) / _CYTOPLASM_SIGMA_SLICES) ** 2)
        intensity += particles * np.exp(-0.5 * ((z_offset - depth) / _SECTION_SIGMA_SLICES) ** 2)
        intensity = intensity.clip(0) * gain
        # Shot and read noise in one draw: Poisson sampling would take five times as long.
        intensity += np.sqrt(intensity + _READ_NOISE**2) * rng.standard_normal(shape, np.float32)
        stack[z] = (_OFFSET + _GAIN * intensity).clip(0, 65535).round()
    return Specimen(stack, mosaic, levels, PIXEL_SIZE_UM * CELL_DIAMETER_PX / diameter_px)
