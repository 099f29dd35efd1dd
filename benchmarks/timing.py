"""The input frames and the timing loop that the benchmarks share."""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..calibration.rig import Rig
from ..stream.sources.demo.scene import Scene

DISTINCT_FRAMES = 12
WARM_UP_FRAMES = 20
ROUNDS = 5  # candidates are interleaved, so that a slow period of the machine affects all of them
IDLE_POLL_SECONDS, IDLE_CORE_FRACTION, IDLE_TIMEOUT_SECONDS = 0.02, 0.2, 2.0

Pairs = Sequence[tuple[np.ndarray, np.ndarray]]


def render_scene_pairs(size: tuple[int, int]) -> tuple[Rig, Pairs]:
    """Colour and raw depth of the built-in scene."""
    scene = Scene(*size)
    views = (scene.render(step / 3) for step in range(DISTINCT_FRAMES))
    return scene.rig, [(view.rgb, view.depth) for view in views]


def measure_calls(call: Callable[[Any], object], inputs: Sequence[Any], count: int, period: float = 0) -> list[float]:
    """The seconds of `count` calls that cycle through `inputs`, and start at least `period` seconds apart."""
    latencies = []
    for item in itertools.islice(itertools.cycle(inputs), count):
        started = time.perf_counter()
        call(item)
        latencies.append(time.perf_counter() - started)
        if period > latencies[-1]:
            time.sleep(period - latencies[-1])
    return latencies


def wait_until_idle() -> None:
    """Waits for the previous candidate's threads to stop spinning, so that they cost the next one nothing."""
    deadline = time.monotonic() + IDLE_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        cpu_seconds = time.process_time()
        time.sleep(IDLE_POLL_SECONDS)
        if time.process_time() - cpu_seconds < IDLE_CORE_FRACTION * IDLE_POLL_SECONDS:
            return


def compute_percentiles(seconds: Sequence[float]) -> dict[str, float] | None:
    if not seconds:
        return None
    p50, p99 = (1000 * np.percentile(seconds, [50, 99])).tolist()
    return {"p50_ms": p50, "p99_ms": p99}
