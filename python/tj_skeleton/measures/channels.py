"""Measures of a secondary channel. Edge, cell and image values derive from the same edge sums."""

import re
from collections import defaultdict

import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Image,
    PointMask,
    divide_or_nan,
    sample_bilinear,
    sample_nearest,
)
from tj_skeleton.geometry.graph import CELL_FREE_LABEL, Graph
from tj_skeleton.grading.grading import Grading
from tj_skeleton.grading.ridge_profiles import CYTOPLASM
from tj_skeleton.grading.secondary_channel import SecondaryChannelGrades, grade_secondary_channel
from tj_skeleton.measures.areas import compute_loss_fractions
from tj_skeleton.measures.columns import format_channel_prefix
from tj_skeleton.measures.pooling import Ratio, Totals
from tj_skeleton.measures.stain_pattern import is_away_from_junctions
from tj_skeleton.measures.tables import Table, sum_over_incident_edges
from tj_skeleton.preprocessing.stack import SecondaryChannel
from tj_skeleton.tracing.subpixel import sample_profiles

_CHANNEL_SUM_PATTERN = re.compile(r"_(ch\d+_)(\w+)")  # the channel prefix and name of an edge sum


def measure_channel(
    grading: Grading, traced_image: Image, channel: SecondaryChannel
) -> dict[str, Table]:
    """Return the columns that `channel` adds to each table, with stems such as `ch2_coverage`."""
    graph = grading.graph
    paths, is_graded = graph.paths, ~grading.grades.ungraded
    if channel.missing_mask is not None:
        is_graded = is_graded & ~sample_nearest(channel.missing_mask, paths.points)
    is_counted = is_graded & ~paths.repeat_per_point(graph.borders_cell_free)
    grades = grade_secondary_channel(grading, traced_image, channel, is_counted)
    edge_sums = _sum_along_edges(grading, traced_image, channel, grades, is_graded)
    cell_sums = {name: graph.sum_per_cell(sums) for name, sums in edge_sums.items()}
    tables = {
        "edges": _derive_columns(edge_sums),
        "cells": _derive_columns(cell_sums),
        "junctions": _measure_at_junctions(
            graph, traced_image, channel, grades, is_graded, edge_sums
        ),
    }
    prefix = format_channel_prefix(channel.number)
    tables = {
        name: {prefix + stem: column for stem, column in table.items()}
        for name, table in tables.items()
    }
    tables["edges"] |= {f"_{prefix}{name}": sums for name, sums in edge_sums.items()}
    return tables


def sum_channel_totals(tables: dict[str, Table]) -> Totals:
    """Add up each channel's edge sums over the edges between two tissue regions."""
    edges = tables["edges"]
    return {
        stem: sums[~edges["_borders_cell_free"]].sum()
        for stem, sums in edges.items()
        if _CHANNEL_SUM_PATTERN.match(stem)
    }


def derive_channel_measures(sums: dict[str, float]) -> Totals:
    """Return the summary measures of every secondary channel that has terms in `sums`."""
    sums_by_prefix: dict[str, Table] = defaultdict(dict)
    for stem, total in sums.items():
        if match := _CHANNEL_SUM_PATTERN.match(stem):
            sums_by_prefix[match[1]][match[2]] = np.asarray(total)
    measures: Totals = {}
    for prefix, channel_sums in sums_by_prefix.items():
        means, length = _derive_columns(channel_sums), float(channel_sums["length"])
        totals: Totals = {
            **{
                name: Ratio.from_terms(float(mean) * length, length) for name, mean in means.items()
            },
            **compute_loss_fractions(sums, float(means["border_loss"])),
            **{
                name: divide_or_nan(channel_sums[name], length)
                for name in ("saturated_fraction", "shift_y", "shift_x")
            },
        }
        totals["border_intensity"] = totals.pop("intensity")
        measures |= {prefix + stem: value for stem, value in totals.items()}
    return measures


def _sum_along_edges(
    grading: Grading,
    traced_image: Image,
    channel: SecondaryChannel,
    grades: SecondaryChannelGrades,
    is_graded: PointMask,
) -> Table:
    """Integrate each term over the graded length of each edge.

    `x` and `y` are the border intensities of the traced channel and of `channel`.
    """
    graph, paths = grading.graph, grading.graph.paths
    registered_points = paths.points + grades.shift_px
    cytoplasm_offset = grading.ridges.offsets_px[CYTOPLASM]
    offsets = np.array([0, cytoplasm_offset, -cytoplasm_offset])
    is_tissue = paths.repeat_per_point(graph.edge_regions != CELL_FREE_LABEL)
    side_weights = is_tissue / np.maximum(is_tissue.sum(axis=1, keepdims=True), 1)
    traced = sample_profiles(traced_image, paths, offsets)
    secondary = sample_profiles(channel.image, paths.with_points(registered_points), offsets)
    x, y = (profiles[:, 0].astype(float) for profiles in (traced, secondary))
    is_bicellular = is_away_from_junctions(grading)
    terms = {
        "length": 1,
        "shift_y": grades.shift_px[0],
        "shift_x": grades.shift_px[1],
        "lost": grades.unstained,
        "covered": grades.unstained < 0.5,
        "saturated_fraction": sample_nearest(channel.saturation_mask, registered_points),
        "cytoplasm": (secondary[:, 1:] * side_weights).sum(axis=1),
        "traced_cytoplasm": (traced[:, 1:] * side_weights).sum(axis=1),
        "bicellular_length": is_bicellular,
        "bicellular": y * is_bicellular,
        "x": x,
        "y": y,
        "xx": x * x,
        "yy": y * y,
        "xy": x * y,
    }
    lengths, ends = paths.point_lengths * is_graded, paths.end_indices
    is_graded_junction = graph.is_junction[graph.edge_nodes] & is_graded[ends]
    return {name: paths.sum_per_path(values * lengths) for name, values in terms.items()} | {
        "junction_count": is_graded_junction.sum(axis=1),
        "junction": (secondary[ends, 0] * is_graded_junction).sum(axis=1),
    }


def _derive_columns(sums: Table) -> Table:
    """Convert the terms of `_sum_along_edges`, summed over any groups of edges, to measures."""

    def compute_mean(name: str, denominator: str = "length") -> Array:
        means: Array = divide_or_nan(sums[name], sums[denominator])
        return means

    def compute_covariance(first: str, second: str) -> Array:
        product = compute_mean(first + second)
        covariance = product - compute_mean(first) * compute_mean(second)
        return np.where(np.abs(covariance) > 1e-11 * np.abs(product), covariance, 0)  # rounding

    border, cytoplasm = compute_mean("y"), compute_mean("cytoplasm")
    traced_height = compute_mean("x") - compute_mean("traced_cytoplasm")
    deviations = np.sqrt((compute_covariance("x", "x") * compute_covariance("y", "y")).clip(0))
    return {
        "intensity": border - cytoplasm,
        "border_loss": compute_mean("lost"),
        "coverage": compute_mean("covered"),
        "border_to_cytoplasm": _divide_by_positive(border, cytoplasm),
        "tricellular_enrichment": _divide_by_positive(
            compute_mean("junction", "junction_count"),
            compute_mean("bicellular", "bicellular_length"),
        ),
        "ratio": _divide_by_positive(border - cytoplasm, traced_height),
        "correlation": np.clip(
            _divide_by_positive(compute_covariance("x", "y"), deviations), -1, 1
        ),
    }


def _measure_at_junctions(
    graph: Graph,
    traced_image: Image,
    channel: SecondaryChannel,
    grades: SecondaryChannelGrades,
    is_graded: PointMask,
    edge_sums: Table,
) -> Table:
    """Compare the intensity at each junction with the means along its incident edges."""

    def average_edges(name: str, denominator: str = "length") -> Array:
        totals, lengths = (
            np.bincount(graph.edge_nodes.ravel(), np.repeat(edge_sums[key], 2), len(graph.nodes))
            for key in (name, denominator)
        )
        means: Array = divide_or_nan(totals, lengths)
        return means

    graded_counts, lost_counts, covered_counts = (
        sum_over_incident_edges(graph, values * is_graded)
        for values in (1, grades.unstained, grades.unstained < 0.5)
    )
    intensity = sample_bilinear(channel.image, *(graph.nodes + grades.shift_px).T)
    intensity = np.where(graded_counts > 0, intensity, np.nan)
    cytoplasm = average_edges("cytoplasm")
    traced_height = sample_bilinear(traced_image, *graph.nodes.T) - average_edges(
        "traced_cytoplasm"
    )
    bicellular = average_edges("bicellular", "bicellular_length")
    table = {
        "intensity": intensity - cytoplasm,
        "border_loss": divide_or_nan(lost_counts, graded_counts),
        "coverage": divide_or_nan(covered_counts, graded_counts),
        "border_to_cytoplasm": _divide_by_positive(intensity, cytoplasm),
        "tricellular_enrichment": _divide_by_positive(intensity, bicellular),
        "ratio": _divide_by_positive(intensity - cytoplasm, traced_height),
    }
    return {stem: values[graph.is_junction] for stem, values in table.items()}


def _divide_by_positive(numerator: Array, denominator: Array) -> Array:
    """Divide, giving NaN where `denominator` is zero or negative."""
    quotient: Array = divide_or_nan(numerator, np.maximum(denominator, 0))
    return quotient
