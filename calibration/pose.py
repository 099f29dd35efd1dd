"""Rigid transforms: the pose of a camera or of an object."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..support.errors import InputError
from .rig import Vector, build_pose_matrix, validate_pose

Quaternion = tuple[float, float, float, float]
MAX_NORM_ERROR = 0.02  # of a quaternion that was rounded to two decimals


@dataclass(frozen=True)
class Pose:
    """The position and orientation of a body. It transforms points from the body's frame to the parent frame.

    The constructor does not validate its fields; `from_quaternion` and `from_matrix` do.

    Attributes:
        position: The body's origin, in metres.
        quaternion: A unit quaternion as x, y, z, w, which is the order of ROS and SciPy.
    """

    position: Vector = (0.0, 0.0, 0.0)
    quaternion: Quaternion = (0.0, 0.0, 0.0, 1.0)

    @classmethod
    def from_quaternion(cls, position: Any, quaternion: Any) -> "Pose":
        """Normalises `quaternion`. It raises InputError unless the values are finite and the norm is nearly 1."""
        (x, y, z), values = _convert_numbers(position, 3, "position"), _convert_numbers(quaternion, 4, "quaternion")
        if abs((norm := math.hypot(*values)) - 1) > MAX_NORM_ERROR:
            raise InputError(f"The quaternion {values} has a norm of {norm:.3g}. Pass a unit quaternion: x, y, z, w.")
        i, j, k, w = (value / norm for value in values)
        return cls((x, y, z), (i, j, k, w))

    @classmethod
    def from_matrix(cls, matrix: Any) -> "Pose":
        """From a row-major 4x4 or 3x4 matrix. It raises InputError unless that is a rigid transform."""
        matrix = np.asarray(matrix, float)
        if matrix.shape not in ((4, 4), (3, 4)):
            raise InputError(f"The pose matrix has shape {matrix.shape}. Pass a 4x4 matrix.")
        if len(matrix) == 4 and not np.allclose(matrix[3], (0, 0, 0, 1), atol=1e-6):
            raise InputError(f"The pose matrix ends with the row {matrix[3].tolist()}, not 0, 0, 0, 1. Transpose it.")
        rows = validate_pose(matrix[:3, :3], matrix[:3, 3])[:3].tolist()
        return cls((rows[0][3], rows[1][3], rows[2][3]), convert_to_quaternion(rows))

    @cached_property
    def rotation(self) -> np.ndarray:
        """3x3 and read-only. Its columns are the body's axes in the parent frame."""
        x, y, z, w = self.quaternion
        rotation = np.array(
            [
                [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)],
                [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)],
                [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)],
            ]
        )
        rotation.flags.writeable = False
        return rotation

    @property
    def matrix(self) -> np.ndarray:
        """4x4, row-major."""
        return build_pose_matrix(self.rotation, self.position)

    def transform_points(self, points: Any) -> np.ndarray:
        """From the body's frame to the parent frame. The last axis of `points` has x, y and z."""
        return np.asarray(points) @ self.rotation.T + self.position

    def invert(self) -> "Pose":
        """The pose of the parent frame in the body's frame."""
        (i, j, k, w), (x, y, z) = self.quaternion, (-self.rotation.T @ self.position).tolist()
        return Pose((x, y, z), (-i, -j, -k, w))

    def __matmul__(self, child: "Pose") -> "Pose":
        """The pose in the parent frame of `child`, which is a pose in this body's frame."""
        x, y, z = self.transform_points(child.position).tolist()
        return Pose((x, y, z), convert_to_quaternion((self.rotation @ child.rotation).tolist()))


def convert_to_quaternion(rotation: Any) -> Quaternion:
    """With a non-negative w. `rotation` is three rows, and lists are several times as fast as an array."""
    (xx, xy, xz, *_), (yx, yy, yz, *_), (zx, zy, zz, *_) = rotation
    # Each candidate is the quaternion times one of its own components, so the longest is the most accurate.
    candidates = (
        (1 + xx - yy - zz, xy + yx, xz + zx, zy - yz),
        (xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx),
        (xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy),
        (zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz),
    )
    x, y, z, w = candidates[max(range(4), key=lambda index: candidates[index][index])]
    norm = math.copysign(math.hypot(x, y, z, w), w)
    return x / norm, y / norm, z / norm, w / norm


def validate_camera_pose(pose: Any) -> Pose:
    """From a `Pose` or a 4x4 matrix."""
    if isinstance(pose, Pose):
        return Pose.from_quaternion(pose.position, pose.quaternion)
    try:
        return Pose.from_matrix(np.asarray(pose, float))
    except (TypeError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"`camera_pose` is a {type(pose).__name__}. Pass a Pose or a 4x4 matrix.") from error


def _convert_numbers(values: Any, count: int, name: str) -> list[float]:
    try:
        numbers = [float(value) for value in values]
    except (TypeError, ValueError):
        numbers = []
    if len(numbers) != count or not math.isfinite(sum(numbers)):
        raise InputError(f"The {name} is {values!r:.80}. Pass {count} finite numbers.")
    return numbers
