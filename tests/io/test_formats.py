"""TIFF variants, colour spaces, BMP and OME-Zarr, on generated files."""

import json
import struct
import sys

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from helpers import read_summary, run_cli
from tj_skeleton import InputError
from tj_skeleton.io.image_files import open_image_sources

CZYX = np.random.default_rng(0).integers(0, 60000, (2, 3, 30, 40), np.uint16)
OME = 'xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"'


def read_planes(source):
    channels = range(len(source.channel_names))
    return np.array(
        [[source.read_plane(c, z) for z in range(source.slice_count)] for c in channels]
    )


def read_file(path):
    with open_image_sources(path) as (source,):
        return read_planes(source), source


@pytest.fixture(scope="module")
def grey(field):
    return (field.image[:120, :160] // 2).clip(0, 255).astype(np.uint8)


def write_ome_set(directory, metadata_name):
    """Write one file per channel. `metadata_name` is a companion file, or the first channel's file."""
    data = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="3"><UUID FileName="w{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in range(2)
    )
    metadata_uuid = 0 if metadata_name.endswith(".tif") else 9
    full_xml = (
        f'<?xml version="1.0"?><OME {OME} UUID="urn:uuid:{metadata_uuid}"><Image ID="Image:0"><Pixels DimensionOrder="XYZCT" Type="uint16" '
        'SizeX="40" SizeY="30" SizeZ="3" SizeC="2" SizeT="1" PhysicalSizeX="0.3" PhysicalSizeY="0.3">'
        f'<Channel Name="ZO1"/><Channel Name="DAPI"/>{data}</Pixels></Image></OME>'
    )
    (directory / metadata_name).write_text(full_xml)
    for c in range(2):
        partial_xml = f'<?xml version="1.0"?><OME {OME} UUID="urn:uuid:{c}"><BinaryOnly MetadataFile="{metadata_name}" UUID="urn:uuid:{metadata_uuid}"/></OME>'
        options = {"photometric": "minisblack", "metadata": None, "ome": False}
        tifffile.imwrite(
            directory / f"w{c}.ome.tif",
            CZYX[c],
            description=full_xml if c == metadata_uuid else partial_xml,
            **options,
        )


@pytest.mark.parametrize(
    ("metadata_name", "name"), [("eye.companion.ome", "eye"), ("w0.ome.tif", "w0")]
)
def test_any_file_of_ome_set_opens_whole_set(tmp_path, metadata_name, name):
    write_ome_set(tmp_path, metadata_name)
    for path in list(tmp_path.iterdir()):
        pixels, source = read_file(path)
        assert (pixels == CZYX).all()
        assert (source.channel_names, source.pixel_size_um) == (("ZO1", "DAPI"), (0.3, 0.3))
    run_cli("analyze", tmp_path, "-o", tmp_path / "out", "--channel", "zo1").assert_ok()
    assert read_summary(tmp_path / "out")["image"].tolist() == [name]
    (tmp_path / metadata_name).unlink()
    with pytest.raises(InputError, match=f"belongs with {metadata_name}"):
        read_file(tmp_path / "w1.ome.tif")


def write_micro_manager(path, position, pages):
    """Write the first `pages` planes of `position`, in an acquisition planned for 4 positions."""
    plan = {"MicroManagerVersion": "2.0", "Channels": 2, "Slices": 3, "Frames": 1, "Positions": 4}
    plan = json.dumps(plan | {"ChNames": ["ZO1", "DAPI"]}).encode()
    indices = list(np.ndindex(2, 3))[:pages]
    with tifffile.TiffWriter(path) as file:
        # Reserves Micro-Manager's header.
        file.filehandle.write(bytes(32 + len(plan) + len(plan) % 2))
        for c, z in indices:
            options = {"resolution": (1e4 / 0.3,) * 2, "resolutionunit": "CENTIMETER"}
            tag = (51123, "s", 0, '{"PixelSizeUm": 0.3}', False)
            file.write(CZYX[c, z] + position, metadata=None, extratags=[tag], **options)
    with tifffile.TiffFile(path) as file:
        offsets = [page.offset for page in file.pages]
    rows = [(*index, 0, position, offset) for index, offset in zip(indices, offsets, strict=True)]
    content = bytearray(path.read_bytes())
    header = struct.pack(
        "<8I", 54773648, len(content), 483765892, 0, 99384722, 0, 2355492, len(plan)
    )
    content[8 : 40 + len(plan)] = header + plan
    path.write_bytes(content + struct.pack("<II", 3453623, pages) + np.array(rows, "<u4").tobytes())


def test_aborted_micro_manager_acquisition_yields_completed_positions(tmp_path):
    for position, pages in enumerate((6, 6, 2)):
        write_micro_manager(tmp_path / f"run_MMStack_Pos{position}.ome.tif", position, pages)
    with open_image_sources(tmp_path / "run_MMStack_Pos1.ome.tif") as sources:
        assert (read_planes(sources[0]) == CZYX).all() and (
            read_planes(sources[1]) == CZYX + 1
        ).all()
        assert sources[0].pixel_size_um == pytest.approx((0.3, 0.3))
        assert "only 3 of its 4" in sources[0].warnings[0]
    run = run_cli("analyze", tmp_path, "-o", tmp_path / "out", "--channel", "ZO1")
    assert run.exit_code and "r3: Slice 3 of channel 1 is missing" in run.stderr
    assert len(read_summary(tmp_path / "out")) == 2


@pytest.mark.parametrize(("state", "size"), [("on", (0.4, 0.3)), ("off", None)])
def test_metaseries_pixel_size_depends_on_calibration_state(tmp_path, state, size):
    values = {
        "state": ("bool", state),
        "x": ("float", 0.3),
        "y": ("float", 0.4),
        "units": ("string", "um"),
    }
    props = "".join(
        f'<prop id="spatial-calibration-{key}" type="{kind}" value="{value}"/>'
        for key, (kind, value) in values.items()
    )
    text = f"<MetaData><PlaneInfo>{props}</PlaneInfo></MetaData>"
    tifffile.imwrite(
        tmp_path / "a.tif", CZYX[0, 0], description=text, software="MetaSeries", metadata=None
    )
    assert read_file(tmp_path / "a.tif")[1].pixel_size_um == size


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_min_is_white_is_read_with_bright_borders(tmp_path, grey, dtype):
    image = grey.astype(dtype)
    for stored, warning_count in ((~image, 0), (image, 1)):  # the second is ImageJ's Invert LUT
        tifffile.imwrite(tmp_path / "a.tif", stored, photometric="miniswhite")
        pixels, source = read_file(tmp_path / "a.tif")
        assert (pixels == image).all() and len(source.warnings) == warning_count


@pytest.mark.parametrize("kind", ["tif", "png", "bmp", "imagej"])
def test_palette_is_converted_to_rgb(tmp_path, grey, kind):
    order = np.random.default_rng(0).permutation(256).astype(np.uint8)
    palette = np.outer(np.argsort(order), (0, 1, 0)).astype(np.uint8)
    path = tmp_path / f"a.{kind.replace('imagej', 'tif')}"
    if kind == "imagej":
        tifffile.imwrite(path, order[grey], imagej=True, colormap=palette.T.astype(np.uint16) * 256)
    else:
        picture = Image.fromarray(order[grey])
        picture.putpalette(palette.tobytes())
        picture.save(path)
    assert (read_file(path)[0][:, 0] == [0 * grey, grey, 0 * grey]).all()


def test_smooth_lookup_table_is_ignored(tmp_path, grey):
    ramp = np.arange(256)
    rainbow = (32767 + 32767 * np.sin([ramp / 30, ramp / 40 + 2, ramp / 50 - 1.5])).astype(
        np.uint16
    )
    tifffile.imwrite(tmp_path / "a.tif", grey, imagej=True, colormap=rainbow)
    assert (read_file(tmp_path / "a.tif")[0] == grey).all()


@pytest.mark.parametrize("suffix", ["tif", "jpg"])
def test_cmyk_is_converted_to_rgb(tmp_path, grey, suffix):
    inks = np.dstack([255 + 0 * grey, 0 * grey, 255 + 0 * grey, 255 - grey])
    Image.frombytes("CMYK", grey.shape[::-1], inks.tobytes()).save(
        tmp_path / f"a.{suffix}", **{"quality": 100} if suffix == "jpg" else {}
    )
    pixels = read_file(tmp_path / f"a.{suffix}")[0][:, 0].astype(int)
    assert np.abs(pixels - [0 * grey, grey, 0 * grey]).max() <= 2


@pytest.mark.parametrize(
    ("kind", "suffix", "mode"),
    [
        ("BMP", "bmp", "L"),
        ("PNG", "jpg", "L"),
        ("TIFF", "png", "L"),
        ("PNG", "tif", "L"),
        ("TIFF", "tif", "LA"),
    ],
)
def test_signature_overrides_suffix_and_alpha_is_ignored(tmp_path, grey, kind, suffix, mode):
    Image.fromarray(grey).convert(mode).save(tmp_path / f"a.{suffix}", kind)
    assert np.array_equal(read_file(tmp_path / f"a.{suffix}")[0], grey[None, None])


def test_crop_with_stale_ome_description_is_read(tmp_path):
    text = f'<?xml version="1.0"?><OME {OME}><Image><Pixels DimensionOrder="XYZCT" SizeX="900" SizeY="900" SizeZ="3" SizeC="1" SizeT="1"><TiffData/></Pixels></Image></OME>'
    tifffile.imwrite(
        tmp_path / "a.tif", CZYX[0], description=text, metadata=None, photometric="minisblack"
    )
    pixels, source = read_file(tmp_path / "a.tif")
    assert (pixels == CZYX[0]).all() and source.is_z_assumed


def write_ome_zarr(group, version, offset=0):
    axes = [{"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
    levels = [
        {
            "path": str(n),
            "coordinateTransformations": [{"type": "scale", "scale": [1, 900, 400 << n, 300 << n]}],
        }
        for n in range(2)
    ]
    ome = {
        "multiscales": [{"axes": axes, "datasets": levels}],
        "omero": {"channels": [{"label": "ZO1"}, {"label": "DAPI"}]},
    }
    group.attrs.update({"ome": ome} if version == 3 else ome)
    for n in range(2):
        group.create_array(
            str(n), data=CZYX[..., :: 1 << n, :: 1 << n] + offset, chunks=(1, 2, 16, 16)
        )


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr_image_and_plate_are_read(tmp_path, version):
    write_ome_zarr(zarr.open_group(tmp_path / "a.ome.zarr", zarr_format=version), version)
    pixels, source = read_file(tmp_path / "a.ome.zarr")
    assert (pixels == CZYX).all() and source.channel_names == ("ZO1", "DAPI")
    assert source.pixel_size_um == pytest.approx((0.4, 0.3))
    plate = zarr.open_group(tmp_path / "plate.zarr", zarr_format=version)
    for well in (1, 2):
        write_ome_zarr(plate.create_group(f"B/{well}/0"), version, well)
    with open_image_sources(tmp_path / "plate.zarr") as sources:
        assert (read_planes(sources[1]) == CZYX + 2).all()
    command = ("analyze", tmp_path, "-o", tmp_path / "out", "--channel", 1)
    run_cli(*command).assert_ok()
    assert read_summary(tmp_path / "out")["image"].tolist() == ["a", "plate_B_1_0", "plate_B_2_0"]
    assert "3 unchanged" in run_cli(*command).stdout


def test_missing_reader_error_names_pip_package(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "liffile", None)
    monkeypatch.delitem(sys.modules, "tj_skeleton.io.formats.leica", raising=False)
    (tmp_path / "a.lif").touch()
    run_cli("analyze", tmp_path / "a.lif", "-o", tmp_path / "out").assert_refused(
        "pip install", "liffile"
    )
