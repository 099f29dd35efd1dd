"""The kernel for batches of scenes, with every shape and material, a table, a backdrop and cast shadows."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false
# pyright: reportReturnType=false

import warp as wp

from .description import CUTOUT, MASK_PLANE, MISS, NO_IMAGE, Images, Lighting, Primitive, Room, Scene
from .lighting import apply_lighting
from .materials import locate_texel, read_plane, sample_colour, shade_plane, shade_primitive
from .rays import BOUNDING_MARGIN, NO_PRIMITIVE, create_ray, intersect_plane, intersect_primitives, intersect_walls
from .shapes import compute_distance, compute_normal, intersect_shape, locate_on_cutout

wp.set_module_options({"enable_backward": False, "fast_math": True})

# The planes of the output. BACKDROP_MASK is the backdrop photograph's saliency, where it is visible.
RED, GREEN, BLUE, INSTANCE_ID, INVERSE_DEPTH, BACKDROP_MASK = range(6)
TABLE, FLOOR, WALL = range(3)
SENSOR_RANGE = 12.0  # metres


@wp.func
def intersect_room(room: Room, origin: wp.vec3, direction: wp.vec3) -> tuple[float, wp.vec3, int, wp.vec2]:
    """The distance and normal of the nearest surface, its kind (TABLE, FLOOR or WALL), and the position on it."""
    distance, normal = float(MISS), wp.vec3()
    if room.backdrop.image == NO_IMAGE:
        corner = wp.vec3(room.side_wall_x, room.back_wall_y, room.floor_z)
        distance, normal = intersect_walls(corner, origin, direction)
    table_distance, up = intersect_plane(0.0, origin[2], direction[2]), wp.vec3(0.0, 0.0, 1.0)
    if table_distance <= distance and table_distance < MISS:
        point = wp.quat_rotate(wp.quat_from_axis_angle(up, room.table_yaw), origin + direction * table_distance)
        extent = wp.cw_div(wp.vec2(wp.abs(point[0]), wp.abs(point[1])), room.table_half_size)
        if wp.where(room.is_table_round != 0, wp.length(extent) / 1.2, wp.max(extent)) < 1.0:
            return table_distance, up, TABLE, wp.vec2(point[0], point[1])
    point = origin + direction * distance
    if normal[2] > 0.0:
        return distance, normal, FLOOR, wp.vec2(point[0], point[1])
    return distance, normal, WALL, wp.vec2(point[0] + point[1], point[2])


@wp.func
def compute_shadows(
    images: Images, light: Lighting, primitives: wp.array[Primitive], hit_index: int, point: wp.vec3, state: wp.uint32
) -> tuple[float, float]:
    """The fractions of the direct and of the ambient light that reach `point`."""
    ambient, cone_gap, cone_cosine = float(1.0), float(MISS), wp.sqrt(1.0 - light.softness * light.softness)
    for index in range(primitives.shape[0]):
        if index != hit_index:
            primitive = primitives[index]
            offset, radius = point - primitive.centre, wp.length(primitive.half_size)
            along, across = -wp.dot(offset, light.direction), wp.length(wp.cross(offset, light.direction))
            cone_gap = wp.min(cone_gap, across * cone_cosine - along * light.softness - BOUNDING_MARGIN * radius)
            if wp.length(offset) < radius + 0.02 and primitive.shape != CUTOUT:
                gap = compute_distance(primitive, wp.quat_rotate_inv(primitive.rotation, offset))
                ambient = wp.min(ambient, 0.6 + 0.4 * wp.clamp(gap / wp.min(0.02, primitive.half_size[2]), 0.0, 1.0))
    if cone_gap > 0.0:  # no bounding sphere touches the cone of possible shadow rays
        return 1.0, ambient
    to_light = wp.normalize(light.direction + wp.sample_unit_sphere(state) * light.softness)
    distance, _ = intersect_primitives(intersect_shape, images, primitives, hit_index, point, to_light, MISS)
    return wp.where(distance < MISS, 0.0, 1.0), ambient


@wp.kernel
def render_scenes(
    images: Images, scenes: wp.array[Scene], all_primitives: wp.array[Primitive], output: wp.array4d[float]
) -> None:
    """Fills `output`, of shape scenes x 6 x height x width, with the planes RED to BACKDROP_MASK."""
    scene_index, y, x = wp.tid()
    scene = scenes[scene_index]
    primitives = all_primitives[scene.first_primitive : scene.first_primitive + scene.primitive_count]
    room, lighting, origin = scene.room, scene.lighting, scene.camera.origin
    view, direction, depth_per_distance = create_ray(scene.camera, x, y, output.shape[3], output.shape[2])

    distance, normal, surface, position = intersect_room(room, origin, direction)
    colour, is_lit, instance_id, backdrop_mask, glare = wp.vec3(0.5), distance < MISS, int(0), float(0.0), float(0.0)
    gloss = room.table.gloss
    if room.backdrop.image != NO_IMAGE:
        texel = locate_texel(images, room.backdrop, view)
        backdrop_inverse = float(images.inverse_depth[room.backdrop.image, texel[1], texel[0]]) * room.backdrop_gain
        backdrop_distance = 1.0 / wp.max(backdrop_inverse * depth_per_distance, 2.0 / MISS)
        if backdrop_distance < distance:
            distance, colour, is_lit = backdrop_distance, sample_colour(images, room.backdrop, view), False
            backdrop_mask = read_plane(images, room.backdrop.image, MASK_PLANE, texel)
    distance, hit_index = intersect_primitives(
        intersect_shape, images, primitives, NO_PRIMITIVE, origin, direction, distance
    )

    point = origin + direction * distance
    if hit_index != NO_PRIMITIVE:
        primitive = primitives[hit_index]
        local = wp.quat_rotate_inv(primitive.rotation, point - primitive.centre)
        instance_id = primitive.instance_id
        gloss = primitive.material.gloss
        backdrop_mask, is_lit = 0.0, primitive.shape != CUTOUT
        if is_lit:
            local_normal = compute_normal(primitive, local)
            normal = wp.quat_rotate(primitive.rotation, local_normal)
            colour = shade_primitive(images, primitive, local, local_normal, scene.seed)
        else:
            position = locate_on_cutout(primitive, local)
            colour = wp.cw_mul(sample_colour(images, primitive.material.texture, position), primitive.material.colour)
            relief = wp.noise(wp.rand_init(scene.seed, hit_index), position * 2.0)
            distance -= primitive.half_size[2] * (relief + 0.5 - 0.5 * wp.length_sq(position))
    elif is_lit:
        material = wp.where(surface == TABLE, room.table, wp.where(surface == FLOOR, room.floor, room.wall))
        colour = shade_plane(images, material, position, scene.seed + surface)
        glare = lighting.glare * wp.exp(-wp.length_sq((point - lighting.glare_centre) / lighting.glare_radius))
    if is_lit:
        state = wp.rand_init(scene.seed, y * output.shape[3] + x)
        direct, ambient = compute_shadows(images, lighting, primitives, hit_index, point + normal * 0.001, state)
        colour = apply_lighting(lighting, colour, gloss, normal, direction, direct, ambient, glare)

    for plane in range(3):
        output[scene_index, plane, y, x] = wp.clamp(colour[plane], 0.0, 1.0)
    output[scene_index, INSTANCE_ID, y, x] = float(instance_id)
    inverse_depth = 1.0 / wp.max(distance * depth_per_distance, 0.1)
    output[scene_index, INVERSE_DEPTH, y, x] = wp.where(distance < SENSOR_RANGE, inverse_depth, 0.0)
    output[scene_index, BACKDROP_MASK, y, x] = backdrop_mask
