"""The threads between one source and its sinks: one that captures, and one for each slot."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..support.concurrency import BoundedQueue, OrderedSection, RingSequencer, SectionCancelledError
from ..support.errors import InputError
from .camera_poses import CameraPoses
from .frame import Frame
from .inference.processor import Processor
from .result import Result
from .sinks.runner import SinkRunner
from .sources import Source, State
from .sources.replay import pace_frames
from .stage_timer import StageTimer
from .stats import CAMERA_DROPS, SourceStats, Summary

if TYPE_CHECKING:
    from .profiling import Profile
    from .sinks.recorder import Recorder

STALL_SECONDS = 0.3
STALL_PERIODS = 4


class Job(NamedTuple):
    frame: Frame
    timer: StageTimer
    reconnections: int


class PipelineConfig(NamedTuple):
    source: Source
    tag: str | None  # distinguishes it from the other sources of a stream
    recorder: "Recorder | None"
    is_paced: bool
    frame_limit: int | None
    profile: "Profile | None"
    poses: CameraPoses | None


class Pipeline:
    """Delivers a source's results in order, each as soon as it is ready. A live source drops frames; others wait.

    `notify` is called whenever `take_result` has a result, and at the end.
    """

    def __init__(
        self, config: PipelineConfig, processor: Processor, runners: list[SinkRunner], notify: Callable[[], None]
    ) -> None:
        self.source, self.processor, self.runners, self._config = config.source, processor, runners, config
        self.stats = SourceStats()
        self.error: BaseException | None = None
        slot_count = len(processor.slots)
        self._jobs: BoundedQueue[Job] = BoundedQueue(1, drop_oldest=self.source.live)
        self._results: BoundedQueue[Result] = BoundedQueue(1, drop_oldest=self.source.live, notify=notify)
        self._delivery_sequencer = RingSequencer(slot_count)
        self._last_arrival: float | None = None
        self._stop_event = threading.Event()
        self._threads = [self._create_thread("source", self._capture_frames)]
        self._threads += [self._create_thread(f"slot-{index}", self._process_jobs) for index in range(slot_count)]

    @property
    def name(self) -> str:
        return self._config.tag or self.source.name

    @property
    def drops(self) -> dict[str, int]:
        """By cause, without those of the sinks, which several pipelines may share."""
        recorder, poses = self._config.recorder, self._config.poses
        return {
            CAMERA_DROPS: self.source.dropped,
            "source_queue": self.source.overflow_count,
            "slot_queue": self._jobs.dropped,
            "result_queue": self._results.dropped,
            "recording": recorder.dropped if recorder else 0,
            **({"camera_pose": poses.missing_count} if poses else {}),
        }

    @property
    def has_ended(self) -> bool:
        return self._results.is_exhausted

    @property
    def has_reached_limit(self) -> bool:
        return self.stats.frame_count == self._config.frame_limit

    @property
    def state(self) -> State:
        if self.has_ended:
            return State.FAILED if self.error else State.ENDED
        if outage := self.source.outage:
            return outage
        if self._last_arrival is None:
            return State.STARTING
        timeout_seconds = max(STALL_SECONDS, STALL_PERIODS * self.source.frame_period)
        is_late = self.source.live and time.perf_counter() - self._last_arrival > timeout_seconds
        return State.STALLED if is_late else State.STREAMING

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def take_result(self) -> Result | None:
        """On the reader's thread: passes a ready result to the sinks, and returns it."""
        if (result := self._results.poll()) is None:
            return None
        config = self._config
        if self.stats.frame_count + 1 == config.frame_limit:
            self.stop()
        if config.profile:
            config.profile.add_result(result)
        for runner in self.runners:
            runner.write(result.isolate())
        self.stats.add(result, self.source.frame_period)
        return result.isolate() if self.runners or config.recorder else result

    def stop(self) -> None:
        self._cancel(discard_results=True)
        self.source.interrupt()

    def join(self, deadline: float) -> None:
        """After `stop`, waits for the threads until `deadline` on the monotonic clock."""
        for thread in self._threads:
            while thread.is_alive() and time.monotonic() < deadline:
                thread.join(0.1)
                if thread.is_alive():
                    self.source.interrupt()  # a source that was still starting missed the first call
        self.processor.close()

    def _cancel(self, discard_results: bool) -> None:
        self._stop_event.set()
        self._jobs.close(discard=True)
        self._results.close(discard_results)
        self._delivery_sequencer.cancel()
        self.processor.cancel()

    def _create_thread(self, name: str, target: Callable[[], None]) -> threading.Thread:
        def run_target() -> None:
            try:
                target()
            except SectionCancelledError:
                pass
            except BaseException as error:
                self.error = self.error or error
                self._cancel(discard_results=False)

        return threading.Thread(target=run_target, name=f"saliency-{name}", daemon=True)

    def _capture_frames(self) -> None:
        config, all_frames = self._config, _read_frames(self.source)
        try:
            frames: Iterable[Frame] = all_frames
            if not self.source.live:
                frames = itertools.islice(frames, config.frame_limit)
                frames = config.profile.time_source(self.name, frames) if config.profile else frames
            create_timer = config.profile.create_timer if config.profile else StageTimer
            for count, frame in enumerate(pace_frames(frames, self._stop_event.wait) if config.is_paced else frames):
                timer = create_timer()
                self._last_arrival = timer.timestamps[0]
                if self.source.live and frame.clock == "global_time" and frame.timestamp:
                    timer.sensor_delay = time.time() - frame.timestamp
                frame = self.processor.stage(frame)
                timer.enter("waiting")
                if count == 0:  # a later graph capture could conflict with the GPU work of a user who has a result
                    self.processor.prepare(frame)
                frame.index = count if frame.index is None else frame.index
                if frame.timestamp is None:
                    frame.timestamp, frame.clock = time.time(), "system_time"
                is_located = config.poses is None or config.poses.assign_pose(frame)
                if is_located and not self._jobs.put(Job(frame, timer, self.source.reconnections)):
                    break
                if config.recorder:
                    config.recorder.put(frame)
        except Exception as error:  # the reader gets the frames that were captured, and then the error
            self.error = self.error or error
        finally:
            self._jobs.close()
            all_frames.close()

    def _process_jobs(self) -> None:
        """Slots alternate, but threads do not: the scheduler would often wake one on the core of a CPU engine's worker.

        Delivery is in order and there is one thread for each slot, so a job's slot is free when a thread takes it.
        """
        sequencer = self._delivery_sequencer
        deliveries = [OrderedSection(sequencer, index) for index in range(len(sequencer.tokens))]
        while True:
            job_index, job = self._jobs.get_indexed()
            delivery = deliveries[slot_index := job_index % len(deliveries)]
            if job is None:
                break
            result = self.processor.process(job.frame, job.timer, slot_index, self.name, job.reconnections)
            job.timer.enter("delivery")
            with delivery:
                job.timer.stop()
                self._results.put(result)
        with delivery:
            self._results.close()


def summarise_pipelines(pipelines: Sequence[Pipeline]) -> Summary:
    drops: Counter[str] = Counter()
    for pipeline in pipelines:
        drops.update(pipeline.drops)
    for runner in dict.fromkeys(runner for pipeline in pipelines for runner in pipeline.runners):
        drops[runner.sink.drop_cause] += runner.dropped
    repeated = sum(pipeline.source.repeated for pipeline in pipelines)
    reconnections = sum(pipeline.source.reconnections for pipeline in pipelines)
    return SourceStats.merge([pipeline.stats for pipeline in pipelines]).summarise(drops, repeated, reconnections)


def _read_frames(source: Source) -> Generator[Frame, None, None]:
    frames = source.frames()
    try:
        for frame in frames:
            if not isinstance(frame, Frame):
                raise InputError(f"The source yielded a {type(frame).__name__}. Yield Frame(rgb, depth) instead.")
            yield frame
    finally:
        if isinstance(frames, Generator):
            frames.close()
