"""Migration from version 0.2.0, whose results have no pixel checksum and no manifest."""

import json
from pathlib import Path

import pandas as pd
import pytest
import tifffile

from helpers import read_summary, run_cli, write_hyperstack
from tj_skeleton.io.source_metadata import SourceMetadata
from tj_skeleton.results.run_metadata import read_all_run_metadata
from tj_skeleton.results.store import find_stored_result, reserve_names

pytestmark = pytest.mark.parametrize("version", ["0.2.0"])
RESULTS, MODEL_OPTION = Path("results"), ("--model", "model/model.onnx")
WINDOW_SHA256 = "0123456789ab" + "f" * 52


def set_stack_source(path, field=""):
    """Change the source of the result `stack`, which was saved from Python without a checksum."""
    metadata = json.loads((RESULTS / "stack/run.json").read_bytes())
    metadata["source"] |= {"path": path and str(Path(path).absolute()), "field": field}
    (RESULTS / "stack/run.json").write_text(json.dumps(metadata))


def count_stored_edits():
    return {name: len(run["edits"]) for name, run in read_all_run_metadata(RESULTS).items()}


@pytest.mark.parametrize("stack_name", ["stack", "renamed"])
def test_model_and_edits_give_same_cells(stack_name):
    expected = read_summary(RESULTS)["cell_count"].tolist()
    Path("images/stack.tif").rename(f"images/{stack_name}.tif")
    run_cli("analyze", "images", "-o", RESULTS, *MODEL_OPTION, "--cell-diameter", 31).assert_ok()
    assert count_stored_edits() == {"plane": 6, stack_name: 1}
    summary = read_summary(RESULTS)
    assert summary["cell_count"].tolist() == pytest.approx(expected, abs=1)
    # Whether the two edits of breaks have an effect depends on the shipped model, which grades.
    assert summary["edit_count"][0] >= 3 and summary["edit_count"][1] == 1


def test_model_is_scored_on_labels():
    run_cli("evaluate", "labelled", "-o", "scores", *MODEL_OPTION).assert_ok()
    assert pd.read_csv("scores/scores.csv")["junction_f1"].min() > 0.9


@pytest.mark.parametrize("is_same_image", [True, False])
def test_result_without_checksum_is_matched_by_pixels(is_same_image):
    set_stack_source(path := Path("images/stack.tif"))
    stack = tifffile.imread(path)
    write_hyperstack(path, stack if is_same_image else stack[:, ::-1], "ZYX")
    run_cli("analyze", path, "-o", RESULTS, *MODEL_OPTION).assert_ok()
    assert count_stored_edits() == {"plane": 6, "stack": is_same_image}
    assert (RESULTS / "superseded/stack.edits.json").exists() != is_same_image


@pytest.mark.parametrize(
    ("path", "field", "name", "is_confirmed"),
    [
        (None, "", "stack", False),
        ("images/left eye", "", "left eye", False),
        ("images/a.lif - Series 1", WINDOW_SHA256[:12], "a.lif - Series 1", True),
    ],
)
def test_window_result_is_migrated_once(path, field, name, is_confirmed):
    set_stack_source(path, field)
    window = SourceMetadata(name=name, sha256=WINDOW_SHA256, in_window=True)
    assert find_stored_result(RESULTS, window).edits
    [reservation] = reserve_names(RESULTS, [window], whole_files=False)
    assert ("by name alone" in " ".join(reservation.notices)) != is_confirmed
    assert count_stored_edits() == {"plane": 6, name: 1}
    assert find_stored_result(RESULTS, window).edits
    other_window = SourceMetadata(name=name, sha256="e" * 64, in_window=True)
    assert not find_stored_result(RESULTS, other_window).edits


def test_modified_window_does_not_take_result_of_its_file():
    set_stack_source("images/stack.tif")
    window = SourceMetadata(name="stack", sha256=WINDOW_SHA256, in_window=True)
    assert not find_stored_result(RESULTS, window).edits


def test_modified_report_table_is_backed_up():
    modified = (RESULTS / "animals.csv").read_bytes() + b"c,treated,1\n"
    (RESULTS / "animals.csv").write_bytes(modified)
    run_cli("report", RESULTS, "--samples", "samples.csv", "--control", "control").assert_ok()
    assert (RESULTS / "superseded/version-0.2/animals.csv").read_bytes() == modified
