"""Skeletons from a network's output: by thresholding and thinning, or by the product's tracing."""

from dataclasses import dataclass

import cv2
import numpy as np

from tj_skeleton.evaluation.labels import Labels
from tj_skeleton.evaluation.scores import Scores, score_skeleton
from tj_skeleton.geometry.arrays import (
    Mask,
    Points,
    divide_or_nan,
    rescale_points,
    resize_image,
    resize_mask,
)
from tj_skeleton.geometry.raster import draw_skeleton, skeletonize_lines, thin_mask
from tj_skeleton.inference.maps import Maps
from tj_skeleton.inference.model import Model
from tj_skeleton.inference.tiling import run_tiled
from tj_skeleton.pipeline import predict_maps
from tj_skeleton.tracing.trace import trace_borders
from tj_skeleton.training.dataset import LabelledImage
from tj_skeleton.training.recipe import Recipe


@dataclass(frozen=True, eq=False)
class SkeletonPrediction:
    lines: Mask  # before thinning
    skeleton: Mask
    junctions: Points

    def compute_scores(self, labels: Labels, tolerance_px: float | None) -> Scores:
        width_px = float(divide_or_nan(self.lines.sum(), self.skeleton.sum()))
        return score_skeleton(
            self.skeleton, labels, junctions=self.junctions, tolerance_px=tolerance_px
        ) | {"line_width_px": width_px}


def resample_to_working_scale(example: LabelledImage, recipe: Recipe) -> LabelledImage:
    """Resample the image and its labels to the networks' scale, so that all are scored alike."""
    original_shape, shape, labels = (
        example.image.shape,
        example.compute_working_shape(recipe),
        example.labels,
    )
    if shape == original_shape:
        return example
    skeleton = labels.skeleton
    if skeleton is not None:
        lines = skeleton.astype(np.float32)
        resized = (
            resize_image(lines, shape) > 0
            if shape[0] < original_shape[0]
            else cv2.resize(lines, shape[::-1]) > 0.3
        )
        skeleton = skeletonize_lines(resized.view(np.uint8))
    valid = resize_mask(labels.valid, shape)
    resampled = Labels(skeleton, rescale_points(labels.junctions, original_shape, shape), valid)
    return LabelledImage(
        example.path,
        resize_image(example.image, shape),
        resampled,
        example.diameter_px * shape[1] / original_shape[1],
    )


def predict_by_thinning(model: Model, example: LabelledImage) -> SkeletonPrediction:
    """Threshold and thin the skeleton head, and take the centroids of the junction head's blobs."""
    maps = Maps(*run_tiled(model, example.image, example.diameter_px)[:3])
    lines = maps.border > 127
    blobs = (maps.junction > 255 * model.info.junction_threshold).view(np.uint8)
    return SkeletonPrediction(
        lines, thin_mask(lines), cv2.connectedComponentsWithStats(blobs)[3][1:, ::-1]
    )


def predict_by_tracing(model: Model, example: LabelledImage) -> SkeletonPrediction:
    graph = trace_borders(
        predict_maps(model, example.image, example.diameter_px), example.image
    ).graph
    skeleton = draw_skeleton(graph.paths, graph.shape)
    return SkeletonPrediction(skeleton, skeleton, graph.junctions)
