"""Connected components of a grid of cells, by lock-free union-find.

A component's root is its lowest index, so the result does not depend on the order in which threads run.
"""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false
# pyright: reportReturnType=false

import warp as wp

from ....support.warp_launch import get_column_range, get_row

wp.set_module_options({"enable_backward": False})

MAX_DEPTH_STEP = wp.constant(0.03)  # between neighbouring cells of one surface, as a fraction of their distance

IndexImage = wp.array2d[int]


@wp.struct
class Cell:
    kind: int  # 0 is in no component
    inverse_depth: float  # 0 connects to any distance


@wp.func
def is_continuous(first: float, second: float) -> bool:
    """Whether two inverse depths can be neighbours on one surface."""
    return wp.abs(first - second) <= MAX_DEPTH_STEP * first or first * second == 0.0


@wp.func
def get_neighbour(cells: wp.array2d[Cell], y: int, x: int, side: int, distance: int) -> tuple[int, int]:
    """The row and column at `distance` towards one of four sides, clamped to the grid."""
    step = (2 * (side % 2) - 1) * distance
    v = wp.clamp(y + wp.where(side < 2, step, 0), 0, cells.shape[0] - 1)
    return v, wp.clamp(x + wp.where(side < 2, 0, step), 0, cells.shape[1] - 1)


@wp.func
def find_root(parents: IndexImage, index: int) -> int:
    values = wp.array(ptr=parents.ptr, shape=(parents.shape[0] * parents.shape[1],), dtype=int)
    root = int(index)
    while values[root] != root:
        root = values[root]
    return root


@wp.func
def join_components(parents: IndexImage, first: int, second: int) -> None:
    values = wp.array(ptr=parents.ptr, shape=(parents.shape[0] * parents.shape[1],), dtype=int)
    a = find_root(parents, first)
    b = find_root(parents, second)
    while a != b:
        higher = wp.max(a, b)
        b = wp.min(a, b)
        previous = wp.atomic_min(values, higher, b)
        # If another thread gave `higher` a parent first, that parent must be joined as well.
        a = wp.where(previous == higher, b, previous)


@wp.kernel
def link_cells(span: int, parents: IndexImage, cells: wp.array2d[Cell]) -> None:
    """Joins continuous neighbours of one kind. Each cell of `parents` must start with its own index."""
    y, lane = wp.tid()
    row = get_row(cells, y)
    upper_row = get_row(cells, wp.max(y - 1, 0))
    width = cells.shape[1]
    x, end = get_column_range(lane, span)
    while x < end:
        cell = row[x]
        if cell.kind != 0:
            index = y * width + x
            upper = upper_row[x]
            left = row[wp.max(x - 1, 0)]
            if y > 0 and upper.kind == cell.kind and is_continuous(cell.inverse_depth, upper.inverse_depth):
                join_components(parents, index, index - width)
            if x > 0 and left.kind == cell.kind and is_continuous(cell.inverse_depth, left.inverse_depth):
                join_components(parents, index, index - 1)
        x += 1
