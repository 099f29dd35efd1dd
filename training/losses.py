"""The training objectives."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor
from torch.nn import functional as F

from ..models.layers import resize_like

LossKind = Literal["paper", "iou", "structure"]

EARLIER_MAP_WEIGHT = 0.4


def supervision_loss(
    kind: LossKind, predictions: Sequence[Tensor], mask: Tensor, weights: Tensor | None = None
) -> Tensor:
    """`paper` sums the cross-entropy of all maps. The others favour the final map, add its IoU and use `weights`."""
    *earlier, final = (logits.float() for logits in predictions)
    final = resize_like(final, mask)
    if kind == "paper":
        losses = (F.binary_cross_entropy_with_logits(resize_like(logits, mask), mask) for logits in earlier)
        return sum(losses, F.binary_cross_entropy_with_logits(final, mask))
    weights = mask.new_ones(()).expand_as(mask) if weights is None else weights
    loss = _compute_mask_loss(final, mask, weights * compute_edge_weights(mask) if kind == "structure" else weights)
    for logits in earlier:
        # Cross-entropy alone leaves a coarse map soft where it is uncertain, so the next DCM's gate stays open there.
        coarse_mask, coarse_weights = (F.adaptive_avg_pool2d(image, logits.shape[-1]) for image in (mask, weights))
        loss = loss + EARLIER_MAP_WEIGHT * F.binary_cross_entropy_with_logits(logits, coarse_mask, coarse_weights)
    return loss


def compute_boundary_loss(logits: Tensor, mask: Tensor, boundaries: Tensor, weights: Tensor) -> Tensor:
    """Cross-entropy, mostly inside the mask. Boundaries are thin, so their pixels count five times."""
    weights = weights * (0.05 + mask + 4 * boundaries)
    logits = resize_like(logits.float(), mask)
    return F.binary_cross_entropy_with_logits(logits, boundaries, weights, reduction="sum") / (weights.sum() + 1)


def _compute_mask_loss(logits: Tensor, mask: Tensor, weights: Tensor) -> Tensor:
    """Cross-entropy plus one minus the soft IoU, which weighs a small object as much as a large one."""

    def sum_weighted(values: Tensor) -> Tensor:
        return (values * weights).sum((1, 2, 3))

    probability = logits.sigmoid()
    cross_entropy = sum_weighted(F.binary_cross_entropy_with_logits(logits, mask, reduction="none")) / weights.sum(
        (1, 2, 3)
    )
    overlap = sum_weighted(probability * mask)
    union = sum_weighted(probability + mask) - overlap
    # With the conventional value of 1, an empty scene would have no gradient until its map was nearly empty.
    smoothing = 0.002 * mask[0].numel()
    return (cross_entropy + 1 - (overlap + smoothing) / (union + smoothing)).mean()


def compute_edge_weights(mask: Tensor) -> Tensor:
    """From 1 to 6, as a pixel differs from its neighbourhood: the structure loss of Wei et al., AAAI 2020."""
    local_mean = F.avg_pool2d(F.avg_pool2d(mask, 4), 7, 1, 3, count_include_pad=False)
    return 1 + 5 * (resize_like(local_mean, mask) - mask).abs()
