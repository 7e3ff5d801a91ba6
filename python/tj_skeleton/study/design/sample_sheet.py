"""Reading a sample sheet: selecting its design columns, and matching its rows to images."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from tj_skeleton.errors import InputError
from tj_skeleton.io.image_files import get_image_stem
from tj_skeleton.io.spreadsheets import (
    MissingHeaderError,
    Spreadsheet,
    list_header_columns,
    normalize_column_name,
    read_spreadsheet,
)
from tj_skeleton.study.design.level_parsing import fold_name, normalize_name
from tj_skeleton.study.design.model import ReportOptions, Unit
from tj_skeleton.study.formatting import format_list

SheetRow = dict[str, str]

DEFAULT_COLUMNS = ("image", "animal", "group")
REGION = "region"
ZONE = "zone"  # taken from the results, unless the sheet has this column
TIME_POINT = "time_point"  # taken from the image file
CULTURE_VESSELS = {"well", "filter", "insert", "transwell", "dish", "coverslip", "chip"}
_UNIT_NOUNS = {"animal", "mouse", "rat", "donor", "patient", "subject"} | CULTURE_VESSELS
# Includes "#DIV/0!". "Na" is sodium, and "none", "null" and "-" are valid levels of a factor.
_MISSING_VALUE = re.compile(r"|NA|na|(?i:#?n/a|n\. ?a|<na>|nan|\?+|#[a-z/0]+[!?])")
_MISSING_IDENTIFIER = re.compile(
    r"\W*|na|n[./]? ?d|none|null|unknown|missing|tbd|not (available|applicable|known|recorded)",
    re.IGNORECASE,
)
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\ufffe\uffff]")  # invalid in SVG and xlsx


class ImageReference(NamedTuple):
    """An image that a row of the sample sheet can refer to, by result name or by file."""

    name: str
    path: Path | None
    time_point: int = 1
    has_failed: bool = False
    movie: str = ""  # a row with this name refers to all of that movie's frames


@dataclass(frozen=True, kw_only=True)
class SampleSheet:
    unit: str  # this and the next four fields are column names
    factors: tuple[str, ...]
    block: str | None
    pooled: tuple[str, ...]
    time_column: str  # added to each row, for the time points within an image file
    needs_zones: bool = False  # the zones stored in the results are a factor
    rows_by_image: dict[str, SheetRow]  # in the sheet's order
    rows_without_results: list[SheetRow]  # rows that refer to a failed or unknown image
    unmatched_names: list[str]  # the unknown images

    @property
    def columns(self) -> list[str]:
        return [self.unit, *self.factors, *filter(None, [self.block])]

    @property
    def rows(self) -> list[SheetRow]:
        return list(self.rows_by_image.values())

    def get_unit(self, row: SheetRow) -> Unit:
        return Unit(row[self.block] if self.block else "", row[self.unit])

    def list_levels(self, column: str) -> list[str]:
        """Return the distinct values of `column`, in order of first occurrence."""
        return list(dict.fromkeys(row[column] for row in self.rows))


def read_sample_sheet(
    path: Path, images: Sequence[ImageReference], options: ReportOptions
) -> SampleSheet:
    """Read the sample sheet at `path`, and match its rows to `images`.

    `options` names the unit, factor and block columns. A row that names a file applies to all of
    that file's fields of view. Raises `InputError` for a missing value, an ambiguous image name or
    conflicting rows.
    """
    table, (unit, *other_columns) = _read_table(path, options)
    time_column = "time" if "time" in other_columns and "time" not in table.columns else TIME_POINT
    if time_column in table.columns:  # the sheet's column keeps the name
        time_column = f"file_{TIME_POINT}"
    sheet = SampleSheet(
        unit=unit,
        factors=tuple(other_columns[: len(options.factors) or 1]),
        block=other_columns[-1] if options.block else None,
        pooled=tuple(
            time_column if name == "time" and name not in table.columns else name
            for name in map(normalize_column_name, options.pooled)
        ),
        time_column=time_column,
        needs_zones=ZONE in other_columns and ZONE not in table.columns,
        rows_by_image={},
        rows_without_results=[],
        unmatched_names=[],
    )
    if time_column in sheet.columns and not any(image.time_point > 1 for image in images):
        raise InputError(
            f"No file has several time points, and {path.name} has no column {time_column}. Add it."
        )
    for line_number, matches in _match_rows(table, images).items():
        row = {
            column: " ".join(_CONTROL_CHARACTERS.sub(" ", text).split())
            for column, text in table.rows[line_number].items()
        }
        analysed = [image for image in matches if not image.has_failed]
        if not matches:
            sheet.unmatched_names.append(row["image"] or f"(line {line_number})")
        if not analysed:
            sheet.rows_without_results.append(row)
        for image in analysed:
            image_row = row | {time_column: str(image.time_point)}
            if image.movie and fold_name(row["image"]) == fold_name(image.name):
                image_row["image"] = image.movie  # with --unit image, the movie is the unit
            _add_row(sheet, image.name, image_row, f"{path.name}, line {line_number}")
    return sheet


def list_template_columns(options: ReportOptions, *, has_time_points: bool) -> list[str]:
    """Return the columns that a new sample sheet needs, except those that the results supply."""
    supplied = (ZONE, "time", TIME_POINT) if has_time_points else (ZONE,)
    columns = [column for column in _list_design_columns(options) if column not in supplied]
    return list(dict.fromkeys(["image", *columns]))


def _add_row(sheet: SampleSheet, image_name: str, row: SheetRow, location: str) -> None:
    """Validate `row` and add it to `sheet`. `location` prefixes the error messages."""
    for column in sheet.columns:
        if column in row and _is_missing(row[column], is_identifier=column not in sheet.factors):
            reason = f", as {row[column]} marks a missing value" if row[column] else ""
            raise InputError(
                f"{location}: {row['image']} has no {column}{reason}. "
                "Fill it in, or delete the row to exclude the image."
            )
    if REGION in row and _is_missing(row[REGION], is_identifier=False):
        row[REGION] = ""
    first_row = sheet.rows_by_image.setdefault(image_name, row)
    for column in (*sheet.columns, REGION):
        if normalize_name(first_row.get(column, "")) != normalize_name(row.get(column, "")):
            raise InputError(
                f"{location}: {image_name} is already listed with another {column}. Keep one row."
            )


def _is_missing(text: str, *, is_identifier: bool) -> bool:
    """Return whether `text` is a placeholder. `is_identifier` is true for a unit or a block."""
    patterns = (_MISSING_VALUE, _MISSING_IDENTIFIER) if is_identifier else (_MISSING_VALUE,)
    return any(pattern.fullmatch(normalize_name(text)) for pattern in patterns)


def _list_design_columns(options: ReportOptions) -> list[str]:
    """Return the normalised names of the unit column, the factor columns and any block column."""
    names = [options.unit or "animal", *(options.factors or ["group"]), options.block]
    columns = [normalize_column_name(name) for name in names if name]
    if len(options.factors) > 2:
        raise InputError(
            f"{len(options.factors)} factors are too many. Give one or two, and combine the others "
            "into one column."
        )
    if ZONE in (columns[0], normalize_column_name(options.block or "")):
        raise InputError("A zone is part of a unit, not a unit or a block. Give --factor zone.")
    if len(set(columns)) < len(columns) or "image" in columns[1:]:
        raise InputError(
            f"The unit, factors and block are {format_list(columns)}. Give each its own column."
        )
    return columns


def _read_table(path: Path, options: ReportOptions) -> tuple[Spreadsheet, list[str]]:
    """Return the table and its design columns.

    Without --unit and an `animal` column, the unit is the only column such as `well` or `donor`.
    """
    columns = _list_design_columns(options)
    required = [column for column in columns if column not in ("time", TIME_POINT, ZONE)]
    try:
        return read_spreadsheet(path, ["image", *required], options.worksheet), columns
    except MissingHeaderError:
        header = list_header_columns(path, "image", options.worksheet)
        if not header or set(required) <= set(header):  # in different worksheets
            raise
    unit_columns = [
        column
        for column in header
        if column.removesuffix("_id") in _UNIT_NOUNS and column not in columns[1:]
    ]
    if not options.unit and "animal" not in header and len(unit_columns) == 1:
        return _read_table(path, replace(options, unit=unit_columns[0]))
    missing = next(column for column in required if column not in header)
    flags = {columns[0]: "--unit", normalize_column_name(options.block or ""): "--block"}
    flag = flags.get(missing, "--factor")
    unused = [column for column in header if column not in ("image", *columns)]
    remedy = f", or give {flag} one of: {', '.join(unused)}" if unused else ""
    if flag == "--unit" and not unused:
        remedy = ", to say which images are of the same animal, well or donor"
    raise InputError(f"{path.name} has no header row with the column {missing}. Add it{remedy}.")


def _match_rows(
    table: Spreadsheet, images: Sequence[ImageReference]
) -> dict[int, list[ImageReference]]:
    """Return the images that each row refers to, by line number."""
    by_name, by_filename = defaultdict(list), defaultdict(list)
    for image in images:
        for name in filter(None, (image.name, image.movie)):
            by_name[fold_name(name)].append(image)
        if path := image.path:
            for filename in set(map(fold_name, (path.name, get_image_stem(path), path.stem))):
                by_filename[filename].append(image)
    matches_by_line, inexact_lines = {}, set()
    for line_number, row in table.rows.items():
        text = row["image"]
        *directories, filename = PureWindowsPath(text).parts or [""]  # splits at / and at \
        name_matches = by_name.get(fold_name(text), [])
        file_matches = by_filename.get(fold_name(filename), [])
        path_matches = [image for image in file_matches if _is_in_directory(image, directories)]
        matches = [image for image in name_matches if text in (image.name, image.movie)] or (
            name_matches
            if name_matches and len(file_matches) <= 1
            else path_matches or file_matches
        )
        if len({image.path for image in matches}) > 1:
            matches = _filter_by_exact_filename(matches, filename) or matches
        analysed = [image for image in matches if not image.has_failed]
        if len({image.path for image in analysed}) > 1:
            raise InputError(
                f"{table.name}, line {line_number}: {text} could be "
                f"{' or '.join(image.name for image in analysed[:3])}. Use the names in summary.csv."
            )
        if directories and not path_matches:
            inexact_lines.add(line_number)
        matches_by_line[line_number] = matches
    # A row's directory may be from another computer, so the filename alone can match. But
    # "m2/eye.tif" must not match the file that another row identifies as "m1/eye.tif".
    reserved = {
        image
        for line_number, matches in matches_by_line.items()
        if line_number not in inexact_lines
        for image in matches
    }
    for line_number in inexact_lines:
        matches_by_line[line_number] = [
            i for i in matches_by_line[line_number] if i not in reserved
        ]
    return matches_by_line


def _is_in_directory(image: ImageReference, directories: Sequence[str]) -> bool:
    """Return whether the image's parent path ends with `directories`, ignoring case."""
    parts = image.path.parent.parts if image.path else ()
    trailing_parts = parts[len(parts) - len(directories) :]
    return list(map(fold_name, trailing_parts)) == list(map(fold_name, directories))


def _filter_by_exact_filename(
    images: Iterable[ImageReference], filename: str
) -> list[ImageReference]:
    return [i for i in images if i.path and filename in (i.path.name, get_image_stem(i.path))]
