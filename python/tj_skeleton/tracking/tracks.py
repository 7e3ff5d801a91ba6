"""A movie's tracks, read back from their directory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import tifffile

from tj_skeleton.geometry.arrays import LabelImage
from tj_skeleton.tracking.columns import TRACK_COLUMNS
from tj_skeleton.tracking.frames import Frame, LazySequence
from tj_skeleton.tracking.time_courses import Kymograph, average_on_onsets, compute_kymograph

if TYPE_CHECKING:
    import pandas as pd

TRACKED_LABELS_FILE = "tracked_cells.tif"


@dataclass(frozen=True, eq=False, repr=False)
class Tracks:
    """The tracks and events of one movie. Each table is a DataFrame that is read on first use."""

    directory: Path
    frames: Sequence[Frame]
    notices: tuple[str, ...] = ()  # warnings that affect the interpretation of the tracks

    def __repr__(self) -> str:
        return f"<Tracks {self.directory.name!r}: {len(self.frames)} frames>"

    @cached_property
    def cell_tracks(self) -> "pd.DataFrame":
        return read_track_table(self.directory, "cell_tracks")

    @cached_property
    def edge_tracks(self) -> "pd.DataFrame":
        return read_track_table(self.directory, "edge_tracks")

    @cached_property
    def cell_events(self) -> "pd.DataFrame":
        return read_track_table(self.directory, "cell_events")

    @cached_property
    def break_events(self) -> "pd.DataFrame":
        return read_track_table(self.directory, "break_events")

    @cached_property
    def break_tracks(self) -> "pd.DataFrame":
        return read_track_table(self.directory, "break_tracks")

    def compute_kymograph(self, border: int) -> Kymograph:
        """Return the intensities along `border`, a `track_id` of `edge_tracks`, in each frame."""
        corrected_edges = read_track_table(self.directory, "corrected_edges")
        return compute_kymograph(self.frames, self.edge_tracks, corrected_edges, border)

    def average_on_onsets(self) -> "pd.DataFrame":
        """Return the means and standard errors of `break_tracks` by frames from the onset."""
        return average_on_onsets(self.break_tracks)

    @cached_property
    def labels(self) -> Sequence[LabelImage]:
        """An (H, W) image of `track_id` for each frame, read on demand."""
        path = self.directory / TRACKED_LABELS_FILE
        return LazySequence(len(self.frames), lambda i: tifffile.imread(path, key=i).astype(int))


def read_track_table(directory: Path, name: str) -> "pd.DataFrame":
    """Read the table `name`, a key of `TRACK_COLUMNS`. Its id columns are nullable integers."""
    import pandas as pd

    dtypes = {column.stem: "Int64" for column in TRACK_COLUMNS[name] if column.unit == "id"}
    return pd.read_csv(directory / f"{name}.csv", dtype=dtypes)
