import cv2
import numpy as np
import pytest

from rgbd_saliency.stream.steps.colour import build_colour_steps
from rgbd_saliency.support.warp_launch import run_steps, wrap_host_array


@pytest.mark.parametrize(
    ("shape", "interpolation"),
    [
        ((480, 640), cv2.INTER_AREA),
        ((721, 333), cv2.INTER_AREA),
        ((40, 50), cv2.INTER_LINEAR),
        ((1, 1), cv2.INTER_LINEAR),
    ],
)
def test_colour_steps_resize_and_normalise(shape, interpolation):
    rgb, planes = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8), np.empty((3, 96, 128), np.float32)
    mean, std = (0.4, 0.5, 0.6), (0.2, 0.3, 0.25)
    run_steps(build_colour_steps(wrap_host_array(rgb), wrap_host_array(planes), mean, std))
    expected = (cv2.resize(rgb / np.float32(255), (128, 96), interpolation=interpolation) - mean) / std
    np.testing.assert_allclose(planes.transpose(1, 2, 0), expected, atol=2e-3)
