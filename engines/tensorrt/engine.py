"""The GPU engine: a TensorRT plan, running in the primary CUDA context that Warp, torch and CuPy share."""

import logging
from typing import Any

import warp as wp

from .. import cache
from ..contract import Context, allocate_tensors
from ..system.gpu import get_driver_version
from ..validation import PROBES_VERSION, compare_maps, run_probes
from .library import get_machine_key, load_tensorrt
from .plans import Plan

logger = logging.getLogger(__name__)

PARITY_HINTS = {
    "fp16": 'Pass `precision="fp32"`, or export the model in FP32, so that the build keeps overflowing nodes in FP32.',
    "fp32": 'Try another TensorRT release, or pass `engine="cpu"`.',
}


class TensorRTEngine:
    """Raises ParityError for a plan whose outputs are wrong on this GPU. `validation_summary` describes a pass."""

    def __init__(self, plan: Plan, device: wp.Device) -> None:
        self.plan, self.spec, self.device = plan, plan.spec, device
        self._tensorrt = tensorrt = load_tensorrt()
        self.description = f"{tensorrt.name} on {device.name}, {plan.precision.upper()}"
        self._cache_key = plan.sha256, get_machine_key(device), get_driver_version()
        tensorrt.errors.clear()
        with device.context_guard:
            self._runtime = tensorrt.create_object("Runtime")
            self._engine = self._runtime.deserialize_cuda_engine(plan.data)
            if self._engine is None:
                raise tensorrt.create_error(
                    f"cannot load {plan.path}, which {plan.library} built",
                    "A plan requires one TensorRT release and one GPU type: run `rgbd-saliency build` on this machine.",
                )
            self._require_tensors()
            self._runtime_cache = _RuntimeCache(self._engine, self._cache_key) if tensorrt.is_rtx else None
        self.validation_summary = "is for timing only, and is not validated" if plan.timing_only else self._validate()
        if self._runtime_cache and not self._runtime_cache.is_loaded:
            run_probes(self)  # some kernels are compiled only by the first inference
            with device.context_guard:
                self._runtime_cache.save_kernels()

    def create_context(self) -> Context:
        tensorrt, device = self._tensorrt, self.device
        tensors = allocate_tensors(self.spec, device)
        with device.context_guard:
            arguments = [self._runtime_cache.config] if self._runtime_cache else []
            execution = _ExecutionContext(self._engine.create_execution_context(*arguments), self)
            if execution.native is None or not all(
                execution.native.set_tensor_address(name, tensor.ptr) for name, tensor in tensors.items()
            ):
                raise tensorrt.create_error("cannot create a context", "Free some GPU memory, or use fewer `slots`.")

        def infer(stream: wp.Stream) -> None:
            with device.context_guard:
                if not execution.native.execute_async_v3(stream.cuda_stream):
                    raise tensorrt.create_error("cannot start an inference", "Check the GPU with nvidia-smi.")

        return Context.from_tensors(tensors, infer)

    def _require_tensors(self) -> None:
        """TensorRT takes each buffer's address, and cannot check its size."""
        engine, tensorrt = self._engine, self._tensorrt
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        shapes = {name: tuple(engine.get_tensor_shape(name)) for name in names}
        is_float = all(engine.get_tensor_dtype(name) == tensorrt.api.float32 for name in names)
        if shapes != self.spec.tensor_shapes or not is_float:
            cause = f"finds the tensors {shapes} in {self.plan.path}, not the float32 tensors of its sidecar file"
            raise tensorrt.create_error(cause, "Build it again.")

    def _validate(self) -> str:
        """A pass is recorded in the cache, because the sidecar file may be read-only or be copied to another GPU."""
        settings = *self._cache_key, PROBES_VERSION, self.spec, self.plan.reference
        path = cache.get_entry_path(cache.create_entry_name("passed", ".check", *settings))
        if (cached_summary := cache.read_entry(path)) is not None:
            return cached_summary.decode()
        hint = PARITY_HINTS.get(self.plan.precision, "Build it again.")
        summary = compare_maps(run_probes(self), self.plan.reference, f"The engine ({self.description})", hint)
        logger.info(f"The engine {summary}.")
        cache.write_entry(path, summary.encode())
        return summary


class _RuntimeCache:
    """The kernels that TensorRT for RTX otherwise compiles, for seconds, when it creates a context.

    Contexts that are created with `config` share them. The engine's CUDA context must be current.
    """

    def __init__(self, engine: Any, key: tuple[object, ...]) -> None:
        tensorrt = load_tensorrt()
        self._path = cache.get_entry_path(cache.create_entry_name("kernels", ".runtime", *key))
        self.config = engine.create_runtime_config()
        self._kernels: Any = self.config and self.config.create_runtime_cache()
        if self.config is None or self._kernels is None:
            raise tensorrt.create_error("cannot create a runtime cache", "Check the GPU with nvidia-smi.")
        data = cache.read_entry(self._path)
        self.is_loaded = bool(data and self._kernels.deserialize(data))
        self.config.set_runtime_cache(self._kernels)
        tensorrt.errors.clear()  # or a rejected cache would be reported as the cause of a later failure

    def save_kernels(self) -> None:
        if (data := self._kernels.serialize()) is not None:
            cache.write_entry(self._path, bytes(data))


class _ExecutionContext:
    """Destroys a TensorRT context before the runtime cache that it uses, which the bindings do not guarantee."""

    def __init__(self, native: Any, engine: TensorRTEngine) -> None:
        self.native: Any = native
        self._engine = engine

    def __del__(self) -> None:
        self.native = None
