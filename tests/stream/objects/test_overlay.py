import itertools
from dataclasses import replace

import numpy as np
import pytest

from rgbd_saliency.calibration.lens import project
from rgbd_saliency.calibration.pose import Pose
from rgbd_saliency.stream import Frame, Intrinsics, Look
from rgbd_saliency.stream.objects import SalientObject, Target
from rgbd_saliency.stream.objects.overlay import STATE_COLOURS, draw_objects, format_target, get_colour

CAMERA = Intrinsics(320, 240, 200, 200, 160, 120)
BARREL_CAMERA = replace(CAMERA, distortion="brown_conrady", coefficients=(-0.3, 0, 0, 0, 0))
CAMERA_POSE = Pose.from_quaternion((0.4, -2, 1), (0.5, -0.5, 0.5, -0.5))
LEFT = SalientObject(7, (40, 100, 100, 160), 3600, 1.0, label=2)
RIGHT = SalientObject(3, (200, 100, 260, 160), 3600, 1.0, label=1)
CUBE = SalientObject(1, (0, 200, 2, 202), 4, 1.0, pose=Pose((0, 0, 1.5)), size_m=(1.2, 0.8, 1.0), label=1)


def draw_scene(objects, target=None, look=None, level=100, size=(240, 320), **frame_fields):
    rgb, labels = np.full((*size, 3), level, np.uint8), np.zeros(size, np.uint8)
    for salient_object in objects:
        x0, y0, x1, y1 = salient_object.box
        labels[y0:y1, x0 : (x0 + x1) // 2] = salient_object.label  # the left half of its box
    image = draw_objects(look or Look("objects"), Frame(rgb, None, **frame_fields), rgb, labels, objects, target)
    assert (rgb == level).all()
    return image


def is_drawn_at(image, pixel):
    x, y = np.rint(pixel).astype(int)
    return image[y - 1 : y + 2, x - 1 : x + 2].any()


def test_get_colour_is_distinct_for_consecutive_ids():
    colours = np.array([get_colour(object_id) for object_id in range(1, 200)])
    for offset in range(1, 13):
        assert np.linalg.norm(colours[offset:] - colours[:-offset], axis=1).min() > 25, offset


def test_draw_objects_tints_each_mask_with_colour_of_its_id():
    image = draw_scene([LEFT, RIGHT], look=Look("objects", opacity=1))
    assert [tuple(image[130, x]) for x in (55, 215, 85, 150)] == [get_colour(7), get_colour(3), (30,) * 3, (30,) * 3]
    assert tuple(image[130, 99]) == tuple(image[87, 61]) == get_colour(7)  # its 2D box and its tag


def test_draw_objects_keeps_colour_image_at_zero_opacity():
    image = draw_scene([LEFT], look=Look("objects", opacity=0))
    assert (image[101:159, 41:99] == 100).all()
    assert (image[170:] == 100).all()


@pytest.mark.parametrize("camera", [CAMERA, BARREL_CAMERA])
def test_draw_objects_projects_visible_box_edges_through_lens(camera):
    image = draw_scene([CUBE], level=0, intrinsics=camera)
    front = [(x, y, 1.0) for x, y in itertools.product((-0.6, 0, 0.6), (-0.4, 0, 0.4)) if x or y]
    assert all(is_drawn_at(image, pixel) for pixel in project(camera, front))
    assert not is_drawn_at(image, project(camera, (0.6, 0.4, 2.0)))


def test_draw_objects_converts_poses_from_robot_frame():
    cube = replace(CUBE, pose=Pose.from_quaternion((0.1, 0, 2), (0.2, 0.4, 0, 0.89)))
    expected = draw_scene([cube], intrinsics=CAMERA)
    image = draw_scene([replace(cube, pose=CAMERA_POSE @ cube.pose)], intrinsics=CAMERA, camera_pose=CAMERA_POSE)
    assert (expected != draw_scene([replace(cube, pose=None)])).sum() > 500
    assert np.abs(image.astype(int) - expected).mean() < 0.01


@pytest.mark.parametrize(("camera", "position"), [(CAMERA, (0, 0, -1.5)), (BARREL_CAMERA, (2.7, 0, 1.5))])
def test_draw_objects_omits_edges_that_would_fold_into_view(camera, position):
    cube = replace(CUBE, pose=Pose(position), size_m=(0.2, 0.2, 0.2))
    assert not draw_scene([cube], level=0, intrinsics=camera)[:180].any()


def test_draw_objects_marks_target_in_each_state():
    def select_marks(target):
        image = draw_scene([LEFT], target, intrinsics=CAMERA, camera_pose=CAMERA_POSE)
        is_marked = (image == STATE_COLOURS[target.state]).all(axis=2)
        assert is_marked[220:, 200:].sum() > 200  # the caption
        return np.argwhere(is_marked[:210])[:, ::-1]

    position = tuple(CAMERA_POSE.transform_points((0.3, -0.2, 1.0)))
    assert select_marks(Target(7, "tracked")).mean(axis=0) == pytest.approx((70, 130), abs=1)
    assert select_marks(Target(9, "occluded", position_m=position)).mean(axis=0) == pytest.approx((220, 80), abs=1)
    assert len(select_marks(Target(9, "lost", position_m=position))) == 0


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (Target(None, "lost"), "No target yet"),
        (Target(3, "tracked", unseen_seconds=0), "Target #3 tracked"),
        (Target(3, "occluded", -12.2, 0, 0.844, None, 1.26), "Target #3 occluded for 1.3 s, 0.84 m, 12 deg left"),
        (Target(3, "lost", 5, 0, 1, None, 7), "Target #3 lost for 7.0 s"),
    ],
)
def test_format_target_omits_unknown_and_outdated_values(target, expected):
    assert format_target(target) == expected


@pytest.mark.parametrize("size", [(1, 1), (2, 500), (500, 2)])
def test_draw_objects_accepts_tiny_images(size):
    objects = [SalientObject(number, (0, 0, 1, 1), 1, 1.0, label=number) for number in range(1, 33)]
    assert draw_scene(objects, Target(1, "tracked"), size=size).shape == (*size, 3)
