"""Detection of a negative, by running the network on crops in both polarities."""

import itertools

from tj_skeleton.geometry.arrays import Image
from tj_skeleton.inference.cell_size import sample_crops_by_scale
from tj_skeleton.inference.maps import DamageMaps
from tj_skeleton.inference.model import Model, get_grading_model
from tj_skeleton.inference.prediction_statistics import PredictionStatistics
from tj_skeleton.inference.tiling import run_tiled
from tj_skeleton.inference.windowed_image import WindowedImage

_CROPS_PER_SCALE = 2
# Stain confidence of the inverted image: 0.61 or more for negatives of real images, and at most
# 0.25 for real images whose borders were erased.
_MIN_INVERTED_CONFIDENCE = 0.55
_MIN_CONFIDENCE_RATIO = 1.35  # to that of the original; a noise-free negative gives 1.8


def is_negative_image(
    model: Model, image: Image | WindowedImage, stain_confidence: float = 0
) -> bool:
    """Return whether the (H, W) float32 `image` shows stained cells far more clearly once inverted.

    `stain_confidence` is that of the whole image, if known. With a high one, the network is not run.
    """
    if stain_confidence * _MIN_CONFIDENCE_RATIO >= 1:
        return False
    inverted = _measure_stain_confidence(model, image, sign=-1)
    return (
        inverted > _MIN_INVERTED_CONFIDENCE
        and inverted > _MIN_CONFIDENCE_RATIO * _measure_stain_confidence(model, image, sign=1)
    )


def _measure_stain_confidence(model: Model, image: Image | WindowedImage, *, sign: int) -> float:
    """Return the highest stain confidence of `sign * image` at any scale."""
    model, confidences = get_grading_model(model), [0.0]
    for factor, crops in sample_crops_by_scale(image).items():
        if factor < 1:
            break
        samples = []
        for crop in itertools.islice(crops, _CROPS_PER_SCALE):
            damage = DamageMaps(*run_tiled(model, sign * crop, None)[3:])
            samples.append(PredictionStatistics.from_maps(damage))
        pooled = PredictionStatistics.from_parts(samples)
        diameter_px = pooled.estimate_diameter_px(model.info)
        # Inverted vignetting is taken for one cell that fills the image.
        if diameter_px and diameter_px * factor < max(image.shape) / 2:
            confidences.append(pooled.stain_confidence)
    return max(confidences)
