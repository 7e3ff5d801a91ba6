"""Real images with synthetic damage and imaging faults added, so that their loss is known."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Image,
    Mask,
    PointMask,
    Points,
    PointValues,
    blur_image,
    is_inside_image,
    rescale_points,
    resize_image,
    resize_mask,
    sample_nearest,
)
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.simulation import microscope
from tj_skeleton.simulation.damage_patterns import sample_damage_fraction, sample_stain_levels
from tj_skeleton.simulation.occluders import render_debris
from tj_skeleton.simulation.random_fields import OCCLUDED, apply_ramp
from tj_skeleton.simulation.sampling import sample_choice, sample_log_uniform
from tj_skeleton.simulation.synthetic_damage import erase_stain
from tj_skeleton.simulation.textures import generate_smooth_noise, render_spots, splat_points


@dataclass(frozen=True, eq=False)
class RealImage:
    """An undamaged real image with its labels, which may be partial."""

    image: Image  # float32: black is 0, and a typical border is 1 above the cytoplasm
    paths: Paths
    junctions: Points
    valid: Mask  # where `paths` has every border
    is_clear: PointMask  # points of `paths` that are stained beyond doubt
    tissue: Mask  # where there certainly is tissue
    empty: Mask  # where there certainly is none
    diameter_px: float
    border_sigma_px: float
    is_erasable: bool  # erasing along `paths` leaves no stain behind
    is_noise_free: bool  # enough so to remain legible in a worse microscope
    interiors: Array  # (N, S, S) cell interiors for `render_cells`; N may be 0


@dataclass(frozen=True, eq=False)
class DamagedField:
    """A crop of a `RealImage` after damage. The labels are in its coordinates."""

    image: Image
    paths: Paths
    junctions: Points
    levels: PointValues  # the stain left at each point of `paths`, from 0 to 1
    is_level_known: PointMask
    valid: Mask
    tissue: Mask
    empty: Mask
    ungraded: Image  # 1 where the image could not show a gap
    diameter_px: float


def damage_real_image(
    rng: np.random.Generator, source: RealImage, scale: float, side_px: int
) -> DamagedField:
    """Return a random crop of `source`, resized by `scale` to at most `side_px` a side."""
    crop = _sample_crop(rng, source, round(side_px / scale))
    fraction = sample_damage_fraction(rng) if source.is_erasable and len(crop.paths) else 0
    imaged_sigma_px = math.hypot(source.border_sigma_px, 0.6 / scale)
    levels = sample_stain_levels(
        rng, crop.paths, crop.image.shape, crop.diameter_px, fraction, imaged_sigma_px
    )
    radius_px = rng.uniform(2.2, 4) * math.hypot(source.border_sigma_px, 0.4)
    image = erase_stain(
        rng, crop.image, crop.paths, levels, min(radius_px, 0.29 * crop.diameter_px)
    )

    old_shape = image.shape
    height, width = (min(side_px, round(side * scale)) for side in old_shape)
    shape = (height, width)
    paths = crop.paths.with_points(rescale_points(crop.paths.points, old_shape, shape))
    diameter_px, sigma_px = source.diameter_px * scale, source.border_sigma_px * scale
    intact_values = sample_nearest(resize_image(crop.image, shape), paths.points)
    image, ungraded = _degrade_image(
        rng, resize_image(image, shape), source, paths, intact_values, diameter_px, sigma_px
    )
    valid, tissue, empty = (resize_mask(m, shape) for m in (crop.valid, crop.tissue, crop.empty))
    junctions = rescale_points(crop.junctions, old_shape, shape)
    junction_count = is_inside_image(junctions, shape).sum()
    if junction_count > 20 and tissue.mean() > 0.9:  # there are two junctions to a cell
        diameter_px = math.sqrt(8 / np.pi * tissue.size / junction_count)
    is_known = crop.is_clear | (levels < 0.1)
    return DamagedField(
        image, paths, junctions, levels, is_known, valid, tissue, empty, ungraded, diameter_px
    )


def _sample_crop(rng: np.random.Generator, source: RealImage, side_px: int) -> RealImage:
    """Return a crop of at most `side_px`, in half of the cases rotated and stretched."""
    size = np.minimum(source.image.shape, side_px)
    shape = (int(size[0]), int(size[1]))
    linear, centre = np.eye(2), (size - 1) / 2
    origin = rng.integers(source.image.shape - size + 1) + centre
    if rng.random() < 0.5:
        angle, stretch = rng.uniform(0, 2 * np.pi), rng.lognormal(0, 0.13)
        cos, sin = math.cos(angle), math.sin(angle)
        linear = np.array([[cos * stretch, -sin * stretch], [sin / stretch, cos / stretch]])
    offset = centre - linear @ origin
    matrix = np.column_stack([linear[::-1, ::-1], offset[::-1]])

    def warp_mask(mask: Mask) -> Mask:
        return cv2.warpAffine(mask.view(np.uint8), matrix, shape[::-1], flags=cv2.INTER_NEAREST) > 0

    paths = source.paths.with_points(source.paths.points @ linear.T + offset)
    is_visible = paths.sum_per_path(is_inside_image(paths.points, shape)) > 0
    image = cv2.warpAffine(
        source.image, matrix, shape[::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )
    return replace(
        source,
        image=image,
        paths=paths.select_paths(is_visible),
        junctions=source.junctions @ linear.T + offset,
        is_clear=source.is_clear[paths.repeat_per_point(is_visible)],
        valid=warp_mask(source.valid),
        tissue=warp_mask(source.tissue),
        empty=warp_mask(source.empty),
    )


def _degrade_image(
    rng: np.random.Generator,
    image: Image,
    source: RealImage,
    paths: Paths,
    intact_values: Array,
    diameter_px: float,
    sigma_px: float,
) -> tuple[Image, Image]:
    """Return the image with a random fault, and its ungraded map."""
    shape = image.shape
    ungraded = np.zeros(shape, np.float32)
    if rng.random() < 0.08:
        debris = render_debris(rng, shape, diameter_px)
        image, ungraded = image + debris, apply_ramp(blur_image(debris, 1.5), OCCLUDED)
    fault = sample_choice(rng, {"contrast": 0.45, "microscope": 0.45, "blur": 0.1})
    if fault == "microscope" and source.is_noise_free:
        cell_count = image.size / diameter_px**2
        mottle = generate_smooth_noise(rng, shape, diameter_px * sample_log_uniform(rng, 0.05, 1.5))
        light = image.clip(0) + sample_log_uniform(rng, 0.02, 0.8) * np.exp(
            rng.uniform(0, 0.35) * mottle
        )
        granules = render_spots(
            rng, shape, cell_count * sample_log_uniform(rng, 0.05, 25), rng.uniform(0.6, 1.4)
        )
        light += sample_log_uniform(rng, 0.1, 1.1) * granules
        light *= microscope.sample_illumination(rng, shape, diameter_px) ** 0.6
        detector = microscope.Detector(
            photons=sample_log_uniform(rng, 4, 300),
            read_noise=sample_log_uniform(rng, 0.003, 0.15),
            pixel_size_px=1 + (rng.random() < 0.3) * rng.uniform(0, min(1, diameter_px / 13 - 1)),
            smoothing_px=0,
            clipped_fraction=0,
        )
        image = resize_image(microscope.simulate_camera(rng, light, detector), shape)
    else:
        if fault == "blur":
            image = blur_image(image, sigma_px * rng.uniform(0.6, 2))
        black = float(np.quantile(image[::3, ::3], rng.uniform(0.1, 0.55) * (rng.random() < 0.15)))
        image = (image - black).clip(0) ** sample_log_uniform(rng, 0.6, 1.6)
        # Where clipping has removed intact borders, it would have hidden gaps too.
        clipped, total = (
            splat_points(shape, paths.points, weights, diameter_px / 3)
            for weights in (intact_values < black, np.ones(len(intact_values)))
        )
        ungraded[clipped > 0.2 * total + 1e-4] = 1
    if rng.random() < 0.08:
        image, is_hidden = microscope.add_text_overlay(rng, image)
        ungraded[is_hidden] = 1
    return image, ungraded
