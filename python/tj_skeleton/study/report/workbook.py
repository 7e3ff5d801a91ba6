"""Writing `results.xlsx`: the study's tables, and a worksheet per metric in Prism's layout."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.styles import Alignment, Font
from openpyxl.utils import get_column_letter

from tj_skeleton.study.design.model import Row
from tj_skeleton.study.design.study import Study, group_values

_MAX_TITLE_LENGTH = 31  # Excel's limit for a worksheet name
_PROSE_COLUMN_WIDTH, _MIN_COLUMN_WIDTH = 120, 12  # in characters


class Table(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Row]


def write_workbook(
    path: Path, study: Study, tables: Mapping[str, Table], paragraphs: Iterable[str]
) -> None:
    """Write a worksheet of `paragraphs`, then one for each of `tables` and for each metric."""
    workbook = Workbook(write_only=True)
    text_rows = [[text] for text in ("TJ Skeleton report", *paragraphs)]
    _add_worksheet(workbook, "result", text_rows, is_prose=True)
    for name, (columns, rows) in tables.items():
        _add_worksheet(workbook, name, [columns, *([row.get(c) for c in columns] for row in rows)])
    for metric in dict.fromkeys(
        [*study.headline_metrics, *study.event_metrics, *study.other_metrics]
    ):
        source = study.without_time_factor if metric in study.event_metrics else study
        title = f"Prism {metric}"[:_MAX_TITLE_LENGTH]
        _add_worksheet(workbook, title, list(_generate_prism_rows(source, metric)))
    workbook.save(path)


def _generate_prism_rows(study: Study, metric: str) -> Iterator[Sequence[Any]]:
    """Yield a table with a column per group. In a paired design, each row is one named unit."""
    design, values = study.design, group_values(study.samples, metric)
    header = [design.format_group(group) if len(group) > 1 else group[0] for group in values]
    if design.is_paired:
        yield [design.unit, *header]
        for unit in dict.fromkeys(sample.unit for sample in study.samples):
            yield [design.format_unit(unit), *(by_unit.get(unit) for by_unit in values.values())]
    else:
        yield header
        yield from itertools.zip_longest(*(by_unit.values() for by_unit in values.values()))


def _add_worksheet(
    workbook: Workbook, title: str, rows: Sequence[Sequence[Any]], *, is_prose: bool = False
) -> None:
    worksheet = workbook.create_sheet(title)
    worksheet.freeze_panes = "A2"
    min_width = _PROSE_COLUMN_WIDTH if is_prose else _MIN_COLUMN_WIDTH
    for number, name in enumerate(rows[0], 1):
        worksheet.column_dimensions[get_column_letter(number)].width = max(min_width, len(name) + 3)

    def create_cell(value: Any, *, is_header: bool) -> Any:
        if not isinstance(value, str):
            return None if isinstance(value, float) and not math.isfinite(value) else value
        cell = WriteOnlyCell(worksheet, ILLEGAL_CHARACTERS_RE.sub(" ", value) or None)
        if value:
            cell.data_type = "s"  # otherwise text that starts with "=" becomes a formula
        if is_header:
            cell.font = Font(bold=True)
        if is_prose:
            cell.alignment = Alignment(wrap_text=True)
        return cell

    for index, row in enumerate(rows):
        worksheet.append([create_cell(value, is_header=index == 0) for value in row])
