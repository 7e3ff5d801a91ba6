"""Trace tight-junction networks in fluorescence images, and measure their continuity."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tj_skeleton.errors import InputError
from tj_skeleton.io.resources import __version__

if TYPE_CHECKING:
    from tj_skeleton.api import Result, analyze, analyze_movie
    from tj_skeleton.results.exports import export
    from tj_skeleton.results.time_courses import save_kymograph, save_onset_time_course

__all__ = [
    "InputError",
    "Result",
    "__version__",
    "analyze",
    "analyze_movie",
    "export",
    "save_kymograph",
    "save_onset_time_course",
]

# ONNX Runtime sends telemetry unless this is set before it initialises. This module runs before
# any other module of the package, in worker processes too.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Imported on first use, so that `--help` does not import NumPy.
_MODULES_BY_NAME = {
    "analyze": "api",
    "analyze_movie": "api",
    "Result": "api",
    "export": "results.exports",
    "save_kymograph": "results.time_courses",
    "save_onset_time_course": "results.time_courses",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'tj_skeleton' has no attribute {name!r}")
    return getattr(import_module(f"tj_skeleton.{_MODULES_BY_NAME[name]}"), name)
