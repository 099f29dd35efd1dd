"""Reads ROS 1 .bag files of format 2.0."""

import struct
from collections import Counter
from collections.abc import Collection, Iterator
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from .chunked_reader import Chunk, ChunkedReader, IndexEntry, ReadBytes, open_buffer
from .compression import decompress_bytes
from .container import Connection, RepairableError, Span

MAGIC = b"#ROSBAG V2.0\n"
UINT32, UINT64 = struct.Struct("<I"), struct.Struct("<Q")
UINT32_PAIR = struct.Struct("<II")  # seconds and nanoseconds, or a connection id and its message count
INDEX_ENTRY = struct.Struct("<III")  # seconds, nanoseconds, offset
# A record's header with the two lengths around it.
MESSAGE_PREFIX_BYTES, INDEX_PREFIX_BYTES = 46, 55
UNINDEXED_HINT = "It is unindexed, because its recorder did not finish: repair it with `rosbag reindex`."
TRUNCATED_HINT = "It is truncated: copy it again, or recover the remainder with `rosbag reindex`."

Fields = dict[bytes, bytes]


class Opcode(bytes, Enum):
    MESSAGE = b"\x02"
    BAG_HEADER = b"\x03"
    INDEX = b"\x04"
    CHUNK = b"\x05"
    CHUNK_INFO = b"\x06"
    CONNECTION = b"\x07"


class Record(NamedTuple):
    fields: Fields
    data_offset: int
    data_size: int


class Ros1Reader(ChunkedReader):
    def open(self) -> None:
        if self._read_bytes(0, len(MAGIC)) != MAGIC:
            raise ValueError(f"it does not begin with {MAGIC.decode().strip()}")
        header = _read_record(self._read_bytes, len(MAGIC), Opcode.BAG_HEADER).fields
        if header.get(b"encryptor"):
            raise RepairableError("encryption is not supported", "It is encrypted: run `rosbag decrypt` on it.")
        if not (offset := UINT64.unpack(header[b"index_pos"])[0]):
            raise RepairableError("its index position is 0", UNINDEXED_HINT)
        try:
            self._read_summary(offset, _parse_uint32(header[b"conn_count"]), _parse_uint32(header[b"chunk_count"]))
        except (EOFError, ValueError, KeyError, struct.error) as error:
            raise RepairableError(f"its index is damaged: {error}", TRUNCATED_HINT) from error

    def list_spans(self, connection_id: int) -> Iterator[Span]:
        """Each message is a span, because a recorder's chunks often overlap in time."""
        for chunk in self._chunks:
            if connection_id in chunk.message_counts:
                yield from (Span(entry.time, entry.time, 1) for entry in self._read_index(chunk, [connection_id]))

    def _read_summary(self, offset: int, connection_count: int, chunk_count: int) -> None:
        names: dict[int, tuple[str, str]] = {}
        total_counts: Counter[int] = Counter()
        for opcode, count in ((Opcode.CONNECTION, connection_count), (Opcode.CHUNK_INFO, chunk_count)):
            for _ in range(count):
                fields, data_offset, data_size = _read_record(self._read_bytes, offset, opcode)
                data, offset = self._read_bytes(data_offset, data_size), data_offset + data_size
                if opcode is Opcode.CONNECTION:
                    names[_parse_uint32(fields[b"conn"])] = _parse_names(fields[b"topic"], _parse_fields(data)[b"type"])
                elif counts := dict(UINT32_PAIR.iter_unpack(data)):
                    times = _parse_time(fields[b"start_time"]), _parse_time(fields[b"end_time"])
                    self._chunks.append(Chunk(UINT64.unpack(fields[b"chunk_pos"])[0], *times, counts))
                    total_counts.update(counts)
        self.connections = [Connection(key, *names[key], total_counts[key]) for key in names]

    def _read_index(self, chunk: Chunk, connection_ids: Collection[int]) -> list[IndexEntry]:
        _, data_offset, data_size = _read_record(self._read_bytes, chunk.offset, Opcode.CHUNK)
        counts, entries, offset = chunk.message_counts, [], 0
        size = INDEX_PREFIX_BYTES * len(counts) + INDEX_ENTRY.size * sum(counts.values())
        data = self._read_bytes(data_offset + data_size, size)
        while offset < size:
            key, entries_size = _parse_index_prefix(data[offset : offset + INDEX_PREFIX_BYTES])
            offset += INDEX_PREFIX_BYTES + entries_size
            if key in connection_ids:
                for seconds, nanoseconds, position in INDEX_ENTRY.iter_unpack(data[offset - entries_size : offset]):
                    entries.append(IndexEntry(seconds * 10**9 + nanoseconds, position, key))
        return entries

    def _open_chunk(self, offset: int) -> ReadBytes:
        fields, data_offset, data_size = _read_record(self._read_bytes, offset, Opcode.CHUNK)
        if (method := fields[b"compression"].decode()) == "none":
            return self._open_range(data_offset, data_size)
        data = self._read_bytes(data_offset, data_size)
        return open_buffer(decompress_bytes(method, data, _parse_uint32(fields[b"size"])))

    def _read_payload(self, read: ReadBytes, entry: IndexEntry) -> bytes | memoryview:
        record = _read_record(read, entry.offset)
        while record.fields[b"op"] == Opcode.CONNECTION:  # some writers index the record before a first message
            record = _read_record(read, record.data_offset + record.data_size)
        fields, data_offset, data_size = record
        expected = Opcode.MESSAGE, entry.connection_id, entry.time
        if (fields[b"op"], _parse_uint32(fields[b"conn"]), _parse_time(fields[b"time"])) != expected:
            raise ValueError("a message does not match its index")
        return read(data_offset, data_size)


def _read_record(read: ReadBytes, offset: int, opcode: Opcode | None = None) -> Record:
    prefix = read(offset, MESSAGE_PREFIX_BYTES)
    if (prefix_size := UINT32.unpack_from(prefix)[0] + 2 * UINT32.size) != MESSAGE_PREFIX_BYTES:
        prefix = read(offset, prefix_size)
    fields = _parse_fields(bytes(prefix[UINT32.size : -UINT32.size]))
    if b"op" not in fields or (opcode and fields[b"op"] != opcode):
        raise ValueError(f"the record at offset {offset} has an unexpected type")
    return Record(fields, offset + prefix_size, _parse_uint32(prefix[-UINT32.size :]))


@lru_cache(1024)  # most chunks have the same few prefixes
def _parse_index_prefix(prefix: bytes) -> tuple[int, int]:
    """Returns the connection id, and the size of its entries in bytes."""
    fields, _, data_size = _read_record(open_buffer(prefix), 0, Opcode.INDEX)
    return _parse_uint32(fields[b"conn"]), data_size


def _parse_fields(header: bytes) -> Fields:
    fields, offset = {}, 0
    while offset < len(header):
        start = offset + UINT32.size
        offset = start + UINT32.unpack_from(header, offset)[0]
        name, separator, fields[name] = header[start:offset].partition(b"=")
        if not separator or offset > len(header):
            raise ValueError("a record's header is damaged")
    return fields


def _parse_names(topic: bytes, message_type: bytes) -> tuple[str, str]:
    """Removes redundant slashes from `topic`, and converts `message_type` to its ROS 2 form."""
    name = "/" * topic.startswith(b"/") + "/".join(filter(None, topic.decode().split("/")))
    package, _, type_name = message_type.decode().rpartition("/")
    return name, f"{package.removesuffix('/msg')}/msg/{type_name}"


def _parse_uint32(data: bytes | memoryview) -> int:
    return UINT32.unpack(data)[0]


def _parse_time(data: bytes) -> int:
    seconds, nanoseconds = UINT32_PAIR.unpack(data)
    return seconds * 10**9 + nanoseconds
