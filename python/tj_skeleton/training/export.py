"""Export of a trained network to ONNX."""

import io
import json
import warnings
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from tj_skeleton.inference.model import METADATA_KEY, ModelInfo, load_model
from tj_skeleton.inference.normalization import CONTEXT_PLANES
from tj_skeleton.io.atomic import replace_atomically
from tj_skeleton.training.networks import DualHeadNetwork
from tj_skeleton.training.recipe import Recipe

_MAX_ERROR = 1e-3  # in probability; a quarter of one step of an 8-bit probability map


class _SigmoidWrapper(nn.Module):
    def __init__(self, network: DualHeadNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return tuple(torch.sigmoid(head) for head in self.network(image))


def build_model_info(network: DualHeadNetwork, recipe: Recipe) -> ModelInfo:
    """Return the inference settings to store with `network`, which was trained with `recipe`."""
    stride = network.architecture.stride
    return ModelInfo(
        stride_px=stride,
        grades=network.architecture.grading,
        margin_px=-(-ModelInfo.margin_px // stride) * stride,
        working_diameter_px=ModelInfo.working_diameter_px if recipe.rescale else None,
    )


def export_onnx(network: DualHeadNetwork, info: ModelInfo, path: Path) -> None:
    """Write `network` to `path` as a float model, for the CPU and CUDA, with `info` as its metadata.

    The model accepts any batch size, and any image size that is a multiple of `info.stride_px`.
    RuntimeError is raised, and nothing is written, if ONNX Runtime's outputs differ from PyTorch's.
    """
    module = _SigmoidWrapper(network).eval()
    buffer = io.BytesIO()
    channel_count = 1 + CONTEXT_PLANES if info.grades else 1
    names = ["image", "skeleton", "junction", *(["stain", "survey"] if info.grades else [])]
    dynamic_axes = {name: {0: "batch", 2: "y", 3: "x"} for name in names}
    if info.grades:
        dynamic_axes["survey"] = {0: "batch", 2: "survey_y", 3: "survey_x"}
    with warnings.catch_warnings():
        # The tracing exporter takes 1 s, and the dynamo exporter 15 s.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            (torch.zeros(1, channel_count, 2 * info.stride_px, 2 * info.stride_px),),
            buffer,  # type: ignore[arg-type]
            input_names=names[:1],
            output_names=names[1:],
            dynamic_axes=dynamic_axes,
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(asdict(info))})
    shape = (2, channel_count, 3 * info.stride_px, 5 * info.stride_px)
    probe = np.random.default_rng(0).standard_normal(shape, np.float32)
    with torch.no_grad():
        expected = [head.numpy() for head in module(torch.from_numpy(probe))]
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(model.SerializeToString())
        actual = load_model(temporary_path, "cpu").run(probe)
        difference = np.max([np.abs(a - b).max() for a, b in zip(actual, expected, strict=True)])
        if not difference < _MAX_ERROR:
            raise RuntimeError(
                f"ONNX Runtime and PyTorch differ by {difference:.2g} in probability on this network; "
                f"expected less than {_MAX_ERROR}."
            )
