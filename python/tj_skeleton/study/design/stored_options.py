"""The options of a study's latest report, so that a figure repeats the same statistics."""

import json
from dataclasses import asdict
from pathlib import Path

from tj_skeleton.errors import InputError
from tj_skeleton.io.atomic import write_text
from tj_skeleton.results.manifest import STATE_DIRECTORY
from tj_skeleton.study.design.model import ReportOptions

_OPTIONS_FILE = f"{STATE_DIRECTORY}/report-options.json"


def save_report_options(
    results_directory: Path, sheet_path: Path | None, options: ReportOptions
) -> None:
    """Store the options. A sheet inside `results_directory` has a relative path, so that both can move."""
    directory, sheet_path = results_directory.resolve(), sheet_path and sheet_path.resolve()
    if sheet_path and sheet_path.is_relative_to(directory):
        sheet_path = sheet_path.relative_to(directory)
    content = {"sheet": sheet_path and sheet_path.as_posix(), "options": asdict(options)}
    write_text(directory / _OPTIONS_FILE, json.dumps(content, indent=1) + "\n")


def load_report_options(results_directory: Path) -> tuple[Path | None, ReportOptions]:
    """Return the latest report's sample sheet and options, or the defaults if there is no report."""
    path = results_directory / _OPTIONS_FILE
    if not (path.exists() or (results_directory / "statistics.csv").exists()):
        return None, ReportOptions()
    try:
        content = json.loads(path.read_bytes())
        sheet_path = content["sheet"] and (results_directory / content["sheet"]).resolve(True)
        return sheet_path, ReportOptions(**content["options"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"The options or the sample sheet of the report in {results_directory} are missing. "
            "Run `tj-skeleton report` again."
        ) from error
