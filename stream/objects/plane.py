"""The plane that objects stand on."""

from typing import NamedTuple

from ...calibration.pose import Pose
from ...calibration.rig import Vector


class Plane(NamedTuple):
    """A table top or a floor. The height of a point `p` above it is `normal · p + offset_m`.

    Attributes:
        normal: A unit vector that points up, to the side of the camera.
        offset_m: The height of the coordinate origin above the plane.
    """

    normal: Vector
    offset_m: float

    def transform(self, pose: Pose) -> "Plane":
        """The same plane in the parent frame of `pose`."""
        normal = pose.rotation @ self.normal
        x, y, z = normal.tolist()
        return Plane((x, y, z), self.offset_m - float(normal @ pose.position))
