"""The public stream: it builds the pipelines, and gives the reader their results."""

import logging
import math
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..calibration.rig import Rig
from ..engines.contract import Precision
from ..engines.model_source import ModelSource, resolve_model
from ..engines.select import EngineName
from ..support.concurrency import POLL_SECONDS, Notifier, StopFlag
from ..support.defaults import DEFAULT_MODEL, SLOTS, SMOOTH_SECONDS
from ..support.errors import InputError
from ..support.file_registry import FileRegistry
from .camera_poses import CameraPoses, resolve_camera_poses
from .inference.processor import Processor, load_engine
from .inference.processor_switch import create_with_deferred_objects
from .inference.program import ProcessingOptions, list_outputs
from .look import Look, validate_look
from .objects.options import ObjectOptions, SceneKind
from .objects.target import TargetSelector, validate_selector
from .pipeline import Pipeline, PipelineConfig, summarise_pipelines
from .result import Result
from .sinks import Sink
from .sinks.file_sink import FileSink
from .sinks.runner import SinkRunner
from .sources import Source, State, open_sources
from .sources.factory import AnySource, assign_tags
from .stats import Summary

if TYPE_CHECKING:
    from .profiling import Profile
    from .sinks.recorder import Recorder

logger = logging.getLogger(__name__)

LOW_RATE_PERIOD = 1 / 31
SHUTDOWN_SECONDS = 3.0

ProcessorFactory = Callable[[ProcessingOptions, Look], list[Processor]]  # loads an engine for all sources


class SaliencyStream:
    """The saliency of cameras, a recording or an image directory. It can be read once.

    Iterate it or call `read` for results, or call `run` to feed only the sinks.

    >>> with SaliencyStream("walk.bag") as stream:
    ...     for result in stream:
    ...         print(result.frame, result.saliency.mean())

    Args:
        source: A camera's name, a path or a `Source`; a list of those, on one engine; or an iterable of frames.
        model: A shipped model's name, a checkpoint, an ONNX file or a TensorRT plan.
        engine: "tensorrt", "cpu", or "auto" for TensorRT where it can run.
        precision: "fp16" or "fp32".
        slots: The number of frames of each source in flight, from 1 to 8.
        outputs: Which of "overlay", "depth", "objects", "boundaries" and "stages" the slots compute.
        sinks: Each receives every result.
        frames: The number of results after which each source stops.
        paced: Whether to replay a file at its recorded rate.
        record: A `.db3` path or a `Recorder`, for the raw frames.
        near, far: The working range, in metres along the optical axis.
        look: A `Look`, or the name of a style.
        smooth: The mask's time constant in seconds. The default is 0.15, or 0 for unrelated images.
        guided: Whether the mask's outlines follow colour edges.
        on_gpu: Whether results stay in GPU memory, as `result.gpu`.
        profile: Whether to collect timings in `self.profile`.
        scene: "salient" for the salient objects, or "table" for everything that stands on the support plane.
        workspace: x0, y0, z0, x1, y1, z1 in metres. Only the objects in this box are reported.
        camera_pose: The colour camera's pose in the robot's frame: a `Pose`, a 4x4 matrix, a file, or a function of
            a frame's timestamp that returns a pose or None. For several sources, a list of those.
        follow: The initial selector of `follow`.

    Raises:
        SaliencyError: An argument is invalid, a source or the engine cannot be opened, or output paths conflict.
    """

    engine: str

    def __init__(
        self,
        source: AnySource,
        model: str | Path = DEFAULT_MODEL,
        engine: EngineName = "auto",
        *,
        precision: Precision = "fp16",
        slots: int = SLOTS,
        outputs: Iterable[str] = ("overlay",),
        sinks: Sequence[Sink] = (),
        frames: int | None = None,
        paced: bool = False,
        record: "str | Path | Recorder | None" = None,
        near: float | None = None,
        far: float | None = None,
        look: Look | str | None = None,
        smooth: float | None = None,
        guided: bool = True,
        on_gpu: bool = False,
        profile: bool = False,
        scene: SceneKind = "salient",
        workspace: Any = None,
        camera_pose: Any = None,
        follow: TargetSelector | None = None,
    ) -> None:
        started_at = time.perf_counter()
        if frames is not None and frames < 1:
            raise InputError(f"`frames` is {frames}. Pass 1 or more, or None for all frames.")
        self._look, follow = validate_look(look), validate_selector(follow)
        outputs = [*list_outputs(outputs), *(name for sink in sinks for name in sink.outputs), *["stages"] * profile]
        outputs += ["objects"] * (follow is not None)
        smooth_seconds = SMOOTH_SECONDS if smooth is None else smooth
        object_options = ObjectOptions.create(scene, workspace)
        options = ProcessingOptions.create(
            outputs, self._look, near, far, smooth_seconds, guided, on_gpu, object_options
        )
        can_defer_objects = "objects" not in options.outputs and any(sink.prefers_objects for sink in sinks)
        options = options._replace(outputs=options.outputs | {"objects"}) if can_defer_objects else options
        recorder = _create_recorder(record) if isinstance(record, str | Path) else record
        self.profile = _create_profile() if profile else None
        self._notifier, self._stop_flag = Notifier(), StopFlag()
        self._has_started, self._last_watch_time = False, 0.0

        # Everything that can be rejected precedes the engine, which may take minutes to build.
        self.sources = open_sources(source)
        self.source = self.sources[0]
        configs = []
        all_poses = resolve_camera_poses(camera_pose, len(self.sources))
        for source, tag, poses in zip(self.sources, assign_tags(self.sources), all_poses, strict=True):
            if follow is not None and not (source.continuous or smooth):
                raise _create_sequence_error(source.name)
            source_recorder = recorder and recorder.for_source(source, tag, self._stop_flag)
            configs.append(PipelineConfig(source, tag, source_recorder, paced, frames, self.profile, poses))
        sinks_by_source = [[sink.for_source(config.source, config.tag) for sink in sinks] for config in configs]
        self.sinks = list({id(sink): sink for source_sinks in sinks_by_source for sink in source_sinks}.values())
        self.recorders = [config.recorder for config in configs if config.recorder]
        model_source = resolve_model(model)
        self.files = self._register_files(model_source, all_poses)

        low_rate_flags = [source.live and source.frame_period > LOW_RATE_PERIOD for source in self.sources]

        def create_processors(options: ProcessingOptions, look: Look) -> list[Processor]:
            loaded_engine = load_engine(model_source, engine, precision, slots, options, low_rate_flags)
            self.engine, processors = loaded_engine.description, []
            for source in self.sources:
                source_options = options if source.continuous or smooth else options._replace(smooth=0.0)
                arguments: Any = {"is_continuous": source.continuous, "rig": _get_known_rig(source)}
                create_processor = partial(Processor, loaded_engine, look=look, slot_count=slots, **arguments)
                if can_defer_objects and source.live and loaded_engine.device.is_cpu:
                    processors.append(create_with_deferred_objects(create_processor, source_options))
                else:
                    processors.append(create_processor(source_options))
            return processors

        processors = self._create_processors(create_processors, options)
        is_live = any(source.live for source in self.sources)
        runners = {id(sink): SinkRunner(sink, is_live, self.profile, self._stop_flag) for sink in self.sinks}
        self._runners = list(runners.values())
        self._pipelines = [
            Pipeline(config, processor, [runners[id(sink)] for sink in source_sinks], self._notifier.notify)
            for config, processor, source_sinks in zip(configs, processors, sinks_by_source, strict=True)
        ]
        self._active_pipelines = deque(self._pipelines)
        self._register_cleanup()
        if follow is not None:
            self.follow(follow)
        for sink in self.sinks:
            sink.attach(weakref.proxy(self))  # a sink must not keep an unreferenced stream from closing
        if self.profile:
            from .profiling.report import RunContext

            names = ", ".join(self.states)
            settings = {"sources": names, "model": Path(model).name, "engine": self.engine, "slots": slots}
            load_seconds, summarise = time.perf_counter() - started_at, partial(summarise_pipelines, self._pipelines)
            slot_count = slots * len(configs)
            self.profile.run = RunContext(settings, slot_count, paced or is_live, load_seconds, summarise, self.files)

    def _create_processors(self, create: ProcessorFactory, options: ProcessingOptions) -> list[Processor]:
        """Returns the processor of each source. A subclass may combine those of several calls of `create`."""
        return create(options, self._look)

    def _register_files(self, model: ModelSource, all_poses: Sequence[CameraPoses | None]) -> FileRegistry:
        files = FileRegistry([*model.input_files, *(poses.input_file for poses in all_poses if poses)])
        for source in self.sources:
            files.add_inputs(source.input_files, source.would_read)
        for writer in (*(sink for sink in self.sinks if isinstance(sink, FileSink)), *self.recorders):
            writer.register_outputs(files)
        return files

    def _register_cleanup(self) -> None:
        self._cleanup, self._close_lock = ExitStack(), threading.RLock()
        for writer in (*self._runners, *self.recorders):
            self._cleanup.callback(writer.close)
        self._cleanup.callback(_shut_down, self._pipelines)
        weakref.finalize(self, self._cleanup.close)  # a program that never closes the stream still gets complete files

    @property
    def look(self) -> Look:
        """Any thread may set it. It applies from the next frame that a slot takes."""
        return self._look

    @look.setter
    def look(self, look: Look | str) -> None:
        self._look = validate_look(look)
        for pipeline in self._pipelines:
            pipeline.processor.look = self._look

    @property
    def states(self) -> dict[str, State]:
        """The state of each source, by its name."""
        return {pipeline.name: pipeline.state for pipeline in self._pipelines}

    @property
    def state(self) -> State:
        """The worst of the sources' states."""
        return min(self.states.values(), key=list(State).index)

    @property
    def ended(self) -> bool:
        """Whether no more results can come."""
        return not self._active_pipelines

    @property
    def errors(self) -> dict[str, BaseException]:
        """Why each failed source failed. The stream itself raises only once all have."""
        return {pipeline.name: pipeline.error for pipeline in self._pipelines if pipeline.error}

    @property
    def summary(self) -> Summary:
        """The statistics of all sources so far."""
        return summarise_pipelines(self._pipelines)

    @property
    def summaries(self) -> dict[str, Summary]:
        """The statistics of each source, by its name."""
        return {pipeline.name: summarise_pipelines([pipeline]) for pipeline in self._pipelines}

    def follow(self, selector: TargetSelector | None, camera: str | None = None) -> None:
        """Locks one object as the `target` of later results. Any thread may call it.

        Args:
            selector: An object's id, a pixel (x, y) of the colour image, or "nearest". None releases the target.
            camera: The `camera` of the results to which it applies. By default it applies to every source.

        Raises:
            InputError: An argument is invalid, or the source's frames are unrelated images.
        """
        pipelines = [pipeline for pipeline in self._pipelines if camera in (None, pipeline.name)]
        if not pipelines:
            raise InputError(f"There is no camera {camera!r}. Choose from {', '.join(self.states)}.")
        for pipeline in pipelines:
            if tracker := pipeline.processor.tracker:
                if selector is not None:
                    pipeline.processor.load_object_kernels()
                tracker.follow(selector)
            elif selector is not None:
                raise _create_sequence_error(pipeline.name)

    def read(self, timeout: float | None = None) -> Result | None:
        """Returns the next result, or None after `timeout` seconds or at the stream's end; `ended` tells which.

        The error of a sink, or of the last remaining source, closes the stream and is raised here.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        if self.profile:
            self.profile.end_consumer_span()
        try:
            self._start_pipelines()
            while True:
                self._watch_sinks()
                if self._stop_flag.is_set or any(sink.finished for sink in self.sinks):
                    break
                if (result := self._take_result()) is not None:
                    if self.profile:
                        self.profile.start_consumer_span()
                    return result
                if self._is_complete():
                    break
                if (remaining_seconds := deadline - time.monotonic()) <= 0:
                    return None
                self._notifier.wait(min(POLL_SECONDS, remaining_seconds))
        except BaseException:
            self.close()
            raise
        self.close()
        return None

    def __iter__(self) -> Iterator[Result]:
        return self

    def __next__(self) -> Result:
        if (result := self.read()) is None:
            raise StopIteration
        return result

    def run(self) -> Summary:
        """Reads the stream to its end, and returns the summary. It raises what `read` raises."""
        for _ in self:
            pass
        return self.summary

    def stop(self) -> None:
        """Makes the reader end the stream, and returns at once. Any thread may call it, and so may a signal handler."""
        self._stop_flag.is_set = True
        for sink in self.sinks:
            if not sink.in_background:  # a paused window blocks the reader
                sink.finished = True
        self._notifier.notify()

    def close(self) -> None:
        """Stops the sources and finishes every file."""
        self._has_started, self._active_pipelines = True, deque()
        with self._close_lock:  # a reader must not return while another thread is still finishing the files
            self._cleanup.close()

    def __enter__(self) -> "SaliencyStream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start_pipelines(self) -> None:
        if not self._has_started:
            self._has_started = True
            for pipeline in self._pipelines:
                pipeline.start()

    def _watch_sinks(self) -> None:
        if self._active_pipelines and time.monotonic() - self._last_watch_time >= POLL_SECONDS:
            self._last_watch_time = time.monotonic()
            for runner in self._runners:
                runner.update_states(self.states)

    def _take_result(self) -> Result | None:
        """Polls the pipelines round-robin, so that a fast source cannot starve the others."""
        pipelines = self._active_pipelines
        for _ in range(len(pipelines)):
            if (result := pipelines[0].take_result()) is None and pipelines[0].has_ended:
                self._report_failure(pipelines.popleft())
                continue
            pipelines.rotate(-1)
            if result is not None:
                return result
        return None

    def _report_failure(self, pipeline: Pipeline) -> None:
        if pipeline.error is not None:
            if not self._active_pipelines and len(self.errors) == len(self._pipelines):
                raise pipeline.error
            logger.warning("%s has failed, and the other sources continue: %s", pipeline.name, pipeline.error)

    def _is_complete(self) -> bool:
        # Once one source has reached the frame limit, a disconnected camera is not waited for.
        has_reached_limit = any(pipeline.has_reached_limit for pipeline in self._pipelines)
        return all(has_reached_limit and pipeline.source.outage for pipeline in list(self._active_pipelines))


def _create_recorder(path: str | Path) -> "Recorder":
    from .sinks.recorder import Recorder

    return Recorder(path)


def _create_profile() -> "Profile":
    from .profiling import Profile

    return Profile()


def _create_sequence_error(source_name: str) -> InputError:
    return InputError(
        f"`follow` needs a sequence, but {source_name} has unrelated images. If they are consecutive frames, "
        f"pass `smooth={SMOOTH_SECONDS}`."
    )


def _get_known_rig(source: Source) -> Rig | None:
    rig = getattr(source, "rig", None)
    return rig if source.live and isinstance(rig, Rig) else None


def _shut_down(pipelines: Sequence[Pipeline]) -> None:
    deadline = time.monotonic() + SHUTDOWN_SECONDS
    for pipeline in pipelines:
        pipeline.stop()
    for pipeline in pipelines:
        pipeline.join(deadline)
