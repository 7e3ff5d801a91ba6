"""Estimation of the typical cell diameter, by running the network on crops at several scales."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Image, resize_image
from tj_skeleton.inference.maps import DamageMaps
from tj_skeleton.inference.model import Model, get_grading_model
from tj_skeleton.inference.prediction_statistics import PredictionStatistics
from tj_skeleton.inference.tiling import run_tiled
from tj_skeleton.inference.windowed_image import WindowedImage

MIN_CELL_DIAMETER_PX = 10  # below it, coarse noise is taken for cells
_DOWNSAMPLING_FACTORS = (16, 8, 4, 2, 1, 0.5)
_CROP_PX, _MIN_CROP_PX = 192, 36
_RELIABLE_DIAMETERS_PX = (14, 90)  # in a crop; others are rare in training, or give too few cells
# In a larger image, petals or stitched tiles can be taken for cells, so all scales are tried.
_LARGE_IMAGE_PX = 8_000_000
_CROPS_PER_ROUND = (1, 3, 12, 100, None)  # at each scale; the last round takes all remaining crops
_MAX_POOLED_CROPS = 4  # the most confident ones of a large image, which may be mostly background


class _Estimate(NamedTuple):
    """The greatest one is the best."""

    peak_confidence: float  # a few intact cells are better evidence than many doubtful ones
    diameter_px: float
    is_confident: bool
    has_clear_cells: bool


def estimate_diameter(model: Model, image: Image | WindowedImage) -> float | None:
    """Return the typical cell diameter in pixels of an (H, W) float32 `image`.

    Returns None if no crop shows stained cells at any scale. Raises `InputError` if the cells are
    smaller than `MIN_CELL_DIAMETER_PX`.
    """
    model, crops = get_grading_model(model), sample_crops_by_scale(image)
    samples: dict[float, list[PredictionStatistics]] = {factor: [] for factor in crops}
    estimates: dict[float, _Estimate] = {}  # by factor
    is_large = image.shape[0] * image.shape[1] > _LARGE_IMAGE_PX
    for round_index, crop_count in enumerate(_CROPS_PER_ROUND):
        for factor in (factor for factor in crops if factor >= 1 or round_index <= 1):
            for crop in itertools.islice(crops[factor], crop_count):
                damage = DamageMaps(*run_tiled(model, crop, None)[3:])
                samples[factor].append(PredictionStatistics.from_maps(damage))
            if is_large:
                samples[factor].sort(key=lambda sample: -sample.confidence)
                del samples[factor][_MAX_POOLED_CROPS:]
            pooled = PredictionStatistics.from_parts(samples[factor])
            diameter_px = pooled.estimate_diameter_px(model.info)
            # Uneven illumination can be taken for one cell that is larger than the image.
            if diameter_px and diameter_px * factor < max(image.shape):
                is_reliable = _RELIABLE_DIAMETERS_PX[0] <= diameter_px <= _RELIABLE_DIAMETERS_PX[1]
                estimates[factor] = _Estimate(
                    pooled.peak_confidence / (1 if is_reliable else 2),
                    diameter_px * factor,
                    is_reliable and pooled.confidence > model.info.sure_size_threshold,
                    is_reliable and pooled.has_clear_cells(model.info),
                )
            best = max(estimates.values(), default=_Estimate(0, 0, False, False))
            if best.is_confident and not is_large:
                break
        # Until some cells are clear, the estimate may be of a small specimen taken for one cell.
        last_round_index = 1 if best.has_clear_cells and not is_large else 3
        if best.is_confident or (estimates and round_index >= last_round_index):
            break
    if not estimates:
        return None
    diameter_px = best.diameter_px
    if diameter_px < MIN_CELL_DIAMETER_PX:
        raise InputError(
            f"The cells are about {int(diameter_px)} px wide, and the limit is "
            f"{MIN_CELL_DIAMETER_PX} px. Image them at a higher magnification."
        )
    return diameter_px


def sample_crops_by_scale(image: Image | WindowedImage) -> dict[float, Iterator[Image]]:
    """Return lazy crops of `image` for each downsampling factor that fits it, coarsest first."""
    max_factor = max(1, min(image.shape) / _MIN_CROP_PX)
    factors = (factor for factor in _DOWNSAMPLING_FACTORS if factor <= max_factor)
    return {factor: _sample_crops(image, factor) for factor in factors}


def _sample_crops(image: Image | WindowedImage, factor: float) -> Iterator[Image]:
    """Yield the central crop, and then crops that cover `image`, in a fixed random order.

    Constant crops are skipped, so that padding does not use up a round.
    """
    crop_height, crop_width = (min(_CROP_PX, int(side / factor)) for side in image.shape)
    height, width = round(crop_height * factor), round(crop_width * factor)
    max_origin = np.subtract(image.shape, (height, width))
    starts = [
        np.linspace(0, last, 1 + round(last / side + 0.4), dtype=int)
        for last, side in zip(max_origin, (height, width), strict=True)
    ]
    origins = list(itertools.product(*starts))
    shuffled = np.random.default_rng(0).permutation(origins).tolist() if len(origins) > 1 else []
    for index, (y, x) in enumerate((max_origin // 2, *shuffled)):
        crop = resize_image(image[y : y + height, x : x + width], (crop_height, crop_width))
        if index == 0 or crop.min() < crop.max():
            yield crop
