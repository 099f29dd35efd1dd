"""Images on the GPU, as they come from and go to torch, CuPy and PyCUDA."""

from typing import Any

import numpy as np
import warp as wp

from ...support.errors import InputError
from .capture_lock import CAPTURE_LOCK

DLPACK_CUDA = 2


class GpuImage:
    """An image in GPU memory, with `shape`, `dtype`, and its Warp array as `array`.

    Other libraries share its memory through DLPack or `__cuda_array_interface__`. `np.asarray` downloads it.
    """

    def __init__(self, array: Any) -> None:
        self.array, self.shape, self.ndim = array, array.shape, array.ndim
        self.dtype = np.dtype(wp.dtype_to_numpy(array.dtype))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        # It is complete before it is handed out, so there is no stream to wait for.
        return {**self.array.__cuda_array_interface__, "stream": None, "version": 3}

    def __dlpack__(self, *, stream: object = None, copy: bool | None = None, **_: object) -> Any:
        if copy:
            raise BufferError("A GpuImage is only shared. Copy it in the library that takes it.")
        return wp.to_dlpack(self.array)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.array.__dlpack_device__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        host = np.empty(self.shape, self.dtype)
        copy_synchronously(wp.array(host, dtype=self.array.dtype, device="cpu", copy=False), self.array)
        return np.asarray(host, dtype)

    def __getitem__(self, index: Any) -> "GpuImage":
        return GpuImage(self.array[index])

    def __repr__(self) -> str:
        return f"<GpuImage {self.shape} {self.dtype} on {self.array.device}>"


def copy_synchronously(target: wp.array, source: wp.array) -> None:
    """On the device's own stream, which is where `wrap_image` has a producer's work queued."""
    with CAPTURE_LOCK:
        wp.copy(target, source)
        if (device := wp.get_device(source.device)).is_cuda:
            wp.synchronize_stream(device.stream)


def wrap_image(array: Any, name: str) -> Any:
    """A NumPy array, or a `GpuImage` that shares the memory of an array on the GPU. Masked values become 0."""
    if type(array) is np.ndarray or isinstance(array, GpuImage):
        return array
    try:
        if hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] == DLPACK_CUDA:
            with CAPTURE_LOCK:
                return GpuImage(wp.from_dlpack(array))
        if hasattr(array, "__cuda_array_interface__"):
            with CAPTURE_LOCK:
                wp.synchronize_device("cuda")  # the interface need not name the stream that is still writing
                return GpuImage(_wrap_cuda_array(array))
        return np.asarray(np.ma.filled(array, 0))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be read as an image ({error}). Pass a plain array of numbers.") from error


def _wrap_cuda_array(array: Any) -> wp.array:
    interface = array.__cuda_array_interface__
    dtype, strides = wp.dtype_from_numpy(np.dtype(interface["typestr"])), interface.get("strides")
    return wp.array(
        ptr=interface["data"][0],
        dtype=dtype,
        shape=interface["shape"],
        strides=strides,
        device="cuda",
        deleter=lambda *_: array,
    )
