"""The interface of a reader of one .bag, .db3 or .mcap file."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Mapping
from typing import NamedTuple

from .message_store import Message


class Connection(NamedTuple):
    """One publisher's messages on a topic. MCAP calls it a channel."""

    id: int
    topic: str
    message_type: str
    message_count: int


class Span(NamedTuple):
    """A connection's messages between two times in nanoseconds, both inclusive."""

    start_time: int
    end_time: int
    message_count: int


class RepairableError(Exception):
    """A defect of the file with a known remedy, which `hint` states."""

    def __init__(self, reason: str, hint: str) -> None:
        super().__init__(reason)
        self.hint = hint


class Container(ABC):
    connections: list[Connection]

    @abstractmethod
    def open(self) -> None:
        """Reads `connections`. `close` must follow, even if this raises."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def read_messages(self, topics: Mapping[int, str], start: int | None) -> Generator[Message, None, None]:
        """Yields the messages of `topics`, which are by connection id, from time `start` in nanoseconds."""

    @abstractmethod
    def list_spans(self, connection_id: int) -> Iterable[Span]:
        """Empty if the file has no usable index. Such a file is always read from its beginning."""
