"""Quantisation of an exported network to 8 bits, which more than doubles its speed on a CPU."""

import base64
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from tj_skeleton.geometry.arrays import Array
from tj_skeleton.inference.sessions import FLOAT_GRAPH_KEY, Session
from tj_skeleton.io.atomic import replace_atomically
from tj_skeleton.training.examples import INPUT_PLANES, make_simulated_example
from tj_skeleton.training.graph_rewrites import copy_quantized_weights, optimize_graph
from tj_skeleton.training.recipe import Recipe

# Simulated images, from which the range of each layer's activations is estimated.
_CALIBRATION_IMAGE_COUNT, _CALIBRATION_SIDE_PX = 48, 128
_MAX_MEAN_ERROR = (
    0.03  # in probability; a wrongly connected graph exceeds it, and rounding does not
)


class _CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, images: Iterable[Array]) -> None:
        self._feeds = ({"image": image[None]} for image in images)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def quantize_model(source_path: Path, recipe: Recipe, output_path: Path) -> None:
    """Write a model file with an 8-bit graph for the CPU, and an embedded float graph for CUDA.

    Both graphs have the same 8-bit weights. RuntimeError is raised, and nothing is written, if
    either graph's outputs differ from the source's by more than rounding explains.

    Parameters
    ----------
    source_path : Path
        A float model from `export_onnx`.
    recipe : Recipe
        The training recipe, from which the calibration images are simulated.
    """
    side = _CALIBRATION_SIDE_PX
    images = np.array(
        [
            make_simulated_example(recipe, n)[INPUT_PLANES, :side, :side]
            for n in range(_CALIBRATION_IMAGE_COUNT)
        ],
        np.float32,
    )
    with tempfile.TemporaryDirectory() as directory:
        float_path, quantized_path = Path(directory, "float.onnx"), Path(directory, "8-bit.onnx")
        quantization.quant_pre_process(source_path, float_path, skip_symbolic_shape=True)
        quantization.quantize_static(
            float_path,
            quantized_path,
            _CalibrationReader(images),
            per_channel=True,
            reduce_range=True,  # full-range weights overflow on CPUs without VNNI
            activation_type=quantization.QuantType.QUInt8,
        )
        float_model, model = onnx.load(float_path), onnx.load(quantized_path)
    copy_quantized_weights(model.graph, float_model.graph)
    optimize_graph(model)
    float_bytes = float_model.SerializeToString()
    model.metadata_props.add(key=FLOAT_GRAPH_KEY, value=base64.b64encode(float_bytes).decode())
    model_bytes = model.SerializeToString()

    expected = Session(source_path.read_bytes(), "cpu").run(images[:8])
    for name, graph_bytes in (("8-bit", model_bytes), ("float", float_bytes)):
        pairs = zip(Session(graph_bytes, "cpu").run(images[:8]), expected, strict=True)
        error = np.max([np.abs(actual - reference).mean() for actual, reference in pairs])
        if not error < _MAX_MEAN_ERROR:
            raise RuntimeError(
                f"The {name} graph differs from {source_path} by {error:.2g} in mean probability; "
                f"expected less than {_MAX_MEAN_ERROR}."
            )
    with replace_atomically(output_path) as temporary_path:
        temporary_path.write_bytes(model_bytes)
