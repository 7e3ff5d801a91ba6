import itertools
import json
import pickle
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import tj_skeleton
from helpers import ROOT, run_cli, run_process, write_hyperstack
from tj_skeleton.evaluation.metrics import match_cells
from tj_skeleton.inference.model import load_model
from tj_skeleton.inference.normalization import build_input_planes, normalize_image
from tj_skeleton.settings import Settings
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.training import batches, loop
from tj_skeleton.training.checkpoints import load_checkpoint
from tj_skeleton.training.dataset import load_labelled_images, split_dataset
from tj_skeleton.training.networks import DualHeadNetwork
from tj_skeleton.training.recipe import PRESETS, Architecture
from tj_skeleton.training.run import _describe_score_change

TINY_RECIPE = replace(
    PRESETS["compact"],
    architecture=Architecture(
        widths=(8, 8, 8, 32), deepened_levels=(3,), grading=True
    ),  # wide enough for Muon
    steps=6,
    batch_size=2,
    window_px=64,
)


@pytest.fixture
def labelled_directory(tmp_path):
    for seed in range(4):
        field = simulate_field(seed, shape=(160, 160))
        write_hyperstack(tmp_path / "lab" / f"f{seed}.tif", field.image, "YX")
        Image.fromarray(field.skeleton).save(tmp_path / "lab" / f"f{seed}.skeleton.png")
    return tmp_path / "lab"


def test_fine_tuned_model_is_accepted_by_analyze(labelled_directory, field, tmp_path):
    output_directory = tmp_path / "out"
    run = run_cli("train", labelled_directory, "-o", output_directory, "--steps", 4).assert_ok()
    assert "held-back" in run.stdout and "Training, 2 of 4" in run.stderr
    assert pd.read_csv(output_directory / "scores.csv")["model"].tolist() == ["before", "after"]
    record = json.loads((output_directory / "training.json").read_text())
    assert len(record["held_back"]) == 1 and not set(record["held_back"]) & set(
        record["trained_on"]
    )
    result = tj_skeleton.analyze(field.image, model=output_directory / "model.onnx")
    assert result.model_sha256 != load_model().sha256
    assert match_cells(result.labels, field.cells).f1 >= 0.95
    assert (output_directory / "curves.png").exists()
    assert pd.read_csv(output_directory / "check.csv")["image"][0] == record["held_back"][0]
    run_cli("train", labelled_directory, "-o", output_directory, "--steps", 5).assert_refused(
        "other images or settings"
    )


def test_interrupted_run_resumes_to_same_weights(tmp_path, monkeypatch):
    expected = loop.fit_network([], TINY_RECIPE, tmp_path / "a.pt")[0].state_dict()
    started_steps = []

    def interrupt_once(examples, recipe, intact, steps, device):
        generated = batches.generate_batches(examples, recipe, intact, steps, device)
        for step, batch in zip(steps, generated, strict=True):
            started_steps.append(step)
            if started_steps == [0, 1, 2, 3]:
                raise KeyboardInterrupt
            yield batch

    monkeypatch.setattr(loop, "_CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr(loop, "generate_batches", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        loop.fit_network([], TINY_RECIPE, tmp_path / "b.pt")
    actual = loop.fit_network([], TINY_RECIPE, tmp_path / "b.pt")[0].state_dict()
    assert started_steps == [0, 1, 2, 3, 3, 4, 5]
    assert all(torch.equal(expected[name], actual[name]) for name in expected)


@pytest.mark.parametrize("muon", [False, True])
def test_loss_falls(tmp_path, monkeypatch, muon):
    """Every step uses the same batch, so the loss is constant unless the weights are updated."""
    recipe = replace(TINY_RECIPE, steps=30, warmup_steps=5, learning_rate=1e-2, muon=muon)
    batch = next(batches.generate_batches([], replace(recipe, steps=1), (), range(1), "cpu"))
    monkeypatch.setattr(loop, "generate_batches", lambda *_: itertools.repeat(batch))
    losses = loop.fit_network([], recipe, tmp_path / "a.pt")[1]
    assert losses[-1] < 0.7 * losses[0]


def test_split_dataset_keeps_animals_together(labelled_directory, tmp_path):
    (tmp_path / "s.csv").write_text("image,animal,group\nf0,a,g\nf1.tif,b,g\nf2,a,g\nf3,b,g\n")
    validation = split_dataset(
        load_labelled_images(labelled_directory, Settings()), tmp_path / "s.csv", 42
    )[1]
    assert [image.path.stem for image in validation] in (["f0", "f2"], ["f1", "f3"])


def test_describe_score_change_reports_worse_model():
    before = {"wrong_cells_per_100": 3.0, "junction_f1": 0.95}
    assert "WORSE" in _describe_score_change(before, before | {"wrong_cells_per_100": 9.0})
    assert "WORSE" in _describe_score_change({"junction_f1": 0.9}, {"junction_f1": 0.8})
    assert "no better" in _describe_score_change(before, before)


def test_train_rejects_invalid_labels(labelled_directory, tmp_path):
    for mask, message in (
        (np.zeros((160, 160), bool), "empty"),
        (np.eye(90, dtype=bool), "90 x 90"),
    ):
        Image.fromarray(mask).save(labelled_directory / "f1.skeleton.png")
        run_cli("train", labelled_directory, "-o", tmp_path / "out").assert_refused("f1", message)


def test_train_without_torch_names_the_extra(labelled_directory, tmp_path):
    code = "import sys; sys.modules['torch'] = None; from tj_skeleton.cli.main import main; main()"
    run_process(
        sys.executable, "-c", code, "train", labelled_directory, "-o", tmp_path
    ).assert_refused("[train]")


def test_load_checkpoint_runs_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "c.pt").write_bytes(pickle.dumps(Payload(), protocol=2))
    with pytest.raises(tj_skeleton.InputError, match="not a TJ Skeleton checkpoint"):
        load_checkpoint(tmp_path / "c.pt")
    assert not (tmp_path / "ran").exists()


def test_shipped_checkpoint_matches_shipped_model(field):
    batch = build_input_planes(normalize_image(field.image[:128, :160].astype(np.float32)), 32)[
        None
    ]
    with torch.no_grad():
        heads = load_checkpoint(ROOT / "models/checkpoint.pt")[0].eval()(torch.from_numpy(batch))
    for output, head in zip(load_model(device="cpu").run(batch), heads, strict=True):
        assert np.abs(output - head.sigmoid().numpy()).mean() < 0.01  # the ONNX model is quantised


def test_compare_writes_tables_and_figures(labelled_directory, tmp_path):
    output_directory = tmp_path / "out"
    run_cli(
        "compare",
        labelled_directory,
        "-o",
        output_directory,
        "--steps",
        2,
        "--seeds",
        1,
        "--test",
        labelled_directory,
    ).assert_ok()
    table = pd.read_csv(output_directory / "table2.csv")
    assert len(table) == 12 and {"UNet++", "ResUNet", "U-Net + CBAM + clDice"} < set(
        table["method"]
    )
    assert pd.read_csv(output_directory / "ablation.csv")["method"].nunique() == 3
    assert pd.read_csv(output_directory / "wilcoxon.csv")["method"].nunique() == 5
    assert {path.name for path in output_directory.glob("*.png")} == {
        "box_plots.png",
        "ablation.png",
        "side_by_side.png",
    }


def test_training_starts_from_format_1_checkpoint(labelled_directory, tmp_path):
    architecture = {
        "kind": "unet",
        "widths": (8, 8),
        "stem": 2,
        "cbam": True,
        "local_attention": True,
    }
    weights = DualHeadNetwork(Architecture(**architecture)).state_dict()
    assert not any("residual" in name for name in weights)
    torch.save({"format": 1, "architecture": architecture, "weights": weights}, tmp_path / "old.pt")
    run_cli(
        "train",
        labelled_directory,
        "-o",
        tmp_path / "out",
        "--steps",
        2,
        "--start",
        tmp_path / "old.pt",
    ).assert_ok()
