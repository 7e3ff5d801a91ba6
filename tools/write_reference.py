"""Regenerate the docs' reference tables: python tools/write_reference.py"""

import dataclasses
import re
from collections import defaultdict
from pathlib import Path

from tj_skeleton.evaluation.definitions import SCORE_DEFINITIONS
from tj_skeleton.measures.columns import (
    CHANNEL_COLUMNS,
    OPTIONAL_COLUMNS,
    TABLE_COLUMNS,
    Column,
    format_channel_prefix,
)
from tj_skeleton.settings import Settings
from tj_skeleton.tracking.columns import TRACK_COLUMNS

DOCS = Path(__file__).parents[1] / "docs"


def list_column_groups(table: str) -> list[tuple[str, str, tuple[Column, ...]]]:
    """Return (required option, name prefix, columns) for each group of `table`, in output order."""
    return [
        ("", "", (TABLE_COLUMNS | TRACK_COLUMNS)[table]),
        *((flag, "", tables.get(table, ())) for flag, tables in OPTIONAL_COLUMNS.items()),
        ("--measure-channel 2", format_channel_prefix(2), CHANNEL_COLUMNS.get(table, ())),
    ]


def format_column_tables() -> str:
    """Return a Markdown table for each CSV file. Columns with equal descriptions share a row.

    A description is given in the first table that has it, to which later tables refer.
    """
    lines = []
    first_tables: dict[tuple[str, str], str] = {}
    for table in TABLE_COLUMNS | TRACK_COLUMNS:
        rows: dict[str, list[str]] = defaultdict(list)
        for option, prefix, columns in list_column_groups(table):
            if option and any((c.stem, c.description) not in first_tables for c in columns):
                rows[f"**With `{option}`:**"] = []
            for column in columns:
                first_table = first_tables.setdefault((column.stem, column.description), table)
                meaning = (
                    column.description if first_table == table else f"See `{first_table}.csv`."
                )
                rows[meaning] += [f"`{prefix}{name}`" for name in column.names]
        lines += [f"### `{table}.csv`", "", "| column | meaning |", "|---|---|"]
        lines += [f"| {', '.join(names)} | {meaning} |" for meaning, names in rows.items()]
        lines.append("")
    return "\n".join(lines)


def format_settings_table() -> str:
    lines = ["| option | meaning |", "|---|---|"]
    for field in dataclasses.fields(Settings):
        option = "{flag} {metavar}".format(**field.metadata).replace("|", "\\|")
        meaning = field.metadata["help"]
        if field.default is not None:
            meaning += f" Default: `{field.default}`."
        if field.metadata["flag"] != f"--{field.name.replace('_', '-')}":
            meaning += f" In Python: `{field.name}`."
        lines.append(f"| `{option}` | {meaning} |")
    return "\n".join([*lines, ""])


def format_score_table() -> str:
    rows = [f"| `{name}` | {definition} |" for name, definition in SCORE_DEFINITIONS.items()]
    return "\n".join(["| score | meaning |", "|---|---|", *rows, ""])


def update_reference_tables(text: str) -> str:
    """Return `text` with each <!-- NAME --> ... <!-- end --> block regenerated."""
    formatters = {
        "columns": format_column_tables,
        "scores": format_score_table,
        "settings": format_settings_table,
    }
    pattern = rf"<!-- ({'|'.join(formatters)}) -->\n.*?<!-- end -->"
    return re.sub(
        pattern, lambda m: f"<!-- {m[1]} -->\n{formatters[m[1]]()}<!-- end -->", text, flags=re.S
    )


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        page.write_text(update_reference_tables(page.read_text("utf-8")), "utf-8")
