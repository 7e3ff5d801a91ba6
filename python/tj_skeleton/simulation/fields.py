"""A plain two-dimensional field with given parameters, for tests and benchmarks."""

import numpy as np

from tj_skeleton.geometry.arrays import Shape
from tj_skeleton.simulation.borders import render_borders
from tj_skeleton.simulation.cytoplasm import render_cells, render_particles
from tj_skeleton.simulation.mosaic import MosaicParameters, make_mosaic
from tj_skeleton.simulation.specimen import Specimen
from tj_skeleton.simulation.staining import Stain, sample_gaps


def simulate_field(
    seed: int,
    *,
    shape: Shape = (512, 512),
    diameter_px: float = 32,
    layout: MosaicParameters | None = None,
    stain: Stain | None = None,
    photons: float = 150,
) -> Specimen:
    """Return a 16-bit field with shot noise. `photons` is the count at a typical border's peak."""
    rng = np.random.default_rng(seed)
    mosaic = make_mosaic(rng, shape, diameter_px, layout or MosaicParameters())
    stain = stain or Stain(border_sigma=max(0.009, 0.9 / diameter_px), granules_per_cell=1)
    levels = sample_gaps(rng, mosaic, stain)
    light = render_borders(rng, mosaic, stain, levels) + render_cells(rng, mosaic, stain)
    light += render_particles(rng, mosaic, stain)
    return Specimen(rng.poisson(photons * (light.clip(0) + 0.02)).astype(np.uint16), mosaic, levels)
