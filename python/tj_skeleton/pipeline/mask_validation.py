"""The test that a label mask belongs to its image, pooled over all blocks."""

from tj_skeleton.pipeline.layout import Block
from tj_skeleton.pipeline.prediction import ImagePrediction
from tj_skeleton.pipeline.source import Projections, StackSource
from tj_skeleton.tracing.label_masks import measure_mask_fit
from tj_skeleton.tracing.mask_registration import MaskFit, validate_mask_fit


def validate_mask(
    source: StackSource, prediction: ImagePrediction, projections: Projections
) -> None:
    """Raise `InputError` if `source` has a label mask whose outlines do not follow the stain."""
    if source.mask_sha256 and prediction.diameter_px:
        state, blocks = (prediction, projections), prediction.blocks
        validate_mask_fit(
            prediction.store.run_tasks("mask-fit", _measure_block, state, blocks, title="Matching")
        )


def _measure_block(state: tuple[ImagePrediction, Projections], block: Block) -> MaskFit:
    prediction, projections = state
    segmentation = projections.read_window(block.window).segmentation
    assert segmentation
    interior = block.interior.relative_to(block.window)
    return measure_mask_fit(segmentation, prediction.read_block(block), interior)
