"""The table's surface: its warp in the depth image, its colours, and the connected samples that define its extent."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

import warp as wp

from ....support.warp_launch import Step, bind_kernel, bind_per_pixel, get_column_range, get_row
from ...steps.array_types import FloatImage, RgbImage, Vec4Image
from .candidates import (
    OUTSIDE_WORKSPACE,
    SAMPLES,
    TILE_SIDE,
    TILES,
    compute_tolerance,
    evaluate_plane,
    scale_index,
)
from .components import Cell, IndexImage, find_root, link_cells
from .outline import FAR, SECTOR_COUNT, build_outline_steps, compute_plane_axes
from .refinement import INLIER_SIGMAS, PlaneFit

wp.set_module_options({"enable_backward": False})

COLOUR_BINS = wp.constant(512)  # three bits for each channel
MIN_PATCH_SAMPLES = wp.constant(6)
MAX_HIDDEN_GAP = wp.constant(0.3)  # m: patches that are farther apart are separate surfaces


@wp.struct
class Surface:
    bias: FloatImage  # for each tile, the mean residual of the table around it
    colours: wp.array[int]  # a histogram, then its total, and then the key of the largest patch
    edges: wp.array[wp.vec3]  # for each sector, an outward normal and an offset, in plane coordinates
    centre: wp.array[wp.vec2]  # FAR if none of the table is visible


@wp.func
def get_colour_bin(rgb: RgbImage, y: int, x: int, shape: wp.vec2i) -> int:
    colour = rgb[scale_index(y, shape[0], rgb.shape[0]), scale_index(x, shape[1], rgb.shape[1])]
    return (int(colour[0]) >> 5) * 64 + (int(colour[1]) >> 5) * 8 + (int(colour[2]) >> 5)


@wp.kernel
def measure_residuals(span: int, residuals: FloatImage, samples: Vec4Image, fits: wp.array[PlaneFit]) -> None:
    """As multiples of the inlier tolerance, with FAR for a hole."""
    y, lane = wp.tid()
    fit = fits[0]
    inverse_distance = wp.length(fit.plane)
    targets = get_row(residuals, y)
    row = get_row(samples, y)
    x, end = get_column_range(lane, span)
    while x < end:
        sample = row[x]
        tolerance = wp.max(compute_tolerance(sample[2], inverse_distance), INLIER_SIGMAS * fit.noise)
        residual = (sample[2] - evaluate_plane(fit.plane, sample[0], sample[1])) / tolerance
        targets[x] = wp.where(sample[2] > 0.0, residual, FAR)
        x += 1


@wp.kernel
def mark_surface(
    cells: wp.array2d[Cell],
    parents: IndexImage,
    patches: wp.array[wp.vec4i],
    tile_sums: wp.array2d[wp.vec2],
    residuals: FloatImage,
    samples: Vec4Image,
    fits: wp.array[PlaneFit],
    colours: wp.array[int],
) -> None:
    """Marks a tile's inliers whose neighbours are inliers or holes, unlike those where a wall crosses the plane.

    A hole beside an inlier is marked too, so that scattered readings connect.
    """
    row, column = wp.tid()
    plane = fits[0].plane
    sums = wp.vec2()
    for offset in range(TILE_SIDE * TILE_SIDE):
        y = row * TILE_SIDE + offset // TILE_SIDE
        x = column * TILE_SIDE + offset % TILE_SIDE
        cell = Cell()
        residual = residuals[y, x]
        if wp.abs(residual) < 1.0 or residual == FAR:
            up, down = residuals[wp.max(y - 1, 0), x], residuals[wp.min(y + 1, SAMPLES - 1), x]
            left, right = residuals[y, wp.max(x - 1, 0)], residuals[y, wp.min(x + 1, SAMPLES - 1)]
            nearby = wp.abs(wp.vec4(up, down, left, right))
            is_marked = residual < FAR or wp.min(nearby) < 1.0
            for side in range(4):
                is_marked = is_marked and (nearby[side] < 1.0 or nearby[side] == FAR)
            cell.kind = wp.where(is_marked, 1, 0)
            if is_marked and residual < FAR:
                sample = samples[y, x]
                weight = 1.0 - wp.max(sample[3], 0.0)
                sums += wp.vec2(sample[2] - evaluate_plane(plane, sample[0], sample[1]), 1.0) * weight
        cells[y, x] = cell
        parents[y, x] = y * SAMPLES + x
        patches[y * SAMPLES + x] = wp.vec4i()
    tile_sums[row, column] = sums
    for index in range(row * TILES + column, COLOUR_BINS + 2, TILES * TILES):
        colours[index] = 0


@wp.kernel
def smooth_bias(bias: FloatImage, tile_sums: wp.array2d[wp.vec2]) -> None:
    row, column = wp.tid()
    sums = wp.vec2(0.0, 4.0)
    for y in range(wp.max(row - 2, 0), wp.min(row + 3, TILES)):
        for x in range(wp.max(column - 2, 0), wp.min(column + 3, TILES)):
            sums += tile_sums[y, x] * float(16 >> (wp.abs(y - row) + wp.abs(x - column)))
    bias[row, column] = sums[0] / sums[1]


@wp.kernel
def count_patches(
    span: int,
    parents: IndexImage,
    cells: wp.array2d[Cell],
    samples: Vec4Image,
    rgb: RgbImage,
    patches: wp.array[wp.vec4i],
    colours: wp.array[int],
) -> None:
    """Sums each patch's sample count, x, y and weight. The last entry of `colours` receives the heaviest patch."""
    y, lane = wp.tid()
    x, end = get_column_range(lane, span)
    count = int(0)
    while x < end:
        if cells[y, x].kind != 0 and samples[y, x][2] > 0.0:
            root = find_root(parents, y * SAMPLES + x)
            parents[y, x] = root  # shortens later searches. Concurrent ones reach the root through either value
            weight = wp.where(samples[y, x][3] == OUTSIDE_WORKSPACE, 0, 1)
            previous = wp.atomic_add(patches, root, wp.vec4i(1, x, y, weight))
            wp.atomic_max(colours, COLOUR_BINS + 1, (previous[3] + weight) * SAMPLES * SAMPLES + root)
            wp.atomic_add(colours, get_colour_bin(rgb, y, x, wp.vec2i(SAMPLES, SAMPLES)), 1)
            count += 1
        x += 1
    wp.atomic_add(colours, COLOUR_BINS, count)


@wp.func
def intersect_plane(plane: wp.vec3, sample: wp.vec4) -> wp.vec3:
    return wp.vec3(sample[0], sample[1], 1.0) / wp.max(evaluate_plane(plane, sample[0], sample[1]), 0.01)


@wp.func
def reaches_patch(
    y: int,
    x: int,
    root: int,
    patch: wp.vec4i,
    plane: wp.vec3,
    parents: IndexImage,
    residuals: FloatImage,
    samples: Vec4Image,
) -> bool:
    """Whether the line from a sample to the centre of a patch shows no gap in the table."""
    previous = intersect_plane(plane, samples[y, x])
    dx = patch[1] // patch[0] - x
    dy = patch[2] // patch[0] - y
    step_count = wp.max(wp.abs(dx), wp.abs(dy))
    for step in range(1, step_count + 1):
        v = y + dy * step // step_count
        u = x + dx * step // step_count
        point = intersect_plane(plane, samples[v, u])
        if residuals[v, u] < -3.0 or wp.length(point - previous) > MAX_HIDDEN_GAP:
            return False
        if find_root(parents, v * SAMPLES + u) == root:
            return True
        previous = wp.where(wp.abs(residuals[v, u]) < 1.0, point, previous)
    return True


@wp.kernel
def find_row_ends(
    ends: wp.array[wp.vec2],
    parents: IndexImage,
    patches: wp.array[wp.vec4i],
    colours: wp.array[int],
    residuals: FloatImage,
    samples: Vec4Image,
    fits: wp.array[PlaneFit],
) -> None:
    """The first or last sample of the table in each row, in plane coordinates, or FAR."""
    y, side = wp.tid()
    plane = fits[0].plane
    largest = colours[COLOUR_BINS + 1] % (SAMPLES * SAMPLES)
    end = wp.vec2(FAR)
    step = wp.where(patches[largest][0] >= MIN_PATCH_SAMPLES, 0, SAMPLES)
    while step < SAMPLES:
        x = wp.where(side == 0, step, SAMPLES - 1 - step)
        root = find_root(parents, y * SAMPLES + x)
        is_table = residuals[y, x] < FAR and patches[root][0] >= MIN_PATCH_SAMPLES
        if is_table and root != largest:
            is_table = reaches_patch(y, x, largest, patches[largest], plane, parents, residuals, samples)
        if is_table:
            point = intersect_plane(plane, samples[y, x])
            first, second = compute_plane_axes(plane)
            end = wp.vec2(wp.dot(point, first), wp.dot(point, second))
            break
        step += 1
    ends[2 * y + side] = end


def build_surface_steps(samples: wp.array, rgb: wp.array, fits: wp.array) -> tuple[Surface, list[Step]]:
    def allocate(shape: int | tuple[int, int], dtype: type) -> wp.array:
        return wp.zeros(shape, dtype=dtype, device=samples.device)

    surface, tile_shape = Surface(), (TILES, TILES)
    surface.bias, surface.colours = allocate(tile_shape, float), allocate(COLOUR_BINS + 2, int)
    surface.edges, surface.centre = allocate(SECTOR_COUNT, wp.vec3), allocate(1, wp.vec2)
    residuals, cells, parents = (allocate(samples.shape, dtype) for dtype in (float, Cell, int))
    patches, tile_sums, colours = allocate(SAMPLES**2, wp.vec4i), allocate(tile_shape, wp.vec2), surface.colours
    ends = allocate(2 * SAMPLES, wp.vec2)
    return surface, [
        bind_per_pixel(measure_residuals, residuals, samples, fits),
        bind_kernel(mark_surface, tile_shape, cells, parents, patches, tile_sums, residuals, samples, fits, colours),
        bind_kernel(smooth_bias, tile_shape, surface.bias, tile_sums),
        bind_per_pixel(link_cells, parents, cells),
        bind_per_pixel(count_patches, parents, cells, samples, rgb, patches, colours),
        bind_kernel(find_row_ends, (SAMPLES, 2), ends, parents, patches, colours, residuals, samples, fits),
        *build_outline_steps(ends, surface.edges, surface.centre),
    ]
