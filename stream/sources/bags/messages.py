"""Deserialises ROS messages, and converts images and transforms to arrays."""

import math
import re
from functools import cache
from typing import Any

import cv2
import numpy as np

from ....calibration.pose import Pose
from ....support.errors import InputError
from ..images.decoding import decode_colour, decode_unchanged
from ..pixels import unpack_pixels
from .compression import decompress_message
from .rvl import decode_rvl

IMAGE, COMPRESSED_IMAGE = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
CAMERA_INFO, STRING = "sensor_msgs/msg/CameraInfo", "std_msgs/msg/String"
TRANSFORM_TYPES, RGBD = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage"), "realsense2_camera_msgs/msg/RGBD"
EXTRA_TYPES = {
    **dict.fromkeys(TRANSFORM_TYPES, "geometry_msgs/TransformStamped[] transforms"),
    RGBD: "std_msgs/Header header\nsensor_msgs/CameraInfo rgb_camera_info\nsensor_msgs/CameraInfo depth_camera_info\n"
    "sensor_msgs/Image rgb\nsensor_msgs/Image depth",
}
SDK_ZSTD_FORMAT = re.compile(r"(\w+); zstd; (\d+)x(\d+)")  # for pixel formats that PNG cannot store
DEPTH_HEADER_BYTES = 12  # compressedDepth puts a format number and two quantisation terms before the image


@cache
def load_message_types(is_ros1: bool) -> Any:
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    for message_type in EXTRA_TYPES.keys() - store.types.keys():
        store.register(get_types_from_msg(EXTRA_TYPES[message_type], message_type))
    return store


def deserialise_message(data: bytes | memoryview, message_type: str, is_ros1: bool) -> Any:
    """The returned message's arrays are views of `data`."""
    store = load_message_types(is_ros1)
    if is_ros1:
        return store.deserialize_ros1(memoryview(data), message_type)
    return store.deserialize_cdr(memoryview(decompress_message(data)), message_type)


def get_stamp_ns(header: Any) -> int:
    return header.stamp.sec * 10**9 + header.stamp.nanosec


def get_stamp_seconds(header: Any) -> float:
    return header.stamp.sec + header.stamp.nanosec / 1e9


def decode_pixels(image: Any) -> np.ndarray:
    """Decodes an Image or a CompressedImage, preserving its dtype and channel count."""
    if image.__msgtype__ == IMAGE:
        return unpack_pixels(image.data, image.encoding, image.height, image.width, image.is_bigendian, image.step)
    if match := SDK_ZSTD_FORMAT.match(image.format):
        data = np.frombuffer(decompress_message(image.data.data), np.uint8)
        return unpack_pixels(data, match[1], int(match[3]), int(match[2]))
    if "compressedDepth" not in image.format:
        return decode_unchanged(image.data)
    decode = decode_rvl if "compressedDepth rvl" in image.format else decode_unchanged
    depth = decode(image.data[DEPTH_HEADER_BYTES:])
    if not image.format.startswith("32F"):
        return depth
    numerator, offset = np.frombuffer(image.data, "<f4", 2, 4)  # float depth is stored as quantised inverse depth
    return np.divide(numerator, depth - offset, out=np.zeros(depth.shape, np.float32), where=depth > 0)


def decode_rgb(image: Any) -> np.ndarray:
    if image.__msgtype__ == IMAGE or SDK_ZSTD_FORMAT.match(image.format):
        pixels = decode_pixels(image)
        return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    rgb = decode_colour(image.data)
    # The word after "compressed" is the order in which the channels were passed to OpenCV's encoder.
    return rgb[..., ::-1] if "compressed rgb" in image.format else rgb


def convert_transform(transform: Any) -> np.ndarray:
    quaternion, translation = transform.rotation, transform.translation
    x, y, z, w = quaternion.x, quaternion.y, quaternion.z, quaternion.w
    if not abs((norm := math.hypot(x, y, z, w)) - 1) < 0.1:
        raise InputError("A transform's quaternion does not have unit length.")
    return Pose((translation.x, translation.y, translation.z), (x / norm, y / norm, z / norm, w / norm)).matrix
