"""Results are never lost, and never attributed to the wrong image."""

import errno
import json
import shutil
import threading
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

import tj_skeleton
from helpers import read_summary, run_cli, write_hyperstack
from tj_skeleton.batch.runner import run_batch
from tj_skeleton.io.source_metadata import SourceMetadata, hash_files
from tj_skeleton.results import store
from tj_skeleton.results.manifest import lock_directory
from tj_skeleton.results.run_metadata import is_input_missing, read_all_run_metadata
from tj_skeleton.results.store import reserve_names
from tj_skeleton.settings import Settings
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.tracing.edits import Edit, Edits, get_edits_path

SIDE_PX = 96


@pytest.fixture(scope="module")
def images():
    """Eight fields. The maximum of each is 1000 + its index, which identifies it in a result."""
    images = [
        simulate_field(index, shape=(SIDE_PX, SIDE_PX), diameter_px=24).image for index in range(8)
    ]
    return [
        (image / image.max() * (1000 + index)).round().astype(np.uint16)
        for index, image in enumerate(images)
    ]


@pytest.fixture
def write_image(images, tmp_path):
    return lambda name, index, **options: write_hyperstack(
        tmp_path / name, images[index], "YX", **options
    )


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def run_analyze(source, output_directory, *options):
    return run_cli("analyze", source, "-o", output_directory, "--workers", 1, *options).assert_ok()


def read_stored_images(output_directory):
    """Return the image index and edit count of each result in the summary, by name."""
    return {
        row.image: (
            int(tifffile.imread(output_directory / row.image / "overlay.tif").max()) - 1000,
            row.edit_count,
        )
        for row in read_summary(output_directory).itertuples()
    }


def write_edit(output_directory, name):
    edit = Edit.from_xy("exclude", [[(0, 0), (40, 0), (0, 40)]], is_area=True)
    Edits((SIDE_PX, SIDE_PX), (edit,)).write_json(get_edits_path(output_directory, name))


def save_from_python(path, output_directory, **options):
    return tj_skeleton.analyze(path, edits_from=output_directory, **options).save(output_directory)


@pytest.fixture(params=["command", "python"])
def analyze_file(request, output_directory):
    """A function that analyses a file through the command line or Python, and returns the notices."""

    def analyze_in_python(path):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            save_from_python(path, output_directory)
        return " ".join(str(warning.message) for warning in caught)

    return (
        analyze_in_python
        if request.param == "python"
        else lambda path: run_analyze(path, output_directory).stderr
    )


def test_concurrent_batches_keep_all_rows(write_image, tmp_path, output_directory):
    for index in range(8):
        write_image(f"m{index // 4}/eye{index % 4}.tif", index)
    barrier = threading.Barrier(2, timeout=60)

    def wait_for_other_batch(outcomes, _):
        barrier.wait()
        return outcomes

    batches = [
        threading.Thread(
            target=run_batch,
            args=([tmp_path / mouse], output_directory, Settings()),
            kwargs={"workers": 1, "track_outcomes": wait_for_other_batch},
        )
        for mouse in ("m0", "m1")
    ]
    for method in (threading.Thread.start, threading.Thread.join):
        for batch in batches:
            method(batch)
    assert sorted(read_stored_images(output_directory).values()) == [
        (index, 0) for index in range(8)
    ]


def test_save_waits_for_directory_lock(write_image, output_directory):
    thread = threading.Thread(
        target=tj_skeleton.analyze(write_image("a.tif", 0)).save, args=(output_directory,)
    )
    with lock_directory(output_directory):
        thread.start()
        thread.join(0.3)
        assert thread.is_alive() and not read_all_run_metadata(output_directory)
    thread.join()
    assert read_stored_images(output_directory) == {"a": (0, 0)}


def test_same_filename_in_other_directory_does_not_replace_moved_result(
    write_image, analyze_file, tmp_path, output_directory
):
    analyze_file(write_image("m1/eye.tif", 0))
    write_edit(output_directory, "eye")
    analyze_file(tmp_path / "m1/eye.tif")
    (tmp_path / "m1").rename(tmp_path / "mouse 1")
    analyze_file(write_image("m2/eye.tif", 1))
    assert read_stored_images(output_directory) == {"eye": (0, 1), "m2_eye": (1, 0)}
    assert [
        is_input_missing(metadata) for metadata in read_all_run_metadata(output_directory).values()
    ] == [
        True,
        False,
    ]
    assert "moved or deleted: eye\n" in run_analyze(tmp_path / "m2", output_directory).stdout
    analyze_file(tmp_path / "mouse 1/eye.tif")
    assert read_stored_images(output_directory) == {"eye": (0, 1), "m2_eye": (1, 0)}
    assert not any(map(is_input_missing, read_all_run_metadata(output_directory).values()))


def test_replaced_image_is_archived_and_can_be_restored(
    write_image, analyze_file, output_directory
):
    analyze_file(write_image("eye.tif", 0))
    write_edit(output_directory, "eye")
    assert "superseded/eye" in analyze_file(write_image("eye.tif", 1))
    assert read_stored_images(output_directory) == {"eye": (1, 0)}
    analyze_file(write_image("archive/first.tif", 0))
    assert read_stored_images(output_directory) == {"eye": (1, 0), "first": (0, 1)}


def test_renamed_file_keeps_edits(write_image, analyze_file, tmp_path, output_directory):
    analyze_file(write_image("eye.tif", 0))
    write_edit(output_directory, "eye")
    assert "renamed" in analyze_file((tmp_path / "eye.tif").rename(tmp_path / "left.tif"))
    assert read_stored_images(output_directory) == {"left": (0, 1)}


def test_resaved_file_keeps_edits(write_image, analyze_file, output_directory):
    analyze_file(write_image("eye.tif", 0))
    write_edit(output_directory, "eye")
    analyze_file(write_image("eye.tif", 0, pixel_size_um=0.25))
    assert (
        read_stored_images(output_directory) == {"eye": (0, 1)}
        and read_summary(output_directory)["pixel_size_um"][0] == 0.25
    )


def test_removed_fields_leave_summary(
    images, write_image, analyze_file, tmp_path, output_directory
):
    run_analyze(write_hyperstack(tmp_path / "a.tif", np.array(images[:3]), "TYX"), output_directory)
    analyze_file(write_image("a.tif", 3))
    assert read_stored_images(output_directory) == {"a": (3, 0)} and list(
        read_all_run_metadata(output_directory)
    ) == ["a"]


@pytest.mark.filterwarnings("ignore:.*Many links")  # the frames are unrelated images
def test_saving_one_field_keeps_other_fields(images, tmp_path, output_directory):
    path = write_hyperstack(tmp_path / "a.tif", np.array(images[:2]), "TYX")
    run_analyze(path, output_directory)
    save_from_python(
        write_hyperstack(path, np.array(images[:2]), "TYX", 0.25), output_directory, field=2
    )
    assert read_stored_images(output_directory) == {"a_t1": (0, 0), "a_t2": (1, 0)}


def test_replaced_image_in_renamed_directory_takes_over_name(
    write_image, tmp_path, output_directory
):
    write_image("data/m1.tif", 0), write_image("data/m2.tif", 1)
    run_analyze(tmp_path / "data", output_directory)
    (tmp_path / "data").rename(tmp_path / "data 2")
    write_image("data 2/m1.tif", 2)
    assert "1 analysed, 1 unchanged" in run_analyze(tmp_path / "data 2", output_directory).stdout
    assert read_stored_images(output_directory) == {"m1": (2, 0), "m2": (1, 0)}


def test_copied_file_gets_own_row_and_warning(write_image, tmp_path, output_directory):
    shutil.copy(write_image("in/a.tif", 0), tmp_path / "in/b.tif")
    assert "identical: a = b" in run_analyze(tmp_path / "in", output_directory).stdout


@settings(max_examples=8)
@given(st.lists(st.permutations(range(4)), min_size=1, max_size=2))
def test_permuted_files_get_their_own_results_and_edits(images, tmp_path_factory, permutations):
    directory = tmp_path_factory.mktemp("shuffled")
    for order in [range(4), *permutations]:
        for name, index in zip("abc", order, strict=False):
            write_hyperstack(directory / f"in/{name}.tif", images[index], "YX")
        run_analyze(directory / "in", directory / "out")
        if order == range(4):
            write_edit(directory / "out", "a")
    assert read_stored_images(directory / "out") == {
        name: (index, index == 0) for name, index in zip("abc", order, strict=False)
    }


def test_user_summary_is_not_replaced(write_image, output_directory):
    output_directory.mkdir()
    (output_directory / "summary.csv").write_text("image,notes\n")
    run_cli("analyze", write_image("a.tif", 0), "-o", output_directory).assert_refused(
        "summary.csv", "Rename"
    )
    with pytest.raises(tj_skeleton.InputError, match="Rename"):
        save_from_python(write_image("a.tif", 0), output_directory)
    assert (output_directory / "summary.csv").read_text() == "image,notes\n"


def test_only_generated_maps_are_removed(write_image, output_directory):
    run_analyze(write_image("a.tif", 0), output_directory)
    run_cli("colour-map", output_directory / "a", "area_um2").assert_ok()
    user_filenames = ["map-cells-solidity.png", "map-of-the-slide.png"]
    for name in user_filenames:
        (output_directory / "a" / name).write_text("mine")
    run_cli("colour-map", output_directory / "a", "solidity").assert_refused("Rename")
    run_analyze(write_image("a.tif", 0), output_directory, "--break-threshold", 0.3)
    assert sorted(path.name for path in output_directory.glob("a/map-*")) == user_filenames


def test_user_file_is_kept_when_its_name_becomes_generated(write_image, output_directory):
    metadata_path = save_from_python(write_image("a.tif", 0), output_directory) / "run.json"
    metadata = json.loads(metadata_path.read_text())
    metadata["files"].remove("breaks.csv")
    del metadata["file_crc32"]["breaks.csv"]
    metadata_path.write_text(json.dumps(metadata))
    (output_directory / "a/breaks.csv").write_text("mine")
    run_analyze(write_image("a.tif", 0), output_directory, "--break-threshold", 0.3)
    assert (output_directory / "a/your-breaks.csv").read_text() == "mine"


def test_other_channel_archives_previous_result(images, tmp_path, output_directory):
    path = write_hyperstack(tmp_path / "a.tif", np.array(images[:2]), "CYX")
    run_analyze(path, output_directory, "--channel", 1)
    cells = (output_directory / "a/cells.csv").read_bytes()
    assert "superseded/a-channel-1" in run_analyze(path, output_directory, "--channel", 2).stderr
    assert read_stored_images(output_directory) == {"a": (1, 0)}
    assert (output_directory / "superseded/a-channel-1/cells.csv").read_bytes() == cells


def test_changed_settings_are_reported(write_image, analyze_file, output_directory):
    run_analyze(path := write_image("a.tif", 0), output_directory, "--break-threshold", 0.3)
    assert "--break-threshold was 0.3 and is now 0.25" in analyze_file(path)
    assert "other settings" not in analyze_file(path)


def test_python_result_is_up_to_date_for_command_line(write_image, output_directory):
    save_from_python(path := write_image("a.tif", 0), output_directory)
    assert "1 unchanged" in run_analyze(path, output_directory).stdout


def test_report_rejects_ambiguous_replacement(write_image, tmp_path, output_directory):
    run_analyze(write_image("data/m1.tif", 0), output_directory)
    (tmp_path / "data").rename(tmp_path / "new")
    run_analyze(write_image("new/m1.tif", 1), output_directory)
    sheet = tmp_path / "sheet.csv"
    sheet.write_text("image,animal,group\nm1,a,g\n")
    run_cli("report", output_directory, "--samples", sheet).assert_refused("list new_m1 instead")


def test_sample_sheet_named_animals_is_not_replaced(write_image, output_directory):
    run_analyze(write_image("a.tif", 0), output_directory)
    (sheet := output_directory / "animals.csv").write_text("image,animal,group\na,m1,g\n")
    run_cli("report", output_directory, "--samples", sheet).assert_refused("animals.csv")
    assert sheet.read_text() == "image,animal,group\na,m1,g\n"


def swap_directories(first, second):
    temporary = first.rename(first.with_name("temporary"))
    second.rename(first)
    temporary.rename(second)


@pytest.mark.parametrize("route", ["batch", "batch after a move", "one file at a time"])
@pytest.mark.parametrize("subpath", ["eye.tif", "left/eye.tif"])
def test_swapped_directories_exchange_results_and_edits(
    write_image, tmp_path, output_directory, route, subpath
):
    write_image(f"in/m1/{subpath}", 0), write_image(f"in/m2/{subpath}", 1)
    run_analyze(root := tmp_path / "in", output_directory)
    first_name, second_name = read_stored_images(output_directory)
    write_edit(output_directory, first_name)
    swap_directories(root / "m1", root / "m2")
    if route == "batch after a move":
        root = root.rename(tmp_path / "moved")
    sources = sorted(root.rglob("*.tif")) if route == "one file at a time" else [root]
    notices = "".join(run_analyze(source, output_directory).stderr for source in sources)
    assert f"moved here from {second_name}" in notices
    assert read_stored_images(output_directory) == {first_name: (1, 0), second_name: (0, 1)}
    paths = [run["source"]["path"] for run in read_all_run_metadata(output_directory).values()]
    assert paths == [str(root / mouse / subpath) for mouse in ("m1", "m2")]
    assert not (output_directory / "superseded").exists()
    assert "0 analysed, 2 unchanged" in run_analyze(root, output_directory).stdout


def test_renumbered_directories_get_matching_names(write_image, tmp_path, output_directory):
    write_image("in/m1/eye.tif", 0), write_image("in/m2/eye.tif", 1)
    run_analyze(root := tmp_path / "in", output_directory)
    write_edit(output_directory, "m2_eye")
    (root / "m2").rename(root / "m3"), (root / "m1").rename(root / "m2")
    write_image("in/m1/eye.tif", 2)
    run_analyze(root, output_directory)
    expected = {"m1_eye": (2, 0), "m2_eye": (0, 0), "m3_eye": (1, 1)}
    assert read_stored_images(output_directory) == expected


def test_kept_name_of_renamed_directory_is_reported(write_image, tmp_path, output_directory):
    write_image("in/m1/eye.tif", 0), write_image("in/m2/eye.tif", 1)
    run_analyze(root := tmp_path / "in", output_directory)
    (root / "m1").rename(root / "m7")
    assert (
        "m1 to m7. Its results keep the name m1_eye" in run_analyze(root, output_directory).stderr
    )
    assert read_stored_images(output_directory) == {"m1_eye": (0, 0), "m2_eye": (1, 0)}


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(st.permutations(range(5)), st.lists(st.integers(0, 3), min_size=1, unique=True)),
        max_size=4,
    )
)
def test_edits_follow_images_and_names_follow_paths(images, tmp_path_factory, steps):
    """Each step permutes the images over four paths, then reserves names for some of the paths."""
    root = tmp_path_factory.mktemp("permuted")
    directory, names = root / "out", ["m1_a", "m1_b", "m2_a", "m2_b"]
    paths = [root / f"{name.replace('_', '/')}.tif" for name in names]
    seen_images = set()
    for order, indices in [(range(4), range(4)), *steps]:
        for path, image_index in zip(paths, order, strict=False):
            write_hyperstack(path, images[image_index], "YX")
        inputs = [
            replace(SourceMetadata.from_path(paths[i]), sha256=hash_files(paths[i]))
            for i in indices
        ]
        reservations = reserve_names(directory, inputs, whole_files=True)
        for index, reservation in zip(indices, reservations, strict=True):
            assert reservation.origin.name == names[index]
            edits_path = get_edits_path(directory, names[index])
            if order[index] not in seen_images:
                assert not edits_path.exists()
                edits_path.write_text(str(order[index]))
                seen_images.add(order[index])
            assert edits_path.read_text() == str(order[index])


def test_failed_move_does_not_separate_result_from_edits(
    write_image, output_directory, monkeypatch
):
    run_analyze(path := write_image("eye.tif", 0), output_directory)
    write_edit(output_directory, "eye")
    path, move_path = path.rename(path.with_name("left.tif")), store.move_path

    def move_only_directories(source, destination):
        if source.is_file():
            raise OSError(errno.EIO, "Input/output error")
        move_path(source, destination)

    with monkeypatch.context() as patch:
        patch.setattr(store, "move_path", move_only_directories)
        run_cli("analyze", path, "-o", output_directory).assert_refused("Input/output error")
    run_analyze(path, output_directory)
    assert read_stored_images(output_directory) == {"left": (0, 1)}


def test_added_column_survives_reanalysis(write_image, analyze_file, tmp_path, output_directory):
    run_analyze(path := write_image("a.tif", 0), output_directory, "--break-threshold", 0.3)
    table = output_directory / "a/cells.csv"
    pd.read_csv(table).assign(phenotype="normal").to_csv(table, index=False)
    modified = table.read_bytes()
    assert "cells.csv had been modified, and is kept as your-cells.csv" in analyze_file(path)
    assert "phenotype" not in table.read_text()
    table.write_text("second modification")
    run_analyze(path, output_directory, "--break-threshold", 0.4)
    copies = {path.name: path.read_bytes() for path in table.parent.glob("your-*")}
    assert copies == {"your-cells.csv": modified, "your-your-cells.csv": b"second modification"}


def test_every_modified_result_file_is_copied(write_image, tmp_path, output_directory):
    run_analyze(write_image("a.tif", 0), output_directory)
    modified = {}
    for path in (output_directory / "a").iterdir():
        content = path.read_bytes()
        is_metadata = path.name == "run.json"
        path.write_bytes(
            content.replace(b"{", b'{"note": 1,', 1) if is_metadata else content + b" "
        )
        modified[f"your-{path.name}"] = path.read_bytes()
    # The copies are inside the input directory, and must not become inputs.
    for threshold in (0.3, 0.4):
        run_analyze(tmp_path, output_directory, "--break-threshold", threshold)
    assert {p.name: p.read_bytes() for p in output_directory.glob("a/your-*")} == modified
    assert read_stored_images(output_directory) == {"a": (0, 0)}


def test_unmodified_result_leaves_no_copies(write_image, tmp_path, output_directory):
    run_analyze(write_image("in/a.tif", 0), output_directory)
    run_analyze((tmp_path / "in").rename(tmp_path / "moved"), output_directory, "--pixel-size", 1)
    assert not [*output_directory.glob("a/your-*"), *output_directory.glob("superseded")]


def test_result_without_metadata_is_archived(write_image, output_directory):
    run_analyze(path := write_image("a.tif", 0), output_directory)
    (output_directory / "a/run.json").unlink()
    (output_directory / "a/cells.csv").write_text("modified")
    assert "superseded/a-previous" in run_analyze(path, output_directory).stderr
    assert (output_directory / "superseded/a-previous/cells.csv").read_text() == "modified"
