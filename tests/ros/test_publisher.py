import sys

import pytest

from helpers.served import Replay, create_frame
from helpers.waiting import wait_until
from rgbd_saliency.ros import RosPublisher, publisher
from rgbd_saliency.ros.result_messages import TOPICS
from rgbd_saliency.stream import SaliencyStream

pytestmark = pytest.mark.integration


def test_publisher_builds_only_subscribed_topics(client, tiny_model_path, monkeypatch):
    type_names, serialise_message = [], publisher.serialise_message
    monkeypatch.setattr(
        publisher, "serialise_message", lambda x: type_names.append(x.__msgtype__) or serialise_message(x)
    )
    sink = RosPublisher(client.node)
    stream = SaliencyStream(Replay([create_frame((32, 24, 96, 72))] * 2), tiny_model_path, sinks=[sink], outputs=())
    masks = client.subscribe("client/mask", TOPICS["mask"].type_name)
    wait_until(lambda: client.node.count_subscribers("client/mask"))
    assert not sink.needs_objects()
    stream.run()
    wait_until(lambda: len(masks) == 2)
    assert type_names == ["tf2_msgs/msg/TFMessage", *["sensor_msgs/msg/Image"] * 2]
    client.subscribe("client/overlay", TOPICS["overlay"].type_name)
    stream.look = "objects"
    wait_until(sink.needs_objects)
    stream.look = "heat"
    assert not sink.needs_objects()
    client.subscribe("client/points", TOPICS["points"].type_name)
    wait_until(sink.needs_objects)


def test_publisher_names_the_install_command_of_a_missing_package(client, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "vision_msgs.msg", None)
    monkeypatch.setenv("ROS_DISTRO", "humble")
    RosPublisher(client.node)
    assert "`sudo apt install ros-humble-vision-msgs`. Until then, the node omits ~/detections." in caplog.text
    assert client.node.count_publishers("client/mask") == 1
