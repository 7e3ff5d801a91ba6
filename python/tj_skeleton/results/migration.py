"""One-time migration of results directories from versions 0.2 (format 1) and 0.3."""

import math
import re
import shutil
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import tifffile

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Image, blur_image, resize_image, to_finite_float32
from tj_skeleton.io.image_files import get_image_stem, open_image_sources
from tj_skeleton.io.source_metadata import SourceMetadata, make_directory_name
from tj_skeleton.preprocessing.stack import select_stack
from tj_skeleton.results.run_metadata import read_run_metadata
from tj_skeleton.settings import Settings
from tj_skeleton.tracing.edits import get_edits_path

# Version 0.3 stored each section of the manifest as a file of its own.
LEGACY_MANIFEST_FILES = {"results": "names.json", "files": "files.json"}

_MIN_CORRELATION = 0.7  # of band-passed thumbnails; unrelated fields give about 0
_THUMBNAIL_PX = 512
# Version 0.2 did not list its files, so they are recognised by name and header.
_FORMAT_1_HEADERS = {
    "summary.csv": rb"image,pixel_size_um,cell_count,junction_count,.*,pixel_height_um,file\n",
    "failures.csv": rb"image,path,field,reason\n",
    "animals*.csv": rb"(region,)?animal,group,image_count,.*,border_intensity\n",
    "statistics*.csv": rb"(region,)?metric,group,control,n_group,.*,role,test,note\n",
    "report.html": rb"(?s)<!doctype html>.*<title>TJ Skeleton report</title>",
    "figures/*.svg": rb'(?s)<\?xml.*version="1.1">\s*<defs>.*<g id="figure_1">',
}


def back_up_format_1_files(
    directory: Path, backup_directory: Path, ignored_names: Collection[str]
) -> list[str]:
    """Copy version 0.2's summary and report files to `backup_directory`, and return their names.

    They have no checksums, so any of them may contain changes by the user.
    """
    names = []
    for pattern, header in _FORMAT_1_HEADERS.items():
        for path in filter(Path.is_file, directory.glob(pattern)):
            name = path.relative_to(directory).as_posix()
            with path.open("rb") as file:
                if name in ignored_names or not re.match(header, file.read(4096)):
                    continue
            backup_path = backup_directory / name
            backup_path.parent.mkdir(parents=True, exist_ok=True)
            while backup_path.exists():
                backup_path = backup_path.with_stem(f"{backup_path.stem}_2")
            shutil.copy2(path, backup_path)
            names.append(name)
    return names


def match_format_1_results(
    directory: Path, stored: Sequence[SourceMetadata], inputs: Mapping[int, SourceMetadata]
) -> dict[int, tuple[str, bool]]:
    """Match `inputs` to the format 1 results among `stored`, which have no pixel checksum.

    Returns, by input index, the result's name and whether the pixels confirm the match. An
    unconfirmed match rests on the path alone, or on a window title that only one result has.
    """
    legacy = [
        old
        for old in stored
        if not old.pixels_sha256
        and (read_run_metadata(directory / old.name) or {}).get("format") == 1
    ]
    title_counts = Counter(map(_get_window_title, legacy))
    matches: dict[int, tuple[str, bool]] = {}
    # A file that still exists is handled first, and can only match the input at its own path.
    for old in sorted(legacy, key=lambda old: not (old.path and old.path.exists())):
        for index, new in inputs.items():
            if index in matches:
                continue
            is_same = _compare_file(directory, old, new) if new.path else _compare_window(old, new)
            if is_same or (
                is_same is None and (new.path or title_counts[_get_window_title(old)] == 1)
            ):
                matches[index] = old.name, bool(is_same)
                break
    return matches


def _compare_file(directory: Path, old: SourceMetadata, new: SourceMetadata) -> bool | None:
    """Return whether the file `new` has the image of `old`, or None if only their paths match."""
    if not (old.path and new.path):
        return False
    if old.path.exists():
        if old.label != new.label or not old.path.samefile(new.path):
            return False
        is_same = compare_with_overlay(new.path, new.label, directory / old.name)
        return False if is_same is None and old.sha256 else is_same
    # Results with edits but no file checksum are compared with inputs of any name.
    has_any_name = not old.sha256 and get_edits_path(directory, old.name).exists()
    is_moved = old.label == new.label and (old.path.name == new.path.name or has_any_name)
    is_series = old.path.name.startswith(f"{new.path.name} - ")  # Bio-Formats' window title
    return (is_moved or is_series) and bool(
        compare_with_overlay(new.path, new.label, directory / old.name)
    )


def _compare_window(old: SourceMetadata, new: SourceMetadata) -> bool | None:
    """Return whether the window `new` has the image of `old`, or None if only their titles match."""
    if old.sha256 or not (new.in_window and new.sha256) or (old.path and old.path.exists()):
        return False
    if old.label == new.sha256[:12]:  # the label of an unidentified Bio-Formats series
        return True
    return None if (_get_window_title(old), old.label) == (new.name, new.label) else False


def _get_window_title(source: SourceMetadata) -> str:
    """Return the default result name of a window, whose title format 1 stored as its file name."""
    if not source.path:
        return source.name
    has_suffix = "." in source.path.name[-5:]
    title = get_image_stem(source.path) if has_suffix else source.path.name
    return make_directory_name(title, source.label)


def compare_with_overlay(path: Path, label: str, result_directory: Path) -> bool | None:
    """Return whether field `label` of `path` is the image in a result's `overlay.tif`.

    Returns None if either cannot be read.
    """
    if not (metadata := read_run_metadata(result_directory)):
        return None
    channel, settings = metadata["channel"], metadata["settings"]
    try:
        overlay = tifffile.imread(result_directory / "overlay.tif")
        with open_image_sources(path) as sources:
            source = next((source for source in sources if source.label == label), None)
            if not source or source.shape != overlay.shape or channel > len(source.channel_names):
                return False
            stack = select_stack(source, Settings(channel=channel, slices=settings["slices"]))
            projection = stack.max_projection
    except (InputError, OSError, ValueError):
        return None
    # Without a file checksum, the pixels may have come from a filtered window.
    is_max_projection = metadata["slices"] == 1 or settings["projection"] == "max"
    if metadata["source"]["sha256"] and is_max_projection:
        return np.array_equal(projection, overlay, equal_nan=True)
    first, second = _compute_band_pass(projection), _compute_band_pass(overlay)
    return bool((first * second).mean() >= _MIN_CORRELATION * first.std() * second.std() > 0)


def _compute_band_pass(image: Image) -> Image:
    scale = min(1, _THUMBNAIL_PX / max(image.shape))
    shape = math.ceil(image.shape[0] * scale), math.ceil(image.shape[1] * scale)
    thumbnail = resize_image(to_finite_float32(image), shape)
    band_pass: Image = blur_image(thumbnail, 1.5) - blur_image(thumbnail, 8)
    return band_pass
