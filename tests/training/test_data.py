import cv2
import numpy as np
import pytest

from helpers.frames import compute_iou, write_image, write_labelled_scene
from rgbd_saliency.training import data
from rgbd_saliency.training.data import SampleDataset
from rgbd_saliency.training.datasets import find_labelled_pairs


@pytest.mark.integration
def test_samples_depend_only_on_seed_and_index(tmp_path):
    pairs = find_labelled_pairs(write_labelled_scene(tmp_path, 4))
    first, repeated, other = (SampleDataset(pairs, 64, "camera", seed).create_sample(3) for seed in (1, 1, 2))
    np.testing.assert_equal(first, repeated)
    assert not np.array_equal(first[0], other[0])


@pytest.mark.integration
def test_samples_include_empty_depthless_and_dim_cases(tmp_path):
    dataset = SampleDataset(find_labelled_pairs(write_labelled_scene(tmp_path, 4)), 64, "camera", 1)
    samples = [dataset.create_sample(index) for index in range(200)]
    np.testing.assert_equal(samples[3], dataset.create_sample(3))
    assert 2 < sum(not mask.any() for _, _, mask in samples) < 30
    assert 2 < sum(nearness.max() < 0 for _, nearness, _ in samples) < 30
    assert 2 < sum(rgb.mean() < 50 for rgb, _, _ in samples) < 60


@pytest.mark.parametrize("size", [(1, 1), (7, 300), (50, 40)])
@pytest.mark.parametrize(("depth", "mask"), [(0, 0), (65535, 255), (900, 255)])
def test_samples_are_finite_for_degenerate_pairs(size, depth, mask, tmp_path):
    write_image(tmp_path / "RGB/a.png", np.zeros((*size, 3), np.uint8))
    write_image(tmp_path / "depth/a.png", np.full(size, depth, np.uint16))
    write_image(tmp_path / "GT/a.png", np.full(size, mask, np.uint8))
    _, nearness, _ = SampleDataset(find_labelled_pairs(tmp_path), 32, "camera", 0)[range(12)]
    assert ((nearness >= -0.5) & (nearness <= 1)).all()


@pytest.fixture
def red_disc(tmp_path):
    """A pair with a disc that is red, near and salient on a blue wall. Depth has half the resolution."""
    mask = cv2.circle(np.zeros((120, 160), np.uint8), (70, 50), 30, 255, -1)
    write_image(tmp_path / "RGB/a.png", np.dstack([mask, 0 * mask, 255 - mask]))
    write_image(tmp_path / "depth/a.png", np.where(mask[::2, ::2], 700, 2000).astype(np.uint16))
    write_image(tmp_path / "GT/a.png", mask)
    return find_labelled_pairs(tmp_path)


def test_paper_augmentation_crops_and_flips_all_images_together(red_disc):
    rgb, nearness, masks = (tensor.numpy() for tensor in SampleDataset(red_disc, 56, "paper", 0)[range(12)])
    assert compute_iou(rgb[..., :1], masks) > 0.97
    assert compute_iou(255 * nearness, masks) > 0.9
    assert (masks > 127).mean() == pytest.approx(np.pi * 30**2 / (120 * 160) * (8 / 7) ** 2, rel=0.05)
    columns = [np.nonzero(mask)[1].mean() for mask in masks]
    assert min(columns) < 24 < 31 < max(columns)


@pytest.mark.parametrize(
    ("kind", "has_mask", "is_raised"),
    [
        ("photograph", True, True),
        ("pasted", True, True),
        ("pasted flat", True, False),
        ("flat", True, False),
        ("empty", False, False),
    ],
)
def test_camera_sample_kind_has_its_mask_and_depth(kind, has_mask, is_raised, red_disc, monkeypatch):
    monkeypatch.setattr(data, "KIND_PROBABILITIES", {kind: 1})
    _, nearness, masks = (tensor.numpy()[..., 0] for tensor in SampleDataset(red_disc, 48, "camera", 0)[range(7)])
    assert masks.any((1, 2)).tolist() == [has_mask] * 7
    steps = [
        np.median(depth[mask > 127]) - np.median(depth[(cv2.dilate(mask, np.ones((7, 7))) > 127) & (mask == 0)])
        for depth, mask in zip(nearness, masks, strict=True)
        if mask.any()
    ]
    assert (np.median(steps or [0]) > 0.15) == is_raised
