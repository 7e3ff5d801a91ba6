"""Check the readers on public microscope files, and on truncated and corrupted copies of them."""

import re

import numpy as np
from common import register_benchmark, run_benchmarks

from helpers import COMMAND, run_process
from tj_skeleton import InputError
from tj_skeleton.io.image_files import open_image_sources

# Fields, channels, slices, height, width, and pixel width in um.
EXPECTED_METADATA = {
    "CD_s_1_t_3_c_2_z_5.czi": (3, 2, 5, 170, 240, 0.0905767),
    "s_1_t_1_c_1_z_1.czi": (1, 1, 1, 325, 475, 1.083333),
    "tiles_z.czi": (1, 2, 2, 512, 510, 0.830266),
    # 2 x 2 tiles of 64 px, 33 px apart
    "PR2729_frameOrderCombinedScanTypes.lif": (2, 2, 3, 97, 97, 3.96825),
    "example-zstack.nd2": (1, 1, 11, 128, 128, 0.323390),
    "example-multichannel.nd2": (1, 4, 1, 256, 256, 0.323390),
    "test.oib": (1, 3, 1, 256, 256, 0.177),
    "spectral_mixture.lsm": (1, 28, 1, 256, 256, 0.131788),
    "tubhiswt_C0.ome.tif": (1, 2, 1, 512, 512, 0),
    "tubhiswt_C1.ome.tif": (1, 2, 1, 512, 512, 0),
    "test_still_stack.tif": (1, 3, 1, 300, 300, 0.325),
    "test_still.tif": (1, 1, 1, 300, 300, 0.325),
    "made_by_imagej_zcyx.tif": (1, 2, 5, 48, 64, 0.2),
    "zo1-mdck.czi": (1, 1, 1, 1040, 1388, 0.10238),
}


def read_planes(path):
    with open_image_sources(path) as sources:
        return np.array(
            [
                [
                    [source.read_plane(channel, z) for z in range(source.slice_count)]
                    for channel in range(len(source.channel_names))
                ]
                for source in sources
            ]
        ), sources[0]


@register_benchmark
def score_metadata(data_directory, _):
    for name, expected in EXPECTED_METADATA.items():
        pixels, source = read_planes(data_directory / "formats" / name)
        actual = (*pixels.shape, (source.pixel_size_um or (0, 0))[1])
        assert np.allclose(actual, expected, rtol=1e-4), (name, actual)
        print(name, "ok", pixels.dtype, source.channel_names[:4])
    corner_values = read_planes(data_directory / "formats/made_by_imagej_zcyx.tif")[0][
        0, :, :, 0, 0
    ]
    assert (corner_values == np.add.outer([1000, 2000], range(1, 6))).all()
    try:
        read_planes(data_directory / "formats/xz-example.lif")
    except InputError as error:
        print("xz-example.lif:", error)
    else:
        raise AssertionError("an XZ scan was read")


@register_benchmark
def score_times(data_directory, _):
    """The expected times are the differences between the timestamps in each file."""
    for name, axes, expected in (
        ("movies/laser-cut-2.czi", None, [0, 9.990, 19.990]),
        ("formats/CD_s_1_t_3_c_2_z_5.czi", None, [0, 59.978, 119.991]),
        ("formats/PR2729_frameOrderCombinedScanTypes.lif", None, [0, 8.271]),
        ("formats/example-zstack.nd2", "TYX", [0, 0.500, 1.000]),
    ):
        with open_image_sources(data_directory / name, axes) as sources:
            actual = [source.time_s for source in sources[:3]]
        assert np.allclose(actual, expected, atol=1e-3), (name, actual)
        print(name, actual)


@register_benchmark
def score_truncated(data_directory, temporary_directory):
    """A truncated copy must be refused, or give the same pixels as the whole file."""
    for name in (name for name in EXPECTED_METADATA if "ome" not in name):
        expected, content, refused_count = (
            read_planes(data_directory / "formats" / name)[0],
            (data_directory / "formats" / name).read_bytes(),
            0,
        )
        for fraction in (0.02, 0.3, 0.6, 0.9, 0.99):
            (temporary_directory / name).write_bytes(content[: int(fraction * len(content))])
            try:
                assert np.array_equal(read_planes(temporary_directory / name)[0], expected), (
                    name,
                    fraction,
                )
            except InputError:
                refused_count += 1
        print(f"{name}: {refused_count} of 5 refused, the others read whole")


@register_benchmark
def score_corrupted(data_directory, temporary_directory):
    """Random bytes near either end must give a result or a one-line error, within 4 GB of memory."""
    rng = np.random.default_rng(0)
    names = [name for name in EXPECTED_METADATA if "ome" not in name]
    for source in (
        *(data_directory / "formats" / name for name in names),
        *data_directory.glob("rpe/*768*.tif"),
    ):
        directory, content = (
            temporary_directory / source.stem,
            np.frombuffer(source.read_bytes(), np.uint8),
        )
        directory.mkdir()
        for number in range(12):
            damaged, max_offset = content.copy(), rng.choice([200, 2000, 20_000])
            damaged[rng.integers(-max_offset, max_offset, 12)] = rng.integers(0, 256, 12)
            damaged.tofile(directory / f"{number}{source.suffix}")
        limited_command = ["bash", "-c", 'ulimit -v 4000000; exec "$@"', "-", *COMMAND]
        run = run_process(
            *limited_command,
            "analyze",
            directory,
            "-o",
            directory / "out",
            "--channel",
            1,
            "--workers",
            1,
        )
        errors = [line for line in run.stderr.splitlines() if line.startswith("Error: ")]
        unexpected_lines = [
            line
            for line in run.stderr.splitlines()
            if line not in errors and not re.match(r"\w+: ", line)
        ]
        internal_errors = [line for line in errors if "Please report" in line]
        print(
            f"{source.name}: exit {run.exit_code}, {len(errors)} of 12 refused",
            *unexpected_lines[:3],
            *internal_errors[:3],
        )


if __name__ == "__main__":
    run_benchmarks()
