"""The findings on the primary metric as sentences, for the top of the report and for the terminal."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from tj_skeleton.study.design.model import Design, Row
from tj_skeleton.study.design.study import LOSS_METRICS, Study, group_values
from tj_skeleton.study.formatting import (
    compute_range,
    format_count,
    format_level,
    format_list,
    format_number,
    format_p_statement,
    format_plural,
    format_quantity,
    format_range,
    format_singular,
    format_time_points,
    format_title,
)
from tj_skeleton.study.statistics.comparisons import BLOCKED_TEST, PAIRED_TEST
from tj_skeleton.study.statistics.effects import TREND_SUFFIX
from tj_skeleton.study.statistics.hypothesis_tests import (
    SIGNIFICANCE_LEVEL,
    HypothesisTests,
    compute_mean_interval,
    select_rows,
)

_MAX_DETAILED_COMPARISONS = 3  # so that the findings are visible without scrolling


def describe_findings(study: Study, tests: HypothesisTests) -> list[str]:
    """Return paragraphs on the primary metric that account for all of its comparisons.

    Significant results come first, and significant comparisons are sorted by descending size.
    """
    if study.primary in LOSS_METRICS and study.is_loss_undetected:
        return [_describe_undetected_loss(study)]
    comparisons = select_rows(tests.comparisons, [study.primary])
    significant = sorted(filter(is_significant, comparisons), key=lambda r: -abs(r["difference"]))
    others = [row for row in comparisons if not is_significant(row)]
    effects = select_reported_effects(study, tests)
    significant_effects = sorted(filter(is_significant, effects), key=lambda row: row["p_value"])
    leading_effects = significant_effects if len(study.design.factors) == 2 else []
    # An interaction qualifies the main effects, which then follow the comparisons that explain it.
    leading_effects = list(filter(_is_interaction, leading_effects)) or leading_effects

    texts = [_describe_effect(study, row) for row in leading_effects]
    # Neighbouring time points repeat each other.
    detailed_count = 1 if study.has_long_time_factor else _MAX_DETAILED_COMPARISONS
    texts += [_describe_comparison(study, tests, row) for row in significant[:detailed_count]]
    texts += _summarize_comparisons(study, significant[detailed_count:])
    texts += [_describe_effect(study, r) for r in significant_effects if r not in leading_effects]
    if all(row["note"] for row in comparisons):
        reasons = " ".join(dict.fromkeys(row["note"] for row in comparisons))
        if effects:
            reasons = reasons.replace("No p-value", "No two groups were tested")
        reasons = reasons or "There is one group, so no test was performed."
        texts.append(f"{describe_means(study)} {reasons}")
    elif len(comparisons) <= _MAX_DETAILED_COMPARISONS:
        texts += [_describe_comparison(study, tests, row) for row in others]
    else:
        texts += _summarize_comparisons(study, others)
    null_effects = " ".join(_describe_effect(study, r) for r in effects if not is_significant(r))
    return [*texts, null_effects] if null_effects else texts


def format_comparison_name(design: Design, row: Row) -> str:
    """Return a name such as "ko versus wt, in drug" for a `row` of `statistics.csv`."""
    name = " versus ".join(_format_compared_levels(row))
    return f"{name}, in {_format_other_level(design, row)}" if row["at"] else name


def format_term_name(term: str) -> str:
    """Return a name such as "interaction of genotype and dose" for a `term` of `effects.csv`."""
    names = _list_term_factors(term)
    if not term.endswith(TREND_SUFFIX):
        return names[0] if len(names) == 1 else f"interaction of {' and '.join(names)}"
    if len(names) == 1:
        return f"trend with {names[0]}"
    return f"linear interaction of {' and '.join(names)}"


def format_term_phrase(term: str) -> str:
    """Return a noun phrase such as "the effect of dose" for a `term` of `effects.csv`."""
    name = format_term_name(term)
    return f"the effect of {name}" if name == format_singular(term) else f"the {name}"


def format_adjusted_p(row: Row) -> str:
    """Return the p-value of a comparison, which is called adjusted if its family has others."""
    return format_p_statement(row["p_adjusted"], "adjusted p" if row["family_size"] > 1 else "p")


def _list_term_factors(term: str) -> list[str]:
    return [format_singular(name) for name in term.removesuffix(TREND_SUFFIX).split(":")]


def _format_compared_levels(row: Row) -> list[str]:
    return [format_level(row["factor"], row[column]) for column in ("group", "control")]


def _format_other_level(design: Design, row: Row) -> str:
    (other_factor,) = (factor.name for factor in design.factors if factor.name != row["factor"])
    return format_level(other_factor, row["at"])


def _format_interval(low: float, high: float) -> str:
    return f"95% CI {format_number(low, high - low)} to {format_number(high, high - low)}"


def _format_parts(values: Iterable[tuple[str, float]]) -> str:
    return " plus ".join(f"{format_number(v)} {format_title(part).lower()}" for part, v in values)


def is_significant(row: Row) -> bool:
    p_value: float = row["p_adjusted" if "p_adjusted" in row else "p_value"]
    return p_value < SIGNIFICANCE_LEVEL


def _is_interaction(row: Row) -> bool:
    return len(_list_term_factors(row["term"])) == 2


def select_reported_effects(study: Study, tests: HypothesisTests) -> list[Row]:
    """Return the tested effects, except a single factor's F-test that adds nothing to the rest."""
    rows = [row for row in select_rows(tests.effects, [study.primary]) if not row["note"]]
    if sum(len(factor.levels) > 1 for factor in study.design.factors) == 2:
        return rows
    trends = [row for row in rows if row["term"].endswith(TREND_SUFFIX)]
    comparisons = select_rows(tests.comparisons, [study.primary])
    if len(study.groups) == 2 or any(map(is_significant, comparisons + trends)):
        return trends
    return [row for row in rows if row in trends or is_significant(row)]


def _summarize_comparisons(study: Study, rows: Sequence[Row]) -> list[str]:
    """Return a sentence for each outcome among `rows`, which names its comparisons."""
    title = format_title(study.primary)
    if study.has_long_time_factor:
        title = f"At single time points, {title.lower()}"
    rows_by_template: dict[tuple[str, str, str], list[Row]] = defaultdict(list)
    for row in rows:
        if row["note"]:
            template = "Not tested:", "versus", f". {row['note']}"
        elif is_significant(row):
            direction = "higher" if row["difference"] > 0 else "lower"
            template = (
                f"{title} was also significantly {direction} in",
                "than in",
                ".",
            )
        else:
            template = f"{title} did not differ significantly, after adjustment, for", "versus", "."
        rows_by_template[template].append(row)
    sentences = []
    for (prefix, conjunction, suffix), outcome_rows in rows_by_template.items():
        names = "; ".join(_name_comparisons(study, outcome_rows, conjunction))
        sentences.append(f"{prefix} {names}{suffix}")
    return sentences


def _name_comparisons(study: Study, rows: Sequence[Row], conjunction: str) -> list[str]:
    """Return phrases that name all of `rows`, with ranges for the levels of a long time factor."""
    time_name = study.time_factor and study.has_long_time_factor and study.time_factor.name
    items_by_key = defaultdict(list)
    for row in rows:
        group, control = _format_compared_levels(row)
        context = f", in {_format_other_level(study.design, row)}" if row["at"] else ""
        if not time_name:
            items_by_key["", f" {conjunction} {control}{context}"].append(group)
        elif row["factor"] == time_name:
            items_by_key["", f" {conjunction} {control}{context}"].append(row["group"])
        else:
            items_by_key[f"{group} {conjunction} {control}, at ", ""].append(row["at"])
    return [
        prefix
        + (format_time_points(items) if time_name else format_list(items, len(items)))
        + suffix
        for (prefix, suffix), items in items_by_key.items()
    ]


def _describe_comparison(study: Study, tests: HypothesisTests, row: Row) -> str:
    design, metric = study.design, study.primary
    group, control = _format_compared_levels(row)
    subject = format_title(metric)
    if row["at"]:
        subject = f"In {_format_other_level(design, row)}, {subject.lower()}"
    means = " versus ".join(
        format_quantity(row[column], metric, row["difference"])
        for column in ("mean_group", "mean_control")
    )
    sample_size = (
        f"n = {format_count(row['n_group'], design.unit)}, paired"
        if row["test"] == PAIRED_TEST
        else f"n = {row['n_group']} and {row['n_control']} {format_plural(design.unit)}"
    )
    parts = _format_parts(
        (part_row["metric"], part_row["difference"])
        for part_row in select_rows(tests.comparisons, study.parts)
        if all(part_row[column] == row[column] for column in ("factor", "group", "at"))
    )
    parts = f" The difference is {parts}." if parts else ""
    if row["note"]:
        return f"{subject} in {group} and {control}: mean {means} ({sample_size}). {row['note']}{parts}"
    interval = _format_interval(row["ci_low"], row["ci_high"])
    if is_significant(row):
        direction = "higher" if row["difference"] > 0 else "lower"
        conclusion = f"was {direction} in {group} than in {control}"
    else:
        conclusion = f"did not differ significantly between {group} and {control}"
        if row["p_value"] < SIGNIFICANCE_LEVEL:  # the interval then excludes 0
            conclusion += f" after adjustment for {row['family_size']} comparisons"
            interval = f"unadjusted {interval}"
    if not math.isclose(row["difference"], row["mean_group"] - row["mean_control"], abs_tol=1e-9):
        means += f" before adjustment for {format_singular(design.block or '')}"
    within = f" within {format_plural(design.block or '')}" if row["test"] == BLOCKED_TEST else ""
    return (
        f"{subject} {conclusion}: mean {means}, a difference{within} of "
        f"{format_quantity(row['difference'], metric)} "
        f"({interval}; {format_adjusted_p(row)}; {sample_size}).{parts}"
    )


def _describe_effect(study: Study, row: Row) -> str:
    """Return a sentence for a `row` of `effects.csv`."""
    names, title = _list_term_factors(row["term"]), format_title(study.primary)
    is_trend, has_effect = row["term"].endswith(TREND_SUFFIX), is_significant(row)
    details = (
        f"{format_p_statement(row['p_value'])}; n = {format_count(row['n'], study.design.unit)}"
    )
    if is_trend:
        details += "".join(
            f"; {format_singular(factor.name)} in the order {', '.join(factor.levels)}"
            for factor in study.design.factors
            if factor.is_ordered
            and factor != study.time_factor
            and format_singular(factor.name) in names
        )
    on_scale = ", on a log scale," if row["scale"] == "log" else ""
    if _is_interaction(row):
        predicate = "depended" if has_effect else "did not depend significantly"
        if is_trend and not study.design.factors[1].is_ordered:
            names.reverse()
        subject = f"The {'trend with' if is_trend else 'effect of'} {names[1]}{on_scale}"
        return f"{subject} {predicate} on {names[0]} (interaction, {details})."
    if is_trend:
        change = {"rising": "increased", "falling": "decreased"}[row["direction"]]
        predicate = change if has_effect else "had no significant trend"
        factor = "from group to group" if names == ["group"] else f"with {names[0]}"
        return f"{title} {predicate} {factor} (trend test, {details})."
    test = "main effect" if len(study.design.factors) == 2 else "analysis of variance"
    if not has_effect:
        return f"{title} did not differ significantly by {names[0]} ({test}, {details})."
    if study.has_long_time_factor and study.time_factor and row["term"] == study.time_factor.name:
        return f"{title} changed over time ({test}, {details})."
    means = _describe_marginal_means(study, row["term"])
    return f"{title} differed by {names[0]}: mean {means} ({test}, {details})."


def _describe_marginal_means(study: Study, factor_name: str) -> str:
    """List the mean at each level of a factor, with equal weights for the other factor's levels."""
    factor_names = [factor.name for factor in study.design.factors]
    index, group_means = factor_names.index(factor_name), defaultdict(list)
    for group, by_unit in study.primary_values.items():
        group_means[format_level(factor_name, group[index])].append(fmean(by_unit.values()))
    means = {level: fmean(values) for level, values in group_means.items()}
    resolution = compute_range(means.values())
    text = format_list(
        f"{format_quantity(mean, study.primary, resolution)} in {level}"
        for level, mean in means.items()
    )
    other_names = [format_plural(name) for name in factor_names if name != factor_name]
    return ", averaged over ".join([text, *other_names])


def _describe_undetected_loss(study: Study) -> str:
    pooled, losses = study.summarized, group_values(study.summarized.samples, "border_loss")
    means = format_list(
        f"{fmean(by_unit.values()):.3f} in {pooled.design.format_group(group)} (n = {len(by_unit)})"
        for group, by_unit in losses.items()
    )
    limit = format_range(study.undetected_groups.values())
    text = f"No border loss was detected: mean {means}, below the detection limit of {limit}."
    if len(study.groups) > 1:
        text += " The groups were therefore not tested, and a smaller difference is not ruled out."
    if names := [
        i.name for i in study.images if i.summary["border_loss"] > i.summary["detection_limit"]
    ]:
        text += f" Loss exceeded the image's own limit in {format_list(names, 4)}."
    return text


def describe_means(study: Study) -> str:
    """Describe each group's mean and its parts, for a study in which no comparison was tested."""
    study, is_pooled = study.summarized, study.has_long_time_factor
    intervals = {
        group: compute_mean_interval(by_unit.values(), study.primary)
        for group, by_unit in study.primary_values.items()
    }
    resolution = compute_range(mean for mean, _, _ in intervals.values())
    items: list[str] = []
    part_items = []
    for group, by_unit in study.primary_values.items():
        (mean, low, high), name = intervals[group], study.design.format_group(group)
        interval = f"{_format_interval(low, high)}; " if math.isfinite(low) else ""
        count = len(by_unit) if items else format_count(len(by_unit), study.design.unit)
        value = format_quantity(mean, study.primary, resolution) if by_unit else "undefined"
        items.append(f"{value} in {name} ({interval}n = {count})")
        samples = [s for s in study.samples if s.group == group and s.unit in by_unit]
        if samples and study.parts:
            parts = _format_parts((p, fmean(s.values[p] for s in samples)) for p in study.parts)
            part_items.append(f"{parts} in {name}")
    subject = format_title(study.primary) + (" over all time points" if is_pooled else "")
    text = f"{subject} was {format_list(items, len(items))}."
    if 0 < len(part_items) <= _MAX_DETAILED_COMPARISONS + 1:  # otherwise the plots show the parts
        text += f" Its components were {'; '.join(part_items)}."
    return text
