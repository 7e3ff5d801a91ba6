"""Zeiss CZI. The extent of each scene in Y, X, Z and T is that of its tiles."""

import struct
from collections import defaultdict
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Array, Image
from tj_skeleton.io.formats.zeiss_backends import Document, Tile, open_document
from tj_skeleton.io.image_source import convert_pixel_size, convert_to_seconds
from tj_skeleton.io.series import AxisIndex, Series, SeriesOpeners

_AXIS_ORDER = "TRIHVBZC"
_DIMENSIONS_PATH = "Metadata/Information/Image/Dimensions"
# Byte offsets and sizes in the ZISRAW format.
_ATTACHMENT_DIRECTORY_POINTER, _SEGMENT_DATA_OFFSET, _ATTACHMENT_ENTRY_BYTES = 104, 288, 128


def list_series(path: Path, exit_stack: ExitStack) -> SeriesOpeners:
    document = open_document(path, exit_stack)
    metadata = ElementTree.fromstring(document.xml or "<none/>")
    time_point_count = 1 + max((tile.plane.get("T", 0) for tile in document.tiles), default=0)
    timestamps_s = _read_timestamps_s(path, time_point_count) if time_point_count > 1 else ()
    scenes: dict[int | None, list[Tile]] = defaultdict(list)
    for tile in document.tiles:
        scenes[tile.scene].append(tile)
    return {
        f"s{number}" if len(scenes) > 1 else "": partial(
            _open_series, document, metadata, timestamps_s, scenes[scene]
        )
        for number, scene in enumerate(sorted(scenes, key=lambda scene: scene or 0), 1)
    }


def _read_timestamps_s(path: Path, count: int) -> tuple[float, ...]:
    """Read the TimeStamps attachment if it has `count` times. pylibCZIrw cannot read attachments."""
    with path.open("rb") as file, suppress(struct.error):

        def unpack_at(offset: int, layout: str) -> tuple[Any, ...]:
            file.seek(offset)
            return struct.unpack(layout, file.read(struct.calcsize(layout)))

        (directory,) = unpack_at(_ATTACHMENT_DIRECTORY_POINTER, "<Q")
        identifier, entry_count = unpack_at(directory, "<16s16xi")
        for index in range(entry_count if identifier.startswith(b"ZISRAWATTDIR") else 0):
            entry = directory + _SEGMENT_DATA_OFFSET + index * _ATTACHMENT_ENTRY_BYTES
            position, content_type = unpack_at(entry, "<12xQ20x6s")
            data = position + _SEGMENT_DATA_OFFSET
            if content_type == b"CZTIMS" and unpack_at(data, "<4xi") == (count,):
                return unpack_at(data, f"<8x{count}d")
    return ()


def _open_series(
    document: Document,
    metadata: ElementTree.Element,
    timestamps_s: tuple[float, ...],
    tiles: list[Tile],
) -> Series:
    coordinates = {
        axis: sorted({tile.plane.get(axis, 0) for tile in tiles})
        for axis in _AXIS_ORDER
        if axis in tiles[0].plane
    }
    if "C" in coordinates:  # a channel has the same number in every scene
        coordinates["C"] = sorted({tile.plane.get("C", 0) for tile in document.tiles})
    if len(coordinates.get("H", ())) > 1:
        raise InputError(
            f"The file contains {len(coordinates['H'])} raw phases, as from an Apotome, SIM or "
            "Airyscan, whose stripes would read as breaks. Process it in ZEN, and give the processed file."
        )
    left, top = min(tile.x for tile in tiles), min(tile.y for tile in tiles)
    width = max(tile.x + tile.width for tile in tiles) - left
    height = max(tile.y + tile.height for tile in tiles) - top
    planes = {tuple(tile.plane.get(axis, 0) for axis in coordinates): tile for tile in tiles}

    def get_plane_key(index: AxisIndex) -> tuple[int, ...]:
        return tuple(values[index[axis]] for axis, values in coordinates.items())

    @lru_cache(maxsize=1)  # the colour components of a plane are read consecutively
    def read_colours(plane: tuple[int, ...]) -> Array:
        return document.read_plane(planes[plane], (left, top, width, height))

    def read_plane(index: AxisIndex) -> Image:
        image = read_colours(get_plane_key(index))
        return image[..., min(index["S"], image.shape[-1] - 1)]

    steps = {
        distance.get("Id"): float(distance.findtext("Value") or 0)
        for distance in metadata.iterfind("Metadata/Scaling/Items/Distance")
    }
    channels = metadata.findall(f"{_DIMENSIONS_PATH}/Channels/Channel")
    if len(channels) > max(coordinates.get("C", [0])):
        channels = [channels[c] for c in coordinates.get("C", [0])]
    colour_count = 3 if any(tile.pixel_type.startswith("Bgr") for tile in tiles) else 1
    return Series(
        sizes={axis: len(values) for axis, values in coordinates.items()}
        | {"Y": height, "X": width, "S": colour_count},
        read_plane=read_plane,
        channel_names=[channel.get("Name", "") for channel in channels],
        pixel_size_um=convert_pixel_size(steps.get("Y"), steps.get("X"), "m"),
        interval_s=convert_to_seconds(
            metadata.findtext(f"{_DIMENSIONS_PATH}/T/Positions/Interval/Increment"), "s"
        ),
        get_timestamp_s=lambda index: timestamps_s[coordinates["T"][index["T"]]],
        is_z_measured=True,
        is_recorded=lambda index: get_plane_key(index) in planes,
    )
