"""Samples of one object on the grid, and the measures of its visible surface."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false
# pyright: reportReturnType=false

import warp as wp

from ....support.warp_launch import get_row
from ...steps.array_types import ByteImage, FloatImage, Vec3Image
from ..segmentation.blocks import GRID_SIDE

MAX_SAMPLES = wp.constant(1024)
TARGET_SAMPLE_COUNT = wp.constant(360)
BIN_COUNT = wp.constant(128)
TRIMMED_FRACTION = wp.constant(0.02)  # of the readings, at each end
LARGE = wp.constant(1.0e9)


@wp.struct
class Grid:
    labels: ByteImage
    depth: FloatImage
    rays: Vec3Image  # a cell's point is its ray times the sum of its reading and `depth_offset`
    depth_offset: float
    cell_angle: wp.vec2  # a cell's width and height at a depth of 1 m


@wp.struct
class Samples:
    """Scratch arrays for one object at a time."""

    cells: wp.array[wp.vec2i]
    points: wp.array[wp.vec3]
    is_cut: wp.array[int]  # whether a point borders an occluder or the image's edge
    surface_points: wp.array[wp.vec3]  # the subset that has `normals`
    normals: wp.array[wp.vec3]
    histogram: wp.array[int]


@wp.struct
class Counts:
    points: int
    normals: int
    cut_points: int


@wp.func
def get_noise(z: float) -> float:
    """A typical depth camera's error in metres, at about 1.5 standard deviations."""
    return 0.002 + 0.004 * z * z


@wp.func
def get_cell_side(grid: Grid, z: float) -> float:
    return 0.5 * (grid.cell_angle[0] + grid.cell_angle[1]) * z


@wp.func
def get_point(grid: Grid, x: int, y: int, reading: float) -> wp.vec3:
    return get_row(grid.rays, y)[x] * (reading + grid.depth_offset)


@wp.func
def get_height(plane: wp.vec4, point: wp.vec3) -> float:
    return plane[0] * point[0] + plane[1] * point[1] + plane[2] * point[2] + plane[3]


@wp.func
def is_in_grid(x: int, y: int) -> bool:
    return wp.uint32(x | y) < wp.uint32(GRID_SIDE)  # the side is a power of two


@wp.func
def get_reading(grid: Grid, label: wp.uint8, x: int, y: int) -> float:
    """0 outside the object."""
    if not is_in_grid(x, y):
        return 0.0
    return wp.where(get_row(grid.labels, y)[x] == label, get_row(grid.depth, y)[x], 0.0)


@wp.func
def sample_cells(grid: Grid, label: wp.uint8, box: wp.vec4i, samples: Samples) -> tuple[int, int, wp.vec3]:
    """The number of samples, the number of readings, and the ray of the centroid, in which holes count."""
    cell_count, reading_count, x_sum, y_sum = int(0), int(0), int(0), int(0)
    for y in range(box[1], box[3]):
        labels, depth, x = get_row(grid.labels, y), get_row(grid.depth, y), wp.max(box[0], 0)
        while x < box[2]:
            is_member = wp.where(labels[x] == label, 1, 0)
            cell_count += is_member
            reading_count += wp.where(depth[x] > 0.0, is_member, 0)
            x_sum += is_member * x
            y_sum += is_member * y
            x += 1
    if reading_count == 0:
        return 0, 0, wp.vec3()
    step, count = (reading_count + TARGET_SAMPLE_COUNT - 1) // TARGET_SAMPLE_COUNT, int(0)
    for y in range(box[1], box[3]):
        # Golden-ratio offsets sample every row and column, so the extents do not alias with `step`.
        labels, depth = get_row(grid.labels, y), get_row(grid.depth, y)
        x = box[0] + int(wp.frac(float(y) * 0.618034) * float(step))
        while x < box[2]:
            if labels[x] == label and depth[x] > 0.0 and count < MAX_SAMPLES:
                samples.cells[count] = wp.vec2i(x, y)
                samples.points[count] = get_point(grid, x, y, depth[x])
                count += 1
            x += step
    u, v = float(x_sum) / float(cell_count), float(y_sum) / float(cell_count)
    left, top = wp.min(int(u), GRID_SIDE - 2), wp.min(int(v), GRID_SIDE - 2)
    upper = wp.lerp(grid.rays[top, left], grid.rays[top, left + 1], u - float(left))
    lower = wp.lerp(grid.rays[top + 1, left], grid.rays[top + 1, left + 1], u - float(left))
    ray = wp.lerp(upper, lower, v - float(top))
    return count, reading_count, ray / ray[2]


@wp.func
def compute_bounds(points: wp.array[wp.vec3], count: int) -> tuple[wp.vec3, wp.vec3]:
    low, high = wp.vec3(LARGE), wp.vec3(-LARGE)
    for index in range(count):
        low = wp.min(low, points[index])
        high = wp.max(high, points[index])
    return low, high


@wp.func
def fill_histogram(samples: Samples, count: int, axis: int, low: float, high: float) -> None:
    histogram, points = samples.histogram, samples.points
    for index in range(BIN_COUNT):
        histogram[index] = 0
    scale = float(BIN_COUNT) / wp.max(high - low, 1.0e-9)
    for index in range(count):
        bin_index = wp.clamp(int((points[index][axis] - low) * scale), 0, BIN_COUNT - 1)
        histogram[bin_index] = histogram[bin_index] + 1


@wp.func
def find_quantile(histogram: wp.array[int], rank: float, is_from_end: bool) -> float:
    """The fraction of the histogram's range that has `rank` samples, from its start or its end."""
    total = float(0.0)
    for index in range(BIN_COUNT):
        count = float(histogram[wp.where(is_from_end, BIN_COUNT - 1 - index, index)])
        if total + count > rank:
            return (float(index) + (rank - total) / count) / float(BIN_COUNT)
        total += count
    return 1.0


@wp.func
def measure_surface(grid: Grid, samples: Samples, count: int) -> tuple[float, wp.vec3]:
    """The trimmed mean depth, and the extent of the points with their depth clipped to the same quantiles."""
    low, high = compute_bounds(samples.points, count)
    fill_histogram(samples, count, 2, low[2], high[2])
    rank, span = wp.floor(TRIMMED_FRACTION * float(count)), high[2] - low[2]
    near = low[2] + span * find_quantile(samples.histogram, rank, False)
    far = wp.max(near, high[2] - span * find_quantile(samples.histogram, rank, True))
    first, last, total = wp.vec3(LARGE), wp.vec3(-LARGE), float(0.0)
    for index in range(count):
        point = samples.points[index]
        z = wp.clamp(point[2], near, far)
        clipped = point * (z / point[2])
        first = wp.min(first, clipped)
        last = wp.max(last, clipped)
        total += z - near
    depth = near + (total - rank * (far - near)) / (float(count) - 2.0 * rank)
    return depth, last - first + wp.vec3(grid.cell_angle[0], grid.cell_angle[1], 0.0) * depth


@wp.func
def rotate_samples(samples: Samples, counts: Counts, rotation: wp.mat33) -> None:
    for index in range(counts.points):
        samples.points[index] = rotation * samples.points[index]
    for index in range(counts.normals):
        samples.surface_points[index] = rotation * samples.surface_points[index]
        samples.normals[index] = rotation * samples.normals[index]
