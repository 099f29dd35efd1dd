"""The public description of one salient object."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...calibration.pose import Pose
from ...calibration.rig import Vector
from ...support.errors import SaliencyError
from .instances import Box
from .pixels import ObjectPixels

DECIMALS = 4  # a tenth of a millimetre


class BoxEvidence(NamedTuple):
    """How well one frame determines an oriented box, along the box's own axes."""

    axes: list[float]  # x, y and z in the world, concatenated
    sigmas: list[float]  # the standard deviations in metres of the three low sides, and then of the three high sides
    symmetry_axis: int  # 0 to 2 if rotation about that axis is unobservable, 3 if every rotation is, else -1
    is_occluded: bool  # by another object or the image's edge


@dataclass(frozen=True)
class SalientObject:
    """One salient object. Positions are in the colour camera's frame: x right, y down, z forward.

    If the frame has a camera pose, `position_m`, `pose`, `velocity_mps` and `points()` are in the robot's frame.

    Attributes:
        id: From 1. In a stream, it stays with the object from frame to frame.
        box: x0, y0, x1, y1 in colour pixels, with exclusive ends.
        area: The pixel count.
        score: The mean saliency, from 0 to 1.
        depth_m: The mean z of the visible surface in the camera's frame, or None without a depth reading.
        position_m: The point at that z behind the pixels' centroid, or None without a reading or intrinsics.
        extent_m: The visible surface's size along the camera's x, y and z, or None like `position_m`.
        pose: The centre and axes of a box around the whole object, or None like `position_m`. Its z axis is the
            support plane's normal if there is one, and its x axis starts along the longer of the other two sides.
        size_m: That box's full length along each axis of `pose`.
        height_m: The height of its top above the support plane, or None without a plane.
        velocity_mps: In metres per second, or None until the object has been tracked.
    """

    id: int
    box: Box
    area: int
    score: float
    depth_m: float | None = None
    position_m: Vector | None = None
    extent_m: Vector | None = None
    pose: Pose | None = None
    size_m: Vector | None = None
    height_m: float | None = None
    velocity_mps: Vector | None = None
    label: int = field(default=0, repr=False, compare=False)  # its value in `Instances.labels`
    evidence: BoxEvidence | None = field(default=None, repr=False, compare=False)
    _pixels: ObjectPixels | None = field(default=None, repr=False, compare=False)

    @property
    def distance_m(self) -> float | None:
        """The Euclidean distance from the camera to `position_m`."""
        if self.position_m is None:
            return None
        camera_pose = self._pixels and self._pixels.frame.camera_pose
        return math.dist(self.position_m, camera_pose.position) if camera_pose else math.hypot(*self.position_m)

    @property
    def mask(self) -> np.ndarray:
        """HxW bool at the colour image's size, with `area` pixels set. Each access creates a new array."""
        if self._pixels is None:
            raise SaliencyError("This object has no mask, because it was not measured in a frame.")
        return self._pixels.compute_mask()

    def points(self) -> np.ndarray:
        """Nx3 float32 metres, for each pixel with a reading, row by row. Without intrinsics it raises SaliencyError."""
        return np.empty((0, 3), np.float32) if self._pixels is None else self._pixels.compute_points()

    def point_pixels(self) -> np.ndarray:
        """Nx2 integers: the x and y of each row of `points()`. The points' colours are `result.rgb[y, x]`."""
        return np.empty((0, 2), np.intp) if self._pixels is None else self._pixels.compute_pixels()

    def replace_fields(self, **fields: Any) -> "SalientObject":
        """Several times as fast as `dataclasses.replace`."""
        copy = object.__new__(SalientObject)
        object.__setattr__(copy, "__dict__", vars(self) | fields)
        return copy

    def to_dict(self) -> dict[str, Any]:
        """The fields and `distance_m` for `json.dumps`, rounded to four decimals."""
        measures = "score", "position_m", "distance_m", "depth_m", "extent_m", "size_m", "height_m", "velocity_mps"
        rounded = {name: _round_measure(getattr(self, name)) for name in measures}
        pose = self.pose and {name: _round_measure(getattr(self.pose, name)) for name in ("position", "quaternion")}
        return {"id": self.id, "box": list(self.box), "area": self.area, **rounded, "pose": pose}


def _round_measure(value: float | tuple[float, ...] | None) -> float | list[float] | None:
    if isinstance(value, tuple):
        return [round(part, DECIMALS) for part in value]
    return None if value is None else round(value, DECIMALS)
