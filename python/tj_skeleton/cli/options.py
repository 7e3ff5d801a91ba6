"""Options that several commands share."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from tj_skeleton.settings import Settings, is_numeric_setting

Command = Callable[..., None]
OutputDirectory = Annotated[
    Path, typer.Option("--output", "-o", metavar="DIR", help="The output directory.")
]
InputPatterns = Annotated[
    list[str], typer.Argument(metavar="INPUT", help="Image files, directories or glob patterns.")
]
LabelledDirectory = Annotated[
    Path, typer.Argument(metavar="LABELLED", help="A directory of images with labels.")
]
ImageJLocation = Annotated[
    str | None,
    typer.Option(
        "--imagej",
        metavar="PATH",
        help="A Fiji directory, an ij.jar, or a Maven endpoint such as sc.fiji:fiji.",
    ),
]


def _get_option_type(field: dataclasses.Field[Any]) -> Any:
    return (
        list[str]
        if field.metadata.get("repeatable")
        else float
        if is_numeric_setting(field)
        else str
    )


def add_setting_options(*names: str) -> Callable[[Command], Command]:
    """Replace a command's `settings` parameter with an option for each field in `names` (default: all)."""
    fields = [field for field in dataclasses.fields(Settings) if not names or field.name in names]
    options = [
        inspect.Parameter(
            field.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=field.default,
            annotation=Annotated[
                _get_option_type(field) | None,
                typer.Option(
                    field.metadata["flag"],
                    metavar=field.metadata["metavar"],
                    help=field.metadata["help"],
                ),
            ],
        )
        for field in fields
    ]

    def decorate_command(command: Command) -> Command:
        @functools.wraps(command)
        def run_command(**arguments: Any) -> None:
            settings = Settings(**{field.name: arguments.pop(field.name) for field in fields})
            command(**arguments, settings=settings)

        parameters = [
            p for p in inspect.signature(command).parameters.values() if p.name != "settings"
        ]
        run_command.__signature__ = inspect.Signature([*parameters, *options])  # type: ignore[attr-defined]
        return run_command

    return decorate_command
