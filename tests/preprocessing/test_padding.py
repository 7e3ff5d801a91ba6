import numpy as np
import pytest

import tj_skeleton
from tj_skeleton.geometry.arrays import blur_image
from tj_skeleton.preprocessing.padding import detect_padding
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.mosaic import MosaicParameters
from tj_skeleton.simulation.staining import Stain


@pytest.mark.parametrize("padding_value", [0, 4095])
def test_padding_is_excluded_and_not_cell_free(field, field_result, padding_value):
    result = tj_skeleton.analyze(np.pad(field.image + 20, (101, 60), constant_values=padding_value))
    summary = result.summary
    assert "left out as padding" in result.notices[-1]
    assert summary["cell_free_fraction"] < 0.02
    assert summary["excluded_fraction"] == pytest.approx(1 - 352 * 448 / (513 * 609), abs=0.04)
    assert summary["mean_cell_area_px2"] == pytest.approx(
        field_result.summary["mean_cell_area_px2"], rel=0.02
    )


@pytest.mark.parametrize("missing", [np.s_[:, 250:], np.s_[:171, :203], np.s_[101:250, 99:300]])
@pytest.mark.parametrize("clipped", [0.1, 0.4])
def test_missing_tile_on_clipped_background_is_excluded(field, missing, clipped):
    image = (field.image - np.quantile(field.image, clipped)).clip(0).astype(np.float32)
    image[missing] = 0
    summary = tj_skeleton.analyze(image).summary
    assert summary["excluded_fraction"] == pytest.approx(image[missing].size / image.size, abs=0.03)
    assert summary["border_loss"] < 0.02


@pytest.mark.parametrize("diameter_px", [12, 30, 80])
def test_detect_padding_ignores_black_scratch_wound(diameter_px):
    field = simulate_field(7, shape=(640, 640), diameter_px=diameter_px)
    scratched = np.isin(field.cells, field.cells[:, 250:400])
    intensity = blur_image(field.image.astype(np.float32) * ~scratched, 0.7)
    assert detect_padding((intensity - np.quantile(field.image, 0.3)).clip(0).round()) is None


def test_detect_padding_ignores_interior_hole_and_blank_image(field):
    image = field.image.astype(np.float32) + 20
    image[100:250, 100:300] = 0
    assert detect_padding(image) is None
    assert detect_padding(image * 0) is None


def test_black_wound_is_measured_as_cell_free():
    field = simulate_field(
        3,
        layout=MosaicParameters(cell_free_fraction=0.3, cell_free_size=9),
        stain=Stain(border_sigma=0.04, cell_free_level=0, halo=0, granules_per_cell=0),
    )
    image = (field.image.astype(np.float32) - 9).clip(0)
    assert (image[field.cell_free_mask] == 0).mean() > 0.8 and detect_padding(image) is None
    summary = tj_skeleton.analyze(image).summary
    assert summary["cell_free_fraction"] == pytest.approx(field.cell_free_mask.mean(), abs=0.03)
