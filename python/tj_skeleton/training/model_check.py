"""Comparison of a new model's results with the old model's, on what the labels do not cover.

Labels score only the tracing, and often only part of an image. A model can agree better with them
and still lose half of the cells elsewhere, or stop detecting damage.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tj_skeleton.api import analyze
from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Image
from tj_skeleton.result import InMemoryResult
from tj_skeleton.simulation.damage_patterns import select_lost_points
from tj_skeleton.simulation.synthetic_damage import erase_stain

_ERASED_FRACTION = 0.2  # of the traced border, as whole edges
_ERASURE_RADIUS, _MAX_ERASURE_RADIUS = 1.5, 0.29  # in border widths, and in cell diameters
_MIN_ERASED_FRACTION = 0.05  # where less stain was there to erase, the recovery is undefined
# The largest change that is not reported: an absolute term, and a fraction of the old value.
_TOLERANCES = {"cell_count": (3, 0.1), "border_loss": (0.03, 0), "recovered_fraction": (0.25, 0)}


def compare_models(
    images: Mapping[str, Image], old_model: Path | None, new_model: Path
) -> list[dict[str, Any]]:
    """Return a row for each of the (H, W) `images`, with each measure `_before` and `_after`.

    `recovered_fraction` is the rise in `border_loss` over the fraction of the border that was
    erased. Both models see the same erasure. `old_model` is None for the shipped model.
    """
    rows = []
    for name, image in images.items():
        old_result = _analyze_or_none(image, old_model)
        damaged, erased_fraction = _erase_edges(image, old_result)
        row: dict[str, Any] = {"image": name}
        for suffix, model, result in (
            ("before", old_model, old_result),
            ("after", new_model, _analyze_or_none(image, new_model)),
        ):
            loss = _get_measure(result, "border_loss")
            rise = _get_measure(_analyze_or_none(damaged, model), "border_loss") - loss
            row[f"cell_count_{suffix}"] = result.summary["cell_count"] if result else 0
            row[f"border_loss_{suffix}"] = loss
            row[f"recovered_fraction_{suffix}"] = rise / erased_fraction
        rows.append(row)
    return rows


def describe_changes(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the largest change of each measure that exceeds its tolerance in any of `rows`."""
    changes = []
    for measure, (absolute, relative) in _TOLERANCES.items():
        before, after = np.array(
            [[row[f"{measure}_{suffix}"] for row in rows] for suffix in ("before", "after")], float
        )
        excess = np.abs(after - before) / np.maximum(absolute, relative * before)
        excess = np.nan_to_num(excess) + 2 * (np.isnan(before) != np.isnan(after))
        if (count := int((excess > 1).sum())) > 0:
            index = int(excess.argmax())
            old, new = (round(float(values[index]), 3) for values in (before, after))
            changes.append(
                f"{measure} in {count} of {len(rows)} images "
                f"({old:g} -> {new:g} in {rows[index]['image']})"
            )
    return changes


def _analyze_or_none(image: Image, model: Path | None) -> InMemoryResult | None:
    try:
        return analyze(image, model=model, device="cpu")
    except InputError:  # for example, the model takes the image for a negative
        return None


def _get_measure(result: InMemoryResult | None, column: str) -> float:
    return float(result.summary[column]) if result else np.nan


def _erase_edges(image: Image, result: InMemoryResult | None) -> tuple[Image, float]:
    """Return `image` without some traced edges, and the rise in `border_loss` that this should give."""
    if result is None or not result.cell_diameter_px or not len(result.graph.paths):
        return image, np.nan
    rng, paths, diameter_px = np.random.default_rng(0), result.graph.paths, result.cell_diameter_px
    is_erased = select_lost_points(
        rng, paths, image.shape, diameter_px, "borders", _ERASED_FRACTION
    )
    grading = result.grading
    radius_px = min(_ERASURE_RADIUS * grading.ridges.width_px, _MAX_ERASURE_RADIUS * diameter_px)
    lengths = paths.point_lengths * grading.grades.select_counted_points(grading.graph)
    lengths *= grading.grades.fully_stained
    fraction = (1 - result.summary["border_loss"]) * (lengths @ is_erased) / (lengths.sum() + 1e-9)
    damaged = erase_stain(rng, image, paths, 1.0 - is_erased, radius_px)
    return damaged, fraction if fraction > _MIN_ERASED_FRACTION else np.nan
