"""Nikon ND2."""

from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import nd2

from tj_skeleton.geometry.arrays import Image
from tj_skeleton.io.image_source import convert_pixel_size
from tj_skeleton.io.series import AxisIndex, Series, SeriesOpeners, extract_plane


def list_series(path: Path, exit_stack: ExitStack) -> SeriesOpeners:
    file = exit_stack.enter_context(nd2.ND2File(path))
    sizes = dict(file.sizes)
    frame_axes = [axis for axis in sizes if axis in "CYXS"]
    loop_axes = [axis for axis in sizes if axis not in frame_axes]

    def get_frame_index(index: AxisIndex) -> int:
        frame_index = 0
        for axis in loop_axes:
            frame_index = frame_index * sizes[axis] + index[axis]
        return frame_index

    def read_plane(index: AxisIndex) -> Image:
        frame = file.read_frame(get_frame_index(index)).reshape(
            [sizes[axis] for axis in frame_axes]
        )
        if sizes.get("S") == 3 and not file.is_legacy:  # stored as blue, green, red
            frame = frame[..., ::-1]
        return extract_plane(
            frame, frame_axes, index
        ).copy()  # the frame is a view of the open file

    @cache
    def read_timestamps_s() -> dict[int, float]:
        """Return the times by frame index. Other events, such as a stimulation, have no index."""
        # `events` also parses optional metadata, whose faults must not make the pixels unreadable.
        with suppress(Exception):
            rows = [] if file.is_legacy else file.events()
            return {
                row["Index"]: row["Time [s]"] for row in rows if {"Index", "Time [s]"} <= row.keys()
            }
        return {}

    channels = file.metadata.channels or []
    voxel = file.voxel_size()  # 1 if the file has no calibration
    is_calibrated = bool(channels) and all(channels[0].volume.axesCalibrated[:2])
    series = Series(
        sizes=sizes,
        read_plane=read_plane,
        channel_names=[channel.channel.name for channel in channels],
        pixel_size_um=convert_pixel_size(voxel.y, voxel.x, "um") if is_calibrated else None,
        get_timestamp_s=lambda index: read_timestamps_s()[get_frame_index(index)],
        is_z_measured=True,
        # nd2 returns zeros for the frames that an aborted acquisition did not record.
        is_recorded=lambda index: get_frame_index(index) < file.attributes.sequenceCount,
    )
    return {"": lambda: series}
