"""The six sides of a box, in its own axes with the camera at the origin, and how well each is observed."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false
# pyright: reportInvalidTypeForm=false, reportReturnType=false

import warp as wp

from .orientation import MIN_FACE_COSINE
from .samples import Counts, Samples, compute_bounds, fill_histogram, find_quantile

TAIL_FRACTION = wp.constant(0.02)
MIN_FACE_FRACTION = wp.constant(0.06)  # of the normals
MIN_CUT_FRACTION = wp.constant(0.2)  # of the points near a side, for it to be unobserved
MIN_GRAZING_SINE = wp.constant(0.05)  # of a face that shows where the box ends
UNOBSERVED = wp.constant(10.0)  # metres, as the standard deviation of a side that may lie further out

# Rows 0 and 1 are the low and high side of each axis.
SideValues = wp.types.matrix((2, 3), float)


@wp.struct
class Sides:
    positions: SideValues
    sigmas: SideValues  # standard deviations
    is_face: SideValues  # 1 if a flat face was fitted
    is_cut: SideValues  # 1 if it borders an occluder or the image's edge


@wp.func
def get_outward_sign(end: int) -> float:
    return float(2 * end - 1)


@wp.func
def get_size(sides: Sides) -> wp.vec3:
    return sides.positions[1] - sides.positions[0]


@wp.func
def compute_volume(sides: Sides) -> float:
    size = get_size(sides)
    return size[0] * size[1] * size[2]


@wp.func
def compute_view_sine(sides: Sides, axis: int) -> float:
    """The sine of the angle at which the camera sees a face across `axis`, or 0 if it sees neither."""
    distance = wp.length(sides.positions[0] + sides.positions[1]) * 0.5
    return wp.max(wp.max(sides.positions[0, axis], -sides.positions[1, axis]), 0.0) / distance


@wp.func
def fit_face(samples: Samples, count: int, axis: int, sign: float, edge: float, noise: float) -> tuple[float, bool]:
    """The mean position of the points that lie near `edge` and face outward, and whether they form a face."""
    total, inlier_count = float(0.0), float(0.0)
    for index in range(count):
        offset = samples.surface_points[index][axis] - edge
        if samples.normals[index][axis] * sign > MIN_FACE_COSINE and wp.abs(offset) < 2.5 * noise:
            total += offset
            inlier_count += 1.0
    inset = -sign * total / wp.max(inlier_count, 1.0)
    is_supported = inlier_count > wp.max(MIN_FACE_FRACTION * float(count), 3.0)
    return edge - sign * inset, is_supported and inset < 1.5 * noise


@wp.func
def is_side_cut(samples: Samples, counts: Counts, axis: int, edge: float, band: float) -> bool:
    if counts.cut_points == 0:
        return False
    near_count, cut_count = int(0), int(0)
    for index in range(counts.points):
        if wp.abs(samples.points[index][axis] - edge) < band:
            near_count += 1
            cut_count += samples.is_cut[index]
    return float(cut_count) > MIN_CUT_FRACTION * float(near_count)


@wp.func
def measure_sides(samples: Samples, counts: Counts, noise: float, cell_side: float) -> Sides:
    sides, rank = Sides(), TAIL_FRACTION * float(counts.points)
    low, high = compute_bounds(samples.points, counts.points)
    for axis in range(3):
        fill_histogram(samples, counts.points, axis, low[axis], high[axis])
        for end in range(2):
            # Extrapolating two quantiles ignores outliers, without shortening a uniformly sampled side.
            outer = find_quantile(samples.histogram, rank, end == 1)
            inset = wp.max(2.0 * outer - find_quantile(samples.histogram, 2.0 * rank, end == 1), 0.0)
            sign = get_outward_sign(end)
            edge = wp.where(end == 0, low[axis], high[axis]) - sign * inset * (high[axis] - low[axis])
            position, is_face = float(edge), bool(False)
            if edge * sign < 0.0:
                axial_noise = noise * wp.max(wp.abs(wp.normalize(low + high)[axis]), 0.4)  # noise lies along the rays
                position, is_face = fit_face(samples, counts.normals, axis, sign, edge, axial_noise)
            sides.positions[end, axis] = wp.where(is_face, position, edge + sign * 0.25 * cell_side)
            sides.is_face[end, axis] = wp.where(is_face, 1.0, 0.0)
            is_cut = not is_face and is_side_cut(samples, counts, axis, edge, 3.0 * cell_side)
            sides.is_cut[end, axis] = wp.where(is_cut, 1.0, 0.0)
    for axis in range(3):
        sine = wp.max(compute_view_sine(sides, (axis + 1) % 3), compute_view_sine(sides, (axis + 2) % 3))
        # Seen at a grazing angle, one cell spans a long part of a face, and a mask often lacks the last one.
        foreshortening = cell_side * (1.0 / wp.max(sine, MIN_GRAZING_SINE) - 1.0)
        is_flat = get_size(sides)[axis] < 2.0 * noise
        for end in range(2):
            sigma, sign = 0.5 * noise, get_outward_sign(end)
            is_behind = sides.positions[end, axis] * sign > 0.0
            if sides.is_face[end, axis] > 0.0:
                sigma = 0.15 * noise
            elif sides.is_cut[end, axis] > 0.0 or (is_behind and (is_flat or sine < MIN_GRAZING_SINE)):
                sigma = UNOBSERVED
            elif is_behind:
                sigma += 1.5 * foreshortening
                sides.positions[end, axis] += sign * wp.min(0.5 * foreshortening, 0.08 * get_size(sides)[axis])
            sides.sigmas[end, axis] = sigma
    return sides


@wp.func
def compute_face_distance(sides: Sides, point: wp.vec3, axis: int) -> float:
    """To the side of `axis` that is nearer to the camera."""
    low, high = sides.positions[0, axis], sides.positions[1, axis]
    return wp.where(low > 0.0, wp.abs(point[axis] - low), wp.where(high < 0.0, wp.abs(point[axis] - high), UNOBSERVED))
