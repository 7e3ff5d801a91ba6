"""Terminal output. The user's text is never interpreted as markup."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

_Item = TypeVar("_Item")


def print_warning(message: str) -> None:
    """Print `message` to stderr, on one line."""
    print(" ".join(message.splitlines()), file=sys.stderr, flush=True)


def track_progress(
    items: Iterable[_Item], total: int, description: str, *, in_logs: bool = False
) -> Iterable[_Item]:
    """Iterate over the `total` elements of `items`, with a progress bar if stderr is a terminal.

    If it is not a terminal and `in_logs` is true, a line is printed at every 10%.
    """
    if total < 2:
        return items
    if not sys.stderr.isatty():
        return _log_progress(items, total, description) if in_logs else items
    from rich.markup import escape
    from rich.progress import track

    return track(items, escape(description), total, console=_get_console(), transient=True)


@cache
def _get_console() -> Any:
    """Return the console that all progress bars share, so that they can nest."""
    from rich.console import Console

    return Console(stderr=True)


def _log_progress(items: Iterable[_Item], total: int, description: str) -> Iterator[_Item]:
    for count, item in enumerate(items, 1):
        if 10 * count // total > 10 * (count - 1) // total:
            print_warning(f"{description}, {count} of {total}")
        yield item


def print_table(rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> None:
    """Print `columns` of `rows`, aligned. A missing or NaN value is shown as "-"."""
    lines = [columns, *([_format_cell(row.get(column)) for column in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for first, *rest in lines:
        print("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]))


def _format_cell(value: Any) -> str:
    if value is None or value != value:
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else str(value)
