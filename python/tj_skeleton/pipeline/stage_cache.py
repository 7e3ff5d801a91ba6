"""Reuse of the stages whose inputs a correction did not change."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

_Value = TypeVar("_Value")


@dataclass(frozen=True, eq=False)
class StageCache:
    """The last output of each stage, for one image and one set of settings."""

    _entries: dict[str, tuple[object, Any]] = field(default_factory=dict)

    def get_or_compute(self, stage: str, key: object, compute: Callable[[], _Value]) -> _Value:
        """Return the stored output of `stage` if its key equals `key`, or else store `compute()`."""
        if (entry := self._entries.get(stage)) is None or entry[0] != key:
            entry = self._entries[stage] = key, compute()
        value: _Value = entry[1]
        return value
