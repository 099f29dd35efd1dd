import cv2
import numpy as np
import pytest
import torch

from rgbd_saliency.training.losses import compute_boundary_loss, compute_edge_weights, supervision_loss

DISC = torch.from_numpy(cv2.circle(np.zeros((112, 112), np.float32), (70, 50), 30, 1, -1))[None, None]


@pytest.mark.parametrize("kind", ["paper", "iou", "structure"])
def test_loss_is_near_zero_only_for_correct_map(kind):
    for mask in (DISC, 0 * DISC):
        assert supervision_loss(kind, [40 * mask - 20] * 2, mask) < 0.001
        assert supervision_loss(kind, [40 * DISC.flip(-1) - 20] * 2, mask) > 1


def test_edge_weights_peak_at_mask_outline():
    weights = compute_edge_weights(DISC)[0, 0]
    assert weights[50, 41] > 3 > 1.1 > weights[50, 70]


def test_losses_ignore_pixels_of_zero_weight():
    logits, mask = torch.zeros(1, 1, 8, 8, requires_grad=True), torch.ones(1, 1, 8, 8)
    weights = mask.triu()
    loss = supervision_loss("structure", [logits, logits], mask, weights)
    (loss + compute_boundary_loss(logits, mask, mask, weights)).backward()
    assert torch.equal(logits.grad != 0, weights > 0)
