"""The colour of each kind of ROI, mostly from Okabe and Ito's colour-blind-safe palette."""

import cv2
import numpy as np

from tj_skeleton.geometry.arrays import Array

SCALE_PERCENTILES = (1, 99)  # the default limits of a colour scale
GREY_PERCENTILES = (0.1, 99.9)  # the default display range of a channel
FILL_OPACITY = 0.3  # of the kinds in `REGION_KINDS`
COLOURS = {  # in drawing order
    "background": (170, 170, 170),
    "unseen": (204, 121, 167),
    "acellular": (0, 90, 200),
    "unstained": (220, 38, 70),
    "lesion": (220, 38, 70),
    "cell": (0, 158, 115),
    "edge": (86, 180, 233),
    "ungraded": (204, 121, 167),
    "gap": (255, 190, 120),
    "break": (255, 110, 0),
    "inferred": (255, 255, 255),
    "nucleus": (150, 120, 255),
    "junction": (240, 228, 66),
    "zone": (0, 255, 255),
}
# The legend's text for the kinds whose name is not that text.
LEGEND_LABELS = {
    "unseen": "ungraded",
    "acellular": "cell-free",
    "edge": "border",
    "gap": "short gap",
}
UNGRADED_GREY = (150, 150, 150)  # for ungraded regions in colour maps


def map_to_viridis(values: Array) -> Array:
    """Return (N, 3) RGB colours for the (N,) `values`, with grey for non-finite values."""
    is_finite = np.isfinite(values)
    colours = np.full((len(values), 3), 128)
    if is_finite.any():
        levels = np.interp(
            values[is_finite], np.percentile(values[is_finite], SCALE_PERCENTILES), (0, 255)
        )
        bgr = cv2.applyColorMap(levels.astype(np.uint8)[:, None], cv2.COLORMAP_VIRIDIS)
        colours[is_finite] = bgr[:, 0, ::-1]
    return colours
