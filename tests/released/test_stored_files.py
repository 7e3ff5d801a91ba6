"""Files that each released version wrote from simulated images are read without loss.

No assertion here or in the other modules depends on the exact output of the shipped model.
"""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from PIL import Image

from helpers import read_summary, run_cli
from tj_skeleton.evaluation.labels import find_labelled_images, read_labels
from tj_skeleton.inference.model import load_model
from tj_skeleton.measures.pooling import pool_measures
from tj_skeleton.results.run_metadata import get_stored_ratios, read_all_run_metadata
from tj_skeleton.tracing.edits import load_edits
from tj_skeleton.training.checkpoints import load_checkpoint

pytestmark = pytest.mark.parametrize("version", ["0.2.0", "0.3.1"])
RESULTS = Path("results")


def test_results_keep_every_value():
    runs = read_all_run_metadata(RESULTS)
    for row in read_summary(RESULTS).to_dict("records"):
        actual = {name: runs[row["image"]]["summary"][name] for name in row}
        assert actual == pytest.approx({k: None if pd.isna(v) else v for k, v in row.items()})
    animals = pd.read_csv(RESULTS / "animals.csv").to_dict("records")
    for animal, run in zip(animals, runs.values(), strict=True):
        pooled = pool_measures([get_stored_ratios(run)])
        for column in animal.keys() - {"animal", "group", "image_count"}:
            assert pooled[column] == pytest.approx(animal[column], rel=1e-6, nan_ok=True)


def test_results_give_same_report_table_and_figures():
    expected = pd.read_csv(RESULTS / "animals.csv")
    run_cli("report", RESULTS, "--samples", "samples.csv", "--control", "control").assert_ok()
    actual = pd.read_csv(RESULTS / "animals.csv")
    pd.testing.assert_frame_equal(actual[expected.columns], expected, check_dtype=False)
    directory = RESULTS / read_summary(RESULTS)["image"][0]
    run_cli("colour-map", directory, "area_um2").assert_ok()
    run_cli("figure", directory, "-o", "figure.svg").assert_ok()
    assert 'id="edge"' in Path("figure.svg").read_text("utf-8")


def test_edits_keep_every_value():
    paths = list(RESULTS.rglob("*.edits.json"))
    assert len(paths) == 2
    for path in paths:
        assert json.loads(json.dumps(load_edits(path).to_json())) == json.loads(path.read_bytes())


def test_reanalysis_applies_edits_and_archives_previous_tables():
    expected = read_all_run_metadata(RESULTS)
    for name in expected:
        (RESULTS / name / "cells.csv").write_text(f"modified {name}")
    run_cli("analyze", "images", "-o", RESULTS, "--channel", 1, "--workers", 1).assert_ok()
    actual = read_all_run_metadata(RESULTS)
    assert list(actual) == list(expected)
    for name, run in actual.items():
        assert run["edits"] == expected[name]["edits"]
        assert run["summary"]["excluded_fraction"] == pytest.approx(
            expected[name]["summary"]["excluded_fraction"], abs=0.005
        )
        assert (RESULTS / f"superseded/{name}-previous/cells.csv").read_text() == f"modified {name}"


def test_labels_keep_every_pixel_and_point():
    [path] = find_labelled_images(Path("labelled"))
    masks = {
        mask_path.suffixes[0][1:]: np.asarray(Image.open(mask_path)) > 0
        for mask_path in path.parent.glob("*.png")
    }
    labels = read_labels(path, masks["skeleton"].shape)
    for kind, mask in masks.items():
        assert mask.any() and np.array_equal(getattr(labels, kind), mask)
    for points_path in path.parent.glob("*.junctions.csv"):
        assert labels.points == pytest.approx(pd.read_csv(points_path).to_numpy()[:, ::-1])


def test_model_keeps_its_metadata():
    [stored] = onnx.load("model/model.onnx").metadata_props
    actual = json.loads(json.dumps(asdict(load_model("model/model.onnx", "cpu").info)))
    expected = json.loads(stored.value)
    for name in ("loss_outputs", "loss_shares", "estimate_weight"):  # no longer applied
        expected.pop(name, None)
    assert actual.items() >= expected.items()


def test_checkpoint_gives_same_output_as_its_model():
    network, model = (
        load_checkpoint(Path("model/checkpoint.pt"))[0],
        load_model("model/model.onnx", "cpu"),
    )
    [graph_input] = onnx.load("model/model.onnx").graph.input
    channel_count = graph_input.type.tensor_type.shape.dim[1].dim_value
    batch = np.random.default_rng(0).standard_normal((1, channel_count, 64, 96), np.float32)
    with torch.no_grad():
        outputs = network.eval()(torch.from_numpy(batch))
    for logits, expected in zip(outputs, model.run(batch), strict=True):
        # An untrained network's output varies little, so the tolerance is relative to that.
        assert np.abs(torch.sigmoid(logits).numpy() - expected).max() < 0.01 * expected.std()


def test_training_starts_from_checkpoint():
    options = ("--preset", "labels-only", "--steps", 1, "--start", "model/checkpoint.pt")
    run_cli("train", "labelled", "-o", "trained", *options).assert_ok()
    before, after = (
        torch.nn.utils.parameters_to_vector(load_checkpoint(path)[0].parameters())
        for path in (Path("model/checkpoint.pt"), Path("trained/checkpoint.pt"))
    )
    assert 0 < (after - before).abs().max() < 0.01
