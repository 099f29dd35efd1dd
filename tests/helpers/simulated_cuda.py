"""CUDA's ordering rules on CPU threads, so that `CudaSlot`'s choreography runs on a machine with no GPU.

Streams run their work later and at uneven speed, graphs replay what was captured, and a wait refers to the record that
was queued last. Kernels and the network are the real CPU ones. This finds races and deadlocks; it says nothing of the
driver or TensorRT, which only the `gpu` tests reach.
"""

import ctypes
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import warp as wp

from rgbd_saliency.engines.cpu import CpuEngine
from rgbd_saliency.stream.inference import processor, slots
from rgbd_saliency.stream.memory.capture_lock import CAPTURE_LOCK

capturing = set()


class Event:
    last_record = timestamp = None


class Stream:
    """Stands for a `CudaStream` and for its Warp stream."""

    def __init__(self, device):
        self.warp = self
        self.graph = None
        self._worker = ThreadPoolExecutor(1)
        self.queued = []
        self._random = random.Random(id(self))

    def issue(self, operation):
        """`operation(stream)` is called now, or at each launch of the graph that is being captured."""
        self.graph.append(operation) if self.graph is not None else operation(self)

    def enqueue(self, work):
        self.issue(lambda stream: stream.queued.append(stream._worker.submit(stream._after_a_while, work)))

    def _after_a_while(self, work):
        if self._random.random() < 0.05:
            time.sleep(0.002)
        work()

    def record_event(self, event, external=False):
        assert external == (self.graph is not None)

        def record(stream):
            event.last_record = threading.Event()
            stream.enqueue(
                lambda done=event.last_record: (setattr(event, "timestamp", time.perf_counter()), done.set())
            )

        self.issue(record)

    def wait_event(self, event, external=False):
        assert external == (self.graph is not None)
        self.issue(lambda stream: stream.enqueue(event.last_record.wait))

    def __enter__(self):
        CAPTURE_LOCK.__enter__()

    def __exit__(self, *_):
        CAPTURE_LOCK.__exit__()

    def create_event(self, is_timed=False):
        return Event()

    def record(self, event):
        self.record_event(event)

    def get_elapsed_seconds(self, first, events):
        return [event.timestamp - first.timestamp for event in events]

    def copy(self, target, source, size):
        self.enqueue(partial(ctypes.memmove, target, source, size))

    def capture(self, queue_work):
        capturing.add(self)
        self.graph = []
        queue_work(self)
        time.sleep(0.001)
        graph, self.graph = self.graph, None
        capturing.remove(self)
        return graph

    def launch(self, graph):
        for operation in graph:
            operation(self)

    def synchronise(self):
        reject_during_capture()
        while self.queued:
            self.queued.pop(0).result()


def reject_during_capture(*_):
    assert not capturing, "Warp raises if anything is synchronised while a stream is capturing"


def install(monkeypatch):
    """Makes CPU engines run in `CudaSlot`s."""
    launch, create_context = wp.Launch.launch, CpuEngine.create_context

    def launch_on(self, stream=None):
        launch(self) if stream is None else stream.enqueue(partial(launch, self))

    def create_queued_context(self):
        context = create_context(self)
        return replace(context, infer=lambda stream: stream.enqueue(partial(context.infer, None)))

    simulated = SimpleNamespace(
        ones=wp.ones,
        synchronize_device=reject_during_capture,
    )
    monkeypatch.setattr(slots, "wp", simulated)
    monkeypatch.setattr(slots, "CudaStream", Stream)
    monkeypatch.setattr(wp.Launch, "launch", launch_on)
    monkeypatch.setattr(CpuEngine, "create_context", create_queued_context)
    monkeypatch.setattr(processor, "CpuSlot", slots.CudaSlot)
