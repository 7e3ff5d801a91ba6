"""One cell size for all frames of a movie, so that their measures have the same scale."""

import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tj_skeleton.errors import InputError
from tj_skeleton.inference.model import load_model
from tj_skeleton.io.image_source import ImageSource
from tj_skeleton.io.source_metadata import split_time_point
from tj_skeleton.pipeline.analysis import estimate_stack_diameter
from tj_skeleton.pipeline.layout import is_tracked
from tj_skeleton.pipeline.source import load_stack
from tj_skeleton.settings import Settings

# Positions in the movie, in the order of sampling. Early frames are the least bleached or damaged.
_SAMPLE_POSITIONS = (0, 0.5, 0.25, 0.75, 1, 0.125, 0.875)
_ESTIMATE_COUNT = 3  # their median tolerates one bad frame
_diameter_cache: dict[object, float | None] = {}


def group_movies(sources: Sequence[ImageSource]) -> dict[str, list[ImageSource]]:
    """Group the sources of one file by their label without its time point."""
    movies: dict[str, list[ImageSource]] = {}
    for source in sources:
        movies.setdefault(split_time_point(source.label)[0], []).append(source)
    return movies


def share_cell_size(
    sources: Sequence[ImageSource], index: int, settings: Settings, file_sha256: str | None = None
) -> ImageSource:
    """Return `sources[index]`, with its movie's `cell_diameter_px` if that has to be estimated.

    With the checksum of the file that holds `sources`, a process estimates it only once.
    """
    source = sources[index]
    if not is_tracked(source, settings) or settings.cell_diameter_px or settings.labels:
        return source
    movie = split_time_point(source.label)[0]
    key = file_sha256, movie, settings, load_model(settings.model, settings.device).sha256
    cache = _diameter_cache if file_sha256 else {}
    if key not in cache:
        cache[key] = _estimate_movie_diameter(group_movies(sources)[movie], settings)
    return replace(source, cell_diameter_px=cache[key])


def _estimate_movie_diameter(frames: Sequence[ImageSource], settings: Settings) -> float | None:
    estimates = []
    for index in dict.fromkeys(round(p * (len(frames) - 1)) for p in _SAMPLE_POSITIONS):
        with suppress(InputError):  # the frame's own analysis reports it
            if estimate := estimate_stack_diameter(load_stack(frames[index], settings), settings):
                estimates.append(estimate)
        if len(estimates) == _ESTIMATE_COUNT:
            break
    # Rounding hides most differences between devices.
    return float(f"{statistics.median(estimates):.3g}") if estimates else None
