"""Serialised ROS messages by topic: the interface to a bag, and to the recent messages of live topics."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator
from contextlib import closing
from typing import Any, NamedTuple

from .messages import deserialise_message
from .parts import DatabaseInUseError


class Topic(NamedTuple):
    message_type: str
    message_count: int


class Message(NamedTuple):
    topic: str
    time: int  # the recording time, in nanoseconds
    data: bytes | memoryview


class MessageStore(ABC):
    topics: dict[str, Topic]  # only those that have messages
    is_ros1 = False
    read_error: Exception | None = None

    @abstractmethod
    def read_messages(self, topics: Collection[str], start: int | None = None) -> Generator[Message, None, None]: ...

    def list_topics(self, *message_types: str) -> list[str]:
        return [name for name, topic in self.topics.items() if topic.message_type in message_types]

    def read_until_error(self, topics: Collection[str], start: int | None = None) -> Generator[Message, None, None]:
        """Stops at corrupt data and stores the error in `read_error`, so that a consumer can flush its buffer."""
        self.read_error = None
        try:
            yield from self.read_messages(topics, start)
        except DatabaseInUseError:
            raise
        except Exception as error:  # each container library has its own exception types
            self.read_error = error

    def read_first(self, topic: str, count: int = 1) -> list[Message]:
        with closing(self.read_messages([topic])) as messages:
            # Requesting more messages than the topic has would scan the entire file.
            return list(itertools.islice(messages, min(count, self.topics[topic].message_count)))

    def parse_message(self, message: Message) -> Any:
        return deserialise_message(message.data, self.topics[message.topic].message_type, self.is_ros1)

    def parse_first(self, topic: str) -> Any:
        return self.parse_message(self.read_first(topic)[0])
