"""A frame that a macro has saved in the runtime directory, as the source that its file would give.

A snapshot outlives its window and the server. See `tjWriteSnapshot` in `image_steps.ijm`.
"""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import tifffile

from tj_skeleton.errors import InputError
from tj_skeleton.fiji.server.protocol import REQUEST_FILE, MissingInput, Request
from tj_skeleton.fiji.track_overlay import get_frame_position
from tj_skeleton.fiji.window_source import identify_window
from tj_skeleton.geometry.arrays import Image
from tj_skeleton.io.image_files import open_image_sources
from tj_skeleton.io.image_source import ImageSource, convert_pixel_size, convert_to_seconds
from tj_skeleton.io.source_metadata import SourceMetadata, hash_files_cached
from tj_skeleton.preprocessing.projection import project_planes
from tj_skeleton.settings import Settings

_MAX_COMPARED_PX = 300_000_000  # compared planes are cached until the analysis has read them


@dataclass(frozen=True)
class Snapshot:
    directory: Path
    values: Mapping[str, str]  # the fields of `tjDescribeImage`, and the kind of content

    @staticmethod
    def from_directory(directory: Path) -> "Snapshot":
        if not (directory / REQUEST_FILE).exists():
            raise MissingInput("image")
        return Snapshot(directory, Request.from_directory(directory).values)

    @property
    def position(self) -> tuple[int, int, int] | None:
        """The (channel, slice, frame) that limits a ROI to this frame, or None for a single frame."""
        if self.values["frames"] == "1":
            return None
        return get_frame_position(*(int(self.values[k]) for k in ("channels", "slices", "frame")))

    @contextmanager
    def open_source(self, axes: str | None) -> Iterator[ImageSource]:
        """Yield the frame, with the window's calibration and channel numbers."""
        values = self.values
        with self._open_file() if values["content"] == "file" else self._open_copy(axes) as source:
            height, width = (  # see `tjFormatDouble`
                sum(map(float, values[key].split())) for key in ("pixel_height", "pixel_width")
            )
            pixel_size = convert_pixel_size(height, width, values["unit"])
            label = f"t{values['frame']}" if int(values["frames"]) > 1 else ""
            source = replace(source, pixel_size_um=pixel_size, is_z_assumed=False, label=label)
            if label:
                interval = sum(map(float, values["frame_interval"].split()))
                interval_s = convert_to_seconds(interval, values["time_unit"]) or None
                time_s = interval_s and interval_s * (int(values["frame"]) - 1)
                source = replace(source, time_s=time_s, time_point_count=int(values["frames"]))
            if len(source.channel_names) < (channel_count := int(values["channels"])):
                source = replace(_select_channel(source, 0), channel_names=("",) * channel_count)
            read_plane = source.read_plane

            def project_slices(channel: int, slices: range, method: str) -> Image:
                """Return ImageJ's projection, unless the saved settings have other slices."""
                if values["projected_slices"] == f"{slices.start + 1}-{slices.stop}":
                    return tifffile.imread(self.directory / "projection.tif")
                return project_planes((read_plane(channel, z) for z in slices), method)

            is_projected = "projected_slices" in values
            yield replace(source, project_in_imagej=project_slices) if is_projected else source

    def identify_source(self, source: ImageSource, channel: str | None) -> SourceMetadata:
        """Identify `source` by the traced `channel`, since the others may not have been saved."""
        if channel and channel.isdecimal() and 1 <= int(channel) <= len(source.channel_names):
            source = _select_channel(source, int(channel) - 1)
        title, directory, file = (self.values[key] for key in ("title", "directory", "file"))
        return identify_window(
            source, title, directory, file, is_modified=self.values["changed"] == "1"
        )

    def require_channels(self, settings: Settings) -> None:
        """The macro cannot know whether the saved settings measure other channels."""
        uses_other_channels = settings.measure_channel or settings.nuclei_channel
        if uses_other_channels and self.values["content"] == "channel":
            raise MissingInput("channels")

    @contextmanager
    def _open_copy(self, axes: str | None) -> Iterator[ImageSource]:
        with open_image_sources(self.directory / "stack.tif", axes) as sources:
            if len(sources) not in (1, int(self.values["frames"])):
                raise InputError(
                    f"The axes {axes} split this window into {len(sources)} fields. Clear Axes, "
                    "and choose Image > Hyperstacks > Stack to Hyperstack."
                )
            yield sources[int(self.values["frame"]) - 1 if len(sources) > 1 else 0]

    @contextmanager
    def _open_file(self) -> Iterator[ImageSource]:
        """Yield the window's file, provided that it has the window's pixels."""
        path = Path(self.values["directory"], self.values["file"])
        with ExitStack() as stack:
            try:
                source, *others = stack.enter_context(open_image_sources(path))
                source = replace(source, read_plane=cache(source.read_plane))
                with ThreadPoolExecutor(1) as executor:
                    executor.submit(hash_files_cached, path)  # for `identify_source`
                    is_equal = not (others or source.warnings) and self._has_same_pixels(source)
            except InputError:
                is_equal = False
            if not is_equal:
                raise MissingInput("image")
            yield source

    def _has_same_pixels(self, source: ImageSource) -> bool:
        values, channel_count = self.values, len(source.channel_names)
        (height, width), slice_count = source.shape, source.slice_count
        sizes = [int(values[key]) for key in ("height", "width", "slices", "channels")]
        if sizes != [height, width, slice_count, channel_count]:
            return False
        if height * width * slice_count * channel_count > _MAX_COMPARED_PX:
            return False
        plane = source.read_plane(*(int(number) - 1 for number in values["plane"].split()))
        weights = np.arange(1, 401)  # as in `tjSamplePixels`
        y, x = height * (weights * 0.5698403 % 1), width * (weights * 0.7548777 % 1)
        if weights @ plane[y.astype(int), x.astype(int)] != int(values["sample"]):
            return False
        planes = (source.read_plane(c, z) for c, z in np.ndindex(channel_count, slice_count))
        mean = np.mean([cv2.mean(plane.astype(np.uint16, copy=False))[0] for plane in planes])
        return bool(abs(mean - float(values["mean"])) < 2e-9)


def _select_channel(source: ImageSource, channel: int) -> ImageSource:
    """Return `source` with the planes of `channel` in every channel."""
    return replace(source, read_plane=lambda _, z: source.read_plane(channel, z))
