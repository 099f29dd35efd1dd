"""Corrupt and oversized files, read in a subprocess with a memory limit."""

import itertools
import os
import re
import sqlite3
import struct
from contextlib import closing

import lz4.frame
import numpy as np
import pytest

from helpers.capped import call_with_timeout, start_capped_process
from helpers.frames import create_numbered_pair
from helpers.fuzzing import SAMPLES, count_frames, fuzz, get_length, get_rejection_message
from helpers.mutations import create_png_chunk
from rgbd_saliency.benchmarks.ros_bag import RosBag
from rgbd_saliency.stream import ImageFolder, Recording
from rgbd_saliency.stream.sources.bags.compression import zstd
from rgbd_saliency.stream.sources.demo.scene import create_d435_like_rig

pytestmark = pytest.mark.integration

HUGE_SIDE, HUGE_BYTES = 30_000, 5_000_000_000


@pytest.fixture(scope="module")
def run_capped():
    with start_capped_process() as process:
        yield lambda *call: process.submit(*call).result()


@pytest.mark.parametrize("seeds", [range(20), pytest.param(range(20, 500), marks=pytest.mark.long)], ids=len)
@pytest.mark.parametrize("name", SAMPLES)
def test_source_reads_or_names_a_mutated_file(name, seeds, run_capped, tmp_path):
    counts, failures = run_capped(fuzz, name, tmp_path, seeds)
    assert failures == []
    assert counts["refused"]


def test_recording_rejects_an_implausible_message_count(tmp_path):
    sample = SAMPLES["ros-mcap"](tmp_path)
    counts = re.compile(rb"(?<=[\x02-\x05]\x00)\x03\x00{7}")  # of each channel, in the summary
    sample.path.write_bytes(counts.sub(b"\xff" * 8, sample.path.read_bytes()))
    assert "claims 18446744073709551615 messages" in get_rejection_message(sample.read)


def enlarge_png(data):
    header = create_png_chunk(b"IHDR", struct.pack(">II", HUGE_SIDE, HUGE_SIDE) + data[24:29])
    return data[:8] + header + data[33:]


def create_enlarger(layout, *old):
    """Replaces the last of the `old` numbers with HUGE_SIDE, at their first occurrence."""
    return lambda data: data.replace(struct.pack(layout, *old), struct.pack(layout, *old[:-1], HUGE_SIDE), 1)


@pytest.mark.parametrize(
    ("name", "enlarge"),
    [
        ("color.png", enlarge_png),
        ("depth.png", enlarge_png),
        ("color.jpg", create_enlarger(">BHH", 8, 24, 32)),
        ("color.bmp", create_enlarger("<ii", 32, 24)),
        ("depth.tiff", create_enlarger("<HHIH", 256, 3, 1, 32)),
        ("color.webp", lambda data: data[:21] + b"\xff\xff\xff\x0f" + data[25:]),
    ],
)
def test_image_folder_rejects_an_oversized_image_header(name, enlarge, run_capped, tmp_path):
    sample = SAMPLES[name](tmp_path)
    sample.path.write_bytes(enlarge(sample.path.read_bytes()))
    assert re.search(rf"{name}.*(30000|16384).*8192", run_capped(call_with_timeout, get_rejection_message, sample.read))


def test_image_folder_rejects_an_oversized_array(run_capped, tmp_path):
    sample = SAMPLES["depth.npy"](tmp_path)
    np.lib.format.open_memmap(sample.path, "w+", np.uint16, (10_000, 10_000))
    assert "up to 8192" in run_capped(call_with_timeout, get_rejection_message, sample.read)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("color.jpg", "over 300 MB"),
        ("depth.npy", "over 300 MB"),
        ("rgb.txt", "over 100 MB"),
        ("own.json", "over 20 MB"),
        ("ros.yaml", "over 1 MB"),
        ("ros-metadata", "over 10 MB"),
        *((name, "not a readable recording") for name in ("ros-bag", "ros-db3", "ros-mcap")),
    ],
)
def test_reader_rejects_an_oversized_file(name, message, run_capped, tmp_path):
    sample = SAMPLES[name](tmp_path)
    for size in (0, HUGE_BYTES):
        os.truncate(sample.path, size)
    assert message in run_capped(call_with_timeout, get_rejection_message, sample.read)


def test_tum_index_rejects_an_oversized_line(run_capped, tmp_path):
    sample = SAMPLES["rgb.txt"](tmp_path)
    sample.path.write_text("1" * 1_000_000)
    assert "line 1, is over 10000" in run_capped(call_with_timeout, get_rejection_message, sample.read)


@pytest.mark.parametrize(("name", "offset"), [("ros-bag", 13), ("ros-mcap", 9)])
def test_recording_rejects_an_oversized_record(name, offset, run_capped, tmp_path):
    sample = SAMPLES[name](tmp_path)
    with sample.path.open("r+b") as file:
        file.seek(offset)
        file.write(struct.pack("<I", 4_000_000_000))
        file.truncate(HUGE_BYTES)
    assert "limit of 300 MB" in run_capped(call_with_timeout, get_rejection_message, sample.read)


def compress_zeros(method):
    """A few blocks of zeros, repeated until they decompress to 4 GB."""
    if method == "zstd":
        return b"\x28\xb5\x2f\xfd\0\x58" + b"\x02\0\x10\0" * 2**15
    frame = lz4.frame.compress(bytes(2**22), block_size=lz4.frame.BLOCKSIZE_MAX4MB, store_size=False)
    return frame[:7] + frame[7:-4] * 2**10


@pytest.mark.parametrize("kind", ["message", "file", "mcap chunk", "bag chunk"])
def test_recording_limits_decompressed_size(kind, run_capped, tmp_path, monkeypatch):
    monkeypatch.setattr(zstd, "compress", lambda *_, **__: compress_zeros("zstd"))
    monkeypatch.setattr("rosbags.rosbag1.writer.lz4_compress", lambda *_, **__: compress_zeros("lz4"))
    names = {"message": "db3-zstd-messages", "file": "db3-zstd-file", "mcap chunk": "mcap-zstd", "bag chunk": "bag-lz4"}
    sample = SAMPLES[f"ros-{names[kind]}"](tmp_path)
    if kind == "file":
        sample.path.write_bytes(compress_zeros("zstd"))
    assert "limit" in run_capped(call_with_timeout, get_rejection_message, sample.read)


@pytest.mark.long
def test_recording_rejects_an_oversized_database_message(run_capped, tmp_path):
    sample = SAMPLES["recording-1.db3"](tmp_path)
    with closing(sqlite3.connect(sample.path)) as database, database:
        database.execute("UPDATE messages SET data = zeroblob(301000000) WHERE id = (SELECT max(id) FROM messages)")
    assert "limit of 300 MB" in run_capped(call_with_timeout, get_rejection_message, sample.read)


# At these sizes, quadratic time or memory would exceed the timeout or the memory limit.
@pytest.mark.long
def test_image_folder_opens_100_000_files(run_capped, tmp_path):
    for number, kind in itertools.product(range(50_000), ("color", "depth")):
        (tmp_path / f"{number}.{kind}.png").touch()
    assert run_capped(call_with_timeout, get_length, ImageFolder, tmp_path) == 50_000


@pytest.mark.long
def test_tum_index_opens_a_million_lines(run_capped, tmp_path):
    SAMPLES["rgb.txt"](tmp_path).path.write_text("".join(f"{number / 30} rgb/0.png\n" for number in range(10**6)))
    assert run_capped(call_with_timeout, get_length, ImageFolder, tmp_path) == 10**6


@pytest.mark.long
@pytest.mark.parametrize("container", ["bag", "db3", "mcap"])
def test_recording_reads_100_000_messages(container, run_capped, tmp_path):
    with RosBag(path := tmp_path / "long.bag", container) as bag:
        bag.write_camera(create_d435_like_rig(4, 3), [create_numbered_pair(0, 4, 3)] * 25_000)
    assert run_capped(call_with_timeout, count_frames, Recording, path) == 25_000
