"""Finding an image's mask under Cellpose's names, and reading the plane that belongs to it."""

import os

import numpy as np
import pytest
import tifffile

from helpers import read_summary, run_cli, write_hyperstack
from tj_skeleton.errors import InputError
from tj_skeleton.io.cellpose import read_npy_mask
from tj_skeleton.io.mask_files import find_mask_path
from tj_skeleton.io.source_metadata import SourceMetadata
from tj_skeleton.settings import Settings


@pytest.mark.parametrize(
    ("image", "name", "labels", "mask", "others"),
    [
        ("36.ome.tif", "36", ".", "36.ome_cp_masks.tif", []),
        ("eye.tif", "eye", ".", "eye_seg.npy", []),
        ("eye.tif", "eye", ".", "masks/eye_cp_masks.png", []),
        (
            "a/eye.tif",
            "a_eye",
            ".",
            "a/eye_cp_masks.tif",
            ["b/eye_cp_masks.tif", "eye_cp_masks.tif"],
        ),
        ("in/a/eye.tif", "a_eye", "out", "out/a/eye_cp_masks.tif", ["out/b/eye_cp_masks.tif"]),
        ("eye_ch00.tif", "eye", ".", "eye_ch00_cp_masks.tif", ["eye_ch01.tif"]),
        (
            "eye_ch00.tif",
            "eye",
            ".",
            "eye_ch01_cp_masks.tif",
            ["eye_ch01.tif", "eye_ch00_cp_masks.tif"],
        ),
    ],
)
def test_find_mask_path(image, name, labels, mask, others, tmp_path):
    for path in (image, mask, *others):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    settings = Settings(labels=tmp_path / labels, channel=2)
    origin = SourceMetadata.from_path(tmp_path / image, name=name)
    assert find_mask_path(settings, origin) == tmp_path / mask


def test_masks_of_several_slices_are_ambiguous(tmp_path):
    for name in ("eye_z1", "eye_z2", "eye_z1_cp_masks", "eye_z2_cp_masks"):
        (tmp_path / f"{name}.tif").touch()
    origin = SourceMetadata.from_path(tmp_path / "eye_z1.tif", name="eye")
    with pytest.raises(InputError, match="masks for 2 planes of eye"):
        find_mask_path(Settings(labels=tmp_path), origin)


@pytest.mark.parametrize("order", "CF")
def test_seg_npy_is_read_without_running_its_code(order, tmp_path):
    class Callback:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    masks = np.arange(600, dtype=np.uint16).reshape(20, 30).copy(order)
    entries = {"flows": [np.ones(3)], "diameter": np.float64(30), "extra": Callback()}
    np.save(path := tmp_path / "eye_seg.npy", entries | {"masks": masks})
    assert np.array_equal(read_npy_mask(path), masks)
    assert not (tmp_path / "created").exists()
    np.save(path, entries)
    with pytest.raises(InputError, match="--save_tif"):
        read_npy_mask(path)


@pytest.fixture
def movie(field, tmp_path):
    """Write a movie of two different crops. Return its path, and the labels of each frame."""
    crops = (np.s_[:130, :130], np.s_[200:330, 250:380])
    frames = np.array([field.image[crop] for crop in crops])
    labels = np.array([field.mosaic.regions[crop] + 1 for crop in crops], np.uint16)
    return write_hyperstack(tmp_path / "in/movie.tif", frames, "TYX"), labels


@pytest.mark.parametrize("kind", ["pages", "hyperstack", "seg.npy"])
def test_label_movie_gives_each_time_point_its_frame(movie, kind, tmp_path):
    path, labels = movie
    labels_path = path.parent
    if kind == "pages":
        tifffile.imwrite(path.with_name("movie_cp_masks.tif"), labels)
    elif kind == "hyperstack":
        labels_path = write_hyperstack(tmp_path / "tracked.tif", labels, "TYX")
    else:
        np.save(path.with_name("movie_seg.npy"), {"masks": labels})
    options = ("-o", tmp_path / "out", "--workers", 1, "--labels", labels_path)
    run_cli("analyze", path.parent, *options).assert_ok()
    assert read_summary(tmp_path / "out").break_count.tolist() == [0, 0]
    for number, frame in enumerate(labels, 1):
        cells = np.genfromtxt(
            tmp_path / f"out/movie_t{number}/cells.csv", delimiter=",", names=True
        )
        assert len(cells) > 3 and np.isin(cells["mask_label"], frame).all()


@pytest.mark.parametrize(("frames", "message"), [([0, 1, 1], "has 3 planes"), (0, "has no mask")])
def test_label_movie_of_another_length_is_refused(movie, frames, message, tmp_path):
    path, labels = movie
    tifffile.imwrite(path.with_name("movie_masks.tif"), labels[frames], photometric="minisblack")
    run = run_cli("analyze", path, "-o", tmp_path / "out", "--workers", 1, "--labels", path.parent)
    assert run.exit_code == 1 and run.stderr.count(message) >= 2
