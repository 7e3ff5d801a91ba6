"""Leica LIF."""

import math
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import liffile
import numpy as np

from tj_skeleton.geometry.arrays import Array, Image
from tj_skeleton.io.image_source import convert_pixel_size
from tj_skeleton.io.series import PlaneReader, Series, SeriesOpeners, extract_plane
from tj_skeleton.io.stitching import stitch_tiles


def list_series(path: Path, exit_stack: ExitStack) -> SeriesOpeners:
    file = exit_stack.enter_context(liffile.LifFile(path))
    for children in file.xml_element.iter("Children"):
        _make_names_unique(children.findall("Element"))
    images = list(file.images)
    labels = [image.path if len(images) > 1 else "" for image in images]
    return {
        label: partial(_open_series, image) for label, image in zip(labels, images, strict=True)
    }


def _make_names_unique(series: list[Element]) -> None:
    """Append its number to each duplicate name but the last, because liffile drops duplicates."""
    names = [element.attrib["Name"] for element in series]
    for number, (element, name) in enumerate(zip(series, names, strict=True), 1):
        if name in names[number:]:
            element.set("Name", f"{name} (series {number})")


def _open_series(image: Any) -> Series:
    sizes = dict(image.sizes)
    steps = [
        abs(np.diff(image.coords[axis][:2])[0]) if len(image.coords.get(axis, ())) > 1 else None
        for axis in "YXT"
    ]
    pixel_size_um = convert_pixel_size(steps[0], steps[1], "m")
    frame_axes = [axis for axis in sizes if axis in "YXS"]

    def read_plane(index: dict[str, int]) -> Image:
        return extract_plane(
            image.frame(**{axis: position for axis, position in index.items() if axis != "S"}),
            frame_axes,
            index,
        )

    @cache
    def read_timestamps() -> Array:
        """Return the (N,) times of the planes in storage order, or none if some are missing."""
        timestamps = image.timestamps
        plane_count = math.prod(n for axis, n in image.sizes.items() if axis not in frame_axes)
        is_complete = timestamps is not None and len(timestamps) == plane_count
        return (timestamps - timestamps[0]) / np.timedelta64(1, "s") if is_complete else np.empty(0)

    def get_timestamp_s(index: dict[str, int]) -> float:
        plane_index = 0
        for axis in (axis for axis in image.sizes if axis not in frame_axes):
            plane_index = plane_index * image.sizes[axis] + index.get(axis, 0)
        return float(read_timestamps()[plane_index])

    channel_names = [
        channel.get("LUTName", "")
        for channel in image.xml_element.iterfind("./Data/Image/ImageDescription/Channels/*")
    ]
    tile_scan = image.tilescan
    reader: PlaneReader = read_plane
    if (
        "M" in sizes
        and "Y" in sizes
        and pixel_size_um
        and tile_scan
        and len(tile_scan.tiles) == sizes["M"]
    ):
        # The flips refer to the image axes, so they apply after the swap, as in Bio-Formats.
        keys = ("pos_x", "pos_y") if tile_scan.swap_xy else ("pos_y", "pos_x")
        signs = [-1 if flip else 1 for flip in (tile_scan.flip_y, tile_scan.flip_x)]
        corners = (
            np.column_stack([tile_scan.tiles[key] for key in keys]) * signs * 1e6 / pixel_size_um
        )
        sizes, reader = stitch_tiles(sizes, read_plane, corners)
    return Series(
        sizes=sizes,
        read_plane=reader,
        channel_names=channel_names,
        pixel_size_um=pixel_size_um,
        interval_s=steps[2] and float(steps[2]),
        get_timestamp_s=get_timestamp_s,
        is_z_measured=True,
    )
