"""CSV output: UTF-8, an empty field for a missing value, and text escaped for spreadsheets."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import arro3.core as arrow
import numpy as np
from arro3.io import write_csv
from numpy.typing import NDArray

from tj_skeleton.io.atomic import write_text
from tj_skeleton.io.spreadsheets import escape_formula

_FLOAT_FORMAT = "%.7g"  # resolves 0.01 px at the largest image coordinate
_TEXT_COLUMNS = ("roi", "zone")
_FLOAT32_INTEGER_LIMIT = 2**24


def write_rows(path: Path, rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> None:
    """Write a small table atomically. A value that is absent from a row, None or NaN is empty."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(escape_formula, columns))
    writer.writerows([_format_value(row.get(column)) for column in columns] for row in rows)
    write_text(path, buffer.getvalue())


def _format_value(value: Any) -> Any:
    if isinstance(value, float):
        return "" if np.isnan(value) else _FLOAT_FORMAT % value
    return escape_formula(value) if isinstance(value, str) else value


def write_measures(
    path: Path, table: Any, *, separator: str = ",", missing_value: str = "", append: bool = False
) -> None:
    """Write a large table with Arrow's CSV writer, which is over ten times as fast as pandas'.

    Parameters
    ----------
    table : DataFrame, or dict of (N,) arrays
        `roi`, `zone` and arrays of str are text. Numbers are written with float32 precision.
    missing_value : str
        Text for a non-finite value.
    append : bool
        Append the rows to `path`, without a header.
    """
    columns: dict[str, Any] = {
        name: _convert_text(name, list(table[name]))
        if name in _TEXT_COLUMNS or np.asarray(table[name]).dtype.kind == "U"
        else _convert_numbers(np.asarray(table[name], float))
        for name in table
    }
    with path.open("ab" if append else "wb") as file:
        arrow_table = arrow.Table.from_pydict(columns)
        write_csv(arrow_table, file, header=not append, delimiter=separator, null=missing_value)


def _convert_text(column: str, values: list[str]) -> arrow.Array:
    if column != "roi":  # ROI names are generated, and need no escaping
        escaped = {
            value: escape_formula(value).encode(errors="backslashreplace").decode()
            for value in set(values)
        }
        values = [escaped[value] for value in values]
    return arrow.Array(values, arrow.DataType.string())


def _convert_numbers(values: NDArray[Any]) -> arrow.Array:
    """Return int64 if all values are integral, and null for each non-finite value."""
    is_missing = ~np.isfinite(values)
    values = np.where(is_missing, 0, values)
    magnitude = np.abs(values).max(initial=0)
    if magnitude < 2**63 and (values == np.rint(values)).all():
        values = values.astype(np.int64)
    elif magnitude < _FLOAT32_INTEGER_LIMIT:
        values = values.astype(np.float32)
    array = arrow.Array.from_numpy(values)
    if is_missing.any():
        return arrow.Array(np.ma.array(values, mask=is_missing).tolist(), array.type)
    return array
