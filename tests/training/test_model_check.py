"""`train` reports the results that a new model changes, whatever the labels say."""

import json

import numpy as np
import onnx
import pytest

from helpers import ROOT
from tj_skeleton.training.model_check import compare_models, describe_changes

SHIPPED_MODEL = ROOT / "models/model.onnx"


def make_row(name, **after):
    values = {"cell_count": 100, "border_loss": 0.19, "recovered_fraction": 0.9}
    row = {f"{measure}_before": value for measure, value in values.items()}
    return {"image": name, **row, **{f"{key}_after": v for key, v in (values | after).items()}}


def test_same_model_recovers_the_erased_stain_and_changes_nothing(field):
    [row] = rows = compare_models({"a": field.image.astype(np.float32)}, None, SHIPPED_MODEL)
    assert row["recovered_fraction_after"] == pytest.approx(1, abs=0.25)
    assert describe_changes(rows) == []


def test_model_that_merges_cells_is_reported(field, tmp_path):
    model = onnx.load(SHIPPED_MODEL)
    [entry] = (entry for entry in model.metadata_props if entry.key == "tj_skeleton")
    entry.value = json.dumps(json.loads(entry.value) | {"border_threshold": 1.2})
    onnx.save(model, tmp_path / "model.onnx")
    rows = compare_models({"a": field.image.astype(np.float32)}, None, tmp_path / "model.onnx")
    assert describe_changes(rows)[0].startswith("cell_count in 1 of 1 images")


def test_describe_changes_names_the_image_with_the_largest_change():
    rows = [
        make_row("a", cell_count=105, border_loss=0.15),
        make_row("b", cell_count=50, border_loss=0.007),
        make_row("c", recovered_fraction=np.nan),
    ]
    assert describe_changes(rows) == [
        "cell_count in 1 of 3 images (100 -> 50 in b)",
        "border_loss in 2 of 3 images (0.19 -> 0.007 in b)",
        "recovered_fraction in 1 of 3 images (0.9 -> nan in c)",
    ]
