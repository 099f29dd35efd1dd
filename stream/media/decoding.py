"""Selects a container's video stream, and converts its frames to RGB."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ...support.errors import SaliencyError
from ..frame import MAX_SIDE

_thread_state = threading.local()


@contextmanager
def open_video_file(path: Path, **arguments: Any) -> Iterator[tuple[Any, Any]]:
    """Yields the container and its video stream. An FFmpeg error in the block is raised as a SaliencyError."""
    import av
    from av.error import FFmpegError

    try:
        with av.open(str(path.absolute()), **arguments) as container:
            yield container, select_video_stream(container, str(path))
    except FFmpegError as error:
        raise SaliencyError(f"{path} is damaged or is not a video: {error.strerror}. Copy it again.") from error


def select_video_stream(container: Any, name: str) -> Any:
    stream = next(iter(container.streams.video), None)
    if stream is None or stream.codec_context is None:
        raise SaliencyError(f"{name} has no video stream that can be decoded. Convert it to H.264.")
    width, height = stream.codec_context.width, stream.codec_context.height
    if max(width, height) > MAX_SIDE:
        raise SaliencyError(f"{name} is {width}x{height}. The limit is {MAX_SIDE} pixels per side.")
    return stream


def convert_to_rgb(frame: Any, width: int | None = None) -> np.ndarray:
    """Uses the frame's colour matrix and range. `width` rescales the rows."""
    if not hasattr(_thread_state, "reformatter"):  # it caches its tables, and is not thread-safe
        from av.video.reformatter import VideoReformatter

        _thread_state.reformatter = VideoReformatter()
    return _thread_state.reformatter.reformat(frame, width, format="rgb24").to_ndarray()


class DisplayTransform:
    """The sample aspect ratio, rotation and reflection that a player applies to a stream. `frame` is its first."""

    def __init__(self, stream: Any, frame: Any) -> None:
        self._aspect_ratio = float(stream.sample_aspect_ratio or 1)
        side_data = frame.side_data.get("DISPLAYMATRIX")
        # A stored pixel (x, y) is displayed at (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist() if side_data else (1, 0, 0, 0, 1)
        self._is_transposed = abs(b) > abs(a)
        x_sign, y_sign = (c, b) if self._is_transposed else (a, d)
        self._flip_code = {(True, False): 1, (False, True): 0, (True, True): -1}.get((x_sign < 0, y_sign < 0))

    def convert_frame(self, frame: Any) -> np.ndarray:
        rgb = convert_to_rgb(frame, min(MAX_SIDE, max(1, round(frame.width * self._aspect_ratio))))
        if self._is_transposed:
            rgb = cv2.transpose(rgb)
        return rgb if self._flip_code is None else cv2.flip(rgb, self._flip_code)
