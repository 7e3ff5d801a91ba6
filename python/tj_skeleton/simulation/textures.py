"""Random float32 patterns from which the specimen and the imaging faults are composed."""

import math

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import (
    Image,
    Points,
    PointValues,
    Shape,
    blur_image,
    is_inside_image,
)
from tj_skeleton.simulation.sampling import sample_log_uniform


def generate_smooth_noise(
    rng: np.random.Generator, shape: Shape, size_px: float, *, stretch: float = 1
) -> Image:
    """Return noise of about unit variance, with features `size_px` wide.

    The features are `stretch` times as long in one random direction.
    """
    size_px = max(float(size_px), 1.0)
    side = int(np.hypot(*shape) / size_px) + 6
    angle = rng.uniform(0, np.pi)
    cos, sin = np.cos(angle) / size_px, np.sin(angle) / size_px
    linear = np.array([[cos / stretch, sin / stretch], [-sin, cos]])
    shift = side / 2 - linear @ (np.array(shape[::-1]) / 2) + rng.uniform(-1, 0, 2)
    return 1.2 * cv2.warpAffine(
        rng.standard_normal((side, side), np.float32),
        np.column_stack([linear, shift]),
        shape[::-1],
        flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
    )


def generate_grain(rng: np.random.Generator, shape: Shape, size_px: float) -> Image:
    """Return single-scale noise of unit variance, either interpolated or Gaussian-filtered."""
    if rng.random() < 0.5:
        return generate_smooth_noise(rng, shape, size_px)
    blurred = blur_image(rng.standard_normal(shape, np.float32), size_px / 2)
    return blurred / (float(blurred.std()) + 1e-6)


def splat_points(shape: Shape, points: Points, weights: PointValues, sigma_px: float) -> Image:
    """Render a Gaussian at each sub-pixel position of `points`, with `weights` as its integral."""
    is_visible = is_inside_image(points, shape)
    corner = np.floor(points[is_visible])
    (dy, dx), (y, x) = (points[is_visible] - corner).T, corner.astype(np.intp).T + 1
    width = shape[1] + 2
    index = np.concatenate([y * width + x + step for step in (0, 1, width, width + 1)])
    bilinear = np.array([(1 - dy) * (1 - dx), (1 - dy) * dx, dy * (1 - dx), dy * dx])
    image = np.bincount(index, (bilinear * weights[is_visible]).ravel(), (shape[0] + 2) * width)
    # Bilinear weights already add a variance of 1/6.
    remaining_sigma_px = math.sqrt(max(sigma_px**2 - 1 / 6, 0.05))
    return blur_image(image.astype(np.float32).reshape(-1, width)[1:-1, 1:-1], remaining_sigma_px)


def render_spots(rng: np.random.Generator, shape: Shape, count: float, sigma_px: float) -> Image:
    """Render about `count` scattered Gaussian spots with a median peak of 1."""
    points = rng.random((rng.poisson(count), 2)) * shape
    integrals = rng.lognormal(0, 0.5, len(points)) * 2 * np.pi * sigma_px**2
    return splat_points(shape, points, integrals, sigma_px)


def render_fibres(
    rng: np.random.Generator, shape: Shape, count: int, length_px: float, sigma_px: float
) -> Image:
    """Render `count` curved strands with tapering ends and a median peak of 1."""
    step_count = int(length_px) + 2
    angle = rng.uniform(0, np.pi) + rng.normal(0, sample_log_uniform(rng, 0.1, 2), (count, 1))
    curvature = sample_log_uniform(rng, 0.01, 0.25) * min(1, 40 / length_px) ** 0.5
    angle = angle + rng.normal(0, curvature, (count, step_count)).cumsum(axis=1)
    stride = rng.uniform(0.3, 1, (count, 1))
    steps = np.stack([np.sin(angle), np.cos(angle)], axis=-1) * stride[..., None]
    offsets = steps.cumsum(axis=1)
    points = rng.random((count, 1, 2)) * shape + offsets - offsets.mean(axis=1, keepdims=True)
    weights = stride * rng.lognormal(0, 0.5, (count, 1)) * np.hanning(step_count) ** 0.5
    return splat_points(shape, points.reshape(-1, 2), weights.ravel() * 2.5 * sigma_px, sigma_px)


def warp_randomly(
    rng: np.random.Generator, image: Image, size_px: float, amplitude_px: float
) -> Image:
    """Displace `image` by a smooth field with features of `size_px` and an RMS of `amplitude_px`."""
    y, x = (
        axis + amplitude_px * generate_smooth_noise(rng, image.shape, size_px)
        for axis in np.indices(image.shape, np.float32)
    )
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
