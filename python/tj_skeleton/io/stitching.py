"""Tile stitching from stage positions, refined by cross-correlation of the overlaps."""

from collections.abc import Callable, Mapping
from functools import cache

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, Image, Points, Shape, blur_image
from tj_skeleton.io.series import PlaneReader

_MAX_STAGE_ERROR = 0.03  # search radius, as a fraction of the tile's longer side
_MIN_MATCH_CORRELATION = 0.5  # below this, a tile stays at its stage position


def stitch_tiles(
    sizes: Mapping[str, int], read_plane: PlaneReader, corners: Points
) -> tuple[dict[str, int], PlaneReader]:
    """Return `sizes` and `read_plane` for the mosaic, without the tile axis M.

    `corners` is (M, 2): the (y, x) stage position of each tile in pixels. If a tile is isolated or
    two nearly coincide, the tiles are separate positions, and the inputs are returned unchanged.
    """
    tile_shape = (sizes["Y"], sizes["X"])
    corners = np.rint(corners - corners.min(axis=0)).astype(int)
    distances = (np.abs(corners[:, None] - corners) / tile_shape).max(axis=2) + 9 * np.eye(
        len(corners)
    )
    if distances.min(axis=1).max() > 1.02 or distances.min() < 0.2:
        return dict(sizes), read_plane
    height, width = (corners.max(axis=0) + tile_shape).tolist()

    @cache
    def get_registered_corners(plane_key: tuple[tuple[str, int], ...]) -> Points:
        def project_tile(tile_index: int) -> Image:
            z_indices = [{"Z": z} for z in range(sizes["Z"])] if "Z" in sizes else [{}]
            projection: Array = np.max(
                [
                    read_plane(dict(plane_key) | z_index | {"M": tile_index})
                    for z_index in z_indices
                ],
                axis=0,
            )
            return projection

        return _register_tiles(project_tile, corners, tile_shape, (height, width))

    def read_mosaic(index: dict[str, int]) -> Image:
        tiles = [read_plane(index | {"M": tile_index}) for tile_index in range(len(corners))]
        canvas = np.zeros((height, width), tiles[0].dtype)
        depth = np.zeros((height, width), np.uint16)
        plane_key = tuple((axis, position) for axis, position in index.items() if axis != "Z")
        # Use the tile whose edge is farthest from the pixel. Blending would duplicate misaligned
        # borders.
        inset = np.minimum.outer(
            *(np.minimum(np.arange(n), np.arange(n)[::-1]) + 1 for n in tile_shape)
        )
        for pixels, corner in zip(tiles, get_registered_corners(plane_key), strict=True):
            canvas_slices, tile_slices = _compute_overlap(corner, tile_shape, canvas.shape)
            is_deeper = inset[tile_slices] > depth[canvas_slices]
            canvas[canvas_slices][is_deeper] = pixels[tile_slices][is_deeper]
            depth[canvas_slices][is_deeper] = inset[tile_slices][is_deeper]
        return canvas

    return {axis: n for axis, n in sizes.items() if axis != "M"} | {
        "Y": height,
        "X": width,
    }, read_mosaic


def _register_tiles(
    project_tile: Callable[[int], Image], corners: Points, tile_shape: Shape, shape: Shape
) -> Points:
    """Return `corners`, each shifted to its best correlation with the preceding tiles."""
    radius = max(2, round(_MAX_STAGE_ERROR * max(tile_shape)))
    canvas, positions = np.zeros(np.add(shape, 4 * radius), np.float32), corners + 2 * radius
    for tile_index, (y, x) in enumerate(positions.tolist()):
        pixels = project_tile(tile_index).astype(np.float32)
        detail = blur_image(pixels, 1) - blur_image(pixels, 4)
        search_region = canvas[
            y - radius : y + tile_shape[0] + radius, x - radius : x + tile_shape[1] + radius
        ]
        overlap_energy = cv2.matchTemplate(
            (search_region != 0).astype(np.float32), detail**2, cv2.TM_CCORR
        )
        energy = (
            cv2.matchTemplate(search_region**2, np.ones(tile_shape, np.float32), cv2.TM_CCORR)
            * overlap_energy
        )
        if energy.max() > 0:
            correlation = cv2.matchTemplate(search_region, detail, cv2.TM_CCORR) / np.sqrt(
                energy.clip(0.1 * energy.max())
            )
            if correlation.max() > _MIN_MATCH_CORRELATION:
                positions[tile_index] += (
                    np.array(np.unravel_index(correlation.argmax(), correlation.shape)) - radius
                )
        canvas[_compute_overlap(positions[tile_index], tile_shape, canvas.shape)[0]] = detail
    registered: Array = positions - 2 * radius
    return registered


def _compute_overlap(
    corner: Array, tile_shape: Shape, shape: tuple[int, ...]
) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """Return the slices of the tile's intersection with the canvas, in canvas and tile coordinates."""
    low, high = np.maximum(corner, 0), np.minimum(corner + tile_shape, shape)
    return tuple(map(slice, low, high)), tuple(map(slice, low - corner, high - corner))
