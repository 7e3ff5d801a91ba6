"""Normalising the names in a sample sheet, and parsing factor levels as quantities."""

import itertools
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence

from tj_skeleton.errors import InputError

_QUANTITY = re.compile(
    r"(?P<prefix>\D*?) ?"
    r"(?P<number>(?:(?<!\w)-)?(?:\d{1,3}(?: \d{3})+|\d*[.,]?\d+)(?:[eE][-+]?\d+)?) ?(?P<unit>\D*)"
)
_RANGE = re.compile(r"^(\d+(?:\.\d+)?)-(\d+(?:\.\d+)?)(?= \D+$)")  # a ring such as "500-1000 um"
_POWER_OF_TEN = re.compile(
    r"(?<![\d.,])(?:([\d.,]+) ?[x*\N{MULTIPLICATION SIGN}] ?)?10\^([-+]?\d+)"
)
_MOLAR_POWER = re.compile(
    r"^((?:[\d.,]+ ?[x*\N{MULTIPLICATION SIGN}] ?)?10)(-\d+ ?(?:M|mol/[lL]))$"
)
_SUPERSCRIPT = re.compile(r"(?<=10)(?=[⁻⁺⁰¹²³⁴-⁹])")
_MINUS_SIGN = re.compile(r"^[-\u2010-\u2014\u2212] ?|[\u2010-\u2014\u2212]")
_SI_PREFIXES = {
    "p": 1e-12, "n": 1e-9, "u": 1e-6, "\N{GREEK SMALL LETTER MU}": 1e-6, "m": 1e-3, "": 1.0,
}  # fmt: skip
_SECONDS_PER_UNIT = {
    "s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600,
    "d": 86_400, "day": 86_400, "w": 604_800, "wk": 604_800, "week": 604_800,
    "mo": 2_630_000, "month": 2_630_000, "y": 31_560_000, "yr": 31_560_000, "year": 31_560_000,
}  # fmt: skip
# "P30" and "day 7" are quantities, whereas "clone 2" is categorical.
_QUANTITY_PREFIXES = {"", "p", "e", "d", "t", "day", "week", "month", "passage", "dose"}
_AMOUNT_UNITS = ("m", "g", "l", "mol")  # "m" is molar, or metres
# A control with one of these words precedes any quantity, whereas "adult" does not.
_BASELINE_WORDS = {
    "control", "ctrl", "ctl", "con", "vehicle", "veh", "untreated", "unstimulated", "uninjured",
    "uninfected", "sham", "mock", "naive", "baseline", "basal", "before", "pre", "none", "no",
    "dmso", "pbs", "saline", "placebo",
}  # fmt: skip


class AmbiguousOrderError(ValueError):
    """The levels are a series, but their names do not determine its order. The text is the reason."""


def normalize_name(text: str) -> str:
    """Return `text` in Unicode NFKC form, with single spaces and no trailing full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).rstrip(".")


def fold_name(text: str) -> str:
    """Return `text` normalised and case-folded, as a key for case-insensitive comparison."""
    return normalize_name(text).casefold()


def sort_levels(levels: Sequence[str], control: str | None) -> tuple[list[str], bool]:
    """Return `levels` with any quantities in ascending order, and whether all form one series.

    A non-numeric level starts the series if it is `control`, as "vehicle" is. Otherwise it comes
    last, and there is no series. Raises `AmbiguousOrderError` if the series could have another order.
    """
    quantities = parse_quantities(levels)
    if quantities is None:
        return list(levels), False
    ascending = sorted(quantities, key=quantities.__getitem__)
    for lower, higher in itertools.pairwise(ascending):
        if math.isclose(quantities[lower], quantities[higher]):
            raise InputError(f"{lower} and {higher} are the same quantity. Use one spelling.")
    non_numeric = [level for level in levels if level not in quantities]
    if control is None or control not in non_numeric:
        return ascending + non_numeric, not non_numeric
    words = set(re.findall(r"\w+", fold_name(control)))
    is_solvent = all(map(str.isalpha, words)) and _is_amount(ascending[-1])
    if "positive" in words or not (words & _BASELINE_WORDS or is_solvent):
        raise AmbiguousOrderError(f"{control} may come before or after {ascending[0]}")
    return [control, *ascending], True


def parse_quantities(levels: Sequence[str]) -> dict[str, float] | None:
    """Return the value of each level in a common unit, as for "500 nM" and "2 µM".

    One level may be non-numeric, such as "vehicle", and is omitted. A range is read as its midpoint.
    The result is None unless the other levels are quantities of one dimension. Raises
    `AmbiguousOrderError` if the values may not give the intended order.
    """
    texts = _normalize_numbers(levels)
    matches = {
        level: match
        for level, text in texts.items()
        if (match := _QUANTITY.fullmatch(_RANGE.sub(_format_midpoint, text)))
    }
    if len(matches) < max(2, len(levels) - 1):
        return None
    values, dimensions = {}, {}
    for level, match in matches.items():
        prefix, (multiplier, base_unit) = match["prefix"].casefold(), _parse_unit(match["unit"])
        values[level] = float(match["number"].replace(",", ".").replace(" ", "")) * multiplier
        if not base_unit and prefix not in _QUANTITY_PREFIXES:
            return None
        dimensions[level] = (prefix, base_unit)
    nonzero_dimensions = {dimensions[level] for level, value in values.items() if value}
    if len(nonzero_dimensions) > 1:
        return None
    for level, other in itertools.permutations(values, 2):
        if not values[level] and not _has_same_origin(dimensions[level], dimensions[other]):
            raise AmbiguousOrderError(f"{level} may come before or after {other}")
    _validate_ranges({level: texts[level] for level in values}, values)
    # "1.500" is ambiguous unless another level, such as "6.25", shows a decimal separator.
    for name, separator in (("comma", ","), ("point", ".")):
        numbers = {level: m["number"] for level, m in matches.items() if separator in m["number"]}
        if numbers and all(re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", n) for n in numbers.values()):
            raise InputError(
                f"The {name} in {next(iter(numbers))} may mark thousands or decimals. Write "
                "thousands without it, or add a 0 to the decimals."
            )
    return values


def _normalize_numbers(levels: Sequence[str]) -> dict[str, str]:
    """Return each level's text with ASCII minus signs, and with powers of ten in E notation."""
    texts = [_MINUS_SIGN.sub("-", normalize_name(_SUPERSCRIPT.sub("^", name))) for name in levels]
    # A CSV file loses the superscript of "10⁻⁹ M". Two ranges would not both start at 10.
    if sum(bool(_MOLAR_POWER.match(text)) for text in texts) > 1:
        texts = [_MOLAR_POWER.sub(r"\1^\2", text) for text in texts]
    texts = [_POWER_OF_TEN.sub(lambda match: f"{match[1] or 1}e{match[2]}", text) for text in texts]
    return dict(zip(levels, texts, strict=True))


def _has_same_origin(zero: tuple[str, str], other: tuple[str, str]) -> bool:
    """Return whether two (prefix, base unit) scales start at the same point.

    "day 0" and "2 weeks" do, whereas "P0" counts from birth and "E16" from conception.
    """
    if zero == other or (zero == ("", "") and other[0] != "e"):
        return True
    return all(
        prefix in _QUANTITY_PREFIXES - {"e"} and unit.partition("/")[0] in ("", "s", *_AMOUNT_UNITS)
        for prefix, unit in (zero, other)
    )


def _validate_ranges(texts: Mapping[str, str], values: Mapping[str, float]) -> None:
    """Reject a range that descends, contains another level's value, or may be a power of ten."""
    for level, text in texts.items():
        if not (match := _RANGE.match(text)):
            continue
        low, high = float(match[1]), float(match[2])
        if low >= high or _MOLAR_POWER.match(text):
            raise AmbiguousOrderError(f"{level} may be a range or a power")
        half_width = values[level] * (high - low) / (high + low)
        for other, value in values.items():
            if other != level and abs(value - values[level]) < half_width * (1 - 1e-6):
                raise AmbiguousOrderError(f"{level} overlaps {other}")


def _is_amount(level: str) -> bool:
    """Return whether `level` ends in a unit of concentration, mass or length, and not of time."""
    unit = re.split(r"\d", normalize_name(level))[-1].strip()
    return unit == "%" or (unit != "m" and _parse_unit(unit)[1].partition("/")[0] in _AMOUNT_UNITS)


def _format_midpoint(range_match: re.Match[str]) -> str:
    return f"{(float(range_match[1]) + float(range_match[2])) / 2:.6f}"


def _parse_unit(text: str) -> tuple[float, str]:
    """Return the multiplier and the base unit: (60, "s") for "min"."""
    unit = text.casefold()
    if seconds := _SECONDS_PER_UNIT.get(unit.removesuffix("s") if len(unit) > 2 else unit):
        return seconds, "s"
    if match := re.fullmatch(
        f"([{''.join(_SI_PREFIXES)}]?)({'|'.join(_AMOUNT_UNITS)})(/.*)?", unit
    ):
        return _SI_PREFIXES[match[1]], match[2] + (match[3] or "")
    return 1.0, unit
