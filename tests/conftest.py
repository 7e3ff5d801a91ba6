import numpy as np
import pytest
from hypothesis import settings

import tj_skeleton
from helpers import write_hyperstack
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.stacks import simulate_stack
from tj_skeleton.simulation.staining import Stain

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def field():
    """About 150 intact cells, 32 px wide. The image is not square, so that swapped axes are detected."""
    return simulate_field(101, shape=(352, 448))


@pytest.fixture(scope="session")
def field_result(field):
    return tj_skeleton.analyze(field.image, pixel_size_um=0.5)


@pytest.fixture
def field_file(field, tmp_path):
    return write_hyperstack(tmp_path / "in" / "field.tif", field.image, "YX")


@pytest.fixture(scope="session")
def stack():
    """A small stack with breaks, and cells 120 px wide."""
    stain = Stain(gap_fraction=0.05, border_sigma=0.012)
    return simulate_stack(102, shape=(640, 768), slices=7, diameter_px=120, stain=stain, relief=0.7)


@pytest.fixture(scope="session")
def stack_result(stack):
    return tj_skeleton.analyze(stack.image, pixel_size_um=0.18)


@pytest.fixture(scope="session")
def paper_stack():
    """A stack at the paper's sampling, with gaps of 2-6 um."""
    return simulate_stack(103)


@pytest.fixture
def noise():
    return np.random.default_rng(0).poisson(30, (352, 448)).astype(np.uint16)
