"""A trained network in ONNX Runtime, and the parameters that are stored in its file."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Array
from tj_skeleton.inference.normalization import NORMALIZATION
from tj_skeleton.inference.sessions import Session
from tj_skeleton.io.resources import get_resource_directory

METADATA_KEY = "tj_skeleton"
_FORMAT_VERSION = 2  # a model of format 1 only traces, and its file lacks the fields for grading


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """The parameters of inference. They are stored by name, as JSON in the ONNX metadata."""

    format: int = _FORMAT_VERSION
    normalization: str = NORMALIZATION
    stride_px: int = 32
    margin_px: int = 64  # context around a tile; beyond it a pixel's effect is negligible
    # Images are resized so that their cell diameter is in this range. None keeps their resolution.
    working_diameter_px: tuple[float, float] | None = (21, 52)
    input_diameter_px: tuple[float, float] = (15, 55)  # the diameters that map to its two ends
    seed_threshold: float = 0.12  # a pixel with a lower border probability is inside a cell
    border_threshold: float = 0.55  # mean probability along an edge
    junction_threshold: float = 0.5
    tissue_threshold: float = 0.7  # mean probability over a region below `sure_tissue_threshold`
    sure_tissue_threshold: float = 0.9
    grades: bool = False  # the model also gives `DamageMaps`; otherwise the shipped model does
    size_threshold: float = 0.3  # the lowest `size_confidence` that indicates cells
    sure_size_threshold: float = 0.8  # the `size_confidence` that ends the search over scales
    unseen_threshold: float = 0.5  # of `DamageMaps.ungraded`

    def compute_scale_factor(self, diameter_px: float) -> float:
        """Return the working pixels per image pixel, for cells of `diameter_px` in the image."""
        if self.working_diameter_px is None:
            return 1.0
        log_target_px = np.interp(
            np.log(diameter_px), np.log(self.input_diameter_px), np.log(self.working_diameter_px)
        )
        scale = float(np.exp(log_target_px)) / diameter_px
        return 1.0 if abs(scale - 1) < 0.03 else scale


class Model(Protocol):
    """A function from input planes to probability maps."""

    @property
    def info(self) -> ModelInfo: ...
    @property
    def sha256(self) -> str: ...
    @property
    def device(self) -> str: ...

    def run(self, batch: Array) -> list[Array]:
        """Map (N, 4, H, W) planes of `build_input_planes` to (N, C, h, w) outputs from 0 to 1.

        The outputs' channels are in the order that `run_tiled` returns.
        """


@dataclass(frozen=True, eq=False)
class _OnnxModel:
    session: Session
    info: ModelInfo
    sha256: str
    load_arguments: tuple[str | Path | None, str]

    def __reduce__(self) -> tuple[Callable[..., Model], tuple[object, ...]]:
        return load_model, self.load_arguments  # each worker process opens its own session, once

    @property
    def device(self) -> str:
        return self.session.device

    def run(self, batch: Array) -> list[Array]:
        return self.session.run(np.ascontiguousarray(batch[:, : self.session.input_channels]))


def get_grading_model(model: Model) -> Model:
    """Return `model` if it gives `DamageMaps`, and otherwise the shipped model."""
    return model if model.info.grades else load_model(None, model.device)


def get_model_path(path: str | Path | None) -> Path:
    """Return `path`, or the shipped model's path if it is None."""
    return get_resource_directory("models") / "model.onnx" if path is None else Path(path)


def load_model(path: str | Path | None = None, device: str = "auto") -> Model:
    """Load the ONNX file at `path`, or the shipped model, on "auto", "cpu" or "cuda".

    The session is cached until the file changes.
    """
    file = get_model_path(path)
    if not file.is_file():
        raise InputError(f"There is no model {file}. Give the model.onnx that `train` wrote.")
    status = file.stat()
    file_version = (file.resolve(), status.st_mtime_ns, status.st_size, status.st_ino)
    return _load_cached_model(path, device, file_version)


@lru_cache(maxsize=4)
def _load_cached_model(path: str | Path | None, device: str, _file_version: object) -> Model:
    file = get_model_path(path).resolve()
    data = file.read_bytes()
    try:
        session = Session(data, device)
        stored = json.loads(session.metadata[METADATA_KEY])
        if stored["format"] > _FORMAT_VERSION or stored["normalization"] != NORMALIZATION:
            raise InputError(f"{file} was made by a newer TJ Skeleton. Upgrade this one.")
        info = ModelInfo(
            **{own.name: stored[own.name] for own in fields(ModelInfo) if own.name in stored}
        )
    except InputError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no narrower base class
        raise InputError(
            f"{file} is not a TJ Skeleton model. Give the model.onnx that `train` wrote."
        ) from error
    return _OnnxModel(session, info, hashlib.sha256(data).hexdigest(), (path, device))
