"""The CPU engine: OpenVINO, with a cache of compiled models."""

import io
import json
import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import warp as wp

from ..support.errors import SaliencyError
from . import cache
from .contract import BOUNDARIES_NAME, METADATA_KEY, Context, ModelSpec, Precision, allocate_tensors
from .openvino_runtime import CORE, describe_compilation_target, is_x86, ov

logger = logging.getLogger(__name__)

PRECISION_NAMES = {"bf16": "bfloat16", "f16": "FP16", "f32": "FP32"}
COMPILATION_VERSION = 1  # increment it when `_compile_model` or the format of an entry changes
MAX_CACHED_MODEL_BYTES = 20_000_000  # a larger entry saves little, as reading and verifying it dominates
EXTERNAL_WEIGHTS_MARKER = b"\n\x08location"  # the serialised key that names a tensor's external file


@dataclass(frozen=True)
class Executable:
    compiled_model: ov.CompiledModel
    spec: ModelSpec
    is_int8: bool


class CpuEngine:
    """Divides the cores among `context_count` inferences. "fp16" selects the CPU's native 16-bit type, if any."""

    def __init__(
        self,
        path: Path,
        precision: Precision,
        context_count: int,
        with_boundaries: bool = False,
        use_cache: bool = True,
    ) -> None:
        # Pinned threads would contend for a core with the capture, sink and user threads.
        settings = {"PERFORMANCE_HINT": "LATENCY", "NUM_STREAMS": context_count, "ENABLE_CPU_PINNING": False}
        if precision == "fp32":
            settings["INFERENCE_PRECISION_HINT"] = "f32"
        executable = (_load_executable if use_cache else _compile_model)(path, settings, with_boundaries)
        self._compiled_model, self.spec = executable.compiled_model, executable.spec
        self.device = wp.get_device("cpu")
        precision_name = self._compiled_model.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        types = "INT8 and " * executable.is_int8 + PRECISION_NAMES.get(precision_name, str(precision_name))
        self.description = f"OpenVINO {ov.__version__.split('-')[0]} on the CPU, {types}"

    def create_context(self) -> Context:
        request = self._compiled_model.create_infer_request()
        tensors = allocate_tensors(self.spec, self.device)
        for name, tensor in tensors.items():
            request.set_tensor(name, ov.Tensor(tensor.numpy(), shared_memory=True))

        def infer(_stream: None) -> None:
            request.infer(share_outputs=True)

        return Context.from_tensors(tensors, infer)


def _load_executable(path: Path, settings: dict[str, Any], with_boundaries: bool) -> Executable:
    """From the cache if possible. An entry only saves time, so a cache that cannot store it is not reported."""
    if path.stat().st_size > MAX_CACHED_MODEL_BYTES or EXTERNAL_WEIGHTS_MARKER in (content := path.read_bytes()):
        return _compile_model(path, settings, with_boundaries)
    key = cache.compute_checksum(content), settings, with_boundaries, COMPILATION_VERSION
    name = cache.create_entry_name("openvino", ".compiled", *key, describe_compilation_target())
    for entry in filter(None, map(cache.read_entry, cache.find_entries(name))):
        header, _, blob = entry.partition(b"\n")
        try:
            compiled_model = CORE.import_model(io.BytesIO(blob), "CPU", settings)
            return Executable(compiled_model, ModelSpec.from_json(header, path), json.loads(header)["is_int8"])
        except RuntimeError:
            logger.warning(f"OpenVINO cannot load the cache entry {name}, so {path} is compiled again.")
    executable = _compile_model(path, settings, with_boundaries)
    with suppress(SaliencyError, RuntimeError):
        cache.require_writable(directory := cache.get_trusted_directory())
        header = executable.spec.to_json(is_int8=executable.is_int8).encode()
        cache.write_entry(directory / name, header + b"\n" + executable.compiled_model.export_model().getvalue(), True)
    return executable


def _compile_model(path: Path, settings: dict[str, Any], with_boundaries: bool) -> Executable:
    graph, model_spec = _read_model(path)
    spec, is_int8 = model_spec.select_outputs(with_boundaries), False
    if isinstance(graph, ov.Model):
        if spec != model_spec:
            graph.remove_result(graph.get_results()[graph.get_result_index(graph.output(BOUNDARIES_NAME))])
        is_int8 = any("Quantize" in node.get_type_name() for node in graph.get_ops())
        if is_x86():
            _replace_tanh_with_sigmoid(graph)
    try:
        return Executable(CORE.compile_model(graph, "CPU", settings), spec, is_int8)
    except RuntimeError as error:
        raise SaliencyError(f"OpenVINO cannot run {path}. Export it with standard operators.\n{error}") from error


def _replace_tanh_with_sigmoid(graph: ov.Model) -> None:
    """tanh(x) = 2 sigmoid(2x) - 1, which is faster than the table gathers of OpenVINO's AVX2 kernel.

    It applies only after a convolution and its bias, where it is fused. Elsewhere a Tanh may be part of a GELU pattern.
    """
    for node in graph.get_ops():
        if node.get_type_name() != "Tanh":
            continue
        sources = node.input_value(0).get_node().input_values()
        if any(source.get_node().get_type_name() == "Convolution" for source in sources):
            one, two = (ov.opset13.constant(np.float32(value), node.get_element_type()) for value in (1, 2))
            sigmoid = ov.opset13.sigmoid(ov.opset13.multiply(node.input_value(0), two))
            ov.utils.replace_node(node, ov.opset13.subtract(ov.opset13.multiply(sigmoid, two), one))


def _read_model(path: Path) -> tuple[ov.Model | Path, ModelSpec]:
    """Importing `onnx` can dominate the load time, so it is used only to diagnose an invalid file."""
    with suppress(RuntimeError, SaliencyError):
        graph = CORE.read_model(path)
        spec = ModelSpec.from_json(graph.get_rt_info(["framework", METADATA_KEY]).astype(str), path)
        ports = [*graph.inputs, *graph.outputs]
        shapes = {name: tuple(port.shape) for port in ports for name in port.names if port.element_type == ov.Type.f32}
        if len(ports) == len(spec.tensor_shapes) and spec.tensor_shapes.items() <= shapes.items():
            return graph, spec
    from .onnx_graph.reading import read_spec

    return path, read_spec(path)
