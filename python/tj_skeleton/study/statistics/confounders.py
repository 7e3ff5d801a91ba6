"""Detecting confounders: groups that were imaged or analysed differently, and blank images."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TypeVar

from tj_skeleton.study.design.model import Group, Unit
from tj_skeleton.study.design.study import LOSS_METRICS, Study, StudyImage
from tj_skeleton.study.formatting import (
    compute_range,
    find_summary_column,
    format_list,
    format_quality_counts,
    format_quantity,
    format_title,
    is_fraction,
    split_channel_prefix,
)
from tj_skeleton.study.statistics.hypothesis_tests import (
    SIGNIFICANCE_LEVEL,
    HypothesisTests,
    select_rows,
)

_Key = TypeVar("_Key")

_BLANK_BORDER_LOSS = 0.9995  # the lowest `border_loss` that is displayed as 1
# Blur, noise or ruffles can shift `LOSS_METRICS` this far in intact tissue.
_LOSS_NOISE_FLOOR = 0.01
# Groups differ in quality if the fractions of their rated images with these ratings are this far apart.
_QUALITY_MARGINS = {("unreliable",): 0.2, ("unreliable", "check"): 0.4}


@dataclass(frozen=True)
class _Tolerance:
    """Group means differ if the highest exceeds `ratio` times the lowest, plus `margin`."""

    name: str
    columns: tuple[str, ...]  # alternatives; the first that is defined in the most groups is used
    ratio: float = 1.0
    margin: float = 0.0


# These are above most day-to-day variation, and well below the changes that bias the metrics, such
# as blur that doubles the border width.
_TOLERANCES = (
    _Tolerance("border width", ("border_width_um", "border_width_px"), ratio=1.2),
    _Tolerance("signal-to-noise ratio", ("border_to_noise",), ratio=1.5),
    _Tolerance("saturation", ("saturated_fraction",), margin=0.02),
    _Tolerance(
        "shortest detectable break",
        ("shortest_detectable_break_um", "shortest_detectable_break_px"),
        ratio=1.2,
    ),
    _Tolerance("ungraded fraction", ("ungraded_fraction",), margin=0.05),
    _Tolerance("edits per image", ("edit_count",), ratio=1.5),
)
# For a primary metric that is not a ratio, such as a count or a total length.
_FIELD_SIZE_TOLERANCE = _Tolerance(
    "analysed area", ("analysed_area_um2", "analysed_area_px2"), 1.05
)
_MAX_TIMING_RATIO = 1.1  # of the movies' durations or frame intervals
# Acquisition and analysis settings that should be identical in all groups, by display name.
_SETTING_GETTERS: dict[str, Callable[[StudyImage], object]] = {
    "pixel size": lambda image: (
        f"{image.ratios.pixel_size_um:.3g} µm" if image.ratios.pixel_size_um else "unknown"
    ),
    "projection": lambda image: (
        image.metadata["settings"]["projection"] if image.metadata["slices"] > 1 else "one plane"
    ),
    "channel": lambda image: image.metadata["channel"],
    "border source": lambda image: "mask" if image.metadata.get("mask_sha256") else "traced",
    "extent": lambda image: (
        "flatmount" if image.metadata.get("is_whole_mount") else "field of view"
    ),
    "slice range": lambda image: image.metadata["settings"]["slices"] or "all",
    "break threshold": lambda image: image.metadata["settings"]["break_threshold"],
    "cell diameter setting": lambda image: (
        image.metadata["settings"]["cell_diameter_px"] or "estimated"
    ),
    "model": lambda image: image.metadata["model_sha256"][:12],
    "inference device": lambda image: image.metadata.get("device") or "unknown",
    "version": lambda image: image.metadata["version"],
}


@dataclass(frozen=True)
class ImagingComparison:
    """One image-quality column, averaged over the units of each group."""

    name: str
    column: str
    means: dict[Group, float]
    exceeds_tolerance: bool


def format_setting(setting: str, images: Iterable[StudyImage]) -> str:
    """Return the distinct values of `setting`, a key of `_SETTING_GETTERS`, among `images`."""
    return " and ".join(sorted({str(_SETTING_GETTERS[setting](image)) for image in images}))


def compare_imaging(study: Study) -> list[ImagingComparison]:
    """Compare image quality in the traced channel and in the primary metric's channel.

    A column that is undefined in every image is omitted.
    """
    comparisons, tolerances = [], list(_TOLERANCES)
    if prefix := split_channel_prefix(study.primary)[0]:
        for tolerance in _TOLERANCES:
            columns = tuple(prefix + column for column in tolerance.columns)
            name = format_title(columns[0]).lower()
            tolerances.append(replace(tolerance, name=name, columns=columns))
    primary_column = find_summary_column(study.primary)
    if (
        primary_column
        and not primary_column.denominator
        and study.primary not in study.event_metrics
    ):
        tolerances.append(_FIELD_SIZE_TOLERANCE)
    for tolerance in tolerances:
        by_column = {column: _compute_group_means(study, column) for column in tolerance.columns}
        column = max(by_column, key=lambda name: len(by_column[name]))
        if means := by_column[column]:
            limit = min(means.values()) * tolerance.ratio + tolerance.margin
            comparisons.append(
                ImagingComparison(tolerance.name, column, means, max(means.values()) > limit)
            )
    return comparisons


def list_confounder_warnings(
    study: Study, tests: HypothesisTests, imaging: Sequence[ImagingComparison]
) -> list[str]:
    """Return a warning for each alternative explanation of the result."""
    warnings = _describe_quality_difference(study) + _describe_timing_differences(study)
    is_below_noise_floor = _is_significant_below_noise_floor(study, tests)
    study = study.summarized
    format_group = study.design.format_group
    blank = [i.name for i in study.images if i.summary.get("border_loss", 0) >= _BLANK_BORDER_LOSS]
    if blank:
        warnings.append(
            f"No stain was detected in {', '.join(blank)}. Such an image has a border loss of 1, "
            "but it may be a failed acquisition. If it is, delete its row from the sample sheet."
        )
    if is_below_noise_floor:
        warnings.append(
            f"The group means are all within {_LOSS_NOISE_FLOOR} of each other. Imaging or cell "
            "shape can cause a difference of that size in intact tissue, so inspect the images "
            "before interpreting it as damage."
        )
    differences = []
    for item in imaging:
        if item.exceeds_tolerance:
            values = (
                f"{format_quantity(item.means[g], item.column)} in {format_group(g)}"
                for g in _find_extreme_keys(item.means)
            )
            differences.append(f"{item.name} ({'; '.join(values)})")
    if differences:
        warnings.append(
            f"The groups' images differ in {format_list(differences)}. This alone can bias the "
            "measures, so imaging may explain or mask a difference. Damage can also change these "
            "properties, so compare the images."
        )
    for setting in _SETTING_GETTERS:
        by_group = {
            g: format_setting(setting, images) for g, images in study.images_by_group.items()
        }
        if len(set(by_group.values())) > 1:
            listing = "; ".join(f"{format_group(g)}: {value}" for g, value in by_group.items())
            warnings.append(
                f"The groups differ in {setting} ({listing}). This alone can bias the measures."
            )
    return warnings


def list_quality_ratings(study: Study) -> dict[str, list[str]]:
    """Return the ratings by group name, including those of any images that were excluded for them."""
    study = (study.before_exclusion or study).summarized
    return {
        study.design.format_group(group): [image.quality for image in images]
        for group, images in study.images_by_group.items()
    }


def _find_extreme_keys(values: Mapping[_Key, float]) -> tuple[_Key, _Key]:
    """Return the keys of the lowest and the highest of `values`."""
    keys = sorted(values, key=values.__getitem__)
    return keys[0], keys[-1]


def _describe_quality_difference(study: Study) -> list[str]:
    ratings = {name: list(filter(None, r)) for name, r in list_quality_ratings(study).items()}
    for keys, margin in _QUALITY_MARGINS.items():
        fractions = {name: fmean(q in keys for q in r) for name, r in ratings.items() if r}
        if round(compute_range(fractions.values()), 6) >= margin:
            extremes = _find_extreme_keys(fractions)
            listing = "; ".join(f"{n}: {format_quality_counts(ratings[n])}" for n in extremes)
            return [
                f"The groups differ in image quality ({listing}). Measurement error may then explain "
                "or mask a difference, and excluding the poor images can bias the comparison too."
            ]
    return []


def _describe_timing_differences(study: Study) -> list[str]:
    """Return a warning if the movies differ in length, and one if they differ in frame interval."""
    spans, intervals_s = {}, {}
    for name, frames in study.movies.items():
        frame_span = compute_range(frame.time_point for frame in frames)
        span_s = compute_range(frame.summary["time_s"] for frame in frames)
        spans[name] = span_s if study.has_times else frame_span + 1
        if span_s:
            intervals_s[name] = span_s / frame_span
    length_effect = "Means over time, and break durations, then cover different periods."
    interval_effect = "Brief events are missed at long intervals."
    if study.time_factor:
        interval_effect += " The tests compare frame numbers, which are then different times."
    warnings = []
    for quantity, values, unit, effect in (
        ("length", spans, "s" if study.has_times else "frames", length_effect),
        ("frame interval", intervals_s, "s", interval_effect),
    ):
        if values and max(values.values()) > _MAX_TIMING_RATIO * min(values.values()):
            listing = "; ".join(
                f"{values[n]:.5g} {unit} in {n}" for n in _find_extreme_keys(values)
            )
            warnings.append(f"The movies differ in {quantity} ({listing}). {effect}")
    return warnings


def _is_significant_below_noise_floor(study: Study, tests: HypothesisTests) -> bool:
    """On a log scale, the difference between two negligible levels of damage can be significant."""
    p_values = [row["p_adjusted"] for row in select_rows(tests.comparisons, [study.primary])]
    p_values += [row["p_value"] for row in select_rows(tests.effects, [study.primary])]
    means = [fmean(by_unit.values()) for by_unit in study.primary_values.values() if by_unit]
    return (
        split_channel_prefix(study.primary)[1] in LOSS_METRICS
        and is_fraction(study.primary)
        and any(p_value < SIGNIFICANCE_LEVEL for p_value in p_values)
        and max(means) - min(means) < _LOSS_NOISE_FLOOR
    )


def _compute_group_means(study: Study, column: str) -> dict[Group, float]:
    """Average a summary column over each unit's images, and then over each group's units."""
    values: dict[Group, dict[Unit, list[float]]] = defaultdict(lambda: defaultdict(list))
    for image in study.images:
        if math.isfinite(value := image.summary.get(column, math.nan)):
            values[image.group][image.unit].append(value)
    return {g: fmean(map(fmean, values[g].values())) for g in study.groups if g in values}
