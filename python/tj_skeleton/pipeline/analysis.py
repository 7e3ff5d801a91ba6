"""The order of the stages: estimate parameters, predict, trace, grade, measure, merge.

`_predict_source` runs the first two on the whole image, and `build_result` the next three on each
block. An image in memory is one block, whose result needs no merging.
"""

from dataclasses import dataclass, replace
from functools import partial

from tj_skeleton.errors import InputError
from tj_skeleton.flatmount.detection import FlatmountGeometry
from tj_skeleton.geometry.arrays import Array, Image, combine_masks
from tj_skeleton.grading.grid import Grid
from tj_skeleton.inference.cell_size import estimate_diameter
from tj_skeleton.inference.model import Model, load_model
from tj_skeleton.inference.polarity import is_negative_image
from tj_skeleton.inference.windowed_image import WindowedImage
from tj_skeleton.io.image_source import ImageSource, PixelSize
from tj_skeleton.io.source_metadata import SourceMetadata
from tj_skeleton.measures.measure import compute_length_thresholds
from tj_skeleton.pipeline.block_analysis import (
    GlobalContext,
    InferenceResult,
    build_result,
    locate_zones,
    validate_edits_shape,
)
from tj_skeleton.pipeline.block_result import BlockSummary, create_merge_grid, save_block_result
from tj_skeleton.pipeline.global_statistics import GlobalStatistics, compute_global_statistics
from tj_skeleton.pipeline.layout import Block, is_tracked
from tj_skeleton.pipeline.mask_validation import validate_mask
from tj_skeleton.pipeline.merge import MergedBlocks, MergedResult
from tj_skeleton.pipeline.prediction import (
    ImagePrediction,
    predict_channels,
    predict_high_resolution,
    predict_image,
)
from tj_skeleton.pipeline.source import InMemorySource, Projections, StackSource, load_stack
from tj_skeleton.pipeline.store import DiskStore, MemoryStore, ParallelMap, Store
from tj_skeleton.pipeline.stored_source import StoredProjections, StoredSource
from tj_skeleton.preprocessing.stack import Stack
from tj_skeleton.preprocessing.stack_validation import CONSTANT_IMAGE_MESSAGE, is_constant_image
from tj_skeleton.result import AnalysisMetadata, InMemoryResult
from tj_skeleton.settings import Settings
from tj_skeleton.tracing.edits import Edits
from tj_skeleton.tracing.nuclei import find_nuclei

_BAND_ROW_COUNT = 64
_NEGATIVE_MESSAGE = (
    "The image has dark borders on a bright background; expected a bright stain. If it is the "
    "negative of a fluorescence image, invert it in Fiji (Edit > Invert) and save it."
)


@dataclass(frozen=True, eq=False)
class _PredictedImage:
    """The output of the stages that run on the whole image."""

    metadata: AnalysisMetadata
    projections: Projections
    prediction: ImagePrediction
    statistics: GlobalStatistics

    def read_block(self, block: Block) -> InferenceResult:
        images = self.projections.read_window(block.window)
        if stains := list(self.prediction.read_channel_stains(block)):
            pairs = zip(images.others, stains, strict=True)
            others = tuple(replace(channel, stain=stain) for channel, stain in pairs)
            images = replace(images, others=others)
        diameter_px = self.prediction.diameter_px
        return InferenceResult(
            **vars(self.metadata),
            **vars(images),
            prediction=self.prediction.read_block(block),
            nuclei=find_nuclei(images.nuclear.image, diameter_px) if images.nuclear else None,
            tissue_map=self.statistics.tissue_map,
            working_tracing=self.statistics.working_tracing,
        )


def _predict_source(
    source: StackSource, settings: Settings, model: Model, store: Store
) -> _PredictedImage:
    _reject_constant_image(source.max_projection)
    given_px = settings.cell_diameter_px or source.mask_diameter_px
    given_px = given_px or source.stack.source.cell_diameter_px
    diameter_px = given_px or store.load_or_compute(
        "diameter", partial(estimate_diameter, model, source.max_projection)
    )
    projections = source.project_channels(diameter_px)
    prediction = predict_image(
        store, model, projections.traced, diameter_px, is_estimated=not given_px
    )
    warnings = _validate_polarity(model, prediction, settings)
    has_mask = source.mask_sha256 is not None
    statistics = compute_global_statistics(prediction, assess_ruffling=not has_mask)
    if statistics.is_ruffled:
        prediction = predict_high_resolution(prediction, model)
        statistics = compute_global_statistics(prediction, assess_ruffling=False)
    validate_mask(source, prediction, projections)
    prediction = predict_channels(prediction, model, projections.measured)
    metadata = _build_metadata(source, projections, model, settings)
    metadata = replace(metadata, assumptions=(*metadata.assumptions, *warnings))
    return _PredictedImage(metadata, projections, prediction, statistics)


def _reject_constant_image(image: WindowedImage) -> None:
    height, width = image.shape
    tops = range(0, height, _BAND_ROW_COUNT)
    if is_constant_image(image[top : min(top + _BAND_ROW_COUNT, height), 0:width] for top in tops):
        raise InputError(CONSTANT_IMAGE_MESSAGE)


def _validate_polarity(model: Model, prediction: ImagePrediction, settings: Settings) -> list[str]:
    """Reject a negative, or return a warning about it if `settings` has the cell diameter.

    Unstained cells with a bright cytoplasm can be indistinguishable from a negative.
    """
    if not is_negative_image(model, prediction.image, prediction.stain_confidence):
        return []
    if settings.cell_diameter_px:
        return [f"{_NEGATIVE_MESSAGE} It was analysed as it is, so dark borders count as loss."]
    raise InputError(
        f"{_NEGATIVE_MESSAGE} If these are unstained cells with a bright cytoplasm, give "
        "--cell-diameter."
    )


def _build_metadata(
    source: StackSource, projections: Projections, model: Model, settings: Settings
) -> AnalysisMetadata:
    stack = source.stack
    nuclear = () if stack.nuclear_channel is None else (stack.nuclear_channel,)
    channels = (stack.channel, *nuclear, *stack.measured_channels)
    return AnalysisMetadata(
        model_sha256=model.sha256,
        device=model.device,
        pixel_size_um=stack.pixel_size_um,
        channel=stack.channel + 1,
        slices=len(stack.slices),
        time_s=stack.source.time_s,
        is_tracked=is_tracked(stack.source, settings),
        assumptions=stack.warnings,
        padded_fraction=projections.padded_fraction,
        channel_names={index + 1: stack.source.channel_names[index] for index in channels},
        measured_channels=tuple(index + 1 for index in stack.measured_channels),
        nuclei_channel=nuclear[0] + 1 if nuclear else None,
        mask_sha256=source.mask_sha256,
    )


def run_inference(
    source: ImageSource,
    settings: Settings,
    model: Model | None = None,
    *,
    origin: SourceMetadata | None = None,
    mask: Array | None = None,
) -> InferenceResult:
    """Run the stages before tracing, in memory. `build_result` runs the rest.

    Parameters
    ----------
    model
        Replaces the model that `settings` names.
    origin
        Selects the label mask, if `settings.labels` is a directory.
    mask : (H, W) int, optional
        A label mask that is not a file.
    """
    model = model or load_model(settings.model, settings.device)
    origin = origin or SourceMetadata(name="image")
    stack_source = InMemorySource.from_image_source(source, settings, origin, mask)
    image = _predict_source(stack_source, settings, model, MemoryStore())
    return image.read_block(image.prediction.blocks[0])


def analyze_scan(
    source: ImageSource,
    settings: Settings,
    origin: SourceMetadata,
    edits: Edits | None = None,
    *,
    model: Model | None = None,
    mask: Array | None = None,
) -> InMemoryResult:
    """Analyse `source` as one block in memory. See `run_inference` and `build_result`."""
    inference = run_inference(source, settings, model, origin=origin, mask=mask)
    return build_result(inference, settings, origin, edits)


def analyze_in_blocks(
    source: ImageSource,
    settings: Settings,
    origin: SourceMetadata,
    edits: Edits | None,
    store: DiskStore,
    parallel_map: ParallelMap,
) -> MergedResult:
    """Analyse `source`, which must have square pixels, in blocks on disk.

    Parameters
    ----------
    store
        Must be empty, or left by an interrupted call with the same arguments, which is resumed.
        The result reads from it.
    parallel_map
        Distributes the tiles and blocks to the workers.
    """
    shape, store = source.shape, replace(store, parallel_map=parallel_map)
    validate_edits_shape(edits, shape, origin)
    model = load_model(settings.model, settings.device)
    stack_source = StoredSource.from_image_source(source, settings, origin, store)
    pixel_size = stack_source.stack.pixel_size_um
    locate_zones(None, shape, shape, pixel_size, settings, origin)  # reports bad options early
    image = _predict_source(stack_source, settings, model, store)

    statistics, diameter_px = image.statistics, image.prediction.diameter_px
    flatmount, zones_sha256 = locate_zones(
        statistics.tissue_map, shape, shape, pixel_size, settings, origin
    )
    image = replace(image, statistics=replace(statistics, tissue_map=None))  # workers load `image`
    blocks, grid = image.prediction.blocks, create_merge_grid(shape, diameter_px)
    # The background depends on the whole specimen's outline, so it is separated after merging.
    task = partial(_analyze_block, store, replace(settings, empty_space="loss"))
    state = (image, flatmount, grid, edits)
    summaries = store.run_tasks("analysis", task, state, blocks, title="Measuring")

    merged = MergedBlocks.from_summaries(store, grid, diameter_px or 1, blocks, summaries)
    thresholds = compute_length_thresholds(
        pixel_size and pixel_size[1], diameter_px or 1, statistics.border_width_px
    )
    measures = merged.compute_measures(flatmount, thresholds, settings.empty_space)
    assert isinstance(image.projections, StoredProjections)
    return MergedResult(
        **vars(image.metadata),
        origin=origin,
        settings=settings,
        cell_diameter_px=diameter_px if measures.summary["tissue_area"] else None,
        measures=measures,
        flatmount=flatmount,
        zones_sha256=zones_sha256,
        applied_edits=merged.applied_edits,
        merged_blocks=merged,
        projections=image.projections.arrays,
        replayed_edits=edits,
    )


def _analyze_block(
    store: Store,
    settings: Settings,
    state: tuple[_PredictedImage, FlatmountGeometry, Grid, Edits | None],
    block: Block,
) -> BlockSummary | None:
    """Save the result of the block's interior. Return None if all of that is excluded."""
    (image, flatmount, grid, edits), window = state, block.window
    excluded_mask = flatmount.get_excluded_mask(window)
    skipped_mask = combine_masks(image.projections.traced.read_missing_mask(window), excluded_mask)
    if skipped_mask is not None and skipped_mask[block.interior.get_slices_in(window)].all():
        return None
    if edits:
        items = (
            replace(edit, drawn_shape=edit.drawn_shape.translate_rings(-window.origin))
            for edit in edits.items
        )
        edits = Edits(window.shape, tuple(items))
    context = GlobalContext(
        excluded_mask=excluded_mask, border_width_px=image.statistics.border_width_px
    )
    origin = SourceMetadata(name="block")
    inference = image.read_block(block)
    result = build_result(inference, settings, origin, edits or None, context=context)
    return save_block_result(store, result, block, grid, flatmount.analysed_shape)


def project_stack(source: ImageSource, settings: Settings) -> tuple[Image, PixelSize | None]:
    """Return the projection that `analyze_scan` would trace, and its pixel size."""
    stack, diameter_px = load_stack(source, settings), settings.cell_diameter_px
    if diameter_px is None and len(stack.slices) > 1 and settings.projection == "surface":
        diameter_px = source.cell_diameter_px or estimate_stack_diameter(stack, settings)
    return stack.compute_projection(diameter_px), stack.pixel_size_um


def estimate_stack_diameter(stack: Stack, settings: Settings) -> float | None:
    """Return the typical cell diameter in a sample of `stack`, or None if it shows no cells."""
    model = load_model(settings.model, settings.device)
    return estimate_diameter(model, stack.prepare_image(stack.max_projection)[0])
