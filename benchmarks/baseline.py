"""The baseline: a script written from the SDK's and the runtime's samples.

Where there is a choice it uses the faster call: linear resizing, one min-max pass over depth, and a plain blend.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..engines import cache
from ..engines.contract import BOUNDARIES_NAME, INPUT_NAMES, Engine, ModelSpec
from ..engines.model_source import get_onnx_path
from ..engines.onnx_runtime import load_onnx_runtime
from ..stream.sources.realsense.sdk import load_sdk

Network = Callable[[np.ndarray, np.ndarray], np.ndarray]


class BaselineScript:
    def __init__(self, network: Network, spec: ModelSpec) -> None:
        sdk = load_sdk()
        self._align = sdk.align(sdk.stream.color)
        self._network = network
        self._size = spec.width, spec.height
        self._mean, self._std = (np.array(values, np.float32)[:, None, None] for values in (spec.mean, spec.std))

    def __call__(self, frameset: Any) -> tuple[np.ndarray, np.ndarray]:
        """The mask and the overlay of a frameset."""
        aligned = self._align.process(frameset)
        rgb = np.asanyarray(aligned.get_color_frame().get_data())
        depth = np.asanyarray(aligned.get_depth_frame().get_data())
        return self.process_images(rgb, depth)

    def process_images(self, rgb: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mask and the overlay of colour with aligned depth."""
        colour = (cv2.dnn.blobFromImage(rgb, 1 / 255, self._size) - self._mean) / self._std
        depth = cv2.resize(depth, self._size, interpolation=cv2.INTER_NEAREST)
        valid = depth > 0
        inverse = 1 / np.maximum(depth, 1).astype(np.float32)
        far, near, *_ = cv2.minMaxLoc(inverse, valid.view(np.uint8))
        nearness = np.where(valid, (inverse - far) / max(near - far, 1e-6), np.float32(-0.5))

        saliency = self._network(colour, nearness[None, None])

        mask = cv2.resize(cv2.convertScaleAbs(saliency, alpha=255), rgb.shape[1::-1])
        black = np.zeros_like(mask)
        return mask, cv2.addWeighted(rgb, 0.7, cv2.merge([mask, black, black]), 0.5, 0)


def create_onnx_runtime_network(model: str | Path, allows_spinning: bool = True) -> tuple[Network, str]:
    """The model in FP32, so that ONNX Runtime needs no cast around each operator.

    By default, ONNX Runtime's threads spin between runs, which saves latency and costs CPU time.
    """
    onnxruntime = load_onnx_runtime("The CPU baseline")
    options = onnxruntime.SessionOptions()
    if not allows_spinning:
        options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(_get_saliency_model_path(model), options, ["CPUExecutionProvider"])

    def run_network(*inputs: np.ndarray) -> np.ndarray:
        return np.asarray(session.run(None, dict(zip(INPUT_NAMES, inputs, strict=True)))[0])[0, 0]

    return run_network, f"ONNX Runtime {onnxruntime.__version__}, FP32"


def _get_saliency_model_path(model: str | Path) -> Path:
    """Without the boundaries output, which this project's engine also omits and ONNX Runtime would compute."""
    path = get_onnx_path(model, "fp32")

    def remove_boundaries() -> bytes:
        from ..engines.onnx_graph.nodes import prune_graph, replace_all
        from ..engines.onnx_graph.reading import load_with_weights

        graph = (proto := load_with_weights(path)).graph
        replace_all(graph.output, [output for output in graph.output if output.name != BOUNDARIES_NAME])
        prune_graph(graph)
        return proto.SerializeToString()

    return cache.get_or_create(cache.create_entry_name("baseline", ".onnx", path.name), remove_boundaries)


def create_engine_network(engine: Engine) -> Network:
    """This project's engine, called synchronously: copy in, run, wait, copy out."""
    context = engine.create_context()
    stream = engine.device.stream if engine.device.is_cuda else None

    def run_network(rgb: np.ndarray, depth: np.ndarray) -> np.ndarray:
        context.rgb.assign(rgb[0])
        context.depth.assign(depth[0, 0])
        context.infer(stream)
        return context.saliency.numpy()

    return run_network
