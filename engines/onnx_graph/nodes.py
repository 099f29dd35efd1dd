"""Traversal and editing of an ONNX graph, including the subgraphs of its branches and loops."""

import copy
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, shape_inference


def get_shape(value: ValueInfoProto) -> tuple[int, ...]:
    """A dynamic dimension is 0."""
    return tuple(max(dim.dim_value, 0) for dim in value.type.tensor_type.shape.dim)


def infer_shapes(model: ModelProto, propagate_data: bool = False) -> GraphProto:
    """Large weights become inputs: shape inference would copy them four times while it holds the GIL."""
    graph = model.graph
    small_weights = [tensor for tensor in graph.initializer if math.prod(tensor.dims) <= 64]  # which may be shapes
    input_names = {value.name for value in (*graph.input, *small_weights)}
    weights = [
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims) for tensor in graph.initializer
    ]
    inputs = [*graph.input, *(value for value in weights if value.name not in input_names)]
    light_graph = GraphProto(node=graph.node, input=inputs, output=graph.output, initializer=small_weights)
    light_graph.value_info.extend(graph.value_info)
    light_model = ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, graph=light_graph)
    return shape_inference.infer_shapes(light_model, data_prop=propagate_data).graph


def iter_subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    """The bodies of a branch or a loop, recursively."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield from iter_graphs(attribute.g)


def iter_graphs(graph: GraphProto | FunctionProto) -> Iterator[Any]:
    yield graph
    for node in graph.node:
        yield from iter_subgraphs(node)


def iter_tensors(graph: GraphProto | FunctionProto) -> Iterator[TensorProto]:
    for subgraph in iter_graphs(graph):
        yield from getattr(subgraph, "initializer", ())  # a function has none
        yield from (attribute.t for node in subgraph.node for attribute in node.attribute if attribute.HasField("t"))


def replace_all(field: Any, items: Iterable[Any]) -> None:
    """Sets a repeated field to `items`, which may be its current elements."""
    copies = [copy.deepcopy(item) for item in items]
    del field[:]
    field.extend(copies)


def prune_graph(graph: GraphProto) -> None:
    """Drops the nodes and weights that no output depends on."""
    required_names, required_nodes = {value.name for value in graph.output}, []
    for node in reversed(graph.node):
        if required_names.intersection(filter(None, node.output)):
            required_nodes.append(node)
            required_names.update(node.input)
            for body in iter_subgraphs(node):
                required_names.update(*(inner.input for inner in body.node), (value.name for value in body.output))
    replace_all(graph.node, reversed(required_nodes))
    replace_all(graph.initializer, (tensor for tensor in graph.initializer if tensor.name in required_names))


def rename_tensors(graph: GraphProto, names: dict[str, str]) -> None:
    for subgraph in iter_graphs(graph):
        for value in (*subgraph.input, *subgraph.output, *subgraph.value_info, *subgraph.initializer):
            value.name = names.get(value.name, value.name)
        for node in subgraph.node:
            for references in (node.input, node.output):
                references[:] = [names.get(name, name) for name in references]


def create_unique_prefix(graph: GraphProto, prefix: str) -> str:
    """`prefix`, numbered if a tensor name has it as a component, as in a graph that was adapted before."""
    used_names: set[str] = set()
    for subgraph in iter_graphs(graph):
        names = [value.name for value in (*subgraph.input, *subgraph.initializer)]
        for name in itertools.chain(names, *(node.output for node in subgraph.node)):
            used_names.update(name.split("/"))
    candidates = (f"{prefix}{number or ''}" for number in itertools.count())
    return next(candidate for candidate in candidates if candidate not in used_names)
