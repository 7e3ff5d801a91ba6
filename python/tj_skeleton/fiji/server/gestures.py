"""Converting a gesture into an edit, and storing it exactly once."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile

from tj_skeleton.errors import InputError
from tj_skeleton.fiji.server.display_state import read_shown_finding
from tj_skeleton.fiji.server.protocol import (
    EDIT_CHOICES,
    LINK_CORRECTIONS,
    UNDO,
    UNDO_LINK,
    Request,
)
from tj_skeleton.fiji.server.review import GAP_KINDS, Finding, get_region_number
from tj_skeleton.fiji.server.session import Session
from tj_skeleton.geometry.arrays import Array, compute_norms, make_disk
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.geometry.raster import extract_outlines
from tj_skeleton.geometry.shapes import DrawnShape
from tj_skeleton.grading.grades import EDIT_TOLERANCE, select_marked_points
from tj_skeleton.measures.regions import add_false_islands
from tj_skeleton.result import InMemoryResult
from tj_skeleton.results.manifest import lock_directory
from tj_skeleton.results.tracks import get_link_edits_path, load_link_edits, save_link_edits
from tj_skeleton.tracing.edits import EDIT_KINDS, Edit, Edits, load_edits
from tj_skeleton.tracking.link_edits import LinkEdit

VERDICTS = ("accept", "reject")
_LESION_MARGIN = 2  # squares of the loss grid, so that an exclusion covers the whole lesion


def store_gesture(session: Session, request: Request) -> None:
    """Apply `request` to the stored edits, unless a server that was killed has already done so."""
    kind = request.values["edit"]
    if kind not in VERDICTS:
        kind = request.get_choice("edit", EDIT_CHOICES)
    intent_path = request.directory / "intent.json"  # written before the edits file
    if kind in (*LINK_CORRECTIONS, UNDO_LINK):
        _store_link_edit(
            session, None if kind == UNDO_LINK else _create_link_edit(request, kind), intent_path
        )
        return

    def apply_gesture(stored: Edits) -> Edits:
        if intent_path.exists() and load_edits(intent_path) == (stored or None):
            return stored
        edits = stored.with_edit(edit) if edit else stored.without_last_edit()
        edits.write_json(intent_path)
        return edits

    # A repeated attempt must not derive the edit from a result that already has it.
    edit_path, edit = request.directory / "edit.json", None
    if stored_edit := load_edits(edit_path):
        [edit] = stored_edit.items
    elif kind != UNDO:
        edit = _create_edit(session, request, kind)
        Edits(session.edits.shape, (edit,)).write_json(edit_path)
    session.store_edits(apply_gesture)


def _create_link_edit(request: Request, kind: Any) -> LinkEdit:
    """A line starts in the frame `from`, by default the previous one, and ends in the request's."""
    if not request.is_set("tracked"):
        raise InputError("This image is not a tracked movie. Choose Run TJ Skeleton on one first.")
    shape = request.shapes[0] if request.shapes else None
    if not shape or len(shape.points) != (1 if kind == "unlink" else 2):
        raise InputError(f"For {kind}, first select {LINK_CORRECTIONS[kind]}.")
    number, points = request.frame_number, [(y, x) for y, x in shape.points.tolist()]
    if kind == "unlink":
        return LinkEdit(kind, number - 1, points[0])
    other = request.get_text("from") or str(number - 1)
    frame_count = int(request.values["frames"])
    if not other.isdecimal() or not 1 <= int(other) <= frame_count or int(other) == number:
        raise InputError(
            f"Frame {number} cannot be linked to frame {other}. Choose another of 1 to {frame_count}."
        )
    earlier, later = sorted([(int(other) - 1, points[0]), (number - 1, points[1])])
    return LinkEdit(kind, *later, *earlier)


def _store_link_edit(session: Session, edit: LinkEdit | None, intent_path: Path) -> None:
    """Append `edit` to the movie's link corrections, or remove the last one if it is None."""
    session.store_edits()  # reserves the frame's name, from which the movie's is derived
    assert session.output_directory
    with lock_directory(session.output_directory):
        path = get_link_edits_path(session.output_directory, session.origin)
        stored = load_link_edits(path)
        if intent_path.exists() and load_link_edits(intent_path) == stored:
            return
        if not (edit or stored):
            raise InputError("This movie has no link correction to undo.")
        for destination in (intent_path, path):
            save_link_edits(destination, (*stored, edit) if edit else stored[:-1])


def read_selection(request: Request, kind: str) -> Edit | None:
    """Return the selection or drawn shape of `request` as an edit, or None if it has none."""
    if (path := request.directory / "selection.tif").exists():
        area = DrawnShape.from_mask(tifffile.imread(path))
        if not area.rings:
            raise InputError("The selection is outside the image. Move it, or choose Select None.")
        offset = np.array(request.values["selection_offset"].split(), int)[::-1]
        return Edit(kind, replace(area, rings=[ring + offset for ring in area.rings]))
    return Edit(kind, request.shapes[0]) if request.shapes else None


def _create_edit(session: Session, request: Request, kind: str) -> Edit:
    if kind in VERDICTS:
        if (finding := read_shown_finding(request, session)) is None:
            raise InputError("Nothing is under review. Choose Review TJ Skeleton first.")
        return create_verdict_edit(session.last_result, finding, kind)
    if kind == "exclude" and request.shapes and request.shapes[0].form == "points":
        point = request.shapes[0].points[0]
        if edit := _reject_region(session.last_result, point, ("lesion", "acellular")):
            return edit
        raise InputError(
            f"There is no lesion at x={point[1]:.0f}, y={point[0]:.0f}. "
            "Click in one, or draw around the area to exclude."
        )
    if edit := read_selection(request, kind):
        return resolve_rejection(session.last_result, edit) if kind == "reject-break" else edit
    raise InputError(f"Nothing is selected. For {kind}, first select {EDIT_KINDS[kind]}.")


def create_verdict_edit(result: InMemoryResult, finding: Finding, verdict: str) -> Edit:
    """Return the edit that records `verdict`, one of `VERDICTS`, on `finding`."""
    subject = (
        "break" if finding.kind in GAP_KINDS else "cell" if finding.kind == "cell" else "lesion"
    )
    if (verdict, subject) != ("reject", "lesion"):
        return Edit.from_xy(f"{verdict}-{subject}", [[(finding.x, finding.y)]])
    if edit := _reject_region(result, np.array([finding.y, finding.x]), (finding.kind,)):
        return edit
    raise InputError("That region has already been rejected. Press r for the next one.")


def resolve_rejection(result: InMemoryResult, gesture: Edit) -> Edit:
    """Return the edit that rejects the loss in `result` that the "reject-break" `gesture` marks.

    An area rejects all loss in it. A point or line rejects the breaks and short gaps under it, or
    else the loss at its midpoint: a gap within `EDIT_TOLERANCE`, or a region unless it is on a border.
    """
    shape, graph, grades = gesture.drawn_shape, result.graph, result.grading.grades
    if shape.form == "area":
        return Edit("reject-loss", shape)
    is_lost = grades.broken | grades.select_short_gaps(graph)
    tolerance_px = EDIT_TOLERANCE * result.grading.diameter_px
    if (select_marked_points(graph, shape, tolerance_px) & is_lost).any():
        return gesture
    point = Paths.from_lines(shape.lines).midpoints[0]
    gaps = graph.paths.extract_runs(is_lost)[0]
    if (distances := compute_norms(gaps.points - point)).min(initial=np.inf) < tolerance_px:
        midpoint = gaps.midpoints[gaps.path_indices[distances.argmin()]]
        return Edit.from_xy("reject-break", [[midpoint[::-1]]])
    # `result` may predate a break that was just added, and a second click may follow a rejection.
    if compute_norms(graph.paths.points - point).min(initial=np.inf) < tolerance_px / 2:
        return gesture
    return _reject_region(result, point, ("unstained", "lesion", "acellular")) or gesture


def _reject_region(result: InMemoryResult, point: Array, kinds: Sequence[str]) -> Edit | None:
    """Reject the region at `point` of the first of `kinds` that has one there, or return None.

    Its outline is stored, so the edit does not depend on the model. A lesion or a cell-free region
    is excluded, with any false cells inside it.
    """
    numbers = {kind: get_region_number(result, kind, point) for kind in kinds}
    if not (kind := next(filter(numbers.get, kinds), None)):
        return None
    mask = result.region_labels[kind] == numbers[kind]
    if kind == "unstained":
        rings = list(extract_outlines(mask.view(np.uint8), result.shape))
        return Edit("reject-unstained", DrawnShape("", "area", rings))
    if kind == "acellular" or result.measures.lesions.table["cell_free"][numbers[kind] - 1]:
        mask = add_false_islands(mask, result.grading.loss)
    # With the padding, the outline extends past the image boundary where the lesion touches it.
    dilated = cv2.dilate(np.pad(mask, 1).view(np.uint8), make_disk(_LESION_MARGIN))
    area = DrawnShape("", "area", [ring - 1 for ring in DrawnShape.from_mask(dilated).rings])
    return Edit("exclude", area.rescale_rings(mask.shape, result.shape))
