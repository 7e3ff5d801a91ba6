"""The mask file of an image, and the plane in it that belongs to a field of view."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product, zip_longest
from pathlib import Path

from tj_skeleton.errors import InputError, prefix_errors
from tj_skeleton.io.axes import create_array_sources
from tj_skeleton.io.cellpose import read_npy_mask
from tj_skeleton.io.image_files import get_image_stem, is_zarr, open_image_sources
from tj_skeleton.io.image_source import ImageSource
from tj_skeleton.io.plane_sets import PlaneFile, find_sibling_planes
from tj_skeleton.io.source_metadata import (
    SourceMetadata,
    make_natural_sort_key,
    parse_time_point,
    split_time_point,
)
from tj_skeleton.settings import Settings

# Appended to the image name by Cellpose, by Tissue Analyzer, or by convention.
_NAME_ENDINGS = ("_cp_masks", "_masks", ".masks", "_mask", "_labels", "/handCorrection")
_SUFFIXES = (".tif", ".tiff", ".png", ".ome.tif")
# In order of preference.
_NAME_TAILS = (*map("".join, product(_NAME_ENDINGS, _SUFFIXES)), "_seg.npy")
_CELLPOSE_DIRECTORY = "masks"  # written by `cellpose --in_folders`


def find_mask_path(settings: Settings, metadata: SourceMetadata) -> Path | None:
    """Return the `--labels` file, or the mask named after the image if that is a directory.

    Returns None without `--labels`. Raises `InputError` if there is no such file, or if several
    plane files of the image have a mask each.
    """
    if not settings.labels:
        return None
    labels_path, name, image_path = Path(settings.labels), metadata.name, metadata.path
    if not labels_path.is_dir():
        if not labels_path.is_file():
            raise InputError(f"There is no mask {labels_path}. Check --labels.")
        return labels_path
    for directory in _list_mask_directories(labels_path, image_path):
        if path := _find_in_directory(directory, metadata, str(settings.channel)):
            return path
    raise InputError(
        f"{labels_path} has no mask for {name}. Call it {name}_cp_masks.png, {name}_labels.tif or "
        f"{name}/handCorrection.tif."
    )


def _list_mask_directories(labels_path: Path, image_path: Path | None) -> list[Path]:
    """Return the subdirectories that repeat the end of the image's path, the longest first."""
    parts = image_path.parent.resolve().parts[1:] if image_path else ()
    mirrored = (labels_path.joinpath(*parts[start:]) for start in range(len(parts) + 1))
    directories = (each for path in mirrored for each in (path, path / _CELLPOSE_DIRECTORY))
    return [directory for directory in directories if directory.is_dir()]


def _find_in_directory(directory: Path, metadata: SourceMetadata, channel: str) -> Path | None:
    image_path = metadata.path

    def find_named(*stems: str, tails: tuple[str, ...] = (*_NAME_TAILS, *_SUFFIXES)) -> Path | None:
        paths = (directory / f"{stem}{tail}" for stem, tail in product(stems, tails))
        existing = (path for path in paths if path.is_file())
        return next((path for path in existing if not _is_same_file(path, image_path)), None)

    if (path := find_named(metadata.name)) or image_path is None:
        return path
    stems = _list_stems(image_path)
    if metadata.label:
        # A mask that is named after the whole file needs a frame for each field.
        path = find_named(*stems)
        movie_path = path if path and count_mask_frames(path) > 1 else None
        return find_named(*(f"{stem}_{metadata.label}" for stem in stems)) or movie_path
    if metadata.name.endswith(stems[0]):  # a plane set is not named after its first file
        return find_named(*stems)
    planes = find_sibling_planes(image_path)
    masks = {plane: find_named(*_list_stems(plane.path), tails=_NAME_TAILS) for plane in planes}
    return _select_plane_mask(masks, metadata.name, channel)


def _list_stems(path: Path) -> tuple[str, str]:
    """Cellpose removes only the last suffix, which leaves `eye.ome` of `eye.ome.tif`."""
    return get_image_stem(path), path.stem


def _select_plane_mask(masks: dict[PlaneFile, Path | None], name: str, channel: str) -> Path | None:
    """Return the only mask of a plane set, or that of `channel`, a number from 1 or a name."""
    channels = sorted({plane.channel for plane in masks})
    paths = [path for path in masks.values() if path]
    traced_paths = [
        path
        for plane, path in masks.items()
        if path and channel in (str(channels.index(plane.channel) + 1), plane.channel[1])
    ]
    paths = traced_paths or paths
    if len(paths) > 1:
        raise InputError(
            f"{paths[0].parent} has masks for {len(paths)} planes of {name}. Keep only the one to "
            f"measure, such as {paths[0].name}."
        )
    return paths[0] if paths else None


def _is_same_file(path: Path, other: Path | None) -> bool:
    return other is not None and path.resolve() == other.resolve()


def is_mask_file(path: Path, labels_path: str | Path) -> bool:
    """Return whether `path` is the `--labels` file `labels_path`, or a mask in that directory."""
    path, labels_path = path.resolve(), Path(labels_path).resolve()
    has_mask_name = path.with_name(get_image_stem(path)).as_posix().endswith(_NAME_ENDINGS)
    return path == labels_path or (has_mask_name and labels_path in path.parents)


@contextmanager
def open_mask_sources(path: Path, axes: str | None = None) -> Iterator[list[ImageSource]]:
    """Open a mask file. Its values are the stored labels, whatever their lookup table."""
    if path.suffix.lower() == ".npy":
        yield create_array_sources(read_npy_mask(path), axes=axes)
    else:
        with open_image_sources(path, axes, stored_values=True) as sources:
            yield sources


def count_mask_frames(path: Path) -> int:
    """Return the number of planes in the mask file `path`."""
    with prefix_errors(path.name), open_mask_sources(path) as sources:
        return sum(map(_count_planes, sources))


def _count_planes(source: ImageSource) -> int:
    return source.slice_count * (1 if source.is_rgb else len(source.channel_names))


def select_mask_frame(sources: list[ImageSource], image: ImageSource | None) -> ImageSource:
    """Return the grey or RGB plane of a mask's `sources` that belongs to the field `image`.

    Raises `InputError` unless there is one plane, or one for each time point or field of the image.
    """
    label, frame_count = image.label if image else "", sum(map(_count_planes, sources))
    if frame_count == 1:
        return sources[0]
    if image is None or not label:
        raise InputError(
            "The mask has several planes. Give the mask of the one image or projection."
        )
    time_point, expected_count = parse_time_point(label), image.time_point_count
    if len(sources) == 1 and time_point and label == f"t{time_point}":
        # Segmentation tools save a movie's labels as plain pages, which read as slices or channels.
        if frame_count == (expected_count or frame_count) >= time_point:
            return _extract_plane(sources[0], time_point - 1)
    else:
        for source in sources:
            has_same_length = expected_count in (None, source.time_point_count)
            if source.label == label and _count_planes(source) == 1 and has_same_length:
                return source
    raise InputError(
        f"The mask has {frame_count} planes, which do not match the image's time points and "
        f"positions at {label}. Give a label movie with one frame for each time point."
    )


def iterate_mask_frames(path: Path, axes: str | None = None) -> Iterator[tuple[str, ImageSource]]:
    """Yield the name and the grey or RGB plane of each frame of a label movie.

    `path` is one file, or a directory with a file for each frame. A plane is readable until the
    next is requested. Raises `InputError` if there is another axis than time.
    """
    paths = _list_frame_files(path) if path.is_dir() and not is_zarr(path) else [path]
    for file in paths:
        with prefix_errors(file.name), open_mask_sources(file, axes) as sources:
            first, count = sources[0], _count_planes(sources[0])
            if len({split_time_point(source.label)[0] for source in sources}) > 1:
                raise InputError("The file has several series. Save each as its own label movie.")
            # Segmentation tools save a movie's labels as plain pages: slices or channels.
            is_plain = count in (first.slice_count, len(first.channel_names))
            if count > 1 and is_plain and len(sources) == len(paths) == 1:
                sources = [_extract_plane(first, index) for index in range(count)]
            elif count > 1 or (len(paths) > 1 and len(sources) > 1):
                raise InputError(
                    "Each frame has several slices or channels. Give a label movie with one plane "
                    "for each time point, such as a TYX TIFF."
                )
            for number, source in enumerate(sources, 1):
                yield f"{file.name}, frame {number}" if len(sources) > 1 else file.name, source


def _list_frame_files(directory: Path) -> list[Path]:
    """Return the masks in `directory` in natural order, without any images beside them."""
    paths = [path for path in directory.glob("[!.]*") if path.is_file() or is_zarr(path)]
    paths += directory.glob("*/handCorrection.*")
    for tails in [*((tail,) for tail in _NAME_TAILS), (*_SUFFIXES, ".npy")]:
        if selected := [path for path in paths if path.as_posix().endswith(tails)]:
            break
    else:
        raise InputError(f"{directory} has no TIFF, PNG or .npy file. Give a label movie.")
    selected.sort(key=lambda path: make_natural_sort_key(path.as_posix()))
    # A name that differs in two numbers, or in a word, belongs to another position or movie.
    keys = [make_natural_sort_key(path.relative_to(directory).as_posix()) for path in selected]
    varying = [parts for parts in zip_longest(*keys) if len(set(parts)) > 1]
    if len(varying) > 1 or not all(isinstance(part, int) for parts in varying for part in parts):
        raise InputError(
            f"The names in {directory}, from {selected[0].name} to {selected[-1].name}, differ in "
            "more than a frame number. Put each movie's masks in a directory of their own."
        )
    return selected


def _extract_plane(source: ImageSource, index: int) -> ImageSource:
    """Return plane `index` of `source`, counting through its slices and channels."""
    z, channel = (index, 0) if source.is_rgb else divmod(index, len(source.channel_names))
    read_band = source.read_band
    return replace(
        source,
        slice_count=1,
        channel_names=source.channel_names if source.is_rgb else ("",),
        read_plane=lambda colour, _: source.read_plane(channel + colour, z),
        read_band=read_band and (lambda colour, _, top: read_band(channel + colour, z, top)),
    )
