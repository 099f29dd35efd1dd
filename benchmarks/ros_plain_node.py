"""The baseline of the ROS 2 node: the baseline script in the callback of an exact-time synchroniser.

It converts images as cv_bridge does, with `np.frombuffer` and `array.frombytes`, which are the fast calls.
"""

import sys
from functools import partial
from typing import Any

import numpy as np

from ..engines.model_source import resolve_model
from ..engines.select import open_engine
from ..ros.client import import_message_class, import_ros_module
from ..stream.sources.bags.messages import IMAGE
from .baseline import BaselineScript, create_engine_network, create_onnx_runtime_network

COLOUR_TOPIC, DEPTH_TOPIC = "color/image_raw", "aligned_depth_to_color/image_raw"
QUEUE_SIZE = 10


def run_plain_node(model: str, uses_our_engine: bool) -> None:
    rclpy, image_class = import_ros_module("rclpy"), import_message_class(IMAGE)
    engine = open_engine(resolve_model(model), "auto", "fp16", 1)
    network = create_engine_network(engine) if uses_our_engine else create_onnx_runtime_network(model)[0]
    script = BaselineScript(network, engine.spec)
    rclpy.init(args=sys.argv, signal_handler_options=import_ros_module("rclpy.signals").SignalHandlerOptions.NO)
    node = rclpy.create_node("saliency")
    publishers = [node.create_publisher(image_class, topic, QUEUE_SIZE) for topic in ("~/mask", "~/overlay")]
    queues: list[dict[tuple[int, int], Any]] = [{}, {}]

    def receive_image(index: int, message: Any) -> None:
        queues[index][stamp := (message.header.stamp.sec, message.header.stamp.nanosec)] = message
        if len(queues[index]) > QUEUE_SIZE:
            del queues[index][min(queues[index])]
        if all(stamp in messages for messages in queues):
            process_images(*(messages.pop(stamp) for messages in queues))

    def process_images(colour: Any, depth: Any) -> None:
        rgb = np.frombuffer(colour.data, np.uint8).reshape(colour.height, colour.width, 3)
        outputs = script.process_images(rgb, np.frombuffer(depth.data, np.uint16).reshape(depth.height, depth.width))
        for publisher, pixels, encoding in zip(publishers, outputs, ("mono8", "rgb8"), strict=True):
            layout = {"height": colour.height, "width": colour.width, "step": pixels[0].size, "encoding": encoding}
            message = image_class(header=colour.header, **layout)
            message.data.frombytes(pixels.tobytes())
            publisher.publish(message)

    qos = import_ros_module("rclpy.qos").qos_profile_sensor_data
    for index, topic in enumerate((COLOUR_TOPIC, DEPTH_TOPIC)):
        node.create_subscription(image_class, topic, partial(receive_image, index), qos)
    rclpy.spin(node)
