"""The summary of an image or zone, in two steps so that blocks can be merged.

Each `sum_*_totals` function reduces table rows to additive totals. Once all rows have been added,
each `derive_*_measures` function computes the measures that are not additive.
"""

import numpy as np

from tj_skeleton.flatmount.detection import FlatmountGeometry
from tj_skeleton.geometry.arrays import divide_or_nan
from tj_skeleton.measures.areas import derive_area_measures
from tj_skeleton.measures.channels import derive_channel_measures, sum_channel_totals
from tj_skeleton.measures.morphometry import to_axial_degrees
from tj_skeleton.measures.nuclei import derive_nucleus_measures, sum_nucleus_totals
from tj_skeleton.measures.pooling import Ratio, Totals, add_totals, evaluate_totals
from tj_skeleton.measures.quality import sum_quality_totals
from tj_skeleton.measures.stain_pattern import derive_stain_measures, sum_stain_totals
from tj_skeleton.measures.tables import Table, get_positions, select_rows

_AVERAGED_CELL_COLUMNS = (
    "elongation",
    "solidity",
    "shape_index",
    "polygonality",
    "polygonality_score",
)


class TotalsAccumulator:
    """Running totals for the image and each zone. A row belongs to the zones that contain its x, y."""

    def __init__(self, flatmount: FlatmountGeometry) -> None:
        self.flatmount = flatmount
        self.image_totals: Totals = {}
        self.zone_totals: list[Totals] = [{} for _ in flatmount.zones]

    def add_tables(self, tables: dict[str, Table]) -> None:
        """Add the rows of `tables`, whose positions are in whole-image coordinates."""
        self.image_totals = add_totals(self.image_totals, _sum_totals(tables))
        if not self.zone_totals:
            return
        positions = {name: get_positions(table) for name, table in tables.items()}
        for index, zone in enumerate(self.flatmount.zones):
            zone_tables = {
                name: select_rows(table, zone.contains_points(positions[name]))
                for name, table in tables.items()
            }
            self.zone_totals[index] = add_totals(self.zone_totals[index], _sum_totals(zone_tables))


def _sum_totals(tables: dict[str, Table]) -> Totals:
    return (
        _sum_network_totals(tables)
        | sum_stain_totals(tables)
        | sum_quality_totals(tables)
        | sum_channel_totals(tables)
        | sum_nucleus_totals(tables)
    )


def derive_summary(totals: Totals) -> tuple[dict[str, float], dict[str, Ratio]]:
    """Return the value of each measure and the terms of each pooled measure, both by stem.

    `totals` combines those of a `TotalsAccumulator` and of `AreaMaps.sum_areas`.
    """
    sums = evaluate_totals(totals)
    totals = (
        totals
        | _derive_network_measures(sums)
        | derive_stain_measures(sums)
        | derive_area_measures(sums)
        | derive_channel_measures(sums)
        | derive_nucleus_measures(sums)
    )
    measures = {stem: value for stem, value in totals.items() if not stem.startswith("_")}
    ratios = {stem: value for stem, value in measures.items() if isinstance(value, Ratio)}
    return evaluate_totals(measures), ratios


def _sum_network_totals(tables: dict[str, Table]) -> Totals:
    cells, edges, junctions = tables["cells"], tables["edges"], tables["junctions"]
    graded_lengths = edges["length"] - edges["ungraded_length"]
    is_between_cells = ~edges["_borders_cell_free"]
    graded_length = np.round(graded_lengths[is_between_cells].sum(), 6)
    break_count, break_length = int(edges["break_count"].sum()), edges["break_length"].sum()
    weights, double_angles = cells["frame_weight"], 2 * np.radians(cells["orientation_deg"])
    is_complete = np.isfinite(edges["junction_a"] + edges["junction_b"] + edges["tortuosity"])
    chord_lengths = edges["length"] / edges["tortuosity"]
    return {
        "cell_count": len(weights),
        "junction_count": len(junctions["id"]),
        "edge_count": len(graded_lengths),
        "break_count": break_count,
        "break_fraction": Ratio.from_terms(break_length, graded_length),
        "suspect_cell_fraction": Ratio.from_mean(cells["concave"] | cells["oversized"], weights),
        "breaks": Ratio.from_terms(break_count, graded_length),
        "broken_edge_fraction": Ratio.from_mean(
            edges["break_count"] > 0, (graded_lengths > edges["ungraded_length"]) & is_between_cells
        ),
        "intact_cell_fraction": Ratio.from_mean(
            cells["break_count"] == 0, weights * (cells["ungraded_fraction"] == 0)
        ),
        "unstained_junction_count": int((junctions["stained"] == 0).sum()),
        "unstained_junction_fraction": Ratio.from_mean(1 - junctions["stained"]),
        "border_length": edges["length"].sum(),
        "graded_length": graded_length,
        "break_length": break_length,
        "degree_3_fraction": Ratio.from_mean(junctions["degree"] == 3),
        "degree_4_fraction": Ratio.from_mean(junctions["degree"] == 4),
        "degree_5_plus_fraction": Ratio.from_mean(junctions["degree"] >= 5),
        "mean_cell_area": Ratio.from_mean(cells["area"], weights),
        **{
            f"mean_{stem}": Ratio.from_mean(cells[stem], weights) for stem in _AVERAGED_CELL_COLUMNS
        },
        "six_sided_fraction": Ratio.from_mean(
            cells["neighbours"] == 6, weights * (1 - cells["touches_cell_free"])
        ),
        "tortuosity": Ratio.from_terms(
            edges["length"][is_complete].sum(), chord_lengths[is_complete].sum()
        ),
        "border_width": Ratio.from_mean(edges["width"], graded_lengths - edges["break_length"]),
        "border_intensity": Ratio.from_mean(edges["intensity"], graded_lengths),
        "_cytoplasm_intensity": Ratio.from_mean(edges["cytoplasm_intensity"], graded_lengths),
        "_saturated_fraction": Ratio.from_mean(edges["saturated_fraction"], edges["length"]),
        "_mean_squared_area": Ratio.from_mean(cells["area"] ** 2, weights),
        "_cell_weight": weights.sum(),
        "_orientation_cos": (weights * np.cos(double_angles)).sum(),
        "_orientation_sin": (weights * np.sin(double_angles)).sum(),
    }


def _derive_network_measures(sums: dict[str, float]) -> Totals:
    length, tissue_area = sums["graded_length"], sums["tissue_area"]
    cytoplasm = sums["_cytoplasm_intensity"]
    contrast = sums["border_intensity"] / cytoplasm if cytoplasm > 0 else np.nan
    weight = sums["_cell_weight"] if sums["cell_count"] > 1 else np.nan
    relative_variance = divide_or_nan(sums["_mean_squared_area"], sums["mean_cell_area"] ** 2) - 1
    area_cv = np.sqrt(np.maximum(relative_variance, 0))
    resultant = np.complex128(sums["_orientation_cos"] + 1j * sums["_orientation_sin"])
    orientation = float(to_axial_degrees(np.asarray(resultant))) if weight > 0 else np.nan
    return {
        # Pooled by length alone, so that a brighter image has no more weight.
        "border_to_cytoplasm": Ratio.from_terms(contrast * length, length),
        "network_density": Ratio.from_terms(sums["border_length"], tissue_area),
        "junction_density": Ratio.from_terms(sums["junction_count"], tissue_area),
        "cell_area_cv": Ratio.from_terms(area_cv * weight, weight),
        # Images have arbitrary rotations, so the magnitudes are pooled rather than the vectors.
        "alignment": Ratio.from_terms(float(abs(resultant)), weight),
        "mean_orientation_deg": orientation,
        "saturated_fraction": sums["_saturated_fraction"],
    }
