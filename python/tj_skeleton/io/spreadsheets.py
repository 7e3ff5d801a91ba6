"""Reading user-supplied CSV and xlsx tables as text."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tj_skeleton.errors import InputError

_MAX_BYTES = 50_000_000
_HEADER_SEARCH_ROWS = 30
# Without a byte order mark, in order: Excel's "CSV UTF-8", its "CSV" on Windows and on macOS.
_ENCODINGS = ("utf-8", "windows-1252", "mac-roman")
_FORMULA_ESCAPE = re.compile(r"^'(?='*[=+\-@\t\r])")


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet program would evaluate it as a formula.

    `read_spreadsheet` removes the apostrophe again.
    """
    return "'" + text if _FORMULA_ESCAPE.match("'" + text) else text


def normalize_column_name(text: str) -> str:
    """Return `text` in lower case, with an underscore for each run of non-alphanumeric characters."""
    return re.sub(r"[\W_]+", "_", text.casefold()).strip("_")


@dataclass(frozen=True)
class Spreadsheet:
    name: str  # the filename, for error messages
    columns: tuple[str, ...]  # see `normalize_column_name`
    rows: dict[int, dict[str, str]]  # by 1-based line number

    def parse_numbers(self, column: str) -> list[float]:
        """Return the values of `column`, written with a decimal point or a decimal comma.

        Raises `InputError` for a value that is not a finite number, or if every comma in the table
        could be a thousands separator.
        """
        comma_numbers = [
            cell
            for row in self.rows.values()
            for cell in row.values()
            if re.fullmatch(r"-?\d+,\d+", cell)
        ]
        if comma_numbers and all(re.fullmatch(r"[1-9]\d{0,2},\d{3}", c) for c in comma_numbers):
            raise InputError(
                f"{self.name}: the comma in {comma_numbers[0]} may mark thousands or decimals. "
                "Use a decimal point and no thousands separator."
            )
        values = []
        for line_number, row in self.rows.items():
            try:
                value = float(row[column].replace(",", "."))
            except ValueError:
                value = math.nan
            if not math.isfinite(value):
                raise InputError(
                    f"{self.name}, line {line_number}: {column} is {row[column]!r}. "
                    "Give a finite number."
                )
            values.append(value)
        return values


class MissingHeaderError(InputError):
    """No row of the file names all of the required columns."""


@dataclass(frozen=True)
class _Grid:
    """One worksheet, or a text file as split by one delimiter."""

    rows: dict[int, list[str]]  # cell text, by 1-based line number
    worksheet: str = ""
    is_hidden: bool = False
    unclosed_quote_line: int | None = None

    def find_header_line(self, required_columns: Sequence[str]) -> int | None:
        """Return the first line that names all of `required_columns`."""
        for line_number, cells in itertools.islice(self.rows.items(), _HEADER_SEARCH_ROWS):
            if set(required_columns) <= set(map(normalize_column_name, cells)):
                return line_number
        return None


def read_spreadsheet(
    path: Path, required_columns: Sequence[str], worksheet: str | None = None
) -> Spreadsheet:
    """Read the table below the first row that names all of `required_columns`.

    Parameters
    ----------
    path : Path
        An xlsx workbook, or text delimited by commas, semicolons, tabs or vertical bars.
    required_columns : sequence of str
        Normalised column names, in any order. A row that is empty in all of them is skipped.
    worksheet : str, optional
        A visible worksheet's name, which is required if several have such a table.
    """
    grids = _read_grids(path, worksheet)
    tables = {
        grid.worksheet: _parse_grid(path.name, grid, header_line, required_columns)
        for grid, header_line in _find_headers(grids, required_columns)
    }
    if len(names := [name for name, table in tables.items() if table.rows]) > 1:
        raise InputError(
            f"{path.name} has a table with the required columns in several worksheets. "
            f"Give --worksheet one of: {', '.join(names)}."
        )
    if tables:
        return max(tables.values(), key=lambda table: len(table.rows))
    _require_closed_quotes(path.name, grids[0])
    for grid in grids:
        if grid.is_hidden and grid.find_header_line(required_columns):
            raise MissingHeaderError(
                f"In {path.name}, only the hidden worksheet {grid.worksheet} has the columns "
                f"{', '.join(required_columns)}. Unhide it, or add them to a visible worksheet."
            )
    raise MissingHeaderError(
        f"{path.name} has no header row with the columns {', '.join(required_columns)}. Add one."
    )


def list_header_columns(path: Path, key_column: str, worksheet: str | None = None) -> list[str]:
    """Return the normalised columns of every table in `path` whose header has `key_column`."""
    headers = _find_headers(_read_grids(path, worksheet), [key_column])
    names = (normalize_column_name(cell) for grid, line in headers for cell in grid.rows[line])
    return list(dict.fromkeys(filter(None, names)))


def _find_headers(
    grids: Sequence[_Grid], required_columns: Sequence[str]
) -> Iterator[tuple[_Grid, int]]:
    """Yield each visible worksheet that has a header, or the first delimiter's grid that has one."""
    for grid in grids:
        if not grid.is_hidden and (header_line := grid.find_header_line(required_columns)):
            yield grid, header_line
            if not grid.worksheet:
                return


def _read_grids(path: Path, worksheet: str | None) -> list[_Grid]:
    suffix = path.suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"Cannot read the format of {path.name}. Save it as xlsx or CSV.")
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(
                f"{path.name} is over {_MAX_BYTES // 10**6} MB. Check that it is the right file."
            )
        read_file = _read_workbook if suffix in (".xlsx", ".xlsm") else _read_delimited_text
        grids = read_file(path.read_bytes())
    except InputError:
        raise
    except Exception as error:  # openpyxl raises arbitrary exception types for a corrupt workbook
        raise InputError(f"Cannot read {path} ({error}). Give a CSV or xlsx file.") from error
    if worksheet is None:
        return grids
    visible = {grid.worksheet: grid for grid in grids if grid.worksheet and not grid.is_hidden}
    if worksheet not in visible:
        remedy = f"Give --worksheet one of: {', '.join(visible)}" if visible else "Omit --worksheet"
        raise InputError(f"{path.name} has no visible worksheet {worksheet!r}. {remedy}.")
    return [visible[worksheet]]


def _require_closed_quotes(filename: str, grid: _Grid) -> None:
    if grid.unclosed_quote_line:
        raise InputError(
            f'{filename}, line {grid.unclosed_quote_line} has an unclosed quote ("). '
            "Close it or remove it."
        )


def _parse_grid(
    filename: str, grid: _Grid, header_line: int, required_columns: Sequence[str]
) -> Spreadsheet:
    _require_closed_quotes(filename, grid)
    header = list(map(normalize_column_name, grid.rows[header_line]))
    for column in header:
        if column and header.count(column) > 1:
            raise InputError(f"{filename} has two columns named {column}. Remove or rename one.")
    rows = {}
    for line_number, raw_cells in grid.rows.items():
        if line_number <= header_line or raw_cells == grid.rows[header_line]:
            continue
        cells = [_FORMULA_ESCAPE.sub("", cell.strip()) for cell in raw_cells]
        if any(cells[len(header) :]):
            raise InputError(
                f"{filename}, line {line_number} has more cells than the header. "
                "Quote values that contain the delimiter."
            )
        row = {
            column: cell
            for column, cell in zip(header, cells + [""] * len(header), strict=False)
            if column
        }
        if any(row[column] for column in required_columns):
            rows[line_number] = row
    return Spreadsheet(filename, tuple(filter(None, header)), rows)


def _read_delimited_text(content: bytes) -> list[_Grid]:
    """Return one grid per candidate delimiter; the header row selects between them."""
    from bs4.dammit import UnicodeDammit

    text = content and UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup
    # With the extra line, an unclosed quote always gives a record of several lines.
    lines = [*io.StringIO(text or "", newline=""), "\n"]
    return [_split_lines(lines, delimiter) for delimiter in ",;\t|"]


def _split_lines(lines: Sequence[str], delimiter: str) -> _Grid:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, start, unclosed_lines = {}, 0, []
    for cells in reader:
        rows[start + 1], record_lines = cells, lines[start : reader.line_num]
        if len(record_lines) > 1 and _has_unclosed_quote(record_lines, delimiter):
            unclosed_lines.append(start + 1)
        start = reader.line_num
    return _Grid(rows, unclosed_quote_line=min(unclosed_lines, default=None))


def _has_unclosed_quote(record_lines: Sequence[str], delimiter: str) -> bool:
    """Return whether a record of several lines has absorbed rows, as opposed to a note's lines."""
    try:
        (cells,) = csv.reader(record_lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    except csv.Error:
        return True
    # A stray quote in a later row closes the cell, but each line still has a whole row's delimiters.
    row_count = sum(line.count(delimiter) >= len(cells) - 1 > 0 for line in record_lines)
    return row_count > 1


def _read_workbook(content: bytes) -> list[_Grid]:
    """Return one grid per worksheet. A merged cell's value is repeated in each of its rows."""
    import openpyxl

    # Only read-only mode skips empty cells, and only the other mode has the merged ranges.
    workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    layout = openpyxl.load_workbook(io.BytesIO(content))
    grids = []
    for worksheet in workbook.worksheets:
        # The stored dimensions may be too small, or span a billion empty cells.
        worksheet.reset_dimensions()
        rows = [["" if cell is None else str(cell) for cell in row] for row in worksheet.values]
        for merged in layout[worksheet.title].merged_cells.ranges:
            merged_rows, index = rows[merged.min_row - 1 : merged.max_row], merged.min_col - 1
            for cells in merged_rows:
                cells.extend([""] * (index + 1 - len(cells)))
                cells[index] = merged_rows[0][index]
        is_hidden = worksheet.sheet_state != "visible"
        grids.append(_Grid(dict(enumerate(rows, 1)), worksheet.title, is_hidden))
    return grids
