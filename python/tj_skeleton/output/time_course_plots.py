"""Plots of a border's kymograph, and of the time course aligned on the onsets of breaks."""

from pathlib import Path
from typing import TYPE_CHECKING

import matplotlib
import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tj_skeleton.output.figure import DPI, STYLE
from tj_skeleton.output.palette import COLOURS
from tj_skeleton.tracking.time_courses import Kymograph

if TYPE_CHECKING:
    import pandas as pd

_BREAK_COLOUR = "#{:02x}{:02x}{:02x}".format(*COLOURS["break"])
_PANEL_WIDTH_IN = 2.6


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def save_kymograph_plot(
    path: Path, kymograph: Kymograph, open_frames: list[int], title: str
) -> None:
    """Draw each channel with time downwards, and mark the `open_frames` of break events."""
    figure = Figure((_PANEL_WIDTH_IN * len(kymograph.images) + 0.4, 3), layout="constrained")
    figure.suptitle(title, parse_math=False)
    is_timed = len(kymograph.frames) > 1 and (np.diff(kymograph.times_s) > 0).all()
    times = kymograph.times_s if is_timed else kymograph.frames
    # Each row extends halfway to its neighbours.
    padded = (
        np.pad(times, 1, "reflect", reflect_type="odd")
        if is_timed
        else np.arange(times[0] - 1, times[-1] + 2)
    )
    bounds = (padded[1:] + padded[:-1]) / 2
    panels = figure.subplots(1, len(kymograph.images), sharey=True, squeeze=False)[0]
    for axes, (channel, image) in zip(panels, kymograph.images.items(), strict=True):
        positions = (np.arange(image.shape[1] + 1) - image.shape[1] / 2) * (
            kymograph.pixel_size_um or 1
        )
        colormap = colormaps["gray"].with_extremes(bad="#cfdde8")
        mesh = axes.pcolormesh(positions, bounds, image, cmap=colormap, rasterized=True)
        figure.colorbar(mesh, label="Grey value")
        unit = "µm" if kymograph.pixel_size_um else "px"
        axes.set(title=f"Channel {channel}", xlabel=f"Distance along the border ({unit})")
        is_open = np.isin(kymograph.frames, open_frames)
        limits = bounds[:-1][is_open], bounds[1:][is_open]
        axes.vlines(positions[0] + 0 * limits[0], *limits, _BREAK_COLOUR, lw=4, label="break open")
    panels[0].set(ylabel="Time (s)" if is_timed else "Frame", ylim=(bounds[-1], bounds[0]))
    panels[0].yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    if open_frames:
        figure.legend(
            *panels[0].get_legend_handles_labels(), loc="outside lower left", frameon=False
        )
    figure.savefig(path, dpi=DPI)


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def save_onset_plot(path: Path, means: "pd.DataFrame", title: str) -> None:
    """Draw the table of `average_on_onsets`: each measure's mean and standard error."""
    unit, suffix = ("µm", "um") if means["length_um"].notna().any() else ("px", "px")
    labels = {f"length_{suffix}": f"Break length ({unit})"} | {
        name: f"Channel {name.split('_')[0][2:]}, relative to baseline"
        for name in means.filter(regex="_relative_intensity$").columns
    }
    labels["event_count"] = "Events"
    is_timed = means["time_from_onset_s"].notna().all()
    times = means["time_from_onset_s" if is_timed else "frames_from_onset"]
    ratios = [3] * (len(labels) - 1) + [1]
    figure = Figure((1.4 * _PANEL_WIDTH_IN, 0.5 * sum(ratios) + 0.6), layout="constrained")
    figure.suptitle(f"{title}\nMean ± standard error across events", parse_math=False)
    panels = figure.subplots(len(labels), sharex=True, height_ratios=ratios)
    for axes, (name, label) in zip(panels, labels.items(), strict=True):
        mean, error = means[name], means.get(f"{name}_sem", 0)
        axes.axvline(0, color=_BREAK_COLOUR, lw=0.8)
        axes.fill_between(times, mean - error, mean + error, color="0.8", lw=0)
        axes.plot(times, mean, "k.-", lw=1, ms=3)
        axes.set_ylabel(label)
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set(
        xlabel="Time from onset (s)" if is_timed else "Frames from onset", ylim=(0, None)
    )
    for axis in (panels[-1].xaxis, panels[-1].yaxis):
        axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    figure.align_ylabels()
    figure.savefig(path, dpi=DPI)
