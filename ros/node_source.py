"""Gives the frames of any source a ROS header, and their camera pose from tf."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from typing import Any

from ..stream.frame import Frame
from ..stream.sources import Source
from ..stream.stats import Summary
from ..support.defaults import TRANSFORM_TIMEOUT_SECONDS
from .client import get_time_ns
from .faults import FaultLog
from .result_messages import OPTICAL_FRAME, get_stamp_ns
from .transforms import TransformBuffer, TransformError

UNIX_CLOCKS = ("global_time", "system_time", "ros_time")


@Source.register
class NodeSource:
    """A proxy of `source`. A frame whose clock is unrelated to ROS time is stamped with the node's clock.

    Args:
        frame_id: The colour camera's optical frame. The default is that of the input's header, if it has one.
        target_frame: The parent frame of `Frame.camera_pose`. A frame that tf cannot locate in it is dropped.
        transform_timeout: The seconds that a frame waits for its transform.
    """

    def __init__(
        self,
        node: Any,
        source: Source,
        frame_id: str | None = None,
        target_frame: str | None = None,
        transform_timeout: float = TRANSFORM_TIMEOUT_SECONDS,
    ) -> None:
        self._node, self._source, self._frame_id = node, source, frame_id
        self._target_frame, self._timeout_seconds = target_frame, transform_timeout
        self._transforms, self._faults = TransformBuffer(), FaultLog()
        self._missing_transform_count, self._is_interrupted = 0, False
        if target_frame:
            self._transforms.subscribe(node)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    @property
    def fault(self) -> str | None:
        """The reason why frames are being dropped, if they are."""
        return getattr(self._source, "fault", None) or self._faults.fault

    def add_drops(self, summary: Summary) -> Summary:
        """Adds the frames without a transform, which the stream never received."""
        count = self._missing_transform_count
        return replace(summary, drops=summary.drops | {"transform": count}) if count else summary

    def frames(self) -> Generator[Frame, None, None]:
        with closing(self._source.frames()) as frames:
            for frame in frames:
                if self._is_interrupted:  # the pipeline cannot end a loop that yields nothing
                    return
                self._assign_header(frame)
                if self._assign_pose(frame):
                    yield frame

    def interrupt(self) -> None:
        self._is_interrupted = True
        self._source.interrupt()

    def _assign_header(self, frame: Frame) -> None:
        frame.frame_id = self._frame_id or (OPTICAL_FRAME if frame.frame_id is None else frame.frame_id)
        if frame.timestamp is not None and frame.clock in UNIX_CLOCKS:
            frame.stamp_ns = get_stamp_ns(frame.stamp_ns, frame.timestamp)
        elif frame.stamp_ns is None:
            frame.stamp_ns = get_time_ns(self._node)

    def _assign_pose(self, frame: Frame) -> bool:
        if not self._target_frame:
            return True
        stamp_ns = frame.stamp_ns or get_time_ns(self._node)  # a driver may leave its stamps at 0
        try:
            lookup = frame.frame_id or "", self._target_frame, stamp_ns, self._timeout_seconds
            frame.camera_pose = self._transforms.find_pose(*lookup)
        except TransformError as error:
            self._missing_transform_count += 1
            self._faults.report_fault(
                f"Frames are dropped, because {error}. Publish the transform on the images' clock, "
                "or change `target_frame` or `transform_timeout`."
            )
            return False
        self._faults.clear_fault()
        return True
