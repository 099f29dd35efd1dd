"""The rectangle of colour pixels that a depth pixel projects to, and the scatter that fills it."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false
# pyright: reportReturnType=false

import warp as wp

from ..support.vectorisation import clamp, create_row_buffer, disable_loop_vectorisation, maximum
from ..support.warp_launch import get_row
from .depth import NO_READING

RUN_LENGTH = wp.constant(4)  # pixels of a rectangle's row that one vector instruction fills
# A vector load stalls on an overlapping store just before it, so neighbouring rectangles are filled in separate passes.
PASS_COUNT = wp.constant(3)


@wp.struct
class Footprints:
    """Row buffers between projection and scatter. The two are separate loops, because only the first vectorises."""

    starts: wp.array2d[int]  # offsets into `target`, or -1 outside it
    extents: wp.array2d[int]  # (rows << 16) + columns
    distances: wp.array2d[int]
    target: wp.array2d[int]  # the bits of float metres, which have the order of the floats
    fills_rectangles: bool  # otherwise a footprint is one pixel


def create_footprints(depth: wp.array, target: wp.array, fills_rectangles: bool) -> Footprints:
    footprints = Footprints()
    buffers = (create_row_buffer(depth.shape, int, depth.device) for _ in range(3))
    footprints.starts, footprints.extents, footprints.distances = buffers
    footprints.target, footprints.fills_rectangles = target.view(wp.int32), fills_rectangles
    return footprints


@wp.func
def on_image_plane(point: wp.vec3) -> wp.vec2:
    return wp.vec2(point[0], point[1]) * (1.0 / maximum(point[2], 1.0e-6))


@wp.func
def truncate(coordinate: float) -> int:
    # The cast rounds toward zero, as the SDK's does. The bounds only prevent overflow.
    return int(clamp(coordinate, -2.0, 32000.0))


@wp.func
def store_pixel(footprints: Footprints, y: int, x: int, column: int, row: int, z: float) -> None:
    shape = footprints.target.shape
    is_inside = wp.uint32(column) < wp.uint32(shape[1]) and wp.uint32(row) < wp.uint32(shape[0])
    starts = get_row(footprints.starts, y)
    distances = get_row(footprints.distances, y)
    starts[x] = wp.where(is_inside and z < NO_READING, row * shape[1] + column, -1)
    distances[x] = wp.cast(z, wp.int32)


@wp.func
def store_rectangle(footprints: Footprints, y: int, x: int, first: wp.vec2, last: wp.vec2, z: float) -> None:
    """`first` and `last` are opposite corners, which include half a pixel for rounding."""
    left = wp.max(truncate(first[0]), 0)
    top = wp.max(truncate(first[1]), 0)
    columns = wp.min(truncate(last[0]) + 1, footprints.target.shape[1]) - left
    rows = wp.min(truncate(last[1]) + 1, footprints.target.shape[0]) - top
    store_pixel(footprints, y, x, wp.where(wp.min(columns, rows) > 0, left, -1), top, z)
    extents = get_row(footprints.extents, y)
    extents[x] = (rows << 16) + columns


@wp.func
def fill_rectangle(target: wp.array2d[int], start: int, rows: int, columns: int, z: int) -> None:
    width = target.shape[1]
    cells = wp.array(ptr=target.ptr, shape=(target.shape[0] * width,), dtype=int)
    end = start + rows * width
    if columns <= RUN_LENGTH and end - width + RUN_LENGTH <= cells.shape[0]:
        while start < end:
            disable_loop_vectorisation()
            run = wp.array(ptr=target.ptr + wp.uint64(start) * wp.uint64(4), shape=(RUN_LENGTH,), dtype=int)
            for offset in range(RUN_LENGTH):
                wp.atomic_min(run, offset, wp.where(offset < columns, z, wp.cast(NO_READING, wp.int32)))
            start += width
    while start < end:
        for cell in range(start, start + columns):
            disable_loop_vectorisation()
            wp.atomic_min(cells, cell, z)
        start += width


@wp.func
def scatter_footprints(footprints: Footprints, y: int, first: int, end: int) -> None:
    """Keeps the nearest reading of each pixel."""
    starts = get_row(footprints.starts, y)
    extents = get_row(footprints.extents, y)
    distances = get_row(footprints.distances, y)
    target = footprints.target
    if footprints.fills_rectangles:
        for phase in range(wp.min(end - first, PASS_COUNT)):
            x = wp.max(first + phase, 0)
            while x < end:
                if starts[x] >= 0:
                    fill_rectangle(target, starts[x], extents[x] >> 16, extents[x] & 0xFFFF, distances[x])
                x += PASS_COUNT
    else:
        cells = wp.array(ptr=target.ptr, shape=(target.shape[0] * target.shape[1],), dtype=int)
        x = wp.max(first, 0)
        while x < end:
            if starts[x] >= 0:
                wp.atomic_min(cells, starts[x], distances[x])
            x += 1
