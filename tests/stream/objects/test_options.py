"""`scene` and `workspace`, through the detector and the stream."""

import math

import numpy as np
import pytest

from helpers.support_planes import ITEMS, assert_same_plane, create_box, render_view
from rgbd_saliency.benchmarks.tabletop import create_camera_pose
from rgbd_saliency.stream import Detector, SaliencyStream, Source
from rgbd_saliency.stream.objects.options import ObjectOptions
from rgbd_saliency.stream.objects.plane import Plane
from rgbd_saliency.stream.sources.demo.scene import CAMERA_POSE as SCENE_CAMERA_POSE
from rgbd_saliency.stream.sources.demo.scene import Scene
from rgbd_saliency.support.errors import InputError

pytestmark = pytest.mark.integration


class ViewSource(Source):
    name = "views"

    def __init__(self, views):
        self._views = views

    def frames(self):
        yield from (view.frame for view in self._views)


def predict_view(detector, view):
    frame = view.frame
    return detector.predict(frame.rgb, frame.depth, frame.intrinsics, camera_pose=frame.camera_pose)


def list_true_ids(result, view):
    return sorted(np.bincount(view.instance_ids[result.labels == item.id]).argmax() for item in result.objects)


@pytest.mark.parametrize(
    ("scene", "workspace", "message"),
    [
        ("shelf", None, "Choose from salient, table"),
        ("table", (0, 0, 1), "six numbers"),
        ("table", (0, 0, 1, 1, 1, 0), "z runs from 1 to 0"),
        ("table", (0, 0, 0, 1, math.nan, 1), "y runs from 0 to nan"),
    ],
)
def test_object_options_reject_invalid_values(scene, workspace, message):
    with pytest.raises(InputError, match=message):
        ObjectOptions.create(scene, workspace)


def test_table_scene_finds_each_item_with_or_without_intrinsics():
    detector, view = Detector(engine="cpu", scene="table"), render_view()
    result = predict_view(detector, view)
    assert list_true_ids(result, view) == [1, 2, 3]
    assert_same_plane(result.plane, view.plane)
    uncalibrated = detector.predict(view.frame.rgb, view.frame.depth)
    assert list_true_ids(uncalibrated, view) == [1, 2, 3]
    assert uncalibrated.plane is None


def test_plane_is_the_floor_of_the_built_in_scene():
    scene = Scene(320, 240)
    view = scene.render(0)
    result = Detector(engine="cpu").predict(view.rgb, view.depth, rig=scene.rig)
    floor = Plane((0.0, 0.0, 1.0), 0.0).transform(SCENE_CAMERA_POSE.invert())
    assert_same_plane(result.plane, floor, max_offset_m=0.01)


@pytest.mark.parametrize("scene", ["salient", "table"])
def test_workspace_keeps_whole_objects_whose_centre_is_inside(scene):
    view = render_view(has_camera_pose=True)
    # The border cuts item 1 on the far side of its centre, and item 3 on the near side.
    result = predict_view(Detector(engine="cpu", scene=scene, workspace=(-0.22, -1, 0.01, 0.18, 1, math.inf)), view)
    assert list_true_ids(result, view) == [1, 2]
    assert not result.labels[view.instance_ids == 3].any()
    assert (result.labels[view.instance_ids == 1] > 0).mean() > 0.9


def test_workspace_is_in_the_cameras_frame_without_a_pose():
    view = render_view()
    result = predict_view(Detector(engine="cpu", scene="table", workspace=(-0.1, -1, 0, 1, 1, 2)), view)
    assert list_true_ids(result, view) == [2, 3]


def test_options_reject_frames_that_cannot_serve_them(tiny_model_path):
    frame = render_view().frame
    relative_depth = (frame.depth // 8).astype(np.uint8)
    with pytest.raises(InputError, match="Omit `scene`"):
        Detector(tiny_model_path, "cpu", scene="table").predict(frame.rgb, relative_depth)
    detector = Detector(tiny_model_path, "cpu", workspace=(-1, -1, 0, 1, 1, 2))
    with pytest.raises(InputError, match="Omit `workspace`"):
        detector.predict(frame.rgb, relative_depth, frame.intrinsics)
    with pytest.raises(InputError, match="needs the colour camera's intrinsics"):
        detector.predict(frame.rgb, frame.depth)


def test_table_scene_warns_once_without_a_table(tiny_model_path, caplog):
    detector, frame = Detector(tiny_model_path, "cpu", scene="table"), render_view().frame
    for depth in (np.zeros_like(frame.depth), None):
        assert detector.predict(frame.rgb, depth, frame.intrinsics).plane is None
    assert caplog.text.count("No table was found") == 1


def test_table_scene_does_not_depend_on_the_slot_count(tiny_model_path, engine):
    poses = (create_camera_pose((0.001 * index, -0.6, 0.6)) for index in range(6))
    views = [render_view(ITEMS, pose, index / 30, has_camera_pose=True) for index, pose in enumerate(poses)]

    def list_planes(slot_count):
        with SaliencyStream(
            ViewSource(views), tiny_model_path, engine=engine, slots=slot_count, scene="table"
        ) as stream:
            return [result.plane for result in stream]

    planes = list_planes(1)
    assert_same_plane(planes[-1], views[-1].plane)
    assert list_planes(3) == planes


def test_table_scene_finds_the_six_items_of_a_real_recording(recordings):
    pixels = [(465, 250), (440, 60), (380, 335), (385, 275), (660, 280), (695, 315)]  # x and y on each item
    with SaliencyStream(recordings / "bottle", engine="cpu", scene="table") as stream:
        for result in stream:
            assert len({result.labels[y, x] for x, y in pixels} - {0}) == 6


def test_table_scene_ignores_what_is_outside_the_working_range():
    view = render_view([*ITEMS[:2], create_box(3, 0.12, -0.3, (0.05, 0.05, 0.04), base_z=0.3)])
    assert np.count_nonzero(view.instance_ids == 3) > 500
    assert list_true_ids(predict_view(Detector(engine="cpu", scene="table", near=0.55), view), view) == [1, 2]
