"""The optional parts of the MCAP format. The files are assembled here from the specification's records."""

import struct
import zlib
from contextlib import closing

import lz4.frame
import pytest

from rgbd_saliency.stream.sources.bags.bag import Bag
from rgbd_saliency.stream.sources.bags.compression import zstd
from rgbd_saliency.stream.sources.bags.message_store import Topic

MAGIC = b"\x89MCAP0\r\n"
TOPICS = {1: "/first", 2: "/second"}
MESSAGES = [(1 + time % 2, time, b"message %d" % time) for time in range(10, 22)]  # channel id, time, data
COMPRESSORS = {"": bytes, "lz4": lz4.frame.compress, "zstd": zstd.compress}


def pack_record(opcode, *parts):
    return struct.pack("<BQ", opcode, sum(map(len, parts))) + b"".join(parts)


def pack_array(*parts):
    return struct.pack("<I", sum(map(len, parts))) + b"".join(parts)


def pack_message(channel_id, time, data):
    return pack_record(5, struct.pack("<HIQQ", channel_id, 0, time, time), data)


def pack_chunk(messages, offset, compression, has_checksum, has_index):
    """Returns the chunk with its message indexes, and its chunk index."""
    records, entries = b"", {}
    for channel_id, time, data in messages:
        entries.setdefault(channel_id, []).append(struct.pack("<QQ", time, len(records)))
        records += pack_message(channel_id, time, data)
    times = struct.pack("<QQ", min(time for _, time, _ in messages), max(time for _, time, _ in messages))
    stored = COMPRESSORS[compression](records)
    storage = pack_array(compression.encode()) + struct.pack("<Q", len(stored))
    chunk = pack_record(6, times, struct.pack("<QI", len(records), zlib.crc32(records) * has_checksum), storage, stored)
    indexes, offsets = b"", []
    for channel_id in entries if has_index else ():
        offsets.append(struct.pack("<HQ", channel_id, offset + len(chunk) + len(indexes)))
        indexes += pack_record(7, struct.pack("<H", channel_id), pack_array(*entries[channel_id]))
    location = struct.pack("<QQ", offset, len(chunk)) + pack_array(*offsets) + struct.pack("<Q", len(indexes))
    return chunk + indexes, pack_record(8, times, location, storage, struct.pack("<Q", len(records)))


def write_mcap(path, chunks=None, compression="", has_checksum=False, omitted=(), profile=b"ros2"):
    definitions = pack_record(3, b"\1\0", *map(pack_array, (b"std_msgs/msg/String", b"ros2msg", b"string data")))
    for channel_id, topic in TOPICS.items():
        definitions += pack_record(
            4, struct.pack("<HH", channel_id, 1), *map(pack_array, (topic.encode(), b"cdr", b""))
        )
    data = MAGIC + pack_record(1, pack_array(profile), pack_array()) + definitions + pack_record(0x80, b"private")
    summary = b"" if "definitions" in omitted else definitions
    for messages in chunks or (MESSAGES[:4], MESSAGES[4:8], MESSAGES[8:]):
        if "chunks" in omitted:
            data += b"".join(pack_message(*message) for message in messages)
            continue
        chunk, index = pack_chunk(messages, len(data), compression, has_checksum, "message indexes" not in omitted)
        data, summary = data + chunk, summary + (b"" if "chunk indexes" in omitted else index)
    data += pack_record(15, bytes(4))
    if "statistics" not in omitted:
        summary += pack_record(11, bytes(42), pack_array(*(struct.pack("<HQ", key, 6) for key in TOPICS)))
    summary, summary_offset = (b"", 0) if "summary" in omitted else (summary, len(data))
    path.write_bytes(data + summary + pack_record(2, struct.pack("<QQI", summary_offset, 0, 0)) + MAGIC)
    return path


def read_messages(bag, topics, start=None):
    return [(message.time, bytes(message.data)) for message in bag.read_messages(topics, start)]


@pytest.mark.parametrize("compression", COMPRESSORS)
@pytest.mark.parametrize(
    "omitted",
    ["", "chunks", "summary", "definitions", "statistics", "chunk indexes", "message indexes", "chunks,statistics"],
)
def test_mcap_reader_reads_files_without_optional_records(omitted, compression, tmp_path):
    path = write_mcap(tmp_path / "a.mcap", None, compression, bool(compression), omitted.split(","))
    with closing(Bag(path)) as bag:
        assert bag.topics == dict.fromkeys(TOPICS.values(), Topic("std_msgs/msg/String", 6))
        assert read_messages(bag, TOPICS.values()) == [message[1:] for message in MESSAGES]
        start, skipped_count = bag.find_seek_point("/first", 5, 0)
        assert read_messages(bag, ["/first"], start) == [message[1:] for message in MESSAGES[2 * skipped_count :: 2]]
        assert bool(skipped_count) == (omitted in ("", "definitions", "statistics"))


def test_mcap_reader_merges_overlapping_chunks(tmp_path):
    chunks = MESSAGES[1::3], MESSAGES[2::3][::-1], MESSAGES[::3]
    with closing(Bag(write_mcap(tmp_path / "a.mcap", chunks))) as bag:
        assert read_messages(bag, TOPICS.values()) == [message[1:] for message in MESSAGES]
        assert read_messages(bag, ["/second"], 15) == [message[1:] for message in MESSAGES[5::2]]


@pytest.mark.parametrize("omitted", ["", "chunk indexes"])
def test_mcap_reader_yields_messages_before_checksum_mismatch(omitted, tmp_path):
    path = write_mcap(tmp_path / "a.mcap", has_checksum=True, omitted=[omitted])
    path.write_bytes(path.read_bytes().replace(b"message 19", b"message 91"))
    with closing(Bag(path)) as bag:
        assert [message.time for message in bag.read_until_error(TOPICS.values())] == list(range(10, 18))
        assert "checksum" in str(bag.read_error)


def test_mcap_reader_rejects_another_profile(tmp_path):
    with pytest.raises(ValueError, match="profile is not ros2"):
        Bag(write_mcap(tmp_path / "a.mcap", profile=b"ros1"))
