import cv2
import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from rgbd_saliency.training.datasets import compute_reciprocal
from rgbd_saliency.training.inputs import convert_to_nearness
from rgbd_saliency.training.scenes.augmentation import Augmenter, compute_nearness, reduce_windows

SIZE = 64


def test_reframing_moves_depth_with_the_mask():
    mask = torch.zeros(16, 1, 72, 72)
    mask[..., 10:40, 5:30] = 1
    planes, inverse_depth = Augmenter(16, SIZE, torch.Generator().manual_seed(0)).reframe(mask, mask + 1)
    assert ((planes > 0.5) == (inverse_depth > 1.5)).float().mean() > 0.995
    assert planes.std(0).max() > 0.4


@pytest.mark.parametrize("seed", range(4))
def test_batched_nearness_matches_streaming_kernels(seed):
    rng = np.random.default_rng(seed)
    metres = cv2.resize(rng.uniform(0.5, 0.52 + 2 * seed, (5, 5)).astype(np.float32), (256, 256))
    metres[rng.random(metres.shape) < 0.2] = 0
    nearness = compute_nearness(torch.from_numpy(compute_reciprocal(metres))[None, None])[0, 0]
    assert np.abs(nearness.numpy() - convert_to_nearness(metres)).mean() < 0.01


def test_window_reduction_matches_pooling():
    images = torch.rand(2, 3, 9, 9, generator=torch.Generator().manual_seed(0))
    assert_close(reduce_windows(images, 2, torch.maximum, 0), F.max_pool2d(images, 5, 1, 2))
    assert_close(reduce_windows(images, 1, torch.add, 0) / 9, F.avg_pool2d(images, 3, 1, 1))


def test_noise_is_bilinear_upsampling_of_normal_samples():
    expected = F.interpolate(torch.randn(2, 1, 5, 5, generator=torch.Generator().manual_seed(0)), SIZE, mode="bilinear")
    assert_close(Augmenter(2, SIZE, torch.Generator().manual_seed(0)).draw_noise(5), expected)


def test_single_samples_have_same_hole_rate_as_batch():
    """A single sample skips the effects that it did not draw, and a batch selects them with masks."""
    generator, count = torch.Generator().manual_seed(0), 200

    def find_holes(batch_size):
        depth = torch.linspace(0.5, 1, 16)[:, None].expand(batch_size, 1, 16, 16)
        inputs = depth.expand(-1, 3, -1, -1), depth, torch.zeros_like(depth), torch.tensor(True)
        return (Augmenter(batch_size, 16, generator).simulate_camera(*inputs)[1] == 0).float()

    single, batched = torch.cat([find_holes(1) for _ in range(count)]), find_holes(count)
    assert 0.1 < single.mean() < 0.4
    assert abs(single.mean() - batched.mean()) < 0.06


def test_pasted_object_is_salient_and_in_front():
    planes, room = torch.zeros(8, 4, 72, 72), torch.zeros(8, 4, SIZE, SIZE)
    planes[:, ::3, 20:50, 20:50] = 1
    augmenter = Augmenter(8, SIZE, torch.Generator().manual_seed(0))
    pasted, inverse_depth = augmenter.paste_objects(planes, 0.5 + planes[:, 3:], room, torch.ones(8, 1, SIZE, SIZE))
    is_salient = pasted[:, 3:] > 0.5
    assert is_salient.flatten(1).any(1).all()
    assert torch.equal(pasted[:, :1] > 0.25, is_salient)
    assert ((inverse_depth > 1) == is_salient).float().mean() > 0.995
