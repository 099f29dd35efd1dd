"""The tables that describe fragments and the borders between them.

They hold integers, whose sums do not depend on the order in which threads run.
"""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

import warp as wp

from ....support.warp_launch import Step, bind_kernel, bind_per_pixel, get_column_range, get_row
from ...steps.array_types import FloatImage, RgbImage
from .blocks import BLOCK_SIDE, STRIDE, get_block_index, measure_convexity, measure_step, read_block
from .edge_evidence import EdgeEvidence
from .watershed import MAX_FRAGMENTS

wp.set_module_options({"enable_backward": False})

LEVELS = wp.constant(255.0)  # per unit, in a sum of real numbers
BEHIND_RATIO = wp.constant(1.03)

# A fragment's row has sums over its pixels, then sums over its blocks, and then its box.
AREA, SALIENCY_SUM = range(2)
BLOCK_SUM, INTERIOR_SUM, RED_SUM, GREEN_SUM, BLUE_SUM, READING_COUNT, INVERSE_DEPTH_SUM = range(2, 9)
OUTLINE_LENGTH, FRONT_LENGTH = range(9, 11)  # the second is the part of the outline that is not level with the outside
NEGATED_LEFT, NEGATED_TOP, RIGHT, BOTTOM = range(11, 15)  # negated, so that every side is a maximum
FRAGMENT_TABLE_SHAPE = MAX_FRAGMENTS + 1, BOTTOM + 1
MIN_SIDE = wp.constant(-(1 << 20))
FragmentTable = wp.array2d[wp.int64]

# Borders are in a hash table. A planar graph has fewer than three edges for each node.
BORDER_CAPACITY = wp.constant(1024)
PAIR, LENGTH, BOUNDARY_SUM, STEP_SUM, CREASE_SUM, GAP_SUM, CONVEXITY_SUM = range(7)
SIGNED_STEP_SUM = 7  # positive where the pair's first fragment is nearer
BORDER_TABLE_SHAPE = BORDER_CAPACITY, SIGNED_STEP_SUM + 1
BorderTable = wp.array2d[int]


@wp.kernel
def clear_tables(table: FragmentTable, borders: BorderTable) -> None:
    row = wp.tid()
    sums = get_row(borders, row)
    for column in range(SIGNED_STEP_SUM + 1):
        sums[column] = 0
    if row <= MAX_FRAGMENTS:
        for column in range(BOTTOM + 1):
            table[row, column] = wp.int64(wp.where(column < NEGATED_LEFT, 0, MIN_SIDE))


@wp.func
def encode_pair(first: int, second: int) -> int:
    return (wp.min(first, second) << 8) | wp.max(first, second)


@wp.func
def decode_pair(pair: int) -> tuple[int, int]:
    return pair >> 8, pair & 0xFF


@wp.func
def find_border(borders: BorderTable, pair: int) -> int:
    """The row of a pair of fragments, which is inserted if it is new. -1 if the table is full."""
    for attempt in range(BORDER_CAPACITY):
        row = ((pair * 2531 >> 4) + attempt) % BORDER_CAPACITY
        stored = wp.atomic_cas(borders, row, PAIR, 0, pair)
        if stored == 0 or stored == pair:
            return row
    return -1


@wp.func
def is_in_front(inverse_depth: float, depth: FloatImage, y: int, x: int) -> bool:
    """Whether a surface is nearer than block (y, x), or the two cannot be compared."""
    if wp.min(y, x) < 0 or wp.max(y, x) >= BLOCK_SIDE:
        return True
    ratio = depth[2 * y, 2 * x] * inverse_depth
    return ratio == 0.0 or ratio > BEHIND_RATIO


@wp.kernel
def sum_blocks(
    span: int,
    boundaries: FloatImage,
    fragments: wp.array[int],
    inverse_depth: wp.array[float],
    depth: FloatImage,
    rgb: RgbImage,
    table: FragmentTable,
) -> None:
    y, lane = wp.tid()
    pixels = get_row(rgb, (2 * y + 1) * rgb.shape[0] // (2 * BLOCK_SIDE))
    x, end = get_column_range(lane, span)
    while x < end:
        index = get_block_index(y, x)
        fragment = read_block(fragments, index)
        if fragment != 0:
            sums, inverse = get_row(table, fragment), read_block(inverse_depth, index)
            pixel = pixels[(2 * x + 1) * rgb.shape[1] // (2 * BLOCK_SIDE)]
            wp.atomic_add(sums, BLOCK_SUM, wp.int64(1))
            wp.atomic_add(sums, INTERIOR_SUM, wp.int64(get_row(boundaries, y)[x] * LEVELS))
            for channel in range(3):
                wp.atomic_add(sums, RED_SUM + channel, wp.int64(pixel[channel]))
            wp.atomic_add(sums, READING_COUNT, wp.int64(inverse > 0.0))
            wp.atomic_add(sums, INVERSE_DEPTH_SUM, wp.int64(inverse * LEVELS))
            for direction in range(4):
                dy, dx = (direction % 2) * (direction - 2), (1 - direction % 2) * (direction - 1)
                if read_block(fragments, index + dy * STRIDE + dx) == 0:
                    wp.atomic_add(sums, OUTLINE_LENGTH, wp.int64(1))
                    wp.atomic_add(sums, FRONT_LENGTH, wp.int64(is_in_front(inverse, depth, y + 2 * dy, x + 2 * dx)))
        x += 1


@wp.kernel
def sum_borders(
    span: int,
    boundaries: FloatImage,
    fragments: wp.array[int],
    coverage: wp.array[float],
    inverse_depth: wp.array[float],
    creases: wp.array[float],
    borders: BorderTable,
) -> None:
    y, lane = wp.tid()
    x, end = get_column_range(lane, span)
    while x < end:
        index = get_block_index(y, x)
        fragment = read_block(fragments, index)
        if fragment != 0:
            for dy in range(2):
                other_index = index + wp.where(dy == 0, 1, STRIDE)
                other = read_block(fragments, other_index)
                row = int(-1)
                if other != 0 and other != fragment:
                    row = find_border(borders, encode_pair(fragment, other))
                if row >= 0:
                    sums = get_row(borders, row)
                    boundary = wp.max(boundaries[y, x], boundaries[y + dy, x + 1 - dy])
                    step = int(measure_step(inverse_depth, index, other_index - index) * LEVELS)
                    is_first_nearer = (inverse_depth[index] > inverse_depth[other_index]) == (fragment < other)
                    convexity = measure_convexity(inverse_depth, index, other_index - index)
                    wp.atomic_add(sums, LENGTH, 1)
                    wp.atomic_add(sums, CONVEXITY_SUM, int(convexity * LEVELS))
                    wp.atomic_add(sums, BOUNDARY_SUM, int(boundary * LEVELS))
                    wp.atomic_add(sums, STEP_SUM, step)
                    wp.atomic_add(sums, CREASE_SUM, int(wp.max(creases[index], creases[other_index]) * LEVELS))
                    wp.atomic_add(sums, GAP_SUM, int((1.0 - wp.min(coverage[index], coverage[other_index])) * LEVELS))
                    wp.atomic_add(sums, SIGNED_STEP_SUM, wp.where(is_first_nearer, step, -step))
        x += 1


def build_table_steps(
    evidence: EdgeEvidence, fragments: wp.array, depth: wp.array, rgb: wp.array, table: wp.array, borders: wp.array
) -> list[Step]:
    """Fills both tables from the block array `fragments`, except for the columns that depend on pixels."""
    boundaries, coverage, inverse_depth, creases, *_ = evidence
    return [
        bind_kernel(clear_tables, BORDER_CAPACITY, table, borders),
        bind_per_pixel(sum_blocks, boundaries, fragments, inverse_depth, depth, rgb, table),
        bind_per_pixel(sum_borders, boundaries, fragments, coverage, inverse_depth, creases, borders),
    ]
