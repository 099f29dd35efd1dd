"""Reverses PNG's row filters. libpng does that one byte at a time, which takes most of its time for a depth image."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

from typing import Any

import numpy as np
import warp as wp

from ....support.kernel_loading import preload_kernel
from ....support.warp_launch import bind_kernel, get_row, wrap_host_array

wp.set_module_options({"enable_backward": False})

FILTER_NONE, FILTER_SUB, FILTER_UP, FILTER_AVERAGE, FILTER_PAETH = (wp.constant(number) for number in range(5))


@wp.func
def predict_byte(row_filter: int, left: int, above: int, corner: int) -> int:
    if row_filter == FILTER_NONE:
        return 0
    if row_filter == FILTER_SUB:
        return left
    if row_filter == FILTER_UP:
        return above
    if row_filter == FILTER_AVERAGE:
        return (left + above) >> 1
    # Paeth's choice as comparisons with one threshold, which shortens the dependency on `left`.
    threshold, low, high = 3 * corner - above - left, wp.min(left, above), wp.max(left, above)
    return wp.where(threshold <= low, high, wp.where(high <= threshold, low, corner))


def _create_kernel(source_lanes: tuple[int, ...]) -> Any:
    """Byte n of each output pixel comes from byte `source_lanes[n]` of the stored one."""
    pixel_bytes = len(source_lanes)

    @wp.kernel
    def unfilter_rows(pixels: wp.array2d[wp.uint8], stored: wp.array2d[wp.uint8]) -> None:
        """Row 0 of `pixels` is zeros above the image. Each pixel depends on the one before, so it has one thread."""
        for y in range(stored.shape[0]):
            source, previous, target = get_row(stored, y), get_row(pixels, y), get_row(pixels, y + 1)
            row_filter, left, corner, x = int(source[0]), wp.vec3i(), wp.vec3i(), int(0)
            while x < pixels.shape[1]:
                for lane in range(wp.static(pixel_bytes)):
                    above = int(previous[x + lane])
                    residual = int(source[x + wp.static(1 + source_lanes[lane])])
                    left[lane] = (residual + predict_byte(row_filter, left[lane], above, corner[lane])) & 255
                    corner[lane] = above
                    target[x + lane] = wp.uint8(left[lane])
                x += wp.static(pixel_bytes)

    return unfilter_rows


unfilter_grey16, unfilter_rgb = _create_kernel((1, 0)), _create_kernel((0, 1, 2))


def is_kernel_loaded() -> bool:
    """The first call starts to load it in the background."""
    return preload_kernel(unfilter_rgb).done()


def unfilter_image(stored: np.ndarray, pixel_bytes: int) -> np.ndarray:
    """`stored` has a row of bytes for each row of pixels, after its filter type. Returns uint16 grey or uint8 RGB."""
    if stored[:, 0].max() > FILTER_PAETH:
        raise ValueError("a row has an unknown filter")
    pixels = np.empty((len(stored) + 1, stored.shape[1] - 1), np.uint8)
    pixels[0] = 0
    kernel = unfilter_grey16 if pixel_bytes == 2 else unfilter_rgb
    bind_kernel(kernel, 1, wrap_host_array(pixels), wrap_host_array(stored))(None)
    return pixels[1:].view("<u2") if pixel_bytes == 2 else pixels[1:].reshape(len(stored), -1, 3)
