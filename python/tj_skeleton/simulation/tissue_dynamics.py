"""A monolayer in time: soft disks in a periodic box, whose power diagram gives the cells.

Lengths are in mean cell diameters, and rates are per cell and frame. Coordinates are (y, x).
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import KDTree

from tj_skeleton.geometry.arrays import Array, Image, Indices, LabelImage, Points, compute_norms

_PACKING_FRACTION = 1.1  # disks overlap slightly, so that the tissue is under pressure
_MIN_AREA = 0.12  # relative to the mean; an extruding cell is removed at this area
_MAX_RATE = 0.4
_MIN_CYCLE_FRACTION = 0.25  # of the mean time between divisions
_WARP_WAVELENGTHS = (0.6, 1.5)


@dataclass(frozen=True)
class Dynamics:
    """How a tissue changes between frames. The defaults are a frequently imaged monolayer."""

    division_rate: float = 0.01
    extrusion_rate: float = 0.005
    rate_spread: float = 0  # standard deviation of log(rate) between frames
    extrusion_frames: int = 5  # duration of the constriction; 1 in a stratified tissue
    replacement: float = 0.5  # fraction of a lost area that goes to the adjacent cells
    size_control: float = 3  # exponent of the area in the division probability
    size_recovery: float = 0.03  # fraction of a cell's deviation in log(area) that decays per frame
    axis_noise: float = 0.5  # radians between a division's direction and the cell's long axis
    daughter_growth: float = 1  # area of both daughters in their first frame, over the mother's
    drift: tuple[float, float] = (0, 0)  # of the whole field of view, per frame
    shear: float = 0.05  # peak speed of a periodic flow, which causes neighbour exchanges
    motility: float = 0.02  # standard deviation of a cell's random step
    area_spread: float = 0.25  # standard deviation of log(area) between cells
    area_noise: float = 0.02  # standard deviation of a cell's step in log(area)
    irregularity: float = 0.06  # standard deviation of the warp that bends the borders
    shape_memory: float = 0.98  # correlation of that warp between successive frames
    aspect_ratio: float = 1  # of the mean cell, width over height
    relaxation_steps: int = 6  # mechanical iterations per frame


class Tissue:
    """The state of the cells. Each has an identifier, and each daughter gets a new one."""

    def __init__(self, rng: np.random.Generator, box: Array, dynamics: Dynamics) -> None:
        count = round(box.prod() * 4 / np.pi)
        self.rng, self.box, self.dynamics = rng, box, dynamics
        self.identifiers = np.arange(1, count + 1)
        self.parents: dict[int, int] = {}
        self.extruded: list[int] = []
        self.centres = rng.random((count, 2)) * box
        self.areas = rng.lognormal(0, dynamics.area_spread, count)
        self.constrictions = np.zeros(count)  # area lost per frame
        self.ages = np.full(count, np.inf)  # frames since birth
        self._last_identifier = count
        self._flow_phases = rng.random(2) * 2 * np.pi
        self._warps = [self._sample_warp(wavelength) for wavelength in _WARP_WAVELENGTHS]
        self._relax(40)

    def advance(self) -> None:
        """Advance by one frame."""
        rng, dynamics = self.rng, self.dynamics
        self.ages += 1
        self._divide_cells()
        self._extrude_cells()
        # Growth restores the area that divisions halve, and damps the random steps.
        growth = np.log(self.areas.mean() / self.areas) * dynamics.size_recovery
        growth += rng.normal(0, dynamics.area_noise, len(growth))
        self.areas *= np.exp(growth * (self.constrictions == 0))
        angles = 2 * np.pi * self.centres / self.box + self._flow_phases
        self.centres += dynamics.shear * np.sin(angles[:, ::-1])
        self.centres += rng.normal(0, dynamics.motility, self.centres.shape)
        self._relax(dynamics.relaxation_steps)
        for warp, wavelength in zip(self._warps, _WARP_WAVELENGTHS, strict=True):
            warp *= dynamics.shape_memory
            warp += np.sqrt(1 - dynamics.shape_memory**2) * self._sample_warp(wavelength)

    def sample_cells(self, points: Array) -> tuple[LabelImage, LabelImage, Image]:
        """Return the cell, the cell across the nearest border and the distance to that border.

        `points` has shape (H, W, 2).
        """
        warped = points.copy()
        for warp in self._warps:
            y, x = np.moveaxis(points % self.box / self.box * warp.shape[:2], -1, 0).astype("f4")
            offsets = cv2.remap(warp, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)
            warped += self.dynamics.irregularity * offsets
        # A power diagram is a planar section of a three-dimensional Voronoi diagram.
        weights = self._compute_radii() ** 2
        sites = np.column_stack([self.centres, np.sqrt(weights.max() - weights)])
        queries = np.pad(warped, ((0, 0), (0, 0), (0, 1)))
        distances, indices = KDTree(sites, boxsize=np.append(self.box, 100)).query(queries, 2)
        first, second = np.moveaxis(np.asarray(indices), -1, 0)
        separations = compute_norms(self._compute_offsets(first, second))
        border_distances = np.diff(np.square(distances))[..., 0] / (2 * separations)
        return self.identifiers[first], self.identifiers[second], border_distances

    def _sample_warp(self, wavelength: float) -> Array:
        shape = np.ceil(2 * self.box / wavelength).astype(int)
        return self.rng.normal(0, wavelength / 1.5, (*shape, 2)).astype(np.float32)

    def _compute_radii(self) -> Array:
        radii: Array = np.sqrt(
            self.areas / self.areas.sum() * self.box.prod() * _PACKING_FRACTION / np.pi
        )
        return radii

    def _compute_offsets(self, first: Indices, second: Indices) -> Points:
        offsets: Points = self.centres[second] - self.centres[first]
        offsets -= self.box * np.rint(offsets / self.box)
        return offsets

    def _relax(self, step_count: int) -> None:
        radii = self._compute_radii()
        for _ in range(step_count):
            tree = self._build_tree()
            first, second = tree.query_pairs(2 * radii.max(), output_type="ndarray").T
            offsets = self._compute_offsets(first, second)
            overlaps = ((radii[first] + radii[second]) / compute_norms(offsets) - 1).clip(0)
            np.add.at(self.centres, first, -0.25 * overlaps[:, None] * offsets)
            np.add.at(self.centres, second, 0.25 * overlaps[:, None] * offsets)
        self._wrap_centres()

    def _wrap_centres(self) -> None:
        self.centres = self.centres % self.box % self.box  # -1e-20 % box is box

    def _build_tree(self) -> KDTree:
        self._wrap_centres()
        return KDTree(self.centres, boxsize=self.box)

    def _extrude_cells(self) -> None:
        dynamics = self.dynamics
        is_starting = self._sample_cells(
            dynamics.extrusion_rate, self.areas ** (-dynamics.size_control / 3)
        )
        self.constrictions[is_starting] = self.areas[is_starting] / dynamics.extrusion_frames
        losing = np.flatnonzero(self.constrictions)
        neighbours = self._build_tree().query(self.centres[losing], range(2, 7))[1]
        gains = self.rng.dirichlet(np.full(5, 0.5), len(losing)) * self.constrictions[losing, None]
        gains *= dynamics.replacement * (self.constrictions[neighbours] == 0)
        np.add.at(self.areas, neighbours, gains)
        self.areas -= self.constrictions
        is_removed = (self.constrictions > 0) & (self.areas < _MIN_AREA * self.areas.mean())
        self.extruded += self.identifiers[is_removed].tolist()
        self._select_cells(np.flatnonzero(~is_removed))

    def _divide_cells(self) -> None:
        dynamics, count = self.dynamics, len(self.areas)
        is_mature = self.ages >= _MIN_CYCLE_FRACTION / max(dynamics.division_rate, 1e-6)
        weights = self.areas**dynamics.size_control * is_mature
        mothers = np.flatnonzero(self._sample_cells(dynamics.division_rate, weights))
        if not len(mothers):
            return
        # Hertwig's rule: a cell divides along its long axis.
        grid = np.indices((11, 11)).reshape(2, -1).T / 5 - 1
        cells = self.sample_cells(self.centres[mothers, None] + grid)[0]
        is_inside, points = cells == self.identifiers[mothers, None], grid @ [1, 1j]
        moments = is_inside @ points**2 - (is_inside @ points) ** 2 / is_inside.sum(axis=1).clip(1)
        angles = self.rng.normal(np.angle(moments) / 2, dynamics.axis_noise)
        distances = self._compute_radii()[mothers] * self.rng.uniform(0.4, 0.8, len(mothers))
        offsets = distances[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
        fractions = self.rng.uniform(0.42, 0.58, len(mothers))
        self._select_cells(np.append(np.arange(count), mothers))
        daughters = np.append(mothers, count + np.arange(len(mothers)))
        self.centres[daughters] += np.concatenate([offsets, -offsets])
        self.areas[daughters] *= np.append(fractions, 1 - fractions) * dynamics.daughter_growth
        self.ages[daughters] = 0
        for daughter in daughters:
            self._last_identifier += 1
            self.parents[self._last_identifier] = int(self.identifiers[daughter])
            self.identifiers[daughter] = self._last_identifier

    def _sample_cells(self, rate: float, weights: Array) -> Array:
        """Return a random mask of cells that are not extruding, with the median fraction `rate`."""
        rate = min(rate * self.rng.lognormal(0, self.dynamics.rate_spread), max(rate, _MAX_RATE))
        is_selected: Array = self.rng.random(len(weights)) < rate * weights / (weights.mean() or 1)
        is_selected &= self.constrictions == 0
        return is_selected

    def _select_cells(self, indices: Indices) -> None:
        self.identifiers, self.centres = self.identifiers[indices], self.centres[indices]
        self.areas, self.constrictions = self.areas[indices], self.constrictions[indices]
        self.ages = self.ages[indices]
