"""The network's output maps, and the meaning of their values."""

from dataclasses import dataclass

from tj_skeleton.geometry.arrays import Array, ProbabilityMap

SIZE_RANGE_PX = (4, 400)  # the cell diameters that outputs of 0 and 1 encode, on a log scale
STAIN_SHARPNESS = 3.0  # of `compute_unstained_probability`; the network is trained through it


@dataclass(frozen=True, eq=False)
class Maps:
    """The maps for tracing, at the working scale. `border` includes unstained borders."""

    border: ProbabilityMap
    tissue: ProbabilityMap
    junction: ProbabilityMap


@dataclass(frozen=True, eq=False)
class DamageMaps:
    """The maps for grading. The last four are downsampled by `LOW_RESOLUTION_STEP_PX`."""

    density: (
        ProbabilityMap  # expected border length per pixel; diffuse where the position is unsure
    )
    stain: ProbabilityMap  # of a border at this pixel, relative to an intact one
    ungraded: ProbabilityMap  # that blur, noise or an occlusion would hide a gap
    size: ProbabilityMap  # the cell diameter, as `decode_diameter_px` reads it
    size_confidence: ProbabilityMap  # that stained cells are here, and `size` is within 25%
    loss: ProbabilityMap  # the unstained fraction of the border within about a cell diameter


def decode_diameter_px(size: int) -> float:
    """Return the cell diameter that a value of `DamageMaps.size` encodes."""
    low, high = SIZE_RANGE_PX
    return float(low * (high / low) ** (size / 255))


def compute_unstained_probability(stain: Array, threshold: float) -> Array:
    """Return P(true stain < `threshold`) for each predicted `stain`, from 0 to 1."""
    clipped = stain.clip(1e-3, 1 - 1e-3)
    odds = clipped / (1 - clipped) * (1 - threshold) / threshold
    probability: Array = 1 / (1 + odds**STAIN_SHARPNESS)
    return probability
