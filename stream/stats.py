"""The statistics of a run."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from .result import Result

RESOLUTION = 0.005  # each bin is this fraction wider than the one before
SHORTEST_SECONDS = 1e-7


class LatencyHistogram:
    def __init__(self) -> None:
        self.count, self.total = 0, 0.0
        self._bins: Counter[int] = Counter()

    def add(self, seconds: float) -> None:
        self.count += 1
        self.total += seconds
        self._bins[round(math.log(max(seconds, SHORTEST_SECONDS)) / RESOLUTION)] += 1

    def extend(self, seconds: np.ndarray) -> None:
        self.count += len(seconds)
        self.total += float(seconds.sum())
        self._bins.update(np.rint(np.log(seconds.clip(SHORTEST_SECONDS)) / RESOLUTION).astype(int).tolist())

    @classmethod
    def merge(cls, parts: Iterable["LatencyHistogram"]) -> "LatencyHistogram":
        merged = cls()
        for part in parts:
            bins = dict(part._bins)  # a copy, as another thread may be adding to it
            merged._bins.update(bins)
            merged.count += sum(bins.values())
            merged.total += part.total
        return merged

    def list_bins(self) -> list[tuple[float, int]]:
        """Each bin's seconds and count, the shortest first."""
        return [(math.exp(index * RESOLUTION), count) for index, count in sorted(self._bins.items())]

    def compute_percentiles_ms(self, *percents: float) -> list[float]:
        if not self._bins:
            return [math.nan] * len(percents)
        seconds, counts = np.array(self.list_bins()).T
        indices = np.searchsorted(counts.cumsum(), np.array(percents) / 100 * counts.sum())
        return (1000 * seconds[indices]).tolist()


CAMERA_DROPS = "camera"  # the one cause of drops that lies outside the pipeline


@dataclass(frozen=True)
class Summary:
    """A run's frame count, drops by cause, rate, and latency percentiles from a frame's arrival to its result."""

    frames: int
    drops: dict[str, int]
    without_depth: int
    skewed: int  # frames whose depth was captured more than one frame period away
    frames_per_second: float
    p50_ms: float
    p95_ms: float
    p99_ms: float
    repeated: int = 0  # colour frames that arrived twice, and were skipped
    reconnections: int = 0
    colour_only: int = 0  # of the frames without depth, those for which the source had none to pair

    def __str__(self) -> str:
        causes = ", ".join(f"{cause} {count}" for cause, count in self.drops.items())
        text = f"{self.frames} frame{'s' * (self.frames != 1)}, {sum(self.drops.values())} dropped"
        text += f" ({causes})" if causes else ""
        if self.frames:
            text += f", {self.frames_per_second:.1f} fps"
            text += f"\nLatency: p50 {self.p50_ms:.2f} ms, p95 {self.p95_ms:.2f} ms, p99 {self.p99_ms:.2f} ms"
            text += " (from arrival, on the host's clock)"
        if self.skewed:
            text += f"\n{self.skewed} had depth from more than one frame period away."
        if unpaired_count := self.without_depth - self.colour_only:
            text += f"\n{unpaired_count} ran without depth, as none was captured within `max_skew`."
        if self.colour_only:
            text += f"\n{self.colour_only} ran without depth, as the source has only colour. Their distances are null."
        if self.repeated:
            text += f"\n{self.repeated} repeated colour frame{'s' * (self.repeated != 1)} skipped."
        if self.reconnections:
            text += f"\n{self.reconnections} reconnection{'s' * (self.reconnections != 1)}."
        return text


class SourceStats:
    def __init__(self) -> None:
        self.frame_count = 0
        self._without_depth = self._colour_only = self._skewed = 0
        self._latencies = LatencyHistogram()
        self._started_at = self._first_delivery = self._last_delivery = 0.0

    def add(self, result: Result, frame_period: float) -> None:
        self._last_delivery = time.perf_counter()
        self._first_delivery = self._first_delivery or self._last_delivery
        self._started_at = self._started_at or result.timer.processing_started_at
        self.frame_count += 1
        self._without_depth += not result.has_depth
        self._colour_only += not (result.has_depth or result.skew)
        self._skewed += result.has_depth and (result.skew or 0.0) > frame_period
        self._latencies.add(result.latency)

    @classmethod
    def merge(cls, parts: Sequence["SourceStats"]) -> "SourceStats":
        merged = cls()
        for part in parts:
            merged.frame_count += part.frame_count
            merged._without_depth += part._without_depth
            merged._colour_only += part._colour_only
            merged._skewed += part._skewed
        merged._latencies = LatencyHistogram.merge(part._latencies for part in parts)
        merged._first_delivery = min((part._first_delivery for part in parts if part.frame_count), default=0.0)
        merged._started_at = min((part._started_at for part in parts if part.frame_count), default=0.0)
        merged._last_delivery = max(part._last_delivery for part in parts)
        return merged

    def summarise(self, drops: dict[str, int], repeated: int = 0, reconnections: int = 0) -> Summary:
        p50, p95, p99 = self._latencies.compute_percentiles_ms(50, 95, 99)
        # N results span N - 1 intervals. Slots deliver results together, so the time to make them also bounds the rate.
        interval = (self._last_delivery - self._first_delivery) / max(1, self.frame_count - 1)
        rate = (
            1 / max(interval, (self._last_delivery - self._started_at) / self.frame_count)
            if self.frame_count
            else math.nan
        )
        nonzero_drops = {cause: count for cause, count in drops.items() if count}
        statistics = self._without_depth, self._skewed, rate, p50, p95, p99
        return Summary(self.frame_count, nonzero_drops, *statistics, repeated, reconnections, self._colour_only)
