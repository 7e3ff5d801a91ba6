"""Rectangular windows of an image, and resizing one window at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array, Image, Mask, PointMask, Points, Shape, resize_image

_MAX_READ_PX = 16_000_000
_CUBIC_TAPS = 6  # the four of the bicubic kernel, and a margin of one on each side


class Window(NamedTuple):
    """A rectangle of whole pixels. `bottom` and `right` are exclusive."""

    top: int
    left: int
    bottom: int
    right: int

    @staticmethod
    def from_shape(shape: Shape) -> "Window":
        """Return the window that covers a whole image of `shape`."""
        return Window(0, 0, *shape)

    @staticmethod
    def from_mask(mask: Mask) -> "Window":
        """Return the bounding box of `mask`, which has zero size if `mask` is empty."""
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        return Window(top, left, top + height, left + width)

    @property
    def shape(self) -> Shape:
        return self.bottom - self.top, self.right - self.left

    @property
    def origin(self) -> Array:
        """(top, left), to add to points in the window's own coordinates."""
        return np.array(self[:2])

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def get_slices_in(self, outer: "Window") -> tuple[slice, slice]:
        """Return the slices of this window in the pixel array of `outer`, which contains it."""
        return self.relative_to(outer).slices

    def relative_to(self, outer: "Window") -> "Window":
        return self.translate_box(-outer.top, -outer.left)

    def translate_box(self, dy: int, dx: int) -> "Window":
        return Window(self.top + dy, self.left + dx, self.bottom + dy, self.right + dx)

    def intersect_box(self, other: "Window") -> "Window | None":
        """Return the overlap with `other`, or None if it is empty."""
        overlap = Window(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))
        return overlap if min(overlap.shape) > 0 else None

    def expand_box(self, margin: int, shape: Shape, step: int = 1) -> "Window":
        """Expand by `margin`, round outwards to multiples of `step`, and clip to `shape`."""
        low = (self.origin - margin) // step * step
        high = -(-(np.array(self[2:]) + margin) // step) * step
        return Window(*np.clip([low, high], 0, shape).ravel().tolist())

    def rescale_box(self, source_shape: Shape, target_shape: Shape) -> "Window":
        """Map to the image resized from `source_shape` to `target_shape`, rounding the corners.

        Adjacent windows stay adjacent.
        """
        corners = np.reshape(self, (2, 2)) * np.array(target_shape) / source_shape
        return Window(*np.rint(corners).astype(int).ravel().tolist())

    def contains_points(self, points: Points) -> PointMask:
        """Test half-open bounds, so that exactly one window of a tiling contains each point."""
        y, x = points.T
        is_inside: PointMask = (y >= self.top - 0.5) & (y < self.bottom - 0.5)
        is_inside &= (x >= self.left - 0.5) & (x < self.right - 0.5)
        return is_inside

    def upsample_nearest(self, image: Image, shape: Shape) -> Image:
        """Return this window of `image` upsampled to `shape` by nearest neighbour."""
        rows, columns = (
            ((np.arange(span.start, span.stop) + 0.5) * (source / target)).astype(np.intp)
            for span, source, target in zip(self.slices, image.shape, shape, strict=True)
        )
        upsampled: Image = image[rows[0] : rows[-1] + 1].take(columns, axis=1)[rows - rows[0]]
        return upsampled


def make_window_grid(shape: Shape, side_px: int, max_count: int) -> list[list[Window]]:
    """Return rows of evenly spaced square windows of an image, at most `max_count` per axis."""
    tops, lefts = (
        np.linspace(0, max(size - side_px, 0), min(max_count, max(size // side_px, 1)))
        .astype(int)
        .tolist()
        for size in shape
    )
    return [
        [Window(y, x, y + side_px, x + side_px).expand_box(0, shape) for x in lefts] for y in tops
    ]


@dataclass(frozen=True)
class ResizedImage:
    """A float32 image of `source_shape`, resized lazily to `shape`. Call it to read a window.

    A pixel has the same value in every window that contains it.
    """

    read_window: Callable[[Window], Image]
    source_shape: Shape
    shape: Shape

    def __call__(self, window: Window) -> Image:
        source = window.rescale_box(self.shape, self.source_shape)
        source = source.expand_box(_CUBIC_TAPS, self.source_shape)
        if source.shape[0] * source.shape[1] > _MAX_READ_PX and window.shape[0] > 1:
            middle = (window.top + window.bottom) // 2
            return np.vstack(
                [self(window._replace(bottom=middle)), self(window._replace(top=middle))]
            )
        return self._resize_window(source, window)

    def _resize_window(self, source: Window, target: Window) -> Image:
        """Compute `resize_image(image, shape)[target.slices]` from the `source` window alone."""
        pixels = self.read_window(source)
        if pixels.min() == pixels.max():
            return np.full(target.shape, pixels[0, 0])
        if self.source_shape == self.shape:
            return np.ascontiguousarray(pixels[target.get_slices_in(source)])
        from scipy.sparse import csr_array

        axes = zip(source.slices, target.slices, self.source_shape, self.shape, strict=True)
        for source_span, target_span, source_size, target_size in axes:
            # Resizing impulse trains yields the weights of whichever kernel `resize_image` uses.
            taps = -(-source_size // target_size) + _CUBIC_TAPS
            impulses = np.eye(taps, dtype=np.float32)[np.arange(source_size) % taps]
            weights = resize_image(impulses, (target_size, taps))[target_span]
            centres = np.arange(target_span.start, target_span.stop) + 0.5
            first = (centres * source_size / target_size - taps / 2).astype(int)[:, None]
            indices = first + (np.arange(taps) - first) % taps - source_span.start
            row, tap = np.nonzero(weights)
            matrix_shape = (len(weights), len(pixels))
            matrix = csr_array((weights[row, tap], (row, indices[row, tap])), matrix_shape)
            pixels = np.ascontiguousarray((matrix @ pixels).T)
        return pixels
