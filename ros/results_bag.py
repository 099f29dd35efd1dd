"""The node's messages as an MCAP file, without ROS."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..stream.result import Result
from ..stream.sinks.base import Sink, StreamHandle
from ..stream.sinks.file_sink import FileSink
from ..stream.sources import Source, State
from ..support.errors import SaliencyError
from ..support.files import add_tag
from .diagnostics import DIAGNOSTICS_SECONDS, DIAGNOSTICS_TOPIC, create_diagnostics
from .mcap_writer import McapWriter
from .message_types import load_type_store, serialise_message
from .result_messages import NODE_NAME, STATIC_TF_TOPIC, TOPICS, create_body_transform, create_headers, get_stamp_ns

# Reliable and transient local, in the numeric format that Humble and later releases read.
LATCHED_QOS = (
    "- {history: 1, depth: 1, reliability: 1, durability: 1, deadline: {sec: 0, nsec: 0}, lifespan: {sec: 0, nsec: 0},"
    " liveliness: 1, liveliness_lease_duration: {sec: 0, nsec: 0}, avoid_ros_namespace_conventions: false}"
)


class ResultsBag(FileSink):
    """Writes the topics of the ROS 2 node to one MCAP file, for Foxglove and `ros2 bag play`. It needs no ROS.

    Args:
        path: The `.mcap` file. With several sources, each gets a file with its tag in the name.
        overwrite: Whether to replace an existing file, which happens at the first result.
        target_frame: The name of the robot's frame, for results that have a camera pose. The default is base_link.

    Raises:
        SaliencyError: `path` has another suffix, or exists without `overwrite`.
    """

    outputs = ("overlay", "objects")
    drop_cause = "results"

    def __init__(self, path: str | Path, overwrite: bool = False, target_frame: str | None = None) -> None:
        super().__init__(path, overwrite)
        self.name, self._target_frame = f"the results bag {path}", target_frame
        if self.path.suffix != ".mcap":
            raise SaliencyError(f"Cannot write the results to {path}. Pass a path with the suffix .mcap.")
        self._check_path()
        load_type_store()  # loading it with the first result would stall the stream
        self._writer: McapWriter | None = None
        self._stream: StreamHandle | None = None
        self._channel_ids: dict[str, int] = {}
        self._frame_period, self._log_time_ns, self._log_offset_ns = Source.frame_period, -1, 0
        self._diagnostics_time_ns = -math.inf

    def for_source(self, source: Source, tag: str | None) -> Sink:
        sink = ResultsBag(add_tag(self.path, tag), self._overwrite, self._target_frame) if tag else self
        sink._frame_period = source.frame_period
        return sink

    def attach(self, stream: StreamHandle) -> None:
        self._stream = stream

    def write(self, result: Result) -> None:
        headers, time_ns = create_headers(result, self._target_frame), self._advance_log_time(result)
        messages = {STATIC_TF_TOPIC: None if self._writer else create_body_transform(headers, NODE_NAME)}
        for name, topic in TOPICS.items():
            messages[name if name.startswith("/") else f"/{NODE_NAME}/{name}"] = topic.create(result, headers)
        if self._stream is not None and time_ns - self._diagnostics_time_ns >= DIAGNOSTICS_SECONDS * 1e9:
            self._diagnostics_time_ns = time_ns
            with suppress(ReferenceError):  # an unreferenced stream still finishes its files
                status = result.camera, State.STREAMING, self._stream.summaries[result.camera]
                messages[DIAGNOSTICS_TOPIC] = create_diagnostics(time_ns, NODE_NAME, *status)
        self._writer = writer = self._writer or McapWriter(self._create_file())
        chunk = {
            self._register_channel(writer, name, message): serialise_message(message)
            for name, message in messages.items()
            if message is not None
        }
        writer.write_chunk(time_ns, chunk)

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _advance_log_time(self, result: Result) -> int:
        """The stamp, plus an offset once the source has looped: a player orders the messages by their log time."""
        stamp_ns = get_stamp_ns(result.stamp_ns or None, result.timestamp)  # a driver may leave its stamps at 0
        if stamp_ns + self._log_offset_ns <= self._log_time_ns:
            self._log_offset_ns = self._log_time_ns + round(self._frame_period * 1e9) - stamp_ns
        self._log_time_ns = stamp_ns + self._log_offset_ns
        return self._log_time_ns

    def _register_channel(self, writer: McapWriter, topic: str, message: Any) -> int:
        if topic not in self._channel_ids:
            definition, _ = load_type_store().generate_msgdef(message.__msgtype__, ros_version=2)
            qos_profiles = LATCHED_QOS if topic == STATIC_TF_TOPIC else ""
            self._channel_ids[topic] = writer.add_channel(topic, message.__msgtype__, definition, qos_profiles)
        return self._channel_ids[topic]
