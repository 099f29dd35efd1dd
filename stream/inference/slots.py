"""Slots: each carries one frame at a time through the device, so that several frames overlap."""

import ctypes
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from time import perf_counter
from typing import Any, Generic, NamedTuple, TypeVar

import warp as wp

from ...support.helper_thread import SharedTask, mark_thread_busy
from ...support.warp_launch import run_steps
from ..frame import Frame
from ..look import Look
from ..memory.capture_lock import CAPTURE_LOCK
from ..memory.gpu_image import GpuImage
from ..memory.pools import GpuPool, HostPool
from ..stage_timer import StageTimer
from .cuda_stream import CudaStream
from .image_binding import ImageBinding
from .program import SHARED_STATES, STAGES, FrameSettings, Program, ProgramKey, SourceState
from .temporal import EmaWeights

MAX_CACHED_PROGRAMS = 4
SETTING_COUNT = len(FrameSettings._fields)
# What lies between the events of a timed frame. "launch" is all that the host adds.
GPU_STAGES = "upload", "launch", *STAGES, "download"
UNORDERED = (nullcontext(),) * len(SHARED_STATES)

Prepared = TypeVar("Prepared")
Outputs = dict[str, Any]
Sections = Sequence[AbstractContextManager]


class Slot(Generic[Prepared]):
    """What slots do on either device. A frame's arrays must come from a pool, and `pool` provides the outputs."""

    def __init__(self, state: SourceState, pool: HostPool | GpuPool) -> None:
        self._state, self._pool = state, pool
        self.context = state.engine.create_context()
        self._settings: Any = wp.ones(SETTING_COUNT, dtype=float, device=state.engine.device)
        self._setting_views = FrameSettings(*(self._settings[index : index + 1] for index in range(SETTING_COUNT)))
        self._prepared: OrderedDict[ProgramKey, Prepared] = OrderedDict()
        self._draws_overlay = "overlay" in state.options.outputs

    def process(
        self, frame: Frame, look: Look, weights: EmaWeights, timer: StageTimer, sections: Sections = UNORDERED
    ) -> Outputs:
        """Blocks until the outputs are complete. Each of `sections` admits frames in the order of their source."""
        raise NotImplementedError

    def set_predecessor(self, previous: "Slot") -> None:
        """Names the slot that takes the frame before each of this one's."""

    def prepare(self, frame: Frame, look: Look) -> Prepared:
        key = ProgramKey.from_frame(frame, look.style if self._draws_overlay and look.style != "objects" else None)
        if (prepared := self._prepared.get(key)) is None:
            prepared = self._prepared[key] = self._create_program(key)
            if len(self._prepared) > MAX_CACHED_PROGRAMS:
                self._prepared.popitem(last=False)
        return prepared

    def _create_program(self, key: ProgramKey) -> Prepared:
        raise NotImplementedError

    def _copy(self, target: int, source: int, size: int) -> None:
        raise NotImplementedError

    def _upload(self, program: Program, frame: Frame, look: Look) -> object:
        """Copies what the steps need besides the images. Returns what must be kept until the copies are done."""
        changes: Any = program.renderer.get_uploads(look) if program.renderer else ()
        if program.support:
            changes = [*changes, *program.support.get_uploads(frame, look.threshold)]
        for target, content in changes:
            self._copy(target.ptr, content.ptr, target.capacity)
        return changes

    def _acquire_outputs(self, program: Program) -> Outputs:
        return {name: self._pool.empty(image.shape, image.dtype) for name, image in program.outputs.items()}

    def _download(self, program: Program, outputs: Outputs) -> None:
        for name, output in outputs.items():
            self._copy(_get_address(output), program.outputs[name].pixels.ptr, program.outputs[name].nbytes)


def _get_address(image: Any) -> int:
    return image.array.ptr if isinstance(image, GpuImage) else image.base.address


class HostProgram(NamedTuple):
    program: Program
    rgb: ImageBinding
    depth: ImageBinding
    outputs: dict[str, ImageBinding]  # those that the steps overwrite completely. The others are copied


class CpuSlot(Slot[HostProgram]):
    """Runs the steps on the calling thread, directly on pooled buffers. They all release the GIL, so slots overlap.

    While no other slot is busy, the helper thread prepares colour during alignment.
    """

    def __init__(self, state: SourceState, pool: HostPool | GpuPool) -> None:
        super().__init__(state, pool)
        self._settings_view = self._settings.numpy()

    def process(
        self, frame: Frame, look: Look, weights: EmaWeights, timer: StageTimer, sections: Sections = UNORDERED
    ) -> Outputs:
        timer.enter("upload")
        program, rgb, depth, output_bindings = self.prepare(frame, look)
        rgb.bind(_get_address(frame.rgb))
        with mark_thread_busy(), SharedTask(partial(run_steps, program.colour_steps)) as colour_task:
            depth.bind(program.depth.pixels.ptr if frame.depth is None else _get_address(frame.depth))
            self._settings_view[:] = frame.depth_scale, int(look.threshold * 255), *weights
            self._upload(program, frame, look)
            outputs = self._acquire_outputs(program)
            for name, binding in output_bindings.items():
                binding.bind(_get_address(outputs[name]))
            self._run_sections(program, colour_task, timer, sections)
        timer.enter("download")
        self._download(program, {name: output for name, output in outputs.items() if name not in output_bindings})
        return outputs

    def _run_sections(self, program: Program, colour_task: SharedTask, timer: StageTimer, sections: Sections) -> None:
        for stage, steps, state_index in program.sections:
            if state_index is not None:
                timer.enter("waiting")
            with nullcontext() if state_index is None else sections[state_index]:
                timer.enter(stage)
                if steps is program.colour_steps:
                    colour_task.finish()
                else:
                    run_steps(steps)

    def _copy(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    def _create_program(self, key: ProgramKey) -> HostProgram:
        program = Program(key, self._state, self.context, self._setting_views)
        steps = [step for section in program.sections for step in section.steps]
        bindings = {name: ImageBinding(image, steps) for name, image in program.outputs.items()}
        outputs = {name: binding for name, binding in bindings.items() if binding.is_used and name != "segmentation"}
        return HostProgram(program, ImageBinding(program.rgb, steps), ImageBinding(program.depth, steps), outputs)


class CudaSlot(Slot[tuple[Program, wp.Graph]]):
    """Launches all steps as one graph on its own stream.

    The image copies stay outside the graph, which would freeze their host addresses: that is how a result can keep
    its buffers. Slots launch in a ring, and each graph waits for the previous slot's before each shared state.
    """

    def __init__(self, state: SourceState, pool: HostPool | GpuPool) -> None:
        super().__init__(state, pool)
        self.stream = stream = CudaStream(state.engine.device)
        self._section_events = [stream.create_event() for _ in SHARED_STATES]
        self._predecessor_events: list[wp.Event] = []
        is_timed = "stages" in state.options.outputs
        self._stage_events = [stream.create_event(is_timed=True) for _ in (*GPU_STAGES, "end") if is_timed]
        self._host_settings: Any = wp.ones(SETTING_COUNT, dtype=float, device="cpu", pinned=state.engine.device.is_cuda)
        self._settings_view = self._host_settings.numpy()
        self._uploaded_settings: tuple[float, ...] = ()
        # TensorRT's first run allocates and compiles, which a capture does not allow.
        wp.synchronize_device(state.engine.device)
        self.context.infer(stream.warp)
        for event in self._section_events:
            stream.warp.record_event(event)
        stream.synchronise()

    def set_predecessor(self, previous: Slot) -> None:
        assert isinstance(previous, CudaSlot)
        self._predecessor_events = previous._section_events

    def process(
        self, frame: Frame, look: Look, weights: EmaWeights, timer: StageTimer, sections: Sections = UNORDERED
    ) -> Outputs:
        stream, stage_events = self.stream, self._stage_events
        timer.enter("launch" if stage_events else "processing")
        program, graph = self.prepare(frame, look)
        try:
            with sections[0], stream:
                started_at = perf_counter()
                self._record_stage_event(0)
                self._upload_settings((frame.depth_scale, int(look.threshold * 255), *weights))
                if frame.depth is not None:
                    self._copy(program.depth.pixels.ptr, _get_address(frame.depth), program.depth.nbytes)
                self._copy(program.rgb.pixels.ptr, _get_address(frame.rgb), program.rgb.nbytes)
                _in_flight = self._upload(program, frame, look)
                self._record_stage_event(1)
                stream.launch(graph)
            outputs = self._acquire_outputs(program)
            with stream:
                self._download(program, outputs)
                self._record_stage_event(-1)
                stream.synchronise()
                if stage_events:
                    offsets = 0.0, *stream.get_elapsed_seconds(stage_events[0], stage_events[1:])
                    timer.add_stages((*GPU_STAGES, "launch"), [started_at + offset for offset in offsets])
        except BaseException:
            with stream:  # its buffers must outlive the copies that are queued
                stream.synchronise()
            raise
        return outputs

    def _upload_settings(self, settings: tuple[float, ...]) -> None:
        if settings != self._uploaded_settings:
            self._settings_view[:] = self._uploaded_settings = settings
            self._copy(self._settings.ptr, self._host_settings.ptr, self._settings_view.nbytes)

    def _record_stage_event(self, index: int) -> None:
        if self._stage_events:
            self.stream.record(self._stage_events[index])

    def _copy(self, target: int, source: int, size: int) -> None:
        self.stream.copy(target, source, size)

    def _create_program(self, key: ProgramKey) -> tuple[Program, wp.Graph]:
        with CAPTURE_LOCK.exclusive():
            program = Program(key, self._state, self.context, self._setting_views)
            return program, self.stream.capture(partial(self._enqueue_program, program))

    def _enqueue_program(self, program: Program, stream: wp.Stream) -> None:
        starts = dict(zip(GPU_STAGES, self._stage_events, strict=False))
        for stage, steps, state_index in [*program.sections, ("download", [], None)]:
            if start := starts.pop(stage, None):
                stream.record_event(start, external=True)
            if state_index is None or not self._predecessor_events:
                run_steps(steps, stream)
            else:
                stream.wait_event(self._predecessor_events[state_index], external=True)
                run_steps(steps, stream)
                stream.record_event(self._section_events[state_index], external=True)
