"""The samples that a box is fitted to: without outliers, smoothed, and with normals and occlusion flags."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false
# pyright: reportReturnType=false

import warp as wp

from ....support.warp_launch import get_row
from .samples import (
    BIN_COUNT,
    LARGE,
    Counts,
    Grid,
    Samples,
    compute_bounds,
    fill_histogram,
    find_quantile,
    get_cell_side,
    get_height,
    get_noise,
    get_point,
    get_reading,
    is_in_grid,
)

TARGET_NORMAL_COUNT = wp.constant(110)
NEIGHBOUR_OFFSET = wp.constant(2)  # cells
MAX_DEPTH_STEP = wp.constant(0.05)  # relative, between neighbours on one surface
MIN_OCCLUDER_STEP = wp.constant(0.04)  # relative
MAX_PROBE_COUNT = wp.constant(5)
MAX_OUTLIER_FRACTION = wp.constant(0.2)  # of the samples, beyond a gap in depth
MIN_RAMP_SLOPE = wp.constant(3.0)  # depth per lateral distance
MIN_RAMP_DESCENT = wp.constant(0.12)  # height per depth


@wp.func
def find_depth_range(samples: Samples, count: int, max_gap: float) -> wp.vec2:
    """Excludes a few samples beyond a gap of `max_gap` metres, such as the rim of a neighbour."""
    low, high = compute_bounds(samples.points, count)
    limits, bin_width = wp.vec2(-LARGE, LARGE), (high[2] - low[2]) / float(BIN_COUNT)
    if high[2] - low[2] < max_gap:
        return limits
    fill_histogram(samples, count, 2, low[2], high[2])
    for end in range(2):
        start = int(find_quantile(samples.histogram, MAX_OUTLIER_FRACTION * float(count), end == 1) * float(BIN_COUNT))
        gap = float(0.0)
        for offset in range(start, -1, -1):
            index = wp.clamp(wp.where(end == 0, offset, BIN_COUNT - 1 - offset), 0, BIN_COUNT - 1)
            gap = wp.where(samples.histogram[index] > 0, 0.0, gap + bin_width)
            if gap > max_gap:
                limits[end] = low[2] + (float(index) + 0.5) * bin_width
                break
    return limits


@wp.func
def is_on_ramp(grid: Grid, label: wp.uint8, plane: wp.vec4, cell: wp.vec2i, z: float, noise: float) -> bool:
    """Stereo matching smears an object's top edge into a ramp along the rays, which descends to the plane."""
    up = wp.where(
        wp.abs(plane[1]) > wp.abs(plane[0]), wp.vec2i(0, int(wp.sign(plane[1]))), wp.vec2i(int(wp.sign(plane[0])), 0)
    )
    lower = cell - up * NEIGHBOUR_OFFSET
    reading = get_reading(grid, label, lower[0], lower[1])
    min_step = MIN_RAMP_SLOPE * float(NEIGHBOUR_OFFSET) * grid.cell_angle[wp.abs(up[1])] * z
    if reading == 0.0 or z - reading < wp.max(min_step, noise):
        return False
    step = get_point(grid, cell[0], cell[1], z) - get_point(grid, lower[0], lower[1], reading)
    return wp.dot(wp.vec3(plane[0], plane[1], plane[2]), step) < -MIN_RAMP_DESCENT * step[2]


@wp.func
def is_occluded(grid: Grid, label: wp.uint8, plane: wp.vec4, cell: wp.vec2i, direction: wp.vec2i, z: float) -> bool:
    """Whether the object may continue in `direction`. Later probes pass a gap in the mask, or a stereo shadow."""
    is_level = bool(False)
    for probe in range(MAX_PROBE_COUNT):
        x, y = cell[0] + direction[0] * (3 + 5 * probe), cell[1] + direction[1] * (3 + 5 * probe)
        if not is_in_grid(x, y):
            return not is_level
        reading = get_row(grid.depth, y)[x]
        if reading > 0.0:
            if get_row(grid.labels, y)[x] == label or reading > z * (1.0 + MIN_OCCLUDER_STEP):
                return False
            if reading < z * (1.0 - MIN_OCCLUDER_STEP):
                return get_height(plane, get_point(grid, x, y, reading)) > 2.0 * get_noise(reading)
            if probe > 0:
                return False
            is_level = True
    return False


@wp.func
def compute_tangent(grid: Grid, label: wp.uint8, cell: wp.vec2i, offset: wp.vec2i, z: float) -> wp.vec3:
    """A central difference, or a one-sided one at the object's rim."""
    first, last = cell - offset, cell + offset
    before, after = get_reading(grid, label, first[0], first[1]), get_reading(grid, label, last[0], last[1])
    max_step = 0.5 * MAX_DEPTH_STEP * z * float(offset[0] + offset[1])
    if before == 0.0 or wp.abs(before - z) > max_step:
        first, before = cell, z
    if after == 0.0 or wp.abs(after - z) > max_step:
        last, after = cell, z
    return get_point(grid, last[0], last[1], after) - get_point(grid, first[0], first[1], before)


@wp.func
def filter_samples(
    grid: Grid, label: wp.uint8, plane: wp.vec4, samples: Samples, count: int, reading_count: int, depth: float
) -> Counts:
    """Removes flying pixels and the support plane from `points`, smooths the others, and computes normals."""
    noise, side_cells, height_sum = get_noise(depth), wp.sqrt(float(reading_count)), float(0.0)
    below_count = int(0)
    limits = find_depth_range(samples, count, wp.max(3.0 * noise, side_cells * get_cell_side(grid, depth)))
    for index in range(count):
        height = get_height(plane, samples.points[index])
        height_sum += wp.abs(height)
        below_count += wp.where(height < -noise, 1, 0)
    min_height = wp.min(noise, 0.4 * height_sum / float(count))  # lower for a flat object
    # A few readings below the plane are reflections. With more, the object is beside the table.
    max_below = wp.where(float(below_count) < MAX_OUTLIER_FRACTION * float(count), -LARGE, -min_height)
    radius = wp.max(2, int(0.09 * side_cells + 0.5))
    counts, normal_phase = Counts(), int(0)
    for index in range(count):
        cell = samples.cells[index]
        z = get_row(grid.depth, cell[1])[cell[0]]
        raw, is_cut = samples.points[index], bool(False)
        height = get_height(plane, raw)
        is_valid = (height >= min_height or height < max_below) and raw[2] > limits[0] and raw[2] < limits[1]
        if is_valid:
            is_valid = not is_on_ramp(grid, label, plane, cell, z, noise)
        total, weight = float(z), float(1.0)
        for axis in range(2):
            direction = wp.vec2i(1 - axis, axis)
            first, last = cell - direction * NEIGHBOUR_OFFSET, cell + direction * NEIGHBOUR_OFFSET
            before, after = get_reading(grid, label, first[0], first[1]), get_reading(grid, label, last[0], last[1])
            if wp.abs(before + after - 2.0 * z) < 4.0 * noise and wp.abs(before - z) < MAX_DEPTH_STEP * z:
                total += before + after
                weight += 2.0
            elif is_valid:
                step = wp.min(wp.abs(before - z), wp.abs(after - z))
                is_valid = before + after == 0.0 or step < MAX_DEPTH_STEP * z
                if before == 0.0 and not is_cut:
                    is_cut = is_occluded(grid, label, plane, cell, -direction, z)
                if after == 0.0 and not is_cut:
                    is_cut = is_occluded(grid, label, plane, cell, direction, z)
        if is_valid:
            point = get_point(grid, cell[0], cell[1], total / weight)
            samples.points[counts.points] = point
            samples.is_cut[counts.points] = wp.where(is_cut, 1, 0)
            counts.points += 1
            counts.cut_points += wp.where(is_cut, 1, 0)
            normal_phase += TARGET_NORMAL_COUNT
            if normal_phase >= count and weight > 1.0:
                normal_phase = normal_phase % count
                down = compute_tangent(grid, label, cell, wp.vec2i(0, radius), z)
                normal = wp.cross(down, compute_tangent(grid, label, cell, wp.vec2i(radius, 0), z))
                if wp.length_sq(normal) > 0.0:
                    samples.surface_points[counts.normals] = point
                    samples.normals[counts.normals] = wp.normalize(normal)
                    counts.normals += 1
    if counts.points == 0:  # `points` is then unchanged
        counts.points = count
        for index in range(count):
            samples.is_cut[index] = 0
    return counts
