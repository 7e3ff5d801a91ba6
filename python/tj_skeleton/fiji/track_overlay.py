"""ROIs that fill each cell with the colour of its track."""

from typing import Any

import cv2
import numpy as np
from roifile import ROI_TYPE
from scipy.spatial import KDTree

from tj_skeleton.geometry.arrays import Array
from tj_skeleton.output.roi_format import NamedRoi, encode_rois
from tj_skeleton.tracking.frames import Frame
from tj_skeleton.tracking.tracks import Tracks

_OPACITY = 80  # of 255, so that the stain remains visible
_HUE_COUNT = 180  # OpenCV's range for 8-bit images
_SATURATIONS = np.array([255, 140])


class TrackPalette:
    """The track and colour of each cell of a movie.

    A colour depends on where and when its track starts. Unlike a `track_id`, that is not changed by
    a correction to another track.
    """

    def __init__(self, tracks: Tracks) -> None:
        cells = tracks.cell_tracks[["frame", "x_px", "y_px", "track_id"]].dropna().astype(float)
        starts = cells.groupby("track_id").transform("first").to_numpy().round().astype(np.int64)
        keys = starts @ (83_492_791, 19_349_663, 73_856_093) % 65_521  # a spatial hash
        levels, hues = np.divmod(keys, _HUE_COUNT)
        hsv = np.column_stack([hues, _SATURATIONS[levels % 2], np.full(len(keys), 255)])
        self._colours: Array = hsv.astype(np.uint8)
        self._points, self._track_ids = (
            cells[["x_px", "y_px"]].to_numpy(),
            cells["track_id"].to_numpy(int),
        )
        self._rows_by_frame: dict[Any, Any] = cells.groupby("frame").indices

    def encode_cells(self, frame: Frame, number: int) -> list[NamedRoi]:
        """Return a ROI `track-ID` for each cell of `frame`, which is time point `number`, from 1.

        Cells are matched by centroid, so `frame` may have a correction that the tracks still lack.
        """
        rows = self._rows_by_frame.get(number)
        if rows is None or not frame.borders or not len(frame.cells["id"]):
            return []
        centroids = np.column_stack([frame.cells["x_px"], frame.cells["y_px"]])
        rows = rows[KDTree(self._points[rows]).query(centroids)[1]]
        outlines = frame.borders.graph.outlines.open_rings()
        return encode_rois(
            "track",
            ROI_TYPE.POLYGON,
            outlines.with_points(outlines.points + 0.5),
            cv2.cvtColor(self._colours[rows, None], cv2.COLOR_HSV2RGB)[:, 0],
            numbers=self._track_ids[rows].tolist(),
            opacity=_OPACITY,
        )


def get_frame_position(channel_count: int, slice_count: int, number: int) -> tuple[int, int, int]:
    """Return the (channel, slice, frame) that limits a ROI to time point `number` of a window."""
    # In a stack with only a time axis, ImageJ ignores a position with 0, which means "all".
    other = int(channel_count == slice_count == 1)
    return other, other, number
