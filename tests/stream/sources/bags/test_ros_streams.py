from dataclasses import replace

import cv2
import numpy as np
import pytest

from helpers.frames import (
    SMALL_RIG,
    assert_numbered,
    assert_same_rig,
    compute_iou,
    create_numbered_pair,
    decode_frame_number,
)
from rgbd_saliency.benchmarks.ros_bag import START_SECONDS, RosBag
from rgbd_saliency.calibration import read_calibration, write_calibration
from rgbd_saliency.stream import Excerpt, Recording, SaliencyError, SaliencyStream
from rgbd_saliency.stream.sources.demo.scene import Scene

PAIRS = [create_numbered_pair(index) for index in range(12)]
RGB, DEPTH = PAIRS[0]
PLUMB_BOB = replace(SMALL_RIG.colour, distortion="brown_conrady")
COLOUR, RAW, ALIGNED = "/cam/color/image_raw", "/cam/depth/image_rect_raw", "/cam/aligned_depth_to_color/image_raw"


@pytest.mark.parametrize(
    ("name", "container", "zstd", "file_name"),
    [
        ("walk.bag", "bag", None, ""),
        ("walk.BAG", "bag-lz4", None, ""),
        ("walk #1", "db3", None, ""),
        ("walk", "db3", None, "walk.db3"),
        ("walk", "db3", "FILE", ""),
        ("walk", "db3", "MESSAGE", ""),
        ("walk", "db3", "MESSAGE", "walk.db3"),
        ("walk", "mcap", None, ""),
        ("walk", "mcap", "STORAGE", "walk.mcap"),
    ],
)
def test_recording_reads_node_topics_from_every_container(name, container, zstd, file_name, tmp_path):
    with RosBag(tmp_path / "original", container, zstd) as bag:
        bag.write_camera(SMALL_RIG, PAIRS)
    path = (tmp_path / "original").rename(tmp_path / name)
    if file_name:
        path = next(path.glob(f"*.{container}")).rename(tmp_path / file_name)
    source = Recording(path)
    frames = list(source.frames())
    assert_numbered(frames, range(12))
    assert_same_rig(frames[0].rig, SMALL_RIG)
    assert (source.length, frames[3].clock, frames[3].depth_scale) == (12, "ros_time", 0.001)
    assert (frames[3].timestamp - START_SECONDS, source.frame_period) == pytest.approx((0.1, 1 / 30), abs=1e-5)


@pytest.mark.integration
def test_stream_reads_parts_in_order_without_metadata(tiny_model_path, tmp_path):
    (tmp_path / "walk").mkdir()
    for part in (0, 2, 10):
        with RosBag(tmp_path / f"part{part}", "db3") as bag:
            images = create_numbered_pair(part)
            for topic, image, encoding in zip((COLOUR, ALIGNED), images, ("rgb8", "16UC1"), strict=True):
                bag.write(topic, part, bag.create_image(bag.create_header(part, "color"), image, encoding))
        next(tmp_path.glob(f"part{part}/*.db3")).rename(tmp_path / f"walk/walk_{part}.db3")
    stream = SaliencyStream(tmp_path / "walk", tiny_model_path)
    assert [decode_frame_number(result.rgb) for result in stream] == [0, 2, 10]


@pytest.mark.integration
def test_stream_command_segments_compressed_unaligned_bag(command, tmp_path):
    scene = Scene()
    views = [scene.render(0.5 + index / 30) for index in range(3)]
    with RosBag(tmp_path / "walk", "mcap") as bag:
        bag.write_camera(scene.rig, (view[:2] for view in views), compressed=True)
    status, output = command("stream", "--bag", "walk", "--masks", "masks")
    assert status == 0
    assert "Depth is /camera/depth/image_rect_raw/compressedDepth, aligned here." in output
    for path, view in zip(sorted(tmp_path.glob("masks/*")), views, strict=True):
        assert compute_iou(cv2.imread(str(path), cv2.IMREAD_UNCHANGED), view.true_mask) > 0.8


def test_rgbd_streams_reads_combined_topic(bag):
    for index, (rgb, depth) in enumerate(PAIRS):
        header = bag.create_header(index / 30, "color")
        info = bag.create_camera_info(header, SMALL_RIG.colour)
        images = bag.create_image(header, rgb, "rgb8"), bag.create_image(header, depth, "16UC1")
        bag.write(
            "/cam/rgbd", index / 30, bag.create_message("realsense2_camera_msgs/RGBD", header, info, info, *images)
        )
    assert_numbered(frames := bag.replay_frames(), range(12))
    assert (frames[0].rig, frames[0].intrinsics) == (None, PLUMB_BOB)


def write_raw_pair(bag):
    bag.write_image(COLOUR, RGB, "rgb8")
    bag.write_image(RAW, DEPTH, "16UC1", "depth")
    bag.write_info("/cam/color/camera_info", SMALL_RIG.colour, "color")
    bag.write_info("/cam/depth/camera_info", SMALL_RIG.depth, "depth")


def test_recording_requires_calibration_without_extrinsics(bag):
    write_raw_pair(bag)
    bag.write("/other/extrinsics/depth_to_color", 0, bag.create_extrinsics(SMALL_RIG))
    bag.write_info("/other/color/camera_info", SMALL_RIG.colour, "other")
    with pytest.raises(SaliencyError, match=r"not aligned.*lacks extrinsics.*`calibration`"):
        bag.replay_frames()
    assert bag.replay_frames(calibration=SMALL_RIG)[0].rig == SMALL_RIG


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([], "no image topics"),
        ([(COLOUR, RGB, "rgb8")], "no depth frames"),
        ([(RAW, DEPTH, "16UC1")], "no colour frames"),
        ([(COLOUR, RGB, "rgb8"), (RAW, RGB, "rgb8")], "colourised depth"),
        ([(COLOUR, DEPTH, "bayer_rggb16"), (RAW, DEPTH, "16UC1")], "bayer_rggb16 is unsupported"),
        ([(COLOUR, RGB, "rgb8"), (RAW, DEPTH, "16UC1")], "lacks the colour camera_info"),
        ([(COLOUR, RGB, "rgb8"), (ALIGNED, DEPTH[:, :40], "16UC1")], "same view"),
    ],
)
def test_recording_reports_unusable_topics(images, message, bag):
    for image in images:
        bag.write_image(*image)
    with pytest.raises(SaliencyError, match=message):
        bag.replay_frames()


def test_recording_pairs_by_header_timestamp(bag):
    for index, (rgb, depth) in enumerate(PAIRS):
        bag.write_image(COLOUR, rgb, "rgb8", seconds=index / 30)
        bag.write(
            ALIGNED, index / 30 + 0.4, bag.create_image(bag.create_header(index / 30 + 0.004, "color"), depth, "16UC1")
        )
    assert_numbered(bag.replay_frames(), range(12))


def test_recording_preserves_pairs_but_rejects_time_seek_after_clock_reset(bag):
    for index, (rgb, depth) in enumerate(PAIRS):
        header = bag.create_header(index % 6 / 30, "color")
        bag.write(COLOUR, index / 30, bag.create_image(header, rgb, "rgb8"))
        bag.write(ALIGNED, index / 30 + 0.05, bag.create_image(header, depth, "16UC1"))
    assert_numbered(bag.replay_frames(), range(12))
    assert_numbered(bag.replay_frames(excerpt=Excerpt(7)), range(7, 12))
    with pytest.raises(SaliencyError, match=r"not monotonic.*frame index"):
        bag.replay_frames(excerpt=Excerpt("0.1s"))


def test_recording_reports_frame_index_of_size_change(bag):
    bag.write_camera(SMALL_RIG, [*PAIRS[:2], create_numbered_pair(2, 32, 24)])
    with pytest.raises(SaliencyError, match="frame 2: rgb is 32x24, but its intrinsics are for 64x48"):
        bag.replay_frames()


@pytest.mark.parametrize(("encoding", "unit"), [("16UC1", "millimetres"), ("32FC1", "metres")])
def test_recording_reports_assumed_depth_unit(encoding, unit, bag):
    bag.write_image(COLOUR, RGB, "rgb8")
    bag.write_image(ALIGNED, DEPTH if encoding == "16UC1" else np.float32(DEPTH / 1000), encoding)
    (notice,) = [notice for notice in bag.open_recording().notices if "`depth_scale`" in notice]
    assert f"read as {unit}." in notice
    assert "`depth_scale`" not in " ".join(bag.open_recording(depth_scale=0.001).notices)


@pytest.mark.parametrize(("encoding", "dtype"), [("16UC1", np.uint16), ("32FC1", np.float32)])
@pytest.mark.parametrize(("option_scale", "file_scale"), [(0.0005, None), (None, 0.0005), (0.0005, 0.001)])
def test_recording_applies_depth_scale_to_any_dtype(option_scale, file_scale, encoding, dtype, bag, tmp_path):
    bag.write_image(COLOUR, RGB, "rgb8")
    bag.write_image(ALIGNED, DEPTH.astype(dtype), encoding)
    write_calibration(tmp_path / "rig.json", SMALL_RIG.colour, file_scale)
    (frame,) = bag.replay_frames(depth_scale=option_scale, calibration=read_calibration(tmp_path / "rig.json"))
    metres = frame.depth * (frame.depth_scale if dtype == np.uint16 else 1)
    np.testing.assert_allclose(metres, DEPTH * 0.0005, rtol=1e-6)


def test_recording_rejects_float_millimetres_without_depth_scale(bag):
    bag.write_image(COLOUR, RGB, "rgb8")
    bag.write_image(ALIGNED, DEPTH.astype(np.float32), "32FC1")
    with pytest.raises(SaliencyError, match=r"`depth_scale=0\.001`"):
        bag.replay_frames()
