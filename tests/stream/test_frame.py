"""The units and array types of a frame's depth."""

import numpy as np
import pytest
import warp as wp

from helpers.frames import SMALL_RIG, create_numbered_pair
from rgbd_saliency.calibration.align import align_depth
from rgbd_saliency.stream import Detector, Frame, GpuImage, SaliencyStream

RGB = np.zeros((480, 640, 3), np.uint8)


def create_depth(value, outlier=0.5):
    depth = np.full((480, 640), value, np.float32)
    depth[:20, :20] = outlier
    return depth


@pytest.mark.parametrize(
    ("value", "options", "expected_metres"),
    [
        (2180, {"depth_scale": 0.001}, 2.18),
        (70, {"depth_scale": 0.001}, 0.07),
        (218, {"depth_scale": 0.01}, 2.18),
        (2.18, {"depth_scale": 0.001}, 2.18),
        (2.18, {}, 2.18),
        (70, {}, 70),
        (2180, {"depth_scale": 1}, 2180),
    ],
)
def test_float_depth_is_converted_to_metres(value, options, expected_metres, tiny_model_path):
    depth = create_depth(value)
    assert Detector(tiny_model_path).predict(RGB, depth, **options).depth[-1, -1] == pytest.approx(expected_metres)
    assert depth[-1, -1] == np.float32(value)


@pytest.mark.parametrize("wrap", [np.asarray, lambda depth: GpuImage(wp.array(depth, device="cpu"))])
def test_float_millimetres_without_scale_are_rejected_despite_small_readings(wrap):
    with pytest.raises(ValueError, match=r"median reading is 2180.*depth_scale=0.001.*depth_scale=1"):
        Frame(RGB, wrap(create_depth(2180)))


def test_float_metres_with_distant_sky_are_accepted():
    depth = create_depth(3)
    depth[:400] = 1000
    np.testing.assert_array_equal(Frame(RGB, depth).depth, depth)


@pytest.mark.parametrize("scale", [1, 0.001])
def test_masked_depth_is_no_reading(scale, tiny_model_path):
    rgb, depth = create_numbered_pair(0)
    masked_depth = np.ma.masked_greater(depth * scale, 2000 * scale)
    filled_depth = masked_depth.filled(0)
    expected = Detector(tiny_model_path).predict(rgb, filled_depth)
    (streamed,) = SaliencyStream([Frame(np.ma.array(rgb), masked_depth)], tiny_model_path)
    for result in (streamed, Detector(tiny_model_path).predict(np.ma.array(rgb), masked_depth)):
        np.testing.assert_array_equal(result.depth == 0, depth > 2000)
        np.testing.assert_array_equal(result.saliency, expected.saliency)
    np.testing.assert_array_equal(align_depth(masked_depth, SMALL_RIG), align_depth(filled_depth, SMALL_RIG))
