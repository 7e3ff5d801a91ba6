import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tj_skeleton.evaluation.metrics import match_cells, match_points
from tj_skeleton.evaluation.skeletons import find_junctions, label_closed_regions
from tj_skeleton.geometry.arrays import sample_nearest
from tj_skeleton.simulation.cytoplasm import render_cells
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.mosaic import MosaicParameters
from tj_skeleton.simulation.random_fields import simulate_random_field
from tj_skeleton.simulation.staining import Stain


def test_ground_truth_matches_image(field):
    assert match_points(find_junctions(field.skeleton), field.junctions, 3).f1 > 0.97
    assert match_cells(label_closed_regions(field.skeleton), field.cells).f1 > 0.98
    assert field.image[field.skeleton].mean() > 3 * np.median(field.image)


def test_gaps_are_dark_and_2_to_6_um_long(paper_stack):
    lengths = paper_stack.breaks.lengths * paper_stack.pixel_size_um
    assert np.median(lengths) > 2 and lengths.max() < 6.1
    assert paper_stack.break_fraction == pytest.approx(0.03, abs=0.002)
    image = paper_stack.image.max(axis=0)
    assert np.median(sample_nearest(image, paper_stack.breaks.midpoints)) < 0.4 * np.median(
        image[paper_stack.skeleton]
    )


def test_same_seed_gives_same_image():
    first, second = (simulate_field(5, shape=(64, 64)).image for _ in range(2))
    assert (first == second).all()


@given(st.integers(0, 10**6), st.floats(12, 200))
def test_random_field_is_finite_and_connected(seed, diameter):
    field = simulate_random_field(np.random.default_rng(seed), (96, 128), diameter)
    assert field.image.shape == field.skeleton.shape == field.cell_free_mask.shape == (96, 128)
    assert np.isfinite(field.image).all()
    assert 0 <= field.ungraded.min() <= field.ungraded.max() <= 1
    paths, corners = field.mosaic.paths, field.mosaic.vertices[field.mosaic.ends]
    assert paths.points[
        np.column_stack([paths.first_indices, paths.last_indices])
    ] == pytest.approx(corners, abs=0.01)


def test_interstitial_cells_are_small_and_become_holes():
    layout = MosaicParameters(interstitial_fraction=0.1, hole_fraction=1)
    mosaic = simulate_field(1, diameter_px=40, layout=layout).mosaic
    areas = np.bincount(mosaic.regions.ravel(), minlength=len(mosaic.centres)) / (np.pi * 20**2)
    hole_areas = areas[mosaic.is_cell_free & (areas > 0)]
    assert len(hole_areas) > 20 and 0.05 < np.median(hole_areas) < 0.4


def test_each_cell_gets_one_real_interior(field):
    interiors = np.ones((5, 48, 48), np.float32) * np.arange(1, 6, dtype=np.float32)[:, None, None]
    image = render_cells(np.random.default_rng(0), field.mosaic, Stain(), interiors)
    medians = [np.median(image[field.cells == label]) for label in np.unique(field.cells)[1:]]
    assert set(np.round(medians, 2)) == {1, 2, 3, 4, 5}
