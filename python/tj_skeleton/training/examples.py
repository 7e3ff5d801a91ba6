"""Training examples: a normalised image stacked with its targets and their valid masks."""

from collections.abc import Sequence

import numpy as np

from tj_skeleton.geometry.arrays import Array, Shape, blur_image, is_inside_image
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.inference.maps import SIZE_RANGE_PX
from tj_skeleton.inference.normalization import build_input_planes, normalize_image
from tj_skeleton.simulation.random_fields import simulate_empty_field, simulate_random_field
from tj_skeleton.simulation.sampling import sample_log_uniform, sample_log_uniform_or_zero
from tj_skeleton.simulation.textures import generate_smooth_noise, splat_points
from tj_skeleton.training.recipe import Recipe

STAIN_THRESHOLDS = (0.125, 0.25, 0.5)
# The planes of an example. The network's input comes first.
INPUT_PLANES = slice(0, 4)
TRACING_PLANES = slice(4, 10)  # border, junction and tissue; then the valid mask of each
# Border density and its valid mask; the stain weight, and the fraction below each threshold;
# the ungraded map and its valid mask; the cell size and its valid mask;
# the local unstained fraction of the border length, and its weight.
GRADING_PLANES = slice(10, 22)
JUNCTION_VALID_PLANE = 8
FIELD_PX = 256
_LINE_SIGMA_PX = 1.0
_PADDED_FRACTION = 0.06
# Probability of each diameter range: working size, larger for ruffles, and size search extremes.
_DIAMETERS_PX = {(18, 56): 0.77, (56, 120): 0.11, (120, 330): 0.035, (3, 18): 0.085}
_MAX_CELLS_ACROSS = 20  # the run time is proportional to the cell count


def render_tube(points: Array, shape: Shape, radius_px: float) -> Array:
    """Return an (H, W) map that is 1 at the (N, 2) `points`, and falls linearly through 0.5 at
    `radius_px`.
    """
    ramp_width = min(1.6, 2 * radius_px)
    extent = int(np.ceil(radius_px + ramp_width / 2))
    points = points[
        is_inside_image(points + extent, (shape[0] + 2 * extent, shape[1] + 2 * extent))
    ]
    pad = 2 * extent + 1
    width = shape[1] + 2 * pad
    corner = np.floor(points).astype(np.intp)
    fy, fx = (points - corner).astype(np.float32).T
    index = (corner[:, 0] + pad) * width + corner[:, 1] + pad
    squared_distance = np.full((shape[0] + 2 * pad) * width, 100, np.float32)
    for dy in range(1 - extent, extent + 1):
        for dx in range(1 - extent, extent + 1):
            np.minimum.at(
                squared_distance, index + (dy * width + dx), (dy - fy) ** 2 + (dx - fx) ** 2
            )
    distance = np.sqrt(squared_distance.reshape(-1, width)[pad:-pad, pad:-pad])
    profile: Array = (0.5 + (radius_px - distance) / ramp_width).clip(0, 1)
    return profile


def make_example(
    image: Array,
    borders: Array | None,
    junctions: Array,
    *,
    radius_px: float,
    valid: Array | float = 1.0,
    tissue: Array | float,
    tissue_valid: Array | float = 1.0,
    diameter_hint_px: float | None = None,
) -> Array:
    """Return a (planes, H, W) float16 example with the input and tracing planes filled in.

    Parameters
    ----------
    borders, junctions : (N, 2) float
        Points as (y, x). `borders` is None if they are not labelled.
    radius_px : float
        Half width of the border target.
    valid, tissue_valid : (H, W) or scalar
        Loss weight of the border and junction targets, and of the `tissue` target.
    """
    planes = np.zeros((GRADING_PLANES.stop, *image.shape), np.float16)
    planes[INPUT_PLANES] = build_input_planes(normalize_image(image), diameter_hint_px)
    border, junction, is_tissue, border_valid, junction_valid, tissue_valid_plane = planes[
        TRACING_PLANES
    ]
    junction[:], junction_valid[:] = render_tube(junctions, image.shape, radius_px + 0.5), valid
    if borders is not None:
        border[:], border_valid[:] = render_tube(borders, image.shape, radius_px), valid
    is_tissue[:], tissue_valid_plane[:] = tissue, tissue_valid
    return planes


def add_grading_targets(
    planes: Array,
    paths: Paths,
    levels: Array,
    *,
    ungraded: Array | float,
    diameter_px: float,
    valid: Array | float = 1.0,
    is_level_known: Array | None = None,
) -> None:
    """Fill in `planes[GRADING_PLANES]` in place, from the (N,) stain `levels` at the path points.

    Only the points with `is_level_known`, by default all, give a target for the stain.
    """
    shape = planes.shape[1:]

    def compute_density(weights: Array | float) -> Array:
        return splat_points(shape, paths.points, paths.point_lengths * weights, _LINE_SIGMA_PX)

    density = compute_density(1.0)
    known_density = density if is_level_known is None else compute_density(is_level_known)
    below_threshold = [compute_density(levels < threshold) for threshold in STAIN_THRESHOLDS]
    context_sigma = min(1.5 * diameter_px, 80)
    stained_fraction = 1 - blur_image(below_threshold[1], context_sigma) / (
        blur_image(density, context_sigma) + 1e-4
    )
    loss_sigma = min(diameter_px, 50)
    low, high = np.log(SIZE_RANGE_PX)
    for plane, values in zip(
        planes[GRADING_PLANES],
        (
            density.clip(0, 1),
            valid,
            known_density.clip(0, 1) * valid * (1 - ungraded),
            *(below_density / (density + 1e-6) for below_density in below_threshold),
            ungraded,
            np.maximum(planes[TRACING_PLANES][5], ungraded),
            np.clip((np.log(diameter_px) - low) / (high - low), 0, 1),
            planes[TRACING_PLANES][2] * (stained_fraction > 0.025),
            blur_image(below_threshold[1], loss_sigma) / (blur_image(density, loss_sigma) + 1e-6),
            planes[TRACING_PLANES][2]
            * valid
            * (1 - ungraded)
            * (blur_image(density, loss_sigma) > 0.1 / diameter_px),
        ),
        strict=True,
    ):
        plane[:] = values
    # Where almost no stain remains, border positions are ambiguous, so the tracing loss is reduced.
    planes[TRACING_PLANES][3:5] *= (
        (stained_fraction * (1 - ungraded) / 0.4).clip(0.2, 1).astype(np.float16)
    )


def sample_diameter_hint(
    rng: np.random.Generator, diameter_px: float, lost_fraction: float = 0
) -> float | None:
    """Return a cell diameter as the size search would estimate it: noisy, or None if unknown.

    The error grows with `lost_fraction`. A network that relied on the hint would miss fully lost
    borders.
    """
    if not 13 < diameter_px < 125 or rng.random() < 0.35:
        return None
    log_sd = rng.choice([0.12 + min(0.2, lost_fraction / 2), 0.45], p=[0.8, 0.2])
    return diameter_px * float(np.exp(rng.normal(0, log_sd)))


def make_simulated_example(
    recipe: Recipe, index: int, interior_sets: Sequence[Array] = ()
) -> Array:
    """Return the (planes, H, W) simulated example determined by `recipe.seed` and `index`.

    `interior_sets` is as in `simulate_random_field`.
    """
    rng, radius_px = np.random.default_rng([recipe.seed, index]), recipe.tube_radius_px
    side = max(FIELD_PX, recipe.window_px)
    ranges = list(_DIAMETERS_PX)
    diameter = sample_log_uniform(
        rng, *ranges[rng.choice(len(ranges), p=list(_DIAMETERS_PX.values()))]
    )
    if rng.random() < recipe.empty_share:
        no_points, (image, kind) = np.empty((0, 2)), simulate_empty_field(rng, (side, side))
        planes = make_example(
            image,
            no_points,
            no_points,
            radius_px=radius_px,
            tissue=0,
            diameter_hint_px=sample_diameter_hint(rng, diameter),
        )
        add_grading_targets(
            planes,
            Paths.from_lines([]),
            np.empty(0),
            ungraded=float(kind == "blurred"),
            diameter_px=diameter,
        )
        return planes
    side = min(side, round(_MAX_CELLS_ACROSS * diameter))
    field = simulate_random_field(rng, (side, side), diameter, interior_sets=interior_sets)
    diameter, paths = field.mosaic.mean_diameter_px, field.mosaic.paths
    padding_mask = _sample_padding_mask(rng, field.image.shape)
    planes = make_example(
        np.where(padding_mask, np.median(field.image), field.image)
        if padding_mask.any()
        else field.image,
        paths.points,
        field.junctions,
        radius_px=radius_px,
        valid=float(diameter > 11),
        tissue=~field.cell_free_mask,
        diameter_hint_px=sample_diameter_hint(
            rng, diameter, (field.levels < 1).sum() / (len(field.levels) + 1)
        ),
    )
    ungraded = 0 if field.ungraded is None else field.ungraded
    add_grading_targets(planes, paths, field.levels, ungraded=ungraded, diameter_px=diameter)
    planes[INPUT_PLANES.stop :, padding_mask] = 0
    return planes


def _sample_padding_mask(rng: np.random.Generator, shape: Shape) -> Array:
    """Return a random mask of filled-in padding, which is usually empty."""
    if rng.random() > _PADDED_FRACTION:
        return np.zeros(shape, bool)
    angle = rng.choice([0, rng.uniform(0, np.pi)])
    y, x = np.indices(shape) / shape[0] - 0.5
    height = y * np.sin(angle) + x * np.cos(angle)
    height += sample_log_uniform_or_zero(rng, 0.4, 0.02, 0.15) * generate_smooth_noise(
        rng, shape, shape[0] / 4
    )
    mask: Array = height > rng.uniform(0, 0.3)
    return mask
