"""The unlit colour of a surface: image textures and procedural patterns."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false
# pyright: reportReturnType=false

import warp as wp

from .description import CHECKS, GRAIN, NO_IMAGE, SPECKLE, TILES, Images, Material, Primitive, Texture


@wp.func
def locate_texel(images: Images, texture: Texture, position: wp.vec2) -> wp.vec2i:
    """The column and row at `position`, which runs from -1 to 1 across the window."""
    side = images.planes.shape[3]
    texel = (texture.centre + wp.cw_mul(texture.half_size, position)) * float(side)
    return wp.vec2i(wp.clamp(int(texel[0]), 0, side - 1), wp.clamp(int(texel[1]), 0, side - 1))


@wp.func
def read_plane(images: Images, image: int, plane: int, texel: wp.vec2i) -> float:
    return float(images.planes[image, plane, texel[1], texel[0]]) / 255.0


@wp.func
def sample_colour(images: Images, texture: Texture, position: wp.vec2) -> wp.vec3:
    texel = locate_texel(images, texture, position)
    colour = wp.vec3()
    for plane in range(3):
        colour[plane] = read_plane(images, texture.image, plane, texel)
    return colour


@wp.func
def mirror_coordinate(value: float) -> float:
    """A triangle wave that equals `value` from -1 to 1."""
    return 1.0 - wp.abs(value - 1.0 - 4.0 * wp.floor(0.25 * value + 0.25))


@wp.func
def apply_pattern(material: Material, colour: wp.vec3, position: wp.vec2, state: wp.uint32) -> wp.vec3:
    pattern, contrast, cycles = material.pattern, material.contrast, position * material.frequency
    if contrast == 0.0:
        return colour
    if pattern == GRAIN or pattern == SPECKLE:  # noqa: SIM109  Warp has no `in`
        first = wp.where(pattern == GRAIN, wp.vec2(2.0 * position[0], 2.0 * cycles[1]), cycles * 4.0)
        second = wp.where(pattern == GRAIN, wp.vec2(9.0 * position[0], 8.0 * cycles[1]), cycles * 0.4)
        return colour * (1.0 + contrast * (wp.noise(state, first) + 0.5 * wp.noise(state, second)))
    across, along = wp.sin(wp.pi * cycles[0]), wp.sin(wp.pi * cycles[1])
    is_joint = wp.min(wp.abs(across), wp.abs(along)) < 0.2
    is_second = wp.where(pattern == TILES, is_joint, wp.where(pattern == CHECKS, across * along, along) > 0.0)
    return wp.where(is_second, wp.lerp(colour, material.second_colour, contrast), colour)


@wp.func
def shade_plane(images: Images, material: Material, position: wp.vec2, seed: int) -> wp.vec3:
    colour = material.colour
    state = wp.rand_init(seed)
    if material.texture.image != NO_IMAGE:
        tiled = position * wp.sqrt(material.frequency)
        mirrored = wp.vec2(mirror_coordinate(tiled[0]), mirror_coordinate(tiled[1]))
        colour = sample_colour(images, material.texture, mirrored)
    return apply_pattern(material, colour, position, state) * (1.0 + 0.3 * wp.noise(state, position * 1.7))


@wp.func
def shade_primitive(images: Images, primitive: Primitive, point: wp.vec3, normal: wp.vec3, seed: int) -> wp.vec3:
    """`point` and `normal` are in the primitive's frame. Without an image, the texture's window is a colour band."""
    material = primitive.material
    texture = material.texture
    is_band = wp.abs(0.5 + 0.5 * point[2] / primitive.half_size[2] - texture.centre[1]) < texture.half_size[1]
    colour = wp.where(is_band and material.pattern != TILES, material.second_colour, material.colour)
    across = wp.where(wp.abs(normal[0]) > 0.7, point[1], point[0])
    position = wp.vec2(across, wp.where(wp.abs(normal[2]) > 0.7, point[1], -point[2]))
    if texture.image != NO_IMAGE:
        printed = sample_colour(images, texture, position / wp.max(primitive.half_size))
        colour = wp.lerp(printed, colour, 0.6 * material.gloss)
    return apply_pattern(material, colour, position, wp.rand_init(seed))
