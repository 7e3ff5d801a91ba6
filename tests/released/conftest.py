import shutil
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def unpack_release(version, tmp_path, monkeypatch):
    """Make the files that `version` wrote the working directory. Their stored paths do not exist."""
    shutil.unpack_archive(Path(__file__).with_name(f"{version}.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
