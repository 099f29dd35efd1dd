"""The coarse grid on which objects are segmented, and the shape of the surface between its blocks."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

from typing import Any

import warp as wp

wp.set_module_options({"enable_backward": False})

GRID_SIDE = wp.constant(256)  # cells, whatever the image's size
BLOCK_SIDE = wp.constant(128)  # blocks of 2x2 cells, which is the resolution of the network's boundary head
MARGIN = wp.constant(3)  # blocks of zeros around a block array, so that no neighbour needs a bounds check
STRIDE = wp.constant(BLOCK_SIDE + 2 * MARGIN)
BLOCK_COUNT = wp.constant(STRIDE * STRIDE)

# Planes are linear in inverse depth, where the noise of stereo and structured light is also constant.
INVERSE_DEPTH_NOISE = wp.constant(0.002)  # 1/m
MIN_STEP, FULL_STEP = wp.constant(0.01), wp.constant(0.04)  # fractions of the distance
MAX_SLOPE = wp.constant(0.03)  # of the distance, per block. A steeper surface is a step that the camera has blurred
CREASE_RADIUS = wp.constant(2)  # blocks
BLOCK_ANGLE = wp.constant(1.0 / BLOCK_SIDE)  # radians in a typical camera. Only the sensitivity depends on it
BLOCK_ASPECT = wp.constant(0.75)  # of its height to its width
FULL_CONVEXITY = wp.constant(0.25)  # radians
MAX_SLOPE_ERROR = wp.constant(1.0)  # beyond the slopes on both sides
MIN_CREASE, FULL_CREASE = wp.constant(0.1), wp.constant(0.6)  # 1 - cos of the angle between two surfaces


@wp.func
def get_block_index(y: int, x: int) -> int:
    return (y + MARGIN) * STRIDE + x + MARGIN


@wp.func
def read_block(values: wp.array[Any], index: int):  # noqa: ANN201  Warp infers the generic type
    """Faster than indexing, as the compiler knows the stride and the sign."""
    return wp.array(ptr=values.ptr, shape=(BLOCK_COUNT,), dtype=values.dtype)[wp.max(index, 0)]


@wp.func
def write_block(values: wp.array[Any], index: int, value: Any) -> None:
    blocks = wp.array(ptr=values.ptr, shape=(BLOCK_COUNT,), dtype=values.dtype)
    blocks[wp.max(index, 0)] = value


@wp.func
def has_nonzero(values: wp.array[wp.uint8], start: int, stop: int) -> bool:
    """Vectorised on a CPU, where it lets a thread skip an empty row."""
    bits, x = wp.uint8(0), int(wp.max(start, 0))
    while x < stop:
        bits = bits | values[x]
        x += 1
    return bits != wp.uint8(0)


@wp.func
def apply_ramp(value: float, low: float, high: float) -> float:
    return wp.clamp((value - low) * (1.0 / (high - low)), 0.0, 1.0)


@wp.func
def measure_step(inverse_depth: wp.array[float], index: int, offset: int) -> float:
    """From 0 to 1: the jump to the block at `offset`, beyond what the slope on either side predicts."""
    first, second = read_block(inverse_depth, index), read_block(inverse_depth, index + offset)
    jump = second - first
    nearer = wp.max(first, second)
    if wp.min(first, second) == 0.0 or wp.abs(jump) < MIN_STEP * nearer:
        return 0.0
    before, after = read_block(inverse_depth, index - offset), read_block(inverse_depth, index + 2 * offset)
    sign = wp.sign(jump)
    slope_before = wp.where(before > 0.0, sign * (first - before), 0.0)
    slope_after = wp.where(after > 0.0, sign * (after - second), 0.0)
    excess = (
        wp.abs(jump) - wp.clamp(wp.min(slope_before, slope_after), 0.0, MAX_SLOPE * nearer) - 2.0 * INVERSE_DEPTH_NOISE
    )
    return apply_ramp(excess / nearer, MIN_STEP, FULL_STEP)


@wp.func
def measure_crease(inverse_depth: wp.array[float], index: int, offset: int, length: float) -> float:
    """1 - cos of the concave angle along `offset`, which is `length` blocks long."""
    centre = read_block(inverse_depth, index)
    before = read_block(inverse_depth, index - CREASE_RADIUS * offset)
    after = read_block(inverse_depth, index + CREASE_RADIUS * offset)
    rise_before, rise_after = centre - before + INVERSE_DEPTH_NOISE, after - centre - INVERSE_DEPTH_NOISE
    if rise_after <= rise_before or wp.min(centre, wp.min(before, after)) == 0.0:
        return 0.0
    run = centre * length * float(CREASE_RADIUS) * BLOCK_ANGLE
    first, second = wp.vec2(run, rise_before), wp.vec2(run, rise_after)
    return 1.0 - wp.dot(first, second) / wp.sqrt(wp.length_sq(first) * wp.length_sq(second))


@wp.func
def measure_convexity(inverse_depth: wp.array[float], index: int, offset: int) -> float:
    """From -1 to 1: the bend between the surfaces on the two sides of a pair of blocks. Noise cancels in its mean."""
    first, second = read_block(inverse_depth, index), read_block(inverse_depth, index + offset)
    before = read_block(inverse_depth, index - CREASE_RADIUS * offset)
    after = read_block(inverse_depth, index + (CREASE_RADIUS + 1) * offset)
    if wp.min(wp.vec4(before, first, second, after)) == 0.0:
        return 0.0
    run = first * float(CREASE_RADIUS) * BLOCK_ANGLE
    slope_before, slope_after = (first - before) / run, (after - second) / run
    slope = (second - first) * float(CREASE_RADIUS) / run
    if wp.abs(slope - wp.clamp(slope, slope_after, slope_before)) > MAX_SLOPE_ERROR:  # a convex surface has no kink
        return -1.0
    return wp.clamp((wp.atan(slope_before) - wp.atan(slope_after)) / FULL_CONVEXITY, -1.0, 1.0)
