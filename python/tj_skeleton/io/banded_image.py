"""An image that is streamed in horizontal bands, so that it need not fit in memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tj_skeleton.geometry.arrays import Image, Shape, resize_image, to_finite_float32
from tj_skeleton.geometry.windows import Window


@dataclass(frozen=True, eq=False)
class BandedImage:
    """An (H, W) image that can be iterated repeatedly."""

    shape: Shape
    dtype: np.dtype[Any]
    iter_bands: Callable[[], Iterable[Image]]  # yields (rows, W) bands of any height, from the top

    @staticmethod
    def from_array(image: Image) -> "BandedImage":
        return BandedImage(image.shape, image.dtype, lambda: [image])

    def iter_strips(self, row_count: int) -> Iterator[Image]:
        """Yield (`row_count`, W) strips from the top. The last strip may be shorter."""
        pending = np.empty((0, self.shape[1]), self.dtype)
        for band in self.iter_bands():
            pending = np.vstack([pending, band]) if len(pending) else band
            end = len(pending) - len(pending) % row_count
            yield from (pending[top : top + row_count] for top in range(0, end, row_count))
            pending = pending[end:]
        if len(pending):
            yield pending

    def crop_window(self, window: Window) -> "BandedImage":
        """Return a lazy view of `window`."""

        def iter_cropped_bands() -> Iterator[Image]:
            top = 0
            for band in self.iter_bands():
                if top + len(band) > window.top:
                    yield band[max(window.top - top, 0) : window.bottom - top, window.slices[1]]
                top += len(band)
                if top >= window.bottom:
                    return

        return BandedImage(window.shape, self.dtype, iter_cropped_bands)

    def read_downsampled(self, side_px: float, *, average: bool = True) -> Image:
        """Downsample by the largest integer factor that keeps the longer side at least `side_px`.

        Each output pixel is the mean of its block if `average` is true, and otherwise the block's
        central pixel, which preserves labels.
        """
        factor = max(1, min(int(max(self.shape) / side_px), min(self.shape)))
        width, strips = self.shape[1] // factor, []
        for strip in self.iter_strips(256 * factor if factor > 1 else self.shape[0]):
            row_count = len(strip) // factor
            if factor == 1 or not average:
                strips.append(
                    strip[factor // 2 :: factor, factor // 2 :: factor][:row_count, :width]
                )
            elif row_count:
                values = strip if strip.dtype in (np.uint8, np.uint16) else to_finite_float32(strip)
                strips.append(
                    resize_image(values[: row_count * factor, : width * factor], (row_count, width))
                )
            strips[-1] = strips[-1].copy() if factor > 1 else strips[-1]
        return np.vstack(strips) if len(strips) > 1 else strips[0]
