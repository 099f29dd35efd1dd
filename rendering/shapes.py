"""Primitives of any shape. Those without an analytic intersection are ray-marched, or are cut-outs of images."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false
# pyright: reportReturnType=false

import warp as wp

from .description import BOWL, BOX, CUP, CUTOUT, CYLINDER, ELLIPSOID, MASK_PLANE, MISS, TORUS, Images, Primitive
from .materials import locate_texel, read_plane
from .rays import compute_analytic_normal, intersect_analytic, intersect_box

MARCH_STEPS = 40


@wp.func
def compute_distance(primitive: Primitive, point: wp.vec3) -> float:
    """The signed distance to the surface from `point`, which is in the primitive's frame."""
    size, rounding = primitive.half_size, primitive.rounding
    radial = wp.length(wp.vec2(point[0], point[1]))
    if primitive.shape == BOX:
        excess = wp.abs(point) - size + wp.vec3(rounding)
        return wp.length(wp.max(excess, wp.vec3(0.0))) + wp.min(wp.max(excess), 0.0) - rounding
    if primitive.shape == CYLINDER:
        outside = wp.vec2(radial - size[0] + rounding, wp.abs(point[2]) - size[2] + rounding)
        return wp.length(wp.max(outside, wp.vec2(0.0))) + wp.min(wp.max(outside), 0.0) - rounding
    if primitive.shape == CUP:
        taper = 0.1 * point[2] / size[2]
        outer = wp.max(radial - size[0] * (0.9 + taper), wp.abs(point[2]) - size[2])
        return wp.max(outer, -wp.max(radial - size[0] * (0.8 + taper), -0.8 * size[2] - point[2]))
    if primitive.shape == TORUS:
        return wp.length(wp.vec2(radial - size[0] + size[2], point[2])) - size[2]
    scaled = wp.cw_div(point, size)
    norm = wp.length(scaled)
    ellipsoid = norm * (norm - 1.0) / (wp.length(wp.cw_div(scaled, size)) + 1.0e-6)
    if primitive.shape == ELLIPSOID:
        return ellipsoid
    return wp.max(wp.abs(ellipsoid) - rounding, point[2])


@wp.func
def is_analytic(primitive: Primitive) -> bool:
    return primitive.shape == ELLIPSOID or (primitive.shape == BOX and primitive.rounding == 0.0)


@wp.func
def compute_normal(primitive: Primitive, point: wp.vec3) -> wp.vec3:
    if is_analytic(primitive):
        return compute_analytic_normal(primitive, point)
    gradient = wp.vec3()
    for axis in range(3):
        moved = wp.vec3(point[0], point[1], point[2])
        moved[axis] += 2.0e-4
        gradient[axis] = compute_distance(primitive, moved)
    return wp.normalize(gradient - wp.vec3(compute_distance(primitive, point)))


@wp.func
def locate_on_cutout(primitive: Primitive, point: wp.vec3) -> wp.vec2:
    return wp.vec2(point[0] / primitive.half_size[0], -point[1] / primitive.half_size[1])


@wp.func
def intersect_shape(images: Images, primitive: Primitive, start: wp.vec3, step: wp.vec3) -> float:
    """The distance along a ray that is in the primitive's frame, or MISS."""
    if is_analytic(primitive):
        return intersect_analytic(images, primitive, start, step)
    if primitive.shape == CUTOUT:
        hit = -start[2] / step[2]
        position = locate_on_cutout(primitive, start + step * hit)
        if hit <= 0.01 or wp.max(wp.abs(position)) >= 1.0:
            return MISS
        texture = primitive.material.texture
        coverage = read_plane(images, texture.image, MASK_PLANE, locate_texel(images, texture, position))
        return wp.where(coverage > 0.75, hit, MISS)
    margin = wp.where(primitive.shape == BOWL, primitive.rounding, 0.0)
    distance, end = intersect_box(primitive.half_size + wp.vec3(margin), start, step)
    step_count = int(0)
    while step_count < MARCH_STEPS and distance < end:
        clearance = compute_distance(primitive, start + step * distance)
        if clearance < 0.0003:
            return distance
        distance += clearance
        step_count += 1
    return MISS
