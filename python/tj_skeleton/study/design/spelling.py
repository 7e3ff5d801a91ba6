"""Resolving names that differ only in case: `AA` and `Aa` are two genotypes, but `M1` may be `m1`."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from tj_skeleton.errors import InputError
from tj_skeleton.study.design.level_parsing import fold_name, normalize_name
from tj_skeleton.study.design.sample_sheet import REGION, SampleSheet, SheetRow
from tj_skeleton.study.formatting import format_list

_RowsByVariant = dict[str, list[SheetRow]]  # the most frequent case variant comes first


def unify_spellings(sheet: SampleSheet, *, ignore_case: bool) -> tuple[SampleSheet, list[str]]:
    """Return a copy of `sheet` with one spelling for each name, and a note on each decision."""
    sheet = replace(sheet, rows_by_image={n: dict(row) for n, row in sheet.rows_by_image.items()})
    rows, notes = sheet.rows, []
    design_columns = [*sheet.factors, *filter(None, [sheet.block]), sheet.unit]
    region_columns = [REGION] if any(REGION in row for row in rows) else []
    for column in dict.fromkeys(design_columns + region_columns):
        normalize = normalize_name if column in design_columns else fold_name
        is_factor = column in sheet.factors
        first_spellings: dict[str, str] = {}
        for row in rows:
            row[column] = first_spellings.setdefault(normalize(row[column]), row[column])
        for variants in _group_case_variants(row[column] for row in rows):
            by_variant = {name: [row for row in rows if row[column] == name] for name in variants}
            if ignore_case or (is_factor and _is_typing_error(by_variant, sheet)):
                for name in variants[1:]:
                    if not ignore_case:
                        notes.append(f"The {column} {name} is read as {variants[0]}.")
                    for row in by_variant[name]:
                        row[column] = variants[0]
            elif is_factor and all(len(_collect_units(r, sheet)) > 1 for r in by_variant.values()):
                notes.append(
                    f"{format_list(variants)} differ only in letter case, and are treated as "
                    f"distinct. If they are one {column}, add --ignore-case."
                )
            elif not (column == sheet.unit and _is_separated_by_factor(by_variant, sheet)):
                raise InputError(
                    f"In the column {column}, {format_list(variants)} differ only in letter case. "
                    "If they are the same, add --ignore-case. If not, rename one."
                )
    return sheet, notes


def _group_case_variants(names: Iterable[str]) -> list[list[str]]:
    """Return each set of names that differ only in case, with the most frequent name first."""
    by_folded_name = defaultdict(list)
    for name, _ in Counter(names).most_common():
        by_folded_name[fold_name(name)].append(name)
    return [variants for variants in by_folded_name.values() if len(variants) > 1]


def _collect_units(rows: Iterable[SheetRow], sheet: SampleSheet) -> set[tuple[str, str]]:
    return {(unit.block, normalize_name(unit.name)) for unit in map(sheet.get_unit, rows)}


def _is_typing_error(by_variant: _RowsByVariant, sheet: SampleSheet) -> bool:
    """Return whether each rare variant is in one row, whose unit also has the frequent variant."""
    majority_rows, *minorities = by_variant.values()
    return len(majority_rows) > 1 and all(
        len(rows) == 1 and _collect_units(rows, sheet) <= _collect_units(majority_rows, sheet)
        for rows in minorities
    )


def _is_separated_by_factor(by_variant: _RowsByVariant, sheet: SampleSheet) -> bool:
    """Return whether a between-unit factor distinguishes the variants, as for mice AA1 and Aa1."""
    for factor in sheet.factors:
        pairs = {(row[sheet.unit], row[factor]) for row in sheet.rows}
        is_between = len(pairs) == len({unit for unit, _ in pairs})
        if is_between and len({rows[0][factor] for rows in by_variant.values()}) == len(by_variant):
            return True
    return False
