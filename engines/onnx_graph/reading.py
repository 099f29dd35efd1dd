"""Reading an ONNX file. Importing `onnx` takes half a second, so import this module lazily."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import Error as ProtobufError
from onnx import ModelProto, TensorProto
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError

from ...support.errors import SaliencyError
from ..contract import MAX_MODEL_BYTES, METADATA_KEY, ModelSpec, require_size
from .nodes import get_shape, iter_tensors

TIMING_ONLY_KEY = f"{METADATA_KEY}_timing_only"
INT8_SOURCE_KEY = f"{METADATA_KEY}_int8_source_sha256"  # the checksum of the ONNX file that was quantised
# Protobuf parses any well-formed bytes, so corruption may surface only when a node or a tensor is used.
GRAPH_ERRORS = ProtobufError, ValidationError, InferenceError, ValueError, LookupError, TypeError


def read_spec(path: Path) -> ModelSpec:
    """The model's metadata, validated against its inputs and outputs."""
    model = _parse_model(path)
    spec = ModelSpec.from_json(get_metadata(model).get(METADATA_KEY, ""), path)
    if not matches_spec(spec, model):
        shapes = {value.name: get_shape(value) for value in (*model.graph.input, *model.graph.output)}
        raise SaliencyError(
            f"{path} has the tensors {shapes}, and not the float32 tensors {spec.tensor_shapes}. "
            f"Adapt it with `rgbd-saliency build --model {path}`."
        )
    if _find_external_tensors(model):
        raise SaliencyError(f"{path} has external weights. Embed them with `rgbd-saliency build --model {path}`.")
    return spec


def matches_spec(spec: ModelSpec, model: ModelProto) -> bool:
    values = *model.graph.input, *model.graph.output
    is_float = all(value.type.tensor_type.elem_type == TensorProto.FLOAT for value in values)
    return is_float and {value.name: get_shape(value) for value in values} == spec.tensor_shapes


def is_timing_only(path: Path) -> bool:
    """Whether it was adapted with guessed settings, so that only its speed is meaningful."""
    return TIMING_ONLY_KEY in get_metadata(_parse_model(path))


def get_metadata(model: ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def load_with_weights(path: Path) -> ModelProto:
    """The model, with its external weights loaded and its functions inlined."""
    _load_external_weights(model := _parse_model(path), path)
    with translate_graph_errors(path):
        return onnx.inliner.inline_local_functions(model) if model.functions else model


def hash_external_weights(path: Path) -> str:
    digest = hashlib.sha256()
    for tensor in _load_external_weights(_parse_model(path), path):
        digest.update(tensor.raw_data)
    return digest.hexdigest()


def serialise_model(model: ModelProto, source: Path) -> bytes:
    """`model` is derived from `source`, and may be larger."""
    weights = sum(tensor.ByteSize() for tensor in iter_tensors(model.graph))  # model.ByteSize raises above 2 GB
    require_size(source, MAX_MODEL_BYTES, "a converted model", weights)
    return model.SerializeToString()


@contextmanager
def translate_graph_errors(path: Path) -> Iterator[None]:
    """Reports an error in processing the graph of `path` as a corrupt file."""
    try:
        yield
    except SaliencyError:
        raise
    except GRAPH_ERRORS as error:
        raise SaliencyError(f"{path} is corrupt or is not an ONNX file ({error}). Export or copy it again.") from error


def _parse_model(path: Path) -> ModelProto:
    require_size(path, MAX_MODEL_BYTES, "a model")
    with translate_graph_errors(path):
        model = onnx.load(path, "protobuf", load_external_data=False)
        if not model.graph.output:
            raise ValueError("it has no output")
    return model


def _find_external_tensors(model: ModelProto) -> list[TensorProto]:
    tensors = (tensor for graph in (model.graph, *model.functions) for tensor in iter_tensors(graph))
    return [tensor for tensor in tensors if tensor.data_location == TensorProto.EXTERNAL]


def _load_external_weights(model: ModelProto, path: Path) -> list[TensorProto]:
    """Returns the tensors that it has loaded."""
    tensors = _find_external_tensors(model)
    try:
        size = sum(_get_external_size(tensor, path.parent) for tensor in tensors)
        require_size(path, MAX_MODEL_BYTES, "a model with its weights", path.stat().st_size + size)
        onnx.load_external_data_for_model(model, str(path.parent))
    except (*GRAPH_ERRORS, OSError) as error:
        raise SaliencyError(f"The weights of {path} cannot be read ({error}). Keep their file beside it.") from error
    return tensors


def _get_external_size(tensor: TensorProto, directory: Path) -> int:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    length = int(fields.get("length", 0))  # by default, a tensor extends to the end of its file
    return length if length > 0 else (directory / fields["location"]).stat().st_size
