"""The network's depth input: inverse depth, scaled to 0..1 between robust percentiles."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

from typing import NamedTuple

import warp as wp

from ...calibration.depth import NO_READING
from ...engines.contract import HOLE
from ...support.warp_launch import Step, bind_kernel, bind_per_pixel, get_column_range, get_row
from .array_types import FloatImage

wp.set_module_options({"enable_backward": False})

TAIL_FRACTION = wp.constant(0.02)  # fraction of the readings that may fall outside each end of the range
BINS = wp.constant(512)
BINS_PER_THREAD = wp.constant(8)
# The range never narrows below either span, so that a flat wall's noise is not stretched into shapes.
MIN_SPAN = wp.constant(0.1)  # 1/m
MIN_SPAN_OF_NEAR = wp.constant(0.2)


@wp.kernel
def count_readings(span: int, depth: FloatImage, histogram: wp.array[int]) -> None:
    y, lane = wp.tid()
    for x in range(lane * span, (lane + 1) * span):
        z = depth[y, x]
        if z < NO_READING:
            # 1 / (1 + z) maps every distance into 0..1, and is as fine as a stereo camera where it matters.
            wp.atomic_add(histogram, wp.min(int(float(BINS) / (1.0 + z)), BINS - 1), 1)


@wp.func
def convert_to_inverse_depth(position: float) -> float:
    fraction = wp.min(position / float(BINS), 0.999)
    return fraction / (1.0 - fraction)


@wp.kernel
def find_range(histogram: wp.array[int], measured: wp.array[float]) -> None:
    """Each thread searches BINS_PER_THREAD bins, because a single thread would stall a GPU."""
    first = wp.tid() * BINS_PER_THREAD
    counts = wp.array(ptr=histogram.ptr, shape=(BINS,), dtype=int)
    total = int(0)
    below = int(0)
    for index in range(BINS):
        total += counts[index]
        below += wp.where(index < first, counts[index], 0)
    for offset in range(BINS_PER_THREAD):
        count = counts[first + offset]
        for end in range(2):
            rank = wp.where(end == 0, TAIL_FRACTION, 1.0 - TAIL_FRACTION) * float(total)
            if rank > float(below) and rank <= float(below + count):
                measured[end] = convert_to_inverse_depth(float(first + offset) + (rank - float(below)) / float(count))
        below += count


@wp.kernel
def update_range(
    histogram: wp.array[int],
    measured: wp.array[float],
    ema_weight: wp.array[float],
    source_range: wp.array[wp.vec2],
    frame_range: wp.array[wp.vec2],
) -> None:
    """Also clears the histogram for the next frame."""
    histogram[wp.tid()] = 0
    if wp.tid() == 0:
        bounds = wp.vec2(measured[0], measured[1])  # (0, 0) means no range
        previous = source_range[0]
        if ema_weight[0] < 1.0 and previous[1] > 0.0:
            bounds = wp.where(bounds[1] > 0.0, wp.lerp(previous, bounds, ema_weight[0]), previous)
        source_range[0] = bounds
        frame_range[0] = bounds
        measured[0] = 0.0
        measured[1] = 0.0


@wp.kernel
def scale_to_range(span: int, nearness: FloatImage, depth: FloatImage, bounds: wp.array[wp.vec2]) -> None:
    y, lane = wp.tid()
    far = bounds[0][0]
    near = bounds[0][1]
    gain = 1.0 / wp.max(near - far, wp.max(MIN_SPAN, MIN_SPAN_OF_NEAR * near))
    targets = get_row(nearness, y)
    distances = get_row(depth, y)
    x, end = get_column_range(lane, span)
    while x < end:
        z = distances[x]
        targets[x] = wp.where(z < NO_READING, wp.clamp((1.0 / z - far) * gain, 0.0, 1.0), HOLE)
        x += 1


def create_empty_range(device: wp.DeviceLike) -> wp.array:
    """Storage for a range of inverse depth, (far, near), that persists between a source's frames."""
    return wp.zeros(1, dtype=wp.vec2, device=device)


class NearnessSteps(NamedTuple):
    """In execution order. Only `update_range` uses the source's range, so only it must run in frame order."""

    count_readings: Step
    find_range: Step
    update_range: Step
    scale_to_range: Step


def build_nearness_steps(
    depth: wp.array, ema_weight: wp.array, source_range: wp.array, nearness: wp.array
) -> NearnessSteps:
    """Converts metres to nearness. `ema_weight` is the weight of this frame's range: 1 discards the history."""
    histogram = wp.zeros(BINS, dtype=int, device=depth.device)
    frame_range = create_empty_range(depth.device)
    measured = wp.zeros(2, dtype=float, device=depth.device)
    return NearnessSteps(
        bind_per_pixel(count_readings, depth[::2, ::2], histogram),
        bind_kernel(find_range, BINS // BINS_PER_THREAD, histogram, measured),
        bind_kernel(update_range, BINS, histogram, measured, ema_weight, source_range, frame_range),
        bind_per_pixel(scale_to_range, nearness, depth, frame_range),
    )
