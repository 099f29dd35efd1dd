import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from helpers.frames import create_numbered_pair
from rgbd_saliency.models.presets import PRESETS, create_network
from rgbd_saliency.stream import Frame
from rgbd_saliency.training.adaptation import fine_tuning
from rgbd_saliency.training.adaptation.sampling import Sample
from rgbd_saliency.training.processes import Process

pytestmark = pytest.mark.integration

CPU = Process(torch.device("cpu"))
MASK = np.pad(np.full((16, 32), 255, np.uint8), 16)


def create_samples():
    """With metric depth, relative depth and none."""
    rgb, depth = create_numbered_pair(0)
    depths = (depth / 1000).astype(np.float32), (depth // 16).astype(np.uint8), None
    return [Sample(str(index), Frame(rgb, depth, 1.0), mask=MASK) for index, depth in enumerate(depths)]


@pytest.fixture
def network():
    torch.manual_seed(0)
    return create_network(replace(PRESETS["hct-nano"], size=64, has_boundaries=True)).eval()


@pytest.mark.parametrize(("deadline", "expected_count"), [(0, 3), (math.inf, 4)])
def test_fine_tuning_changes_saliency_and_keeps_boundaries(deadline, expected_count, network, tmp_path, monkeypatch):
    monkeypatch.setattr(fine_tuning, "MIN_STEP_COUNT", 3)
    monkeypatch.setattr(fine_tuning, "MAX_STEP_COUNT", 4)
    original, inputs = copy.deepcopy(network), [torch.rand_like(zeros) for zeros in network.create_zero_inputs()]
    assert fine_tuning.fine_tune_network(network, create_samples(), deadline, tmp_path, CPU) == expected_count
    before, after = original(*inputs), network(*inputs)
    assert torch.equal(before.boundaries, after.boundaries)
    assert not torch.equal(before.final, after.final)
    assert all(map(torch.equal, original.buffers(), network.buffers()))


def test_replayed_scenes_have_original_maps_as_targets(network, tmp_path):
    torch.nn.init.zeros_(network.predict.weight)  # every logit is then the bias, -2
    batches = fine_tuning.MixedBatches(fine_tuning.write_pairs(create_samples(), tmp_path), network, CPU)
    frame_masks, scene_masks = batches.create_batch(0)[2][..., 0].split(fine_tuning.FRAMES_PER_BATCH)
    assert frame_masks.flatten(1).amax(1).tolist() == [255] * fine_tuning.FRAMES_PER_BATCH
    assert scene_masks.unique().tolist() == [round(255 / (1 + math.exp(2)))]


def test_pairs_repeat_mask_files_and_keep_empty_scenes_empty(tmp_path):
    samples = create_samples()
    samples[0].mask_file, samples[1].mask = tmp_path / "0.png", MASK // 8
    pairs = fine_tuning.write_pairs(samples, tmp_path)
    assert [pair.read()[1].max() for pair in pairs] == [255, 255, 0, 255]
    for pair, sample in zip(pairs[1:], samples, strict=True):
        np.testing.assert_equal(vars(pair.read()[0]), vars(sample.frame))
