"""Compilation of an ONNX file to a strongly typed TensorRT engine."""

import logging
import threading
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from rich.progress import Progress, TaskID

from ...support.console import create_progress
from ...support.errors import SaliencyError, format_install_command
from .. import cache
from ..contract import OUTPUT_NAME
from ..system.gpu import explain_missing_gpu, find_gpu
from .library import TensorRT, get_machine_key, load_tensorrt

logger = logging.getLogger(__name__)

WORKSPACE_BYTES = 1 << 30  # a Jetson's GPU shares its memory with the CPU
# Part of every plan's key. Change it with any setting below, or in the conversion to FP16, that changes a plan.
BUILD_OPTIONS = f"strongly typed, no TF32, workspace {WORKSPACE_BYTES}"


def build_engine(onnx_path: Path, output_names: Collection[str] = (OUTPUT_NAME,)) -> bytes:
    """The serialised engine, with only `output_names`. The graph's types determine its precision."""
    tensorrt = load_tensorrt()
    if not tensorrt.is_rtx and find_gpu() is None:
        raise SaliencyError(
            f"{tensorrt.name} builds only on the GPU that will run the engine, but {explain_missing_gpu()}. "
            f"Build there, or use TensorRT for RTX instead: {format_install_command('rtx')}."
        )
    logger.warning(f"Building an engine with {tensorrt.name}. This happens once, and can take a few minutes.")
    cancelled = threading.Event()
    # The build runs on a separate thread because Ctrl-C cannot interrupt a native call.
    with create_progress() as progress, ThreadPoolExecutor(1) as executor:
        progress.add_task(onnx_path.name, total=None)
        monitor = _create_monitor(tensorrt, progress, cancelled)
        try:
            return executor.submit(_build_network, tensorrt, onnx_path, output_names, monitor).result()
        finally:
            cancelled.set()


def _build_network(tensorrt: TensorRT, onnx_path: Path, output_names: Collection[str], monitor: Any) -> bytes:
    api, gpu = tensorrt.api, find_gpu()
    if gpu is not None:
        gpu.make_current()
    tensorrt.errors.clear()
    builder = tensorrt.create_object("Builder")
    network = builder.create_network(1 << int(api.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = api.OnnxParser(network, tensorrt.logger)
    if not parser.parse(onnx_path.read_bytes()):
        for error in map(parser.get_error, range(parser.num_errors)):
            tensorrt.errors.append(f"{error.node_operator()} node '{error.node_name()}': {error.desc()}")
        raise tensorrt.create_error(f"cannot read {onnx_path}", "Export it with operators that TensorRT supports.")
    for output in [network.get_output(index) for index in range(network.num_outputs)]:
        if output.name not in output_names:
            network.unmark_output(output)

    config = builder.create_builder_config()
    config.set_memory_pool_limit(api.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
    config.clear_flag(api.BuilderFlag.TF32)  # or an FP32 engine would round like an FP16 one
    config.progress_monitor = monitor
    if tensorrt.is_rtx and gpu is not None:  # the default targets omit some GPUs
        config.num_compute_capabilities = 1
        if not config.set_compute_capability(api.ComputeCapability.CURRENT, 0):
            raise tensorrt.create_error(f"cannot build for {gpu.name}", "Check that this release supports the GPU.")
    # With TensorRT for RTX, a timing cache does nothing but make the build need a GPU.
    with nullcontext() if tensorrt.is_rtx else _use_timing_cache(config, get_machine_key(gpu)):
        plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise tensorrt.create_error(
            f"cannot build {onnx_path}", "Check that this release supports the GPU and its driver."
        )
    return bytes(plan)


@contextmanager
def _use_timing_cache(config: Any, machine_key: dict[str, str]) -> Iterator[None]:
    """The layers' timings, which all models share. Of two concurrent builds, the last writer wins."""
    path = cache.get_entry_path(cache.create_entry_name("layers", ".timing", machine_key))
    for data in (cache.read_entry(path) or b"", b""):
        timings = config.create_timing_cache(data)
        if timings is not None and config.set_timing_cache(timings, ignore_mismatch=False):
            yield
            if (serialised := timings.serialize()) is not None:
                cache.write_entry(path, bytes(serialised))
            return
    yield


def _create_monitor(tensorrt: TensorRT, progress: Progress, cancelled: threading.Event) -> Any:
    phases: dict[str, TaskID] = {}

    class Monitor(tensorrt.api.IProgressMonitor):
        def phase_start(self, name: str, _parent: str | None, steps: int) -> None:
            phases[name] = progress.add_task(name, total=steps)

        def step_complete(self, name: str, step: int) -> bool:
            if name in phases:
                progress.update(phases[name], completed=step + 1)
            return not cancelled.is_set()

        def phase_finish(self, name: str) -> None:
            if name in phases:
                progress.remove_task(phases.pop(name))

    return Monitor()
