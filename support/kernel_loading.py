"""Compilation and loading of Warp modules. Those for the CPU compile in the background, on several cores."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache, partial
from types import ModuleType
from typing import Any

import warp as wp

from .kernel_cache import load_with_cache

MAX_COMPILER_THREADS = 4
# They halve the time that Clang spends on Warp's headers, and leave the machine code unchanged.
PARSER_FLAGS = "-w -fdelayed-template-parsing -fpch-instantiate-templates -DWP_NO_BFLOAT16"


class _ModuleLoader:
    """Serialises the loads and launches of one module, which Warp cannot compile on two threads."""

    def __init__(self, module: Any) -> None:
        self._module, self._lock = module, threading.Lock()
        self._loaded_devices: set[str] = set()
        self.cpu_load: Future[None] | None = None
        choices = module.options["cpu_compiler_flags"], wp.config.cpu_compiler_flags, "-march=native"
        flags = next(choice for choice in choices if choice is not None)
        wp.set_module_options({"cpu_compiler_flags": f"{flags} {PARSER_FLAGS}"}, module)

    def run_load(self, device: Any, load: Callable[[], Any]) -> Any:
        with self._lock:
            loaded = load_with_cache(self._module, load, is_first_load=str(device) not in self._loaded_devices)
            self._loaded_devices.add(str(device))
            return loaded


_loaders: dict[Any, _ModuleLoader] = {}
_LOADERS_LOCK = threading.RLock()


def preload_kernel(kernel: Any) -> Future[None]:
    """Starts loading the kernel's module for the CPU, once. If that fails, the kernel's launch raises the error."""
    return _preload_module(kernel.module)


def preload_modules(*python_modules: ModuleType) -> None:
    """As `preload_kernel`, for the kernels that each module defines."""
    for python_module in python_modules:
        _preload_module(wp.get_module(python_module.__name__))


def _preload_module(module: Any) -> Future[None]:
    with _LOADERS_LOCK:
        loader = _get_loader(module)
        if loader.cpu_load is None:
            load = partial(wp.load_module, module, "cpu", block_dim=1)
            try:
                loader.cpu_load = _get_executor(os.getpid()).submit(loader.run_load, "cpu", load)
            except RuntimeError:  # the interpreter is exiting, so the launch compiles on its own thread
                loader.cpu_load = Future()
                loader.cpu_load.set_result(None)
        return loader.cpu_load


def launch_kernel(kernel: Any, device: Any, **options: Any) -> Any:
    """`wp.launch`, which recompiles a corrupt cache entry, and compiles elsewhere if the cache cannot be written."""
    if (device := wp.get_device(device)).is_cpu:
        _wait_for_loads([preload_kernel(kernel)])
    return _get_loader(kernel.module).run_load(device, partial(wp.launch, kernel, device=device, **options))


def wait_for_kernels() -> None:
    """Waits for every module that is loading, including those whose kernels are bound but have not run."""
    _wait_for_loads(_list_loads())


def _wait_for_loads(loads: list[Future[None]]) -> None:
    try:
        wait(loads)
    except KeyboardInterrupt:  # the interpreter's exit would wait for every queued module
        for load in _list_loads():
            load.cancel()
        raise


def _list_loads() -> list[Future[None]]:
    with _LOADERS_LOCK:
        return [loader.cpu_load for loader in _loaders.values() if loader.cpu_load]


def _get_loader(module: Any) -> _ModuleLoader:
    with _LOADERS_LOCK:
        if module not in _loaders:
            _loaders[module] = _ModuleLoader(module)
        return _loaders[module]


@cache
def _get_executor(_process_id: int) -> ThreadPoolExecutor:
    """Its threads persist, because Warp precompiles its headers again on each new thread. A fork needs its own."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return ThreadPoolExecutor(min(core_count, MAX_COMPILER_THREADS), "kernel-compiler")
