"""Plane sets: images exported as one file per slice or channel."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from tj_skeleton.errors import InputError, prefix_errors
from tj_skeleton.geometry.arrays import Image
from tj_skeleton.io.axes import create_series_sources
from tj_skeleton.io.image_files import READERS_BY_SUFFIX, get_image_stem, open_image_sources
from tj_skeleton.io.image_source import ImageSource
from tj_skeleton.io.series import AxisIndex, Series

# These match Leica's _z00_ch01, ZEN's _z01c1, Keyence's _Z001_CH1, Olympus's _C001Z001,
# Micro-Manager's _channel000_..._z000, ImageJ's _z001_c001 and Opera's r01c01f01p01-ch1. C1 or ch1
# may identify an animal, so a short channel number must adjoin a slice number or end the stem.
_SLICE_PATTERN = re.compile(r"[_ .-]?(?:(?<![a-z])z|(?<=f\d\d)p)(\d+)", re.I)
_CHANNEL_PATTERN = re.compile(
    r"[_ .-]?(?<![a-z])((?:(?:channel|ch)(?=\d\d)|(?<=_)(?:ch(?=\d$)|(?-i:c)(?=00\d$)))(\d+))", re.I
)
_CHANNEL_BESIDE_SLICE_PATTERN = re.compile(
    r"(?:(?<=\0)[_ .-]?|(?=c0\d\d\0)|[_ .-](?=c0\d+\0|ch))((?:channel|ch|c)(\d+))", re.I
)


@dataclass(frozen=True)
class PlaneFile:
    path: Path
    z: int
    channel: tuple[int, str]  # the number, and its text in the file name, such as "ch01"


@dataclass(frozen=True)
class PlaneSet:
    name: str
    planes: tuple[PlaneFile, ...]

    @contextmanager
    def open_sources(self, _: Path, axes: str | None = None) -> Iterator[list[ImageSource]]:
        """Open the set, with the same signature as `open_image_sources`. The path is ignored."""
        yield [
            replace(source, name=self.name)
            for source in create_series_sources(_build_series(self.planes), axes)
        ]


def group_plane_files(files: Iterable[Path], axes: str | None) -> dict[Path, PlaneSet | None]:
    """Group the `files` whose names differ only in a slice or channel number.

    Returns the inputs in order: the first file of each set maps to its `PlaneSet`, and any file
    outside a set to None. `axes` "YX" disables grouping.
    """
    groups: dict[tuple[Path, str, str], list[PlaneFile]] = defaultdict(list)
    names: dict[tuple[Path, str, str], str] = {}
    paths = list(files)
    for path in paths if (axes or "").upper() != "YX" else ():
        if READERS_BY_SUFFIX.get(path.suffix.lower()) in ("tiff", "picture"):
            pattern, plane = _parse_plane_name(path)
            key = (path.parent, pattern, path.suffix)
            groups[key].append(plane)
            names[key] = re.sub("[\0\1]", "", pattern).strip("_ .-") or path.absolute().parent.name
    inputs: dict[Path, PlaneSet | None] = dict.fromkeys(paths)
    for key, planes in groups.items():
        if len(planes) > 1 and _is_plane_set(planes):
            for plane in planes[1:]:
                del inputs[plane.path]
            inputs[planes[0].path] = PlaneSet(names[key], tuple(planes))
    return inputs


def find_single_plane_set(directory: Path, axes: str | None) -> PlaneSet:
    """Return the plane set in `directory`. Raise `InputError` unless there is exactly one."""
    files = (path for path in sorted(directory.iterdir()) if not path.name.startswith("."))
    plane_sets = list(filter(None, group_plane_files(files, axes).values()))
    if len(plane_sets) != 1:
        raise InputError(
            f"{directory} is a folder, and not one image with a file for each plane. "
            "Give a file; `tj-skeleton analyze` takes whole folders."
        )
    return plane_sets[0]


def find_sibling_planes(path: Path) -> list[PlaneFile]:
    """Return the files beside `path`, itself included, that differ only in slice or channel number."""
    pattern = _parse_plane_name(path)[0]
    siblings = (each for each in sorted(path.parent.iterdir()) if each.suffix == path.suffix)
    return [plane for other, plane in map(_parse_plane_name, siblings) if other == pattern]


def _parse_plane_name(path: Path) -> tuple[str, PlaneFile]:
    """Return the stem with placeholders for its last slice and channel numbers, and the parsed file."""
    pattern, z, channel = get_image_stem(path), 0, (0, "")
    if slice_matches := list(_SLICE_PATTERN.finditer(pattern)):
        match = slice_matches[-1]
        pattern, z = f"{pattern[: match.start()]}\0{pattern[match.end() :]}", int(match[1])
    if channel_matches := list(
        (_CHANNEL_BESIDE_SLICE_PATTERN if slice_matches else _CHANNEL_PATTERN).finditer(pattern)
    ):
        match = channel_matches[-1]
        pattern = f"{pattern[: match.start()]}\1{pattern[match.end() :]}"
        channel = (int(match[2]), match[1])
    return pattern, PlaneFile(path, z, channel)


def _is_plane_set(planes: list[PlaneFile]) -> bool:
    """Return whether each file is one channel of one field, with equal shapes and distinct indices."""
    shapes, has_slices = set(), len({plane.z for plane in planes}) > 1
    for plane in planes:
        try:
            with open_image_sources(plane.path) as (source, *others):
                is_part = not (others or source.files or (has_slices and source.slice_count > 1))
                if not is_part or (len(source.channel_names) > 1 and not source.is_rgb):
                    return False
                shapes.add((source.shape, source.slice_count))
        except InputError:  # the error is reported when the set is read
            continue
    return len(shapes) == 1 and len({(p.z, p.channel[0]) for p in planes}) == len(planes)


def _build_series(planes: tuple[PlaneFile, ...]) -> Series:
    z_numbers, channels = sorted({p.z for p in planes}), sorted({p.channel for p in planes})
    paths = {(p.z, p.channel): p.path for p in planes}
    with prefix_errors(planes[0].path.name), open_image_sources(planes[0].path) as (first, *_):
        page_count = first.slice_count

    @lru_cache(maxsize=1)  # the colour components of a page are read consecutively
    def read_colours(path: Path, page: int) -> list[Image]:
        with prefix_errors(path.name), open_image_sources(path) as (source, *_):
            return [source.read_plane(colour, page) for colour in range(len(source.channel_names))]

    def get_file_key(index: AxisIndex) -> tuple[int, tuple[int, str]]:
        return z_numbers[index["Z"] // page_count], channels[index["C"]]

    def read_plane(index: AxisIndex) -> Image:
        colours = read_colours(paths[get_file_key(index)], index["Z"] % page_count)
        return colours[min(index["S"], len(colours) - 1)]

    warning = (
        f"{len(planes)} files, {planes[0].path.name} to {planes[-1].path.name}, were read as one "
        f"image with {len(z_numbers) * page_count} slice(s) and {len(channels)} channel(s). "
        "To analyse each file alone, add --axes YX."
    )
    warnings = [warning, *first.warnings]
    if len({after - before for before, after in pairwise(z_numbers)}) > 1:
        warnings.append(
            "The slices' numbers are uneven, so a file may be missing. "
            "Borders that were in focus only there read as breaks."
        )
    sizes = {
        "Z": len(z_numbers) * page_count,
        "C": len(channels),
        "Y": first.shape[0],
        "X": first.shape[1],
    }
    return Series(
        sizes=sizes | {"S": len(first.channel_names)},
        read_plane=read_plane,
        channel_names=[name for _, name in channels],
        pixel_size_um=first.pixel_size_um,
        is_recorded=lambda index: get_file_key(index) in paths,
        is_z_assumed=first.is_z_assumed,
        files=tuple(plane.path.absolute() for plane in planes),
        warnings=tuple(warnings),
    )
