"""Pools of host and GPU buffers. A buffer is reused only when no array references it."""

import math
import threading
from collections import deque
from functools import lru_cache, partial
from typing import Any

import numpy as np
import warp as wp

from ...support.errors import InputError
from ...support.helper_thread import run_concurrently
from .capture_lock import CAPTURE_LOCK
from .gpu_image import GpuImage, copy_synchronously

POOLED_BUFFERS = 48  # of one shape, of which a result holds two; pinned memory is scarce, so more are ordinary memory
POOLED_SHAPES = 12
MIN_SPLIT_BYTES = 1_500_000  # a smaller copy is done before the helper thread has woken
RELEASES_PER_SYNCHRONISATION = 8


class PooledBuffer:
    """The base of an acquired array. The buffer returns to its free list when the array and its views are released."""

    def __init__(self, buffer: wp.array, interface: dict[str, Any], free_list: deque[wp.array] | None) -> None:
        self.buffer, self.address = buffer, buffer.ptr
        self.__array_interface__ = {**interface, "data": (buffer.ptr, False)}
        self._free_list = free_list

    def __del__(self) -> None:
        if self._free_list is not None:
            self._free_list.append(self.buffer)


class FreeList:
    """Buffers of one shape and type."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, is_pinned: bool) -> None:
        self._interface = {"shape": shape, "typestr": dtype.str, "version": 3}
        self._bytes = math.prod(shape) * dtype.itemsize
        self._is_pinned = is_pinned
        self._free: deque[wp.array] = deque()
        self._allocated_count = 0

    def acquire(self) -> np.ndarray:
        try:
            return np.asarray(PooledBuffer(self._free.pop(), self._interface, self._free))
        except IndexError:
            self._allocated_count += 1
        is_pooled = self._allocated_count <= POOLED_BUFFERS
        with CAPTURE_LOCK:
            buffer = wp.empty(self._bytes, dtype=wp.uint8, device="cpu", pinned=self._is_pinned and is_pooled)
        return np.asarray(PooledBuffer(buffer, self._interface, self._free if is_pooled else None))


class HostPool:
    def __init__(self, is_pinned: bool) -> None:
        self._is_pinned = is_pinned
        self._get_free_list = lru_cache(POOLED_SHAPES)(lambda shape, dtype: FreeList(shape, dtype, is_pinned))

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return self._get_free_list(shape, dtype).acquire()

    def copy(self, array: np.ndarray) -> np.ndarray:
        copy = self.empty(array.shape, array.dtype)
        if self._is_pinned or array.nbytes < MIN_SPLIT_BYTES:
            np.copyto(copy, array)
        else:
            middle = len(array) // 2
            run_concurrently(*(partial(np.copyto, copy[rows], array[rows]) for rows in np.s_[:middle, middle:]))
        return copy


class PooledGpuImage(GpuImage):
    def __init__(self, array: wp.array, free_list: "GpuFreeList") -> None:
        super().__init__(array)
        self._free_list = free_list

    def copy(self) -> GpuImage:
        copy = self._free_list.acquire()
        copy_synchronously(copy.array, self.array)
        return copy


class GpuFreeList:
    """Buffers of one shape and type.

    A user's kernel, on a stream unknown to us, may still read a buffer after its last reference is gone. So released
    buffers are reused only after a device synchronisation, which a separate thread makes for several at once.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, device: wp.Device) -> None:
        self._shape, self._dtype, self._device = shape, wp.dtype_from_numpy(dtype), device
        self._bytes = math.prod(shape) * dtype.itemsize
        self._free: deque[wp.array] = deque(maxlen=POOLED_BUFFERS)
        self._released: deque[wp.array] = deque()
        self._reclaim_lock = threading.Lock()

    def acquire(self) -> GpuImage:
        if len(self._released) >= RELEASES_PER_SYNCHRONISATION and self._reclaim_lock.acquire(blocking=False):
            threading.Thread(target=self._reclaim, name="saliency-reclaim").start()
        try:
            buffer = self._free.pop()
        except IndexError:
            with CAPTURE_LOCK:
                buffer = wp.empty(self._bytes, dtype=wp.uint8, device=self._device)
                if self._device.is_cuda:  # the allocation is queued on another stream than the slot's
                    wp.synchronize_stream(self._device.stream)

        def release_buffer(*_: int) -> None:
            self._released.append(buffer)

        view = wp.array(
            ptr=buffer.ptr, dtype=self._dtype, shape=self._shape, device=self._device, deleter=release_buffer
        )
        return PooledGpuImage(view, self)

    def _reclaim(self) -> None:
        try:
            buffers = [self._released.popleft() for _ in range(len(self._released))]
            with CAPTURE_LOCK:
                wp.synchronize_device(self._device)
            self._free.extend(buffers)
        finally:
            self._reclaim_lock.release()


class GpuPool:
    def __init__(self, device: wp.Device) -> None:
        self._device = device
        self._get_free_list = lru_cache(POOLED_SHAPES)(lambda shape, dtype: GpuFreeList(shape, dtype, device))

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> GpuImage:
        return self._get_free_list(shape, dtype).acquire()

    def copy(self, image: GpuImage) -> GpuImage:
        if image.array.device != self._device:
            raise InputError(f"An image is on {image.array.device}, and the engine on {self._device}. Move it there.")
        copy = self.empty(image.shape, image.dtype)
        copy_synchronously(copy.array, image.array)
        return copy
