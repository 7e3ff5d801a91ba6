"""PNG, JPEG and BMP."""

from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from PIL import BmpImagePlugin, JpegImagePlugin, PngImagePlugin

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Array
from tj_skeleton.io.image_source import convert_pixel_size
from tj_skeleton.io.series import Series, SeriesOpeners, extract_plane

# Image.open enforces a lower size limit than ours, so the plugins are called directly.
_PLUGINS_BY_SIGNATURE = {
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
}


def list_series(path: Path, exit_stack: ExitStack) -> SeriesOpeners:
    with path.open("rb") as file:
        picture = _PLUGINS_BY_SIGNATURE.get(file.read(2), PngImagePlugin.PngImageFile)(path)
    exit_stack.callback(picture.close)
    if picture.format == "PNG" and (frame_count := getattr(picture, "n_frames", 1)) > 1:
        raise InputError(
            f"The file is an animation of {frame_count} frames. Save them as a TIFF stack."
        )
    is_grey = picture.getbands()[0] in "1LIF"

    @cache
    def decode_pixels() -> Array:
        if picture.format == "PNG" and not is_grey:  # Pillow truncates 16-bit colour to 8 bits
            import imagecodecs

            return np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
        return np.atleast_3d(
            np.asarray(picture if is_grey or picture.mode == "RGB" else picture.convert("RGB"))
        )

    width, height = (
        1 / dpi if dpi else None for dpi in map(float, picture.info.get("dpi", (0, 0)))
    )
    series = Series(
        sizes={"Y": picture.height, "X": picture.width, "S": 1 if is_grey else 3},
        read_plane=lambda index: extract_plane(decode_pixels(), "YXS", index),
        pixel_size_um=convert_pixel_size(height, width, "inch"),
    )
    # ImageJ saves an inverting lookup table as a palette of descending greys.
    if picture.mode == "P" and picture.getpalette() == np.arange(255, -1, -1).repeat(3).tolist():
        stored = Series(
            sizes={"Y": picture.height, "X": picture.width},
            read_plane=lambda _: np.asarray(picture),
        )
        series = replace(series, stored=stored)
    return {"": lambda: series}
