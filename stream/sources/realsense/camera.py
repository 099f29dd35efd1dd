"""`RealSenseCamera`, the live source that reconnects by serial number whenever its camera is lost."""

import itertools
import logging
import math
import threading
import time
from collections.abc import Generator
from typing import Any

from ....calibration.files import CalibrationArgument, get_calibration_paths
from ....calibration.rig import Rig
from ....support.concurrency import Backoff
from ....support.defaults import MAX_SKEW
from ....support.errors import SaliencyError
from ...frame import Frame
from ..base import Source, State
from ..pairing import decode_pair, pair_by_time
from .connection import Connection, NumberedCapture
from .devices import CameraNotFoundError, CameraUnavailableError, DeviceSearch
from .sdk import get_context
from .settings import CameraSettings, create_filters

logger = logging.getLogger(__name__)

MAX_START_ATTEMPTS = 3


class RealSenseCamera(Source):
    """A live RealSense camera, which reconnects after it is lost.

    Args:
        serial: The serial number. The default is the first camera.
        max_skew: The maximum seconds between paired colour and depth. Above it, a frame has no depth.
        context: The SDK context to search. The default is the package's shared context.
        settings: The modes, sensor options and depth filters.
        calibration: Overrides the camera's calibration.
        wait: Whether to wait for a camera that is initially absent or busy.
        give_up: The maximum seconds of an outage. The default is no limit.

    Raises:
        SaliencyError: The camera is absent and `wait` is false, or it does not support `settings`.
    """

    live = True

    def __init__(
        self,
        serial: str | None = None,
        max_skew: float = MAX_SKEW,
        context: Any = None,
        *,
        settings: CameraSettings | None = None,
        calibration: CalibrationArgument = None,
        wait: bool = False,
        give_up: float | None = None,
    ) -> None:
        self.name, self.serial = serial or "realsense", serial
        self.rig: Rig | None = None
        self.depth_scale: float | None = None
        self.input_files = get_calibration_paths(calibration)
        self._search = DeviceSearch(context or get_context())
        self._settings, self._calibration, self._max_skew = settings or CameraSettings(), calibration, max_skew
        self._wait, self._give_up_seconds = wait, math.inf if give_up is None else give_up
        self._stop_event = threading.Event()
        self._connection: Connection | None = None
        self._index = -1  # of the last frame
        create_filters(self._settings.filters)  # rejects an invalid filter before any wait
        try:
            self._connect()
        except CameraUnavailableError:
            if not wait:
                raise
            self.outage = State.WAITING

    def interrupt(self) -> None:
        """Makes `frames` return. It may be called from any thread."""
        self._stop_event.set()
        if connection := self._connection:
            connection.interrupt()

    def frames(self) -> Generator[Frame, None, None]:
        """Yields frames until `interrupt` is called. Raises SaliencyError if an outage exceeds `give_up`."""
        self._stop_event.clear()
        self._index = -1
        outage_start, backoff = 0.0, Backoff(self._stop_event)
        for attempt in itertools.count(1):
            previous_index = self._index
            try:
                failure = yield from self._read_frames(self._connection or self._connect())
            except SaliencyError as error:
                # After the first frame, even a rejected mode may be transient: a camera can reconnect on USB 2.
                if self._index < 0 and not (self._wait and isinstance(error, CameraUnavailableError)):
                    raise
                is_absent = isinstance(error, CameraNotFoundError)
                failure = f"Camera {self.name} is not connected." if is_absent else str(error)
            finally:
                self._connection = None  # the SDK lists a camera again only after its old handle is released
            if self._stop_event.is_set():
                return
            if self._index > previous_index or attempt == 1:
                outage_start = time.monotonic()
                backoff.reset()
            self._check_retry_limit(failure, attempt, time.monotonic() - outage_start)
            self.outage = State.RECONNECTING if self._index >= 0 else State.WAITING
            if not backoff.wait_for_retry(failure):
                return

    def _connect(self) -> Connection:
        device = self._search.find_device(self.serial)
        self._connection = connection = Connection(device, self._settings, self._calibration)
        self.name = self.serial = device.serial
        self.depth_scale = connection.depth_scale
        self.rig, self.frame_period = connection.rig, 1 / connection.colour.rate
        modes = f"colour {connection.colour}, depth {connection.depth}"
        self.notices = (f"{device.model or 'Camera'} {device.serial}: {modes}.{device.link_hint}",)
        return connection

    def _read_frames(self, connection: Connection) -> Generator[Frame, None, str]:
        """Yields the frames of one connection, and returns the reason why it ended."""
        is_auto_exposure = self._settings.exposure in (None, "auto")
        warm_up_count = round(self._settings.warm_up * connection.colour.rate) * is_auto_exposure
        previous: NumberedCapture | None = None
        with connection.start_sensors():
            self.depth_scale = connection.depth_scale
            self._search.clear_cache()
            captures = connection.read_captures(self._count_repeat)
            pairs = pair_by_time(captures, 1 / connection.depth.rate, self._max_skew)
            for pair in itertools.islice(pairs, warm_up_count, None):
                colour = pair[0]
                assert isinstance(colour, NumberedCapture)
                step = colour.number - previous.number if previous else 1
                drop_count = colour.drop_count - previous.drop_count if previous else 0
                self.rig, previous = connection.rig, colour
                frame = decode_pair(pair, self._index + step, self._max_skew, self.rig)
                if self.outage:
                    self._end_outage()
                self._index += step
                self.dropped += drop_count
                self.overflow_count += step - 1 - drop_count
                yield frame
        return f"Camera {self.name} sent no new {connection.silent_streams}."

    def _count_repeat(self) -> None:
        self.repeated += 1

    def _end_outage(self) -> None:
        self.reconnections += self.outage is State.RECONNECTING
        self.outage = None
        logger.info("Streaming from %s", self.notices[0])

    def _check_retry_limit(self, failure: str, attempt_count: int, outage_seconds: float) -> None:
        never_started = self._index < 0 and not self._wait and attempt_count >= MAX_START_ATTEMPTS
        if never_started or outage_seconds >= self._give_up_seconds:
            reset = f", or reset it with `rgbd-saliency devices --reset {self.serial}`" if self.serial else ""
            raise SaliencyError(f"{failure} Check its cable, plug it directly into a USB 3 port{reset}.")
