"""Drawing a saved result with Matplotlib. Axes are in µm, or in px if the image is uncalibrated."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
import tifffile
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import Collection, LineCollection, PolyCollection
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar  # type: ignore[import-untyped]

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Array, Mask, resize_image
from tj_skeleton.geometry.windows import Window
from tj_skeleton.io.banded_image import BandedImage
from tj_skeleton.measures.areas import UNGRADED_CLASS
from tj_skeleton.measures.columns import find_measure, get_column_names, require_column
from tj_skeleton.measures.regions import REGION_KINDS
from tj_skeleton.output.palette import (
    COLOURS,
    FILL_OPACITY,
    LEGEND_LABELS,
    SCALE_PERCENTILES,
    UNGRADED_GREY,
)
from tj_skeleton.output.preview import choose_scale_bar_length
from tj_skeleton.output.roi_format import decode_roi, is_generated_roi, read_overlay
from tj_skeleton.output.rois import AREA_KINDS
from tj_skeleton.output.tiff import REGION_CLASS_FILE, get_channel_filename, read_tiff

_RASTER_MAP_SIDE_PX = 2000  # the minimum resolution at which cells without ROIs are rasterised
_MAX_PATH_COUNT = 5000  # per ROI kind; more are slow to write and to edit
# By ROI kind, relative to a border's.
_LINE_WIDTHS = {
    "lesion": 1.5,
    "edge": 1,
    "ungraded": 1.5,
    "gap": 2,
    "break": 2,
    "nucleus": 0.7,
    "zone": 3,
}


@dataclass(frozen=True, eq=False)
class SavedResult:
    """Lazy access to the files in a result `directory`, whose `run.json` is `metadata`."""

    directory: Path
    metadata: Mapping[str, Any]

    @property
    def unit(self) -> str:
        return "µm" if self.metadata["summary"]["pixel_size_um"] else "px"

    @cached_property
    def pixel_size(self) -> Array:
        """The pixel's (width, height), in `unit`."""
        summary = self.metadata["summary"]
        return np.array([summary["pixel_size_um"] or 1, summary["pixel_height_um"] or 1])

    @cached_property
    def channel_names(self) -> dict[int, str]:
        """The name of each saved channel by number, the traced channel first."""
        names, traced = self.metadata.get("channel_names", {}), self.metadata["channel"]
        return {
            channel: " ".join(names.get(str(channel), "").split()) or f"Channel {channel}"
            for channel in (traced, *sorted(map(int, names)))
        }

    @cached_property
    def full_window(self) -> Window:
        return Window.from_shape(self.open_image("overlay.tif").shape)

    def get_channel_filename(self, channel: int) -> str:
        is_traced = channel == self.metadata["channel"]
        return "overlay.tif" if is_traced else get_channel_filename(channel)

    def open_image(self, filename: str) -> BandedImage:
        """Open the image `filename`, without reading its pixels."""

        def iter_bands() -> Iterator[Array]:
            with self._translate_read_errors(filename):
                yield from image.iter_bands()

        with self._translate_read_errors(filename):
            image = read_tiff(self.directory / filename)
        return BandedImage(image.shape, image.dtype, iter_bands)

    def read_image(self, window: Window, side_px: float, filename: str = "overlay.tif") -> Array:
        """Read `window` from `filename`, downsampled if it is much larger than `side_px`."""
        image = self.open_image(filename).crop_window(window)
        return image.read_downsampled(side_px, average=filename != "cells.tif")

    def read_label_rows(self, rows: slice) -> Array:
        """Read `rows` of `cells.tif`, decoding only the strips that contain them."""
        with self._translate_read_errors("cells.tif"):
            return np.asarray(tifffile.imread(self.directory / "cells.tif", selection=rows))

    def has_roi_kind(self, kind: str) -> bool:
        """Return whether `overlay.tif` stores ROIs of `kind`. That of a large image omits some."""
        return kind in self.metadata.get("roi_kinds", {}).get("overlay.tif", [kind])

    @cached_property
    def roi_points(self) -> dict[str, Array]:
        """The (N, 2) (x, y) points of each ROI by name, in `unit`."""
        with self._translate_read_errors("overlay.tif"):
            rois = map(
                decode_roi, filter(is_generated_roi, read_overlay(self.directory / "overlay.tif"))
            )
            return {
                name: (xy - 0.5 * name.startswith(AREA_KINDS)) * self.pixel_size
                for name, xy in rois
            }

    def read_column(self, table: str, column: str) -> tuple[Array, Array]:
        """Return the `id` column and `column` of a table."""
        with self._translate_read_errors(f"{table}.csv"):
            rows = pd.read_csv(
                self.directory / f"{table}.csv", usecols=lambda name: name in ("id", column)
            )
        require_column(rows.columns, column)
        with self._translate_read_errors(f"{table}.csv"):
            return rows["id"].to_numpy(int), rows[column].to_numpy(float)

    def iterate_table_chunks(self, table: str, row_count: int) -> Iterator[pd.DataFrame]:
        """Yield up to `row_count` rows at a time: `zone` as text, and the numeric columns as floats."""
        path = self.directory / f"{table}.csv"
        with self._translate_read_errors(path.name):
            columns = get_column_names(table, pd.read_csv(path, nrows=0).columns)
            dtypes = {name: float for name in columns if name not in ("roi", "zone")}
            with pd.read_csv(
                path,
                usecols=lambda name: name in dtypes or name == "zone",
                dtype=dtypes,
                converters={"zone": str},
                chunksize=row_count,
            ) as chunks:
                yield from (rows.dropna(subset=["id", "x_px", "y_px"]) for rows in chunks)

    def get_roi_points(self, kind: str, ids: Array) -> list[Array]:
        shapes = self.roi_points
        with self._translate_read_errors(f"{kind}s.csv or overlay.tif"):
            return [shapes[f"{kind}-{roi_id}"] for roi_id in ids.tolist()]

    def read_ungraded_mask(self, window: Window) -> Mask | None:
        """Return the ungraded mask in `window`, at any scale, or None for a format 1 result."""
        if not (self.directory / REGION_CLASS_FILE).exists():
            return None
        image = self.open_image(REGION_CLASS_FILE)  # that of a format 2 result may be smaller
        image = image.crop_window(window.rescale_box(self.full_window.shape, image.shape))
        if not min(image.shape):
            return None
        mask: Array = image.read_downsampled(_RASTER_MAP_SIDE_PX, average=False) == UNGRADED_CLASS
        return mask

    @contextmanager
    def _translate_read_errors(self, filename: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the readers raise many exception types for a damaged file
            raise InputError(
                f"{filename} in {self.directory} has been changed or damaged. "
                "Delete run.json there, and analyse the image again."
            ) from error


def draw_greyscale(
    axes: Axes, saved: SavedResult, grey: Array, window: Window, max_side_px: float
) -> None:
    """Draw `grey`, the uint8 pixels of `window`, downsampled to at most `max_side_px`."""
    (left, right), (top, bottom) = (
        (np.array([span.start, span.stop]) - 0.5) * size
        for span, size in zip(window.slices[::-1], saved.pixel_size, strict=True)
    )
    scale = min(1, max_side_px / max(grey.shape))
    resized = resize_image(
        grey, (max(1, round(len(grey) * scale)), max(1, round(grey.shape[1] * scale)))
    )
    extent = left, right, bottom, top
    # With RGBA, Matplotlib is six times as fast as with RGB.
    axes.imshow(cv2.cvtColor(resized, cv2.COLOR_GRAY2RGBA), extent=extent, interpolation="none")
    axes.set(xlim=(left, right), ylim=(bottom, top))


def find_visible_shapes(axes: Axes, shapes: list[Array]) -> Array:
    """Return a flag for each shape whose bounding box intersects the axes' limits."""
    low, high = np.sort([axes.get_xlim(), axes.get_ylim()]).T
    if not shapes:
        return np.zeros(0, bool)
    points, start_indices = np.concatenate(shapes), np.cumsum([0, *map(len, shapes[:-1])])
    is_visible: Array = (
        (np.maximum.reduceat(points, start_indices) >= low)
        & (np.minimum.reduceat(points, start_indices) <= high)
    ).all(axis=1)
    return is_visible


def create_colour_scale(
    results: Sequence[SavedResult], measure: str, limits: tuple[float, float] | None
) -> ScalarMappable:
    """Return one colour scale for `measure` in all `results`.

    `limits` defaults to the 1st and 99th percentiles of their pooled values.
    """
    table, column = find_measure(measure)
    values = np.concatenate([saved.read_column(table, column)[1] for saved in results])
    names = ", ".join(saved.directory.name for saved in results)
    if not len(values):
        raise InputError(f"{names} has no {table}. Choose an image with tissue.")
    if np.isnan(values).all():
        remedy = (
            "Without a pixel size, choose a column in px" if "_um" in column else "Choose another"
        )
        raise InputError(f"{measure} is empty for {names}. {remedy}.")
    if "_px" in column and not np.allclose([r.pixel_size for r in results], results[0].pixel_size):
        raise InputError(f"The pixel sizes differ. Colour by {column.replace('_px', '_um')}.")
    if limits and not (np.isfinite(limits).all() and limits[0] < limits[1]):
        raise InputError(
            f"--limits are {limits[0]:g} and {limits[1]:g}. Give finite values, the lower one first."
        )
    is_direction = column == "orientation_deg"  # cyclic, with a period of 180
    return ScalarMappable(
        Normalize(
            *(limits or ((0, 180) if is_direction else np.nanpercentile(values, SCALE_PERCENTILES)))
        ),
        colormaps["twilight" if is_direction else "viridis"].with_extremes(bad="grey"),
    )


def draw_measure(
    axes: Axes,
    saved: SavedResult,
    window: Window,
    measure: str,
    scale: ScalarMappable,
    cell_width_pt: float,
) -> None:
    """Colour the cells or edges in `window` by `measure`.

    `cell_width_pt` is the typical cell width in the figure, which sets the line width.
    """
    table, column = find_measure(measure)
    if table == "edges" and not saved.has_roi_kind("edge"):
        raise InputError(
            f"{saved.directory.name} has too many edges to draw. Choose a column of cells.csv."
        )
    ids, values = saved.read_column(table, column)
    if saved.has_roi_kind(table[:-1]):
        shapes = saved.get_roi_points(table[:-1], ids)
        visible_indices = np.flatnonzero(find_visible_shapes(axes, shapes))
        shapes, line_width = (
            [shapes[index] for index in visible_indices],
            float(np.clip(cell_width_pt / 8, 0.15, 2.5)),
        )
        layer = (
            PolyCollection(shapes, edgecolors="black", linewidths=line_width / 4)
            if table == "cells"
            else LineCollection(shapes, linewidths=line_width)
        )
        layer.set(array=values[visible_indices], cmap=scale.cmap, norm=scale.norm, gid=table)
        axes.add_collection(layer, autolim=False)
    else:
        colours = np.zeros((saved.metadata["summary"]["cell_count"] + 1, 4), np.uint8)
        colours[ids.clip(0, len(colours) - 1)] = scale.to_rgba(values, bytes=True)
        labels = saved.read_image(window, _RASTER_MAP_SIDE_PX, "cells.tif").astype(np.intp)
        _draw_raster_layer(axes, colours.take(labels, axis=0, mode="clip"), table)
    if (ungraded := saved.read_ungraded_mask(window)) is not None and ungraded.any():
        _draw_raster_layer(
            axes, ungraded[..., None] * np.array((*UNGRADED_GREY, 255), np.uint8), "ungraded"
        )


def draw_network(axes: Axes, saved: SavedResult, cell_width_pt: float) -> dict[str, Artist]:
    """Draw each ROI kind as one named group, and return a legend handle for each visible kind."""
    legend_handles: dict[str, Artist] = {}
    line_width = float(np.clip(cell_width_pt / 25, 0.12, 0.8))
    for kind in (*REGION_KINDS, *_LINE_WIDTHS):
        shapes = [xy for name, xy in saved.roi_points.items() if name.startswith(f"{kind}-")]
        if not (shapes := list(itertools.compress(shapes, find_visible_shapes(axes, shapes)))):
            continue
        colour, label = "#" + bytes(COLOURS[kind]).hex(), LEGEND_LABELS.get(kind, kind)
        layer: Collection
        if kind in REGION_KINDS:
            layer = PolyCollection(shapes, facecolors=colour, linewidths=0, alpha=FILL_OPACITY)
            legend_handles[kind] = Patch(facecolor=colour, alpha=2 * FILL_OPACITY, label=label)
        else:
            if kind in AREA_KINDS:
                shapes = [np.vstack([xy, xy[:1]]) for xy in shapes]
            width = _LINE_WIDTHS[kind] * line_width
            layer = LineCollection(_concatenate_paths(shapes), colors=colour, linewidths=width)
            legend_handles[kind] = Line2D([], [], color=colour, label=label)
        layer.set_gid(kind)
        axes.add_collection(layer, autolim=False)
    return legend_handles


def _concatenate_paths(shapes: list[Array]) -> list[Array]:
    """Join consecutive shapes with NaN separators, so that at most `_MAX_PATH_COUNT` remain."""
    if (group_size := 1 + len(shapes) // _MAX_PATH_COUNT) == 1:
        return shapes
    separator = np.full((1, 2), np.nan)
    return [
        np.concatenate(
            [part for shape in shapes[start : start + group_size] for part in (separator, shape)][
                1:
            ]
        )
        for start in range(0, len(shapes), group_size)
    ]


def _draw_raster_layer(axes: Axes, colours: Array, name: str) -> None:
    extent = (*axes.get_xlim(), *axes.get_ylim())
    axes.imshow(colours, extent=extent, interpolation="none", gid=name, zorder=3)


def draw_scale_bar(axes: Axes, saved: SavedResult) -> None:
    """Draw a scale bar in the lower right corner."""
    width, height = np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1)
    length = choose_scale_bar_length(min(0.45 * width, 0.25 * max(width, height)))
    bar = AnchoredSizeBar(
        axes.transData,
        length,
        f"{length:g} {saved.unit}",
        "lower right",
        pad=0.4,
        sep=2,
        color="white",
        size_vertical=0.012 * min(width, height),
        label_top=True,
    )
    bar.patch.set(facecolor="black", edgecolor="none", alpha=0.6)
    bar.set_gid("scale-bar")
    axes.add_artist(bar)
