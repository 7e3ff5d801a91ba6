"""Random imaging faults: defocus, shading, noise and image processing."""

from dataclasses import dataclass

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Image, Mask, Shape, blur_image, resize_image
from tj_skeleton.simulation.artifacts import render_ripple, render_text
from tj_skeleton.simulation.deformation import Boundary
from tj_skeleton.simulation.sampling import (
    sample_choice,
    sample_log_uniform,
    sample_log_uniform_or_zero,
)
from tj_skeleton.simulation.textures import generate_smooth_noise


@dataclass(frozen=True)
class Detector:
    """Light is in units of a typical border's peak, at which `photons` are counted."""

    photons: float
    read_noise: float
    pixel_size_px: float  # the image is enlarged by this factor after acquisition
    smoothing_px: float  # sigma of a Gaussian filter after acquisition, in detector pixels
    clipped_fraction: float  # of the pixels, which are set to black

    @staticmethod
    def from_random(rng: np.random.Generator, diameter_px: float) -> "Detector":
        is_enlarged = diameter_px > 12 and rng.random() < 0.4
        photons = sample_choice(rng, {(1.5, 12): 0.27, (12, 2000): 0.73})
        read_noise = sample_choice(rng, {(0.003, 0.14): 0.85, (0.1, 0.5): 0.15})
        return Detector(
            photons=sample_log_uniform(rng, *photons),
            read_noise=sample_log_uniform(rng, *read_noise),
            pixel_size_px=rng.uniform(1, min(2, diameter_px / 11)) if is_enlarged else 1,
            smoothing_px=sample_log_uniform_or_zero(rng, 0.3, 0.4, 1.1),
            clipped_fraction=0.62 - 0.57 * rng.random() ** 1.5 if rng.random() < 0.2 else 0,
        )

    def compute_noise_sd(self, light: Image) -> Image:
        """Return the standard deviation of an enlarged pixel, as if the pixels were independent."""
        noise_sd: Image = self.pixel_size_px * np.sqrt(light / self.photons + self.read_noise**2)
        return noise_sd


def sample_defocus(
    rng: np.random.Generator, shape: Shape, diameter_px: float
) -> tuple[Image, float]:
    """Return each pixel's defocus from 0 to 1, and the sigma of the blur where it is 1."""
    if rng.random() > 0.2:
        return np.zeros(shape, np.float32), 0.0
    noise = generate_smooth_noise(rng, shape, diameter_px * sample_log_uniform(rng, 2, 9))
    defocus = (noise * sample_choice(rng, {1.8: 0.8, 10: 0.2})).clip(0, 1)
    return defocus, diameter_px * sample_log_uniform(rng, 0.025, 0.3)


def apply_defocus(light: Image, defocus: Image, sigma_px: float) -> Image:
    if not sigma_px:
        return light
    half, full = blur_image(light, 0.4 * sigma_px), blur_image(light, sigma_px)
    mixed: Image = light + (2 * defocus).clip(0, 1) * (half - light)
    mixed += (2 * defocus - 1).clip(0, 1) * (full - half)
    return mixed


def add_lateral_membrane(rng: np.random.Generator, borders: Image, diameter_px: float) -> Image:
    """Add the same stain from deeper in the cell, blurred and displaced."""
    shift = rng.normal(0, 0.12 * diameter_px, 2).astype(int)
    membrane = blur_image(np.roll(borders, shift, (0, 1)), diameter_px * rng.uniform(0.04, 0.12))
    return borders + rng.uniform(0.2, 0.9) * membrane


def sample_illumination(rng: np.random.Generator, shape: Shape, diameter_px: float) -> Image:
    """Return a gain map with smooth shading and, sometimes, stitching seams."""
    shading = generate_smooth_noise(rng, shape, diameter_px * rng.uniform(3, 10))
    gain: Image = np.exp(rng.uniform(0, 0.55) * shading)
    if rng.random() < 0.13:
        gain[rng.integers(shape[0]) :] *= sample_log_uniform(rng, 0.2, 2.5)
        gain[:, rng.integers(shape[1]) :] *= sample_log_uniform(rng, 0.5, 2)
    return gain


def sample_visibility(
    rng: np.random.Generator, shape: Shape, diameter_px: float, boundary: Boundary
) -> Image:
    """Return a gain map that falls from 1 to about 0 at a specimen's edge, a shadow or a dark tile."""
    kind = sample_choice(rng, {"edge": 0.6, "shadow": 0.17, "tile": 0.23})
    if kind == "shadow":
        shadow = generate_smooth_noise(rng, shape, diameter_px * rng.uniform(5, 12)).clip(0)
        return np.asarray(np.exp(-rng.uniform(3, 9) * shadow**1.5))
    if kind == "tile":
        tile = np.zeros(shape, np.float32)
        top, left = rng.integers(-shape[0] // 2, shape[0]), rng.integers(shape[1])
        tile[max(top, 0) :, left:] = 1
        tile = blur_image(tile, diameter_px * sample_log_uniform(rng, 0.01, 0.6))
        return np.asarray(1 - rng.uniform(0.97, 1) * tile.clip(0, 1))
    pixels = np.moveaxis(np.indices(shape, np.float32), 0, -1)
    distance = boundary.compute_distances(pixels).astype(np.float32) / diameter_px
    distance += rng.uniform(0, 0.25) * generate_smooth_noise(rng, shape, 1.5 * diameter_px)
    return np.asarray(0.5 - 0.5 * np.tanh(distance / sample_log_uniform(rng, 0.06, 2)))


def simulate_camera(rng: np.random.Generator, light: Image, detector: Detector) -> Image:
    """Apply noise, ripple, clipping, gamma and compression. The result has the detector's pixels."""
    photons = detector.photons
    height, width = (max(1, round(side / detector.pixel_size_px)) for side in light.shape)
    light = resize_image(light, (height, width)).clip(0)
    if photons < 20:
        image = rng.poisson(light * photons).astype(np.float32) / photons
        image += detector.read_noise * rng.standard_normal(light.shape, np.float32)
    else:
        noise_sd = np.sqrt(light / photons + detector.read_noise**2)
        image = light + noise_sd * rng.standard_normal(light.shape, np.float32)
    if rng.random() < 0.06:  # scan lines
        image += rng.standard_normal((height, 1), np.float32) * sample_log_uniform(rng, 0.01, 0.1)
    if rng.random() < 0.03:
        image += sample_log_uniform(rng, 0.03, 0.4) * render_ripple(rng, image.shape)
    if detector.smoothing_px:
        image = blur_image(image, detector.smoothing_px)
    if rng.random() < 0.08:  # sharpening or deconvolution
        image -= rng.uniform(0.4, 0.9) * blur_image(image, rng.uniform(1.2, 4))
    white_quantile = rng.uniform(0.9, 1) if rng.random() < 0.3 else 1
    black, white = np.quantile(
        image[::3, ::3], [detector.clipped_fraction, white_quantile]
    ).tolist()
    is_quantized = rng.random() < 0.35
    if is_quantized:  # the exposure is set for the borders, and brighter objects saturate
        white = min(white, float(np.median(image[::3, ::3])) + 4)
    image = ((image - black) / max(white - black, 1e-6)).clip(0, 1)
    if rng.random() < 0.35:
        image **= sample_log_uniform(rng, *sample_choice(rng, {(0.45, 0.9): 0.5, (1.15, 1.7): 0.5}))
    if is_quantized:
        image = (image * sample_log_uniform(rng, 80, 255)).round().astype(np.uint8)
        if rng.random() < 0.4:
            quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.uniform(70, 97))]
            data = cv2.imencode(".jpg", image, quality)[1]
            image = np.asarray(cv2.imdecode(data, cv2.IMREAD_GRAYSCALE))
    return image.astype(np.float32)


def add_text_overlay(rng: np.random.Generator, image: Image) -> tuple[Image, Mask]:
    """Return `image` with labels burnt in, and the area that they hide."""
    coverage = render_text(rng, image.shape)
    white = float(image.max()) * sample_choice(rng, {1: 0.5, sample_log_uniform(rng, 1, 12): 0.5})
    is_hidden = cv2.dilate((coverage > 0.2).view(np.uint8), np.ones((7, 7))).view(bool)
    return image + coverage * (white - image), is_hidden
