"""Cellpose's `_seg.npy`, a pickled dictionary, which is read without running any of its code."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Array


class _InertObject:
    """Replaces every class and function that a pickle names, and records what it is given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _InertObject


def read_npy_mask(path: Path) -> Array:
    """Return the `masks` entry of Cellpose's `_seg.npy`, or the array of a plain `.npy` file."""
    try:
        with path.open("rb") as file:
            np.lib.format.read_magic(file)
            if not np.lib.format.read_array_header_1_0(file)[2].hasobject:
                return np.asarray(np.load(path, allow_pickle=False))
            (entries,) = _InertUnpickler(file).load().state[-1]
        _, shape, dtype, is_fortran_order, data = entries["masks"].state
        values = np.frombuffer(data, dtype.state[1] + dtype.arguments[0])
        return values.reshape(shape, order="F" if is_fortran_order else "C")
    except Exception as error:  # a corrupt pickle can raise any exception
        raise InputError(
            "The file has no readable Cellpose mask. Export the mask with File > Save masks as "
            "PNG/tif in Cellpose, or run Cellpose with --save_tif."
        ) from error
