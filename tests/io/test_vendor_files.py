"""CZI, LIF, ND2 and OIF, on generated files. benchmarks/formats.py covers OIB, LSM and real files."""

import itertools
import struct

import numpy as np
import pytest
import tifffile
from pylibCZIrw import czi

from helpers import read_summary, run_cli
from tj_skeleton import InputError
from tj_skeleton.io.image_files import open_image_sources
from tj_skeleton.io.stitching import stitch_tiles


def write_lif(path, images, tiles="", outer_axis=10):
    """`images` maps a name to an 8-bit C, A, X array and the id of axis A: 2 is Y and 3 is Z.

    With `tiles`, the XML of a tile scan or of timestamps, C is `outer_axis`: 10 is tiles and 4 is T.
    """
    elements, blocks = "", b""
    for name, (array, second_axis) in images.items():
        channels = "".join(
            f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="8" NameOfMeasuredQuantity="" Min="0" Max="255" Unit="" IsLUTInverted="0" BitInc="0" LUTName="{lut}" BytesInc="{c * array[0].size}"/>'
            for c, lut in zip(range(1 if tiles else len(array)), ["Blue", "Green"], strict=False)
        )
        axes = "".join(
            f'<DimensionDescription DimID="{axis}" NumberOfElements="{n}" Origin="0" Length="{(n - 1) * 5e-7}" Unit="m" BitInc="0" BytesInc="{step}"/>'
            for axis, n, step in (
                (1, array.shape[2], 1),
                (second_axis, array.shape[1], array.shape[2]),
                *[(outer_axis, len(array), array[0].size)] * bool(tiles),
            )
        )
        elements += (
            f'<Element Name="{name}"><Data><Image><ImageDescription><Channels>{channels}</Channels><Dimensions>{axes}</Dimensions>'
            f'</ImageDescription>{tiles}</Image></Data><Memory Size="{array.size}" MemoryBlockID="{name}"/></Element>'
        )
        head = struct.pack("<BQBI", 42, array.size, 42, len(name)) + name.encode("utf-16-le")
        blocks += struct.pack("<II", 112, len(head)) + head + array.tobytes()
    xml = f'<LMSDataContainerHeader Version="2"><Element Name="all"><Children>{elements}</Children></Element></LMSDataContainerHeader>'
    path.write_bytes(
        struct.pack("<IIBI", 112, 2 * len(xml) + 5, 42, len(xml)) + xml.encode("utf-16-le") + blocks
    )
    return path


def test_czi_scenes_tiles_and_channel_names_are_read(tmp_path, field, noise):
    with czi.create_czi(str(tmp_path / "a.czi")) as file:
        for scene in range(2):
            for channel, image in enumerate((noise, field.image + scene)):
                for x in (0, 224):
                    tile = image[:, x : x + 224, None].copy()
                    file.write(
                        tile,
                        location=(x + 1000 * scene, 0),
                        plane={"C": channel, "Z": 0, "T": 0},
                        scene=scene,
                    )
        file.write_metadata(channel_names={0: "DAPI", 1: "ZO-1"}, scale_x=5e-7, scale_y=5e-7)
    with open_image_sources(tmp_path / "a.czi") as sources:
        assert (sources[1].read_plane(1, 0) == field.image + 1).all()
    run_cli("analyze", tmp_path / "a.czi", "-o", tmp_path / "out", "--channel", "zo-1").assert_ok()
    rows = read_summary(tmp_path / "out")
    assert rows["image"].tolist() == ["a_s1", "a_s2"]
    assert rows["pixel_size_um"].tolist() == [0.5, 0.5]
    assert rows["cell_count"].min() > 100


def test_lif_xz_series_fails_without_affecting_other_series(tmp_path, field):
    pair = np.array([field.image[::-1], field.image]) // 3
    pair = pair.astype(np.uint8)
    path = write_lif(tmp_path / "a.lif", {"left eye": (pair, 2), "side view": (pair, 3)})
    with open_image_sources(path) as sources:
        assert (sources[0].read_plane(1, 0) == pair[1]).all()
        assert sources[0].pixel_size_um == pytest.approx((0.5, 0.5))
    run_cli("analyze", path, "-o", tmp_path / "out", "--channel", "Green").assert_refused(
        "side view", "XZ scan"
    )
    assert read_summary(tmp_path / "out")["image"].tolist() == ["a_left eye"]


def test_oif_and_its_plane_files_form_one_image(tmp_path, field):
    (planes := tmp_path / "in" / "a.oif.files").mkdir(parents=True)
    for c, z in np.ndindex(2, 3):
        tifffile.imwrite(planes / f"s_C00{c + 1}Z00{z + 1}.tif", field.image + 10 * c + z)
    sizes = {"X": 448, "Y": 352, "C": 2, "Z": 3, "T": 0, "A": 0, "L": 0, "P": 0}
    text = (
        '[Axis Parameter Common]\nAxisOrder="XYCZ"\n[ProfileSaveInfo]\nName="a.oif"\nVersion="2"\n'
    )
    text += "".join(
        f'[Axis {n} Parameters Common]\nAxisCode="{a}"\nMaxSize={size}\n'
        for n, (a, size) in enumerate(sizes.items())
    )
    text += '[Reference Image Parameter]\nHeightConvertValue=0.5\nWidthConvertValue=0.5\nWidthUnit="um"\nImageHeight=352\nImageWidth=448\n'
    (tmp_path / "in" / "a.oif").write_text(text, encoding="utf-16")
    with open_image_sources(tmp_path / "in" / "a.oif") as (source,):
        assert (source.slice_count, source.pixel_size_um) == (3, (0.5, 0.5))
        assert (source.read_plane(1, 2) == field.image + 12).all()
    run_cli("analyze", tmp_path / "in", "-o", tmp_path / "out", "--channel", 2).assert_ok()
    assert len(read_summary(tmp_path / "out")) == 1


def test_stitch_tiles_corrects_stage_error(field):
    true_corners = np.array([[0, 0], [0, 160], [150, 0], [150, 160]])
    stage_position = true_corners + np.array([[0, 0], [2, -3], [-0, 4], [3, 2]])
    sizes, read_plane = stitch_tiles(
        {"M": 4, "Y": 190, "X": 200},
        lambda index: field.image[true_corners[index["M"], 0] :, true_corners[index["M"], 1] :][
            :190, :200
        ],
        stage_position,
    )
    assert "M" not in sizes
    assert (read_plane({})[:340, :360] == field.image[:340, :360]).all()


def test_stitch_tiles_keeps_distant_positions_separate():
    assert "M" in stitch_tiles({"M": 2, "Y": 50, "X": 50}, None, np.array([[0, 0], [0, 900]]))[0]


@pytest.mark.parametrize(
    "suffix", ["czi", "lif", "nd2", "oib", "oif", "lsm", "tif", "png", "jpg", "bmp", "ome"]
)
@pytest.mark.parametrize("content", [b"", b"not an image" * 500], ids=["empty", "text"])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_non_image_file_gives_one_line_error(tmp_path, suffix, content):
    (tmp_path / f"a.{suffix}").write_bytes(content)
    run_cli("analyze", tmp_path / f"a.{suffix}", "-o", tmp_path / "out").assert_refused(
        f"a.{suffix}", "not an image"
    )
    assert not (tmp_path / "out").exists()


def test_duplicate_series_names_keep_separate_results_on_rerun(tmp_path, field):
    image = (field.image[None] // 3).astype(np.uint8)
    path = write_lif(tmp_path / "a.lif", {"eye1": (image, 2), "eye2": (image[..., :200], 2)})
    old, new = (f'Element Name="eye{n}"'.encode("utf-16-le") for n in (2, 1))
    path.write_bytes(path.read_bytes().replace(old, new))
    for threshold in (0.25, 0.3):
        run_cli("analyze", path, "-o", tmp_path / "out", "--break-threshold", threshold).assert_ok()
        counts = read_summary(tmp_path / "out")["cell_count"]
        assert len(counts) == 2 and counts.max() > 2 * counts.min()


PLANE = np.random.default_rng(0).integers(0, 200, (30, 40, 1), np.uint16)


def write_czi(path, planes):
    """Write `planes`, each a tuple of scene, plane coordinates and (Y, X, colour) pixels."""
    with czi.create_czi(str(path)) as file:
        for scene, plane, pixels in planes:
            file.write(pixels, location=(100 * scene - 7, 5), plane=plane, scene=scene)
    return path


def test_each_czi_scene_has_its_own_slices_and_time_points(tmp_path):
    extents = {0: (range(2, 5), [0]), 3: (range(7), [1, 2])}
    planes = [
        (scene, {"Z": z, "T": t, "C": 0}, PLANE + 10 * t + z)
        for scene, extent in extents.items()
        for z, t in itertools.product(*extent)
    ]
    with open_image_sources(write_czi(tmp_path / "a.czi", planes)) as sources:
        assert [(source.label, source.slice_count) for source in sources] == [
            ("s1", 3),
            ("s2_t1", 7),
            ("s2_t2", 7),
        ]
        assert (sources[0].read_plane(0, 0) == PLANE[..., 0] + 2).all()
        assert (sources[2].read_plane(0, 6) == PLANE[..., 0] + 26).all()


def read_times(path, axes=None):
    with open_image_sources(path, axes) as sources:
        return [source.time_s for source in sources]


def attach_czi_timestamps(path, times):
    """Append an attachment segment and its directory, and point the file header at that."""
    content = bytearray(path.read_bytes())
    entry = struct.pack("<2s10xQ20x8s80s", b"A1", len(content), b"CZTIMS", b"TimeStamps")
    data = struct.pack(f"<ii{len(times)}d", 8 + 8 * len(times), len(times), *times)
    sizes = [256 + len(data)] * 2
    content += struct.pack("<16sqqi12x240s", b"ZISRAWATTACH", *sizes, len(data), entry) + data
    struct.pack_into("<Q", content, 104, len(content))
    path.write_bytes(content + struct.pack("<16sqqi252x", b"ZISRAWATTDIR", 384, 384, 1) + entry)
    return path


@pytest.mark.parametrize(
    ("timestamps", "expected"),
    [
        ([930.25, 940.25, 965.75], [0, 10, 35.5]),
        ([930.25, 940.25], [None] * 3),
        ([5, 5, 5], [None] * 3),
    ],
)
def test_czi_times_need_an_increasing_timestamp_per_frame(tmp_path, timestamps, expected):
    path = write_czi(tmp_path / "a.czi", [(0, {"T": t}, PLANE) for t in range(3)])
    assert read_times(path) == [None] * 3
    assert read_times(attach_czi_timestamps(path, timestamps)) == expected


def test_lif_times_come_from_timestamps(tmp_path):
    ticks = " ".join(f"{132 * 10**15 + int(time_s * 1e7):x}" for time_s in (3, 5.5, 10))
    frames = np.zeros((3, 30, 40), np.uint8)
    xml = f"<TimeStampList>{ticks}</TimeStampList>"
    assert read_times(write_lif(tmp_path / "a.lif", {"a": (frames, 2)}, xml, 4)) == [0, 2.5, 7]


@pytest.mark.parametrize(
    ("delta_times", "expected"),
    [([100, 150, 1100, 1150, 4100, 4150], [0, 1, 4]), ([0] * 6, [0, 120, 240])],
)
def test_ome_plane_times_override_the_interval(tmp_path, delta_times, expected):
    metadata = {"axes": "TZYX", "TimeIncrement": 2, "TimeIncrementUnit": "min"}
    metadata["Plane"] = {"DeltaT": delta_times, "DeltaTUnit": ["ms"] * 6}
    tifffile.imwrite(tmp_path / "a.ome.tif", np.zeros((3, 2, 30, 40), np.uint8), metadata=metadata)
    assert read_times(tmp_path / "a.ome.tif") == expected


def test_missing_czi_plane_is_rejected(tmp_path):
    planes = [(0, {"Z": z, "C": c}, PLANE) for z, c in [(0, 0), (1, 0), (1, 1)]]
    path = write_czi(tmp_path / "a.czi", planes)
    run_cli("analyze", path, "-o", tmp_path / "1", "--channel", 1).assert_ok()
    run_cli("analyze", path, "-o", tmp_path / "2", "--channel", 2).assert_refused("is missing")


def test_raw_czi_phases_are_rejected(tmp_path):
    path = write_czi(tmp_path / "a.czi", [(0, {"T": t}, PLANE) for t in range(5)])
    path.write_bytes(path.read_bytes().replace(b"T\0\0\0", b"H\0\0\0"))  # the writer has no phases
    run_cli("analyze", path, "-o", tmp_path / "out").assert_refused("5 raw phases", "processed")


def test_czi_rgb_is_read_alone_and_with_grey_channel(tmp_path):
    red = (PLANE * (0, 0, 1)).astype(np.uint8)
    with open_image_sources(write_czi(tmp_path / "a.czi", [(0, {"C": 0}, red)])) as (source,):
        assert (source.read_plane(source.channel_names.index("red"), 0) == PLANE[..., 0]).all()
    planes = [(0, {"C": 0}, red), (0, {"C": 1}, PLANE + 999)]
    with open_image_sources(write_czi(tmp_path / "b.czi", planes)) as (source,):
        assert np.array_equal(
            [source.read_plane(c, 0) for c in (0, 1)], [PLANE[..., 0], PLANE[..., 0] + 999]
        )


@pytest.mark.parametrize(("flip_x", "flip_y", "swap"), list(np.ndindex(2, 2, 2)))
def test_lif_tiles_are_swapped_and_then_flipped(tmp_path, field, flip_x, flip_y, swap):
    image, corners = (
        (field.image[:110, :150] // 3).astype(np.uint8),
        [(0, 0), (0, 70), (50, 0), (50, 70)],
    )
    xml = f'<Attachment Name="TileScanInfo" FlipX="{flip_x}" FlipY="{flip_y}" SwapXY="{swap}">'
    for y, x in corners:
        stage_position = [x * (-1) ** flip_x * 5e-7, y * (-1) ** flip_y * 5e-7][
            :: -1 if swap else 1
        ]
        xml += '<Tile FieldX="0" FieldY="0" PosX="{}" PosY="{}"/>'.format(*stage_position)
    tiles = np.array([image[y : y + 60, x : x + 80] for y, x in corners])
    with open_image_sources(
        write_lif(tmp_path / "a.lif", {"eye": (tiles, 2)}, xml + "</Attachment>")
    ) as (source,):
        assert np.array_equal(source.read_plane(0, 0), image)


def write_nd2(path, frames, planned):
    """Write a version 2 time series of 8-bit (Y, X, colour) `frames`, out of `planned` frames."""

    def format_node(name, value):
        if isinstance(value, dict):
            inner = "".join(itertools.starmap(format_node, value.items()))
            return f'<{name} runtype="CLxListVariant">{inner}</{name}>'
        kind = {bool: "bool", int: "lx_uint32", float: "double", str: "CLxStringW"}[type(value)]
        return f'<{name} runtype="{kind}" value="{str(value).lower()}"/>'

    def pack_chunk(name, data):
        return struct.pack("<IIQ", 0x0ABECEDA, len(name), len(data)) + name + data

    height, width, colours = frames[0].shape
    sizes = {
        "uiWidth": width,
        "uiHeight": height,
        "uiWidthBytes": width * colours,
        "uiComp": colours,
    }
    spectrum = {"pPoint": {"a0": {"dWavelength": 500.0}}}
    probe = {"m_ExcitationSpectrum": spectrum, "m_EmissionSpectrum": spectrum}
    plane = {"uiCompCount": colours, "sDescription": "camera", "pFluorescentProbe": probe}
    loop = {"uiCount": planned, "dStart": 0.0, "dPeriod": 1.0, "dDuration": 1.0}
    records = {
        b"ImageAttributes!": sizes | {"uiBpcInMemory": 8, "uiBpcSignificant": 8, "uiSequenceCount": len(frames)},
        b"ImageMetadataSeq|0!": {"bCalibrated": True, "dCalibration": 0.5, "sPicturePlanes": {"uiCount": 1, "sPlane": {"a0": plane}}},
        b"ImageMetadata!": {"eType": 1, "uLoopPars": loop},
    }  # fmt: skip
    chunks = {
        name: f"<variant>{format_node('no_name', record)}</variant>".encode()
        for name, record in records.items()
    }
    chunks |= {
        b"ImageDataSeq|%d!" % n: bytes(8) + frame.tobytes() for n, frame in enumerate(frames)
    }
    content, index = (
        pack_chunk(b"ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver2.1".ljust(64, b"\0")),
        b"",
    )
    for name, data in chunks.items():
        index += name + struct.pack("<QQ", len(content), len(data))
        content += pack_chunk(name.ljust(4072, b"\0") if b"DataSeq" in name else name, data)
    index += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", len(content))
    path.write_bytes(content + pack_chunk(b"ND2 FILEMAP SIGNATURE NAME 0001!", index))
    return path


def test_aborted_bgr_nd2_yields_recorded_rgb_frames(tmp_path):
    red = (PLANE * (0, 0, 1)).astype(np.uint8)
    with open_image_sources(write_nd2(tmp_path / "a.nd2", [red, red], planned=5)) as sources:
        assert len(sources) == 2 and sources[1].pixel_size_um == (0.5, 0.5)
        assert (
            sources[1].read_plane(sources[1].channel_names.index("red"), 0) == PLANE[..., 0]
        ).all()


def test_missing_czi_library_is_reported(tmp_path, monkeypatch):
    path = write_czi(tmp_path / "a.czi", [(0, {"C": 0}, PLANE)])
    monkeypatch.setattr("tj_skeleton.io.formats.zeiss_backends.find_spec", lambda _: None)
    with pytest.raises(InputError, match="No CZI reader"), open_image_sources(path):
        pass
