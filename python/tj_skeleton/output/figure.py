"""Figures of saved results: manuscript figures, and colour maps of a measure."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.arrays import Array, to_finite_float32
from tj_skeleton.geometry.windows import Window
from tj_skeleton.measures.columns import find_measure
from tj_skeleton.output.figure_layout import MM_PER_INCH, FigureLayout, Plot, create_layout
from tj_skeleton.output.palette import COLOURS, GREY_PERCENTILES
from tj_skeleton.output.panels import (
    SavedResult,
    create_colour_scale,
    draw_greyscale,
    draw_measure,
    draw_network,
    draw_scale_bar,
)
from tj_skeleton.output.preview import convert_to_greyscale

STYLE = {
    "font.size": 7,
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "svg.fonttype": "none",  # keeps text editable
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a channel name may contain a dollar sign
    "svg.hashsalt": "tj-skeleton",
    "axes.formatter.useoffset": False,
    "axes.linewidth": 0.6,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
}
DPI = 600
_MAX_RESULT_COUNT = 8  # more would be under 20 mm wide on a page
_COLOUR_MAP_SIZE_IN = (9, 7.5)
_BACKGROUND_GAIN = 0.7  # dims the image under the lines

Crop = tuple[int, int, int, int]  # x, y, width and height in px


@dataclass(frozen=True, kw_only=True)
class FigureOptions:
    """The options of `tj-skeleton figure`."""

    titles: Sequence[str] = ()  # one per result
    channel_titles: Sequence[str] = ()  # one per channel, the traced channel first
    colour_by: str | None = None
    limits: tuple[float, float] | None = None
    crops: Sequence[Crop] = ()  # one for all results, or one per result
    white_levels: Sequence[float] = ()  # one per channel
    width_mm: float = 180
    plot: Plot | None = None


def save_figure(results: Sequence[SavedResult], options: FigureOptions, path: Path) -> list[str]:
    """Save the figure in the format of `path`'s suffix, and return sentences for its legend."""
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure, sentences = draw_figure(results, options)
        figure.savefig(path, dpi=DPI)
    return sentences


def draw_figure(results: Sequence[SavedResult], options: FigureOptions) -> tuple[Figure, list[str]]:
    """Draw each result's channels and its network or colour map, at one magnification.

    All panels show a field of the same size: the smallest of the results' crops. Also returns
    sentences that state the display ranges and any further cropping.
    """
    channel_names = _find_common_channels(results)
    _validate_options(results, list(channel_names), options)
    channel_names.update(zip(list(channel_names), options.channel_titles, strict=False))
    crops: Iterator[Crop | None] = itertools.cycle(options.crops or [None])
    centres, sizes = np.array(list(map(_locate_crop, results, crops))).swapaxes(0, 1)
    size = sizes.min(axis=0)
    windows = [_cover_field(saved, xy, size) for saved, xy in zip(results, centres, strict=True)]
    layout = create_layout(
        _choose_titles(results, channel_names, options),
        options.titles or [saved.directory.name for saved in results],
        size[1] / size[0],
        options.width_mm,
        options.plot,
    )
    side_px = layout.panel_width_mm * size.max() / size[0] / MM_PER_INCH * DPI

    sentences = []
    for index, (channel, name) in enumerate(channel_names.items()):
        images = [
            to_finite_float32(
                saved.read_image(window, side_px, saved.get_channel_filename(channel))
            )
            for saved, window in zip(results, windows, strict=True)
        ]
        low, high = (
            (0, options.white_levels[index])
            if options.white_levels
            else _compute_display_range(images)
        )
        sentences.append(f"{name} is shown linearly from {low:.5g} to {high:.5g}.")
        for saved, window, image, panels in zip(
            results, windows, images, layout.panels, strict=True
        ):
            grey = ((image - low) * (255 / max(high - low, 1e-20))).clip(0, 255).round()
            draw_greyscale(panels[index], saved, grey.astype(np.uint8), window, side_px)
            if index == 0:
                dimmed = (grey * _BACKGROUND_GAIN).astype(np.uint8)
                draw_greyscale(panels[-1], saved, dimmed, window, side_px)
    _draw_overlays(
        layout, results, windows, options, layout.panel_width_mm / size[0] / MM_PER_INCH * 72
    )

    for saved, (x, y), crop_size, panels in zip(
        results, centres, sizes, layout.panels, strict=True
    ):
        for axes in panels:  # the windows are whole pixels, and so differ slightly in size
            axes.set(
                xlim=(x - size[0] / 2, x + size[0] / 2), ylim=(y + size[1] / 2, y - size[1] / 2)
            )
        if (crop_size - size > saved.pixel_size).any():
            sentences.append(
                f"{saved.directory.name} is cropped to its central "
                f"{size[0]:.0f} x {size[1]:.0f} {saved.unit}, like the smallest field."
            )
    if options.colour_by:
        sentences.append("In the colour map, grey marks ungraded regions and undefined values.")
    draw_scale_bar(layout.panels[0][0], results[0])
    return layout.figure, sentences


def _find_common_channels(results: Sequence[SavedResult]) -> dict[int, str]:
    """Return the name of each channel that all `results` have, the traced channel first."""
    if len({saved.metadata["channel"] for saved in results}) > 1:
        raise InputError(
            "These results were traced in different channels, which cannot share a display range. "
            "Draw a figure for each channel."
        )
    return {
        channel: name
        if all(saved.channel_names[channel] == name for saved in results)
        else f"Channel {channel}"
        for channel, name in results[0].channel_names.items()
        if all(channel in saved.channel_names for saved in results)
    }


def _validate_options(
    results: Sequence[SavedResult], channels: Sequence[int], options: FigureOptions
) -> None:
    if len(results) > _MAX_RESULT_COUNT:
        raise InputError(f"{len(results)} results are too many. Give up to {_MAX_RESULT_COUNT}.")
    uncalibrated = [saved.directory.name for saved in results if saved.unit == "px"]
    if 0 < len(uncalibrated) < len(results):
        raise InputError(
            f"{uncalibrated[0]} has no pixel size, so it cannot share a scale bar with the others. "
            "Analyse it again with --pixel-size."
        )
    channel_text = f"channels {', '.join(map(str, channels))}"
    result_text = ", ".join(saved.directory.name for saved in results)
    for flag, count, valid_counts, subject in (
        ("--white", len(options.white_levels), [len(channels)], channel_text),
        ("--channel-title", len(options.channel_titles), [len(channels)], channel_text),
        ("--title", len(options.titles), [len(results)], result_text),
        ("--crop", len(options.crops), [1, len(results)], result_text),
    ):
        if count not in (0, *valid_counts):
            raise InputError(f"The figure shows {subject}. Give {flag} once for each.")
    for level in options.white_levels:
        if not 0 < level < math.inf:
            raise InputError(f"--white is {level:g}. Give a grey value above 0.")
    if options.limits and not options.colour_by:
        raise InputError("--limits sets the range of a colour scale. Add --colour-by.")


def _choose_titles(
    results: Sequence[SavedResult], channel_names: dict[int, str], options: FigureOptions
) -> list[str]:
    """Return the title of each of a result's panels."""
    titles = list(channel_names.values())
    if len(results) == 1 and options.titles:
        titles[0] = ": ".join([*options.titles, *options.channel_titles[:1]])
    if not options.colour_by:
        has_edges = all(saved.has_roi_kind("edge") for saved in results)
        return [*titles, "Network" if has_edges else "Findings"]
    match = re.fullmatch(
        r"(?:ch(\d+)_)?(.+?)(?:_((?:um|px)2?|deg))?", find_measure(options.colour_by)[1]
    )
    assert match
    channel, stem, unit = match.groups("")
    title = stem.replace("_", " ").capitalize()
    if channel:
        title += ", " + channel_names.get(int(channel), f"channel {channel}")
    unit = unit.replace("um", "µm").replace("2", "²").replace("deg", "degrees")
    return [*titles, f"{title} ({unit})" if unit else title]


def _locate_crop(saved: SavedResult, crop: Crop | None) -> tuple[Array, Array]:
    """Return the (x, y) centre and size of `crop`, or of the whole image, in `saved.unit`."""
    shape = saved.full_window.shape
    x, y, width, height = crop or (0, 0, shape[1], shape[0])
    if min(x, y) < 0 or min(width, height) < 2 or x + width > shape[1] or y + height > shape[0]:
        raise InputError(
            f"--crop {x} {y} {width} {height} is not a region of {saved.directory.name}, which is "
            f"{shape[1]} x {shape[0]} px. Give its left, top, width and height, at least 2 x 2 px."
        )
    centre_px = np.array([x + (width - 1) / 2, y + (height - 1) / 2])
    return centre_px * saved.pixel_size, np.array([width, height]) * saved.pixel_size


def _cover_field(saved: SavedResult, centre: Array, size: Array) -> Window:
    """Return the smallest window that contains the field of (x, y) `centre` and `size`."""
    corners_px = (np.array([centre - size / 2, centre + size / 2]) / saved.pixel_size + 0.5).round(
        6
    )
    (left, top), (right, bottom) = np.floor(corners_px[0]), np.ceil(corners_px[1])
    return Window(int(top), int(left), int(bottom), int(right))


def _compute_display_range(images: Sequence[Array]) -> tuple[float, float]:
    """Return the black and white levels that span the percentile range of every image."""
    steps = [max(1, max(image.shape) // 1000) for image in images]
    ranges = [
        np.percentile(image[::step, ::step], GREY_PERCENTILES)
        for image, step in zip(images, steps, strict=True)
    ]
    return float(np.min(ranges)), float(np.max(ranges))


def _draw_overlays(
    layout: FigureLayout,
    results: Sequence[SavedResult],
    windows: Sequence[Window],
    options: FigureOptions,
    points_per_unit: float,
) -> None:
    """Draw the network or the colour map on each result's last panel, and one legend for all."""
    cell_widths = [(r.metadata["cell_diameter_px"] or 30) * r.pixel_size[0] for r in results]
    cell_width_pt = float(np.median(cell_widths)) * points_per_unit
    overlays = zip((panels[-1] for panels in layout.panels), results, windows, strict=True)
    if options.colour_by:
        scale = create_colour_scale(results, options.colour_by, options.limits)
        for axes, saved, window in overlays:
            draw_measure(axes, saved, window, options.colour_by, scale, cell_width_pt)
        layout.add_colour_bar(scale)
        return
    handles: dict[str, Artist] = {}
    for axes, saved, _ in overlays:
        handles |= draw_network(axes, saved, cell_width_pt)
    by_label = {handles[kind].get_label(): handles[kind] for kind in COLOURS if kind in handles}
    layout.add_legend(list(by_label.values()))


def draw_colour_map(
    saved: SavedResult, measure: str, limits: tuple[float, float] | None = None
) -> Figure:
    """Draw cells or edges coloured by `measure`, such as `cells.area_um2` or `edges.coverage`.

    A column name without a table is looked up in `cells` first.
    """
    table, column = find_measure(measure)
    scale = create_colour_scale([saved], measure, limits)
    objects_per_side = max(saved.metadata["summary"][f"{table[:-1]}_count"], 1) ** 0.5
    dpi = float(np.clip(2.5 * objects_per_side, 130, 600))
    figure = Figure(figsize=_COLOUR_MAP_SIZE_IN, dpi=dpi, layout="compressed")
    axes = figure.subplots()
    window, side_px = saved.full_window, min(_COLOUR_MAP_SIZE_IN) * dpi
    draw_greyscale(
        axes, saved, convert_to_greyscale(saved.read_image(window, side_px)), window, side_px
    )
    axes.set(xlabel=f"x ({saved.unit})", ylabel=f"y ({saved.unit})")
    draw_measure(axes, saved, window, measure, scale, 480 / objects_per_side)
    draw_scale_bar(axes, saved)
    figure.colorbar(scale, ax=axes, label=f"{table}: {column}", extend="both")
    # A layout during `savefig` would resample every image a second time.
    ConstrainedLayoutEngine(compress=True).execute(figure)
    figure.set_layout_engine(None)
    return figure
