import struct

import numpy as np
import pytest

from helpers.frames import create_numbered_pair
from rgbd_saliency.benchmarks.ros_bag import encode_rvl
from rgbd_saliency.stream.sources.bags.rvl import decode_rvl


def decode_bytes(data):
    return decode_rvl(np.frombuffer(b"\0" + data, np.uint8)[1:])  # a message's data is not aligned


def test_decode_rvl_reads_stream_derived_from_specification():
    # 2 zeros, 2 readings, +100 (zigzag 200 is octal 310, so 8 9 3), -1 (zigzag 1), 2 zeros, 0 readings.
    assert decode_bytes(struct.pack("<3I", 3, 2, 0x22893120)).tolist() == [[0, 0, 100], [99, 0, 0]]


@pytest.mark.parametrize("hole_fraction", [0, 0.3, 1])
def test_decode_rvl_inverts_encode_rvl(hole_fraction):
    rng = np.random.default_rng(0)
    depth = rng.choice(np.uint16([1, 2, 900, 32768, 65535]), (37, 53)) * (rng.random((37, 53)) >= hole_fraction)
    np.testing.assert_array_equal(decode_bytes(encode_rvl(depth)), depth, strict=True)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        encode_rvl(create_numbered_pair(0)[1])[:-4],
        struct.pack("<3I", 3, 1, 0x22893120),
        struct.pack("<3I", 3, 2, 0),
        struct.pack("<3I", 30_000, 30_000, 0),
        struct.pack("<2I", 3, 2) + b"\xff" * 40,
    ],
    ids=["empty", "truncated", "run past the end", "empty runs", "oversized", "unterminated number"],
)
def test_decode_rvl_rejects_corrupt_data(data):
    with pytest.raises(ValueError, match="RVL"):
        decode_bytes(data)


@pytest.mark.parametrize("encoding", ["16UC1", "32FC1"])
def test_recording_reads_rvl_depth(encoding, bag):
    rgb, depth = create_numbered_pair(0)
    bag.write_image("/cam/color/image_raw", rgb, "rgb8")
    preamble = struct.pack("<iff", 0, 10100, -1009)
    message = bag.create_compressed_image(
        bag.create_header(0, "color"), depth, f"{encoding}; compressedDepth rvl", preamble
    )
    bag.write("/cam/aligned_depth_to_color/image_raw/compressedDepth", 0, message)
    expected = depth if encoding == "16UC1" else np.where(depth, 10100 / (depth + 1009.0), 0)
    np.testing.assert_allclose(bag.replay_frames()[0].depth, expected, rtol=1e-6)
