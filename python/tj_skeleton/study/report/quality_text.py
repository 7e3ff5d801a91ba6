"""Sentences on the images' quality ratings, and on the result without the unreliable images."""

from tj_skeleton.study.design.model import Row
from tj_skeleton.study.design.study import Study
from tj_skeleton.study.formatting import (
    format_list,
    format_p_statement,
    format_quality_counts,
    format_quantity,
)
from tj_skeleton.study.report.summary_text import (
    describe_means,
    format_adjusted_p,
    format_comparison_name,
    format_term_phrase,
    is_significant,
    select_reported_effects,
)
from tj_skeleton.study.statistics.detection import run_study_tests
from tj_skeleton.study.statistics.hypothesis_tests import HypothesisTests, select_rows

_MAX_LISTED_COUNT = 4
_NOT_TESTED = "could not be tested"


def describe_quality(study: Study) -> str:
    """Return the number of images with each rating, including any that were excluded for it."""
    complete_study = study.before_exclusion or study
    ratings = [images[0].quality for images in complete_study.images_by_result.values()]
    text = f"Image quality: {format_quality_counts(ratings)}."
    if names := complete_study.unreliable_results:
        action = "Excluded as unreliable" if study.before_exclusion else "Unreliable, but included"
        text += f" {action}: {format_list(names, _MAX_LISTED_COUNT)}."
    if "" in ratings:
        text += " Results of an earlier version have no rating; analyse them again to get one."
    return text


def describe_sensitivity(study: Study, tests: HypothesisTests, scale: str) -> str:
    """Return whether the primary metric's conclusion holds without the unreliable images, if any."""
    if not study.unreliable_results:
        return ""
    reduced = study.exclude_unreliable()
    if not reduced.images:
        return "Every image is unreliable, so no conclusion can be drawn from them."
    reduced_tests = run_study_tests(reduced, [study.primary], scale)
    rows = _get_tests_by_name(study, tests, select_reported_effects(study, tests))
    reduced_rows = _get_tests_by_name(reduced, reduced_tests, reduced_tests.effects)
    changes = {
        name: outcome
        for name, row in rows.items()
        if (outcome := _format_outcome(reduced_rows.get(name))) != _format_outcome(row)
    }
    count = len(study.unreliable_results)
    subject = f"Without the {f'{count:,} unreliable images' if count > 1 else 'unreliable image'}"
    if changes:
        untested = [name for name, outcome in changes.items() if outcome == _NOT_TESTED]
        clauses = {
            name: f"{name} {outcome}{_format_details(study, reduced_rows.get(name))}"
            for name, outcome in changes.items()
        }
        listed = [clause for name, clause in clauses.items() if name not in untested]
        conclusion = "changes" if listed else "cannot be confirmed"
        if len(untested) > 1:
            listed.append(f"{len(untested)} of the {len(rows)} tests could not be repeated")
        elif untested:
            listed.append(clauses[untested[0]])
        text = f"{subject}, the conclusion {conclusion}: {_join_clauses(listed)}."
    elif all(_format_outcome(row) == _NOT_TESTED for row in rows.values()):
        text = f"{subject}: {describe_means(reduced)}"
    else:
        first_name, *other_names = rows
        details = "" if other_names else _format_details(study, reduced_rows.get(first_name))
        text = f"{subject}, the conclusion is the same{details}."
    return text + _describe_lost_samples(study.summarized)


def _join_clauses(clauses: list[str]) -> str:
    """Join by semicolons, because the name of a group or comparison may contain commas."""
    omitted_count = len(clauses) - _MAX_LISTED_COUNT
    suffix = f"; and {omitted_count} more" if omitted_count > 0 else ""
    return "; ".join(clauses[:_MAX_LISTED_COUNT]) + suffix


def _get_tests_by_name(study: Study, tests: HypothesisTests, effects: list[Row]) -> dict[str, Row]:
    """Return the primary metric's comparisons and `effects`, by a noun phrase."""
    comparisons = select_rows(tests.comparisons, [study.primary])
    return {format_comparison_name(study.design, row): row for row in comparisons} | {
        format_term_phrase(row["term"]): row for row in effects
    }


def _format_outcome(row: Row | None) -> str:
    """Return a predicate for a comparison or effect. `row` is None if one of its groups is empty."""
    if row and row.get("is_undetected"):
        return "showed no detectable loss"
    if not row or row["note"]:
        return _NOT_TESTED
    if not is_significant(row):
        return "showed no significant difference"
    if "difference" in row:
        return f"showed a significant {'increase' if row['difference'] > 0 else 'decrease'}"
    return f"showed a significant {row['direction'] + ' trend' if 'direction' in row else 'effect'}"


def _format_details(study: Study, row: Row | None) -> str:
    if not row or row.get("is_undetected"):
        return ""
    if "difference" not in row:
        return "" if row["note"] else f" ({format_p_statement(row['p_value'])})"
    sample_size = f"n = {row['n_group']} and {row['n_control']}"
    if row["note"]:
        return f" ({sample_size})"
    difference = format_quantity(row["difference"], study.primary)
    return f" (difference {difference}; {format_adjusted_p(row)}; {sample_size})"


def _describe_lost_samples(study: Study) -> str:
    """Name the groups of `study`, and the units of its other groups, that have no reliable image."""
    design = study.design
    kept = {(i.unit, i.group) for i in study.images if not i.is_unreliable}
    kept_groups = {group for _, group in kept}
    names = [design.format_group(group) for group in study.groups if group not in kept_groups]
    names += [
        f"{design.format_unit(sample.unit)} ({design.format_group(sample.group)})"
        for sample in study.samples
        if sample.group in kept_groups and (sample.unit, sample.group) not in kept
    ]
    return f" No image remains for {_join_clauses(names)}." if names else ""
