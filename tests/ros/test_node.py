"""`rgbd-saliency ros` in its own process, with this one as its camera and client."""

import itertools
import json
import subprocess
import sys
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest

from helpers.ros_client import NODE_PROGRAM, STAMP_NS, stop_node, use_loopback
from helpers.served import create_frame
from helpers.waiting import wait_until
from rgbd_saliency.ros.diagnostics import DIAGNOSTICS_TYPE, OK, WARN
from rgbd_saliency.ros.result_messages import POINT, TF_TYPE, TOPICS
from rgbd_saliency.stream import Pose
from rgbd_saliency.stream.sources.bags.messages import get_stamp_ns

pytestmark = pytest.mark.integration

FRAME = create_frame((32, 24, 96, 72))  # one object, 1 m ahead
TOPIC_PARAMETERS = "colour_topic:=camera/color/image_raw", "depth_topic:=camera/aligned_depth_to_color/image_raw"
PERIOD_NS = 33_333_333


def subscribe_results(client):
    return {name: client.subscribe(f"saliency/{name}", TOPICS[name].type_name) for name in TOPICS if name != "/tf"}


def test_node_publishes_every_topic_in_the_target_frame(client, tiny_model_path):
    process = client.start_node("--model", tiny_model_path, parameters=[*TOPIC_PARAMETERS, "target_frame:=base"])
    results, diagnostics = subscribe_results(client), client.subscribe("/diagnostics", DIAGNOSTICS_TYPE)
    stamps, sent_stamps = itertools.count(STAMP_NS, PERIOD_NS), []

    def publish_frame(has_transform=True):
        assert process.poll() is None, process.stderr.read()
        sent_stamps.append(stamp_ns := next(stamps))
        if has_transform:  # the robot moves at 1 m/s, and tf has no sample at the image's stamp
            for sample_ns in (stamp_ns - 10**7, stamp_ns + 10**7):
                client.publish_transform("base", "mount", Pose(((sample_ns - STAMP_NS) / 1e9, 0, 0)), sample_ns)
        client.publish_frame(FRAME, stamp_ns)

    def publish_until(condition, has_transform=True):
        wait_until(lambda: condition() or publish_frame(has_transform), 120)

    publish_until(lambda: diagnostics and "does not connect" in diagnostics[-1].status[0].message, has_transform=False)
    assert diagnostics[-1].status[0].level == WARN
    assert not any(results.values())

    assert client.set_parameters(follow="nearest", style="cutout").successful
    client.publish_transform("mount", "colour_frame", Pose((0, 0, 2.0)))
    publish_until(lambda: all(results.values()) and diagnostics[-1].status[0].level == OK)
    for name in ("mask", "labels", "overlay", "camera_info", "detections", "points", "target"):
        header = results[name][-1].header
        assert get_stamp_ns(header) in sent_stamps
        assert header.frame_id == ("base" if name in ("detections", "points", "target") else "colour_frame")
    mask = np.reshape(results["mask"][-1].data, (96, 128))
    assert mask[48, 64] > 200 > 50 > mask[4, 4]
    assert [results[name][-1].encoding for name in ("mask", "labels", "overlay")] == ["mono8", "mono16", "rgba8"]
    target, cloud = results["target"][0], results["points"][-1]
    expected = (get_stamp_ns(target.header) - STAMP_NS) / 1e9, 0, 3
    np.testing.assert_allclose([getattr(target.pose.position, axis) for axis in "xyz"], expected, atol=0.05)
    positions = np.frombuffer(cloud.data, POINT)["position"]
    expected = (get_stamp_ns(cloud.header) - STAMP_NS) / 1e9, 0, 3
    np.testing.assert_allclose(np.median(positions, axis=0), expected, atol=0.008)
    (detection,) = results["detections"][0].detections
    assert json.loads(results["target_state"][0].data)["id"] == int(detection.id)
    assert "dropped_transform" in [value.key for value in diagnostics[-1].status[0].values]

    for values, reason in (
        ({"style": "neon"}, "neon"),
        ({"opacity": 2}, "1"),
        ({"style": "heat", "follow": "left"}, "left"),
        ({"far": 1.0}, "read-only"),
    ):
        outcome = client.set_parameters(**values)
        assert not outcome.successful
        assert reason in outcome.reason
    values = client.call_service("get_parameters", "GetParameters", names=["style", "model", "slots"]).values
    assert (values[0].string_value, values[1].string_value) == ("cutout", str(tiny_model_path))
    assert values[2].integer_value == 2
    assert "tf does not connect 'colour_frame' to 'base'" in stop_node(process)


@pytest.mark.long
def test_node_publishes_a_camera_with_its_frames(client, tiny_model_path, tmp_path):
    (pose_path := tmp_path / "pose.json").write_text(json.dumps(Pose((1.0, 2.0, 3.0)).matrix.tolist()))
    parameters = ["camera:=demo", "resolution:=160x120", f"camera_pose:={pose_path}", "stile:=heat"]
    process = client.start_node("--model", tiny_model_path, parameters=parameters)
    results, transforms = subscribe_results(client), client.subscribe("/tf", TF_TYPE)
    static_transforms = client.subscribe("/tf_static", TF_TYPE, is_latched=True)
    wait_until(lambda: results["points"] and results["camera_info"] and transforms and static_transforms, 120)
    info, (link,), (body_link,) = results["camera_info"][-1], transforms[-1].transforms, static_transforms[0].transforms
    assert abs(get_stamp_ns(info.header) - client.node.get_clock().now().nanoseconds) < 10e9
    assert (info.width, info.header.frame_id) == (160, "camera_color_optical_frame")
    assert (link.header.frame_id, link.child_frame_id) == ("base_link", info.header.frame_id)
    assert (link.transform.translation.z, results["points"][-1].header.frame_id) == (3.0, "base_link")
    assert body_link.header.frame_id == info.header.frame_id
    assert body_link.child_frame_id == f"{client.namespace[1:]}_saliency_link"
    assert "The nearest is style" in stop_node(process)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--ros-args -p opacity:=3", "opacity"),
        ("--ros-args -p guided:=7", "true or false"),
        ("--ros-args -p", "ROS 2 cannot start"),
        ("--stride 2", "--stride"),
        ("--camera demo --camera demo", "one camera"),
        ("--colour-topic /rgb/image", "--depth-topic none"),
        ("--colour-topic a --depth-topic a", "are both"),
        ("--colour-topic a//b", "not a valid topic name"),
    ],
)
def test_node_rejects_invalid_options(arguments, message, command, tmp_path):
    with use_loopback(tmp_path):
        status, output = command("ros", *arguments.split())
    assert status != 0
    assert message in " ".join(output.replace("│", "").split())


def test_node_names_the_install_command_without_rclpy(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    monkeypatch.setenv("ROS_DISTRO", "jazzy")
    status, output = command("ros")
    assert status == 1
    assert "source /opt/ros/jazzy/setup.bash" in " ".join(output.split())


@pytest.mark.long
def test_colcon_package_installs_what_the_launch_file_starts(root, tiny_model_path, tmp_path):
    package = root / "deploy/ros"
    install = [sys.executable, "setup.py", "-q", "install_data", "--install-dir", tmp_path]
    subprocess.run(install, cwd=package, check=True, capture_output=True)
    name = ElementTree.parse(package / "package.xml").findtext("name")
    launch_node = ElementTree.parse(tmp_path / f"share/{name}/launch/saliency.launch.xml").find("node")
    program = tmp_path / "lib" / launch_node.get("pkg") / launch_node.get("exec")
    (launcher := tmp_path / "rgbd-saliency").write_text(f"#!{sys.executable}\n{NODE_PROGRAM}\n")
    launcher.chmod(0o755)
    arguments = ["--camera", "demo", "--frames", "2", "--model", tiny_model_path, "--ros-args", "--params-file"]
    with use_loopback(tmp_path), pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(tmp_path), prepend=":")
        parameter_file = tmp_path / f"share/{name}/launch/saliency.yaml"
        process = subprocess.run([program, *arguments, parameter_file], capture_output=True, text=True)
    assert (process.returncode, "2 frames" in process.stderr) == (0, True), process.stderr
    assert "no parameter" not in process.stderr
