import math
import threading

import numpy as np
import pytest

from helpers.ros_client import STAMP_NS
from rgbd_saliency.ros.message_types import create_header, create_transforms
from rgbd_saliency.ros.transforms import TransformBuffer, TransformError
from rgbd_saliency.stream import Pose

QUARTER_TURN = Pose((1.0, 0.0, 0.0), (0.0, 0.0, math.sqrt(0.5), math.sqrt(0.5)))


def add_link(buffer, parent, child, pose, seconds=None):
    header = create_header(STAMP_NS + round((seconds or 0) * 1e9), parent)
    buffer.add_transforms(create_transforms(header, child, pose).transforms, is_static=seconds is None)


@pytest.fixture
def buffer():
    buffer = TransformBuffer()
    add_link(buffer, "base", "camera", Pose((1.0, 0.0, 0.5)))
    add_link(buffer, "odom", "base", QUARTER_TURN, 0.2)
    add_link(buffer, "/odom", "base", Pose(), 0.0)  # out of order
    add_link(buffer, "odom", "table", Pose((0.0, 2.0, 0.0)))
    return buffer


def test_find_pose_interpolates_through_the_common_ancestor(buffer):
    pose = buffer.find_pose("camera", "/table", STAMP_NS + 10**8)
    np.testing.assert_allclose(pose.position, (0.5 + math.sqrt(0.5), math.sqrt(0.5) - 2, 0.5), atol=1e-9)
    np.testing.assert_allclose(pose.quaternion, (0, 0, math.sin(math.pi / 8), math.cos(math.pi / 8)), atol=1e-9)
    np.testing.assert_allclose(buffer.find_pose("base", "odom", STAMP_NS).matrix, np.eye(4))
    np.testing.assert_allclose(buffer.find_pose("base", "camera", 0).position, (-1, 0, -0.5))


@pytest.mark.parametrize(
    ("target", "offset_ns", "reason"),
    [("map", 0, "does not connect"), ("odom", 2 * 10**8 + 1, "older"), ("odom", -1, "newer")],
)
def test_find_pose_never_extrapolates(buffer, target, offset_ns, reason):
    with pytest.raises(TransformError, match=reason):
        buffer.find_pose("camera", target, STAMP_NS + offset_ns)


def test_find_pose_waits_for_a_late_transform(buffer):
    threading.Timer(0.02, add_link, (buffer, "odom", "base", Pose((7.0, 0.0, 0.0)), 0.3)).start()
    assert buffer.find_pose("base", "odom", STAMP_NS + 3 * 10**8, 30).position == (7, 0, 0)


def test_buffer_handles_gaps_restarts_and_invalid_links(buffer):
    add_link(buffer, "odom", "base", Pose(), 5.0)
    with pytest.raises(TransformError, match="gap"):
        buffer.find_pose("base", "odom", STAMP_NS + 3 * 10**9)
    add_link(buffer, "odom", "base", Pose((2.0, 0.0, 0.0)), 0.0)
    add_link(buffer, "odom", "base", Pose(quaternion=(0.0, 0.0, 0.0, 0.0)), 0.1)
    assert buffer.find_pose("base", "odom", STAMP_NS).position == (2, 0, 0)
    with pytest.raises(TransformError, match="older"):
        buffer.find_pose("base", "odom", STAMP_NS + 10**8)
