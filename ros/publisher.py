"""The sink that publishes results."""

import logging
import math
import time
from collections import defaultdict
from typing import Any

from ..stream.result import Result
from ..stream.sinks.base import Sink, StreamHandle
from ..stream.sources import Source, State
from ..support.errors import InputError, SaliencyError
from .client import create_qos, get_time_ns, import_message_class
from .diagnostics import DIAGNOSTICS_SECONDS, DIAGNOSTICS_TOPIC, DIAGNOSTICS_TYPE, create_diagnostics
from .message_types import load_type_store, serialise_message
from .node_source import NodeSource
from .result_messages import STATIC_TF_TOPIC, TF_TOPIC, TF_TYPE, TOPICS, create_body_transform, create_headers

logger = logging.getLogger(__name__)

QUEUE_DEPTH = 5
OBJECT_TOPICS = ("detections", "markers", "labels", "points")  # the target needs objects only while there is one


class RosPublisher(Sink):
    """Publishes one source's results. It computes a message only while its topic has a subscriber.

    A topic whose message package is not installed is omitted, with a warning.

    Args:
        node: An rclpy node. The topics are in its private namespace.
        target_frame: The name of the robot's frame, for results that have a camera pose. The default is base_link.
        publish_camera_pose: Whether to publish the camera pose on /tf. Leave it False if the pose comes from tf.
    """

    name = "the ROS publishers"
    outputs = ("objects",)
    in_background = False

    def __init__(self, node: Any, target_frame: str | None = None, publish_camera_pose: bool = False) -> None:
        self._node, self._target_frame = node, target_frame
        type_names = {
            name: topic.type_name for name, topic in TOPICS.items() if name != TF_TOPIC or publish_camera_pose
        }
        self._publishers = _create_publishers(
            node, type_names | {DIAGNOSTICS_TOPIC: DIAGNOSTICS_TYPE, STATIC_TF_TOPIC: TF_TYPE}
        )
        self._node_name = node.get_fully_qualified_name().lstrip("/")
        self._body_parent: str | None = None
        self._diagnostics_time, self._diagnostics_status = -math.inf, None
        load_type_store()

    def for_source(self, source: Source, tag: str | None) -> Sink:
        if tag:
            raise InputError("A ROS node publishes one source. Start a node for each, in its own namespace.")
        self._source = source
        return self

    def attach(self, stream: StreamHandle) -> None:
        self._stream = stream

    def write(self, result: Result) -> None:
        headers, has_objects = create_headers(result, self._target_frame), "objects" in result.stages
        if STATIC_TF_TOPIC in self._publishers and headers.camera.frame_id not in ("", self._body_parent):
            self._body_parent = headers.camera.frame_id
            self._publish_message(STATIC_TF_TOPIC, create_body_transform(headers, self._node_name))
        for name, topic in TOPICS.items():
            # An on-demand stream has no objects in the frames that were in flight when a subscriber appeared.
            is_due = self._has_subscribers(name) and (has_objects or not self._shows_objects(name))
            if is_due and (message := topic.create(result, headers)) is not None:
                self._publish_message(name, message)

    def update_states(self, states: dict[str, State]) -> None:
        ((camera, state),), fault = states.items(), getattr(self._source, "fault", None)
        is_due = time.monotonic() - self._diagnostics_time >= DIAGNOSTICS_SECONDS
        if (is_due or (state, fault) != self._diagnostics_status) and self._has_subscribers(DIAGNOSTICS_TOPIC):
            self._diagnostics_time, self._diagnostics_status = time.monotonic(), (state, fault)
            summary = self._stream.summaries[camera]
            summary = self._source.add_drops(summary) if isinstance(self._source, NodeSource) else summary
            diagnostics = create_diagnostics(get_time_ns(self._node), self._node_name, camera, state, summary, fault)
            self._publish_message(DIAGNOSTICS_TOPIC, diagnostics)

    def needs_objects(self) -> bool:
        """Whether a topic that shows objects has a subscriber. Any thread may call it."""
        return any(self._shows_objects(name) and self._has_subscribers(name) for name in TOPICS)

    def _shows_objects(self, name: str) -> bool:
        return name in OBJECT_TOPICS or (name == "overlay" and self._stream.look.style == "objects")

    def _has_subscribers(self, name: str) -> bool:
        return name in self._publishers and self._publishers[name].get_subscription_count() > 0

    def _publish_message(self, name: str, message: Any) -> None:
        self._publishers[name].publish(bytes(serialise_message(message)))


def _create_publishers(node: Any, type_names: dict[str, str]) -> dict[str, Any]:
    """They are reliable, which suits both reliable and best-effort subscribers."""
    publishers, omitted_topics = {}, defaultdict(list)
    for name, type_name in type_names.items():
        topic = name if name.startswith("/") else f"~/{name}"
        try:
            message_class = import_message_class(type_name)
        except SaliencyError as error:
            omitted_topics[str(error)].append(topic)
            continue
        qos = create_qos(1, is_latched=True) if name == STATIC_TF_TOPIC else create_qos(QUEUE_DEPTH)
        publishers[name] = node.create_publisher(message_class, topic, qos)
    for reason, topics in omitted_topics.items():
        logger.warning("%s Until then, the node omits %s.", reason, " and ".join(topics))
    return publishers
