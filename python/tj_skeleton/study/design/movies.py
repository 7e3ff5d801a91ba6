"""The movies among a study's results, and the events that were tracked in them."""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from tj_skeleton.errors import InputError
from tj_skeleton.io.source_metadata import parse_time_point
from tj_skeleton.results.run_metadata import get_stored_ratios
from tj_skeleton.results.tracks import StoredMovie, list_movies, update_movie
from tj_skeleton.study.design.events import RATE_COLUMNS, Duration, FrameEvents
from tj_skeleton.study.design.model import Row, Unit
from tj_skeleton.study.design.sample_sheet import SampleSheet
from tj_skeleton.study.formatting import format_list, format_plural, format_singular
from tj_skeleton.tracking.tracks import read_track_table


def get_time_point(run: Row) -> int | None:
    """Parse the field label, because older results have no `time_point` column."""
    return parse_time_point(run["source"]["field"])


def get_movie_names(runs: Mapping[str, Row]) -> dict[str, str]:
    """Return the name of its movie for each result that is a frame: "a_s2" for "a_s2_t7"."""
    names_by_key: dict[tuple[str, str], str] = {}
    movies = {}
    for name, run in runs.items():
        if time_point := get_time_point(run):
            stem, field = (
                re.sub(rf"(.*)(?:^|_)t{time_point}(?=_|$)", r"\1", text)
                for text in (name, run["source"]["field"])
            )
            key = run["source"]["path"] or stem, field
            if key not in names_by_key:
                is_used = not stem or stem in runs or stem in names_by_key.values()
                names_by_key[key] = f"{name} movie" if is_used else stem
            movies[name] = names_by_key[key]
    return movies


def reject_split_movies(sheet: SampleSheet, movies: Mapping[str, str]) -> None:
    """Raise `InputError` if the frames of one movie would count as several units."""
    units: dict[str, Unit] = {}
    for name, row in sheet.rows_by_image.items():
        unit = sheet.get_unit(row)
        if name in movies and units.setdefault(movies[name], unit) != unit:
            raise InputError(
                f"The frames of {movies[name]} are in several {format_plural(sheet.unit)} or "
                f"blocks, but are not independent. Give them one {format_singular(sheet.unit)}. If "
                "they are separate fields of view, analyse the file with P for T in --axes."
            )


def load_events(
    results_directory: Path, runs: Mapping[str, Row], frame_names: Collection[str]
) -> tuple[dict[str, FrameEvents], list[str]]:
    """Return the events by result name for the movies of `frame_names`, and notes on their tracks.

    Tracks that are older than their frames or corrections are updated first. There are no events
    unless all of `frame_names` are tracked.
    """
    events: dict[str, FrameEvents] = {}
    notes = []
    for movie in list_movies(results_directory) if frame_names else ():
        names = movie.frame_names.values()
        if len(names) > 1 and movie.directory.exists() and any(n in frame_names for n in names):
            notes += [f"{movie.directory.name}: {text}" for text in update_movie(movie)]
            events |= _split_events_by_frame(movie, runs)
    if untracked := [name for name in frame_names if name not in events]:
        return {}, [
            f"Events are not compared, as {format_list(untracked, 4)} were not tracked. Analyse "
            "their files again, without --tracking off."
        ]
    return events, notes


def _split_events_by_frame(
    movie: StoredMovie, runs: Mapping[str, Row]
) -> Iterator[tuple[str, FrameEvents]]:
    """Yield each frame's result name, and the events that it is the first to show."""
    breaks, cell_events = (
        read_track_table(movie.directory, name) for name in ("break_events", "cell_events")
    )
    breaks = breaks.query("opened == 1")  # the others opened at an unknown time
    counts = cell_events.value_counts(["frame", "kind"]).to_dict()
    frames = [(number, name) for number, name in movie.frame_names.items() if name in runs]
    for (previous_number, previous_name), (number, name) in itertools.pairwise(frames[:1] + frames):
        previous = runs[previous_name]
        times_s = [run["summary"]["time_s"] for run in (previous, runs[name])]
        opened = breaks[breaks["first_frame"] == number]
        frame_counts = opened["last_frame"] - number + opened["closed"]  # as `duration_s` counts
        durations = map(Duration, frame_counts, opened["duration_s"])
        border_count = get_stored_ratios(previous).by_stem["broken_edge_fraction"].denominator
        yield (
            name,
            FrameEvents(
                interval=Duration(
                    number - previous_number,
                    math.nan if None in times_s else times_s[1] - times_s[0],
                ),
                counts={kind: counts.get((number, kind), 0) for kind in RATE_COLUMNS}
                | {"break": len(opened)},
                at_risk=dict.fromkeys(RATE_COLUMNS, previous["summary"]["cell_count"])
                | {"break": border_count},
                breaks=list(zip(durations, opened["closed"] == 1, strict=True)),
            ),
        )
