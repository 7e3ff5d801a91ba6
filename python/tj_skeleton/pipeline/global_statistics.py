"""Statistics of the whole image, which no block could estimate from its own window."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tj_skeleton.flatmount.tissue_map import (
    ImageShapes,
    TissueMap,
    compute_tissue_planes,
    is_flatmount_sized,
)
from tj_skeleton.geometry.arrays import Array, Image, Shape, blur_image, rescale_points
from tj_skeleton.geometry.windows import Window
from tj_skeleton.grading.ridge_profiles import estimate_border_width, sample_border_profiles
from tj_skeleton.inference.prediction import Prediction
from tj_skeleton.pipeline.layout import Block, align_window
from tj_skeleton.pipeline.prediction import ImagePrediction
from tj_skeleton.tracing.trace import (
    Tracing,
    can_assess_ruffling,
    is_ruffled,
    refine_tracing,
    trace_working_scale,
)

_SAMPLES_PER_BLOCK, _SAMPLE_RADIUS_CELLS = 5, 5
_PROFILES_PER_SAMPLE = 200
_MIN_STAIN_DENSITY = 3  # of 255; intact tissue has 10 to 20


@dataclass(frozen=True, eq=False, kw_only=True)
class GlobalStatistics:
    """An image of one block has no `border_width_px`: grading estimates it."""

    tissue_map: TissueMap | None = None  # None if the image is too small to be a flatmount
    border_width_px: float | None = None
    is_ruffled: bool = False
    working_tracing: Tracing | None = None  # of an image of one block, if it was tested for ruffles


@dataclass(frozen=True, eq=False, kw_only=True)
class _BorderSample:
    """The borders in one small window."""

    weight: float  # proportional to the stained area of its block
    profiles: Array  # as from `sample_border_profiles`
    is_ruffled: bool


@dataclass(frozen=True, eq=False)
class _BlockStatistics:
    tissue_planes: Array | None  # of the interior
    samples: Sequence[_BorderSample] = ()
    working_tracing: Tracing | None = None


def compute_global_statistics(
    prediction: ImagePrediction, *, assess_ruffling: bool
) -> GlobalStatistics:
    """Pool the statistics of all blocks of `prediction`."""
    if not (prediction.damage and (diameter_px := prediction.diameter_px)):
        return GlobalStatistics()
    blocks, shape = prediction.blocks, prediction.image.shape
    parts = prediction.store.run_tasks(
        f"{(prediction.borders or prediction.damage).name}-statistics",
        partial(_compute_block_statistics, prediction.damage.shape, assess_ruffling),
        prediction,
        blocks,
        title="Surveying",
    )
    tissue_map = None
    if is_flatmount_sized(shape, diameter_px):
        rows = itertools.groupby(blocks, lambda block: block.interior.top)
        planes = [
            [np.asarray(parts[block.index].tissue_planes) for block in row] for _, row in rows
        ]
        tissue_map = TissueMap.from_planes(np.block(planes), shape, diameter_px)
    if not (samples := [sample for part in parts for sample in part.samples]):
        tracing = parts[0].working_tracing
        return GlobalStatistics(
            tissue_map=tissue_map,
            is_ruffled=tracing is not None and is_ruffled(tracing),
            working_tracing=tracing,
        )

    weights = np.array([sample.weight for sample in samples], float)
    profile_counts = np.rint(_PROFILES_PER_SAMPLE * weights / weights.max()).astype(int)
    profiles = map(_subsample_rows, (sample.profiles for sample in samples), profile_counts)

    return GlobalStatistics(
        tissue_map=tissue_map,
        border_width_px=estimate_border_width(np.vstack(list(profiles)), diameter_px),
        is_ruffled=bool(
            np.average([sample.is_ruffled for sample in samples], weights=weights) > 0.5
        ),
    )


def _compute_block_statistics(
    working_shape: Shape,
    assess_ruffling: bool,
    image_prediction: ImagePrediction,
    block: Block,
) -> _BlockStatistics:
    image, prediction = image_prediction.image, image_prediction.read_block(block)
    diameter_px = prediction.diameter_px or 1

    def compute_planes() -> Array:
        pixels, missing_mask = image[block.window.slices], image.read_missing_mask(block.window)
        shapes = ImageShapes(image.shape, working_shape)
        return compute_tissue_planes(
            prediction, pixels, missing_mask, shapes, block.window, block.interior
        )

    if image_prediction.store.is_in_memory:
        planes = compute_planes() if is_flatmount_sized(image.shape, diameter_px) else None
        needs_tracing = assess_ruffling and can_assess_ruffling(prediction)
        return _BlockStatistics(
            planes, (), trace_working_scale(prediction) if needs_tracing else None
        )
    planes = compute_planes()
    windows, stained_area = _select_sample_windows(planes, block, prediction)
    samples = [
        _sample_borders(
            prediction.crop_window(window),
            image[window.translate_box(*block.window[:2]).slices],
            stained_area,
            assess_ruffling,
        )
        for window in windows
    ]
    return _BlockStatistics(planes, samples)


def _select_sample_windows(
    tissue_planes: Array, block: Block, prediction: Prediction
) -> tuple[list[Window], int]:
    """Return windows on the block's stained tissue, relative to its window, and that tissue's area."""
    density = blur_image(TissueMap(*tissue_planes).stain_density, _SAMPLE_RADIUS_CELLS)
    points = np.argwhere(density > max(_MIN_STAIN_DENSITY, density.max() / 2))
    if not len(points):
        return [], 0
    indices = ((np.arange(_SAMPLES_PER_BLOCK) + 0.5) * len(points) / _SAMPLES_PER_BLOCK).astype(int)
    interior = block.interior.relative_to(block.window)
    centres = rescale_points(points[indices], density.shape, interior.shape).astype(int)
    radius_px = round(_SAMPLE_RADIUS_CELLS * (prediction.diameter_px or 1))
    windows = (
        Window(y, x, y, x).expand_box(radius_px, interior.shape).translate_box(*interior[:2])
        for y, x in centres.tolist()
    )
    shapes = prediction.shape, prediction.maps.border.shape
    return [align_window(window, *shapes) for window in windows], len(points)


def _sample_borders(
    prediction: Prediction, image: Image, weight: float, assess_ruffling: bool
) -> _BorderSample:
    working_tracing = trace_working_scale(prediction)
    tracing = refine_tracing(working_tracing, prediction, image)
    profiles = sample_border_profiles(image, tracing.graph.paths, prediction.diameter_px or 1)
    return _BorderSample(
        weight=weight,
        profiles=_subsample_rows(profiles, _PROFILES_PER_SAMPLE),
        is_ruffled=(
            assess_ruffling and can_assess_ruffling(prediction) and is_ruffled(working_tracing)
        ),
    )


def _subsample_rows(rows: Array, max_count: int) -> Array:
    selected: Array = rows[np.linspace(0, len(rows) - 1, min(max_count, len(rows))).astype(int)]
    return selected
