"""The Python work per frame on the GPU path. It needs no GPU: the driver and the engine do nothing."""

import itertools
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any
from unittest.mock import MagicMock, patch

import numpy as np
import warp as wp

from ..engines.contract import Context, ModelSpec, allocate_tensors
from ..stream import Detector, Frame, SaliencyStream, Source
from ..stream.inference import cuda_stream, processor, slots
from .timing import WARM_UP_FRAMES, compute_percentiles, render_scene_pairs

FRAME_SIZE = 16, 12  # so that copying pixels takes no time


class NullEngine:
    spec, description = ModelSpec(8, 8, (0.0,) * 3, (1.0,) * 3), "null"

    def __init__(self, *_: object) -> None:
        self.device = wp.get_device("cpu")

    def create_context(self) -> Context:
        return Context.from_tensors(allocate_tensors(self.spec, self.device), lambda _stream: None)


class NullDriver:
    def __getattr__(self, name: str) -> Callable[..., int]:
        setattr(self, name, lambda *_: 0)
        return getattr(self, name)


class LockstepSource(Source):
    """Yields each frame after the first only on request, so that none waits in a queue."""

    def __init__(self, frames: Iterator[Frame]) -> None:
        self._frames = frames
        self._requests: SimpleQueue[bool] = SimpleQueue()

    def frames(self) -> Generator[Frame, None, None]:
        yield next(self._frames)
        while self._requests.get():
            yield next(self._frames)

    def request_frame(self) -> None:
        self._requests.put(True)

    def interrupt(self) -> None:
        self._requests.put(False)


@contextmanager
def use_null_gpu() -> Iterator[None]:
    """Runs `CudaSlot` and `CudaStream` as they are, without the driver, kernels or inference beneath them."""
    warp, driver = MagicMock(ones=wp.ones), NullDriver()
    warp.capture_end.return_value.graph_exec = 0  # as a plain attribute, which is quick to read
    with (
        patch.multiple(processor, open_engine=NullEngine, CpuSlot=slots.CudaSlot),
        patch.multiple(slots, wp=warp, run_steps=lambda *_: None),
        patch.multiple(cuda_stream, wp=warp, _load_driver=lambda **_: driver),
    ):
        yield


def measure_overhead(frame_count: int) -> dict[str, dict[str, float] | None]:
    """The p50 and p99 time from a frame's submission until the caller has read its overlay."""
    rig, pairs = render_scene_pairs(FRAME_SIZE)
    frames: Any = itertools.cycle([Frame(*pair, rig=rig) for pair in pairs])
    count = WARM_UP_FRAMES + frame_count
    with use_null_gpu():
        detector, call_times = Detector(), [time.perf_counter()]
        for frame in itertools.islice(frames, count):
            _ = detector.predict(frame.rgb, frame.depth, rig=rig).overlay
            call_times.append(time.perf_counter())
        source, latencies = LockstepSource(frames), []
        with SaliencyStream(source, frames=count) as stream:
            for result in stream:
                _ = result.overlay
                latencies.append(result.age)
                source.request_frame()
        with SaliencyStream(frames, frames=count) as stream:
            read_times = [time.perf_counter() for result in stream if result.overlay.size]
    seconds = {
        "Detector.predict": np.diff(call_times),
        "SaliencyStream, one frame in flight": np.array(latencies),
        "SaliencyStream, interval at peak rate": np.diff(read_times),
    }
    return {name: compute_percentiles(values[-frame_count:].tolist()) for name, values in seconds.items()}
