"""The camera's pose for each frame of a source."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..calibration.pose import Pose, validate_camera_pose
from ..calibration.trajectory import Trajectory
from ..support.errors import InputError
from .frame import Frame

logger = logging.getLogger(__name__)

MAX_OFFSET_SECONDS = 60  # between the first frame and its trajectory. Beyond it, their clocks differ


class CameraPoses:
    """Resolves one source's `camera_pose`: a `Pose`, a 4x4 matrix, a file, or a function of the timestamp."""

    def __init__(self, camera_pose: Any) -> None:
        self.input_file = Path(camera_pose) if isinstance(camera_pose, str | Path) else None
        if self.input_file:
            from ..calibration.files.poses import read_camera_pose

            camera_pose = read_camera_pose(self.input_file)
        self._source: Pose | Callable[[float], Any]
        self._source = camera_pose if callable(camera_pose) else validate_camera_pose(camera_pose)
        self.missing_count, self._has_assigned = 0, False

    def assign_pose(self, frame: Frame) -> bool:
        """Returns False if the pose is unknown. Such a frame is dropped, or it would be in other coordinates."""
        if frame.camera_pose is None and isinstance(self._source, Pose):
            frame.camera_pose = self._source
        elif frame.camera_pose is None and callable(self._source):
            if (pose := self._source(frame.timestamp or 0.0)) is None:
                self._report_missing_pose(frame)
                return False
            frame.camera_pose = validate_camera_pose(pose)
        self._has_assigned = True
        return True

    def _report_missing_pose(self, frame: Frame) -> None:
        name, timestamp = self.input_file or "`camera_pose`", frame.timestamp or 0.0
        if isinstance(self._source, Trajectory) and not self._has_assigned:
            start, end = self._source.timestamps[[0, -1]]
            if not start - MAX_OFFSET_SECONDS < timestamp < end:
                raise InputError(
                    f"{name} runs from {start:.3f} to {end:.3f} s, but frame {frame.index} is at {timestamp:.3f} s on "
                    f"the clock {frame.clock!r}. Write the trajectory's timestamps in seconds on that clock."
                )
        self.missing_count += 1
        if self.missing_count == 1:
            logger.warning("%s has no pose at %.3f s. Frames without a pose are dropped.", name, timestamp)


def resolve_camera_poses(camera_pose: Any, source_count: int) -> list[CameraPoses | None]:
    """One entry for each source. Cameras cannot share a pose, so several sources need a list."""
    if camera_pose is None:
        return [None] * source_count
    is_list = isinstance(camera_pose, list | tuple)
    if is_list and len(camera_pose) == source_count:
        return [None if entry is None else CameraPoses(entry) for entry in camera_pose]
    if source_count > 1 or (is_list and any(isinstance(entry, str | Path | Pose) for entry in camera_pose)):
        raise InputError(f"`camera_pose` needs one entry for each source, in their order: {source_count} in all.")
    return [CameraPoses(camera_pose)]
