from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from helpers import ROOT
from tj_skeleton.inference.normalization import build_input_planes, normalize_image
from tj_skeleton.inference.sessions import Session
from tj_skeleton.training import quantization
from tj_skeleton.training.checkpoints import load_checkpoint
from tj_skeleton.training.export import build_model_info, export_onnx
from tj_skeleton.training.networks import DualHeadNetwork
from tj_skeleton.training.recipe import PRESETS

RECIPE = PRESETS["compact"]


@pytest.fixture(autouse=True)
def use_few_calibration_images(monkeypatch):
    monkeypatch.setattr(quantization, "_CALIBRATION_IMAGE_COUNT", 2)


@pytest.fixture(scope="module")
def float_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "float.onnx"
    network = load_checkpoint(ROOT / "models/checkpoint.pt")[0]
    export_onnx(network, build_model_info(network, RECIPE), path)
    return path


@pytest.fixture
def batch(field):
    return build_input_planes(normalize_image(field.image[:128, :160].astype(np.float32)), 32)[None]


def quantize_to_bytes(float_path, directory):
    quantization.quantize_model(float_path, RECIPE, directory / "model.onnx")
    return (directory / "model.onnx").read_bytes()


def list_operators(model_bytes):
    return [node.op_type for node in onnx.load_from_string(model_bytes).graph.node]


def read_kernels(model_bytes):
    """Return the 8-bit convolution kernels by name."""
    tensors = onnx.load_from_string(model_bytes).graph.initializer
    return {
        tensor.name: onnx.numpy_helper.to_array(tensor).tobytes()
        for tensor in tensors
        if tensor.data_type == onnx.TensorProto.INT8 and len(tensor.dims) == 4
    }


def assert_float_graph_matches(model_bytes, batch):
    session = Session(model_bytes, "cpu")
    graph = onnx.load_from_string(session.cuda_graph).graph
    constants = {tensor.name for tensor in graph.initializer}
    conversions = [node for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert all(node.input[0] in constants for node in conversions)  # no activation is converted
    assert read_kernels(session.cuda_graph) == read_kernels(model_bytes) != {}
    pairs = zip(Session(session.cuda_graph, "cpu").run(batch), session.run(batch), strict=True)
    assert np.max([np.abs(float_output - output).mean() for float_output, output in pairs]) < 0.01


def test_optimize_graph_changes_no_output_bit(float_path, batch, tmp_path, monkeypatch):
    optimized = quantize_to_bytes(float_path, tmp_path)
    monkeypatch.setattr(quantization, "optimize_graph", lambda _: None)
    original = quantize_to_bytes(float_path, tmp_path)

    assert {"Gather", "Shape"} <= set(list_operators(optimized)) - set(list_operators(original))
    actual, expected = (Session(data, "cpu").run(batch) for data in (optimized, original))
    assert all(map(np.array_equal, actual, expected)) and len(actual) == 4


def test_shipped_model_embeds_float_graph_with_same_weights(batch):
    assert_float_graph_matches((ROOT / "models/model.onnx").read_bytes(), batch)


def test_quantize_model_embeds_float_graph_for_another_architecture(batch, tmp_path):
    torch.manual_seed(0)
    widths = tuple(8 * (level + 1) for level in range(len(RECIPE.architecture.widths)))
    network = DualHeadNetwork(replace(RECIPE.architecture, widths=widths))
    export_onnx(network, build_model_info(network, RECIPE), tmp_path / "float.onnx")
    assert_float_graph_matches(quantize_to_bytes(tmp_path / "float.onnx", tmp_path), batch)


def test_exported_model_is_its_own_cuda_graph(float_path):
    model_bytes = float_path.read_bytes()
    assert Session(model_bytes, "cpu").cuda_graph == model_bytes
    assert "DequantizeLinear" not in list_operators(model_bytes)


def test_quantize_model_rejects_wrong_graph(float_path, tmp_path, monkeypatch):
    def remove_activations(_, float_graph):
        for node in float_graph.node:
            node.op_type = node.op_type.replace("Relu", "Identity")

    monkeypatch.setattr(quantization, "copy_quantized_weights", remove_activations)
    with pytest.raises(RuntimeError, match="The float graph differs"):
        quantize_to_bytes(float_path, tmp_path)
    assert not (tmp_path / "model.onnx").exists()
