"""A labelled directory: `X.tif` with any of `X.skeleton.png`, `X.junctions.csv` and `X.breaks.png`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tj_skeleton.errors import InputError, prefix_errors
from tj_skeleton.evaluation.skeletons import find_junctions
from tj_skeleton.geometry.arrays import Mask, Points, Shape, is_inside_image
from tj_skeleton.io.image_files import READERS_BY_SUFFIX, open_image_sources
from tj_skeleton.io.label_suffixes import (
    BREAKS_SUFFIX,
    JUNCTIONS_SUFFIX,
    LABEL_IMAGE_SUFFIXES,
    SKELETON_SUFFIX,
    VALID_SUFFIX,
)
from tj_skeleton.io.segmentation_masks import validate_mask_shape
from tj_skeleton.io.spreadsheets import read_spreadsheet

_MAX_OVERHANG_PX = 100  # an ROI that crosses the image boundary can have its centroid outside


@dataclass(frozen=True, eq=False)
class Labels:
    """The labels of one image. At least one of `skeleton`, `points` and `breaks` is not None."""

    skeleton: Mask | None
    points: Points | None  # labelled junctions
    valid: Mask  # where the labels are complete
    breaks: Mask | None = None  # None if breaks were not labelled

    @property
    def is_traced(self) -> bool:
        return self.skeleton is not None or self.points is not None

    @property
    def junctions(self) -> Points:
        """The labelled junctions, or else those of `skeleton`."""
        if self.points is not None:
            return self.points
        return np.empty((0, 2)) if self.skeleton is None else find_junctions(self.skeleton)


def find_labelled_images(directory: Path, *, include_breaks_only: bool = False) -> list[Path]:
    """Return the sorted paths of the images in and below `directory` that have borders or junctions.

    With `include_breaks_only`, images with only break labels are included. Raises `InputError` if
    there are no labels, or if labels have no image.
    """
    paths = sorted(
        path
        for path in directory.rglob("*")
        if not any(part.startswith(".") for part in path.relative_to(directory).parts)
    )
    images = [
        path
        for path in paths
        if path.suffix.lower() in READERS_BY_SUFFIX
        and not path.name.lower().endswith(LABEL_IMAGE_SUFFIXES)
    ]
    labelled_stems = {
        path.with_name(path.name[: -len(suffix)])
        for path in paths
        for suffix in (SKELETON_SUFFIX, JUNCTIONS_SUFFIX, *[BREAKS_SUFFIX] * include_breaks_only)
        if path.name.endswith(suffix)
    }
    if orphans := labelled_stems - {image.with_suffix("") for image in images}:
        raise InputError(
            f"There are labels for {min(orphans)} but no image. Put {min(orphans).name}.tif beside them."
        )
    if not labelled_stems:
        raise InputError(
            f"{directory} contains no labelled image. "
            f"Expected X.tif with X{SKELETON_SUFFIX} or X{JUNCTIONS_SUFFIX}, "
            "as `import-rois` and `pseudo-label` write them."
        )
    return [image for image in images if image.with_suffix("") in labelled_stems]


def read_labels(image_path: Path, shape: Shape) -> Labels:
    """Read the label files beside `image_path`, and check them against the image's (H, W) `shape`."""
    skeleton_path, valid_path, points_path, breaks_path = (
        image_path.with_name(image_path.stem + suffix)
        for suffix in (SKELETON_SUFFIX, VALID_SUFFIX, JUNCTIONS_SUFFIX, BREAKS_SUFFIX)
    )
    return Labels(
        _read_mask(skeleton_path, shape) if skeleton_path.exists() else None,
        _read_points(points_path, shape) if points_path.exists() else None,
        _read_mask(valid_path, shape) if valid_path.exists() else np.ones(shape, bool),
        _read_mask(breaks_path, shape) if breaks_path.exists() else None,
    )


def _read_mask(path: Path, shape: Shape) -> Mask:
    with prefix_errors(path.name), open_image_sources(path) as (source, *_):
        validate_mask_shape(source.shape, shape)
        mask: Mask = np.any(
            [source.read_plane(channel, 0) for channel in range(len(source.channel_names))], axis=0
        )
    if path.name.endswith((SKELETON_SUFFIX, BREAKS_SUFFIX)) and mask.mean() > 0.5:
        raise InputError(f"{path.name} is mostly white. Save the labels as white on black.")
    return mask


def _read_points(path: Path, shape: Shape) -> Points:
    table = read_spreadsheet(path, ("x_px", "y_px"))
    points = np.column_stack([table.parse_numbers("y_px"), table.parse_numbers("x_px")])
    padded_shape = (shape[0] + 2 * _MAX_OVERHANG_PX, shape[1] + 2 * _MAX_OVERHANG_PX)
    if not (is_inside := is_inside_image(points + _MAX_OVERHANG_PX, padded_shape)).all():
        y, x = points[~is_inside][0]
        raise InputError(
            f"{path.name} has a point outside the image, at x {x:g}, y {y:g}. Give 0-based pixels."
        )
    return points
