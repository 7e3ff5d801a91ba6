"""Z-projections: ImageJ's six methods, the surface projection, and the nuclear layer."""

import itertools
import threading
from collections.abc import Callable, Iterable, Sequence

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Image,
    blur_image,
    resize_image,
    sum_blocks,
    to_finite_float32,
)
from tj_skeleton.geometry.windows import Window
from tj_skeleton.parallel import map_in_threads

_RIDGE_CELL_PX = 70  # cell diameter after downsampling, at which borders are 1-2 px wide
# Smoothing sigma in cell diameters: always includes a border, but still follows a fold.
_NEIGHBOURHOOD_CELLS = 0.22
_MIN_SLICE_CONTRAST = 0.3  # relative to the best slice; fainter slices add only noise
_BAND_ROW_COUNT = 64  # a band of the surface projection stays in the CPU cache

_NUCLEAR_CELL_PX = 12  # cell diameter after downsampling
_MIN_LAYER_ENERGY = 0.25  # of a candidate layer, relative to the strongest layer
_LAYER_EXTENT_ENERGY = 0.2  # a layer ends below this fraction of its peak energy


def project_planes(planes: Iterable[Image], method: str) -> Image:
    """Project (H, W) `planes` with the same result as ImageJ. NaN is ignored unless all are NaN.

    `method` is "max", "min", "median", "sum", "avg" or "sd". Only "median" keeps all planes in
    memory.
    """
    stream = iter(planes)
    first = next(stream)
    if method in ("max", "min"):
        result: Array = first.astype(first.dtype.newbyteorder("="), order="C")
        for plane in stream:
            (np.fmax if method == "max" else np.fmin)(result, plane, out=result)
        return result
    if method == "median":
        stack = np.stack([first, *stream], axis=-1)
        stack.sort()  # NaNs go last
        count = np.maximum((stack == stack).sum(-1, keepdims=True), 1)
        low, high = (
            np.take_along_axis(stack, index, -1)[..., 0] for index in ((count - 1) // 2, count // 2)
        )
        median: Array = (low.astype(np.float32) + high.astype(np.float32)) / 2
        return np.floor(median + 0.5).astype(np.uint8) if first.dtype == np.uint8 else median
    count, total, squares = np.zeros((3, *first.shape))
    for plane in itertools.chain([first], stream):
        is_finite = np.isfinite(plane)
        values = np.where(is_finite, plane, 0).astype(np.float64)
        count += is_finite
        total += values
        if method == "sd":
            squares += values**2
    count[count == 0] = np.nan
    if method == "sd":
        result = np.sqrt((squares - total**2 / count).clip(0) / np.maximum(count - 1, 1))
    else:
        result = total / count if method == "avg" else total + 0 * count
    if method == "avg" and first.dtype.kind == "u" and first.itemsize <= 2:
        return np.asarray(np.floor(result + 0.5), first.dtype.newbyteorder("="))
    return np.asarray(result, np.float32)


def compute_surface_weights(
    read_slice: Callable[[int], Image], slices: Sequence[int], diameter_px: float
) -> Array:
    """Return low-resolution (slices, h, w) weights for the surface projection, which sum to 1.

    The weights follow the local border contrast, for cells of `diameter_px`. This is a matched
    filter along z: it needs no slice spacing, integrates a monolayer that lies between two slices,
    and rejects the noise and granules of other slices, which a maximum retains.
    """
    shape = read_slice(slices[0]).shape
    factor = min(max(1, round(diameter_px / _RIDGE_CELL_PX)), *shape)
    step = max(_NEIGHBOURHOOD_CELLS * diameter_px / 2, factor)
    map_shape = (max(1, round(shape[0] / step)), max(1, round(shape[1] / step)))
    read_lock = threading.Lock()  # file readers are not thread-safe

    def compute_ridge_energy(z: int) -> Array:
        with read_lock:
            pixels = read_slice(z)
        smooth = blur_image(sum_blocks(pixels, factor), 0.9)
        ridge = cv2.max(smooth - cv2.blur(smooth, (9, 9)), 0.0)
        return blur_image(
            resize_image(ridge * ridge, map_shape), _NEIGHBOURHOOD_CELLS * diameter_px / step
        )

    energy = np.array(list(map_in_threads(compute_ridge_energy, slices)))
    energy -= np.median(energy, axis=0) if len(slices) > 6 else 0
    max_energy = energy.max(axis=0)
    contrast = np.sqrt(energy.clip(0) / np.where(max_energy > 0, max_energy, 1)) + (max_energy <= 0)
    weights: Array = (contrast - _MIN_SLICE_CONTRAST).clip(0)
    weights /= weights.sum(axis=0)
    return weights


def blend_slices(
    read_slice: Callable[[int], Image], slices: Sequence[int], weights: Array
) -> Image:
    """Return the float32 sum of `slices`, weighted by the upsampled (slices, h, w) `weights`."""
    shape = read_slice(slices[0]).shape
    result, map_height = np.zeros(shape, np.float32), weights.shape[1]
    # Bilinear upsampling along y as a matrix, so that it can be applied to one band at a time.
    upsampling = cv2.resize(np.eye(map_height, dtype=np.float32), (map_height, shape[0]))
    bands = [slice(top, top + _BAND_ROW_COUNT) for top in range(0, shape[0], _BAND_ROW_COUNT)]
    spans = [_find_nonzero_columns(upsampling[rows]) for rows in bands]
    for z, weight_map in zip(slices, weights, strict=True):
        if not weight_map.any():
            continue
        pixels, wide_map = read_slice(z), cv2.resize(weight_map, (shape[1], map_height))
        pixels = to_finite_float32(pixels) if pixels.dtype.kind == "f" else pixels
        for rows, map_rows in zip(bands, spans, strict=True):
            columns = _find_nonzero_columns(wide_map[map_rows])  # most weights are 0
            products = upsampling[rows, map_rows] @ wide_map[map_rows, columns]
            products *= pixels[rows, columns]
            result[rows, columns] += products
    return result


def _find_nonzero_columns(values: Array) -> slice:
    """Return the range from the first to the last column of `values` that is not all 0."""
    return Window.from_mask(values != 0).slices[1]


def project_nuclei(
    read_slice: Callable[[int], Image], slice_count: int, surface_depth: Image, diameter_px: float
) -> Image:
    """Return the float32 maximum projection of the nuclear layer nearest to the monolayer.

    `surface_depth` is a low-resolution map of the monolayer's slice index, and `diameter_px` the
    cell diameter. A maximum over all `slice_count` slices would include the choroid's nuclei.
    """
    shape = read_slice(0).shape
    step = max(1, int(diameter_px / _NUCLEAR_CELL_PX / 2))
    size = max(1, shape[1] // step // 2), max(1, shape[0] // step // 2)
    depth = np.rint(cv2.resize(surface_depth, size)).astype(np.intp).ravel()
    energy = np.zeros(2 * slice_count + 1)  # indexed by z - depth + slice_count
    for z in range(slice_count):
        plane = cv2.resize(
            to_finite_float32(read_slice(z)[::step, ::step]), size, interpolation=cv2.INTER_AREA
        )
        blobs = blur_image(plane, 1) - blur_image(plane, 3)
        energy += np.bincount(z - depth + slice_count, (blobs * blobs).ravel(), len(energy))
    is_peak = (energy >= np.roll(energy, 1)) & (energy >= np.roll(energy, -1))
    peaks = np.flatnonzero(is_peak & (energy >= _MIN_LAYER_ENERGY * energy.max()))
    bounds = [int(peaks[np.abs(peaks - slice_count).argmin()])] * 2
    min_energy = _LAYER_EXTENT_ENERGY * energy[bounds[0]]
    for side, direction in enumerate((-1, 1)):
        while min_energy < energy[bounds[side] + direction] <= energy[bounds[side]]:
            bounds[side] += direction

    result = np.zeros(shape, np.float32)
    for z in range(slice_count):
        distance = z - surface_depth + slice_count
        weight = (np.minimum(distance - bounds[0], bounds[1] - distance) + 1).clip(0, 1)
        if weight.any():
            cv2.max(
                result, to_finite_float32(read_slice(z)) * cv2.resize(weight, shape[::-1]), result
            )
    return result
