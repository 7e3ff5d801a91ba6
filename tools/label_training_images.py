"""Model-made labels for the public training images. The training scripts call this."""

from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import tifffile
from skimage.segmentation import watershed

from tj_skeleton.evaluation.labels import read_labels
from tj_skeleton.geometry.arrays import (
    blur_image,
    make_disk,
    rescale_points,
    resize_image,
    resize_mask,
    sample_bilinear,
    sample_nearest,
)
from tj_skeleton.geometry.graph import FIRST_TISSUE_LABEL, OUTSIDE_LABEL
from tj_skeleton.geometry.labels import get_boundary_labels
from tj_skeleton.geometry.raster import draw_lines
from tj_skeleton.inference.maps import Maps
from tj_skeleton.inference.normalization import build_input_planes, normalize_image
from tj_skeleton.simulation.real_fields import RealImage
from tj_skeleton.tracing.graph_extraction import extract_boundary_graph
from tj_skeleton.tracing.regions import segment_regions
from tj_skeleton.tracing.subpixel import sample_profiles, snap_to_maps

INTERIOR_SIDE_PX, MAX_STORED_DIAMETER_PX = 48, 140


class Source(NamedTuple):
    diameter_px: float
    traced_diameter_px: float  # at which the teacher sees the cells
    labels: str = "teacher"  # or the source's `skeleton` or `masks`, or `none`
    empty_level: float = 0  # darker regions are empty; a fraction of the median intensity
    is_erasable: bool = True
    is_noise_free: bool = True


SOURCES = {
    "zo1-mdck-jahn/wt*": Source(160, 84),
    "zo1-mdck-jahn/ko*": Source(170, 56),
    "tj-intestinal-weizmann/control*": Source(132, 60),
    "tj-intestinal-weizmann/TypeI_*": Source(205, 84),
    "tj-intestinal-weizmann/TypeII_flowers_1": Source(175, 84),
    "tj-bimana/*": Source(35, 35, is_noise_free=False),
    "zstack-lec-kursawe/*": Source(50, 40, is_noise_free=False),
    "fly-abdomen-kursawe/*": Source(70, 56),
    "fly-follicle-williams/*": Source(88, 36, empty_level=0.3),
    "zebrafish-hartmann/*": Source(55, 34),
    "epicure-static/*": Source(51, 46),
    "endothelium-polarityjam/egm2_01": Source(88, 50, "none", is_erasable=False),
    "endothelium-polarityjam/egm2_02": Source(88, 50, "masks", 0.42, is_erasable=False),
    "endothelium-polarityjam/flow40x_I2_?": Source(105, 50, "masks", 0.45, is_erasable=False),
    "endothelium-polarityjam/flow8h_19_47": Source(154, 44, "masks", is_erasable=False),
    "endothelium-lu/endo01": Source(26, 30, "skeleton", 0.5, is_noise_free=False),
    "endothelium-lu/endo03": Source(19, 26, "skeleton", 0.55, is_noise_free=False),
    "endothelium-lu/endo05": Source(40, 40, "skeleton"),
    "endothelium-lu/endo07": Source(55, 44, "skeleton"),
    "endothelium-lu/endo09": Source(27, 30, "skeleton", is_noise_free=False),
    "endothelium-lu/endo10": Source(90, 50, "skeleton", is_erasable=False, is_noise_free=False),
    "endothelium-lu/unlabelled11": Source(21, 28, empty_level=0.4, is_noise_free=False),
    "endothelium-lu/unlabelled12": Source(60, 40, "none", is_erasable=False, is_noise_free=False),
    "endothelium-lu/unlabelled1[345]": Source(76, 52, empty_level=0.5),
    "endothelium-lu/unlabelled1[67]": Source(
        36, 36, "none", is_erasable=False, is_noise_free=False
    ),
    "endothelium-lu/unlabelled1[89]": Source(30, 32, is_noise_free=False),
    "endothelium-lu/unlabelled2?": Source(35, 36),
}


def find_source(name):
    return next((source for pattern, source in SOURCES.items() if fnmatch(name, pattern)), None)


def label_images(train_directory, teacher):
    """Yield the name and `RealImage` of each image that `SOURCES` lists."""
    for path in sorted(train_directory.glob("*/*.tif")):
        name = f"{path.parent.name}/{path.stem}"
        if source := find_source(name):
            yield name, label_image(path, source, teacher)


def label_image(path: Path, source: Source, teacher) -> RealImage:
    original = tifffile.imread(path).astype(np.float32)
    original = original.max(axis=0) if original.ndim == 3 else original
    diameter_px = source.traced_diameter_px
    shape = scale_shape(original.shape, diameter_px / source.diameter_px)
    image = resize_image(original, shape)
    maps = predict_four_views(teacher, image, diameter_px)
    empty = find_empty_space(image, source.empty_level, diameter_px, source.labels == "masks")
    if source.labels in ("skeleton", "masks"):
        regions = snap_source_labels(path, source.labels, maps, diameter_px)
        regions[empty] = OUTSIDE_LABEL
        graph = extract_boundary_graph(regions)
        paths, junctions = graph.paths.smooth_points(6).resample_points(0.7), graph.junctions
        is_certain = np.ones(len(paths), bool)
        tissue = regions != OUTSIDE_LABEL
        valid = erode(tissue, 3)
    else:
        regions = segment_regions(maps, teacher.info, diameter_px, empty if empty.any() else None)
        graph = snap_to_maps(extract_boundary_graph(regions), maps)
        paths, junctions = graph.paths.resample_points(0.7), graph.junctions
        probability = paths.sum_per_path(sample_nearest(maps.border, paths.points) / 255)
        is_certain = probability > 0.78 * paths.counts
        is_traced = draw_lines(paths, shape) > 0
        # A cell is doubtful if the teacher sees traces of a border that it did not draw.
        has_trace = (maps.border > 90) & ~dilate(is_traced, 3)
        is_doubtful = np.bincount(regions.ravel(), has_trace.ravel()) > 0.25 * diameter_px
        is_doubtful[:FIRST_TISSUE_LABEL] = True
        valid = ~(is_doubtful[regions] & ~dilate(is_traced, 3)) & (regions >= FIRST_TISSUE_LABEL)
        valid &= ~dilate(draw_lines(paths.select_paths(~is_certain), shape) > 0, 4)
        tissue = (regions >= FIRST_TISSUE_LABEL) & (blur_image(valid * 1.0, diameter_px / 2) > 0.5)
    near_empty = dilate(empty, round(diameter_px * (0.05 if source.labels == "masks" else 0.7)))
    is_labelled = source.labels != "none"
    valid, tissue = (mask & ~near_empty & is_labelled for mask in (valid, tissue))

    sigma_px, height, heights = measure_borders(original, paths, shape, source.diameter_px)
    scale = min(1, MAX_STORED_DIAMETER_PX / source.diameter_px)
    stored_shape = scale_shape(original.shape, scale)
    stored = resize_image(original, stored_shape)
    stored = (stored - np.quantile(blur_image(stored, 2), 0.002)) / height
    paths = paths.with_points(rescale_points(paths.points, shape, stored_shape))
    # A beaded border that is labelled as stained would teach the network to ignore short gaps.
    is_dim = paths.smooth_values(heights, 3) < 0.3 * height
    is_clear = paths.repeat_per_point(is_certain) & (paths.smooth_values(is_dim * 1.0, 60) < 0.02)
    is_kept = (
        paths.sum_per_path(sample_nearest(resize_mask(tissue, stored_shape), paths.points)) > 0
    )
    valid, tissue, empty = (resize_mask(mask, stored_shape) for mask in (valid, tissue, empty))
    interiors = np.zeros((0, INTERIOR_SIDE_PX, INTERIOR_SIDE_PX), np.float32)
    if source.diameter_px > 38 and source.diameter_px / sigma_px > 22:
        margin_px = round(3 * sigma_px * scale + 1)
        is_interior = valid & ~dilate(draw_lines(paths, stored_shape) > 0, margin_px)
        interiors = extract_interiors(stored, is_interior, source.diameter_px * scale)
    return RealImage(
        image=stored.astype(np.float32),
        paths=paths.select_paths(is_kept),
        junctions=rescale_points(junctions, shape, stored_shape),
        valid=valid,
        is_clear=is_clear[paths.repeat_per_point(is_kept)],
        tissue=tissue,
        empty=empty,
        diameter_px=source.diameter_px * scale,
        border_sigma_px=float(np.hypot(sigma_px * scale, 0.3 * (scale < 1))),
        is_erasable=source.is_erasable,
        is_noise_free=source.is_noise_free,
        interiors=interiors,
    )


def scale_shape(shape, scale):
    return round(shape[0] * scale), round(shape[1] * scale)


def dilate(mask, radius_px):
    return cv2.dilate(mask.view(np.uint8), make_disk(radius_px)) > 0


def erode(mask, radius_px):
    return ~dilate(~mask, radius_px)


def predict_four_views(teacher, image, diameter_px):
    total = 0
    for turns in range(4):
        view = np.ascontiguousarray(np.rot90(image, turns))
        height, width = view.shape
        box = tuple(slice(0, side + -side % 32) for side in view.shape)
        planes = build_input_planes(normalize_image(view), diameter_px, box)
        outputs = np.concatenate(teacher.run(planes[None])[:2], axis=1)[0, :, :height, :width]
        total = total + np.rot90(outputs, -turns, (1, 2))
    return Maps(*np.ascontiguousarray(total * (255 / 4), np.uint8))


def find_empty_space(image, level, diameter_px, has_holes):
    """Return the dark space around the specimen and, if it `has_holes`, between its cells."""
    if not level:
        return np.zeros(image.shape, bool)
    black, median = np.quantile(blur_image(image, 2), (0.002, 0.5))
    is_dark = blur_image(image, max(1.5, diameter_px / 25)) < black + level * (median - black)
    radius_px = round(diameter_px * 0.08)
    is_dark = dilate(erode(is_dark, radius_px), radius_px - 1)
    components = cv2.connectedComponents(is_dark.view(np.uint8))[1]
    is_large = np.bincount(components.ravel()) > 1.2 * diameter_px**2
    is_outside = np.isin(components, get_boundary_labels(components)) & is_large[components]
    return is_dark & (is_outside | has_holes)


def snap_source_labels(path, kind, maps, diameter_px):
    """Return the source's cells, with their borders moved onto the teacher's nearby ridges."""
    shape = maps.border.shape
    if kind == "masks":
        cells = tifffile.imread(path.with_suffix(".masks.tif"))
        valid = np.ones(cells.shape, bool)
    else:
        labels = read_labels(path, tifffile.imread(path).shape)
        skeleton, valid = labels.skeleton, labels.valid
        cells = cv2.connectedComponents((valid & ~skeleton).view(np.uint8), connectivity=4)[1]
    cells = cv2.resize(cells.astype(np.float32), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    distance = cv2.distanceTransform((cells == 0).view(np.uint8), cv2.DIST_L2, 5)
    valid = resize_mask(valid, shape) & ~dilate(distance > 2.5, 2)
    square = np.ones((3, 3))
    is_inside = (cv2.dilate(cells, square) == cv2.erode(cells, square)) & (cells > 0)
    depth = cv2.distanceTransform(is_inside.view(np.uint8), cv2.DIST_L2, 5)
    deepest = np.zeros(int(cells.max()) + 1)
    np.maximum.at(deepest, cells.astype(int), depth)
    is_marker = is_inside & (
        depth >= np.minimum(0.07 * diameter_px, 0.7 * deepest)[cells.astype(int)]
    )
    elevation = blur_image(maps.border / np.float32(255), 0.8) + 0.2 * np.exp(
        -((blur_image(depth, 1) / 2) ** 2)
    )
    regions = watershed(elevation, (cells * is_marker).astype(np.int32), mask=valid)
    return np.where(regions > 0, regions + FIRST_TISSUE_LABEL, OUTSIDE_LABEL).astype(np.int32)


def measure_borders(image, paths, paths_shape, diameter_px):
    """Return the borders' sigma and median height in `image`, and the height at each point."""
    paths = paths.with_points(rescale_points(paths.points, paths_shape, image.shape))
    offsets = np.linspace(-0.2, 0.2, 81) * diameter_px
    profiles = sample_profiles(image, paths, offsets)
    profile = np.median(profiles - np.quantile(profiles, 0.25, axis=1, keepdims=True), axis=0)
    profile -= profile[[0, -1]].mean()
    sigma_px = (profile > profile.max() / 2).sum() * (offsets[1] - offsets[0]) / 2.355
    across = sample_profiles(
        blur_image(image, sigma_px / 2), paths, sigma_px * np.array([-3, 0, 3])
    )
    heights = across @ [-0.5, 1, -0.5]
    return float(sigma_px), float(np.median(heights)), heights


def extract_interiors(image, is_interior, diameter_px):
    """Map each large component of `is_interior` radially onto the disk inscribed in a tile."""
    count, components, statistics, centroids = cv2.connectedComponentsWithStats(
        is_interior.view(np.uint8), connectivity=4
    )
    y, x = np.indices((INTERIOR_SIDE_PX,) * 2) / ((INTERIOR_SIDE_PX - 1) / 2) - 1
    tile_angle, tile_radius = np.arctan2(y, x), np.hypot(y, x).clip(max=1)
    angles, steps = np.linspace(-np.pi, np.pi, 33), np.arange(1.5 * diameter_px)
    rays = np.stack([np.sin(angles), np.cos(angles)], axis=-1)[:, None] * steps[:, None]
    padded, tiles = np.pad(components, 1), []
    for label in range(1, count):
        centre = centroids[label, ::-1]
        is_inside = sample_nearest(padded, (centre + 1 + rays).reshape(-1, 2)) == label
        radii = is_inside.reshape(len(angles), -1).argmin(axis=1) - 1.0
        if (
            statistics[label, cv2.CC_STAT_AREA] > 0.2 * diameter_px**2
            and radii.min() > 0.12 * diameter_px
        ):
            radii = np.minimum(radii, 1.8 * radii.min())
            distance = tile_radius * np.interp(tile_angle, angles, radii)
            rows, columns = (
                centre[0] + distance * np.sin(tile_angle),
                centre[1] + distance * np.cos(tile_angle),
            )
            tiles.append(sample_bilinear(image, rows, columns).clip(0))
    return np.array(tiles[:40], np.float32).reshape(-1, INTERIOR_SIDE_PX, INTERIOR_SIDE_PX)
