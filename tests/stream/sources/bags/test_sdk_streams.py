import re
import shutil
import sqlite3
import sys
import time
from contextlib import closing

import cv2
import numpy as np
import pyrealsense2
import pytest

from helpers.frames import (
    SMALL_RIG,
    assert_numbered,
    assert_same_rig,
    compute_iou,
    create_numbered_pair,
    decode_frame_number,
    record_pointing,
    record_with_sdk,
    synchronise_pairs,
)
from helpers.sdk_playback import play_with_sdk
from rgbd_saliency.stream import SaliencyError, SaliencyStream
from rgbd_saliency.stream.sources import Recording
from rgbd_saliency.stream.sources.demo.scene import create_d435_like_rig

PAIRS = [create_numbered_pair(index) for index in range(60)]


@pytest.fixture(scope="module")
def sdk_recording(tmp_path_factory):
    return record_with_sdk(
        tmp_path_factory.mktemp("walk") / "walk.db3", SMALL_RIG, synchronise_pairs(PAIRS), depth_scale=0.0001
    )


@pytest.mark.parametrize("delay", [0, pytest.param(0.01, marks=pytest.mark.integration)])
def test_recording_yields_each_frame_once_at_any_consumer_rate(delay, sdk_recording):
    source = Recording(sdk_recording)
    for _ in range(2):
        frames = [time.sleep(delay) or frame for frame in source.frames()]
        assert [frame.index for frame in frames] == list(range(source.length))
        assert_numbered(frames, range(60))


@pytest.mark.parametrize("name", ["sdk-2.56.5.bag", "sdk-2.58.1.db3", "sdk-2.58.2.db3"])
def test_recording_reads_older_sdk_files_without_sdk(name, root, monkeypatch):
    """The three layouts that the installed SDK no longer writes: ROS 1, uncompressed, and zstd."""
    monkeypatch.setitem(sys.modules, "pyrealsense2", None)
    source = Recording(root / "tests/fixtures" / name)
    frames = list(source.frames())
    assert_numbered(frames, range(4), 32, 24)
    assert_same_rig(source.rig, create_d435_like_rig(32, 24))
    assert (frames[3].depth_scale, frames[3].timestamp, source.frame_period) == pytest.approx((0.0001, 1.1, 1 / 30))
    assert frames[3].clock == "hardware_clock"


@pytest.mark.parametrize("converted", [False, True])
def test_recording_matches_sdk_playback(converted, office_bag, tmp_path):
    path = office_bag
    if converted:
        pyrealsense2.context().convert_bag_to_db3(str(office_bag), str(path := tmp_path / "office.db3"))
    (frame,) = Recording(path).frames()
    rig, (colour,), (depth, _) = play_with_sdk(office_bag)
    assert_same_rig(frame.rig, rig)
    assert frame.rig.depth.distortion == rig.depth.distortion != "none"
    np.testing.assert_array_equal(frame.rgb, colour.read())
    np.testing.assert_array_equal(frame.depth, depth.read())
    assert (frame.timestamp, frame.depth_scale) == pytest.approx((colour.timestamp, depth.depth_scale))


def test_recording_reads_both_streams_from_shared_sensor(tmp_path):
    path = record_with_sdk(
        tmp_path / "d405.db3", SMALL_RIG, synchronise_pairs(PAIRS[:3]), one_sensor=True, depth_scale=0.0001
    )
    assert_numbered(Recording(path).frames(), range(3))


def test_recording_skips_duplicate_frame(tiny_model_path, tmp_path):
    pushes = list(synchronise_pairs(PAIRS[:5]))
    path = record_with_sdk(tmp_path / "twice.db3", SMALL_RIG, [*pushes[:4], pushes[3], *pushes[4:]])
    with SaliencyStream(path, tiny_model_path) as stream:
        assert [decode_frame_number(result.rgb) for result in stream] == list(range(5))
    assert "1 repeated colour frame" in str(stream.summary)


@pytest.mark.parametrize("name", ["walk #1?.db3", "100%20.DB3"])
def test_recording_accepts_uri_characters_in_file_name(name, sdk_recording, tmp_path):
    assert len(list(Recording(shutil.copy(sdk_recording, tmp_path / name)).frames())) == 60


def test_recording_reads_scale_calibration_and_timestamps(sdk_recording):
    frame = list(Recording(sdk_recording).frames())[3]
    assert (frame.depth_scale, frame.timestamp, frame.skew) == pytest.approx((0.0001, 1.1, 0))
    assert frame.clock == "hardware_clock"
    assert_same_rig(frame.rig, SMALL_RIG)


@pytest.mark.parametrize(
    ("name", "conversion"),
    [
        ("bgr8", cv2.COLOR_RGB2BGR),
        ("rgba8", cv2.COLOR_RGB2RGBA),
        ("bgra8", cv2.COLOR_RGB2BGRA),
        ("yuyv", cv2.COLOR_RGB2YUV_YUY2),
        ("uyvy", cv2.COLOR_RGB2YUV_UYVY),
    ],
)
def test_recording_converts_colour_formats_to_rgb(name, conversion, tmp_path):
    rgb = np.full((48, 64, 3), (200, 90, 30), np.uint8)
    pushes = synchronise_pairs([(cv2.cvtColor(rgb, conversion), PAIRS[0][1])])
    (frame,) = Recording(record_with_sdk(tmp_path / "colour.db3", SMALL_RIG, pushes, colour_format=name)).frames()
    np.testing.assert_allclose(frame.rgb, rgb, atol=2)


def test_recording_yields_each_colour_frame_despite_gaps(tiny_model_path, tmp_path):
    missing_indices = {"color": range(3, 6), "depth": range(20, 40)}
    pushes = [push for push in synchronise_pairs(PAIRS) if push[2] not in missing_indices[push[0]]]
    with SaliencyStream(record_with_sdk(tmp_path / "gaps.db3", SMALL_RIG, pushes), tiny_model_path) as stream:
        results = {decode_frame_number(result.rgb): result for result in stream}
    assert list(results) == [0, 1, 2, *range(6, 60)]
    assert [index for index, result in results.items() if not result.depth.any()] == list(range(24, 36))
    assert results[22].skew == pytest.approx(0.1)
    assert (stream.summary.frames, stream.summary.without_depth) == (57, 12)


@pytest.mark.integration
def test_stream_stops_early_repeatedly(sdk_recording, tiny_model_path):
    for count in range(1, 16):
        assert SaliencyStream(sdk_recording, tiny_model_path, frames=count).run().frames == count


@pytest.mark.parametrize(("stream_type", "message"), [("depth", "no colour"), ("color", "no depth")])
def test_recording_rejects_single_stream(stream_type, message, tmp_path):
    path = record_with_sdk(
        tmp_path / "half.db3", SMALL_RIG, [push for push in synchronise_pairs(PAIRS[:5]) if push[0] == stream_type]
    )
    with pytest.raises(SaliencyError, match=message):
        list(Recording(path).frames())


@pytest.mark.parametrize("name", ["sdk-2.56.5.bag", "sdk-2.58.1.db3"])
@pytest.mark.parametrize(
    ("fraction", "message"), [(0, "is empty"), (0.5, "truncated.*copy it again"), (0.9999, "truncated")]
)
def test_recording_rejects_truncated_file(name, fraction, message, root, tmp_path):
    data = (root / "tests/fixtures" / name).read_bytes()
    (tmp_path / name).write_bytes(data[: int(fraction * len(data))])
    with pytest.raises(SaliencyError, match=message):
        Recording(tmp_path / name)


def test_recording_suggests_reindex_for_unindexed_bag(root, tmp_path):
    data = (root / "tests/fixtures/sdk-2.56.5.bag").read_bytes()
    (tmp_path / "open.bag").write_bytes(re.sub(rb"(?s)index_pos=.{8}", b"index_pos=" + bytes(8), data))
    with pytest.raises(SaliencyError, match=r"unindexed.*rosbag reindex"):
        Recording(tmp_path / "open.bag")


def test_stream_command_keeps_masks_before_corrupt_message(sdk_recording, tiny_model_path, command, tmp_path):
    path = tmp_path / "broken.db3"
    path.write_bytes(sdk_recording.read_bytes())
    with closing(sqlite3.connect(path)) as database, database:
        images = database.execute("SELECT id FROM messages WHERE length(data) > 2000 ORDER BY id").fetchall()
        database.execute("UPDATE messages SET data = substr(data, 1, 40) WHERE id = ?", images[len(images) // 2])
    status, output = command("stream", "--bag", path, "--model", tiny_model_path, "--masks", "masks")
    assert (status, len(list(tmp_path.glob("masks/*.png")))) == (1, 30)
    assert "is unreadable after 30 of its 60" in output


def test_recording_yields_frames_before_zeroed_pages(sdk_recording, tmp_path):
    data = bytearray(sdk_recording.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 100_000] = bytes(100_000)
    (tmp_path / "zeroed.db3").write_bytes(data)
    frames = []
    with pytest.raises(SaliencyError, match="is unreadable"):
        frames.extend(Recording(tmp_path / "zeroed.db3").frames())
    assert len(frames) > 20
    assert_numbered(frames[:20], range(20))


@pytest.mark.integration
def test_stream_segments_office_bag(office_bag):
    (result,) = SaliencyStream(office_bag)
    assert result.skew == pytest.approx(0.102, abs=0.001)
    assert 0.02 < result.saliency.mean() / 255 < 0.4


@pytest.mark.integration
def test_stream_masks_agree_for_raw_and_aligned_input(recordings, tmp_path):
    raw = SaliencyStream(record_pointing(recordings, tmp_path / "pointing.db3"))
    pairs = list(zip(raw, SaliencyStream(recordings / "pointing"), strict=True))
    assert len(pairs) == 76
    assert min(compute_iou(actual.saliency, expected.saliency) for actual, expected in pairs) > 0.8
    assert all(result.saliency[110, 300] > 200 and result.saliency[100, 560] < 20 for result, _ in pairs)  # chest, wall
