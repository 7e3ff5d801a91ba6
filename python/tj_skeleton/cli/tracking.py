"""The command that tracks a label movie from another tool."""

from pathlib import Path
from typing import Annotated

import typer

from tj_skeleton.cli.options import OutputDirectory, add_setting_options
from tj_skeleton.settings import Settings
from tj_skeleton.terminal import print_warning


@add_setting_options("axes", "pixel_size_um")
def track_label_movie(
    label_movie: Annotated[
        Path,
        typer.Argument(
            metavar="LABEL_MOVIE", help="A TYX label image, or a directory with a mask per frame."
        ),
    ],
    output: OutputDirectory,
    *,
    settings: Settings,
) -> None:
    """Track the cells of a label movie from another tool."""
    from tempfile import TemporaryDirectory

    from tj_skeleton.results.tracks import save_label_tracks
    from tj_skeleton.tracking.label_movies import read_label_movie

    path = label_movie.resolve()
    with TemporaryDirectory(prefix="tj-skeleton-") as spool_directory:
        frames, warnings = read_label_movie(path, settings, Path(spool_directory))
        tracks = save_label_tracks(output, path, frames, warnings)
    for warning in tracks.notices:
        print_warning(f"{path.name}: {warning}")
    print(f"{len(frames)} frames tracked. The tracks are in {tracks.directory}.")
