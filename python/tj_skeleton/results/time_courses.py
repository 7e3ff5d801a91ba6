"""Saving kymographs and onset-aligned time courses from a movie's tracks directory."""

from os import PathLike
from pathlib import Path

import numpy as np
import tifffile

from tj_skeleton.errors import InputError
from tj_skeleton.io.atomic import replace_atomically
from tj_skeleton.io.tables import write_measures
from tj_skeleton.output.time_course_plots import save_kymograph_plot, save_onset_plot
from tj_skeleton.results.exports import open_result, reject_protected_target
from tj_skeleton.results.tracks import list_movies, open_tracks, read_tracks_metadata
from tj_skeleton.tracking.tracks import Tracks


def save_kymograph(
    directory: str | PathLike[str],
    target: str | PathLike[str],
    *,
    border: int | None = None,
    event: int | None = None,
) -> Path:
    """Save a kymograph from the tracks `directory`, `DIR/FILE_tracks`, and return `target`.

    Give `border`, a `track_id` of `edge_tracks`, or `event`, an `id` of `break_events`. `target` is
    a .png, .svg or .pdf plot, or a .tif of the grey values. Raises `InputError` on bad input.
    """
    if (border is None) == (event is None):
        raise InputError(
            "Give either --border, from edge_tracks.csv, or --event, from break_events.csv."
        )
    tracks = _open_for_target(Path(directory), target := Path(target), ".tif")
    if border is None:
        borders = tracks.break_events.set_index("id")["edge_track_id"].to_dict()
        if event not in borders:
            raise InputError(f"There is no break event {event}. Give an id of break_events.csv.")
        border = int(borders[event])
    kymograph = tracks.compute_kymograph(border)
    with replace_atomically(target) as path:
        if target.suffix.lower() == ".tif":
            tifffile.imwrite(
                path, np.array([*kymograph.images.values()]), imagej=True, metadata={"axes": "CYX"}
            )
        else:
            rows = tracks.edge_tracks.query("track_id == @border and break_event_id.notna()")
            title = f"{tracks.directory.name.removesuffix('_tracks')}, border {border}"
            save_kymograph_plot(path, kymograph, rows["frame"].tolist(), title)
    return target


def save_onset_time_course(directory: str | PathLike[str], target: str | PathLike[str]) -> Path:
    """Save the mean time course around the breaks in the tracks `directory`, and return `target`.

    `target` is a .png, .svg or .pdf plot, or a .csv table. Raises `InputError` on bad input.
    """
    tracks = _open_for_target(Path(directory), target := Path(target), ".csv")
    means = tracks.average_on_onsets()
    if means.empty:
        raise InputError(
            f"No break opens during the movie of {directory}, so there is no onset to align on. "
            "break_tracks.csv has any break that was open from the start."
        )
    with replace_atomically(target) as path:
        if target.suffix.lower() == ".csv":
            write_measures(path, means)
        else:
            save_onset_plot(path, means, tracks.directory.name.removesuffix("_tracks"))
    return target


def _open_for_target(directory: Path, target: Path, data_suffix: str) -> Tracks:
    """Open the tracks, after checking that `target` is a file that may be written."""
    if target.suffix.lower() not in (".png", ".svg", ".pdf", data_suffix) or target.is_dir():
        raise InputError(f"Cannot write {target}. Give a .png, .svg, .pdf or {data_suffix} file.")
    tracks = open_tracks(directory)
    if target.exists():
        if (
            target.resolve().parent == tracks.directory
            and target.name in read_tracks_metadata(tracks.directory)["files"]
        ):
            raise InputError(f"{target} is a result of the analysis. Choose another name.")
        for movie in list_movies(tracks.directory.parent):
            for name in movie.frame_names.values():
                reject_protected_target(open_result(tracks.directory.parent / name), target)
    return tracks
