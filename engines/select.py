"""Selection of the engine that runs a model."""

import logging
from typing import Literal, get_args

from ..support.errors import InputError, SaliencyError
from .contract import Engine, Precision
from .model_source import ModelLike, ModelSource, find_int8_path, get_onnx_path, resolve_model
from .system.gpu import explain_missing_gpu, find_gpu
from .tensorrt.library import find_installed_module, get_install_hint

logger = logging.getLogger(__name__)

EngineName = Literal["auto", "tensorrt", "cpu"]


def open_engine(
    model: ModelLike, name: EngineName, precision: Precision, context_count: int, with_boundaries: bool = False
) -> Engine:
    """Opens `model`, with a CPU's cores divided among `context_count` contexts. Only "auto" falls back to the CPU.

    Unless `with_boundaries` is set, the layers that serve only that output are omitted. A plan runs unchanged.
    """
    for argument, value, allowed in (("engine", name, EngineName), ("precision", precision, Precision)):
        if value not in get_args(allowed):
            raise InputError(f"{argument} is {value!r}. Choose from {', '.join(get_args(allowed))}.")
    source, gpu = resolve_model(model), find_gpu()
    if name == "tensorrt" or (name == "auto" and (source.kind == "plan" or (gpu and find_installed_module()))):
        return _open_tensorrt(source, precision, with_boundaries)
    onnx_path = get_onnx_path(source)
    from .cpu import CpuEngine
    from .openvino_runtime import is_int8_preferred

    if precision != "fp32" and (int8_path := find_int8_path(source)) and is_int8_preferred():
        onnx_path = int8_path
    engine = CpuEngine(onnx_path, precision, context_count, with_boundaries)
    if name == "auto" and gpu is not None:
        logger.warning(f"{gpu.name} is not used, because TensorRT is not installed. {get_install_hint()}")
    elif name == "auto":
        engine.description += f", as {explain_missing_gpu()}"
    return engine


def _open_tensorrt(source: ModelSource, precision: Precision, with_boundaries: bool) -> Engine:
    gpu, is_plan = find_gpu(), source.kind == "plan"
    if gpu is None:
        subject = f"The plan {source}" if is_plan else "TensorRT"
        alternative = "its checkpoint or ONNX file" if is_plan else '`engine="cpu"`'
        raise SaliencyError(
            f"{subject} needs a GPU, but {explain_missing_gpu()}. Pass {alternative} to run on the CPU."
        )
    from .tensorrt.engine import TensorRTEngine
    from .tensorrt.plan_cache import open_cached_plan
    from .tensorrt.plans import Plan

    if is_plan:
        return TensorRTEngine(Plan.read(source.path), gpu)
    return open_cached_plan(source, precision, lambda plan: TensorRTEngine(plan, gpu), with_boundaries)
