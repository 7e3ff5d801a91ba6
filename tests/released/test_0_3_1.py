"""Migration from version 0.3.1, which had `names.json` and `files.json` in place of the manifest."""

from pathlib import Path

import pytest

import tj_skeleton
from helpers import read_summary, run_cli
from tj_skeleton.io.source_metadata import hash_files

pytestmark = pytest.mark.parametrize("version", ["0.3.1"])
RESULTS = Path("results")


def list_state_files():
    return sorted(path.name for path in RESULTS.glob(".tj-skeleton/*.json"))


def test_edits_are_read_without_migration():
    result = tj_skeleton.analyze("replaced.tif", channel=1, edits_from=RESULTS)
    assert result.summary["edit_count"] == 1
    assert list_state_files() == ["files.json", "names.json"]


def test_archived_edits_are_restored_after_migration():
    run_cli("report", RESULTS, "--samples", "samples.csv", "--control", "control").assert_ok()
    assert list_state_files() == ["manifest.json", "report-options.json"]
    run_cli("analyze", "replaced.tif", "-o", RESULTS, "--channel", 1).assert_ok()
    summary = read_summary(RESULTS)
    edit_counts = dict(zip(summary["image"], summary["edit_count"], strict=True))
    assert edit_counts == {"m1_eye": 3, "m2_eye": 0, "replaced": 1}


def test_modified_summary_is_not_replaced():
    modified = (RESULTS / "summary.csv").read_bytes().replace(b"m1_eye", b"left")
    (RESULTS / "summary.csv").write_bytes(modified)
    run_cli("analyze", "images", "-o", RESULTS, "--channel", 1).assert_refused("summary.csv")
    assert (RESULTS / "summary.csv").read_bytes() == modified


def test_analysis_runs_with_stored_model():
    """The model is untrained, so only its use is checked."""
    result = tj_skeleton.analyze("replaced.tif", channel=1, model="model/model.onnx")
    assert result.model_sha256 == hash_files(Path("model/model.onnx"))
