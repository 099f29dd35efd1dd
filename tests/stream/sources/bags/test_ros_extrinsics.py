from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from helpers.frames import SMALL_RIG, assert_same_rig, create_numbered_pair
from rgbd_saliency.calibration import Intrinsics, Rig
from rgbd_saliency.calibration.rig import build_pose_matrix
from rgbd_saliency.stream import SaliencyError

RGB, DEPTH = create_numbered_pair(0)
OPTICAL = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])
EXTRINSICS_TOPIC = "/cam/extrinsics/depth_to_color"
ros2_only = pytest.mark.parametrize("bag", ["mcap"], indirect=True)


def invert_rig(rig):
    return Rig.from_pose(rig.colour, rig.depth, np.linalg.inv(rig.pose))


def write_images(bag, rig=SMALL_RIG, images=(RGB * 0, DEPTH), depth_name="image_rect_raw", **depth_fields):
    bag.write_image("/cam/color/image_raw", images[0], "rgb8")
    bag.write_image(f"/cam/depth/{depth_name}", images[1], "16UC1", "depth")
    bag.write_info("/cam/color/camera_info", rig.colour, "color")
    bag.write_info("/cam/depth/camera_info", rig.depth, "depth", **depth_fields)


def write_links(bag, topic, links, seconds=0, kind="tf2_msgs/TFMessage"):
    """`links` maps (parent, child) to the child's pose."""
    stamped = []
    for (parent, child), pose in links.items():
        quaternion = bag.create_message("geometry_msgs/Quaternion", *Rotation.from_matrix(pose[:3, :3]).as_quat())
        transform = bag.create_message(
            "geometry_msgs/Transform", bag.create_message("geometry_msgs/Vector3", *pose[:3, 3]), quaternion
        )
        stamped.append(
            bag.create_message("geometry_msgs/TransformStamped", bag.create_header(seconds, parent), child, transform)
        )
    bag.write(topic, seconds, bag.create_message(kind, stamped))


def create_camera_links(rig=SMALL_RIG):
    body = OPTICAL @ np.linalg.inv(rig.pose) @ OPTICAL.T
    return {("base", "depth"): OPTICAL, ("/base", "/body"): body, ("body", "color"): OPTICAL}


@pytest.mark.parametrize("topics", [["/tf_static"] * 3, ["/tf"] * 3, ["/tf_static", "/tf", "/tf_static"]])
@pytest.mark.parametrize("kind", ["tf2_msgs/TFMessage", "tf/tfMessage"])
def test_transform_tree_finds_fixed_pose_on_moving_robot(kind, topics, bag):
    write_images(bag)
    for seconds in range(3):
        write_links(bag, "/tf", {("odom", "base"): build_pose_matrix(np.eye(3), (seconds, 0, 0))}, seconds, kind)
        for topic, (frames, pose) in zip(topics, create_camera_links().items(), strict=True):
            write_links(bag, topic, {frames: pose}, seconds, kind)
    assert_same_rig(bag.open_recording().rig, SMALL_RIG)


@pytest.mark.parametrize("rig", [SMALL_RIG, replace(SMALL_RIG, depth=SMALL_RIG.colour)])
def test_transform_tree_rejects_late_motion(rig, bag):
    write_images(bag, rig)
    for seconds in range(40):
        write_links(bag, "/tf", create_camera_links(rig if seconds < 39 else invert_rig(rig)), seconds)
    with pytest.raises(SaliencyError, match=r"body moves on /tf.*`calibration`"):
        bag.open_recording()
    assert bag.open_recording(calibration=rig).rig == rig


def test_recording_applies_rectification_to_tf_pose(bag):
    rectification = Rotation.from_euler("y", 2, degrees=True).as_matrix()
    write_images(bag, depth_name="image_rect", r=rectification)
    write_links(bag, "/tf_static", create_camera_links())
    assert_same_rig(bag.open_recording().rig, replace(SMALL_RIG, rotation=SMALL_RIG.rotation @ rectification.T))


@ros2_only
@pytest.mark.parametrize("tf_topic", ["/tf_static", "/tf"])
@pytest.mark.parametrize("tf_rig", [SMALL_RIG, replace(SMALL_RIG, rotation=np.eye(3))], ids=["calibrated", "nominal"])
@pytest.mark.parametrize("is_inverted", [False, True])
def test_reconcile_poses_takes_direction_from_tf(is_inverted, tf_rig, tf_topic, bag):
    write_images(bag)
    write_links(bag, tf_topic, create_camera_links(tf_rig))
    bag.write(EXTRINSICS_TOPIC, 0, bag.create_extrinsics(invert_rig(SMALL_RIG) if is_inverted else SMALL_RIG))
    source = bag.open_recording()
    assert_same_rig(source.rig, SMALL_RIG)
    assert ("inverted" in " ".join(source.notices)) == is_inverted


def test_reconcile_poses_prefers_tf_with_notice(bag):
    write_images(bag)
    write_links(bag, "/tf_static", create_camera_links())
    bag.write(EXTRINSICS_TOPIC, 0, bag.create_extrinsics(replace(SMALL_RIG, translation=(0.03, 0, 0))))
    source = bag.open_recording()
    assert_same_rig(source.rig, SMALL_RIG)
    assert "disagree" in source.notices[1]


@pytest.mark.parametrize("baseline", [0.0148, -0.0591])
@pytest.mark.parametrize("is_inverted", [False, True])
def test_resolve_direction_uses_nominal_baseline(is_inverted, baseline, bag):
    rig = replace(SMALL_RIG, translation=(baseline, 0.0003, 0.0002))
    write_images(bag)
    bag.write(EXTRINSICS_TOPIC, 0, bag.create_extrinsics(published := invert_rig(rig) if is_inverted else rig))
    source = bag.open_recording()
    assert_same_rig(source.rig, published if bag.is_ros1 else rig)  # no ROS 1 release inverts it
    assert ("inverted" in " ".join(source.notices)) == (is_inverted and not bag.is_ros1)


@ros2_only
@pytest.mark.parametrize("baseline", [0.03, 0.06])
@pytest.mark.parametrize("is_inverted", [False, True])
def test_resolve_direction_uses_edge_alignment(is_inverted, baseline, bag):
    camera = Intrinsics(160, 120, 100, 100, 80, 60)
    rig = Rig(camera, camera, translation=(baseline, 0, 0))
    rgb, depth = np.zeros((120, 160, 3), np.uint8), np.full((120, 160), 3000, np.uint16)
    depth[20:100, 50:90] = 1000
    rgb[20:100, 50 + round(100 * baseline) : 90 + round(100 * baseline)] = 200
    write_images(bag, rig, (rgb, depth))
    bag.write(EXTRINSICS_TOPIC, 0, bag.create_extrinsics(invert_rig(rig) if is_inverted else rig))
    assert_same_rig(bag.open_recording().rig, rig)


@ros2_only
def test_resolve_direction_reports_ambiguity_and_accepts_calibration(bag):
    rig = replace(SMALL_RIG, translation=(0, 0.014, 0))
    write_images(bag)
    bag.write(EXTRINSICS_TOPIC, 0, bag.create_extrinsics(invert_rig(rig)))
    assert "calibrate check" in bag.open_recording().notices[1]
    assert bag.open_recording(calibration=rig).rig == rig
