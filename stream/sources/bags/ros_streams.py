"""The topic layout of realsense2_camera and other ROS camera drivers: their images and timestamps."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ....calibration.files import Geometry
from ....support.errors import InputError, SaliencyError
from ...frame import DEFAULT_DEPTH_SCALE, Frame
from ..pairing import Capture, Pair, decode_pair
from .bag import Bag
from .camera_info import read_camera
from .message_store import Message
from .messages import COMPRESSED_IMAGE, IMAGE, RGBD, decode_pixels, decode_rgb, get_stamp_ns, get_stamp_seconds
from .ros_calibration import MissingCalibrationError, find_calibration
from .ros_topics import choose_topics
from .streams import StoredCalibration, Streams, describe_missing_intrinsics

RATE_SAMPLE_COUNT = 8


@dataclass(frozen=True)
class RosCapture(Capture):
    """It keeps the header, because a float cannot represent nanoseconds since 1970."""

    stamp_ns: int | None = None
    frame_id: str | None = None


def create_ros_streams(bag: Bag, colour_topic: str | None, depth_topic: str | None) -> Streams:
    """Uses the node's combined RGBD topic if `colour_topic` names it, or if the bag has no image topics."""
    rgbd_topics = bag.list_topics(RGBD)
    if matches := [name for name in rgbd_topics if name.strip("/") == (colour_topic or "").strip("/")]:
        return RgbdStreams(bag, matches[0])
    if not rgbd_topics or bag.list_topics(IMAGE, COMPRESSED_IMAGE):
        return ImageStreams(bag, colour_topic, depth_topic)
    if len(rgbd_topics) > 1 or colour_topic:
        raise SaliencyError(f"Choose a camera of {bag.path} with `colour_topic`: {', '.join(rgbd_topics)}")
    return RgbdStreams(bag, rgbd_topics[0])


class ImageStreams(Streams):
    """Colour and depth on separate topics."""

    def __init__(self, bag: Bag, colour_topic: str | None, depth_topic: str | None) -> None:
        self._bag = bag
        self._colour, self._depth = colour, depth = choose_topics(bag, colour_topic, depth_topic)
        self.colour_topic, self.is_registered = colour.name, depth.is_registered
        self.has_float_depth = depth.is_float
        self.is_rectified = colour.is_rectified_colour
        self.frame_period = _estimate_period(bag, colour.name)
        self.topic_summary = f"Colour is {colour.name}. Depth is {depth.name}"

    def read_calibration(self) -> StoredCalibration:
        try:
            return find_calibration(self._bag, self._colour, self._depth)
        except MissingCalibrationError as error:
            raise SaliencyError(
                f"{self._depth.name} in {self._bag.path} is not aligned to colour, and the bag lacks {error}. "
                "Record the missing topics or aligned_depth_to_color, pass the directory of a split recording, "
                "or pass `calibration`."
            ) from error

    def read_captures(self, start: int | None) -> Generator[Capture, None, None]:
        for message in self._bag.read_until_error([self.colour_topic, self._depth.name], start):
            yield create_capture(self._bag.parse_message(message), message.topic == self._depth.name, message)


class RgbdStreams(Streams):
    """Each message contains colour, and depth that is aligned to it."""

    is_paired = is_registered = True

    def __init__(self, bag: Bag, topic: str) -> None:
        self._bag, self.colour_topic = bag, topic
        self.frame_period = _estimate_period(bag, topic)
        self.has_float_depth = bag.parse_first(topic).depth.encoding.upper() == "32FC1"

    def read_calibration(self) -> StoredCalibration:
        message = self._bag.parse_first(self.colour_topic)
        try:
            camera = read_camera(message.rgb_camera_info, (message.rgb.width, message.rgb.height), is_rectified=False)
        except InputError as error:
            return describe_missing_intrinsics(f"rgb_camera_info is unusable: {str(error).rstrip('.')}")
        return StoredCalibration(camera.intrinsics, tuple(f"rgb_camera_info {notice}" for notice in camera.notices))

    def read_captures(self, start: int | None) -> Generator[Capture, None, None]:
        for message in self._bag.read_until_error([self.colour_topic], start):
            rgbd = self._bag.parse_message(message)
            yield create_capture(rgbd.depth, True, message)
            yield create_capture(rgbd.rgb, False, message)


def create_capture(image: Any, is_depth: bool, message: Message) -> Capture:
    """By ROS's convention, which the node follows on every camera, 16-bit depth is in millimetres."""
    read = partial(decode_pixels if is_depth else decode_rgb, image)
    timestamp, header = _get_timestamp(image, message), (get_stamp_ns(image.header), image.header.frame_id)
    return RosCapture(read, is_depth, 0, timestamp, "ros_time", message.time / 1e9, DEFAULT_DEPTH_SCALE, *header)


def decode_frame(pair: Pair, index: int, max_skew: float, geometry: Geometry, depth_scale: float | None) -> Frame:
    """As `decode_pair`, but it keeps a ROS header. `depth_scale` overrides that of the depth image."""
    colour, depth = pair
    if depth and depth_scale:
        depth = replace(depth, depth_scale=depth_scale)
    frame = decode_pair((colour, depth), index, max_skew, geometry)
    if isinstance(colour, RosCapture):
        frame.stamp_ns, frame.frame_id = colour.stamp_ns, colour.frame_id
    return frame


def _get_timestamp(parsed: Any, message: Message) -> float:
    return get_stamp_seconds(parsed.header) or message.time / 1e9


def _estimate_period(bag: Bag, topic: str) -> float:
    messages = bag.read_first(topic, RATE_SAMPLE_COUNT)
    timestamps = [_get_timestamp(bag.parse_message(message), message) for message in messages]
    gaps = [gap for gap in np.diff(timestamps) if gap > 0]
    return float(np.median(gaps)) if gaps else 1 / 30
