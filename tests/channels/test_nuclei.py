import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

import tj_skeleton
from tj_skeleton.geometry.arrays import blur_image, sample_nearest
from tj_skeleton.geometry.labels import get_boundary_labels
from tj_skeleton.measures.columns import NUCLEUS_COUNT_CLASSES
from tj_skeleton.measures.nuclei import assign_nuclei
from tj_skeleton.output.rois import encode_result_rois
from tj_skeleton.preprocessing.projection import project_nuclei
from tj_skeleton.simulation.channels import NuclearStain, simulate_nuclei
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.mosaic import MosaicParameters, make_mosaic
from tj_skeleton.tracing.nuclei import find_nuclei


def test_nucleus_counts_match_the_simulation(
    field, nuclei, three_channel_result, three_channel_directory
):
    cells, summary = three_channel_result.cells, three_channel_result.summary
    truth = nuclei.counts[sample_nearest(field.mosaic.regions, cells[["y_px", "x_px"]].to_numpy())]
    assert set(truth) == {0, 1, 2, 3}
    assert (cells.nucleus_count == truth).mean() >= 0.97
    assert cells.possible_hole.tolist() == (cells.nucleus_count == 0).tolist()
    for count, stem in enumerate(NUCLEUS_COUNT_CLASSES):
        assert summary[stem] == pytest.approx((truth == count).mean(), abs=0.03)
    table = pd.read_csv(three_channel_directory / "nuclei.csv")
    assert (
        len(table) == summary["nucleus_count"] and table.cell.count() == cells.nucleus_count.sum()
    )
    assert table.area_px2.median() == pytest.approx(np.pi * (0.16 * 32) ** 2, rel=0.2)
    assert [
        name for name, _ in encode_result_rois(three_channel_result, ["nucleus"])
    ] == table.roi.tolist()


@settings(max_examples=5)
@given(st.integers(0, 99), st.integers(20, 60), st.floats(0.13, 0.18))
def test_touching_nuclei_are_separated_at_any_size(seed, diameter, radius):
    mosaic = make_mosaic(
        np.random.default_rng(seed), (9 * diameter,) * 2, diameter, MosaicParameters()
    )
    stain = NuclearStain(count_fractions=(0, 0.3, 0.7), radius=radius, spacing=(0.95, 1))
    truth = simulate_nuclei(seed, mosaic, stain)
    detected = find_nuclei(truth.image.astype(np.float32), diameter).centres
    whole_cells = np.setdiff1d(mosaic.regions, get_boundary_labels(mosaic.regions))
    counts = np.bincount(sample_nearest(mosaic.regions, detected), minlength=len(truth.counts))
    assert (counts == truth.counts)[whole_cells].mean() > 0.94
    assert np.median(KDTree(detected).query(truth.centres)[0]) < 0.25 * radius * diameter


def test_channel_without_nuclei_is_uncountable(field, field_result, noise):
    dim = simulate_nuclei(1, field.mosaic, NuclearStain(photons=0.3, background=3)).image
    for image in (
        dim,
        noise,
        0 * noise,
        noise > 45,
        blur_image(noise.astype(np.float32), 3),
        field.image,
    ):
        detected = find_nuclei(image.astype(np.float32), 32)
        assert not assign_nuclei(detected, field_result.grading.graph, 32).nuclei.is_countable


def test_cell_with_missing_nuclear_data_is_not_a_possible_hole(field, nuclei):
    image = np.array([field.image, nuclei.image], np.float32)
    image[1, :, :300] = np.nan
    result = tj_skeleton.analyze(image, axes="CYX", nuclei_channel=2)
    cells = result.cells
    assert cells.possible_hole[cells.x_px < 300].isna().all()
    assert result.summary["anucleate_fraction"] < 0.1


def test_dim_channel_gives_a_warning_and_empty_columns(field, noise, tmp_path):
    result = tj_skeleton.analyze(np.array([field.image, noise]), axes="CYX", nuclei_channel=2)
    assert any("too dim to count" in notice for notice in result.notices)
    cells = pd.read_csv(result.save(tmp_path) / "cells.csv")
    assert cells[["nucleus_count", "possible_hole"]].isna().all(axis=None) and result.nuclei.empty
    assert np.isnan(
        [result.summary[stem] for stem in ("nucleus_count", *NUCLEUS_COUNT_CLASSES)]
    ).all()


@pytest.mark.parametrize("unstained_fraction", [0.4, 1])
def test_unstained_area_with_nuclei_is_not_cell_free(nuclei, unstained_fraction):
    """The junction stain is partly or wholly absent, and nuclei cover the left half of that area."""
    field = simulate_field(5, shape=(352, 448), layout=MosaicParameters(cell_free_fraction=0.4))
    image = np.array([field.image, nuclei.image])
    if unstained_fraction == 1:
        image[0] = np.random.default_rng(0).poisson(20, field.image.shape)
    image[1, :, 224:] = np.where(field.cell_free_mask | (unstained_fraction == 1), 4, image[1])[
        :, 224:
    ]
    expected_cell_free = (field.cell_free_mask | (unstained_fraction == 1))[:, 224:].mean() / 2
    baseline = tj_skeleton.analyze(image[0]).summary
    summary = tj_skeleton.analyze(image, axes="CYX", nuclei_channel=2).summary
    assert summary["border_loss"] == pytest.approx(baseline["border_loss"], abs=0.01)
    assert summary["cell_free_fraction"] == pytest.approx(expected_cell_free, abs=0.08)
    assert summary["stain_loss"] > baseline["stain_loss"] + 0.1


def test_nuclear_layer_nearest_to_the_surface_is_projected(field, nuclei):
    """The surface is tilted. Its nuclei lie 3 slices below it, and brighter ones 9 slices below."""
    surface = np.linspace(1, 5, 448, dtype=np.float32)
    depths = np.arange(16)[:, None] - surface
    stack = simulate_nuclei(2, field.mosaic, depths=depths - 3).image
    stack += simulate_nuclei(3, field.mosaic, NuclearStain(photons=80), depths=depths - 9).image[
        :, ::-1
    ]
    layer = project_nuclei(stack.__getitem__, 16, surface[None], 32)
    assert len(find_nuclei(layer, 32).centres) == pytest.approx(len(nuclei.centres), rel=0.03)


def test_nuclei_outside_the_selected_slices_are_detected(stack):
    junctions = np.pad(stack.image, ((0, 3), (0, 0), (0, 0)), constant_values=100)
    truth = simulate_nuclei(1, stack.mosaic, depths=np.arange(10.0) - 8.5)
    image = np.stack([junctions, truth.image], axis=1)
    result = tj_skeleton.analyze(image, axes="ZCYX", slices="1-6", nuclei_channel=2)
    assert len(result.nuclei) == pytest.approx(len(truth.centres), abs=2)
