"""The HCT paper's equations, each against a direct statement of it."""

from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from helpers import slow_maths
from rgbd_saliency.models.hct import (
    DisentangledComplement,
    FeaturePyramid,
    GlobalSelfAttention,
    HierarchicalCrossAttention,
    LocalCrossAttention,
)
from rgbd_saliency.models.layers import Correction
from rgbd_saliency.models.presets import PRESETS, create_network
from rgbd_saliency.training.losses import supervision_loss


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def compute_qkv(modality, tokens):
    return modality.qkv(modality.norm(tokens[0])).chunk(3, -1)


def test_gsa_follows_equations_1_and_2():
    gsa, rgb, depth = GlobalSelfAttention(8, 2), torch.randn(1, 9, 8), torch.randn(1, 9, 8)
    (q_r, k_r, v_r), (q_d, k_d, v_d) = compute_qkv(gsa.rgb, rgb), compute_qkv(gsa.depth, depth)
    expected = (
        rgb + gsa.rgb.output(slow_maths.compute_attention(q_d, k_d, v_r, 2)),
        depth + gsa.depth.output(slow_maths.compute_attention(q_r, k_r, v_d, 2)),
    )
    assert_close(gsa(rgb, depth), expected)


@pytest.mark.parametrize("flat", [0, 1])
def test_gsa_swaps_attention_maps(flat):
    """A modality whose tokens are all equal has a uniform map, so the other one gets the same update everywhere."""
    tokens = [torch.randn(1, 9, 8), torch.randn(1, 9, 8)]
    gsa = GlobalSelfAttention(8, 2)

    def compute_update_spread():
        return (gsa(*tokens)[1 - flat] - tokens[1 - flat]).std(1).max()

    assert compute_update_spread() > 0.01
    tokens[flat] = tokens[flat][:, :1].expand(1, 9, 8)
    assert compute_update_spread() < 1e-6


def test_lca_follows_equations_3_and_4():
    lca, rgb, depth = LocalCrossAttention(8, 2, grid=4, radius=1), torch.randn(1, 16, 8), torch.randn(1, 16, 8)
    (q_r, k_r, v_r), (q_d, k_d, v_d) = compute_qkv(lca.rgb, rgb), compute_qkv(lca.depth, depth)

    def compute_mask(i, j):
        return 0 if abs(i // 4 - j // 4) <= 1 and abs(i % 4 - j % 4) <= 1 else -100

    expected = (
        rgb + lca.rgb.output(slow_maths.compute_attention(q_r, k_d, v_d, 2, mask=compute_mask)),
        depth + lca.depth.output(slow_maths.compute_attention(q_d, k_r, v_r, 2, mask=compute_mask)),
    )
    assert_close(lca(rgb, depth), expected)


def find_affected_positions(attention):
    """The colour positions that change when depth changes at row 2, column 4 of a 5x5 map."""
    rgb, depth = torch.randn(2, 1, 25, attention.rgb.norm.weight.numel())
    changed = depth.clone()
    changed[0, 2 * 5 + 4] = torch.randn(depth.shape[-1])
    return (attention(rgb, changed)[0] != attention(rgb, depth)[0]).any(-1).reshape(5, 5)


def test_lca_ignores_high_scoring_tokens_outside_window():
    lca = LocalCrossAttention(64, 1, grid=5, radius=1)
    window = torch.zeros(5, 5, dtype=torch.bool)
    window[1:4, 3:] = True
    assert find_affected_positions(lca).equal(window)
    for modality in (lca.rgb, lca.depth):
        modality.qkv.weight *= 4
    assert not find_affected_positions(lca)[~window].any()


def test_hca_applies_gsa_then_lca():
    hca, rgb, depth = HierarchicalCrossAttention(8, 2, 5, 1), torch.randn(1, 8, 5, 5), torch.randn(1, 8, 5, 5)
    expected = hca.lca(*hca.gsa(rgb.flatten(2).mT, depth.flatten(2).mT))
    assert_close([modality.flatten(2).mT for modality in hca(rgb, depth)], list(expected))


def test_hca_ablations_omit_attention_steps():
    rgb, depth = torch.randn(2, 1, 8, 5, 5)
    assert_close(HierarchicalCrossAttention(8, 2, 5, 1, "none")(rgb, depth), (rgb, depth))
    (base,) = HierarchicalCrossAttention(8, 2, 5, 1, "global").children()
    assert find_affected_positions(base).all()


@pytest.mark.parametrize(("favours_deep", "deep_widths"), [(True, (384, 128, 64)), (False, (64, 64, 64))])
def test_pyramid_concatenates_deep_and_shallow_features_in_its_ratios(favours_deep, deep_widths):
    pyramid = FeaturePyramid([64, 64, 64], [64, 64, 64], 3, favours_deep).eval()
    deepest, shallower = torch.randn(1, 384, 2, 2), [torch.randn(1, 64, side, side) for side in (4, 8, 8)]
    levels = pyramid(deepest, shallower)
    assert levels[0] is deepest
    for step, (features, width) in enumerate(zip(shallower, deep_widths, strict=True)):
        deep, lateral = levels[step + 1].split([width, 64], 1)
        assert_close(deep, F.interpolate(pyramid.reductions[step](levels[step]), features.shape[-1], mode="bilinear"))
        assert_close(lateral, pyramid.laterals[step](features))


def test_dcm_follows_equations_7_to_11():
    dcm = DisentangledComplement(6, 4).eval()
    rgb, depth, previous = torch.randn(1, 6, 8, 8), torch.randn(1, 6, 8, 8), torch.randn(1, 1, 4, 4)
    logits = F.interpolate(previous, 8, mode="bilinear")
    a, b, p = dcm.map_rgb(rgb), dcm.map_depth(depth), logits.sigmoid()
    consistent = dcm.guided_consistent(dcm.consistent(a * b + a) * p)
    complement = dcm.guided_complement(dcm.complement((a - b).abs()) * p)
    assert_close(dcm(rgb, depth, previous), logits + dcm.predict(dcm.fuse(consistent + complement)))


def test_correction_predicts_square_of_subpixels_per_pixel():
    correction, features, logits = Correction(3, 2), torch.randn(1, 3, 4, 4), torch.randn(1, 1, 4, 4)
    assert_close(
        correction.correct_logits(logits, features)[0, 0, 2:4, 6:8].flatten(),
        (correction(features) + logits)[0, :, 1, 3],
    )


@pytest.mark.integration
def test_full_network_has_paper_sizes_and_six_losses():
    network = create_network(PRESETS["hct"]).eval()
    assert network.rgb_pyramid.channels == [384, 384 + 64, 128 + 64, 64 + 64]
    assert network.rgb_encoder is not network.depth_encoder
    predictions = network(torch.randn(1, 3, 224, 224), torch.rand(1, 1, 224, 224)).saliency
    assert [prediction.shape[-1] for prediction in predictions] == [14, 14, 14, 28, 56, 224]
    mask = (torch.rand(1, 1, 224, 224) > 0.5).float()
    expected = sum(slow_maths.compute_cross_entropy(logits, mask) for logits in predictions)
    assert_close(supervision_loss("paper", predictions, mask), expected)


def test_ablations_each_add_one_part():
    steps = [("hct-base-ca", {"attention": "none"}), ("hct-hca", {"attention": "hca"})]
    steps += [("hct-hca-fpt", {"fpt": True}), ("hct", {"fusion": "dcm"})]
    config = PRESETS["hct-base"]
    for name, change in steps:
        assert PRESETS[name] == replace(config, **change) != config
        config = PRESETS[name]
