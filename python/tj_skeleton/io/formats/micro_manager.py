"""Micro-Manager image stacks, read through their index maps of the acquired planes.

tifffile's series fills missing planes with zeros, and assumes each plane's data offset.
"""

import glob
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import tifffile

from tj_skeleton.geometry.arrays import Array
from tj_skeleton.io.formats.tiff_metadata import read_pixel_size
from tj_skeleton.io.series import AxisIndex, Series, extract_plane

# The summary metadata key of each axis, in the column order of the index map.
_SUMMARY_KEYS = {"C": "Channels", "Z": "Slices", "T": "Frames", "R": "Positions"}


def has_index_map(file: Any) -> bool:
    metadata = file.micromanager_metadata if file.is_mmstack else {}
    return len(metadata.get("IndexMap", ())) > 0 and "Frames" in metadata.get("Summary", {})


def open_series(file: Any) -> Series:
    """Open the whole acquisition, of which `file` may contain one position or part."""
    summary, first_page = file.micromanager_metadata["Summary"], file.pages.first
    file_path = Path(file.filehandle.path)
    prefix, separator, _ = file_path.name.partition("_MMStack")
    paths = (
        sorted(file_path.parent.glob(f"{glob.escape(prefix)}_MMStack*.tif"))
        if separator
        else [file_path]
    )
    planes = {
        tuple(position): (path, offset)
        for path in paths or [file_path]
        for *position, offset in _read_index_map(path)
    }
    extent = {
        axis: max(int(summary.get(key, 1)), *(position[column] + 1 for position in planes))
        for column, (axis, key) in enumerate(_SUMMARY_KEYS.items())
    }
    order = "TR" if summary.get("TimeFirst", True) else "RT"
    order += "ZC" if summary.get("SlicesFirst", True) else "CZ"

    @lru_cache(maxsize=1)  # the colour components of a page are read consecutively
    def read_page(path: Path, offset: int) -> Array:
        with tifffile.TiffFile(path) as part:
            part.filehandle.seek(offset)
            return tifffile.TiffPage(part, index=0).asarray()

    def get_plane_key(index: AxisIndex) -> tuple[int, ...]:
        return tuple(index[axis] for axis in _SUMMARY_KEYS)

    return Series(
        sizes={axis: extent[axis] for axis in order}
        | dict(zip(first_page.axes, first_page.shape, strict=True)),
        read_plane=lambda index: extract_plane(
            read_page(*planes[get_plane_key(index)]), first_page.axes, index
        ),
        channel_names=summary.get("ChNames", ()),
        pixel_size_um=read_pixel_size(file, first_page),
        is_z_measured=True,
        is_recorded=lambda index: get_plane_key(index) in planes,
        files=tuple(paths) if len(paths) > 1 else (),
    )


def _read_index_map(path: Path) -> list[list[int]]:
    """Return rows of (C, Z, T, position, offset); none if the acquisition crashed before writing them."""
    metadata = {}
    with path.open("rb") as file, suppress(ValueError):
        metadata = tifffile.read_micromanager_metadata(file, {"IndexMap"})
    return [list(map(int, row)) for row in metadata.get("IndexMap", ()) if row[-1]]
