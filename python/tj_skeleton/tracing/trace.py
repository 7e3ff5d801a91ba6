"""The tracing stage: from the network's prediction to the border graph, with edits applied."""

from dataclasses import dataclass, replace

import numpy as np

from tj_skeleton.geometry.arrays import (
    Array,
    Image,
    LabelImage,
    Mask,
    divide_or_nan,
    rescale_points,
    resize_image,
    resize_mask,
    sample_nearest,
)
from tj_skeleton.geometry.graph import CELL_FREE_LABEL, FIRST_TISSUE_LABEL, OUTSIDE_LABEL, Graph
from tj_skeleton.geometry.labels import apply_lookup_table, compute_areas_and_sums
from tj_skeleton.inference.prediction import Prediction
from tj_skeleton.tracing.corrections import CorrectedRegions, apply_border_edits, reject_cells
from tj_skeleton.tracing.edits import Edits
from tj_skeleton.tracing.graph_extraction import extract_boundary_graph
from tj_skeleton.tracing.refinement import FULL_DETAIL_SCALE, refine_graph
from tj_skeleton.tracing.regions import find_cell_free_mask, segment_regions
from tj_skeleton.tracing.subpixel import snap_to_maps

# Expected over traced border length in a region: 1.5 for three cells, and up to 1.2 in real giants.
_MAX_EXPECTED_BORDER_RATIO = 1.3
_MIN_UNTRACED_AREA = 2  # typical cell areas
_RUFFLED_TORTUOSITY = 1.06  # at the working scale; smooth borders in the training images are lower
# A high-resolution pass bridges only shorter gaps, and inferred borders inflate the tortuosity.
_MAX_LOSS_FOR_RUFFLING = 0.15


@dataclass(frozen=True, eq=False)
class Tracing:
    graph: Graph
    regions: LabelImage  # the labels of `graph.edge_regions`, at any scale
    applied_edits: frozenset[int]  # indices of the edits that changed a border
    user_verified: Mask | None  # where an edit or a mask set the borders, at the working scale


def trace_borders(
    prediction: Prediction,
    image: Image,
    edits: Edits | None = None,
    excluded: Mask | None = None,
    regions: LabelImage | None = None,
) -> Tracing:
    """Run `trace_working_scale` and then `refine_tracing`.

    Parameters
    ----------
    image : (H, W) float32
        The image from which `prediction` was made. The result is in its coordinates.
    excluded : (H, W) bool, optional
        Pixels without image data, or outside a flatmount. The exclusions of `edits` are added.
    regions : (h, w) int, optional
        The result of `segment_prediction`, if the caller has it. It is not modified.
    """
    initial = trace_working_scale(prediction, edits, excluded, regions)
    return refine_tracing(initial, prediction, image)


def segment_prediction(prediction: Prediction, excluded: Mask | None) -> LabelImage:
    """Return the regions before any edit, in the pixels of `prediction.maps`.

    The mask `excluded` is resized to those.
    """
    shape = prediction.maps.border.shape
    excluded = None if excluded is None else resize_mask(excluded, shape)
    if prediction.diameter_px is None:
        regions = np.full(shape, CELL_FREE_LABEL, np.int32)
        return regions if excluded is None else np.where(excluded, OUTSIDE_LABEL, regions)
    diameter_px = prediction.diameter_px * prediction.scale_factor
    return segment_regions(prediction.maps, prediction.info, diameter_px, excluded, excluded)


def trace_working_scale(
    prediction: Prediction,
    edits: Edits | None = None,
    excluded: Mask | None = None,
    regions: LabelImage | None = None,
) -> Tracing:
    """Trace in the pixels of `prediction.maps`. The parameters are those of `trace_borders`."""
    maps, scale_factor = prediction.maps, prediction.scale_factor
    regions = segment_prediction(prediction, excluded) if regions is None else regions
    if prediction.diameter_px is None:
        if edits and (excluded := edits.compute_excluded_mask(regions.shape)) is not None:
            regions = np.where(excluded, OUTSIDE_LABEL, regions)
        return Tracing(extract_boundary_graph(regions), regions, frozenset(), None)
    diameter_px = prediction.diameter_px * scale_factor
    corrected = apply_border_edits(regions, maps, edits, diameter_px)
    graph = snap_to_maps(extract_boundary_graph(corrected.regions), corrected.maps, scale_factor)
    areas, is_untraced = _find_untraced_regions(
        graph, corrected.regions, prediction, corrected.changed
    )
    if edits and edits.filter_by_kind("exclude"):
        _restore_cut_regions(is_untraced, regions, corrected.regions, prediction)
    graph = _classify_regions(graph, corrected, prediction, areas, is_untraced)
    graph, rejections = reject_cells(graph, corrected.regions, edits)
    return Tracing(
        graph, corrected.regions, corrected.applied_edits | rejections, corrected.changed
    )


def refine_tracing(initial: Tracing, prediction: Prediction, image: Image) -> Tracing:
    """Rescale `initial` to the (H, W) float32 `image`, and refine it if downsampling lost detail."""
    graph = initial.graph.rescale_to(image.shape)
    if prediction.diameter_px and len(graph.paths):
        scale_factor = prediction.scale_factor
        default_scale = min(
            scale_factor, prediction.info.compute_scale_factor(prediction.diameter_px)
        )
        if default_scale < FULL_DETAIL_SCALE:
            graph = refine_graph(graph, image, 1 / scale_factor, 1 / default_scale)
    return replace(initial, graph=graph)


def can_assess_ruffling(prediction: Prediction) -> bool:
    """Return whether the image was downsampled, and has enough intact border for `is_ruffled`."""
    if not prediction.diameter_px or prediction.scale_factor > FULL_DETAIL_SCALE:
        return False
    return bool(np.median(prediction.damage.loss) <= 255 * _MAX_LOSS_FOR_RUFFLING)


def is_ruffled(initial: Tracing) -> bool:
    """Return whether a working-scale tracing is tortuous enough to need a high-resolution pass."""
    paths = initial.graph.paths
    return bool(divide_or_nan(paths.lengths.sum(), paths.chord_lengths.sum()) > _RUFFLED_TORTUOSITY)


def _compute_typical_area(prediction: Prediction) -> float:
    return float(np.pi / 4 * ((prediction.diameter_px or 0) * prediction.scale_factor) ** 2)


def _find_untraced_regions(
    graph: Graph, regions: LabelImage, prediction: Prediction, user_verified: Mask | None
) -> tuple[Array, Array]:
    """Return each region's area, and whether its expected border length far exceeds its outline."""
    density = prediction.damage.density
    weights = resize_image(density, regions.shape)
    areas, expected_lengths = compute_areas_and_sums(
        regions, weights if user_verified is None else weights * ~user_verified, len(graph.is_cell)
    )
    expected_lengths *= density.shape[1] / regions.shape[1] / 255
    traced_lengths = graph.sum_per_region(graph.paths.lengths) / 2  # two regions share each edge
    is_untraced = expected_lengths > _MAX_EXPECTED_BORDER_RATIO * traced_lengths
    is_untraced &= areas > _MIN_UNTRACED_AREA * _compute_typical_area(prediction)
    is_untraced[CELL_FREE_LABEL], is_untraced[OUTSIDE_LABEL] = True, False
    return areas, is_untraced


def _restore_cut_regions(
    is_untraced: Array, uncut: LabelImage, regions: LabelImage, prediction: Prediction
) -> None:
    """Set `is_untraced` in place, for the regions that an exclusion has cut, as it was in `uncut`."""
    areas, excluded_areas = compute_areas_and_sums(uncut, regions == OUTSIDE_LABEL)
    is_large = areas > _MIN_UNTRACED_AREA * _compute_typical_area(prediction)
    labels = np.flatnonzero(is_large & (excluded_areas > 0) & (excluded_areas < areas))
    if len(labels := labels[labels >= FIRST_TISSUE_LABEL]):
        graph = snap_to_maps(
            extract_boundary_graph(uncut), prediction.maps, prediction.scale_factor
        )
        labels = labels[labels < len(is_untraced)]
        is_untraced[labels] = _find_untraced_regions(graph, uncut, prediction, None)[1][labels]


def _classify_regions(
    graph: Graph,
    corrected: CorrectedRegions,
    prediction: Prediction,
    areas: Array,
    is_untraced: Array,
) -> Graph:
    """Clear `is_cell` for regions that contain untraced cells, and for small ungraded regions.

    In the former, and in the cell-free region, `region_classes` is decided for each pixel.
    """
    undecided = apply_lookup_table(is_untraced, corrected.regions)
    if corrected.changed is not None:
        undecided &= ~corrected.changed
    classes = graph.region_classes.copy()
    if undecided.any():
        is_cell_free = find_cell_free_mask(prediction.maps, prediction.info)[undecided]
        classes[undecided] = np.where(is_cell_free, CELL_FREE_LABEL, FIRST_TISSUE_LABEL)
    # For example, the interior of a letter in a burnt-in label.
    traced_lengths = graph.sum_per_region(graph.paths.lengths) / 2
    is_artifact = _measure_ungraded_outline(graph, prediction) > traced_lengths
    is_artifact &= areas < _compute_typical_area(prediction) / 2
    is_cell = graph.is_cell & ~is_untraced & ~is_artifact
    return replace(graph, is_cell=is_cell, region_classes=classes)


def _measure_ungraded_outline(graph: Graph, prediction: Prediction) -> Array:
    """Return, for each region, the total length of its edges whose midpoints are ungraded."""
    ungraded = prediction.damage.ungraded
    midpoints = rescale_points(graph.paths.midpoints, graph.shape, ungraded.shape)
    threshold = 255 * prediction.damage_info.unseen_threshold
    is_ungraded = sample_nearest(ungraded, midpoints) > threshold
    return graph.sum_per_region(graph.paths.lengths * is_ungraded)
