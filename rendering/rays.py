"""Camera rays, their analytic intersections, and the search for the nearest primitive."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false
# pyright: reportReturnType=false

import warp as wp

from .description import ELLIPSOID, MISS, Camera, Images, Primitive

NO_PRIMITIVE = -1
BOUNDING_MARGIN = 1.05  # a bounding sphere's radius, relative to the length of `half_size`
MIN_DISTANCE = 0.002  # along a ray, so that it does not hit the surface on which it starts


@wp.func
def create_ray(camera: Camera, x: int, y: int, width: int, height: int) -> tuple[wp.vec2, wp.vec3, float]:
    """The pixel's position from -1 to 1, its unit direction, and the depth per metre along that direction."""
    view = wp.vec2(float(2 * x + 1) / float(width) - 1.0, float(2 * y + 1) / float(height) - 1.0)
    ray = camera.forward + camera.right * view[0] + camera.down * view[1]
    depth_per_distance = 1.0 / wp.length(ray)
    return view, ray * depth_per_distance, depth_per_distance


@wp.func
def intersect_plane(coordinate: float, start: float, step: float) -> float:
    distance = (coordinate - start) / step
    return wp.where(distance > 0.0 and distance < MISS, distance, MISS)


@wp.func
def intersect_walls(corner: wp.vec3, origin: wp.vec3, direction: wp.vec3) -> tuple[float, wp.vec3]:
    """The distance and normal of the nearest of the side wall, back wall and floor that meet at `corner`."""
    side = intersect_plane(corner[0], origin[0], direction[0])
    back = intersect_plane(corner[1], origin[1], direction[1])
    floor = intersect_plane(corner[2], origin[2], direction[2])
    if floor < wp.min(side, back):
        return floor, wp.vec3(0.0, 0.0, 1.0)
    if back < side:
        return back, wp.vec3(0.0, -1.0, 0.0)
    return side, wp.vec3(-wp.sign(direction[0]), 0.0, 0.0)


@wp.func
def intersect_box(half_size: wp.vec3, start: wp.vec3, step: wp.vec3) -> tuple[float, float]:
    """The distances at which a ray enters and leaves. If it misses, the first is not the smaller."""
    middle, rate = -wp.cw_mul(start, wp.sign(step)), wp.abs(step) + wp.vec3(1.0e-12)
    enter = wp.max(wp.cw_div(middle - half_size, rate))
    return wp.max(enter, MIN_DISTANCE), wp.min(wp.cw_div(middle + half_size, rate))


@wp.func
def intersect_analytic(_images: Images, primitive: Primitive, start: wp.vec3, step: wp.vec3) -> float:
    """The distance to an ellipsoid or a sharp box along a ray that is in its frame, or MISS."""
    if primitive.shape == ELLIPSOID:
        origin, ray = wp.cw_div(start, primitive.half_size), wp.cw_div(step, primitive.half_size)
        projection, scale = -wp.dot(origin, ray), 1.0 / wp.length_sq(ray)
        root = wp.sqrt(wp.max(wp.length_sq(ray) - wp.length_sq(wp.cross(origin, ray)), 0.0))
        enter, leave = wp.max((projection - root) * scale, MIN_DISTANCE), (projection + root) * scale
    else:
        enter, leave = intersect_box(primitive.half_size, start, step)
    return wp.where(enter < leave, enter, MISS)


@wp.func
def compute_analytic_normal(primitive: Primitive, point: wp.vec3) -> wp.vec3:
    """Of an ellipsoid or a sharp box, in its frame."""
    scaled = wp.cw_div(point, primitive.half_size)
    if primitive.shape == ELLIPSOID:
        return wp.normalize(wp.cw_div(scaled, primitive.half_size))
    x, y, z = wp.abs(scaled[0]), wp.abs(scaled[1]), wp.abs(scaled[2])  # wp.argmax would call isnan for each
    face = wp.where(z > wp.max(x, y), wp.vec3(0.0, 0.0, 1.0), wp.vec3(float(x > y), float(x <= y), 0.0))
    return wp.cw_mul(face, wp.sign(scaled))


@wp.func
def intersect_primitives(
    intersect: wp.Function,
    images: Images,
    primitives: wp.array[Primitive],
    excluded_index: int,
    origin: wp.vec3,
    direction: wp.vec3,
    limit: float,
) -> tuple[float, int]:
    """The distance and index of the nearest hit before `limit`, or `limit` and NO_PRIMITIVE.

    `intersect` is `intersect_analytic` or `shapes.intersect_shape`. A kernel compiles only the one that it passes.
    """
    nearest, hit_index = float(limit), int(NO_PRIMITIVE)
    for index in range(primitives.shape[0]):
        primitive = primitives[index]
        offset = origin - primitive.centre
        closest = wp.max(-wp.dot(offset, direction), 0.0)
        squared_radius = wp.length_sq(BOUNDING_MARGIN * primitive.half_size)
        if closest * closest > wp.length_sq(offset) - squared_radius and index != excluded_index:
            start = wp.quat_rotate_inv(primitive.rotation, offset)
            distance = intersect(images, primitive, start, wp.quat_rotate_inv(primitive.rotation, direction))
            if distance < nearest:
                nearest, hit_index = distance, index
    return nearest, hit_index
