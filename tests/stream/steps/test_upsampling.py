import cv2
import numpy as np
import pytest

from rgbd_saliency.stream.steps.upsampling import build_upsampling_steps
from rgbd_saliency.support.warp_launch import run_steps, wrap_host_array


@pytest.mark.parametrize("shape", [(480, 640), (37, 1001), (1, 1)])
def test_upsampling_steps_are_bilinear(shape):
    saliency, mask = np.random.default_rng(0).random((64, 48), np.float32), np.empty(shape, np.uint8)
    run_steps(build_upsampling_steps(wrap_host_array(saliency), wrap_host_array(mask)))
    np.testing.assert_allclose(mask, 255 * cv2.resize(saliency, shape[::-1]), atol=0.51)
