"""Full-size kernels whose rows are split between two cores while one would otherwise be idle."""

from functools import partial
from typing import Any

import warp as wp

from ...support.helper_thread import has_idle_core, run_concurrently
from ...support.lazy import lazy
from ...support.warp_launch import BoundKernel, bind_kernel, bind_per_pixel

MIN_SPLIT_PIXELS = 250_000  # a smaller image is done before the helper thread has woken


class SplitKernel(BoundKernel):
    """Splits even from odd rows, because the work of an edge is seldom balanced between an image's halves."""

    def __init__(self, kernel: Any, image: wp.array, arguments: tuple[Any, ...]) -> None:
        height, width = image.shape
        super().__init__(kernel, (height, 1), (width, image, wp.vec2i(0, 1), *arguments))

    @lazy
    def _halves(self) -> list[Any]:
        width, image, _, *arguments = self.arguments
        halves = (
            bind_kernel(self._kernel, ((len(image) + 1 - first) // 2, 1), width, image, wp.vec2i(first, 2), *arguments)
            for first in range(2)
        )
        return [partial(half, None) for half in halves]

    def __call__(self, stream: Any) -> None:
        if stream is None and has_idle_core():
            run_concurrently(*self._halves)
        else:
            super().__call__(stream)


def bind_split(kernel: Any, image: wp.array, *arguments: Any) -> BoundKernel:
    """As `bind_per_pixel`, for `kernel(span, image, rows, ...)`. The kernel must not use a row buffer.

    `rows` is the first row and the row step of a launch, for `select_row`.
    """
    if wp.get_device(image.device).is_cpu and image.size >= MIN_SPLIT_PIXELS:
        return SplitKernel(kernel, image, arguments)
    return bind_per_pixel(kernel, image, wp.vec2i(0, 1), *arguments)


@wp.func
def select_row(rows: wp.vec2i, index: int) -> int:
    return rows[0] + rows[1] * index  # pyright: ignore
