"""Exporting a result directory in the formats of other programs."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path

from tj_skeleton.errors import InputError
from tj_skeleton.io.atomic import replace_atomically
from tj_skeleton.output.panels import SavedResult
from tj_skeleton.results.run_metadata import read_run_metadata
from tj_skeleton.results.tracks import open_tracks, read_tracks_metadata


def export(directory: str | PathLike[str], target: str | PathLike[str]) -> Path:
    """Export one image's results `directory`, as `Result.save` returns it, and return `target`.

    A `target` that ends in `.geojson` gets the cells, breaks, lesions and nuclei with their measures,
    for QuPath. One that ends in `.ome.zarr` gets the image and its labels, for napari. For a movie's
    tracks directory, `target` ends in `.geff`, or in `.ctc` for the Cell Tracking Challenge's format.
    Raises `InputError` on bad input.
    """
    directory, target = Path(directory), Path(target)
    if metadata := read_tracks_metadata(directory):
        return _export_tracks(directory, metadata.get("label_movie"), target)
    match target.suffix.lower():
        case ".geojson":
            from tj_skeleton.output.geojson import write_geojson

            write_export, is_replaceable = write_geojson, target.is_file()
        case ".zarr":
            from tj_skeleton.output.ome_zarr import is_exported_zarr, write_ome_zarr

            write_export, is_replaceable = write_ome_zarr, is_exported_zarr(target)
        case _:
            raise InputError(
                f"Cannot export to {target}. Give a .geojson or .ome.zarr name, or for .geff and "
                ".ctc a movie's FILE_tracks directory."
            )
    saved = open_result(directory)
    reject_protected_target(saved, target)
    return _write_atomically(partial(write_export, saved), target, is_replaceable)


def _export_tracks(directory: Path, label_movie: str | None, target: Path) -> Path:
    from tj_skeleton.output import track_exports

    write_export: Callable[[Path, Path], None]
    is_exported: Callable[[Path], bool]
    match target.suffix.lower():
        case ".geff":
            write_export, is_exported = track_exports.write_geff, track_exports.is_exported_geff
        case ".ctc" | "":
            write_export, is_exported = track_exports.write_ctc, track_exports.is_exported_ctc
        case _:
            raise InputError(f"Cannot export tracks to {target}. Give a .geff or .ctc name.")
    if label_movie is None:
        open_tracks(directory)  # raises InputError if the tracks are out of date
    elif Path(label_movie).is_relative_to(target.resolve()):
        raise InputError(f"{target} is the input of these tracks. Choose another name.")
    return _write_atomically(partial(write_export, directory), target, is_exported(target))


def _write_atomically(write: Callable[[Path], None], target: Path, is_replaceable: bool) -> Path:
    if target.exists() and not is_replaceable:
        raise InputError(f"{target} exists, and is not an earlier export. Choose another name.")
    with replace_atomically(target) as temporary_path:
        write(temporary_path)
    return target


def open_result(directory: Path) -> SavedResult:
    """Open the result in `directory`, or raise `InputError` if there is none."""
    metadata = read_run_metadata(directory)
    if metadata is None:
        raise InputError(
            f"{directory} is not an image's results. Give a subdirectory that `analyze` wrote."
        )
    return SavedResult(directory.resolve(), metadata)


def reject_protected_target(saved: SavedResult, target: Path) -> None:
    """Raise `InputError` if writing `target` would change an input or a file of `saved`."""
    inputs = saved.metadata["source"]["path"], saved.metadata["settings"].get("labels")
    paths = [
        *(saved.directory / name for name in saved.metadata["files"]),
        *map(Path, filter(None, inputs)),
    ]
    if any(path.resolve().is_relative_to(target.resolve()) for path in paths):
        raise InputError(f"{target} is an input or a result of the analysis. Choose another name.")
