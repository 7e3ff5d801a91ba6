"""Axis naming, validation of stacks before projection, and the --axes option."""

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import assume, given
from hypothesis import strategies as st
from pylibCZIrw import czi

import tj_skeleton
from helpers import read_summary, run_cli, write_hyperstack
from tj_skeleton import InputError
from tj_skeleton.io.axes import create_array_sources
from tj_skeleton.io.image_files import open_image_sources
from tj_skeleton.preprocessing.stack import select_stack
from tj_skeleton.preprocessing.stack_validation import find_glare_slices, validate_stack_axes
from tj_skeleton.settings import Settings
from tj_skeleton.simulation.stacks import simulate_stack
from tj_skeleton.simulation.staining import Stain

SHAPE = (224, 256)


def simulate_planes(seed=0, stain=(), **options):
    stain = Stain(**{"border_sigma": 0.025, "granule_sigma": 0.025} | dict(stain))
    return simulate_stack(seed, shape=SHAPE, diameter_px=44, stain=stain, **options).image


@pytest.fixture(scope="module")
def stains(field):
    """Three 2D channels of one field: a junction stain with gaps, actin without gaps, and nuclei."""
    lines = field.skeleton[: SHAPE[0], : SHAPE[1]].astype(np.float32)
    rng = np.random.default_rng(0)
    gaps = cv2.dilate((rng.random(SHAPE) < 0.002).view(np.uint8), np.ones((7, 7)))
    dots = (rng.random(SHAPE) < 0.002).astype(np.float32)
    planes = ((lines * (1 - gaps), 1.1), (lines, 1.4), (dots, 4))
    blurred = [cv2.GaussianBlur(plane, (0, 0), sigma) for plane, sigma in planes]
    return np.array([400 * plane / plane.max() for plane in blurred])


def add_shot_noise(intensity):
    return np.random.default_rng(0).poisson(20 + np.asarray(intensity)).astype(np.uint16)


def simulate_focus_series(image, count=9):
    return np.exp(-0.5 * ((np.arange(count) - count // 2) / 1.2) ** 2)[:, None, None] * image


def load_stack(path, **settings):
    with open_image_sources(path, settings.get("axes")) as (source,):
        stack = select_stack(source, Settings(**settings))
        return stack, np.array([stack.read_slice(z) for z in stack.slices])


@given(
    st.lists(st.sampled_from("TZCP"), unique=True).flatmap(lambda a: st.permutations([*a, *"YX"])),
    st.fixed_dictionaries({axis: st.integers(1, 5) for axis in "TZCP"}),
    st.tuples(st.integers(24, 40), st.integers(24, 40)),
    st.booleans(),
)
def test_axes_option_names_any_order_and_shape(tmp_path_factory, order, sizes, shape, from_file):
    assume(order.index("Y") < order.index("X"))
    axes, fields = "".join(order), [axis for axis in order if axis in "TP"]
    sizes = sizes | dict(zip("YX", shape, strict=True))
    array = np.arange(np.prod([sizes[a] for a in axes]), dtype=np.uint32).reshape(
        [sizes[a] for a in axes]
    )
    output_axes = [a for a in [*fields, *"CZYX"] if a in axes]
    expected = np.einsum(f"{axes}->{''.join(output_axes)}", array).reshape(
        -1, *(sizes[a] if a in axes else 1 for a in "CZYX")
    )

    def assert_planes_match(sources):
        actual = [
            [
                [source.read_plane(c, z) for z in range(source.slice_count)]
                for c in range(len(source.channel_names))
            ]
            for source in sources
        ]
        assert np.array_equal(actual, expected)

    if from_file:
        path = tmp_path_factory.mktemp("axes") / "a.tif"
        tifffile.imwrite(path, array, photometric="minisblack")
        with open_image_sources(path, axes) as sources:
            assert_planes_match(sources)
    else:
        assert_planes_match(create_array_sources(array, axes=axes))


@given(st.integers(1, 4), st.integers(1, 4), st.integers(1, 3))
def test_axes_option_reshapes_pages_to_several_axes(channels, slices, time_count):
    pages = np.arange(channels * slices * time_count)[:, None, None] * np.ones((24, 24))
    sources = create_array_sources(pages, axes=f"T{time_count}ZC{channels}YX")
    actual = [
        source.read_plane(c, z)[0, 0]
        for source in sources
        for z in range(slices)
        for c in range(channels)
    ]
    assert actual == list(range(len(pages)))


@pytest.mark.parametrize(
    ("axes", "message"),
    [("ZZYX", "once each"), ("XYZ", "then X"), ("ZCYX", "ZC2YX"), ("C4ZYX", "6 x")],
)
def test_invalid_axes_option_is_rejected(axes, message):
    with pytest.raises(InputError, match=message):
        tj_skeleton.analyze(np.zeros((6, 30, 30)), axes=axes)


@pytest.mark.parametrize("shape", [(2, 5, 30, 30), (200, 200, 30)])
def test_several_unnamed_axes_require_axes_option(tmp_path, shape):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros(shape, np.uint8))
    run_cli("analyze", tmp_path / "a.tif", "-o", tmp_path / "out").assert_refused("--axes")


VALID_STACKS = {
    "plain": {},
    "noisy": {"photons": 3},
    "tilted": {"tilt": 8},
    "folded": {"relief": 3.5, "slices": 16},
    "three flat slices": {"slices": 3, "relief": 0},
    "four without haze": {"slices": 4, "haze_fraction": 0},
    "stain almost lost": {"stain": {"lost_edge_fraction": 0.93}},
    "short, and almost lost": {"stain": {"lost_edge_fraction": 0.93}, "slices": 4, "relief": 0.3},
    "only nuclei": {"stain": {"border_level": 0, "nuclei": 1, "cytoplasm": 0.5}},
    "bright granules": {"stain": {"granules_per_cell": 25, "granule_level": 1.5}, "slices": 6},
}


@pytest.mark.parametrize("kind", VALID_STACKS)
def test_validate_stack_axes_accepts_valid_stacks(kind):
    for seed in range(2):
        planes = simulate_planes(seed, **VALID_STACKS[kind])
        for is_z_labelled in (True, False):
            validation = validate_stack_axes(
                planes.__getitem__,
                range(len(planes)),
                planes.max(axis=0),
                is_z_labelled=is_z_labelled,
            )
            assert not find_glare_slices(planes.__getitem__, range(len(planes)))
            assert (validation.problem, validation.warnings) == ("", ())


def test_validate_stack_axes_accepts_lamp_flicker(stains):
    intensity = simulate_focus_series(stains[0])
    intensity[5] *= 0.05
    planes = add_shot_noise(intensity)
    assert not validate_stack_axes(
        planes.__getitem__, range(9), planes.max(axis=0), is_z_labelled=True
    ).problem


@pytest.mark.parametrize("is_z_labelled", [True, False])
def test_time_series_is_rejected_even_if_labelled_as_z(stains, tmp_path, is_z_labelled):
    frames, path = (
        add_shot_noise([np.roll(stains[1], 3 * t, (0, 1)) for t in range(3)]),
        tmp_path / "a.tif",
    )
    write_hyperstack(path, frames, "ZYX") if is_z_labelled else tifffile.imwrite(
        path, frames[:, None]
    )
    run_cli("analyze", path, "-o", tmp_path / "out").assert_refused("time points", "--axes TYX")
    run_cli("analyze", path, "-o", tmp_path / "out", "--axes", "tyx").assert_ok()
    assert read_summary(tmp_path / "out")["image"].tolist() == ["a_t1", "a_t2", "a_t3"]


@pytest.mark.parametrize("pages", [(0, 1), (1, 0, 2), (0, 2), (0, 2, 2, 2, 2)])
@pytest.mark.parametrize("gain", [1, 8])
def test_unnamed_channel_pages_require_channel_option(stains, tmp_path, pages, gain):
    planes = add_shot_noise([stains[n] * (gain if n else 1) for n in pages])
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="minisblack", metadata=None)
    with pytest.raises(InputError, match="--axes CYX"):
        load_stack(tmp_path / "a.tif")
    for channel in (1, 2):
        stack, actual = load_stack(tmp_path / "a.tif", channel=channel)
        assert (actual == planes[channel - 1]).all() and "taken as channels" in stack.warnings[0]


@pytest.mark.parametrize("pages", [(0, 1), (0, 2), (0, 1, 2)])
def test_interleaved_channels_require_axes_option(stains, tmp_path, pages):
    zcyx = add_shot_noise(np.stack([simulate_focus_series(stains[n]) for n in pages], axis=1))
    tifffile.imwrite(tmp_path / "a.tif", zcyx.reshape(-1, *SHAPE), metadata=None)
    with pytest.raises(InputError, match=f"--axes ZC{len(pages)}YX"):
        load_stack(tmp_path / "a.tif", channel=1)
    assert (
        load_stack(tmp_path / "a.tif", channel=1, axes=f"ZC{len(pages)}YX")[1] == zcyx[:, 0]
    ).all()


def test_validate_stack_axes_detects_truncated_interleaved_channels(stains):
    pages = add_shot_noise(np.stack([simulate_focus_series(stains[n]) for n in (0, 1)], axis=1))
    planes = pages.reshape(-1, *SHAPE)[:17]
    validation = validate_stack_axes(
        planes.__getitem__, range(17), planes.max(axis=0), is_z_labelled=True
    )
    assert "2 interleaved channels" in validation.problem and "unfinished" in validation.remedy


def test_imagej_z_axis_is_trusted_only_with_slice_spacing(stains, tmp_path):
    planes = add_shot_noise(stains[:2])
    with pytest.raises(InputError, match="--axes CYX"):
        load_stack(write_hyperstack(tmp_path / "a.tif", planes, "ZYX"))
    assert (
        load_stack(write_hyperstack(tmp_path / "b.tif", planes, "ZYX", spacing=1))[0].warnings == ()
    )


def test_measured_z_axis_is_checked_only_for_two_layers(stains, tmp_path):
    slanting = [np.roll(stains[1], 3 * z, (0, 1)) for z in range(3)]
    layers = [*simulate_focus_series(stains[0], 7), *simulate_focus_series(stains[1, ::-1], 7)]
    for name, intensity in (("a.czi", slanting), ("b.czi", layers)):
        with czi.create_czi(str(tmp_path / name)) as file:
            for z, plane in enumerate(add_shot_noise(intensity)):
                file.write(plane[..., None], plane={"C": 0, "Z": z, "T": 0})
    assert len(load_stack(tmp_path / "a.czi")[1]) == 3
    with pytest.raises(InputError, match="two layers"):
        load_stack(tmp_path / "b.czi")


def test_find_glare_slices_ignores_stack_without_structure():
    planes = np.arange(5)[:, None, None] * np.ones(SHAPE)
    assert find_glare_slices(planes.__getitem__, range(5)) == []


@pytest.mark.parametrize("gain", [1, 0.5])
def test_two_layers_require_slices_or_axes_option(stains, tmp_path, gain):
    layers = add_shot_noise(
        [*simulate_focus_series(stains[0], 7), *simulate_focus_series(gain * stains[1, ::-1], 7)]
    )
    path = write_hyperstack(tmp_path / "a.tif", layers, "ZYX")
    with pytest.raises(InputError, match=r"two layers.*--slices 1-7 or --slices 8-14"):
        load_stack(path)
    assert load_stack(path, slices="1-7")[0].warnings == ()
    assert "two layers" in load_stack(path, axes="ZYX")[0].warnings[0]


@pytest.mark.parametrize(("glare_index", "level"), [(0, 3000), (5, 800), (9, 65535)])
@pytest.mark.parametrize("projection", ["surface", "max"])
def test_glare_slice_is_excluded(stains, tmp_path, glare_index, level, projection):
    clean = add_shot_noise(simulate_focus_series(stains[1] / 4))
    shaded = np.random.default_rng(1).poisson(level * np.linspace(1, 1.4, SHAPE[1]), SHAPE)
    planes = np.insert(clean, glare_index, shaded.clip(max=65535), axis=0)
    stack, actual = load_stack(
        write_hyperstack(tmp_path / "a.tif", planes, "ZYX"), projection=projection
    )
    assert (actual == clean).all() and (stack.max_projection == clean.max(axis=0)).all()
    assert stack.warnings == (
        f"Bright, featureless slices were left out as glare: {glare_index + 1}.",
    )


@pytest.mark.parametrize("count", [3, 4])
def test_planar_rgb_pages_are_read_as_slices(tmp_path, count):
    planes = simulate_planes(slices=count, relief=0, tilt=1.5)
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="rgb", planarconfig="separate")
    result = tj_skeleton.analyze(tmp_path / "a.tif")
    assert result.slices == count and "taken as slices" in result.notices[0]
    assert (load_stack(tmp_path / "a.tif", channel="green")[1] == planes[1]).all()


def test_channels_last_layout_is_inferred(stains, tmp_path):
    planes = add_shot_noise(stains[[0, 2]])
    tifffile.imwrite(tmp_path / "a.tif", np.dstack(planes))
    assert (load_stack(tmp_path / "a.tif", channel=2)[1] == planes[1]).all()
    assert (create_array_sources(np.dstack(planes))[0].read_plane(1, 0) == planes[1]).all()
