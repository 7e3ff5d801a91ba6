import pytest

import tj_skeleton
from flatmount.simulated import simulate_flatmount
from tj_skeleton.io.axes import create_array_sources
from tj_skeleton.io.source_metadata import SourceMetadata
from tj_skeleton.pipeline import build_result, run_inference
from tj_skeleton.settings import Settings


@pytest.fixture(scope="session")
def mount():
    """About 2,900 cells, with border loss that increases radially and a lesion near the nerve head."""
    return simulate_flatmount(1, radius=570, edge_loss=0.3, lesion_radius=55)


@pytest.fixture(scope="session")
def build_mount_result(mount):
    """A function from settings to the result for `mount`, at 2 µm per pixel. Inference runs once."""
    inference = run_inference(create_array_sources(mount.image)[0], Settings(pixel_size_um=2))
    return lambda **settings: build_result(
        inference, Settings(**settings), SourceMetadata(name="eye")
    )


@pytest.fixture(scope="session")
def mount_result(build_mount_result):
    return tj_skeleton.Result(**vars(build_mount_result()))
