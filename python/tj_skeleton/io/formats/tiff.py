"""TIFF: ImageJ, OME, Micro-Manager, MetaMorph, Zeiss LSM and plain files."""

import logging
import math
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Array, Image
from tj_skeleton.io.formats import micro_manager
from tj_skeleton.io.formats.tiff_colour import apply_photometric_interpretation
from tj_skeleton.io.formats.tiff_metadata import (
    has_default_slices,
    read_channel_names,
    read_interval_s,
    read_pixel_size,
    read_timestamps_s,
)
from tj_skeleton.io.image_source import compute_band_height, validate_image_size
from tj_skeleton.io.series import BAND_TOP_KEY, AxisIndex, Series, SeriesOpeners, extract_plane

_FILE_SET_REMEDY = "Keep all files of the set in one directory, under their original names."


def _raise_on_logged_error(record: logging.LogRecord) -> bool:
    """Log filter that raises on a broken page chain, which tifffile would only log."""
    is_metadata = any(word in record.getMessage() for word in ("TiffTag", "OME series"))
    if record.levelno >= logging.ERROR and not is_metadata:
        raise OSError("some of its pages are missing")
    return False


def list_series(path: Path, exit_stack: ExitStack) -> SeriesOpeners:
    logger = logging.getLogger("tifffile")
    logger.addFilter(_raise_on_logged_error)
    exit_stack.callback(logger.removeFilter, _raise_on_logged_error)
    file, companions = _open_tiff(path, exit_stack)
    if micro_manager.has_index_map(file):
        return {"": partial(micro_manager.open_series, file)}
    all_series = [
        series for series in file.series if not series.keyframe.is_reduced
    ] or file.series[:1]
    layouts = {(series.shape, series.axes, series.kind) for series in all_series}
    if len(all_series) > 1 and layouts == {
        (all_series[0].shape, "YX", "shaped")
    }:  # written a page at a time
        pages = [series.keyframe for series in all_series]
        all_series = [
            tifffile.TiffPageSeries(pages, (len(pages), *all_series[0].shape), axes="IYX")
        ]
    if all_series[0].kind in ("generic", "uniform") and _count_declared_planes(file) > len(
        file.pages
    ):
        if file.is_ome:
            raise InputError(f"Some planes of this OME-TIFF are missing. {_FILE_SET_REMEDY}")
        raise OSError("it has fewer pages than its description declares")
    return {
        f"s{series_index + 1}" if len(all_series) > 1 else "": partial(
            _open_series, file, series, series_index, companions
        )
        for series_index, series in enumerate(all_series)
    }


def _open_tiff(path: Path, exit_stack: ExitStack) -> tuple[Any, tuple[Path, ...]]:
    """Open `path`, or the whole OME set that it belongs to. Also return any companion file."""
    if path.suffix.lower() != ".ome":
        file = exit_stack.enter_context(tifffile.TiffFile(path))
        if "BinaryOnly" not in (xml := file.ome_metadata or ""):
            return file, ()
        pointer = ElementTree.fromstring(xml).find("{*}BinaryOnly")
        if pointer is None:
            return file, ()
        path = _find_sibling_file(path, pointer.get("MetadataFile", ""))
        if path.suffix.lower() != ".ome":  # the master file, which also contains pixels
            return exit_stack.enter_context(tifffile.TiffFile(path)), ()
    root = ElementTree.parse(path).getroot()
    uuid = root.find(".//{*}TiffData/{*}UUID")
    if uuid is None:
        raise InputError("This OME file names no TIFF files. Give those, or export as OME-TIFF.")
    xml = ElementTree.tostring(root, encoding="unicode")
    first_file = tifffile.TiffFile(
        _find_sibling_file(path, uuid.get("FileName", "")), omexml=xml, is_shaped=False
    )
    return exit_stack.enter_context(first_file), (path.absolute(),)


def _find_sibling_file(path: Path, name: str) -> Path:
    if not (sibling := path.parent / name).is_file():
        raise InputError(f"The file belongs with {name}, which is missing. {_FILE_SET_REMEDY}")
    return sibling


def _count_declared_planes(file: Any) -> int:
    """Return the plane count in the OME or ImageJ description, for comparison with the page count."""
    if file.is_ome:
        pixels = ElementTree.fromstring(file.ome_metadata).findall("{*}Image/{*}Pixels")
        planes = sum(math.prod(int(p.get(f"Size{axis}", 1)) for axis in "ZCT") for p in pixels)
        return int(planes // file.pages.first.samplesperpixel)
    return int((file.imagej_metadata or {}).get("images", 1))


def _get_axis_names(file: Any, series: Any) -> list[str]:
    """Return the axis names of `series`, with a digit for each name that is only tifffile's default."""
    unnamed = "IQ"
    if series.kind == "shaped" and not any(
        "axes" in metadata for metadata in file.shaped_metadata or ()
    ):
        # By default, tifffile writes three or four planes as the colour components of one page.
        unnamed += "S" if series.axes[-1] != "S" else ""
    axes = [str(n) if axis in unnamed else axis for n, axis in enumerate(series.axes)]
    if axes[-1].isdigit() and series.shape[-1] in (3, 4):
        axes[-1] = "S"
    # Tifffile's Y axis is unreliable.
    if series.keyframe.imagelength == 1 and series.kind == "shaped":
        axes = [*map(str, range(len(axes) - 2)), "Y", "X"]
    return axes


def _open_series(file: Any, series: Any, series_index: int, companions: tuple[Path, ...]) -> Series:
    page, axes = series.keyframe, _get_axis_names(file, series)
    validate_image_size((page.imagelength, page.imagewidth))
    # The first `outer_count` axes index the pages, and the remaining axes index within a page.
    first_plane_axis = min(map(axes.index, "YX")) if "Y" in axes else len(axes) - 1
    outer_count = max(
        (n for n in range(first_plane_axis + 1) if math.prod(series.shape[n:]) == page.size),
        default=-1,
    )
    if outer_count < 0:
        raise OSError("its pages do not fit its axes")
    is_contiguous = (
        series.dataoffset is not None and page.parent is file and not series.is_multifile
    )
    if is_contiguous and series.dataoffset + series.nbytes > file.filehandle.size:
        raise OSError("it is shorter than its header declares")
    pages = (
        []
        if is_contiguous
        else [
            stored_page if _is_page_complete(stored_page) else None for stored_page in series.pages
        ]
    )
    # Only these formats declare planes before acquiring them, or distribute them over files.
    if None in pages and series.kind not in ("ome", "ndtiff"):
        raise OSError("it is shorter than its header declares")

    def get_page_index(index: AxisIndex) -> int:
        position = [index[axis] for axis in axes[:outer_count]]
        return int(np.ravel_multi_index(position, series.shape[:outer_count])) if outer_count else 0

    @lru_cache(maxsize=1)  # the colour components of a page are read consecutively
    def read_page(page_index: int, top: int | None) -> Array:
        shape, dtype = series.shape[outer_count:], file.byteorder + series.dtype.char
        if is_contiguous and top is None:
            file.filehandle.seek(series.dataoffset + page_index * page.nbytes)
            data = file.filehandle.read_array(dtype, page.size)
        elif is_contiguous:
            offset = series.dataoffset + page_index * page.nbytes
            mapped = np.memmap(file.filehandle.path, dtype, "r", offset, page.shape)
            data = np.array(mapped[_get_band_slices(page, top or 0, 1)], series.dtype)
        else:
            stored_page = series.pages[page_index]
            with ExitStack() as exit_stack:
                # Files of a set are opened one at a time, since there may be thousands.
                if stored_page.parent.filehandle.closed:
                    stored_page.parent.filehandle.open()
                    exit_stack.callback(stored_page.parent.filehandle.close)
                data = (
                    stored_page.asarray() if top is None else _decode_band(stored_page, page, top)
                )
        return np.reshape(
            data, [-1 if a == "Y" else n for a, n in zip(axes[outer_count:], shape, strict=True)]
        )

    def read_plane(index: AxisIndex) -> Image:
        return extract_plane(
            read_page(get_page_index(index), index.get(BAND_TOP_KEY)), axes[outer_count:], index
        )

    paths = {
        Path(stored_page.parent.filehandle.path).absolute()
        for stored_page in pages
        if stored_page is not None
    }
    if is_contiguous:
        paths = {Path(file.filehandle.path).absolute()}
    timestamps_s = read_timestamps_s(file, series.name, series_index) if "T" in axes else {}
    result = Series(
        sizes=dict(zip(axes, series.shape, strict=True)),
        read_plane=read_plane,
        supports_bands=[series.shape[axes.index(a)] for a in "YX" if a in axes[outer_count:]]
        == [page.imagelength, page.imagewidth],
        pixel_size_um=read_pixel_size(file, page, series.name, series_index),
        interval_s=read_interval_s(file, series.name, series_index),
        get_timestamp_s=lambda index: timestamps_s[index["T"]],
        channel_names=read_channel_names(file, series.name, series_index),
        is_z_default=has_default_slices(file, series),
        is_z_measured=file.is_lsm,
        is_recorded=(lambda index: pages[get_page_index(index)] is not None)
        if None in pages
        else None,
        files=(*companions, *sorted(paths)) if companions or series.is_multifile else (),
    )
    displayed = apply_photometric_interpretation(result, file, page)
    # The indices of ImageJ's 8-bit Color type are arbitrary, and mean nothing without the palette.
    is_colour = page.samplesperpixel > 1 or (file.imagej_metadata or {}).get("8bitcolor")
    return displayed if is_colour else replace(displayed, stored=result)


def _get_band_slices(page: Any, top: int, chunk_height: int) -> tuple[slice, ...]:
    rows = slice(top, top + compute_band_height(page.imagewidth, chunk_height))
    return tuple(rows if axis == "Y" else slice(None) for axis in page.axes)


def _decode_band(stored_page: Any, page: Any, top: int) -> Array:
    """Decode only the tiles or strips of the band at row `top`. `page` is the series' keyframe."""
    import zarr

    with stored_page.aszarr() as store:
        chunked: Any = zarr.open(store, mode="r")
        band: Array = chunked[_get_band_slices(page, top, page.tilelength or page.rowsperstrip)]
    return band


def _is_page_complete(page: Any) -> bool:
    if page is None or not any(page.databytecounts):
        return False
    return bool(max(np.add(page.dataoffsets, page.databytecounts)) <= page.parent.filehandle.size)
