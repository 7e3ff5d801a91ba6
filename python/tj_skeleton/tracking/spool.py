"""A list in a temporary file, so that a pass over a movie holds one frame's data in memory."""

import os
import pickle
import weakref
from collections.abc import Iterable, Iterator, Sequence
from tempfile import TemporaryFile
from typing import Any, TypeVar

_Item = TypeVar("_Item")


class Spool(Sequence[_Item]):
    """Pickles `items`, and loads a copy on each access. The file is deleted with the object."""

    def __init__(self, items: Iterable[_Item] = ()) -> None:
        self._file = TemporaryFile(prefix="tj-skeleton-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets: list[int] = []
        for item in items:
            self.append(item)

    def append(self, item: _Item) -> None:
        self._offsets.append(self._file.seek(0, os.SEEK_END))
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)

    def record_items(self, items: Iterable[_Item]) -> Iterator[_Item]:
        """Append and yield each of `items`."""
        for item in items:
            self.append(item)
            yield item

    def reverse(self) -> None:
        self._offsets.reverse()

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: Any) -> Any:
        self._file.seek(self._offsets[index])
        return pickle.load(self._file)
