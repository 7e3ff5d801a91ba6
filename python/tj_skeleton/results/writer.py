"""The files in a result directory, and the preservation of the user's files in it."""

import json
import re
import shutil
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from tj_skeleton.geometry.arrays import Array
from tj_skeleton.io.banded_image import BandedImage
from tj_skeleton.io.image_source import BAND_PX
from tj_skeleton.io.resources import __version__
from tj_skeleton.io.tables import write_measures
from tj_skeleton.measures.columns import convert_units, get_column_names
from tj_skeleton.output.preview import write_preview
from tj_skeleton.output.roi_format import write_roi_set
from tj_skeleton.output.rois import choose_stored_roi_kinds, encode_roi_kind
from tj_skeleton.output.tiff import REGION_CLASS_FILE, get_channel_filename, write_tiff
from tj_skeleton.result import BaseResult, InMemoryResult
from tj_skeleton.results.frames import write_frame
from tj_skeleton.results.run_metadata import (
    CHECKSUMS_KEY,
    LENGTHS_BY_THRESHOLD_KEY,
    RATIOS_KEY,
    RUN_FILE,
    RUN_FORMAT,
    ZONES_KEY,
)
from tj_skeleton.settings import Settings
from tj_skeleton.tracing.edits import Edits
from tj_skeleton.tracking.frames import Frame

TABLE_NAMES = ("cells", "edges", "junctions", "breaks", "lesions")
REQUIRED_FILES = (
    *(f"{name}.csv" for name in TABLE_NAMES),
    *("skeleton.tif", "cells.tif", "overlay.tif", "rois.zip", "preview.png", RUN_FILE),
)
MAP_PREFIX = "map-"
USER_COPY_PREFIX = "your-"


def write_result_files(result: BaseResult, directory: Path) -> None:
    """Write all files of `result` into the empty `directory`."""
    pixel_size = result.pixel_size_um
    roi_set_kinds, overlay_kinds = choose_stored_roi_kinds(result)

    def load_if_small(image: BandedImage) -> Array | BandedImage:
        """An array is written uncompressed: compressing noise is slow, and saves little."""
        return (
            image.read_downsampled(np.inf) if image.shape[0] * image.shape[1] < BAND_PX else image
        )

    def write_images() -> None:
        write_tiff(directory / "skeleton.tif", result.get_skeleton_bands(), pixel_size)
        write_tiff(directory / "cells.tif", result.get_label_bands(), pixel_size)
        for channel in result.channel_names.keys() - {result.channel}:
            write_tiff(
                directory / get_channel_filename(channel),
                load_if_small(result.get_channel_bands(channel)),
                pixel_size,
            )
        write_tiff(directory / REGION_CLASS_FILE, result.get_class_bands(), pixel_size)

    # Image compression releases the GIL, so it overlaps with the tables and ROIs.
    with ThreadPoolExecutor(1) as executor:
        images_future = executor.submit(write_images)
        metadata_future = executor.submit(_build_run_metadata, result)
        cells = _write_tables(result, directory)
        rois = {kind: encode_roi_kind(result, kind) for kind in overlay_kinds}
        write_roi_set(directory / "rois.zip", (roi for kind in roi_set_kinds for roi in rois[kind]))
        overlay = [encoded for named_rois in rois.values() for _, encoded in named_rois]
        write_tiff(
            directory / "overlay.tif",
            load_if_small(result.get_channel_bands(result.channel)),
            pixel_size,
            overlay=overlay,
        )
        write_preview(directory / "preview.png", result, overlay_kinds)
        if result.measures.zones:
            from tj_skeleton.output.zone_plots import write_zone_plots

            write_zone_plots(directory / "zones.png", result, cells)
        images_future.result()
    if result.is_tracked and isinstance(result, InMemoryResult):
        write_frame(directory, Frame.from_result(result))
    metadata = metadata_future.result()
    metadata["roi_kinds"] = {"rois.zip": roi_set_kinds, "overlay.tif": overlay_kinds}
    checksums = compute_file_checksums(directory)
    metadata["files"] = sorted([RUN_FILE, *checksums])
    metadata[CHECKSUMS_KEY] = checksums | {RUN_FILE: _compute_metadata_checksum(metadata)}
    (directory / RUN_FILE).write_text(
        json.dumps(metadata, indent=1, default=np.generic.item) + "\n"
    )


def _write_tables(result: BaseResult, directory: Path) -> Array:
    """Write the CSV tables, and return (N, 3): each cell's `y_px`, `x_px` and `area_px2`."""
    cells = []
    for tables in result.iterate_table_parts():
        for name, table in tables.items():
            path = directory / f"{name}.csv"
            write_measures(path, table, append=path.exists())
        if "cells" in tables:
            cells.append(
                np.column_stack(
                    [tables["cells"][column] for column in ("y_px", "x_px", "area_px2")]
                )
            )
    return np.vstack(cells)


def copy_user_files(
    old_directory: Path, old_metadata: Mapping[str, Any], new_directory: Path
) -> list[str]:
    """Copy the files that the user added to or modified in `old_directory` to `new_directory`.

    `old_metadata` is the old `run.json`, or empty if that is unreadable. Modifications can be
    detected only if it has checksums. Returns a notice for each modified file.
    """
    checksums = old_metadata.get(CHECKSUMS_KEY, {})
    generated = old_metadata.get("files") or [path.name for path in new_directory.iterdir()]
    notices = []
    # Earlier copies go first, so that they keep their names.
    for path in sorted(old_directory.glob("*"), key=lambda path: -len(path.name)):
        is_modified = path.name in checksums and _compute_checksum(path) != checksums[path.name]
        if is_modified or not (path.name in generated or is_generated_map(path)):
            target = new_directory / (USER_COPY_PREFIX * is_modified + path.name)
            while target.exists():
                target = target.with_name(USER_COPY_PREFIX + target.name)
            (shutil.copytree if path.is_dir() else shutil.copy2)(path, target)
            if is_modified:
                notices.append(f"{path.name} had been modified, and is kept as {target.name}.")
    return notices


def compute_file_checksums(directory: Path) -> dict[str, int | None]:
    return {path.name: _compute_checksum(path) for path in sorted(directory.iterdir())}


def _compute_checksum(path: Path) -> int | None:
    """Return the CRC-32 of a result file, which is ten times as fast to compute as its SHA-256."""
    if path.name == RUN_FILE:
        return _compute_metadata_checksum(json.loads(path.read_bytes()))
    if not path.is_file():
        return None
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def _compute_metadata_checksum(metadata: Mapping[str, Any]) -> int:
    """Exclude the checksums themselves, and `source`, which is updated if the input moves."""
    content = {key: metadata[key] for key in metadata if key not in (CHECKSUMS_KEY, "source")}
    return zlib.crc32(json.dumps(content, default=np.generic.item).encode())


def is_generated_map(path: Path) -> bool:
    """Return whether `path` is named after a column and was last saved by Matplotlib."""
    match = re.fullmatch(rf"{MAP_PREFIX}(cells|edges)-(\w+)\.png", path.name)
    if not (match and match[2] in get_column_names(match[1], [match[2]]) and path.is_file()):
        return False
    with path.open("rb") as file:
        return b"Software\0Matplotlib" in file.read(100)


def build_provenance(
    settings: Settings,
    model_sha256: str,
    edits: Edits | None,
    mask_sha256: str | None,
    zones_sha256: str | None,
) -> dict[str, Any]:
    """Return the `run.json` entries that, with the input image, determine a result."""
    return {
        "version": __version__,
        "model_sha256": model_sha256,
        "settings": settings.to_json(),
        "mask_sha256": mask_sha256,
        "zones_sha256": zones_sha256,
        "edits": edits.to_json()["edits"] if edits else [],
    }


def _build_run_metadata(result: BaseResult) -> dict[str, Any]:
    lengths = {
        str(threshold): pair for threshold, pair in result.compute_lengths_by_threshold().items()
    }
    input_checksums = result.mask_sha256, result.zones_sha256
    pixel_width = result.pixel_size_um and result.pixel_size_um[1]
    zones = [
        (zone, convert_units("zones", zone.summary | {"zone": zone.name}, pixel_width))
        for zone in result.measures.zones
    ]
    return {
        "format": RUN_FORMAT,
        **build_provenance(result.settings, result.model_sha256, result.edits, *input_checksums),
        "source": result.origin.to_json(),
        "device": result.device,
        "channel": result.channel,
        "measured_channels": list(result.measured_channels),
        "nuclei_channel": result.nuclei_channel,
        "channel_names": dict(result.channel_names),
        "slices": result.slices,
        "cell_diameter_px": result.cell_diameter_px,
        "is_whole_mount": result.flatmount.analysed_mask is not None,
        "centre_xy_px": result.centre_xy,
        "notices": result.notices,
        LENGTHS_BY_THRESHOLD_KEY: lengths,
        RATIOS_KEY: result.measures.ratios,
        "summary": _replace_nan_with_none(result.summary),
        ZONES_KEY: {
            zone.name: {"summary": _replace_nan_with_none(row), RATIOS_KEY: zone.ratios}
            for zone, row in zones
        },
    }


def _replace_nan_with_none(row: Mapping[Any, Any]) -> dict[str, Any]:
    return {name: value if value == value else None for name, value in row.items()}
