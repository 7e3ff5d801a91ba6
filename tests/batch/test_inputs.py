"""Input discovery, and the grouping of one-plane files into images."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import tj_skeleton
from helpers import read_summary, run_cli
from tj_skeleton.batch.inputs import find_images
from tj_skeleton.io.plane_sets import group_plane_files

ZCYX = np.random.default_rng(0).integers(0, 255, (11, 2, 30, 40), np.uint8)
IMAGES = [
    "eye.tif", "deep/er/b.CZI", "c.bmp", "double_label.png", "masked_observer.tif", "e.oir",
    "f.ome.zarr", "g.oif", "thumbnailed.tif",
]  # fmt: skip
SKIPPED_FILES = [
    "eye_cp_masks.png", "eye_seg.npy", "eye_labels.tif", "Mask of eye.tif", "eye_Probabilities.tif",
    "eye.skeleton.png", "eye.breaks.png", "eye_w1_thumb_1.tif", ".hidden.tif", "d.webp", "d.jp2",
    "eye_Object Predictions.tif", "eye_overlay.tif",
]  # fmt: skip
IN_SKIPPED_DIRECTORIES = [
    "$RECYCLE.BIN/S-1/a.tif", "System Volume Information/a.tif", "__MACOSX/a.tif", "masks/a.png",
    "Thumbnails/a.jpg", "MetaData/LeicaLogo.jpg", "eye/handCorrection.tif", "eye/vertices.tif",
    ".Trash-1000/files/a.tif",
]  # fmt: skip
IGNORED_FILES = ["notes.txt", "._eye.tif", ".git/index", "g.oif.files/s.tif", "f.ome.zarr/0/a.tif"]


@pytest.fixture
def directory(tmp_path):
    for name in [*IGNORED_FILES, *IMAGES, *SKIPPED_FILES, *IN_SKIPPED_DIRECTORIES]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


def test_every_image_file_is_an_input_or_is_reported(directory):
    lines = []
    assert set(find_images([directory], lines.append)) == {directory / name for name in IMAGES}
    reported = {name for line in lines for name in line.partition(": ")[2][:-1].split(", ")}
    assert reported == {
        *SKIPPED_FILES,
        *(name.partition("/")[0] for name in IN_SKIPPED_DIRECTORIES),
    }


def test_patterns_skip_files_but_explicit_paths_do_not(directory):
    filenames = {path.name for path in find_images([directory / "**/*.png"])}
    assert filenames == {"double_label.png"}
    assert find_images([directory / "Mask of eye.tif"]) == [directory / "Mask of eye.tif"]
    assert find_images([directory / "eye.tif", directory / "eye_cp_masks.png"]) == [
        directory / "eye.tif"
    ]
    run_cli("analyze", directory / "eye_cp_masks.png", "-o", directory / "out").assert_refused(
        "masks"
    )


def test_unreadable_directory_is_reported_and_others_finish(field_file, tmp_path, monkeypatch):
    (unreadable := field_file.parent / "locked").mkdir()
    iterdir = Path.iterdir

    def iterdir_or_raise(path):
        if path == unreadable:
            raise PermissionError(13, "Permission denied")
        return iterdir(path)

    monkeypatch.setattr(Path, "iterdir", iterdir_or_raise)
    run = run_cli("analyze", field_file.parent, "-o", tmp_path / "out").assert_ok()
    assert "unreadable: locked" in run.stderr


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("Series001_z{z:02}_ch{c:02}.tif", "Series001"),
        ("ZO1 C1_z{z}c{c}_ORG.png", "ZO1 C1_ORG"),
        ("eye_XY01_Z{z:03}_CH{c}.tif", "eye_XY01"),
        ("s_C{c:03}Z{z:03}.tif", "s"),
        ("eye_c{c:03}_z{z:03}.tif", "eye"),
        ("img_channel{c:03}_position000_z{z:03}.tif", "img_position000"),
        ("r01c02f01p{z:02}-ch{c}sk1.tiff", "r01c02f01sk1"),
    ],
)
def test_plane_files_form_one_image(tmp_path, pattern, name):
    for z, c in np.ndindex(11, 2):
        Image.fromarray(ZCYX[z, c]).save(tmp_path / pattern.format(z=z, c=c))
    ((path, planes),) = group_plane_files(find_images([tmp_path]), None).items()
    with planes.open_sources(path) as (source,):
        assert (
            np.array([[source.read_plane(c, z) for c in (0, 1)] for z in range(11)]) == ZCYX
        ).all()
        assert source.name == name and "22 files" in source.warnings[0]
    assert len(group_plane_files(find_images([tmp_path]), "YX")) == 22


@pytest.mark.parametrize(
    ("pattern", "array"),
    [
        ("mouse_c{}.tif", ZCYX[0, 0]),
        ("ch{}_left.tif", ZCYX[0, 0]),
        ("C{}_z01.tif", ZCYX[0, 0]),
        ("eye_t{}_z01.tif", ZCYX[0, 0]),
        ("zone_z{}.tif", ZCYX[:, 0]),
    ],
)
def test_separate_images_are_not_grouped(tmp_path, pattern, array):
    for n in (1, 2):
        tifffile.imwrite(tmp_path / pattern.format(n), array)
    assert list(group_plane_files(find_images([tmp_path]), None).values()) == [None, None]


@pytest.mark.parametrize("pattern", ["eye_ch0{}.tif", "eye_CH{}.tif", "eye_c00{}.tif"])
def test_channel_files_form_one_image(tmp_path, pattern):
    for c in (0, 1):
        tifffile.imwrite(tmp_path / pattern.format(c + 1), ZCYX[0, c])
    ((path, planes),) = group_plane_files(find_images([tmp_path]), None).items()
    with planes.open_sources(path) as (source,):
        assert source.name == "eye" and (source.read_plane(1, 0) == ZCYX[0, 1]).all()


@pytest.mark.parametrize(("slice_numbers", "is_missing"), [((0, 1, 3), True), ((0, 2, 4), False)])
def test_gap_in_slice_numbers_gives_notice(tmp_path, slice_numbers, is_missing):
    for z in slice_numbers:
        tifffile.imwrite(tmp_path / f"eye_z{z}.tif", ZCYX[z, 0])
    ((path, planes),) = group_plane_files(find_images([tmp_path]), None).items()
    with planes.open_sources(path) as (source,):
        assert ("may be missing" in source.warnings[-1]) == is_missing


def test_leica_rgb_export_is_analysed_once(field, tmp_path):
    (export := tmp_path / "in").mkdir()
    grey = (field.image[:200, :200] // 3).astype(np.uint8)
    for z, gain in enumerate((0.3, 1, 0.3)):
        for c, (image, tint) in enumerate(((grey[::-1], (0, 0, gain)), (grey, (0, gain, 0)))):
            rgb_image = (image[..., None] * tint).astype(np.uint8)
            tifffile.imwrite(export / f"eye_z{z:02}_ch{c:02}.tif", rgb_image)
    run_cli("analyze", export, "-o", tmp_path / "out").assert_refused("2 (ch01)", "--channel")
    command = ("analyze", export, "-o", tmp_path / "out", "--channel", "ch01")
    assert "6 files" in run_cli(*command).assert_ok().stderr
    assert read_summary(tmp_path / "out")["image"].tolist() == ["eye"]
    assert "1 unchanged" in run_cli(*command).stdout
    result = tj_skeleton.analyze(export, channel=2, projection="max")
    assert (result.projection == grey).all()
    (export / "eye_z01_ch01.tif").unlink()
    assert "Slice 2 of channel 2 is missing" in run_cli(*command).stderr
