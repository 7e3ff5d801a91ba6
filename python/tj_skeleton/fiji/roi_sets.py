"""Reading ROI files with ImageJ's decoder, the only one that evaluates a spline-fitted line."""

from pathlib import Path
from typing import Any

import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.fiji.jvm import import_java_class
from tj_skeleton.geometry.arrays import Array
from tj_skeleton.geometry.shapes import ANNOTATION, DrawnShape
from tj_skeleton.io.roi_sets import read_encoded_rois
from tj_skeleton.output.roi_format import read_overlay


def read_rois(path: Path) -> list[DrawnShape]:
    """Return the ROIs of a RoiSet.zip, a .roi file, or a TIFF's overlay. The JVM must be running."""
    try:
        decoded = [
            (name, import_java_class("ij.io.RoiDecoder")(data, name).getRoi())
            for name, data in _read_encoded(path)
        ]
        shapes = [
            _convert_roi(roi, str(roi.getName() or name).removesuffix(".roi"))
            for name, roi in decoded
        ]
    except Exception as error:  # a damaged file can make either decoder raise anything
        raise InputError(
            f"Cannot read ROIs from it ({error}). Give a RoiSet.zip, a .roi, or a TIFF with an overlay."
        ) from error
    if not shapes:
        raise InputError("It contains no ROI. Save the set again from the ROI Manager.")
    return shapes


def _read_encoded(path: Path) -> list[tuple[str, bytes]]:
    if path.suffix.lower() in (".tif", ".tiff"):
        overlay = read_overlay(path, fall_back_to_selection=True)
        return [(f"overlay {number}", data) for number, data in enumerate(overlay, 1)]
    return read_encoded_rois(path)


def _convert_roi(roi: Any, name: str) -> DrawnShape:
    """Return float coordinates and not pixels, because ImageJ versions rasterise differently."""
    if str(roi.getClass().getSimpleName()) in ("TextRoi", "Arrow", "ImageRoi"):
        return DrawnShape.from_imagej(name, ANNOTATION, [_convert_polygon(roi.getFloatPolygon())])
    if isinstance(roi, import_java_class("ij.gui.Line")):  # a wide line's polygon is its outline
        return DrawnShape.from_imagej(
            name, roi.getType(), [np.array([[roi.x1d, roi.y1d], [roi.x2d, roi.y2d]])]
        )
    parts = roi.getRois() if isinstance(roi, import_java_class("ij.gui.ShapeRoi")) else [roi]
    return DrawnShape.from_imagej(
        name, roi.getType(), [_convert_polygon(part.getFloatPolygon()) for part in parts]
    )


def _convert_polygon(polygon: Any) -> Array:
    return np.column_stack([polygon.xpoints, polygon.ypoints])[: polygon.npoints].astype(float)
