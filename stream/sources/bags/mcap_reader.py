"""Reads .mcap files of the ros2 profile: by their index, or sequentially if they have none."""

import os
import struct
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from contextlib import closing
from enum import IntEnum
from functools import partial

import deflate

from ..prefetch import prefetch
from .chunked_reader import Chunk, ChunkedReader, IndexEntry, ReadBytes, open_buffer
from .compression import decompress_bytes
from .container import Connection, RepairableError, Span
from .message_store import Message

MAGIC = b"\x89MCAP0\r\n"
RECORD_HEADER = struct.Struct("<BQ")  # opcode, content length
MESSAGE_HEADER = struct.Struct("<HIQQ")  # channel id, sequence number, log time, publish time
MESSAGE_PREFIX = struct.Struct("<BQH4xQ8x")  # both headers: opcode, content length, channel id, log time
CHUNK_PREFIX = struct.Struct("<B24xQII")  # opcode, decompressed size, checksum, length of the compression's name
CHUNK_INDEX_PREFIX = struct.Struct("<QQQQ")  # start time, end time, offset, size
INDEX_PREFIX = struct.Struct("<BQH4x")  # opcode, content length, channel id
INDEX_ENTRY = struct.Struct("<QQ")  # log time, offset
CHANNEL_ENTRY = struct.Struct("<HQ")  # channel id, and its index's offset or its message count
FOOTER = struct.Struct("<BQQ12x8s")  # opcode, content length, summary offset, magic
UINT16, UINT32, UINT64 = struct.Struct("<H"), struct.Struct("<I"), struct.Struct("<Q")
STATISTICS_PREFIX_BYTES = 42  # the totals before the counts by channel
TRUNCATED_HINT = "It is truncated, or its recorder did not finish: copy it again, or repair it with `mcap recover`."

Record = tuple[int, ReadBytes, int, int]  # opcode, the reader of its chunk or file, and its content's offset and size


class Opcode(IntEnum):
    HEADER = 1
    FOOTER = 2
    SCHEMA = 3
    CHANNEL = 4
    MESSAGE = 5
    CHUNK = 6
    MESSAGE_INDEX = 7
    CHUNK_INDEX = 8
    STATISTICS = 11
    DATA_END = 15


class McapReader(ChunkedReader):
    def open(self) -> None:
        self._schemas: dict[int, str] = {}
        self._channels: dict[int, tuple[str, int]] = {}  # the topic and the schema id
        self._message_counts: Counter[int] = Counter()
        summary_offset, footer_offset = self._read_sections()
        self._data_end = summary_offset or footer_offset
        summary = open_buffer(self._read_bytes(self._data_end, footer_offset - self._data_end))
        for record in _iterate_records(summary, 0, footer_offset - self._data_end):
            self._add_record(*record)
        indexed_counts: Counter[int] = Counter()
        for chunk in self._chunks:
            indexed_counts.update(chunk.message_counts)
        if all(chunk.index_size for chunk in self._chunks):
            self._message_counts = self._message_counts or indexed_counts
        if indexed_counts != self._message_counts:  # the chunks' indexes do not list every message
            self._chunks = []
        if not (self._schemas and self._channels and self._message_counts):  # each part of a summary is optional
            self._message_counts.clear()
            for record in self._scan_records():
                self._add_record(*record)
        self.connections = [
            Connection(key, topic, self._schemas.get(schema_id, ""), self._message_counts[key])
            for key, (topic, schema_id) in self._channels.items()
        ]

    def read_messages(self, topics: Mapping[int, str], start: int | None) -> Generator[Message, None, None]:
        return super().read_messages(topics, start) if self._chunks else self._scan_messages(topics)

    def list_spans(self, connection_id: int) -> Iterator[Span]:
        for chunk in self._chunks:
            if count := chunk.message_counts.get(connection_id):
                yield Span(chunk.start_time, chunk.end_time, count)

    def _read_sections(self) -> tuple[int, int]:
        """Validates the header and the footer. Returns the offsets of the summary, or 0, and of the footer."""
        if self._read_bytes(0, len(MAGIC)) != MAGIC:
            raise ValueError("it does not begin with MCAP's magic bytes")
        opcode, size = RECORD_HEADER.unpack(self._read_bytes(len(MAGIC), RECORD_HEADER.size))
        header = self._read_bytes(len(MAGIC) + RECORD_HEADER.size, size)
        if opcode != Opcode.HEADER or _parse_array(header, 0) != b"ros2":
            raise ValueError("its profile is not ros2")
        footer_offset = os.fstat(self._file.fileno()).st_size - FOOTER.size
        footer = self._read_bytes(footer_offset, FOOTER.size) if footer_offset > 0 else bytes(FOOTER.size)
        opcode, _, summary_offset, magic = FOOTER.unpack(footer)
        if (opcode, magic) != (Opcode.FOOTER, MAGIC) or summary_offset > footer_offset:
            raise RepairableError("it has no valid footer", TRUNCATED_HINT)
        return summary_offset, footer_offset

    def _add_record(self, opcode: int, read: ReadBytes, offset: int, size: int) -> None:
        if opcode == Opcode.MESSAGE:
            self._message_counts[UINT16.unpack(read(offset, UINT16.size))[0]] += 1
        elif opcode == Opcode.CHUNK_INDEX:
            self._chunks.append(_parse_chunk_index(read(offset, size)))
        elif opcode == Opcode.SCHEMA:
            content = read(offset, size)
            self._schemas[UINT16.unpack_from(content)[0]] = _parse_array(content, UINT16.size).decode()
        elif opcode == Opcode.CHANNEL:
            channel_id, schema_id = struct.unpack_from("<HH", content := read(offset, size))
            self._channels[channel_id] = _parse_array(content, 2 * UINT16.size).decode(), schema_id
        elif opcode == Opcode.STATISTICS:
            counts = _parse_array(read(offset, size), STATISTICS_PREFIX_BYTES)
            self._message_counts = Counter(dict(CHANNEL_ENTRY.iter_unpack(counts)))

    def _scan_messages(self, topics: Mapping[int, str]) -> Generator[Message, None, None]:
        with closing(self._scan_records()) as records:
            for opcode, read, offset, size in records:
                if opcode == Opcode.MESSAGE:
                    channel_id, _, time, _ = MESSAGE_HEADER.unpack(read(offset, MESSAGE_HEADER.size))
                    if channel_id in topics:
                        data = read(offset + MESSAGE_HEADER.size, size - MESSAGE_HEADER.size)
                        yield Message(topics[channel_id], time, data)

    def _scan_records(self) -> Generator[Record, None, None]:
        """Yields the records of the data section in file order, with each chunk replaced by its records."""

        def expand_chunk(offset: int) -> Iterator[Record]:
            read, size = self._open_records(offset - RECORD_HEADER.size)
            return _iterate_records(read, 0, size)

        def iterate_jobs() -> Iterator[Callable[[], Iterator[Record]]]:
            for record in _iterate_records(self._open_range(0, self._data_end), len(MAGIC), self._data_end):
                opcode, _, offset, _ = record
                if opcode != Opcode.MESSAGE_INDEX:
                    yield partial(expand_chunk, offset) if opcode == Opcode.CHUNK else partial(iter, [record])

        with closing(prefetch(iterate_jobs())) as results:
            for records in results:
                yield from records

    def _read_index(self, chunk: Chunk, connection_ids: Collection[int]) -> list[IndexEntry]:
        data, entries, offset = self._read_bytes(chunk.index_offset, chunk.index_size), [], 0
        while offset < len(data):
            opcode, size, channel_id = INDEX_PREFIX.unpack_from(data, offset)
            if opcode != Opcode.MESSAGE_INDEX:
                raise ValueError(f"the index of the chunk at byte {chunk.offset} is damaged")
            if channel_id in connection_ids:
                pairs = INDEX_ENTRY.iter_unpack(_parse_array(data, offset + INDEX_PREFIX.size - UINT32.size))
                entries += [IndexEntry(time, position, channel_id) for time, position in pairs]
            offset += RECORD_HEADER.size + size
        return entries

    def _open_chunk(self, offset: int) -> ReadBytes:
        return self._open_records(offset)[0]

    def _open_records(self, offset: int) -> tuple[ReadBytes, int]:
        """Returns the reader of the records of the chunk at `offset`, and their size."""
        opcode, size, checksum, name_size = CHUNK_PREFIX.unpack(self._read_bytes(offset, CHUNK_PREFIX.size))
        if opcode != Opcode.CHUNK:
            raise ValueError(f"the record at byte {offset} is not a chunk")
        fields = self._read_bytes(offset + CHUNK_PREFIX.size, name_size + UINT64.size)
        method, (stored_size,) = fields[:name_size].decode(), UINT64.unpack_from(fields, name_size)
        data_offset = offset + CHUNK_PREFIX.size + len(fields)
        if not (method or checksum):
            return self._open_range(data_offset, size), size
        data = self._read_bytes(data_offset, stored_size)
        data = decompress_bytes(method, data, size) if method else data
        if len(data) != size or (checksum and deflate.crc32(data) != checksum):
            raise ValueError(f"the chunk at byte {offset} does not match its size or checksum")
        return open_buffer(data), size

    def _read_payload(self, read: ReadBytes, entry: IndexEntry) -> bytes | memoryview:
        opcode, size, channel_id, time = MESSAGE_PREFIX.unpack(read(entry.offset, MESSAGE_PREFIX.size))
        if (opcode, channel_id, time) != (Opcode.MESSAGE, entry.connection_id, entry.time):
            raise ValueError("a message does not match its index")
        return read(entry.offset + MESSAGE_PREFIX.size, size - MESSAGE_HEADER.size)


def _iterate_records(read: ReadBytes, offset: int, end: int) -> Iterator[Record]:
    while offset < end:
        opcode, size = RECORD_HEADER.unpack(read(offset, RECORD_HEADER.size))
        if not opcode:  # zeroed bytes would otherwise pass as empty records
            raise ValueError(f"the record at offset {offset} has opcode 0")
        yield opcode, read, offset + RECORD_HEADER.size, size
        offset += RECORD_HEADER.size + size


def _parse_chunk_index(content: bytes | memoryview) -> Chunk:
    start_time, end_time, offset, size = CHUNK_INDEX_PREFIX.unpack_from(content)
    entries = _parse_array(content, CHUNK_INDEX_PREFIX.size)
    (index_size,) = UINT64.unpack_from(content, CHUNK_INDEX_PREFIX.size + UINT32.size + len(entries))
    # The channels' indexes are adjacent, so the distance between them gives their message counts.
    counts, end = {}, offset + size + index_size
    for channel_id, start in sorted(CHANNEL_ENTRY.iter_unpack(entries), key=lambda entry: -entry[1]):
        if count := (end - start - INDEX_PREFIX.size) // INDEX_ENTRY.size:
            counts[channel_id] = count
        end = start
    return Chunk(offset, start_time, end_time, counts, offset + size, index_size)


def _parse_array(content: bytes | memoryview, offset: int) -> bytes:
    """Returns the bytes of a string, array or map, which follow their length."""
    (size,) = UINT32.unpack_from(content, offset)
    if len(data := content[offset + UINT32.size : offset + UINT32.size + size]) != size:
        raise ValueError(f"a field of {size} bytes exceeds its record")
    return bytes(data)
