"""The build command: converts a model to a validated plan, or to an ONNX file that satisfies the model contract."""

import logging
from contextlib import suppress
from pathlib import Path

from ..support.cache_directories import CACHE_HINT
from ..support.errors import SaliencyError
from ..support.file_registry import FileRegistry
from ..support.files import reject_existing_path, write_files_atomically
from .adapter.config import AdapterConfig
from .adapter.registry import register_model
from .cache import is_temporary
from .contract import Precision
from .model_source import ModelLike, ModelSource, is_onnx, is_plan, prepare_onnx, resolve_model
from .system.gpu import find_gpu
from .tensorrt import library
from .tensorrt.engine import TensorRTEngine
from .tensorrt.plan_cache import get_cached_plan, has_boundaries, open_cached_plan
from .tensorrt.plans import Plan, get_sidecar_path

logger = logging.getLogger(__name__)

NOT_CACHED_MESSAGE = f"The cache cannot store the result of the build. {CACHE_HINT} Or pass `output`."


def build_model(
    model: ModelLike,
    precision: Precision,
    config: AdapterConfig,
    output: Path | None,
    overwrite: bool,
    with_boundaries: bool = False,
) -> Path | None:
    """Returns the built file's path, or None if the model was only prepared for the CPU, as TensorRT is missing."""
    source = resolve_model(model)
    if output is not None:
        files = FileRegistry(source.input_files)
        for path in (output, get_sidecar_path(output)) if is_plan(output) else (output,):
            files.add_output(path, "`output`")
            reject_existing_path(path, overwrite)
    _register_adapter(source, config)
    is_cpu_only = output is None and source.kind in ("onnx", "unassembled") and not library.find_installed_module()
    if is_cpu_only and (onnx_path := prepare_onnx(source).path) != source.path:
        if is_temporary(onnx_path):
            raise SaliencyError(NOT_CACHED_MESSAGE)
        return None
    if output is not None and is_onnx(output):
        from .onnx_graph.reading import read_spec
        from .tensorrt.typed_model import get_typed_path

        read_spec(typed_path := get_typed_path(source, precision))
        return _write_output(output, {output: typed_path.read_bytes()})
    plan = _build_validated_plan(source, precision, with_boundaries)
    if with_boundaries and not plan.spec.has_boundaries:
        raise SaliencyError(f"{source} has no boundaries output. Omit `boundaries`, or pass a model that has one.")
    if output is not None:
        return _write_output(output, plan.to_files(output))
    if has_boundaries(source):  # a stream needs one plan if it reports objects, and the other if it does not
        _build_validated_plan(source, precision, not with_boundaries)
    with suppress(SaliencyError):  # after a failed write, the path may still contain a corrupt plan
        if Plan.read(plan.path) == plan and not is_temporary(plan.path):
            return plan.path
    raise SaliencyError(NOT_CACHED_MESSAGE)


def _register_adapter(source: ModelSource, config: AdapterConfig) -> None:
    if source.kind == "plan":
        raise SaliencyError(f"{source} is built already. Pass its checkpoint or ONNX file to build it again.")
    if source.kind == "onnx":
        register_model(source, config)
    elif config != AdapterConfig():
        raise SaliencyError(f"{source} is not a third-party ONNX file. Omit the adapter options.")


def _build_validated_plan(source: ModelSource, precision: Precision, with_boundaries: bool) -> Plan:
    if (gpu := find_gpu()) is not None:
        return open_cached_plan(source, precision, lambda plan: TensorRTEngine(plan, gpu), with_boundaries).plan
    plan = get_cached_plan(source, precision, with_boundaries)
    logger.info("There is no GPU, so the engine will be validated when it is first loaded.")
    return plan


def _write_output(output: Path, files: dict[Path, bytes]) -> Path:
    try:
        write_files_atomically(files)
    except OSError as error:
        raise SaliencyError(
            f"Cannot write {output} ({error.strerror}). Check the directory, its permissions and the free space."
        ) from error
    return output
