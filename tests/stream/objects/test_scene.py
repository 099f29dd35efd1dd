import cv2
import numpy as np
import pytest

from rgbd_saliency.calibration import deproject
from rgbd_saliency.stream import Frame, SaliencyStream
from rgbd_saliency.stream.sources.demo import scene as scenes
from rgbd_saliency.stream.sources.demo.scene import BALL_RADIUS, BLOCK_HALF_SIDE, CAMERA_POSE

pytestmark = pytest.mark.integration


def compute_visible_points(scene, view, seconds):
    """Of the ball and of the block."""
    points = deproject(scene.rig.colour, np.argwhere(view.true_mask)[:, ::-1], view.true_depth[view.true_mask > 0])
    ball = (CAMERA_POSE.invert() @ scenes.compute_object_poses(seconds)[0]).position
    on_ball = np.linalg.norm(points - ball, axis=1) < BALL_RADIUS + 0.001
    return points[on_ball], points[~on_ball]


def test_shipped_model_locates_and_tracks_ball_and_block_for_full_orbit():
    scene, truths = scenes.Scene(), {}

    def generate_frames():
        for seconds in np.arange(0, 10.5, 0.15).tolist():
            view = scene.render(seconds)
            truths[seconds] = (
                compute_visible_points(scene, view, seconds),
                cv2.connectedComponents(view.true_mask)[0] == 3,
            )
            yield Frame(view.rgb, view.depth, rig=scene.rig, timestamp=seconds)

    errors, ids = {True: [], False: []}, [set(), set()]
    for result in SaliencyStream(generate_frames(), engine="cpu", outputs=["objects"]):
        surfaces, are_apart = truths.pop(result.timestamp)
        assert len(result.objects) == 2 or not are_apart
        for salient_object in result.objects:
            distances = [np.linalg.norm(points.mean(axis=0) - salient_object.position_m) for points in surfaces]
            errors[are_apart].append(min(distances))
            ids[np.argmin(distances)].add(salient_object.id)
    assert ids == [{1}, {2}]
    assert max(errors[True]) < 0.02
    assert len(errors[False]) > 40
    assert np.quantile(errors[False], 0.9) < 0.02  # the mask distances some of an object that is mostly occluded


@pytest.mark.parametrize(
    ("timestamps", "expected_ids"),
    [
        ([0, 1, 2, 3], [1, 1, 1, 1]),  # --stride 30 at 30 fps
        ([0, 60, 120, 240], [1, 1, 1, 1]),
        ([0, 0.03, 5, 5.03], [1, 1, 2, 2]),
        ([0, 1, 0, 1], [1, 1, 2, 2]),
    ],
)
def test_object_ids_restart_only_at_cut(timestamps, expected_ids):
    scene = scenes.Scene(320, 240)
    view = scene.render(0)
    frames = [Frame(view.rgb, view.depth, rig=scene.rig, timestamp=timestamp) for timestamp in timestamps]
    ids = [result.objects[0].id for result in SaliencyStream(frames, engine="cpu", outputs=["objects"])]
    assert [sorted(set(ids)).index(object_id) + 1 for object_id in ids] == expected_ids


def test_shipped_model_fits_boxes_to_overlapping_ball_and_block():
    scene = scenes.Scene()
    views = ((seconds, scene.render(seconds)) for seconds in np.arange(0, 3, 0.1).tolist())
    frames = (Frame(view.rgb, view.depth, rig=scene.rig, timestamp=seconds) for seconds, view in views)
    errors, quaternions = [], {1: [], 2: []}
    for result in SaliencyStream(frames, engine="cpu", outputs=["objects"]):
        ball, block = scenes.compute_object_poses(result.timestamp)
        for item in (item for item in result.objects if item.id in quaternions):
            true_pose, side = (ball, 2 * BALL_RADIUS) if item.id == 1 else (block, 2 * BLOCK_HALF_SIDE)
            error = true_pose.invert() @ CAMERA_POSE @ item.pose
            yaw = np.degrees(np.arccos(min(np.abs(error.rotation[:, 0]).max(), 1))) if item.id == 2 else 0
            distance = np.linalg.norm(error.position)
            errors.append((distance, np.abs(np.divide(item.size_m, side) - 1).max(), yaw))
            quaternions[item.id].append(item.pose.quaternion)
    assert len(errors) > 50
    np.testing.assert_array_less(np.quantile(errors, 0.9, axis=0), (0.01, 0.1, 5))
    assert all(np.linalg.norm(np.diff(rows, axis=0), axis=1).max() < 0.2 for rows in quaternions.values())
