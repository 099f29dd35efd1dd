"""Writes frames in the RealSense SDK's .db3 layout."""

import errno
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from ....calibration.frames import get_frame_rig
from ....calibration.rig import Intrinsics
from ...frame import Frame
from ..replay import Timeline
from .messages import IMAGE, STRING, load_message_types
from .sdk_streams import FORMAT_VERSION, PACKAGE_TOPIC, RATIONAL_KEY

SCHEMA = """
PRAGMA page_size = 65536;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
PRAGMA wal_autocheckpoint = 1;
CREATE TABLE topics (id INTEGER PRIMARY KEY, name TEXT NOT NULL, type TEXT NOT NULL,
                     serialization_format TEXT NOT NULL, offered_qos_profiles TEXT NOT NULL);
CREATE TABLE messages (id INTEGER PRIMARY KEY, topic_id INTEGER NOT NULL, timestamp INTEGER NOT NULL,
                       data BLOB NOT NULL);
CREATE INDEX timestamp_idx ON messages (timestamp ASC);
"""
SDK_FILE_VERSION = 4
DEPTH_SENSOR, COLOUR_SENSOR = "/device_0/sensor_0", "/device_0/sensor_1"
DEPTH, COLOUR = f"{DEPTH_SENSOR}/Depth_0", f"{COLOUR_SENSOR}/Color_0"
# The SDK's name and ROS's for each pixel format, by bytes per pixel.
ENCODINGS = {1: ("Y8", "8UC1"), 2: ("Z16", "mono16"), 3: ("RGB8", "rgb8"), 4: ("DISTANCE", "DISTANCE")}
SDK_CLOCKS = ("hardware_clock", "system_time", "global_time")
RESERVED_FRAMES = 4  # of free disk space, so that the file can always be closed
RESERVED_BYTES = 2**20


class SourceDescription(NamedTuple):
    """The source properties that a recording stores."""

    name: str
    frame_period: float
    continuous: bool


class Db3Writer:
    """Each frame is one transaction of a write-ahead log, so a killed process loses none that was written."""

    def __init__(self, path: Path, source: SourceDescription) -> None:
        self._path, self._source = path, source
        self._fps = max(1, round(1 / source.frame_period))
        self._topic_ids: dict[str, int] = {}
        self._first_frame: Frame | None = None
        self._depth_format: tuple | None = None
        self._time, self._timeline = 0, Timeline(source.frame_period, 1e-6)
        with _convert_sqlite_errors():
            self._database = sqlite3.connect(path)
            self._database.executescript(SCHEMA)

    def accepts_frame(self, frame: Frame) -> bool:
        """Whether `frame` matches the file, which stores a single image size and calibration."""
        first = self._first_frame or frame
        is_same = (frame.rgb.shape, frame.rig, frame.intrinsics) == (first.rgb.shape, first.rig, first.intrinsics)
        return is_same and (frame.depth is None or self._depth_format in (None, (frame.depth.shape, frame.depth.dtype)))

    def write(self, frame: Frame) -> None:
        frame_bytes = frame.rgb.nbytes + (0 if frame.depth is None else frame.depth.nbytes)
        if shutil.disk_usage(self._path).free < RESERVED_FRAMES * frame_bytes + RESERVED_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        timestamp = frame.timestamp or 0.0
        self._time += round(1e9 * self._timeline.compute_gap(timestamp))
        with _convert_sqlite_errors(), self._database:
            if self._first_frame is None:
                self._write_device_info(frame)
            if frame.depth is not None:
                if self._depth_format is None:
                    self._write_depth_info(frame, frame.depth)
                depth_time = timestamp + (frame.skew or 0.0)
                self._write_image(DEPTH, frame, frame.depth, depth_time, depth_units=float(frame.depth_scale))
            self._write_image(COLOUR, frame, frame.rgb, timestamp)

    def close(self) -> None:
        """Leaves one plain file. If the checkpoint fails, the -wal file stays, and replay reads both."""
        with suppress(sqlite3.Error):
            self._database.execute("PRAGMA journal_mode = DELETE")
        self._database.close()

    def _write_device_info(self, frame: Frame) -> None:
        self._first_frame = frame
        self._write_message("/file_version", "std_msgs/msg/UInt32", 0, data=SDK_FILE_VERSION)
        kind = "rig" if frame.rig else "colour" if frame.intrinsics else "none"
        continuous = int(self._source.continuous)
        self._write_fields(PACKAGE_TOPIC, version=FORMAT_VERSION, calibration=kind, continuous=continuous)
        self._write_fields("/device_0/info", **{"Name": "rgbd-saliency", "Serial Number": quote(self._source.name)})
        self._write_sensor_info(COLOUR_SENSOR, "RGB Camera", "Frames_Queue_Size", 16)
        rig = get_frame_rig(frame)  # the SDK requires a rig, so `kind` records which parts are real
        self._write_stream_info(COLOUR, frame.rgb, rig.colour, rig.pose)

    def _write_depth_info(self, frame: Frame, depth: np.ndarray) -> None:
        self._depth_format = depth.shape, depth.dtype
        self._write_sensor_info(DEPTH_SENSOR, "Stereo Module", "Depth_Units", frame.depth_scale)
        self._write_stream_info(DEPTH, depth, get_frame_rig(frame).depth, np.eye(4))

    def _write_sensor_info(self, sensor: str, name: str, option: str, value: float) -> None:
        """The SDK cannot open a sensor that has no option."""
        self._write_fields(f"{sensor}/info", Name=name)
        self._write_message(f"{sensor}/option/{option}/value", STRING, 0, data=str(float(value)))
        self._write_message(f"{sensor}/option/{option}/description", STRING, 0, data=option.replace("_", " "))

    def _write_stream_info(self, stream: str, image: np.ndarray, camera: Intrinsics, pose: np.ndarray) -> None:
        self._write_fields(f"{stream}/info", encoding=_get_encodings(image)[0], fps=self._fps)
        pinhole = {key: float(getattr(camera, key)) for key in ("fx", "ppx", "fy", "ppy")}
        lens = {"model": _format_sdk_name(camera.distortion), "coeffs": _join_numbers(camera.coefficients)}
        if len(camera.coefficients) > 5:  # the SDK has no rational model, and five terms describe another lens
            lens = {"model": "None", "coeffs": _join_numbers([0] * 5), RATIONAL_KEY: lens["coeffs"]}
        self._write_fields(f"{stream}/camera_info", width=camera.width, height=camera.height, **pinhole, **lens)
        rotation, translation = _join_numbers(pose[:3, :3].T.flat), _join_numbers(pose[:3, 3])
        self._write_fields(f"{stream}/tf/ref_0", rotation=rotation, translation=translation)

    def _write_image(self, stream: str, frame: Frame, image: np.ndarray, seconds: float, **extra: float) -> None:
        types = load_message_types(False).types
        stamp = types["builtin_interfaces/msg/Time"](*divmod(self._time, 10**9))
        height, width = image.shape[:2]
        data = np.ascontiguousarray(image).reshape(-1).view(np.uint8)
        step, encoding = data.size // height, _get_encodings(image)[1]
        layout = {"height": height, "width": width, "step": step, "encoding": encoding, "is_bigendian": 0}
        header = types["std_msgs/msg/Header"](stamp, stream.rpartition("/")[2].partition("_")[0])
        self._write_message(f"{stream}/image/data", IMAGE, self._time, header=header, data=data, **layout)
        fields = {
            "Frame number": (frame.index or 0) + 1,
            "timestamp_domain": _format_sdk_name(frame.clock if frame.clock in SDK_CLOCKS else SDK_CLOCKS[0]),
            "system_time": 0.0,
            "timestamp": format(Decimal(str(float(seconds))).scaleb(3), "f"),
            "Actual Fps": 1000 * self._fps,  # the SDK's syncer splits pairs without it
            "clock": quote(frame.clock),
        }
        self._write_fields(f"{stream}/image/metadata", self._time, **fields, **extra)

    def _write_fields(self, topic: str, time: int = 0, /, **fields: object) -> None:
        self._write_message(topic, STRING, time, data=";".join(f"{key}={value}" for key, value in fields.items()))

    def _write_message(self, topic: str, message_type: str, time: int, /, **fields: Any) -> None:
        if topic not in self._topic_ids:
            self._topic_ids[topic] = topic_id = len(self._topic_ids) + 1
            self._database.execute("INSERT INTO topics VALUES (?, ?, ?, 'cdr', '')", (topic_id, topic, message_type))
        store = load_message_types(False)
        data = store.serialize_cdr(store.types[message_type](**fields), message_type)
        self._database.execute("INSERT INTO messages VALUES (NULL, ?, ?, ?)", (self._topic_ids[topic], time, data))


@contextmanager
def _convert_sqlite_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise OSError(str(error)) from error


def _get_encodings(image: np.ndarray) -> tuple[str, str]:
    return ENCODINGS[image[0, 0].nbytes]


def _format_sdk_name(name: str) -> str:
    return name.replace("_", " ").title()


def _join_numbers(numbers: Any) -> str:
    return ",".join(str(float(number)) for number in numbers)
