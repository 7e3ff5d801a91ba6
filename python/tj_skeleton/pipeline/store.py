"""Storage for intermediate results: in memory for one block, or on disk so that a run resumes."""

import dataclasses
import io
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Image, Shape
from tj_skeleton.geometry.windows import Window
from tj_skeleton.io.atomic import replace_atomically, translate_write_errors
from tj_skeleton.io.banded_image import BandedImage
from tj_skeleton.io.image_source import compute_band_height

if TYPE_CHECKING:
    import zarr

CHUNK_SHAPE = (512, 1024)  # zarr takes about 0.7 ms per chunk, and a tile's read touches up to six
_NUMPY_CONSTRUCTORS = {"dtype", "ndarray", "_reconstruct", "_frombuffer", "scalar"}

_Item = TypeVar("_Item")
_State = TypeVar("_State")
_Value = TypeVar("_Value")


class ParallelMap(Protocol):
    """`map` on any number of worker processes. `title` labels the progress bar."""

    def __call__(
        self, title: str, task: Callable[[_Item], _Value], items: Sequence[_Item]
    ) -> Iterable[_Value]: ...


def map_sequentially(
    title: str, task: Callable[[_Item], _Value], items: Sequence[_Item]
) -> Iterable[_Value]:
    """A `ParallelMap` that runs in the calling process, with no progress bar."""
    return map(task, items)


class Store(ABC):
    """Values by name, and the tasks that compute them."""

    is_in_memory: ClassVar[bool]  # if so, the image is one block

    @abstractmethod
    def __contains__(self, name: str) -> bool: ...

    @abstractmethod
    def save_value(self, name: str, value: object) -> None: ...

    @abstractmethod
    def load_value(self, name: str) -> Any: ...

    @abstractmethod
    def run_tasks(
        self,
        name: str,
        function: Callable[[_State, _Item], _Value],
        state: _State,
        items: Sequence[_Item],
        *,
        title: str,
    ) -> list[_Value]:
        """Return `function(state, item)` for each item. `name` must be unique in the store."""

    def load_or_compute(self, name: str, compute: Callable[[], _Value]) -> _Value:
        """Return the value called `name`, after computing and saving it if it is absent."""
        if name in self:
            value: _Value = self.load_value(name)
        else:
            self.save_value(name, value := compute())
        return value


@dataclass(frozen=True, eq=False)
class MemoryStore(Store):
    """A store that touches no disk, and runs its tasks in the calling thread."""

    is_in_memory = True
    values: dict[str, object] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def save_value(self, name: str, value: object) -> None:
        self.values[name] = value

    def load_value(self, name: str) -> Any:
        return self.values[name]

    def run_tasks(
        self,
        name: str,
        function: Callable[[_State, _Item], _Value],
        state: _State,
        items: Sequence[_Item],
        *,
        title: str,
    ) -> list[_Value]:
        return [function(state, item) for item in items]


@dataclass(frozen=True)
class DiskStore(Store):
    """A directory of zarr arrays, and of a checkpoint for each value and each finished task.

    Values must consist of built-in types, numpy arrays, and this package's dataclasses and tuples.
    """

    is_in_memory = False
    directory: Path
    parallel_map: ParallelMap = field(default=map_sequentially, compare=False)

    def __reduce__(self) -> tuple[type["DiskStore"], tuple[Path]]:
        return DiskStore, (self.directory,)  # a worker starts no workers

    def __contains__(self, name: str) -> bool:
        return self._get_checkpoint_path(name).exists()

    def save_value(self, name: str, value: object) -> None:
        import imagecodecs

        _Pickler(buffer := io.BytesIO(), protocol=5).dump(value)
        with replace_atomically(self._get_checkpoint_path(name)) as temporary_path:
            temporary_path.write_bytes(imagecodecs.zstd_encode(buffer.getvalue(), level=-1))

    def load_value(self, name: str) -> Any:
        import imagecodecs

        with self.translate_read_errors():
            data = imagecodecs.zstd_decode(self._get_checkpoint_path(name).read_bytes())
            return _DataUnpickler(bytes(data), self).load()

    def run_tasks(
        self,
        name: str,
        function: Callable[[_State, _Item], _Value],
        state: _State,
        items: Sequence[_Item],
        *,
        title: str,
    ) -> list[_Value]:
        # `state` can hold tens of megabytes, so it is not sent with each task.
        self.save_value(f"{name}-state", state)
        task = partial(self._run_task, name, function)
        return list(self.parallel_map(title, task, list(enumerate(items))))

    def create_array(self, name: str, shape: Shape, dtype: np.dtype[Any]) -> "StoredArray":
        """Create an uncompressed array with no chunks, in place of any with that name."""
        import zarr

        array = StoredArray(self, name, shape, dtype.newbyteorder("="))
        with translate_write_errors(self.directory):
            zarr.create_array(
                array.path,
                shape=shape,
                dtype=array.dtype,
                chunks=CHUNK_SHAPE,
                compressors=None,
                overwrite=True,
            )
        return array

    @contextmanager
    def translate_read_errors(self) -> Iterator[None]:
        """Raise `InputError` for any failure to read, since a power cut can truncate any file."""
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            raise InputError(
                f"The intermediate files in {self.directory.parent} are damaged, or a worker "
                f"cannot read them ({error}). Delete that directory, and run the command again."
            ) from error

    def _run_task(
        self, name: str, function: Callable[[Any, _Item], _Value], task: tuple[int, _Item]
    ) -> _Value:
        index, item = task
        return self.load_or_compute(
            f"{name}-task-{index}", lambda: function(self.load_value(f"{name}-state"), item)
        )

    def _get_checkpoint_path(self, name: str) -> Path:
        return self.directory / f"{name}.pickle.zst"


@dataclass(frozen=True)
class StoredArray:
    """A two-dimensional zarr array in a `DiskStore`."""

    store: DiskStore
    name: str
    shape: Shape
    dtype: np.dtype[Any]

    @property
    def path(self) -> Path:
        return self.store.directory / f"{self.name}.zarr"

    @property
    def bands(self) -> BandedImage:
        """The array from the top down, in bands of whole chunks."""
        (height, width), row_count = self.shape, compute_band_height(self.shape[1], CHUNK_SHAPE[0])
        windows = [
            Window(top, 0, min(top + row_count, height), width)
            for top in range(0, height, row_count)
        ]
        return BandedImage(self.shape, self.dtype, lambda: map(self.read_window, windows))

    def read_window(self, window: Window) -> Image:
        with self.store.translate_read_errors():
            return np.asarray(self._open_array()[window.slices])

    def write_window(self, window: Window, pixels: Image) -> None:
        """Write `pixels` to `window`. Concurrent writers must not share a chunk."""
        import zarr

        with (
            translate_write_errors(self.store.directory),
            zarr.config.set({"array.write_empty_chunks": True}),
        ):
            self._open_array()[window.slices] = pixels

    def validate_chunks(self) -> None:
        """Raise `InputError` if a chunk is missing, which zarr would silently read as zeros."""
        with self.store.translate_read_errors():
            array = self._open_array()
            if array.nchunks_initialized != array.nchunks:
                raise FileNotFoundError(f"{self.path.name} is incomplete")

    def _open_array(self) -> "zarr.Array[Any]":
        import zarr

        return zarr.open_array(self.path, mode="r+", zarr_format=3)  # format 2 can hold pickles


class _Pickler(pickle.Pickler):
    """Omits the store's path, so that the output directory can be moved between runs."""

    def persistent_id(self, value: object) -> str | None:
        return "store" if isinstance(value, DiskStore) else None


class _DataUnpickler(pickle.Unpickler):
    """Loads only data, since the output directory may come from another person."""

    def __init__(self, data: bytes, store: DiskStore) -> None:
        super().__init__(io.BytesIO(data))
        self._store = store

    def persistent_load(self, identifier: str) -> DiskStore:
        return self._store

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if package == "numpy" and name in _NUMPY_CONSTRUCTORS:
            return super().find_class(module, name)
        if package == "tj_skeleton" and "__main__" not in module and "." not in name:
            value = super().find_class(module, name)
            if isinstance(value, type) and (
                dataclasses.is_dataclass(value) or issubclass(value, tuple)
            ):
                return value
        raise pickle.UnpicklingError(f"{module}.{name} is not data")
