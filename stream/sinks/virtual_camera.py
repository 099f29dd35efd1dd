"""The overlay as a camera that other programs can open."""

import logging
import sys
from typing import Any

from ...support.errors import InputError, SaliencyError, require_extra
from ..media.encoding import Size, compute_video_size, letterbox_image
from ..result import Result
from ..sources import Source
from .base import Sink

logger = logging.getLogger(__name__)

PROBE_SIZE = 640, 480
LINUX_REMEDY = (
    "Create a loopback device with `sudo apt install v4l2loopback-dkms` and "
    "`sudo modprobe v4l2loopback exclusive_caps=1`, and stop any other program that writes to it."
)
OBS_REMEDY = "Install OBS Studio, which provides the device, and stop its own virtual camera."


class VirtualCamera(Sink):
    """Sends the overlay to a virtual camera, for a video call. Frames of another size are letterboxed to the first.

    Args:
        device: A v4l2loopback device such as `/dev/video10`. The default is the first available one.

    Raises:
        SaliencyError: pyvirtualcam is not installed, or there is no usable device.
    """

    name = "the virtual camera"
    outputs = ("overlay",)
    drop_cause = "virtual_camera"

    def __init__(self, device: str | None = None) -> None:
        self._device, self._frame_period = device, 1 / 30
        self._camera: Any = None
        self._open_camera(PROBE_SIZE).close()  # the real size is unknown until the engine has loaded

    def for_source(self, source: Source, tag: str | None) -> Sink:
        if tag:
            raise InputError("A virtual camera shows one source. Run a separate stream for each.")
        self._frame_period = source.frame_period
        return self

    def write(self, result: Result) -> None:
        image = result.picture
        if self._camera is None:
            self._camera = self._open_camera(compute_video_size(image))
            logger.info("The virtual camera is %s", self._camera.device)
        self._camera.send(letterbox_image(image, self._camera.height, self._camera.width))

    def close(self) -> None:
        if self._camera is not None:
            self._camera.close()

    def _open_camera(self, size: Size) -> Any:
        with require_extra("virtual-camera", "A virtual camera"):
            from pyvirtualcam import Camera

        try:
            return Camera(*size, 1 / self._frame_period, device=self._device)
        except RuntimeError as error:
            reason = " ".join(str(error).partition(" Did you")[0].split()).rstrip(".")  # without its own remedy
            remedy = LINUX_REMEDY if sys.platform == "linux" else OBS_REMEDY
            if "permissions" in reason:
                remedy = "Add your user to the video group, and log in again."
            raise SaliencyError(f"Cannot open a virtual camera ({reason}). {remedy}") from error
