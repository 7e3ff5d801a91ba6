"""The interface through which inference reads an image, whether it is in memory or on disk."""

from dataclasses import dataclass
from typing import Protocol

from tj_skeleton.geometry.arrays import Image, Mask, Shape, resize_image
from tj_skeleton.geometry.windows import Window


class WindowedImage(Protocol):
    """A finite float32 image with square pixels. A pixel has the same value in every window."""

    @property
    def shape(self) -> Shape: ...

    def __getitem__(self, slices: tuple[slice, slice]) -> Image: ...

    def read_missing_mask(self, window: Window) -> Mask | None:
        """Return the padding and NaN regions in `window`. None means that there are none."""

    def read_resized(self, shape: Shape) -> Image:
        """Return the whole image, resized to `shape`."""


@dataclass(frozen=True, eq=False)
class InMemoryImage:
    """A `WindowedImage` of an array."""

    pixels: Image
    missing_mask: Mask | None = None

    @property
    def shape(self) -> Shape:
        return self.pixels.shape

    def __getitem__(self, slices: tuple[slice, slice]) -> Image:
        return self.pixels[slices]

    def read_missing_mask(self, window: Window) -> Mask | None:
        return None if self.missing_mask is None else self.missing_mask[window.slices]

    def read_resized(self, shape: Shape) -> Image:
        return resize_image(self.pixels, shape)
