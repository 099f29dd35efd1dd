"""The pose of one tf frame in another at a given time. It needs tf2_msgs, but not tf2_ros."""

import bisect
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from ..calibration.pose import Pose
from ..calibration.trajectory import MAX_GAP_SECONDS, Trajectory
from ..stream.sources.bags.messages import deserialise_message, get_stamp_ns
from ..stream.sources.bags.ros_extrinsics import find_chains, get_child, get_parent
from ..support.errors import InputError, SaliencyError
from .client import create_qos, subscribe_topic
from .result_messages import STATIC_TF_TOPIC, TF_TOPIC, TF_TYPE

HISTORY_NS = 10 * 10**9  # as in tf2
MAX_SAMPLE_COUNT = 10_000  # of one link
TF_QUEUE_DEPTH = 100

Sample = tuple[int, Pose]  # a stamp in nanoseconds, and a frame's pose in its parent


class TransformError(SaliencyError):
    """tf has no such transform at that time."""


def subscribe_transforms(node: Any, topic: str, receive: Callable[[bytes], None]) -> None:
    is_static = topic == STATIC_TF_TOPIC
    subscribe_topic(node, topic, TF_TYPE, create_qos(TF_QUEUE_DEPTH, is_static, is_latched=is_static), receive)


class TransformBuffer:
    """Like tf2, it interpolates and never extrapolates. Any thread may use it."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}
        self._links: dict[str, Pose | deque[Sample]] = {}  # a static link is a single pose
        self._condition = threading.Condition()

    def subscribe(self, node: Any) -> None:
        for topic in (TF_TOPIC, STATIC_TF_TOPIC):
            subscribe_transforms(node, topic, partial(self._receive_message, topic == STATIC_TF_TOPIC))

    def _receive_message(self, is_static: bool, data: bytes) -> None:
        self.add_transforms(deserialise_message(data, TF_TYPE, False).transforms, is_static)

    def add_transforms(self, transforms: list[Any], is_static: bool) -> None:
        with self._condition:
            for link in transforms:
                with suppress(InputError):  # tf2 also ignores a transform that is not rigid
                    self._add_link(link, is_static)
            self._condition.notify_all()

    def find_pose(self, source: str, target: str, stamp_ns: int, timeout_seconds: float = 0) -> Pose:
        """The pose of `source` in `target`. It waits up to `timeout_seconds`, and then raises TransformError."""
        outcome: list[Pose | TransformError] = []

        def try_lookup() -> bool:
            try:
                outcome[:] = [self._compose_pose(source.lstrip("/"), target.lstrip("/"), stamp_ns)]
            except TransformError as error:
                outcome[:] = [error]
            return isinstance(outcome[0], Pose)

        with self._condition:
            self._condition.wait_for(try_lookup, timeout_seconds)
        if isinstance(outcome[0], TransformError):
            raise outcome[0]
        return outcome[0]

    def _add_link(self, link: Any, is_static: bool) -> None:
        position, rotation = link.transform.translation, link.transform.rotation
        pose = Pose.from_quaternion(
            (position.x, position.y, position.z), (rotation.x, rotation.y, rotation.z, rotation.w)
        )
        child, parent, stamp_ns = get_child(link), get_parent(link), get_stamp_ns(link.header)
        samples = self._links.get(child) if self._parents.get(child) == parent else None
        self._parents[child] = parent
        if is_static:
            self._links[child] = pose
        elif not isinstance(samples, deque) or stamp_ns < samples[-1][0] - MAX_GAP_SECONDS * 1e9:
            self._links[child] = deque([(stamp_ns, pose)])  # a new link, or a bag that has looped
        else:
            samples.insert(bisect.bisect(samples, stamp_ns, key=itemgetter(0)), (stamp_ns, pose))
            while len(samples) > MAX_SAMPLE_COUNT or samples[0][0] < stamp_ns - HISTORY_NS:
                samples.popleft()

    def _compose_pose(self, source: str, target: str, stamp_ns: int) -> Pose:
        if (chains := find_chains(self._parents, source, target)) is None:
            raise TransformError(f"tf does not connect {source!r} to {target!r}")
        poses = [Pose(), Pose()]
        for index, chain in enumerate(chains):
            for frame in chain:
                poses[index] = self._interpolate_link(frame, stamp_ns) @ poses[index]
        return poses[1].invert() @ poses[0]

    def _interpolate_link(self, frame: str, stamp_ns: int) -> Pose:
        if isinstance(samples := self._links[frame], Pose):
            return samples
        link = f"the transform from {self._parents[frame]!r} to {frame!r}"
        if not samples[0][0] <= stamp_ns <= samples[-1][0]:
            raise TransformError(f"{link} is {'older' if stamp_ns > samples[-1][0] else 'newer'} than the images")
        index = bisect.bisect_left(samples, stamp_ns, key=itemgetter(0))
        neighbours = samples[max(index - 1, 0)], samples[index]
        seconds = np.array([(sample_ns - stamp_ns) / 1e9 for sample_ns, _ in neighbours])
        positions = np.array([pose.position for _, pose in neighbours])
        quaternions = np.array([pose.quaternion for _, pose in neighbours])
        if (pose := Trajectory(seconds, positions, quaternions)(0.0)) is None:
            raise TransformError(f"{link} has a gap of more than {MAX_GAP_SECONDS:g} s")
        return pose
