"""The commands that turn saved results into figures, and into other programs' formats."""

from pathlib import Path
from typing import Annotated

import typer

_ImageResults = Annotated[
    Path, typer.Argument(metavar="DIR/IMAGE", help="One image's results directory.")
]


def export_result(
    results: _ImageResults,
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .geojson for QuPath, or .ome.zarr for napari. For DIR/FILE_tracks, a .geff, or "
            "a .ctc directory in the format of the Cell Tracking Challenge.",
        ),
    ],
) -> None:
    """Export a result for another program."""
    from tj_skeleton.results.exports import export

    print(export(results, output))
