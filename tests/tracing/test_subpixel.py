import cv2
import numpy as np
import pytest

from tj_skeleton.inference.maps import Maps
from tj_skeleton.tracing.graph_extraction import extract_boundary_graph
from tj_skeleton.tracing.subpixel import snap_to_maps


@pytest.mark.parametrize(("probability", "is_followed"), [(1, True), (0.6, False)])
def test_zigzag_is_followed_only_if_its_border_is_certain(probability, is_followed):
    y, x = np.indices((40, 120))
    offsets = y - 20 - 2 * np.sin(2 * np.pi * x / 14)
    coverage = cv2.blur(np.float32(np.abs(offsets) < 2), (2, 2))
    border = np.uint8(255 * probability * coverage)
    maps = Maps(border, np.full_like(border, 255), np.zeros_like(border))
    graph = snap_to_maps(extract_boundary_graph(np.int32(2 + (offsets > 0))), maps)
    tortuosity = graph.paths.lengths.sum() / graph.paths.chord_lengths.sum()
    assert tortuosity > 1.08 if is_followed else tortuosity < 1.02
