"""Storage on disk, and the windowed reading that fills it."""

import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st

from tj_skeleton.errors import InputError
from tj_skeleton.geometry.windows import Window
from tj_skeleton.io import image_source
from tj_skeleton.io.image_files import open_image_sources
from tj_skeleton.io.source_metadata import hash_pixels
from tj_skeleton.pipeline.layout import split_into_blocks
from tj_skeleton.pipeline.store import DiskStore


@pytest.fixture
def stored_array(tmp_path):
    """An array of four chunks, of which all but the first are zero."""
    pixels = np.zeros((600, 1100), ">u2")
    pixels[:5, :5] = 300
    array = DiskStore(tmp_path / "first").create_array("plane", pixels.shape, pixels.dtype)
    array.write_window(Window.from_shape(pixels.shape), pixels)
    array.validate_chunks()
    return array


def test_store_refuses_to_load_code(tmp_path):
    DiskStore(tmp_path).save_value("step", print)
    with pytest.raises(InputError, match=r"not data.*Delete that directory"):
        DiskStore(tmp_path).load_value("step")


def test_store_can_be_moved(stored_array, tmp_path):
    stored_array.store.save_value("array", stored_array)
    moved_store = DiskStore((tmp_path / "first").rename(tmp_path / "second"))
    assert moved_store.load_value("array").read_window(Window(4, 4, 5, 6)).tolist() == [[300, 0]]


def test_missing_chunk_is_an_error(stored_array):
    (stored_array.path / "c/1/1").unlink()
    with pytest.raises(InputError, match="damaged"):
        stored_array.validate_chunks()


def test_truncated_chunk_is_an_error(stored_array):
    (stored_array.path / "c/0/0").write_bytes(b"\0" * 100)
    with pytest.raises(InputError, match="damaged"):
        stored_array.read_window(Window(0, 0, 5, 5))


@given(
    st.integers(24, 3000), st.integers(24, 3000), st.integers(200, 900), st.sampled_from([1, 96])
)
def test_interiors_tile_the_image_and_share_no_chunk(height, width, side_px, chunk_px):
    shape, coverage = (height, width), np.zeros((height, width), np.uint8)
    options = {"working_side_px": side_px, "chunk_shape": (chunk_px, chunk_px)}
    for block in split_into_blocks(shape, shape, 10, **options):
        coverage[block.interior.slices] += 1
        assert block.interior.top % chunk_px == block.interior.left % chunk_px == 0
        assert block.window == block.interior.expand_box(60, shape)
    assert coverage.min() == coverage.max() == 1


@pytest.mark.parametrize(
    "options",
    [
        {"tile": (32, 48), "compression": "zlib"},
        {"rowsperstrip": 7, "compression": "lzw"},
        {"imagej": True, "byteorder": ">"},
        {"photometric": "rgb", "tile": (32, 32)},
        {"photometric": "rgb", "planarconfig": "separate"},
        {"ome": True, "tile": (16, 16), "photometric": "minisblack"},
        None,
    ],
    ids=str,
)
def test_bands_concatenate_to_the_plane(options, tmp_path, monkeypatch):
    planes = np.random.default_rng(0).integers(0, 60000, (3, 150, 90), np.uint16)
    path = tmp_path / ("a.zarr" if options is None else "a.tif")
    if options is None:
        multiscale = {"axes": [{"name": name} for name in "cyx"], "datasets": [{"path": "0"}]}
        group = zarr.open_group(path, attributes={"multiscales": [multiscale]})
        group.create_array("0", data=planes, chunks=(1, 32, 32))
    else:
        is_interleaved = options.get("photometric") == "rgb" and "planarconfig" not in options
        options = options if "imagej" in options else {"photometric": "minisblack"} | options
        tifffile.imwrite(path, np.moveaxis(planes, 0, -1) if is_interleaved else planes, **options)
    axes = None if options is None or "photometric" in options else "CYX"
    with open_image_sources(path, axes) as (source,):
        digest = hash_pixels(source)
        monkeypatch.setattr(image_source, "BAND_PX", 4000)
        bands = list(source.iter_bands(*((2, 0) if source.slice_count == 1 else (0, 2))))
        assert len(bands) > 2 and np.array_equal(np.vstack(bands), planes[2])
        assert hash_pixels(source) == digest
