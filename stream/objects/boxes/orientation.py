"""The axes of a box. A basis has its axes as rows, so it transforms points to the box's frame."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false
# pyright: reportReturnType=false

import math

import warp as wp

from .samples import LARGE, Counts, Samples

MIN_FACE_COSINE = wp.constant(0.85)  # between a face's normal and that of its points
MIN_WALL_WEIGHT = wp.constant(0.12)  # of the normals, for their yaw to be used
MIN_COHERENCE = wp.constant(0.45)
PLANE_ITERATIONS = wp.constant(3)
ANGLE_COUNT = wp.constant(8)
ANGLE_STEP = wp.constant(math.pi / 2 / ANGLE_COUNT)


@wp.func
def create_basis(up: wp.vec3, reference: wp.mat33) -> wp.mat33:
    """With `up` as z, and x as near as possible to that of the basis `reference`."""
    x = wp.where(wp.abs(wp.dot(reference[0], up)) < 0.9, reference[0], reference[1])
    y = wp.normalize(wp.cross(up, x))
    return wp.matrix_from_rows(wp.cross(y, up), y, up)


@wp.func
def create_yaw_basis(yaw: float) -> wp.mat33:
    cos, sin = wp.cos(yaw), wp.sin(yaw)
    return wp.mat33(cos, sin, 0.0, -sin, cos, 0.0, 0.0, 0.0, 1.0)


@wp.func
def find_dominant_normal(samples: Samples, count: int, noise: float) -> wp.vec3:
    """The mode of the normals, which is that of a box's largest visible face."""
    best, best_count = wp.vec3(0.0, 0.0, -1.0), int(0)
    for candidate in range(count // 24, count, count // 12 + 1):
        total, inlier_count = wp.vec3(), int(0)
        for index in range(count):
            if wp.dot(samples.normals[index], samples.normals[candidate]) > MIN_FACE_COSINE:
                total += samples.normals[index]
                inlier_count += 1
        if inlier_count > best_count:
            best, best_count = wp.normalize(total), inlier_count
    # Positions are less noisy than normals, so a least-squares plane refines the mode.
    basis, slope, tolerance = create_basis(best, wp.identity(3, float)), wp.vec3(), float(LARGE)
    for iteration in range(PLANE_ITERATIONS):
        moments, products = wp.mat33(), wp.vec3()
        for index in range(count):
            point = basis * (samples.surface_points[index] - samples.surface_points[0])
            row = wp.vec3(point[0], point[1], 1.0)
            is_inlier = wp.abs(point[2] - wp.dot(slope, row)) < tolerance
            if is_inlier and wp.dot(samples.normals[index], best) > MIN_FACE_COSINE:
                moments += wp.outer(row, row)
                products += row * point[2]
        # A point of an adjacent face can have a similar normal, and would tilt the plane.
        slope, tolerance = wp.inverse(moments) * products, noise * float(PLANE_ITERATIONS - iteration)
    if best_count < 8 or not wp.abs(slope[0]) + wp.abs(slope[1]) < 0.4:
        return best
    return wp.normalize(best - basis[0] * slope[0] - basis[1] * slope[1])


@wp.func
def refine_yaw(samples: Samples, count: int, yaw: float, noise: float) -> float:
    """Fits perpendicular lines to the vertical faces, seen from above."""
    basis, covariance, variance = create_yaw_basis(yaw), float(0.0), float(1.0e-9)
    for axis in range(2):
        across, along = basis[axis], wp.cross(basis[2], basis[axis])
        centre, slope, tolerance = wp.vec2(), float(0.0), float(LARGE)
        for iteration in range(2):
            total, moments, weight = wp.vec2(), wp.vec2(), float(1.0e-9)
            for index in range(count):
                if wp.abs(wp.dot(samples.normals[index], across)) > MIN_FACE_COSINE:
                    point = samples.surface_points[index] - samples.surface_points[0]
                    offset = wp.vec2(wp.dot(point, along), wp.dot(point, across)) - centre
                    if wp.abs(offset[1] - slope * offset[0]) < tolerance:
                        total += offset
                        moments += offset * offset[0]
                        weight += 1.0
            moments -= total * (total[0] / weight)
            centre += total / weight
            slope, tolerance = wp.clamp(moments[1] / (moments[0] + 1.0e-9), -0.2, 0.2), 1.5 * noise
            if iteration == 1:
                variance += moments[0]
                covariance += moments[1]
    return yaw - wp.clamp(covariance / variance, -0.25, 0.25)


@wp.func
def compute_footprint_area(samples: Samples, count: int, yaw: float) -> float:
    cos, sin, low, high = wp.cos(yaw), wp.sin(yaw), wp.vec2(LARGE), wp.vec2(-LARGE)
    for index in range(count):
        point = samples.points[index]
        rotated = wp.vec2(cos * point[0] + sin * point[1], cos * point[1] - sin * point[0])
        low = wp.min(low, rotated)
        high = wp.max(high, rotated)
    return (high[0] - low[0]) * (high[1] - low[1])


@wp.func
def minimise_footprint(samples: Samples, count: int) -> float:
    """The yaw of the minimum-area rectangle."""
    best, best_area, step = float(0.0), float(LARGE), float(ANGLE_STEP)
    for index in range(ANGLE_COUNT):
        area = compute_footprint_area(samples, count, float(index) * ANGLE_STEP)
        if area < best_area:
            best, best_area = float(index) * ANGLE_STEP, area
    for _ in range(3):
        step *= 0.5
        centre = float(best)
        for sign in range(-1, 2, 2):
            area = compute_footprint_area(samples, count, centre + float(sign) * step)
            if area < best_area:
                best, best_area = centre + float(sign) * step, area
    return best


@wp.func
def estimate_wall_yaw(samples: Samples, count: int) -> tuple[float, float, bool]:
    """The normals' mean yaw modulo 90 degrees, their coherence from 0 to 1, and whether enough are horizontal."""
    total, weight = wp.vec2(), float(1.0e-9)
    for index in range(count):
        normal = samples.normals[index]
        if wp.abs(normal[2]) < 0.6:
            cos, sin = normal[0] * normal[0] - normal[1] * normal[1], 2.0 * normal[0] * normal[1]
            total += wp.vec2(cos * cos - sin * sin, 2.0 * cos * sin)  # four times the angle
            weight += cos * cos + sin * sin
    has_walls = weight > wp.max(MIN_WALL_WEIGHT * float(count), 3.0)
    return 0.25 * wp.atan2(total[1], total[0]), wp.length(total) / weight, has_walls


@wp.func
def estimate_yaw(samples: Samples, counts: Counts, noise: float) -> float:
    """From the vertical faces if there are any, since the footprint of two faces alone is a triangle."""
    yaw, coherence, has_walls = estimate_wall_yaw(samples, counts.normals)
    if has_walls and coherence > MIN_COHERENCE:
        return refine_yaw(samples, counts.normals, yaw, noise)
    return minimise_footprint(samples, counts.points)


@wp.func
def order_axes(basis: wp.mat33, size: wp.vec3, reference: wp.mat33, is_upright: bool) -> wp.mat33:
    """The signed permutation that makes z point up, and x the longer other side, on the side of the reference's x."""
    identity, alignment = wp.identity(3, float), basis * reference[2]
    z = wp.where(is_upright, 2, int(wp.argmax(wp.abs(alignment))))
    x = wp.where(size[(z + 1) % 3] >= size[(z + 2) % 3], (z + 1) % 3, (z + 2) % 3)
    z_axis = identity[z] * wp.where(is_upright, 1.0, wp.sign(alignment[z]))
    x_axis = identity[x] * wp.sign(wp.dot(basis[x], reference[0]))
    return wp.matrix_from_rows(x_axis, wp.cross(z_axis, x_axis), z_axis)
