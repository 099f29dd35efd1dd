"""Lets a CPU's kernels read a frame and write its outputs in place, where a GPU needs copies."""

import ctypes
from collections.abc import Iterable, Iterator
from typing import Any

from ...support.warp_launch import BoundKernel, Step
from .program import DeviceImage


class ImageBinding:
    """Every array argument of `steps` that is a view of `image`."""

    def __init__(self, image: DeviceImage, steps: Iterable[Step]) -> None:
        # Warp creates one C structure for each array or struct, and reads it again at every launch.
        arguments = (argument for step in steps if isinstance(step, BoundKernel) for argument in step.arguments)
        structures = (argument.__ctype__() for argument in arguments if hasattr(argument, "__ctype__"))
        array_type, start = type(image.pixels.__ctype__()), image.pixels.ptr
        arrays = {ctypes.addressof(array): array for item in structures for array in _find_arrays(item, array_type)}
        self._views = [
            (array, array.data - start) for array in arrays.values() if 0 <= array.data - start < image.nbytes
        ]

    @property
    def is_used(self) -> bool:
        return bool(self._views)

    def bind(self, address: int) -> None:
        """The memory at `address` must have the image's layout, and stay allocated while the steps run."""
        for array, offset in self._views:
            array.data = address + offset


def _find_arrays(value: Any, array_type: type) -> Iterator[Any]:
    if isinstance(value, array_type):
        yield value
    elif isinstance(value, ctypes.Structure):
        for name, *_ in value._fields_:
            yield from _find_arrays(getattr(value, name), array_type)
