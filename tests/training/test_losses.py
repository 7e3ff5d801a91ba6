import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from tj_skeleton.inference.model import load_model
from tj_skeleton.training import losses
from tj_skeleton.training.attention import Cbam
from tj_skeleton.training.examples import render_tube
from tj_skeleton.training.export import build_model_info, export_onnx
from tj_skeleton.training.networks import DualHeadNetwork
from tj_skeleton.training.optimizers import compute_learning_rate
from tj_skeleton.training.recipe import PRESETS, Architecture

ONES = torch.ones(1, 4, 5)


def make_band(top):
    image = torch.zeros(1, 16, 48)
    image[0, top : top + 3] = 1
    return image


def test_soft_skeleton_of_band_is_centreline():
    assert losses.compute_soft_skeleton(make_band(5))[0, :, 20].nonzero().ravel().tolist() == [6]


def test_cldice_penalizes_gap_and_dice_penalizes_shift():
    broken = make_band(5)
    broken[..., 20:28] = 0
    assert (
        losses.compute_cldice_loss(make_band(6), make_band(5))
        < 0.01
        < losses.compute_cldice_loss(broken, make_band(5))
    )
    assert losses.compute_dice_loss(make_band(6), make_band(5)) > losses.compute_dice_loss(
        broken, make_band(5)
    )


def test_bce_and_focal_loss_match_their_formulas():
    target = torch.zeros(1, 4, 5)
    target[0, 0, 0] = 1
    assert losses.compute_weighted_bce(0 * ONES, target, ONES, 5) == pytest.approx(
        math.log(2) * (19 + 5) / 21
    )
    assert losses.compute_focal_loss(0 * ONES, target, ONES) == pytest.approx(
        math.log(2) / 4 * (19 * 0.15 + 0.85) / 21
    )


def test_unlabelled_pixels_have_no_gradient():
    logits = torch.randn(1, 3, 16, 48, requires_grad=True)
    targets = torch.stack([make_band(5)] * 3 + [torch.ones(1, 16, 48)] * 3, 1)
    targets[:, 3:, :, 24:] = 0
    losses.compute_composite_loss(
        logits[:, :2], logits[:, 2:], targets, PRESETS["paper"]
    ).backward()
    assert logits.grad[..., :24].abs().min() > 0 and not logits.grad[..., 24:].any()


def test_render_tube_is_half_maximum_at_radius():
    line = np.column_stack([np.full(80, 5.5), np.arange(80) / 4])
    assert render_tube(line, (12, 20), 1.5)[3:9, 10] == pytest.approx([0, 0.5, 1, 1, 0.5, 0])


def test_paper_preset_matches_table_1():
    recipe = PRESETS["paper"]
    assert (
        recipe.window_px,
        recipe.window_stride_px,
        recipe.batch_size,
        recipe.steps,
        recipe.seed,
    ) == (512, 256, 4, 30_000, 42)
    assert (
        compute_learning_rate(recipe, 0),
        compute_learning_rate(recipe, 30_000),
    ) == pytest.approx((1e-3, 1e-5))
    assert not (recipe.rescale or recipe.from_shipped or recipe.simulated_share)


@pytest.mark.parametrize("kind", ["unet", "resunet", "unet++"])
@pytest.mark.parametrize("stem", [1, 2])
def test_exported_network_accepts_other_input_size(tmp_path, kind, stem):
    architecture = Architecture(kind=kind, widths=(8, 8, 16), stem=stem, local_attention=stem == 2)
    network = DualHeadNetwork(architecture)
    assert sum(isinstance(module, Cbam) for module in network.modules()) == (
        6 if kind == "unet++" else 5
    )
    export_onnx(
        network,
        build_model_info(network, replace(PRESETS["compact"], architecture=architecture)),
        tmp_path / "m.onnx",
    )
    outputs = load_model(tmp_path / "m.onnx").run(np.zeros((1, 4, 32, 224), np.float32))
    assert [output.shape for output in outputs] == [(1, 2, 32, 224), (1, 1, 32, 224)]
