"""The accumulation of a run's timings, and the report that the table and the page are rendered from."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from typing import Any, NamedTuple

import numpy as np

from ...engines.system.description import describe_machine
from ...support.file_registry import FileRegistry
from ..stage_timer import StageTimer
from ..stats import CAMERA_DROPS, LatencyHistogram, Summary

VERSION = 2
RECENT_FRAMES = 2000
SLOWEST_FRAMES = 10
PERIOD_COUNT = 240  # at most; when all are used, their length doubles
SENSOR, PICKUP = "sensor to host", "waiting for the reader"
BINS_PER_DECADE = 24
TIMELINE_FRAMES = 12
QUEUED_STAGES = ("staging", "waiting", "delivery")  # in these, no slot processes the frame
SATURATED_LOAD = 0.85
TOLERATED_DROP_FRACTION = 0.1


class RunContext(NamedTuple):
    settings: dict[str, Any]
    slot_count: int  # of all sources
    is_paced: bool  # whether frames arrive at the source's rate, as from a camera
    load_seconds: float
    summarise: Callable[[], Summary]
    files: FileRegistry


class TimedFrame(NamedTuple):
    camera: str
    frame_index: int
    timer: StageTimer
    read_at: float

    @property
    def arrival(self) -> float:
        return self.timer.timestamps[0]


class Span(NamedTuple):
    """Work on one frame outside its stages, by a source, a sink or the user's loop."""

    worker: str
    start: float
    end: float


class TimingStats:
    """It takes frames in batches, which amortises the cost of NumPy calls."""

    def __init__(self) -> None:
        self.latency = LatencyHistogram()
        self.stages: dict[str, LatencyHistogram] = defaultdict(LatencyHistogram)
        self.around: dict[str, LatencyHistogram] = defaultdict(LatencyHistogram)
        self.workers: dict[str, LatencyHistogram] = defaultdict(LatencyHistogram)
        self.recent_frames: deque[TimedFrame] = deque(maxlen=RECENT_FRAMES)
        self.recent_spans: deque[Span] = deque(maxlen=4 * RECENT_FRAMES)
        self.slowest: list[TimedFrame] = []
        self.start = self.end = 0.0
        self.period_seconds = 1 / 64
        self.periods = np.zeros((3, PERIOD_COUNT))  # frame counts, total latencies and maximum latencies

    def add_frames(self, frames: Sequence[TimedFrame]) -> None:
        if not frames:
            return
        self.recent_frames += frames
        self.start, self.end = self.start or min(frame.arrival for frame in frames), frames[-1].read_at
        groups: dict[tuple[str, ...], list[TimedFrame]] = defaultdict(list)
        for frame in frames:
            groups[tuple(frame.timer.stages)].append(frame)
        for stages, group in groups.items():
            self._add_group(stages, group)
        # A camera's clock can run ahead of the host's, which makes the delay meaningless.
        if delays := [delay for frame in frames if (delay := frame.timer.sensor_delay) is not None and delay >= 0]:
            self.around[SENSOR].extend(np.array(delays))

    def add_spans(self, spans: Sequence[Span]) -> None:
        self.recent_spans += spans
        seconds = defaultdict(list)
        for worker, start, end in spans:
            if end > self.start > 0:
                seconds[worker].append(end - start)
        for worker, durations in seconds.items():
            self.workers[worker].extend(np.array(durations))

    def _add_group(self, stages: tuple[str, ...], frames: Sequence[TimedFrame]) -> None:
        timestamps = np.array([[*frame.timer.timestamps, frame.read_at] for frame in frames])
        seconds, latencies = np.diff(timestamps), timestamps[:, -2] - timestamps[:, 0]
        for stage in dict.fromkeys(stages):
            self.stages[stage].extend(seconds[:, :-1][:, np.array(stages) == stage].sum(axis=1))
        self.around[PICKUP].extend(seconds[:, -1])
        self.latency.extend(latencies)
        candidates = [frames[index] for index in latencies.argsort()[-SLOWEST_FRAMES:]]
        self.slowest = heapq.nlargest(SLOWEST_FRAMES, self.slowest + candidates, key=lambda frame: frame.timer.total)
        times = (timestamps[:, 0] - self.start).clip(0)
        while times.max() >= PERIOD_COUNT * self.period_seconds:
            pairs, self.periods = self.periods.reshape(3, -1, 2), np.zeros_like(self.periods)
            self.periods[:, : PERIOD_COUNT // 2] = *pairs[:2].sum(axis=2), pairs[2].max(axis=1)
            self.period_seconds *= 2
        indices = (times / self.period_seconds).astype(int)
        np.add.at(self.periods[0], indices, 1)
        np.add.at(self.periods[1], indices, latencies)
        np.maximum.at(self.periods[2], indices, latencies)


def build_report(run: RunContext, stats: TimingStats, warm_up: Sequence[TimedFrame]) -> dict[str, Any]:
    seconds, total, summary = stats.end - stats.start, stats.latency.total, run.summarise()
    stages = {name: _summarise_times(times) | {"share": times.total / total} for name, times in stats.stages.items()}
    workers = {name: _summarise_times(times) | {"busy": times.total / seconds} for name, times in stats.workers.items()}
    slot_seconds = sum(times.total for name, times in stats.stages.items() if name not in QUEUED_STAGES)
    report = {
        "version": VERSION,
        "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        **describe_machine(),
        "settings": run.settings,
        "frames": stats.latency.count,
        "seconds": seconds,
        "frames_per_second": summary.frames_per_second if summary.frames else None,
        "drops": summary.drops,
        "warm_up": {"load_seconds": run.load_seconds, "latencies_ms": [1000 * frame.timer.total for frame in warm_up]},
        "latency": _summarise_times(stats.latency) if stages else None,
        "stages": stages,
        "around": {name: _summarise_times(times) for name, times in stats.around.items()},
        "slots_busy": slot_seconds / run.slot_count / seconds if stages else None,
        "workers": workers,
        "slowest": [_describe_slow_frame(frame, stats, stages) for frame in stats.slowest],
        "over_time": [
            {"at_s": index * stats.period_seconds, "mean_ms": 1000 * period_total / count, "max_ms": 1000 * longest}
            for index, (count, period_total, longest) in enumerate(stats.periods.T.tolist())
            if count
        ],
        "timeline": _build_timeline(stats),
    }
    return _round_floats({**report, "bottleneck": _describe_bottleneck(report, run.is_paced)})


def _summarise_times(durations: LatencyHistogram) -> dict[str, Any]:
    seconds, counts = np.array(durations.list_bins()).T
    bins = np.floor(np.log10(1000 * seconds) * BINS_PER_DECADE)
    histogram = [[10 ** (bin / BINS_PER_DECADE), int(counts[bins == bin].sum())] for bin in np.unique(bins).tolist()]
    p50, p95, p99, maximum = durations.compute_percentiles_ms(50, 95, 99, 100)
    mean = 1000 * durations.total / durations.count
    return {"mean_ms": mean, "p50_ms": p50, "p95_ms": p95, "p99_ms": p99, "max_ms": maximum, "histogram": histogram}


def _describe_slow_frame(frame: TimedFrame, stats: TimingStats, stages: dict[str, Any]) -> dict[str, Any]:
    stages_ms = {stage: 1000 * seconds for stage, seconds in frame.timer.sum_stage_seconds().items()}
    return {
        "camera": frame.camera,
        "frame": int(frame.frame_index),
        "at_s": frame.arrival - stats.start,
        "latency_ms": 1000 * frame.timer.total,
        "cause": max(stages_ms, key=lambda stage: stages_ms[stage] - stages[stage]["p50_ms"]),
        "stages_ms": stages_ms,
    }


def _build_timeline(stats: TimingStats) -> list[dict[str, Any]]:
    """Frames from the middle of the recent ones, as the last frames of a run overlap with no others."""
    first = max(0, (len(stats.recent_frames) - TIMELINE_FRAMES) // 2)
    frames = list(stats.recent_frames)[first : first + TIMELINE_FRAMES]
    origin = min((frame.arrival for frame in frames), default=0.0)
    return [
        {
            "camera": frame.camera,
            "frame": int(frame.frame_index),
            "slot": frame.timer.slot,
            "spans_ms": [
                [stage, *(1000 * (time - origin) for time in ends)] for stage, *ends in frame.timer.iterate_spans()
            ],
        }
        for frame in frames
    ]


def _describe_bottleneck(report: dict[str, Any], is_paced: bool) -> str:
    """Names a stage only if the slots are the bottleneck: otherwise a faster stage would not raise the rate."""
    if not (stages := report["stages"]):
        return "The run ended during its warm-up. Stream more frames."
    largest = max((name for name in stages if name not in QUEUED_STAGES), key=lambda name: stages[name]["share"])
    slots = f"the slots (mostly {largest})"
    loads = {slots: report["slots_busy"]} | {name: statistics["busy"] for name, statistics in report["workers"].items()}
    busiest = max(loads, key=loads.__getitem__)
    is_saturated, load = loads[busiest] > SATURATED_LOAD, f"{min(loads[busiest], 1):.0%}"
    overflow_count = sum(count for cause, count in report["drops"].items() if cause != CAMERA_DROPS)
    if is_paced and not is_saturated and overflow_count <= TOLERATED_DROP_FRACTION * report["frames"]:
        return (
            f"The rate is limited by the source, which delivers {report['frames_per_second']:.1f} fps. "
            f"The pipeline keeps up: no part of it is busy for more than {load} of the time."
        )
    verdict = f"{'The rate is limited by' if is_saturated else 'The most loaded part is'} {busiest}, busy {load}"
    if busiest != slots:
        return f"{verdict} of the time. It takes {report['workers'][busiest]['mean_ms']:.2f} ms per frame."
    return (
        f"{verdict} of the time. The {largest} stage takes {stages[largest]['mean_ms']:.2f} ms "
        f"of a mean latency of {report['latency']['mean_ms']:.2f} ms."
    )


def _round_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _round_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_round_floats(item) for item in value]
    return (round(value, 5) if math.isfinite(value) else None) if isinstance(value, float) else value
