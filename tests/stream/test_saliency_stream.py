import subprocess
import sys
import threading
import time

import av
import numpy as np
import pytest

from helpers.frames import (
    SMALL_RIG,
    CollectingSink,
    NumberedSource,
    create_numbered_pair,
    decode_frame_number,
    list_package_threads,
)
from rgbd_saliency.stream import Detector, Frame, SaliencyStream
from rgbd_saliency.stream.sources.demo.scene import create_d435_like_rig


def assert_results_match_inputs(count, rig, model, engine):
    detector = Detector(model, engine, precision="fp32" if engine == "cpu" else "fp16")
    source = NumberedSource(count, rig, continuous=False)
    with SaliencyStream(source, model, engine, precision="fp32" if engine == "cpu" else "fp16") as stream:
        for number, result in zip(range(count), stream, strict=True):
            expected = detector.predict(*create_numbered_pair(number, rig.colour.width, rig.colour.height), rig=rig)
            assert result.frame == decode_frame_number(result.rgb) == number
            assert np.abs(result.saliency - expected.saliency.astype(np.int16)).max() <= 1
            assert np.abs(result.overlay - expected.overlay.astype(np.int16)).max() <= 1


@pytest.mark.integration
def test_stream_results_match_inputs_in_order(tiny_model_path, engine):
    assert_results_match_inputs(500, SMALL_RIG, tiny_model_path, engine)


@pytest.mark.parametrize(
    "name", [pytest.param("cpu", marks=pytest.mark.long), pytest.param("tensorrt", marks=pytest.mark.gpu)]
)
def test_stream_results_match_ten_thousand_full_size_inputs(name):
    assert_results_match_inputs(10_000, create_d435_like_rig(640, 480), "hct-lite", name)


@pytest.mark.integration
def test_stream_results_are_independent_of_slot_count(tiny_model_path, engine):
    def masks(slots, continuous=True):
        stream = SaliencyStream(NumberedSource(120, continuous=continuous), tiny_model_path, engine, slots=slots)
        return [result.saliency.tobytes() for result in stream]

    expected = masks(1)
    assert masks(2) == masks(3) == expected
    assert masks(2, continuous=False)[1:] != expected[1:]


@pytest.mark.parametrize("jump", [-5.0, 5.0])
def test_stream_resets_depth_range_after_timestamp_gap(jump, tiny_model_path):
    rgb, depth = create_numbered_pair(1)
    frames = [Frame(rgb, depth // 4, timestamp=10.0), Frame(rgb, depth, timestamp=10.0 + jump)]
    _, second = SaliencyStream(frames, tiny_model_path)
    np.testing.assert_array_equal(second.saliency, Detector(tiny_model_path).predict(rgb, depth).saliency)


def test_stream_accepts_changing_sizes_in_reused_arrays(tiny_model_path, engine):
    def frames():
        for width in range(40, 52):
            rgb, depth = np.empty((30, width, 3), np.uint8), np.empty((30, width), np.uint16)
            for number in range(3):
                rgb[:], depth[:] = create_numbered_pair(3 * width + number, width, 30)
                yield Frame(rgb, depth)

    results = list(SaliencyStream(frames(), tiny_model_path, engine))
    assert [(decode_frame_number(r.rgb), r.saliency.shape[1]) for r in results] == [
        (n, n // 3) for n in range(120, 156)
    ]


def test_stream_delivers_result_before_next_frame(tiny_model_path, engine):
    seen = threading.Semaphore(0)

    def frames():
        for number in range(5):
            yield Frame(*create_numbered_pair(number))
            assert seen.acquire(timeout=30)

    assert len([seen.release() for _ in SaliencyStream(frames(), tiny_model_path, engine)]) == 5


def test_stream_counts_oldest_frames_dropped_from_live_source(tiny_model_path, engine):
    source = NumberedSource(300)
    source.live = True
    with SaliencyStream(source, tiny_model_path, engine) as stream:
        frames = [time.sleep(0.02) or result.frame for result in stream]
    assert frames == sorted(set(frames))
    assert frames[-1] == 299
    assert sum(stream.summary.drops.values()) == 300 - len(frames) > 0


def test_stream_waits_for_slow_sink_during_replay(tiny_model_path):
    sink = CollectingSink(delay=0.003)
    summary = SaliencyStream(NumberedSource(80), tiny_model_path, sinks=[sink]).run()
    assert (sink.frames, sink.closed, summary.drops) == (list(range(80)), True, {})


@pytest.mark.integration
def test_stream_counts_drops_of_slow_sink_with_live_source(tiny_model_path):
    source, sink = NumberedSource(10**6), CollectingSink(delay=0.05)
    source.live = True
    summary = SaliencyStream(source, tiny_model_path, sinks=[sink], frames=100).run()
    assert summary.drops["sink"] == 100 - len(sink.frames) > 0


def test_stream_close_stops_all_threads(tiny_model_path, engine):
    with SaliencyStream(NumberedSource(10**6), tiny_model_path, engine, sinks=[CollectingSink()]) as stream:
        next(stream)
        assert len(list_package_threads()) == 4
    assert list_package_threads() == []
    assert list(stream) == []


def test_stream_closes_sinks_if_never_read(tiny_model_path):
    sink = CollectingSink()
    SaliencyStream(NumberedSource(1), tiny_model_path, sinks=[sink]).close()
    assert sink.closed


@pytest.mark.integration
def test_stream_finishes_video_at_exit_without_close(tmp_path):
    program = """
from rgbd_saliency.stream import SaliencyStream
from rgbd_saliency.stream.sinks import VideoFile
stream = SaliencyStream("demo", sinks=[VideoFile("out.mp4")])
kept = [next(stream) for _ in range(5)]
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    with av.open(str(tmp_path / "out.mp4")) as video:
        assert len(list(video.decode())) == 5


def test_stream_pacing_never_precedes_timestamps(tiny_model_path):
    stream, started = SaliencyStream(NumberedSource(16), tiny_model_path, paced=True), time.perf_counter()
    stream.run()
    assert time.perf_counter() - started >= 0.49
