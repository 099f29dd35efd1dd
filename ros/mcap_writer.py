"""Writes an indexed MCAP file in constant memory. The `mcap` and `rosbags` writers keep their index in memory."""

import shutil
import struct
import tempfile
from collections import Counter
from collections.abc import Mapping
from typing import BinaryIO

import deflate
import lz4.frame

from ..stream.sources.bags.mcap_reader import MAGIC, MESSAGE_HEADER, RECORD_HEADER, Opcode

COMPRESSION = "lz4"


class McapWriter:
    """Each chunk is flushed, so the file of a killed process lacks only its index."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._offset = file, 0  # a pipe has no position
        self._chunk_indexes = tempfile.TemporaryFile()  # noqa: SIM115  `close` closes it
        self._schema_ids: dict[str, int] = {}
        self._schemas: list[bytes] = []
        self._channels: list[bytes] = []
        self._message_counts: Counter[int] = Counter()
        self._chunk_count = self._start_ns = self._end_ns = 0
        self._write_bytes(MAGIC, _pack_record(Opcode.HEADER, _pack_text("ros2"), _pack_text("rgbd-saliency")))

    def add_channel(self, topic: str, type_name: str, definition: str, qos_profiles: str) -> int:
        """Returns the id of the new channel. `definition` is in the ros2msg format."""
        if type_name not in self._schema_ids:
            self._schema_ids[type_name] = schema_id = len(self._schemas) + 1
            texts = map(_pack_text, (type_name, "ros2msg", definition))
            self._schemas.append(_pack_record(Opcode.SCHEMA, struct.pack("<H", schema_id), *texts))
            self._write_bytes(self._schemas[-1])
        ids = struct.pack("<HH", channel_id := len(self._channels) + 1, self._schema_ids[type_name])
        metadata = _pack_array(_pack_text("offered_qos_profiles"), _pack_text(qos_profiles))
        self._channels.append(_pack_record(Opcode.CHANNEL, ids, _pack_text(topic), _pack_text("cdr"), metadata))
        self._write_bytes(self._channels[-1])
        return channel_id

    def write_chunk(self, time_ns: int, messages: Mapping[int, memoryview]) -> None:
        """`messages` are by channel id. `time_ns` must not decrease."""
        parts, index_records, size = [], {}, 0
        for channel_id, data in messages.items():
            header = MESSAGE_HEADER.pack(channel_id, self._message_counts[channel_id] % 2**32, time_ns, time_ns)
            parts += [RECORD_HEADER.pack(Opcode.MESSAGE, len(header) + len(data)), header, data]
            entries = _pack_array(struct.pack("<QQ", time_ns, size))
            index_records[channel_id] = _pack_record(Opcode.MESSAGE_INDEX, struct.pack("<H", channel_id), entries)
            size += RECORD_HEADER.size + len(header) + len(data)
        compressor, checksum = lz4.frame.LZ4FrameCompressor(), 0
        blocks = [compressor.begin(size), *map(compressor.compress, parts), compressor.flush()]
        for part in parts:
            checksum = deflate.crc32(part, checksum)
        times, compressed_size = struct.pack("<QQ", time_ns, time_ns), sum(map(len, blocks))
        compression = _pack_text(COMPRESSION) + struct.pack("<Q", compressed_size)
        prefix = times + struct.pack("<QI", size, checksum) + compression
        chunk = RECORD_HEADER.pack(Opcode.CHUNK, len(prefix) + compressed_size), prefix, *blocks
        chunk_size = sum(map(len, chunk))
        location, index_offsets, index_size = struct.pack("<QQ", self._offset, chunk_size), [], 0
        for channel_id, record in index_records.items():
            index_offsets.append(struct.pack("<HQ", channel_id, self._offset + chunk_size + index_size))
            index_size += len(record)
        self._write_bytes(*chunk, *index_records.values())
        self._file.flush()
        indexes = _pack_array(*index_offsets) + struct.pack("<Q", index_size)
        chunk_index = _pack_record(Opcode.CHUNK_INDEX, times, location, indexes, compression, struct.pack("<Q", size))
        self._chunk_indexes.write(chunk_index)
        self._start_ns, self._end_ns = self._start_ns if self._chunk_count else time_ns, time_ns
        self._chunk_count += 1
        self._message_counts.update(messages.keys())

    def close(self) -> None:
        """Writes the summary, and closes the file. A checksum of 0 means that it is absent."""
        with self._file, self._chunk_indexes:
            self._write_bytes(_pack_record(Opcode.DATA_END, bytes(4)))
            summary_offset = self._offset
            self._write_bytes(*self._schemas, *self._channels)
            self._chunk_indexes.seek(0)
            shutil.copyfileobj(self._chunk_indexes, self._file)
            counts = self._message_counts.total(), len(self._schemas), len(self._channels), 0, 0, self._chunk_count
            totals = struct.pack("<QHIIIIQQ", *counts, self._start_ns, self._end_ns)
            channel_counts = _pack_array(*(struct.pack("<HQ", *entry) for entry in self._message_counts.items()))
            footer = _pack_record(Opcode.FOOTER, struct.pack("<QQI", summary_offset, 0, 0))
            self._write_bytes(_pack_record(Opcode.STATISTICS, totals, channel_counts), footer, MAGIC)

    def _write_bytes(self, *parts: bytes) -> None:
        self._file.writelines(parts)
        self._offset += sum(map(len, parts))


def _pack_record(opcode: Opcode, *parts: bytes) -> bytes:
    return b"".join([RECORD_HEADER.pack(opcode, sum(map(len, parts))), *parts])


def _pack_array(*parts: bytes) -> bytes:
    return b"".join([struct.pack("<I", sum(map(len, parts))), *parts])


def _pack_text(text: str) -> bytes:
    return _pack_array(text.encode())
