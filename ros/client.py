"""The calls into rclpy. Messages cross it as serialised bytes, which avoids its conversion to Python objects."""

import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..support.concurrency import POLL_SECONDS
from ..support.errors import SaliencyError


def import_ros_module(name: str) -> Any:
    """Raises SaliencyError with the command that installs it."""
    package, distribution = name.partition(".")[0], os.environ.get("ROS_DISTRO") or "$ROS_DISTRO"
    try:
        return importlib.import_module(name)
    except ImportError as error:
        reason = str(error).partition("\n")[0]
        hint = f"Run `sudo apt install ros-{distribution}-{package.replace('_', '-')}`"
        if package == "rclpy":
            hint = (
                f"Install ROS 2 Humble or later (`sudo apt install ros-{distribution}-ros-base`), run "
                f"`source /opt/ros/{distribution}/setup.bash`, and use the Python version that it was built for. "
                "This is Python {}.{}".format(*sys.version_info[:2])
            )
        raise SaliencyError(f"The ROS 2 package {package} does not load ({reason}). {hint}.") from error


def import_message_class(type_name: str) -> Any:
    """`type_name` is like sensor_msgs/msg/Image."""
    package, _, name = type_name.split("/")
    return getattr(import_ros_module(f"{package}.msg"), name)


def create_qos(depth: int, is_reliable: bool = True, is_latched: bool = False) -> Any:
    qos = import_ros_module("rclpy.qos")
    return qos.QoSProfile(
        depth=depth,
        reliability=qos.ReliabilityPolicy.RELIABLE if is_reliable else qos.ReliabilityPolicy.BEST_EFFORT,
        durability=qos.DurabilityPolicy.TRANSIENT_LOCAL if is_latched else qos.DurabilityPolicy.VOLATILE,
    )


def subscribe_topic(node: Any, topic: str, type_name: str, qos: Any, receive: Callable[[bytes], None]) -> None:
    node.create_subscription(import_message_class(type_name), topic, receive, qos, raw=True)


def get_time_ns(node: Any) -> int:
    """It follows /clock under `use_sim_time`."""
    return node.get_clock().now().nanoseconds


@contextmanager
def open_node(name: str, ros_arguments: Sequence[str] = ()) -> Iterator[Any]:
    """Yields a node in its own context, with every parameter in `ros_arguments` declared. It handles no signals."""
    rclpy = import_ros_module("rclpy")
    context, no_handlers = rclpy.Context(), import_ros_module("rclpy.signals").SignalHandlerOptions.NO
    try:
        try:
            rclpy.init(args=[name, *ros_arguments], context=context, signal_handler_options=no_handlers)
            node = rclpy.create_node(name, context=context, automatically_declare_parameters_from_overrides=True)
        except Exception as error:  # the exception types of rclpy's extension module are private
            raise SaliencyError(f"ROS 2 cannot start: {error}. Check the arguments after --ros-args.") from error
        try:
            yield node
        finally:
            node.destroy_node()
    finally:
        context.try_shutdown()


@contextmanager
def spin_node(node: Any, on_error: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Runs the node's callbacks on a thread. If one fails, it calls `on_error` and raises the exception on exit."""
    executor = import_ros_module("rclpy.executors").SingleThreadedExecutor(context=node.context)
    stop_event, errors = threading.Event(), []

    def run_callbacks() -> None:
        try:
            while not stop_event.is_set():
                executor.spin_once(POLL_SECONDS)
        except Exception as error:
            errors.append(error)
            on_error()

    executor.add_node(node)
    (thread := threading.Thread(target=run_callbacks, name="saliency-executor", daemon=True)).start()
    try:
        yield
    finally:
        stop_event.set()
        executor.wake()
        thread.join()
        executor.remove_node(node)
        executor.shutdown()
    if errors:
        raise errors[0]
