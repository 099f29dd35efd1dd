"""A real ROS 2 client on loopback, which is also the camera."""

import importlib.util
import itertools
import os
import signal
import subprocess
import sys
import uuid
from collections import defaultdict
from contextlib import ExitStack, contextmanager

import pytest

from helpers.served import create_frame
from helpers.waiting import wait_until
from rgbd_saliency.benchmarks.ros_loopback import create_loopback_environment
from rgbd_saliency.ros.client import create_qos, import_message_class, open_node, spin_node
from rgbd_saliency.ros.message_types import create_header, create_transforms, load_type_store, serialise_message
from rgbd_saliency.ros.result_messages import create_camera_info, create_image
from rgbd_saliency.stream import Pose

# The test extra has no builds of these packages. A placeholder gives each type the type support of another unbounded
# type. Its messages then cross DDS as bytes, and rosbags deserialises them.
PLACEHOLDER_TYPES = {
    "vision_msgs": "Detection3DArray",
    "visualization_msgs": "MarkerArray",
    "diagnostic_msgs": "DiagnosticArray",
    "tf2_msgs": "TFMessage",
}
STAMP_NS = 1_700_000_000_123_456_789  # a float cannot represent it
NODE_PROGRAM = "from rgbd_saliency.cli.main import main; main()"


@contextmanager
def use_loopback(directory):
    pytest.importorskip("rclpy")
    for package, name in PLACEHOLDER_TYPES.items():
        spec = importlib.util.find_spec(package)
        if spec is None or spec.origin is None:  # the latter is a placeholder of an earlier test
            (directory / package).mkdir(exist_ok=True)
            (directory / package / "msg.py").write_text(f"from std_msgs.msg import ByteMultiArray as {name}\n")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in create_loopback_environment(directory).items():
            patch.setenv(name, value)
        patch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)
        patch.syspath_prepend(directory)
        yield


class RosClient(ExitStack):
    """Its namespace is unique, and contains /tf, /tf_static and /diagnostics. Relative topic names are in it."""

    def __init__(self, directory):
        super().__init__()
        self.enter_context(use_loopback(directory))
        self.namespace = f"/test_{uuid.uuid4().hex}"
        rules = [f"__ns:={self.namespace}", *(f"/{topic}:={topic}" for topic in ("tf", "tf_static", "diagnostics"))]
        self.ros_arguments = ["--ros-args", *(word for rule in rules for word in ("-r", rule))]
        self.node = self.create_node("client")
        self.messages, self._publishers = defaultdict(list), {}

    def create_node(self, name):
        node = self.enter_context(open_node(name, self.ros_arguments))
        self.enter_context(spin_node(node))
        return node

    def start_node(self, *arguments, parameters=()):
        """Starts `rgbd-saliency ros` in another process."""
        overrides = [word for parameter in parameters for word in ("-p", parameter)]
        command = [sys.executable, "-c", NODE_PROGRAM, "ros", *map(str, arguments), *self.ros_arguments, *overrides]
        process = self.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        self.callback(process.kill)
        return process

    def subscribe(self, topic, type_name, is_latched=False):
        """Returns the list of its messages. rclpy deserialises every type that it has a build of."""
        is_raw, messages = type_name.partition("/")[0] in PLACEHOLDER_TYPES, self.messages[topic]

        def receive_message(message):
            messages.append(load_type_store().deserialize_cdr(message, type_name) if is_raw else message)

        qos = create_qos(10, is_latched=is_latched)
        self.node.create_subscription(import_message_class(type_name), topic, receive_message, qos, raw=is_raw)
        return messages

    def publish(self, topic, message):
        """The first message of a topic waits for a subscriber, unless the topic is latched."""
        if topic not in self._publishers:
            qos = create_qos(10, is_latched=topic == "/tf_static")
            publisher = self.node.create_publisher(import_message_class(message.__msgtype__), topic, qos)
            self._publishers[topic] = publisher
            wait_until(lambda: topic == "/tf_static" or publisher.get_subscription_count(), 120)
        self._publishers[topic].publish(bytes(serialise_message(message)))

    def publish_transform(self, parent, child, pose, stamp_ns=None):
        message = create_transforms(create_header(stamp_ns or 0, parent), child, pose)
        self.publish("/tf_static" if stamp_ns is None else "/tf", message)

    def publish_frame(self, frame, stamp_ns, depth_name="aligned_depth_to_color/image_raw"):
        header = create_header(stamp_ns, "colour_frame")
        self.publish("camera/color/camera_info", create_camera_info(header, frame.intrinsics))
        self.publish(f"camera/{depth_name}", create_image(header, frame.depth))
        self.publish("camera/color/image_raw", create_image(header, frame.rgb))

    def call_service(self, name, type_name, **fields):
        service_class = getattr(importlib.import_module("rcl_interfaces.srv"), type_name)
        client = self.node.create_client(service_class, f"saliency/{name}")
        assert client.wait_for_service(60)
        future = client.call_async(service_class.Request(**fields))
        wait_until(future.done)
        return future.result()

    def set_parameters(self, **values):
        from rclpy.parameter import Parameter

        parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        return self.call_service("set_parameters_atomically", "SetParametersAtomically", parameters=parameters).result


def stop_node(process):
    """Returns the standard error of a node that Ctrl-C ends."""
    process.send_signal(signal.SIGINT)
    output = process.communicate(timeout=30)[1]
    assert process.returncode == 0, output
    return output


def run_documented_node(arguments, model_path, directory):
    """Runs `rgbd-saliency ros` until it has published a mask, with a realsense-ros camera on a robot."""
    options, _, parameters = " ".join(arguments).partition("--ros-args")
    frame, stamps = create_frame((32, 24, 96, 72)), itertools.count(STAMP_NS, 10**7)
    with RosClient(directory) as client:
        for topic in ("color/image_raw", "color/camera_info", "depth/image_rect_raw", "depth/camera_info"):
            client.ros_arguments += ["-r", f"/camera/camera/{topic}:=camera/{topic}"]
        process = client.start_node(*options.split(), "--model", model_path, parameters=parameters.split()[1::2])
        masks = client.subscribe("saliency/mask", "sensor_msgs/msg/Image")
        client.publish_transform("base_link", "colour_frame", Pose())

        def publish_frame():
            assert process.poll() is None, process.stderr.read()
            if "--camera" not in options:
                header = create_header(stamp_ns := next(stamps), "colour_frame")
                client.publish("camera/depth/camera_info", create_camera_info(header, frame.intrinsics))
                client.publish_frame(frame, stamp_ns, "depth/image_rect_raw")

        wait_until(lambda: masks or publish_frame(), 300)
        stop_node(process)
