"""Cell events, and the detection of neighbour exchanges from the contacts of tracked cells."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

# A contact is confirmed when its lengths in consecutive frames add up to this many cell diameters,
# so that the jitter of a four-way junction is not an exchange. Chosen on traced simulated movies.
_MIN_CONTACT_SUM = 0.2

EventKind = Literal["division", "extrusion", "exchange"]
Pair = tuple[int, int]  # two track ids, the lower one first


@dataclass(frozen=True)
class CellEvent:
    """`frame` counts from 0, and is the first that shows the state after the event."""

    kind: EventKind
    frame: int
    y_px: float
    x_px: float
    # The mother and two daughters, the extruded cell, or two separated and two joined cells.
    track_ids: tuple[int, ...]


class ExchangeDetector:
    """Finds where a confirmed contact is replaced by one between the two cells at its ends."""

    def __init__(self) -> None:
        self._first_frames: dict[int, int] = {}  # of each track
        self._length_sums: dict[Pair, float] = {}
        self._last_frames: dict[Pair, int] = {}  # of each confirmed contact

    def find_exchanges(
        self, frame: int, lengths: dict[Pair, float]
    ) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Yield the frame and track ids of the exchanges that the next frame confirms.

        `lengths` are that frame's contacts, in cell diameters.
        """
        neighbours = defaultdict(set)
        for first, second in lengths:
            neighbours[first].add(second)
            neighbours[second].add(first)
        self._first_frames = {cell: self._first_frames.get(cell, frame) for cell in neighbours}
        self._length_sums = {
            pair: self._length_sums.get(pair, 0) + lengths[pair] for pair in lengths
        }
        self._last_frames = last_frames = {
            pair: frame if pair in lengths else last_frame
            for pair, last_frame in self._last_frames.items()
            if pair[0] in neighbours and pair[1] in neighbours
        }
        for joined, length_sum in self._length_sums.items():
            if length_sum >= _MIN_CONTACT_SUM and joined not in last_frames:
                last_frames[joined] = frame
                start = max(self._first_frames[cell] for cell in joined)
                common = sorted(neighbours[joined[0]] & neighbours[joined[1]])
                for separated in combinations(common, 2):
                    if start <= last_frames.get(separated, frame) < frame:
                        yield last_frames.pop(separated) + 1, (*separated, *joined)
