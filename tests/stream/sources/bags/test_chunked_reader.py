import os
from contextlib import closing

import numpy as np
import pytest
from rosbags.highlevel import AnyReader

from helpers.frames import SMALL_RIG, assert_numbered, create_numbered_pair
from rgbd_saliency.benchmarks.ros_bag import RosBag
from rgbd_saliency.stream import Recording, SaliencyError
from rgbd_saliency.stream.sources.bags import chunked_reader
from rgbd_saliency.stream.sources.bags.bag import Bag

FRAME_COUNT = 24


def write_bag(directory, container, zstd=None, has_zero_times=False):
    """Each frame fills a chunk. With `has_zero_times`, each chunk also has a message from before the first frame."""
    with RosBag(path := directory / "walk.bag", container, zstd) as bag:

        def iterate_pairs():
            for index in range(FRAME_COUNT):
                image = bag.create_image(bag.create_header(0, ""), np.zeros((1024, 1024), np.uint8), "mono8")
                bag.write("/other", -1 if has_zero_times else index / 30, image)
                yield create_numbered_pair(index)

        bag.write_camera(SMALL_RIG, iterate_pairs())
    return path


@pytest.mark.parametrize(("container", "zstd"), [("bag", None), ("bag-lz4", None), ("mcap", None), ("mcap", "STORAGE")])
def test_chunked_reader_matches_rosbags(container, zstd, tmp_path):
    path = write_bag(tmp_path, container, zstd, has_zero_times=True)
    path = path.rename(tmp_path / "walk") if container == "mcap" else path
    with AnyReader([path]) as reader, closing(Bag(path)) as bag:
        assert bag.topics == {name: (topic.msgtype, topic.msgcount) for name, topic in reader.topics.items()}
        for message, (connection, time, data) in zip(bag.read_messages(bag.topics), reader.messages(), strict=True):
            assert (message.topic, message.time, bytes(message.data)) == (connection.topic, time, data)


@pytest.mark.parametrize("container", ["bag", "mcap"])
def test_chunked_reader_reads_only_the_requested_messages(container, tmp_path, monkeypatch):
    sizes, read_bytes = [], chunked_reader.ChunkedReader._read_bytes
    with closing(Bag(write_bag(tmp_path, container, has_zero_times=True))) as bag:
        monkeypatch.setattr(
            chunked_reader.ChunkedReader, "_read_bytes", lambda *call: sizes.append(call[2]) or read_bytes(*call)
        )
        (message,) = bag.read_first("/camera/color/image_raw")
    assert [size for size in sizes if size > 1000] == [len(message.data)]


@pytest.mark.parametrize("container", ["bag", "mcap"])
def test_chunked_reader_reads_without_pread(container, tmp_path, monkeypatch):
    path = write_bag(tmp_path, container)
    monkeypatch.delattr(os, "pread", raising=False)
    assert_numbered(Recording(path).frames(), range(FRAME_COUNT))


@pytest.mark.parametrize("container", ["bag", "mcap", "db3"])
def test_recording_reports_truncation_during_replay(container, tmp_path):
    path = write_bag(tmp_path, container)
    frames, file = [next(iterator := Recording(path).frames())], next(path.glob(f"*.{container}"), path)
    os.truncate(file, file.stat().st_size * 3 // 4)
    with pytest.raises(SaliencyError, match="is unreadable after"):
        frames.extend(iterator)
    assert FRAME_COUNT // 2 < len(frames) < FRAME_COUNT
    assert_numbered(frames[:-1], range(len(frames) - 1))
