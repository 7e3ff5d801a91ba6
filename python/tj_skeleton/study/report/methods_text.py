"""The methods section: the study's design and sample sizes, its settings, and the tests that ran."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from statistics import median

from tj_skeleton.results.frames import FRAME_FILE
from tj_skeleton.study.design.model import Factor, Row
from tj_skeleton.study.design.study import LOSS_METRICS, Study
from tj_skeleton.study.formatting import (
    find_summary_column,
    format_count,
    format_definition,
    format_level,
    format_list,
    format_number,
    format_plural,
    format_quality_counts,
    format_quantity,
    format_range,
    format_singular,
    format_time_points,
    format_title,
)
from tj_skeleton.study.report.summary_text import format_term_phrase
from tj_skeleton.study.statistics.comparisons import BLOCKED_TEST, PAIRED_TEST, WELCH_TEST
from tj_skeleton.study.statistics.confounders import format_setting
from tj_skeleton.study.statistics.effects import BLOCKS_SUFFIX
from tj_skeleton.study.statistics.hypothesis_tests import (
    SIGNIFICANCE_LEVEL,
    HypothesisTests,
    select_rows,
)
from tj_skeleton.study.statistics.transforms import LOG_OFFSET_FRACTION

_VALIDATION_STATEMENT = (
    "Break detection has been validated on simulated images and on synthetic gaps in real images, "
    "not on expert-labelled breaks. It measures the continuity of the stain, not permeability."
)
_METHOD_SOURCE = (
    "\N{LEFT DOUBLE QUOTATION MARK}Deep Topology-Preserving Network for Skeleton Extraction and Node "
    "Identification of Tight Junctions in Retinal Pigment Epithelium Images"
    "\N{RIGHT DOUBLE QUOTATION MARK}"
)
_COMPARISON_TEST_NAMES = {
    PAIRED_TEST: "a paired t-test",
    WELCH_TEST: "Welch's t-test",
    BLOCKED_TEST: "a t-test in a linear model with a term for each {block}",
}
_EFFECT_TEST_NAMES = {
    "ANOVA": "type III analysis of variance",
    "unequal-variance ANOVA": "type III analysis of variance with Box's correction for unequal variances",
    "repeated-measures ANOVA": "repeated-measures analysis of variance with the Huynh-Feldt correction",
    "mixed ANOVA": "type III mixed analysis of variance with Huynh's degrees of freedom",
    "linear contrast": "a linear contrast with equally spaced levels",
    "linear regression on the order": "linear regression on the rank of the levels",
}
_PROJECTION_NAMES = {
    "max": "maximum-intensity", "min": "minimum-intensity", "avg": "average-intensity",
    "sd": "standard-deviation",
}  # fmt: skip


def describe_methods(study: Study, tests: HypothesisTests) -> dict[str, str]:
    """Return the paragraphs of the methods section, by heading."""
    return {
        "Design": _describe_design(study),
        "Exclusions": " ".join(study.exclusions) or "No image was excluded.",
        "Image analysis": _describe_image_analysis(study),
        **_describe_quality_control(study),
        "Statistics": _describe_statistics(study, tests),
    }


def format_study_size(study: Study) -> str:
    """Return a phrase such as "24 images from 12 wells in 3 days"."""
    design, units = study.design, {sample.unit for sample in study.samples}
    text = format_count(len(study.images_by_result), "image")
    if study.movies:
        frame_count = len({image.result_name for image in study.images if image.movie})
        still_count = len(study.images_by_result) - frame_count
        text = f"{format_count(len(study.movies), 'movie')} ({format_count(frame_count, 'frame')})"
        text += f" and {format_count(still_count, 'image')}" if still_count else ""
    if design.unit != "image":
        text += f" from {format_count(len(units), design.unit)}"
    if design.block:
        text += f" in {format_count(len({unit.block for unit in units}), design.block)}"
    return text


def _describe_design(study: Study) -> str:
    design, unit = study.design, format_singular(study.design.unit)
    factors = [factor for factor in design.factors if len(factor.levels) > 1]
    sample_sizes = "; ".join(
        f"{len(by_unit)} in {study.summarized.design.format_group(group)}"
        for group, by_unit in study.summarized.primary_values.items()
    )
    text = f"The study comprised {format_study_size(study)}{'' if factors else ' in one group'}. "
    for factor in factors:
        name = format_singular(factor.name)
        levels = _format_levels(study, factor, factor.levels) or format_list(
            factor.levels, len(factor.levels)
        )
        text += (
            f"The {'groups' if name == 'group' else f'levels of {name}'} were {levels}"
            f"{', in that order' if factor.is_ordered else ''}, and were compared "
            f"{f'within each {unit}' if factor.is_within else f'between {format_plural(unit)}'}. "
        )
    text += f"The {unit} was the unit of analysis (n = {sample_sizes})."
    image_counts = [len(sample.image_names) for sample in study.samples]
    if max(image_counts) > 1:
        count_range = " to ".join(map(str, sorted({min(image_counts), max(image_counts)})))
        column = find_summary_column(study.primary)
        text += f" Each value was pooled from {count_range} images"
        if column and column.denominator:
            text += (
                ", by dividing the sum of the measure's numerators by the sum of its denominators"
            )
        elif study.primary not in study.event_metrics:
            text += ", by averaging the primary measure"
        text += "."
    if study.movies:
        text += (
            f" Frames were not counted as replicates. Time courses show the mean of the "
            f"{format_plural(unit)} with its pointwise 95% t interval."
        )
    if study.event_metrics:
        text += (
            f" Cells and breaks were tracked from frame to frame. Each {unit}'s event rate was its "
            "event count divided by its border-time or cell-time at risk. Breaks that were not "
            "seen to open were excluded, and those not seen to close were right-censored."
        )
    return text


def _format_levels(study: Study, factor: Factor, levels: Sequence[str]) -> str:
    """Return `levels` as ranges if `factor` is a long time factor, or else ""."""
    is_long = study.has_long_time_factor and factor == study.time_factor
    return format_time_points(levels) if is_long else ""


def _describe_image_analysis(study: Study) -> str:
    runs = [images[0].metadata for images in study.images_by_result.values()]
    setting = partial(format_setting, images=study.images)
    resolution = ""
    for column in ("shortest_detectable_break_px", "shortest_detectable_break_um"):
        if lengths := [i.summary[column] for i in study.images if math.isfinite(i.summary[column])]:
            length = format_quantity(median(lengths), column)
            resolution = f" The shortest detectable break was {length} (median over images)."
    border_source = {"traced": "traced automatically", "mask": "taken from segmentation masks"}.get(
        setting("border source"), "traced automatically or taken from segmentation masks"
    )
    edit_count = sum(run["summary"]["edit_count"] or 0 for run in runs)
    corrections = (
        f"The analysis included {format_count(edit_count, 'manual correction')}."
        if edit_count
        else "No manual corrections were made."
    )
    definition = re.sub(r"\. (?=\d)", ". A value of ", format_definition(study.primary))
    return (
        f"Images were analysed with TJ Skeleton {setting('version')} (model checksum "
        f"{setting('model')}), which is based on the method described in {_METHOD_SOURCE}."
        f"{_describe_input_settings(runs)} Cell borders were {border_source} and graded in channel "
        f"{setting('channel')}. A border was considered unstained where its contrast was below "
        f"{setting('break threshold')} of that of its neighbours.{resolution} Borders affected by "
        f"defocus, noise or artefacts were not graded.{_describe_secondary_channels(study)}"
        f"{_describe_flatmounts(runs)}{_describe_zones(study)} {corrections} The primary measure was "
        f"{format_title(study.primary).lower()}, defined as the "
        f"{definition[:1].lower()}{definition[1:]} {_VALIDATION_STATEMENT}"
    )


def _describe_quality_control(study: Study) -> dict[str, str]:
    """Return the paragraph by its heading, or nothing if no image has a rating."""
    results = (study.before_exclusion or study).images_by_result.values()
    if not any(ratings := [images[0].quality for images in results]):
        return {}
    text = f"The quality of each image was rated automatically ({format_quality_counts(ratings)})."
    if limits := study.detection_limits.values():
        text += (
            " The detection limit for border loss, the median over a group's images, was "
            f"{format_range(limits)}."
        )
    if study.unreliable_results:
        text += (
            " Unreliable images were included, and the primary analysis was repeated without them."
        )
    return {"Quality control": text}


def _describe_input_settings(runs: Sequence[Row]) -> str:
    """Describe the pixel sizes, projections and cell diameters. `runs` has an item per image."""

    def describe_values(template: str, values: Sequence[str]) -> str:
        """Return `template` with the distinct non-empty `values`, counted if the images differ."""
        counts = Counter(filter(None, values))
        items = [
            value if count == len(values) else f"{value} ({format_count(count, 'image')})"
            for value, count in counts.items()
        ]
        return template.format(" or ".join(items)) if items else ""

    pixel_sizes, projections, diameters = [], [], []
    for run in runs:
        settings, pixel_size_um = run["settings"], run["summary"]["pixel_size_um"]
        pixel_sizes.append(f"{pixel_size_um:.3g} µm" if pixel_size_um else "unknown")
        diameter_px = settings["cell_diameter_px"]
        extent = "movie" if FRAME_FILE in run["files"] else "image"
        diameters.append(
            f"set to {diameter_px:g} pixels" if diameter_px else f"estimated from each {extent}"
        )
        if run["slices"] > 1:
            name = _PROJECTION_NAMES.get(settings["projection"], settings["projection"])
            slices = f"slices {settings['slices']}" if settings["slices"] else "all slices"
            projections.append(f"{name} projection of {slices}")
    return (
        describe_values(" The pixel size was {}.", pixel_sizes)
        + describe_values(" Stacks were reduced to one plane by {}.", projections)
        + describe_values(" The cell diameter was {}.", diameters)
    )


def _describe_flatmounts(runs: Sequence[Row]) -> str:
    if not (flatmount_count := sum(bool(run.get("is_whole_mount")) for run in runs)):
        return ""
    return (
        f" In {format_count(flatmount_count, 'flatmount')}, the slide background and any optic "
        "nerve head were excluded."
    )


def _describe_zones(study: Study) -> str:
    counts = Counter(
        "drawn manually" if image.metadata.get("zones_sha256") else "concentric rings"
        for image, *_ in study.images_by_result.values()
        if image.zone
    )
    items = [
        kind if len(counts) == 1 else f"{kind} in {format_count(count, 'image')}"
        for kind, count in counts.items()
    ]
    return f" Zones were {format_list(items)}." if items else ""


def _describe_secondary_channels(study: Study) -> str:
    runs = [image.metadata for image in study.images]
    measured_channels = sorted({c for run in runs for c in run.get("measured_channels", ())})
    nuclei_channels = sorted({run.get("nuclei_channel") or 0 for run in runs} - {0})
    text = "".join(
        f" Channel {channel} was measured along the same borders, after registration."
        for channel in measured_channels
    )
    if nuclei_channels:
        text += f" Nuclei were counted in channel {' or '.join(map(str, nuclei_channels))}."
    return text


def _describe_statistics(study: Study, tests: HypothesisTests) -> str:
    design = study.design
    if study.primary in LOSS_METRICS and study.is_loss_undetected:
        return (
            "Mean border loss was below the detection limit in every group, so the primary measure "
            "was not tested. All other measures were exploratory."
        )
    comparisons, effects = (
        [row for row in select_rows(rows, [study.primary]) if not row["note"]]
        for rows in (tests.comparisons, tests.effects)
    )
    sentences = [
        _describe_comparison_family(study, factor, family)
        for factor in design.factors
        if (family := [row for row in comparisons if row["factor"] == factor.name])
    ]
    if comparisons:
        sentences.append(
            f"Tests were two-sided, with a significance level of {SIGNIFICANCE_LEVEL}, and 95% "
            "confidence intervals were not adjusted for multiple comparisons."
        )
    if any(row.get("is_undetected") for row in select_rows(tests.comparisons, [study.primary])):
        sentences.append("No p-value is reported for two groups below the detection limit.")
    if len(study.groups) == 2:  # the F-test is then equivalent to the t-test
        effects = []
    for test in dict.fromkeys(row["test"] for row in effects):
        terms = [format_term_phrase(row["term"]) for row in effects if row["test"] == test]
        test_name = _EFFECT_TEST_NAMES[test.removesuffix(BLOCKS_SUFFIX)]
        if test.endswith(BLOCKS_SUFFIX):
            test_name += f", including a term for each {format_singular(design.block or '')}"
        sentences.append(f"We tested {format_list(terms)} by {test_name}.")
    if effects and design.is_paired:
        units = format_count(effects[0]["n"], design.unit)
        sentences.append(f"These analyses included the {units} with a complete set of values.")
    if not sentences:
        return "The primary measure was not tested."
    if (offset := tests.transforms[study.primary].log_offset) is not None:
        sentences.append(
            f"Values were log-transformed for testing, after adding {format_number(offset)} "
            f"({LOG_OFFSET_FRACTION:.0%} of their mean). Means and differences are reported in the "
            "original units. Confidence limits were back-transformed, or computed from the "
            "untransformed values where zeros or outliers made back-transformation unreliable."
        )
    if design.unit == "image":
        noun = "movies" if study.movies else "images"
        sentences.append(
            f"{noun.capitalize()} were treated as independent, although {noun} of one culture are not."
        )
    sentences.append(
        "All other measures were exploratory, and were not adjusted for multiple testing."
    )
    return " ".join(sentences)


def _describe_comparison_family(study: Study, factor: Factor, family: list[Row]) -> str:
    design = study.design
    other_factors = [format_singular(f.name) for f in design.factors if f is not factor]
    subject = f"Within each {other_factors[0]}, we" if other_factors else "We"
    levels = list(dict.fromkeys(row["group"] for row in family))
    names = _format_levels(study, factor, levels) or format_list(
        (format_level(factor.name, level) for level in levels), len(levels)
    )
    test_names = " or, where they shared no unit, ".join(
        name.format(block=format_singular(design.block or ""))
        for test, name in _COMPARISON_TEST_NAMES.items()
        if any(row["test"] == test for row in family)
    )
    family_size = family[0]["family_size"]
    correction = f", with Holm's correction for {family_size} comparisons"
    return (
        f"{subject} compared {names} with "
        f"{format_level(factor.name, factor.control)} by {test_names}{correction if family_size > 1 else ''}."
    )
