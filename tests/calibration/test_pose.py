import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from rgbd_saliency.calibration import Pose
from rgbd_saliency.calibration.pose import validate_camera_pose
from rgbd_saliency.calibration.trajectory import Trajectory
from rgbd_saliency.support.errors import InputError

HALF_TURNS = Rotation.from_rotvec(np.pi * np.vstack([np.eye(3), [0.6, 0.8, 0]]))
ROTATIONS = [*Rotation.random(50, rng=0), *HALF_TURNS, Rotation.identity()]


def test_pose_conversions_match_scipy():
    for rotation in ROTATIONS:
        pose = Pose.from_quaternion((1, 2, 3), rotation.as_quat())
        assert pose.rotation == pytest.approx(rotation.as_matrix())
        assert Pose.from_matrix(pose.matrix).matrix == pytest.approx(pose.matrix)
        assert pose.transform_points([0.5, 0, -1]) == pytest.approx(rotation.apply([0.5, 0, -1]) + np.array([1, 2, 3]))


def test_pose_composition_and_inverse_match_matrices():
    first, second = (Pose.from_quaternion((index, -2, 0.5), ROTATIONS[index].as_quat()) for index in (1, 2))
    assert (first @ second).matrix == pytest.approx(first.matrix @ second.matrix)
    assert first.invert().matrix == pytest.approx(np.linalg.inv(first.matrix))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.eye(3), "shape"),
        (Pose((1, 2, 3)).matrix.T, "Transpose"),
        (np.diag([1, 1, -1, 1]), "rotation"),
        (Pose((0, 0, 0), (0, 0, 0, 0)), "unit quaternion"),
        (Pose((0, np.nan, 0)), "finite"),
        ({"x": 1}, "Pass a Pose"),
    ],
)
def test_validate_camera_pose_rejects_invalid_value(value, message):
    with pytest.raises(InputError, match=message):
        validate_camera_pose(value)


def test_trajectory_interpolates_like_scipy():
    times, rotations = np.arange(20) * 0.5, Rotation.random(20, rng=1)
    signs = np.random.default_rng(0).choice((-1, 1), (20, 1))
    trajectory = Trajectory(times, np.outer(times, (1, 2, 3)), signs * rotations.as_quat())
    for timestamp in np.linspace(0, times[-1], 77):
        pose = trajectory(timestamp)
        assert pose.position == pytest.approx((timestamp, 2 * timestamp, 3 * timestamp))
        assert pose.rotation == pytest.approx(Slerp(times, rotations)(timestamp).as_matrix(), abs=1e-6)


def test_trajectory_has_no_pose_outside_its_range_or_in_gaps():
    trajectory = Trajectory(np.array([1.0, 1.5, 5.0]), np.eye(3), np.tile([0.0, 0, 0, 1], (3, 1)))
    timestamps = 0.9, 0.99, 1.2, 1.51, 3, 5.01, 5.1
    assert [timestamp for timestamp in timestamps if trajectory(timestamp) is None] == [0.9, 3, 5.1]
