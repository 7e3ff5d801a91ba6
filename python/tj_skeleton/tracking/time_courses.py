"""Intensities over time: a border's kymograph, and the time course aligned on break onsets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Array, to_finite_float32
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.tracing.subpixel import sample_profiles
from tj_skeleton.tracking.frames import Frame

if TYPE_CHECKING:
    import pandas as pd

_LINE_OFFSETS = np.linspace(-0.5, 0.5, 5)  # across the border, in border widths


@dataclass(frozen=True, eq=False)
class Kymograph:
    """The intensity along one border in T frames, with the border's midpoint in the middle column."""

    images: dict[int, Array]  # by channel: (T, L) grey values, NaN where there is no border
    frames: Array  # (T,) consecutive, from 1
    times_s: Array  # (T,) NaN if unknown
    pixel_size_um: float | None  # the distance between columns, which is one pixel width


def compute_kymograph(
    frames: Sequence[Frame], edges: "pd.DataFrame", corrected_edges: "pd.DataFrame", track_id: int
) -> Kymograph:
    """Sample the border `track_id`, given the tables `edge_tracks` and `corrected_edges`."""
    rows = edges[edges["track_id"] == track_id].set_index("frame")
    if rows.empty:
        raise InputError(
            f"There is no border track {track_id}. Give a track_id of edge_tracks.csv."
        )
    vertices = corrected_edges[corrected_edges["track_id"] == track_id]
    numbers = np.arange(rows.index.min(), rows.index.max() + 1)
    half_length = int(rows["length_px"].max() / 2)
    offsets = np.arange(-half_length, half_length + 1)
    images: dict[int, Array] = {}
    times_s, direction, pixel_size_um = np.full(len(numbers), np.nan), np.array([1, 1]), None
    for row, number in enumerate(numbers.tolist()):
        frame = frames[number - 1]
        times_s[row] = np.nan if frame.time_s is None else frame.time_s
        if number not in rows.index or not frame.borders:
            continue
        borders, pixel_size_um = frame.borders, frame.pixel_size_um
        points = vertices.loc[vertices["frame"] == number, ["y_px", "x_px"]].to_numpy(float)
        if not len(points):
            points = borders.graph.paths.select_paths(
                np.array([rows["edge_id"][number] - 1])
            ).points
        if (points[-1] - points[0]) @ direction < 0:
            points = points[::-1]
        direction = points[-1] - points[0]
        aspect = np.array([pixel_size_um[0] / pixel_size_um[1] if pixel_size_um else 1, 1])
        path = Paths.from_lines([points * aspect])
        line = path.interpolate_points(0 * offsets, offsets + path.lengths[0] / 2) / aspect
        is_on_border = np.abs(offsets) <= path.lengths[0] / 2
        for channel in (borders.channel, *borders.measured_channels):
            image = to_finite_float32(borders.read_image(channel))
            profiles = sample_profiles(
                image, Paths.from_lines([line]), _LINE_OFFSETS * borders.width_px
            )
            if channel not in images:
                images[channel] = np.full((len(numbers), len(offsets)), np.nan, np.float32)
            images[channel][row, is_on_border] = profiles.mean(axis=1)[is_on_border]
    return Kymograph(images, numbers, times_s, pixel_size_um and pixel_size_um[1])


def average_on_onsets(break_tracks: "pd.DataFrame") -> "pd.DataFrame":
    """Return a row for each `frames_from_onset`, over the events whose onset was observed.

    It has `event_count`, the mean time, and the mean of the break's length and of each channel's
    relative intensity. Each of those measures has `_sem`, its standard error across events.
    """
    is_baseline = (break_tracks["frames_from_onset"] < 0) & (break_tracks["length_px"] == 0)
    rows = break_tracks[break_tracks["event_id"].isin(break_tracks["event_id"][is_baseline])]
    groups = rows.groupby("frames_from_onset")
    table = groups.agg(
        event_count=("event_id", "size"), time_from_onset_s=("time_from_onset_s", "mean")
    )
    for name in rows.filter(regex="^length_|_relative_intensity$").columns:
        table[name], table[f"{name}_sem"] = groups[name].mean(), groups[name].sem()
    return table.reset_index()
