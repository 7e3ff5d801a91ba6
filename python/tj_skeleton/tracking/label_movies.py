"""The frames of a label movie from another tool, which has no intensities."""

import pickle
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tj_skeleton.errors import InputError, prefix_errors
from tj_skeleton.geometry.arrays import LabelImage, find_unique
from tj_skeleton.geometry.graph import CELL_FREE_LABEL
from tj_skeleton.geometry.labels import remap_labels, sum_by_label
from tj_skeleton.io.image_source import MAX_PLANE_PX, ImageSource, PixelSize
from tj_skeleton.io.mask_files import iterate_mask_frames
from tj_skeleton.io.segmentation_masks import NOT_A_MASK_MESSAGE, parse_mask
from tj_skeleton.measures.columns import convert_units, get_columns
from tj_skeleton.measures.morphometry import measure_cell_shapes
from tj_skeleton.measures.tables import Table, make_position_table
from tj_skeleton.settings import Settings
from tj_skeleton.tracing.graph_extraction import extract_boundary_graph
from tj_skeleton.tracing.label_masks import prepare_segmentation
from tj_skeleton.tracking.cell_maps import CellMap
from tj_skeleton.tracking.frames import Frame, LazySequence
from tj_skeleton.tracking.movie_tracker import format_frames

_SHAPE_STEMS = (
    "area", "perimeter", "elongation", "solidity", "shape_index", "neighbours", "orientation_deg"
)  # fmt: skip
_SMOOTHING_PASSES = 8  # removes the pixel steps from an outline
_MIN_NEIGHBOUR_COUNT = 2  # the mean over a frame's whole cells; a monolayer has about 6


def read_label_movie(
    path: Path, settings: Settings, spool_directory: Path
) -> tuple[Sequence[Frame], list[str]]:
    """Return the frames of the file or directory `path`, and any warnings.

    The frames are read on demand from the private `spool_directory`. Of `settings`, only the axes
    and the pixel size are used. Raises `InputError` unless there are two frames with cells.
    """
    shapes, diameters, warnings = [], [], defaultdict[str, list[int]](list)
    for index, (name, source) in enumerate(iterate_mask_frames(path, settings.axes)):
        shapes.append(source.shape)
        with prefix_errors(name):
            if source.shape != shapes[0]:
                raise InputError(
                    f"The mask is {source.shape[1]} x {source.shape[0]} px; expected the first "
                    f"frame's size, {shapes[0][1]} x {shapes[0][0]} px. Give the masks of one movie."
                )
            frame, warning = _read_frame(source, float(settings.pixel_size_um or 0))
        warnings[warning].append(index)
        diameters += [frame.diameter_px] if frame.diameter_px else []
        (spool_directory / str(index)).write_bytes(zlib.compress(pickle.dumps(frame), 1))
    if len(diameters) < 2:
        raise InputError(
            f"{path.name} has cells in {len(diameters)} of its {len(shapes)} frames, and tracking "
            "needs two. Give a TYX label image, or a directory with a mask for each frame."
        )

    def load_frame(index: int) -> Frame:
        frame: Frame = pickle.loads(zlib.decompress((spool_directory / str(index)).read_bytes()))
        return replace(frame, diameter_px=diameter_px)

    diameter_px = float(np.median(diameters))
    texts = [text.format(format_frames(indices)) for text, indices in warnings.items() if text]
    return LazySequence(len(shapes), load_frame), texts


def _read_frame(source: ImageSource, pixel_width_um: float) -> tuple[Frame, str]:
    """Return the frame, and a warning with a placeholder for frame numbers, or ""."""
    if source.shape[0] * source.shape[1] > MAX_PLANE_PX:
        raise InputError(f"The frame has over {MAX_PLANE_PX // 10**6} megapixels. Crop the movie.")
    pixel_size_um = source.pixel_size_um
    aspect_ratio = pixel_size_um[0] / pixel_size_um[1] if pixel_size_um else 1
    if pixel_width_um:
        pixel_size_um = pixel_width_um * aspect_ratio, pixel_width_um
    frame = replace(
        Frame.from_shape(source.shape), time_s=source.time_s, pixel_size_um=pixel_size_um
    )
    planes = [source.read_plane(channel, 0) for channel in range(len(source.channel_names))]
    if all(plane.min() == plane.max() for plane in planes):
        return frame, "Frames {} have no cells, so the tracks skip them."
    if (mask := parse_mask(planes)) is None:
        raise InputError(f"{NOT_A_MASK_MESSAGE} To trace and track images, use `analyze`.")
    segmentation = prepare_segmentation(mask, source.shape)
    is_present = sum_by_label(segmentation.cells) > 0
    is_present[0] = False
    labels = remap_labels(segmentation.cells, is_present.cumsum() * is_present)
    cells = _measure_cells(labels, aspect_ratio)
    cells["mask_label"] = np.full(len(cells["id"]), np.nan)
    is_source = ~segmentation.gaps & (mask.cells == segmentation.cells) & (mask.cells > 0)
    if mask.labels.any():
        cells["mask_label"][labels[is_source] - 1] = mask.labels[is_source]
    neighbour_counts, warning = cells["neighbours"][np.isfinite(cells["neighbours"])], ""
    if len(neighbour_counts) and neighbour_counts.mean() < _MIN_NEIGHBOUR_COUNT:
        warning = (
            "Most labels in frames {} touch no others. Check their tracks: the linker expects "
            "whole cells in a monolayer, and not nuclei or single cells."
        )
    elif not np.isin(find_unique(mask.labels[mask.cells > 0]), [0, *cells["mask_label"]]).all():
        warning = "Frames {} have labels that were left out: they are specks, or lie inside a cell."
    columns = _format_cells(cells, pixel_size_um)
    return replace(
        frame, labels=labels, cells=columns, diameter_px=segmentation.diameter_px
    ), warning


def _measure_cells(labels: LabelImage, aspect_ratio: float) -> Table:
    """Return the cell table. A cell that the image boundary cuts has only a position."""
    cells = make_position_table(CellMap(labels, int(labels.max()) + 1, 0).centroids[1:])
    graph = extract_boundary_graph(labels + np.int32(CELL_FREE_LABEL))
    graph = replace(graph, paths=graph.paths.smooth_points(_SMOOTHING_PASSES))
    graph = graph.rescale_to((round(len(labels) * aspect_ratio), labels.shape[1]))
    measures = measure_cell_shapes(graph)
    rows = np.flatnonzero(graph.is_cell) - CELL_FREE_LABEL - 1
    for stem in _SHAPE_STEMS:
        cells[stem] = np.full(len(cells["id"]), np.nan)
        cells[stem][rows] = measures[stem]
    return cells


def _format_cells(cells: Table, pixel_size_um: PixelSize | None) -> Table:
    """Return `cells` with the public column names and units."""
    height_um, width_um = pixel_size_um or (np.nan, np.nan)
    values = convert_units("cells", defaultdict(float, cells), width_um)
    values["y_um"] = cells["y"] * height_um
    names = (column.names for column in get_columns("cells", cells) if column.stem in cells)
    return {name: values[name] for each in names for name in each}
