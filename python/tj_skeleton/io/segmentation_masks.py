"""Segmentation masks from other tools: label images (Cellpose) or border lines (Tissue Analyzer)."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import cv2
import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Array, Image, LabelImage, Mask, Shape, make_disk
from tj_skeleton.geometry.labels import find_components, remap_labels, sum_by_label
from tj_skeleton.io.axes import create_array_sources
from tj_skeleton.io.image_source import ImageSource
from tj_skeleton.io.mask_files import open_mask_sources, select_mask_frame

# Minimum fraction of foreground pixels that equal the pixel above; 0.9 for cells of 12 px.
_MIN_UNIFORM_FRACTION = 0.6
_MAX_LINE_WIDTH_PX = 7
# Of all adjacent pixel pairs that differ: a value in more of them separates cells, and is not one.
_MIN_BACKGROUND_CONTACT = 0.8
NOT_A_MASK_MESSAGE = (
    "The image contains no mask of cells or borders. Give one such as Cellpose's _cp_masks.png or "
    "Tissue Analyzer's handCorrection.tif."
)


@dataclass(frozen=True, eq=False)
class SegmentationMask:
    MIN_CELL_AREA_PX: ClassVar[int] = 4

    lines: Mask | None  # the borders of a line mask, for which `cells` and `labels` are all 0
    cells: LabelImage  # one label per connected component
    labels: LabelImage  # the file's original values; all 0 for a colour or binary mask


def validate_mask_shape(mask_shape: Shape, image_shape: Shape) -> None:
    """Raise `InputError` unless `mask_shape` equals `image_shape`."""
    if mask_shape != image_shape:
        raise InputError(
            f"The label mask is {mask_shape[1]} x {mask_shape[0]} px; expected the image size, "
            f"{image_shape[1]} x {image_shape[0]} px. "
            "Save the labels at the image's size."
        )


def load_mask(source: Path | Array, image: ImageSource) -> SegmentationMask:
    """Parse a mask file, or an (H, W) or (T, H, W) array. Raise `InputError` unless it fits `image`."""
    if isinstance(source, Path):
        mask = read_mask_file(source, image.shape, image)
    elif source.ndim not in (2, 3) or source.dtype.kind not in "buif":
        raise InputError(
            f"The mask is {source.dtype} of shape {source.shape}. "
            "Give a numeric (Y, X) array, or (T, Y, X) for a time series."
        )
    else:
        validate_mask_shape(source.shape[-2:], image.shape)
        frames = create_array_sources(source, "ZYX"[-source.ndim :])
        mask = parse_mask([select_mask_frame(frames, image).read_plane(0, 0)])
    if mask is None:
        raise InputError(NOT_A_MASK_MESSAGE)
    return mask


def read_mask_file(
    path: Path, shape: Shape, image: ImageSource | None = None
) -> SegmentationMask | None:
    """Parse the plane that `open_mask_source` selects. Return None if it is not a mask."""
    with open_mask_source(path, shape, image) as source:
        return parse_mask(
            [source.read_plane(channel, 0) for channel in range(len(source.channel_names))]
        )


@contextmanager
def open_mask_source(path: Path, shape: Shape, image: ImageSource | None) -> Iterator[ImageSource]:
    """Open the plane of the file `path` for the field `image`. It must have `shape`."""
    with open_mask_sources(path) as sources:
        source = select_mask_frame(sources, image)
        validate_mask_shape(source.shape, shape)
        yield source


def parse_mask(planes: list[Image]) -> SegmentationMask | None:
    """Parse one (H, W) grey plane or three colour planes. Return None if they are not a mask."""
    is_grey = all(np.array_equal(plane, planes[0]) for plane in planes[1:])
    values = _index_values(planes[:1] if is_grey else planes)
    foreground, zeros = values > 0, np.zeros(values.shape, np.int32)
    if values.max() == 1:
        for lines in (foreground, ~foreground):
            wide_regions = cv2.morphologyEx(
                lines.view(np.uint8), cv2.MORPH_OPEN, make_disk(_MAX_LINE_WIDTH_PX // 2)
            )
            if wide_regions.sum() < 0.2 * lines.sum() and lines.mean() < 0.5:
                return SegmentationMask(_remove_boundary_lines(lines), zeros, zeros)
    if (
        not foreground[1:].any()
        or (values[1:] == values[:-1])[foreground[1:]].mean() < _MIN_UNIFORM_FRACTION
    ):
        return None
    return SegmentationMask(
        None, label_components(values), planes[0] if is_grey and values.max() > 1 else zeros
    )


def _index_values(planes: list[Image]) -> LabelImage:
    """Return an index per distinct grey value or colour; 0 for background and white RGB lines."""
    packed: Array = np.sum([plane * np.float64(2 ** (16 * n)) for n, plane in enumerate(planes)], 0)
    levels = np.unique(packed)
    values: Array = np.searchsorted(levels, packed) + (len(levels) > 2 and levels[0] > 0)
    if len(levels) > 2 and len(planes) > 1:
        values[np.min(planes, axis=0) == 255] = 0
    if len(levels) > 4:  # the background of an inverted mask is not its lowest value
        is_boundary = values[:, 1:] != values[:, :-1]
        contacts = np.bincount(np.append(values[:, 1:][is_boundary], values[:, :-1][is_boundary]))
        if contacts.max(initial=0) > _MIN_BACKGROUND_CONTACT * is_boundary.sum():
            values[values == contacts.argmax()] = 0
    return values


def _remove_boundary_lines(lines: Mask) -> Mask:
    """Replace Tissue Analyzer's line along the image boundary by the adjacent row or column."""
    result = lines.astype(np.uint8)
    for rows in (result, result[::-1], result.T, result.T[::-1]):
        thickness = int(np.argmin(rows.mean(axis=1) > 0.9))
        rows[:thickness] = rows[thickness]
    return result.view(bool)


def label_components(values: LabelImage) -> LabelImage:
    """Label each connected component of equal value, because 8-bit masks reuse values."""
    is_run_start = np.ones(values.shape, bool)
    is_run_start[:, 1:] = values[:, 1:] != values[:, :-1]
    runs = np.cumsum(is_run_start).reshape(values.shape) * (values > 0)
    is_connected = (values[1:] == values[:-1]) & (is_run_start[1:] | is_run_start[:-1])
    pairs = np.column_stack([runs[1:][is_connected], runs[:-1][is_connected]])
    components = remap_labels(runs, find_components(int(runs.max()) + 1, pairs))
    areas = sum_by_label(components)
    return remap_labels(
        components, np.arange(len(areas)) * (areas >= SegmentationMask.MIN_CELL_AREA_PX)
    )
