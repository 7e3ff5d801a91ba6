"""The measurement stage: from a graded graph to its tables and summary."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tj_skeleton.flatmount.detection import FlatmountGeometry
from tj_skeleton.geometry.arrays import Image, LabelImage, Mask
from tj_skeleton.grading.grades import MIN_BREAK_LENGTH
from tj_skeleton.grading.grading import Grading
from tj_skeleton.measures.areas import AreaMaps
from tj_skeleton.measures.background import separate_background
from tj_skeleton.measures.channels import measure_channel
from tj_skeleton.measures.intensities import measure_cell_intensities
from tj_skeleton.measures.lesions import Lesions, find_lesions
from tj_skeleton.measures.morphometry import find_majority_labels, measure_cells
from tj_skeleton.measures.nuclei import AssignedNuclei, measure_nuclei
from tj_skeleton.measures.pooling import Ratio, Totals, evaluate_totals
from tj_skeleton.measures.quality import measure_quality_terms
from tj_skeleton.measures.stain_pattern import (
    compute_min_continuous_length,
    measure_stain_segments,
    measure_stain_terms,
)
from tj_skeleton.measures.summary import TotalsAccumulator, derive_summary
from tj_skeleton.measures.tables import Table, measure_breaks, measure_edges, measure_junctions
from tj_skeleton.measures.topology import (
    compute_betti_numbers,
    extract_connectivity,
    measure_topology_terms,
)
from tj_skeleton.measures.zones import (
    ZoneMeasures,
    add_location_columns,
    make_zone_table,
    measure_zones,
)
from tj_skeleton.preprocessing.stack import SecondaryChannel


@dataclass(frozen=True, eq=False)
class Measures:
    """All measures of one image, keyed by column stem and in pixels of the graph's image."""

    tables: dict[str, Table]
    area_maps: AreaMaps
    lesions: Lesions
    summary: dict[str, float]
    ratios: dict[str, Ratio]  # the terms of each pooled measure in `summary`
    zones: list[ZoneMeasures]
    totals: Totals  # from which `summary` is derived

    @property
    def sums(self) -> dict[str, float]:
        """`summary` with its intermediate terms, for `assess_quality`."""
        return evaluate_totals(self.totals) | self.summary


def measure_network(
    grading: Grading,
    image: Image,
    saturation_mask: Mask,
    pixel_size_um: float | None,
    *,
    flatmount: FlatmountGeometry | None = None,
    secondary_channels: Sequence[SecondaryChannel] = (),
    empty_space: str = "auto",
    nuclei: AssignedNuclei | None = None,
    nuclear_image: Image | None = None,
    mask_labels: LabelImage | None = None,
) -> Measures:
    """Measure `grading.graph`. Each keyword argument that is given adds columns.

    Parameters
    ----------
    image : (H, W) float32
        The traced channel, with the shape of the graph.
    saturation_mask : (H, W) bool
    pixel_size_um : float or None
        Sets the minimum length of a continuous segment. The results stay in pixel units.
    flatmount : FlatmountGeometry, optional
        The centre and zones.
    nuclear_image : (H, W) float32, optional
        The channel in which `nuclei` were detected.
    mask_labels : (H, W) int, optional
        The user's label mask, for the column `mask_label`.
    """
    graph, grades, estimates = grading.graph, grading.grades, grading.features.estimates
    edges = measure_edges(graph, grades, grading.ridges, image, saturation_mask)
    min_continuous_px = compute_min_continuous_length(pixel_size_um, grading.diameter_px)
    segments = measure_stain_segments(graph, grades, image, min_continuous_px)
    tables = {
        "cells": measure_cells(graph, edges)
        | segments
        | {"confidence": estimates.cell_confidence[np.flatnonzero(graph.is_cell)]},
        "edges": edges
        | measure_stain_terms(grading, image)
        | measure_topology_terms(graph, grades)
        | measure_quality_terms(grading),
        "junctions": measure_junctions(graph, grades, image),
        "breaks": measure_breaks(graph, grades, estimates, edges),
    }
    additions = [measure_channel(grading, image, channel) for channel in secondary_channels]
    if nuclei:
        additions.append(measure_nuclei(nuclei))
    for addition in additions:
        tables |= {name: tables.get(name, {}) | columns for name, columns in addition.items()}
    if mask_labels is not None:
        tables["cells"]["mask_label"] = find_majority_labels(graph, mask_labels)
    tables["cells"] |= measure_cell_intensities(
        grading, tables["cells"], secondary_channels, nuclear_image
    )

    accumulator = TotalsAccumulator(flatmount or FlatmountGeometry(shape=graph.shape))
    accumulator.add_tables(tables)
    border_width_px = grading.ridges.width_px if len(graph.paths) else None
    image_measures = compute_length_thresholds(pixel_size_um, grading.diameter_px, border_width_px)
    image_measures |= compute_betti_numbers([extract_connectivity(tables["edges"])])
    image_measures["excluded_fraction"] = graph.excluded_fraction
    if nuclei and not nuclei.nuclei.is_countable:
        image_measures["nucleus_count"] = np.nan
    return finalize_measures(
        tables, accumulator, AreaMaps.from_grading(grading, image), image_measures, empty_space
    )


def compute_length_thresholds(
    pixel_size_um: float | None, diameter_px: float, border_width_px: float | None
) -> dict[str, float]:
    """Return the summary's two `shortest_*` lengths in pixels.

    Both are NaN if `border_width_px` is None, as in an image without borders.
    """
    min_continuous_px = compute_min_continuous_length(pixel_size_um, diameter_px)
    return {
        "shortest_continuous": min_continuous_px if border_width_px else np.nan,
        "shortest_detectable_break": MIN_BREAK_LENGTH * (border_width_px or np.nan),
    }


def finalize_measures(
    tables: dict[str, Table],
    accumulator: TotalsAccumulator,
    area_maps: AreaMaps,
    image_measures: dict[str, float],
    empty_space: str,
) -> Measures:
    """Find the lesions, and derive the summaries of the image and its zones.

    Parameters
    ----------
    tables : dict
        The tables to return, to which the lesion and zone tables are added.
    accumulator : TotalsAccumulator
        Holds the totals of all rows of the image.
    image_measures : dict
        Summary values, by stem, that do not derive from the totals. They take precedence.
    empty_space : str
        As in `Settings`.
    """
    area_maps = separate_background(area_maps, accumulator.flatmount.analysed_mask, empty_space)
    lesions = find_lesions(area_maps.loss)
    totals = accumulator.image_totals | area_maps.sum_areas()
    summary, ratios = derive_summary(totals)
    summary |= image_measures | {"lesion_count": len(lesions.table["id"])}
    tables = add_location_columns(tables | {"lesions": lesions.table}, accumulator.flatmount)
    if zones := measure_zones(accumulator, area_maps, lesions.table):
        tables["zones"] = make_zone_table(zones)
    return Measures(tables, area_maps, lesions, summary, ratios, zones, totals)
