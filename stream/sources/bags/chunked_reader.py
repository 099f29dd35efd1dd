"""The part that .bag and .mcap files have in common: chunks of messages, each followed by its index."""

import heapq
import io
import os
import threading
from abc import abstractmethod
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from contextlib import closing
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from ..images.decoding import MAX_BYTES
from ..prefetch import prefetch
from .compression import TooLargeError
from .container import Container
from .message_store import Message

ReadBytes = Callable[[int, int], bytes | memoryview]  # takes an offset and a size


class Chunk(NamedTuple):
    offset: int
    start_time: int
    end_time: int  # inclusive
    message_counts: dict[int, int]  # by connection id
    index_offset: int = 0  # only MCAP's summary has the location of the index
    index_size: int = 0


class IndexEntry(NamedTuple):
    time: int
    offset: int  # in the decompressed chunk
    connection_id: int


class ChunkedReader(Container):
    """Reads an index or a chunk only when it is needed, and decompresses chunks in parallel.

    The file is not memory-mapped, because truncating a mapped file ends the process with SIGBUS.
    """

    def __init__(self, path: Path) -> None:
        self._file, self._seek_lock = io.FileIO(path), threading.Lock()
        self._chunks: list[Chunk] = []
        self.connections = []

    def close(self) -> None:
        self._file.close()

    @abstractmethod
    def _read_index(self, chunk: Chunk, connection_ids: Collection[int]) -> list[IndexEntry]: ...

    @abstractmethod
    def _open_chunk(self, offset: int) -> ReadBytes:
        """Returns the reader of the decompressed records of the chunk at `offset`."""

    @abstractmethod
    def _read_payload(self, read: ReadBytes, entry: IndexEntry) -> bytes | memoryview:
        """Raises ValueError unless the record at `entry.offset` is the message that `entry` describes."""

    def read_messages(self, topics: Mapping[int, str], start: int | None) -> Generator[Message, None, None]:
        pending: list[Message] = []  # the time ranges of chunks may overlap
        with closing(prefetch(self._iterate_jobs(topics, start or 0))) as results:
            for messages, next_time in results:
                messages = sorted(pending + messages, key=attrgetter("time")) if pending else messages
                pending = [message for message in messages if message.time > next_time]
                yield from messages[: len(messages) - len(pending)]
        yield from pending

    def _iterate_jobs(self, topics: Mapping[int, str], start: int) -> Iterator[Callable[[], tuple[list[Message], int]]]:
        """Orders the chunks by their first selected message. A chunk's `start_time` is only a lower bound of that."""
        heap: list[tuple[int, int, list[IndexEntry]]] = [
            (chunk.start_time, chunk_index, [])
            for chunk_index, chunk in enumerate(self._chunks)
            if chunk.end_time >= start and not topics.keys().isdisjoint(chunk.message_counts)
        ]
        heapq.heapify(heap)
        while heap:
            _, chunk_index, entries = heapq.heappop(heap)
            chunk = self._chunks[chunk_index]
            if entries:
                yield partial(self._load_messages, chunk, entries, topics, heap[0][0] if heap else entries[-1].time)
            elif entries := sorted(entry for entry in self._read_index(chunk, topics) if entry.time >= start):
                heapq.heappush(heap, (entries[0].time, chunk_index, entries))

    def _load_messages(
        self, chunk: Chunk, entries: list[IndexEntry], topics: Mapping[int, str], next_time: int
    ) -> tuple[list[Message], int]:
        read, messages, total_size = self._open_chunk(chunk.offset), [], 0
        for entry in entries:
            messages.append(Message(topics[entry.connection_id], entry.time, self._read_payload(read, entry)))
            if (total_size := total_size + len(messages[-1].data)) > MAX_BYTES:  # an index can repeat one offset
                raise TooLargeError
        return messages, next_time

    def _read_bytes(self, offset: int, size: int) -> bytes:
        """Any thread may call it."""
        if size > MAX_BYTES:
            raise TooLargeError
        if hasattr(os, "pread"):
            data = os.pread(self._file.fileno(), size, offset)
        else:  # Windows
            with self._seek_lock:
                self._file.seek(offset)
                data = self._file.read(size)
        if len(data) != size:
            raise EOFError(f"the file ends inside the record at byte {offset}")
        return data

    def _open_range(self, start: int, range_size: int) -> ReadBytes:
        """Returns the reader of an uncompressed chunk, which reads only the requested bytes from the file."""

        def read_range(offset: int, size: int) -> bytes:
            _check_range(offset, size, range_size)
            return self._read_bytes(start + offset, size)

        return read_range


def open_buffer(data: bytes) -> ReadBytes:
    """Returns a reader of views of `data`."""
    view = memoryview(data)

    def read_view(offset: int, size: int) -> memoryview:
        _check_range(offset, size, len(view))
        return view[offset : offset + size]

    return read_view


def _check_range(offset: int, size: int, chunk_size: int) -> None:
    if size < 0 or offset + size > chunk_size:
        raise ValueError(f"a record of {size} bytes at offset {offset} exceeds its chunk of {chunk_size} bytes")
