import numpy as np
import pytest

import tj_skeleton
from helpers import write_hyperstack
from tj_skeleton.simulation.channels import simulate_nuclei, simulate_protein
from tj_skeleton.simulation.staining import Stain


@pytest.fixture(scope="session")
def protein(field):
    """A second protein, unstained in the left half of the field and shifted by (-0.5, 1) px."""
    levels = (field.mosaic.paths.points[:, 1] > field.image.shape[1] / 2).astype(float)
    stain = Stain(border_sigma=0.03, cytoplasm=0.25)
    return simulate_protein(1, field.mosaic, stain, levels=levels, shift_px=(-0.5, 1))


@pytest.fixture(scope="session")
def nuclei(field):
    return simulate_nuclei(2, field.mosaic)


@pytest.fixture(scope="session")
def three_channel_image(field, protein, nuclei):
    return np.array([field.image, protein.image, nuclei.image])


@pytest.fixture(scope="session")
def three_channel_result(three_channel_image, tmp_path_factory):
    path = tmp_path_factory.mktemp("in") / "eye.tif"
    write_hyperstack(path, three_channel_image, "CYX", Labels=["ZO-1", "$occludin$ <b>", "DAPI"])
    return tj_skeleton.analyze(path, measure_channel=[2], nuclei_channel=3)


@pytest.fixture(scope="session")
def three_channel_directory(three_channel_result, tmp_path_factory):
    return three_channel_result.save(tmp_path_factory.mktemp("out"))
