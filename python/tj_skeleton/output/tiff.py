"""Calibrated TIFF files in ImageJ's format."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile

from tj_skeleton.geometry.arrays import Array, LabelImage
from tj_skeleton.io.banded_image import BandedImage
from tj_skeleton.io.image_files import open_image_sources
from tj_skeleton.io.image_source import PixelSize
from tj_skeleton.result import select_label_dtype

REGION_CLASS_FILE = "ground.tif"
_STRIP_PX = 1_000_000
_MAX_CLASSIC_TIFF_BYTES = 4_200_000_000


def get_channel_filename(channel: int) -> str:
    """Return the file name of an additional channel's projection in a result directory."""
    return f"channel-{channel}.tif"


def write_tiff(
    path: Path,
    image: Array | BandedImage,
    pixel_size_um: PixelSize | None,
    *,
    overlay: Sequence[bytes] = (),
) -> None:
    """Write an image in ImageJ's TIFF format.

    Parameters
    ----------
    image : (H, W) or (Z, H, W) array, or BandedImage
        Only a `BandedImage` is compressed. Types other than uint8 and uint16 are written as
        float32, which is exact for labels up to 2**24.
    pixel_size_um : (height, width), or None if uncalibrated
    overlay : sequence of bytes
        Encoded ROIs.
    """
    metadata: dict[str, Any] = {"axes": "ZYX"[-len(image.shape) :]}
    if overlay:
        metadata["Overlays"] = list(overlay)
    dtype = image.dtype if image.dtype in (np.uint8, np.uint16) else np.dtype(np.float32)
    options = _build_imagej_options(metadata, pixel_size_um)
    if not isinstance(image, BandedImage):
        tifffile.imwrite(path, image.astype(dtype, copy=False), **options)
        return
    # ImageJ cannot read tiled TIFFs.
    rows_per_strip = max(1, _STRIP_PX // image.shape[1])
    strips = (strip.astype(dtype, copy=False) for strip in image.iter_strips(rows_per_strip))
    is_bigtiff = image.shape[0] * image.shape[1] * dtype.itemsize > _MAX_CLASSIC_TIFF_BYTES
    # tifffile warns that BigTIFF does not conform to ImageJ's format.
    with warnings.catch_warnings(action="ignore") if is_bigtiff else nullcontext():
        tifffile.imwrite(
            path,
            (bytes(imagecodecs.deflate_encode(strip.tobytes(), level=1)) for strip in strips),
            shape=image.shape,
            dtype=dtype,
            compression="zlib",
            rowsperstrip=rows_per_strip,
            bigtiff=is_bigtiff,
            **options,
        )


def write_label_movie(
    path: Path,
    frames: Iterator[LabelImage],
    shape: tuple[int, ...],
    max_label: int,
    pixel_size_um: PixelSize | None,
    interval_s: float,
) -> None:
    """Write (H, W) `frames` as a TYX image of `shape`. `interval_s` is 0 if it is unknown."""
    dtype = select_label_dtype(max_label)
    metadata: dict[str, Any] = {"axes": "TYX"} | ({"finterval": interval_s} if interval_s else {})
    tifffile.imwrite(
        path,
        (labels.astype(dtype) for labels in frames),
        shape=shape,
        dtype=dtype,
        compression="zlib",
        compressionargs={"level": 1},
        **_build_imagej_options(metadata, pixel_size_um),
    )


def _build_imagej_options(
    metadata: dict[str, Any], pixel_size_um: PixelSize | None
) -> dict[str, Any]:
    if not pixel_size_um:
        return {"imagej": True, "metadata": metadata}
    resolution = (1 / pixel_size_um[1], 1 / pixel_size_um[0])
    return {"imagej": True, "resolution": resolution, "metadata": metadata | {"unit": "um"}}


def read_tiff(path: Path) -> BandedImage:
    """Open a two-dimensional file from `write_tiff`, without reading its pixels."""

    def iter_bands() -> Iterator[Array]:
        with open_image_sources(path) as (source,):
            yield from source.iter_bands(0, 0)

    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        return BandedImage((page.imagelength, page.imagewidth), np.dtype(page.dtype), iter_bands)
