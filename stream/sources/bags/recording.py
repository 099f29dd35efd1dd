"""`Recording`, the source that replays a bag."""

import itertools
from collections.abc import Generator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ....calibration.files import Calibration, CalibrationArgument, Geometry, get_calibration_paths, resolve_geometry
from ....calibration.rig import Rig
from ....support.defaults import MAX_SKEW
from ....support.errors import InputError, SaliencyError
from ...frame import Frame
from ..pairing import Capture, Pair, pair_by_time, pair_in_order
from ..replay import Excerpt, LazyFrame, Replay
from .bag import Bag, create_read_error
from .parts import DatabaseInUseError, is_potential_input, list_input_files
from .ros_extrinsics import resolve_direction
from .ros_streams import create_ros_streams, decode_frame
from .sdk_streams import SdkStreams, is_sdk_bag
from .streams import Streams

STREAM_LAG_SECONDS = 1.0  # how far a recorder may write one stream behind the other
SAMPLED_PAIR_RANGE = 0, 30, 10  # start, stop and step of the frames that test the direction of the extrinsics


class Recording(Replay):
    """Replays a RealSense SDK or ROS bag. It yields each colour frame exactly once, however slow the consumer is.

    Args:
        path: A .bag, .db3 or .mcap file, optionally zstd-compressed, or a directory of a bag's parts.
        max_skew: The maximum seconds between paired colour and depth. Above it, a frame has no depth.
        excerpt: The frames to replay. The default is all.
        calibration: Overrides the stored calibration.
        depth_scale: Metres per depth unit. It overrides the stored scale.
        colour_topic: The colour topic of a ROS bag that has several.
        depth_topic: The depth topic of a ROS bag that has several.

    Raises:
        SaliencyError: The bag is unreadable, lacks a stream or a required calibration, or has ambiguous topics.
    """

    def __init__(
        self,
        path: str | Path,
        max_skew: float = MAX_SKEW,
        *,
        excerpt: Excerpt | None = None,
        calibration: CalibrationArgument = None,
        depth_scale: float | None = None,
        colour_topic: str | None = None,
        depth_topic: str | None = None,
    ) -> None:
        self.path, self._max_skew, self._depth_scale = Path(path), max_skew, depth_scale
        self._calibration = Calibration.from_geometry(calibration)
        self.name = self.path.resolve().name
        try:
            self._bag = Bag(self.path)
            self._streams = streams = self._find_streams(colour_topic, depth_topic)
            if self._calibration and not (depth_scale or streams.has_depth_scale):
                self._depth_scale = self._calibration.depth_scale
            if self._calibration and streams.is_rectified:
                self._calibration = self._calibration.select_rectified()
            self._geometry = resolve_geometry(self._calibration, self._read_geometry, self._read_image_sizes)
        except SaliencyError:
            raise
        except Exception as error:  # each container library has its own exception types
            raise create_read_error(self.path, error) from error
        self.input_files = [*list_input_files(self.path, self._bag.parts), *get_calibration_paths(calibration)]
        self.rig = self._geometry if isinstance(self._geometry, Rig) else None
        self.frame_period, self.continuous = streams.frame_period, streams.continuous
        if streams.topic_summary:
            alignment = "aligned here" if self.rig else "taken as aligned"
            self.notices = (f"{streams.topic_summary}, {alignment}.", *self.notices)
        if not (self._depth_scale or streams.has_depth_scale):
            unit = "metres" if streams.has_float_depth else "millimetres"
            self.notices += (f"The bag states no depth unit, so depth is read as {unit}. `depth_scale` overrides it.",)
        super().__init__(self._bag.topics[streams.colour_topic].message_count, excerpt)

    def would_read(self, path: Path) -> bool:
        return is_potential_input(path, self.path, self._bag.parts)

    def _find_streams(self, colour_topic: str | None, depth_topic: str | None) -> Streams:
        if not is_sdk_bag(self._bag):
            return create_ros_streams(self._bag, colour_topic, depth_topic)
        if colour_topic or depth_topic:
            raise InputError(f"{self.path} is from the RealSense SDK, and has one camera. Omit the topic names.")
        return SdkStreams(self._bag)

    def _read_geometry(self) -> Geometry:
        try:
            geometry, notices, may_be_inverted = self._streams.read_calibration()
        except InputError as error:
            raise SaliencyError(f"{self.path} has an invalid calibration. Pass `calibration`. ({error})") from error
        if self._calibration and (self._calibration.is_complete or not isinstance(geometry, Rig)):
            # The calibration overrides the pose, and must not be rejected for contradicting an inverted one.
            return geometry.colour if isinstance(geometry, Rig) and may_be_inverted else geometry
        if may_be_inverted and isinstance(geometry, Rig):
            geometry, direction_notices = resolve_direction(geometry, self._sample_frames(geometry))
            notices += direction_notices
        self.notices = notices
        return geometry

    def _sample_frames(self, rig: Rig) -> list[Frame]:
        frames = []
        # Replay reports a damaged frame when it reaches it, after the frames before.
        with suppress(Exception), closing(self._streams.read_captures(None)) as captures:
            for pair in itertools.islice(pair_by_time(captures, 0, STREAM_LAG_SECONDS), *SAMPLED_PAIR_RANGE):
                frames.append(self._load_frame(pair, 0, rig))
        return frames

    def _read_image_sizes(self) -> tuple[Any, Any]:
        sizes = {}
        with closing(self._streams.read_captures(None)) as captures:
            while len(sizes) < 2:
                if (capture := next(captures)).is_depth not in sizes:
                    sizes[capture.is_depth] = capture.read().shape[1::-1]
        return sizes[False], None if self._streams.is_registered else sizes[True]

    def frames(self) -> Generator[Frame, None, None]:
        """Yields the frames in order. At corrupt data, raises SaliencyError after the frames that precede it."""
        with closing(self._bag):
            yield from super().frames()

    def _iterate_frames(self, first_index: int) -> Generator[LazyFrame, None, None]:
        streams, timeout_seconds = self._streams, self._max_skew + STREAM_LAG_SECONDS
        index, previous = 0, None
        try:
            start, index = self._bag.find_seek_point(streams.colour_topic, first_index, timeout_seconds)
            with closing(streams.read_captures(start)) as captures:
                pairs = pair_in_order(captures) if streams.is_paired else pair_by_time(captures, 0, timeout_seconds)
                for pair in pairs:
                    if previous and not streams.is_paired and _is_repeat(pair[0], previous):
                        self.repeated += index >= first_index
                    elif index >= first_index:
                        yield LazyFrame(index, partial(self._load_frame, pair, index, self._geometry))
                    index, previous = index + 1, pair[0]
        except DatabaseInUseError:
            raise
        except Exception as error:
            raise self._create_damage_error(index, error) from error
        if (read_error := self._bag.read_error) or index < self._frame_count:
            raise self._create_damage_error(index, read_error or "the remaining frames are missing") from read_error

    def _get_timestamp(self, index: int) -> float:
        try:
            start, skipped_count = self._bag.find_seek_point(self._streams.colour_topic, index, 0)
            with closing(self._streams.read_captures(start)) as captures:
                colours = (capture for capture in captures if not capture.is_depth)
                return next(itertools.islice(colours, index - skipped_count, None)).timestamp
        except Exception as error:
            raise self._create_damage_error(index, error) from error

    def _load_frame(self, pair: Pair, index: int, geometry: Geometry) -> Frame:
        try:
            return decode_frame(pair, index, self._max_skew, geometry, self._depth_scale)
        except InputError as error:
            raise SaliencyError(f"{self.path}, frame {index}: {error}") from error
        except Exception as error:
            raise self._create_damage_error(index, error) from error

    def _create_damage_error(self, index: int, cause: object) -> SaliencyError:
        total = f" of its {self._frame_count}" * (
            index + 1 < self._frame_count
        )  # otherwise the frame count is unreliable
        return SaliencyError(
            f"{self.path} is unreadable after {index}{total} colour frames. It is damaged, or its recorder was killed: "
            f"copy the original again. ({str(cause)[:200]})"
        )


def _is_repeat(capture: Capture, previous: Capture) -> bool:
    is_same_stamp = (capture.number, capture.timestamp) == (previous.number, previous.timestamp)
    return is_same_stamp and np.array_equal(capture.read(), previous.read())
