"""The motion of the tissue between two frames, by cross-correlation of their cell borders."""

from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter

from tj_skeleton.geometry.arrays import Array, Image, blur_image, resize_image
from tj_skeleton.tracking.cell_maps import CellMap

_DIAMETER_PX = 8  # of a cell in the correlated images
_TILE_PX = 3 * _DIAMETER_PX
_SEARCH_RADIUS_PX = 3 * _DIAMETER_PX // 2  # of a tile, relative to the drift
# A shift of this many cell diameters halves a correlation, which decides in a regular lattice.
_DRIFT_PRIOR, _TILE_PRIOR = 8, 1.5


def warp_cells(previous: CellMap, current: CellMap) -> CellMap:
    """Return the cells of `previous`, moved with the tissue to their positions in `current`."""
    offsets, (height, width) = _estimate_offsets(previous, current), previous.labels.shape
    y, x = (
        cv2.resize(offsets[..., axis] * size, (width, height))
        for axis, size in enumerate((height, width))
    )
    y += np.arange(height, dtype=np.float32)[:, None]
    x += np.arange(width, dtype=np.float32)
    labels = cv2.remap(previous.labels.view(np.float32), x, y, cv2.INTER_NEAREST)
    return replace(previous, labels=labels.view(np.int32))


def _estimate_offsets(previous: CellMap, current: CellMap) -> Array:
    """Return the (rows, columns, 2) offset of each tile of `current` in `previous`, per image size.

    The drift of the whole field of view is found first, and then each tile's shift relative to it.
    """
    before, after = _draw_borders(previous), _draw_borders(current)
    radius = max(max(after.shape) // 4, 2 * _DIAMETER_PX)
    before = np.pad(before, radius + _SEARCH_RADIUS_PX)
    inner = slice(_SEARCH_RADIUS_PX, -_SEARCH_RADIUS_PX)
    drift = _find_peaks(cv2.matchTemplate(before[inner, inner], after, cv2.TM_CCORR), _DRIFT_PRIOR)
    before = before[radius + drift[0] :, radius + drift[1] :]
    y_bounds, x_bounds = (
        np.linspace(0, size, -(-size // _TILE_PX) + 1).astype(int) for size in after.shape
    )
    margin = 2 * _SEARCH_RADIUS_PX
    correlations = np.array(
        [
            [
                cv2.matchTemplate(
                    before[top : bottom + margin, left : right + margin],
                    after[top:bottom, left:right],
                    cv2.TM_CCORR,
                )
                for left, right in pairwise(x_bounds)
            ]
            for top, bottom in pairwise(y_bounds)
        ]
    )
    # The wider average prevails where a tile's own cells have changed too much to match.
    near, far = (gaussian_filter(correlations, s, mode="constant", axes=(0, 1)) for s in (0.8, 2))
    shifts = _find_peaks(near + far, _TILE_PRIOR)
    offsets: Array = gaussian_filter((shifts + drift).astype(float), 0.6, axes=(0, 1)) / after.shape
    return offsets.astype(np.float32)


@lru_cache(maxsize=1)  # the later frame of one pair is the earlier frame of the next
def _draw_borders(cells: CellMap) -> Image:
    """Return a band-pass filtered image of the borders."""
    labels = cells.labels
    borders = np.zeros(labels.shape, np.float32)
    for first, second in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        borders[first] += labels[first] != labels[second]
    height, width = np.ceil(np.multiply(labels.shape, _DIAMETER_PX / cells.diameter_px))
    borders = resize_image(borders, (int(height), int(width)))
    filtered: Image = blur_image(borders, 0.7) - blur_image(borders, _DIAMETER_PX / 3)
    return filtered


def _find_peaks(correlations: Array, prior: float) -> Array:
    """Return the (y, x) offset from the centre of the maximum over the last two axes."""
    size = correlations.shape[-1]
    offsets = np.indices((size, size)).reshape(2, -1).T - size // 2
    distances = np.hypot(*offsets.T) / (prior * _DIAMETER_PX)
    # The constant selects offset 0 if a frame has no cells.
    scores = (correlations.reshape(*correlations.shape[:-2], -1) + 1e-3) / (1 + distances)
    peaks: Array = offsets[scores.argmax(axis=-1)]
    return peaks
