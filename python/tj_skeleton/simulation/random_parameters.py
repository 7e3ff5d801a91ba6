"""Random cell shapes and stains, in the styles of the tissues that the model must handle."""

from dataclasses import replace

import numpy as np

from tj_skeleton.simulation.mosaic import MosaicParameters
from tj_skeleton.simulation.sampling import sample_choice, sample_log_uniform
from tj_skeleton.simulation.sampling import sample_log_uniform_or_zero as sample_or_zero
from tj_skeleton.simulation.staining import Stain

# Each style's weight for small and for large cells, and the range of its border sigma in cell
# diameters. Thin borders need large cells, and flatmounts are imaged with small ones.
_STYLES = {
    "general": ((0.2, 0.21), (0.007, 0.075)),
    "flatmount": ((0.54, 0.07), (0.04, 0.085)),  # small, regular cells at low magnification
    "granular": ((0.11, 0.28), (0.012, 0.035)),  # faint borders in bright, speckled cytoplasm
    "thin": ((0.01, 0.16), (0.006, 0.018)),  # large cells at high magnification
    "ruffled": ((0, 0.07), (0.006, 0.016)),
    "endothelium": ((0.1, 0.15), (0.009, 0.045)),
    "cortical": ((0.04, 0.06), (0.015, 0.06)),  # actin or membrane stain around dark nuclei
}
_MAX_SMALL_DIAMETER_PX = 29


def sample_style(rng: np.random.Generator, diameter_px: float) -> tuple[str, float]:
    """Return a style for cells of `diameter_px`, and a border sigma in cell diameters."""
    column = int(diameter_px > _MAX_SMALL_DIAMETER_PX)
    style = sample_choice(rng, {name: weights[column] for name, (weights, _) in _STYLES.items()})
    return style, sample_log_uniform(rng, *_STYLES[style][1])


def sample_mosaic_parameters(
    rng: np.random.Generator, style: str, diameter_px: float
) -> MosaicParameters:
    """Return random cell shapes for a `style` from `sample_style`."""
    wavelength = max(sample_log_uniform(rng, 0.06, 0.4), 3.5 / diameter_px)
    # Broad flows vary the cells' elongation and direction. Fine flows make lobes and fingers.
    stirring, stirring_size = sample_or_zero(rng, 0.5, 0.08, 0.32), sample_log_uniform(rng, 2, 7)
    zigzag = sample_or_zero(rng, 0.18, 0.04, 0.5)
    if diameter_px > 28 and rng.random() < (0.45 if style == "endothelium" else 0.1):
        stirring, stirring_size = rng.uniform(0.12, 0.45), sample_log_uniform(rng, 0.3, 1.6)
    if style == "ruffled" and diameter_px > 30:
        wavelength = max(sample_log_uniform(rng, 0.06, 0.2), 3.5 / diameter_px)
        zigzag = rng.uniform(0.08, 0.45)
        stirring, stirring_size = rng.uniform(0.1, 0.5), sample_log_uniform(rng, 0.15, 0.7)
    parameters = MosaicParameters(
        jitter=rng.uniform(0.08, 0.45),
        rounding=rng.uniform(-0.4, 1.0),
        size_spread=sample_or_zero(rng, 0.5, 0.2, 1.6),
        giant_fraction=sample_or_zero(rng, 0.36, 0.006, 0.05),
        max_giant_radius=sample_choice(rng, {1.2: 0.3, 2.3: 0.55, 3.3: 0.15}),
        dwarf_fraction=sample_or_zero(rng, 0.35, 0.01, 0.12),
        interstitial_fraction=sample_or_zero(rng, 0.2 * (diameter_px > 20), 0.01, 0.25),
        divided_fraction=sample_or_zero(rng, 0.4, 0.03, 0.3),
        pinched_fraction=sample_or_zero(rng, 0.35, 0.03, 0.3),
        pressure=sample_or_zero(rng, 0.65, 0.15, 1.3),
        stirring=stirring,
        stirring_size=max(stirring_size, 14 * stirring / diameter_px),
        elongation=1 + sample_or_zero(rng, 0.4, 0.15, max(0.2, min(3.5, diameter_px / 9))),
        warp=rng.uniform(0, 0.35),
        bow=sample_log_uniform(rng, 0.01, 0.1),
        zigzag_amplitude=wavelength * zigzag,
        meander=rng.random(),
        zigzag_wavelength=wavelength,
        cell_free_fraction=sample_choice(rng, {0: 0.85, rng.uniform(0.03, 0.97): 0.14, 1: 0.01}),
        cell_free_size=sample_log_uniform(rng, 2.5, 14),
    )
    if style == "flatmount" and rng.random() < 0.24:  # dissection leaves wide tears
        parameters = replace(
            parameters, cell_free_fraction=rng.uniform(0.2, 0.9), cell_free_size=rng.uniform(6, 20)
        )
    if style == "endothelium":
        return replace(
            parameters,
            jitter=rng.uniform(0.2, 0.5),
            elongation=1 + sample_or_zero(rng, 0.75, 0.2, max(0.3, min(3.5, diameter_px / 10))),
            bow=sample_log_uniform(rng, 0.03, 0.12),
        )
    regular_probability = {"flatmount": 0.9, "granular": 0.75, "thin": 0.55, "ruffled": 0}
    if rng.random() < regular_probability.get(style, 0.3):  # most epithelia, including RPE
        return replace(
            parameters,
            jitter=rng.uniform(0.1, 0.36),
            stirring=0,
            zigzag_amplitude=0,
            elongation=parameters.elongation**0.3,
            rounding=rng.uniform(0.3, 1.1),
            size_spread=parameters.size_spread / 3,
            divided_fraction=parameters.divided_fraction / 3,
            pinched_fraction=parameters.pinched_fraction / 2,
            bow=sample_log_uniform(rng, 0.01, 0.06),
        )
    return parameters


def sample_stain(
    rng: np.random.Generator, style: str, diameter_px: float, border_sigma: float
) -> Stain:
    """Return a random stain for a `style`. `border_sigma` is in cell diameters."""
    cytoplasm = sample_log_uniform(rng, 0.03, 2 if style == "general" else 0.8)
    choroid_weight = 1.2 if style == "flatmount" else 0.3
    substrate = sample_choice(rng, {"mixed": 0.33, "choroid": choroid_weight, "empty": 0.37})
    stain = Stain(
        border_sigma=border_sigma,
        min_edge_level=rng.uniform(0.3, 0.6),
        width_spread=rng.uniform(0, 0.45),
        edge_spread=rng.uniform(0.05, 0.55),
        expression_spread=sample_or_zero(rng, 0.3, 0.2, 0.8),
        beading=sample_log_uniform(rng, 0.08, 0.5),
        bead_size=max(border_sigma * rng.uniform(1.5, 4), sample_log_uniform(rng, 0.03, 0.2)),
        border_speckle=sample_or_zero(rng, 0.2, 0.15, 0.6),
        polarity=sample_or_zero(rng, 0.3, 0.2, 0.7),
        junction_glow=rng.uniform(-0.4, 0.3) + sample_or_zero(rng, 0.3, 0.3, 2),
        doubling=sample_or_zero(rng, 0.05, 0.02, 0.05),
        halo=sample_or_zero(rng, 0.7, 0.02, 0.3),
        fringe=sample_or_zero(rng, 0.05 * (diameter_px > 28), 0.04, 0.2),
        gap_fraction=sample_log_uniform(rng, 0.005, 0.55),
        gap_lengths=(0.07, rng.uniform(0.2, 0.45)),
        gap_residue=sample_or_zero(rng, 0.2, 0.03, 0.5),
        unstained_junction_fraction=sample_or_zero(rng, 0.2, 0.02, 0.2),
        cytoplasm=cytoplasm,
        cell_spread=min(sample_log_uniform(rng, 0.04, 0.7), 0.45 / cytoplasm),
        bright_cell_fraction=sample_or_zero(rng, 0.12, 0.01, 0.15),
        doming=(sample_or_zero(rng, 0.3, 0.2, 1.5) - sample_or_zero(rng, 0.15, 0.2, 1))
        / max(1, cytoplasm),
        pigment_per_cell=sample_or_zero(rng, 0.2, 0.5, 25),
        mottling=min(sample_log_uniform(rng, 0.04, 0.6), 0.17 / cytoplasm),
        mottle_size=sample_log_uniform(rng, 0.04, 0.25),
        nuclei=sample_or_zero(rng, 0.22, 0.1, 3) - cytoplasm * sample_or_zero(rng, 0.25, 0.3, 0.9),
        nucleus_radius=rng.uniform(0.11, 0.3),
        nucleus_scaling=rng.uniform(0, 0.7),
        nucleus_offset=sample_log_uniform(rng, 0.03, 0.18),
        nuclear_glow=sample_or_zero(rng, 0.4, 0.3, 1.5),
        nuclear_rim=sample_or_zero(rng, 0.08, 0.1, 0.6),
        granules_per_cell=sample_or_zero(rng, 0.6, 0.1, 20),
        granule_level=sample_log_uniform(rng, 0.1, 1.6),
        granule_sigma=min(border_sigma, 1.3 / diameter_px) * rng.uniform(0.8, 1.6),
        vesicles_per_cell=sample_or_zero(rng, 0.22, 0.5, 12),
        fibre_level=sample_or_zero(rng, 0.13, 0.05, 0.4),
        cell_free_grain=sample_log_uniform(rng, 11, 45) / diameter_px,
        cell_free_level=sample_log_uniform(rng, 0.08, 1.0),
        substrate=substrate,  # type: ignore[arg-type]
    )
    styles = {
        "granular": _make_granular,
        "endothelium": _make_endothelial,
        "cortical": _make_cortical,
    }
    stain = styles[style](rng, stain, diameter_px) if style in styles else stain
    if substrate == "choroid" and style == "flatmount":
        level = stain.cytoplasm * rng.uniform(0.3, 1.2) + sample_log_uniform(rng, 0.06, 0.7)
        return replace(stain, cell_free_level=level)
    if substrate == "empty":
        return replace(stain, cell_free_level=stain.cytoplasm * rng.uniform(0, 0.4))
    return stain


def _make_granular(rng: np.random.Generator, stain: Stain, diameter_px: float) -> Stain:
    cytoplasm = sample_log_uniform(rng, 0.3, 1.8)
    return replace(
        stain,
        min_edge_level=rng.uniform(0.4, 0.7),
        edge_spread=rng.uniform(0.1, 0.4),
        beading=rng.uniform(0.1, 0.4),
        polarity=stain.polarity / 2,
        fringe=0,
        junction_glow=rng.uniform(0, 1.3),
        halo=stain.halo / 2,
        cytoplasm=cytoplasm,
        cell_spread=rng.uniform(0.08, 0.4),
        doming=rng.uniform(0, 1.2),
        speckle=rng.uniform(0.1, 0.55) / max(1, cytoplasm) ** 0.5,
        mottling=rng.uniform(0.04, 0.2),
        nuclei=cytoplasm * sample_or_zero(rng, 0.65, 0.15, 1.1),
        nucleus_radius=rng.uniform(0.1, 0.22),
        nucleus_offset=sample_log_uniform(rng, 0.04, 0.22),
        nuclear_glow=rng.uniform(0, 1.5),
        granules_per_cell=sample_log_uniform(rng, 3, 100) * min(1.5, diameter_px / 40) ** 2,
        granule_level=sample_log_uniform(rng, 0.3, 1.6),
        granule_sigma=min(stain.border_sigma, 1.1 / diameter_px) * rng.uniform(0.6, 1.1),
    )


def _make_endothelial(rng: np.random.Generator, stain: Stain, diameter_px: float) -> Stain:
    cytoplasm, is_resolved = sample_log_uniform(rng, 0.08, 1.3), diameter_px > 24
    nuclei = sample_choice(
        rng,
        {
            sample_log_uniform(rng, 0.4, 3.5): 0.42,
            cytoplasm * rng.uniform(0.1, 0.8): 0.35,
            -cytoplasm * rng.uniform(0, 0.8): 0.23,
        },
    )
    return replace(
        stain,
        edge_spread=rng.uniform(0.2, 0.55),
        beading=rng.uniform(0.2, 0.55),
        fringe=sample_or_zero(rng, 0.5 * is_resolved, 0.05, 0.28),
        plaque_width=sample_or_zero(rng, 0.6 * is_resolved, 0.025, 0.13),
        cytoplasm=cytoplasm,
        cell_spread=rng.uniform(0.1, 0.5),
        doming=sample_or_zero(rng, 0.6, 0.2, 1.5),
        mottling=rng.uniform(0.04, 0.22),
        nuclei=nuclei,
        nucleus_radius=rng.uniform(0.09, 0.25),
        nucleus_scaling=rng.uniform(0.2, 0.6),
        nucleus_offset=sample_log_uniform(rng, 0.02, 0.1),
        nuclear_glow=sample_or_zero(rng, 0.75, 0.3, 1.5),
    )


def _make_cortical(rng: np.random.Generator, stain: Stain, diameter_px: float) -> Stain:
    cytoplasm = sample_log_uniform(rng, 0.3, 1.6)
    return replace(
        stain,
        edge_spread=rng.uniform(0.3, 0.8),
        min_edge_level=0.35,
        width_spread=rng.uniform(0.2, 1),
        halo=rng.uniform(0.2, 0.9),
        junction_glow=rng.uniform(-0.4, 0.2),
        cytoplasm=cytoplasm,
        cell_spread=rng.uniform(0.1, 0.3),
        doming=-rng.uniform(0, 1),
        mottling=rng.uniform(0.05, 0.2),
        nuclei=-cytoplasm * rng.uniform(0.3, 0.8),
        nucleus_radius=rng.uniform(0.22, 0.4),
        nucleus_scaling=rng.uniform(0.5, 1),
        nucleus_offset=rng.uniform(0.02, 0.08),
        nuclear_glow=0,
        nuclear_rim=0,
        fibre_level=sample_or_zero(rng, 0.5, 0.08, 0.4),
    )
