from dataclasses import replace

import numpy as np
import pytest

from helpers.frames import (
    SMALL_RIG,
    assert_numbered,
    assert_same_rig,
    create_numbered_pair,
)
from rgbd_saliency.stream import SaliencyError
from rgbd_saliency.stream.sources.demo.scene import create_d435_like_rig

PAIRS = [create_numbered_pair(index) for index in range(12)]
RGB, DEPTH = PAIRS[0]
PLUMB_BOB = replace(SMALL_RIG.colour, distortion="brown_conrady")
COLOUR, RAW, ALIGNED = "/cam/color/image_raw", "/cam/depth/image_rect_raw", "/cam/aligned_depth_to_color/image_raw"


def test_choose_topics_prefers_aligned_depth(bag):
    bag.write_image(COLOUR, RGB, "rgb8")
    bag.write_image(RAW, DEPTH // 2, "16UC1", "depth")
    bag.write_image(ALIGNED, DEPTH, "16UC1")
    bag.write_image("/cam/infra1/image_rect_raw", DEPTH, "mono16", "infra")
    bag.write_image("/cam/infra2/image_rect_raw", RGB[..., 0], "mono8", "infra")
    bag.write_image("/cam/aligned_depth_to_infra1/image_raw", DEPTH, "16UC1", "infra")
    bag.write(f"{COLOUR}/compressed", 0, bag.create_compressed_image(bag.create_header(0, "color"), RGB, "jpeg"))
    empty = bag.create_message("sensor_msgs/CompressedImage", bag.create_header(0, ""), "", np.zeros(0, np.uint8))
    bag.write(f"{COLOUR}/compressedDepth", 0, empty)
    for options in ({}, {"calibration": SMALL_RIG}):  # aligned depth is never aligned again
        (frame,) = bag.replay_frames(**options)
        assert_numbered([frame], [0])
        assert frame.rig is None


def test_choose_topics_selects_by_content(bag):
    bag.write_image("/front/view", RGB[..., ::-1], "bgr8")
    bag.write_image("/front/range", np.where(DEPTH > 3000, np.nan, DEPTH / 1000).astype(np.float32), "32FC1")
    bag.write_info("/front/lens", SMALL_RIG.colour, "color")
    (frame,) = bag.replay_frames()
    np.testing.assert_array_equal(frame.rgb, RGB)
    np.testing.assert_allclose(frame.depth[DEPTH <= 3000], DEPTH[DEPTH <= 3000] / 1000, rtol=1e-6)
    assert (frame.rig, frame.intrinsics) == (None, PLUMB_BOB)


def test_choose_topics_selects_camera_by_either_topic(bag):
    small_rig = create_d435_like_rig(32, 24)
    bag.write_camera(SMALL_RIG, PAIRS[:1], name="left")
    bag.write_camera(small_rig, [create_numbered_pair(7, 32, 24)], name="right")
    with pytest.raises(SaliencyError, match="`colour_topic`: /left/color/image_raw, /right/color/image_raw"):
        bag.replay_frames()
    for topic_options in ({"colour_topic": "/right/color/image_raw"}, {"depth_topic": "right/depth/image_rect_raw"}):
        frames = bag.replay_frames(**topic_options)
        assert_numbered(frames, [7], 32, 24)
        assert_same_rig(frames[0].rig, small_rig)
    with pytest.raises(SaliencyError, match=r"no colour images on /middle.*/left/color/image_raw \(colour\)"):
        bag.replay_frames(colour_topic="/middle")


def test_choose_topics_ignores_depth_of_other_camera(bag):
    bag.write_camera(SMALL_RIG, PAIRS[:1], name="left")
    bag.write_image("/right/color/image_raw", RGB, "rgb8")
    with pytest.raises(SaliencyError, match="no depth frames"):
        bag.replay_frames(colour_topic="/right/color/image_raw")
