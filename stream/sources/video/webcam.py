"""A webcam as a source, through OpenCV's backend for the platform."""

import os
import sys
import time
from collections.abc import Generator
from functools import partial
from pathlib import Path

import cv2

from ....calibration.files import CalibrationArgument
from ....support.errors import SaliencyError
from ...media.transport import ConnectionFailedError
from .base import LiveImage, LiveVideo
from .locations import resolve_device

MAX_FAILED_READS = 3  # OpenCV reports a corrupt JPEG as a failed read


class Webcam(LiveVideo):
    """A camera without depth, which reconnects after it is lost.

    Args:
        device: An index, or on Linux a path such as `/dev/video0`.
        resolution: The width and height. The default is the driver's choice near 640x480.
        fps: The requested frame rate. The driver selects the nearest one that it supports.
        calibration: The camera's intrinsics.
        wait: Whether to wait for a camera that is initially absent or busy.
        give_up: The maximum seconds of an outage. The default is no limit.

    Raises:
        SaliencyError: The camera is unavailable and `wait` is false, or it does not support `resolution`.
    """

    _remedy = "Check its cable, and close any other program that uses it."

    def __init__(
        self,
        device: int | str | Path = 0,
        resolution: tuple[int, int] | None = None,
        fps: int | None = None,
        *,
        calibration: CalibrationArgument = None,
        wait: bool = False,
        give_up: float | None = None,
    ) -> None:
        self._resolution, self._fps = resolution, fps
        self._device = resolve_device(device)
        self.name = f"video{self._device}" if isinstance(self._device, int) else Path(self._device).name
        super().__init__(calibration, wait, give_up)

    def _read_images(self) -> Generator[LiveImage, None, None]:
        if isinstance(self._device, str):
            _check_access(self._device)
        capture = cv2.VideoCapture(self._device, cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY)
        try:
            if not capture.isOpened():
                raise ConnectionFailedError(f"Camera {self._device} is busy, or is not a video capture device.")
            self._select_mode(capture)
            failure_count = 0
            while failure_count < MAX_FAILED_READS:
                has_image, bgr = capture.read()
                failure_count = 0 if has_image else failure_count + 1
                if has_image:
                    yield LiveImage(partial(cv2.cvtColor, bgr, cv2.COLOR_BGR2RGB), time.time(), "system_time")
            raise ConnectionFailedError(f"Camera {self._device} sent no image.")
        finally:
            capture.release()

    def _select_mode(self, capture: cv2.VideoCapture) -> None:
        if self._resolution or self._fps:
            # USB 2 lacks the bandwidth for uncompressed HD at 30 fps. A camera without MJPEG keeps its format.
            capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
        if self._resolution:
            capture.set(cv2.CAP_PROP_FRAME_WIDTH, self._resolution[0])
            capture.set(cv2.CAP_PROP_FRAME_HEIGHT, self._resolution[1])
            size = round(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), round(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
            if min(size) <= 0:
                raise ConnectionFailedError(f"Camera {self._device} was disconnected.")
            if size != tuple(self._resolution):
                raise SaliencyError(
                    f"Camera {self._device} does not support {self._resolution[0]}x{self._resolution[1]}. "
                    f"Its nearest mode is `resolution={size[0]}x{size[1]}`."
                )
        if self._fps:
            capture.set(cv2.CAP_PROP_FPS, self._fps)
        if (rate := capture.get(cv2.CAP_PROP_FPS)) > 0:
            self.frame_period = 1 / rate


def _check_access(path: str) -> None:
    """OpenCV does not report why a device cannot be opened."""
    try:
        os.close(os.open(path, os.O_RDWR))
    except FileNotFoundError:
        others = ", ".join(sorted(map(str, Path("/dev").glob("video*")))) or "none"
        raise ConnectionFailedError(f"Camera {path} is not connected (video devices: {others}).") from None
    except OSError as error:
        hint = " Its user must be in the video group." * isinstance(error, PermissionError)
        raise ConnectionFailedError(f"Camera {path} cannot be opened: {error.strerror}.{hint}") from None
