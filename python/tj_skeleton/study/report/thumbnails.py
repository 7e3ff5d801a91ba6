"""The images embedded in the HTML pages: a thumbnail, and a projection with a separate overlay."""

import base64
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import PIL.Image

from tj_skeleton.geometry.arrays import Array, Image, resize_image
from tj_skeleton.measures.regions import REGION_KINDS
from tj_skeleton.output.palette import COLOURS, FILL_OPACITY
from tj_skeleton.output.preview import convert_to_greyscale
from tj_skeleton.output.roi_format import decode_roi, is_generated_roi, read_overlay
from tj_skeleton.output.rois import AREA_KINDS
from tj_skeleton.output.tiff import read_tiff
from tj_skeleton.study.design.model import Row

_PolylinesByKind = dict[str, list[Array]]  # each (N, 2), as (x, y) from the image's top left corner

# Both in drawing order. The other kinds would cover a thumbnail.
THUMBNAIL_KINDS = (*REGION_KINDS, "lesion", "ungraded", "gap", "break")
OVERLAY_KINDS = [kind for kind in COLOURS if kind in (*THUMBNAIL_KINDS, "edge", "inferred", "zone")]
SVG_UNITS_PER_PX = 4  # overlay coordinates are integers in these units
# Limits on the encoded size. The plots and tables of 600 images take another 5 MB.
_MAX_TOTAL_BYTES, _MAX_IMAGE_BYTES = 40_000_000, 1_500_000
_MIN_SIDE_PX, _MAX_SIDE_PX = 320, 4096
_PIXELS_PER_BYTE = 25  # an initial estimate, from low-noise images
_LARGE_THUMBNAIL_PX, _SMALL_THUMBNAIL_PX = 420, 150
_MAX_LARGE_THUMBNAILS = 150
_THREAD_COUNT = 4


@dataclass(frozen=True, kw_only=True)
class EmbeddedImage:
    url: str  # a data URL
    thumbnail_url: str
    width_px: int  # the extent of `svg_paths`; the bitmap may be smaller
    height_px: int
    svg_paths: dict[str, str]  # by ROI kind
    scale: float  # the bitmap's size relative to the analysed image
    has_borders: bool  # False if the stained borders were omitted to meet the size limit
    physical_width: float = 0  # of the whole image, in `length_unit`
    length_unit: str = "px"


def embed_images(
    results_directory: Path,
    runs: Mapping[str, Row],
    *,
    annotate_thumbnails: bool = True,
    large_thumbnail_names: Sequence[str] = (),
) -> dict[str, EmbeddedImage | None]:
    """Encode each result's `overlay.tif`, or return None for it if that file is missing or corrupt.

    `annotate_thumbnails` draws `THUMBNAIL_KINDS` on the thumbnails. In a study of many images, only
    the results in `large_thumbnail_names` get a large thumbnail.
    """
    max_bytes = min(_MAX_IMAGE_BYTES, _MAX_TOTAL_BYTES // len(runs))

    def embed_image(name: str) -> EmbeddedImage | None:
        try:
            pixels, polylines, read_scale = _read_overlay_image(
                results_directory / name / "overlay.tif"
            )
        except Exception:  # the TIFF and ROI readers raise arbitrary types for a corrupt file
            return None
        summary = runs[name]["summary"]
        pixel_aspect = (summary["pixel_height_um"] or 1) / (summary["pixel_size_um"] or 1)
        is_large = len(runs) <= _MAX_LARGE_THUMBNAILS or name in large_thumbnail_names
        thumbnail_url = _encode_thumbnail(
            pixels, polylines if annotate_thumbnails else {}, pixel_aspect, is_large=is_large
        )
        image = _encode_image(pixels, polylines, pixel_aspect, thumbnail_url, max_bytes)
        return replace(
            image,
            scale=image.scale * read_scale,
            physical_width=pixels.shape[1] / read_scale * (summary["pixel_size_um"] or 1),
            length_unit="µm" if summary["pixel_size_um"] else "px",
        )

    with ThreadPoolExecutor(_THREAD_COUNT) as executor:
        return dict(zip(runs, executor.map(embed_image, runs), strict=True))


def _read_overlay_image(path: Path) -> tuple[Image, _PolylinesByKind, float]:
    """Return the 8-bit pixels, the polylines, and the scale by which both were downsampled."""
    polylines, image = defaultdict(list), read_tiff(path)
    pixels = convert_to_greyscale(image.read_downsampled(_MAX_SIDE_PX))
    scale = pixels.shape[1] / image.shape[1]
    for name, points in map(decode_roi, filter(is_generated_roi, read_overlay(path))):
        kind = name.rpartition("-")[0]
        if kind in OVERLAY_KINDS:
            polyline = np.vstack([points, points[:1]]) if kind in AREA_KINDS else points + 0.5
            polylines[kind].append(scale * polyline)
    return pixels, {kind: polylines[kind] for kind in OVERLAY_KINDS if kind in polylines}, scale


def _encode_image(
    pixels: Image,
    polylines: _PolylinesByKind,
    pixel_aspect: float,
    thumbnail_url: str,
    max_bytes: int,
) -> EmbeddedImage:
    """Encode at the largest scale at which bitmap, overlay and thumbnail fit in `max_bytes`."""
    longest_side_px = max(pixels.shape[0] * pixel_aspect, pixels.shape[1])
    min_scale = min(1.0, _MIN_SIDE_PX / longest_side_px)
    estimated_scale = (max_bytes * _PIXELS_PER_BYTE / (pixels.size * pixel_aspect)) ** 0.5
    scale = min(1.0, _MAX_SIDE_PX / longest_side_px, estimated_scale)
    scale_xy = scale * np.array([1, pixel_aspect])
    svg_paths = {kind: _format_svg_path(lines, scale_xy) for kind, lines in polylines.items()}
    is_small_study = max_bytes == _MAX_IMAGE_BYTES
    min_bitmap_bytes = max_bytes // 3
    free_bytes = max_bytes - sum(map(len, svg_paths.values())) - len(thumbnail_url)
    has_borders = is_small_study or free_bytes >= min_bitmap_bytes
    if not has_borders:
        free_bytes += len(svg_paths.pop("edge", ""))
    max_bitmap_bytes = max(min_bitmap_bytes, free_bytes)
    bitmap = _rescale_pixels(pixels, pixel_aspect, scale)
    height_px, width_px = bitmap.shape
    quality = 80 if is_small_study else 55
    while len(url := _encode_webp_url(bitmap, quality)) > max_bitmap_bytes and scale > min_scale:
        scale = max(min_scale, scale * 0.96 * (max_bitmap_bytes / len(url)) ** 0.42)
        bitmap = _rescale_pixels(pixels, pixel_aspect, scale)
    return EmbeddedImage(
        url=url,
        thumbnail_url=thumbnail_url,
        width_px=width_px,
        height_px=height_px,
        svg_paths=svg_paths,
        scale=scale,
        has_borders=has_borders,
    )


def _format_svg_path(polylines: Sequence[Array], scale_xy: Array) -> str:
    subpaths = []
    for points in polylines:
        svg_points = np.rint(points * scale_xy * SVG_UNITS_PER_PX).astype(np.int32, order="C")
        vertices = cv2.approxPolyDP(svg_points, 0.6 * SVG_UNITS_PER_PX, closed=False)[:, 0]
        offsets = (vertices[1:] - vertices[:-1]).ravel().tolist() or [0, 0]
        subpaths.append(f"M{vertices[0, 0]} {vertices[0, 1]}l{' '.join(map(str, offsets))}")
    return "".join(subpaths).replace(" -", "-")


def _encode_thumbnail(
    pixels: Image, polylines: _PolylinesByKind, pixel_aspect: float, *, is_large: bool
) -> str:
    """Scale by area rather than by the longest side, because the page crops to the central square."""
    side_px, thickness_px = (_LARGE_THUMBNAIL_PX, 2) if is_large else (_SMALL_THUMBNAIL_PX, 1)
    height, width = pixels.shape[0] * pixel_aspect, pixels.shape[1]
    scale = side_px / max((height * width) ** 0.5, height / 4, width / 4)
    canvas = cv2.cvtColor(_rescale_pixels(pixels, pixel_aspect, scale), cv2.COLOR_GRAY2RGB)
    for kind in THUMBNAIL_KINDS:
        if kind in polylines:
            lines = [
                (p * scale * (1, pixel_aspect)).astype(np.int32, order="C") for p in polylines[kind]
            ]
            if kind in REGION_KINDS:
                filled = cv2.fillPoly(canvas.copy(), lines, COLOURS[kind])
                canvas = cv2.addWeighted(filled, FILL_OPACITY, canvas, 1 - FILL_OPACITY, 0)
            else:
                cv2.polylines(canvas, lines, False, COLOURS[kind], thickness_px)
    return _encode_webp_url(canvas, 60)


def _rescale_pixels(pixels: Image, pixel_aspect: float, scale: float) -> Image:
    """Resample to square pixels at `scale`. `pixel_aspect` is pixel height over pixel width."""
    height, width = pixels.shape[0] * pixel_aspect * scale, pixels.shape[1] * scale
    return resize_image(pixels, (max(1, round(height)), max(1, round(width))))


def _encode_webp_url(pixels: Array, quality: int) -> str:
    buffer = io.BytesIO()
    # Higher `method` values take up to three times as long, and gain little on noisy images.
    PIL.Image.fromarray(pixels).save(buffer, "WEBP", quality=quality, method=0)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
