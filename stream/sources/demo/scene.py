"""The built-in scene: a ball and a block that move through a room, viewed by a D435-like rig.

Lengths are in metres. The world's x axis points right, y away from the camera, and z up from the floor.
"""

import itertools
import math
from typing import Any, NamedTuple

import cv2
import numpy as np
import warp as wp

from ....calibration.pose import Pose
from ....calibration.rig import Intrinsics, Rig, Vector
from ....rendering.description import BOX, ELLIPSOID, Camera, Lighting, Primitive, create_struct, describe_camera
from ....support.warp_launch import bind_kernel, run_steps, wrap_host_array
from . import scene_kernels as kernels

BALL_RADIUS, BLOCK_HALF_SIDE = 0.18, 0.13
BALL_COLOURS = (0.08, 0.365, 0.77), (0.81, 0.69, 0.12)
BLOCK_COLOURS = (0.08, 0.61, 0.285), (0.77, 0.77, 0.77)
LIGHTING = create_struct(Lighting, [(-0.42, -0.5, 0.76), 0.53, 1.2])  # direction, ambient and exposure
# The convex hulls of these points contain the cube from -1 to 1, and the unit sphere.
CUBE_POINTS = np.array([*itertools.product((-1, 1), repeat=3)])
_GRID = np.array([*itertools.product(np.linspace(-1, 1, 6), repeat=3)])
SPHERE_POINTS = 1.05 * _GRID / np.linalg.norm(_GRID, axis=1, keepdims=True)


class View(NamedTuple):
    rgb: np.ndarray
    depth: np.ndarray  # raw millimetres, as the depth camera reads them
    true_mask: np.ndarray
    true_depth: np.ndarray  # metres, in the colour image


def create_d435_like_rig(width: int, height: int) -> Rig:
    colour = Intrinsics(width, height, 1.283 * height, 1.283 * height, width / 2 + 2.4, height / 2 - 3.1)
    depth = Intrinsics(width, height, 0.803 * height, 0.803 * height, width / 2 - 1.7, height / 2 + 1.2)
    rotation: Any = cv2.Rodrigues(np.radians([0.15, -0.25, 0.3]))[0]
    return Rig(colour, depth, rotation, (0.015, 0.0002, 0.0004))


def _create_pose(position: Vector, *rotation_vector: float) -> Pose:
    angle = math.hypot(*rotation_vector)
    x, y, z = (value * math.sin(angle / 2) / (angle or 1) for value in rotation_vector)
    return Pose(position, (x, y, z, math.cos(angle / 2)))


CAMERA_POSE = _create_pose((0.0, 0.0, 0.55), -math.radians(90 + 11), 0, 0)  # it looks 11 degrees downwards


def compute_object_poses(seconds: float) -> tuple[Pose, Pose]:
    """Of the ball and of the block."""
    angle = 0.6 * seconds + 0.5
    x, y, z = 0.3 * math.cos(angle), 0.22 * math.sin(angle), BALL_RADIUS + 0.22 * abs(math.sin(2.2 * seconds + 0.7))
    ball = _create_pose((x, 1.55 - y, z), 0.9, 0.5, 1.1 * math.sin(0.5 * seconds))
    return ball, _create_pose((-x, 1.55 + y, BLOCK_HALF_SIDE), 0, 0, 0.7 * seconds + 0.6)


class Scene:
    """A view depends only on its time. A scene is not thread-safe, because it traces only the pixels that change."""

    def __init__(self, width: int = 640, height: int = 480) -> None:
        self.rig = create_d435_like_rig(width, height)
        self._colour = colour = _Sensor(self.rig.colour, CAMERA_POSE)
        self._depth = depth = _Sensor(self.rig.depth, CAMERA_POSE @ Pose.from_matrix(self.rig.pose))
        struct: Any = Primitive
        shape, primitives = (height, width), wp.zeros(2, dtype=struct, device="cpu")
        self._primitives, self._seed = primitives.numpy(), np.zeros(1, np.int32)
        rgb, room = np.zeros((2, *shape, 3), np.uint8)
        true_depth, noise_free_depth = np.empty((2, *shape), np.float32)
        self._view = view = View(rgb, np.empty(shape, np.uint16), np.empty(shape, np.uint8), true_depth)
        colour_arrays = map(wrap_host_array, (colour.region, room, rgb, view.true_mask, true_depth))
        depth_arrays = map(wrap_host_array, (depth.region, noise_free_depth, view.depth, self._seed))
        self._steps = [
            bind_kernel(kernels.render_colour, height, *colour_arrays, primitives, colour.camera, LIGHTING),
            bind_kernel(kernels.render_depth, height, *depth_arrays, primitives, depth.camera),
        ]

    def render(self, seconds: float) -> View:
        return View(*(image.copy() for image in self.update_view(seconds)))

    def update_view(self, seconds: float) -> View:
        """As `render`, but the next call overwrites its arrays."""
        ball, block = compute_object_poses(seconds)
        self._primitives[0] = _describe_primitive(ELLIPSOID, ball, BALL_RADIUS, BALL_COLOURS)
        self._primitives[1] = _describe_primitive(BOX, block, BLOCK_HALF_SIDE, BLOCK_COLOURS)
        hulls = [BALL_RADIUS * SPHERE_POINTS + ball.position, block.transform_points(BLOCK_HALF_SIDE * CUBE_POINTS)]
        shadow = kernels.SHADOW_RADIUS * SPHERE_POINTS + tuple(kernels.SHADOW_OFFSET)
        self._colour.update_region(hulls + [(shadow + pose.position) * (1, 1, 0) for pose in (ball, block)])
        self._depth.update_region([np.vstack([points, points - (kernels.STEREO_BASELINE, 0, 0)]) for points in hulls])
        self._seed[0] = round(seconds * 1000) % 2**31
        run_steps(self._steps)
        return self._view


class _Sensor:
    """A camera, and the `region` of its image that must be traced again. The room is constant elsewhere."""

    def __init__(self, intrinsics: Intrinsics, pose: Pose) -> None:
        self.camera = create_struct(Camera, describe_camera(intrinsics, pose))
        self.region = np.empty((intrinsics.height, intrinsics.width), np.uint8)
        self._footprint = np.ones_like(self.region)
        self._projection = intrinsics.matrix @ pose.invert().matrix[:3]

    def update_region(self, point_sets: list[np.ndarray]) -> None:
        """Selects the projected convex hulls of `point_sets` and of the previous call, or all pixels at first."""
        footprint = np.zeros_like(self.region)
        for points in point_sets:
            hull = cv2.convexHull(cv2.perspectiveTransform(points[None], self._projection).round().astype(np.int32))
            cv2.fillConvexPoly(footprint, hull, 1)
            cv2.polylines(footprint, [hull], True, 1, thickness=2)  # covers the rounding of the vertices
        np.bitwise_or(footprint, self._footprint, out=self.region)
        self._footprint = footprint


def _describe_primitive(shape: int, pose: Pose, half_side: float, colours: tuple[Vector, Vector]) -> tuple:
    material = *colours, 0, 0.29, 0, 0, 0  # `kernels.shade_object` uses only the colours and the gloss
    return shape, 0, pose.position, pose.quaternion, (half_side,) * 3, 0, material
