"""The topic layout written by the RealSense SDK, its Viewer and `Db3Writer`."""

import math
import re
import struct
from collections import defaultdict
from collections.abc import Generator
from contextlib import suppress
from functools import cached_property, partial
from itertools import groupby
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from ....calibration.rig import Intrinsics, Rig, build_pose_from_columns
from ....support.errors import InputError, SaliencyError
from ...frame import DEFAULT_DEPTH_SCALE, AssumedDepthScale
from ..pairing import Capture
from .bag import Bag
from .camera_info import parse_lens_model, read_intrinsics
from .message_store import Message
from .messages import convert_transform, decode_pixels, decode_rgb, get_stamp_seconds
from .streams import StoredCalibration, Streams, describe_missing_intrinsics

IMAGE_TOPIC = re.compile(r"(/device_0/sensor_\d+)/(Color|Depth)_\d+(?=/image/data(/compressed\w*)?$)")
PACKAGE_TOPIC = "/rgbd_saliency/info"
FORMAT_VERSION = 1
RATIONAL_KEY = "rational_coeffs"
CLOCK_SAMPLE_COUNT = 100


def is_sdk_bag(bag: Bag) -> bool:
    return "/file_version" in bag.topics


class _Stream(NamedTuple):
    is_depth: bool
    sensor_prefix: str
    prefix: str
    image_topic: str

    @property
    def metadata_topic(self) -> str:
        return f"{self.prefix}/image/metadata"


class SdkStreams(Streams):
    """A .bag contains ROS 1 messages. A .db3 stores most metadata as text, in the form `key=value;`."""

    def __init__(self, bag: Bag) -> None:
        self._bag = bag
        if len(bag.parts) > 1 and bag.topics["/file_version"].message_count > 1:  # named like 20240301_100000.bag
            raise SaliencyError(f"{bag.path} contains several recordings of the RealSense SDK. Pass one file.")
        self._colour, self._depth = self._find_stream("Color", "colour"), self._find_stream("Depth", "depth")
        self.colour_topic = self._colour.image_topic
        self.frame_period = 1 / rate if 0 < (rate := self._read_frame_rate()) < 1e6 else 1 / 30
        units = self._find_topic(rf"{self._depth.sensor_prefix}/option/Depth.Units/value")
        self._depth_scale = float(bag.parse_first(units).data) if units else DEFAULT_DEPTH_SCALE
        self.has_depth_scale = units is not None
        package_info = self._read_fields(PACKAGE_TOPIC) if PACKAGE_TOPIC in bag.topics else {}
        if (version := int(package_info.get("version", 0))) > FORMAT_VERSION:
            raise SaliencyError(f"{bag.path} has recording format {version}. Upgrade rgbd-saliency to read it.")
        self.is_paired, self.continuous = bool(package_info), package_info.get("continuous") != "0"
        self._calibration_kind = package_info.get("calibration", "rig")
        if package_info:
            self.has_float_depth = self._read_fields(f"{self._depth.prefix}/info")["encoding"] == "DISTANCE"

    def read_captures(self, start: int | None) -> Generator[Capture, None, None]:
        return self._read_ros1_captures(start) if self._bag.is_ros1 else self._read_ros2_captures(start)

    def _read_ros1_captures(self, start: int | None) -> Generator[Capture, None, None]:
        for message in self._bag.read_until_error(clocks := self._ros1_clocks, start):
            is_depth, clock = message.topic == self._depth.image_topic, clocks[message.topic]
            image, units = self._parse_ros1_image(message)
            read = partial(decode_pixels if is_depth else decode_rgb, image)
            timestamp, scale = get_stamp_seconds(image.header), units or self._depth_scale
            yield Capture(read, is_depth, image.header.seq, timestamp, clock, message.time / 1e9, scale)

    def _parse_ros1_image(self, message: Message) -> tuple[Any, float]:
        """Later SDKs add the depth units to the standard message."""
        from rosbags.serde import SerdeError

        with suppress(SerdeError):
            image = self._bag.parse_message(message._replace(data=memoryview(message.data)[:-4]))
            return image, struct.unpack("<f", message.data[-4:])[0]
        return self._bag.parse_message(message), 0.0

    @cached_property
    def _ros1_clocks(self) -> dict[str, str]:
        return {stream.image_topic: self._read_ros1_clock(stream) for stream in (self._colour, self._depth)}

    def _read_ros1_clock(self, stream: _Stream) -> str:
        """Returns the stream's final clock: its first frames may use another."""
        topic = stream.metadata_topic
        messages = self._bag.read_first(topic, CLOCK_SAMPLE_COUNT) if topic in self._bag.topics else []
        domains = [entry.value for entry in map(self._bag.parse_message, messages) if entry.key == "timestamp_domain"]
        return _convert_clock_name(domains[-1] if domains else "Hardware Clock")

    def _read_ros2_captures(self, start: int | None) -> Generator[Capture, None, None]:
        streams = self._depth, self._colour
        topics = [topic for stream in streams for topic in (stream.image_topic, stream.metadata_topic)]
        # An image and its metadata share their time.
        for _, group in groupby(self._bag.read_until_error(topics, start), key=lambda message: message.time):
            by_topic = defaultdict(list)
            for message in group:
                by_topic[message.topic].append(message)
            for stream in streams:
                for image, metadata in zip(by_topic[stream.image_topic], by_topic[stream.metadata_topic], strict=False):
                    yield self._create_ros2_capture(image, metadata, stream.is_depth)

    def _create_ros2_capture(self, image: Message, metadata: Message, is_depth: bool) -> Capture:
        def decode_image() -> np.ndarray:
            return (decode_pixels if is_depth else decode_rgb)(self._bag.parse_message(image))

        fields = _parse_fields(self._bag.parse_message(metadata))
        clock = unquote(fields["clock"]) if "clock" in fields else _convert_clock_name(fields["timestamp_domain"])
        timestamp = float(f"{fields['timestamp']}e-3")  # dividing would round it a second time
        if not math.isfinite(timestamp):
            raise ValueError(f"a frame's timestamp is {timestamp}")
        scale = float(fields.get("depth_units", 0)) or self._depth_scale
        if self.has_float_depth and scale != 1:  # it was converted to metres before it was recorded
            scale = AssumedDepthScale(scale)
        return Capture(decode_image, is_depth, int(fields["Frame number"]), timestamp, clock, image.time / 1e9, scale)

    def _find_stream(self, stream_type: str, label: str) -> _Stream:
        for topic in self._bag.topics:
            if (match := IMAGE_TOPIC.match(topic)) and match[2] == stream_type:
                return _Stream(stream_type == "Depth", match[1], match[0], topic)
        raise SaliencyError(f"{self._bag.path} contains no {label} frames. Record both colour and depth.")

    def _find_topic(self, pattern: str) -> str | None:
        return next((topic for topic in self._bag.topics if re.fullmatch(pattern, topic)), None)

    def _read_fields(self, topic: str) -> dict[str, str]:
        return _parse_fields(self._bag.parse_first(topic))

    def _read_frame_rate(self) -> int:
        topic = f"{self._colour.prefix}/info"
        if self._bag.is_ros1:  # an SDK message type that begins with the frame rate
            return struct.unpack_from("<I", self._bag.read_first(topic)[0].data)[0]
        return int(self._read_fields(topic)["fps"])

    def read_calibration(self) -> StoredCalibration:
        if self._calibration_kind == "none":
            return describe_missing_intrinsics("the recorded source had no intrinsics")
        try:
            colour = self._read_intrinsics(self._colour)
            if self._calibration_kind == "colour":
                return StoredCalibration(colour)
            pose = self._read_pose(self._colour) @ np.linalg.inv(self._read_pose(self._depth))
            return StoredCalibration(Rig.from_pose(colour, self._read_intrinsics(self._depth), pose))
        except InputError:
            raise
        except (KeyError, ValueError) as error:
            raise SaliencyError(f"{self._bag.path} has no calibration. Record again, or pass `calibration`.") from error

    def _read_intrinsics(self, stream: _Stream) -> Intrinsics:
        if self._bag.is_ros1:
            return read_intrinsics(self._bag.parse_first(f"{stream.prefix}/info/camera_info"))[0].validate_ranges()
        fields = self._read_fields(f"{stream.prefix}/camera_info")
        size = int(fields["width"]), int(fields["height"])
        fx, fy, ppx, ppy = (float(fields[key]) for key in ("fx", "fy", "ppx", "ppy"))
        lens = "brown_conrady" if RATIONAL_KEY in fields else parse_lens_model(fields["model"])
        coefficients = _parse_numbers(fields[RATIONAL_KEY if RATIONAL_KEY in fields else "coeffs"])
        if lens is None and any(coefficients):
            raise InputError(f"Its lens model {fields['model'][:50]!r} is not supported.")
        return Intrinsics(*size, fx, fy, ppx, ppy, lens or "none", coefficients).validate_ranges()

    def _read_pose(self, stream: _Stream) -> np.ndarray:
        """Returns the pose from the device's reference camera to the camera of `stream`."""
        message = self._bag.parse_first(self._find_topic(rf"{stream.prefix}/tf/\w+") or "")
        if self._bag.is_ros1:
            return convert_transform(message)
        fields = _parse_fields(message)
        return build_pose_from_columns(_parse_numbers(fields["rotation"]), _parse_numbers(fields["translation"]))


def _parse_fields(text: Any) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in text.data.split(";"))


def _parse_numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def _convert_clock_name(domain: str) -> str:
    return domain.lower().replace(" ", "_")
