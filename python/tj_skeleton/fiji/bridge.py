"""TJ Skeleton for headless pyimagej scripts."""

import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import numpy as np
import pandas as pd

from tj_skeleton.api import (
    Result,
    analyze_field,
    analyze_frames,
    analyze_movie,
    select_field,
    select_movie,
)
from tj_skeleton.errors import InputError
from tj_skeleton.fiji import images
from tj_skeleton.fiji.jvm import import_java_class, start_imagej
from tj_skeleton.fiji.track_overlay import TrackPalette, get_frame_position
from tj_skeleton.fiji.window_source import identify_window, restore_file_time
from tj_skeleton.io.axes import create_array_sources
from tj_skeleton.io.image_source import ImageSource
from tj_skeleton.io.source_metadata import SourceMetadata
from tj_skeleton.output.palette import COLOURS
from tj_skeleton.output.roi_format import set_roi_position, write_overlay
from tj_skeleton.output.rois import encode_result_rois
from tj_skeleton.pipeline.movies import share_cell_size
from tj_skeleton.settings import Settings, document_settings
from tj_skeleton.tracking.columns import TRACK_COLUMNS
from tj_skeleton.tracking.tracks import Tracks, read_track_table

_DECIMALS = 6  # ResultsTable.save would keep three


class Bridge:
    """`imagej` is a pyimagej gateway, or a Fiji directory, Maven endpoint or ij.jar to start headless.

    By default, an ImageJ that is running or is installed in a conventional location is used.
    """

    def __init__(self, imagej: Any = None) -> None:
        is_gateway = imagej is not None and not isinstance(imagej, str | os.PathLike)
        self.gateway: Any = imagej if is_gateway else start_imagej(imagej)

    def open(self, path: str | os.PathLike[str], *, series: int = 1) -> Any:
        """Return `series` (from 1) of the file as an ImagePlus, read by Bio-Formats if present."""
        all_series = images.open_image_plus(Path(path))
        if not 1 <= series <= len(all_series):
            raise InputError(f"There is no series {series}. Give one from 1 to {len(all_series)}.")
        return all_series[series - 1]

    @document_settings
    def analyze(
        self,
        image: Any,
        *,
        field: int | None = None,
        edits_from: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> Result:
        """As `tj_skeleton.analyze`, for a path, ImagePlus, ImageJ2 Dataset, xarray or array.

        ImageJ's six projection methods are run by its ZProjector.
        """
        options = Settings(**settings)
        with self._open_fields(image, options) as (sources, identify_field):
            source = select_field(sources, field)
            origin = identify_field(source)
            source = share_cell_size(sources, sources.index(source), options)
            return analyze_field(restore_file_time(source, origin), options, origin, edits_from)

    @document_settings
    def analyze_movie(
        self,
        image: Any,
        output_directory: str | os.PathLike[str],
        *,
        series: int | None = None,
        **settings: Any,
    ) -> Tracks:
        """As `tj_skeleton.analyze_movie`, for any `image` that `analyze` takes."""
        if isinstance(image, np.ndarray):
            return analyze_movie(image, output_directory, series=series, **settings)
        options = Settings(**settings)
        with self._open_fields(image, options) as (sources, identify_field):
            frames = select_movie(sources, series)
            origins = list(map(identify_field, frames))
            frames = list(map(restore_file_time, frames, origins))
            return analyze_frames(frames, origins, options, Path(output_directory))

    def overlay(
        self,
        result: Result,
        kinds: Collection[str] = tuple(COLOURS),
        *,
        colour_by: str | None = None,
    ) -> Any:
        """Return an ij.gui.Overlay of the ROI `kinds`, such as "edge" and "break"; by default all."""
        rois = encode_result_rois(result, kinds, colour_by=colour_by)
        return _create_overlay(roi for _, roi in rois)

    def overlay_tracks(self, tracks: Tracks, image: Any) -> Any:
        """Return an ij.gui.Overlay for the ImagePlus `image`, with a colour for each cell track."""
        palette, sizes = TrackPalette(tracks), (image.getNChannels(), image.getNSlices())
        return _create_overlay(
            set_roi_position(roi, get_frame_position(*sizes, number))
            for number, frame in enumerate(tracks.frames, 1)
            for _, roi in palette.encode_cells(frame, number)
        )

    def tables(self, result: Result | Tracks) -> dict[str, Any]:
        """Return an ij.measure.ResultsTable for each table, including a result's summary."""
        if isinstance(result, Tracks):
            frames = {name: read_track_table(result.directory, name) for name in TRACK_COLUMNS}
        else:
            frames = {"summary": pd.DataFrame([result.summary])} | result.tables
        return {name: _create_results_table(frame) for name, frame in frames.items()}

    @contextmanager
    def _open_fields(
        self, image: Any, options: Settings
    ) -> Iterator[tuple[list[ImageSource], Callable[[ImageSource], SourceMetadata]]]:
        """Yield the fields of view of `image`, and a function that identifies one of them."""
        if isinstance(image, str | os.PathLike):
            with images.open_with_imagej(Path(image), None, options.axes) as sources:
                yield sources, lambda source: SourceMetadata.from_path(Path(image), source.label)
        else:
            sources = self._convert_image(image, options.pixel_size_um, options.axes)
            yield list(map(images.attach_z_projector, sources)), partial(_identify_image, image)

    def _convert_image(
        self, image: Any, width_um: float | None, axes: str | None
    ) -> list[ImageSource]:
        if isinstance(image, np.ndarray):
            return create_array_sources(image, axes=axes)
        if hasattr(image, "getStackIndex"):
            return images.convert_image_plus(image, axes=axes)
        if hasattr(image, "getImgPlus"):
            if self.gateway is None:
                raise InputError("A Dataset needs the gateway that created it. Use Bridge(ij).")
            return images.convert_dataset(image, self.gateway, width_um, axes)
        if hasattr(image, "coords"):
            return images.convert_xarray(image, width_um, axes)
        raise InputError(
            f"Cannot analyse a {type(image).__name__}. Give a path, ImagePlus, Dataset, xarray or array."
        )


def _identify_image(image: Any, source: ImageSource) -> SourceMetadata:
    if isinstance(image, np.ndarray):
        return SourceMetadata.from_array(image)
    if hasattr(image, "getStackIndex"):
        info = image.getOriginalFileInfo()
        location = (str(info.directory or ""), str(info.fileName)) if info else ()
        return identify_window(
            source, str(image.getTitle()), *location, is_modified=bool(image.changes)
        )
    if hasattr(image, "getImgPlus"):
        # A Dataset's source is a file URI if SCIFIO opened it, and a path if it was an ImagePlus.
        uri = str(image.getSource() or "")
        path = Path(url2pathname(urlsplit(uri).path) if uri.startswith("file:") else uri)
        location = (str(path.parent), path.name) if path.is_file() else ()
        return identify_window(source, str(image.getName() or ""), *location)
    return identify_window(source, str(image.name or ""))


def _create_overlay(rois: Iterable[bytes]) -> Any:
    with tempfile.TemporaryDirectory() as directory:
        write_overlay(path := Path(directory, "overlay.tif"), rois)
        overlay = import_java_class("ij.io.Opener")().openImage(str(path)).getOverlay()
    return import_java_class("ij.gui.Overlay")() if overlay is None else overlay


def _create_results_table(frame: pd.DataFrame) -> Any:
    import jpype

    table = import_java_class("ij.measure.ResultsTable")(len(frame))
    table.setPrecision(_DECIMALS)
    table.setNaNEmptyCells(True)
    for name, column in frame.items():
        index = table.getFreeColumn(name)
        if pd.api.types.is_numeric_dtype(column):
            table.setValues(
                name, jpype.JArray(jpype.JDouble)(column.to_numpy(float, na_value=np.nan))
            )
        else:
            set_value = table.setValue
            for row, text in enumerate(column.tolist()):
                set_value(index, row, text)
    return table
