"""Constant frames and negatives, which must not read as border loss."""

import numpy as np
import pytest

import tj_skeleton
from helpers import read_summary, run_cli, write_hyperstack
from tj_skeleton import InputError
from tj_skeleton.inference import polarity
from tj_skeleton.preprocessing.stack_validation import is_constant_image
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.staining import Stain


@pytest.fixture
def normalized(field):
    image = field.image[:192, :192]
    return image / image.max()


@pytest.mark.parametrize(
    ("image", "settings"),
    [
        (np.zeros((90, 80), np.uint8), {}),
        (np.full((90, 80), 65535, np.uint16), {"cell_diameter_px": 30}),
        (np.full((3, 90, 80), 0.3), {"axes": "ZYX"}),
        (np.where(np.eye(90), np.nan, 0.3), {}),
    ],
)
def test_constant_image_is_rejected(image, settings):
    with pytest.raises(InputError, match="failed acquisition"):
        tj_skeleton.analyze(image, **settings)


def test_is_constant_image_compares_all_bands_and_ignores_nan():
    zeros = np.zeros((2, 2))
    assert is_constant_image([zeros, zeros * np.nan, zeros])
    assert not is_constant_image([zeros, zeros, zeros + 1])


def test_constant_time_point_fails_alone(field, tmp_path):
    image = field.image[:160, :160]
    path = write_hyperstack(tmp_path / "a.tif", np.array([image, 0 * image + 100]), "TYX")
    run_cli("analyze", path, "-o", tmp_path / "out", "--workers", 1)
    assert read_summary(tmp_path / "out")["image"].tolist() == ["a_t1"]
    assert "failed acquisition" in (tmp_path / "out/failures.csv").read_text()


@pytest.mark.parametrize(
    ("background", "dtype", "has_shot_noise"),
    [
        (255, np.uint8, False),
        (140, np.uint8, True),
        (140, np.uint8, False),
        (9000, np.uint16, True),
    ],
)
def test_negative_is_rejected(normalized, background, dtype, has_shot_noise):
    negative = background * (1 - normalized)
    if has_shot_noise:
        negative = np.random.default_rng(0).poisson(negative)
    with pytest.raises(InputError, match=r"dark borders.*Invert.*--cell-diameter"):
        tj_skeleton.analyze(negative.astype(dtype))


def test_negative_with_given_cell_diameter_gets_notice(normalized):
    result = tj_skeleton.analyze(1 - normalized, cell_diameter_px=32)
    assert "negative" in result.notices[0]


def test_unstained_cells_with_domed_cytoplasm_are_total_loss():
    stain = Stain(border_level=0, junction_glow=0, cytoplasm=0.5, doming=0.3, granules_per_cell=1)
    image = simulate_field(1, shape=(224, 224), stain=stain).image
    assert tj_skeleton.analyze(image).summary["border_loss"] > 0.85


def test_stained_image_is_not_run_inverted(normalized, monkeypatch):
    monkeypatch.setattr(polarity, "run_tiled", lambda *_: pytest.fail("ran the network again"))
    assert tj_skeleton.analyze(200 + 55 * normalized).summary["border_loss"] < 0.01
