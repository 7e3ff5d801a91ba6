"""Cell tracks as GEFF, and in the format of the Cell Tracking Challenge. Both count frames from 0."""

from pathlib import Path

import numpy as np
import pandas as pd
import tifffile

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Array
from tj_skeleton.io.resources import __version__
from tj_skeleton.tracking.tracks import TRACKED_LABELS_FILE, read_track_table

_CTC_TRACK_FILE = "res_track.txt"
_SOFTWARE = "TJ Skeleton"  # identifies an earlier export, which may be replaced
_GEFF_METADATA_FILE = ".zattrs"


def _read_lineage(tracks_directory: Path) -> pd.DataFrame:
    """Return `cell_tracks` with `t`, and with `source`: the row of a cell's predecessor, or -1."""
    cells = read_track_table(tracks_directory, "cell_tracks").dropna(subset="track_id")
    if cells.empty:
        raise InputError(f"{tracks_directory} has no tracked cell, so there is nothing to export.")
    cells = cells.sort_values("frame", kind="stable", ignore_index=True)
    rows = cells.index.to_series().groupby(cells["track_id"])
    sources = rows.shift().fillna(cells["parent_track_id"].map(rows.last()).astype(float))
    return cells.assign(t=cells["frame"] - 1, source=sources.fillna(-1).astype(int))


def write_geff(tracks_directory: Path, path: Path) -> None:
    """Write a node for each cell and frame, with every measure, and an edge for each link.

    The `geff` package is not used, since it limits numcodecs to versions with too few wheels.
    """
    import zarr

    cells = _read_lineage(tracks_directory)
    edges = np.column_stack([cells["source"], cells.index])[cells.pop("source") >= 0]
    cells = cells.dropna(axis="columns", how="all").assign(y=cells["y_px"], x=cells["x_px"])
    arrays: dict[str, Array] = {
        "nodes/ids": cells.index.to_numpy(np.uint64),
        "edges/ids": edges.astype(np.uint64),
    }
    properties = {}
    for name in cells:
        values = arrays[f"nodes/props/{name}/values"] = np.asarray(cells[name].fillna(0))
        properties[name] = {"identifier": name, "dtype": values.dtype.name}
        if cells[name].hasnans:
            arrays[f"nodes/props/{name}/missing"] = cells[name].isna().to_numpy()
    axes = ("t", "time", "frame"), ("y", "space", "pixel"), ("x", "space", "pixel")
    metadata = {
        "geff_version": "1.1",
        "directed": True,
        "axes": [
            {"name": name, "type": kind, "unit": unit}
            | {"min": float(cells[name].min()), "max": float(cells[name].max())}
            for name, kind, unit in axes
        ],
        "node_props_metadata": properties,
        "edge_props_metadata": {},
        "track_node_props": {"tracklet": "track_id"},
        "extra": {"software": _SOFTWARE, "software_version": __version__},
    }
    root = zarr.create_group(path, zarr_format=2, attributes={"geff": metadata})
    for name, values in arrays.items():
        root.create_array(name, data=values)
    root.create_group("edges/props")


def is_exported_geff(path: Path) -> bool:
    """Return whether `write_geff` wrote `path`."""
    metadata_path = path / _GEFF_METADATA_FILE
    return metadata_path.is_file() and _SOFTWARE.encode() in metadata_path.read_bytes()


def write_ctc(tracks_directory: Path, directory: Path) -> None:
    """Write a 16-bit mask for each frame, and the table of tracks.

    The format has no gaps, so a track resumes under a new label, as the child of its earlier part.
    """
    cells = _read_lineage(tracks_directory)
    times, sources = cells["t"].to_numpy(), cells["source"].to_numpy()
    track_ids = cells["track_id"].to_numpy(int)
    is_resumed = (sources >= 0) & (track_ids[sources] == track_ids) & (times[sources] < times - 1)
    new_labels = pd.Series(np.where(is_resumed, track_ids.max() + is_resumed.cumsum(), track_ids))
    labels = new_labels.groupby(track_ids).cummax().to_numpy()
    if labels.max() >= 2**16:
        raise InputError(
            f"The movie has {labels.max():,} tracks, and the Cell Tracking Challenge format holds "
            "65,535. Export it to a .geff name instead."
        )
    directory.mkdir()
    cells["parent"] = np.where(sources >= 0, labels[sources], 0)
    tracks = cells.groupby(labels).agg(B=("t", "min"), E=("t", "max"), P=("parent", "first"))
    tracks.to_csv(directory / _CTC_TRACK_FILE, sep=" ", header=False, lineterminator="\n")
    with tifffile.TiffFile(tracks_directory / TRACKED_LABELS_FILE) as movie:
        digit_count = max(3, len(str(len(movie.pages))))
        for index, page in enumerate(movie.pages):
            rows = slice(*np.searchsorted(times, [index, index + 1]))
            table = np.zeros(track_ids.max() + 1, np.uint16)
            table[track_ids[rows]] = labels[rows]
            path = directory / f"mask{index:0{digit_count}}.tif"
            tifffile.imwrite(
                path, table[page.asarray().astype(int)], compression="zlib", software=_SOFTWARE
            )


def is_exported_ctc(directory: Path) -> bool:
    """Return whether `directory` has no files but those that `write_ctc` wrote."""
    paths = {*directory.glob("*")} - {directory / _CTC_TRACK_FILE}
    return directory.is_dir() and all(
        path.match("mask*.tif") and _SOFTWARE.encode() in path.read_bytes() for path in paths
    )
