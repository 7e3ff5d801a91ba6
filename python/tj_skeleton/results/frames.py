"""`frame.npy.zst`: what tracking needs of a result that is a frame of a movie."""

import io
import json
from dataclasses import fields
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Image
from tj_skeleton.geometry.graph import Graph
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.grading.grades import Grades
from tj_skeleton.output.tiff import get_channel_filename
from tj_skeleton.tracing.edits import Edit, Edits
from tj_skeleton.tracking.frames import Frame, FrameBorders

FRAME_FILE = "frame.npy.zst"  # Zstandard is ten times as fast as NumPy's compression
_MAX_HEADER_BYTES = 2**16  # NumPy's default is too small for the columns of many channels
_GRAPH_ARRAYS = [field.name for field in fields(Graph) if field.name not in ("shape", "paths")]
_GRADE_ARRAYS = ("broken", "ungraded", "unstained")


def write_frame(directory: Path, frame: Frame) -> None:
    """Store `frame` in its result's `directory`, whose TIFF files already hold its images."""
    borders = frame.borders
    assert borders, "only the frame of a result is stored"
    header = {
        "time_s": frame.time_s,
        "pixel_size_um": frame.pixel_size_um,
        "diameter_px": frame.diameter_px,
        "width_px": borders.width_px,
        "break_threshold": borders.break_threshold,
        "channel": borders.channel,
        "measured_channels": borders.measured_channels,
        "edits": borders.edits.to_json()["edits"] if borders.edits else [],
    }
    arrays = {
        "header": np.array(json.dumps(header, default=np.generic.item).encode()),
        "labels": frame.labels.astype(np.min_scalar_type(len(frame.cells["id"]))),
        "points": borders.graph.paths.points,
        "counts": borders.graph.paths.counts,
        **{name: getattr(borders.graph, name) for name in _GRAPH_ARRAYS},
        **{name: getattr(borders.grades, name) for name in _GRADE_ARRAYS},
        **{f"cells/{column}": values for column, values in frame.cells.items()},
        **{f"edges/{column}": values for column, values in borders.edges.items()},
    }
    # One structured scalar loads several times as fast as an .npz file with a member per array.
    dtype = [(name, array.dtype, array.shape) for name, array in arrays.items()]
    buffer = io.BytesIO()
    np.save(buffer, np.array(tuple(arrays.values()), dtype))
    (directory / FRAME_FILE).write_bytes(imagecodecs.zstd_encode(buffer.getvalue(), level=1))


def read_frame(directory: Path) -> Frame:
    """Return the frame of the result in `directory`. Its images are read on first use."""
    try:
        content = imagecodecs.zstd_decode((directory / FRAME_FILE).read_bytes())
        record = np.load(io.BytesIO(content), max_header_size=_MAX_HEADER_BYTES)
    except (OSError, ValueError, EOFError, imagecodecs.ZstdError) as error:
        raise _make_read_error(directory / FRAME_FILE) from error
    arrays = {name: record[name].copy() for name in record.dtype.names}
    header, labels = json.loads(arrays["header"].item()), arrays["labels"].astype(np.int32)
    cells, edges = (
        {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
        for prefix in ("cells/", "edges/")
    )

    @cache
    def read_image(channel: int) -> Image:
        is_traced = channel == header["channel"]
        path = directory / ("overlay.tif" if is_traced else get_channel_filename(channel))
        try:
            # tifffile would take longer to parse the overlay than to read the pixels.
            return imagecodecs.tiff_decode(path.read_bytes()).reshape(labels.shape)
        except (OSError, ValueError, IndexError, imagecodecs.TiffError) as error:
            raise _make_read_error(path) from error

    return Frame(
        labels=labels,
        cells=cells,
        time_s=header["time_s"],
        pixel_size_um=header["pixel_size_um"] and tuple(header["pixel_size_um"]),
        diameter_px=header["diameter_px"],
        borders=FrameBorders(
            graph=Graph(
                shape=labels.shape,
                paths=Paths(arrays["points"], arrays["counts"]),
                **{name: arrays[name] for name in _GRAPH_ARRAYS},
            ),
            grades=Grades(**{name: arrays[name] for name in _GRADE_ARRAYS}),
            width_px=header["width_px"],
            break_threshold=header["break_threshold"],
            edges=edges,
            edits=Edits(labels.shape, tuple(map(Edit.from_json, header["edits"]))) or None,
            channel=header["channel"],
            measured_channels=tuple(header["measured_channels"]),
            read_image=read_image,
        ),
    )


def _make_read_error(path: Path) -> InputError:
    return InputError(f"Cannot read {path}. Delete that file, and analyse the movie again.")
