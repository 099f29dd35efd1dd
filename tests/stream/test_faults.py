"""A run ends with its cause, whatever part of it fails."""

import itertools
import random
import signal
import subprocess
import sys
import threading
import time

import pytest

from helpers import simulated_cuda
from helpers.frames import CollectingSink, ManualSource, NumberedSource, create_numbered_pair, list_package_threads
from helpers.waiting import wait_until
from rgbd_saliency.stream import Detector, Frame, SaliencyError, SaliencyStream, Source
from rgbd_saliency.stream.inference.slots import Slot
from rgbd_saliency.stream.sinks import MaskFolder
from rgbd_saliency.stream.sinks import runner as background


class RaisingSink(CollectingSink):
    def __init__(self, error, in_background=True):
        super().__init__()
        self.error, self.in_background = error, in_background

    def write(self, result):
        raise self.error


class BlockedSink(CollectingSink):
    name = "the pipe"

    def __init__(self):
        super().__init__()
        self.freed = threading.Event()

    def write(self, result):
        self.freed.wait(60)
        super().write(result)


def test_stream_delivers_results_before_source_error(tiny_model_path):
    def frames():
        yield from NumberedSource(7).frames()
        raise OSError("cable")

    delivered = []
    with pytest.raises(OSError, match="cable"):
        delivered.extend(result.frame for result in SaliencyStream(frames(), tiny_model_path))
    assert delivered == list(range(7))
    assert list_package_threads() == []


@pytest.mark.parametrize("slots", [1, 2, 4])
@pytest.mark.integration
def test_stream_ends_on_slot_error(slots, tiny_model_path, engine, monkeypatch):
    sink, calls = CollectingSink(), itertools.count()
    stream = SaliencyStream(NumberedSource(1000), tiny_model_path, engine, slots=slots, sinks=[sink])
    monkeypatch.setattr(Slot, "_upload", lambda *_: 1 / (next(calls) - 20))
    with pytest.raises(ZeroDivisionError):
        stream.run()
    assert sink.closed
    assert sink.frames == list(range(stream.summary.frames)) != []
    assert list_package_threads() == []


@pytest.mark.parametrize("count", [4, 1000])
def test_stream_closes_other_sinks_on_full_disk(count, tiny_model_path):
    sinks = CollectingSink(), CollectingSink(full_after=3)
    with pytest.raises(SaliencyError, match="No space left"):
        SaliencyStream(NumberedSource(count), tiny_model_path, sinks=sinks).run()
    assert all(sink.closed for sink in sinks)
    assert list_package_threads() == []


def test_slot_synchronises_after_error_following_launch(tiny_model_path, monkeypatch):
    simulated_cuda.install(monkeypatch)
    detector = Detector(tiny_model_path, "cpu")
    monkeypatch.setattr(Slot, "_acquire_outputs", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        detector.predict(*create_numbered_pair(0))
    assert detector._processor.slots[0].stream.queued == []


@pytest.mark.parametrize("in_background", [True, False])
@pytest.mark.parametrize("error", [ValueError("mine"), SystemExit("mine")])
def test_stream_closes_other_sinks_on_sink_error(error, in_background, tiny_model_path):
    sinks = CollectingSink(), RaisingSink(error, in_background)
    with pytest.raises(type(error), match="mine"):
        SaliencyStream(NumberedSource(10**6), tiny_model_path, sinks=sinks).run()
    assert sinks[0].frames == list(range(len(sinks[0].frames))) != []
    assert all(sink.closed for sink in sinks)
    assert list_package_threads() == []


def test_stream_raises_sink_error_without_further_frames(tiny_model_path):
    source = ManualSource()
    source.crank.release()
    stream = SaliencyStream(source, tiny_model_path, sinks=[CollectingSink(full_after=0)])
    with pytest.raises(SaliencyError, match="No space left"):
        assert stream.read(30)
        stream.read(30)


def test_stream_raises_write_error_instead_of_later_close_error(tiny_model_path):
    sink = CollectingSink(full_after=2)
    sink.close = lambda: 1 / 0
    with pytest.raises(SaliencyError, match="No space left"):
        SaliencyStream(NumberedSource(9), tiny_model_path, sinks=[sink]).run()


@pytest.mark.parametrize("count", [3, 10**6])
@pytest.mark.integration
def test_stream_waits_for_blocked_sink_until_stopped(count, tiny_model_path, monkeypatch):
    monkeypatch.setattr(background, "WRITE_TIMEOUT_SECONDS", 0.2)
    sinks = CollectingSink(), BlockedSink()
    stream, stopped = SaliencyStream(NumberedSource(count), tiny_model_path, sinks=sinks), threading.Event()
    threading.Timer(0.6, lambda: (stopped.set(), stream.stop())).start()
    with pytest.raises(SaliencyError, match="Cannot finish the pipe"):
        stream.run()
    assert stopped.is_set()
    assert sinks[0].closed
    sinks[1].freed.set()
    wait_until(lambda: list_package_threads() == [])


@pytest.mark.integration
def test_stream_stop_waits_for_slow_sink(tiny_model_path, monkeypatch):
    monkeypatch.setattr(background, "WRITE_TIMEOUT_SECONDS", 0.5)
    sink = CollectingSink(delay=0.05)
    stream = SaliencyStream(NumberedSource(10**6), tiny_model_path, sinks=[sink])
    frames = [result.frame for result in stream if result.frame < 15 or stream.stop() is None]
    assert sink.frames == frames == list(range(16))


def test_stream_read_waits_for_concurrent_close(tiny_model_path):
    source, sink = ManualSource(), CollectingSink(delay=0.3)
    source.crank.release()
    stream = SaliencyStream(source, tiny_model_path, sinks=[sink])
    for _ in stream:
        threading.Thread(target=stream.close).start()
    assert (sink.frames, sink.closed) == ([0], True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # one that strikes in a destructor
@pytest.mark.integration
def test_stream_closes_sinks_on_keyboard_interrupt(tiny_model_path):
    delays, before = random.Random(0), signal.signal(signal.SIGALRM, signal.default_int_handler)
    for _ in range(40):
        sink = CollectingSink()
        with (
            pytest.raises(KeyboardInterrupt),
            SaliencyStream(NumberedSource(3000), tiny_model_path, sinks=[sink]) as stream,
        ):
            signal.setitimer(signal.ITIMER_REAL, delays.uniform(1e-5, 0.02))
            stream.run()
            time.sleep(0.02)
            raise KeyboardInterrupt
        assert sink.closed
        assert sink.frames == list(range(len(sink.frames)))
        wait_until(lambda: list_package_threads() == [])
    signal.signal(signal.SIGALRM, before)


@pytest.mark.integration
def test_keyboard_interrupt_is_safe_after_engines_close_in_any_order(tiny_model_path):
    program = """
import signal, sys
from rgbd_saliency.stream import Detector
for detector in [Detector(sys.argv[1], "cpu") for _ in range(2)]:
    detector.close()
signal.signal(signal.SIGINT, lambda *_: print("heard"))
signal.raise_signal(signal.SIGINT)
"""
    done = subprocess.run([sys.executable, "-c", program, tiny_model_path], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "heard\n")


def test_stream_accepts_any_iterator_of_frames_only(tiny_model_path):
    class Listed(Source):
        def frames(self):
            return iter([Frame(*create_numbered_pair(0)), create_numbered_pair(1)])

    stream = SaliencyStream(Listed(), tiny_model_path)
    with pytest.raises(SaliencyError, match="yielded a tuple"):
        stream.run()
    assert stream.summary.frames == 1


def test_stream_leaves_user_generator_open(tiny_model_path):
    frames = NumberedSource(5).frames()
    assert [SaliencyStream(frames, tiny_model_path, frames=3).run().frames for _ in range(2)] == [3, 2]


@pytest.mark.parametrize("timestamp", [float("nan"), float("inf")])
def test_frame_rejects_non_finite_timestamp(timestamp):
    with pytest.raises(ValueError, match="timestamp is"):
        Frame(*create_numbered_pair(0), timestamp=timestamp)


def test_mask_folder_rejects_frame_name_with_path(tiny_model_path, tmp_path):
    with pytest.raises(SaliencyError, match="plain file stem"):
        SaliencyStream(
            [Frame(*create_numbered_pair(0), name="../photo")], tiny_model_path, sinks=[MaskFolder(tmp_path / "masks")]
        ).run()
    assert list(tmp_path.iterdir()) == []
