import itertools
import json
import signal
import tracemalloc
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from rosbags.highlevel import AnyReader

from helpers.frames import SMALL_RIG, create_numbered_pair
from helpers.ros_client import STAMP_NS
from helpers.served import Replay, create_frame
from helpers.waiting import wait_until
from rgbd_saliency.benchmarks.ros_bag import RosBag
from rgbd_saliency.ros import ResultsBag
from rgbd_saliency.ros.mcap_writer import McapWriter
from rgbd_saliency.ros.result_messages import BODY_POSE, POINT, create_camera_info
from rgbd_saliency.stream import Pose, SaliencyError, SaliencyStream
from rgbd_saliency.stream.sources.bags.camera_info import read_intrinsics
from rgbd_saliency.stream.sources.bags.messages import get_stamp_ns

BOXES = (8, 24, 48, 72), (80, 32, 120, 64)


def read_bag(path):
    """The messages of each topic, deserialised with the file's own schemas, and the log times of the masks."""
    messages, log_times = defaultdict(list), []
    with AnyReader([path]) as reader:
        for connection, time_ns, data in reader.messages():
            messages[connection.topic.removeprefix("/saliency/")].append(reader.deserialize(data, connection.msgtype))
            log_times += [time_ns] * connection.topic.endswith("mask")
    return messages, log_times


def list_components(vector, axes="xyz"):
    return tuple(getattr(vector, axis) for axis in axes)


@pytest.mark.parametrize("camera_pose", [None, Pose((1.0, 2.0, 3.0), BODY_POSE.invert().quaternion)])
def test_results_bag_stores_what_the_result_has(camera_pose, tiny_model_path, tmp_path):
    frames = [create_frame(*BOXES, timestamp=1305031102.175304 + index) for index in range(2)]
    sinks = [ResultsBag(tmp_path / "out.mcap")]
    result, _ = SaliencyStream(Replay(frames), tiny_model_path, sinks=sinks, camera_pose=camera_pose, follow=(20, 40))
    messages = {name: items[0] for name, items in read_bag(tmp_path / "out.mcap")[0].items()}
    for name, pixels in (("mask", result.saliency), ("labels", result.labels), ("overlay", result.overlay)):
        assert messages[name].data.tobytes() == pixels.tobytes()
        assert (messages[name].height, messages[name].step) == (96, pixels[0].nbytes)
        assert messages[name].header.frame_id == "camera_color_optical_frame"
    for name in ("detections", "points", "target"):
        assert get_stamp_ns(messages[name].header) == 1305031102_175304_000
        assert messages[name].header.frame_id == ("base_link" if camera_pose else "camera_color_optical_frame")
    points, markers = messages["points"].data.view(POINT), messages["markers"].markers
    assert len(result.objects) == 2
    for item, detection in zip(result.objects, messages["detections"].detections, strict=True):
        assert (detection.id, detection.results[0].hypothesis.score) == (str(item.id), item.score)
        assert list_components(detection.bbox.center.position) == item.pose.position
        assert list_components(detection.bbox.center.orientation, "xyzw") == item.pose.quaternion
        assert list_components(detection.bbox.size) == item.size_m
        np.testing.assert_array_equal(points["position"][points["label"] == item.id], item.points())
    assert np.median(points["bgra"], axis=0).tolist() == [0, 0, 255, 255]
    assert [(marker.ns, marker.action) for marker in markers] == [
        ("", 3),
        *[("boxes", 0), ("ids", 0)] * 2,
        ("target", 0),
    ]
    assert list_components(messages["target"].pose.position) == result.target.position_m
    assert json.loads(messages["target_state"].data) == result.target.to_dict()
    assert messages["/diagnostics"].status[0].hardware_id == "replay"
    assert ("/tf" in messages) == bool(camera_pose)


def test_body_pose_has_x_forward_and_z_up():
    np.testing.assert_allclose(BODY_POSE.rotation.T, [(0, 0, 1), (-1, 0, 0), (0, -1, 0)], atol=1e-12)


@pytest.mark.parametrize(
    ("lens", "terms"),
    [
        ("brown_conrady", (0.1, 0.2, 0, 0, 0.3)),
        ("brown_conrady", (0.1,) * 8),
        ("kannala_brandt4", (0.1, 0.2, 0.3, 0.4)),
    ],
)
def test_camera_info_round_trips(lens, terms):
    camera = replace(SMALL_RIG.colour, distortion=lens, coefficients=terms)
    assert read_intrinsics(create_camera_info(None, camera)) == [camera]


def test_results_bag_accepts_frames_without_depth_or_objects(tiny_model_path, tmp_path):
    frames = [create_frame(*BOXES, depth=None, intrinsics=None), create_frame()]
    SaliencyStream(Replay(frames), tiny_model_path, sinks=[ResultsBag(tmp_path / "out.mcap")]).run()
    messages, _ = read_bag(tmp_path / "out.mcap")
    assert [len(messages[name]) for name in ("mask", "camera_info", "target")] == [2, 1, 0]
    assert (messages["detections"][0].detections, messages["points"][0].width) == ([], 0)


def test_results_option_keeps_the_stamps_of_a_looping_ros_bag(command, tiny_model_path, tmp_path):
    stamps = [STAMP_NS + index * 33_333_333 for index in range(3)]
    with RosBag(tmp_path / "walk", "mcap") as bag:
        for index, stamp_ns in enumerate(stamps):
            (header := bag.create_header(0, "wrist_optical")).stamp.nanosec = stamp_ns % 10**9
            rgb, depth = create_numbered_pair(index)
            bag.write("/color/image_raw", index / 30, bag.create_image(header, rgb, "rgb8"))
            bag.write("/aligned_depth_to_color/image_raw", index / 30, bag.create_image(header, depth, "16UC1"))
    arguments = "stream", "--bag", "walk", "--loop", "--frames", 6, "--model", tiny_model_path, "--results"
    assert command(*arguments, "out.mcap")[0] == 0
    messages, log_times = read_bag(tmp_path / "out.mcap")
    assert [get_stamp_ns(mask.header) for mask in messages["mask"]] == stamps * 2
    assert {mask.header.frame_id for mask in messages["mask"]} == {"wrist_optical"}
    assert log_times[:3] == stamps
    assert all(earlier < later for earlier, later in itertools.pairwise(log_times))

    content = (tmp_path / "out.mcap").read_bytes()
    assert "--overwrite" in command(*arguments, "out.mcap")[1]
    assert (tmp_path / "out.mcap").read_bytes() == content
    assert "would replace the input" in command(*arguments, "walk/walk.mcap", "--overwrite")[1]


def test_results_bag_rejects_another_suffix(tmp_path):
    with pytest.raises(SaliencyError, match=r"suffix \.mcap"):
        ResultsBag(tmp_path / "out.db3")


@pytest.mark.long
def test_results_bag_is_complete_after_ctrl_c(start, tiny_model_path, tmp_path):
    process = start("run_stream.py", "--camera", "demo", "--model", tiny_model_path, "--results", "out.mcap")
    wait_until(lambda: (tmp_path / "out.mcap").exists() or process.poll() is not None, 300)
    process.send_signal(signal.SIGINT)
    output = process.communicate(timeout=60)[1]
    assert process.returncode == 0, output
    assert f"\n{len(read_bag(tmp_path / 'out.mcap')[1])} frame" in output


def test_mcap_writer_memory_is_constant(tmp_path):
    writer = McapWriter((tmp_path / "out.mcap").open("wb"))
    channel_id = writer.add_channel("/count", "std_msgs/msg/UInt8", "uint8 data\n", "")
    tracemalloc.start()
    for index in range(2000):
        writer.write_chunk(index, {channel_id: memoryview(b"\0\1\0\0\7")})
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    writer.close()
    assert retained_bytes < 20_000
    assert [message.data for message in read_bag(tmp_path / "out.mcap")[0]["/count"]] == [7] * 2000
