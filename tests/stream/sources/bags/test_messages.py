import struct
from dataclasses import replace

import cv2
import numpy as np
import pytest

from helpers.frames import (
    create_numbered_pair,
)
from rgbd_saliency.stream import SaliencyError

PAIRS = [create_numbered_pair(index) for index in range(12)]
RGB, DEPTH = PAIRS[0]
COLOUR, RAW, ALIGNED = "/cam/color/image_raw", "/cam/depth/image_rect_raw", "/cam/aligned_depth_to_color/image_raw"


def test_decode_pixels_handles_padding_byte_order_and_yuv(bag):
    uniform_rgb = np.full((48, 64, 3), (200, 90, 30), np.uint8)
    bag.write_image(COLOUR, cv2.cvtColor(uniform_rgb, cv2.COLOR_RGB2YUV_YUY2), "yuv422_yuy2")
    padded = bag.create_image(bag.create_header(0, "color"), np.pad(DEPTH, ((0, 0), (0, 3))).astype(">u2"), "16UC1")
    padded.width = 64
    bag.write(ALIGNED, 0, padded)
    (frame,) = bag.replay_frames()
    np.testing.assert_array_equal(frame.depth, DEPTH)
    np.testing.assert_allclose(frame.rgb, uniform_rgb, atol=2)


@pytest.mark.parametrize("image_format", ["png", "rgb8; png compressed bgr8", "rgb8; png compressed rgb8"])
def test_decode_pixels_handles_compressed_channel_order_and_float_depth(image_format, bag):
    header, numerator, offset = bag.create_header(0, "color"), 100 * 101, 1 - 100 * 101 / 10
    bag.write(
        f"{COLOUR}/compressed",
        0,
        bag.create_compressed_image(header, RGB if image_format.endswith("rgb8") else RGB[..., ::-1], image_format),
    )
    inverse = np.where(DEPTH < 3000, numerator / (DEPTH / 1000) + offset, 0).astype(np.uint16)
    depth = bag.create_compressed_image(
        header, inverse, "32FC1; compressedDepth png", struct.pack("<iff", 0, numerator, offset)
    )
    bag.write(f"{ALIGNED}/compressedDepth", 0, depth)
    (frame,) = bag.replay_frames()
    np.testing.assert_array_equal(frame.rgb, RGB)
    np.testing.assert_allclose(frame.depth, np.where(DEPTH < 3000, DEPTH / 1000, 0), atol=0.002)


def test_decode_pixels_rejects_wrong_size(bag):
    bag.write_image(COLOUR, RGB, "rgb8")
    bag.write(ALIGNED, 0, replace(bag.create_image(bag.create_header(0, "color"), DEPTH, "16UC1"), width=32, height=24))
    with pytest.raises(SaliencyError, match="do not match an image of 32x24"):
        bag.replay_frames()
