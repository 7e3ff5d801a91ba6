"""The ROIs of an image's overlay, and the updates that keep ImageJ's copy equal to them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from uuid import uuid4

import numpy as np
import pandas as pd
from roifile import ROI_TYPE

from tj_skeleton.fiji.server.protocol import MissingInput, Reply, Request
from tj_skeleton.geometry.arrays import Array, Points
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.output.roi_format import (
    NamedRoi,
    decode_roi,
    encode_rois,
    get_roi_position,
    get_second_header_offset,
    is_generated_roi,
    read_overlay,
    set_roi_position,
    write_overlay,
)
from tj_skeleton.tracing.edits import REVIEW_KINDS, Edits

Position = tuple[int, int, int]  # channel, slice and frame, from 1; 0 means all

_EDIT_COLOUR, _REVIEW_COLOUR = (255, 0, 255), (0, 255, 0)
_MARKER_RADIUS = 0.13  # cell diameters
_MAX_PATCH_SIZE = 5000  # ROIs; a macro adds them one by one, so more are faster as a new overlay
_BOX_BYTES = slice(8, 16)  # as in ij.io.RoiDecoder


@dataclass(frozen=True, eq=False)
class Overlay:
    """N ROIs in drawing order. They are held in arrays, since a flatmount has over 100,000."""

    names: Array
    encoded: Array
    keys: Array  # hashes of shape and colour; not of the name, since one edit renumbers all ROIs
    boxes: Array  # (N, 2, 2) minimum and maximum (y, x)

    @staticmethod
    def from_rois(rois: Sequence[NamedRoi]) -> "Overlay":
        names, encoded = (np.fromiter((roi[part] for roi in rois), object) for part in (0, 1))
        keys = np.array([hash(roi[: get_second_header_offset(roi)]) for roi in encoded], np.int64)
        boxes = np.frombuffer(b"".join([roi[_BOX_BYTES] for roi in encoded]), ">i2")
        return Overlay(names, encoded, keys, boxes.reshape(-1, 2, 2).astype(int))

    @property
    def centres(self) -> Points:
        centres: Points = (self.boxes[:, 0] + self.boxes[:, 1]) / 2
        return centres

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, mask: Array) -> "Overlay":
        return Overlay(*(values[mask] for values in vars(self).values()))

    def __add__(self, other: "Overlay") -> "Overlay":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Overlay(*map(np.concatenate, pairs))


class WindowOverlay:
    """The server's record of one window's overlay, from which a large one is patched.

    The user's ROIs and those of other frames come first, and those of the last updated frame last.
    """

    def __init__(self) -> None:
        self._token = uuid4().hex  # the macro stores it once it has applied an update
        self._other_count = 0
        self._other_frames: set[int] = set()
        self._frame, self._rois = 0, Overlay.from_rois([])

    def is_synchronized(self, request: Request) -> bool:
        """Whether ImageJ has applied the last update, and has the same number of ROIs."""
        size = self._other_count + len(self._rois)
        return request.values["overlay_version"] == f"{self._token}-{size}"

    def write_update(
        self,
        rois: Overlay,
        position: Position | None,
        request: Request,
        reply: Reply,
        *,
        needs_current_names: bool,
        all_frames: Iterable[tuple[int, Overlay]] | None = None,
    ) -> None:
        """Make `rois` the generated ROIs of the frame at `position`, or of all frames if it is None.

        A patch keeps the old names of unchanged ROIs, so it is not used if `needs_current_names`.
        `all_frames` has the number and ROIs of each frame, with which to replace those of the others.
        """
        frame = position[2] if position else 0
        if request.is_set("overlay_exported"):
            method, added = "replace", rois
            encoded = self._keep_other_rois(0 if all_frames else frame, request)
            for number, other in all_frames or ():
                if position and number != frame:
                    encoded += [set_roi_position(r, (*position[:2], number)) for r in other.encoded]
                    self._other_frames.add(number)
            self._other_count, self._frame, self._rois = len(encoded), frame, rois
        elif all_frames:
            raise MissingInput("overlay")
        else:
            method, encoded = "patch", []
            added = self._patch_rois(rois, frame, request, needs_current_names)
        encoded += (
            [set_roi_position(r, position) for r in added.encoded] if position else [*added.encoded]
        )
        write_overlay(request.directory / "added.tif", encoded)
        self._token = uuid4().hex
        reply.add_line("overlay", method, request.values["overlay_version"], self._token)

    def _keep_other_rois(self, frame: int, request: Request) -> list[bytes]:
        """Return the user's exported ROIs, and unless `frame` is 0 those of the other frames."""
        path = request.directory / "overlay.tif"
        others, self._other_frames = [], set()
        for roi in read_overlay(path) if path.exists() else []:
            if not is_generated_roi(roi):
                others.append(roi)
            elif frame and (other_frame := get_roi_position(roi)[2]) not in (0, frame):
                others.append(roi)
                self._other_frames.add(other_frame)
        return others

    def _patch_rois(
        self, rois: Overlay, frame: int, request: Request, needs_current_names: bool
    ) -> Overlay:
        """Write the list of ROIs to remove, and return those to add."""
        is_new_frame = frame != self._frame
        shown = Overlay.from_rois([]) if is_new_frame else self._rois
        added = rois[~pd.Index(rois.keys).isin(shown.keys)]
        if (
            not self.is_synchronized(request)
            or (is_new_frame and (frame in self._other_frames or 0 in (frame, self._frame)))
            or (needs_current_names and len(shown))
            or len(added) > _MAX_PATCH_SIZE
        ):
            raise MissingInput("overlay")
        if is_new_frame:
            self._other_count += len(self._rois)
            self._other_frames.add(self._frame)
        is_kept = pd.Index(shown.keys).isin(rois.keys)
        indices = np.flatnonzero(~is_kept)[::-1]
        lines = [f"{self._other_count + index} {shown.names[index]}\n" for index in indices]
        (request.directory / "removed.txt").write_text("".join(lines))
        self._frame, self._rois = frame, shown[is_kept] + added
        return added


def translate_roi(roi: NamedRoi, offset: Array) -> NamedRoi:
    """Return `roi` moved by the integer (y, x) `offset`."""
    name, encoded = roi[0], bytearray(roi[1])
    decode_roi(encoded)[1][:] += offset[::-1]  # type: ignore[arg-type]
    np.frombuffer(encoded, ">i2", 4, _BOX_BYTES.start)[:] += np.tile(offset, 2).astype(np.int16)
    return name, bytes(encoded)


def encode_edit_markers(edits: Edits, diameter_px: float) -> list[NamedRoi]:
    """Return each area's outline, and a circle on each line or point, which hides no border."""
    circle = _make_marker(diameter_px)
    corrections: list[Points] = []
    accepted: list[Points] = []
    for edit in edits.manual_edits:
        outlines, shape = accepted if edit.kind in REVIEW_KINDS else corrections, edit.drawn_shape
        if shape.form == "area":
            outlines += shape.lines
        else:
            outlines += [centre + circle for centre in Paths.from_lines(shape.lines).midpoints]
    return [
        *_encode_polygons("edit", corrections, _EDIT_COLOUR),
        *_encode_polygons("accepted", accepted, _REVIEW_COLOUR),
    ]


def encode_link_markers(
    points: Sequence[tuple[float, float]], diameter_px: float
) -> list[NamedRoi]:
    """Return a circle on each (y, x) of `points`."""
    return _encode_polygons("link", [p + _make_marker(diameter_px) for p in points], _EDIT_COLOUR)


def _make_marker(diameter_px: float) -> Points:
    angles = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    circle: Points = np.column_stack([np.sin(angles), np.cos(angles)])
    return circle * max(3, _MARKER_RADIUS * diameter_px)


def encode_review_box(box: Array) -> list[NamedRoi]:
    (top, left), (bottom, right) = box
    corners = np.array([(top, left), (top, right), (bottom, right), (bottom, left)])
    return _encode_polygons("review", [corners], _REVIEW_COLOUR)


def _encode_polygons(
    name: str, outlines: list[Points], colour: tuple[int, int, int]
) -> list[NamedRoi]:
    paths = Paths.from_lines([outline + 0.5 for outline in outlines])
    return encode_rois(name, ROI_TYPE.POLYGON, paths, colour)
