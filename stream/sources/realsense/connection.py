"""One streaming session of a camera, from opening its sensors until a stream times out, and its frame numbering."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ....calibration.files import CalibrationArgument, resolve_geometry
from ....calibration.rig import Rig
from ....support.concurrency import BoundedQueue
from ....support.errors import SaliencyError
from ..pairing import Capture
from .devices import CameraUnavailableError, Device
from .modes import choose_modes, read_rig
from .sdk import copy_frame, get_metadata, read_intrinsics
from .settings import CameraSettings, call_if_connected, create_filters, get_depth_scale

MAX_GAP_SECONDS = 2.0  # a longer interval within one connection is a step of the host's clock
START_TIMEOUT_SECONDS = 4.0
STREAM_TIMEOUT_SECONDS = 2.0
RELEASE_TIMEOUT_SECONDS = 2.0
QUEUE_CAPACITY = 8


@dataclass(frozen=True)
class NumberedCapture(Capture):
    """A colour image whose `number` never decreases, and is repeated only by a duplicate."""

    drop_count: int = 0  # frames that the camera has dropped in this connection, before this one


class _FrameNumbering:
    """Runs in the SDK's callback, before the capture queue. `period` is in seconds."""

    def __init__(self, period: float) -> None:
        self._period = period
        self._previous: tuple[int, float] | None = None  # the SDK's frame number, and the capture time
        self._number = self._drop_count = 0

    def number_capture(self, capture: Capture, frame: Any) -> NumberedCapture:
        # The driver's timestamp has no jitter from a late callback, unlike the SDK's host timestamp.
        seconds = (get_metadata(frame, "backend_timestamp") or frame.timestamp) / 1000
        if self._previous and capture.number != self._previous[0]:
            step, interval = capture.number - self._previous[0], seconds - self._previous[1]
            # Without the kernel's support for this metadata, the SDK numbers frames as they arrive, with no gaps.
            if step == 1 and interval <= MAX_GAP_SECONDS and get_metadata(frame, "frame_counter") is None:
                step = round(interval / self._period)
            self._number += max(1, step)
            self._drop_count += max(0, step - 1)
        self._previous = capture.number, seconds
        fields: dict[str, Any] = vars(capture) | {"number": self._number, "drop_count": self._drop_count}
        return NumberedCapture(**fields)


class Connection:
    """Reads the sensors directly. The SDK's pipeline repeats stale colour, and blocks for 15 s on a disconnect."""

    def __init__(self, device: Device, settings: CameraSettings, calibration: CalibrationArgument) -> None:
        self._device, self._settings = device, settings
        with self._convert_sdk_errors():
            self.colour, self.depth = choose_modes(device, settings)
            self.depth_scale = get_depth_scale(self.depth.sensor)
        self._is_shared_sensor = self.colour.sensor_index == self.depth.sensor_index
        self._numbering = _FrameNumbering(settings.get_colour_period(self.colour.rate, self._is_shared_sensor))
        sizes = self.colour.size, self.depth.size
        rig = resolve_geometry(calibration, lambda: read_rig(device, self.colour, self.depth), lambda: sizes)
        assert isinstance(rig, Rig)
        self.rig = rig
        self.silent_streams = ""  # the streams that timed out
        self._filters = create_filters(settings.filters)
        self._captures: BoundedQueue[Capture | Exception] = BoundedQueue(QUEUE_CAPACITY, drop_oldest=True)

    def interrupt(self) -> None:
        self._captures.close(discard=True)

    @contextmanager
    def start_sensors(self) -> Iterator[None]:
        modes = self.depth, self.colour
        sensors = {mode.sensor_index: mode.sensor for mode in modes}
        cleanup = ExitStack()
        try:
            with self._convert_sdk_errors():
                # Open before setting options, so that a camera in use by another program stays unchanged.
                for index, sensor in sensors.items():
                    sensor.open([mode.profile for mode in modes if mode.sensor_index == index])
                    cleanup.callback(call_if_connected, sensor.close)
                self._settings.apply_options(self.colour.sensor, self.depth.sensor, self._is_shared_sensor, cleanup)
                self.depth_scale = get_depth_scale(self.depth.sensor)  # a preset may have changed it
                for sensor in sensors.values():
                    sensor.start(self._receive_frame)
                    cleanup.callback(call_if_connected, sensor.stop)
            yield
        finally:
            self.interrupt()
            # After a USB error, the SDK can block in stop() indefinitely.
            release = threading.Thread(target=cleanup.close, name="saliency-release", daemon=True)
            release.start()
            release.join(RELEASE_TIMEOUT_SECONDS)

    def read_captures(self, on_repeat: Callable[[], None]) -> Iterator[Capture]:
        """Yields new images until either stream times out. A frozen stream repeats its frame number."""
        frame_numbers: dict[str, int] = {}
        deadlines = dict.fromkeys(("colour", "depth"), time.monotonic() + START_TIMEOUT_SECONDS)
        while not self._captures.closed:
            capture = self._captures.get(0.1)
            if isinstance(capture, Exception):
                with self._convert_sdk_errors():
                    raise capture
            now = time.monotonic()
            if capture is not None:
                stream = "depth" if capture.is_depth else "colour"
                if frame_numbers.get(stream) != capture.number:
                    frame_numbers[stream], deadlines[stream] = capture.number, now + STREAM_TIMEOUT_SECONDS
                    yield capture
                    consumer_seconds = time.monotonic() - now  # does not count towards the timeout
                    deadlines = {name: deadline + consumer_seconds for name, deadline in deadlines.items()}
                elif stream == "colour":
                    on_repeat()
            if min(deadlines.values()) < now:
                expired = (name for name, deadline in deadlines.items() if deadline < now + STREAM_TIMEOUT_SECONDS / 2)
                self.silent_streams = " or ".join(expired)
                return

    def _receive_frame(self, frame: Any) -> None:
        try:
            if self._filters and frame.is_depth_frame():
                frame = self._apply_filters(frame)
            capture = copy_frame(frame)
            self._captures.put(capture if capture.is_depth else self._numbering.number_capture(capture, frame))
        except Exception as error:  # the SDK would discard it
            self._captures.put(error)

    def _apply_filters(self, frame: Any) -> Any:
        for block in self._filters:
            frame = block.process(frame)
        if frame.as_video_frame().get_width() not in (self.depth.size[0], self.rig.depth.width):  # decimation
            self.rig = replace(self.rig, depth=read_intrinsics(frame.get_profile()))
        return frame

    @contextmanager
    def _convert_sdk_errors(self) -> Iterator[None]:
        try:
            yield
        except SaliencyError:
            raise
        except RuntimeError as error:
            holders = " and ".join(self._device.list_holders())
            hint = f"It is in use by {holders}: close that." if holders else "Close any other process that uses it."
            raise CameraUnavailableError(
                f"Camera {self._device.serial} cannot stream ({' '.join(str(error).split())}). "
                f"{hint}{self._device.link_hint}"
            ) from error
