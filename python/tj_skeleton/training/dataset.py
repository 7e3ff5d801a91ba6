"""Loading of labelled images, the training/validation split, and conversion to examples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tj_skeleton.api import open_field
from tj_skeleton.errors import InputError, prefix_errors
from tj_skeleton.evaluation.labels import Labels, find_labelled_images, read_labels
from tj_skeleton.evaluation.scores import estimate_labelled_diameter, extract_labelled_cells
from tj_skeleton.geometry.arrays import (
    Array,
    Shape,
    blur_image,
    rescale_points,
    resize_image,
    resize_mask,
)
from tj_skeleton.geometry.labels import sum_by_label
from tj_skeleton.inference.model import ModelInfo
from tj_skeleton.pipeline import project_stack
from tj_skeleton.preprocessing.repair import fill_missing_pixels
from tj_skeleton.settings import Settings
from tj_skeleton.study.design.level_parsing import fold_name
from tj_skeleton.study.design.model import ReportOptions
from tj_skeleton.study.design.sample_sheet import ImageReference, read_sample_sheet
from tj_skeleton.training.examples import make_example
from tj_skeleton.training.recipe import Recipe

_VALIDATION_FRACTION = 0.2  # the paper validates on 4 of its 20 mice
_SCALE_FACTORS = (0.75, 0.87, 1.0, 1.15)  # around the working scale, when augmenting
_MAX_RELATIVE_AREA = 15  # in median cell areas; a larger region may be a tear, so it is no target


@dataclass(frozen=True, eq=False)
class LabelledImage:
    path: Path
    image: Array
    labels: Labels
    diameter_px: float

    def compute_working_shape(self, recipe: Recipe, scale_factor: float = 1.0) -> Shape:
        scale_factor *= ModelInfo().compute_scale_factor(self.diameter_px) if recipe.rescale else 1
        return max(1, round(self.image.shape[0] * scale_factor)), max(
            1, round(self.image.shape[1] * scale_factor)
        )


def load_labelled_images(directory: Path, settings: Settings) -> list[LabelledImage]:
    """Read the projection and labels of each labelled image in `directory`.

    Raises InputError if an image has no labels in its valid area.
    """
    images = []
    for path in find_labelled_images(directory):
        with prefix_errors(path.name), open_field(path) as (source, _):
            labels = read_labels(path, source.shape)
            has_borders = labels.skeleton is None or (labels.skeleton & labels.valid).any()
            if not has_borders or (diameter := estimate_labelled_diameter(labels)) is None:
                raise InputError(
                    "The labels are empty in the valid area. Label the image, or remove it."
                )
            images.append(
                LabelledImage(
                    path,
                    fill_missing_pixels(project_stack(source, settings)[0])[0],
                    labels,
                    diameter,
                )
            )
    return images


def split_dataset(
    images: Sequence[LabelledImage], sample_sheet: Path | None, seed: int
) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """Return the training and validation sets, split by animal or, without `sample_sheet`, by
    image.
    """
    units = [str(labelled.path) for labelled in images]
    if sample_sheet:
        sources = [ImageReference(str(labelled.path), labelled.path) for labelled in images]
        sheet = read_sample_sheet(sample_sheet, sources, ReportOptions())
        samples = sheet.rows_by_image
        if unlisted := [
            labelled.path.name for labelled in images if str(labelled.path) not in samples
        ]:
            raise InputError(
                f"{sample_sheet.name} does not list {', '.join(unlisted[:5])}. "
                "Add each labelled image and its animal."
            )
        units = [fold_name(samples[unit][sheet.unit]) for unit in units]
    names = list(dict.fromkeys(units))
    validation_count = max(1, round(_VALIDATION_FRACTION * len(names))) if len(names) > 1 else 0
    validation_units = {
        names[index]
        for index in np.random.default_rng(seed).permutation(len(names))[:validation_count]
    }
    training, validation = (
        [
            image
            for image, unit in zip(images, units, strict=True)
            if (unit in validation_units) == is_validation
        ]
        for is_validation in (False, True)
    )
    return training, validation


def generate_examples(images: Sequence[LabelledImage], recipe: Recipe) -> Iterator[Array]:
    """Yield a (planes, H, W) example for each image, at each scale factor if `recipe.augment`."""
    rng = np.random.default_rng(recipe.seed)
    for labelled in images:
        labels, original_shape = labelled.labels, labelled.image.shape
        borders = None if labels.skeleton is None else _sample_line_points(labels.skeleton)
        cells = extract_labelled_cells(labels)
        is_cell = sum_by_label(cells) < _MAX_RELATIVE_AREA * np.pi / 4 * labelled.diameter_px**2
        is_cell[0] = False
        junctions = labels.junctions
        scale_factors = _SCALE_FACTORS if recipe.augment else (1.0,)
        for scale_factor in scale_factors:
            shape = labelled.compute_working_shape(recipe, scale_factor)
            image, valid = resize_image(labelled.image, shape), resize_mask(labels.valid, shape)
            if scale_factor != 1:
                image = _degrade_image(rng, image)
            yield make_example(
                image,
                None if borders is None else rescale_points(borders, original_shape, shape),
                rescale_points(junctions, original_shape, shape),
                radius_px=recipe.tube_radius_px,
                valid=valid,
                tissue=1,
                diameter_hint_px=labelled.diameter_px * shape[1] / original_shape[1],
                tissue_valid=valid & (resize_mask(is_cell[cells], shape)),
            )


def _sample_line_points(skeleton: Array) -> Array:
    """Return the skeleton pixels and the midpoints of adjacent ones, so that upsampling leaves no
    gaps.
    """
    pixels, padded = np.argwhere(skeleton), np.pad(skeleton, 1)
    steps = np.array([(0, 1), (1, -1), (1, 0), (1, 1)])
    return np.concatenate(
        [pixels, *(pixels[padded[tuple((pixels + 1 + step).T)]] + step / 2 for step in steps)]
    )


def _degrade_image(rng: np.random.Generator, image: Array) -> Array:
    """Apply a random gamma, a slight blur and Gaussian noise."""
    normalized = ((image - image.min()) / max(np.ptp(image), 1e-20)) ** rng.uniform(0.7, 1.4)
    noise = (
        rng.uniform(0, 0.5)
        * (normalized - blur_image(normalized, 4)).std()
        * rng.standard_normal(image.shape, np.float32)
    )
    degraded: Array = blur_image(normalized, rng.uniform(0.1, 0.7)) + noise
    return degraded
