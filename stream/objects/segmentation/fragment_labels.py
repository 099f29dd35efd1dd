"""Each mask pixel's fragment, the fragments' boxes and areas, and their samples on the grid."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

from typing import Any

import warp as wp

from ....support import warp_launch
from ....support.warp_launch import Step, bind_kernel, bind_per_pixel, get_column_range, get_row
from ...steps.array_types import ByteImage, FloatImage, RgbImage
from .blocks import BLOCK_SIDE, FULL_STEP, GRID_SIDE, STRIDE, get_block_index, has_nonzero, read_block
from .fragment_tables import AREA, NEGATED_LEFT, SALIENCY_SUM, FragmentTable

wp.set_module_options({"enable_backward": False})

SURFACE_WEIGHT = wp.constant(8.0)  # of the vote of a block at a pixel's own distance
MIXED = wp.constant(-1)
GPU_RUN_LENGTH = 16  # pixels that a thread sums before it updates the table
SKIP_LENGTH = wp.constant(32)  # pixels that a CPU checks at once


@wp.func
def get_quad_range(quad: int, size: int) -> tuple[int, int]:
    """The pixels along one axis whose centres lie between those of blocks `quad - 1` and `quad`."""
    start = ((2 * quad - 1) * size + BLOCK_SIDE - 1) // (2 * BLOCK_SIDE)
    return wp.max(start, 0), wp.min(((2 * quad + 1) * size + BLOCK_SIDE - 1) // (2 * BLOCK_SIDE), size)


@wp.func
def read_corners(values: wp.array[Any], index: int):  # noqa: ANN201  Warp infers the generic type
    upper_left, upper_right = read_block(values, index), read_block(values, index + 1)
    return wp.vector(
        upper_left, upper_right, read_block(values, index + STRIDE), read_block(values, index + STRIDE + 1)
    )


@wp.func
def compare_corners(candidates: wp.vec4i) -> wp.mat44:
    """1 for each pair of corners that are in the same fragment."""
    matches = wp.mat44()
    for corner in range(4):
        for other in range(4):
            matches[corner, other] = float(candidates[corner] == candidates[other] and candidates[corner] != 0)
    return matches


@wp.func
def select_fragment(
    candidates: wp.vec4i, matches: wp.mat44, inverse_depths: wp.vec4, right: float, down: float, z: float
) -> int:
    """A bilinear vote of a quad's corners, for a pixel at (`right`, `down`) from 0 to 1 and at the distance `z`."""
    votes = wp.cw_mul(wp.vec4(1.0 - right, right, 1.0 - right, right), wp.vec4(1.0 - down, 1.0 - down, down, down))
    totals, keys = wp.vec4(), wp.vec4i()
    for corner in range(4):
        vote = votes[corner] * wp.where(wp.abs(inverse_depths[corner] * z - 1.0) < 0.5 * FULL_STEP, SURFACE_WEIGHT, 1.0)
        totals += matches[corner] * vote
    for corner in range(4):  # the total is in the high bits, so that the maximum needs no branch
        keys[corner] = (int(totals[corner] * 4096.0) << 8) | candidates[corner]
    return wp.max(keys) & 0xFF


@wp.func
def fill_pixels(labels: ByteImage, top: int, bottom: int, left: int, right: int, fragment: int) -> None:
    for y in range(top, bottom):
        targets, x = get_row(labels, y), int(wp.max(left, 0))
        while x < right:
            targets[x] = wp.uint8(fragment)
            x += 1


@wp.func
def get_sole_fragment(candidates: wp.vec4i) -> int:
    """0 for an empty quad, and MIXED for one with several fragments."""
    highest = wp.max(candidates)
    return wp.where(wp.dot(candidates, wp.vec4i(highest) - candidates) != 0, MIXED, highest)


@wp.kernel
def resolve_quads(
    span: int,
    quads: wp.array2d[int],
    fragments: wp.array[int],
    inverse_depth: wp.array[float],
    depth: FloatImage,
    labels: ByteImage,
) -> None:
    """A quad is the pixels between the centres of 2x2 blocks. Most quads are empty, or have only one fragment."""
    row, lane = wp.tid()
    scale_x, scale_y = float(BLOCK_SIDE) / float(labels.shape[1]), float(BLOCK_SIDE) / float(labels.shape[0])
    top, bottom = get_quad_range(row, labels.shape[0])
    column, end = get_column_range(lane, span)
    while column < end:
        index = get_block_index(row - 1, column - 1)
        candidates = read_corners(fragments, index)
        fragment, count = get_sole_fragment(candidates), int(1)
        left, right = get_quad_range(column, labels.shape[1])
        if fragment == MIXED:
            matches, inverse_depths = compare_corners(candidates), read_corners(inverse_depth, index)
            for y in range(top, bottom):
                block_y = (float(y) + 0.5) * scale_y
                targets, distances = get_row(labels, y), get_row(depth, int(2.0 * block_y))
                x = int(wp.max(left, 0))
                while x < right:
                    block_x = (float(x) + 0.5) * scale_x
                    offset_x, offset_y = block_x + 0.5 - float(column), block_y + 0.5 - float(row)
                    z = distances[wp.max(int(2.0 * block_x), 0)]
                    targets[x] = wp.uint8(select_fragment(candidates, matches, inverse_depths, offset_x, offset_y, z))
                    x += 1
        else:
            while column + count < end and get_sole_fragment(read_corners(fragments, index + count)) == fragment:
                count += 1
            _last_left, last_right = get_quad_range(column + count - 1, labels.shape[1])
            fill_pixels(labels, top, bottom, left, last_right, fragment)
        column += count


@wp.kernel
def apply_threshold(span: int, labels: ByteImage, mask: ByteImage, threshold: wp.array[float]) -> None:
    y, lane = wp.tid()
    values, levels, level = get_row(labels, y), get_row(mask, y), wp.uint8(threshold[0])
    x, end = get_column_range(lane, span)
    while x < end:
        values[x] = wp.where(levels[x] > level, values[x], wp.uint8(0))
        x += 1


@wp.func
def add_run(sums: wp.array[wp.int64], y: int, start: int, stop: int, saliency_sum: int) -> None:
    wp.atomic_add(sums, AREA, wp.int64(stop - start))
    wp.atomic_add(sums, SALIENCY_SUM, wp.int64(saliency_sum))
    sides = wp.vec4i(-start, -y, stop, y + 1)
    for side in range(4):
        wp.atomic_max(sums, NEGATED_LEFT + side, wp.int64(sides[side]))


@wp.kernel
def measure_runs(span: int, labels: ByteImage, saliency: ByteImage, table: FragmentTable) -> None:
    y, lane = wp.tid()
    values, levels = get_row(labels, y), get_row(saliency, y)
    x, span_end = get_column_range(lane, span)
    end = wp.min(span_end, labels.shape[1])
    while x < end:
        if x + SKIP_LENGTH <= end and not has_nonzero(values, x, x + SKIP_LENGTH):
            x += SKIP_LENGTH
        else:
            fragment, start, saliency_sum = values[x], int(x), int(0)
            while x < end and values[x] == fragment:
                saliency_sum += int(levels[x])
                x += 1
            if fragment != wp.uint8(0):
                add_run(get_row(table, int(fragment)), y, start, x, saliency_sum)


@wp.kernel
def sample_grid(span: int, grid_labels: ByteImage, grid_rgb: RgbImage, labels: ByteImage, rgb: RgbImage) -> None:
    y, lane = wp.tid()
    row, width = (2 * y + 1) * labels.shape[0] // (2 * GRID_SIDE), labels.shape[1]
    values, pixels = get_row(labels, row), get_row(rgb, row)
    target_values, target_pixels = get_row(grid_labels, y), get_row(grid_rgb, y)
    x, end = get_column_range(lane, span)
    while x < end:
        target_values[x] = wp.uint8(0)
        target_pixels[x] = wp.vec3ub()
        x += 1
    if span == 1 or has_nonzero(values, 0, width):
        x, end = get_column_range(lane, span)
        while x < end:
            column = wp.max((2 * x + 1) * width, 0) // (2 * GRID_SIDE)
            if values[column] != wp.uint8(0):
                target_values[x] = values[column]
                target_pixels[x] = pixels[column]
            x += 1


def build_labelling_steps(
    fragments: wp.array,
    inverse_depth: wp.array,
    depth: wp.array,
    mask: wp.array,
    threshold: wp.array,
    saliency: wp.array,
    labels: wp.array,
    table: wp.array,
) -> list[Step]:
    """Upsamples the block array `fragments` into `labels` where `mask` is above `threshold`, and completes `table`."""
    quads = fragments.reshape((STRIDE, STRIDE))[: BLOCK_SIDE + 1, : BLOCK_SIDE + 1]  # only its shape matters
    height, width = labels.shape
    span = max(warp_launch.get_pixels_per_thread(labels), GPU_RUN_LENGTH)
    return [
        bind_per_pixel(resolve_quads, quads, fragments, inverse_depth, depth, labels),
        bind_per_pixel(apply_threshold, labels, mask, threshold),
        bind_kernel(measure_runs, (height, -(-width // span)), span, labels, saliency, table),
    ]


def build_grid_sampling_step(labels: wp.array, rgb: wp.array, grid_labels: wp.array, grid_rgb: wp.array) -> Step:
    """`grid_rgb` is black wherever the label is 0."""
    return bind_per_pixel(sample_grid, grid_labels, grid_rgb, labels, rgb)
