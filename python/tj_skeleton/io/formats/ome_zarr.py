"""OME-Zarr 0.4 and 0.5: a single image, a collection of series, or a plate."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Array, Image
from tj_skeleton.io.image_source import compute_band_height, convert_pixel_size
from tj_skeleton.io.series import BAND_TOP_KEY, AxisIndex, Series, SeriesOpeners

_MAX_CACHED_PX = 300_000_000  # limits how many slices of a chunk are cached


def list_series(path: Path, _: ExitStack) -> SeriesOpeners:
    images = list(
        _iter_image_groups(zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r"))
    )
    if not images:
        raise InputError(
            "This Zarr has no OME image in it, so its axes are unknown. Export it as OME-Zarr or TIFF."
        )
    return {
        group.path if len(images) > 1 else "": partial(_open_series, path, group)
        for group in images
    }


def _get_ome_attributes(group: Any) -> Any:
    return group.attrs.get("ome", group.attrs)


def _iter_image_groups(node: Any) -> Iterator[Any]:
    """Yield the multiscale groups under `node`. Their subgroups contain labels, and are skipped."""
    if not isinstance(node, zarr.Group):
        return
    if "multiscales" in _get_ome_attributes(node):
        yield node
        return
    # Group.groups() warns about every non-Zarr file, such as a converter's OME-XML.
    directory = Path(node.store.root, node.path)  # type: ignore[attr-defined]
    for child in sorted(directory.iterdir(), key=lambda child: (len(child.name), child.name)):
        if child.is_dir() and child.name != "labels":
            yield from _iter_image_groups(node.get(child.name))


def _open_series(path: Path, group: Any) -> Series:
    attributes = _get_ome_attributes(group)
    pyramid = attributes["multiscales"][0]
    finest = pyramid["datasets"][0]
    array = group[finest["path"]]
    axis_metadata = [
        {"name": axis} if isinstance(axis, str) else axis for axis in pyramid.get("axes", "tczyx")
    ]
    axes = [_get_axis_name(axis, position) for position, axis in enumerate(axis_metadata)]
    scale = np.ones(len(axes))
    for metadata in (finest, pyramid):
        for transformation in metadata.get("coordinateTransformations", ()):
            scale *= transformation.get("scale", 1)
    height, width = (
        convert_pixel_size(None, float(scale[axis_index]), axis_metadata[axis_index].get("unit"))
        for axis_index in map(axes.index, "YX")
    )
    sizes = dict(zip(axes, array.shape, strict=True))
    depth = array.chunks[axes.index("Z")] if "Z" in axes else 1
    depth = max(1, min(depth, _MAX_CACHED_PX // (sizes["Y"] * sizes["X"])))

    @lru_cache(maxsize=1)  # a chunk of many slices is decoded once
    def read_block(starts: tuple[int | None, ...]) -> Array:
        lengths = {"Z": depth, "Y": compute_band_height(sizes["X"], array.chunks[axes.index("Y")])}
        window = tuple(
            slice(None) if start is None else slice(start, start + lengths.get(axis, 1))
            for axis, start in zip(axes, starts, strict=True)
        )
        pixels: Array = array[window]
        return np.moveaxis(pixels, (axes.index("Y"), axes.index("X")), (-2, -1))

    def read_plane(index: AxisIndex) -> Image:
        z = index.get("Z", 0)
        planes = read_block(
            tuple(map((index | {"Z": z - z % depth, "Y": index.get(BAND_TOP_KEY)}).get, axes))
        )
        plane: Array = planes.reshape(-1, *planes.shape[-2:])[z % depth]
        return plane

    directory = path.absolute() / group.path
    paths = (*directory.glob("*"), *(directory / finest["path"]).rglob("*"))
    return Series(
        sizes=sizes,
        read_plane=read_plane,
        supports_bands=True,
        channel_names=[c.get("label", "") for c in attributes.get("omero", {}).get("channels", ())],
        pixel_size_um=((height or width)[0], width[0]) if width else None,
        files=tuple(sorted(file for file in paths if file.is_file())),
    )


def _get_axis_name(axis: dict[str, str], position: int) -> str:
    name = axis["name"].upper()
    fallback = name if name in ("T", "C", "Z", "Y", "X") else str(position)
    return {"time": "T", "channel": "C"}.get(axis.get("type", ""), fallback)
