"""Two ways to replace every border of a real image with cytoplasm.

Neither shares code with the simulator's eraser. Both take a (H, W) float32 `image` and
the bool `mask` of the pixels to replace, and keep the cytoplasm's noise, so that a model cannot
detect the replaced pixels by their smoothness.
"""

import cv2
import numpy as np
from scipy import fft, ndimage
from scipy.spatial import KDTree

TEXTURE_SIGMA_PX = 3  # finer detail is texture, and coarser detail is background
CANDIDATE_COUNT = 40
DIFFUSION_STEP_COUNT = 100


def fill_with_exemplars(rng, image, mask):
    """Tile the mask with patches of nearby cytoplasm, chosen and offset to match the local background."""
    # The patch is the largest, up to 9 px, that fits at 30% of the cytoplasm's positions.
    depth = ndimage.distance_transform_cdt(np.pad(~mask, 1))[1:-1, 1:-1]
    radius = int(np.clip(np.quantile(depth[~mask], 0.7) - 1, 1, 4))
    size = 2 * radius + 1
    background = ndimage.gaussian_filter(extend_nearest(smooth_outside(image, mask), mask), radius)
    sources = np.argwhere(depth > radius)
    sources = sources[rng.random(len(sources)) < 1 / radius**2]
    pixels = np.argwhere(mask)
    tiles, tile_ids = np.unique(pixels // size, axis=0, return_inverse=True)
    centres = np.minimum(tiles * size + radius, np.array(image.shape) - 1)
    candidates = sources[KDTree(sources).query(centres, CANDIDATE_COUNT)[1]]
    means = ndimage.uniform_filter(image, size)[candidates[..., 0], candidates[..., 1]]
    mismatch = np.abs(means - background[tuple(centres.T)][:, None])
    # One of the best few, since the best alone would repeat and would be smoother than average.
    ranks = rng.integers(CANDIDATE_COUNT // 4, size=len(tiles))
    rows = np.arange(len(tiles))
    chosen = candidates[rows, mismatch.argsort(axis=1)[rows, ranks]]
    flips = rng.choice([-1, 1], (len(tiles), 2))
    origins = tuple((chosen[tile_ids] + flips[tile_ids] * (pixels % size - radius)).T)
    filled = image.copy()
    filled[mask] = image[origins] + background[mask] - background[origins]
    return filled


def fill_with_synthesis(rng, image, mask):
    """Diffuse the background into the mask, and add noise with the cytoplasm's spectrum and histogram."""
    background = smooth_outside(image, mask)
    residual = (image - background) * ~mask
    amplitude = smooth_outside(np.abs(residual), mask, 3 * TEXTURE_SIGMA_PX) + 1e-3
    residual /= amplitude
    residual_power, mask_power = (
        np.abs(fft.rfft2(plane)) ** 2 for plane in (residual, 1.0 * ~mask)
    )
    covariance = fft.irfft2(residual_power, image.shape) / fft.irfft2(mask_power, image.shape).clip(
        1
    )
    y, x = (fft.fftfreq(size, 1 / size) for size in image.shape)
    window = np.exp(-(y[:, None] ** 2 + x**2) / (2 * TEXTURE_SIGMA_PX**2))
    spectrum = np.sqrt(fft.rfft2(covariance * window).real.clip(0))
    noise = fft.irfft2(spectrum * fft.rfft2(rng.standard_normal(image.shape)), image.shape)[mask]
    noise[noise.argsort()] = np.sort(rng.choice(residual[~mask], len(noise)))
    filled = image.copy()
    filled[mask] = diffuse_into_mask(background, mask)[mask] + amplitude[mask] * noise
    return filled


FILLS = {"exemplar": fill_with_exemplars, "synthesis": fill_with_synthesis}


def smooth_outside(image, mask, sigma_px=TEXTURE_SIGMA_PX):
    """Return the Gaussian mean of the pixels outside `mask`, which is extended into the mask."""
    total, weight = (ndimage.gaussian_filter(plane * ~mask, sigma_px) for plane in (image, 1.0))
    return extend_nearest(total / weight.clip(1e-9), weight < 0.02)


def extend_nearest(image, mask):
    """Return `image` with each pixel of `mask` set to the nearest pixel outside it."""
    return image[tuple(ndimage.distance_transform_edt(mask, return_indices=True)[1])]


def diffuse_into_mask(image, mask):
    """Return `image` after heat diffusion within `mask`, with the other pixels held fixed."""
    for _ in range(DIFFUSION_STEP_COUNT):
        image = np.where(mask, cv2.blur(image, (3, 3)), image)
    return image
