"""Post-training quantisation of a graph's dense convolutions, for OpenVINO's CPU kernels.

Each input channel has its own scale, which costs nothing at run time: the producer applies it, and the weights absorb
its inverse. Depthwise convolutions and matrix products stay in floating point, as INT8 is no faster for them on AVX2.
"""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper, version_converter

from .int8_calibration import InputStatistics, compute_activation_scales, round_weights
from .nodes import create_unique_prefix, prune_graph, replace_all
from .precision import find_constants
from .probing import compile_in_fp32, create_zero_inputs

MIN_OPSET = 13  # for per-channel scales
MIN_MULTIPLICATION_COUNT = 500_000  # a smaller convolution saves less time than quantising its input takes


@dataclass(frozen=True)
class Convolution:
    input_name: str
    weight: np.ndarray
    bias: np.ndarray
    is_padded: bool


class Quantiser:
    """Quantises `convolutions`, which are by output name, in a copy of an FP32 model."""

    def __init__(self, fp32_model: ModelProto) -> None:
        opset = next(entry.version for entry in fp32_model.opset_import if entry.domain in ("", "ai.onnx"))
        self._model = fp32_model if opset >= MIN_OPSET else version_converter.convert_version(fp32_model, MIN_OPSET)
        self.convolutions = _find_convolutions(self._model)

    def quantise(self, calibration_inputs: Iterable[Mapping[str, np.ndarray]]) -> ModelProto:
        statistics = self._measure_inputs(calibration_inputs)
        model = copy.deepcopy(self._model)
        writer = GraphWriter(model.graph)
        padded_inputs = {layer.input_name for layer in self.convolutions.values() if layer.is_padded}
        quantised_inputs: dict[str, str] = {}
        for node in map(copy.deepcopy, model.graph.node):
            if layer := self.convolutions.get(node.output[0]):
                measured, is_padded = statistics[node.output[0]], layer.input_name in padded_inputs
                scales, zero_points = compute_activation_scales(measured, shares_zero_point=is_padded)
                # Padding must be real zeros. Without it the bias absorbs the zero points, which is faster.
                subtracted = zero_points[0] if is_padded else np.uint8(0)
                if layer.input_name not in quantised_inputs:
                    levels = writer.add_node("QuantizeLinear", layer.input_name, scales, zero_points, axis=1)
                    dequantised = writer.add_node("DequantizeLinear", levels, np.float32(1), subtracted)
                    quantised_inputs[layer.input_name] = dequantised
                levels, steps, bias = round_weights(
                    layer.weight, layer.bias, measured, scales, zero_points - subtracted
                )
                weight = writer.add_node("DequantizeLinear", levels, steps, axis=0)
                node.input[:] = quantised_inputs[layer.input_name], weight, writer.add_constant(bias)
            writer.nodes.append(node)
        replace_all(model.graph.node, writer.nodes)
        prune_graph(model.graph)
        _store_weights_in_fp16(model.graph)
        return model

    def _measure_inputs(self, inputs: Iterable[Mapping[str, np.ndarray]]) -> dict[str, InputStatistics]:
        statistics = {name: InputStatistics(layer.weight.shape[1:]) for name, layer in self.convolutions.items()}
        tensor_names = list({layer.input_name: None for layer in self.convolutions.values()})
        run = compile_in_fp32(_replace_outputs(self._model, tensor_names))
        for tensors in inputs:
            activations = dict(zip(tensor_names, run(tensors, share_outputs=True).to_tuple(), strict=True))
            for name, layer in self.convolutions.items():
                statistics[name].add_sample(activations[layer.input_name][0])
        return statistics


class GraphWriter:
    """Adds constants to a graph and collects new nodes, under names that the graph does not use."""

    def __init__(self, graph: GraphProto) -> None:
        self._graph, self._prefix = graph, create_unique_prefix(graph, "int8")
        self.nodes: list[NodeProto] = []

    def add_constant(self, values: np.ndarray | np.generic) -> str:
        name = f"{self._prefix}/constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def add_node(self, operator: str, *inputs: str | np.ndarray | np.generic, axis: int = 1) -> str:
        names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        output = f"{self._prefix}/node{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], axis=axis))
        return output


def _find_convolutions(model: ModelProto) -> dict[str, Convolution]:
    """The dense 2D convolutions that gain from INT8. One with a single input channel needs depth in full precision."""
    constants, convolutions = find_constants(model), {}
    for node in model.graph.node:
        if node.op_type != "Conv" or not all(name in constants for name in filter(None, node.input[1:])):
            continue
        weight, *biases = (numpy_helper.to_array(constants[name]) for name in filter(None, node.input[1:]))
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        is_dense = attributes.get("group", 1) == 1 and max(attributes.get("dilations", [1])) == 1
        if is_dense and weight.ndim == 4 and weight.shape[1] > 1:
            is_padded = any(attributes.get("pads", ())) or attributes.get("auto_pad", b"").startswith(b"SAME")
            bias = biases[0] if biases else np.zeros(len(weight))
            convolutions[node.output[0]] = Convolution(node.input[0], weight, bias, is_padded)
    if not convolutions:
        return {}
    outputs = compile_in_fp32(_replace_outputs(model, list(convolutions)))(create_zero_inputs(model)).to_tuple()
    return {
        name: layer
        for (name, layer), output in zip(convolutions.items(), outputs, strict=True)
        if output[0, 0].size * layer.weight.size >= MIN_MULTIPLICATION_COUNT
        and min(output.shape[2:]) >= max(layer.weight.shape[2:])
    }


def _replace_outputs(model: ModelProto, names: Sequence[str]) -> ModelProto:
    model = copy.deepcopy(model)
    replace_all(model.graph.output, [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names])
    return model


def _store_weights_in_fp16(graph: GraphProto) -> None:
    """Halves the size of the remaining floating-point weights, where FP16 represents them exactly."""
    prefix, casts = create_unique_prefix(graph, "fp16"), []
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and len(tensor.dims) > 1:
            with np.errstate(over="ignore"):
                narrowed = (values := numpy_helper.to_array(tensor)).astype(np.float16)
            if np.array_equal(narrowed, values):
                casts.append(helper.make_node("Cast", [f"{prefix}/{tensor.name}"], [tensor.name], to=TensorProto.FLOAT))
                tensor.CopyFrom(numpy_helper.from_array(narrowed, casts[-1].input[0]))
    replace_all(graph.node, [*casts, *graph.node])
