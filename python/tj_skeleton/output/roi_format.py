"""Vectorised encoding and decoding of ImageJ's ROI format.

roifile encodes one ROI as a template. The fields that vary are then filled in for all ROIs at once,
which is ten times as fast as one roifile call per ROI.
"""

import io
import struct
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import tifffile
from roifile import ROI_OPTIONS, ROI_POINT_SIZE, ROI_POINT_TYPE, ROI_TYPE, ImagejRoi

from tj_skeleton.geometry.arrays import Array
from tj_skeleton.geometry.paths import Paths, enumerate_within_groups
from tj_skeleton.output.tiff import write_tiff

NamedRoi = tuple[str, bytes]

_POSITION = struct.Struct(">3i")  # at byte 4 of the second header
_GENERATOR_PROPERTY = "by: tj-skeleton\n"  # distinguishes generated ROIs from the user's
_FILL_OPACITY = 170
_VERSION = 228  # ImageJ 1.52t and later
_ENCODING = "utf-16-be"
# A ROI is a header, its points as integers and as floats, a second header, its name and properties.
_HEADER_BYTES, _POINT_BYTES = 64, 12
_FIELDS = {  # dtype and offset in the concatenated headers, as in ij.io.RoiDecoder
    "box": ("(4,)>i2", 8),
    "count": (">u2", 16),
    "large_count": (">i4", 18),
    "stroke": ("(4,)u1", 40),
    "fill": ("(4,)u1", 44),
    "second_header_offset": (">i4", 60),
    "name_offset": (">i4", 80),
    "name_length": (">i4", 84),
    "properties_offset": (">i4", 104),
}


def encode_rois(
    kind: str,
    roi_type: ROI_TYPE,
    shapes: Paths,
    colour: tuple[int, int, int] | Array,
    *,
    width_px: float = 0,
    numbers: Iterable[int] | None = None,
    opacity: int = _FILL_OPACITY,
) -> list[NamedRoi]:
    """Encode one ROI per path, named `kind-1`, `kind-2` and so on, or by `numbers`.

    Parameters
    ----------
    shapes : Paths
        (y, x) points in ImageJ's coordinates.
    colour : (3,) or (N, 3) RGB
        With one colour per path, polygons are also filled, with `opacity` from 0 to 255.
    width_px : float
        Line width; 0 is a hairline.
    """
    if not len(shapes):
        return []
    names = [f"{kind}-{number}" for number in numbers or range(1, len(shapes) + 1)]
    boxes = shapes.bounding_boxes
    box_min, box_max = np.floor(boxes[:, 0]), np.ceil(boxes[:, 1])
    headers = bytearray(_build_header_template(roi_type, width_px) * len(shapes))

    def get_field(name: str) -> Array:
        dtype, offset = _FIELDS[name]
        return np.ndarray(len(shapes), dtype, headers, offset, 2 * _HEADER_BYTES)

    # Coordinates above 32,767 overflow, and ImageJ reads them as unsigned.
    get_field("box")[:] = np.hstack([box_min, box_max]).astype(np.int32)
    get_field("count")[:] = np.where(shapes.counts < 2**16, shapes.counts, 0)
    get_field("large_count")[:] = shapes.counts - get_field("count")
    get_field("stroke")[:, 0], get_field("stroke")[:, 1:] = 255, colour
    if np.ndim(colour) == 2 and roi_type == ROI_TYPE.POLYGON:
        get_field("fill")[:, 0], get_field("fill")[:, 1:] = opacity, colour
    get_field("second_header_offset")[:] = _HEADER_BYTES + _POINT_BYTES * shapes.counts
    get_field("name_offset")[:] = get_field("second_header_offset") + _HEADER_BYTES
    get_field("name_length")[:] = list(map(len, names))
    get_field("properties_offset")[:] = get_field("name_offset") + 2 * get_field("name_length")

    integer_bytes = _pack_coordinates(
        shapes, shapes.points - shapes.repeat_per_point(box_min), ">i2"
    )
    float_bytes, properties = (
        _pack_coordinates(shapes, shapes.points, ">f4"),
        _GENERATOR_PROPERTY.encode(_ENCODING),
    )
    header_bytes = np.frombuffer(headers, f"V{_HEADER_BYTES}").tolist()
    spans = zip(shapes.first_indices.tolist(), (shapes.last_indices + 1).tolist(), strict=True)
    rois = []
    for name, first_header, second_header, (start, stop) in zip(
        names, header_bytes[::2], header_bytes[1::2], spans, strict=True
    ):
        parts = (
            first_header,
            integer_bytes[4 * start : 4 * stop],
            float_bytes[8 * start : 8 * stop],
            second_header,
            name.encode(_ENCODING),
            properties,
        )
        rois.append((name, b"".join(parts)))
    return rois


def decode_roi(encoded: bytes) -> tuple[str, Array]:
    """Return the name and the (N, 2) (x, y) points of a ROI from `encode_rois`."""
    second_header_offset = get_second_header_offset(encoded)
    name_offset, name_length = struct.unpack_from(
        ">2i", encoded, second_header_offset - _HEADER_BYTES + _FIELDS["name_offset"][1]
    )
    point_count = (second_header_offset - _HEADER_BYTES) // _POINT_BYTES
    points = np.ndarray(
        (point_count, 2), ">f4", encoded, _HEADER_BYTES + 4 * point_count, order="F"
    )
    return encoded[name_offset : name_offset + 2 * name_length].decode(_ENCODING), points


def get_second_header_offset(encoded: bytes) -> int:
    offset: int = struct.unpack_from(">i", encoded, _FIELDS["second_header_offset"][1])[0]
    return offset


def get_roi_position(encoded: bytes) -> tuple[int, int, int]:
    """Return the ROI's channel, slice and frame, from 1. A value of 0 means all."""
    return _POSITION.unpack_from(encoded, get_second_header_offset(encoded) + 4)


def set_roi_position(encoded: bytes, position: tuple[int, int, int]) -> bytes:
    start = get_second_header_offset(encoded) + 4
    return encoded[:start] + _POSITION.pack(*position) + encoded[start + _POSITION.size :]


def is_generated_roi(encoded: bytes) -> bool:
    """Return whether the ROI has the property that `encode_rois` sets."""
    return _GENERATOR_PROPERTY.strip().encode(_ENCODING) in encoded


def write_roi_set(path: Path, rois: Iterable[NamedRoi]) -> None:
    """Write `rois` as an uncompressed RoiSet.zip."""
    buffer = io.BytesIO()  # zipfile seeks back for every member, which is slow on a disk
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, encoded in rois:
            archive.writestr(zipfile.ZipInfo(f"{name}.roi"), encoded)
    path.write_bytes(buffer.getbuffer())


def write_overlay(path: Path, rois: Iterable[bytes]) -> None:
    """Write a 1 x 1 px TIFF with `rois` as its overlay, which ImageJ decodes in one call."""
    write_tiff(path, np.zeros((1, 1), np.uint8), None, overlay=list(rois))


def read_overlay(path: Path, *, fall_back_to_selection: bool = False) -> list[bytes]:
    """Return the encoded ROIs in a TIFF's overlay.

    With `fall_back_to_selection`, a file without an overlay gives its stored selection.
    """
    with tifffile.TiffFile(path) as file:
        metadata = file.imagej_metadata or {}
    rois = metadata.get("Overlays") or (metadata.get("ROI", []) if fall_back_to_selection else [])
    return [rois] if isinstance(rois, bytes) else rois


def _build_header_template(roi_type: ROI_TYPE, width_px: float) -> bytes:
    """Return the two headers of a ROI with no points."""
    roi = ImagejRoi(
        roitype=roi_type,
        version=_VERSION,
        options=ROI_OPTIONS.SUB_PIXEL_RESOLUTION,
        stroke_width=round(width_px),
        float_stroke_width=width_px,
        props=_GENERATOR_PROPERTY,
    )
    if roi_type == ROI_TYPE.POINT:
        roi.point_type, roi.point_size = ROI_POINT_TYPE.DOT, ROI_POINT_SIZE.TINY
    return roi.tobytes()[: 2 * _HEADER_BYTES]


def _pack_coordinates(shapes: Paths, points: Array, dtype: str) -> bytes:
    """Serialise `points` as all x and then all y values of each path in turn."""
    values = np.empty(points.size, dtype)
    indices = 2 * shapes.repeat_per_point(shapes.first_indices) + enumerate_within_groups(
        shapes.counts
    )
    values[indices], values[indices + shapes.repeat_per_point(shapes.counts)] = (
        points[:, 1],
        points[:, 0],
    )
    return values.tobytes()
