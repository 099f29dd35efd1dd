"""The product compared with the baseline, on the same frames in one run: unaligned host arrays to a host overlay."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..calibration.rig import Rig
from ..engines.contract import Precision
from ..engines.select import EngineName, open_engine
from ..stream import Detector, Frame, SaliencyStream
from ..support.console import track_progress
from .baseline import BaselineScript, create_engine_network, create_onnx_runtime_network
from .cameras import ClockedCamera
from .lower_bounds import create_lower_bounds
from .software_camera import SoftwareCamera
from .timing import (
    ROUNDS,
    WARM_UP_FRAMES,
    Pairs,
    compute_percentiles,
    measure_calls,
    wait_until_idle,
)

PACED_WARM_UP_FRAMES = 5
PACED_ROUND_SECONDS = 2  # longer paced runs are interleaved, in rounds of at most this length


class Setup(NamedTuple):
    model: str | Path
    engine: EngineName
    precision: Precision


class BenchmarkConfig(NamedTuple):
    frame_count: int  # per round
    slot_counts: Sequence[int]
    camera_rates: Sequence[int]  # fps
    paced_seconds: float  # per camera rate


class Throughput(NamedTuple):
    fps: float
    latencies: Sequence[float]  # empty for a stream, where frames queue at the peak rate


class PacedRun(NamedTuple):
    latencies: Sequence[float]
    cpu_seconds: float  # of every thread, during and between those frames


class Candidate(NamedTuple):
    name: str  # a value of the JSON report, so it must not change
    measure_throughput: Callable[[int], Throughput]  # takes a frame count
    measure_paced: Callable[[int, int], PacedRun] | None = None  # takes a frame count and fps


def compare_setups(setups: Sequence[Setup], rig: Rig, pairs: Pairs, config: BenchmarkConfig) -> list[dict[str, Any]]:
    """For each setup, its engine's description and a row for each candidate. The first row is the baseline."""
    engines = [open_engine(*setup, 1) for setup in setups]
    groups = [
        list(_create_candidates(setup, engine, rig, pairs, config.slot_counts))
        for setup, engine in zip(setups, engines, strict=True)
    ]
    rounds: dict[Candidate, list[Throughput]] = {candidate: [] for group in groups for candidate in group}
    for candidate in track_progress([*rounds] * ROUNDS, "{}x{}".format(*rig.colour.size), ROUNDS * len(rounds)):
        wait_until_idle()
        rounds[candidate].append(candidate.measure_throughput(config.frame_count))
    paced = _measure_paced([*rounds], config)
    rows = [[_summarise_row(candidate, rounds[candidate], paced[candidate]) for candidate in group] for group in groups]
    return [
        {"engine": engine.description, "rows": [_add_ratios(row, group_rows[0]) for row in group_rows]}
        for engine, group_rows in zip(engines, rows, strict=True)
    ]


def _create_candidates(
    setup: Setup, engine: Any, rig: Rig, pairs: Pairs, slot_counts: Sequence[int]
) -> Iterator[Candidate]:
    frames, framesets = [Frame(*pair, rig=rig) for pair in pairs], SoftwareCamera(rig).create_framesets(pairs)
    networks = {"on our engine": create_engine_network(engine)}
    if engine.device.is_cpu:
        network, runtime = create_onnx_runtime_network(setup.model)
        sleeping_network = create_onnx_runtime_network(setup.model, allows_spinning=False)[0]
        networks = {runtime: network, "without spinning": sleeping_network, **networks}
    for name, network in networks.items():
        yield _create_call_candidate(f"usual script, {name}", BaselineScript(network, engine.spec), framesets)
    yield from _create_product_candidates(setup, "", frames, pairs, slot_counts)
    if "INT8" in engine.description and setup.precision != "fp32":
        fp32_setup = setup._replace(precision="fp32")
        if "INT8" not in open_engine(*fp32_setup, 1).description:  # a quantised file has no other form
            yield from _create_product_candidates(fp32_setup, ", FP32", frames, pairs, slot_counts)
    for name, call in create_lower_bounds(engine, rig.colour.size).items():
        yield Candidate(name, partial(_time_calls, call, frames))


def _create_product_candidates(
    setup: Setup, suffix: str, frames: Sequence[Frame], pairs: Pairs, slot_counts: Sequence[int]
) -> Iterator[Candidate]:
    detector = Detector(setup.model, setup.engine, precision=setup.precision)

    def predict(frame: Frame) -> np.ndarray:
        return detector.predict(frame.rgb, frame.depth, rig=frame.rig).overlay

    yield _create_call_candidate(f"Detector.predict{suffix}", predict, frames)
    for slots in slot_counts:
        create_stream = partial(SaliencyStream, **setup._asdict(), slots=slots)
        name = f"SaliencyStream, {slots} slot{'s' * (slots > 1)}{suffix}"
        paced = partial(_time_paced_stream, create_stream, frames[0].rig, pairs)
        yield Candidate(name, partial(_time_stream, create_stream, frames), paced)


def _create_call_candidate(name: str, call: Callable[[Any], object], inputs: Sequence[Any]) -> Candidate:
    return Candidate(name, partial(_time_calls, call, inputs), partial(_time_paced_calls, call, inputs))


def _time_calls(call: Callable[[Any], object], inputs: Sequence[Any], count: int) -> Throughput:
    latencies = measure_calls(call, inputs, WARM_UP_FRAMES + count)[WARM_UP_FRAMES:]
    return Throughput(count / sum(latencies), latencies)


def _time_paced_calls(call: Callable[[Any], object], inputs: Sequence[Any], count: int, fps: int) -> PacedRun:
    measure_calls(call, inputs, PACED_WARM_UP_FRAMES, 1 / fps)
    cpu_seconds = time.process_time()
    latencies = measure_calls(call, inputs, count, 1 / fps)
    return PacedRun(latencies, time.process_time() - cpu_seconds)


def _time_stream(create_stream: Callable[..., SaliencyStream], frames: Sequence[Frame], count: int) -> Throughput:
    with create_stream(itertools.cycle(frames), frames=WARM_UP_FRAMES + count) as results:
        times = [time.perf_counter() for result in results if result.overlay.size]
    return Throughput(count / (times[-1] - times[WARM_UP_FRAMES - 1]), [])


def _time_paced_stream(
    create_stream: Callable[..., SaliencyStream], rig: Any, pairs: Pairs, count: int, fps: int
) -> PacedRun:
    """A latency lasts until the consumer has the overlay, which is slightly longer than `Result.latency`."""
    # The additional frame keeps the stream's shutdown out of the last measured one.
    with create_stream(ClockedCamera(rig, pairs, fps, 0), frames=PACED_WARM_UP_FRAMES + count + 1) as results:
        samples = [(result.age, time.process_time()) for result in results if result.overlay.size]
    latencies, cpu_times = zip(*samples[PACED_WARM_UP_FRAMES - 1 : -1], strict=True)
    return PacedRun(latencies[1:], cpu_times[-1] - cpu_times[0])


def _measure_paced(
    candidates: Sequence[Candidate], config: BenchmarkConfig
) -> dict[Candidate, dict[int, list[PacedRun]]]:
    runs = {candidate: {fps: [] for fps in config.camera_rates} for candidate in candidates}
    round_count = math.ceil(config.paced_seconds / PACED_ROUND_SECONDS)
    schedule = [*itertools.product(config.camera_rates, candidates)] * round_count
    for fps, candidate in track_progress(schedule, "At camera rates", len(schedule)):
        if candidate.measure_paced:
            wait_until_idle()
            frame_count = max(1, round(fps * config.paced_seconds / round_count))
            runs[candidate][fps].append(candidate.measure_paced(frame_count, fps))
    return runs


def _summarise_row(candidate: Candidate, rounds: list[Throughput], paced: dict[int, list[PacedRun]]) -> dict[str, Any]:
    return {
        "name": candidate.name,
        "frames_per_second": float(np.median([throughput.fps for throughput in rounds])),
        "back_to_back": compute_percentiles([latency for throughput in rounds for latency in throughput.latencies]),
        "paced": {fps: _summarise_paced_runs(runs) for fps, runs in paced.items()},
    }


def _summarise_paced_runs(runs: list[PacedRun]) -> dict[str, float] | None:
    latencies = [latency for run in runs for latency in run.latencies]
    if (percentiles := compute_percentiles(latencies)) is None:
        return None
    return {**percentiles, "cpu_ms": 1000 * sum(run.cpu_seconds for run in runs) / len(latencies)}


def _add_ratios(row: dict[str, Any], baseline: dict[str, Any]) -> dict[str, Any]:
    """A ratio above 1 is better than the baseline. For a time, it is the baseline's divided by the row's."""

    def add_time_ratios(times: dict[str, float] | None, baseline_times: dict[str, float]) -> dict[str, Any] | None:
        if times is None:
            return None
        # A short run can take no CPU time on a coarse clock, such as that of Windows.
        ratios = {name: baseline_times[name] / value if value else None for name, value in times.items()}
        return times | {name.replace("_ms", "_ratio"): ratio for name, ratio in ratios.items()}

    return row | {
        "throughput_ratio": row["frames_per_second"] / baseline["frames_per_second"],
        "back_to_back": add_time_ratios(row["back_to_back"], baseline["back_to_back"]),
        "paced": {fps: add_time_ratios(times, baseline["paced"][fps]) for fps, times in row["paced"].items()},
    }
