"""The calibration of live image topics. It is read from their recent messages, as it would be from a bag."""

import logging
import threading
from collections import deque
from collections.abc import Collection, Generator
from contextlib import suppress
from functools import partial
from typing import Any

from rosbags.serde import SerdeError

from ..calibration.files import Calibration, Geometry, resolve_geometry
from ..stream.sources.bags.message_store import Message, MessageStore, Topic
from ..stream.sources.bags.messages import CAMERA_INFO
from ..stream.sources.bags.ros_calibration import MissingCalibrationError, find_calibration
from ..stream.sources.bags.ros_topics import ImageTopic, get_info_topic, inspect_topic
from ..stream.sources.bags.streams import StoredCalibration
from ..support.errors import InputError, SaliencyError
from .client import subscribe_topic
from .result_messages import STATIC_TF_TOPIC, TF_TOPIC, TF_TYPE
from .transforms import TF_QUEUE_DEPTH, subscribe_transforms

logger = logging.getLogger(__name__)

CONTENTS = {"colour": ("colour", "grey"), "depth": ("depth", "16-bit infrared")}


class RecentMessages(MessageStore):
    """One thread may add messages while another reads them."""

    def __init__(self) -> None:
        self.topics = {}
        self._messages: dict[str, deque[Message]] = {}
        self._lock = threading.Lock()

    def add_message(self, message: Message, type_name: str, capacity: int) -> None:
        with self._lock:
            (messages := self._messages.setdefault(message.topic, deque(maxlen=capacity))).append(message)
            if self.topics.get(message.topic) != (topic := Topic(type_name, len(messages))):
                self.topics = self.topics | {message.topic: topic}  # a reader may be iterating over the old one

    def read_messages(self, topics: Collection[str], start: int | None = None) -> Generator[Message, None, None]:
        with self._lock:
            messages = [message for topic in topics for message in self._messages.get(topic, ())]
        yield from messages


class TopicCalibration:
    """`image_topics` are colour and, optionally, depth. The caller adds their newest images to `recent`."""

    def __init__(
        self, node: Any, recent: RecentMessages, image_topics: list[str], qos: Any, overrides: Calibration | None
    ) -> None:
        self._node, self._recent, self._image_topics, self._overrides = node, recent, image_topics, overrides
        self.is_stale = True
        self._geometry: Geometry = None
        self._info_keys: dict[str, tuple] = {}
        self._tf_topics: set[str] = set()
        self._logged_notices: set[str] = set()
        for topic in dict.fromkeys(map(get_info_topic, image_topics)):
            subscribe_topic(node, topic, CAMERA_INFO, qos, partial(self._receive_info, topic))

    def get_geometry(self) -> Geometry:
        """It reads the geometry again if `is_stale` is set, which a changed camera_info also does."""
        if self.is_stale:
            self.is_stale = False  # first, since a message may arrive meanwhile
            self._geometry, notices, _ = self.read_geometry(may_subscribe_tf=True)
            for notice in sorted(set(notices) - self._logged_notices):
                logger.info("%s", notice)
            self._logged_notices.update(notices)
        return self._geometry

    def read_geometry(self, may_subscribe_tf: bool) -> StoredCalibration:
        """Unaligned depth subscribes to /tf_static. /tf is the last resort, as it is expensive at a robot's rate."""
        colour, *depths = map(self._inspect_images, CONTENTS, self._image_topics)
        depth, overrides = next(iter(depths), None), self._overrides

        def read_published() -> StoredCalibration:
            try:
                return find_calibration(self._recent, colour, depth)
            except MissingCalibrationError as error:
                for topic in {STATIC_TF_TOPIC, *[TF_TOPIC] * may_subscribe_tf} - self._tf_topics:
                    subscribe_transforms(self._node, topic, partial(self._receive_transforms, topic))
                    self._tf_topics.add(topic)
                raise SaliencyError(
                    f"{self._image_topics[1]} is not aligned to colour, and the node lacks {error}. "
                    "Publish them, pass aligned depth as `depth_topic`, or pass `calibration`."
                ) from error

        if overrides is None:
            return read_published()
        overrides = overrides.select_rectified() if colour.is_rectified_colour else overrides
        sizes = colour.size, depth.size if depth and not depth.is_registered else None
        return StoredCalibration(resolve_geometry(overrides, lambda: read_published().geometry, lambda: sizes))

    def _inspect_images(self, kind: str, topic: str) -> ImageTopic:
        if (image := inspect_topic(self._recent, topic)).content not in CONTENTS[kind]:
            raise InputError(f"{topic} has no {kind} images ({image.content}). Change `{kind}_topic`.")
        return image

    def _receive_info(self, topic: str, data: bytes) -> None:
        self._recent.add_message(message := Message(topic, 0, data), CAMERA_INFO, 1)
        with suppress(SerdeError):  # `read_geometry` reports it
            info = self._recent.parse_message(message)
            key = info.width, info.height, info.roi, *(array.tobytes() for array in (info.k, info.d, info.r, info.p))
            if self._info_keys.get(topic) != key:
                self._info_keys[topic], self.is_stale = key, True

    def _receive_transforms(self, topic: str, data: bytes) -> None:
        self._recent.add_message(Message(topic, 0, data), TF_TYPE, TF_QUEUE_DEPTH)
        if topic == STATIC_TF_TOPIC:
            self.is_stale = True
