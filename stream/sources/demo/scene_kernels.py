"""The built-in scene's materials and its two sensors. They trace only the pixels that `region` selects."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false
# pyright: reportReturnType=false

import warp as wp

from ....rendering.description import ELLIPSOID, Camera, Images, Lighting, Primitive
from ....rendering.lighting import apply_lighting
from ....rendering.rays import (
    NO_PRIMITIVE,
    compute_analytic_normal,
    create_ray,
    intersect_analytic,
    intersect_primitives,
    intersect_walls,
)
from ....support.warp_launch import get_row
from ...steps.array_types import ByteImage, FloatImage, RgbImage

wp.set_module_options({"enable_backward": False})

SIDE_WALL_X, BACK_WALL_Y = 2.0, 3.4  # metres, as are all lengths here
SHADOW_OFFSET, SHADOW_RADIUS = wp.vec3(0.05, 0.04, 0.0), 0.29  # of the soft shadow on the floor under each object
STEREO_BASELINE = 0.05
DEPTH_NOISE = 0.012  # peak to peak at 1 m; it grows with the square of the distance
HOLE_PROBABILITY = 0.002


@wp.func
def trace_ray(primitives: wp.array[Primitive], origin: wp.vec3, direction: wp.vec3) -> tuple[float, int, wp.vec3]:
    """The distance and index of the nearest hit, and the normal of the room behind it."""
    corner = wp.vec3(SIDE_WALL_X * wp.sign(direction[0]), BACK_WALL_Y, 0.0)
    limit, normal = intersect_walls(corner, origin, direction)
    distance, index = intersect_primitives(
        intersect_analytic, Images(), primitives, NO_PRIMITIVE, origin, direction, limit
    )
    return distance, index, normal


@wp.func
def shade_object(primitive: Primitive, point: wp.vec3) -> wp.vec3:
    """A ball with six panels and white poles, or a block with a ring on each face. `point` is in its frame."""
    scaled = point / primitive.half_size[0]
    is_second = wp.abs(wp.length_sq(scaled) - 1.28) < 0.12
    if primitive.shape == ELLIPSOID:
        if wp.abs(scaled[2]) > 0.96:
            return wp.vec3(0.77)
        is_second = scaled[0] * (3.0 * scaled[1] * scaled[1] - scaled[0] * scaled[0]) > 0.0  # sin(3 * longitude)
    return wp.where(is_second, primitive.material.second_colour, primitive.material.colour)


@wp.func
def shade_room(point: wp.vec3, is_floor: bool) -> wp.vec3:
    """Planks, or plaster with a skirting board. Both are darker towards the corners."""
    across = point[0] * 6.0 + 0.4
    plank = wp.floor(across)
    on_plank, on_wall = wp.vec2(point[0] * 60.0, point[1] * 3.0 + plank * 7.0), wp.vec2(point[0] + point[1], point[2])
    noise = wp.noise(wp.uint32(1), wp.where(is_floor, on_plank, on_wall * 25.0))
    light = 1.05 - 0.04 * wp.length_sq(point - wp.vec3(-0.5, 2.0, 0.6))
    if is_floor:
        seam = wp.smoothstep(0.0, 0.05, across - plank)
        return wp.vec3(0.537, 0.433, 0.329) * light * (0.8 + 0.04 * wp.sin(plank * 5.0) + 0.1 * noise + 0.2 * seam)
    return wp.where(point[2] < 0.1, wp.vec3(1.0), wp.vec3(0.862, 0.873, 0.839)) * light * (1.0 + 0.015 * noise)


@wp.func
def compute_shadow(primitives: wp.array[Primitive], point: wp.vec3) -> float:
    """The fraction of the light that reaches `point` in the room."""
    light = float(1.0)
    for index in range(primitives.shape[0]):
        centre = primitives[index].centre
        offset = point - wp.vec3(centre[0], centre[1], 0.0) - SHADOW_OFFSET
        occlusion = wp.max(1.0 - wp.length_sq(offset) * (1.0 / (SHADOW_RADIUS * SHADOW_RADIUS)), 0.0)
        light *= 1.0 - occlusion * occlusion * (0.75 - centre[2])
    return light


@wp.kernel
def render_colour(
    region: ByteImage,
    room: RgbImage,
    rgb: RgbImage,
    mask: ByteImage,
    depth: FloatImage,
    primitives: wp.array[Primitive],
    camera: Camera,
    lighting: Lighting,
) -> None:
    """One thread per row. `room` caches the room's colours without shadows, and is black where it has none yet."""
    y = wp.tid()
    region_row, x = get_row(region, y), int(0)
    while x < region.shape[1]:
        if int(region_row[x]) != 0:
            _, direction, depth_per_distance = create_ray(camera, x, y, region.shape[1], region.shape[0])
            distance, index, normal = trace_ray(primitives, camera.origin, direction)
            point, is_room, gloss = camera.origin + direction * distance, index == NO_PRIMITIVE, float(0.0)
            pixel = room[y, x]
            if not is_room or int(pixel[0]) == 0:
                if is_room:
                    colour = shade_room(point, normal[2] > 0.0)
                else:
                    primitive = primitives[index]
                    local = wp.quat_rotate_inv(primitive.rotation, point - primitive.centre)
                    normal = wp.quat_rotate(primitive.rotation, compute_analytic_normal(primitive, local))
                    colour = shade_object(primitive, local)
                    gloss = primitive.material.gloss
                colour = apply_lighting(lighting, colour, gloss, normal, direction, 1.0, 1.0, 0.0)
                pixel = wp.vec3ub(wp.min(colour, wp.vec3(1.0)) * 255.0)
            if is_room:
                room[y, x] = pixel
                pixel = wp.vec3ub(wp.vec3(pixel) * compute_shadow(primitives, point))
            rgb[y, x] = pixel
            mask[y, x] = wp.uint8(wp.where(is_room, 0, 255))
            depth[y, x] = distance * depth_per_distance
        x += 1


@wp.kernel
def render_depth(
    region: ByteImage,
    depth: FloatImage,
    readings: wp.array2d[wp.uint16],
    seed: wp.array[int],
    primitives: wp.array[Primitive],
    camera: Camera,
) -> None:
    """One thread per row. It updates the noise-free `depth`, and converts all of it into `readings` in millimetres."""
    y = wp.tid()
    region_row, depth_row, reading_row = get_row(region, y), get_row(depth, y), get_row(readings, y)
    second_origin, x = camera.origin + wp.vec3(STEREO_BASELINE, 0.0, 0.0), int(0)
    while x < region.shape[1]:
        if int(region_row[x]) != 0:
            _view, direction, depth_per_distance = create_ray(camera, x, y, region.shape[1], region.shape[0])
            distance, _index, _normal = trace_ray(primitives, camera.origin, direction)
            # Stereo has no reading where its second imager cannot see the point.
            ray = camera.origin + direction * distance - second_origin
            second_distance, _index, _normal = trace_ray(primitives, second_origin, wp.normalize(ray))
            depth_row[x] = wp.where(second_distance < 0.97 * wp.length(ray), 0.0, distance * depth_per_distance)
        x += 1
    row_state, x = wp.rand_init(seed[0], y), int(0)
    while x < region.shape[1]:
        z = depth_row[x]
        noise = wp.randf(row_state + wp.uint32(x))
        measured = z + (noise - 0.5) * DEPTH_NOISE * z * z
        reading_row[x] = wp.uint16(wp.where(noise < HOLE_PROBABILITY, 0.0, measured * 1000.0 + 0.5))
        x += 1
