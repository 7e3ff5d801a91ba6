"""The geometry of a simulated epithelium: a warped power diagram with curved borders."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy.spatial import ConvexHull

from tj_skeleton.geometry.arrays import (
    Array,
    LabelImage,
    Mask,
    Points,
    Shape,
    compute_norms,
    is_inside_image,
    sample_nearest,
)
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.geometry.raster import draw_lines
from tj_skeleton.simulation.deformation import Boundary, sample_wave_field, shear_paths

_POINT_SPACING_PX = 0.5


@dataclass(frozen=True, kw_only=True)
class MosaicParameters:
    """The shapes of the cells. Lengths are in cell diameters; the defaults resemble mouse RPE."""

    jitter: float = 0.2  # of the seeds around a hexagonal lattice
    rounding: float = 0.5  # equalises edge lengths and angles, from 0 to 1
    size_spread: float = 0.0  # regional variation in cell area, as a log ratio
    giant_fraction: float = 0.0
    max_giant_radius: float = 2.3
    dwarf_fraction: float = 0.0
    interstitial_fraction: float = 0.0  # of the junctions, each replaced by a small cell
    divided_fraction: float = 0.0  # of the cells, each split in two by a straight border
    pinched_fraction: float = 0.0  # of the edges, contracted until four or more cells nearly meet
    elongation: float = 1.0
    warp: float = 0.1
    bow: float = 0.03  # an edge's sagitta over its length
    pressure: float = 0.0  # rounds the cells with few sides, as in a foam
    stirring: float = 0.0  # strain of a random flow, which stretches cells into lobes
    stirring_size: float = 1.0
    zigzag_amplitude: float = 0.0
    zigzag_wavelength: float = 0.12
    meander: float = 0.0  # from 0 to 1: rounds a zigzag's teeth into loops
    cell_free_fraction: float = 0.0  # of the field, in tears
    cell_free_size: float = 5.0
    lost_cell_fraction: float = 0.0
    hole_fraction: float = 0.0  # of the interstitial cells, which are holes instead
    wound: Boundary | None = None  # cells beyond it are missing


@dataclass(frozen=True, eq=False)
class Mosaic:
    """Exact borders, which extend past the image boundary.

    For each edge of `paths`, `ends` indexes `vertices`, and `sides` indexes the left and right
    region in `centres` and `is_cell_free`.
    """

    shape: Shape
    diameter_px: float
    paths: Paths
    ends: Array
    sides: Array
    vertices: Points
    centres: Points
    is_cell_free: Array

    @cached_property
    def junctions(self) -> Points:
        degree = np.bincount(self.ends.ravel(), minlength=len(self.vertices))
        points: Points = self.vertices[(degree >= 3) & is_inside_image(self.vertices, self.shape)]
        return points

    @cached_property
    def border_mask(self) -> Array:
        """A uint8 image that is 1 on the borders."""
        return draw_lines(self.paths, self.shape)

    @cached_property
    def regions(self) -> LabelImage:
        """The region of each pixel, as an index into `centres`."""
        count, components = cv2.connectedComponents(1 - self.border_mask, connectivity=4)
        # Each component takes the majority region of the points beside its borders.
        paths, region_count = self.paths, len(self.centres)
        beside = np.concatenate([paths.points + side * paths.normals for side in (1.2, -1.2)])
        is_visible = is_inside_image(beside, self.shape)
        expected = paths.repeat_per_point(self.sides).T.ravel()[is_visible]
        component = sample_nearest(components, beside[is_visible]).astype(np.int64)
        pairs, votes = np.unique(component * region_count + expected, return_counts=True)
        pairs = pairs[np.argsort(votes, kind="stable")]
        central = compute_norms(self.centres - np.array(self.shape) / 2).argmin()
        table = np.full(count, central, np.float32)
        table[pairs // region_count] = pairs % region_count
        table[0] = 0
        image = table[np.asarray(components, np.intp)]
        return np.where(self.border_mask, cv2.dilate(image, np.ones((3, 3))), image).astype(np.intp)

    @cached_property
    def ellipses(self) -> tuple[Points, Array, Array]:
        """Each region's centroid, semi-axes (N, 2) and unit axes (N, 2, 2; one to a column)."""
        region = self.paths.repeat_per_point(self.sides).T.ravel()
        y, x = np.tile(self.paths.points, (2, 1)).T
        counts = np.bincount(region, minlength=len(self.centres))
        mean_y, mean_x, yy, xy, xx = (
            np.bincount(region, values, len(counts)) / counts.clip(1)
            for values in (y, x, y * y, x * y, x * x)
        )
        xy -= mean_x * mean_y
        covariance = np.array([[yy - mean_y**2, xy], [xy, xx - mean_x**2]]).transpose(2, 0, 1)
        variances, axes = np.linalg.eigh(covariance)
        centroids = np.where(counts[:, None] > 0, np.column_stack([mean_y, mean_x]), self.centres)
        return centroids, np.sqrt(2 * variances.clip(1)), axes

    @property
    def mean_diameter_px(self) -> float:
        """The diameter of a disk with the mean area of the cells in and around the image."""
        margin = 1.5 * self.diameter_px
        half = np.array(self.shape) / 2
        count = (np.abs(self.centres - half) < half + margin).all(axis=1).sum()
        return float(np.sqrt(16 / np.pi * (half + margin).prod() / max(count, 1)))

    @cached_property
    def cell_free_mask(self) -> Mask:
        mask: Mask = self.is_cell_free[self.regions]
        return mask

    @property
    def borders_cell_free(self) -> Array:
        """Whether each edge has a cell-free region on one side."""
        flags: Array = self.is_cell_free[self.sides].sum(axis=1) > 0
        return flags


def make_mosaic(
    rng: np.random.Generator, shape: Shape, diameter_px: float, parameters: MosaicParameters
) -> Mosaic:
    """Return a mosaic whose typical cell has the area of a disk `diameter_px` wide."""
    angle, elongation = rng.uniform(0, np.pi), parameters.elongation
    to_pixels = np.diag([elongation**0.5, elongation**-0.5]) @ _make_rotation(angle) * diameter_px
    half = np.array(shape) / 2
    seeds, weights = _sample_seeds(rng, half, to_pixels, parameters)
    regular_count = len(seeds)
    if parameters.interstitial_fraction:
        seeds, weights = _add_interstitial_seeds(
            rng, seeds, weights, parameters.interstitial_fraction
        )
    vertices, ends, sides = _compute_power_diagram(seeds, weights)
    vertices = _relax_vertices(vertices, ends, parameters.rounding)
    if parameters.pinched_fraction:
        vertices = _contract_edges(rng, vertices, ends, parameters.pinched_fraction)

    points = np.concatenate([vertices, seeds])
    points += parameters.warp * np.column_stack(
        [sample_wave_field(rng, points, 7.0) for _ in range(2)]
    )
    vertices, centres = np.split(points @ to_pixels + half, [len(vertices)])

    is_interstitial = np.arange(len(seeds)) >= regular_count
    is_cell_free = rng.random(len(seeds)) < np.where(
        is_interstitial, parameters.hole_fraction, parameters.lost_cell_fraction
    )
    if parameters.cell_free_fraction > 0:
        height = sample_wave_field(rng, seeds, 2 * parameters.cell_free_size)
        height += 0.25 * sample_wave_field(rng, seeds, 3.0)
        visible_count = 1 + is_inside_image(centres, shape).sum()
        visible = height[np.argsort(compute_norms(centres - half))[:visible_count]]
        is_cell_free |= height <= np.quantile(visible, parameters.cell_free_fraction)
        is_cell_free |= parameters.cell_free_fraction >= 1
    if parameters.wound:
        is_cell_free |= parameters.wound.compute_distances(centres) > 0
    margin_px = (2 + parameters.size_spread) * diameter_px * elongation
    is_near = (np.abs(vertices - half) < half + margin_px).all(axis=1)
    is_kept = is_near[ends].all(axis=1) & ~is_cell_free[sides].all(axis=1)
    bulges = _compute_bulges(rng, sides, parameters.pressure)[is_kept]
    ends, sides = ends[is_kept], sides[is_kept]
    paths = _curve_edges(rng, vertices[ends], bulges, diameter_px, parameters)
    if parameters.stirring and len(paths):
        paths = shear_paths(rng, paths, parameters.stirring, parameters.stirring_size * diameter_px)
        paths = paths.resample_points(_POINT_SPACING_PX)
        vertices[ends[:, 0]] = paths.points[paths.first_indices]
        vertices[ends[:, 1]] = paths.points[paths.last_indices]
    return Mosaic(shape, diameter_px, paths, ends, sides, vertices, centres, is_cell_free)


def _make_rotation(angle: float) -> Array:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _sample_seeds(
    rng: np.random.Generator, half: Array, to_pixels: Array, parameters: MosaicParameters
) -> tuple[Points, Array]:
    """Return the seeds, in cell diameters from the image centre, and their power weights."""
    pitch = np.sqrt(np.pi / 4 / np.sin(np.pi / 3)) * np.exp(-parameters.size_spread / 3)
    extent = half + (4 + parameters.size_spread) * compute_norms(to_pixels.T)
    radius = int(compute_norms(extent) / compute_norms(to_pixels).min() / pitch * 1.2) + 1
    row, column = np.mgrid[-radius : radius + 1, -radius : radius + 1].reshape(2, -1)
    seeds = np.column_stack([row * np.sin(np.pi / 3), column + row % 2 / 2]) + rng.random(2)
    seeds = seeds @ _make_rotation(rng.uniform(0, np.pi))
    seeds = pitch * (seeds + rng.normal(0, parameters.jitter + 1e-3, seeds.shape))
    seeds = seeds[(np.abs(seeds @ to_pixels) < extent).all(axis=1)]
    density = np.exp(-parameters.size_spread * (1 + sample_wave_field(rng, seeds, 12.0)).clip(0, 2))
    seeds = seeds[rng.random(len(seeds)) < density]
    is_giant = rng.random(len(seeds)) < parameters.giant_fraction
    is_dwarf = rng.random(len(seeds)) < parameters.dwarf_fraction
    weights = is_giant * rng.uniform(0.6, parameters.max_giant_radius, len(seeds)) ** 2
    weights -= is_dwarf * rng.uniform(0.3, 0.7, len(seeds))
    if parameters.divided_fraction:
        mothers = np.flatnonzero(rng.random(len(seeds)) < parameters.divided_fraction)
        seeds = np.vstack([seeds, seeds[mothers] + rng.normal(0, 0.1, (len(mothers), 2))])
        weights = np.append(weights, weights[mothers])
    return seeds, weights


def _add_interstitial_seeds(
    rng: np.random.Generator, seeds: Points, weights: Array, fraction: float
) -> tuple[Points, Array]:
    """Append seeds at `fraction` of the vertices, weighted so that their cells are small."""
    vertices, ends, sides = _compute_power_diagram(seeds, weights)
    edges = np.unique(ends[:, 0], return_index=True)[1]
    edges = edges[rng.random(len(edges)) < 1.3 * fraction]
    positions, neighbours = vertices[ends[edges, 0]], sides[edges, 0]
    power = ((positions - seeds[neighbours]) ** 2).sum(axis=1) - weights[neighbours]
    new_weights = rng.uniform(0.1, 0.35, len(edges)) - power
    positions = positions + rng.normal(0, 0.03, positions.shape)
    return np.vstack([seeds, positions]), np.append(weights, new_weights)


def _compute_power_diagram(seeds: Points, weights: Array) -> tuple[Points, Array, Array]:
    """Return the vertices, each edge's two vertices, and each edge's left and right seed."""
    hull = ConvexHull(np.column_stack([seeds, (seeds**2).sum(axis=1) - weights]))
    is_lower = hull.equations[:, 2] < -1e-9
    vertices = -hull.equations[:, :2] / np.where(is_lower, 2 * hull.equations[:, 2], 1e-9)[:, None]
    facet, corner = np.nonzero(hull.neighbors > np.arange(len(is_lower))[:, None])
    ends = np.column_stack([facet, hull.neighbors[facet, corner]])
    sides = hull.simplices[facet[:, None], (corner[:, None] + np.array([1, 2])) % 3]
    is_finite = is_lower & (compute_norms(vertices - seeds[hull.simplices[:, 0]]) < 5)
    is_kept = is_finite[ends].all(axis=1)
    ends, sides = ends[is_kept], sides[is_kept]
    along, across = np.diff(vertices[ends], axis=1)[:, 0], np.diff(seeds[sides], axis=1)[:, 0]
    is_swapped = along[:, 0] * across[:, 1] - along[:, 1] * across[:, 0] > 0
    return vertices, ends, np.where(is_swapped[:, None], sides[:, ::-1], sides)


def _relax_vertices(vertices: Points, ends: Array, rounding: float) -> Points:
    degree = np.bincount(ends.ravel(), minlength=len(vertices))
    for _ in range(2):
        force = np.zeros_like(vertices)
        np.add.at(force, ends.ravel(), vertices[ends[:, ::-1].ravel()] - vertices[ends.ravel()])
        vertices = vertices + rounding / 6 * force * (degree == 3)[:, None]
    return vertices


def _contract_edges(
    rng: np.random.Generator, vertices: Points, ends: Array, fraction: float
) -> Points:
    lengths = compute_norms(np.diff(vertices[ends], axis=1)[:, 0])
    selected = ends[(rng.random(len(ends)) < fraction) & (lengths < 0.5)]
    midpoints = vertices[selected].mean(axis=1, keepdims=True)
    factors = rng.uniform(0.02, 0.4, (len(selected), 1, 1))
    contracted = vertices.copy()
    contracted[selected] = midpoints + (vertices[selected] - midpoints) * factors
    return contracted


def _compute_bulges(rng: np.random.Generator, sides: Array, pressure: float) -> Array:
    """Return each edge's sagitta over its length. A cell with fewer sides bulges outwards."""
    if not pressure:
        return np.zeros(len(sides))
    side_counts = np.maximum(np.bincount(sides.ravel()), 3)
    pressures = 6 / side_counts + 0.15 * rng.standard_t(3, len(side_counts))
    bulges: Array = 0.2 * np.tanh(2 * pressure * (pressures[sides[:, 1]] - pressures[sides[:, 0]]))
    return bulges


def _curve_edges(
    rng: np.random.Generator,
    end_points: Array,
    bulges: Array,
    diameter_px: float,
    parameters: MosaicParameters,
) -> Paths:
    count = len(end_points)
    paths = Paths(end_points.reshape(-1, 2), np.full(count, 2)).resample_points(_POINT_SPACING_PX)
    arc, length = paths.arc_lengths, paths.repeat_per_point(paths.lengths)
    phase = np.pi * arc / np.maximum(length, 1e-9)
    bows = rng.normal(0, parameters.bow, (count, 2)) + bulges[:, None] * [1, 0]
    bows = paths.repeat_per_point(bows)
    offset = bows[:, 0] * np.sin(phase) + 0.4 * bows[:, 1] * np.sin(2 * phase)
    points = paths.shift_along_normals(np.minimum(length, diameter_px) * offset).points
    if parameters.zigzag_amplitude <= 0:
        return paths.with_points(points)
    amplitude = parameters.zigzag_amplitude * diameter_px
    wavelength = parameters.zigzag_wavelength * diameter_px
    fast, slow = (
        2 * np.pi * arc / wavelength * paths.repeat_per_point(rng.uniform(*rates, count))
        + paths.repeat_per_point(rng.uniform(0, 2 * np.pi, count))
        for rates in ((0.8, 1.25), (0.3, 0.7))
    )
    taper = np.clip(np.minimum(arc, length - arc) / (3 * amplitude), 0, 1)
    taper *= paths.repeat_per_point(rng.uniform(0.4, 1.2, count))
    across = amplitude * taper * (np.sin(fast) + 0.5 * np.sin(slow))
    along = parameters.meander * wavelength / 10 * taper * np.sin(2 * fast)
    tangents = paths.normals[:, ::-1] * [1, -1]
    points += across[:, None] * paths.normals + along[:, None] * tangents
    return paths.with_points(points).resample_points(_POINT_SPACING_PX)
