import numpy as np
import pytest

from rgbd_saliency.calibration.depth import build_sampling_steps, convert_to_metres
from rgbd_saliency.stream.steps.nearness import HOLE, build_nearness_steps, create_empty_range
from rgbd_saliency.support.warp_launch import run_steps, wrap_host_array


def compute_nearness(depth, ema_weight=1.0, source_range=None):
    metres, result = np.empty(depth.shape, np.float32), np.empty(depth.shape, np.float32)
    scale, ema_weight = (wrap_host_array(np.array([value], np.float32)) for value in (0.001, ema_weight))
    run_steps(build_sampling_steps(wrap_host_array(depth), scale, wrap_host_array(metres)))
    source_range = create_empty_range("cpu") if source_range is None else source_range
    run_steps(build_nearness_steps(wrap_host_array(metres), ema_weight, source_range, wrap_host_array(result)))
    return result


def create_depth(near=0.5, far=4.0):
    return np.random.default_rng(0).uniform(near, far, (128, 128)).astype(np.float32)


@pytest.mark.parametrize(("near", "far"), [(0.07, 0.3), (0.5, 4.0), (2.0, 20.0)])
def test_nearness_is_inverse_depth_between_percentiles(near, far):
    depth = create_depth(near, far)
    low, high = np.percentile(1 / depth[::2, ::2], [2, 98])
    np.testing.assert_allclose(compute_nearness(depth), np.clip((1 / depth - low) / (high - low), 0, 1), atol=0.02)


def test_nearness_is_robust_to_outliers():
    depth, with_outliers = create_depth(), create_depth()
    with_outliers[0, :20] = 0.01
    assert np.abs(compute_nearness(with_outliers) - compute_nearness(depth))[1:].max() < 0.05


def test_nearness_does_not_amplify_noise_on_a_plane():
    assert compute_nearness(create_depth(1.98, 2.02)).max() < 0.15


@pytest.mark.parametrize("invalid", [np.uint16(0), np.uint16(65535), *np.float32([0, -1, np.nan, np.inf])])
def test_nearness_marks_invalid_readings_as_holes(invalid):
    depth = np.full((8, 8), invalid)
    assert (compute_nearness(depth) == HOLE).all()
    assert (convert_to_metres(depth, 0.001) == 0).all()


def test_nearness_is_linear_in_relative_depth():
    ramp = np.tile(np.arange(256, dtype=np.uint8), (4, 1))
    np.testing.assert_allclose(compute_nearness(ramp), np.clip((ramp - 4.5) / 245.0, 0, 1), atol=0.015)


def test_nearness_range_is_an_ema_that_skips_empty_frames():
    source_range = create_empty_range("cpu")
    compute_nearness(create_depth(1, 4), 0.1, source_range)
    first = source_range.numpy().copy()
    np.testing.assert_allclose(first, [[1 / 3.94, 1 / 1.06]], rtol=0.03)
    compute_nearness(np.zeros((8, 8), np.float32), 0.1, source_range)
    np.testing.assert_array_equal(source_range.numpy(), first)
    compute_nearness(create_depth(0.5, 2), 0.1, source_range)
    np.testing.assert_allclose(source_range.numpy(), 1.1 * first, rtol=0.01)
    np.testing.assert_array_equal(compute_nearness(create_depth(), 1.0, source_range), compute_nearness(create_depth()))
