"""The stages that run on one block: trace, grade and measure."""

from dataclasses import dataclass
from functools import partial

from tj_skeleton.errors import InputError
from tj_skeleton.flatmount.detection import FlatmountGeometry, detect_flatmount
from tj_skeleton.flatmount.tissue_map import TissueMap
from tj_skeleton.flatmount.zone_files import load_drawn_zones
from tj_skeleton.geometry.arrays import Mask, Shape, combine_masks
from tj_skeleton.grading.grading import Grading, apply_grade_edits, grade_borders
from tj_skeleton.grading.nucleated_regions import reclassify_nucleated_regions
from tj_skeleton.grading.rejections import apply_loss_edits
from tj_skeleton.inference.prediction import Prediction
from tj_skeleton.io.image_source import PixelSize
from tj_skeleton.io.source_metadata import SourceMetadata
from tj_skeleton.measures.measure import measure_network
from tj_skeleton.measures.nuclei import assign_nuclei
from tj_skeleton.pipeline.source import BlockImages
from tj_skeleton.pipeline.stage_cache import StageCache
from tj_skeleton.result import AnalysisMetadata, InMemoryResult
from tj_skeleton.settings import Settings
from tj_skeleton.tracing.edits import Edits
from tj_skeleton.tracing.label_masks import trace_label_mask
from tj_skeleton.tracing.nuclei import Nuclei
from tj_skeleton.tracing.trace import Tracing, refine_tracing, segment_prediction, trace_borders


@dataclass(frozen=True, eq=False, kw_only=True)
class InferenceResult(AnalysisMetadata, BlockImages):
    """A block's images and maps. No correction changes them, so they can be kept for replays."""

    prediction: Prediction
    nuclei: Nuclei | None
    tissue_map: TissueMap | None
    working_tracing: Tracing | None  # at the working scale, with nothing excluded or corrected


@dataclass(frozen=True, eq=False, kw_only=True)
class GlobalContext:
    """What a block takes from the whole image."""

    excluded_mask: Mask | None = None  # of the block's window: outside the flatmount's outline
    border_width_px: float | None = None


def build_result(
    inference: InferenceResult,
    settings: Settings,
    origin: SourceMetadata,
    edits: Edits | None = None,
    *,
    context: GlobalContext | None = None,
    cache: StageCache | None = None,
) -> InMemoryResult:
    """Trace, grade and measure one block.

    Parameters
    ----------
    edits
        The corrections to replay, in the coordinates of `inference.projection`.
    context
        Required if the block is part of a larger image. Without it, the block is the whole image,
        and is searched for a flatmount.
    cache
        Shared by calls that differ only in `edits` and `origin`. It does not change the result.
    """
    validate_edits_shape(edits, inference.projection.shape, origin)
    image, prediction, pixel_size = inference.image, inference.prediction, inference.pixel_size_um
    flatmount, zones_sha256 = FlatmountGeometry(shape=image.shape), None
    if context is None:
        shapes = image.shape, inference.projection.shape
        flatmount, zones_sha256 = locate_zones(
            inference.tissue_map, *shapes, pixel_size, settings, origin
        )
        context = GlobalContext(excluded_mask=flatmount.get_excluded_mask())

    def trace_and_grade() -> tuple[Tracing, Grading]:
        tracing = _trace_block(inference, edits, context, cache)
        return tracing, grade_borders(
            tracing,
            prediction,
            image,
            break_threshold=settings.break_threshold,
            stack_projections=inference.stack_projections,
            border_width_px=context.border_width_px,
        )

    tracing, grading = (cache or StageCache()).get_or_compute(
        "grading", edits.tracing_edits if edits else [], trace_and_grade
    )
    grading = apply_grade_edits(grading, edits)
    assigned = None
    if inference.nuclear and inference.nuclei:
        assigned = assign_nuclei(
            inference.nuclei, grading.graph, prediction.diameter_px, inference.nuclear.missing_mask
        )
        grading = reclassify_nucleated_regions(grading, assigned.nuclei, prediction.diameter_px)
    grading = apply_loss_edits(grading)
    measures = measure_network(
        grading,
        image,
        inference.saturation_mask,
        pixel_size and pixel_size[1],
        flatmount=flatmount,
        secondary_channels=inference.others,
        empty_space=settings.empty_space,
        nuclei=assigned,
        nuclear_image=inference.nuclear.image if inference.nuclear else None,
        mask_labels=inference.segmentation.labels if inference.segmentation else None,
    )
    applied_edits = tracing.applied_edits | grading.grades.applied_edits
    return InMemoryResult(
        **inference.get_metadata_fields(),
        origin=origin,
        settings=settings,
        cell_diameter_px=prediction.diameter_px if tracing.graph.tissue_area else None,
        measures=measures,
        flatmount=flatmount,
        zones_sha256=zones_sha256,
        applied_edits=applied_edits | edits.applied_exclusions if edits else applied_edits,
        projection=inference.projection,
        grading=grading,
        others=inference.others,
        nuclear=inference.nuclear,
        detected_nuclei=assigned.nuclei if assigned else None,
    )


def _trace_block(
    inference: InferenceResult,
    edits: Edits | None,
    context: GlobalContext,
    cache: StageCache | None,
) -> Tracing:
    image, prediction = inference.image, inference.prediction
    excluded_mask = combine_masks(inference.missing_mask, context.excluded_mask)
    if inference.segmentation:
        return trace_label_mask(inference.segmentation, prediction, edits, excluded_mask)
    if inference.working_tracing and excluded_mask is None and not (edits and edits.tracing_edits):
        return refine_tracing(inference.working_tracing, prediction, image)
    segment = partial(segment_prediction, prediction, excluded_mask)
    regions = cache.get_or_compute("regions", None, segment) if cache else None
    return trace_borders(prediction, image, edits, excluded_mask, regions)


def locate_zones(
    tissue_map: TissueMap | None,
    square_shape: Shape,
    input_shape: Shape,
    pixel_size: PixelSize | None,
    settings: Settings,
    origin: SourceMetadata,
) -> tuple[FlatmountGeometry, str | None]:
    """Return the whole image's outline, centre and zones, and the checksum of its zone file."""
    drawn_zones, sha256 = load_drawn_zones(settings, origin.name, input_shape)
    width_um = pixel_size and pixel_size[1]
    flatmount = detect_flatmount(
        tissue_map, square_shape, input_shape, width_um, settings, drawn_zones
    )
    return flatmount, sha256


def validate_edits_shape(edits: Edits | None, shape: Shape, origin: SourceMetadata) -> None:
    """Raise `InputError` unless `edits` were drawn on an image of `shape`."""
    if edits and edits.shape != shape:
        raise InputError(
            f"{origin.name}.edits.json was drawn on an image of another size, {edits.shape[1]} x "
            f"{edits.shape[0]} px; expected {shape[1]} x {shape[0]} px. Move or delete it."
        )
