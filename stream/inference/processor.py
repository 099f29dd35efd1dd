"""The owner of a frame's processing, for both `Detector` and `SaliencyStream`."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from ...calibration.rig import Intrinsics, Rig
from ...engines.contract import Engine, Precision
from ...engines.model_source import ModelSource
from ...engines.select import EngineName, open_engine
from ...engines.system.gpu import find_gpu
from ...support.concurrency import OrderedSection, RingSequencer
from ...support.defaults import DEFAULT_MODEL, MAX_SLOTS
from ...support.errors import InputError
from ...support.kernel_loading import preload_modules, wait_for_kernels
from ..frame import Frame
from ..look import Look
from ..memory.capture_lock import CAPTURE_LOCK
from ..memory.gpu_image import GpuImage
from ..memory.pools import GpuPool, HostPool
from ..objects import Tracker
from ..objects.options import SceneChecker
from ..result import Result, ResultContext
from ..stage_timer import StageTimer
from ..steps import colour, nearness, upsampling
from .program import SHARED_STATES, ProcessingOptions, SourceState
from .slots import CpuSlot, CudaSlot, Outputs, Slot
from .temporal import EmaWeights, SequenceTracker

logger = logging.getLogger(__name__)


def load_engine(
    model: ModelSource,
    engine: EngineName,
    precision: Precision,
    slot_count: int,
    options: ProcessingOptions,
    low_rate_flags: Sequence[bool] = (False,),
) -> Engine:
    """`low_rate_flags` marks each source whose frames seldom overlap: its slots need not split a CPU's cores."""
    if not 1 <= slot_count <= MAX_SLOTS:
        raise InputError(f"`slots` is {slot_count}. Choose from 1 to {MAX_SLOTS}.")
    context_count = sum(1 if is_low_rate else slot_count for is_low_rate in low_rate_flags)
    needs_boundaries = "boundaries" in options.outputs
    with_boundaries = needs_boundaries or "objects" in options.outputs
    if engine == "cpu" or find_gpu() is None:
        preload_modules(nearness, colour, upsampling)  # every program runs them, so they compile while the model loads
    with CAPTURE_LOCK:
        loaded = open_engine(model, engine, precision, context_count, with_boundaries)
    if needs_boundaries and not loaded.spec.has_boundaries:
        hint = "rebuild it with `boundaries`" if model.kind == "plan" else f"use a model such as {DEFAULT_MODEL}"
        raise InputError(f"{model} has no boundaries output. Remove boundaries from `outputs`, or {hint}.")
    if with_boundaries and not loaded.spec.has_boundaries and model.kind == "plan":
        logger.warning(
            f"{model} has no boundaries output, so touching objects are split by depth alone. "
            "If its model has that output, rebuild it with `boundaries`."
        )
    return loaded


class Processor:
    """Turns the frames of one source into results. It owns the slots, and all state that consecutive frames share.

    Frame n must go to slot n modulo `slot_count`, which runs one frame at a time. Any thread may set `look`.
    A known `rig` is prepared at once, since preparing one later would block every slot of the process.
    """

    def __init__(
        self,
        engine: Engine,
        options: ProcessingOptions,
        look: Look,
        slot_count: int = 1,
        is_continuous: bool = False,
        rig: Rig | None = None,
    ) -> None:
        device, self.look, self._options = engine.device, look, options
        if options.on_gpu and not device.is_cuda:
            raise InputError(f"`on_gpu` needs TensorRT, but the engine is {engine.description}. Omit `on_gpu`.")
        self._host_pool = HostPool(is_pinned=device.is_cuda)
        self._gpu_pool = GpuPool(device) if device.is_cuda else None
        slot_class = CudaSlot if device.is_cuda else CpuSlot
        output_pool = self._gpu_pool if self._gpu_pool and options.on_gpu else self._host_pool
        with CAPTURE_LOCK:
            state = SourceState(engine, options)
            self.slots: list[Slot] = [slot_class(state, output_pool) for _ in range(slot_count)]
        self._sequence = SequenceTracker(is_continuous, options.smooth)
        self.tracker = Tracker() if self._sequence.is_continuous else None
        self._has_boundaries, self._scene_checker = engine.spec.has_boundaries, SceneChecker(options.objects)
        self._sequencers = [RingSequencer(slot_count) for _ in ("sequence", "tracker", *SHARED_STATES)]
        self._sections = [
            [OrderedSection(sequencer, index) if slot_count > 1 else nullcontext() for sequencer in self._sequencers]
            for index in range(slot_count)
        ]
        for index, slot in enumerate(self.slots if slot_count > 1 else ()):
            slot.set_predecessor(self.slots[index - 1])
        self._warm_up(rig)

    def stage(self, frame: Frame) -> Frame:
        """Copies `frame` into memory that slots can upload from, so that its source may reuse its own arrays."""
        return frame.map_images(self._copy_to_pool)

    def prepare(self, frame: Frame) -> None:
        """Builds every slot's program for frames like this one."""
        for slot in self.slots:
            slot.prepare(frame, self.look)

    def process(
        self, frame: Frame, timer: StageTimer, slot_index: int = 0, camera: str = "detector", reconnections: int = 0
    ) -> Result:
        """Runs a staged frame. `reconnections` is the source's count at its capture: a change starts a new sequence."""
        self._scene_checker.check_frame(frame)
        sequence_section, tracker_section, *slot_sections = self._sections[slot_index]
        with sequence_section:
            weights = self._sequence.advance(frame.timestamp or 0.0, reconnections)
            look, sequence_id = self.look, self._sequence.sequence_id
        timer.slot = slot_index
        outputs = self.slots[slot_index].process(frame, look, weights, timer, slot_sections)
        result = self._create_result(frame, outputs, look, timer, camera, sequence_id)
        is_following = self.tracker is not None and self.tracker.is_following
        if needs_objects := "objects" in self._options.outputs or is_following or look.style == "objects":
            timer.enter("objects")
            _ = result.regions
            self._scene_checker.check_plane(result.has_plane)
        if self.tracker:
            timer.enter("delivery")
            with tracker_section:  # ids are assigned in frame order. Every frame takes its turn in the ring
                if needs_objects:
                    timer.enter("objects")
                    _ = result.objects, result.target
        return result

    def load_object_kernels(self) -> None:
        """Call it before following starts: compiling in a slot would drop frames, and so end the target's sequence."""
        if self.tracker and not self.tracker.is_following and "objects" not in self._options.outputs:
            depth = np.zeros((8, 8), np.uint16)
            self._warm_up_objects(Frame(np.zeros((8, 8, 3), np.uint8), depth), {"saliency": depth.astype(np.uint8)})

    def cancel(self) -> None:
        """Makes every thread that waits for an earlier frame raise SectionCancelledError."""
        for sequencer in self._sequencers:
            sequencer.cancel()

    def close(self) -> None:
        """Releases the engine, and every buffer that no result references."""
        self.slots, self._host_pool, self._gpu_pool = [], HostPool(is_pinned=False), None

    def _warm_up(self, known_rig: Rig | None) -> None:
        """Loads every kernel before a camera starts. Kernels compile on first use, which takes seconds."""
        camera = Intrinsics(8, 8, 8.0, 8.0, 3.5, 3.5)
        blank_frames = []
        for rig in (known_rig or Rig(camera, camera, translation=(0.01, 0.0, 0.0)), None):
            colour_size, depth_size = (rig.colour.size, rig.depth.size) if rig else (camera.size, camera.size)
            rgb, depth = np.zeros((*colour_size[::-1], 3), np.uint8), np.zeros(depth_size[::-1], np.uint16)
            blank_frames.append(self.stage(Frame(rgb, depth, rig=rig)))
            self.slots[0].prepare(blank_frames[-1], self.look)  # so that the kernels of both compile in parallel
        for slot, blank_frame in [*((slot, blank_frames[0]) for slot in self.slots), (self.slots[0], blank_frames[1])]:
            outputs = slot.process(blank_frame, self.look, EmaWeights(), StageTimer())
            if "objects" in self._options.outputs:
                self._warm_up_objects(blank_frame, outputs)

    def _warm_up_objects(self, blank_frame: Frame, outputs: Outputs) -> None:
        if self.tracker:
            self.tracker.load_kernel()
        _ = self._create_result(blank_frame, outputs, self.look, StageTimer(), "", 0).regions
        wait_for_kernels()  # a blank frame has no object, so it does not run them all

    def _create_result(
        self, frame: Frame, outputs: Outputs, look: Look, timer: StageTimer, camera: str, sequence_id: int
    ) -> Result:
        options, tracker = self._options, self.tracker
        context = ResultContext(
            camera, options.working_range, options.objects, self._has_boundaries, look.threshold, tracker, sequence_id
        )
        return Result(frame, outputs, look, context, timer)

    def _copy_to_pool(self, image: Any) -> Any:
        if self._gpu_pool and isinstance(image, GpuImage):
            return self._gpu_pool.copy(image)
        return self._host_pool.copy(np.asarray(image))
