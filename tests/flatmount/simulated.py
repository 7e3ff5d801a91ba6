"""A simulated flatmount: petals around a nerve head, on a noisy background."""

from dataclasses import dataclass

import cv2
import numpy as np

from tj_skeleton.simulation.borders import render_borders
from tj_skeleton.simulation.cytoplasm import render_cells
from tj_skeleton.simulation.mosaic import MosaicParameters, make_mosaic
from tj_skeleton.simulation.staining import Stain
from tj_skeleton.simulation.substrate import render_choroid

CELL_PX, PHOTONS, CUT_COUNT = 20, 150, 4


@dataclass
class SimulatedFlatmount:
    image: np.ndarray
    centre: np.ndarray  # (y, x) of the nerve head
    radius: float
    tissue_mask: np.ndarray  # without the nerve head
    lesion: np.ndarray
    points: np.ndarray  # the border points within the tissue
    lengths: np.ndarray
    lost: np.ndarray

    def compute_true_loss(self, inner, outer):
        """Return the border loss between the radii `inner` and `outer`."""
        distance = np.hypot(*(self.points - self.centre).T)
        is_in_ring = (distance >= inner) & (distance < outer)
        distance = np.hypot(*(np.indices(self.tissue_mask.shape).T - self.centre).T)
        lesion_fraction = self.lesion[
            self.tissue_mask & (distance >= inner) & (distance < outer)
        ].mean()
        return lesion_fraction + (1 - lesion_fraction) * np.average(
            self.lost[is_in_ring], weights=self.lengths[is_in_ring]
        )


def draw_tear(shape, centre, radius, angle):
    """Return the mask of a tear beside the nerve head at `centre`, in the direction `angle`.

    For a mouse flatmount of `radius`, it is 0.65 x 0.2 mm and 0.3 mm from the nerve head.
    """
    y, x = centre + 0.11 * radius * np.array([np.sin(angle), np.cos(angle)])
    ellipse = (x, y), (0.07 * radius, 0.24 * radius), np.degrees(angle)
    return cv2.ellipse(np.zeros(shape, np.uint8), ellipse, 1, -1) > 0


def simulate_flatmount(
    seed, *, radius=600, edge_loss=0.0, lesion_radius=0, head_intensity=0, has_tear=False
):
    """Erase the middle half of random edges, so that the loss rises to `edge_loss` at `radius`.

    `head_intensity` is relative to a border's. The tear is nearer to the image centre than the
    nerve head is, and counts as a lesion.
    """
    rng = np.random.default_rng(seed)
    shape = (2 * radius + 70, 2 * radius + 110)
    image_centre = np.array(shape) / 2
    centre = image_centre + radius * np.array([0.06, -0.08])
    offsets = np.moveaxis(np.indices(shape), 0, -1) - image_centre
    hull_distance, angle = np.hypot(*offsets.T).T, np.arctan2(offsets[..., 0], offsets[..., 1])
    cut_distance = np.abs((angle * CUT_COUNT + 1) % (2 * np.pi) - np.pi) / CUT_COUNT * hull_distance
    distance = np.hypot(*(offsets + image_centre - centre).T).T
    tissue_mask = (hull_distance < radius) & (cut_distance > 0.16 * (hull_distance - 0.45 * radius))
    head = distance <= 0.055 * radius
    tissue_mask &= ~head
    lesion_offsets = (
        offsets + image_centre - centre - [0, 0.09 * radius + lesion_radius + 3 * CELL_PX]
    )
    lesion = tissue_mask & (lesion_radius > np.hypot(*lesion_offsets.T).T)
    tear = draw_tear(shape, centre, radius, -0.6) & has_tear

    mosaic = make_mosaic(rng, shape, CELL_PX, MosaicParameters())
    paths, stain = mosaic.paths, Stain(border_sigma=0.9 / CELL_PX)
    probability = 2 * edge_loss * np.hypot(*(paths.midpoints - centre).T) / radius
    arc_fraction = paths.arc_lengths / paths.repeat_per_point(paths.lengths)
    lost = paths.repeat_per_point(rng.random(len(paths)) < probability) & (
        np.abs(arc_fraction - 0.5) < 0.25
    )
    intensity = render_borders(rng, mosaic, stain, 1.0 - lost) + render_cells(rng, mosaic, stain)
    tissue = tissue_mask & ~lesion & ~tear
    intensity = intensity.clip(0) * cv2.GaussianBlur(tissue.astype(np.float32), (0, 0), 1.5)
    intensity += 0.15 * render_choroid(rng, shape, CELL_PX) * lesion + head_intensity * head
    y, x = np.rint(paths.points).astype(int).clip(0, np.array(shape) - 1).T
    is_in_tissue = tissue[y, x]
    image = rng.poisson(PHOTONS * (intensity + 0.03)).astype(np.uint16)
    return SimulatedFlatmount(
        image,
        centre,
        radius,
        tissue_mask,
        lesion | tear,
        paths.points[is_in_tissue],
        paths.point_lengths[is_in_tissue],
        lost[is_in_tissue],
    )
