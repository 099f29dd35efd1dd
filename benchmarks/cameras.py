"""Several cameras on one engine, each at a fixed frame rate."""

import itertools
import threading
import time
from collections.abc import Generator

import numpy as np

from ..calibration.rig import Rig
from ..stream import Frame, Source
from .timing import Pairs


class ClockedCamera(Source):
    """Yields prepared frames at `fps`. As with a real camera, a frame that is not read within its period is dropped."""

    name, live = "camera", True

    def __init__(self, rig: Rig, pairs: Pairs, fps: int, phase: float) -> None:
        self.rig, self.frame_period, self._phase = rig, 1 / fps, phase
        self._frames = [Frame(*pair, rig=rig) for pair in pairs]
        self._stopping = threading.Event()

    def frames(self) -> Generator[Frame, None, None]:
        start = time.perf_counter() + self._phase * self.frame_period
        for index in itertools.count():
            delay = start + index * self.frame_period - time.perf_counter()
            if self._stopping.wait(max(delay, 0)):
                return
            if delay < -self.frame_period:
                self.dropped += 1
                continue
            frame = self._frames[index % len(self._frames)]
            frame.index, frame.timestamp = index, index * self.frame_period
            yield frame

    def interrupt(self) -> None:
        self._stopping.set()


def create_cameras(rig: Rig, pairs: Pairs, count: int, fps: int) -> list[Source]:
    """The cameras are not synchronised: each has a random phase."""
    return [ClockedCamera(rig, pairs, fps, phase) for phase in np.random.default_rng(0).random(count).tolist()]
