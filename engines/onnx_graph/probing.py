"""Measurements that require running a graph. Each raises RuntimeError if OpenVINO cannot run it."""

import copy
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from ..contract import INPUT_NAMES, ModelSpec
from ..openvino_runtime import CORE
from ..validation import create_probe_frames
from .nodes import get_shape, replace_all


def measure_output_shape(model: ModelProto) -> tuple[int, ...]:
    """Of the first output, for inputs of static shape."""
    return compile_in_fp32(model)(create_zero_inputs(model))[0].shape


def measure_peaks(model: ModelProto, spec: ModelSpec, names: list[str]) -> dict[str, float]:
    """The largest magnitude that each of these FP32 tensors has on the probe frames."""
    instrumented = copy.deepcopy(model)
    for name in names:
        magnitude = helper.make_node("Abs", [name], [f"{name}/magnitude"])
        peak = helper.make_node("ReduceMax", magnitude.output, [f"{name}/peak"], keepdims=0)
        instrumented.graph.node.extend([magnitude, peak])
    outputs = (helper.make_tensor_value_info(f"{name}/peak", TensorProto.FLOAT, []) for name in names)
    replace_all(instrumented.graph.output, [*outputs, *model.graph.output])
    run, peaks = compile_in_fp32(instrumented), np.zeros(len(names))
    for rgb, depth in create_probe_frames(spec).values():
        results = run(dict(zip(INPUT_NAMES, (rgb[None], depth[None, None]), strict=True))).to_tuple()
        peaks = np.fmax(peaks, [result.item() for result in results[: len(names)]])
    return dict(zip(names, peaks.tolist(), strict=True))


def create_zero_inputs(model: ModelProto) -> dict[str, np.ndarray]:
    return {value.name: np.zeros(get_shape(value), np.float32) for value in model.graph.input}


def compile_in_fp32(model: ModelProto) -> Any:
    return CORE.compile_model(CORE.read_model(model.SerializeToString()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
