"""The centre of a flatmount and its optic nerve head, in (y, x) pixels of the `TissueMap`.

The nerve head is the disc that differs from its surroundings in every direction. A tear or a relief
cut continues along its axis, so it has directions without an edge, whatever its contrast.
"""

import cv2
import numpy as np

from tj_skeleton.flatmount.tissue_map import MAP_PX_PER_CELL, TissueMap
from tj_skeleton.flatmount.tissue_mask import compute_convex_hull, fill_convex_hull
from tj_skeleton.geometry.arrays import (
    Array,
    Image,
    Mask,
    blur_image,
    rescale_points,
    resize_image,
)

# Lengths are fractions of the flatmount's radius.
_HEAD_RADII = np.geomspace(0.03, 0.07, 6)  # about 0.05 in mice and humans
_OFFSET_SIGMA = 0.15  # of the prior on the nerve head's distance from the hull's centroid
_MIN_CUT_DEPTH, _MIN_CUT_COUNT = 0.2, 3  # a culture or explant has no relief cuts or nerve head

_SEARCH_RADIUS_PX = 150  # the flatmount's radius is resampled to this for the search
_EDGE_HALF_WIDTH = 0.2  # of the disc's radius; at 0.3, the tip of a tear can pass for a disc
_MIN_DISC_SCORE = 0.25  # a real nerve head scores 0.4 or more, and simulated tears under 0.2
_AMBIGUOUS_SCORE_RATIO = 0.6  # second-best score / best score


def fit_hull_disc(tissue_mask: Mask) -> tuple[Array, float]:
    """Return the centroid of the convex hull, and the radius of a disc of equal area."""
    moments = cv2.moments(compute_convex_hull(tissue_mask))
    area = moments["m00"]
    return np.array([moments["m01"], moments["m10"]]) / area, float(np.sqrt(area / np.pi))


def has_relief_cuts(tissue_mask: Mask) -> bool:
    hull = fill_convex_hull(tissue_mask).view(np.uint8)
    depth = cv2.distanceTransform(np.pad(hull, 1), cv2.DIST_L2, cv2.DIST_MASK_5)[1:-1, 1:-1]
    min_depth = _MIN_CUT_DEPTH * fit_hull_disc(tissue_mask)[1]
    cut_mask = ~tissue_mask & (depth > min_depth / 2)
    cuts: Array = cv2.connectedComponents(cut_mask.view(np.uint8))[1]
    return len(np.unique(cuts[cut_mask & (depth > min_depth)])) >= _MIN_CUT_COUNT


def compute_anomaly(tissue_map: TissueMap, tissue_mask: Mask) -> Array:
    """Return the (2, h, w) deviation from the median tissue, which is 0 in both planes.

    The first plane is the missing fraction of stained border. The second is the brightness
    difference over the mean of the two brightnesses, from -2 to 2. Neither depends on the network's
    region classes, and the second finds a bright nerve head whose fibres are traced as borders.
    """
    stain = blur_image(tissue_map.stain_density, MAP_PX_PER_CELL / 2)
    stain_deficit = 1 - (stain / max(np.median(stain[tissue_mask]), 1e-6)).clip(max=1)
    brightness = np.nan_to_num(tissue_map.brightness - np.nanmin(tissue_map.brightness))
    median = max(np.median(brightness[tissue_mask]), 1e-30)
    return np.array([stain_deficit, 2 * (brightness - median) / (brightness + median)], np.float32)


def find_nerve_head(anomaly: Array, tissue_mask: Mask) -> tuple[Array, bool] | None:
    """Return the centre of the best disc in `anomaly`, and whether another scores nearly as high.

    Scores are weighted by a Gaussian prior around the hull's centroid, out to twice its sigma.
    Returns None if no disc reaches `_MIN_DISC_SCORE`.
    """
    centroid, radius = fit_hull_disc(tissue_mask)
    shape = tissue_mask.shape
    height, width = (round(side * _SEARCH_RADIUS_PX / radius) for side in shape)
    planes = [resize_image(plane, (height, width)) for plane in anomaly]
    centroid = rescale_points(centroid, shape, (height, width))
    sigma = _OFFSET_SIGMA * _SEARCH_RADIUS_PX
    max_offset, radii = round(2 * sigma), _HEAD_RADII * _SEARCH_RADIUS_PX
    scores = np.max([_score_discs(planes, centroid, max_offset, radius) for radius in radii], 0)
    offsets = _compute_distances(scores.shape, np.full(2, max_offset))
    is_candidate = (scores >= _MIN_DISC_SCORE) & (offsets <= max_offset)
    if not is_candidate.any():
        return None
    scores *= is_candidate * np.exp(-0.5 * (offsets / sigma) ** 2)
    best = np.array(np.unravel_index(scores.argmax(), scores.shape))
    other_scores = scores[_compute_distances(scores.shape, best) > radii[-1]]
    centre = rescale_points(centroid + best - max_offset, (height, width), shape)
    return centre, bool(other_scores.max() > _AMBIGUOUS_SCORE_RATIO * scores.max())


def _score_discs(planes: list[Image], centre: Array, max_offset: int, radius: float) -> Image:
    """Score a disc of `radius` at each integer offset of up to `max_offset` from `centre`.

    The score is the mean edge strength in the weakest 4 of 16 directions. An edge is no stronger
    than the anomaly inside it, so intact tissue that is enclosed by a lesion scores 0.
    """
    smoothed = [blur_image(plane, _EDGE_HALF_WIDTH * radius / 2) for plane in planes]
    size = (2 * max_offset + 1,) * 2

    def sample_at_offset(distance: float, angle: float) -> Array:
        y, x = centre + distance * np.array([np.sin(angle), np.cos(angle)])
        return np.array([cv2.getRectSubPix(plane, size, (x, y)) for plane in smoothed])

    edges = []
    for angle in np.linspace(0, 2 * np.pi, 16, endpoint=False):
        inner = sample_at_offset((1 - _EDGE_HALF_WIDTH) * radius, angle)
        outer = sample_at_offset((1 + _EDGE_HALF_WIDTH) * radius, angle)
        edges.append(np.minimum(np.hypot(*(inner - outer)), np.hypot(*inner)))
    scores: Image = np.sort(edges, axis=0)[:4].mean(axis=0)
    return scores


def segment_nerve_head(centre: Array, anomaly: Array, tissue_mask: Mask) -> Mask:
    """Return the convex hull of the anomalous tissue at `centre`, which may be empty.

    It extends at most to the largest of `_HEAD_RADII`, so an adjoining lesion is still measured.
    """
    min_radius, max_radius = _HEAD_RADII[[0, -1]] * fit_hull_disc(tissue_mask)[1]
    distances = _compute_distances(tissue_mask.shape, centre)
    is_anomalous = np.hypot(*(blur_image(plane, min_radius / 4) for plane in anomaly)) > 0.5
    candidates = is_anomalous & tissue_mask & (distances < max_radius)
    components: Array = cv2.connectedComponents(candidates.view(np.uint8))[1]
    head = np.isin(components, components[candidates & (distances < min_radius)])
    return fill_convex_hull(head) if head.any() else head


def _compute_distances(shape: tuple[int, ...], point: Array) -> Image:
    y, x = np.ogrid[: shape[0], : shape[1]]
    distances: Image = np.hypot(y - point[0], x - point[1])
    return distances
