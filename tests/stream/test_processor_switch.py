"""Objects that a sink only prefers. A blocked `Processor` stands in for kernels that are still compiling."""

import threading

import pytest

from helpers.frames import CollectingSink, ManualSource, NumberedSource
from helpers.waiting import wait_until
from rgbd_saliency.stream import SaliencyError, SaliencyStream, saliency_stream
from rgbd_saliency.stream.inference import processor_switch
from rgbd_saliency.stream.inference.processor import Processor


class PreferringSink(CollectingSink):
    prefers_objects = True


@pytest.fixture
def compilation(monkeypatch):
    """An event that ends the compilation, which then raises the event's `error` if that is set."""

    def create_processor(engine, options, **arguments):
        if "objects" in options.outputs:
            finished.wait()
            if finished.error:
                raise finished.error
        return Processor(engine, options, **arguments)

    finished = threading.Event()
    finished.error = None
    monkeypatch.setattr(saliency_stream, "Processor", create_processor)
    monkeypatch.setattr(processor_switch, "LOAD_TIMEOUT_SECONDS", 0)
    yield finished
    finished.set()


def has_objects_in_next_result(stream):
    stream.source.crank.release()
    return "objects" in stream.read().stages


@pytest.mark.parametrize("slot_count", [1, 3])
def test_live_stream_adds_preferred_objects_after_compilation(slot_count, compilation, tiny_model_path):
    with SaliencyStream(ManualSource(), tiny_model_path, "cpu", slots=slot_count, sinks=[PreferringSink()]) as stream:
        assert [has_objects_in_next_result(stream) for _ in range(4)] == [False] * 4
        compilation.set()
        stream.follow("nearest")  # it waits for the compilation
        wait_until(lambda: has_objects_in_next_result(stream))
        assert [has_objects_in_next_result(stream) for _ in range(4)] == [True] * 4
        stream.look = "heat"
        stream.source.crank.release()
        assert stream.read().look.style == "heat"


def test_live_stream_raises_error_of_deferred_compilation(compilation, tiny_model_path):
    with SaliencyStream(ManualSource(), tiny_model_path, "cpu", sinks=[PreferringSink()]) as stream:
        assert not has_objects_in_next_result(stream)
        compilation.error = SaliencyError("The disk is full.")
        compilation.set()
        with pytest.raises(SaliencyError, match="The disk is full"):
            wait_until(lambda: has_objects_in_next_result(stream))


def test_file_stream_has_preferred_objects_in_first_result(monkeypatch, tiny_model_path):
    monkeypatch.setattr(processor_switch, "LOAD_TIMEOUT_SECONDS", 0)
    with SaliencyStream(NumberedSource(1), tiny_model_path, "cpu", sinks=[PreferringSink()]) as stream:
        assert "objects" in stream.read().stages
