"""Computing the content of a report, independently of any output format."""

from dataclasses import dataclass, replace

from tj_skeleton.measures.pooling import Ratio
from tj_skeleton.results.run_metadata import LENGTHS_BY_THRESHOLD_KEY
from tj_skeleton.study.design.model import Row, Sample
from tj_skeleton.study.design.study import Study
from tj_skeleton.study.formatting import format_list
from tj_skeleton.study.report.cells import AreaDistribution, compute_area_distribution
from tj_skeleton.study.report.methods_text import describe_methods
from tj_skeleton.study.report.quality_text import describe_quality, describe_sensitivity
from tj_skeleton.study.report.summary_text import describe_findings
from tj_skeleton.study.statistics.confounders import (
    ImagingComparison,
    compare_imaging,
    list_confounder_warnings,
)
from tj_skeleton.study.statistics.detection import run_study_tests
from tj_skeleton.study.statistics.hypothesis_tests import HypothesisTests
from tj_skeleton.study.statistics.time_courses import TimeCourses, compute_time_courses

THRESHOLD_METRIC = "break_fraction"  # `run.json` stores it at several break thresholds


@dataclass(frozen=True, kw_only=True)
class ReportContent:
    study: Study
    tests: HypothesisTests
    findings: list[str]  # sentences on the primary metric
    quality: str  # the number of images with each rating
    sensitivity: str  # the result without the unreliable images; empty if there are none
    warnings: list[str]  # possible confounders
    notes: list[str]  # assumptions and exclusions
    methods: dict[str, str]  # paragraphs by heading
    imaging: list[ImagingComparison]
    area_distribution: AreaDistribution
    by_region: dict[str, tuple[list[Sample], HypothesisTests]]
    threshold_comparisons: list[Row]
    time_courses: TimeCourses | None

    @property
    def quality_paragraphs(self) -> list[str]:
        return list(filter(None, [self.quality, self.sensitivity]))


def build_report_content(study: Study, scale: str) -> ReportContent:
    """Run all analyses of `study`. `scale` is "auto", "plain" or "log"."""
    tests = run_study_tests(study, study.metrics, scale, study.primary)
    if study.time_factor:  # events are too rare to compare frame by frame
        tests += run_study_tests(study.without_time_factor, study.event_metrics, scale)
    pooled = study.summarized
    imaging, area_distribution = compare_imaging(pooled), compute_area_distribution(pooled)
    by_region = {}
    for region in dict.fromkeys(image.region for image in study.images if image.region):
        subset = replace(study, images=[image for image in study.images if image.region == region])
        by_region[region] = subset.samples, run_study_tests(subset, study.metrics, scale)
    notes = study.notes + study.exclusions
    if study.track_warnings and study.primary in study.event_metrics:
        notes.append("Check the warnings from tracking, under Tracked events in the report.")
    if area_distribution.unreadable_images:
        notes.append(
            "Excluded from the cell table and the cell areas, as their cells.csv is missing or "
            f"corrupt: {format_list(area_distribution.unreadable_images)}."
        )
    return ReportContent(
        study=study,
        tests=tests,
        findings=describe_findings(study, tests),
        quality=describe_quality(study),
        sensitivity=describe_sensitivity(study, tests, scale),
        warnings=list_confounder_warnings(study, tests, imaging),
        notes=notes,
        methods=describe_methods(study, tests),
        imaging=imaging,
        area_distribution=area_distribution,
        by_region=by_region,
        time_courses=compute_time_courses(study),
        threshold_comparisons=_compare_at_thresholds(
            pooled, tests.transforms[THRESHOLD_METRIC].scale
        ),
    )


def _compare_at_thresholds(study: Study, scale: str) -> list[Row]:
    """Repeat the comparisons on `scale` at each break threshold that every result has stored."""
    rows = []
    lengths_by_image = [image.metadata[LENGTHS_BY_THRESHOLD_KEY] for image in study.images]
    for threshold in lengths_by_image[0]:
        if all(threshold in lengths for lengths in lengths_by_image):
            images = []
            for image, lengths in zip(study.images, lengths_by_image, strict=True):
                ratio = Ratio.from_terms(*lengths[threshold])
                by_stem = {**image.ratios.by_stem, THRESHOLD_METRIC: ratio}
                images.append(replace(image, ratios=replace(image.ratios, by_stem=by_stem)))
            tests = run_study_tests(replace(study, images=images), [THRESHOLD_METRIC], scale)
            rows += [row | {"threshold": threshold} for row in tests.comparisons]
    return rows
