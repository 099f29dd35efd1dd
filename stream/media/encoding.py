"""H.264 encoding of RGB images into a container."""

import math
from fractions import Fraction
from typing import Any

import cv2
import numpy as np

from ..frame import MAX_SIDE

# OpenCV's YUV encoding of sRGB. Chromium ignores the matrix unless all four are set.
COLOURS = {"colorspace": "smpte170m", "color_primaries": "bt709", "color_trc": "iec61966-2-1", "color_range": "tv"}
X264_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency"}  # zerolatency buffers no frames
TICKS_PER_SECOND = 90_000

Size = tuple[int, int]  # width, height


def compute_video_size(image: np.ndarray) -> Size:
    """Even sides, as 4:2:0 chroma requires. A panel can be wider than H.264 allows, and is then reduced."""
    reduction = max(1, image.shape[1] / MAX_SIDE)
    height, width = (2 * math.ceil(side / reduction / 2) for side in image.shape[:2])
    return width, height


def add_h264_stream(
    container: Any, encoder_name: str, options: dict[str, str], size: Size, frame_period: float, gop_seconds: float
) -> Any:
    rate = Fraction(1 / frame_period).limit_denominator(1001)
    stream = container.add_stream(encoder_name, rate, options | COLOURS)
    encoder = stream.codec_context
    encoder.width, encoder.height = size
    encoder.pix_fmt, encoder.gop_size = "yuv420p", math.ceil(gop_seconds * rate)
    encoder.time_base = Fraction(1, TICKS_PER_SECOND)
    return stream


def create_video_frame(stream: Any, image: np.ndarray, seconds: float) -> Any:
    import av

    image = letterbox_image(image, stream.codec_context.height, stream.codec_context.width)
    planes = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420), np.uint8)
    # In av 17, from_numpy_buffer garbles the colours of some sizes, such as 322x242.
    frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
    frame.pts = round(seconds * TICKS_PER_SECOND)
    return frame


def letterbox_image(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Scales `image` to fit if necessary, and centres it on black."""
    if image.shape[:2] == (height, width):
        return image
    scale = min(height / image.shape[0], width / image.shape[1])
    if not (0 <= height - image.shape[0] <= 1 and 0 <= width - image.shape[1] <= 1):
        size = [max(1, int(side * scale)) for side in image.shape[1::-1]]
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    rows, columns = height - image.shape[0], width - image.shape[1]
    return cv2.copyMakeBorder(image, rows // 2, rows - rows // 2, columns // 2, columns - columns // 2, 0)
