import itertools

import numpy as np
import pytest

from rgbd_saliency.calibration import deproject
from rgbd_saliency.stream import DemoCamera
from rgbd_saliency.stream.sources.demo import scene_kernels
from rgbd_saliency.stream.sources.demo.scene import (
    BALL_RADIUS,
    BLOCK_HALF_SIDE,
    CAMERA_POSE,
    Scene,
    compute_object_poses,
)


@pytest.mark.parametrize("size", [(32, 24), (97, 61), (170, 48)])
def test_scene_update_equals_first_view_of_new_scene(size):
    """A first view traces every pixel, and later views only the region around the objects."""
    scene = Scene(*size)
    for seconds in np.random.default_rng(0).uniform(0, 21, 25).tolist():
        for updated, expected in zip(scene.render(seconds), Scene(*size).render(seconds), strict=True):
            np.testing.assert_array_equal(updated, expected)


@pytest.mark.parametrize("seconds", [0, 2, 4.6])
def test_scene_true_depth_lies_on_objects_within_mask_and_on_room_elsewhere(seconds):
    scene, (ball, block) = Scene(212, 120), compute_object_poses(seconds)
    view = scene.render(seconds)
    pixels = np.argwhere(view.true_depth)[:, ::-1]
    points = CAMERA_POSE.transform_points(deproject(scene.rig.colour, pixels, view.true_depth.ravel()))
    is_on_ball = np.abs(np.linalg.norm(points - ball.position, axis=1) - BALL_RADIUS) < 1e-4
    is_on_block = np.abs(np.abs(block.invert().transform_points(points)).max(1) - BLOCK_HALF_SIDE) < 1e-4
    is_on_room = np.abs(np.abs(points) - (scene_kernels.SIDE_WALL_X, scene_kernels.BACK_WALL_Y, 0)).min(1) < 1e-4
    assert min(is_on_ball.sum(), is_on_block.sum()) > 100
    assert np.where(view.true_mask.ravel(), is_on_ball | is_on_block, is_on_room).all()


def test_scene_depth_has_noise_holes_and_stereo_shadows():
    scene = Scene(320, 240)
    first, second = (scene.render(seconds).depth / 1000 for seconds in (0, 0.001))
    assert (first[:60] == 0).mean() == pytest.approx(scene_kernels.HOLE_PROBABILITY, rel=0.5)
    is_valid = (first[:60] > 0) & (second[:60] > 0)
    differences = (first - second)[:60][is_valid] / first[:60][is_valid] ** 2
    assert differences.std() == pytest.approx(scene_kernels.DEPTH_NOISE / 6**0.5, rel=0.05)
    is_shadow = (first == 0) & (second == 0)
    rows, columns = np.nonzero(is_shadow[:, :-1] & (first[:, 1:] > 0))
    assert len(rows) > 50
    assert np.median(first[rows, columns + 1]) < 1.8  # an object is on the right of each shadow


def test_demo_camera_frames_own_their_images():
    frames = list(itertools.islice(DemoCamera((64, 48), rate=100).frames(), 3))
    for frame in frames:
        view = Scene(64, 48).render(frame.timestamp)
        np.testing.assert_array_equal(frame.rgb, view.rgb)
        np.testing.assert_array_equal(frame.depth, view.depth)
