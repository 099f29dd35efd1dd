"""The cached plan of a model for this machine, built on a cache miss."""

import glob
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ...support.errors import SaliencyError
from .. import cache
from ..contract import FORMAT_VERSION, OUTPUT_NAME, Precision
from ..model_source import ModelLike, ModelSource, prepare_onnx, resolve_model
from ..system.gpu import find_gpu
from ..validation import Reference, compute_fp32_maps, require_probabilities
from .build import BUILD_OPTIONS, build_engine
from .library import get_machine_key, load_tensorrt
from .plans import Plan, read_sidecar

logger = logging.getLogger(__name__)

Opened = TypeVar("Opened")


def get_cached_plan(model: ModelLike, precision: Precision, with_boundaries: bool = False) -> Plan:
    """The plan is not validated."""
    return open_cached_plan(resolve_model(model), precision, lambda plan: plan, with_boundaries)


def has_boundaries(source: ModelSource) -> bool:
    from ..onnx_graph.reading import read_spec

    return read_spec(prepare_onnx(source).path).has_boundaries


def open_cached_plan(
    source: ModelSource, precision: Precision, open_plan: Callable[[Plan], Opened], with_boundaries: bool
) -> Opened:
    """Rebuilds a cached plan that `open_plan` rejects. A new plan that it rejects is not cached."""
    source = prepare_onnx(source)
    with_boundaries = with_boundaries and has_boundaries(source)  # or one engine would be built under two keys
    model_key = {
        "model": source.content_hash.hexdigest(),
        "precision": precision,
        "build options": f"format {FORMAT_VERSION}, {BUILD_OPTIONS}",
        "outputs": "all" if with_boundaries else OUTPUT_NAME,
    }
    key, portable_key = (model_key | get_machine_key(gpu) for gpu in (find_gpu(), None))
    name, portable_name = (cache.create_entry_name(source.path.stem, ".plan", fields) for fields in (key, portable_key))
    tried_files: set[tuple[Path, int]] = set()

    def open_existing_plan() -> Opened | None:
        # A plan that was built without a GPU, as in a container image, is used unless there is one for this GPU.
        path = next(cache.find_entries(name), None) or next(cache.find_entries(portable_name), None)
        try:
            if path is not None and (file_version := (path, path.stat().st_mtime_ns)) not in tried_files:
                tried_files.add(file_version)
                return open_plan(Plan.read(path))
        except (SaliencyError, OSError) as error:
            logger.warning(f"The cached engine cannot be used, so it is rebuilt: {error}")
        return None

    if (opened := open_existing_plan()) is not None:
        return opened
    with cache.lock_entry(path := cache.get_entry_path(name)):
        if (opened := open_existing_plan()) is not None:  # another process has built it meanwhile
            return opened
        if not tried_files and (changes := _describe_key_changes(path.parent, source.path.stem, key)):
            logger.info(f"The cached engine is stale: {changes}.")
        plan = _build_plan(source, precision, with_boundaries, path, key)
        opened = open_plan(plan)
        cache.write_files(plan.to_files(path))
        return opened


def _build_plan(
    source: ModelSource, precision: Precision, with_boundaries: bool, path: Path, key: dict[str, str]
) -> Plan:
    from ..onnx_graph.reading import read_spec
    from .typed_model import get_typed_path

    spec = read_spec(source.path).select_outputs(with_boundaries)
    data = build_engine(get_typed_path(source, precision), spec.output_names)
    reference = None if source.timing_only else _compute_reference(source.path, with_boundaries)
    checksum, library = cache.compute_checksum(data), load_tensorrt().name
    return Plan(path, data, checksum, spec, precision, library, key, reference, source.timing_only)


def _compute_reference(onnx_path: Path, with_boundaries: bool) -> Reference | None:
    try:
        maps = compute_fp32_maps(onnx_path, with_boundaries)
    except (SaliencyError, ImportError) as error:  # TensorRT supports some operators that OpenVINO lacks
        logger.warning(f"There is no FP32 reference, so the engine is checked only for finite output: {error}")
        return None
    require_probabilities(maps, f"Even in FP32, {onnx_path}", "Fix the model: its output must be probabilities.")
    return Reference.from_maps(maps)


def _describe_key_changes(directory: Path, stem: str, key: dict[str, str]) -> str:
    """How `key` differs from that of the most similar cached plan with the same stem, precision and outputs."""
    candidates = []
    for sidecar_path in directory.glob(f"{glob.escape(stem)}-{'?' * 20}.plan.json"):
        with suppress(OSError, SaliencyError, KeyError):
            old_key = {"outputs": OUTPUT_NAME} | read_sidecar(sidecar_path)[1]["key"]  # format 1 had one output
            changes = {name: f"its {name} was {old_key[name]}, and is now {key[name]}" for name in key}
            changes["model"] = "the model has changed"
            if all(old_key[name] == key[name] for name in ("precision", "outputs")):
                candidates.append([changes[name] for name in key if old_key[name] != key[name]])
    return "; ".join(min(candidates, key=len, default=[]))
