"""Unpacks the raw pixel formats of cameras and bags."""

from typing import NamedTuple

import cv2
import numpy as np

from ...support.errors import InputError


class PixelFormat(NamedTuple):
    dtype: str
    channels: int
    to_rgb: int | None = None


# By SDK name, in ascending order of conversion cost.
COLOUR_FORMATS = {
    "rgb8": PixelFormat("u1", 3),
    "bgr8": PixelFormat("u1", 3, cv2.COLOR_BGR2RGB),
    "rgba8": PixelFormat("u1", 4, cv2.COLOR_RGBA2RGB),
    "bgra8": PixelFormat("u1", 4, cv2.COLOR_BGRA2RGB),
    "yuyv": PixelFormat("u1", 2, cv2.COLOR_YUV2RGB_YUY2),
    "uyvy": PixelFormat("u1", 2, cv2.COLOR_YUV2RGB_UYVY),
}
FORMATS = COLOUR_FORMATS | {"z16": PixelFormat("u2", 1), "distance": PixelFormat("f4", 1), "y8": PixelFormat("u1", 1)}
ROS_NAMES = {
    "8uc3": "bgr8",
    "yuv422_yuy2": "yuyv",
    "yuv422": "uyvy",
    "16uc1": "z16",
    "mono16": "z16",
    "32fc1": "distance",
    "8uc1": "y8",
    "mono8": "y8",
}


def unpack_pixels(
    data: np.ndarray, encoding: str, height: int, width: int, big_endian: bool = False, step: int | None = None
) -> np.ndarray:
    """Converts bytes, whose rows may be padded, to RGB or one channel. It returns a view of `data` if possible.

    `step` is the declared row length in bytes, without which a wrong size looks like padding.
    """
    name = encoding.lower()
    if (layout := FORMATS.get(ROS_NAMES.get(name, name))) is None:
        raise InputError(f"The encoding {encoding} is unsupported. Record {', '.join(COLOUR_FORMATS)}, 16UC1 or 32FC1.")
    stored_type = np.dtype(layout.dtype).newbyteorder(">" if big_endian else "<")
    row_bytes = width * layout.channels * stored_type.itemsize
    if step is not None and data.size not in (height * row_bytes, height * step):
        raise ValueError(f"{data.size} bytes do not match an image of {width}x{height}")
    rows = data.reshape(height, -1)[:, :row_bytes]
    pixels = rows.view(stored_type).reshape(height, width, layout.channels).astype(layout.dtype, copy=False)
    if layout.to_rgb is not None:
        return cv2.cvtColor(pixels, layout.to_rgb)
    return pixels[..., 0] if layout.channels == 1 else pixels
