"""Instance segmentation in a program, with the shipped model on rendered and real frames."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from helpers.frames import NumberedSource
from rgbd_saliency.benchmarks import tabletop
from rgbd_saliency.stream import Detector, Frame, Look, SaliencyStream
from rgbd_saliency.stream.objects import Tracker
from rgbd_saliency.stream.objects.instances import map_labels
from rgbd_saliency.stream.sources.demo.scene import Scene
from rgbd_saliency.training.instance_metrics import score_instances

# Pixels of the items in the first frame of recordings/bottle.
BOTTLE_ITEMS = {"bottle": (470, 280), "can": (450, 60), "brush": (385, 325), "blue": (650, 275), "yellow": (675, 315)}


def render_table(seed):
    solids = tabletop.generate_solids(seed, 6, "touching")
    camera_pose = tabletop.create_camera_pose((0, -0.5, 0.5), target=(0, 0, 0))
    return tabletop.render_solids(solids, camera_pose, tabletop.create_intrinsics(320, 240), 0.0)


def get_item_ids(result):
    return [int(result.labels[y, x]) for x, y in BOTTLE_ITEMS.values()]


@pytest.fixture(scope="module")
def detector():
    return Detector(engine="cpu", precision="fp32", outputs="objects")


@pytest.mark.integration
def test_detector_splits_touching_objects(detector):
    scores = []
    for seed in range(4):
        rendering = render_table(seed)
        result = detector.predict(rendering.frame.rgb, rendering.frame.depth)
        scores.append(score_instances(result.labels, rendering.instance_ids).measures["overlap_f"])
    assert np.mean(scores) > 0.88


@pytest.mark.integration
def test_result_keeps_boundaries_through_looks_and_pickling(detector):
    frame = render_table(0).frame
    result = detector.predict(frame.rgb, frame.depth)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result.isolate())).labels, result.labels)
    detector.look = Look(threshold=0.8)
    expected = detector.predict(frame.rgb, frame.depth).labels
    detector.look = Look()
    assert np.count_nonzero(expected) < np.count_nonzero(result.labels)
    np.testing.assert_array_equal(result.apply_look(Look(threshold=0.8)).labels, expected)


def test_program_matches_the_host_path(tiny_model_path, engine):
    scene = Scene(97, 61)
    views = [scene.render(index / 30) for index in range(4)]

    def list_objects(outputs, slot_count):
        frames = (Frame(view.rgb, view.depth, rig=scene.rig, timestamp=index / 30) for index, view in enumerate(views))
        stream = SaliencyStream(frames, tiny_model_path, engine, outputs=outputs, slots=slot_count)
        return [[(item.box, item.area, item.score, item.depth_m) for item in result.regions] for result in stream]

    expected = list_objects((), 1)
    assert all(expected)
    assert list_objects("objects", 1) == list_objects("objects", 3) == expected


def test_stream_tracks_unread_frames_in_order_only_while_following(tiny_model_path, monkeypatch):
    indexes, track = [], Tracker.track
    monkeypatch.setattr(Tracker, "track", lambda *arguments: indexes.append(arguments[3].index) or track(*arguments))
    stream = SaliencyStream(NumberedSource(30), tiny_model_path, "cpu", slots=3, outputs=())
    for result in stream:
        if result.frame == 5:
            assert indexes == []
            stream.follow("nearest")
    assert indexes[0] < 15
    assert indexes == sorted(indexes)
    assert indexes[-15:] == list(range(15, 30))


def test_isolated_result_keeps_its_target_after_release(tiny_model_path):
    with SaliencyStream(NumberedSource(30), tiny_model_path, "cpu", follow=1) as stream:
        result = stream.read()
        isolated = result.isolate()
        stream.follow(None)
        assert isolated.target == result.target is not None


@pytest.mark.integration
def test_stream_imports_object_kernels_only_for_following(tiny_model_path):
    program = f"""
import sys
import numpy as np
from rgbd_saliency.stream import Frame, SaliencyStream
from warp import Kernel

def list_kernel_modules():
    modules = [module for name, module in list(sys.modules.items()) if ".stream.objects." in name]
    return [module for module in modules if any(isinstance(value, Kernel) for value in vars(module).values())]

frames = [Frame(np.zeros((8, 8, 3), "u1"), np.ones((8, 8), "u2"), timestamp=index / 30) for index in range(20)]
with SaliencyStream(iter(frames), {str(tiny_model_path)!r}, "cpu", outputs=()) as stream:
    stream.read()
    assert not list_kernel_modules()
    stream._pipelines[0].processor.load_object_kernels()
    loaded = list_kernel_modules()
    stream.follow("nearest")
    assert list(stream)[-1].target is not None and list_kernel_modules() == loaded
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("boxes", [[], [(0, 0, 1, 5), (0, 3, 6, 4)], [(0, 0, 7, 9), (1, 1, 3, 3)]])
def test_map_labels_equals_indexing(boxes, dtype):
    labels, lookup = np.zeros((9, 7), np.uint8), np.arange(256, dtype=dtype) * 3
    for label, (x0, y0, x1, y1) in enumerate(boxes, 1):
        labels[y0:y1, x0:x1] = label
    np.testing.assert_array_equal(map_labels(labels, lookup, boxes), lookup[labels], strict=True)


@pytest.mark.integration
def test_table_points_are_within_the_working_range(recordings):
    (result,) = SaliencyStream(recordings / "bottle", engine="cpu", scene="table", far=0.55, frames=1)
    columns, rows = np.concatenate([item.point_pixels() for item in result.objects]).T
    assert result.depth[rows, columns].min() > 0


@pytest.mark.integration
@pytest.mark.parametrize("options", [{}, {"far": 0.7}, {"scene": "table"}], ids=str)
def test_stream_separates_items_in_bottle(options, recordings):
    (result,) = SaliencyStream(recordings / "bottle", engine="cpu", outputs="objects", frames=1, **options)
    ids = get_item_ids(result)
    assert len(set(ids) - {0}) == len(BOTTLE_ITEMS)
    depths = {item.id: item.depth_m for item in result.objects}
    assert (depths[ids[0]], depths[ids[1]]) == pytest.approx((0.41, 0.56), abs=0.02)


@pytest.mark.integration
def test_stream_keeps_a_person_whole(recordings):
    for result in SaliencyStream(recordings / "pointing", engine="cpu", outputs="objects", frames=10):
        head, chest, shin, laptop = (result.labels[y, x] for x, y in ((270, 25), (270, 120), (240, 280), (165, 385)))
        assert head == chest == shin == result.objects[0].id != laptop
