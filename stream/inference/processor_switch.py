"""Two processors for one source: with objects, and without them for as long as they are unneeded or compiling."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any

from ..frame import Frame
from ..objects import Tracker
from ..result import Result
from ..stage_timer import StageTimer
from .processor import Processor
from .program import ProcessingOptions

LOAD_TIMEOUT_SECONDS = 1.0  # cached kernels load sooner. Loading them while frames run would delay those frames


class ProcessorSwitch:
    """Acts as a `Processor`. It uses `full_processor` once that is ready, while it follows or `needs_objects()`.

    Each processor's slots form a ring, so it switches only after a complete round.
    """

    def __init__(
        self, mask_processor: Processor, full_processor: Future[Processor], needs_objects: Callable[[], bool]
    ) -> None:
        self.look, self.slots, self.stage = mask_processor.look, mask_processor.slots, mask_processor.stage
        self._mask_processor, self._full_processor, self._needs_objects = mask_processor, full_processor, needs_objects
        self._round_indexes = [0] * len(self.slots)
        self._choices: dict[int, Processor] = {}  # by round

    @property
    def tracker(self) -> Tracker | None:
        return self._full_processor.result().tracker

    def load_object_kernels(self) -> None:
        self._full_processor.result()

    def prepare(self, frame: Frame) -> None:
        for processor in self._list_processors():
            self._apply_look(processor).prepare(frame)

    def process(self, frame: Frame, timer: StageTimer, slot_index: int, *arguments: Any) -> Result:
        round_index = self._round_indexes[slot_index]
        self._round_indexes[slot_index] += 1
        processor = self._choices.setdefault(round_index, self._select_processor())
        self._choices.pop(round_index - 2, None)  # in-order delivery keeps the slots within one round of each other
        return self._apply_look(processor).process(frame, timer, slot_index, *arguments)

    def cancel(self) -> None:
        for processor in self._list_processors():
            processor.cancel()

    def close(self) -> None:
        self.slots = []
        for processor in self._list_processors():
            processor.close()

    def _select_processor(self) -> Processor:
        """It raises the error of a failed load, which ends the stream."""
        if self._full_processor.done() and ((self.tracker and self.tracker.is_following) or self._needs_objects()):
            return self._full_processor.result()
        return self._mask_processor

    def _apply_look(self, processor: Processor) -> Processor:
        look = self.look
        lacks_objects = look.style == "objects" and processor is self._mask_processor
        processor.look = replace(look, style="tint") if lacks_objects else look
        return processor

    def _list_processors(self) -> list[Processor]:
        is_loaded = self._full_processor.done() and self._full_processor.exception() is None
        return [self._mask_processor, *([self._full_processor.result()] if is_loaded else [])]


def create_with_deferred_objects(
    create_processor: Callable[[ProcessingOptions], Processor], options: ProcessingOptions
) -> Any:
    """A processor with objects or, if their kernels must be compiled, a switch that omits objects until then."""
    deadline = time.monotonic() + LOAD_TIMEOUT_SECONDS
    mask_processor = create_processor(options._replace(outputs=options.outputs - {"objects"}))
    executor = ThreadPoolExecutor(1, "object-loader")
    full_processor = executor.submit(create_processor, options)
    executor.shutdown(wait=False)
    if wait([full_processor], max(deadline - time.monotonic(), 0)).done:
        return full_processor.result()
    return ProcessorSwitch(mask_processor, full_processor, needs_objects=lambda: True)
