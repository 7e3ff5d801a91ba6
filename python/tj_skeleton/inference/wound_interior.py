"""Classification of the interior of a wide, dark wound.

The network distinguishes a wound from fading tissue only near cells. Uncertain pixels further away
are classified as cell-free if they are as dark as the nearest cell-free wound margin.
"""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, blur_image, make_disk, resize_image, resize_mask
from tj_skeleton.inference.maps import DamageMaps
from tj_skeleton.inference.model import ModelInfo

# Lengths are in low-resolution pixels. All values were tested on synthetic scratches in real images.
_MARGIN_RANGE = (2, 7)  # distance from the cells; the network is reliable up to about 12
_MARGIN_SMOOTHING_SIGMA = 25  # the classification is noisy along the margin
_MIN_CELL_FREE_FRACTION = 0.6  # of the margin
_UNCERTAINTY_THRESHOLD = 0.25  # on the probability of being ungraded
_DILATION_RADIUS = 4  # around uncertain pixels, the network also misclassifies the wound as tissue
_MAX_RELATIVE_DIFFERENCE = 0.15  # as a fraction of the contrast between the cells and the margin


def find_wound_interior(
    tissue: Array, damage: DamageMaps, info: ModelInfo, read_image: Callable[[], Array]
) -> Array | None:
    """Return the mask of the wound interior, with the shape of `damage.ungraded`, or None if empty.

    Parameters
    ----------
    tissue : (H, W) uint8
        Tissue probability map.
    read_image : callable
        Returns the image, at any scale. It is called only if there are uncertain pixels.
    """
    shape, is_uncertain = damage.ungraded.shape, damage.ungraded > 255 * _UNCERTAINTY_THRESHOLD
    if not is_uncertain.any():
        return None
    is_tissue = resize_image(tissue, shape) > 127
    cells = is_tissue & ~is_uncertain & (damage.size_confidence > 255 * info.size_threshold)
    cells = cv2.morphologyEx(cells.view(np.uint8), cv2.MORPH_OPEN, make_disk(2)) > 0
    cell_distance = cv2.distanceTransform((~cells).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    margin = (cell_distance > _MARGIN_RANGE[0]) & (cell_distance <= _MARGIN_RANGE[1])
    cell_free_margin = margin & ~is_tissue & (damage.ungraded < 255 * info.unseen_threshold)
    if not (
        cell_free_margin.any()
        and (is_uncertain := is_uncertain & (cell_distance > _MARGIN_RANGE[1])).any()
    ):
        return None

    intensity = resize_image(read_image(), shape)
    margin_density, cell_free_density, weighted_intensity = (
        blur_image(values.astype(np.float32), _MARGIN_SMOOTHING_SIGMA)[margin]
        for values in (margin, cell_free_margin, intensity * cell_free_margin)
    )
    nearest = _find_nearest_indices(margin)
    background = (weighted_intensity / cell_free_density.clip(1e-9))[nearest]
    is_similar = np.abs(blur_image(intensity, 2) - background) < _MAX_RELATIVE_DIFFERENCE * (
        intensity[cells].mean() - background
    )
    is_wound = (
        (cell_free_density > _MIN_CELL_FREE_FRACTION * margin_density)[nearest]
        & is_similar
        & (cell_distance > _MARGIN_RANGE[0])
    )
    dilated = cv2.dilate((is_uncertain & is_wound).view(np.uint8), make_disk(_DILATION_RADIUS))
    interior: Array = is_wound & (dilated > 0)
    return interior if interior.any() else None


def _find_nearest_indices(mask: Array) -> Array:
    """Return for each pixel the index, into `values[mask]`, of the nearest pixel of `mask`."""
    labels: Array = cv2.distanceTransformWithLabels(
        (~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5, labelType=cv2.DIST_LABEL_PIXEL
    )[1]
    return labels - 1


def clear_masked_pixels(planes: Sequence[Array], mask: Array | None) -> None:
    """Set each 2-D plane to 0 under `mask`, resized to its shape. In place, to save memory."""
    if mask is not None:
        masks = {shape: resize_mask(mask, shape) for shape in {plane.shape for plane in planes}}
        for plane in planes:
            np.copyto(plane, 0, where=masks[plane.shape])
