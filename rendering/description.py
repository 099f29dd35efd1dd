"""The structs that describe a scene. Lengths are in metres, and the world's z axis points up."""

# Warp's stubs do not describe a struct as a type.
# pyright: reportGeneralTypeIssues=false

from collections.abc import Iterable
from typing import Any

import numpy as np
import warp as wp

from ..calibration.pose import Pose
from ..calibration.rig import Intrinsics

BOX, CYLINDER, ELLIPSOID, BOWL, CUP, TORUS, CUTOUT = range(7)
GRAIN, SPECKLE, CHECKS, STRIPES, TILES = range(5)
NO_IMAGE = -1
MASK_PLANE = 3  # of `Images.planes`, after red, green and blue
MISS = 1000.0  # a ray's distance if it hits nothing, and the coordinate of an absent wall


@wp.struct
class Images:
    planes: wp.array4d[wp.uint8]
    inverse_depth: wp.array3d[wp.float16]


@wp.struct
class Texture:
    """A window of one of the `Images`. The image spans 0 to 1, and a negative `half_size` mirrors it."""

    image: int
    centre: wp.vec2
    half_size: wp.vec2


@wp.struct
class Material:
    colour: wp.vec3
    second_colour: wp.vec3  # of a plane's checks and stripes, or of a primitive's band
    texture: Texture
    gloss: float
    pattern: int
    frequency: float  # of the pattern, in cycles per metre
    contrast: float  # of the pattern, from 0 to 1


@wp.struct
class Primitive:
    shape: int
    instance_id: int
    centre: wp.vec3
    rotation: wp.quat
    half_size: wp.vec3  # of its bounding box
    rounding: float  # the radius of its edges. A bowl's wall extends this far on both sides of its ellipsoid
    material: Material


@wp.struct
class Camera:
    origin: wp.vec3
    forward: wp.vec3  # through the image centre, to a depth of 1 m
    right: wp.vec3  # from there to the image's edge, as is `down`
    down: wp.vec3


@wp.struct
class Lighting:
    direction: wp.vec3  # a unit vector towards the light
    ambient: float
    exposure: float
    softness: float  # the sine of the light's angular radius
    glare_centre: wp.vec3
    glare_radius: float
    glare: float


@wp.struct
class Room:
    """The table top is z = 0. A backdrop photograph, if there is one, replaces the floor and the walls."""

    table_half_size: wp.vec2
    table_yaw: float
    is_table_round: int
    floor_z: float
    back_wall_y: float
    side_wall_x: float
    backdrop: Texture
    backdrop_gain: float  # multiplies the photograph's inverse depth
    table: Material
    floor: Material
    wall: Material


@wp.struct
class Scene:
    camera: Camera
    lighting: Lighting
    room: Room
    first_primitive: int
    primitive_count: int
    seed: int


def describe_camera(intrinsics: Intrinsics, pose: Pose) -> tuple:
    """The fields of a pinhole `Camera`. The distortion of `intrinsics` is ignored."""
    width, height = intrinsics.size
    pixels = np.array([((width - 1) / 2, (height - 1) / 2, 1), (width / 2, 0, 0), (0, height / 2, 0)])
    return pose.position, *pixels @ (pose.rotation @ np.linalg.inv(intrinsics.matrix)).T


def create_struct(struct: Any, values: Iterable[Any]) -> Any:
    """A kernel argument whose first fields have `values`. The remaining fields are 0."""
    instance = struct()
    for name, value in zip(struct.vars, values, strict=False):
        setattr(instance, name, value)
    return instance
