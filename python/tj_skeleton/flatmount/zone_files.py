"""Zones from an ImageJ ROI file, read without Java."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from tj_skeleton.errors import InputError, prefix_errors
from tj_skeleton.flatmount.zones import MAX_ZONE_COUNT, DrawnZone
from tj_skeleton.geometry.arrays import Array, Shape
from tj_skeleton.geometry.shapes import DrawnShape
from tj_skeleton.io.roi_sets import read_encoded_rois
from tj_skeleton.io.source_metadata import hash_files
from tj_skeleton.settings import Settings

_ZONE_FILE_ENDINGS = (".zip", ".roi", "_zones.zip", "_RoiSet.zip")
_AREA_ROI_TYPES = (
    ROI_TYPE.POLYGON,
    ROI_TYPE.RECT,
    ROI_TYPE.OVAL,
    ROI_TYPE.FREEHAND,
    ROI_TYPE.TRACED,
)
_QUARTER_CIRCLE_ANGLES = np.linspace(0, np.pi / 2, 90)


def find_zones_path(settings: Settings, name: str) -> Path | None:
    """Return the `--zones` file, or the file for the image `name` if that is a directory.

    Returns None without `--zones`, and raises `InputError` if there is no such file.
    """
    if not settings.zones:
        return None
    zones_path = Path(settings.zones)
    for path in (
        [zones_path / f"{name}{ending}" for ending in _ZONE_FILE_ENDINGS]
        if zones_path.is_dir()
        else [zones_path]
    ):
        if path.is_file():
            return path
    if zones_path.is_dir():
        raise InputError(f"{zones_path} has no zones for {name}. Save them there as {name}.zip.")
    raise InputError(f"There is no ROI set {zones_path}. Check --zones.")


def load_drawn_zones(
    settings: Settings, name: str, shape: Shape
) -> tuple[list[DrawnZone], str | None]:
    """Return the zones of the image `name`, and their file's SHA-256; ([], None) without `--zones`."""
    path = find_zones_path(settings, name)
    return (read_zones(path, shape), hash_files(path)) if path else ([], None)


def read_zones(path: Path, shape: Shape) -> list[DrawnZone]:
    """Read the zones of an image of `shape` from `path`. ROIs with the same name form one zone."""
    shapes_by_name = defaultdict(list)
    with prefix_errors(path.name):
        try:
            rois = [
                (Path(file).stem, ImagejRoi.frombytes(data))
                for file, data in read_encoded_rois(path)
            ]
            drawn = [_convert_roi(roi.name.strip() or file, roi) for file, roi in rois]
        except InputError:
            raise
        except Exception as error:  # the decoder can raise any exception on a corrupt file
            raise InputError(
                f"Cannot read ROIs from the file ({error}). Give --zones a RoiSet.zip or a .roi file."
            ) from error
        for part in drawn:
            if (part.points.max(axis=0) < 0).any() or (part.points.min(axis=0) > shape).any():
                raise InputError(
                    f"The ROI {part.name} lies outside the image. Draw the zones on this image."
                )
            shapes_by_name[part.name].append(part)
        if not 0 < len(shapes_by_name) <= MAX_ZONE_COUNT:
            raise InputError(
                f"The file contains {len(shapes_by_name):,} zones. Give from 1 to {MAX_ZONE_COUNT}."
            )
    return [DrawnZone(name, tuple(parts)) for name, parts in shapes_by_name.items()]


def _convert_roi(name: str, roi: ImagejRoi) -> DrawnShape:
    if roi.roitype not in _AREA_ROI_TYPES or roi.subtype in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE):
        raise InputError(f"The ROI {name} is not an area. Remove it from the zones.")
    if roi.options & ROI_OPTIONS.SPLINE_FIT:
        raise InputError(
            f"The ROI {name} is a spline. Use Edit > Selection > Interpolate on it, and save again."
        )
    is_box = roi.roitype in (ROI_TYPE.RECT, ROI_TYPE.OVAL) and not roi.composite
    rings = (
        [_compute_box_outline(roi)]
        if is_box
        else [np.array(r, float) for r in roi.coordinates(multi=True)]
    )
    drawn = DrawnShape.from_imagej(name, 0, rings)
    if len(drawn.points) < 3 or not np.isfinite(drawn.points).all():
        raise InputError(f"The ROI {name} encloses no area. Remove it from the zones.")
    return drawn


def _compute_box_outline(roi: ImagejRoi) -> Array:
    """Return the (N, 2) (x, y) outline of a rectangle, a rounded rectangle or an oval."""
    origin, size = (
        np.array([roi.left, roi.top]),
        np.array([roi.right - roi.left, roi.bottom - roi.top]),
    )
    if roi.subpixelrect:
        origin, size = np.array([roi.xd, roi.yd]), np.array([roi.widthd, roi.heightd])
    corner_radii = (
        size if roi.roitype == ROI_TYPE.OVAL else size.clip(max=roi.rounded_rect_arc_size)
    ) / 2
    corners = []
    for quadrant, signs in enumerate([(1, 1), (-1, 1), (-1, -1), (1, -1)]):
        angles = (
            _QUARTER_CIRCLE_ANGLES if corner_radii.any() else _QUARTER_CIRCLE_ANGLES[:1]
        ) + quadrant * np.pi / 2
        arc_centre = origin + size / 2 + np.array(signs) * (size / 2 - corner_radii)
        corners.append(
            arc_centre + corner_radii * np.column_stack([np.cos(angles), np.sin(angles)])
        )
    return np.vstack(corners)
