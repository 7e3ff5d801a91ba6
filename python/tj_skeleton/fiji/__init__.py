"""The bridge to ImageJ and Fiji. Only this package touches Java."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tj_skeleton.fiji.bridge import Bridge

__all__ = ["Bridge"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tj_skeleton.fiji' has no attribute {name!r}")
    return getattr(import_module("tj_skeleton.fiji.bridge"), name)
