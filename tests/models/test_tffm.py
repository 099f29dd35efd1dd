"""The equations of the TWFEM and TFFM paper, each against a direct statement of it."""

import math
from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from helpers import slow_maths
from rgbd_saliency.models.presets import PRESETS, create_network
from rgbd_saliency.models.tffm import (
    DecoderBlock,
    EfficientAttention,
    Tokens,
    WithinModalityEnhancement,
    detr_positions,
)
from rgbd_saliency.training.losses import supervision_loss

WIDTH, HEADS = 8, 2


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def create_tokens(side):
    return Tokens(torch.randn(1, side * side, WIDTH), detr_positions(side, WIDTH))


def compute_attention(layer, x, x_positions, y, y_positions):
    """Equation 3. Positions go into the query and the key, and not into the value."""
    q, k, v = layer.query(x + x_positions), layer.key(y + y_positions), layer.value(y)
    return layer.output(slow_maths.compute_efficient_attention(q, k, v, HEADS))


def apply_decoder_block(block, x, *others):
    """Equation 2, with y the concatenation of `others`."""
    y, y_positions = torch.cat([other.features[0] for other in others]), torch.cat([o.positions for o in others])
    o, positions = x.features[0], x.positions
    o = block.norms[0](o + compute_attention(block.self_attention, o, positions, o, positions))
    o = block.norms[1](o + compute_attention(block.cross_attention, o, positions, y, y_positions))
    first, _, second = block.feed_forward
    return Tokens(block.norms[2](o + second(first(o).relu()))[None], positions)


def test_efficient_attention_follows_equation_3():
    layer, x, y = EfficientAttention(WIDTH, HEADS), create_tokens(3), create_tokens(4)
    assert_close(layer(x, y)[0], compute_attention(layer, x.features[0], x.positions, y.features[0], y.positions))


def test_decoder_block_follows_equation_2():
    block, x, y = DecoderBlock(WIDTH, HEADS, 16), create_tokens(3), create_tokens(4)
    assert_close(block(x, y), apply_decoder_block(block, x, y))


def test_positions_match_detr():
    table = detr_positions(5, WIDTH)
    for row, column, channel in torch.cartesian_prod(torch.arange(5), torch.arange(5), torch.arange(WIDTH)).tolist():
        coordinate, axis_channel = (row, channel) if channel < WIDTH // 2 else (column, channel - WIDTH // 2)
        angle = (coordinate + 1) / 5 * 2 * math.pi / 10000 ** (2 * (axis_channel // 2) / (WIDTH // 2))
        assert table[row * 5 + column, channel] == pytest.approx(
            (math.sin, math.cos)[axis_channel % 2](angle), abs=1e-5
        )


@pytest.mark.parametrize("kind", ["progressive", "parallel"])
def test_twfem_follows_equations_7_to_10(kind):
    twfem = WithinModalityEnhancement(lambda: DecoderBlock(WIDTH, HEADS, 16), kind)
    (f3, f4, f5), (te3, te4, te5) = (create_tokens(4), create_tokens(2), create_tokens(1)), twfem.blocks
    f5e = apply_decoder_block(te5, f5, f3, f4)
    if kind == "progressive":
        f4e = apply_decoder_block(te4, f4, f3, f5e)
        f3e = apply_decoder_block(te3, f3, f4e, f5e)
    else:
        f4e, f3e = apply_decoder_block(te4, f4, f3, f5), apply_decoder_block(te3, f3, f4, f5)
    assert_close(twfem([f3, f4, f5]), [f3e, f4e, f5e])


@pytest.mark.parametrize("enhancement", ["progressive", "none"])
@pytest.mark.integration
def test_network_follows_equations_4_to_6_11_and_12(enhancement):
    config = replace(PRESETS["tffm"], size=32, width=WIDTH, heads=HEADS, enhancement=enhancement)
    network, rgb, depth = create_network(config).eval(), torch.randn(1, 3, 32, 32), torch.rand(1, 1, 32, 32)

    def compute_scales(encoder, projections, twfem, image):
        maps = [project(level) for project, level in zip(projections, encoder(image)[1:], strict=True)]
        plain = [Tokens(level.flatten(2).mT, detr_positions(level.shape[-1], WIDTH)) for level in maps]
        return twfem(plain) if enhancement == "progressive" else plain

    def convert_scale_to_map(scale, factor=1):
        side = math.isqrt(len(scale.positions))
        return F.interpolate(scale.features.mT.reshape(1, WIDTH, side, side), scale_factor=factor, mode="bilinear")

    colour = compute_scales(network.rgb_encoder, network.rgb_projections, network.rgb_twfem, rgb)
    near = compute_scales(network.depth_encoder, network.depth_projections, network.depth_twfem, depth)
    initial = sum(
        convert_scale_to_map(f3) + convert_scale_to_map(f4, 2) + convert_scale_to_map(f5, 4)
        for f3, f4, f5 in (colour, near)
    )
    expected, fused = [network.initial_classifier(initial)], Tokens(initial.flatten(2).mT, colour[0].positions)
    for block in network.fusion_blocks:
        fused = apply_decoder_block(block, fused, *colour, *near)
        expected.append(network.classifier(convert_scale_to_map(fused)))
    predictions = network(rgb, depth).saliency
    assert len(predictions) == 5
    assert_close(predictions, expected, atol=1e-4, rtol=1e-4)

    mask = (torch.rand(1, 1, 32, 32) > 0.5).float()
    loss = sum(slow_maths.compute_cross_entropy(logits, mask) for logits in predictions)
    assert_close(supervision_loss("paper", predictions, mask), loss)


def test_full_network_has_paper_size():
    with torch.device("meta"):
        network = create_network(PRESETS["tffm"])
    assert round(sum(parameter.numel() for parameter in network.parameters()) / 1e6, 1) == 32.4
    assert network.token_counts == [64 * 64, 32 * 32, 16 * 16]
    assert network.rgb_encoder.channels[1:] == [256, 512, 512]
