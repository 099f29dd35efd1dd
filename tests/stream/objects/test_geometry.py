import json
import math
import pickle
from dataclasses import replace

import cv2
import numpy as np
import pytest

from helpers.true_instances import compute_metres, create_instances, measure_labels
from rgbd_saliency.calibration import Intrinsics, Rig, align_depth, deproject
from rgbd_saliency.calibration.pose import Pose
from rgbd_saliency.stream import Frame, SaliencyError
from rgbd_saliency.stream.objects import Plane, pixels
from rgbd_saliency.stream.objects.geometry import measure_objects

CAMERA = Intrinsics(320, 240, 300.0, 310.0, 161.0, 118.0)
WIDE_CAMERA = Intrinsics(320, 240, 180.0, 180.0, 160.0, 120.0)
SQUARE = 50, 50, 150, 150


def render_rectangles(*rectangles, **fields):
    """A frame and its labels. Each rectangle is x0, y0, x1, y1, z, in front of a wall at 3 m."""
    labels, depth = np.zeros((240, 320), np.uint8), np.full((240, 320), 3.0, np.float32)
    for label, (x0, y0, x1, y1, z) in enumerate(rectangles, 1):
        labels[y0:y1, x0:x1], depth[y0:y1, x0:x1] = label, z
    return Frame(np.zeros((240, 320, 3), np.uint8), depth, **({"intrinsics": CAMERA} | fields)), labels


def approximate_centre(x0, y0, x1, y1, z):
    return pytest.approx(deproject(CAMERA, ((x0 + x1 - 1) / 2, (y0 + y1 - 1) / 2), z).tolist(), abs=0.005)


def test_measure_objects_sorts_by_area_without_full_size_depth():
    frame, labels = render_rectangles((10, 20, 40, 50, 1.0), (200, 100, 320, 240, 2.0))
    labels[labels == 2] = 3
    large, small = measure_objects(create_instances(frame, labels), frame, pytest.fail)
    assert (large.id, large.label, large.box, large.area) == (1, 3, (200, 100, 320, 240), 16800)
    assert (small.id, small.label, small.depth_m) == (2, 1, 1.0)
    assert large.position_m == approximate_centre(200, 100, 320, 240, 2.0)
    assert large.extent_m == pytest.approx((120 * 2 / 300, 140 * 2 / 310, 0), abs=0.01)
    assert small.mask.dtype == bool
    np.testing.assert_array_equal(small.mask, labels == 1)


def test_object_serialises_box_to_json():
    (salient_object,) = measure_labels(*render_rectangles((*SQUARE, 1.0)))
    fields = json.loads(json.dumps(replace(salient_object, velocity_mps=(0.123456, 0, 0)).to_dict()))
    assert fields["pose"]["position"] == approximate_centre(*SQUARE, 1.0)
    assert fields["pose"]["quaternion"] == pytest.approx([0.5**0.5, 0, 0, 0.5**0.5], abs=0.01)  # z is up
    assert fields["size_m"] == pytest.approx([100 / 300, 0, 100 / 310], abs=0.01)
    assert (fields["height_m"], fields["velocity_mps"]) == (None, [0.1235, 0, 0])


@pytest.mark.parametrize("depth", [None, np.zeros((240, 320), np.uint16), np.full((240, 320), 9, np.uint8)])
def test_object_has_only_mask_without_reading(depth):
    frame, labels = render_rectangles((*SQUARE, 1.0))
    (salient_object,) = measure_labels(replace(frame, depth=depth), labels)
    assert {name for name, value in salient_object.to_dict().items() if value} == {"id", "box", "area", "score"}
    assert (salient_object.points().shape, salient_object.points().dtype) == ((0, 3), np.float32)
    assert salient_object.point_pixels().shape == (0, 2)
    assert salient_object.mask.sum() == 10000


def test_object_has_only_depth_without_intrinsics():
    (salient_object,) = measure_labels(*render_rectangles((*SQUARE, 1.5), intrinsics=None))
    assert (salient_object.depth_m, salient_object.position_m, salient_object.pose) == (1.5, None, None)
    with pytest.raises(SaliencyError, match="intrinsics"):
        salient_object.points()


@pytest.mark.parametrize("readings", [np.s_[50:150, 50:70], np.s_[77, 91]])
def test_position_ignores_holes(readings):
    frame, labels = render_rectangles((*SQUARE, 0.0))
    frame.depth[readings] = 1.5
    assert measure_labels(frame, labels)[0].position_m == approximate_centre(*SQUARE, 1.5)


def test_measures_exclude_background_and_outliers():
    frame, labels = render_rectangles((*SQUARE, 1.0))
    labels[44:156, 44:156] = 1
    frame.depth[52:150:11, 52:150:11] = 0.6
    (salient_object,) = measure_labels(frame, labels)
    assert salient_object.position_m == approximate_centre(*SQUARE, 1.0)
    assert salient_object.extent_m == pytest.approx((100 / 300, 100 / 310, 0), abs=0.01)
    assert salient_object.size_m == pytest.approx((100 / 300, 0, 100 / 310), abs=0.01)
    assert salient_object.points()[:, 2].max() == 1


@pytest.mark.parametrize(
    "lens", [("none", ()), ("brown_conrady", (0.12, -0.2, 0.002, 0.001, 0.05)), ("kannala_brandt4", (0.01,))]
)
def test_points_apply_lens_distortion(lens):
    camera = Intrinsics(320, 240, 300.0, 310.0, 161.0, 118.0, *lens)
    frame, labels = render_rectangles((0, 0, 320, 240, 2.0), intrinsics=camera)
    frame.depth[::7, ::3] = 0
    (salient_object,) = measure_labels(frame, labels)
    np.testing.assert_array_equal(salient_object.point_pixels(), np.argwhere(frame.depth)[:, ::-1])
    assert salient_object.points().dtype == np.float32
    np.testing.assert_allclose(salient_object.points(), deproject(camera, salient_object.point_pixels(), 2), atol=5e-4)


def test_measures_use_colour_camera_axis_with_tilted_rig():
    rig = Rig(CAMERA, WIDE_CAMERA, cv2.Rodrigues(np.radians([6.0, 1.0, 0.0]))[0], (0.03, 0.0, 0.02))
    rays = deproject(WIDE_CAMERA, np.dstack(np.meshgrid(range(320), range(240)))) @ np.transpose(rig.rotation)
    frame, labels = render_rectangles((200, 180, 300, 230, 0), rig=rig)
    frame.depth[:] = (2.0 - rig.translation[2]) / rays[..., 2]  # a wall 2 m before the colour camera
    (salient_object,) = measure_labels(frame, labels)
    assert salient_object.position_m == approximate_centre(200, 180, 300, 230, 2.0)
    np.testing.assert_allclose(salient_object.points()[:, 2], np.full(5000, 2), atol=0.003)


@pytest.mark.parametrize(
    ("depth_shape", "rig"),
    [
        ((240, 320), None),
        ((90, 120), None),
        ((240, 320), Rig(CAMERA, WIDE_CAMERA, translation=(0.05, 0.01, 0))),
        ((240, 320), Rig(CAMERA, replace(WIDE_CAMERA, distortion="brown_conrady", coefficients=(0.1,)))),
    ],
)
def test_object_keeps_small_independent_copy_of_its_points(depth_shape, rig):
    frame, labels = render_rectangles((270, 10, 310, 50, 0), rig=rig)
    frame.depth = np.random.default_rng(0).integers(495, 505, depth_shape, np.uint16)
    expected = compute_metres(frame)[10:50, 270:310]
    (salient_object,) = measure_labels(frame, labels)
    frame.depth[:] = 0
    content = pickle.dumps(salient_object)
    assert len(content) < 25_000
    np.testing.assert_allclose(pickle.loads(content).points()[:, 2], expected[expected > 0], atol=1e-6)


def test_points_align_raw_depth_once_for_all_objects(monkeypatch):
    rig = Rig(CAMERA, WIDE_CAMERA, translation=(0.05, 0.01, 0))
    frame, labels = render_rectangles((*SQUARE, 0), (140, 60, 200, 100, 0), (270, 10, 310, 50, 0), rig=rig)
    frame.depth = np.random.default_rng(0).integers(495, 505, (240, 320), np.uint16)
    expected, calls = compute_metres(frame), []
    monkeypatch.setattr(pixels, "align_depth", lambda *arguments: calls.append(1) or align_depth(*arguments))
    for item in measure_labels(frame, labels):
        np.testing.assert_allclose(item.points()[:, 2], expected[item.mask & (expected > 0)], atol=1e-6)
    assert len(calls) == 1


def test_camera_pose_transforms_positions_but_not_distances():
    pose = Pose.from_quaternion((4e5, -2.0, 0.5), (0.1, -0.5, 0.3, math.sqrt(0.65)))
    (local,) = measure_labels(*render_rectangles((*SQUARE, 1.0)))
    (world,) = measure_labels(*render_rectangles((*SQUARE, 1.0), camera_pose=pose))
    assert world.position_m == pytest.approx(pose.transform_points(local.position_m), abs=1e-5, rel=0)
    assert world.pose.position == pytest.approx(pose.transform_points(local.pose.position), abs=0.003, rel=0)
    np.testing.assert_allclose(world.points(), pose.transform_points(local.points()), rtol=1e-6, atol=1e-6)
    assert (world.depth_m, world.extent_m) == (local.depth_m, local.extent_m)
    assert world.distance_m == pytest.approx(local.distance_m, abs=1e-5)


@pytest.mark.parametrize("shape", [(240, 320), (5, 7), (1, 900), (700, 1)])
def test_measure_objects_gives_finite_boxes_for_random_input(shape):
    rng = np.random.default_rng(0)
    camera = Intrinsics(*shape[::-1], max(shape), max(shape), shape[1] / 2, shape[0] / 2)
    for index in range(12):
        labels, depth = (
            cv2.resize(rng.choice(values, (rng.integers(1, 40),) * 2), shape[::-1], interpolation=cv2.INTER_NEAREST)
            for values in (np.arange(33, dtype=np.uint8), np.array([0, 1, 1000, 1040, 3000, 60000], np.uint16))
        )
        depth[rng.random(shape) < rng.choice([0, 0.3, 0.999])] = 0
        frame = Frame(np.zeros((*shape, 3), np.uint8), depth, intrinsics=camera)
        for item in measure_labels(frame, labels, Plane((0, -1, 0), 0.5) if index % 2 else None):
            json.dumps(item.to_dict(), allow_nan=False)
            assert item.pose is None or math.hypot(*item.pose.quaternion) == pytest.approx(1, abs=1e-4)
