"""A user's corrections of cell links, and the constraints that they put on the linker."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from tj_skeleton.errors import InputError


@dataclass(frozen=True)
class LinkEdit:
    """Sets the predecessor of the cell at `point` in `frame`.

    With "link" it is the only successor of the cell at `source_point` in `source_frame`, with
    "divide" it is a second daughter of that cell, and with "unlink" it starts a new track.
    Frames count from 0, and points are (y, x) in input pixels.
    """

    kind: Literal["link", "divide", "unlink"]
    frame: int
    point: tuple[float, float]
    source_frame: int | None = None
    source_point: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.kind != "unlink" and (
            self.source_point is None or self.source_frame not in range(self.frame)
        ):
            raise InputError(
                f"The {self.kind} correction in frame {self.frame + 1} has no cell in an earlier "
                "frame. Choose two cells in different frames."
            )


def resolve_constraints(
    edits: Iterable[tuple[str, int, int]], links: dict[int, int]
) -> dict[int, int]:
    """Return target label -> source label, or 0 for none, of the links that `edits` prescribe.

    `edits` are (kind, target, source), of which a later one overrides an earlier one. `links` are
    the automatic links, from which a division takes its first daughter.
    """
    constraints: dict[int, int] = {}
    for kind, target, source in edits:
        siblings = [
            other
            for other, predecessor in [*links.items(), *constraints.items()]
            if other != target and predecessor == constraints.get(other, predecessor) == source
        ]
        if source:
            constraints = {key: value for key, value in constraints.items() if value != source}
        constraints |= dict.fromkeys([target, *(siblings[-1:] if kind == "divide" else [])], source)
    return constraints
