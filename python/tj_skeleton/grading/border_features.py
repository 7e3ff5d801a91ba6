"""The inputs of the border network: features of short segments, of edges and of regions.

No feature depends on the image's brightness, resolution or orientation, or on distant tissue.
"""

from dataclasses import dataclass

import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Indices,
    PointValues,
    rescale_points,
    sample_bilinear,
)
from tj_skeleton.geometry.graph import CELL_FREE_LABEL, Graph
from tj_skeleton.geometry.paths import Paths, enumerate_within_groups
from tj_skeleton.grading.neighbourhood import Neighbourhood
from tj_skeleton.grading.ridge_profiles import CYTOPLASM, FLANK, RidgeProfiles
from tj_skeleton.grading.untraced_borders import RegionSums
from tj_skeleton.inference.prediction import Prediction

_SEGMENT_LENGTH = 0.6  # border widths, so that the shortest gap has a segment of its own
_SEGMENTS_PER_DIAMETER = (10, 48)
_CONTEXT_SIGMA = 2.0  # cell diameters, over which the border height and the noise are averaged
_PRIOR_SIGMA = 6.0  # cell diameters, over which the prevalence of gaps is averaged
_STAIN_LEVELS = (0.07, 0.14, 0.25, 0.45)
_CORNER_LENGTH = 0.15  # cell diameters on each side of a segment, for its turning angle
_MIN_STAIN = 0.01  # bounds the logit of the stain


@dataclass(frozen=True, eq=False)
class BorderFeatures:
    """The features of S segments, E edges and R regions as float32, and how they are connected."""

    segments: Array  # (S, F)
    edges: Array  # (E, F)
    regions: Array  # (R, F)
    point_counts: Array  # (S,) of consecutive path points
    segment_counts: Array  # (E,) of consecutive segments
    edge_lengths: Array  # (E,) in cell diameters
    edge_nodes: Indices  # (E, 2)
    edge_regions: Indices  # (E, 2)


def compute_stain_logits(stain: PointValues) -> PointValues:
    clipped = stain.clip(_MIN_STAIN, 1 - _MIN_STAIN)
    logits: PointValues = np.log(clipped / (1 - clipped))
    return logits


def extract_border_features(
    graph: Graph,
    prediction: Prediction,
    ridges: RidgeProfiles,
    sums: RegionSums,
    stain: PointValues,
) -> BorderFeatures:
    """Return the features of `graph`, which has at least one edge, given its initial `stain`."""
    paths, diameter_px = graph.paths, prediction.diameter_px or 1
    max_length_px, min_length_px = (diameter_px / count for count in _SEGMENTS_PER_DIAMETER)
    starts = _split_paths(
        paths, float(np.clip(_SEGMENT_LENGTH * ridges.width_px, min_length_px, max_length_px))
    )
    point_counts = np.diff(starts, append=len(paths.points))
    segment_counts = np.bincount(paths.path_indices[starts], minlength=len(paths))

    def average_points(values: Array) -> Array:
        sums: Array = np.add.reduceat(values, starts, axis=-1, dtype=np.float32)
        return sums / point_counts.astype(np.float32)

    centres = Paths(average_points(paths.points.T).T, segment_counts)
    arc_lengths = average_points(paths.arc_lengths)
    lengths = centres.repeat_per_point(paths.lengths)
    turns = _compute_turns(paths, centres, arc_lengths, _CORNER_LENGTH * diameter_px)
    map_rows = _sample_maps(prediction, centres, graph)
    profile_rows = _normalize_profiles(
        average_points(ridges.left),
        average_points(ridges.right),
        centres,
        map_rows[0],
        Neighbourhood(centres.points, graph.shape, _CONTEXT_SIGMA * diameter_px),
    )
    end_distances = np.minimum(arc_lengths, lengths - arc_lengths)
    segments = [
        np.exp(-end_distances / ridges.width_px),
        np.abs(turns),
        average_points(compute_stain_logits(stain)) / 3,
        *map_rows,
        *profile_rows,
        *_describe_prevalence(
            map_rows[0], Neighbourhood(centres.points, graph.shape, _PRIOR_SIGMA * diameter_px)
        ),
        np.full(len(starts), np.log(10 * ridges.width_px / diameter_px)),
    ]
    edges = [
        np.log(paths.lengths / diameter_px + 0.05),
        3 * (1 - paths.chord_lengths / (paths.lengths + 1e-6)),
        graph.borders_cell_free,
        1 - graph.is_junction[graph.edge_nodes].mean(axis=1),
    ]
    # A lost border leaves a corner that points into the merged region.
    corners = [np.maximum.reduceat(sign * turns, centres.first_indices) for sign in (-1, 1)]
    regions = _describe_regions(graph, sums, np.column_stack(corners).clip(0), diameter_px)
    return BorderFeatures(
        np.array(segments, np.float32).T,
        np.array(edges, np.float32).T,
        np.array(regions, np.float32).T,
        point_counts,
        segment_counts,
        paths.lengths / diameter_px,
        graph.edge_nodes,
        graph.edge_regions,
    )


def _split_paths(paths: Paths, max_length_px: float) -> Indices:
    """Return the index of each segment's first point. Every edge has at least two segments."""
    counts = np.ceil(paths.lengths / max_length_px).astype(np.intp).clip(2, paths.counts)
    offsets = enumerate_within_groups(counts) * np.repeat(paths.counts / counts, counts)
    starts: Indices = np.repeat(paths.first_indices, counts) + np.rint(offsets).astype(np.intp)
    return starts


def _compute_turns(paths: Paths, centres: Paths, arc_lengths: Array, reach_px: float) -> Array:
    """Return how far each segment lies to the side of its chord, in units of `reach_px`."""
    before, after = (
        paths.interpolate_points(centres.path_indices, arc_lengths + step) - centres.points
        for step in (-reach_px, reach_px)
    )
    turns: Array = (before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0]) / reach_px**2
    return turns


def _sample_maps(prediction: Prediction, centres: Paths, graph: Graph) -> list[Array]:
    """Return the U-Net's outputs at each segment, the stain first."""
    maps, damage = prediction.maps, prediction.damage
    planes = [damage.stain, damage.density, damage.ungraded, damage.loss]
    planes += [damage.size_confidence, maps.border, maps.junction, maps.tissue]
    coordinates = {
        shape: rescale_points(centres.points, graph.shape, shape).T.copy()
        for shape in {plane.shape for plane in planes}
    }
    stain, density, *others = (
        sample_bilinear(plane, *coordinates[plane.shape]) / 255 for plane in planes
    )
    return [stain, 3 * density, *others]


def _describe_prevalence(stain: Array, neighbourhood: Neighbourhood) -> list[Array]:
    """Return how common clear and doubtful gaps are: the prior for a faint segment.

    Noise makes doubtful gaps, and damage makes clear ones too.
    """
    fractions = (neighbourhood.compute_mean(stain < level) for level in _STAIN_LEVELS)
    return [np.log(fraction + 0.002) / 2 + 1.5 for fraction in fractions]


def _normalize_profiles(
    left: Array, right: Array, centres: Paths, stain: Array, neighbourhood: Neighbourhood
) -> list[Array]:
    """Return the profiles above the cytoplasm, relative to the stained borders nearby."""
    means, minima = (left + right) / 2, np.minimum(left, right)[1::2]
    cytoplasm = means[CYTOPLASM]
    noise = neighbourhood.compute_mean(np.abs(cytoplasm - centres.smooth_values(cytoplasm, 1)))
    heights = (means[0] - means[FLANK]).clip(0)
    height = neighbourhood.compute_mean(heights, stain**2 + np.float32(0.01))
    scale = 1 / (height + 2 * noise + np.float32(1e-20))
    rows = [
        *(means[:CYTOPLASM] - cytoplasm),
        *(minima - cytoplasm),
        np.maximum(left[2], right[2]) - cytoplasm,
        np.abs(left[CYTOPLASM] - right[CYTOPLASM]),
        cytoplasm - neighbourhood.compute_mean(cytoplasm),
        neighbourhood.compute_mean(heights),
    ]
    scaled = np.array(rows) * scale
    return [*(scaled / (1 + np.abs(scaled) / 3)), np.log(10 * noise * scale + 0.05)]


def _describe_regions(
    graph: Graph, sums: RegionSums, corners: Array, diameter_px: float
) -> list[Array]:
    """`corners` is (E, 2): the sharpest corner of each edge into its left and its right region."""
    areas = sums.area_px2 / (np.pi / 4 * diameter_px**2) + 0.02
    perimeters = graph.sum_per_region(graph.paths.lengths) / (np.pi * diameter_px) + 0.1
    untraced = [sums.untraced_px, sums.lost_px, sums.border_px, sums.missing_px]
    rows = [
        np.log(areas),
        2 * np.log(perimeters / np.sqrt(areas)),
        graph.is_cell,
        np.log1p(graph.sum_per_region(np.ones(len(corners)))) - 2,
        np.log1p(np.bincount(graph.edge_regions.ravel(), corners.ravel() ** 2, len(areas))) * 2,
        *(np.log(lengths / diameter_px + 0.03) / 2 + 1 for lengths in untraced),
        *(np.tanh(lengths / diameter_px / areas) for lengths in untraced),
    ]
    # All cell-free areas share one label, so their sums are not local.
    is_tissue = np.arange(len(areas)) > CELL_FREE_LABEL
    return [is_tissue, *(row * is_tissue for row in rows)]
