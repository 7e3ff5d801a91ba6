"""Points along the borders of each frame, matched to those of the previous frame.

A border that a frame's tracing lacks is carried into that frame with the motion of the tissue, so
that the image can be read at its position. `border_states` decides whether it exists.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from tj_skeleton.geometry.arrays import (
    Array,
    Image,
    Indices,
    PointMask,
    Points,
    PointValues,
    blur_image,
    is_inside_image,
    rescale_points,
    sample_bilinear,
    sample_nearest,
    to_finite_float32,
)
from tj_skeleton.geometry.graph import FIRST_TISSUE_LABEL, Graph
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.tracking.frames import Frame, FrameBorders
from tj_skeleton.tracking.point_matching import (
    OpticalFlow,
    average_locally,
    build_tree,
    match_groups,
    query_tree,
)

_SPACING, _MIN_SPACING_PX = 0.6, 2  # of the points; the first is in border widths
# In cell diameters:
_MATCH_DISTANCE = 0.25  # between a moved point and its match
_ALIGNED_DISTANCE = 0.06  # the same, across the border, where the flow is right
_PROBE_DISTANCE = 0.2  # from a border to the points that identify the regions on its two sides
_MIN_CLEARANCE = 0.1  # from the other borders to the middle of a missing or inserted one
ATTACHMENT_DISTANCE = 0.2  # from the end of a missing border to the border that it joins
_EDIT_DISTANCE = 0.12  # from a user's correction to the borders that it verifies
_ALIGNMENT_SIGMA, _GAIN_SIGMA = 0.5, 1.0
# The fraction of nearby points that are aligned: by chance, and for a correction of the tracing.
_CHANCE_ALIGNMENT, _MIN_ALIGNMENT = 0.6, 0.7
_MIN_GAIN = 0.3  # of the frame's median contrast: a dimmer neighbourhood has lost its stain
_RING = np.exp(2j * np.pi * np.arange(8) / 8)[:, None]  # directions of the background samples


@dataclass(frozen=True, eq=False, kw_only=True)
class BorderPoints:
    """One frame's P paths with N points: the edges of its graph, and then the carried borders."""

    frame_index: int
    time_s: float  # or NaN
    width_px: float
    diameter_px: float
    break_threshold: float
    paths: Paths
    is_traced: Array  # (P,)
    is_verified: Array  # (P,) near one of the user's corrections
    is_inserted: Array  # (P,) crosses the interior of one of the previous frame's regions
    is_graded: PointMask
    lengths: PointValues  # of the border that each point represents, in pixel widths
    break_lengths: PointValues  # the part of that which the frame's own analysis found broken
    unstained: PointValues  # that analysis' probability, and 0.5 on carried borders
    stain: PointValues  # contrast relative to nearby borders, and so independent of bleaching
    intensities: dict[int, PointValues]  # by channel: the mean within about a border width
    reliability: PointValues  # of the matches near each point, from 0 to 1
    previous: Indices  # (N,) the matching point of the previous frame, or -1
    following: Indices  # the same from each point of the previous frame to this one
    previous_paths: Indices  # (P,) the path that each one continues, or -1
    moved: Points  # the previous frame's points, at their positions in this frame


def match_border_points(frames: Iterable[Frame]) -> Iterator[BorderPoints]:
    """Yield the points of each frame that has borders. Other frames are skipped."""
    flow, paths, was_traced = OpticalFlow(), Paths.from_lines([]), np.empty(0, bool)
    for index, frame in enumerate(frames):
        if frame.has_edges:
            assert frame.borders and frame.diameter_px
            image = to_finite_float32(frame.borders.read_image(frame.borders.channel))
            moved = paths.with_points(flow.advance_points(paths.points, image, frame.diameter_px))
            points = _sample_frame(index, frame, frame.borders, image, moved, was_traced)
            paths, was_traced = points.paths, points.is_traced
            yield points


def _sample_frame(
    index: int, frame: Frame, borders: FrameBorders, image: Image, moved: Paths, was_traced: Array
) -> BorderPoints:
    """`moved` holds the previous frame's paths, and `was_traced` a flag for each."""
    graph, grades, width_px = borders.graph, borders.grades, borders.width_px
    diameter_px = frame.diameter_px or 1
    spacing_px = max(_SPACING * width_px, _MIN_SPACING_PX)
    traced, max_distance_px = graph.paths.resample_points(spacing_px), _MATCH_DISTANCE * diameter_px
    moved_tree = build_tree(moved.points)
    distances, previous = query_tree(moved_tree, traced.points, max_distance_px)
    previous_paths = match_groups(traced, traced.path_indices, moved, moved.path_indices, previous)
    errors = traced.points - np.vstack([moved.points, (0, 0)]).take(previous, axis=0)
    errors = np.abs(np.einsum("ij,ij->i", errors, traced.normals)) / diameter_px
    is_aligned = ((errors < _ALIGNED_DISTANCE) & (previous >= 0)) | (len(moved) == 0)
    get_alignment = average_locally(traced.points, is_aligned, _ALIGNMENT_SIGMA * diameter_px)
    middles = (traced.first_indices + traced.last_indices) // 2
    is_inserted = (previous_paths < 0) & (distances[middles] > _MIN_CLEARANCE * diameter_px)
    is_inserted &= (get_alignment(traced.points[middles]) > _MIN_ALIGNMENT) & (len(moved) > 0)

    traced_tree = build_tree(traced.points)
    unmatched = np.setdiff1d(np.arange(len(moved)), previous_paths)
    is_missing, missing = _find_missing_borders(
        moved.select_paths(unmatched),
        was_traced[unmatched],
        traced,
        traced_tree,
        borders,
        diameter_px,
    )
    is_missing &= get_alignment(missing.midpoints) > _MIN_ALIGNMENT
    carried = missing.select_paths(is_missing).resample_points(spacing_px)
    paths, traced_point_count = Paths.from_parts([traced, carried]), len(traced.points)
    traced_distances, following = query_tree(traced_tree, moved.points, max_distance_px)
    carried_distances, nearest = query_tree(
        build_tree(carried.points), moved.points, max_distance_px
    )
    following = np.where(
        carried_distances < traced_distances, traced_point_count + nearest, following
    )

    # Each of the graph's points contributes to the nearest resampled point of its edge.
    scales = (traced.counts - 1) / (graph.paths.lengths + 1e-9)
    targets = np.rint(graph.paths.arc_lengths * graph.paths.repeat_per_point(scales)).astype(int)
    targets += graph.paths.repeat_per_point(traced.first_indices)
    sources = np.searchsorted(targets, np.arange(traced_point_count)).clip(0, len(targets) - 1)
    height_um, width_um = frame.pixel_size_um or (1, 1)
    lengths, source_lengths = (
        (
            own
            if height_um == width_um
            else own.with_points(own.points * (height_um / width_um, 1))
        ).point_lengths
        for own in (paths, graph.paths)
    )
    contrast = _measure_contrast(image, paths, traced_point_count, width_px, diameter_px)
    get_gain = average_locally(
        traced.points, contrast[:traced_point_count], _GAIN_SIGMA * diameter_px
    )
    min_gain = max(_MIN_GAIN * np.median(contrast), 1e-20)
    images = {
        number: to_finite_float32(borders.read_image(number))
        for number in borders.measured_channels
    }
    return BorderPoints(
        frame_index=index,
        time_s=np.nan if frame.time_s is None else frame.time_s,
        width_px=width_px,
        diameter_px=diameter_px,
        break_threshold=borders.break_threshold,
        paths=paths.with_points(paths.points),  # without the cached arrays
        is_traced=np.arange(len(paths)) < len(traced),
        is_verified=_find_edited_paths(paths, borders, diameter_px),
        is_inserted=np.pad(is_inserted, (0, len(carried))),
        is_graded=np.append(
            grades.select_counted_points(graph)[sources], is_in_tissue(carried.points, graph)
        ),
        lengths=lengths,
        break_lengths=np.bincount(targets, source_lengths * grades.broken, len(lengths)),
        unstained=np.append(grades.unstained[sources], np.full(len(carried.points), 0.5)),
        stain=contrast / get_gain(paths.points).clip(min_gain),
        intensities={
            number: sample_bilinear(blur_image(own, width_px / 2), *paths.points.T)
            for number, own in ({borders.channel: image} | images).items()
        },
        # Beside the image boundary, the cytoplasm cannot be sampled.
        reliability=np.interp(get_alignment(paths.points), (_CHANCE_ALIGNMENT, 1), (0, 1))
        * is_inside_image(
            paths.points - width_px,
            (graph.shape[0] - 2 * int(width_px), graph.shape[1] - 2 * int(width_px)),
        ),
        previous=np.append(previous, query_tree(moved_tree, carried.points, max_distance_px)[1]),
        following=following,
        previous_paths=np.append(previous_paths, unmatched[is_missing]),
        moved=moved.points,
    )


def _find_missing_borders(
    moved: Paths,
    was_traced: Array,
    traced: Paths,
    traced_tree: KDTree,
    borders: FrameBorders,
    diameter_px: float,
) -> tuple[Array, Paths]:
    """Return whether each of the `moved` borders now divides one region, and their paths.

    Their ends are attached to the traced borders, so that errors of the flow do not accumulate.
    """
    centres, ends = moved.midpoints, moved.points[moved.end_indices.T]
    normals = moved.normals[(moved.first_indices + moved.last_indices) // 2]
    offsets = _PROBE_DISTANCE * diameter_px * normals
    queries = np.array([centres, centres + offsets, centres - offsets, *ends])
    distances, nearest = query_tree(traced_tree, queries)
    vectors, distances = queries - traced.points[nearest], distances / diameter_px
    is_right = (vectors * traced.normals[nearest]).sum(axis=2) < 0
    regions = borders.graph.edge_regions[traced.path_indices[nearest], is_right.astype(int)]
    is_missing = (regions[1] == regions[2]) & (distances[0] > _MIN_CLEARANCE)
    is_missing &= is_in_tissue(centres, borders.graph) & ~_find_edited_paths(
        moved, borders, diameter_px
    )
    # Each end of a newly missing border joins a traced border, the image boundary, or two
    # other missing borders.
    margins = np.minimum(ends, borders.graph.shape - ends).min(axis=2) / diameter_px
    is_attached = np.minimum(distances[3:], margins) < ATTACHMENT_DISTANCE
    end_counts = build_tree(ends[:, is_missing].reshape(-1, 2)).query_ball_point(
        ends, _ALIGNED_DISTANCE * diameter_px, return_length=True
    )
    is_missing &= (is_attached | (end_counts > 2)).all(axis=0) | ~was_traced
    shifts = -vectors[3:] * (distances[3:, :, None] < _MIN_CLEARANCE)
    start, end = map(moved.repeat_per_point, shifts)
    fractions = moved.arc_lengths / moved.repeat_per_point(moved.lengths + 1e-9)
    return is_missing, moved.with_points(moved.points + start + fractions[:, None] * (end - start))


def is_in_tissue(points: Points, graph: Graph) -> PointMask:
    shape, classes = graph.shape, graph.region_classes
    values = sample_nearest(classes, rescale_points(points, shape, classes.shape))
    is_inside: PointMask = is_inside_image(points, shape) & (values == FIRST_TISSUE_LABEL)
    return is_inside


def _find_edited_paths(paths: Paths, borders: FrameBorders, diameter_px: float) -> Array:
    """Return whether each path is near a correction or review of a border or break."""
    kinds = (
        "add-border",
        "delete-border",
        "add-break",
        "reject-break",
        "reject-loss",
        "accept-break",
    )
    edits = borders.edits.filter_by_kind(*kinds) if borders.edits else []
    if not (edits and len(paths)):
        return np.zeros(len(paths), bool)
    marked = [np.argwhere(edit.drawn_shape.to_mask(borders.graph.shape)) for _, edit in edits]
    tree = build_tree(np.vstack(marked))
    return (
        paths.sum_per_path(query_tree(tree, paths.points, _EDIT_DISTANCE * diameter_px)[1] >= 0) > 0
    )


def _measure_contrast(
    image: Image, paths: Paths, traced_point_count: int, width_px: float, diameter_px: float
) -> PointValues:
    """Return the ridge's height above the cytoplasm, averaged along about a border width.

    The ridge is sought beside each path, and further from a carried one, whose position is inexact.
    """
    image, (y, x) = blur_image(image, 0.35 * width_px), paths.points.T.astype(np.float32)
    ring = (min(2 * width_px, 0.3 * diameter_px) * _RING).astype(np.complex64)
    # Up to half of the ring lies on borders.
    background = np.sort(sample_bilinear(image, y + ring.imag, x + ring.real), axis=0)[1:4].mean(0)
    reach_px = np.full(len(y), 0.3 * width_px)
    reach_px[traced_point_count:] = max(0.6 * width_px, 0.06 * diameter_px)
    dy, dx = (paths.normals.T * reach_px).astype(np.float32)
    heights = [
        paths.smooth_values(sample_bilinear(image, y + step * dy, x + step * dx) - background, 1)
        for step in (-1, -0.5, 0, 0.5, 1)
    ]
    contrast: PointValues = np.max(heights, axis=0)
    return contrast
