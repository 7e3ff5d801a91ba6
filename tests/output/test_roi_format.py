import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from roifile import ROI_TYPE, ImagejRoi

from tj_skeleton.geometry.paths import Paths
from tj_skeleton.output.roi_format import decode_roi, encode_rois, is_generated_roi


@given(st.lists(st.integers(1, 40), min_size=1, max_size=12), st.integers(0, 99))
@example([3, 70_000, 5], 0)
def test_encoded_rois_round_trip_through_roifile(counts, seed):
    rng = np.random.default_rng(seed)
    shapes = Paths(rng.uniform(-0.5, 31_000, (sum(counts), 2)), np.array(counts))
    colours = rng.integers(256, size=(len(counts), 3))
    rois = encode_rois("cell", ROI_TYPE.POLYGON, shapes, colours, width_px=2)
    for (name, data), points, colour in zip(rois, shapes, colours.tolist(), strict=True):
        roi, xy = ImagejRoi.frombytes(data), points[:, ::-1].astype(np.float32)
        assert (roi.name, list(roi.fill_color[1:]), roi.stroke_width) == (name, colour, 2)
        assert (roi.coordinates() == xy).all() and (decode_roi(data)[1] == xy).all()
        assert roi.tobytes() == data and decode_roi(data)[0] == name and is_generated_roi(data)
