"""Construction of the nodes that precede or follow a graph, from operators that are stable since opset 7."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import GraphProto, NodeProto, helper, numpy_helper

from ..onnx_graph.nodes import create_unique_prefix


class NodeBuilder:
    """Collects `nodes`, and adds their constants to the graph. Each method returns the name of its output tensor."""

    def __init__(self, graph: GraphProto, prefix: str) -> None:
        self.nodes: list[NodeProto] = []
        self._graph, self._prefix = graph, create_unique_prefix(graph, prefix)

    def add_node(self, operator: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        name = f"{self._prefix}/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output or name], name, **attributes))
        return output or name

    def add_constant(self, values: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = f"{self._prefix}/constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def select_channels(self, image: str, indices: list[int]) -> str:
        return self.add_node("Gather", image, self.add_constant(indices, np.int64), axis=1)

    def reshape_tensor(self, tensor: str, shape: tuple[int, ...]) -> str:
        return self.add_node("Reshape", tensor, self.add_constant(shape, np.int64))

    def scale_image(self, image: str, gain: ArrayLike, offset: ArrayLike) -> str:
        """One value for all channels, or one for each."""
        gains, offsets = (self.add_constant(np.reshape(values, (1, -1, 1, 1))) for values in (gain, offset))
        return self.add_node("Add", self.add_node("Mul", image, gains), offsets)

    def resize_image(self, image: str, size: tuple[int, int], target: tuple[int, int]) -> str:
        """Bilinear, between sizes of width and height. As matrix products it is also faster on a CPU than a Resize."""
        if size[0] != target[0]:
            image = self.add_node(
                "MatMul", image, self.add_constant(_create_interpolation_matrix(size[0], target[0]).T)
            )
        if size[1] != target[1]:
            image = self.add_node(
                "MatMul", self.add_constant(_create_interpolation_matrix(size[1], target[1])[None, None]), image
            )
        return image


def _create_interpolation_matrix(source_length: int, target: int) -> np.ndarray:
    positions = np.clip((np.arange(target) + 0.5) * source_length / target - 0.5, 0, source_length - 1)
    return np.maximum(1 - np.abs(positions[:, None] - np.arange(source_length)), 0)
