"""Marker-based watershed of the border probability map, by steepest descent."""

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, LabelImage, Mask, ProbabilityMap, map_chunks

_GAP_CLOSING_WEIGHT = 0.3  # weight of a wider blur, which raises a ridge across gaps in a border
_GAP_CLOSING_THRESHOLD = 0.6  # limit on that blur within markers, relative to the marker threshold
_CHUNK_PX = 120_000  # the 64-bit indices of this many pixels stay in the CPU cache
_BAND_PX = 1_000_000  # bounds the memory of the four float32 copies made while filtering


def compute_watershed(
    border: ProbabilityMap,
    marker_threshold: float,
    gap_radius_px: float,
    excluded: Mask | None = None,
) -> LabelImage:
    """Assign each pixel to the marker that it reaches by steepest descent.

    Parameters
    ----------
    border : (H, W) uint8
    marker_threshold : float
        Markers are the connected areas below this probability, and the local minima.
    gap_radius_px : float
        Gaps in a border up to about twice this length are closed.
    excluded : (H, W) bool, optional
        Pixels that separate regions as the image boundary does.

    Returns
    -------
    (H, W) int32
        4-connected labels from 1, with no watershed line between them, and 0 where `excluded`.
    """
    directions = np.empty(border.shape, np.uint8)  # 0 in markers
    width, halo = border.shape[1], round(gap_radius_px) + 4

    def fill_directions(rows: slice) -> None:
        padded_rows = slice(start := max(rows.start - halo, 0), rows.stop + halo)
        band = border[padded_rows]
        if excluded is not None:
            band = band | excluded[padded_rows] * np.uint8(255)
        markers, flow = _compute_flow_directions(band, 255 * marker_threshold, gap_radius_px)
        interior = slice(rows.start - start, rows.stop - start)
        directions[rows] = flow[interior] * ~markers[interior]

    map_chunks(fill_directions, len(border), max(_BAND_PX // width, 128))
    labels: Array = cv2.connectedComponents((directions == 0).view(np.uint8), connectivity=4)[1]
    flat_labels, flat_directions = labels.ravel(), directions.ravel()
    flat_excluded = None if excluded is None else excluded.ravel()
    index_steps = np.array([0, 1, width, -1, -width])

    def propagate_labels(chunk: slice) -> None:
        """Thread-safe: a label written by another thread is the one that the descent would reach."""
        chunk_labels = flat_labels[chunk]
        # Most pixels reach a marker within four steps, taken by pointer jumping within the chunk.
        successors = index_steps.take(flat_directions[chunk])
        successors[:width] = successors[-width:] = 0
        successors += np.arange(len(chunk_labels))
        for _ in range(2):
            successors = successors.take(successors)
        chunk_labels[:] = chunk_labels.take(successors)
        is_unlabelled = chunk_labels == 0
        if flat_excluded is not None:
            is_unlabelled &= ~flat_excluded[chunk]
        pixels = targets = chunk.start + np.flatnonzero(is_unlabelled)
        while len(pixels):
            targets = targets + index_steps.take(flat_directions.take(targets))
            flat_labels[pixels] = target_labels = flat_labels.take(targets)
            pending = np.flatnonzero(target_labels == 0)
            pixels, targets = pixels.take(pending), targets.take(pending)

    map_chunks(propagate_labels, len(flat_labels), max(_CHUNK_PX, 16 * width))
    if excluded is not None:
        np.copyto(labels, 0, where=excluded)
    return labels


def _compute_flow_directions(
    border: ProbabilityMap, marker_level: float, gap_radius_px: float
) -> tuple[Mask, Array]:
    """Return the markers, and the direction of each pixel's lowest neighbour.

    Directions 1 to 4 are east, south, west and north, and 0 is a local minimum.
    """
    height = cv2.GaussianBlur(border.astype(np.float32), (5, 5), 0.8)
    wide = cv2.GaussianBlur(height, (2 * round(gap_radius_px) + 1,) * 2, 0.45 * gap_radius_px)
    markers = (height < marker_level) & (wide < marker_level * _GAP_CLOSING_THRESHOLD)
    cv2.addWeighted(height, 1 - _GAP_CLOSING_WEIGHT, wide, _GAP_CLOSING_WEIGHT, 0, dst=height)
    lowest = cv2.erode(height, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)), dst=wide)
    flow = np.zeros(border.shape, np.uint8)
    flow[:, :-1] = height[:, 1:] == lowest[:, :-1]
    np.maximum(flow[:-1], (height[1:] == lowest[:-1]) * np.uint8(2), out=flow[:-1])
    flow *= height > lowest
    # Plateaus flow only west and north, which prevents cycles.
    np.maximum(flow[:, 1:], (height[:, :-1] == lowest[:, 1:]) * np.uint8(3), out=flow[:, 1:])
    np.maximum(flow[1:], (height[:-1] == lowest[1:]) * np.uint8(4), out=flow[1:])
    return markers, flow
