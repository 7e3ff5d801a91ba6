"""Conversion between polylines and images: skeletons, filled outlines and label outlines."""

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import (
    CHUNK_SIZE,
    Array,
    LabelImage,
    Mask,
    Points,
    Shape,
    find_unique,
    map_chunks,
    rescale_points,
)
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.geometry.windows import Window

# (dy, dx) of the 8-neighbourhood, anticlockwise from east.
NEIGHBOUR_OFFSETS = ((0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1))
_FOUR_NEIGHBOURS = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]], np.uint8)


def _is_removable(code: int) -> bool:
    """Test for a simple point (Yokoi connectivity number 1) that is not an end point.

    Bit i of `code` is the neighbour at `NEIGHBOUR_OFFSETS[i]`.
    """
    is_empty = [not code >> (bit % 8) & 1 for bit in range(10)]
    crossings = sum(is_empty[k] and not (is_empty[k + 1] and is_empty[k + 2]) for k in (0, 2, 4, 6))
    return crossings == 1 and code.bit_count() > 1


_REMOVABLE = np.array([_is_removable(code) for code in range(256)])


def thin_mask(mask: Mask) -> Mask:
    """Thin `mask` to 8-connected centre lines one pixel wide, preserving its topology.

    Only foreground pixels are visited, so this is several times faster than scikit-image's
    `skeletonize`: see tests/benchmarks/libraries.py.
    """
    padded = np.pad(mask.astype(bool, copy=False), 1)
    flat, width = padded.ravel(), padded.shape[1]
    pixels = np.flatnonzero(flat)
    offsets = np.array([dy * width + dx for dy, dx in NEIGHBOUR_OFFSETS])
    while len(pixels):
        removed = []
        # Simple points that face the same direction can be removed in parallel (Rosenfeld).
        for direction in (2, 6, 0, 4):
            candidates = pixels[flat[pixels] & ~flat[pixels + offsets[direction]]]
            codes = np.zeros(len(candidates), np.uint8)
            for bit, offset in enumerate(offsets):
                codes |= flat[candidates + offset].view(np.uint8) << bit
            removed.append(candidates[_REMOVABLE[codes]])
            flat[removed[-1]] = False
        neighbours = (np.concatenate(removed)[:, None] + offsets).ravel()
        pixels = find_unique(neighbours[flat[neighbours]])
    return padded[1:-1, 1:-1]


def draw_lines(paths: Paths, shape: Shape) -> Array:
    """Return a uint8 image of `shape` that is 1 on `paths` and 0 elsewhere."""
    canvas = np.zeros(shape, np.uint8)
    pixels_xy = np.rint(paths.points[:, ::-1].clip(-1e6, 1e6)).astype(np.int32, order="C")
    cv2.polylines(canvas, list(paths.with_points(pixels_xy)), isClosed=False, color=1)
    return canvas


def fill_outlines(outlines: Paths, shape: Shape) -> LabelImage:
    """Return an int32 image of `shape` in which outline i is filled with i + 1, on 0."""
    canvas = np.zeros(shape, np.int32)
    vertices_xy = np.rint(outlines.points[:, ::-1]).astype(np.int32, order="C")
    for label, ring in enumerate(outlines.with_points(vertices_xy), 1):
        cv2.fillPoly(canvas, [ring], label)
    return canvas


def draw_skeleton(paths: Paths, shape: Shape) -> Mask:
    """Rasterise `paths` as 8-connected lines one pixel wide, on an image of `shape`."""
    return skeletonize_lines(draw_lines(paths, shape))


def skeletonize_lines(lines: Array) -> Mask:
    """Thin a 0/1 uint8 line drawing, after filling the pinholes left where lines meet."""
    filled = np.empty(lines.shape, bool)

    def fill_rows(rows: slice) -> None:
        start = max(rows.start - 3, 0)
        band = lines[start : rows.stop + 3]
        filled[rows] = (band | _find_pinholes(1 - band))[rows.start - start : rows.stop - start]

    map_chunks(fill_rows, len(lines), max(CHUNK_SIZE // lines.shape[1], 32))
    return thin_mask(filled)


def _find_pinholes(background: Array) -> Array:
    """Mark the 4-connected components of up to three pixels in a 0/1 uint8 image.

    Such a component is a centre pixel with at most two neighbours, which have no others.
    """

    def count_neighbours(flags: Array) -> Array:
        pixels = flags.view(np.uint8)
        return cv2.filter2D(pixels, -1, _FOUR_NEIGHBOURS, borderType=cv2.BORDER_CONSTANT)

    counts = count_neighbours(background)
    leaves = background & (counts == 1)
    centres = background & (counts <= 2) & (counts == count_neighbours(leaves))
    pinholes: Array = centres | (leaves & (count_neighbours(centres) > 0))
    return pinholes


def extract_outlines(labels: LabelImage, shape: Shape) -> Paths:
    """Return one polygon for each label from 1, in the coordinates of an image of `shape`.

    The labels must be consecutive and 4-connected. A zero-width channel connects each hole to the
    outer ring, so that the polygon excludes it.
    """
    if not labels.any():
        return Paths.from_lines([])
    polygons = []
    for label, box in enumerate(_find_bounding_boxes(labels), 1):
        # Contours run through pixel centres, so they are extracted at 4x resolution.
        mask = (labels[box] == label).view(np.uint8).repeat(4, 0).repeat(4, 1)
        # The erosion separates diagonal neighbours, to match 4-connectivity.
        mask = cv2.erode(mask, np.ones((2, 2)), borderValue=(0,), borderType=cv2.BORDER_CONSTANT)
        contours = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        *holes, outer = (ring[:, 0, ::-1] for ring in sorted(contours, key=cv2.contourArea))
        polygon = _connect_holes(outer, holes) if holes else outer
        polygons.append(polygon + 4 * np.array([box[0].start, box[1].start]))
    outlines = Paths.from_lines(polygons)
    return outlines.with_points(rescale_points((outlines.points - 2) / 4, labels.shape, shape))


def _find_bounding_boxes(labels: LabelImage) -> list[tuple[slice, slice]]:
    """Do what SciPy's `find_objects` does, in less time than importing it takes."""
    pixels = np.column_stack(np.divmod(np.flatnonzero(labels > 0), labels.shape[1]))
    pixel_labels = labels[tuple(pixels.T)]
    groups = Paths(pixels[np.argsort(pixel_labels)], np.bincount(pixel_labels)[1:])
    low, high = groups.bounding_boxes.swapaxes(0, 1)
    return [Window(*box).slices for box in np.hstack([low, high + 1]).tolist()]


def _connect_holes(outer: Points, holes: list[Points]) -> Points:
    """Splice each hole into the `outer` ring at their closest pair of vertices."""
    segments = list(outer[:, None])
    for hole in holes:
        matches = cv2.BFMatcher().match(hole.astype(np.float32), outer.astype(np.float32))
        closest = min(matches, key=lambda match: match.distance)
        start, vertex = closest.queryIdx, closest.trainIdx
        detour = [hole[start:], hole[: start + 1], outer[vertex]]
        segments[vertex] = np.vstack([segments[vertex], *detour])
    return np.vstack(segments)
