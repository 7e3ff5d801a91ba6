"""An image's summary after a local change, from the change in the totals of a window around it."""

from dataclasses import replace

import numpy as np

from tj_skeleton.geometry.windows import Window
from tj_skeleton.measures.areas import AreaMaps
from tj_skeleton.measures.measure import Measures
from tj_skeleton.measures.pooling import Ratio, add_totals
from tj_skeleton.measures.summary import derive_summary

_CONSTANT_STEMS = ("shortest_continuous", "shortest_detectable_break")


def update_measures(
    whole: Measures, window: Window, before: Measures, after: Measures
) -> Measures | None:
    """Return `whole` with an updated summary, or None if the change is not local to `window`.

    `before` and `after` are the window's measures, with no background separated. The errors at its
    boundary are the same in both, and cancel. Values that are not sums, such as the Betti numbers,
    become NaN. The tables and maps are not updated.
    """
    if not _is_local_change(whole.area_maps, window, before.area_maps, after.area_maps):
        return None
    negated = {
        stem: Ratio(-total[0], -total[1]) if isinstance(total, Ratio) else -total
        for stem, total in before.totals.items()
    }
    totals = {stem: whole.totals[stem] for stem in after.totals}
    totals = add_totals(totals, add_totals(after.totals, negated))
    summary, ratios = derive_summary(totals)
    others = {stem: whole.summary[stem] for stem in _CONSTANT_STEMS}
    summary = dict.fromkeys(whole.summary, np.nan) | others | summary
    return replace(whole, totals=totals, summary=summary, ratios=ratios)


def _is_local_change(whole: AreaMaps, window: Window, before: AreaMaps, after: AreaMaps) -> bool:
    """A region that reaches the window's boundary, or the background, is classified as a whole."""
    is_cell_free_changed = before.loss.cell_free_px2 != after.loss.cell_free_px2
    is_changed = (before.loss.untraced_lost_px > 0) != (after.loss.untraced_lost_px > 0)
    is_changed |= is_cell_free_changed
    if is_changed[[0, -1]].any() or is_changed[:, [0, -1]].any():
        return False
    if whole.background_px2 is None or not is_cell_free_changed.any():
        return True
    grid = whole.loss.grid
    return not whole.background_px2[window.rescale_box(grid.image_shape, grid.shape).slices].any()
