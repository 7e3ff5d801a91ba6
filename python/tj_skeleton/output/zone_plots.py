"""`zones.png`: maps of border loss and cell area, and profiles of the measures across zones."""

from pathlib import Path

import cv2
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tj_skeleton.geometry.arrays import Array, blur_image, divide_or_nan, resize_image
from tj_skeleton.grading.grid import Grid
from tj_skeleton.measures.areas import BACKGROUND_CLASS, EXCLUDED_CLASS, UNGRADED_CLASS
from tj_skeleton.measures.tables import Table
from tj_skeleton.output.palette import SCALE_PERCENTILES, UNGRADED_GREY
from tj_skeleton.result import BaseResult

_MAX_MAP_SIDE_PX = 560
_SMOOTHING_SIGMA = 1.2  # in cell widths
_SIZE_IN, _DPI = (12, 9), 110
_MAX_LABEL_LENGTH, _MAX_LABEL_COUNT = 18, 20
_PROFILES = (
    ("Fraction of the border or area",
     ("border_loss", "stain_loss", "cell_free_fraction", "ungraded_fraction")),
    ("Mean cell area ({unit}²)", ("mean_cell_area_{suffix}2",)),
    ("Cell shape", ("cell_area_cv", "six_sided_fraction")),
)  # fmt: skip
_LINE_COLOURS = ("black", "#D55E00", "#0072B2", "#999999")


def write_zone_plots(path: Path, result: BaseResult, cells: Array) -> None:
    """Write the figure to `path`. `cells` is (N, 3): each cell's `y_px`, `x_px` and `area_px2`."""
    pixel_size = result.pixel_size_um
    zones = result.format_table("zones", result.measures.tables["zones"])
    unit, suffix = ("µm", "um") if pixel_size else ("px", "px")
    figure = Figure(figsize=_SIZE_IN, dpi=_DPI)
    loss, area = _compute_local_means(result, cells)
    area *= pixel_size[1] ** 2 if pixel_size else 1
    finite_areas = area[np.isfinite(area)]
    area_limits = np.percentile(finite_areas, SCALE_PERCENTILES) if len(finite_areas) else (0, 1)
    maps = (
        ("Border loss", loss, "YlOrRd", (0, 1)),
        (f"Cell area ({unit}²)", area, "viridis", area_limits),
    )
    for index, (title, values, colormap, limits) in enumerate(maps):
        axes = figure.add_axes((0.02 + 0.49 * index, 0.4, 0.41, 0.56), title=title)
        scale = ScalarMappable(Normalize(*limits), colormaps[colormap].with_extremes(bad="white"))
        _draw_map(axes, result, scale.to_rgba(values, bytes=True))
        figure.colorbar(scale, figure.add_axes((0.44 + 0.49 * index, 0.48, 0.012, 0.4)))
    legend_patch = Patch(color=np.divide(UNGRADED_GREY, 255).tolist(), label="ungraded")
    figure.legend(handles=[legend_patch], loc="center", bbox_to_anchor=(0.48, 0.42), frameon=False)
    for index, (title, columns) in enumerate(_PROFILES):
        axes = figure.add_axes(
            (0.06 + 0.325 * index, 0.11, 0.27, 0.24), title=title.format(unit=unit)
        )
        _draw_profile(axes, zones, [name.format(suffix=suffix) for name in columns], suffix, unit)
    figure.savefig(path, pil_kwargs={"compress_level": 1})


def _compute_local_means(result: BaseResult, cells: Array) -> tuple[Array, Array]:
    """Return the smoothed border loss and mean cell area on a coarse grid, NaN where undefined."""
    loss = result.measures.area_maps.loss
    scale = min(1, _MAX_MAP_SIDE_PX / max(loss.grid.shape))
    rows, columns = (max(1, round(side * scale)) for side in loss.grid.shape)
    grid = Grid(result.shape, (rows, columns), loss.grid.cell_width * scale)
    sigma = max(_SMOOTHING_SIGMA * grid.cell_width, 0.7)
    tissue, cell_free, expected, lost = (
        blur_image(resize_image(plane, grid.shape), sigma)
        for plane in (loss.tissue_px2, loss.cell_free_px2, loss.expected_px, loss.lost_px)
    )
    unstained = tissue * np.nan_to_num(divide_or_nan(lost, expected), nan=1)
    grid_indices, areas = grid.locate_points(cells[:, :2]), cells[:, 2]
    cell_area, cell_count = (
        blur_image(grid.compute_sums(grid_indices, weights), sigma)
        for weights in (areas, np.ones(len(areas)))
    )
    mean_area = np.where(
        cell_area > 0.3 * grid.square_px2, divide_or_nan(cell_area, cell_count), np.nan
    )
    return divide_or_nan(unstained + cell_free, tissue + cell_free), mean_area


def _draw_map(axes: Axes, result: BaseResult, colours: Array) -> None:
    class_map = cv2.resize(
        result.measures.area_maps.class_map,
        colours.shape[1::-1],
        interpolation=cv2.INTER_NEAREST_EXACT,
    )
    colours[class_map == UNGRADED_CLASS] = (*UNGRADED_GREY, 255)
    colours[np.isin(class_map, (EXCLUDED_CLASS, BACKGROUND_CLASS))] = 255
    (height, width), pixel_size = result.shape, result.pixel_size_um or (1, 1)
    axes.imshow(
        colours,
        extent=(-0.5, width - 0.5, height - 0.5, -0.5),
        aspect=pixel_size[0] / pixel_size[1],
        interpolation="nearest",
    )
    lines = [line[:, ::-1] for line in result.get_shapes("zone")]
    axes.add_collection(LineCollection(lines, colors="black", linewidths=0.5), autolim=False)
    axes.set_axis_off()


def _draw_profile(axes: Axes, zones: Table, columns: list[str], suffix: str, unit: str) -> None:
    radii = (zones[f"inner_radius_{suffix}"] + zones[f"outer_radius_{suffix}"]) / 2
    has_rings = bool(np.isfinite(radii).all())
    positions = radii if has_rings else np.arange(len(radii))
    for column, colour in zip(columns, _LINE_COLOURS, strict=False):
        axes.plot(
            positions,
            zones[column],
            "o-" if has_rings else "o",
            color=colour,
            ms=4,
            label=column,
            clip_on=False,
        )
    if has_rings:
        axes.set(xlabel=f"Distance from the centre ({unit})", xlim=(0, None))
    elif len(radii) <= _MAX_LABEL_COUNT:
        names = [" ".join(name.split())[:_MAX_LABEL_LENGTH] for name in zones["zone"]]
        axes.set_xticks(positions, names, rotation=30, ha="right", parse_math=False)
    max_value = np.nanmax([zones[column] for column in columns], initial=0.05)
    axes.set_ylim(0, max_value * (1.1 + 0.15 * len(columns)))
    axes.spines[["top", "right"]].set_visible(False)
    if len(columns) > 1:
        axes.legend(frameon=False, fontsize="small", ncols=2, loc="upper center")
