"""Measures of the stain's pattern along the borders, and of its signal-to-noise ratio.

The stained segments of each cell's outline are classified as in JAnaP (Gray et al. 2019).
"""

import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Image,
    Indices,
    PointMask,
    compute_quantiles,
    divide_or_nan,
    resize_mask,
    sample_bilinear,
)
from tj_skeleton.geometry.graph import FIRST_TISSUE_LABEL, Graph
from tj_skeleton.geometry.paths import Paths, enumerate_within_groups
from tj_skeleton.grading.grades import Grades
from tj_skeleton.grading.grading import Grading
from tj_skeleton.measures.pooling import Ratio, Totals
from tj_skeleton.measures.tables import Table
from tj_skeleton.tracing.subpixel import sample_profiles

SEGMENT_CLASSES = ("continuous", "punctate", "perpendicular")
# JAnaP's 15 px in 1024, for the paper's 184.6 µm field of view and its cells of 21.6 µm.
_CONTINUOUS_UM, _CONTINUOUS_CELL_DIAMETERS = 2.7, 0.125
_PERPENDICULAR_ASPECT_RATIO = 1.2  # extent across the border over length along it
_SAMPLES_PER_SIDE = 20
_JUNCTION_RADIUS = 1.5  # border widths beyond which a junction's own signal is negligible
_SIGMA_PER_MEDIAN_DIFFERENCE = 1.048  # for adjacent pixels with independent Gaussian noise


def compute_min_continuous_length(pixel_size_um: float | None, diameter_px: float) -> float:
    """Return the length in pixels from which a stained segment is continuous."""
    if pixel_size_um:
        return _CONTINUOUS_UM / pixel_size_um
    return _CONTINUOUS_CELL_DIAMETERS * diameter_px


def measure_stain_segments(
    graph: Graph, grades: Grades, image: Image, min_continuous_px: float
) -> Table:
    """Return the fraction of each cell's graded outline in each of `SEGMENT_CLASSES`.

    A segment continues through junctions, and through ungraded points, which may be stained.
    """
    rings, paths = graph.outline_indices, graph.paths
    is_counted = grades.select_counted_points(graph)[rings.points]
    is_stained = grades.fully_stained[rings.points] & is_counted
    lengths = paths.point_lengths[rings.points]
    first, last = rings.find_runs(is_stained | ~is_counted)
    run_count, run_cells = len(first), rings.path_indices[first]
    # The runs at the start and at the end of a ring are one segment.
    segments, starting_runs = np.arange(run_count), np.full(len(rings), -1)
    starts_ring = first == rings.first_indices[run_cells]
    starting_runs[run_cells[starts_ring]] = segments[starts_ring]
    wraps_around = (last == rings.last_indices[run_cells]) & (starting_runs[run_cells] >= 0)
    segments = np.where(wraps_around, starting_runs[run_cells], segments)

    counts = last - first + 1
    members = np.repeat(first, counts) + enumerate_within_groups(counts)
    member_segments = np.repeat(segments, counts)
    segment_lengths = np.bincount(member_segments, lengths[members], run_count)
    stained_lengths = np.bincount(member_segments, (lengths * is_stained)[members], run_count)
    is_continuous = segment_lengths >= min_continuous_px
    is_sampled = ~is_continuous[member_segments] & is_stained[members]
    point_extents = _measure_normal_extents(
        image, paths, rings.points[members[is_sampled]], 1.3 * min_continuous_px
    )
    extents = np.zeros(run_count)
    np.maximum.at(extents, member_segments[is_sampled], point_extents)
    is_perpendicular = extents > _PERPENDICULAR_ASPECT_RATIO * segment_lengths
    classes = np.select([is_continuous, is_perpendicular], [0, 2], 1)
    graded_lengths = rings.sum_per_path(lengths * is_counted)
    return {
        f"{name}_fraction": divide_or_nan(
            np.bincount(run_cells, stained_lengths * (classes == index), len(rings)), graded_lengths
        )
        for index, name in enumerate(SEGMENT_CLASSES)
    }


def _measure_normal_extents(
    image: Image, paths: Paths, point_indices: Indices, max_offset_px: float
) -> Array:
    """Return the full width at half height of `image` along the normal of each selected point."""
    centre = _SAMPLES_PER_SIDE
    offsets = np.linspace(-max_offset_px, max_offset_px, 2 * centre + 1)
    profiles = sample_profiles(image, paths, offsets, point_indices)
    is_above = profiles > (profiles[:, centre, None] + profiles.min(axis=1, keepdims=True)) / 2
    sample_counts = np.zeros(len(is_above), np.intp)
    for side in (is_above.T[centre:], is_above.T[centre - 1 :: -1]):
        is_connected = np.ones(len(is_above), bool)
        for flags in side:
            is_connected &= flags
            sample_counts += is_connected
    extents: Array = sample_counts * max_offset_px / _SAMPLES_PER_SIDE
    return extents


def measure_stain_terms(grading: Grading, image: Image) -> Table:
    """Return the edge columns for `sum_stain_totals`, over the graded borders between cells."""
    graph, paths = grading.graph, grading.graph.paths
    counted = paths.point_lengths * grading.grades.select_counted_points(graph)
    bicellular = counted * is_away_from_junctions(grading)
    stained = counted * grading.grades.fully_stained
    noise = _estimate_pixel_noise(image, graph) or np.nan
    terms = {
        "_counted_length": counted,
        "_stained_length": stained,
        "_bicellular_length": bicellular,
        "_bicellular_intensity": bicellular * sample_bilinear(image, *paths.points.T),
        "_signal_to_noise": stained * grading.ridges.height / noise,
    }
    return {name: paths.sum_per_path(values) for name, values in terms.items()}


def sum_stain_totals(tables: dict[str, Table]) -> Totals:
    """Return the additive stain measures, and the terms for `derive_stain_measures`."""
    cells, edges = tables["cells"], tables["edges"]
    graded_perimeters = cells["perimeter"] * (1 - cells["ungraded_fraction"])
    counted, stained = edges["_counted_length"].sum(), edges["_stained_length"].sum()
    junction_intensity = Ratio.from_mean(tables["junctions"]["intensity"])
    return {
        "coverage": Ratio.from_terms(stained, counted),
        **{
            f"{name}_fraction": Ratio.from_mean(cells[f"{name}_fraction"], graded_perimeters)
            for name in SEGMENT_CLASSES
        },
        "_counted_length": counted,
        "_bicellular_intensity": Ratio.from_terms(
            edges["_bicellular_intensity"].sum(), edges["_bicellular_length"].sum()
        ),
        "_signal_to_noise": Ratio.from_terms(edges["_signal_to_noise"].sum(), stained),
        "_junction_intensity_sum": junction_intensity.numerator,
        "_graded_junction_count": junction_intensity.denominator,
    }


def derive_stain_measures(sums: dict[str, float]) -> Totals:
    """Return the stain measures that are not additive, with the weights by which they pool."""
    bicellular, length = sums["_bicellular_intensity"], sums["_counted_length"]
    enrichment_sum = sums["_junction_intensity_sum"] / bicellular if bicellular > 0 else np.nan
    return {
        "tricellular_enrichment": Ratio.from_terms(enrichment_sum, sums["_graded_junction_count"]),
        "border_to_noise": Ratio.from_terms(sums["_signal_to_noise"] * length, length),
    }


def is_away_from_junctions(grading: Grading) -> PointMask:
    """Return whether each path point is over `_JUNCTION_RADIUS` from both ends of its edge."""
    end_distances = np.minimum(*grading.graph.paths.end_distances)
    flags: PointMask = end_distances > _JUNCTION_RADIUS * grading.ridges.width_px
    return flags


def _estimate_pixel_noise(image: Image, graph: Graph) -> float:
    """Return the noise standard deviation within tissue, since padding has no noise."""
    differences = np.abs(np.diff(image[:: 1 + image.size // 200_000], axis=1))
    classes = resize_mask(graph.region_classes, differences.shape).view(np.uint8)
    in_tissue = differences[classes == FIRST_TISSUE_LABEL]
    if not len(in_tissue):
        return 0.0
    return _SIGMA_PER_MEDIAN_DIFFERENCE * float(compute_quantiles(in_tissue, 0.5))
