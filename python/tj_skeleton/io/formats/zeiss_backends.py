"""A common interface to the two libraries that decode CZI and assemble its tiles.

pylibCZIrw has no wheel for Intel Macs or Python 3.14, and czifile requires Python 3.12, so each
platform installs one of them.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Array

Rectangle = tuple[int, int, int, int]  # x, y, width and height


@dataclass(frozen=True)
class Tile:
    scene: int | None
    plane: dict[str, int]
    x: int
    y: int
    width: int
    height: int
    pixel_type: str  # such as Gray16 or Bgr24


@dataclass(frozen=True)
class Document:
    xml: str
    tiles: list[Tile]  # full-resolution tiles only
    read_plane: Callable[[Tile, Rectangle], Array]  # (Y, X, colour) pixels of the tile's plane


def open_document(path: Path, exit_stack: ExitStack) -> Document:
    if find_spec("pylibCZIrw"):
        return _open_with_libczi(path, exit_stack)
    if find_spec("czifile"):
        return _open_with_czifile(path, exit_stack)
    raise InputError(
        "No CZI reader is installed. Install TJ Skeleton under Python 3.12 or later, "
        "or export the image from ZEN as OME-TIFF."
    )


def _open_with_libczi(path: Path, exit_stack: ExitStack) -> Document:
    from pylibCZIrw import czi

    file = exit_stack.enter_context(czi.open_czi(str(path)))
    tiles = []

    def record_tile(_: int, block: Any) -> bool:
        plane, box = block.coordinate.to_dict(), block.logicalRect
        scene = plane.pop("S", None)
        tiles.append(Tile(scene, plane, box.x, box.y, box.w, box.h, block.pixelType.name))
        return True

    def read_plane(tile: Tile, rectangle: Rectangle) -> Array:
        pixels: Array = file.read(
            roi=rectangle, plane=tile.plane, scene=tile.scene, pixel_type=tile.pixel_type
        )
        return pixels[..., ::-1]

    file.enumerate_subblocks_subset(record_tile, only_layer0=True)
    return Document(file.raw_metadata, tiles, read_plane)


def _open_with_czifile(path: Path, exit_stack: ExitStack) -> Document:
    import czifile

    file = exit_stack.enter_context(czifile.CziFile(path, squeeze=False))
    tiles = []
    entries: dict[tuple[int | None, ...], list[Any]] = {}
    for entry in file.filtered_subblock_directory:
        start = dict(zip(entry.dims, entry.start, strict=True))
        size = dict(zip(entry.dims, entry.shape, strict=True))
        plane = {axis: position for axis, position in start.items() if axis not in "YXS"}
        pixel_type = entry.pixel_type.name.capitalize()
        tile = Tile(
            entry.scene_index, plane, start["X"], start["Y"], size["X"], size["Y"], pixel_type
        )
        tiles.append(tile)
        entries.setdefault((tile.scene, *plane.values()), []).append(entry)

    def read_plane(tile: Tile, rectangle: Rectangle) -> Array:
        image = czifile.CziImage(file, entries[tile.scene, *tile.plane.values()])
        return np.reshape(image(roi=rectangle).asarray(), (rectangle[3], rectangle[2], -1))

    return Document(file.metadata(), tiles, read_plane)
