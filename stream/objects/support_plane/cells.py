"""The classification of 2x2 cells of the depth grid by their height above the table and their position on it."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

import warp as wp

from ....calibration.depth import NO_READING
from ....support.warp_launch import get_column_range, get_row
from ...steps.array_types import FloatImage, RgbImage, Vec4Image
from ...steps.working_range import IGNORED
from .candidates import (
    SAMPLES,
    TILES,
    PlaneSettings,
    RayImage,
    compute_tolerance,
    evaluate_plane,
    read_inverse_depth,
    scale_index,
)
from .components import Cell, IndexImage
from .outline import compute_plane_axes, measure_overhang
from .refinement import PlaneFit
from .surface import COLOUR_BINS, Surface, get_colour_bin

wp.set_module_options({"enable_backward": False})

# A reading is raised if it exceeds both margins.
MARGIN_SIGMAS = wp.constant(3.0)
MIN_MARGIN = wp.constant(0.004)  # m
CONTACT_HEIGHT = wp.constant(0.03)  # m above the margin
EDGE_WIDTH = wp.constant(0.06)  # m: the table's outline is underestimated by up to this
MAX_OVERHANG = wp.constant(0.3)  # m
MAX_OVERHANG_HEIGHT = wp.constant(0.45)  # m
MAX_HOVER_HEIGHT = wp.constant(0.25)  # m
CERTAIN_SALIENCY = wp.constant(0.95)
RARE_COLOUR_FRACTION = wp.constant(0.002)  # of the table's samples
MIN_GLARE_LEVEL = wp.constant(5)  # of 8, in every channel
WALL_LEAN = wp.constant(0.03)  # radians by which a wall may appear to lean over the table

# The kinds of cell. The first three are raised.
INSIDE = wp.constant(1)  # over the table
OUTSIDE = wp.constant(2)
SALIENT_OUTSIDE = wp.constant(3)
UNRESOLVED = wp.constant(4)  # salient, and either a hole or level with the table
COLOURED_HOLE = wp.constant(5)  # a hole over the table, in a colour that the table does not have

# The bits of a cell's flags, which are also the columns in which they are counted for each component.
PRESENT = wp.constant(0)
SALIENT = wp.constant(1)
DISTINCT = wp.constant(2)  # well above the noise; for UNRESOLVED, any evidence besides moderate saliency
CONTACT = wp.constant(3)  # touches the table
LOW = wp.constant(4)  # below MAX_HOVER_HEIGHT; for UNRESOLVED, level with the table
HOVERING = wp.constant(5)  # the space under it is seen to be empty
DESCENDING = wp.constant(6)  # passes through the plane beside the table
DISTANT = wp.constant(7)  # too far from the table to be part of an item on it
AT_BORDER = wp.constant(8)  # of the image
CUT = wp.constant(9)  # continues across the table's outline; for a hole, has a neighbour of another kind
FLAG_COUNT = wp.constant(10)


@wp.struct
class Grid:
    """A frame's inputs."""

    depth: FloatImage
    rays: RayImage
    saliency: FloatImage
    rgb: RgbImage
    samples: Vec4Image
    fits: wp.array[PlaneFit]
    settings: wp.array[PlaneSettings]


@wp.func
def set_flag(bit: int, condition: bool) -> int:
    return wp.where(condition, 1 << bit, 0)


@wp.func
def compute_margin(noise: float, inverse_depth: float, inverse_distance: float) -> float:
    """In 1/m."""
    return wp.max(MARGIN_SIGMAS * noise, MIN_MARGIN * inverse_depth * inverse_distance)


@wp.func
def is_foot_visible(grid: Grid, plane: wp.vec3, foot: wp.vec3, ray: wp.vec2, y: int, x: int) -> bool:
    """Whether the camera sees as far as `foot`, the point of the plane under the grid's pixel (y, x)."""
    middle = SAMPLES // 2
    step = (grid.samples[middle + 4, middle + 4] - grid.samples[middle - 4, middle - 4]) / 8.0
    z = wp.max(foot[2], 0.01)
    shift = wp.vec2((foot[0] / z - ray[0]) / step[0], (foot[1] / z - ray[1]) / step[1])
    shift -= wp.normalize(shift) * wp.min(wp.length(shift), 1.5)  # or a vertical face would see its own base
    u = (float(x) + 0.5) * float(SAMPLES) / float(grid.depth.shape[1]) + shift[0]
    v = (float(y) + 0.5) * float(SAMPLES) / float(grid.depth.shape[0]) + shift[1]
    if not (u >= 0.0 and v >= 0.0 and u < float(SAMPLES) and v < float(SAMPLES)):
        return False
    sample = grid.samples[int(v), int(u)]
    residual = sample[2] - evaluate_plane(plane, sample[0], sample[1])
    return sample[2] > 0.0 and residual < compute_tolerance(sample[2], wp.length(plane))


@wp.kernel
def reduce_readings(span: int, readings: FloatImage, depth: FloatImage) -> None:
    """A cell has the mean of its four readings if they are of one surface, or else the nearest."""
    y, lane = wp.tid()
    upper, lower, targets = get_row(depth, 2 * y), get_row(depth, 2 * y + 1), get_row(readings, y)
    x, end = get_column_range(lane, span)
    while x < end:
        left = wp.max(2 * x, 0)
        values = wp.vec4(upper[left], upper[left + 1], lower[left], lower[left + 1])
        nearest = float(IGNORED)
        for corner in range(4):
            value = wp.where(values[corner] > 0.0, values[corner], NO_READING)
            nearest = wp.where(value < nearest, value, nearest)
        mean = 0.25 * (values[0] + values[1] + values[2] + values[3])
        targets[x] = wp.where(mean >= nearest and mean < 1.01 * nearest, mean, nearest)
        x += 1


@wp.func
def classify_reading(
    grid: Grid,
    plane: wp.vec3,
    point: wp.vec3,
    height: float,
    margin: float,
    overhang: float,
    is_salient: bool,
    y: int,
    x: int,
) -> tuple[int, int]:
    """The kind and flags of cell (y, x), which is raised or salient. `height` and `margin` are in metres."""
    is_low = height < CONTACT_HEIGHT + margin
    # A wall at the outline must stay outside, despite the error of its distance and of the plane's tilt.
    inset = wp.where(is_salient, 0.0, WALL_LEAN * height + margin * point[2] * wp.length(plane))
    kind = wp.where(overhang < -inset, INSIDE, wp.where(is_salient, SALIENT_OUTSIDE, OUTSIDE))
    bits = set_flag(DISTINCT, height > 2.0 * margin) | set_flag(LOW, height < MAX_HOVER_HEIGHT)
    bits |= set_flag(CONTACT, is_low and overhang < EDGE_WIDTH)
    if kind != INSIDE:
        bits |= set_flag(DISTANT, overhang > MAX_OVERHANG or height > MAX_OVERHANG_HEIGHT)
        bits |= set_flag(DESCENDING, wp.where(is_salient, height < -2.0 * margin, is_low and overhang >= EDGE_WIDTH))
    elif not is_low:
        ray = wp.vec2(point[0], point[1]) / point[2]
        foot = point + wp.normalize(plane) * height
        bits |= set_flag(HOVERING, is_foot_visible(grid, plane, foot, ray, 2 * y, 2 * x))
    return kind, bits


@wp.func
def is_colour_rare(colour: int, histogram: wp.array[int]) -> bool:
    return float(histogram[colour]) < RARE_COLOUR_FRACTION * float(histogram[COLOUR_BINS])


@wp.func
def is_glare(colour: int) -> bool:
    return wp.min(wp.vec3i(colour // 64, colour // 8 % 8, colour % 8)) >= MIN_GLARE_LEVEL


@wp.kernel
def classify_cells(
    span: int,
    cells: wp.array2d[Cell],
    flags: IndexImage,
    parents: IndexImage,
    readings: FloatImage,
    grid: Grid,
    surface: Surface,
) -> None:
    y, lane = wp.tid()
    fit = grid.fits[0]
    frame = grid.settings[0]
    centre = surface.centre[0]
    inverse_distance = wp.length(fit.plane)
    first_axis, second_axis = compute_plane_axes(fit.plane)
    shape = wp.vec2i(cells.shape[0], cells.shape[1])
    upper_rays, lower_rays = get_row(grid.rays, 2 * y), get_row(grid.rays, 2 * y + 1)
    levels = get_row(grid.saliency, scale_index(y, shape[0], grid.saliency.shape[0]))
    biases, row_readings = get_row(surface.bias, scale_index(y, shape[0], TILES)), get_row(readings, y)
    row_cells, row_flags, row_parents = get_row(cells, y), get_row(flags, y), get_row(parents, y)
    x, end = get_column_range(lane, span)
    while x < end:
        ray = 0.5 * (upper_rays[2 * x] + lower_rays[2 * x + 1])
        inverse_depth = read_inverse_depth(row_readings[x], ray, frame.depth_axis, frame.depth_offset)
        expected = evaluate_plane(fit.plane, ray[0], ray[1]) + biases[scale_index(x, shape[1], TILES)]
        residual = inverse_depth - expected
        margin = compute_margin(fit.noise, inverse_depth, inverse_distance)
        level = levels[scale_index(x, shape[1], grid.saliency.shape[1])]
        is_salient, is_hole = level > frame.threshold, inverse_depth == 0.0
        is_raised = residual > margin and not is_hole
        cell = Cell()
        bits = int(0)
        if (is_raised or is_salient or is_hole) and row_readings[x] < IGNORED:
            direction = wp.vec3(ray[0], ray[1], 1.0)
            position = wp.vec2(wp.dot(direction, first_axis), wp.dot(direction, second_axis))
            z = 1.0 / wp.where(is_raised, inverse_depth, wp.max(expected, 0.01))
            overhang = measure_overhang(surface.edges, centre, position * z)
            is_level = not is_hole and residual > -margin
            if is_raised or (is_salient and not is_hole and overhang > wp.where(is_level, EDGE_WIDTH, 0.0)):
                if is_salient or overhang < MAX_OVERHANG + EDGE_WIDTH:
                    point, metres = direction / inverse_depth, 1.0 / (inverse_depth * inverse_distance)
                    kind, found = classify_reading(
                        grid, fit.plane, point, residual * metres, margin * metres, overhang, is_salient, y, x
                    )
                    cell.kind = kind
                    cell.inverse_depth = inverse_depth
                    bits = found
            elif is_salient:  # a reading beyond the table is a false match, as on glass
                cell.kind = UNRESOLVED
                cell.inverse_depth = wp.where(is_level, inverse_depth, 0.0)
                is_rare = is_colour_rare(get_colour_bin(grid.rgb, y, x, shape), surface.colours)
                bits = set_flag(CONTACT, overhang < EDGE_WIDTH) | set_flag(LOW, is_level)
                bits |= set_flag(DISTINCT, is_rare or level > CERTAIN_SALIENCY or residual > 0.5 * margin)
            elif overhang < 0.0:
                colour = get_colour_bin(grid.rgb, y, x, shape)
                cell.kind = wp.where(is_colour_rare(colour, surface.colours) and not is_glare(colour), COLOURED_HOLE, 0)
            is_at_border = x < 2 or y < 2 or x >= shape[1] - 2 or y >= shape[0] - 2
            bits |= set_flag(PRESENT, True) | set_flag(SALIENT, is_salient) | set_flag(AT_BORDER, is_at_border)
        row_cells[x] = cell
        row_flags[x] = bits
        row_parents[x] = y * shape[1] + x
        x += 1
