"""The provenance of an image, and the checksums that match it to stored results."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Array
from tj_skeleton.io.image_files import get_image_stem
from tj_skeleton.io.image_source import ImageSource


@dataclass(frozen=True, kw_only=True)
class SourceMetadata:
    """The result name, path and checksums of one field of view."""

    name: str
    path: Path | None = None  # None for an array, or for a Fiji window without a file
    label: str = ""  # `ImageSource.label`
    sha256: str | None = None  # of the file, or of a pixel sample if there is no file
    pixels_sha256: str | None = None  # from `hash_pixels`; unchanged by saving the file again
    in_window: bool = False  # Fiji supplied the pixels and their calibration

    @staticmethod
    def from_path(path: Path, label: str = "", name: str = "") -> "SourceMetadata":
        """Describe field `label` of the file `path`. `name` replaces the file stem."""
        return SourceMetadata(
            name=make_directory_name(name or get_image_stem(path), label),
            path=path.absolute(),
            label=label,
        )

    @staticmethod
    def from_array(array: Array) -> "SourceMetadata":
        """Describe an in-memory array. A hash of a pixel sample distinguishes it from other arrays."""
        pixels = np.ascontiguousarray(np.asarray(array)[..., ::7, ::7]).tobytes()
        return SourceMetadata(name="image", sha256=hashlib.sha256(pixels).hexdigest())

    @staticmethod
    def from_json(name: str, record: Mapping[str, Any]) -> "SourceMetadata":
        return SourceMetadata(
            name=name,
            path=Path(record["path"]) if record["path"] else None,
            label=record["field"],
            sha256=record["sha256"],
            pixels_sha256=record.get("pixels_sha256"),
            in_window=record.get("in_window", False),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "path": self.path and str(self.path),
            "field": self.label,
            "sha256": self.sha256,
            "pixels_sha256": self.pixels_sha256,
            "in_window": self.in_window,
        }

    def add_checksums(self, source: ImageSource) -> "SourceMetadata":
        """Return a copy with both checksums, computed from the opened `source` of this field."""
        sha256 = hash_files_cached(*(source.files or [self.path])) if self.path else self.sha256
        return replace(self, sha256=sha256, pixels_sha256=hash_pixels(source))


def parse_time_point(label: str) -> int | None:
    """Return the 1-based time point in a field `label` such as "s2_t3", or None if it has none."""
    return split_time_point(label)[1]


def split_time_point(label: str) -> tuple[str, int | None]:
    """Return the part of `label` that all frames of its movie share, and its time point.

    The last match counts, since the name of a series precedes the indices.
    """
    match = re.fullmatch(r"((?:.*_)?t)(\d+)(_.*)?", label, re.DOTALL)
    return (match[1] + (match[3] or ""), int(match[2])) if match else (label, None)


def make_natural_sort_key(name: str) -> list[str | int]:
    """Return a sort key that compares digit runs as numbers, so that "t2" precedes "t10"."""
    parts = re.split(r"(\d+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def make_directory_name(*parts: str) -> str:
    """Join the non-empty `parts` with "_" into a valid, non-hidden name of at most 200 bytes."""
    name = re.sub(r"[\\/\x00-\x1f\ud800-\udfff]|^\.|[. ]$", "_", "_".join(filter(None, parts)))
    if os.name == "nt":
        name = re.sub(r'[<>:"|?*]', "_", name)
    return name.encode()[:200].decode(errors="ignore") or "image"


def hash_pixels(source: ImageSource) -> str:
    """Return the SHA-256 of a sample of each channel's middle slice, independent of the dtype."""
    digest = hashlib.sha256(repr([*map(int, source.shape), int(source.slice_count)]).encode())
    step = max(1, max(source.shape) // 512)
    for channel in range(len(source.channel_names)):
        with suppress(InputError):  # an aborted acquisition may lack an unused channel
            top = 0
            for band in source.iter_bands(channel, source.slice_count // 2):
                digest.update(band[-top % step :: step, ::step].astype("<f8").tobytes())
                top += len(band)
    return digest.hexdigest()


def hash_files(*paths: Path) -> str:
    """Return the SHA-256 of the concatenated contents of `paths`."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def hash_files_cached(*paths: Path) -> str:
    """Return `hash_files(*paths)`, cached until a file changes, so that scenes share one read."""
    return _hash_file_versions(
        paths, (get_file_versions(paths), *(path.stat().st_ctime_ns for path in paths))
    )


def get_file_versions(paths: Iterable[Path]) -> tuple[tuple[int, ...], ...]:
    """Return (modification time in ns, size in bytes) for each of `paths`."""
    return tuple((status.st_mtime_ns, status.st_size) for status in map(Path.stat, paths))


@lru_cache(maxsize=8)
def _hash_file_versions(paths: tuple[Path, ...], _versions: object) -> str:
    return hash_files(*paths)
