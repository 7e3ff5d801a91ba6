"""A saved result as OME-Zarr 0.4: a pyramid of its channels, and pyramids of label images."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from tj_skeleton.geometry.arrays import Array, resize_image, to_finite_float32
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.geometry.raster import draw_lines
from tj_skeleton.io.banded_image import BandedImage
from tj_skeleton.output.palette import COLOURS, GREY_PERCENTILES
from tj_skeleton.output.panels import SavedResult

_VERSION = "0.4"  # more programs read it than 0.5
_CREATOR = "tj-skeleton"
_CHUNK_SIDE_PX = 512
_MAX_COARSEST_SIDE_PX = 2048
_COMPRESSOR: Any = {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1}
_CHANNEL_COLOURS = ("FFFFFF", "00FF00", "FF00FF", "00FFFF", "FFFF00", "FF0000")
_NUCLEAR_COLOUR = "0060FF"


def write_ome_zarr(saved: SavedResult, path: Path) -> None:
    """Write the saved channels as (C, Y, X), with the labels `cells`, `skeleton` and `breaks`."""
    root = zarr.create_group(path, zarr_format=2)
    images = [saved.open_image(saved.get_channel_filename(c)) for c in saved.channel_names]
    _write_pyramid(root, saved, images, np.result_type(*(image.dtype for image in images)))
    root.attrs["omero"] = {
        "version": _VERSION,
        "name": saved.directory.name,
        "channels": [_describe_channel(saved, index, image) for index, image in enumerate(images)],
        "rdefs": {"model": "color"},
    }
    label_images = {
        "cells": saved.open_image("cells.tif"),
        "skeleton": saved.open_image("skeleton.tif"),
    }
    if saved.has_roi_kind("break"):
        label_images["breaks"] = _rasterize_breaks(saved)
    labels = root.create_group("labels", attributes={"labels": list(label_images)})
    for name, image in label_images.items():
        description: dict[str, Any] = {"version": _VERSION, "source": {"image": "../../"}}
        if name != "cells":
            rgba = [*COLOURS["edge" if name == "skeleton" else "break"], 255]
            description["colors"] = [{"label-value": 255, "rgba": rgba}]
        group = labels.create_group(name, attributes={"image-label": description})
        _write_pyramid(group, saved, [image], np.dtype("u4" if name == "cells" else "u1"))


def is_exported_zarr(path: Path) -> bool:
    """Return whether `write_ome_zarr` wrote the directory `path`."""
    attributes_path = path / ".zattrs"
    return attributes_path.is_file() and f'"{_CREATOR}"'.encode() in attributes_path.read_bytes()


def _write_pyramid(
    group: zarr.Group, saved: SavedResult, images: list[BandedImage], dtype: np.dtype[Any]
) -> None:
    """Write `images` as the channels of `group`, one strip at a time, halving them at each level."""
    is_label, shapes = "image-label" in group.attrs, [np.array(images[0].shape)]
    while shapes[-1].max() > _MAX_COARSEST_SIDE_PX and shapes[-1].min() > 1:
        shapes.append(shapes[-1] // 2)
    arrays = [
        group.create_array(
            str(level),
            shape=(len(images), *shape.tolist()),
            dtype=dtype,
            chunks=(1, _CHUNK_SIDE_PX, _CHUNK_SIDE_PX),
            chunk_key_encoding={"name": "v2", "separator": "/"},
            compressors=_COMPRESSOR,
        )
        for level, shape in enumerate(shapes)
    ]
    for channel, image in enumerate(images):
        strips: Iterable[Array] = image.iter_strips(_CHUNK_SIDE_PX)
        for array in arrays:
            top = 0
            for strip in strips:
                array[channel, top : top + len(strip)] = strip.astype(dtype, copy=False)
                top += len(strip)
            strips = _halve_strips(array, channel, is_label)
    unit = {"unit": "micrometer"} if saved.unit == "µm" else {}
    pixel_size = saved.pixel_size[::-1].astype(float)
    datasets = [
        {
            "path": str(level),
            "coordinateTransformations": [
                {"type": "scale", "scale": [1.0, *pixel_size * 2**level]},
                {"type": "translation", "translation": [0.0, *pixel_size * (2**level - 1) / 2]},
            ],
        }
        for level in range(len(shapes))
    ]
    multiscale: dict[str, Any] = {
        "version": _VERSION,
        "name": group.basename or saved.directory.name,
        "axes": [
            {"name": "c", "type": "channel"},
            *({"name": name, "type": "space"} | unit for name in "yx"),
        ],
        "datasets": datasets,
        "type": "nearest" if is_label else "mean",
        "metadata": {"method": _CREATOR},
    }
    group.attrs["multiscales"] = [multiscale]


def _halve_strips(array: "zarr.Array[Any]", channel: int, is_label: bool) -> Iterator[Array]:
    """Yield one channel of `array` at half its size, without any odd last row or column."""
    height, width = (side // 2 * 2 for side in array.shape[1:])
    for top in range(0, height, 2 * _CHUNK_SIDE_PX):
        strip = np.asarray(array[channel, top : min(top + 2 * _CHUNK_SIDE_PX, height), :width])
        yield strip[::2, ::2] if is_label else resize_image(strip, (len(strip) // 2, width // 2))


def _describe_channel(saved: SavedResult, index: int, image: BandedImage) -> dict[str, Any]:
    channel, name = list(saved.channel_names.items())[index]
    sample = to_finite_float32(image.read_downsampled(1000, average=False))
    low, start, end, high = np.percentile(sample, (0, *GREY_PERCENTILES, 100)).tolist()
    end = end if end > start else start + 1  # napari requires increasing limits
    is_nuclear = channel == saved.metadata.get("nuclei_channel")
    return {
        "label": name,
        "color": _NUCLEAR_COLOUR if is_nuclear else _CHANNEL_COLOURS[index % len(_CHANNEL_COLOURS)],
        "active": True,
        "window": {"min": low, "max": max(high, end), "start": start, "end": end},
    }


def _rasterize_breaks(saved: SavedResult) -> BandedImage:
    """Return the uint8 image that is 255 on the breaks, like `skeleton.tif`."""
    lines = [xy for name, xy in saved.roi_points.items() if name.startswith("break-")]
    breaks = Paths.from_lines([(xy / saved.pixel_size)[:, ::-1] for xy in lines])
    height, width = saved.full_window.shape
    first_rows, last_rows = breaks.bounding_boxes[..., 0].T

    def iter_bands() -> Iterator[Array]:
        for top in range(0, height, _CHUNK_SIDE_PX):
            is_near = (last_rows >= top - 1) & (first_rows <= top + _CHUNK_SIDE_PX)
            selected = breaks.select_paths(is_near)
            shifted = selected.with_points(selected.points - (top, 0))
            yield 255 * draw_lines(shifted, (min(_CHUNK_SIDE_PX, height - top), width))

    return BandedImage((height, width), np.dtype(np.uint8), iter_bands)
