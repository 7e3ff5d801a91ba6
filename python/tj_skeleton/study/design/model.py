"""The data types of an experimental design: units, factors, blocks and samples."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tj_skeleton.study.formatting import format_level

Row = dict[str, Any]
Group = tuple[str, ...]  # one level of each factor


class Unit(NamedTuple):
    """An experimental unit, such as an animal, well or donor."""

    block: str  # empty if the design has no blocks
    name: str  # unique within `block`


@dataclass(frozen=True, kw_only=True)
class Factor:
    name: str
    levels: tuple[str, ...]  # in the trend test's order if `is_ordered`
    control: str
    is_within: bool = False  # a unit is measured at several levels, as with fellow eyes
    is_ordered: bool = False  # doses, ages or times, which get a trend test


@dataclass(frozen=True, kw_only=True)
class Design:
    unit: str  # a column of the sample sheet
    factors: tuple[Factor, ...]
    block: str | None = None  # a column of the sample sheet

    @property
    def groups(self) -> list[Group]:
        return list(itertools.product(*(factor.levels for factor in self.factors)))

    @property
    def is_paired(self) -> bool:
        return any(factor.is_within for factor in self.factors)

    @property
    def columns(self) -> list[str]:
        return [self.unit, *(factor.name for factor in self.factors), *filter(None, [self.block])]

    def get_labels(self, unit: Unit, group: Group) -> dict[str, str]:
        """Return a sample's value in each of `columns`."""
        return dict(zip(self.columns, (unit.name, *group, unit.block), strict=False))

    def get_groups(self, comparison: Row) -> list[Group]:
        """Return the two groups of a row of `statistics.csv`, with the control last."""
        return [
            tuple(comparison[end if f.name == comparison["factor"] else "at"] for f in self.factors)
            for end in ("group", "control")
        ]

    def format_group(self, group: Group) -> str:
        return ", ".join(map(format_level, (factor.name for factor in self.factors), group))

    def format_unit(self, unit: Unit) -> str:
        name = format_level(self.unit, unit.name)
        return f"{name} ({format_level(self.block, unit.block)})" if self.block else name


@dataclass(frozen=True)
class Sample:
    """One unit in one group, with its images pooled: one observation in the hypothesis tests."""

    unit: Unit
    group: Group
    values: Mapping[str, float]  # by metric
    image_names: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """The options of `tj-skeleton report`, before validation and normalisation."""

    unit: str | None = None
    factors: Sequence[str] = ()
    controls: Sequence[str] = ()
    orders: Sequence[str] = ()  # each lists one factor's levels, from lowest to highest
    worksheet: str | None = None
    block: str | None = None
    paired: bool = False
    pooled: Sequence[str] = ()
    ignore_case: bool = False
    primary: str | None = None
    scale: str = "auto"
    exclude_unreliable: bool = False
