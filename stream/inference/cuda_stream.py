"""One slot's CUDA stream, with all that a slot asks of the driver."""

import ctypes
import sys
import weakref
from collections.abc import Callable, Sequence
from ctypes import byref, c_float, c_size_t, c_void_p
from functools import cache
from typing import Any

import warp as wp

from ...support.errors import SaliencyError
from ..memory.capture_lock import CAPTURE_LOCK

NON_BLOCKING = 1


@cache
def _load_driver(releases_gil: bool = False) -> Any:
    """Calls of a few microseconds keep the GIL, as reacquiring it from other slots would take longer."""
    driver = (ctypes.CDLL if releases_gil else ctypes.PyDLL)(
        "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
    )
    driver.cuMemcpyAsync.argtypes = c_void_p, c_void_p, c_size_t, c_void_p
    driver.cuEventRecord.argtypes = c_void_p, c_void_p
    driver.cuEventElapsedTime.argtypes = c_void_p, c_void_p, c_void_p
    driver.cuCtxPushCurrent_v2.argtypes = (c_void_p,)
    return driver


def _check_status(status: int) -> None:
    if status:
        name = ctypes.c_char_p()
        _load_driver().cuGetErrorName(status, byref(name))
        raise SaliencyError(f"CUDA failed with {(name.value or b'').decode()} ({status}). Run `rgbd-saliency doctor`.")


class CudaStream:
    """Use it inside `with`, which excludes graph captures and makes its context current.

    Warp's own streams wait for the default one, where torch works, and any work there would invalidate their captures.
    """

    def __init__(self, device: wp.Device) -> None:
        self._device, self._driver, self._handle = device, _load_driver(), c_void_p()
        self._blocking_driver = _load_driver(releases_gil=True)
        self._context, self._popped = device.context, byref(c_void_p())
        with device.context_guard:
            _check_status(self._driver.cuStreamCreate(byref(self._handle), NON_BLOCKING))
        self.warp = wp.Stream(device, cuda_stream=self._handle.value)
        weakref.finalize(self.warp, self._driver.cuStreamDestroy_v2, self._handle).atexit = False

    def __enter__(self) -> None:
        CAPTURE_LOCK.__enter__()
        self._driver.cuCtxPushCurrent_v2(self._context)

    def __exit__(self, *_: object) -> None:
        self._driver.cuCtxPopCurrent_v2(self._popped)
        CAPTURE_LOCK.__exit__()

    def copy(self, target: int, source: int, size: int) -> None:
        _check_status(self._driver.cuMemcpyAsync(target, source, size, self._handle))

    def launch(self, graph: wp.Graph) -> None:
        if graph.graph_exec is None:  # Warp instantiates a graph at its first launch
            wp.capture_launch(graph, self.warp)
        else:
            _check_status(self._blocking_driver.cuGraphLaunch(graph.graph_exec, self._handle))

    def synchronise(self) -> None:
        _check_status(self._blocking_driver.cuStreamSynchronize(self._handle))

    def create_event(self, is_timed: bool = False) -> wp.Event:
        return wp.Event(self._device, enable_timing=is_timed)

    def record(self, event: wp.Event) -> None:
        _check_status(self._driver.cuEventRecord(event.cuda_event, self._handle))

    def get_elapsed_seconds(self, first: wp.Event, events: Sequence[wp.Event]) -> list[float]:
        milliseconds, seconds = c_float(), []
        for event in events:
            _check_status(self._driver.cuEventElapsedTime(byref(milliseconds), first.cuda_event, event.cuda_event))
            seconds.append(milliseconds.value / 1000)
        return seconds

    def capture(self, enqueue_work: Callable[[wp.Stream], None]) -> wp.Graph:
        """Inside `CAPTURE_LOCK.exclusive()`, in place of `with`."""
        wp.synchronize_device(self._device)  # buffers are allocated and filled on another stream
        wp.capture_begin(stream=self.warp, force_module_load=False)
        try:
            enqueue_work(self.warp)
        finally:
            graph = wp.capture_end(stream=self.warp)
        return graph
