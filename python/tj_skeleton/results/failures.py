"""`failures.csv`: the images whose most recent analysis failed."""

from collections.abc import Sequence
from pathlib import Path

from tj_skeleton.io.source_metadata import SourceMetadata
from tj_skeleton.io.spreadsheets import read_spreadsheet
from tj_skeleton.io.tables import write_rows
from tj_skeleton.results.manifest import lock_directory, write_managed_files

FAILURES_FILE = "failures.csv"
_COLUMNS = ("image", "path", "field", "reason")


def read_failures(directory: Path) -> list[dict[str, str]]:
    """Return the rows of `failures.csv`. Any stored result of these images predates the failure."""
    path = directory / FAILURES_FILE
    return list(read_spreadsheet(path, _COLUMNS).rows.values()) if path.exists() else []


def record_failures(
    directory: Path, errors: Sequence[tuple[SourceMetadata, str | None]], *, whole_files: bool
) -> None:
    """Replace the recorded error of each source in `errors`; None removes it.

    With `whole_files`, the errors of the other fields in those files are removed too.
    """
    paths = {str(source.path) for source, _ in errors}
    fields = {(str(source.path), label) for source, _ in errors for label in ("", source.label)}
    with lock_directory(directory):
        rows = [
            row
            for row in read_failures(directory)
            if not (row["path"] in paths if whole_files else (row["path"], row["field"]) in fields)
        ]
        rows += [
            {"image": source.name, "path": str(source.path), "field": source.label, "reason": error}
            for source, error in errors
            if error
        ]
        content = (lambda path: write_rows(path, rows, _COLUMNS)) if rows else None
        write_managed_files(directory, {FAILURES_FILE: content})
