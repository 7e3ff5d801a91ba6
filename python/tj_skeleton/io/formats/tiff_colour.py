"""TIFF photometric interpretations other than intensity: palette, CMYK and min-is-white."""

from dataclasses import replace
from typing import Any

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Image, blur_image, to_finite_float32
from tj_skeleton.io.series import AxisIndex, Series

# Median step between entries, as a fraction of white: under 0.02 in ImageJ's lookup tables, and
# over 0.06 in palettes.
_MAX_LOOKUP_TABLE_STEP = 0.04
_ALPHA_SAMPLES = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_READ_AS_STORED = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.LINEAR_RAW)
_JPEG_COMPRESSIONS = (6, 7, 33003, 33005, 34892)  # compressions that decode to RGB


def apply_photometric_interpretation(series: Series, file: Any, page: Any) -> Series:
    """Return `series` with its stored values converted to intensities, as `page` specifies."""
    photometric = page.photometric
    if series.sizes.get("S") == 2 and set(page.extrasamples) & set(_ALPHA_SAMPLES):
        series = replace(series, sizes={**series.sizes, "S": 1})
    if photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        return _apply_palette(series, file, page)
    if photometric == PHOTOMETRIC.MINISWHITE and "PhotometricInterpretation" in page.tags:
        return _select_polarity(series, page)
    if photometric == PHOTOMETRIC.SEPARATED and series.sizes.get("S", 1) >= 4:
        return _convert_cmyk_to_rgb(series, page)
    if photometric in (*_READ_AS_STORED, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE):
        return series
    if photometric == PHOTOMETRIC.YCBCR and page.compression in _JPEG_COMPRESSIONS:
        return series
    raise InputError(
        f"The photometric interpretation {getattr(photometric, 'name', photometric)} is not supported. "
        "Export the image in grey or RGB."
    )


def _get_white_level(page: Any) -> float:
    return 1.0 if page.dtype.kind == "f" else 2**page.bitspersample - 1


def _apply_palette(series: Series, file: Any, page: Any) -> Series:
    """Convert indexed colour to RGB. Keep the stored intensities if the colour map is a smooth ramp."""
    colours = page.colormap // (256 if page.colormap.max() > 255 else 1)
    used = colours[:, : np.flatnonzero(colours.any(axis=0)).max(initial=1) + 1].astype(int)
    step = np.median(np.abs(np.diff(used)).max(axis=0)) / 255
    is_declared_palette = (file.imagej_metadata or {}).get("8bitcolor")
    if (
        file.is_lsm
        or "S" in series.sizes
        or (step <= _MAX_LOOKUP_TABLE_STEP and not is_declared_palette)
    ):
        starts_white = used[:, 0].sum() > used[:, -1].sum()
        return _select_polarity(series, page) if starts_white else series
    table = colours.astype(np.uint8)

    def read_plane(index: AxisIndex) -> Image:
        stored = series.read_plane({axis: at for axis, at in index.items() if axis != "S"})
        colour: Image = table[index["S"]].take(stored)
        return colour

    return replace(series, sizes={**series.sizes, "S": 3}, read_plane=read_plane)


def _select_polarity(series: Series, page: Any) -> Series:
    """Invert as displayed, unless that gives dark borders on white, as ImageJ's Invert LUT does."""

    def read_inverted(index: AxisIndex) -> Image:
        stored = series.read_plane(index)
        plane: Image = _get_white_level(page) - stored if stored.dtype.kind in "uf" else ~stored
        return plane

    middle = {axis: n // 2 for axis, n in series.sizes.items() if axis not in "YX"}
    if series.is_recorded is None or series.is_recorded(middle):
        stored = to_finite_float32(series.read_plane(middle))
        detail = (blur_image(stored, 1) - blur_image(stored, 12))[::2, ::2]
        dark, median, bright = np.percentile(detail, (2, 50, 98))
        if bright - median > median - dark:  # thin lines form the longer tail
            warning = "The file displays dark borders on white. It is read with bright borders."
            return replace(series, warnings=(*series.warnings, warning))
    return replace(series, read_plane=read_inverted)


def _convert_cmyk_to_rgb(series: Series, page: Any) -> Series:
    def read_plane(index: AxisIndex) -> Image:
        white = _get_white_level(page)
        ink, black = (
            to_finite_float32(series.read_plane(index | {"S": s})) for s in (index["S"], 3)
        )
        colour: Image = (white - ink) * (white - black) / white
        return colour if page.dtype.kind == "f" else colour.round().astype(page.dtype)

    return replace(series, sizes={**series.sizes, "S": 3}, read_plane=read_plane)
