"""TIFF and PNG reading, corrupt files, and channel selection."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

import tj_skeleton
from helpers import read_summary, run_cli, write_hyperstack
from tj_skeleton import InputError
from tj_skeleton.io.axes import create_array_sources
from tj_skeleton.io.image_files import open_image_sources
from tj_skeleton.preprocessing.channels import select_channel

TZCYX = np.random.default_rng(0).integers(0, 60000, (2, 5, 3, 30, 40), np.uint16)


def read_all_planes(path):
    with open_image_sources(path) as sources:
        planes = [
            [
                [source.read_plane(c, z) for c in range(len(source.channel_names))]
                for z in range(source.slice_count)
            ]
            for source in sources
        ]
        return np.array(planes), sources[0]


@pytest.mark.parametrize(
    "options", [{}, {"compression": "zlib"}, {"byteorder": ">"}, {"truncate": True}]
)
def test_imagej_hyperstack_is_read(tmp_path, options):
    metadata = {"axes": "TZCYX", "unit": "nm"}
    tifffile.imwrite(
        tmp_path / "a.TIF",
        TZCYX,
        imagej=True,
        resolution=(1 / 90, 1 / 180),
        metadata=metadata,
        **options,
    )
    planes, source = read_all_planes(tmp_path / "a.TIF")
    assert (planes == TZCYX).all()
    assert source.pixel_size_um == pytest.approx((0.18, 0.09))
    assert source.label == "t1"


@pytest.mark.parametrize("axes", ["TZCYX", "CTZYX", "ZCTYX"])
def test_ome_tiff_is_read_in_any_axis_order(tmp_path, axes):
    metadata = {
        "axes": axes,
        "PhysicalSizeX": 0.2,
        "PhysicalSizeY": 0.2,
        "Channel": {"Name": ["DAPI", "ZO-1", "actin"]},
    }
    tifffile.imwrite(
        tmp_path / "a.ome.tif",
        np.einsum(f"TZCYX->{axes}", TZCYX),
        photometric="minisblack",
        metadata=metadata,
    )
    planes, source = read_all_planes(tmp_path / "a.ome.tif")
    assert (planes == TZCYX).all()
    assert source.pixel_size_um == (0.2, 0.2)
    assert select_channel(source, "zo-1") == select_channel(source, 2) == 1


def test_named_channel_and_time_axes_are_not_read_as_slices(tmp_path):
    for axes, shape in (("CYX", (1, 1, 5)), ("TYX", (5, 1, 1)), ("ZYX", (1, 5, 1))):
        assert (
            read_all_planes(write_hyperstack(tmp_path / "a.tif", TZCYX[0, :, 0], axes))[0].shape[:3]
            == shape
        )


def test_appended_pages_form_one_stack(tmp_path):
    for page in TZCYX[0, :, 0]:
        tifffile.imwrite(tmp_path / "a.tif", page, append=True)
    assert (read_all_planes(tmp_path / "a.tif")[0][0, :, 0] == TZCYX[0, :, 0]).all()


@pytest.mark.parametrize(
    ("dots", "unit", "size"),
    [
        (72, "inch", None),
        (96, "inch", None),
        (300, "inch", None),
        (1, "none", None),
        (50_000, "centimeter", 0.2),
    ],
)
def test_screen_resolution_is_not_used_as_pixel_size(tmp_path, dots, unit, size):
    tifffile.imwrite(
        tmp_path / "a.tif", TZCYX[0, 0, 0], resolution=(dots, dots), resolutionunit=unit.upper()
    )
    assert read_all_planes(tmp_path / "a.tif")[1].pixel_size_um == (
        size and pytest.approx((size, size))
    )


def test_png_keeps_sixteen_bits(tmp_path):
    colour = np.moveaxis(TZCYX[0, 0], 0, -1).copy()
    for array, expected in ((colour, TZCYX[0, 0]), (TZCYX[0, 0, 0], TZCYX[0, 0, :1])):
        (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(array))
        assert (read_all_planes(tmp_path / "a.png")[0][0, 0] == expected).all()


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
@pytest.mark.parametrize(
    ("tint", "channels"), [((0, 1, 0), [1]), ((1, 0, 1), [0, 2]), ((1, 1, 1), [0, 1, 2])]
)
def test_select_channel_accepts_rgb_image_of_one_stain(tmp_path, field, suffix, tint, channels):
    picture = (field.image.clip(0, 200)[..., None] * tint).astype(np.uint8)
    picture[:60], picture[300:310, 20:120] = 255, 255
    Image.fromarray(picture).save(tmp_path / f"a.{suffix}", dpi=(96, 96))
    with open_image_sources(tmp_path / f"a.{suffix}") as (source,):
        assert select_channel(source, None) in channels
        assert source.pixel_size_um is None


@pytest.mark.parametrize("second", [1, 0.12])
def test_select_channel_rejects_rgb_image_of_two_stains(field, second):
    picture = np.dstack([0 * field.image, field.image, second * field.image[::-1]])
    with pytest.raises(InputError, match=r"1 \(red\), 2 \(green\), 3 \(blue\).*--channel"):
        select_channel(create_array_sources(picture)[0], None)


def test_select_channel_skips_blank_channel(field):
    assert (
        select_channel(
            create_array_sources(np.array([0 * field.image, field.image]), "CYX")[0], None
        )
        == 1
    )


def test_oversized_header_is_rejected_before_reading(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", TZCYX[0, 0, 0], metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(900_000)
    with pytest.raises(InputError, match="limit"):
        read_all_planes(tmp_path / "a.tif")


@given(st.integers(0, 10**6))
@example(seed=541466)  # an invalid bit depth, for which tifffile returns an empty array
def test_corrupt_header_is_read_or_rejected(tmp_path_factory, seed):
    path = write_hyperstack(tmp_path_factory.mktemp("bad") / "a.tif", TZCYX[0], "ZCYX")
    rng, content = np.random.default_rng(seed), np.fromfile(path, np.uint8)
    content[rng.integers(0, 300, 3)] = rng.integers(0, 256, 3)
    content.tofile(path)
    try:
        with open_image_sources(path) as sources:
            assert all(
                source.read_plane(0, source.slice_count - 1).shape == source.shape
                for source in sources
            )
    except InputError as error:
        assert "\n" not in str(error)


@given(st.sampled_from(["imagej", "ome", "plain", "zlib"]), st.floats(0, 0.999))
def test_truncated_stack_is_rejected_or_read_completely(tmp_path_factory, kind, kept_fraction):
    path, stack = tmp_path_factory.mktemp("cut") / "a.tif", TZCYX[0, :, 0]
    options = {
        "imagej": {"imagej": True},
        "ome": {"ome": True},
        "plain": {"metadata": None},
        "zlib": {"compression": "zlib", "metadata": None},
    }[kind]
    tifffile.imwrite(path, stack, **{"metadata": {"axes": "ZYX"}} | options)
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    try:
        planes = read_all_planes(path)[0]
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert planes.shape == (1, 5, 1, 30, 40) and (planes[0, :, 0] == stack).all()


def test_thumbnail_page_does_not_fail_main_image(field, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(field.image, metadata=None)
        file.write(field.image[::20, ::20], metadata=None)
    assert (
        "s2: The image is 23 x 18"
        in run_cli("analyze", tmp_path / "a.tif", "-o", tmp_path / "out").stderr
    )
    assert read_summary(tmp_path / "out")["cell_count"][0] > 100


@pytest.mark.parametrize("suffix", ["tif", "png", "bmp"])
def test_one_bit_image_is_read(field, tmp_path, suffix):
    lines = field.skeleton[:100, :100] > 0
    Image.fromarray(lines).save(path := tmp_path / f"a.{suffix}")
    assert ((tj_skeleton.analyze(path).projection > 0) == lines).all()


def test_animated_png_is_rejected(tmp_path):
    first, second = (Image.new("L", (30, 30), level) for level in (0, 9))
    first.save(tmp_path / "a.png", save_all=True, append_images=[second])
    run_cli("analyze", tmp_path / "a.png", "-o", tmp_path / "out").assert_refused("2 frames")
