"""A real but tiny FP16 model: saliency is sigmoid(red + 4 * nearness - 2), pixel by pixel.

If its spec has boundaries, they are sigmoid(nearness).
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from rgbd_saliency.engines.contract import METADATA_KEY, ModelSpec

SPEC = ModelSpec(24, 32, (0.5, 0.5, 0.5), (0.25, 0.25, 0.25))


def create_tiny_model(spec=SPEC, activation="Sigmoid"):
    rgb, depth, *outputs = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in spec.tensor_shapes.items()
    )
    weights = [
        numpy_helper.from_array(np.array([1, 0, 0, 4], np.float16).reshape(1, 4, 1, 1), "weight"),
        numpy_helper.from_array(np.array([-2], np.float16), "bias"),
    ]
    nodes = [
        helper.make_node("Concat", ["rgb", "depth"], ["both"], axis=1),
        helper.make_node("Cast", ["both"], ["half"], to=TensorProto.FLOAT16),
        helper.make_node("Conv", ["half", "weight", "bias"], ["logits"]),
        helper.make_node(activation, ["logits"], ["map"], name="activation"),
        helper.make_node("Cast", ["map"], ["saliency"], to=TensorProto.FLOAT),
    ]
    if spec.has_boundaries:
        nodes.append(helper.make_node("Sigmoid", ["depth"], ["boundaries"]))
    graph = helper.make_graph(nodes, "tiny", [rgb, depth], outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    helper.set_model_props(model, {METADATA_KEY: spec.to_json()})
    return model


def save_model(model, path):
    onnx.save(model, path)
    return path
