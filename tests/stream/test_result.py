"""Results that are edited, retained or sent to another process."""

import gc
import multiprocessing
import pickle
import threading
import weakref

import cv2
import numpy as np
import pytest
import warp as wp

from helpers.frames import NumberedSource, assert_numbered
from rgbd_saliency.stream import DemoCamera, Detector, Frame, Recording, SaliencyStream, Sink
from rgbd_saliency.stream.memory.pools import GpuPool
from rgbd_saliency.stream.sinks import MaskFolder
from rgbd_saliency.stream.sources.demo.scene import Scene

ARRAY_NAMES = "rgb", "saliency", "overlay", "depth"


class RetainingSink(Sink):
    def __init__(self):
        self.results = []

    def write(self, result):
        self.results.append(result)


class EditingSink(Sink):
    in_background = False

    def write(self, result):
        edit_result(result)


def edit_result(result):
    for name in ARRAY_NAMES:
        cv2.rectangle(getattr(result, name), (0, 0), (999, 999), (7, 7, 7), cv2.FILLED)
    result.objects.clear()


def assert_equal_results(actual, expected):
    for name in ARRAY_NAMES:
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))
    assert (actual.frame, actual.objects) == (expected.frame, expected.objects)


@pytest.mark.parametrize("outputs", [(), ("overlay", "depth", "objects")])
def test_sinks_get_original_pixels_after_reader_and_another_sink_edit_them(outputs, engine, tiny_model_path):
    expected = list(SaliencyStream(NumberedSource(3), tiny_model_path, engine, outputs=["objects"]))
    sink = RetainingSink()
    for result in SaliencyStream(
        NumberedSource(3), tiny_model_path, engine, outputs=outputs, sinks=[EditingSink(), sink]
    ):
        assert_equal_results(result, expected[result.frame])
        edit_result(result)
        assert all((getattr(result, name) == 7).all() for name in ARRAY_NAMES)
    for actual, original in zip(sink.results, expected, strict=True):
        assert_equal_results(actual, original)


def test_recording_and_masks_store_original_pixels(tiny_model_path, tmp_path):
    has_edited = threading.Event()

    class DelayedMaskFolder(MaskFolder):
        def write(self, result):
            has_edited.wait(30)
            super().write(result)

    expected = list(SaliencyStream(NumberedSource(5), tiny_model_path))
    stream = SaliencyStream(
        NumberedSource(5), tiny_model_path, sinks=[DelayedMaskFolder(tmp_path)], record=tmp_path / "a.db3"
    )
    write_frame = stream.recorders[0]._write_frame
    stream.recorders[0]._write_frame = lambda frame: has_edited.wait(30) and write_frame(frame)
    with stream:
        for _ in expected:
            edit_result(stream.read())
        has_edited.set()
    assert_numbered(Recording(tmp_path / "a.db3").frames(), range(5))
    for path, result in zip(sorted(tmp_path.glob("*.png")), expected, strict=True):
        np.testing.assert_array_equal(cv2.imread(path, cv2.IMREAD_UNCHANGED), result.saliency)


@pytest.mark.parametrize("engine", ["cpu", pytest.param("tensorrt", marks=pytest.mark.gpu)])
def test_gpu_result_is_isolated_from_sinks_and_pickles_to_host(engine, tiny_model_path):
    (expected,), sink = SaliencyStream(NumberedSource(1), tiny_model_path, engine), RetainingSink()
    stream = SaliencyStream(NumberedSource(1), tiny_model_path, engine, on_gpu=engine != "cpu", sinks=[sink])
    if engine == "cpu":  # the GPU pool also works on Warp's CPU device
        stream._pipelines[0].processor.slots[0]._pool = GpuPool(wp.get_device("cpu"))
    (result,) = stream
    result.gpu.saliency.array.fill_(7)
    assert (np.asarray(result.gpu.saliency) == 7).all()
    assert_equal_results(sink.results[0], expected)
    assert_equal_results(pickle.loads(pickle.dumps(sink.results[0])), expected)


@pytest.mark.parametrize("options", [{}, {"sinks": [RetainingSink()], "profile": True, "outputs": ["depth"]}])
@pytest.mark.integration
def test_result_crosses_a_process_queue(options):
    queue = multiprocessing.get_context("spawn").Queue()
    *_, result = SaliencyStream(DemoCamera((320, 240)), frames=3, **options)
    queue.put(result)
    received = queue.get(timeout=30)
    assert_equal_results(received, result)
    assert (received.stages, received.intrinsics) == (result.stages, result.intrinsics)
    np.testing.assert_array_equal(received.draw("panel"), result.draw("panel"))
    np.testing.assert_array_equal(received.objects[0].points(), result.objects[0].points())


@pytest.mark.parametrize("depth", [None, np.full((48, 64), 9, np.uint8)])
def test_result_without_distances_pickles(depth, tiny_model_path):
    result = Detector(tiny_model_path, outputs=["depth"]).predict(np.full((48, 64, 3), 99, np.uint8), depth)
    assert_equal_results(pickle.loads(pickle.dumps(result)), result)


@pytest.mark.integration
def test_retained_object_holds_only_its_own_pixels():
    scene = Scene(640, 480)
    view = scene.render(0)
    (result,) = SaliencyStream([Frame(view.rgb, view.depth, rig=scene.rig)], outputs=["objects"])
    objects, points = result.objects, [salient_object.points() for salient_object in result.objects]
    references = [weakref.ref(getattr(result, name)) for name in ARRAY_NAMES]
    del result
    gc.collect()
    assert objects
    assert [reference() for reference in references] == [None] * len(references)
    for salient_object, expected in zip(objects, points, strict=True):
        assert len(pickle.dumps(salient_object)) < 5 * salient_object.area + 2000
        np.testing.assert_array_equal(salient_object.points(), expected)
