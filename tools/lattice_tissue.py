"""A tissue with a high turnover, simulated on the pixel lattice, for training the linker.

In `simulation.tissue_dynamics`, cells are mobile disks and their fates are nearly random. Here
cells adhere to the substrate, so one expands into a vacancy while its other borders stay fixed.
They also have a cycle: a cell grows before it divides, and shrinks before it leaves the layer.
"""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import KDTree

from tj_skeleton.geometry.arrays import blur_image

DIAMETER_PX = 14
REACH_PX = 17  # from a cell's centroid; also the margin around the field of view
BURN_IN_FRAMES = 5
MAX_CELL_COUNT = 4000  # over the whole movie


def simulate_lattice_movie(rng, frame_count, shape):
    """Return the (T, Y, X) cell identifiers, and daughter -> mother."""
    turnover, rate_spread = rng.uniform(0.04, 0.11), rng.uniform(0.3, 0.9)
    size_control, age_control = rng.uniform(1, 6), rng.uniform(2, 5)
    growth, shrinkage = rng.uniform(0.4, 1.2), rng.uniform(0, 0.4)  # in log(area), over one cycle
    recovery, rounding = rng.uniform(0.5, 1), rng.uniform(0.2, 0.5)
    axis_noise = rng.uniform(0.4, 1)
    # The noise of the borders, of the cells' centres and of the whole tissue.
    noise_px, motility_px, flow_px = rng.uniform([0.04, 0.08, 0], [0.09, 0.2, 0.08]) * DIAMETER_PX
    invasion = rng.uniform(0.3, 0.9)  # the probability that one neighbour takes a whole vacancy
    anchoring = rng.uniform(0.5, 1.3)  # of its centre, while it expands

    pixels = np.indices(np.add(shape, 2 * REACH_PX), float)
    cell_count = round(pixels[0].size / (np.pi / 4 * DIAMETER_PX**2))
    seeds = KDTree(rng.random((cell_count, 2)) * pixels.shape[1:])
    labels = seeds.query(np.moveaxis(pixels, 0, -1))[1] + 1
    phases = rng.random(MAX_CELL_COUNT) ** 1.5  # of the cell cycle
    speeds, sizes = rng.lognormal(0, 0.3, MAX_CELL_COUNT), rng.normal(0, 0.1, MAX_CELL_COUNT)
    is_cycling = rng.random(MAX_CELL_COUNT) < 0.55
    frames, parents, kicks_px = [], {}, np.zeros((MAX_CELL_COUNT, 2))

    def sum_over_cells(values=None):
        return np.bincount(labels.ravel(), values, MAX_CELL_COUNT)

    def compute_centroids():
        sums = np.transpose([sum_over_cells(axis.ravel()) for axis in pixels])
        return sums / sum_over_cells().clip(1)[:, None]

    def select_cells(weights, rate):
        count = rng.binomial(len(cells), min(rate * rng.lognormal(0, rate_spread), 0.3))
        return rng.choice(cells, count, replace=False, p=weights[cells] / weights[cells].sum())

    for index in range(-BURN_IN_FRAMES, frame_count):
        phases += 1.5 * turnover * speeds
        areas = sum_over_cells() * cell_count / labels.size
        cells, density = np.flatnonzero(areas), np.count_nonzero(areas) / cell_count
        weights = (is_cycling + 0.02) * phases**age_control * areas**size_control
        mothers = select_cells(weights, turnover / density**3)
        weights = (~is_cycling + 0.1) * (phases + 0.2) * (areas + 0.01) ** (-size_control / 2)
        lost = select_cells(weights, turnover * density**3)
        lost, nuclei = np.setdiff1d(lost, mothers), compute_centroids()
        for cell in lost[rng.random(len(lost)) < invasion]:
            mask = labels == cell
            outline = labels[cv2.dilate(mask.view(np.uint8), None) > mask]
            odds = np.where(np.isin(outline, mothers), 3, 1) * ~np.isin(outline, lost) + 1e-9
            labels[mask] = rng.choice(outline, p=odds / odds.sum())
        # Each cell has its own mobility and stiffness in each frame, and partly reverses a step.
        mobilities = rng.lognormal(-0.3, 0.6, MAX_CELL_COUNT)
        steps_px = (nuclei - compute_centroids()) * anchoring - 0.5 * kicks_px
        kicks_px = motility_px * mobilities[:, None] * rng.normal(size=kicks_px.shape)
        steps_px += kicks_px
        roundings = rounding * np.where(is_cycling, 1.3, 1.3 - phases.clip(0, 1.3))
        roundings = (roundings * rng.lognormal(-0.1, 0.5, MAX_CELL_COUNT)).clip(0, 1)
        recoveries = recovery * rng.uniform(0.3, 1.3, MAX_CELL_COUNT)
        for mother in mothers:
            daughters = cell_count + len(parents) + np.array([1, 2])
            parents |= dict.fromkeys(daughters.tolist(), mother)
            mask = labels == mother
            is_second, axis = split_points(rng, np.argwhere(mask), axis_noise)
            labels[mask] = daughters[1 * is_second]
            steps_px[daughters] = (steps_px[daughters] + steps_px[mother]) / 2
            steps_px[daughters] += np.outer([-1, 1], axis) * rng.uniform(0, 0.2) * DIAMETER_PX
            phases[daughters], roundings[daughters] = 0, rng.uniform(0.5, 1)
            mobilities[daughters], recoveries[daughters] = 0.6 * mobilities[mother], 1
            sizes[daughters], speeds[daughters] = sizes[daughters[0]], speeds[daughters[0]]
        counts = sum_over_cells()
        cells = np.setdiff1d(np.flatnonzero(counts), lost)
        log_areas = sizes + np.where(is_cycling, growth, -shrinkage) * phases.clip(0, 1.1) ** 2
        radii = np.sqrt(counts[cells] / np.pi)
        gains = DIAMETER_PX / 2 * np.exp(log_areas[cells] / 2) - radii
        scores, indices = compute_scores(
            labels, cells, compute_centroids()[cells], steps_px[cells], radii, roundings[cells]
        )
        noise = sample_field(rng, (len(cells) * scores.shape[1], scores.shape[2]), 1.3)
        amplitudes = noise_px * mobilities[cells].clip(0, 3) * radii * 2 / DIAMETER_PX
        scores += noise.reshape(scores.shape) * amplitudes.astype("f4")[:, None, None]
        scores += 2 * (recoveries[cells] * gains).astype("f4")[:, None, None]
        labels = select_highest_scores(labels, cells, scores, indices)
        if index >= 0:
            flow = [flow_px * sample_field(rng, labels.shape, 6) for _ in range(2)]
            y, x = np.rint(pixels + flow).astype(int)[:, REACH_PX:-REACH_PX, REACH_PX:-REACH_PX]
            frames.append(labels[y, x])
    return np.array(frames), parents


def split_points(rng, points, axis_noise):
    """Return which of a cell's `points` go to the second daughter, and the direction to it."""
    offsets = (points - points.mean(axis=0)) @ [1, 1j]
    angle = rng.normal(np.angle((offsets**2).sum()) / 2, axis_noise)  # Hertwig's rule
    axis = np.array([np.cos(angle), np.sin(angle)])
    return points @ axis > np.quantile(points @ axis, rng.uniform(0.45, 0.55)), axis


def sample_field(rng, shape, wavelength):
    """Return smooth noise with a standard deviation near 1. `wavelength` is in cell diameters."""
    coarse = rng.normal(0, 1.15, [int(2 * side / wavelength / DIAMETER_PX) + 2 for side in shape])
    return cv2.resize(coarse.astype("f4"), shape[::-1], interpolation=cv2.INTER_CUBIC)


def compute_scores(labels, cells, centroids, steps_px, radii, roundings):
    """Return a window around each of `cells`: its score, and its flat index in the padded `labels`.

    The score is the signed distance to the cell's outline, mixed in the proportion `roundings` with
    the signed distance to a circle whose centre has moved by `steps_px`.
    """
    padded, side = np.pad(labels.astype("i4"), REACH_PX), 2 * REACH_PX + 1
    corners = np.rint(centroids).astype(int)
    windows, indices = (
        sliding_window_view(values, (side, side))[tuple(corners.T)]
        for values in (padded, np.arange(padded.size).reshape(padded.shape))
    )
    masks = (windows == cells[:, None, None]).view(np.uint8).reshape(-1, side)
    inside, outside = (cv2.distanceTransform(mask, cv2.DIST_L2, 3) for mask in (masks, 1 - masks))
    outlines = blur_image(inside - outside, 1).reshape(windows.shape)
    y, x = (np.arange(side) - REACH_PX - (centroids + steps_px - corners).T[..., None]).astype("f4")
    circles = radii.astype("f4")[:, None, None] - np.sqrt(y[:, :, None] ** 2 + x[:, None] ** 2)
    return outlines + roundings.astype("f4")[:, None, None] * (circles - outlines), indices


def select_highest_scores(labels, cells, scores, indices):
    """Return the cell with the highest score at each pixel, or the old one outside all windows."""
    keys = np.pad(labels.astype("i4"), REACH_PX)
    ranks = ((scores + 100) * 100).astype("i4") * MAX_CELL_COUNT + cells.astype("i4")[:, None, None]
    np.maximum.at(keys.ravel(), indices.ravel(), ranks.ravel())
    return keys[REACH_PX:-REACH_PX, REACH_PX:-REACH_PX] % MAX_CELL_COUNT
