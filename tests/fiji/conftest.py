import faulthandler

import pytest

from desktop import IMAGEJ, create_imagej_directory
from helpers import run_cli
from tj_skeleton.fiji import Bridge


@pytest.fixture(scope="session")
def bridge():
    faulthandler.disable()  # the JVM handles segmentation faults in normal operation
    return Bridge(IMAGEJ)


@pytest.fixture
def fiji(tmp_path):
    """An ImageJ or Fiji directory with the macros installed."""
    directory = create_imagej_directory(tmp_path / "My Fijì")
    run_cli("install-macro", directory).assert_ok()
    return directory
