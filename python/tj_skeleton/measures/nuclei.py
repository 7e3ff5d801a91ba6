"""Assignment of nuclei to cells, and the measures of nucleus count."""

from dataclasses import dataclass

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, Mask, make_disk, rescale_points, sample_nearest
from tj_skeleton.geometry.graph import OUTSIDE_LABEL, Graph
from tj_skeleton.geometry.raster import draw_lines, fill_outlines
from tj_skeleton.measures.columns import NUCLEUS_COUNT_CLASSES
from tj_skeleton.measures.pooling import Ratio, Totals
from tj_skeleton.measures.tables import Table, make_position_table
from tj_skeleton.tracing.nuclei import Nuclei

# Relative to the brightest nucleus in the cell. In real RPE, dimmer ones lay in another layer.
_MIN_RELATIVE_INTENSITY = 0.3
_MAX_ANUCLEATE_FRACTION = 0.5  # a higher fraction means that the stain failed
_MAX_ON_BORDER_FRACTION = 0.6  # a higher fraction means that the channel shows junctions
_MAX_UNCOUNTED_FRACTION = 0.1  # of the cells, which lie in blocks whose nuclei are uncountable
_MIN_CELLS_FOR_VALIDATION = 10
_BORDER_DISTANCE = 0.06  # cell diameters within which a nucleus counts as on a border


@dataclass(frozen=True, eq=False)
class AssignedNuclei:
    nuclei: Nuclei
    cell_ids: Array  # for each nucleus, the cell that contains its centre, or 0
    is_imaged: Array  # for each cell, whether the nuclear channel has data along its whole outline


def assign_nuclei(
    nuclei: Nuclei, graph: Graph, diameter_px: float | None, missing_mask: Mask | None = None
) -> AssignedNuclei:
    """Assign `nuclei` to the cells of `graph`, dropping dim ones and those in excluded areas.

    The result is uncountable if most cells have no nucleus, or most nuclei lie on borders.

    Parameters
    ----------
    diameter_px : float or None
        Typical cell diameter. None disables that validation.
    missing_mask : bool array of `graph.shape`, optional
        Pixels without data in the nuclear channel.
    """
    is_imaged = np.ones(len(graph.outlines), bool)
    if missing_mask is not None:
        is_missing = sample_nearest(missing_mask, graph.outlines.points)
        is_imaged = graph.outlines.sum_per_path(is_missing) == 0
    shape, cell_count = graph.region_classes.shape, is_imaged.sum()
    centres = rescale_points(nuclei.centres, graph.shape, shape)
    working_graph = graph.rescale_to(shape)
    cell_ids = sample_nearest(fill_outlines(working_graph.outlines, shape), centres)
    max_intensities = np.zeros(len(is_imaged) + 1)
    np.maximum.at(max_intensities, cell_ids, nuclei.intensities * (cell_ids > 0))
    is_kept = nuclei.intensities >= _MIN_RELATIVE_INTENSITY * max_intensities[cell_ids]
    is_kept &= sample_nearest(graph.region_classes, centres) != OUTSIDE_LABEL
    if cell_count >= _MIN_CELLS_FOR_VALIDATION and diameter_px and nuclei.is_countable:
        disk = make_disk(round(_BORDER_DISTANCE * diameter_px * shape[1] / graph.shape[1]))
        borders = cv2.dilate(draw_lines(working_graph.paths, shape), disk)
        is_in_cell = is_kept & (cell_ids > 0)
        if (
            len(np.unique(cell_ids[is_in_cell])) < (1 - _MAX_ANUCLEATE_FRACTION) * cell_count
            or sample_nearest(borders, centres)[is_in_cell].mean() > _MAX_ON_BORDER_FRACTION
        ):
            return AssignedNuclei(Nuclei.make_uncountable(), cell_ids[:0], is_imaged)
    return AssignedNuclei(nuclei.select_nuclei(is_kept), cell_ids[is_kept], is_imaged)


def measure_nuclei(assigned: AssignedNuclei) -> dict[str, Table]:
    """Return the nucleus table, and the columns to add to the cell table."""
    nuclei, cell_ids = assigned.nuclei, assigned.cell_ids
    is_counted = assigned.is_imaged & nuclei.is_countable
    counts = np.bincount(cell_ids, minlength=len(is_counted) + 1)[1:]
    major, minor = nuclei.semi_axes.T
    return {
        "nuclei": make_position_table(nuclei.centres)
        | {
            "cell": np.where(cell_ids > 0, cell_ids, np.nan),
            "area": np.pi * major * minor,
            "elongation": major / minor,
            "intensity": nuclei.intensities,
        },
        "cells": {
            "nucleus_count": np.where(is_counted, counts, np.nan),
            "possible_hole": np.where(is_counted, counts == 0, np.nan),
            "_uncounted": np.full(len(counts), not nuclei.is_countable),
        },
    }


def sum_nucleus_totals(tables: dict[str, Table]) -> Totals:
    """Return the additive nucleus measures, or nothing if there is no nucleus table."""
    if "nuclei" not in tables:
        return {}
    counts, weights = tables["cells"]["nucleus_count"], tables["cells"]["frame_weight"]
    classes = counts.clip(max=len(NUCLEUS_COUNT_CLASSES) - 1)
    return {
        "nucleus_count": len(tables["nuclei"]["id"]),
        "nuclei_per_cell": Ratio.from_mean(counts, weights),
        **{
            stem: Ratio.from_mean(classes == index, weights * np.isfinite(counts))
            for index, stem in enumerate(NUCLEUS_COUNT_CLASSES)
        },
        "_uncounted": Ratio.from_mean(tables["cells"]["_uncounted"]),
    }


def derive_nucleus_measures(sums: dict[str, float]) -> Totals:
    """Make the total count undefined if too many cells could not be counted."""
    return {"nucleus_count": np.nan} if sums.get("_uncounted", 0) > _MAX_UNCOUNTED_FRACTION else {}
