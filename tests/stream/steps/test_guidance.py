import itertools

import cv2
import numpy as np
import pytest

from helpers.frames import compute_iou
from rgbd_saliency.stream import Detector
from rgbd_saliency.stream.sources.demo.scene import Scene
from rgbd_saliency.stream.steps import guidance
from rgbd_saliency.stream.steps.colour import create_network_colour
from rgbd_saliency.support.warp_launch import run_steps, wrap_host_array


@pytest.mark.integration
def test_guidance_improves_boundaries_and_preserves_the_background():
    def extract_boundary(mask):
        inside = (mask > 127).view(np.uint8)
        return 255 * (inside - cv2.erode(inside, np.ones((9, 9), np.uint8)))

    scene, detectors = Scene(848, 480), [Detector(outputs=(), guided=guided) for guided in (False, True)]
    for view in map(scene.render, (20, 21, 22)):
        plain, guided = (detector.predict(view.rgb, view.depth, rig=scene.rig).saliency for detector in detectors)
        expected = extract_boundary(view.true_mask)
        assert compute_iou(extract_boundary(guided), expected) > compute_iou(extract_boundary(plain), expected) + 0.03
        np.testing.assert_array_equal(guided[plain == 0], 0)


@pytest.mark.parametrize("size", [(5, 8), (13, 19), (45, 75), (31, 333)])
def test_guidance_steps_match_joint_bilateral_filter(size):
    random, mean, std = np.random.default_rng(0), np.array([0.4, 0.5, 0.6]), np.array([0.2, 0.3, 0.25])
    saliency, guide = random.random((16, 32), np.float32), random.random((16, 32, 3))
    rgb, levels = random.integers(0, 256, (*size, 3), np.uint8), random.integers(0, 256, size, np.uint8)
    levels[:, 30:130] = 255  # whole blocks that are skipped
    planes, mask = ((guide - mean) / std).transpose(2, 0, 1).astype(np.float32), levels.copy()
    colour = create_network_colour(wrap_host_array(planes), mean, std)
    run_steps(guidance.build_guidance_steps(*map(wrap_host_array, (mask, rgb, saliency)), colour))

    rows, columns = (
        (2 * np.arange(side) + 1) * cells // (2 * side) for side, cells in zip(size, (16, 32), strict=True)
    )
    total, weight_sum = guidance.CENTRE_WEIGHT * levels, guidance.CENTRE_WEIGHT
    for dy, dx in itertools.product(guidance.STRIDE * np.arange(-1, 2), repeat=2):
        taps = np.ix_(np.clip(rows + dy, 0, 15), np.clip(columns + dx, 0, 31))
        weight = (1 + np.square((guide[taps] - rgb / 255) / guidance.COLOUR_SCALE).sum(axis=2)) ** -2
        total, weight_sum = total + weight * 255 * saliency[taps], weight_sum + weight
    is_uncertain = (levels > guidance.CONFIDENT_MARGIN) & (levels < 255 - guidance.CONFIDENT_MARGIN)
    np.testing.assert_allclose(mask, np.where(is_uncertain, total / weight_sum, levels), atol=0.51)
