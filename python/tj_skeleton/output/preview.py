"""`preview.png`: the network on the image, with a scale bar, a legend and the headline measures."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tj_skeleton.geometry.arrays import (
    Array,
    Points,
    rescale_points,
    resize_image,
    to_finite_float32,
)
from tj_skeleton.geometry.paths import Paths
from tj_skeleton.geometry.windows import Window
from tj_skeleton.measures.columns import HEADLINE_MEASURES
from tj_skeleton.measures.regions import REGION_KINDS
from tj_skeleton.output.palette import COLOURS, FILL_OPACITY, LEGEND_LABELS
from tj_skeleton.output.rois import AREA_KINDS
from tj_skeleton.result import BaseResult

_TARGET_CELL_WIDTH_PX = 45  # wide enough to show each border beside its line
_LONG_SIDE_LIMITS_PX = (1024, 4096)
_SUBPIXEL_BITS = 4
_DASH_LENGTH_PX = 4


def convert_to_greyscale(image: Array) -> Array:
    """Map an (H, W) image's 0.5th to 99.5th percentiles to uint8, with a gamma of 0.75."""
    step = max(1, max(image.shape) // 500)
    values = image if image.dtype in (np.uint8, np.uint16) else to_finite_float32(image)
    low, high = np.percentile(values[::step, ::step], (0.5, 99.5))
    gain = 255 / max(high - low, 1e-20)
    linear = cv2.addWeighted(values, gain, values, 0, -low * gain, dtype=cv2.CV_8U)
    grey: Array = cv2.LUT(linear, (255 * np.linspace(0, 1, 256) ** 0.75).astype(np.uint8))
    return grey


def choose_scale_bar_length(max_length: float) -> float:
    """Return the largest of 1, 2 or 5 times a power of ten that is at most `max_length`."""
    power = 10 ** float(np.floor(np.log10(max_length)))
    return max(step * power for step in (0.5, 1, 2, 5) if step * power <= max_length)


def format_border_loss(summary: Mapping[str, Any], *, is_brief: bool = False) -> str:
    """Return `border_loss` with its interval and verdict. An undefined value is None or NaN.

    With `is_brief`, the text has only numbers and the verdict, and fits ImageJ's status bar.
    """
    loss, low, high = np.array(
        [summary.get(f"border_loss{end}") for end in ("", "_low", "_high")], float
    )
    text = "border_loss undefined" if np.isnan(loss) else f"border_loss {loss:.3f}"
    if not np.isnan(low):
        text += f" ({'' if is_brief else '90% interval '}{low:.3f}-{high:.3f})"
    if quality := summary.get("quality"):
        text += f", {quality}"
    if not is_brief and (reason := summary.get("quality_reason")):
        text += f": {reason}"
    return text


def write_preview(path: Path, result: BaseResult, kinds: Collection[str] = tuple(COLOURS)) -> None:
    """Write the preview of `result` to `path`, with the lines and points of the ROI `kinds`."""
    isotropic_shape = result.flatmount.shape
    long_side_px = np.clip(
        max(isotropic_shape) * _TARGET_CELL_WIDTH_PX / (result.cell_diameter_px or np.inf),
        *_LONG_SIDE_LIMITS_PX,
    )
    scale = long_side_px / max(isotropic_shape)
    shape = (max(1, round(isotropic_shape[0] * scale)), max(1, round(isotropic_shape[1] * scale)))
    grey = convert_to_greyscale(
        result.get_channel_bands(result.channel).read_downsampled(long_side_px)
    )
    # The two lowest bits are invisible noise, and would double the file size.
    canvas = cv2.cvtColor(resize_image(grey, shape) & np.uint8(0b11111100), cv2.COLOR_GRAY2RGB)
    cell_width_px = (result.cell_diameter_px or 0) * scale
    _tint_regions(canvas, result)

    def to_fixed_point(points: Points) -> Array:
        xy = rescale_points(points, result.shape, shape)[:, ::-1]
        return np.ascontiguousarray(np.rint(xy * 2**_SUBPIXEL_BITS), np.int32)

    break_width = 3 if cell_width_px > 60 else 2 if cell_width_px > 8 else 1
    line_widths = {
        "lesion": 2,
        "edge": 1,
        "ungraded": 2 if cell_width_px > 30 else 1,
        "gap": break_width,
        "break": break_width,
        "inferred": 1,
        "nucleus": 1,
        "zone": max(2, max(shape) // 1000),
    }
    for kind in (kind for kind in line_widths if kind in kinds):
        paths = result.get_shapes(kind)
        paths = _split_into_dashes(paths, _DASH_LENGTH_PX / scale) if kind == "inferred" else paths
        lines, is_closed = list(paths.with_points(to_fixed_point(paths.points))), kind in AREA_KINDS
        cv2.polylines(
            canvas, lines, is_closed, COLOURS[kind], line_widths[kind], cv2.LINE_AA, _SUBPIXEL_BITS
        )
    radius = int(np.clip(cell_width_px / 28, 0.8, 3) * 2**_SUBPIXEL_BITS)
    if "junction" in kinds:
        for centre in to_fixed_point(result.get_shapes("junction").points).tolist():
            cv2.circle(canvas, centre, radius, COLOURS["junction"], -1, cv2.LINE_8, _SUBPIXEL_BITS)
    preview = np.vstack(
        [
            np.pad(canvas, ((0, 0), (0, max(0, _LONG_SIDE_LIMITS_PX[0] - shape[1])), (0, 0))),
            _draw_caption(result, max(shape[1], _LONG_SIDE_LIMITS_PX[0]), scale, kinds),
        ]
    )
    path.write_bytes(cv2.imencode(".png", cv2.cvtColor(preview, cv2.COLOR_RGB2BGR))[1].tobytes())


def _tint_regions(canvas: Array, result: BaseResult) -> None:
    """Tint the regions of `REGION_KINDS` on the (H, W, 3) `canvas` in place."""
    classes: Array = np.zeros(result.measures.area_maps.loss.grid.shape, np.uint8)
    for number, kind in enumerate(REGION_KINDS, 1):
        classes[result.region_labels[kind] > 0] = number
    if classes.any():
        classes = Window.from_shape(canvas.shape[:2]).upsample_nearest(classes, canvas.shape[:2])
        tinted_indices, pixels = np.flatnonzero(classes), canvas.reshape(-1, 3)
        colours = np.array([COLOURS[kind] for kind in REGION_KINDS], np.uint8)
        tints = colours.take(classes.ravel()[tinted_indices] - 1, axis=0)
        pixels[tinted_indices] = cv2.addWeighted(
            pixels.take(tinted_indices, axis=0), 1 - FILL_OPACITY, tints, FILL_OPACITY, 0
        )


def _split_into_dashes(paths: Paths, length_px: float) -> Paths:
    resampled = paths.resample_points(length_px / 2)
    return resampled.extract_runs(resampled.arc_lengths // length_px % 2 == 0)[0]


def _draw_caption(result: BaseResult, width: int, scale: float, kinds: Collection[str]) -> Array:
    """Return the RGB caption. It omits the image name, so that previews can be reviewed blind."""
    font_size, summary = width // 68, result.summary
    caption = Image.new("RGB", (width, round(5.6 * font_size)), (24, 24, 24))
    draw, font = ImageDraw.Draw(caption), ImageFont.load_default(font_size)
    small_font = ImageFont.load_default(0.85 * font_size)
    draw.text((font_size, 2.2 * font_size), format_border_loss(summary), font=font)
    measure_texts = [
        f"{name} {summary[name]:.3f}"
        for name in HEADLINE_MEASURES[1:]
        if not np.isnan(summary[name])
    ]
    measure_texts.append(f"{summary['cell_count']:,} whole cells")
    draw.text((font_size, 3.9 * font_size), "    ".join(measure_texts), (200, 200, 200), small_font)
    x = float(font_size)
    drawn_kinds = {*kinds, *REGION_KINDS} - {"cell"}
    legend = {
        LEGEND_LABELS.get(k, k): k for k in COLOURS if k in drawn_kinds and result.count_shapes(k)
    }
    for label, kind in reversed(legend.items()):
        box = x, 0.8 * font_size, x + font_size, 1.4 * font_size
        draw.rectangle(box, None if kind == "lesion" else COLOURS[kind], COLOURS[kind], 2)
        draw.text((x + 1.3 * font_size, 0.6 * font_size), label, font=small_font)
        x += 2.1 * font_size + draw.textlength(label, small_font)

    pixel_size = (result.pixel_size_um[1] if result.pixel_size_um else 1) / scale
    length = choose_scale_bar_length(pixel_size * width / 7)
    left = width - font_size - length / pixel_size
    draw.rectangle((left, 4.2 * font_size, width - font_size - 1, 4.6 * font_size), "white")
    label = f"{length:g} {'microns' if result.pixel_size_um else 'px'}"
    draw.text((left - font_size / 2, 3.8 * font_size), label, font=font, anchor="ra")
    return np.asarray(caption)
