"""A mask with a typical fault gives the numbers of the correct mask, or is refused."""

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.ndimage import distance_transform_edt, gaussian_filter, map_coordinates

import tj_skeleton
from tj_skeleton.errors import InputError
from tj_skeleton.geometry.labels import get_boundary_labels
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.staining import Stain

SHAPE = (224, 288)


@pytest.fixture(scope="module")
def specimen():
    return simulate_field(7, shape=SHAPE)


@pytest.fixture(scope="module")
def correct_mask(specimen):
    indices = np.unique(specimen.mosaic.regions, return_inverse=True)[1]
    return (indices.reshape(SHAPE) + 1).astype(np.uint16)


@pytest.fixture(scope="module")
def expected(specimen, correct_mask):
    return tj_skeleton.analyze(specimen.image, labels=correct_mask)


def warp_mask(mask, rms_px=0, shift_px=0):
    noise = gaussian_filter(np.random.default_rng(0).normal(size=(2, *mask.shape)), (0, 14, 14))
    coordinates = np.indices(mask.shape) + shift_px + rms_px * noise / noise.std()
    return map_coordinates(mask, coordinates, order=0, mode="nearest")


def find_depths(mask):
    """Return the distance of each pixel from the outlines and the image boundary."""
    is_inner = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((3, 3))) == 0
    return distance_transform_edt(np.pad(is_inner, 1))[1:-1, 1:-1]


def draw_watershed_lines(mask):
    return mask * (cv2.dilate(mask, np.ones((2, 2))) == cv2.erode(mask, np.ones((2, 2))))


def remove_edge_labels(mask):
    return mask * ~np.isin(mask, get_boundary_labels(mask))


def add_fragments(mask):
    """Scatter 2 and 7 px squares of other labels, both within cells and across their outlines."""
    result, rng = mask.copy(), np.random.default_rng(0)
    for index, (y, x) in enumerate(np.mgrid[30:200:40, 30:260:40].reshape(2, -1).T):
        side = (2, 7)[index % 2]
        result[y : y + side, x : x + side] = rng.choice(
            np.unique(mask)[np.bincount(mask.ravel())[1:] > 500]
        )
    return result


FAULTS = {
    "shifted": lambda mask: warp_mask(mask, shift_px=2),
    "warped": lambda mask: warp_mask(mask, rms_px=1.4),
    "nuclei subtracted": lambda mask: mask * (find_depths(mask) < 7),
    "nuclei subtracted, with lines": lambda mask: (
        draw_watershed_lines(mask) * (find_depths(mask) < 7)
    ),
    "nuclei labelled": lambda mask: np.where(find_depths(mask) < 7, mask, mask + mask.max()),
    "holes across outlines": lambda mask: (
        mask * (np.hypot(*(np.indices(mask.shape) % 45 - 22)) > 6)
    ),
    "fragments": add_fragments,
    "edge labels removed": remove_edge_labels,
    "background labelled": lambda mask: remove_edge_labels(mask) + 1,
    "values inverted": lambda mask: ~draw_watershed_lines(mask),
}


def assert_same_network(result, expected, max_lost_cells=0):
    summary = result.summary
    assert summary["cell_count"] == pytest.approx(
        expected.summary["cell_count"], abs=max_lost_cells
    )
    assert summary["break_count"] == 0 and summary["ungraded_fraction"] == 0
    assert summary["border_loss"] < 0.005
    for name in ("border_intensity", "border_length_px", "mean_cell_area_px2"):
        assert summary[name] == pytest.approx(expected.summary[name], rel=0.025), name
    neighbour_count = expected.cells.neighbours.mean()
    assert result.cells.neighbours.mean() == pytest.approx(neighbour_count, abs=0.1)


@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_mask_gives_the_numbers_of_the_correct_one(specimen, correct_mask, expected, fault):
    result = tj_skeleton.analyze(specimen.image, labels=FAULTS[fault](correct_mask))
    # A shift moves one outline out of the mask's frame.
    assert_same_network(result, expected, max_lost_cells=fault == "shifted")


@pytest.mark.parametrize("kind", ["min-is-white", "palette TIFF", "palette PNG"])
def test_inverted_lookup_table_is_ignored(specimen, correct_mask, expected, kind, tmp_path):
    mask, greys = draw_watershed_lines(correct_mask).astype(np.uint8), np.arange(255, -1, -1)
    path = tmp_path / ("mask.png" if "PNG" in kind else "mask.tif")
    if kind == "min-is-white":
        tifffile.imwrite(path, mask, photometric="miniswhite")
    else:
        picture = Image.fromarray(mask)
        picture.putpalette(greys.repeat(3).tolist())
        picture.save(path)
    result = tj_skeleton.analyze(specimen.image, labels=path)
    assert_same_network(result, expected)
    assert sorted(result.cells.mask_label) == sorted(expected.cells.mask_label)


@pytest.mark.parametrize("fault", ["flipped", "displaced", "another field", "half flipped"])
def test_mask_that_does_not_match_is_refused(specimen, correct_mask, fault):
    mask = {
        "flipped": lambda: correct_mask[::-1],
        "half flipped": lambda: np.hstack([correct_mask[:, :144], correct_mask[::-1, 144:] + 500]),
        "displaced": lambda: warp_mask(correct_mask, shift_px=15),
        "another field": lambda: simulate_field(8, shape=SHAPE).mosaic.regions + 1,
    }[fault]()
    with pytest.raises(InputError, match="does not match the image"):
        tj_skeleton.analyze(specimen.image, labels=mask)


@pytest.mark.parametrize("gap_fraction", [0.15, 0.6])
def test_registration_keeps_breaks(expected, gap_fraction):
    damaged = simulate_field(7, shape=SHAPE, stain=Stain(gap_fraction=gap_fraction))
    mask = damaged.mosaic.regions + 1
    summary = tj_skeleton.analyze(damaged.image, labels=warp_mask(mask, shift_px=2)).summary
    assert summary["border_loss"] == pytest.approx(gap_fraction, rel=0.25)
    assert summary["border_length_px"] == pytest.approx(
        expected.summary["border_length_px"], rel=0.02
    )


def test_labelled_wound_is_cell_free(specimen, correct_mask, noise):
    is_wound = np.isin(correct_mask, correct_mask[90:130, 110:190])
    is_blank = cv2.erode(is_wound.view(np.uint8), np.ones((5, 5))) > 0
    background = noise[: SHAPE[0], : SHAPE[1]] * (specimen.image.min() / noise.mean())
    image = np.where(is_blank, background, specimen.image)
    unlabelled, labelled = (
        tj_skeleton.analyze(image, labels=np.where(is_wound, label, correct_mask + 1)).summary
        for label in (0, 1)
    )
    assert labelled["border_loss"] == pytest.approx(is_wound.mean(), abs=0.025)
    assert labelled["cell_count"] == unlabelled["cell_count"]
