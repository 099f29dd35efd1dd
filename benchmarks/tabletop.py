"""Renders solids on a table as RGB-D frames with ground truth. The world's z axis points up from the table top."""

import colorsys
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from random import Random
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
import warp as wp

from ..calibration.pose import Pose, convert_to_quaternion
from ..calibration.rig import Intrinsics, Vector
from ..rendering import batch, description
from ..stream.frame import Frame
from ..stream.objects.plane import Plane
from ..support.warp_launch import bind_kernel
from .depth_noise import add_depth_noise

Shape = Literal["box", "cylinder", "ball", "mug", "bowl"]
Arrangement = Literal["separate", "touching", "stacked"]
TABLE_PLANE = Plane((0.0, 0.0, 1.0), 0.0)
TEXTURE_COUNT, TEXTURE_SIDE = 32, 96
BOWL_HALF_THICKNESS = 0.003
SEPARATE_GAP = 0.06


class Material(NamedTuple):
    colour: Vector = (0.8, 0.2, 0.15)  # RGB, from 0 to 1
    texture: int | None = None  # the index of a generated pattern of coloured patches, which replaces `colour`
    gloss: float = 0.1


@dataclass(frozen=True)
class Solid:
    """`pose` and `size_m` are its true oriented box in the world, with the pose at the centre.

    A cylinder, a mug and a bowl have their axis along z. A mug's handle fills the excess of its x size over its y size.
    """

    id: int
    shape: Shape
    pose: Pose
    size_m: Vector
    material: Material = field(default_factory=Material)


class Room(NamedTuple):
    """Metres. Without `table_size`, the plane z = 0 is an unbounded floor."""

    table_size: tuple[float, float] | None = (1.3, 0.9)
    table_height: float = 0.75
    back_wall_y: float = description.MISS
    side_wall_x: float = description.MISS
    colour: Vector = (0.62, 0.48, 0.33)


class Rendering(NamedTuple):
    """`plane` and `solids` are in the frame that results use: the world with a camera pose, else the camera's."""

    frame: Frame
    instance_ids: np.ndarray  # uint16, with 0 for the room
    true_depth: np.ndarray  # float32 metres, with 0 beyond the range
    plane: Plane
    solids: dict[int, Solid]  # by id


def create_camera_pose(position: Vector, target: Vector = (0.0, 0.0, 0.0)) -> Pose:
    """An upright camera that looks at `target`. If it looks straight down, the world's y is up in its image."""
    forward = np.subtract(target, position) / math.dist(target, position)
    right = np.cross(forward, (0, 0, 1)) if abs(forward[2]) < 1 - 1e-9 else np.array([1.0, 0, 0])
    right /= np.linalg.norm(right)
    return Pose(position, convert_to_quaternion(np.column_stack([right, np.cross(forward, right), forward]).tolist()))


def create_intrinsics(width: int = 640, height: int = 480) -> Intrinsics:
    """With the vertical field of view of a D435's colour camera."""
    return Intrinsics(width, height, 1.28 * height, 1.28 * height, (width - 1) / 2, (height - 1) / 2)


def create_upright_pose(x: float, y: float, z: float, yaw: float = 0.0) -> Pose:
    """`yaw` is in radians."""
    return Pose((x, y, z), (0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2)))


DEFAULT_CAMERA_POSE = create_camera_pose((0.0, -0.6, 0.6))
DEFAULT_INTRINSICS = create_intrinsics()
DEFAULT_ROOM = Room()


def render_solids(
    solids: Sequence[Solid],
    camera_pose: Pose = DEFAULT_CAMERA_POSE,
    intrinsics: Intrinsics = DEFAULT_INTRINSICS,
    timestamp: float = 0.0,
    *,
    room: Room = DEFAULT_ROOM,
    noise_seed: int | None = 0,
    has_camera_pose: bool = False,
) -> Rendering:
    """Depth is in millimetres. Its noise depends on `noise_seed` and `timestamp`, and None disables it.

    The camera is a pinhole: the distortion of `intrinsics` is ignored.
    """
    primitives = [primitive for solid in solids for primitive in _describe_primitives(solid)]
    rgb, instance_ids, true_depth = _cast_rays(primitives, camera_pose, intrinsics, room)
    depth = true_depth
    if noise_seed is not None:
        depth = add_depth_noise(depth, intrinsics, np.random.default_rng([noise_seed, round(abs(timestamp) * 1e6)]))
    frame = Frame(
        rgb,
        np.rint(1000 * depth).astype(np.uint16),
        intrinsics=intrinsics,
        timestamp=timestamp,
        camera_pose=camera_pose if has_camera_pose else None,
    )
    world = Pose() if has_camera_pose else camera_pose.invert()
    true_solids = {solid.id: replace(solid, pose=world @ solid.pose) for solid in solids}
    return Rendering(frame, instance_ids, true_depth, TABLE_PLANE.transform(world), true_solids)


def _cast_rays(
    primitives: list[tuple], camera_pose: Pose, intrinsics: Intrinsics, room: Room
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Colour, instance ids and depth."""
    width, height = intrinsics.size
    lighting = (0.36, -0.48, 0.8), 0.6, 1.1, 0.05, (0, 0, 0), 1.0, 0.0
    scene = description.describe_camera(intrinsics, camera_pose), lighting, _describe_room(room), 0, len(primitives), 1
    structs: Any = description.Scene, description.Primitive
    arrays = [
        wp.array(np.array(rows, struct.numpy_dtype()), dtype=struct, device="cpu")
        for rows, struct in zip(([scene], primitives), structs, strict=True)
    ]
    thread_counts: Any = 1, height, width
    output = wp.empty((1, batch.BACKDROP_MASK + 1, height, width), dtype=float, device="cpu")
    bind_kernel(batch.render_scenes, thread_counts, _create_textures(), *arrays, output)(None)
    planes = output.numpy()[0]
    inverse_depth = planes[batch.INVERSE_DEPTH]
    depth = np.divide(1, inverse_depth, out=np.zeros((height, width), np.float32), where=inverse_depth > 0)
    return cv2.merge(list(np.rint(255 * planes[:3]).astype(np.uint8))), planes[batch.INSTANCE_ID].astype("u2"), depth


@cache
def _create_textures() -> Any:
    """Patches of colour, like the print on a package."""
    rng, planes = np.random.default_rng(0), np.zeros((TEXTURE_COUNT, 4, TEXTURE_SIDE, TEXTURE_SIDE), np.uint8)
    for texture in planes:
        palette = rng.integers(20, 240, (3, 4, 1, 1))
        texture[:] = palette[0]
        for x, y, width, height in rng.integers(2, (80, 90, 40, 14), (12, 4)):
            texture[:, y : y + height, x : x + width] = palette[rng.integers(1, 3)]
    images: Any = description.Images()
    images.planes = wp.array(planes, dtype=wp.uint8, device="cpu")
    images.inverse_depth = wp.zeros((1, 1, 1), dtype=wp.float16, device="cpu")
    return images


def _describe_material(material: Material, pattern: int = description.GRAIN, contrast: float = 0.0) -> tuple:
    image = description.NO_IMAGE if material.texture is None else material.texture % TEXTURE_COUNT
    return material.colour, material.colour, (image, (0.5, 0.5), (0.5, 0.5)), material.gloss, pattern, 15.0, contrast


def _describe_room(room: Room) -> tuple:
    half_size = np.divide(room.table_size, 2) if room.table_size else (description.MISS, description.MISS)
    materials = (
        _describe_material(Material(room.colour), description.GRAIN, 0.2),
        _describe_material(Material((0.35, 0.36, 0.4)), description.SPECKLE, 0.2),
        _describe_material(Material((0.8, 0.8, 0.76))),
    )
    no_backdrop = description.NO_IMAGE, (0, 0), (0, 0)
    return half_size, 0.0, 0, -room.table_height, room.back_wall_y, room.side_wall_x, no_backdrop, 1.0, *materials


def _describe_primitives(solid: Solid) -> list[tuple]:
    """As tuples of the renderer's fields."""
    x, y, z = (side / 2 for side in solid.size_m)
    if solid.shape == "mug":
        parts = [(description.CUP, Pose((y - x, 0, 0)), (y, y, z), 0.0)]
        if x > y:
            handle_pose, radius = Pose((x - 0.7 * z, 0, 0), (0.5**0.5, 0, 0, 0.5**0.5)), 0.7 * z
            parts.append((description.TORUS, handle_pose, (radius, radius, 0.12 * z), 0.0))
    elif solid.shape == "bowl":
        half_size = tuple(side - BOWL_HALF_THICKNESS for side in (x, y, 2 * z))
        parts = [(description.BOWL, Pose((0, 0, z)), half_size, BOWL_HALF_THICKNESS)]
    else:
        shape = {"box": description.BOX, "cylinder": description.CYLINDER, "ball": description.ELLIPSOID}[solid.shape]
        parts = [(shape, Pose(), (x, y, z), min(0.002, x, y, z))]
    material = _describe_material(solid.material)
    return [
        (shape, solid.id, (pose := solid.pose @ offset).position, pose.quaternion, half_size, rounding, material)
        for shape, offset, half_size, rounding in parts
    ]


def generate_solids(seed: int, count: int, arrangement: Arrangement = "separate") -> list[Solid]:
    """Upright solids with ids from 1, around the origin. Up to about 12 fit the default camera's view.

    With "touching", each solid after the first touches another. "stacked" also puts solids on boxes and cylinders.
    """
    rng, scale = Random(seed), min(1.0, math.sqrt(10 / max(count, 1)))
    solids: list[Solid] = []
    bases: list[Solid] = []
    for solid_id in range(1, count + 1):
        solid = _sample_solid(rng, solid_id, scale, is_box=arrangement == "stacked" and solid_id == 1)
        if arrangement == "stacked" and bases and (solid_id == 2 or rng.random() < 0.5):
            solid = _stack_solid(solid, bases.pop(rng.randrange(len(bases))))
        else:
            solid = _position_solid(rng, solid, solids, SEPARATE_GAP if arrangement == "separate" else 0.0)
            bases += [solid] * (solid.shape in ("box", "cylinder"))
        solids.append(solid)
    return solids


def _sample_solid(rng: Random, solid_id: int, scale: float, is_box: bool) -> Solid:
    width, height = rng.uniform(0.05, 0.085), rng.uniform(0.04, 0.13)
    sizes: dict[Shape, Vector] = {
        "box": (width * rng.uniform(1.3, 1.9), width, height),
        "cylinder": (width, width, height),
        "ball": (width, width, width),
        "mug": (1.35 * width, width, 1.15 * width),
        "bowl": (1.7 * width, 1.7 * width, 0.7 * width),
    }
    shapes: list[Shape] = [*sizes]
    shape = "box" if is_box else rng.choices(shapes, (5, 3, 1.5, 1, 1))[0]
    x, y, z = (scale * side for side in sizes[shape])
    colour = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.3, 0.9), rng.uniform(0.4, 0.95))
    material = Material(colour, rng.randrange(TEXTURE_COUNT) if rng.random() < 0.5 else None, rng.random() ** 2)
    return Solid(solid_id, shape, create_upright_pose(0, 0, z / 2, rng.uniform(0, math.tau)), (x, y, z), material)


def _stack_solid(solid: Solid, base: Solid) -> Solid:
    """Scaled so that it does not overhang its base."""
    scale = min(1.0, 0.95 * min(base.size_m[0] / solid.size_m[0], base.size_m[1] / solid.size_m[1]))
    x, y, z = (scale * side for side in solid.size_m)
    return replace(solid, pose=base.pose @ Pose((0, 0, (base.size_m[2] + z) / 2)), size_m=(x, y, z))


def _position_solid(rng: Random, solid: Solid, others: list[Solid], gap: float) -> Solid:
    """Moves `solid` from near the origin until it is `gap` from the others, in the direction that is shortest."""
    candidates = []
    outline, obstacles = _compute_outline(solid), [_compute_outline(other) for other in others]
    # The positions at which two convex outlines overlap are the convex hull of their points' differences.
    hulls = [cv2.convexHull((obstacle[:, None] - outline).reshape(-1, 2).astype(np.float32)) for obstacle in obstacles]
    for angle in (rng.uniform(0, math.tau) for _ in range(6)):
        step, position = np.array([math.cos(angle), math.sin(angle)]), np.zeros(2)
        while hulls and (overlap := gap + max(cv2.pointPolygonTest(hull, [*position], True) for hull in hulls)) > 0:
            position += step * max(overlap, 0.0005)
        candidates.append(position)
    x, y = min(candidates, key=lambda position: math.hypot(position[0], 1.3 * position[1])).tolist()
    return replace(solid, pose=Pose((x, y, solid.pose.position[2]), solid.pose.quaternion))


def _compute_outline(solid: Solid) -> np.ndarray:
    """The convex outline seen from above, as Nx2 metres."""
    angles = np.linspace(0, math.tau, 16, endpoint=False)
    points = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    points = np.sign(points[2::4]) if solid.shape == "box" else points
    return solid.pose.transform_points(points * solid.size_m / 2)[:, :2]
