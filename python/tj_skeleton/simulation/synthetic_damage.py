"""Synthetic damage in a finished image, made by covering its stain with the adjacent cytoplasm."""

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import (
    Image,
    LabelImage,
    PointValues,
    Shape,
    blur_image,
    compute_norms,
    is_inside_image,
    make_disk,
    sample_bilinear,
)
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.simulation.sampling import sample_choice


def find_nearest_points(paths: Paths, shape: Shape) -> tuple[Image, LabelImage]:
    """Return each pixel's distance to the nearest point of `paths` in the image, and its index."""
    visible = np.flatnonzero(is_inside_image(paths.points, shape))
    indices = np.full(shape, -1)
    indices[tuple(np.floor(paths.points[visible] + 0.5).astype(int).T)] = visible
    distance, nearest = cv2.distanceTransformWithLabels(
        (indices < 0).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    return distance, indices[indices >= 0][np.asarray(nearest, np.intp) - 1]


def erase_stain(
    rng: np.random.Generator, image: Image, paths: Paths, levels: PointValues, radius_px: float
) -> Image:
    """Return a float32 copy of `image` in which each point of `paths` keeps only its level of stain.

    Pixels within `radius_px` of a border follow their nearest point. The fill method is random,
    so that a network learns the absence of stain and not the artefacts of one method.
    """
    if not (levels[is_inside_image(paths.points, image.shape)] < 1).any():
        return image
    distance, nearest = find_nearest_points(paths, image.shape)
    weight = (1 - levels).astype(np.float32)[nearest] * (radius_px + 0.5 - distance).clip(0, 1)
    weight = blur_image(weight.astype(np.float32), rng.uniform(0.05, 0.6))
    method = sample_choice(rng, {"mirror": 0.45, "shift": 0.2, "fill": 0.27, "open": 0.08})
    if method == "open":
        disk = make_disk(int(radius_px) + 1)
        cover = cv2.morphologyEx(blur_image(image, 0.6), cv2.MORPH_OPEN, disk)
    elif method == "fill":
        cover = _interpolate_cytoplasm(rng, image, distance > radius_px, radius_px)
    else:
        cover, pixels = image.copy(), np.argwhere(weight > 1e-3)
        point = nearest[tuple(pixels.T)]
        offset, direction = pixels - paths.points[point], paths.normals[point]
        direction = direction * np.where((offset * direction).sum(axis=1) < 0, -1, 1)[:, None]
        if rng.random() < 0.5:  # near a junction this copies fragments of the other borders
            direction = offset + 0.2 * direction
            direction /= compute_norms(direction)[:, None] + 1e-9
        if method == "mirror":
            direction *= 2 * (radius_px - compute_norms(offset)[:, None]).clip(0) + rng.random()
        else:
            direction *= radius_px * rng.uniform(1, 1.3)
        source = np.rint(pixels + direction) if rng.random() < 0.6 else pixels + direction
        cover[tuple(pixels.T)] = sample_bilinear(image, *source.T)
    return np.asarray(image + weight * (cover - image), np.float32)


def _interpolate_cytoplasm(
    rng: np.random.Generator, image: Image, is_cytoplasm: Image, radius_px: float
) -> Image:
    """Return a smooth continuation of the cytoplasm, with about its own noise level."""
    weight = is_cytoplasm.astype(np.float32) + np.float32(1e-4)
    sigma_px = radius_px * rng.uniform(0.4, 1)
    cover = blur_image(image * weight, sigma_px) / blur_image(weight, sigma_px)
    residual = (image - blur_image(image, 1.5))[is_cytoplasm]
    noise = blur_image(rng.standard_normal(image.shape, np.float32), rng.uniform(0.2, 1))
    amplitude = rng.uniform(0, 1.3) * float(residual.std() / noise.std()) if len(residual) else 0
    return np.asarray(cover + amplitude * noise)
