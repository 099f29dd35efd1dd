"""Conversion of stored depth values to metres."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false
# pyright: reportRedeclaration=false

from typing import Any

import numpy as np
import warp as wp

from ..support.warp_launch import Step, bind_per_pixel, get_column_range, get_row, run_steps, wrap_host_array

wp.set_module_options({"enable_backward": False})

# Marks "no reading" between kernels. It exceeds every reading, so a minimum ignores it.
NO_READING = wp.constant(1.0e30)


@wp.func
def metres(value: wp.uint16, scale: float) -> float:
    units = int(value)
    return wp.where(units == 0 or units == 65535, NO_READING, float(units) * scale)


@wp.func
def metres(value: wp.float32, scale: float) -> float:
    return wp.where(value > 0.0 and value < NO_READING, value, NO_READING)  # NaN fails both tests


@wp.func
def metres(value: wp.uint8, scale: float) -> float:
    # Relative depth is linear in nearness and has no holes. Pseudo-distances let it use the metric kernels.
    return 128.0 / (float(value) + 32.0)


@wp.kernel
def sample_depth(span: int, target: wp.array2d[float], depth: wp.array2d[Any], scale: wp.array[float]) -> None:
    y, lane = wp.tid()
    targets = get_row(target, y)
    readings = get_row(depth, (2 * y + 1) * depth.shape[0] // (2 * target.shape[0]))
    step = float(depth.shape[1]) / float(target.shape[1])
    unit = scale[0]
    x, end = get_column_range(lane, span)
    while x < end:
        targets[x] = metres(readings[int((float(x) + 0.5) * step)], unit)
        x += 1


for _type in (wp.uint16, wp.float32, wp.uint8):
    wp.overload(sample_depth, {"depth": wp.array2d[_type]})


@wp.kernel
def zero_holes(span: int, target: wp.array2d[float], depth: wp.array2d[float]) -> None:
    y, lane = wp.tid()
    targets = get_row(target, y)
    values = get_row(depth, y)
    x, end = get_column_range(lane, span)
    while x < end:
        targets[x] = wp.where(values[x] < NO_READING, values[x], 0.0)
        x += 1


def build_sampling_steps(depth: wp.array, scale: wp.array, target: wp.array) -> list[Step]:
    """Resizes aligned depth into `target`, in metres. Nearest-neighbour, as interpolation would invent surfaces."""
    return [bind_per_pixel(sample_depth, target, depth, scale)]


def build_zeroing_step(depth: wp.array, target: wp.array) -> Step:
    """Copies metres with 0 for the holes, as the API returns them. `depth` and `target` may be the same array."""
    return bind_per_pixel(zero_holes, target, depth)


def convert_to_metres(depth: np.ndarray, scale: float, size: tuple[int, int] | None = None) -> np.ndarray:
    """Aligned depth as float32 metres with 0 for no reading, optionally resized to `size` (height, width)."""
    target = np.empty(size or depth.shape, np.float32)
    view, scale_array = wrap_host_array(target), wrap_host_array(np.array([scale], np.float32))
    run_steps([*build_sampling_steps(wrap_host_array(depth), scale_array, view), build_zeroing_step(view, view)])
    return target
