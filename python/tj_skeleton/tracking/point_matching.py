"""Matching points between frames: optical flow, nearest neighbours and votes."""

from collections.abc import Callable

import cv2
import numpy as np
from scipy.spatial import KDTree

from tj_skeleton.geometry.arrays import (
    Image,
    Indices,
    Points,
    PointValues,
    blur_image,
    rescale_points,
    resize_image,
    sample_bilinear,
)
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.tracking.cell_maps import PairTable

_DIAMETER_PX = 10  # of a cell in the images whose flow is computed
_MIN_SIDE_PX = 48  # a smaller image has too few pyramid levels
_MEAN, _DEVIATION = 100, 40  # of those images


class OpticalFlow:
    """The motion in a stream of images. Unlike `motion`, it needs no cells, and resolves borders."""

    def __init__(self) -> None:
        self._previous: Image | None = None

    def advance_points(self, points: Points, image: Image, diameter_px: float) -> Points:
        """Return the positions in the float32 `image` of `points` on the previous call's image."""
        before = self._previous
        scale = max(_DIAMETER_PX / diameter_px, _MIN_SIDE_PX / min(image.shape))
        height, width = (
            (round(side * scale) for side in image.shape) if before is None else before.shape
        )
        self._previous = after = _normalize_contrast(resize_image(image, (height, width)))
        if before is None:
            return points
        window = cv2.createHanningWindow((width, height), cv2.CV_32F)
        drift, _ = cv2.phaseCorrelate(before - np.float32(_MEAN), after - np.float32(_MEAN), window)
        matrix = np.column_stack([np.eye(2), np.nan_to_num(drift)])
        shifted = cv2.warpAffine(before, matrix, (width, height), borderValue=(_MEAN,))
        solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        solver.setFinestScale(0)
        solver.setCoarsestScale(2)
        flow = solver.calc(shifted, after, np.zeros((height, width, 2), np.float32))
        points = rescale_points(points, image.shape, after.shape) + matrix[::-1, 2]
        points += np.column_stack([sample_bilinear(flow[..., axis], *points.T) for axis in (1, 0)])
        return rescale_points(points, after.shape, image.shape)


def _normalize_contrast(image: Image) -> Image:
    """Return a uint8 image with a uniform local mean and variance, whatever the bleaching."""
    detail = blur_image(image, 0.6) - blur_image(image, _DIAMETER_PX / 2)
    deviation = np.sqrt(blur_image(detail * detail, _DIAMETER_PX).clip(1e-20))
    normalized: Image = (_MEAN + _DEVIATION * detail / deviation).clip(0, 255).astype(np.uint8)
    return normalized


def build_tree(points: Points) -> KDTree:
    return KDTree(points, balanced_tree=False, compact_nodes=False)


def query_tree(
    tree: KDTree, points: Points, max_distance_px: float = np.inf
) -> tuple[PointValues, Indices]:
    """Return the distance and index of each point's nearest neighbour, or infinity and -1."""
    distances, indices = tree.query(points, distance_upper_bound=max_distance_px)
    return np.asarray(distances), np.where(np.isfinite(distances), indices, -1)


def match_groups(
    paths: Paths, groups: Indices, earlier: Paths, earlier_groups: Indices, previous: Indices
) -> Indices:
    """Return, for each group of points, the earlier group that it continues, or -1.

    `groups` and `earlier_groups` number the points of `paths` and `earlier` from 0, or are -1.
    `previous` is the earlier point that matches each point, or -1. Two groups match if each has
    its greatest length of parallel matching points with the other.
    """
    matches = np.full(groups.max(initial=-1) + 1, -1)
    own = np.flatnonzero((previous >= 0) & (groups >= 0))
    own = own[earlier_groups[previous[own]] >= 0]
    cosines = np.einsum(
        "ij,ij->i", paths.normals.take(own, 0), earlier.normals.take(previous[own], 0)
    )
    weights = paths.point_lengths[own] * (2 * cosines**2 - 1)
    scores = PairTable.from_sums(groups[own], earlier_groups[previous[own]], weights)
    order = np.argsort(-scores.values)[: np.count_nonzero(scores.values > 0)]
    pairs = np.array([scores.rows[order], scores.columns[order]])
    own_best, earlier_best = (np.unique(ids, return_index=True)[1] for ids in pairs)
    best = np.intersect1d(own_best, earlier_best)
    matches[pairs[0, best]] = pairs[1, best]
    return matches


def average_locally(
    points: Points, values: PointValues, sigma_px: float
) -> Callable[[Points], PointValues]:
    """Return a function that gives the Gaussian-weighted mean of `values` around other points."""
    y, x = np.rint(points.T / sigma_px).astype(int).clip(0)
    shape = y.max() + 1, x.max() + 1
    sums, counts = (
        blur_image(
            np.bincount(y * shape[1] + x, own, np.prod(shape)).reshape(shape).astype("f4"), 1
        )
        for own in (values, None)
    )
    means = sums / counts.clip(1e-9)
    return lambda queries: sample_bilinear(means, *(queries.T / sigma_px))
