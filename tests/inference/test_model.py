import json

import numpy as np
import onnx
import pytest

from helpers import ROOT, run_cli
from tj_skeleton.inference.model import ModelInfo, load_model
from tj_skeleton.inference.prediction_statistics import PredictionStatistics


def test_cuda_is_used_or_refused_with_a_remedy(field_file, tmp_path):
    has_cuda = load_model(device="auto").device == "cuda"
    run_cli("analyze", field_file, "-o", tmp_path / "auto").assert_ok()
    run = json.loads((tmp_path / "auto/field/run.json").read_text())
    assert run["device"] == ("cuda" if has_cuda else "cpu")
    command = run_cli("analyze", field_file, "-o", tmp_path / "cuda", "--device", "cuda")
    command.assert_ok() if has_cuda else command.assert_refused("CUDA", "--device cpu")


def test_shipped_model_is_small_and_uses_only_cuda_operators():
    path = ROOT / "models" / "model.onnx"
    assert path.stat().st_size <= 10_000_000
    # Any other operator must first be looked up among the CUDA provider's kernels.
    supported = {
        "Add", "AveragePool", "Concat", "Constant", "Conv", "DepthToSpace", "Identity", "MaxPool", "Mul",
        "ReduceMax", "ReduceMean", "Relu", "Reshape", "Resize", "Sigmoid", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze",
        "DequantizeLinear", "QuantizeLinear", "Cast", "Gather", "Shape",
    }  # fmt: skip
    assert {node.op_type for node in onnx.load(path).graph.node} <= supported


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (None, "not a TJ Skeleton model"),
        ({}, "not a TJ Skeleton model"),
        ({"tj_skeleton": '{"format": 99}'}, "newer"),
    ],
)
def test_invalid_model_file_is_refused(field_file, tmp_path, metadata, message):
    model = onnx.load(ROOT / "models" / "model.onnx")
    onnx.helper.set_model_props(model, metadata or {})
    (tmp_path / "m.onnx").write_bytes(b"junk" if metadata is None else model.SerializeToString())
    run_cli(
        "analyze", field_file, "-o", tmp_path / "out", "--model", tmp_path / "m.onnx"
    ).assert_refused(message)


def test_confident_cells_count_whatever_the_ungraded_area():
    def create_statistics(confident_count, ungraded_count):
        ungraded = np.repeat(np.uint8([0, 255]), [confident_count, ungraded_count])
        return PredictionStatistics(
            size=ungraded,
            size_confidence=255 - ungraded,
            ungraded=ungraded,
            loss=ungraded,
        )

    many_cells, few_cells = create_statistics(5000, 500_000), create_statistics(20, 2000)
    info = ModelInfo()
    assert not many_cells.is_mostly_ungraded(info) and many_cells.has_clear_cells(info)
    assert few_cells.is_mostly_ungraded(info) and not few_cells.has_clear_cells(info)
