"""The collection of a stream's timings while it runs."""

import json
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from typing import Any

from ...support.files import write_atomically
from ..frame import Frame
from ..result import Result
from ..stage_timer import NvtxStageTimer, StageTimer
from .export import build_trace, format_page, format_table, validate_report_path
from .report import RunContext, Span, TimedFrame, TimingStats, build_report

WARM_UP_FRAMES = 5  # of each source
BATCH_SIZE = 256
CONSUMER_NAME = "the reader's own code"


class Profile:
    """`print` it for a table, or `save` it. Any thread may read it while the stream runs."""

    run: RunContext  # the stream sets it once it has loaded

    def __init__(self) -> None:
        self._stats, self._lock = TimingStats(), threading.Lock()
        self._warm_up: list[TimedFrame] = []
        self._frame_counts: Counter[str] = Counter()
        self._frames: deque[TimedFrame] = deque()
        self._spans: deque[Span] = deque()
        self._consumer_start: float | None = None
        self.create_timer: Callable[[], StageTimer] = StageTimer
        if find_spec("nvtx"):  # it has no build for macOS
            import nvtx

            if isinstance(domain := nvtx.get_domain("rgbd-saliency"), nvtx.Domain):  # else no profiler is attached
                self.create_timer = partial(NvtxStageTimer, domain)

    def report(self) -> dict[str, Any]:
        """Returns the content of the JSON report."""
        with self._lock:
            self._flush_batch()
            return build_report(self.run, self._stats, self._warm_up)

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Writes a page for .html, a trace for .trace.json, and the report for any other .json.

        It raises SaliencyError for another suffix, a path that the run uses, or an existing file without `overwrite`.
        """
        self.run.files.check_output(path := Path(path), f"the profile {path}")
        validate_report_path(path, overwrite)
        report = self.report()
        if path.name.lower().endswith(".trace.json"):
            with self._lock:
                frames, spans = [*self._warm_up, *self._stats.recent_frames], list(self._stats.recent_spans)
            report = build_trace(frames, spans)
        text = format_page(report) if path.suffix.lower() == ".html" else json.dumps(report)
        write_atomically(path, text.encode(errors="replace"))

    def __str__(self) -> str:
        return format_table(self.report())

    def add_result(self, result: Result) -> None:
        self._frame_counts[result.camera] += 1
        frames = self._frames if self._frame_counts[result.camera] > WARM_UP_FRAMES else self._warm_up
        frames.append(TimedFrame(result.camera, result.frame, result.timer, perf_counter()))
        if len(self._frames) >= BATCH_SIZE:
            with self._lock:
                self._flush_batch()

    def start_consumer_span(self) -> None:
        self._consumer_start = perf_counter()

    def end_consumer_span(self) -> None:
        if self._consumer_start is not None:
            self.add_span(CONSUMER_NAME, self._consumer_start)
            self._consumer_start = None

    def add_span(self, worker: str, start: float) -> None:
        """Records work that ends now."""
        self._spans.append(Span(worker, start, perf_counter()))

    def time_source(self, name: str, frames: Iterable[Frame]) -> Iterator[Frame]:
        start = perf_counter()
        for frame in frames:
            self.add_span(f"reading {name}", start)
            yield frame
            start = perf_counter()

    def time_sink(self, name: str, write: Callable[[Result], None]) -> Callable[[Result], None]:
        def write_timed(result: Result) -> None:
            start = perf_counter()
            write(result)
            self.add_span(name, start)

        return write_timed

    def _flush_batch(self) -> None:
        self._stats.add_frames([self._frames.popleft() for _ in range(len(self._frames))])
        self._stats.add_spans([self._spans.popleft() for _ in range(len(self._spans))])
