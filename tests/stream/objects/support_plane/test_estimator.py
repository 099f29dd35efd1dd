import math
from dataclasses import replace

import numpy as np
import pytest

from helpers.support_planes import ITEMS, PlaneRunner, assert_same_plane, create_box, render_view
from rgbd_saliency.benchmarks.tabletop import TABLE_PLANE, Room, create_camera_pose
from rgbd_saliency.calibration.pose import Pose

SCENES = "salient", "table"
TOP_DOWN = create_camera_pose((0.0, 0.0, 0.9))
DISTANT = create_camera_pose((0.3, -1.5, 1.0))  # the floor fills most of this view
SMALL_TABLE = Room(table_size=(0.8, 0.6))
COVER = create_box(9, 0.0, -0.05, (0.9, 0.75, 0.01), base_z=0.12)


def roll_camera(pose, degrees):
    half_angle = math.radians(degrees) / 2
    return pose @ Pose(quaternion=(0.0, 0.0, math.sin(half_angle), math.cos(half_angle)))


@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.parametrize(
    ("camera_pose", "room"),
    [
        pytest.param(TOP_DOWN, Room(), id="top-down"),
        pytest.param(DISTANT, SMALL_TABLE, id="large floor"),
        pytest.param(create_camera_pose((0, -0.9, 0.3), (0, 0, 0.2)), Room(back_wall_y=0.45), id="large wall"),
        pytest.param(create_camera_pose((0, -1.2, 0.6)), Room(table_size=None, back_wall_y=0.6), id="no table"),
        pytest.param(roll_camera(create_camera_pose((0, -0.6, 0.6)), 90), Room(back_wall_y=0.45), id="portrait"),
        pytest.param(roll_camera(create_camera_pose((0, -0.6, 0.6)), 180), Room(back_wall_y=0.45), id="upside down"),
    ],
)
def test_support_plane_is_the_surface_under_the_items(camera_pose, room, scene):
    view = render_view(ITEMS, camera_pose, room=room)
    assert_same_plane(PlaneRunner(scene).find_plane(view), view.plane, max_offset_m=0.01)


@pytest.mark.parametrize("salient_ids", [(), (1,)])
def test_support_plane_is_not_the_top_of_a_large_box(salient_ids):
    view = render_view([create_box(1, 0.0, 0.0, (0.5, 0.4, 0.18))], TOP_DOWN)
    assert_same_plane(PlaneRunner("table").find_plane(view, salient_ids), view.plane)


@pytest.mark.parametrize("solids", [ITEMS, []])
def test_support_plane_is_the_table_without_salient_items(solids):
    view = render_view(solids, DISTANT, room=SMALL_TABLE)
    assert_same_plane(PlaneRunner("table").find_plane(view, salient_ids=()), view.plane, max_offset_m=0.01)


@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.parametrize("target_z", [1.0, 1.15, 1.4])
def test_support_plane_is_none_for_a_person_before_a_wall(target_z, scene):
    person = [create_box(1, 0.0, 0.0, (0.45, 0.25, 1.15)), create_box(2, 0.0, 0.0, (0.17, 0.2, 0.24), base_z=1.15)]
    room = Room(table_size=None, back_wall_y=0.3)
    view = render_view(person, create_camera_pose((0, -1.0, 1.15), (0, 0, target_z)), room=room)
    assert PlaneRunner(scene).find_plane(view) is None


def test_support_plane_does_not_require_the_robots_z_to_be_up():
    view = render_view()
    view.frame.camera_pose = Pose()
    assert_same_plane(PlaneRunner().find_plane(view), view.plane)


@pytest.mark.parametrize(("min_z", "max_z", "offset_m"), [(0.01, 0.5, 0.0), (-0.8, -0.4, 0.75)])
def test_support_plane_is_the_one_in_the_workspace(min_z, max_z, offset_m):
    view = render_view(ITEMS, DISTANT, room=SMALL_TABLE, has_camera_pose=True)
    plane = PlaneRunner("table", (-2, -2, min_z, 2, 2, max_z)).find_plane(view)
    assert_same_plane(plane, TABLE_PLANE._replace(offset_m=offset_m))


def test_support_plane_is_steadier_in_a_sequence_than_in_single_frames():
    views = [render_view(timestamp=index / 30) for index in range(20)]
    runner = PlaneRunner()
    tracked = [runner.find_plane(view).offset_m for view in views]
    single = [runner.find_plane(view).offset_m for view in reversed(views)]  # each step back in time is a cut
    assert np.abs(np.diff(tracked)).mean() < 0.5 * np.abs(np.diff(single)).mean()


@pytest.mark.parametrize("has_camera_pose", [False, True])
def test_support_plane_follows_a_moving_camera(has_camera_pose):
    runner = PlaneRunner()
    for index in range(10):
        camera_pose = create_camera_pose((0.02 * index, -0.6, 0.6 + 0.002 * index**2))
        view = render_view(ITEMS, camera_pose, index / 30, has_camera_pose=has_camera_pose)
        assert_same_plane(runner.find_plane(view), view.plane)


@pytest.mark.parametrize("scene", SCENES)
def test_support_plane_survives_a_cover_until_the_timeout(scene):
    runner, planes = PlaneRunner(scene), []
    for index in range(14):
        camera_pose = create_camera_pose((0.0, -0.6, 0.9 + 0.005 * index))
        solids = [COVER] if index else ITEMS
        view = render_view(solids, camera_pose, index / 2, room=SMALL_TABLE, has_camera_pose=True)
        planes.append(runner.find_plane(view))
    for plane in planes[:10]:
        assert_same_plane(plane, TABLE_PLANE)
    assert planes[-1] is None or abs(planes[-1].offset_m) > 0.1


def test_support_plane_stays_on_the_table_when_the_salient_items_are_on_the_floor():
    runner = PlaneRunner("table")
    on_floor = [create_box(1, -0.6, 0.7, (0.25, 0.25, 0.2), -0.75), create_box(2, 0.6, 0.7, (0.25, 0.25, 0.2), -0.75)]
    runner.find_plane(render_view(ITEMS, DISTANT, room=SMALL_TABLE))
    view = render_view(on_floor, DISTANT, room=SMALL_TABLE)
    for index in range(1, 40):
        plane = runner.find_plane(view._replace(frame=replace(view.frame, timestamp=index / 2)))
        assert_same_plane(plane, view.plane, max_offset_m=0.01)


@pytest.mark.parametrize(("timestamp", "is_kept"), [(0.1, True), (-1.0, False)])
def test_support_plane_survives_missing_depth_but_not_a_cut(timestamp, is_kept):
    runner, view = PlaneRunner(), render_view()
    first = runner.find_plane(view)
    blank = view._replace(frame=replace(view.frame, depth=np.zeros_like(view.frame.depth), timestamp=timestamp))
    assert runner.find_plane(blank) == (first if is_kept else None)


def test_support_plane_changes_at_once_when_the_table_is_gone():
    runner = PlaneRunner("table")
    runner.find_plane(render_view())
    view = render_view(ITEMS, create_camera_pose((0.0, -1.0, 1.2)), 1 / 30, room=Room(table_size=None))
    assert_same_plane(runner.find_plane(view), view.plane)


def test_support_plane_changes_from_the_floor_to_a_table_that_appears():
    runner = PlaneRunner("table")
    floor = render_view([], DISTANT, room=Room(table_size=(0.01, 0.01)))
    assert runner.find_plane(floor).offset_m == pytest.approx(floor.plane.offset_m + 0.75, abs=0.02)
    view = render_view(ITEMS, DISTANT, room=SMALL_TABLE)
    frames = (replace(view.frame, timestamp=index / 30) for index in range(1, 60))
    planes = [runner.find_plane(view._replace(frame=frame)) for frame in frames]
    assert planes[10].offset_m > view.plane.offset_m + 0.7
    assert_same_plane(planes[-1], view.plane, max_offset_m=0.01)
