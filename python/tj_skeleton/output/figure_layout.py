"""The layout of a manuscript figure. Boxes are (left, top, width, height) in mm."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

MM_PER_INCH = 25.4
_MAX_HEIGHT_MM, _GAP_MM, _LEGEND_MM, _PLOT_GAP_MM = 230, 1.5, 9, 5
_LEGEND_COLUMN_MM = 20
_LINE_HEIGHT_MM, _CHARACTER_WIDTH_MM = 3, 1.35  # of 7 pt text
_MAX_TITLE_LINES = 4
_MIN_PANEL_MM = 22  # the plot goes below the images if they would be narrower beside it
_MAX_PLOT_STRETCH = 1.8  # of its height, to align it with the images
_MAX_COLOUR_BAR_MM = 45

Box = tuple[float, float, float, float]


class Plot(Protocol):
    """A plot beside the images."""

    @property
    def size_mm(self) -> tuple[float, float]:
        """Its preferred width and height, with its labels."""

    def draw_plot(self, axes: Axes) -> None: ...


@dataclass(frozen=True)
class FigureLayout:
    figure: Figure
    panels: list[list[Axes]]  # by result, and then by channel; the overlay is last
    panel_width_mm: float
    legend_box: Box

    def add_legend(self, handles: Sequence[Artist]) -> None:
        self.figure.legend(
            handles=handles,
            loc="upper right",
            bbox_to_anchor=_convert_box(self.figure, self.legend_box),
            ncols=int(np.clip(self.legend_box[2] // _LEGEND_COLUMN_MM, 3, 6)),
            borderpad=0.25,
            labelspacing=0.1,  # three rows fit in `_LEGEND_MM`
            frameon=False,
            borderaxespad=0,
            handlelength=1.2,
            handletextpad=0.5,
            columnspacing=1.2,
        )

    def add_colour_bar(self, scale: ScalarMappable) -> None:
        left, top, width, _ = self.legend_box
        bar_width = min(_MAX_COLOUR_BAR_MM, 0.8 * width)
        box = left + 0.95 * width - bar_width, top + _GAP_MM, bar_width, 2
        axes = self.figure.add_axes(_convert_box(self.figure, box).bounds)
        self.figure.colorbar(scale, axes, orientation="horizontal", extend="both")


def create_layout(
    panel_titles: Sequence[str],
    result_titles: Sequence[str],
    aspect: float,
    width_mm: float,
    plot: Plot | None,
) -> FigureLayout:
    """Create a figure with titled, empty panels of one size, and draw `plot` in it.

    Several results get a column each, with `panel_titles` as the titles of the rows. The panels of
    one result fill the grid that is closest to 2.2:1.

    Parameters
    ----------
    aspect : float
        A panel's height over its width.
    width_mm : float
        The figure's maximum width.
    """
    panel_count, has_columns = len(panel_titles), len(result_titles) > 1
    plot_width, plot_height = plot.size_mm if plot else (0, 0)
    plot_width = min(plot_width, width_mm)
    beside_mm = width_mm - plot_width - _PLOT_GAP_MM
    is_beside = bool(plot) and beside_mm > max(2, len(result_titles)) * (_MIN_PANEL_MM + _GAP_MM)
    if has_columns:
        column_count, row_count = len(result_titles), panel_count
    else:
        column_count = min(
            (n for n in range(1, panel_count + 1) if -panel_count % n <= 1),
            key=lambda n: abs(math.log(2.2 * aspect * math.ceil(panel_count / n) / n)),
        )
        row_count = math.ceil(panel_count / column_count)
    below_mm = 0 if is_beside else plot_height
    letter_mm = 4 if plot else 0

    # The titles' line counts depend on the panel size, which depends on the space that they leave.
    left, title_mm = 0.0, 0.0
    for _ in range(3):
        free_width = (beside_mm if is_beside else width_mm) - left - _GAP_MM * (column_count - 1)
        free_height = _MAX_HEIGHT_MM - _LEGEND_MM - letter_mm - below_mm
        panel_mm = min(free_width / column_count, (free_height / row_count - title_mm) / aspect)
        headings, title_mm = _wrap_titles(result_titles if has_columns else panel_titles, panel_mm)
        row_titles, left = _wrap_titles(panel_titles, panel_mm * aspect) if has_columns else ([], 0)
    top = title_mm + letter_mm
    step_x, step_y = panel_mm + _GAP_MM, panel_mm * aspect + (_GAP_MM if has_columns else title_mm)
    right = left + step_x * (column_count - 1) + panel_mm
    bottom = top + step_y * (row_count - 1) + panel_mm * aspect
    if is_beside:
        plot_height = float(
            np.clip(bottom + _LEGEND_MM, plot_height, _MAX_PLOT_STRETCH * plot_height)
        )
    plot_left, plot_top = (right + _PLOT_GAP_MM, 0.0) if is_beside else (0.0, bottom + _LEGEND_MM)
    size = max(right, plot_left + plot_width), max(bottom + _LEGEND_MM, plot_top + plot_height)
    figure = Figure(figsize=(size[0] / MM_PER_INCH, size[1] / MM_PER_INCH))

    panels: list[list[Axes]] = [[] for _ in result_titles]
    for index in range(panel_count * len(result_titles)):
        row, column = divmod(index, column_count)
        box = left + column * step_x, top + row * step_y, panel_mm, panel_mm * aspect
        axes = figure.add_axes(
            _convert_box(figure, box).bounds, frame_on=False, xticks=[], yticks=[]
        )
        if index < len(headings):
            axes.set_title(headings[index], fontsize="medium", pad=3)
        if has_columns and column == 0:
            axes.set_ylabel(row_titles[row], labelpad=2)
        panels[column if has_columns else 0].append(axes)
    if plot:
        for letter, x, y in (("A", 0, 0), ("B", plot_left, plot_top)):
            corner = _convert_box(figure, (x, y + 0.5, 0, 0))
            figure.text(corner.x0, corner.y0, letter, size=9, weight="bold", va="top")
        box = plot_left, plot_top + letter_mm, plot_width - 0.5, plot_height - letter_mm - 0.5
        _draw_fitted_plot(figure, plot, _convert_box(figure, box))
    return FigureLayout(figure, panels, panel_mm, (0, bottom, right, _LEGEND_MM))


def _wrap_titles(titles: Sequence[str], width_mm: float) -> tuple[list[str], float]:
    """Return `titles` in lines that fit `width_mm`, and the height in mm of the tallest."""
    character_count = max(8, int(width_mm / _CHARACTER_WIDTH_MM))
    wrapped = [textwrap.wrap(t, character_count, max_lines=_MAX_TITLE_LINES) for t in titles]
    return list(map("\n".join, wrapped)), _GAP_MM + _LINE_HEIGHT_MM * max(map(len, wrapped))


def _convert_box(figure: Figure, box: Box) -> Bbox:
    """Return `box` in fractions of the figure, measured from its lower left corner."""
    left, top, width, height = np.divide(box, np.tile(figure.get_size_inches() * MM_PER_INCH, 2))
    return Bbox.from_bounds(left, 1 - top - height, width, height)


def _draw_fitted_plot(figure: Figure, plot: Plot, box: Bbox) -> None:
    """Draw `plot`, and shrink its axes until its labels lie in `box`."""
    axes = figure.add_axes(box.bounds)
    plot.draw_plot(axes)
    for _ in range(3):
        extent = axes.get_tightbbox()
        assert extent
        overflow = extent.transformed(figure.transFigure.inverted()).get_points() - box.get_points()
        axes.set_position(Bbox(axes.get_position().get_points() - overflow))
