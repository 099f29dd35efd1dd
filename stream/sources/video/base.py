"""The frames of a source without depth, and the base of the live ones, which reconnect."""

import logging
import math
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Generator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from ....calibration.files import CalibrationArgument, get_calibration_paths
from ....calibration.files.calibration import Calibration
from ....calibration.rig import Intrinsics
from ....support.concurrency import Backoff, BoundedQueue
from ....support.errors import SaliencyError
from ...frame import Frame, split_geometry
from ...media.transport import ConnectionFailedError
from ..base import Source, State

logger = logging.getLogger(__name__)

RELEASE_TIMEOUT_SECONDS = 0.5


class ColourFrameFactory:
    """Creates frames without depth, with the intrinsics of `calibration` if there is one."""

    def __init__(self, calibration: CalibrationArgument) -> None:
        self._calibration = Calibration.from_geometry(calibration)
        self._intrinsics: dict[tuple[int, int], Intrinsics | None] = {}

    def create_frame(self, rgb: np.ndarray, timestamp: float, clock: str = "source") -> Frame:
        size = rgb.shape[1], rgb.shape[0]
        if self._calibration and size not in self._intrinsics:
            self._intrinsics[size] = split_geometry(self._calibration.apply(size, None))[1]
        return Frame(rgb, None, intrinsics=self._intrinsics.get(size), timestamp=timestamp, clock=clock, skew=None)


class LiveImage(NamedTuple):
    """An image that is converted to RGB only if it is not dropped."""

    convert: Callable[[], np.ndarray]
    timestamp: float
    clock: str


class LiveVideo(Source):
    """A capture thread reads continuously and keeps only the newest image, so no backlog adds latency.

    `frames` waits for that thread's queue and never for the device, so `interrupt` takes effect at once.
    """

    live = True
    has_depth = False
    _remedy: str  # the last sentence of a connection error

    def __init__(self, calibration: CalibrationArgument, wait: bool, give_up: float | None) -> None:
        self.input_files = get_calibration_paths(calibration)
        self._factory = ColourFrameFactory(calibration)
        self._give_up_seconds = math.inf if give_up is None else give_up
        self._interrupt_capture: Callable[[], None] = lambda: None
        try:
            with closing(self._read_images()) as images:
                height, width = self._factory.create_frame(next(images).convert(), 0.0).rgb.shape[:2]
            self.notices = (f"{self.name}: {width}x{height} at {1 / self.frame_period:.4g} fps, without depth.",)
        except ConnectionFailedError as error:
            if not wait:
                raise ConnectionFailedError(f"{error} {self._remedy} To wait for it, pass `wait=True`.") from None
            self.outage = State.WAITING

    @abstractmethod
    def _read_images(self) -> Generator[LiveImage, None, None]:
        """Opens one connection, sets `frame_period`, and yields images. It ends only by raising."""

    def interrupt(self) -> None:
        """Makes `frames` return. It may be called from any thread."""
        self._interrupt_capture()

    def frames(self) -> Generator[Frame, None, None]:
        """Yields frames until `interrupt` is called. Raises SaliencyError if an outage exceeds `give_up`."""
        queue: BoundedQueue[tuple[int, LiveImage] | Exception] = BoundedQueue(1, drop_oldest=True)
        stop_event = threading.Event()

        def interrupt_capture() -> None:
            stop_event.set()
            queue.close(discard=True)

        def run_capture() -> None:
            try:
                self._capture_images(queue.put, stop_event)
            except Exception as error:
                queue.put(error)

        self._interrupt_capture = interrupt_capture
        thread = threading.Thread(target=run_capture, name="saliency-capture", daemon=True)
        thread.start()
        try:
            for item in queue:
                if isinstance(item, Exception):
                    raise item
                index, image = item
                frame = self._factory.create_frame(image.convert(), image.timestamp, image.clock)
                frame.index, self.overflow_count = index, queue.dropped
                yield frame
        finally:
            interrupt_capture()
            thread.join(RELEASE_TIMEOUT_SECONDS)  # a blocked thread closes its connection after the read timeout

    def _capture_images(self, put: Callable[[tuple[int, LiveImage]], bool], stop_event: threading.Event) -> None:
        index, outage_start, backoff = 0, time.monotonic(), Backoff(stop_event)
        while True:
            try:
                with closing(self._read_images()) as images:
                    for image in images:
                        if self.outage and not stop_event.is_set():
                            self.reconnections += self.outage is State.RECONNECTING
                            self.outage = None
                            logger.info("Streaming from %s", self.name)
                        if not put((index, image)):
                            return
                        index, outage_start = index + 1, time.monotonic()
                        backoff.reset()
            except ConnectionFailedError as error:
                if stop_event.is_set():
                    return
                if time.monotonic() - outage_start >= self._give_up_seconds:
                    raise SaliencyError(f"{error} {self._remedy}") from None
                self.outage = State.RECONNECTING if index else State.WAITING
                if not backoff.wait_for_retry(str(error)):
                    return
