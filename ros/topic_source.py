"""The source that subscribes to a camera driver's topics."""

import itertools
import math
import statistics
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from rosbags.serde import SerdeError

from ..calibration.files import Calibration, CalibrationArgument, get_calibration_paths
from ..stream.frame import Frame
from ..stream.sources import Source, State
from ..stream.sources.bags.message_store import Message
from ..stream.sources.bags.messages import COMPRESSED_IMAGE, IMAGE
from ..stream.sources.bags.ros_streams import create_capture, decode_frame
from ..stream.sources.bags.ros_topics import (
    RAW_DEPTH_NAME,
    TRANSPORT_PATTERN,
)
from ..stream.sources.pairing import Capture, Pair, pair_by_time
from ..support.concurrency import POLL_SECONDS, BoundedQueue
from ..support.defaults import MAX_SKEW
from ..support.errors import InputError, SaliencyError
from .client import create_qos, get_time_ns, subscribe_topic
from .faults import FaultLog
from .topic_calibration import RecentMessages, TopicCalibration

COLOUR_TOPIC = "/camera/camera/color/image_raw"
NO_DEPTH = "none"
SENSOR_QUEUE_DEPTH = 5  # as in the sensor-data profile
QUEUE_CAPACITY = 32  # images of both topics
MAX_RAW_BACKLOG = 2  # raw images need no decoding, so a short burst of them is delivered
STREAM_LAG_SECONDS = 0.5  # how far depth may arrive behind colour
STARTUP_SECONDS = 3.0  # the timeout of the first images, and then of their calibration
PERIOD_SAMPLE_COUNT, GAP_SAMPLE_COUNT = 3, 5  # of the first depth images, and of recent colour images
MESSAGE_ERRORS = SaliencyError, SerdeError, ValueError


class TopicSource(Source):
    """Colour and depth from ROS 2 topics, with the calibration from their camera_info topics and tf.

    A topic whose name ends in /compressed or /compressedDepth has CompressedImage messages. An unusable frame is
    dropped, and `fault` gives the reason.

    Args:
        node: An rclpy node, which another thread must spin.
        colour_topic: The default is that of realsense-ros.
        depth_topic: Aligned or unaligned depth, or "none". The default is the unaligned depth of realsense-ros.
        max_skew: The maximum seconds between paired colour and depth. Above it, a frame has no depth.
        calibration: Overrides the published calibration.
        depth_scale: Metres per depth unit. The default is millimetres, or metres for float depth.
        reliable: Whether to subscribe with reliable QoS instead of the best effort of sensor data.
        fps: The expected frame rate. Above 30, a CPU engine favours throughput over latency.

    Raises:
        SaliencyError: A topic name is invalid, or `depth_topic` cannot be derived from `colour_topic`.
    """

    live = True

    def __init__(
        self,
        node: Any,
        colour_topic: str | None = None,
        depth_topic: str | None = None,
        max_skew: float = MAX_SKEW,
        *,
        calibration: CalibrationArgument = None,
        depth_scale: float | None = None,
        reliable: bool = False,
        fps: int | None = None,
    ) -> None:
        self._node, self._max_skew, self.frame_period = node, max_skew, 1 / (fps or 30)
        self.name = self._colour_topic = _resolve_topic(node, colour_topic or COLOUR_TOPIC)
        self.has_depth = depth_topic != NO_DEPTH
        self._image_topics = [self.name]
        if self.has_depth:
            self._image_topics.append(_resolve_topic(node, depth_topic or _derive_depth_topic(self.name)))
        if self._image_topics[1:] == [self.name]:
            raise InputError(f"`colour_topic` and `depth_topic` are both {self.name}. Pass a different topic for each.")
        self._recent, self._faults = RecentMessages(), FaultLog()
        self._gaps: deque[float] = deque(maxlen=GAP_SAMPLE_COUNT)
        self._previous_timestamp = math.inf
        self._images: BoundedQueue[tuple[int, Message]] = BoundedQueue(QUEUE_CAPACITY, drop_oldest=True)
        self._received_count = self._read_count = 0  # of colour images
        self.outage = State.WAITING
        qos, overrides = create_qos(SENSOR_QUEUE_DEPTH, reliable), Calibration.from_geometry(calibration)
        self._calibration = TopicCalibration(node, self._recent, self._image_topics, qos, overrides)
        self._depth_scale = depth_scale or (overrides.depth_scale if overrides else None)
        self.input_files = get_calibration_paths(calibration)
        for topic in self._image_topics:
            type_name = COMPRESSED_IMAGE if TRANSPORT_PATTERN.search(topic) else IMAGE
            subscribe_topic(node, topic, type_name, qos, partial(self._receive_image, topic, type_name))

    @property
    def fault(self) -> str | None:
        """The reason why no frames are delivered, if it is known."""
        return self._faults.fault

    def frames(self) -> Generator[Frame, None, None]:
        max_backlog = 0 if any(map(TRANSPORT_PATTERN.search, self._image_topics)) else MAX_RAW_BACKLOG
        for index, pair in enumerate(self._read_pairs()):
            self._update_frame_period(pair[0].timestamp)
            if self.outage:
                self._wait_for_calibration()
                self.outage = None
            elif self._received_count - self._read_count > max_backlog:  # it would only delay the newer images
                self.overflow_count += 1
                continue
            try:
                frame = decode_frame(pair, index, self._max_skew, self._calibration.get_geometry(), self._depth_scale)
            except MESSAGE_ERRORS as error:
                self._calibration.is_stale = True  # the camera's mode may have changed
                self._drop_frame(error)
                continue
            self._faults.clear_fault()
            yield frame

    def interrupt(self) -> None:
        self._images.close(discard=True)

    def _receive_image(self, topic: str, type_name: str, data: bytes) -> None:
        self._recent.add_message(message := Message(topic, get_time_ns(self._node), data), type_name, 1)
        self._received_count += topic == self._colour_topic
        self._images.put((self._received_count, message))

    def _read_capture(self, timeout_seconds: float | None = None) -> Capture | None:
        while item := self._images.get(timeout_seconds):
            received_count, message = item
            is_depth = message.topic != self._colour_topic
            if not is_depth:
                self.overflow_count += received_count - self._read_count - 1
                self._read_count = received_count
            try:
                return create_capture(self._recent.parse_message(message), is_depth, message)
            except MESSAGE_ERRORS as error:
                self._drop_frame(error)
        return None

    def _read_pairs(self) -> Iterator[Pair]:
        first_captures = self._wait_for_images()
        captures = itertools.chain(first_captures, iter(self._read_capture, None))
        if not self.has_depth:
            return ((capture, None) for capture in captures)
        timestamps = [capture.timestamp for capture in first_captures if capture.is_depth]
        period = min(
            (later - earlier for earlier, later in itertools.pairwise(timestamps) if later > earlier), default=0
        )
        return pair_by_time(captures, period, self._max_skew + STREAM_LAG_SECONDS)

    def _wait_for_images(self) -> deque[Capture]:
        """Returns the first images, once they show that the topics are synchronised, or give the period of depth."""
        captures: deque[Capture] = deque(maxlen=QUEUE_CAPACITY)
        deadline, depth_count = time.monotonic() + STARTUP_SECONDS, 0
        while not self._images.closed:
            if capture := self._read_capture(POLL_SECONDS):
                others = (other.timestamp for other in captures if other.is_depth != capture.is_depth)
                is_synchronised, depth_count = capture.timestamp in others, depth_count + capture.is_depth
                captures.append(capture)
                if not self.has_depth or is_synchronised or (self._read_count and depth_count >= PERIOD_SAMPLE_COUNT):
                    return captures
            if time.monotonic() > deadline:
                deadline = time.monotonic() + STARTUP_SECONDS
                self._report_silent_topics()
        return deque()

    def _report_silent_topics(self) -> None:
        if silent_topics := [topic for topic in self._image_topics if topic not in self._recent.topics]:
            names = [
                name
                for name, type_names in self._node.get_topic_names_and_types()
                if {IMAGE, COMPRESSED_IMAGE} & set(type_names)
                and self._node.count_publishers(name)
                and not name.startswith(f"{self._node.get_fully_qualified_name()}/")
            ]
            self._faults.report_fault(
                f"No images have arrived on {' or '.join(silent_topics)}. Start the camera's driver, or change "
                f"`colour_topic` and `depth_topic`. Published image topics: {', '.join(names) or 'none'}."
            )

    def _wait_for_calibration(self) -> None:
        """camera_info and tf may arrive after the first images."""
        deadline = time.monotonic() + STARTUP_SECONDS
        while time.monotonic() < deadline and not self._images.closed:
            with suppress(*MESSAGE_ERRORS):
                if self._calibration.read_geometry(may_subscribe_tf=False).geometry:
                    return
            time.sleep(POLL_SECONDS / 4)

    def _update_frame_period(self, timestamp: float) -> None:
        """The stream would otherwise report a slow camera as stalled."""
        gap, self._previous_timestamp = timestamp - self._previous_timestamp, timestamp
        if gap > 0:
            self._gaps.append(gap)
            self.frame_period = statistics.median_low(self._gaps)

    def _drop_frame(self, error: Exception) -> None:
        self.dropped += 1
        self._faults.report_fault(f"Frames are dropped: {error}")


def _resolve_topic(node: Any, name: str) -> str:
    """Applies the node's namespace and remappings, since the name determines the type and the camera_info topic."""
    try:
        return node.resolve_topic_name(name)
    except Exception as error:  # the exception types of rclpy's extension module are private
        raise InputError(f"{name!r} is not a valid topic name. Check `colour_topic` and `depth_topic`.") from error


def _derive_depth_topic(colour_topic: str) -> str:
    namespace, separator, _ = colour_topic.rpartition("/color/")
    if not separator:
        raise InputError(f'Name the depth of {colour_topic} with `depth_topic`, or pass `depth_topic="{NO_DEPTH}"`.')
    return namespace + RAW_DEPTH_NAME + "/compressedDepth" * bool(TRANSPORT_PATTERN.search(colour_topic))
