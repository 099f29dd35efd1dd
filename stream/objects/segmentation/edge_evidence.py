"""Evidence for an edge between two objects, on a coarse grid of blocks: boundaries, depth steps and concave creases."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false
# pyright: reportReturnType=false

from typing import NamedTuple

import warp as wp

from ....support.warp_launch import Step, bind_per_pixel, get_column_range, get_row
from ...steps.array_types import ByteImage, FloatImage
from .blocks import (
    BLOCK_ASPECT,
    BLOCK_COUNT,
    BLOCK_SIDE,
    FULL_CREASE,
    FULL_STEP,
    MIN_CREASE,
    STRIDE,
    apply_ramp,
    get_block_index,
    has_nonzero,
    measure_crease,
    measure_step,
    read_block,
    write_block,
)

wp.set_module_options({"enable_backward": False})

MAX_SHADOW_WIDTH = wp.constant(10)  # blocks
# Of the boundary map, steps, creases and the mask's coverage, in a block's cost.
COST_WEIGHTS = 1.0, 0.6, 0.3, 0.1


@wp.func
def get_pixel_range(block: int, size: int) -> tuple[int, int]:
    """The pixels that overlap a block along one axis. There is at least one."""
    return wp.max(block * size // BLOCK_SIDE, 0), ((block + 1) * size + BLOCK_SIDE - 1) // BLOCK_SIDE


@wp.kernel
def count_mask_rows(span: int, counts: ByteImage, mask: ByteImage, threshold: wp.array[float]) -> None:
    y, lane = wp.tid()
    sums = get_row(counts, y)
    level = wp.uint8(threshold[0])
    top, bottom = get_pixel_range(y, mask.shape[0])
    for row in range(top, bottom):
        levels = get_row(mask, row)
        x, end = get_column_range(lane, span)
        while x < end:
            sums[x] = wp.where(row == top, wp.uint8(0), sums[x]) + wp.uint8(levels[x] > level)
            x += 1


@wp.func
def pool_inverse_depth(depth: FloatImage, y: int, x: int) -> float:
    """The mean of a block's readings on its nearest surface, or 0."""
    upper, lower = get_row(depth, 2 * y), get_row(depth, 2 * y + 1)
    readings = wp.vec4(upper[2 * x], upper[2 * x + 1], lower[2 * x], lower[2 * x + 1])
    nearest = float(1.0e9)
    for cell in range(4):
        nearest = wp.min(nearest, wp.where(readings[cell] > 0.0, readings[cell], 1.0e9))
    total, count = float(0.0), float(0.0)
    for cell in range(4):
        weight = wp.where(readings[cell] > 0.0 and readings[cell] < nearest * (1.0 + FULL_STEP), 1.0, 0.0)
        total += weight * readings[cell]
        count += weight
    return count / wp.max(total, 1.0e-9)


@wp.kernel
def pool_blocks(
    span: int,
    boundaries: FloatImage,
    counts: ByteImage,
    height: int,
    depth: FloatImage,
    coverage: wp.array[float],
    inverse_depth: wp.array[float],
) -> None:
    y, lane = wp.tid()
    sums = get_row(counts, y)
    top, bottom = get_pixel_range(y, height)
    x, end = get_column_range(lane, span)
    is_empty = span > 1 and not has_nonzero(sums, 0, counts.shape[1])
    while x < end:
        left, right = get_pixel_range(x, counts.shape[1])
        total, column = int(0), wp.where(is_empty, right, left)
        while column < right:
            total += int(sums[column])
            column += 1
        fraction, inverse = float(0.0), float(0.0)
        if total > 0:
            fraction = float(total) / float((right - left) * (bottom - top))
            inverse = pool_inverse_depth(depth, y, x)
        write_block(coverage, get_block_index(y, x), fraction)
        write_block(inverse_depth, get_block_index(y, x), inverse)
        x += 1


@wp.func
def find_reading(coverage: wp.array[float], inverse_depth: wp.array[float], index: int, offset: int) -> float:
    """The first reading in one direction inside the mask, or 0."""
    for distance in range(1, MAX_SHADOW_WIDTH + 1):
        value = read_block(inverse_depth, index + distance * offset)
        if value > 0.0 or read_block(coverage, index + distance * offset) == 0.0:
            return value
    return 0.0


@wp.func
def find_farther_side(coverage: wp.array[float], inverse_depth: wp.array[float], index: int, offset: int) -> float:
    value = find_reading(coverage, inverse_depth, index, -offset)
    if value > 0.0:
        value = wp.min(value, find_reading(coverage, inverse_depth, index, offset))
    return value


@wp.kernel
def fill_shadows(
    span: int,
    boundaries: FloatImage,
    coverage: wp.array[float],
    inverse_depth: wp.array[float],
    filled: wp.array[float],
) -> None:
    """A narrow hole between two surfaces is the nearer one's shadow on the farther."""
    y, lane = wp.tid()
    x, end = get_column_range(lane, span)
    while x < end:
        index = get_block_index(y, x)
        value = read_block(inverse_depth, index)
        if value == 0.0 and read_block(coverage, index) > 0.0:
            value = find_farther_side(coverage, inverse_depth, index, 1)
            if value == 0.0:
                value = find_farther_side(coverage, inverse_depth, index, STRIDE)
        write_block(filled, index, value)
        x += 1


@wp.kernel
def measure_edges(
    span: int,
    boundaries: FloatImage,
    coverage: wp.array[float],
    inverse_depth: wp.array[float],
    filled: wp.array[float],
    weights: wp.vec4,
    creases: wp.array[float],
    costs: wp.array[float],
) -> None:
    y, lane = wp.tid()
    x, end = get_column_range(lane, span)
    while x < end:
        index = get_block_index(y, x)
        cost = float(0.0)
        if read_block(coverage, index) > 0.0:
            step = wp.max(
                wp.max(measure_step(filled, index, 1), measure_step(filled, index, -1)),
                wp.max(measure_step(filled, index, STRIDE), measure_step(filled, index, -STRIDE)),
            )
            angle = wp.max(
                measure_crease(inverse_depth, index, 1, 1.0), measure_crease(inverse_depth, index, STRIDE, BLOCK_ASPECT)
            )
            crease = apply_ramp(angle, MIN_CREASE, FULL_CREASE)
            creases[index] = crease
            cost = weights[0] * boundaries[y, x] + weights[1] * step + weights[2] * crease
        write_block(costs, index, cost - weights[3] * read_block(coverage, index))
        x += 1


@wp.kernel
def pool_boundaries(span: int, pooled: FloatImage, boundaries: FloatImage) -> None:
    y, lane = wp.tid()
    targets = get_row(pooled, y)
    upper = get_row(boundaries, (4 * y + 1) * boundaries.shape[0] // (4 * BLOCK_SIDE))
    lower = get_row(boundaries, (4 * y + 3) * boundaries.shape[0] // (4 * BLOCK_SIDE))
    x, end = get_column_range(lane, span)
    while x < end:
        left = wp.max((4 * x + 1) * boundaries.shape[1] // (4 * BLOCK_SIDE), 0)
        right = wp.max((4 * x + 3) * boundaries.shape[1] // (4 * BLOCK_SIDE), 0)
        targets[x] = 0.25 * (upper[left] + upper[right] + lower[left] + lower[right])
        x += 1


def build_boundary_pooling_step(boundaries: wp.array, pooled: wp.array) -> Step:
    """Resizes the network's boundary map to the blocks."""
    return bind_per_pixel(pool_boundaries, pooled, boundaries)


class EdgeEvidence(NamedTuple):
    """`boundaries` is BLOCK_SIDE squared. The other arrays are flat and have margins: see `get_block_index`."""

    boundaries: wp.array
    coverage: wp.array  # the fraction of the block that the mask covers
    inverse_depth: wp.array  # with shadows filled, and 0 outside the mask
    creases: wp.array
    costs: wp.array  # lowest in the interior of an object, and 0 outside the mask
    steps: list[Step]


def build_edge_evidence(mask: wp.array, threshold: wp.array, depth: wp.array, boundaries: wp.array) -> EdgeEvidence:
    """`threshold` holds a level of `mask`. `depth` is the grid's metres, with 0 for no reading."""
    counts = wp.empty((BLOCK_SIDE, mask.shape[1]), dtype=wp.uint8, device=mask.device)
    coverage, measured, filled, creases, costs = (
        wp.zeros(BLOCK_COUNT, dtype=float, device=mask.device) for _ in range(5)
    )
    steps = [
        bind_per_pixel(count_mask_rows, counts, mask, threshold),
        bind_per_pixel(pool_blocks, boundaries, counts, mask.shape[0], depth, coverage, measured),
        bind_per_pixel(fill_shadows, boundaries, coverage, measured, filled),
        bind_per_pixel(measure_edges, boundaries, coverage, measured, filled, wp.vec4(COST_WEIGHTS), creases, costs),
    ]
    return EdgeEvidence(boundaries, coverage, filled, creases, costs, steps)
