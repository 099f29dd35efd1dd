"""The over-segmentation of a mask's blocks into fragments.

Each block points to its lowest neighbour on the same surface, and the blocks that lead to one minimum are a fragment.
Fragments are numbered by size, so the result does not depend on the order in which threads run.
"""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false
# pyright: reportReturnType=false

import warp as wp

from ....support.warp_launch import Step, bind_kernel, bind_per_pixel, get_column_range
from ...steps.array_types import FloatImage
from .blocks import BLOCK_COUNT, BLOCK_SIDE, STRIDE, get_block_index, read_block, write_block
from .edge_evidence import COST_WEIGHTS, EdgeEvidence

wp.set_module_options({"enable_backward": False})

MAX_FRAGMENTS = wp.constant(255)  # the largest are kept
MAX_ROOTS = BLOCK_SIDE**2
MAX_LINK_STEP = wp.constant(0.08)  # of the distance, between two linked blocks
MAX_STEP_COUNT = wp.constant(5)  # of a block's eight neighbours, as at an object's corner
RANKING_THREAD_COUNT = wp.constant(256)
COST_FLOOR = 0.02  # lower costs are equal, so that noise makes no minima
COST_LEVELS = wp.constant(4096.0)  # per unit of cost
INDEX_BITS = wp.constant(15)  # a key is a block's level and then its index, so all keys differ
INDEX_MASK = wp.constant((1 << INDEX_BITS) - 1)
OUTSIDE = wp.constant(0x7FFFFFFF)  # the key of a block outside the mask


@wp.func
def blur_row(costs: wp.array[float], index: int) -> float:
    return read_block(costs, index - 1) + 2.0 * read_block(costs, index) + read_block(costs, index + 1)


@wp.kernel
def compute_keys(
    span: int,
    blocks: FloatImage,
    coverage: wp.array[float],
    costs: wp.array[float],
    floor: float,
    keys: wp.array[int],
) -> None:
    y, lane = wp.tid()
    x, end = get_column_range(lane, span)
    while x < end:
        index = get_block_index(y, x)
        key = int(OUTSIDE)
        if read_block(coverage, index) > 0.0:
            cost = (
                blur_row(costs, index - STRIDE) + 2.0 * blur_row(costs, index) + blur_row(costs, index + STRIDE)
            ) / 16.0
            key = (int(wp.clamp(cost - floor, 0.0, 8.0) * COST_LEVELS) << INDEX_BITS) | index
        write_block(keys, index, key)
        x += 1


@wp.func
def is_depth_step(centre: float, other: float) -> bool:
    return centre > 0.0 and other > 0.0 and wp.abs(other - centre) > MAX_LINK_STEP * centre


@wp.func
def find_lowest_key(keys: wp.array[int], inverse_depth: wp.array[float], index: int) -> int:
    """Among 3x3 blocks, without crossing a step. An outlier may cross one, or noise would exhaust the fragments."""
    centre, lowest = read_block(inverse_depth, index), int(OUTSIDE)
    for dy in range(-1, 2):
        for dx in range(-1, 2):
            lowest = wp.min(lowest, read_block(keys, index + dy * STRIDE + dx))
    if not is_depth_step(centre, read_block(inverse_depth, lowest & INDEX_MASK)):
        return lowest
    lowest_on_surface, step_count = int(OUTSIDE), int(0)
    for dy in range(-1, 2):
        for dx in range(-1, 2):
            other_index = index + dy * STRIDE + dx
            is_step = is_depth_step(centre, read_block(inverse_depth, other_index))
            lowest_on_surface = wp.min(lowest_on_surface, wp.where(is_step, OUTSIDE, read_block(keys, other_index)))
            step_count += int(is_step)
    return wp.where(step_count > MAX_STEP_COUNT, lowest, lowest_on_surface)


@wp.kernel
def link_blocks(
    span: int,
    blocks: FloatImage,
    keys: wp.array[int],
    inverse_depth: wp.array[float],
    parents: wp.array[int],
    sizes: wp.array[int],
    roots: wp.array[int],
) -> None:
    """Index 0 lies in the margin, and is the parent of every block outside the mask. `roots[0]` counts the roots."""
    y, lane = wp.tid()
    x, end = get_column_range(lane, span)
    while x < end:
        index = get_block_index(y, x)
        parent = int(0)
        if read_block(keys, index) != OUTSIDE:
            parent = find_lowest_key(keys, inverse_depth, index) & INDEX_MASK
            if parent == index:
                sizes[index] = 0
                roots[wp.atomic_add(roots, 0, 1) + 1] = index
        write_block(parents, index, parent)
        x += 1


@wp.kernel
def find_roots(span: int, blocks: FloatImage, parents: wp.array[int], sizes: wp.array[int]) -> None:
    """Other threads read the old or the new parent of a block, and both lead to its root."""
    y, lane = wp.tid()
    x, end = get_column_range(lane, span)
    while x < end:
        index = get_block_index(y, x)
        root = int(read_block(parents, index))
        if root != 0:
            while read_block(parents, root) != root:
                root = read_block(parents, root)
            write_block(parents, index, root)
            wp.atomic_add(sizes, root, 1)
        x += 1


@wp.kernel
def rank_roots(roots: wp.array[int], sizes: wp.array[int], ranks: wp.array[int]) -> None:
    for entry in range(wp.tid() + 1, roots[0] + 1, RANKING_THREAD_COUNT):
        root = roots[entry]
        rank = int(1)
        for other_entry in range(1, roots[0] + 1):
            other = roots[other_entry]
            rank += wp.where((sizes[other] << INDEX_BITS) + other > (sizes[root] << INDEX_BITS) + root, 1, 0)
            if rank > MAX_FRAGMENTS:
                break
        ranks[root] = wp.where(rank <= MAX_FRAGMENTS, rank, 0)


@wp.kernel
def number_blocks(
    span: int,
    blocks: FloatImage,
    parents: wp.array[int],
    ranks: wp.array[int],
    roots: wp.array[int],
    fragments: wp.array[int],
) -> None:
    """Also empties the list of roots for the next frame."""
    y, lane = wp.tid()
    x, end = get_column_range(lane, span)
    if y == 0 and x == 0:
        roots[0] = 0
    while x < end:
        index = get_block_index(y, x)
        write_block(fragments, index, read_block(ranks, read_block(parents, index)))
        x += 1


def build_watershed_steps(evidence: EdgeEvidence, fragments: wp.array) -> list[Step]:
    """Fills the block array `fragments` with numbers from 1, and 0 outside the mask."""
    blocks, device = evidence.boundaries, fragments.device
    keys = wp.full(BLOCK_COUNT, OUTSIDE, dtype=int, device=device)
    parents, sizes, ranks = (wp.zeros(BLOCK_COUNT, dtype=int, device=device) for _ in range(3))
    roots = wp.zeros(MAX_ROOTS + 1, dtype=int, device=device)
    return [
        bind_per_pixel(compute_keys, blocks, evidence.coverage, evidence.costs, COST_FLOOR - COST_WEIGHTS[3], keys),
        bind_per_pixel(link_blocks, blocks, keys, evidence.inverse_depth, parents, sizes, roots),
        bind_per_pixel(find_roots, blocks, parents, sizes),
        bind_kernel(rank_roots, RANKING_THREAD_COUNT, roots, sizes, ranks),
        bind_per_pixel(number_blocks, blocks, parents, ranks, roots, fragments),
    ]
