from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage

from tj_skeleton.measures.intensities import measure_cell_intensities


def test_cell_intensity_is_reproducible_from_saved_images(three_channel_directory):
    cells = pd.read_csv(three_channel_directory / "cells.csv")
    image, labels = (
        tifffile.imread(three_channel_directory / name) for name in ("channel-2.tif", "cells.tif")
    )
    expected = ndimage.mean(image, labels, cells.id)
    assert cells.ch2_cell_intensity.to_numpy() == pytest.approx(expected, rel=1e-6)
    assert cells.ch2_nuclear_intensity.isna().tolist() == (cells.nucleus_count == 0).tolist()


@pytest.mark.parametrize(("radius_px", "photon_count"), [(3, 60), (6, 60), (6, 5)])
def test_nuclear_intensity_matches_each_cells_level(three_channel_result, radius_px, photon_count):
    result, rng = three_channel_result, np.random.default_rng(radius_px)
    is_background = np.ones(result.shape, bool)
    is_background[tuple(result.cells[["y_px", "x_px"]].to_numpy().round().astype(int).T)] = False
    is_nuclear = ndimage.distance_transform_edt(is_background) <= radius_px
    levels = rng.uniform(500, 1000, len(result.cells) + 1)
    image = np.where(is_nuclear, levels[result.labels], 100).astype(np.float32)
    nuclear_image = rng.poisson(photon_count * (is_nuclear + 0.1)).astype(np.float32)
    cells = {"id": result.cells.id, "nucleus_count": np.ones(len(result.cells))}
    channels = [replace(result.others[0], image=image)]
    table = measure_cell_intensities(result.grading, cells, channels, nuclear_image)
    errors = np.abs(table["ch2_nuclear_intensity"] / levels[1:] - 1)
    assert errors.mean() < 0.03 and errors.max() < 0.2


def test_missing_pixels_and_absent_nuclear_channel_give_no_value(three_channel_result):
    result = three_channel_result
    missing_mask = np.indices(result.shape)[1] < 200
    image = np.where(missing_mask, 0, 7).astype(np.float32)
    channels = [replace(result.others[0], image=image, missing_mask=missing_mask)]
    table = measure_cell_intensities(result.grading, result.cells, channels, None)
    has_data = result.cells.id.isin(result.labels[~missing_mask])
    np.testing.assert_array_equal(table["ch2_cell_intensity"], np.where(has_data, 7, np.nan))
    assert np.isnan(table["ch2_nuclear_intensity"]).all()
