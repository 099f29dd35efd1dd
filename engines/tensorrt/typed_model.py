"""The ONNX file of a requested precision. A strongly typed engine runs exactly the types of its graph."""

import logging
from contextlib import suppress
from pathlib import Path

from onnx import ModelProto

from ...support.errors import SaliencyError
from .. import cache
from ..contract import ModelSpec, Precision
from ..model_source import ModelLike, ModelSource, get_onnx_path, prepare_onnx, resolve_model
from ..onnx_graph.precision import compute_fp16_fraction, convert_to_fp16, convert_to_fp32, find_fp16_candidates
from ..onnx_graph.reading import (
    INT8_SOURCE_KEY,
    get_metadata,
    load_with_weights,
    read_spec,
    serialise_model,
    translate_graph_errors,
)
from .build import BUILD_OPTIONS

logger = logging.getLogger(__name__)

MIN_FP16_FRACTION = 0.5  # of the convolutions and matrix products


def get_typed_path(model: ModelLike, precision: Precision) -> Path:
    """As `get_onnx_path`, but "fp16" converts a graph that computes in FP32, or raises SaliencyError."""
    source = prepare_onnx(resolve_model(model))
    spec, onnx_model = read_spec(source.path), load_with_weights(source.path)
    if INT8_SOURCE_KEY in get_metadata(onnx_model):
        raise SaliencyError(f'{source} is quantised for CPUs. Pass `engine="cpu"`, or the model that it was made from.')
    if precision == "fp32":
        return get_onnx_path(source, "fp32")
    with translate_graph_errors(source.path):
        if compute_fp16_fraction(onnx_model) >= MIN_FP16_FRACTION:
            return source.path
        name = cache.create_entry_name(source.path.stem, ".onnx", "fp16", BUILD_OPTIONS, source=source)
        return cache.get_or_create(name, lambda: _create_fp16_model(source, convert_to_fp32(onnx_model), spec))


def _create_fp16_model(source: ModelSource, fp32_model: ModelProto, spec: ModelSpec) -> bytes:
    from ..onnx_graph.probing import measure_peaks

    peaks = {}
    if not source.timing_only:
        with suppress(RuntimeError):  # OpenVINO cannot run it. Validation on the GPU still detects an overflow
            peaks = measure_peaks(fp32_model, spec, find_fp16_candidates(fp32_model))
    fp16_model = convert_to_fp16(fp32_model, peaks)
    fraction = compute_fp16_fraction(fp16_model)
    coverage = f"{fraction:.0%} of its convolutions and matrix products"
    if fraction < MIN_FP16_FRACTION:
        raise SaliencyError(f'Cannot convert {source} to FP16: only {coverage} fit that type. Pass `precision="fp32"`.')
    logger.info(f"Converted {source} to FP16: {coverage}. Sensitive nodes stay FP32.")
    return serialise_model(fp16_model, source.path)
