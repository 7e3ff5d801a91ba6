"""Synthetic damage and imaging faults for real images. Training shares none of this code."""

import hashlib
import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import inpainting
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from real_images import CACHE_DIRECTORY, read_image, read_reference_skeleton
from scipy import ndimage

PATTERNS = ("edges", "gaps", "patches", "dots")
DOTTED_LOSS = 0.65  # fraction of a dotted edge that is lost
GAP_END_SIGMA_PX = 0.7  # the optics blur the ends of a real gap


@dataclass(frozen=True, eq=False)
class Borders:
    """N points along the borders of an image, each a pixel of their skeleton."""

    shape: tuple[int, int]
    pixels: tuple[np.ndarray, np.ndarray]  # (N,) rows and (N,) columns
    edge_ids: np.ndarray  # (N,) from 0
    arc_px: np.ndarray  # (N,) position along the edge's principal axis
    lengths_px: np.ndarray  # (N,) border length that each point represents
    normals: np.ndarray  # (N, 2) unit vectors across that axis
    distance_px: np.ndarray  # (H, W) to the nearest point
    nearest_index: np.ndarray  # (H, W) of the nearest point

    @staticmethod
    def from_skeleton(skeleton):
        regions, count = ndimage.label(~skeleton)
        highest = ndimage.maximum_filter(regions, 3)[skeleton]
        lowest = ndimage.minimum_filter(np.where(skeleton, count, regions), 3)[skeleton]
        edge_ids = np.unique(highest * (count + 1) + lowest, return_inverse=True)[1]
        points = np.argwhere(skeleton)
        arc_px, lengths_px = np.zeros((2, len(points)))
        normals = np.zeros(points.shape)
        for (indices,) in ndimage.value_indices(edge_ids).values():
            centred = points[indices] - points[indices].mean(axis=0)
            normals[indices], tangent = np.linalg.eigh(centred.T @ centred)[1].T
            arc_px[indices] = centred @ tangent
            lengths_px[indices] = (np.ptp(arc_px[indices]) + 1) / len(indices)
        distance_px, nearest = ndimage.distance_transform_edt(~skeleton, return_indices=True)
        nearest_index = (np.cumsum(skeleton) - 1).reshape(skeleton.shape)[tuple(nearest)]
        return Borders(
            skeleton.shape,
            tuple(points.T),
            edge_ids,
            arc_px,
            lengths_px,
            normals,
            distance_px,
            nearest_index,
        )

    def rank_points(self, rng, pattern, diameter_px, border_width_px):
        """Return an (N,) rank for each point. Those of low rank lose their stain first."""

        def sample_per_edge():
            return rng.random(self.edge_ids.max() + 1)[self.edge_ids]

        if pattern == "edges":
            return sample_per_edge()
        if pattern == "patches":
            noise = rng.standard_normal(self.shape)
            spectrum = ndimage.fourier_gaussian(np.fft.fft2(noise), 0.5 * diameter_px)
            return np.fft.ifft2(spectrum).real[self.pixels]
        if pattern == "gaps":  # centred anywhere on the borders, junctions included
            centres = np.ones(self.shape, np.float32)
            centres[self.pixels] = rng.random(len(self.edge_ids))
            size = int(max(0.3 * diameter_px, 2.2 * border_width_px)) | 1
            disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size))
            return cv2.erode(centres, disk)[self.pixels]
        if pattern == "beads":  # gaps too short to grade, on every edge
            return (self.arc_px / max(5, diameter_px / 5) + sample_per_edge()) % 1
        # One edge after another becomes dotted, and then the dots are lost one by one.
        phase = self.arc_px / max(diameter_px / 6, 3 * border_width_px) + sample_per_edge()
        period_ids = np.unique(1000 * self.edge_ids + np.floor(phase), return_inverse=True)[1]
        dot_ranks = 1 + rng.random(period_ids.max() + 1)[period_ids]
        return np.where(phase % 1 < DOTTED_LOSS, sample_per_edge(), dot_ranks)

    def select_lost_points(self, ranks, fraction):
        """Return (N,) flags for about `fraction` of the length, and their exact fraction."""
        is_lost = ranks <= np.quantile(
            ranks, fraction, weights=self.lengths_px, method="inverted_cdf"
        )
        return is_lost, float(np.average(is_lost, weights=self.lengths_px))

    def erase_points(self, image, erased_image, is_lost):
        """Return `image` with the pixels nearest to the lost points taken from `erased_image`."""
        weight = cv2.GaussianBlur(
            is_lost[self.nearest_index].astype(np.float32), (0, 0), GAP_END_SIGMA_PX
        )
        return np.rint(image + weight * (erased_image - image))


@lru_cache(maxsize=2)
def load_intact_image(path):
    """Return a real image and its reference `Borders`."""
    return read_image(path), Borders.from_skeleton(read_reference_skeleton(path))


def load_erased_image(path, image_set, fill):
    """Return the image at `path` with every border replaced by `inpainting.FILLS[fill]`."""
    image, borders = load_intact_image(path)
    mask = borders.distance_px <= image_set.erase_radius_px
    key = hashlib.sha256(Path(inpainting.__file__).read_bytes() + image.tobytes() + mask.tobytes())
    cache_path = CACHE_DIRECTORY / f"{path.stem}-{fill}-{key.hexdigest()[:12]}.npy"
    if not cache_path.exists():
        erased = inpainting.FILLS[fill](np.random.default_rng(0), image, mask)
        temporary_path = cache_path.with_suffix(f".{os.getpid()}.npy")
        np.save(temporary_path, np.rint(erased).clip(image.min(), image.max()))
        temporary_path.replace(cache_path)
    return np.load(cache_path)


def mirror_cytoplasm(image, borders, radius_px):
    """Return `image` with the cytoplasm reflected over every border, from `radius_px` away.

    The simulator has a similar eraser, and it leaves remains near junctions.
    """
    pixels = np.argwhere(borders.distance_px < radius_px)
    distance_px, nearest_index = (
        plane[tuple(pixels.T)] for plane in (borders.distance_px, borders.nearest_index)
    )
    # The small offset gives a direction to the pixels on the skeleton itself.
    direction = (
        pixels - np.transpose(borders.pixels)[nearest_index] + 0.2 * borders.normals[nearest_index]
    )
    direction /= np.hypot(*direction.T)[:, None]
    sources = pixels + direction * 2 * (radius_px - distance_px)[:, None]
    mirrored = image.copy()
    mirrored[tuple(pixels.T)] = ndimage.map_coordinates(image, sources.T, order=0, mode="nearest")
    return mirrored


def apply_imaging_faults(image, borders, border_width_px):
    """Return the same tissue under each imaging fault, by name."""
    light = (image - np.quantile(image, 0.001)).clip(0)
    overlay = Image.new("L", image.shape[::-1])
    draw, size = ImageDraw.Draw(overlay), max(12, min(image.shape) // 20)
    draw.text((size, size), "ZO-1 Control", 255, ImageFont.load_default(size))
    x, y = overlay.width - size, overlay.height - size
    draw.text((x - 4 * size, y - 1.7 * size), "20 um", 255, ImageFont.load_default(size))
    draw.rectangle((x - 4 * size, y - size // 4, x, y), 255)
    opacity = np.asarray(overlay) / 255
    return {
        "4 photons": np.random.default_rng(0).poisson(4 * light / np.median(light[borders.pixels])),
        "blur": cv2.GaussianBlur(
            image, (0, 0), 3**0.5 * border_width_px / 2.355
        ),  # doubles the FWHM
        "clipped": (image - np.median(image)).clip(0),
        "gamma 0.5": light**0.5,
        "gamma 1.5": light**1.5,
        "lettering": image + opacity * (max(255, image.max()) - image),
    }


def add_mottling(rng, image, borders, diameter_px):
    """Add a mottled cytoplasm half as bright as the borders, and shot noise of 12 photons at a border."""
    light = (image - np.quantile(image, 0.01)).clip(0)
    light /= np.median(light[borders.pixels])
    mottling = cv2.GaussianBlur(rng.standard_normal(image.shape), (0, 0), diameter_px / 10)
    return rng.poisson(8 * (light + 0.5 * np.exp(0.35 * mottling / mottling.std())))


def generate_dark_bands(rng, image, borders, diameter_px):
    """Yield a name, the image mirrored out to 60 x 20 cells with a dark band, and its cell-free fraction."""
    zoom = min(1, 60 / diameter_px)
    height, width = round(20 * zoom * diameter_px), round(60 * zoom * diameter_px)

    def extend_image(plane):
        resized = cv2.resize(plane, None, None, zoom, zoom, cv2.INTER_AREA)
        return np.pad(resized, ((0, height), (0, width)), "reflect")[:height, :width]

    image = extend_image(image)
    cells = ndimage.label(extend_image(np.float32(borders.distance_px == 0)) == 0)[0]
    cells = ndimage.maximum_filter(cells, 3)
    low, high = np.percentile(image, (1, 99))
    background = rng.normal(0.6 * low, 0.02 * (high - low), image.shape)
    offset_cells = np.abs(np.arange(width) - width / 2) / (zoom * diameter_px)

    def apply_gain(gain):
        return (gain * image + (1 - gain) * background).astype(np.float32)

    for band_cells in (20, 40):
        is_removed = np.isin(cells, cells[:, offset_cells < band_cells / 2])
        wound = cv2.erode(np.float32(is_removed), np.ones((3, 3)))  # its margin keeps the stain
        gain = 1 - cv2.GaussianBlur(wound, (0, 0), 1)
        yield f"scratch of {band_cells} cells", apply_gain(gain), float(wound.mean())
    for ramp_cells in (0.01, 3, 10):
        gain = 0.01 ** ((15 - offset_cells) / ramp_cells).clip(0, 1)
        yield f"light falls to 1% over {ramp_cells:.0f} cells", apply_gain(gain), 0
