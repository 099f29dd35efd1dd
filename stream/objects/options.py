"""The options that select which objects are reported."""

import logging
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from ...calibration.rig import Vector
from ...support.errors import InputError
from ..frame import Frame
from .salient_object import SalientObject

logger = logging.getLogger(__name__)

SceneKind = Literal["salient", "table"]


class Workspace(NamedTuple):
    """An axis-aligned box in metres: in the robot's frame for a frame with a camera pose, else in the camera's."""

    minimum: Vector
    maximum: Vector

    @classmethod
    def from_corners(cls, corners: Any) -> "Workspace":
        """From x0, y0, z0, x1, y1, z1, as six numbers or as two points. A bound may be infinite."""
        try:
            (x0, y0, z0), (x1, y1, z1) = np.array(corners, float).reshape(2, 3).tolist()
        except (TypeError, ValueError) as error:
            raise InputError(f"`workspace` is {corners!r:.80}. Pass six numbers: x0, y0, z0, x1, y1, z1.") from error
        for axis, low, high in (("x", x0, x1), ("y", y0, y1), ("z", z0, z1)):
            if not low < high:
                raise InputError(
                    f"`workspace` is empty, as {axis} runs from {low:g} to {high:g}. "
                    "Pass the minimum x, y and z, and then the maximum x, y and z."
                )
        return cls((x0, y0, z0), (x1, y1, z1))

    def contains(self, point: Vector) -> bool:
        (x0, y0, z0), (x1, y1, z1), (x, y, z) = self.minimum, self.maximum, point
        return x0 <= x <= x1 and y0 <= y <= y1 and z0 <= z <= z1


class ObjectOptions(NamedTuple):
    scene: SceneKind = "salient"
    workspace: Workspace | None = None

    @classmethod
    def create(cls, scene: SceneKind, workspace: Any) -> "ObjectOptions":
        if scene not in get_args(SceneKind):
            raise InputError(f"`scene` is {scene!r}. Choose from {', '.join(get_args(SceneKind))}.")
        return cls(scene, None if workspace is None else Workspace.from_corners(workspace))

    def select_objects(self, objects: list[SalientObject]) -> list[SalientObject]:
        """Those whose centre is in the workspace. Clipping an object at its border would falsify the size and pose."""
        if self.workspace is None:
            return objects
        centres = (item.pose.position if item.pose else item.position_m for item in objects)
        pairs = zip(objects, centres, strict=True)
        return [item for item, centre in pairs if centre is not None and self.workspace.contains(centre)]


class SceneChecker:
    """Reports the frames of one source that cannot serve the options. It warns at most once."""

    def __init__(self, options: ObjectOptions) -> None:
        self._options, self._has_warned = options, False

    def check_frame(self, frame: Frame) -> None:
        """Missing depth is not an error, since a camera may drop single depth images."""
        scene, workspace = self._options
        if frame.depth is None:
            if workspace:
                self._warn_once("A frame has no depth, so none of its objects can be located inside `workspace`.")
        elif scene == "table" and not frame.has_distances:
            raise InputError("8-bit depth has no distances to fit a table to. Omit `scene`, or use 16-bit depth.")
        elif workspace and not frame.has_distances:
            raise InputError("8-bit depth has no distances. Omit `workspace`, or use 16-bit depth.")
        elif workspace and frame.intrinsics is None:
            raise InputError("`workspace` needs the colour camera's intrinsics. Pass `intrinsics` or `calibration`.")

    def check_plane(self, has_plane: bool) -> None:
        if self._options.scene == "table" and not has_plane:
            location = "inside `workspace`" if self._options.workspace else "in view"
            self._warn_once(
                "No table was found, so the salient objects are reported until there is one. "
                f"Check that part of its surface is {location} and has depth readings."
            )

    def _warn_once(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning(message)
