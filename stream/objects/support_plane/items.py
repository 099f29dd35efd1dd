"""The decision which components of cells are items on the table, or parts of items."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

import warp as wp

from ....support.warp_launch import Step, bind_per_pixel, get_column_range, get_row
from .cells import (
    AT_BORDER,
    COLOURED_HOLE,
    CONTACT,
    CUT,
    DESCENDING,
    DISTANT,
    DISTINCT,
    FLAG_COUNT,
    HOVERING,
    INSIDE,
    LOW,
    OUTSIDE,
    PRESENT,
    SALIENT,
    SALIENT_OUTSIDE,
    UNRESOLVED,
    set_flag,
)
from .components import Cell, IndexImage, find_root, get_neighbour, is_continuous

wp.set_module_options({"enable_backward": False})

MIN_CELLS = wp.constant(4)
MAX_FLAT_FRACTION = wp.constant(0.1)  # of the image: more is the table itself, or a mat
MAX_OUTSIDE_FRACTION = wp.constant(0.05)  # of the image, for an item at the table's edge that is not salient

# The columns of a component's counts, after those of the flags.
IS_ITEM = wp.constant(FLAG_COUNT)
ADJACENT_SIZE = wp.constant(FLAG_COUNT + 1)  # the cell count of the largest item that it continues
REJECTED_BORDER = wp.constant(FLAG_COUNT + 2)  # the length of its border with raised components that are not items
COLUMN_COUNT = wp.constant(FLAG_COUNT + 3)
FlagCounts = wp.types.vector(FLAG_COUNT, int)


@wp.kernel
def find_roots(
    span: int, roots: IndexImage, parents: IndexImage, cells: wp.array2d[Cell], counts: wp.array2d[int]
) -> None:
    """Also clears the counts of each root. A cell in no component receives -1."""
    y, lane = wp.tid()
    row, targets = get_row(cells, y), get_row(roots, y)
    x, end = get_column_range(lane, span)
    while x < end:
        root = int(-1)
        if row[x].kind != 0:
            root = find_root(parents, y * cells.shape[1] + x)
            if root == y * cells.shape[1] + x:
                for column in range(COLUMN_COUNT):
                    counts[root, column] = 0
        targets[x] = root
        x += 1


@wp.kernel
def count_flags(
    span: int, roots: IndexImage, cells: wp.array2d[Cell], flags: IndexImage, counts: wp.array2d[int]
) -> None:
    y, lane = wp.tid()
    row, row_flags = get_row(roots, y), get_row(flags, y)
    x, end = get_column_range(lane, span)
    while x < end:
        root = row[x]
        sums = FlagCounts()
        while x < end and row[x] == root:
            if root >= 0:
                cell = cells[y, x]
                bits = row_flags[x]
                for side in range(4):
                    v, u = get_neighbour(cells, y, x, side, 1)
                    other = cells[v, u]
                    if other.kind != cell.kind:
                        is_outside = other.kind == OUTSIDE and is_continuous(cell.inverse_depth, other.inverse_depth)
                        bits |= set_flag(CUT, is_outside or cell.kind >= UNRESOLVED)
                for flag in range(FLAG_COUNT):
                    sums[flag] = sums[flag] + ((bits >> flag) & 1)
            x += 1
        if root >= 0:
            for column in range(FLAG_COUNT):
                if sums[column] != 0:
                    wp.atomic_add(counts, root, column, sums[column])


@wp.func
def is_item(kind: int, counts: wp.array[int], cell_count: float) -> bool:
    size = counts[PRESENT]
    is_salient = 2 * counts[SALIENT] > size
    if size < MIN_CELLS:
        return False
    if kind == INSIDE:
        if not is_salient and (8 * counts[DISTINCT] < size or 2 * counts[CUT] > size):  # noise, or part of a wall
            return False
        is_open = counts[AT_BORDER] + counts[CUT] > 0  # as is an arm that comes from beyond the table or the image
        if counts[CONTACT] > 0:
            return is_salient or not is_open or 4 * counts[HOVERING] < 3 * size
        is_supported = 2 * counts[HOVERING] < size  # its base may be hidden
        if is_open:
            return is_salient and is_supported and counts[LOW] > 0
        return is_salient or is_supported
    if kind == UNRESOLVED:
        is_small = float(counts[LOW]) < MAX_FLAT_FRACTION * cell_count
        return is_small and 3 * counts[CONTACT] > size and 2 * counts[DISTINCT] > size
    if kind == COLOURED_HOLE:  # a stereo shadow is thin
        return 3 * counts[CUT] < 2 * size and counts[AT_BORDER] == 0
    if counts[DISTANT] > 0 or 50 * counts[DESCENDING] > size:
        return False
    if kind == SALIENT_OUTSIDE:
        return counts[LOW] > 0 and 4 * counts[DISTINCT] > size
    is_small = float(size) < MAX_OUTSIDE_FRACTION * cell_count
    return is_small and counts[CONTACT] > 0 and counts[AT_BORDER] == 0 and 2 * counts[DISTINCT] > size


@wp.kernel
def select_items(span: int, roots: IndexImage, cells: wp.array2d[Cell], counts: wp.array2d[int]) -> None:
    y, lane = wp.tid()
    row = get_row(roots, y)
    x, end = get_column_range(lane, span)
    while x < end:
        root = row[x]
        if root == y * cells.shape[1] + x:
            counts[root, IS_ITEM] = wp.where(is_item(cells[y, x].kind, counts[root], float(counts.shape[0])), 1, 0)
        x += 1


@wp.kernel
def count_contacts(span: int, roots: IndexImage, cells: wp.array2d[Cell], counts: wp.array2d[int]) -> None:
    """Fills ADJACENT_SIZE and REJECTED_BORDER of each cell's neighbours."""
    y, lane = wp.tid()
    row = get_row(roots, y)
    x, end = get_column_range(lane, span)
    while x < end:
        root = row[x]
        if root >= 0:
            cell = cells[y, x]
            for side in range(4):
                v, u = get_neighbour(cells, y, x, side, 1)
                other = roots[v, u]
                if other >= 0 and other != root and is_continuous(cell.inverse_depth, cells[v, u].inverse_depth):
                    size = counts[root, PRESENT]
                    if counts[root, IS_ITEM] != 0:
                        if 2 * counts[root, SALIENT] > size or 6 * counts[root, CUT] <= size:  # or it may be rejected
                            wp.atomic_max(counts, other, ADJACENT_SIZE, size)
                    elif cells[v, u].kind >= UNRESOLVED:
                        # A hole is continuous with everything, including a distant wall.
                        if size >= MIN_CELLS and (cell.kind == INSIDE or cell.kind == SALIENT_OUTSIDE):
                            wp.atomic_add(counts, other, REJECTED_BORDER, 1)
                    elif cell.kind < UNRESOLVED and size > 2 * counts[other, PRESENT]:
                        wp.atomic_add(counts, other, REJECTED_BORDER, 1)
        x += 1


@wp.func
def is_kept(kind: int, counts: wp.array[int]) -> bool:
    """Whether a component is an item or the smaller part of one, and not the smaller part of anything else."""
    size = counts[PRESENT]
    is_salient = 2 * counts[SALIENT] > size
    if kind >= UNRESOLVED and 3 * counts[REJECTED_BORDER] > counts[CUT]:  # such as the holes along a hovering arm
        return False
    max_ratio = wp.where(counts[DISTANT] == 0, wp.where(is_salient, 2.0, 0.5), wp.where(is_salient, 0.5, 0.0))
    if float(size) < max_ratio * float(counts[ADJACENT_SIZE]):
        return True
    return counts[IS_ITEM] != 0 and (is_salient or 6 * counts[REJECTED_BORDER] <= size)


def build_item_steps(
    roots: wp.array, parents: wp.array, cells: wp.array, flags: wp.array
) -> tuple[wp.array, list[Step]]:
    """Fills `roots` with each cell's component. Also returns the components' counts, for `is_kept`."""
    counts = wp.zeros((roots.size, COLUMN_COUNT), dtype=int, device=roots.device)
    return counts, [
        bind_per_pixel(find_roots, roots, parents, cells, counts),
        bind_per_pixel(count_flags, roots, cells, flags, counts),
        bind_per_pixel(select_items, roots, cells, counts),
        bind_per_pixel(count_contacts, roots, cells, counts),
    ]
