"""The location of each cell and lesion on a flatmount, and the summary of each zone."""

from dataclasses import dataclass

import numpy as np

from tj_skeleton.flatmount.detection import FlatmountGeometry
from tj_skeleton.flatmount.zones import Ring
from tj_skeleton.measures.areas import AreaMaps
from tj_skeleton.measures.pooling import Ratio
from tj_skeleton.measures.summary import TotalsAccumulator, derive_summary
from tj_skeleton.measures.tables import Table, get_positions

_LOCATED_TABLES = ("cells", "lesions")


@dataclass(frozen=True)
class ZoneMeasures:
    name: str
    summary: dict[str, float]  # by column stem, in pixel units
    ratios: dict[str, Ratio]  # the terms of each pooled measure in `summary`


def add_location_columns(
    tables: dict[str, Table], flatmount: FlatmountGeometry
) -> dict[str, Table]:
    """Return `tables` with polar coordinates and zone names, if defined, for cells and lesions."""
    return tables | {
        name: table | _compute_location_columns(table, flatmount)
        for name, table in tables.items()
        if name in _LOCATED_TABLES
    }


def _compute_location_columns(table: Table, flatmount: FlatmountGeometry) -> Table:
    columns, points = {}, get_positions(table)
    if flatmount.centre is not None:
        columns["distance"], columns["angle_deg"] = flatmount.compute_polar_coordinates(points)
    if flatmount.zones:
        columns["zone"] = np.full(len(points), "", object)
        for zone in reversed(flatmount.zones):  # where zones overlap, the first takes precedence
            columns["zone"][zone.contains_points(points)] = zone.name
    return columns


def measure_zones(
    accumulator: TotalsAccumulator, area_maps: AreaMaps, lesions: Table
) -> list[ZoneMeasures]:
    """Summarise each zone, except for rings that contain no analysed area."""
    grid, measures = area_maps.loss.grid, []
    for zone, totals in zip(accumulator.flatmount.zones, accumulator.zone_totals, strict=True):
        areas = area_maps.sum_areas(zone.rasterize_mask(grid.shape, grid.image_shape))
        summary, ratios = derive_summary(totals | areas)
        summary["inner_radius"], summary["outer_radius"] = zone.radii_px
        summary["lesion_count"] = int(zone.contains_points(get_positions(lesions)).sum())
        if summary["analysed_area"] or summary["cell_count"] or not isinstance(zone, Ring):
            measures.append(ZoneMeasures(zone.name, summary, ratios))
    return measures


def make_zone_table(zones: list[ZoneMeasures]) -> Table:
    """Return a table with one row for each of `zones`, which must not be empty."""
    columns = {stem: np.array([zone.summary[stem] for zone in zones]) for stem in zones[0].summary}
    return columns | {"zone": np.array([zone.name for zone in zones], object)}
