"""The topology of a skeleton image: junctions, node degrees, regions and Betti numbers."""

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Image, LabelImage, Mask, Points, PointValues
from tj_skeleton.geometry.labels import get_boundary_labels
from tj_skeleton.geometry.raster import thin_mask


def _count_neighbours(mask: Mask) -> Image:
    kernel = np.ones((3, 3), np.float32)
    kernel[1, 1] = 0
    return cv2.filter2D(mask.view(np.uint8), -1, kernel, borderType=cv2.BORDER_CONSTANT)


def find_nodes(skeleton: Mask) -> tuple[Points, PointValues]:
    """Return the (N, 2) positions and (N,) degrees of the junctions and end points.

    Adjacent branch pixels form one junction at their centroid. A line that reaches the image
    boundary has no end point there.
    """
    skeleton = thin_mask(skeleton)
    neighbour_counts = _count_neighbours(skeleton)
    is_branch = skeleton & (neighbour_counts >= 3)
    count, labels, _, centres = cv2.connectedComponentsWithStats(is_branch.view(np.uint8))
    branch_degrees = np.bincount(
        labels[is_branch], _count_neighbours(skeleton & ~is_branch)[is_branch], count
    )[1:]
    end_points = np.argwhere((skeleton & (neighbour_counts <= 1))[1:-1, 1:-1]) + 1
    degrees = np.concatenate(
        [np.maximum(branch_degrees, 3), neighbour_counts[end_points[:, 0], end_points[:, 1]]]
    )
    return np.concatenate([centres[1:, ::-1], end_points]), degrees


def find_junctions(skeleton: Mask) -> Points:
    """Return the nodes of degree 3 or more."""
    points, degrees = find_nodes(skeleton)
    junctions: Points = points[degrees >= 3]
    return junctions


def label_closed_regions(skeleton: Mask) -> LabelImage:
    """Label from 1 the 4-connected regions that do not touch the image boundary; the rest is 0."""
    count, labels = cv2.connectedComponents((~skeleton).view(np.uint8), connectivity=4)
    is_closed = np.ones(count, bool)
    is_closed[0] = is_closed[get_boundary_labels(labels)] = False
    regions: LabelImage = (np.cumsum(is_closed) * is_closed).astype(np.int32)[labels]
    return regions


def compute_betti_numbers(skeleton: Mask) -> tuple[int, int]:
    """Return the number of 8-connected components, and the number of loops."""
    skeleton = np.ascontiguousarray(skeleton)
    component_count = cv2.connectedComponents(skeleton.view(np.uint8))[0] - 1
    return component_count, int(label_closed_regions(skeleton).max())
