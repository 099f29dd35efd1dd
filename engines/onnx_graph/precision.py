"""Conversion of a graph between FP32 and FP16."""

import copy
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from .nodes import create_unique_prefix, infer_shapes, iter_graphs, iter_tensors, prune_graph, replace_all
from .reading import load_with_weights, read_spec, serialise_model, translate_graph_errors

FP16, FP32 = TensorProto.FLOAT16, TensorProto.FLOAT
# These dominate the run time.
PRODUCT_OPERATORS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum"})
# These are safe in FP16, and use it if an input does. Every operator that is not listed stays in FP32:
# softmax, normalisation, sums, powers and division among them, and all arithmetic on shapes.
SAFE_IN_EVERY_INPUT = frozenset(
    {"Add", "Sub", "Mul", "Max", "Min", "Concat", "Clip", "PRelu", "BatchNormalization", "Pad"}
)
SAFE_IN_FIRST_INPUT = frozenset(
    "Relu LeakyRelu Sigmoid HardSigmoid HardSwish Tanh Gelu Erf Neg Abs MaxPool AveragePool GlobalMaxPool "  # noqa: SIM905
    "GlobalAveragePool Resize Upsample Reshape Flatten Transpose Squeeze Unsqueeze Slice Split Gather Expand Tile "
    "DepthToSpace SpaceToDepth Identity".split()
)
FP16_MAX = 65504.0
SAFE_PEAK = FP16_MAX / 4  # real frames may produce larger values than the probe frames
FP16_MIN_NORMAL = 6.1e-5  # below this FP16 loses precision, and an epsilon may underflow to 0


def compute_fp16_fraction(model: ModelProto) -> float:
    """The fraction of convolutions and matrix products that compute in FP16. FP16 weights alone do not count."""
    types, products = (
        infer_tensor_types(model),
        (node for node in model.graph.node if node.op_type in PRODUCT_OPERATORS),
    )
    return float(np.mean([types.get(node.input[0]) == FP16 for node in products] or [0.0]))


def convert_to_fp32(model: ModelProto) -> ModelProto:
    """A copy in which every FP16 type is FP32."""
    model = copy.deepcopy(model)
    for tensor in iter_tensors(model.graph):
        if tensor.data_type == FP16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for graph in iter_graphs(model.graph):
        graph.ClearField("value_info")
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            if attribute.name in ("to", "dtype") and attribute.i == FP16:
                attribute.i = FP32
        for value in (*graph.input, *graph.output):
            if value.type.tensor_type.elem_type == FP16:
                value.type.tensor_type.elem_type = FP32
    return model


def read_as_fp32(path: Path) -> bytes:
    read_spec(path)  # rejects external weights, which the cache key does not cover
    with translate_graph_errors(path):
        return serialise_model(convert_to_fp32(load_with_weights(path)), path)


def find_fp16_candidates(model: ModelProto) -> list[str]:
    """The activations that `convert_to_fp16` may convert."""
    types, constants = infer_tensor_types(model), find_constants(model)
    nodes = (
        node
        for node in model.graph.node
        if node.op_type in PRODUCT_OPERATORS | SAFE_IN_EVERY_INPUT | SAFE_IN_FIRST_INPUT
    )
    names = dict.fromkeys(name for node in nodes for name in (*_get_data_inputs(node, types).values(), *node.output))
    return [name for name in names if types.get(name) == FP32 and name not in constants]


def convert_to_fp16(model: ModelProto, peaks: Mapping[str, float]) -> ModelProto:
    """A copy in FP16, except for sensitive operators and for nodes whose constants or `peaks` do not fit."""
    model = copy.deepcopy(model)
    graph, types, constants = model.graph, infer_tensor_types(model), find_constants(model)
    nodes: list[NodeProto] = []
    fp16_tensors: set[str] = set()  # the tensors that have an FP16 version
    computed_in_fp16: set[str] = set()
    suffix = create_unique_prefix(graph, "fp16")

    def get_fp16_name(name: str) -> str:
        return f"{name}/{suffix}"

    def fits_fp16(name: str) -> bool:
        if name not in constants:
            return peaks.get(name, 0.0) < SAFE_PEAK
        peak = np.abs(numpy_helper.to_array(constants[name])).max(initial=0)
        return bool(peak == 0 or FP16_MIN_NORMAL <= peak <= FP16_MAX)

    def create_fp16_tensor(name: str) -> str:
        if name not in fp16_tensors and name in constants:
            values = numpy_helper.to_array(constants[name]).astype(np.float16)
            graph.initializer.append(numpy_helper.from_array(values, get_fp16_name(name)))
        elif name not in fp16_tensors:
            nodes.append(helper.make_node("Cast", [name], [get_fp16_name(name)], to=FP16))
        fp16_tensors.add(name)
        return get_fp16_name(name)

    for node in map(copy.deepcopy, graph.node):
        inputs = _get_data_inputs(node, types)
        outputs = {index: name for index, name in enumerate(node.output) if types.get(name) == FP32}
        is_candidate = (
            inputs and outputs and (node.op_type in PRODUCT_OPERATORS or computed_in_fp16.intersection(inputs.values()))
        )
        if not (is_candidate and all(map(fits_fp16, (*inputs.values(), *outputs.values())))):
            nodes.append(node)
            continue
        for index, name in inputs.items():
            node.input[index] = create_fp16_tensor(name)
        for index, name in outputs.items():
            node.output[index] = get_fp16_name(name)
        # Every output is also cast to FP32 under its original name. Unused casts are pruned.
        nodes.append(node)
        nodes += [helper.make_node("Cast", [get_fp16_name(name)], [name], to=FP32) for name in outputs.values()]
        fp16_tensors.update(outputs.values())
        computed_in_fp16.update(outputs.values())
    replace_all(graph.node, nodes)
    graph.ClearField("value_info")
    prune_graph(graph)
    return model


def infer_tensor_types(model: ModelProto) -> dict[str, int]:
    graph = infer_shapes(model)
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    return types | {tensor.name: tensor.data_type for tensor in graph.initializer}


def _get_data_inputs(node: NodeProto, types: Mapping[str, int]) -> dict[int, str]:
    """By position, the inputs that must change type together. Empty if the node cannot be converted."""
    count = (
        len(node.input)
        if node.op_type in PRODUCT_OPERATORS | SAFE_IN_EVERY_INPUT
        else int(node.op_type in SAFE_IN_FIRST_INPUT)
    )
    inputs = {index: name for index, name in enumerate(node.input[:count]) if name}
    if node.domain not in ("", "ai.onnx") or not all(types.get(name) for name in inputs.values()):
        return {}
    return {index: name for index, name in inputs.items() if types[name] == FP32}


def find_constants(model: ModelProto) -> dict[str, TensorProto]:
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            constants[node.output[0]] = node.attribute[0].t
        elif node.op_type == "Constant" and node.attribute[0].name == "value_float":
            constants[node.output[0]] = numpy_helper.from_array(np.array(node.attribute[0].f, np.float32))
        elif node.op_type == "Identity" and node.input[0] in constants:  # how torch shares equal weights
            constants[node.output[0]] = constants[node.input[0]]
    return constants
