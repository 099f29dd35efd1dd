"""What every Warp kernel here shares: set-up, and one way to iterate over an image on either device."""

import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import warp as wp

from .files import redirect_to_null_device
from .kernel_cache import select_kernel_cache
from .kernel_loading import launch_kernel, preload_kernel
from .lazy import lazy

# Queues a kernel whose arguments are bound. It takes a CUDA stream, or None on the CPU.
Step = Callable[[Any], None]


def _start_warp_quietly() -> None:
    """Warp's native library warns on standard error wherever there is no NVIDIA driver, and no setting stops it."""
    wp.config.log_level = wp.LOG_ERROR
    if sys.__stderr__ is None:  # as under pythonw
        wp.init()
        return
    sys.__stderr__.flush()
    saved_stderr = os.dup(2)
    try:
        redirect_to_null_device(2)
        wp.init()
    finally:
        os.dup2(saved_stderr, 2)
        os.close(saved_stderr)


select_kernel_cache()
_start_warp_quietly()


def wrap_host_array(array: np.ndarray) -> wp.array:
    """A kernel's view of a NumPy image. Three bytes to a pixel are seen as one RGB value."""
    is_rgb = array.ndim == 3 and array.dtype == np.uint8
    dtype = wp.vec3ub if is_rgb else wp.dtype_from_numpy(array.dtype)
    return wp.array(np.ascontiguousarray(array), dtype=dtype, device="cpu", copy=False)


def run_steps(steps: Iterable[Step], stream: Any = None) -> None:
    for step in steps:
        step(stream)


class BoundKernel:
    """The step that launches a kernel. A CPU kernel may still be compiling, and its first use then waits."""

    def __init__(self, kernel: Any, threads: int | tuple[int, int], arguments: tuple[Any, ...]) -> None:
        self._kernel, self._threads, self.arguments = kernel, threads, arguments
        self._device: Any = next(argument.device for argument in arguments if isinstance(argument, wp.array))
        if not self._device.is_cpu or preload_kernel(kernel).done():
            _ = self.launch

    @lazy
    def launch(self) -> wp.Launch:
        return launch_kernel(self._kernel, self._device, dim=self._threads, inputs=self.arguments, record_cmd=True)

    def __call__(self, stream: Any) -> None:
        self.launch.launch(stream)


def bind_kernel(kernel: Any, threads: int | tuple[int, int], *arguments: Any) -> BoundKernel:
    """Prepares a launch, on the device of its first array."""
    return BoundKernel(kernel, threads, arguments)


def bind_per_pixel(kernel: Any, image: wp.array, *arguments: Any) -> BoundKernel:
    """Prepares `kernel(span, image, ...)` to visit each pixel of the 2-D `image`.

    A thread processes `span` pixels of a row: one on a GPU, and the entire row on a CPU. There the compiler vectorises
    the loop, which makes it ten times as fast, but only for a `while` over `get_column_range` on `get_row` views.
    """
    height, width = image.shape
    span = get_pixels_per_thread(image)
    return bind_kernel(kernel, (height, width // span), span, image, *arguments)


def get_pixels_per_thread(image: Any) -> int:
    return image.shape[1] if image.device.is_cpu else 1


@wp.func
def get_column_range(lane: int, span: int) -> tuple[int, int]:
    """A thread's first column, and the one after its last."""
    first = wp.max(lane * span, 0)  # tells the compiler that no index is negative
    return first, first + span


@wp.func
def get_row(image: wp.array2d[Any], y: int):  # noqa: ANN201  Warp infers the generic type
    """One row of a contiguous image, with a stride that the compiler knows."""
    return wp.array(ptr=image[y].ptr, shape=(image.shape[1],), dtype=image.dtype)  # pyright: ignore


def view_channels_as_columns(image: wp.array) -> wp.array:
    """An HxW image of three-channel pixels, seen as Hx3W numbers."""
    return image.view(wp.float32 if image.dtype == wp.vec3 else wp.uint8).reshape((image.shape[0], -1))
