"""The commands that plot a tracked movie's borders and breaks over time."""

from pathlib import Path
from typing import Annotated

import typer

_Tracks = Annotated[
    Path, typer.Argument(metavar="DIR/FILE_tracks", help="One movie's tracks directory.")
]


def draw_kymograph(
    tracks: _Tracks,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A .png, .svg or .pdf, or a .tif of grey values."
        ),
    ],
    border: Annotated[
        int | None, typer.Option(metavar="N", help="A track_id of edge_tracks.csv.")
    ] = None,
    event: Annotated[
        int | None, typer.Option(metavar="N", help="An id of break_events.csv, for its border.")
    ] = None,
) -> None:
    """Draw the intensity along a border over time."""
    from tj_skeleton.results.time_courses import save_kymograph

    print(save_kymograph(tracks, output, border=border, event=event))


def draw_onset_time_course(
    tracks: _Tracks,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A .png, .svg, .pdf or .csv.")
    ],
) -> None:
    """Plot each channel's time course, aligned on the breaks' onsets."""
    from tj_skeleton.results.time_courses import save_onset_time_course

    print(save_onset_time_course(tracks, output))
