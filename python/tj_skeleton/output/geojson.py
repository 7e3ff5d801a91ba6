"""A saved result as GeoJSON, with the object types and measurements that QuPath imports.

Coordinates are (x, y) in input pixels. As in QuPath, (0, 0) is the top left corner of the image.
"""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
import shapely

from tj_skeleton.geometry.arrays import Array
from tj_skeleton.measures.columns import ROI_KINDS
from tj_skeleton.output.palette import COLOURS
from tj_skeleton.output.panels import SavedResult

_OBJECT_TYPES = {
    "lesions": "annotation",
    "cells": "cell",
    "nuclei": "detection",
    "breaks": "detection",
}
_DECIMAL_COUNT = 2  # QuPath rounds coordinates to 0.01 px
_CHUNK_ROW_COUNT = 5000  # table rows in memory
_BAND_HEIGHT_PX = 256  # the cells that are centred in one band are outlined together
_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def write_geojson(saved: SavedResult, path: Path) -> None:
    """Write a FeatureCollection with one feature for each row of the tables in `_OBJECT_TYPES`."""
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for index, feature in enumerate(_generate_features(saved)):
            file.write(",\n" if index else "\n")
            file.write(json.dumps(feature, separators=(",", ":")))
        file.write("\n]}\n")


def _generate_features(saved: SavedResult) -> Iterator[dict[str, Any]]:
    time_point = saved.metadata["summary"]["time_point"]
    plane = {"plane": {"c": -1, "z": 0, "t": int(time_point) - 1}} if time_point else {}
    for table, object_type in _OBJECT_TYPES.items():
        if f"{table}.csv" not in saved.metadata["files"]:
            continue
        kind = ROI_KINDS[table]
        for rows in saved.iterate_table_chunks(table, _CHUNK_ROW_COUNT):
            geometries = shapely.to_geojson(_build_geometries(saved, kind, rows))
            for row, geometry in zip(rows.to_dict("records"), geometries, strict=True):
                zone = row.pop("zone", "")
                properties = {
                    "objectType": object_type,
                    "name": f"{kind}-{row['id']:.0f}",
                    "classification": {"name": kind.capitalize(), "color": COLOURS[kind]},
                    "measurements": {name: v for name, v in row.items() if math.isfinite(v)},
                }
                yield {
                    "type": "Feature",
                    "geometry": json.loads(geometry) | plane,
                    "properties": properties | ({"metadata": {"zone": zone}} if zone else {}),
                }


def _build_geometries(saved: SavedResult, kind: str, rows: pd.DataFrame) -> Array:
    """Return a valid geometry for each row: its position, if the result stores no outline of it.

    One invalid polygon would make QuPath reject the whole file.
    """
    geometries: Array = np.asarray(shapely.points(rows[["x_px", "y_px"]].to_numpy() + 0.5))
    shapes = {}
    if saved.has_roi_kind(kind):
        points = saved.get_roi_points(kind, rows["id"].to_numpy(int))
        shapes = {index: xy / saved.pixel_size for index, xy in enumerate(points)}
    elif kind == "cell":
        shapes = dict(_trace_cell_outlines(saved, rows))
    make_geometry = shapely.LineString if kind == "break" else shapely.Polygon
    outlines = np.array(
        [make_geometry(np.round(xy + 0.5, _DECIMAL_COUNT)) for xy in shapes.values()], object
    )
    is_invalid = ~shapely.is_valid(outlines)
    repaired = shapely.make_valid(outlines[is_invalid], method="structure", keep_collapsed=False)
    outlines[is_invalid] = shapely.set_precision(repaired, 10**-_DECIMAL_COUNT)
    is_kept = ~shapely.is_empty(outlines)
    geometries[np.array([*shapes], int)[is_kept]] = shapely.orient_polygons(outlines[is_kept])
    return geometries


def _trace_cell_outlines(saved: SavedResult, rows: pd.DataFrame) -> Iterator[tuple[int, Array]]:
    """Yield each cell's index in `rows`, and the (x, y) skeleton pixels around it in `cells.tif`."""
    centres = rows[["y_px", "x_px"]].to_numpy()
    # No point of an outline is farther from its centroid than half of its perimeter.
    radii = rows[["perimeter_px"]].to_numpy() / 2 * saved.pixel_size[0] / saved.pixel_size[::-1] + 3
    starts, stops = (centres - radii).clip(0).astype(int), (centres + radii).astype(int)
    ids, band_indices = rows["id"].to_numpy(int), centres[:, 0] // _BAND_HEIGHT_PX
    for band_index in np.unique(band_indices):
        indices = np.flatnonzero(band_indices == band_index)
        band_top = starts[indices, 0].min()
        labels = saved.read_label_rows(slice(band_top, stops[indices, 0].max()))
        for index in indices.tolist():
            (top, left), (bottom, right) = starts[index], stops[index]
            mask = labels[top - band_top : bottom - band_top, left:right] == ids[index]
            contours, _ = cv2.findContours(
                cv2.dilate(mask.view(np.uint8), _CROSS), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
            )
            if contours:
                yield index, max(contours, key=cv2.contourArea)[:, 0] + np.array([left, top])
