"""Rates and durations of tracked events, pooled over the frames of an experimental unit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tj_skeleton.geometry.arrays import Array
from tj_skeleton.measures.columns import Column, Dimension
from tj_skeleton.measures.pooling import Ratio

_SECONDS_PER_HOUR = 3600
# The second name of a column needs the frames' times, as that of a length needs the pixel size.
_PER_TIME, _DURATION = Dimension("per_frame", "per_h", 0), Dimension("frames", "s", 0)
RATE_COLUMNS = {
    kind: Column(f"{kind}_rate", _PER_TIME, f"Number of {description} and unit of time.")
    for kind, description in {
        "break": "breaks that were seen to open, per graded border",
        "division": "cell divisions per whole cell",
        "extrusion": "cell extrusions per whole cell",
        "exchange": "neighbour exchanges per whole cell",
    }.items()
}
_BREAK_DURATION = Column(
    "break_duration",
    _DURATION,
    "Kaplan-Meier mean duration of the breaks that were seen to open. It is an "
    "underestimate if the longest break was not seen to close.",
)
_CLOSED_FRACTION = Column(
    "closed_break_fraction",
    "0-1",
    "Fraction of the breaks that were seen to close, among those that were seen to open.",
)
_BREAK_RATE, *_CELL_RATES = RATE_COLUMNS.values()
EVENT_COLUMNS = (_BREAK_RATE, _BREAK_DURATION, _CLOSED_FRACTION, *_CELL_RATES)
EVENT_COUNTS = {kind: f"{kind}_event_count" for kind in RATE_COLUMNS}


class Duration(NamedTuple):
    frames: float
    seconds: float  # NaN if the movie has no times


@dataclass(frozen=True, kw_only=True)
class FrameEvents:
    """The events that began between a frame and the previous one."""

    interval: Duration
    counts: Mapping[str, int]  # by key of `RATE_COLUMNS`
    at_risk: Mapping[str, float]  # the number of borders or cells that could have had each event
    breaks: Sequence[tuple[Duration, bool]]  # the observed duration, and whether it closed


def pool_events(frames: Sequence[FrameEvents]) -> dict[str, float]:
    """Return every name of `EVENT_COLUMNS`, and of `EVENT_COUNTS`.

    A rate is the event count divided by the exposure: the sum of `at_risk` times `interval`.
    """
    values: dict[str, float] = {}
    for kind, column in RATE_COLUMNS.items():
        values[EVENT_COUNTS[kind]] = count = sum(frame.counts[kind] for frame in frames)
        for index, scale in enumerate((1, _SECONDS_PER_HOUR)):
            exposure = sum(frame.at_risk[kind] * frame.interval[index] for frame in frames)
            values[column.names[index]] = Ratio.from_terms(count, exposure / scale).value
    breaks = [item for frame in frames for item in frame.breaks]
    is_closed = np.array([closed for _, closed in breaks], bool)
    values[_CLOSED_FRACTION.stem] = Ratio.from_mean(is_closed).value
    for index, name in enumerate(_BREAK_DURATION.names):
        durations = np.array([duration[index] for duration, _ in breaks], float)
        values[name] = compute_mean_survival(durations, is_closed)
    return values


def compute_mean_survival(durations: Array, is_observed: Array) -> float:
    """Return the area under the Kaplan-Meier curve, up to the longest of the (N,) `durations`.

    A duration that is not `is_observed` is right-censored. The result is NaN if N is 0.
    """
    if not len(durations):
        return math.nan
    order = np.lexsort((~is_observed, durations))  # at a tie, the censored are still at risk
    survival = np.cumprod(1 - is_observed[order] / np.arange(len(order), 0, -1))
    return float(np.diff(durations[order], prepend=0) @ np.r_[1, survival[:-1]])
