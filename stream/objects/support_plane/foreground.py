"""The map of everything that stands on the table: the cells of items, refined to the depth grid."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

import warp as wp

from ....support.warp_launch import Step, bind_per_pixel, get_column_range, get_row
from ...steps.array_types import FloatImage
from .candidates import TILES, evaluate_plane, read_inverse_depth, scale_index
from .cells import COLOURED_HOLE, SALIENT, Grid, classify_cells, compute_margin, reduce_readings
from .components import Cell, IndexImage, get_neighbour, is_continuous, link_cells
from .items import build_item_steps, is_kept
from .outline import FAR
from .surface import Surface, build_surface_steps

wp.set_module_options({"enable_backward": False})

FRINGE_WIDTH = wp.constant(3)  # cells
KEPT_SALIENT = wp.constant(-1.0)
KEPT_HOLE = wp.constant(-2.0)


@wp.func
def is_fringe(cells: wp.array2d[Cell], flags: IndexImage, y: int, x: int) -> bool:
    """Whether a cell lies in a thin band around a salient item. Depth cameras widen the foreground."""
    cell = cells[y, x]
    for side in range(4):
        inner = int(1)
        while inner <= FRINGE_WIDTH:
            v, u = get_neighbour(cells, y, x, side, inner)
            if (flags[v, u] >> SALIENT) & 1 != 0:
                v, u = get_neighbour(cells, y, x, side, inner - FRINGE_WIDTH - 1)
                outer = cells[v, u]
                if outer.kind != cell.kind or not is_continuous(cell.inverse_depth, outer.inverse_depth):
                    return True
                break
            inner += 1
    return False


@wp.kernel
def keep_cells(
    span: int, kept: FloatImage, roots: IndexImage, cells: wp.array2d[Cell], flags: IndexImage, counts: wp.array2d[int]
) -> None:
    """Writes KEPT_SALIENT, KEPT_HOLE or the inverse depth for an item's cell, and 0 for the background."""
    y, lane = wp.tid()
    row, targets = get_row(roots, y), get_row(kept, y)
    x, end = get_column_range(lane, span)
    while x < end:
        root = row[x]
        value = float(0.0)
        if root >= 0 and is_kept(cells[y, x].kind, counts[wp.max(root, 0)]):
            if (flags[y, x] >> SALIENT) & 1 != 0:
                value = KEPT_SALIENT
            elif not is_fringe(cells, flags, y, x):
                value = wp.where(cells[y, x].kind == COLOURED_HOLE, KEPT_HOLE, cells[y, x].inverse_depth)
        targets[x] = value
        x += 1


@wp.kernel
def write_foreground(span: int, kept: FloatImage, foreground: FloatImage, grid: Grid, surface: Surface) -> None:
    """Decides each pixel in and beside the kept cells by its own reading and saliency."""
    y, lane = wp.tid()
    fit = grid.fits[0]
    frame = grid.settings[0]
    inverse_distance = wp.length(fit.plane)
    has_table = fit.is_visible != 0 and surface.centre[0][0] < 0.5 * FAR
    row = get_row(kept, y)
    upper, lower = get_row(kept, wp.max(y - 1, 0)), get_row(kept, wp.min(y + 1, kept.shape[0] - 1))
    upper_targets, lower_targets = get_row(foreground, 2 * y), get_row(foreground, 2 * y + 1)
    x, end = get_column_range(lane, span)
    while x < end:
        own, left, right = row[x], row[wp.max(x - 1, 0)], row[wp.min(x + 1, kept.shape[1] - 1)]
        values = wp.vec4()
        if own != 0.0 or left != 0.0 or right != 0.0 or upper[x] != 0.0 or lower[x] != 0.0 or not has_table:
            bias = surface.bias[scale_index(y, kept.shape[0], TILES), scale_index(x, kept.shape[1], TILES)]
            for corner in range(4):
                v, u = 2 * y + corner // 2, 2 * x + corner % 2
                saliency_row = scale_index(v, foreground.shape[0], grid.saliency.shape[0])
                level = grid.saliency[saliency_row, scale_index(u, foreground.shape[1], grid.saliency.shape[1])]
                value = wp.clamp(level + 0.5 - frame.threshold, 0.0, 1.0)
                if has_table and value < 0.5:
                    ray = grid.rays[v, u]
                    inverse_depth = read_inverse_depth(grid.depth[v, u], ray, frame.depth_axis, frame.depth_offset)
                    residual = inverse_depth - evaluate_plane(fit.plane, ray[0], ray[1]) - bias
                    if inverse_depth == 0.0:
                        value = wp.where(own != 0.0 and own != KEPT_SALIENT, 1.0, value)
                    elif residual > compute_margin(fit.noise, inverse_depth, inverse_distance):
                        beside = wp.where(corner % 2 == 0, left, right)
                        nearby = wp.vec3(own, beside, wp.where(corner < 2, upper[x], lower[x]))
                        for index in range(3):
                            if nearby[index] > 0.0 and is_continuous(nearby[index], inverse_depth):
                                value = 1.0
                values[corner] = value
        upper_targets[2 * x] = values[0]
        upper_targets[2 * x + 1] = values[1]
        lower_targets[2 * x] = values[2]
        lower_targets[2 * x + 1] = values[3]
        x += 1


def build_foreground_steps(
    foreground: wp.array,
    depth: wp.array,
    rays: wp.array,
    saliency: wp.array,
    rgb: wp.array,
    samples: wp.array,
    fits: wp.array,
    settings: wp.array,
) -> list[Step]:
    """`depth` and `foreground` must have even sides."""
    grid = Grid()
    grid.depth, grid.rays, grid.saliency, grid.rgb = depth, rays, saliency, rgb
    grid.samples, grid.fits, grid.settings = samples, fits, settings
    surface, surface_steps = build_surface_steps(samples, rgb, fits)
    shape, device = (depth.shape[0] // 2, depth.shape[1] // 2), depth.device
    dtypes = Cell, float, float, int, int, int
    cells, readings, kept, flags, parents, roots = (wp.zeros(shape, dtype=dtype, device=device) for dtype in dtypes)
    counts, item_steps = build_item_steps(roots, parents, cells, flags)
    return [
        *surface_steps,
        bind_per_pixel(reduce_readings, readings, depth),
        bind_per_pixel(classify_cells, cells, flags, parents, readings, grid, surface),
        bind_per_pixel(link_cells, parents, cells),
        *item_steps,
        bind_per_pixel(keep_cells, kept, roots, cells, flags, counts),
        bind_per_pixel(write_foreground, kept, foreground, grid, surface),
    ]
