"""The user's corrections to one image, and the JSON file that stores them.

Edits are shapes in image coordinates rather than table ids, so they remain valid when the model
or the settings change.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Mask, Shape, resize_mask
from tj_skeleton.geometry.shapes import DrawnShape
from tj_skeleton.io.atomic import write_text

# The shape that each kind requires, as shown to the user.
EDIT_KINDS = {
    "select": "an area; only what is inside it is analysed",
    "exclude": "an area that is left out, as if outside the field of view",
    "add-border": "a line along a missing border, from one traced border to another",
    "delete-border": "a line across a false border, or a point on it",
    "add-break": "a line along a border that is broken",
    "reject-break": "a point on false loss, or a line or area over it",
    "reject-unstained": "an area that is drawn as unstained, but lacks no border",
    "reject-loss": "an area in which all that is drawn as loss is false",
    "reject-cell": "a point in a cell that is not to be measured",
    "accept-break": "a point on a break or short gap that was reviewed and is real",
    "accept-lesion": "a point in a lesion or other lost area that was reviewed and is real",
    "accept-cell": "a point in a cell that was reviewed and is real",
}
# These record a review, and change no measure.
REVIEW_KINDS = ("accept-break", "accept-lesion", "accept-cell")
# These are replayed after tracing and grading, and change neither.
_GRADE_KINDS = ("add-break", "reject-break", "reject-unstained", "reject-loss")
_FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Edit:
    """One correction. Construction raises `InputError` if the shape does not suit the kind."""

    kind: str  # a key of EDIT_KINDS
    drawn_shape: DrawnShape

    def __post_init__(self) -> None:
        if self.kind not in EDIT_KINDS:
            raise InputError(f"There is no edit {self.kind!r}. Choose {', '.join(EDIT_KINDS)}.")
        min_point_count = min(map(len, self.drawn_shape.rings), default=0)
        is_area = self.drawn_shape.form == "area"
        is_line = min_point_count >= 2 and self.drawn_shape.form != "points"
        has_valid_form = {
            "select": is_area,
            "exclude": is_area,
            "reject-unstained": is_area,
            "reject-loss": is_area,
            "add-border": is_line,
            "add-break": is_line and not is_area,
        }.get(self.kind, True)
        if not (min_point_count and has_valid_form and np.isfinite(self.drawn_shape.points).all()):
            raise InputError(f"The edit {self.kind!r} needs {EDIT_KINDS[self.kind]}.")

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, Edit) and self.to_json() == other.to_json())

    def __hash__(self) -> int:
        return hash(self.kind)

    @staticmethod
    def from_xy(kind: str, xy: Iterable[ArrayLike], *, is_area: bool = False) -> "Edit":
        """Build from lists of (x, y) pixel-centre points: lines, single points, or an area's rings."""
        rings = [np.array(ring, float).reshape(-1, 2)[:, ::-1] for ring in xy]
        return Edit(kind, DrawnShape("", "area" if is_area else "line", rings))

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Edit":
        return Edit.from_xy(stored["kind"], stored["xy"], is_area=stored["is_area"])

    def to_json(self) -> dict[str, Any]:
        shape = self.drawn_shape
        rings = shape.points[:, None] if shape.form == "points" else shape.rings
        return {
            "kind": self.kind,
            "is_area": shape.form == "area",
            "xy": [ring[:, ::-1].tolist() for ring in rings],
        }


@dataclass(frozen=True)
class Edits:
    """The edits to an image of `shape`, in chronological order."""

    shape: Shape
    items: tuple[Edit, ...] = ()

    def __len__(self) -> int:
        return len(self.items)

    def filter_by_kind(self, *kinds: str) -> list[tuple[int, Edit]]:
        """Return (index in `items`, edit) for each edit of one of `kinds`."""
        return [(index, edit) for index, edit in enumerate(self.items) if edit.kind in kinds]

    @property
    def corrections(self) -> list[tuple[int, Edit]]:
        """(index, edit) for the edits that are neither a selection nor a review."""
        return self.filter_by_kind(*EDIT_KINDS.keys() - {"select", *REVIEW_KINDS})

    @property
    def tracing_edits(self) -> list[tuple[int, Edit]]:
        """(index, edit) for the edits that can change the tracing."""
        return self.filter_by_kind(*EDIT_KINDS.keys() - {*_GRADE_KINDS, *REVIEW_KINDS})

    @property
    def manual_edits(self) -> tuple[Edit, ...]:
        """All edits except the selection."""
        return tuple(edit for edit in self.items if edit.kind != "select")

    @property
    def selection(self) -> tuple[Edit, ...]:
        """The `select` edits, which limit the analysed area."""
        return tuple(edit for _, edit in self.filter_by_kind("select"))

    def with_selection(self, selection: tuple[Edit, ...]) -> "Edits":
        """Return these edits with the selection replaced."""
        if selection == self.selection:
            return self
        return Edits(self.shape, (*self.manual_edits, *selection))

    def with_edit(self, edit: Edit) -> "Edits":
        """Return these edits with `edit` appended, unless it repeats the last manual edit."""
        if self.manual_edits[-1:] == (edit,):
            return self
        # The JSON round trip makes the first application identical to later ones from the file.
        return Edits(self.shape, (*self.items, Edit.from_json(edit.to_json())))

    def without_last_edit(self) -> "Edits":
        """Undo the last manual edit, or raise `InputError` if there is none."""
        if not self.manual_edits:
            raise InputError("There is no edit to undo for this image in that folder.")
        last = max(index for index, edit in enumerate(self.items) if edit.kind != "select")
        return Edits(self.shape, self.items[:last] + self.items[last + 1 :])

    def compute_excluded_mask(self, shape: Shape) -> Mask | None:
        """Return the pixels outside the selection or inside an exclusion, resized to `shape`.

        The result is None if there is no edit of either kind.
        """
        if not self.filter_by_kind("select", "exclude"):
            return None
        mask = np.zeros(self.shape, bool)
        for edit in self.selection:
            mask |= ~edit.drawn_shape.to_mask(self.shape)
        for _, edit in self.filter_by_kind("exclude"):
            edit.drawn_shape.add_to_image(mask)
        return resize_mask(mask, shape)

    @property
    def applied_exclusions(self) -> frozenset[int]:
        """The indices of the `exclude` edits that cover at least one pixel."""
        return frozenset(
            index
            for index, edit in self.filter_by_kind("exclude")
            if edit.drawn_shape.to_mask(self.shape).any()
        )

    def to_json(self) -> dict[str, object]:
        return {
            "format": _FORMAT_VERSION,
            "width_px": self.shape[1],
            "height_px": self.shape[0],
            "edits": [edit.to_json() for edit in self.items],
        }

    def write_json(self, path: Path) -> None:
        write_text(path, json.dumps(self.to_json()) + "\n")


def get_edits_path(results_directory: Path, name: str) -> Path:
    """Return the edits file of image `name`. It is outside the directory that a rerun replaces."""
    return results_directory / f"{name}.edits.json"


def load_edits(path: Path) -> Edits | None:
    """Read an edits file. Return None if it is missing or has no edits."""
    if not path.exists():
        return None
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > _FORMAT_VERSION:
            raise ValueError(f"format {stored['format']} is from a newer TJ Skeleton")
        items = tuple(map(Edit.from_json, stored["edits"]))
        return Edits((stored["height_px"], stored["width_px"]), items) or None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"Cannot read the edits in {path} ({error}). Restore or delete that file."
        ) from error
