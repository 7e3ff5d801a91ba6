"""Detection of a fully defocused image, which the network can misclassify as cell-free."""

from itertools import islice

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, Image
from tj_skeleton.inference.cell_size import sample_crops_by_scale
from tj_skeleton.inference.windowed_image import WindowedImage
from tj_skeleton.preprocessing.contrast import make_checkerboard

_CROP_COUNT = 16  # at each scale; the last stained borders may be anywhere
_MIN_VARIANCE_RATIO = 3  # signal variance / noise variance, for a scale to count as structured
# Detail variance at one and two octaves finer, as a ratio. Real unstained images have over 0.4 and
# 0.3. Tissue that is blurred by a sixth of a cell diameter has about 0.15 and 0.02.
_MAX_DETAIL_RATIOS = (0.35, 0.08)
_NOISE_RELATIVE_ERROR = 0.1  # of the estimated noise variance
_SHADING_LEAKAGE = 1e-5  # fraction of a smooth gradient's variance that is measured as detail


def is_out_of_focus(image: Image | WindowedImage) -> bool:
    """Return whether the (H, W) `image` has structure at some scale, and none at finer scales."""
    scales = sample_crops_by_scale(image)
    signal, noise = np.array(
        [
            np.mean([_estimate_detail_variance(crop) for crop in islice(crops, _CROP_COUNT)], 0)
            for scale, crops in sorted(scales.items())
            if scale >= 1
        ]
    ).T
    finer_signal, coarse_signal = (
        np.maximum.accumulate(signal - _NOISE_RELATIVE_ERROR * noise),
        signal[2:],
    )
    is_steep = (finer_signal[1:-1] < _MAX_DETAIL_RATIOS[0] * coarse_signal) & (
        finer_signal[:-2] < _MAX_DETAIL_RATIOS[1] * coarse_signal
    )
    return bool((is_steep & (coarse_signal > _MIN_VARIANCE_RATIO * noise[2:])).any())


def _estimate_detail_variance(crop: Array) -> tuple[float, float]:
    """Return the band-pass variance of the signal in `crop`, and that of its noise."""
    high_pass = crop - cv2.GaussianBlur(crop, (0, 0), 4)
    total, noise = (
        float(cv2.Laplacian(cv2.GaussianBlur(part, (0, 0), 1.3), -1)[8:-8, 8:-8].var(dtype=float))
        for part in (high_pass, high_pass * make_checkerboard(crop.shape))
    )
    return total - noise, noise + _SHADING_LEAKAGE * float(crop.var(dtype=float))
