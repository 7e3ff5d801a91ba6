"""The commands that involve Fiji."""

from pathlib import Path
from typing import Annotated

import typer

from tj_skeleton.cli.options import ImageJLocation, OutputDirectory, add_setting_options
from tj_skeleton.errors import InputError
from tj_skeleton.settings import Settings
from tj_skeleton.terminal import print_table


def install_macro(
    fiji: Annotated[
        Path,
        typer.Argument(
            metavar="FIJI_DIR", help="The directory that contains Fiji's plugins directory."
        ),
    ],
) -> None:
    """Add TJ Skeleton to Fiji's Plugins menu."""
    from tj_skeleton.fiji.server.installer import install_macros

    print(
        f"Installed in {install_macros(fiji)}. Restart Fiji, "
        "then choose Plugins > TJ Skeleton > Run TJ Skeleton."
    )


@add_setting_options("channel", "axes", "projection", "slices")
def import_rois(
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="The image that was annotated.")],
    roi_sets: Annotated[
        list[Path],
        typer.Argument(
            metavar="ROISET", help="A .zip, .roi, TIFF overlay or mask for each annotator."
        ),
    ],
    output: OutputDirectory,
    *,
    settings: Settings,
    imagej: ImageJLocation = None,
    field: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Which series, scene or time point was annotated."),
    ] = None,
    areas: Annotated[
        str | None,
        typer.Option(
            metavar="junctions|cells",
            help="What unnamed areas mark, if their size is ambiguous.",
        ),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(
            min=0.5, metavar="PX", help="How close two annotators' junctions must be to agree."
        ),
    ] = None,
) -> None:
    """Turn ROIs drawn in Fiji, or masks of cells, into a labelled folder."""
    from tj_skeleton.annotation.roi_import import import_rois as import_roi_sets

    summary = import_roi_sets(
        image,
        roi_sets,
        output,
        settings,
        imagej=imagej,
        field=field,
        areas=areas,
        tolerance_px=tolerance,
    )
    print_table(summary.role_counts, ["set", "read as", "count", "why"])
    for line in summary.messages:
        print(line)


def run_doctor(
    imagej: ImageJLocation = None,
) -> None:
    """Check the packages, model, GPU, ImageJ and macro."""
    from tj_skeleton.cli.doctor import run_checks

    has_problem = False
    for check in run_checks(imagej):
        print(f"{check.state:8}{check.subject}: {check.detail}")
        has_problem |= check.state == "PROBLEM"
    if has_problem:
        raise typer.Exit(1)


def serve_macros(runtime_directory: Path, fiji: int | None = None) -> None:
    """Serve the macros of the Fiji with that process id."""
    from tj_skeleton.fiji.server.listener import serve_requests

    if fiji is None:
        raise InputError("These macros are from an earlier version")  # they append the remedy
    serve_requests(runtime_directory, fiji)
