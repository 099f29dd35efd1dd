"""Spheres and cylinders, whose fits show where the hidden side of a round object is."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false
# pyright: reportReturnType=false

import warp as wp

from .samples import Counts, Samples
from .sides import UNOBSERVED, Sides, compute_face_distance, get_outward_sign, get_size

NO_AXIS = wp.constant(-1)
ALL_AXES = wp.constant(3)  # a sphere. 0 to 2 are cylinders along that axis
MIN_POINT_COUNT = wp.constant(12)
MAX_AXIAL_COSINE = wp.constant(0.55)  # of a normal on a cylinder's wall
MAX_RESIDUAL = wp.constant(2.0)  # times the noise; a point beyond it is an outlier
MAX_ERROR_RATIO = wp.constant(0.9)  # to the error of a box
MAX_MEAN_ERROR = wp.constant(0.9)  # times the noise
EXACT_MEAN_ERROR = wp.constant(0.6)  # times the noise
EXACT_ERROR_RATIO = wp.constant(0.65)  # to the error of a box
MAX_CONCAVE_FRACTION = wp.constant(0.12)  # of a convex shape's normals, that point towards its centre
MAX_RADIUS_RATIO = wp.constant(0.6)  # to the visible size. A slightly curved face is not part of a large body
MIN_OBLIQUE_FRACTION = wp.constant(0.11)  # of the normals; with fewer, the object is a box
MIN_PROTRUSION_FRACTION = wp.constant(0.015)  # of the points


@wp.struct
class RoundShape:
    axis: int
    centre: wp.vec3
    radius: float
    error: float
    is_concave: int
    is_ball: int


@wp.func
def get_radial_mask(axis: int) -> wp.vec3:
    return wp.vec3(wp.where(axis == 0, 0.0, 1.0), wp.where(axis == 1, 0.0, 1.0), wp.where(axis == 2, 0.0, 1.0))


@wp.func
def fit_radius(samples: Samples, count: int, start: RoundShape, max_residual: float) -> RoundShape:
    """One Gauss-Newton step with Cauchy weights, or the algebraic fit around `start.centre` if it has no radius."""
    mask, shape = get_radial_mask(start.axis), start
    axial = wp.vec3(1.0) - mask
    moments, products, inlier_count = wp.diag(wp.vec4(axial[0], axial[1], axial[2], 0.0)), wp.vec4(), int(0)
    for index in range(count):
        if wp.abs(wp.dot(samples.normals[index], axial)) < MAX_AXIAL_COSINE:
            offset = wp.cw_mul(samples.surface_points[index] - start.centre, mask)
            target, weight = wp.length_sq(offset), float(1.0)
            if start.radius > 0.0:
                distance = wp.sqrt(target) + 1.0e-9
                offset, target = offset * (1.0 / distance), distance - start.radius
                weight = max_residual * max_residual / (max_residual * max_residual + 9.0 * target * target)
            row = wp.vec4(offset[0], offset[1], offset[2], 1.0)
            moments += wp.outer(row * weight, row)
            products += row * (weight * target)
            inlier_count += 1
    solution = wp.inverse(moments) * products
    shift = wp.vec3(solution[0], solution[1], solution[2])
    if start.radius > 0.0:
        shape.centre = start.centre + shift
        shape.radius = start.radius + solution[3]
    else:
        shape.centre = start.centre + 0.5 * shift
        shape.radius = wp.sqrt(wp.max(solution[3] + 0.25 * wp.length_sq(shift), 0.0))
    if inlier_count < MIN_POINT_COUNT:
        shape.radius = 0.0
    return shape


@wp.func
def compute_error(samples: Samples, count: int, shape: RoundShape, sides: Sides, max_residual: float) -> float:
    """The sum of the points' clipped distances to `shape`, which is the box itself with NO_AXIS."""
    mask, total = get_radial_mask(shape.axis), float(0.0)
    for index in range(count):
        point, distance = samples.surface_points[index], float(max_residual)
        if shape.axis == NO_AXIS:
            for axis in range(3):
                distance = wp.min(distance, compute_face_distance(sides, point, axis))
        else:
            distance = wp.min(distance, wp.abs(wp.length(wp.cw_mul(point - shape.centre, mask)) - shape.radius))
            if shape.axis != ALL_AXES:
                distance = wp.min(distance, compute_face_distance(sides, point, shape.axis))
        total += distance
    return total


@wp.func
def is_irregular(samples: Samples, count: int, sides: Sides, noise: float) -> bool:
    """Whether the points are far from the faces of the box."""
    box = RoundShape()
    box.axis = NO_AXIS
    return compute_error(samples, count, box, sides, MAX_RESIDUAL * noise) > MAX_MEAN_ERROR * noise * float(count)


@wp.func
def is_concave(samples: Samples, count: int, shape: RoundShape) -> bool:
    inward_count = int(0)
    for index in range(count):
        radial = wp.cw_mul(samples.surface_points[index] - shape.centre, get_radial_mask(shape.axis))
        inward_count += wp.where(wp.dot(radial, samples.normals[index]) < -0.5 * shape.radius, 1, 0)
    return float(inward_count) > MAX_CONCAVE_FRACTION * float(count)


@wp.func
def select_round_shape(
    samples: Samples, counts: Counts, sides: Sides, noise: float, is_occluded: bool, plane_z: float
) -> RoundShape:
    """The sphere or cylinder that fits best, or one with NO_AXIS if a box fits as well."""
    best, count, oblique_count = RoundShape(), counts.normals, int(0)
    best.axis = NO_AXIS
    for index in range(count):
        oblique_count += wp.where(wp.max(wp.abs(samples.normals[index])) < 0.92, 1, 0)
    if float(oblique_count) <= MIN_OBLIQUE_FRACTION * float(count):
        return best
    max_residual = MAX_RESIDUAL * noise
    box_error = compute_error(samples, count, best, sides, max_residual)
    best.error = wp.min(MAX_ERROR_RATIO * box_error, MAX_MEAN_ERROR * noise * float(count))
    for axis in range(ALL_AXES, -1, -1):
        shape = RoundShape()
        shape.axis = axis
        shape.centre = 0.5 * (sides.positions[0] + sides.positions[1])
        max_radius = MAX_RADIUS_RATIO * wp.max(wp.cw_mul(get_size(sides), get_radial_mask(axis)))
        for iteration in range(4):
            shape = fit_radius(samples, count, shape, max_residual)
            if not (shape.radius > 0.0 and shape.radius < 2.0 * max_radius):
                break
            if iteration % 2 == 1:
                shape.error = compute_error(samples, count, shape, sides, max_residual)
                if shape.error > 1.3 * best.error:
                    break
            if iteration == 3 and shape.error < best.error:
                is_exact = shape.error < wp.min(EXACT_MEAN_ERROR * noise * float(count), EXACT_ERROR_RATIO * box_error)
                if is_exact:
                    max_radius *= wp.where(is_occluded, 2.0, wp.where(axis == ALL_AXES, 1.35, 1.0))
                is_sunken = axis != 2 and shape.centre[2] < plane_z - 0.3 * shape.radius
                if shape.radius < max_radius and not is_sunken:
                    shape.is_concave = wp.where(is_concave(samples, count, shape), 1, 0)
                    shape.is_ball = wp.where(is_exact and axis == ALL_AXES, 1 - shape.is_concave, 0)
                    best = shape
                    best.error *= MAX_ERROR_RATIO
        if best.axis != NO_AXIS and best.error < 0.4 * noise * float(count):
            break
    return best


@wp.func
def find_protrusion(samples: Samples, count: int, shape: RoundShape, noise: float) -> wp.vec2:
    """The horizontal direction of a handle or a spout from a vertical axis, or zero."""
    total, outside_count, min_distance = wp.vec2(), int(0), 1.15 * shape.radius + noise
    for index in range(count):
        point = samples.points[index] - shape.centre
        offset = wp.vec2(point[0], point[1])
        if wp.length_sq(offset) > min_distance * min_distance:
            total += wp.normalize(offset)
            outside_count += 1
    is_coherent = wp.length(total) > wp.max(0.8 * float(outside_count), MIN_PROTRUSION_FRACTION * float(count))
    return wp.where(is_coherent, total, wp.vec2())


@wp.func
def complete_sides(observed: Sides, shape: RoundShape, noise: float, is_occluded: bool) -> Sides:
    """Moves each side to `shape` if it is hidden or agrees with it. A bowl thus keeps its rim, and a mug its handle."""
    sides, view, tolerance = observed, wp.normalize(shape.centre), noise + 0.15 * shape.radius
    for axis in range(3):
        for end in range(2):
            sign = get_outward_sign(end)
            position = shape.centre[axis] + sign * shape.radius
            extension, away = (position - observed.positions[end, axis]) * sign, view[axis] * sign
            is_hidden = away > 0.2 or observed.sigmas[end, axis] == UNOBSERVED
            is_hidden = is_hidden or (is_occluded and shape.is_concave == 0)
            is_consistent = extension > -0.5 * noise and (is_hidden or extension < tolerance)
            if shape.is_ball == 1:
                is_consistent = extension > -tolerance
            elif shape.axis == ALL_AXES and shape.is_concave == 1:
                is_consistent = is_consistent and extension < 0.4 * shape.radius
            if axis != shape.axis and is_consistent:
                sides.positions[end, axis] = position
                sides.sigmas[end, axis] = noise * (0.35 + 0.2 * away) * wp.where(is_occluded, 1.5 + away, 1.0)
                sides.is_cut[end, axis] = 0.0
    return sides
