"""Times the ROS 2 node beside a plain rclpy node. Run it with `python -m rgbd_saliency.benchmarks.ros_node`.

This process is the camera and the client. Each node is another process, which receives colour and aligned depth, and
publishes the mask and the overlay.
"""

import os
import queue
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import numpy as np
import typer
from rich.table import Table

from ..calibration.align import align_depth
from ..ros.client import create_qos, import_message_class, open_node, spin_node, subscribe_topic
from ..ros.message_types import create_header, serialise_message
from ..ros.result_messages import OPTICAL_FRAME, create_camera_info, create_image
from ..stream.sources.bags.messages import CAMERA_INFO, IMAGE, deserialise_message, get_stamp_ns
from ..support.console import print_output, render_text
from ..support.defaults import DEFAULT_MODEL, SLOTS
from ..support.errors import SaliencyError
from .ros_loopback import create_loopback_environment
from .ros_plain_node import COLOUR_TOPIC, DEPTH_TOPIC
from .timing import ROUNDS, render_scene_pairs

FRAMES_IN_FLIGHT = SLOTS + 1  # enough to keep every node busy. A faster camera would only take CPU time from it
PERIOD_NS = 10**9 // 30
LOSS_TIMEOUT_SECONDS, STARTUP_TIMEOUT_SECONDS = 1.0, 600.0  # the latter allows for an engine build
PLAIN_NODE = "from rgbd_saliency.benchmarks.ros_plain_node import run_plain_node; run_plain_node({!r}, {})"
OUR_NODE = "from rgbd_saliency.cli.main import main; main('ros')"


class NodeDriver:
    """Feeds one node in `namespace`, and receives its results."""

    def __init__(self, node: Any, namespace: str, process: subprocess.Popen, frames: list[list[Any]]) -> None:
        self._process, self._frames, self._stamp_ns = process, frames, 0
        topics = (CAMERA_INFO, "color/camera_info"), (IMAGE, DEPTH_TOPIC), (IMAGE, COLOUR_TOPIC)
        self._publishers = [
            node.create_publisher(import_message_class(type_name), f"{namespace}/{topic}", create_qos(5))
            for type_name, topic in topics
        ]
        self._arrivals: queue.SimpleQueue[tuple[int, float]] = queue.SimpleQueue()
        subscribe_topic(node, f"{namespace}/saliency/mask", IMAGE, create_qos(5), lambda _: None)
        subscribe_topic(node, f"{namespace}/saliency/overlay", IMAGE, create_qos(5), self._receive_overlay)

    def _receive_overlay(self, data: bytes) -> None:
        self._arrivals.put((get_stamp_ns(deserialise_message(data, IMAGE, False).header), time.perf_counter()))

    def _publish_frame(self) -> None:
        self._stamp_ns += PERIOD_NS
        header = create_header(self._stamp_ns, OPTICAL_FRAME)
        messages = self._frames[self._stamp_ns // PERIOD_NS % len(self._frames)]
        for publisher, message in zip(self._publishers, messages, strict=True):
            message.header = header
            publisher.publish(bytes(serialise_message(message)))

    def wait_for_node(self) -> None:
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while not self.run_frames(1, 1):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise SaliencyError(f"The node {self._process.args} published nothing. See its messages above.")

    def run_frames(self, count: int, in_flight_count: int) -> list[tuple[float, float]]:
        """Returns the times at which each frame that was not lost was sent, and at which its overlay arrived."""
        sent_times, times = {}, []
        while count or sent_times:
            while count and len(sent_times) < in_flight_count:
                sent_times[self._stamp_ns + PERIOD_NS], count = time.perf_counter(), count - 1
                self._publish_frame()
            stamp_ns = self._stamp_ns
            with suppress(queue.Empty):
                stamp_ns, arrival_time = self._arrivals.get(timeout=LOSS_TIMEOUT_SECONDS)
                times += [(sent_times[stamp_ns], arrival_time)] if stamp_ns in sent_times else []
            sent_times = {stamp: sent_time for stamp, sent_time in sent_times.items() if stamp > stamp_ns}
        return times

    def read_cpu_seconds(self) -> float:
        user_ticks, system_ticks = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")

    def measure_round(self, frame_count: int) -> tuple[float, float, float]:
        """Results per second and the node's CPU milliseconds for each, and then the milliseconds of a single frame."""
        cpu_seconds, times = self.read_cpu_seconds(), self.run_frames(frame_count, FRAMES_IN_FLIGHT)
        cpu_seconds, single_times = self.read_cpu_seconds() - cpu_seconds, self.run_frames(frame_count // 4 + 1, 1)
        latency = median(arrival_time - sent_time for sent_time, arrival_time in single_times)
        return len(times) / (times[-1][1] - times[0][0]), 1000 * cpu_seconds / len(times), 1000 * latency


@contextmanager
def _start_node(namespace: str, program: str, *arguments: str) -> Iterator[subprocess.Popen]:
    command = [sys.executable, "-c", program, *arguments, "--ros-args", "-r", f"__ns:={namespace}"]
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.terminate()


def measure_nodes(model: str, size: tuple[int, int], frame_count: int) -> dict[str, list[float]]:
    """The medians of `NodeDriver.measure_round` for each node. The first is the baseline."""
    rig, pairs = render_scene_pairs(size)
    depths = [np.rint(1000 * align_depth(depth, rig, 0.001)).astype(np.uint16) for _, depth in pairs]
    info = create_camera_info(None, rig.colour)
    frames = [
        [info, create_image(None, depth), create_image(None, rgb)]
        for (rgb, _), depth in zip(pairs, depths, strict=True)
    ]
    our_node = [OUR_NODE, f"--model={model}", f"--colour-topic={COLOUR_TOPIC}", f"--depth-topic={DEPTH_TOPIC}"]
    programs = {
        "plain node, ONNX Runtime": [PLAIN_NODE.format(model, False)],
        "plain node, our engine": [PLAIN_NODE.format(model, True)],
        "rgbd-saliency ros": our_node,
        "rgbd-saliency ros --fps 90": [*our_node, "--fps=90"],
    }
    with ExitStack() as stack:
        os.environ.update(create_loopback_environment(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        node, drivers = stack.enter_context(open_node("benchmark")), {}
        for index, (name, program) in enumerate(programs.items()):
            namespace = f"/benchmark_{os.getpid()}_{index}"
            drivers[name] = NodeDriver(node, namespace, stack.enter_context(_start_node(namespace, *program)), frames)
        stack.enter_context(spin_node(node))
        for driver in drivers.values():
            driver.wait_for_node()
            driver.run_frames(len(frames), 1)
        rounds = [[driver.measure_round(frame_count) for driver in drivers.values()] for _ in range(ROUNDS)]
    return dict(zip(drivers, np.median(rounds, axis=0).tolist(), strict=True))


def print_benchmark(
    model: str = DEFAULT_MODEL,
    width: Annotated[int, typer.Option(min=16, max=1920)] = 640,
    height: Annotated[int, typer.Option(min=16, max=1080)] = 480,
    frames: Annotated[int, typer.Option(min=1, help="Frames in each round.")] = 100,
) -> None:
    """Time the ROS 2 node beside a plain rclpy node, on loopback."""
    try:
        rows = measure_nodes(model, (width, height), frames)
    except SaliencyError as error:
        sys.exit(f"Error: {error}")
    table, baseline_rate = Table("", "fps", "ratio", "CPU ms", "p50 ms", box=None), next(iter(rows.values()))[0]
    for name, (rate, cpu_ms, latency_ms) in rows.items():
        table.add_row(name, f"{rate:.1f}", f"{rate / baseline_rate:.2f}", f"{cpu_ms:.1f}", f"{latency_ms:.1f}")
    print_output(f"{width}x{height}, {model}\n{render_text(table)}")


if __name__ == "__main__":
    typer.run(print_benchmark)
