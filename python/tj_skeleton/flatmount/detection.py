"""Flatmount detection, which precedes tracing, and the resulting `FlatmountGeometry`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.flatmount.centre import (
    compute_anomaly,
    find_nerve_head,
    fit_hull_disc,
    has_relief_cuts,
    segment_nerve_head,
)
from tj_skeleton.flatmount.tissue_map import MAP_PX_PER_CELL, TissueMap
from tj_skeleton.flatmount.tissue_mask import find_flatmount_mask
from tj_skeleton.flatmount.zones import DrawnZone, Zone, build_rings
from tj_skeleton.geometry.arrays import (
    Array,
    Mask,
    Points,
    PointValues,
    Shape,
    compute_norms,
    make_disk,
    rescale_points,
)
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.geometry.shapes import DrawnShape
from tj_skeleton.geometry.windows import Window
from tj_skeleton.settings import Settings

_DEFAULT_RING_COUNT = 5  # approximate number of rings within the flatmount's radius
_CROSS_FRACTION = 0.01  # arm length of the centre marker, relative to the longer image side


@dataclass(frozen=True, eq=False, kw_only=True)
class FlatmountGeometry:
    """The analysed area, centre and zones of an image of `shape`, in (y, x) on square pixels."""

    shape: Shape
    # Low-resolution mask without background and nerve head; None if not a flatmount.
    analysed_mask: Mask | None = None
    centre: Array | None = None
    zones: Sequence[Zone] = ()
    warnings: tuple[str, ...] = ()

    def get_excluded_mask(self, window: Window | None = None) -> Mask | None:
        """Return the full-resolution mask of excluded pixels in `window`; None if not a flatmount."""
        if self.analysed_mask is None:
            return None
        return (window or Window.from_shape(self.shape)).upsample_nearest(
            ~self.analysed_mask, self.shape
        )

    def compute_polar_coordinates(self, points: Points) -> tuple[PointValues, PointValues]:
        """Return the distance (px) and angle (degrees anticlockwise from +x) of `points` from the
        centre.
        """
        offsets = points - self.centre
        angles = np.degrees(np.arctan2(-offsets[:, 0], offsets[:, 1]))
        return compute_norms(offsets), np.round(angles, 4) % 360

    @property
    def analysed_shape(self) -> Shape:
        """The shape of the bounding box of the analysed area."""
        if self.analysed_mask is None:
            return self.shape
        return (
            Window.from_mask(self.analysed_mask)
            .rescale_box(self.analysed_mask.shape, self.shape)
            .shape
        )

    @property
    def outlines(self) -> Paths:
        """Closed paths around the flatmount and its nerve head."""
        if self.analysed_mask is None:
            return Paths.from_lines([])
        drawn = DrawnShape.from_mask(self.analysed_mask).rescale_rings(
            self.analysed_mask.shape, self.shape
        )
        return Paths.from_lines(drawn.lines)

    def get_overlay_paths(self, zones: Collection[str]) -> Paths:
        """Return the outlines, the outlines of the named `zones`, and a cross at the centre."""
        parts = [self.outlines, *(zone.outlines for zone in self.zones if zone.name in zones)]
        if self.centre is not None:
            arms = _CROSS_FRACTION * max(self.shape) * np.array([[-1], [1]])
            parts.append(Paths.from_lines([self.centre + arms * axis for axis in np.eye(2)]))
        return Paths.from_parts(parts)


def detect_flatmount(
    tissue_map: TissueMap | None,
    shape: Shape,
    input_shape: Shape,
    pixel_size_um: float | None,
    settings: Settings,
    drawn: Sequence[DrawnZone] = (),
) -> FlatmountGeometry:
    """Detect a flatmount, locate its centre, and build the zones.

    Parameters
    ----------
    tissue_map : TissueMap or None
        None if the image is too small to be a flatmount.
    shape, input_shape : (H, W)
        The image shape on square pixels, which the result uses, and on the input's pixels, which
        `settings.centre_xy` and `drawn` use.
    pixel_size_um : float or None
        The width of a square pixel.
    drawn : sequence of DrawnZone
        If not empty, these replace the rings.
    """
    if settings.ring_width and not pixel_size_um:
        raise InputError("--ring-width is in µm, and the pixel size is unknown. Give --pixel-size.")
    centre = None
    if settings.centre_xy:
        centre = rescale_points(np.array(settings.centre_xy[::-1]), input_shape, shape)
    tissue_mask = (
        find_flatmount_mask(tissue_map.occupied)
        if tissue_map and not settings.is_plain_field
        else None
    )
    geometry = FlatmountGeometry(shape=shape, centre=centre)
    corners = np.array([(y, x) for y in (0, shape[0]) for x in (0, shape[1])]) - 0.5
    if tissue_map and tissue_mask is not None:
        geometry = _locate_flatmount(geometry, tissue_mask, tissue_map, input_shape)
        corners = geometry.outlines.points
    if drawn:
        zones = [zone.rescale_coordinates(input_shape, shape) for zone in drawn]
        return replace(geometry, zones=zones)
    if geometry.centre is None:
        warning = "The image is not a whole mount, so it has no rings. To add them, give --centre."
        return replace(geometry, warnings=(warning,)) if settings.ring_width else geometry
    max_distance = float(compute_norms(corners - geometry.centre).max())
    radius = (
        max_distance
        if tissue_mask is None
        else fit_hull_disc(tissue_mask)[1] * shape[1] / tissue_mask.shape[1]
    )
    width = settings.ring_width or _round_to_preferred_number(
        radius * (pixel_size_um or 1) / _DEFAULT_RING_COUNT
    )
    min_distance = float(compute_norms(geometry.centre - geometry.centre.clip(0, shape)))
    return replace(
        geometry,
        zones=build_rings(geometry.centre, width, min_distance, max_distance, pixel_size_um),
    )


def _round_to_preferred_number(value: float) -> float:
    """Round to the 1-2-5 series, so that eyes of similar size get the same ring width."""
    steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(value))
    return float(steps[np.abs(np.log(steps / value)).argmin()])


def _locate_flatmount(
    geometry: FlatmountGeometry, tissue_mask: Mask, tissue_map: TissueMap, input_shape: Shape
) -> FlatmountGeometry:
    """Return `geometry` with the analysed mask, the centre, and a warning that describes them."""
    is_eye, anomaly = has_relief_cuts(tissue_mask), compute_anomaly(tissue_map, tissue_mask)
    has_nerve_head = is_eye
    if geometry.centre is not None:
        centre = rescale_points(geometry.centre, geometry.shape, tissue_mask.shape)
        description = "as given"
    elif is_eye and (match := find_nerve_head(anomaly, tissue_mask)):
        centre, is_ambiguous = match
        description = (
            "one of several round regions that could be the nerve head"
            if is_ambiguous
            else "the optic nerve head"
        )
    else:
        centre, has_nerve_head = fit_hull_disc(tissue_mask)[0], False
        description = "that of the outline, as no nerve head was found"
    head = np.zeros_like(tissue_mask)
    if has_nerve_head:
        head = segment_nerve_head(centre, anomaly, tissue_mask)
    # Dissection damages the outermost row of cells, which would count as loss.
    analysed_mask = cv2.erode((tissue_mask & ~head).view(np.uint8), make_disk(MAP_PX_PER_CELL))
    y, x = rescale_points(centre, tissue_mask.shape, input_shape)
    excluded_parts = "background, relief cuts and nerve head are" if head.any() else "background is"
    warning = (
        f"The image is a whole mount, so its {excluded_parts} excluded. "
        f"The centre is {description}, at {x:.0f},{y:.0f}. Check both in preview.png; --centre X,Y "
        "moves the centre, and --centre none analyses the whole field of view."
    )
    centre = rescale_points(centre, tissue_mask.shape, geometry.shape)
    return replace(
        geometry, analysed_mask=analysed_mask.view(bool), centre=centre, warnings=(warning,)
    )
