"""Array type aliases, and the array operations that all packages share. Coordinates are (y, x)."""

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from tj_skeleton.parallel import map_in_threads

# The aliases document what an array holds. mypy treats them all as one type.
Array = NDArray[Any]  # an array that is none of the following
Image = Array  # (H, W) intensities
Mask = Array  # (H, W) bool
LabelImage = Array  # (H, W) int, with one value per region
ProbabilityMap = Array  # (H, W) uint8, where 255 is probability 1
Points = Array  # (N, 2) float (y, x), with (0, 0) at the centre of the top left pixel
PointValues = Array  # (N,) one value per point
PointMask = Array  # (N,) bool, one flag per point
Indices = Array  # int indices into another array
Shape = tuple[int, int]  # (height, width)

_Result = TypeVar("_Result")

CHUNK_SIZE = 500_000  # elements; a chunk of this size stays in the CPU cache
_MAX_DIRECT_SIGMA_PX = 4
_REMAP_LIMIT = 32_000  # cv2.remap rejects images and maps with a side of 32,767 or more


def map_chunks(
    function: Callable[[slice], _Result], length: int, chunk_size: int = CHUNK_SIZE
) -> list[_Result]:
    """Call `function` in the thread pool on equal slices that partition `range(length)`.

    Each slice has at most `chunk_size` elements. The results are in order, and there is at least
    one, even if `length` is 0.
    """
    chunk_count = max(1, -(-length // max(chunk_size, 1)))
    bounds = [length * index // chunk_count for index in range(chunk_count + 1)]
    return list(map_in_threads(function, list(map(slice, bounds, bounds[1:]))))


def blur_image(image: Image, sigma: float) -> Image:
    """Apply a Gaussian blur of `sigma` px, keeping the shape and dtype.

    A large `sigma` is approximated on a downsampled copy, which bounds the cost.
    """
    if sigma <= _MAX_DIRECT_SIGMA_PX:
        return cv2.GaussianBlur(image, (0, 0), sigma)
    factor = sigma / 2
    shape = (max(1, round(image.shape[0] / factor)), max(1, round(image.shape[1] / factor)))
    downsampled = cv2.GaussianBlur(resize_image(image, shape), (0, 0), 1.9)
    return cv2.resize(downsampled, image.shape[::-1], interpolation=cv2.INTER_LINEAR)


def blur_for_sampling(image: Image, sigma: float) -> Image:
    """Return `blur_image(image, sigma)` with a padded row stride, for fast random access.

    Camera images are usually a power of two wide, which maps a whole column to one cache set.
    """
    if sigma > _MAX_DIRECT_SIGMA_PX:
        return blur_image(image, sigma)
    padded = np.empty((len(image), (image.shape[1] // 32 + 1) * 32 + 16), image.dtype)
    return cv2.GaussianBlur(image, (0, 0), sigma, dst=padded[:, : image.shape[1]])


def make_disk(radius_px: int) -> Array:
    """Return a circular uint8 structuring element with a side of 2 * `radius_px` + 1."""
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius_px + 1,) * 2)


def to_finite_float32(image: Image) -> Image:
    """Return a C-contiguous float32 copy in which NaN and infinity are replaced by 0."""
    values = image.astype(np.float32, order="C")
    if image.dtype.kind == "f" and not np.isfinite(values).all():
        np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    return values


def resize_image(image: Image, shape: Shape) -> Image:
    """Resize to `shape`: by area averaging when downsampling, and otherwise bicubically.

    The outer corners of the image stay fixed. If the shape matches, `image` itself is returned.
    """
    if image.shape[:2] == shape:
        return image
    height, width = image.shape[:2]
    if image.dtype == np.float32 and height % (2 * shape[0]) == width % (2 * shape[1]) == 0:
        # Repeated halving gives the same means in a quarter of the time.
        halved = cv2.resize(image, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
        return resize_image(halved, shape)
    is_downsampling = shape[0] * shape[1] < height * width
    interpolation = cv2.INTER_AREA if is_downsampling else cv2.INTER_CUBIC
    return cv2.resize(image, shape[::-1], interpolation=interpolation)


def sum_blocks(image: Image, block_px: int) -> Image:
    """Return the float32 sum of each complete `block_px` x `block_px` block.

    Non-finite pixels count as 0. This takes a third of the time of converting and resizing.
    """
    sums = image[: len(image) // block_px * block_px, : image.shape[1] // block_px * block_px]
    sums = to_finite_float32(sums) if image.dtype.kind == "f" else sums
    for axis in (0, 1):
        first, *others = (
            sums[offset::block_px] if axis == 0 else sums[:, offset::block_px]
            for offset in range(block_px)
        )
        sums = first.astype(np.float32, order="C")
        for other in others:
            sums += other
    return sums


def resize_mask(mask: Mask, shape: Shape) -> Mask:
    """Resize to `shape` by nearest neighbour. If the shape matches, a view is returned."""
    if mask.shape == shape:
        return mask.view(bool)
    return resize_labels(mask.view(np.uint8), shape).view(bool)


def resize_labels(labels: LabelImage, shape: Shape) -> LabelImage:
    """Return a copy of `labels` resized to `shape` by nearest neighbour."""
    return cv2.resize(labels, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def rescale_points(points: Points, source_shape: Shape, target_shape: Shape) -> Points:
    """Map `points` on an image of `source_shape` to that image resized to `target_shape`."""
    rescaled: Points = points + 0.5
    for axis in (0, 1):  # broadcasting over the last axis is several times slower
        rescaled[..., axis] *= target_shape[axis] / source_shape[axis]
    rescaled -= 0.5
    return rescaled


def sample_bilinear(image: Image, y: Array, x: Array) -> Array:
    """Interpolate `image` at the coordinates `y` and `x`, and return float32 of their shape.

    Coordinates outside the image take the value of the nearest pixel.
    """
    flat_y, flat_x = (np.ascontiguousarray(axis, np.float32).reshape(1, -1) for axis in (y, x))
    values = np.empty(y.size, np.float32)
    for start in range(0, y.size, _REMAP_LIMIT):
        batch = slice(start, start + _REMAP_LIMIT)
        values[batch] = cv2.remap(
            image,
            flat_x[:, batch],
            flat_y[:, batch],
            cv2.INTER_LINEAR,
            borderMode=cv2.BORDER_REPLICATE,
        )
    return values.reshape(y.shape)


def sample_nearest(image: Image, points: Points) -> PointValues:
    """Return the value of the pixel nearest to each point, also for points outside `image`."""
    y, x = np.rint(points).astype(np.intp).T
    values: PointValues = image[y.clip(0, image.shape[0] - 1), x.clip(0, image.shape[1] - 1)]
    return values


def is_inside_image(points: Points, shape: Shape) -> PointMask:
    """Return whether each point lies on a pixel of an image of `shape`."""
    y, x = points.T
    is_inside: PointMask = (y >= -0.5) & (y < shape[0] - 0.5) & (x >= -0.5) & (x < shape[1] - 0.5)
    return is_inside


def compute_norms(vectors: Array) -> Array:
    """Return the Euclidean length of each vector in a (..., 2) array."""
    lengths: Array = np.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2)
    return lengths


def combine_masks(*masks: Mask | None) -> Mask | None:
    """Return the union of the masks that are not None, or None if there are none."""
    present = [mask for mask in masks if mask is not None]
    return reduce(np.logical_or, present) if present else None


def divide_or_nan(numerator: Any, denominator: Any) -> Any:
    """Divide scalars or arrays, giving NaN (an empty table cell) where `denominator` is 0."""
    return numerator / np.where(np.asarray(denominator) == 0, np.nan, denominator)


def find_unique(values: Array) -> Array:
    """Return `np.unique(values)` for integers. Sorting is ten times faster than its hashing."""
    sorted_values = np.sort(values, axis=None)
    return sorted_values.take(find_run_starts(sorted_values))


def find_run_starts(values: Array) -> Indices:
    """Return the index at which each run of equal values starts in a 1-D array."""
    is_start = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_start[1:])
    return np.flatnonzero(is_start)


def compute_quantiles(values: Array, fractions: Any) -> Any:
    """Return `np.quantile(values, fractions)` for finite values, by a full sort, which is faster."""
    sorted_values = np.sort(values, axis=None)
    position = np.multiply(fractions, len(sorted_values) - 1)
    low, high = (
        sorted_values[rounding(position).astype(int)].astype(float)
        for rounding in (np.floor, np.ceil)
    )
    return low + (high - low) * (position % 1)
