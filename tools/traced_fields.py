"""Fields of known damage, as the shipped U-Net predicts them: the data of the small networks."""

from typing import NamedTuple

import cv2
import numpy as np

from tj_skeleton.api import open_field
from tj_skeleton.errors import InputError
from tj_skeleton.evaluation.skeletons import label_closed_regions
from tj_skeleton.geometry.arrays import blur_image, is_inside_image, sample_nearest
from tj_skeleton.geometry.labels import remap_labels, sum_by_label
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.geometry.raster import draw_skeleton
from tj_skeleton.inference.prediction import Prediction
from tj_skeleton.pipeline.analysis import run_inference
from tj_skeleton.settings import Settings
from tj_skeleton.simulation.random_fields import simulate_random_field
from tj_skeleton.simulation.real_fields import damage_real_image
from tj_skeleton.simulation.sampling import sample_choice, sample_log_uniform
from tj_skeleton.tracing.trace import Tracing, trace_borders

MAX_REMAINING_HEIGHT = 0.3  # of a lost border, relative to an intact one
SEED = 7000  # the tests and benchmarks use lower seeds
DIAMETERS_PX = {(13, 24): 0.3, (24, 64): 0.5, (64, 220): 0.2}
REAL_FRACTION, MAX_ENLARGEMENT = 0.45, 1.8


class Truth(NamedTuple):
    source: str  # the real image's name, or empty
    paths: Paths
    levels: np.ndarray  # (N,) the stain left at each point of `paths`
    is_level_known: np.ndarray  # (N,)
    is_between_cells: np.ndarray  # (N,)
    cells: np.ndarray  # (H, W) labels of the whole cells
    valid: np.ndarray  # (H, W) where the labels are complete
    cell_free: np.ndarray  # (H, W)


class PredictedField(NamedTuple):
    image: np.ndarray
    prediction: Prediction
    missing_mask: np.ndarray | None
    truth: Truth


class TracedField(NamedTuple):
    image: np.ndarray
    prediction: Prediction
    tracing: Tracing
    truth: Truth


def make_predicted_field(index, real_images):
    """Return the field that `index` determines, or None if it is mislabelled or refused."""
    rng = np.random.default_rng([SEED, index])
    diameter_px = sample_log_uniform(rng, *sample_choice(rng, DIAMETERS_PX))
    cells_across = sample_log_uniform(rng, 3, 400 / np.clip(diameter_px, 26, 44))
    side_px = int(np.clip(cells_across * diameter_px, 96, 512))
    make_field = make_real_field if rng.random() < REAL_FRACTION else make_simulated_field
    image, truth = make_field(rng, real_images, diameter_px, side_px)
    if not is_damage_visible(image, truth, diameter_px):
        return None
    try:
        with open_field(image) as (source, _):
            inference = run_inference(source, Settings())
    except InputError:
        return None
    return PredictedField(inference.image, inference.prediction, inference.missing_mask, truth)


def trace_field(field):
    image, prediction, missing_mask, truth = field
    return TracedField(
        image, prediction, trace_borders(prediction, image, None, missing_mask), truth
    )


def is_damage_visible(image, truth, diameter_px):
    """Return False if a ridge remains along the lost borders: a halo, or blur across short gaps."""
    is_inside = is_inside_image(truth.paths.points, image.shape) & truth.is_between_cells
    is_lost, is_intact = is_inside & (truth.levels < 0.25), is_inside & (truth.levels > 0.9)
    if is_lost.sum() <= 0.03 * is_inside.sum():
        return True
    sigma_px, image = max(0.7, diameter_px / 60), image.astype(np.float32)
    ridges = blur_image(image, sigma_px) - blur_image(image, 3 * sigma_px)
    heights = sample_nearest(ridges, truth.paths.points)
    has_reference = is_intact.sum() > 0.03 * is_inside.sum()
    reference = heights[is_intact].mean() if has_reference else ridges.std()
    return heights[is_lost].mean() < MAX_REMAINING_HEIGHT * reference


def make_simulated_field(rng, real_images, diameter_px, side_px):
    interior_sets = [image.interiors for image in real_images.values() if len(image.interiors)]
    field = simulate_random_field(rng, (side_px, side_px), diameter_px, interior_sets=interior_sets)
    paths = field.mosaic.paths
    return field.image, Truth(
        source="",
        paths=paths,
        levels=field.levels,
        is_level_known=np.ones(len(field.levels), bool),
        is_between_cells=~paths.repeat_per_point(field.mosaic.borders_cell_free),
        cells=field.cells.astype(np.int32),
        valid=np.ones(field.image.shape, bool),
        cell_free=field.cell_free_mask,
    )


def make_real_field(rng, real_images, diameter_px, side_px):
    """Choose a data set first, since they differ in size.

    Wide junctions are left out. Labelled as intact, they teach the network to ignore real gaps.
    """
    names = [name for name, image in real_images.items() if image.valid.any() and image.is_erasable]
    data_set = rng.choice(sorted({name.partition("/")[0] for name in names}))
    name = str(rng.choice([name for name in names if name.startswith(data_set)]))
    scale = min(diameter_px / real_images[name].diameter_px, MAX_ENLARGEMENT)
    field = damage_real_image(rng, real_images[name], scale, side_px)
    regions = label_closed_regions(draw_skeleton(field.paths, field.image.shape))
    # A cell is labelled if its outline is certain too.
    valid = cv2.erode(field.valid.view(np.uint8), np.ones((3, 3))) > 0
    areas = sum_by_label(regions)
    is_labelled = sum_by_label(regions, valid) > 0.9 * areas
    return field.image, Truth(
        source=name,
        paths=field.paths,
        levels=field.levels,
        is_level_known=field.is_level_known,
        is_between_cells=np.ones(len(field.levels), bool),
        cells=remap_labels(regions, np.arange(len(areas)) * is_labelled),
        valid=field.valid,
        cell_free=field.empty,
    )
