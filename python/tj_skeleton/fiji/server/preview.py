"""A fast preview of a correction on a large image, from a replay of a window around it.

It gives the overlay and the summary row until the replay of the whole image, which follows.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import cv2
import numpy as np

from tj_skeleton.fiji.server.overlay import Overlay, translate_roi
from tj_skeleton.fiji.server.session import Session
from tj_skeleton.geometry.arrays import Array, Mask, Shape, is_inside_image, sample_nearest
from tj_skeleton.geometry.windows import Window
from tj_skeleton.measures.local_update import update_measures
from tj_skeleton.measures.measure import Measures
from tj_skeleton.output.palette import COLOURS
from tj_skeleton.output.rois import encode_result_rois
from tj_skeleton.pipeline import GlobalContext, InferenceResult, build_result
from tj_skeleton.result import InMemoryResult
from tj_skeleton.settings import Settings
from tj_skeleton.tracing.edits import Edit, Edits

_EFFECT_RADIUS, _HALO = 2, 4  # cell diameters: what an edit can change, and the context around that
_REPLACED_KINDS = tuple(COLOURS.keys() - {"background", "nucleus", "zone"})
_MAX_WINDOW_PX = 1_500_000  # of the network's maps


@dataclass(frozen=True, eq=False)
class Preview:
    """What is displayed for `edits`."""

    edits: Edits
    rois: Overlay
    measures: Measures | None  # None if only a replay of the whole image can give them


def update_preview(preview: Preview, session: Session, kinds: Collection[str]) -> Preview:
    """Return `preview` for the current edits of `session`, with the ROIs of `kinds`."""
    old, new = (Counter(edit for _, edit in e.corrections) for e in (preview.edits, session.edits))
    changes = (old - new) + (new - old)
    # The windows of several edits may overlap, and nuclei are not replayed.
    if len(changes) > 1 or session.inference.nuclei:
        preview = replace(preview, measures=None)
    for edit in changes:
        preview = _preview_edit(preview, edit, session, kinds)
    return replace(preview, edits=session.edits)


def _preview_edit(
    preview: Preview, edit: Edit, session: Session, kinds: Collection[str]
) -> Preview:
    """Recompute the surroundings of `edit`, which was just added or undone."""
    inference, edits, rois = session.inference, session.edits, preview.rois
    diameter_px, shape = inference.prediction.diameter_px or 1, np.array(edits.shape)
    border_map, points = inference.prediction.maps.border, edit.drawn_shape.points
    margin_px = (_EFFECT_RADIUS + _HALO) * diameter_px
    box = np.array([points.min(0) - margin_px, points.max(0) + margin_px])
    grid_shape = np.minimum(border_map.shape, shape)
    relative_box = (np.rint(box / shape * grid_shape) / grid_shape).clip(0, 1)
    start, stop = np.rint(relative_box * shape).astype(int)
    window_shape: Shape = tuple((stop - start).tolist())
    if min(window_shape) < margin_px:  # the edit is outside the image
        return replace(preview, measures=None)

    def is_replaced(candidates: Overlay, mask: Mask) -> Array:
        centres = candidates.centres - start
        selected = is_inside_image(centres, window_shape)
        selected[selected] = sample_nearest(mask, centres[selected])
        selected[selected] = [n.startswith(_REPLACED_KINDS) for n in candidates.names[selected]]
        return selected

    edit_mask = edit.drawn_shape.translate_rings(-start).to_mask(window_shape)
    if np.prod(relative_box[1] - relative_box[0]) * border_map.size > _MAX_WINDOW_PX:
        is_new_exclusion = edit.kind == "exclude" and edit in edits.items
        rois = rois[~is_replaced(rois, edit_mask)] if is_new_exclusion else rois
        return replace(preview, rois=rois, measures=None)
    distances = cv2.distanceTransform((~edit_mask).view(np.uint8), cv2.DIST_L2, 3)
    effect_mask = distances < _EFFECT_RADIUS * diameter_px
    window = Window(*np.rint(relative_box * inference.image.shape).astype(int).ravel().tolist())
    context = GlobalContext(
        excluded_mask=session.last_result.flatmount.get_excluded_mask(window),
        border_width_px=session.last_result.grading.ridges.width_px,
    )
    local_inference = _crop_inference(inference, relative_box)
    settings = Settings(break_threshold=session.settings.break_threshold, empty_space="loss")

    def replay_window(all_edits: Edits) -> InMemoryResult:
        items = tuple(
            Edit(other.kind, other.drawn_shape.translate_rings(-start))
            for other in all_edits.items
            if other.kind == "select" or _intersects_box(other, box)
        )
        local_edits = Edits(window_shape, items) or None
        return build_result(local_inference, settings, session.origin, local_edits, context=context)

    result = replay_window(edits)
    new_rois = Overlay.from_rois(
        [translate_roi(r, start) for r in encode_result_rois(result, kinds)]
    )
    rois = rois[~is_replaced(rois, effect_mask)] + new_rois[is_replaced(new_rois, effect_mask)]
    measures = preview.measures and update_measures(
        preview.measures, window, replay_window(preview.edits).measures, result.measures
    )
    return replace(preview, rois=rois, measures=measures)


def _intersects_box(edit: Edit, box: Array) -> bool:
    points = edit.drawn_shape.points
    return bool(((points.max(0) >= box[0]) & (points.min(0) <= box[1])).all())


def _crop_inference(inference: InferenceResult, relative_box: Array) -> InferenceResult:
    def crop_arrays(value: Any) -> Any:
        """Each array covers the whole field of view, at its own scale."""
        if isinstance(value, np.ndarray):
            (top, left), (bottom, right) = np.rint(relative_box * value.shape).astype(int)
            return np.ascontiguousarray(value[top:bottom, left:right])
        if is_dataclass(value) and not isinstance(value, type):
            cropped = {f.name: crop_arrays(getattr(value, f.name)) for f in fields(value)}
            return replace(value, **cropped)
        return value

    cropped: InferenceResult = crop_arrays(
        replace(inference, working_tracing=None, others=(), nuclear=None, nuclei=None)
    )
    return replace(cropped, prediction=replace(cropped.prediction, shape=cropped.image.shape))
