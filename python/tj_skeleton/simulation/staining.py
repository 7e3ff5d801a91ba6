"""The parameters of a simulated stain, and the gaps that they specify."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tj_skeleton.geometry.arrays import PointValues, is_inside_image
from tj_skeleton.simulation.mosaic import Mosaic


@dataclass(frozen=True, kw_only=True)
class Stain:
    """Lengths are in cell diameters, and intensities in units of a typical border's peak.

    The defaults resemble ZO-1 in RPE under a 63x objective. Each `_spread` is a log-normal sigma.
    """

    border_sigma: float = 0.009
    border_level: float = 1.0
    min_edge_level: float = 0.3  # no intact edge is dimmer along its whole length
    width_spread: float = 0.2
    edge_spread: float = 0.2
    expression_spread: float = 0.0  # between cells; an edge has the mean of its two cells
    beading: float = 0.2  # log-normal sigma along an edge
    bead_size: float = 0.025
    border_speckle: float = 0.0  # log-normal sigma of the puncta that a border consists of
    polarity: float = 0.0  # dimming of the edges that run in one direction
    junction_glow: float = 0.3
    doubling: float = 0.0  # each of two neighbours has its own line, this far from the border
    fringe: float = 0.0  # length of the streaks across the border, as in endothelium
    plaque_width: float = 0.0  # half-width of the bands in which endothelial cells overlap
    halo: float = 0.04
    gap_fraction: float = 0.0  # of the border length
    gap_lengths: tuple[float, float] = (2 / 21.6, 6 / 21.6)  # 2-6 um in a 21.6 um cell
    gap_residue: float = 0.0
    lost_edge_fraction: float = 0.0
    unstained_junction_fraction: float = 0.0
    cytoplasm: float = 0.12
    cell_spread: float = 0.2
    bright_cell_fraction: float = 0.0  # clones, and small cells filled with stain
    doming: float = 0.0  # log ratio of the cytoplasm at a cell's centre to that at its border
    pigment_per_cell: float = 0.0  # dark granules and vacuoles
    mottling: float = 0.15
    mottle_size: float = 0.06
    nuclei: float = -0.04  # negative values are darker than the cytoplasm
    nucleus_radius: float = 0.17
    nucleus_scaling: float = 0.0  # from 0 to 1: how closely a nucleus follows its cell's axes
    nucleus_offset: float = 0.06  # nuclei lie below the junctions, so not always between them
    nuclear_glow: float = 0.0
    nuclear_rim: float = 0.0
    granules_per_cell: float = 6.0
    speckle: float = 0.0  # log-normal sigma of the cytoplasm, near the resolution limit
    granule_level: float = 0.5
    granule_sigma: float = 0.011
    vesicles_per_cell: float = 0.0  # clustered beside the borders and junctions
    fibre_level: float = 0.0
    cell_free_level: float = 0.1
    cell_free_grain: float = 1.0
    substrate: Literal["mixed", "choroid", "empty"] = "mixed"


def sample_gaps(rng: np.random.Generator, mosaic: Mosaic, stain: Stain) -> PointValues:
    """Return the stain left at each point of `mosaic.paths`, from 0 to 1.

    Gaps lie within one edge, and never touch each other.
    """
    paths = mosaic.paths
    is_gap = paths.repeat_per_point(rng.random(len(paths)) < stain.lost_edge_fraction)
    visible_px = paths.point_lengths * is_inside_image(paths.points, mosaic.shape)
    shortest, longest = np.array(stain.gap_lengths) * mosaic.diameter_px
    target_px = visible_px[is_gap].sum() + stain.gap_fraction * visible_px.sum()
    for _ in range(60):
        remaining_px = target_px - visible_px[is_gap].sum()
        if remaining_px < shortest / 2:
            break
        length = rng.uniform(shortest, longest, len(paths))
        centre = length / 2 + rng.random(len(paths)) * (paths.lengths - length)
        distance = np.abs(paths.arc_lengths - paths.repeat_per_point(centre))
        distance -= paths.repeat_per_point(length / 2)
        has_conflict = paths.sum_per_path(is_gap & (distance < shortest / 2)) > 0
        order = rng.permutation(np.flatnonzero((paths.lengths > length) & ~has_conflict))
        added_px = paths.sum_per_path(visible_px * (distance <= 0))[order]
        is_selected = np.zeros(len(paths), bool)
        is_selected[order[added_px.cumsum() - added_px / 2 < remaining_px]] = True
        is_gap |= paths.repeat_per_point(is_selected) & (distance <= 0)
    if stain.unstained_junction_fraction > 0:
        is_unstained = rng.random(len(mosaic.vertices)) < stain.unstained_junction_fraction
        radii = is_unstained[mosaic.ends] * rng.uniform(shortest, longest, mosaic.ends.shape) / 2
        is_gap |= (np.column_stack(paths.end_distances) < paths.repeat_per_point(radii)).any(axis=1)
    return np.where(is_gap, stain.gap_residue, 1.0)
