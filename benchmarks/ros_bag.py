"""Writes bags with the realsense2_camera node's topics, for replay benchmarks and tests."""

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import get_types_from_msg

from ..calibration.rig import Intrinsics, Rig
from ..stream.sources.bags.messages import load_message_types

COLOUR, DEPTH = "color/image_raw", "depth/image_rect_raw"
START_SECONDS = 1_700_000_000


class RosBag:
    """`container` is bag, bag-lz4, db3 or mcap. The last two are directories, whose compression mode is `zstd`."""

    def __init__(self, path: Path, container: str, zstd: str | None = None) -> None:
        self.is_ros1 = container.startswith("bag")
        self._store = load_message_types(self.is_ros1)
        self._connections: dict[str, Any] = {}
        self._message_count = 0
        self._writer: Any
        if self.is_ros1:
            self._writer = rosbag1.Writer(path)
            if container == "bag-lz4":
                self._writer.set_compression(rosbag1.Writer.CompressionFormat.LZ4)
        else:
            plugin = rosbag2.StoragePlugin["MCAP" if container == "mcap" else "SQLITE3"]
            self._writer = rosbag2.Writer(path, version=8, storage_plugin=plugin)
            if zstd:
                self._writer.set_compression(rosbag2.CompressionMode[zstd], rosbag2.CompressionFormat.ZSTD)

    def __enter__(self) -> "RosBag":
        self._writer.open()
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()

    def create_message(self, type_name: str, *values: Any, **fields: Any) -> Any:
        return self._store.types[type_name.replace("/", "/msg/")](*values, **fields)

    def create_header(self, seconds: float, frame_id: str) -> Any:
        stamp = self.create_message("builtin_interfaces/Time", *divmod(_convert_to_nanoseconds(seconds), 10**9))
        return self.create_message("std_msgs/Header", *[0] * self.is_ros1, stamp, frame_id)

    def write(self, topic: str, seconds: float, message: Any) -> None:
        type_name = message.__msgtype__
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(topic, type_name, typestore=self._store)
        serialise = self._store.serialize_ros1 if self.is_ros1 else self._store.serialize_cdr
        self._message_count += 1  # a recorder never assigns two messages the same time
        time = _convert_to_nanoseconds(seconds) + self._message_count
        self._writer.write(self._connections[topic], time, serialise(message, type_name))

    def create_image(self, header: Any, pixels: np.ndarray, encoding: str) -> Any:
        data, (height, width) = np.ascontiguousarray(pixels).reshape(-1).view(np.uint8), pixels.shape[:2]
        big_endian, step = int(pixels.dtype.byteorder == ">"), data.size // height
        return self.create_message("sensor_msgs/Image", header, height, width, encoding, big_endian, step, data)

    def create_compressed_image(self, header: Any, pixels: np.ndarray, image_format: str, preamble: bytes = b"") -> Any:
        suffix = ".jpg" if "jpeg" in image_format else ".png"
        encoded = encode_rvl(pixels) if image_format.endswith("rvl") else cv2.imencode(suffix, pixels)[1].tobytes()
        data = np.frombuffer(preamble + encoded, np.uint8)
        return self.create_message("sensor_msgs/CompressedImage", header, image_format, data)

    def create_camera_info(self, header: Any, camera: Intrinsics) -> Any:
        matrices = camera.matrix.ravel().astype(float), np.eye(3).ravel(), (camera.matrix @ np.eye(3, 4)).ravel()
        region = self.create_message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        size, lens = (camera.height, camera.width), ("plumb_bob", np.array(camera.coefficients))
        return self.create_message("sensor_msgs/CameraInfo", header, *size, *lens, *matrices, 0, 0, region)

    def create_extrinsics(self, rig: Rig) -> Any:
        type_name = "realsense2_camera/Extrinsics" if self.is_ros1 else "realsense2_camera_msgs/Extrinsics"
        definition = "std_msgs/Header header\n" * self.is_ros1 + "float64[9] rotation\nfloat64[3] translation"
        self._store.register(get_types_from_msg(definition, type_name.replace("/", "/msg/")))
        header = [self.create_header(0, "depth_to_color_extrinsics")] * self.is_ros1
        return self.create_message(type_name, *header, np.ravel(rig.rotation, order="F"), np.array(rig.translation))

    def write_camera(self, rig: Rig, pairs: Iterable[tuple], compressed: bool = False, name: str = "camera") -> None:
        """Writes the node's default topics for (colour, raw depth) `pairs` at 30 fps."""
        self.write(f"/{name}/extrinsics/depth_to_color", 0, self.create_extrinsics(rig))
        for index, (rgb, depth) in enumerate(pairs):
            seconds = index / 30
            depth_header = self.create_header(seconds, f"{name}_depth_optical_frame")
            colour_header = self.create_header(seconds, f"{name}_color_optical_frame")
            if compressed:
                depth_image = self.create_compressed_image(depth_header, depth, "16UC1; compressedDepth png", bytes(12))
                colour_image = self.create_compressed_image(colour_header, rgb[..., ::-1], "rgb8; jpeg compressed bgr8")
                self.write(f"/{name}/{DEPTH}/compressedDepth", seconds, depth_image)
                self.write(f"/{name}/{COLOUR}/compressed", seconds, colour_image)
            else:
                self.write(f"/{name}/{DEPTH}", seconds, self.create_image(depth_header, depth, "16UC1"))
                self.write(f"/{name}/{COLOUR}", seconds, self.create_image(colour_header, rgb, "rgb8"))
            self.write(f"/{name}/depth/camera_info", seconds, self.create_camera_info(depth_header, rig.depth))
            self.write(f"/{name}/color/camera_info", seconds, self.create_camera_info(colour_header, rig.colour))


def encode_rvl(depth: np.ndarray) -> bytes:
    """Encodes a uint16 image as the payload that follows the compressedDepth header."""
    numbers, previous = [], 0
    for is_reading, group in groupby(depth.ravel().tolist(), bool):
        run = list(group)
        numbers += [0, len(run)] if is_reading and not numbers else [len(run)]
        for reading in run if is_reading else ():
            numbers.append(2 * (reading - previous) if reading >= previous else 2 * (previous - reading) - 1)
            previous = reading
    nibbles = []
    for number in numbers if depth[-1, -1] else [*numbers, 0]:
        while number > 7:
            nibbles.append(number & 7 | 8)
            number >>= 3
        nibbles.append(number)
    words = np.reshape(nibbles + [0] * (-len(nibbles) % 8), (-1, 8)) @ 16 ** np.arange(7, -1, -1)
    return np.array([*depth.shape[::-1], *words], "<u4").tobytes()


def _convert_to_nanoseconds(seconds: float) -> int:
    return START_SECONDS * 10**9 + round(seconds * 1e9)
