"""The `tj-skeleton` command. Each command imports what it needs, so that `--help` starts quickly."""

import logging
import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from tj_skeleton.cli import (
    analysis,
    exports,
    figures,
    fiji,
    study,
    time_courses,
    tracking,
    training,
)
from tj_skeleton.cli.options import Command
from tj_skeleton.errors import InputError
from tj_skeleton.io.resources import __version__
from tj_skeleton.terminal import print_warning

app = typer.Typer(
    context_settings={"max_content_width": 100},
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: dict[str, Command] = {
    "demo": analysis.run_demo,
    "analyze": analysis.analyze_images,
    "track": tracking.track_label_movie,
    "colour-map": figures.draw_colour_maps,
    "figure": figures.draw_figure,
    "export": exports.export_result,
    "kymograph": time_courses.draw_kymograph,
    "onsets": time_courses.draw_onset_time_course,
    "report": study.report_study,
    "install-macro": fiji.install_macro,
    "import-rois": fiji.import_rois,
    "evaluate": training.evaluate_model,
    "pseudo-label": training.generate_pseudo_labels,
    "export-labels": training.export_labels,
    "train": training.train_model,
    "compare": training.compare_networks,
    "doctor": fiji.run_doctor,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)
app.command("macro", hidden=True)(fiji.serve_macros)


@app.callback(invoke_without_command=True)
def _handle_global_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Trace tight junctions in fluorescence images, and measure their breaks."""
    if version:
        print(__version__)
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a file name may not be encodable
    logging.getLogger("tifffile").addHandler(logging.NullHandler())  # InputError reports the cause
    arguments = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        exit_code = app(arguments, "tj-skeleton", standalone_mode=False, windows_expand_args=False)
    except InputError as error:
        print_warning(f"Error: {error}")
        exit_code = 1
    except typer.TyperException as error:
        message = error.format_message().rstrip(".")
        print_warning(f"Error: {message}. Add --help to see the usage.".replace("?.", "?"))
        exit_code = 2
    sys.exit(exit_code or 0)
