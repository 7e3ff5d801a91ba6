"""Training examples from real images with synthetic damage."""

import numpy as np

from tj_skeleton.geometry.arrays import Array
from tj_skeleton.simulation.real_fields import RealImage, damage_real_image
from tj_skeleton.simulation.sampling import sample_choice, sample_log_uniform
from tj_skeleton.training.examples import (
    FIELD_PX,
    add_grading_targets,
    make_example,
    sample_diameter_hint,
)
from tj_skeleton.training.recipe import Recipe

_MAX_SCALE_FACTOR = 1.7


def make_damaged_example(source: RealImage, recipe: Recipe, rng: np.random.Generator) -> Array:
    """Return the (planes, H, W) example of a random crop of `source`, with random damage."""
    diameter_px = sample_log_uniform(rng, *sample_choice(rng, {(18, 56): 0.85, (56, 125): 0.15}))
    scale_factor = min(diameter_px / source.diameter_px, _MAX_SCALE_FACTOR)
    field = damage_real_image(rng, source, scale_factor, FIELD_PX)
    lost_fraction = (field.levels < 1).sum() / (len(field.levels) + 1)
    valid = field.valid | field.empty
    planes = make_example(
        field.image,
        field.paths.points,
        field.junctions,
        radius_px=recipe.tube_radius_px,
        valid=valid,
        tissue=field.tissue,
        tissue_valid=field.tissue | field.empty,
        diameter_hint_px=sample_diameter_hint(rng, field.diameter_px, lost_fraction),
    )
    add_grading_targets(
        planes,
        field.paths,
        field.levels,
        ungraded=field.ungraded,
        diameter_px=field.diameter_px,
        valid=valid,
        is_level_known=field.is_level_known,
    )
    return planes
