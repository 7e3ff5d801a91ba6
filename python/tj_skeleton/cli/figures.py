"""The commands that draw saved results."""

from pathlib import Path
from typing import Annotated

import typer

from tj_skeleton.terminal import print_warning

_ImageResults = Annotated[
    Path, typer.Argument(metavar="DIR/IMAGE", help="One image's results directory.")
]
_ColourLimits = Annotated[
    tuple[float, float] | None,
    typer.Option(metavar="LOW HIGH", help="The colour scale's limits, to compare images."),
]


def draw_colour_maps(
    results: _ImageResults,
    measures: Annotated[
        list[str],
        typer.Argument(metavar="MEASURE", help="Such as cells.area_um2 or edges.coverage."),
    ],
    limits: _ColourLimits = None,
) -> None:
    """Colour an image's cells or edges by any of their measures."""
    from tj_skeleton.results.figures import write_colour_map

    for measure in measures:
        print(write_colour_map(results, measure, limits))


def draw_figure(
    results: Annotated[
        list[Path],
        typer.Argument(metavar="DIR/IMAGE...", help="The results to show, from left to right."),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A .svg, .pdf or .png file.")
    ],
    title: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="A title. Give one for each result.")
    ] = None,
    channel_title: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TEXT", help="A stain's name. Give one for each channel, the traced one first."
        ),
    ] = None,
    plot: Annotated[
        str | None,
        typer.Option(
            metavar="MEASURE",
            help="Add the study's plot of a measure, such as border_loss, with the report's n and p.",
        ),
    ] = None,
    colour_by: Annotated[
        str | None,
        typer.Option(
            metavar="MEASURE",
            help="A colour map instead of the network, such as edges.ch2_border_loss.",
        ),
    ] = None,
    limits: _ColourLimits = None,
    crop: Annotated[
        list[tuple[int, int, int, int]] | None,
        typer.Option(
            metavar="X Y WIDTH HEIGHT",
            help="Show only this rectangle, in pixels. Give one for all results, or one for each.",
        ),
    ] = None,
    white: Annotated[
        list[float] | None,
        typer.Option(
            metavar="VALUE",
            help="The value to show as white. Give one for each channel, the traced one first.",
        ),
    ] = None,
    width: Annotated[
        int, typer.Option(min=60, max=400, metavar="MM", help="The figure's maximum width.")
    ] = 180,
) -> None:
    """Draw a figure for a manuscript: images and their networks, beside the study's plot."""
    from tj_skeleton.output.figure import FigureOptions
    from tj_skeleton.results.figures import write_figure

    study_plot = None
    if plot is not None:
        from tj_skeleton.study.report.figure_plot import load_study_plot

        study_plot = load_study_plot(results, plot)
    options = FigureOptions(
        titles=title or (),
        channel_titles=channel_title or (),
        colour_by=colour_by,
        limits=limits,
        crops=crop or (),
        white_levels=white or (),
        width_mm=width,
        plot=study_plot,
    )
    print(*write_figure(results, output, options), sep="\n")
    if study_plot:
        print(*study_plot.describe_statistics(), sep="\n", flush=True)
        for warning in study_plot.content.warnings:
            print_warning(f"Warning: {warning}")
    print(output)
