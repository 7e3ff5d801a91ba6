"""Rewrites of the ONNX graphs that `quantize_static` reads and writes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_CHANNELS_LAST, _CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def copy_quantized_weights(quantized_graph: onnx.GraphProto, float_graph: onnx.GraphProto) -> None:
    """Replace the convolution kernels of `float_graph`, in place, with those of its quantised version.

    Activations stay in float. Each kernel is stored in 8 bits behind a DequantizeLinear node,
    which ONNX Runtime evaluates once, when it creates the session.
    """
    quantized_nodes = {node.name: node for node in quantized_graph.node}
    producers = {node.output[0]: node for node in quantized_graph.node}
    dequantize_nodes = {}  # by output name, since convolutions may share a kernel
    for node in float_graph.node:
        if node.op_type == "Conv":
            node.input[1] = name = quantized_nodes[node.name].input[1]
            dequantize_nodes[name] = producers[name]
    _replace_field(float_graph, "node", [*dequantize_nodes.values(), *float_graph.node])
    used_names = {name for node in float_graph.node for name in node.input}
    tensors = {t.name: t for t in (*quantized_graph.initializer, *float_graph.initializer)}
    _replace_field(float_graph, "initializer", [t for n, t in tensors.items() if n in used_names])


def optimize_graph(model: onnx.ModelProto) -> None:
    """Speed up an 8-bit `model` in place, without changing any bit of its outputs.

    ONNX Runtime copies single bytes, on one core, to upsample an 8-bit tensor or to broadcast one
    channel. The replacement nodes copy whole pixels. The runtime stores 8-bit tensors with channels
    last, and so eliminates the added transposes.
    """
    graph = model.graph
    channel_counts = {
        tensor.name: dimensions[1].dim_value
        for tensor in onnx.shape_inference.infer_shapes(model).graph.value_info
        if len(dimensions := tensor.type.tensor_type.shape.dim) == 4
    }
    producers = {output: node for node in graph.node for output in node.output}

    def rewrite_node(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
        counts = [channel_counts.get(name, 0) for name in node.input]
        if node.op_type == "Resize" and helper.get_node_attr_value(node, "mode") == b"nearest":
            yield from _rewrite_upsampling(node, producers[node.input[0]])
        elif node.op_type == "Mul" and counts[0] > counts[1] == 1:
            yield from _rewrite_broadcast(node, producers[node.input[1]], counts[0])
        else:
            yield node

    nodes = [new_node for node in graph.node for new_node in rewrite_node(node)]
    _replace_field(graph, "node", _remove_unused_nodes(nodes, graph))


class _SubgraphBuilder:
    """Builds nodes that operate on the 8-bit input of `dequantize_node`, with channels last."""

    def __init__(self, name: str, dequantize_node: onnx.NodeProto) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._name, self._scale_and_zero_point = name, dequantize_node.input[1:]
        self.pixels = self.add_node("Transpose", dequantize_node.input[0], perm=_CHANNELS_LAST)

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"{self._name}/{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def add_constant(self, values: Any) -> str:
        return self.add_node("Constant", value=numpy_helper.from_array(np.asarray(values)))

    def add_dequantization(self, pixels: str) -> str:
        planes = self.add_node("Transpose", pixels, perm=_CHANNELS_FIRST)
        return self.add_node("DequantizeLinear", planes, *self._scale_and_zero_point)


def _rewrite_upsampling(resize: onnx.NodeProto, source: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Express 2x nearest-neighbour upsampling by repeating each pixel, and then each row."""
    builder = _SubgraphBuilder(resize.name, source)
    input_shape = builder.add_node("Shape", builder.pixels)
    shape = builder.add_node("Mul", input_shape, builder.add_constant([1, 2, 2, 1]))
    pairs = builder.add_node("Concat", builder.pixels, builder.pixels, axis=3)
    rows = builder.add_node("Concat", pairs, pairs, axis=2)
    builder.add_dequantization(builder.add_node("Reshape", rows, shape))
    builder.nodes[-1].output[:] = resize.output
    return builder.nodes


def _rewrite_broadcast(
    product: onnx.NodeProto, source: onnx.NodeProto, channel_count: int
) -> list[onnx.NodeProto]:
    """Repeat the spatial attention's single channel `channel_count` times, with a lookup table."""
    builder = _SubgraphBuilder(product.name, source)
    values = builder.add_node("Squeeze", builder.pixels, builder.add_constant([3]))
    table = builder.add_constant(np.arange(256, dtype=np.uint8)[:, None].repeat(channel_count, 1))
    indices = builder.add_node("Cast", values, to=onnx.TensorProto.INT32)
    product.input[1] = builder.add_dequantization(builder.add_node("Gather", table, indices))
    return [*builder.nodes, product]


def _remove_unused_nodes(
    nodes: Sequence[onnx.NodeProto], graph: onnx.GraphProto
) -> list[onnx.NodeProto]:
    required_names, used_nodes = {output.name for output in graph.output}, []
    for node in reversed(nodes):
        if required_names.intersection(node.output):
            required_names.update(node.input)
            used_nodes.append(node)
    return used_nodes[::-1]


def _replace_field(graph: onnx.GraphProto, name: Any, items: Sequence[Any]) -> None:
    graph.ClearField(name)
    getattr(graph, name).extend(items)
