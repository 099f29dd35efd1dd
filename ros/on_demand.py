"""A stream that computes objects only while they are needed.

Objects that are computed on first access lack the network's boundaries, and requested ones cost time in every frame.
So this stream has a processor with objects and one without, each with its own engine.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from ..stream.inference.processor import Processor
from ..stream.inference.processor_switch import ProcessorSwitch
from ..stream.inference.program import ProcessingOptions
from ..stream.look import Look
from ..stream.saliency_stream import ProcessorFactory, SaliencyStream
from ..stream.sinks.base import Sink
from ..stream.sources.base import Source


class OnDemandStream(SaliencyStream):
    """It computes objects while `needs_objects` returns True, and while it follows a target.

    `options` are those of `SaliencyStream`, without `outputs`.
    """

    def __init__(
        self, source: Source, needs_objects: Callable[[], bool], sinks: Sequence[Sink], **options: Any
    ) -> None:
        self._needs_objects = needs_objects
        super().__init__(source, outputs=["objects"], sinks=sinks, **options)

    def _create_processors(self, create: ProcessorFactory, options: ProcessingOptions) -> list[Any]:
        full_processor: Future[Processor] = Future()
        full_processor.set_result(*create(options, self.look))
        (mask_processor,) = create(options._replace(outputs=options.outputs - {"objects"}), Look())
        switch = ProcessorSwitch(mask_processor, full_processor, self._needs_objects)
        switch.look = self.look
        return [switch]
