"""Deriving the `Design` from a sample sheet and the options. Ambiguous input raises `InputError`."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tj_skeleton.errors import InputError, prefix_errors
from tj_skeleton.study.design.level_parsing import (
    AmbiguousOrderError,
    fold_name,
    normalize_name,
    sort_levels,
)
from tj_skeleton.study.design.model import Design, Factor, ReportOptions, Unit
from tj_skeleton.study.design.sample_sheet import CULTURE_VESSELS, REGION, SampleSheet
from tj_skeleton.study.formatting import format_list, format_plural, format_singular

# Keywords in a column name, which determine how the column is interpreted.
_WITHIN_UNIT_KEYWORDS = {"region", "zone", "quadrant", "eye", "side"}
_BETWEEN_UNIT_KEYWORDS = {"group", "genotype", "strain", "sex", "line"}
_TIME_KEYWORDS = {"time", "timepoint"}  # a well may be imaged repeatedly, or fixed once
_SERIES_KEYWORDS = {"dose", "concentration", "conc", "age", "stage", "passage", *_TIME_KEYWORDS}
_REPLICATE_KEYWORDS = {"replicate", "rep"}  # for an animal, a replicate is just another image
_BLOCK_KEYWORDS = {
    "day", "date", "plate", "batch", "experiment", "run", "litter", "donor", *_REPLICATE_KEYWORDS,
}  # fmt: skip
# Columns that index a unit's images or describe the files.
_METADATA_KEYWORDS = {
    "image", "picture", "field", "fov", "position", "tile", "scene", "series", "stack", "slice",
    "file", "filename", "path", "folder", "note", "notes", "comment", "comments",
    "remark", "remarks", "quality", REGION,
}  # fmt: skip


def parse_design(sheet: SampleSheet, options: ReportOptions) -> tuple[Design, list[str]]:
    """Return the design, and notes on its assumptions and on the columns that it ignores."""
    varying_units = {
        name: varying for name in sheet.factors if (varying := _find_varying_unit(sheet, name))
    }
    for name, (unit, levels) in varying_units.items():
        if not options.paired and not _is_implicitly_paired(sheet, name, list(varying_units)):
            raise InputError(_format_pairing_error(sheet, unit, levels))
    notes = _validate_unused_columns(sheet)
    _validate_blocks(sheet)
    controls = _resolve_controls(sheet, options.controls)
    orders = _resolve_orders(sheet, options.orders, controls)
    factors = [
        replace(
            _build_factor(sheet, name, controls.get(name), orders.get(name)),
            is_within=name in varying_units,
        )
        for name in sheet.factors
    ]
    compared = [factor for factor in factors if len(factor.levels) > 1]
    if compared and not controls and not any(factor.is_ordered for factor in factors):
        raise InputError(
            f"The control group is not specified. Give --control one of: {_format_levels(sheet)}."
        )
    for factor in (factor for factor in compared if not factor.is_ordered):
        if factor.name not in controls:
            notes.append(
                f"No control is specified for {factor.name}, so {factor.control} is used. "
                "Add another --control to change it."
            )
        if len(factor.levels) > 2 and _has_keyword(factor.name, _SERIES_KEYWORDS):
            notes.append(
                f"The levels of {factor.name} have no evident order, so no trend is tested. "
                "To test one, give --order with the levels from lowest to highest."
            )
    if options.paired and not varying_units:
        notes.append(f"No {format_singular(sheet.unit)} is in two groups, so nothing is paired.")
    return Design(unit=sheet.unit, factors=tuple(factors), block=sheet.block), notes


def _has_keyword(column: str, keywords: set[str]) -> bool:
    return not keywords.isdisjoint(column.split("_"))


def _format_levels(sheet: SampleSheet) -> str:
    return "; ".join(", ".join(sheet.list_levels(name)) for name in sheet.factors)


def _find_varying_unit(
    sheet: SampleSheet, column: str, fixed_columns: Sequence[str] = ()
) -> tuple[Unit, list[str]] | None:
    """Return the first unit with two values in `column` at equal `fixed_columns`, and both values."""
    values_by_unit: dict[tuple[object, ...], dict[str, str]] = defaultdict(dict)
    normalize = normalize_name if column in sheet.factors else fold_name
    for row in sheet.rows:
        unit = sheet.get_unit(row)
        values = values_by_unit[unit, *(row[name] for name in fixed_columns)]
        values.setdefault(normalize(row[column]), row[column] or "(empty)")
        if len(values) > 1:
            return unit, list(values.values())
    return None


def _is_implicitly_paired(sheet: SampleSheet, factor: str, varying_factors: Sequence[str]) -> bool:
    """Return whether a name that occurs at several levels of `factor` is certainly one unit.

    It could be the two eyes of one mouse, or two different wells that were both numbered 1.
    """
    ambiguous_factors = [
        name
        for name in varying_factors
        if name != sheet.time_column and not _has_keyword(name, _WITHIN_UNIT_KEYWORDS)
    ]
    if factor not in ambiguous_factors:
        return True
    is_vessel = _has_keyword(sheet.unit, CULTURE_VESSELS)
    if _has_keyword(factor, _BETWEEN_UNIT_KEYWORDS):
        return False
    if is_vessel and not _has_keyword(factor, _TIME_KEYWORDS):
        return False
    if any(len(sheet.list_levels(f)) > 1 for f in sheet.factors if f not in varying_factors):
        return True  # the numbering does not restart at each level of the other factor
    has_numeric_names = all(name.isdigit() for name in sheet.list_levels(sheet.unit))
    return ambiguous_factors == [factor] and not is_vessel and not has_numeric_names


def _format_pairing_error(sheet: SampleSheet, unit: Unit, levels: Sequence[str]) -> str:
    noun = format_singular(sheet.unit)
    block_remedy = ", or give --block the column of the day or plate that they are numbered within"
    example = "" if _has_keyword(sheet.unit, CULTURE_VESSELS) else ", as with fellow eyes"
    return (
        f"{noun.capitalize()} {unit.name} is in both {format_list(levels)}. If these are different "
        f"{format_plural(sheet.unit)} with the same name, give each a unique name"
        f"{'' if sheet.block else block_remedy}. If it is the same {noun}{example}, add --paired."
    )


def _validate_unused_columns(sheet: SampleSheet) -> list[str]:
    """Reject a factor-like column that varies within a unit; return a note on those that do not."""
    rows, unused_factors = sheet.rows, []
    ignored_keywords = _METADATA_KEYWORDS
    if not _has_keyword(sheet.unit, CULTURE_VESSELS):
        ignored_keywords = ignored_keywords | CULTURE_VESSELS | _REPLICATE_KEYWORDS
    for column in rows[0]:
        is_time = column == sheet.time_column
        is_ignored = _has_keyword(column, ignored_keywords) and not is_time
        if is_ignored or column in (*sheet.columns, *sheet.pooled):
            continue
        units_by_value = defaultdict(set)
        for row in rows:
            units_by_value[fold_name(row[column])].add(sheet.get_unit(row))
        if not is_time and not any(
            value and len(units) > 1 for value, units in units_by_value.items()
        ):
            continue
        if varying := _find_varying_unit(sheet, column, sheet.factors):
            raise InputError(_format_pooling_error(sheet, column, *varying))
        combinations = {(fold_name(row[column]), *(row[f] for f in sheet.factors)) for row in rows}
        splits_a_group = len(combinations) > len({combination[1:] for combination in combinations})
        unit_count = len(set().union(*units_by_value.values()))
        if splits_a_group and 2 * len(units_by_value) <= unit_count:
            unused_factors.append(column)
    note = (
        f"The tests do not adjust for the sample sheet's {format_list(unused_factors)}. To do so, "
        f"give {'it' if len(unused_factors) == 1 else 'one'} as --factor or --block."
    )
    return [note] if unused_factors else []


def _format_pooling_error(sheet: SampleSheet, column: str, unit: Unit, values: list[str]) -> str:
    sentences = [
        f"{format_singular(sheet.unit).capitalize()} {unit.name} has images with {column} "
        f"{format_list(values)}, which would be pooled."
    ]
    factors = [name for name in sheet.factors if len(sheet.list_levels(name)) > 1]
    if len(factors) < 2:
        flags = " ".join(f"--factor {name}" for name in (*factors, column))
        sentences.append(f"To compare them, give {flags}.")
    if not sheet.block and _has_keyword(column, _BLOCK_KEYWORDS):
        sentences.append(
            f"If they are different {format_plural(sheet.unit)} with one name, give --block {column}."
        )
    sentences.append(f"To pool them, give --pool {column}.")
    if column == sheet.time_column:
        sentences.append("The report then still has the time courses and the tracked events.")
    return " ".join(sentences)


def _validate_blocks(sheet: SampleSheet) -> None:
    """Reject blocks that are fully confounded with a factor."""
    if not (block := sheet.block):
        return
    for factor in sheet.factors:
        pairs = {(row[block], row[factor]) for row in sheet.rows}
        if len(sheet.list_levels(factor)) > 1 and len(pairs) == len(sheet.list_levels(block)):
            raise InputError(
                f"Each {block} has only one {factor}, so their effects are confounded. Give --unit "
                f"{block}, and no --block. If the {format_plural(sheet.unit)} of a {block} are "
                "independent, give each a unique name instead."
            )


def _resolve_controls(sheet: SampleSheet, requested_controls: Iterable[str]) -> dict[str, str]:
    """Return the control level by factor. A level whose images all failed is a valid control."""
    levels = {name: sheet.list_levels(name) for name in sheet.factors}
    controls: dict[str, str] = {}
    for requested in requested_controls:
        candidates = [
            (name, level)
            for normalize in (normalize_name, fold_name)  # a case-sensitive match has priority
            for name in sheet.factors
            for level in (*levels[name], *(row.get(name, "") for row in sheet.rows_without_results))
            if name not in controls and level and normalize(level) == normalize(requested)
        ]
        if not candidates:
            raise InputError(
                f"No analysed image is in the group {requested!r}, or its factor already has a "
                f"control. Give --control one of: {_format_levels(sheet)}."
            )
        name, level = candidates[0]
        variants = {other for other in levels[name] if fold_name(other) == fold_name(requested)}
        if normalize_name(level) != normalize_name(requested) and len(variants) > 1:
            raise InputError(
                f"{requested} could be {' or '.join(sorted(variants))}. Give --control one of these."
            )
        controls[name] = level if level in variants or not variants else variants.pop()
    return controls


def _resolve_orders(
    sheet: SampleSheet, requested_orders: Iterable[str], controls: Mapping[str, str]
) -> dict[str, list[str]]:
    """Return the levels in the requested order, by factor. Levels without results are omitted."""
    orders: dict[str, list[str]] = {}
    for requested in requested_orders:
        entries = requested.split(";" if ";" in requested else ",")
        for name, normalize in itertools.product(sheet.factors, (normalize_name, fold_name)):
            levels = _list_factor_levels(sheet, name, controls.get(name))
            keys, level_keys = list(map(normalize, entries)), set(map(normalize, levels))
            absent_keys = {normalize(row.get(name, "")) for row in sheet.rows_without_results}
            is_unique = len(set(keys)) == len(keys) and len(level_keys) == len(levels)
            is_complete = level_keys <= set(keys) <= level_keys | absent_keys
            if name not in orders and is_unique and is_complete:
                by_key = {normalize(level): level for level in levels}
                orders[name] = [by_key[key] for key in keys if key in by_key]
                break
        else:
            raise InputError(
                f"--order {requested!r} does not list each level of one factor once. Separate them "
                f"by commas, or by semicolons if they have commas. They are: {_format_levels(sheet)}."
            )
    return orders


def _list_factor_levels(sheet: SampleSheet, name: str, control: str | None) -> list[str]:
    return list(dict.fromkeys([*filter(None, [control]), *sheet.list_levels(name)]))


def _build_factor(
    sheet: SampleSheet, name: str, control: str | None, order: list[str] | None
) -> Factor:
    levels, is_ordered = order or _list_factor_levels(sheet, name, control), bool(order)
    try:
        if not order:
            with prefix_errors(f"In the column {name}"):
                levels, is_ordered = sort_levels(levels, control)
    except AmbiguousOrderError as error:
        if len(levels) > 2:  # two levels get no trend test
            separator = ";" if any("," in level for level in levels) else ","
            raise InputError(
                f"The order of the levels of {name} is ambiguous: {error}. Give them from lowest "
                f'to highest, in the form --order "{separator.join(sheet.list_levels(name))}".'
            ) from error
    return Factor(
        name=name, levels=tuple(levels), control=control or levels[0], is_ordered=is_ordered
    )
