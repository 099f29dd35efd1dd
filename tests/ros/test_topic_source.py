import logging
import queue
import threading
from dataclasses import replace

import cv2
import numpy as np
import pytest

from helpers.frames import SMALL_RIG, assert_same_rig, create_numbered_pair
from helpers.ros_client import STAMP_NS
from helpers.waiting import wait_until
from rgbd_saliency.ros import TopicSource, topic_source
from rgbd_saliency.ros.message_types import create_header, create_message
from rgbd_saliency.ros.result_messages import create_camera_info, create_image
from rgbd_saliency.stream import Frame, Pose, State

pytestmark = pytest.mark.integration

COLOUR, ALIGNED, RAW = (
    "camera/color/image_raw",
    "camera/aligned_depth_to_color/image_raw",
    "camera/depth/image_rect_raw",
)
PERIOD_NS = 33_333_333


@pytest.fixture
def open_source(client):
    """Returns the source, and a queue that a thread fills with its frames."""

    def open_source(*topics, **options):
        source, frames = TopicSource(client.node, *topics, **options), queue.SimpleQueue()
        (thread := threading.Thread(target=lambda: [frames.put(frame) for frame in source.frames()])).start()
        client.callback(thread.join)
        client.callback(source.interrupt)
        return source, frames

    return open_source


def create_frame(number, width=64, height=48):
    return Frame(*create_numbered_pair(number, width, height), intrinsics=SMALL_RIG.colour.resize(width, height))


def create_compressed_image(header, pixels, image_format, preamble=b""):
    data = np.frombuffer(preamble + cv2.imencode(".png", pixels)[1].tobytes(), np.uint8)
    return create_message("sensor_msgs/CompressedImage", header, image_format, data)


def test_aligned_topics_keep_pixels_and_header_across_a_mode_change(client, open_source):
    source, frames = open_source(COLOUR, ALIGNED)
    assert source.outage == State.WAITING
    for number, size in enumerate([(64, 48), (64, 48), (96, 54)]):
        client.publish_frame(expected := create_frame(number, *size), STAMP_NS + number * PERIOD_NS)
        frame = frames.get(timeout=30)
        np.testing.assert_array_equal(frame.rgb, expected.rgb)
        np.testing.assert_array_equal(frame.depth, expected.depth)
        assert (frame.stamp_ns, frame.frame_id) == (STAMP_NS + number * PERIOD_NS, "colour_frame")
        np.testing.assert_allclose(frame.intrinsics.matrix, expected.intrinsics.matrix)
    assert source.frame_period == pytest.approx(PERIOD_NS / 1e9, abs=1e-6)
    assert (frame.rig, source.outage, source.fault) == (None, None, None)


def test_compressed_unaligned_topics_take_the_rig_from_tf(client, open_source):
    _, frames = open_source(f"{COLOUR}/compressed")
    client.publish_transform("colour_frame", "depth_frame", Pose.from_matrix(SMALL_RIG.pose))
    depth_size = SMALL_RIG.depth.width, SMALL_RIG.depth.height
    for number in range(4):  # each depth image precedes its colour image by 2 ms
        colour_header = create_header(STAMP_NS + number * PERIOD_NS, "colour_frame")
        depth_header = create_header(STAMP_NS + number * PERIOD_NS - 2_000_000, "depth_frame")
        rgb, depth = create_numbered_pair(number)[0], create_numbered_pair(number, *depth_size)[1]
        client.publish("camera/color/camera_info", create_camera_info(colour_header, SMALL_RIG.colour))
        client.publish("camera/depth/camera_info", create_camera_info(depth_header, SMALL_RIG.depth))
        image = create_compressed_image(depth_header, depth, "16UC1; compressedDepth png", bytes(12))
        client.publish(f"{RAW}/compressedDepth", image)
        image = create_compressed_image(colour_header, rgb[..., ::-1], "rgb8; png compressed bgr8")
        client.publish(f"{COLOUR}/compressed", image)
    while (frame := frames.get(timeout=30)).stamp_ns != STAMP_NS + 3 * PERIOD_NS:
        pass
    np.testing.assert_array_equal(frame.rgb, rgb)
    np.testing.assert_array_equal(frame.depth, depth)
    assert frame.skew == pytest.approx(0.002, abs=1e-6)
    assert_same_rig(frame.rig, SMALL_RIG)


def test_unaligned_depth_is_dropped_until_tf_has_its_pose(client, open_source, monkeypatch):
    monkeypatch.setattr(topic_source, "STARTUP_SECONDS", 0.05)
    source, frames = open_source(COLOUR)
    stamps = iter(range(STAMP_NS, 2 * STAMP_NS, PERIOD_NS))

    def publish_images():
        stamp_ns = next(stamps)
        for topic, camera, frame_id, index in ((RAW, SMALL_RIG.depth, "d", 1), (COLOUR, SMALL_RIG.colour, "c", 0)):
            header = create_header(stamp_ns, frame_id)
            client.publish(f"{topic.rpartition('/')[0]}/camera_info", create_camera_info(header, camera))
            client.publish(topic, create_image(header, create_numbered_pair(0, camera.width, camera.height)[index]))

    wait_until(lambda: "lacks extrinsics" in (source.fault or "") or publish_images())
    assert frames.empty()
    client.publish_transform("c", "d", Pose.from_matrix(SMALL_RIG.pose), STAMP_NS)
    wait_until(lambda: not frames.empty() or publish_images())
    assert_same_rig(frames.get().rig, SMALL_RIG)


def test_colour_only_topic_uses_the_calibration_argument(client, open_source):
    camera = replace(SMALL_RIG.colour, fx=70.0)
    source, frames = open_source("webcam/image", "none", calibration=camera)
    client.publish("webcam/image", create_image(create_header(STAMP_NS, "webcam"), create_numbered_pair(0)[0]))
    frame = frames.get(timeout=30)
    assert (frame.depth, frame.intrinsics, source.has_depth) == (None, camera, False)


def test_corrupt_images_are_dropped_and_the_source_continues(client, open_source):
    source, frames = open_source(f"{COLOUR}/compressed", "none", calibration=SMALL_RIG.colour)
    image = create_compressed_image(create_header(STAMP_NS, "c"), create_numbered_pair(0)[0], "png")
    for count, data in enumerate([image.data, image.data[:40], image.data[:0], image.data], 1):
        client.publish(f"{COLOUR}/compressed", replace(image, data=data))
        wait_until(lambda count=count: frames.qsize() + source.dropped == count)
    assert (frames.qsize(), source.fault) == (2, None)


def test_faults_name_silent_and_wrong_topics(client, open_source, monkeypatch, caplog):
    monkeypatch.setattr(topic_source, "STARTUP_SECONDS", 0.05)
    caplog.set_level(logging.WARNING)
    source, frames = open_source(COLOUR, ALIGNED)
    image = create_image(create_header(STAMP_NS, "colour_frame"), create_numbered_pair(0)[0])
    client.publish(COLOUR, image)
    wait_until(lambda: f"arrived on {client.namespace}/{ALIGNED}." in (source.fault or ""))
    assert f"{client.namespace}/{COLOUR}" in source.fault.partition("Published")[2]
    client.publish(ALIGNED, image)
    wait_until(lambda: "has no depth images (colourised depth)" in source.fault)
    assert frames.empty()
    assert "No images have arrived" in caplog.text
