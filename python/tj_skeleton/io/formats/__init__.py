"""One reader per file format, imported on first use.

Each defines `list_series(path, exit_stack) -> SeriesOpeners`, and registers the files that it opens
with `exit_stack`.
"""
