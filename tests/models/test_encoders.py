import argparse
import math
from dataclasses import replace

import pytest
import timm
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from helpers import slow_maths
from helpers.t2t_weights import create_official_tensors
from rgbd_saliency.models.encoders import T2TEncoder, TokenTransformer, unfold_patches
from rgbd_saliency.models.presets import PRESETS
from rgbd_saliency.stream import SaliencyError
from rgbd_saliency.training.start import create_initial_network

SMALL_HCT = replace(PRESETS["hct"], size=32)


@pytest.fixture(scope="module")
def official_tensors():
    return create_official_tensors()


def create_from_weights(content, directory, config=SMALL_HCT):
    torch.save(content, directory / "weights.pth.tar")
    return create_initial_network(config, 0, [], directory / "weights.pth.tar", pretrained=True)


@pytest.mark.integration
def test_t2t_encoders_load_ema_weights_of_official_file(official_tensors, tmp_path):
    averaged = {f"module.{name}": tensor for name, tensor in official_tensors.items()}
    content = {"state_dict": {}, "state_dict_ema": averaged, "args": argparse.Namespace(lr=0.1), "epoch": 309}
    network = create_from_weights(content, tmp_path)
    expected = {name: tensor for name, tensor in official_tensors.items() if not name.startswith("head.")}
    for encoder in (network.rgb_encoder, network.depth_encoder):
        assert_close(encoder.state_dict(), expected, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"blocks.13.mlp.fc2.bias": None}, "no tensor blocks.13.mlp.fc2.bias"),
        ({"blocks.14.norm1.weight": torch.zeros(384)}, "unknown tensor blocks.14"),
        ({"norm.bias": torch.zeros(512)}, r"norm.bias has shape \(512,\)"),
        ({"tokens_to_token.attention1.w": torch.zeros(32, 64)}, "Performer"),
    ],
)
@pytest.mark.integration
def test_encoder_weights_mismatch_is_reported(official_tensors, change, message, tmp_path):
    with pytest.raises(SaliencyError, match=message):
        create_from_weights(
            {name: tensor for name, tensor in (official_tensors | change).items() if tensor is not None}, tmp_path
        )


def test_encoder_weights_with_python_objects_are_rejected(tmp_path):
    with pytest.raises(SaliencyError, match="Python objects"):
        create_from_weights({"state_dict": {}, "directory": tmp_path}, tmp_path)


@pytest.mark.parametrize("name", ["cut.pth", "cut.safetensors"])
@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", b"PK\x03\x04 truncated"])
def test_corrupt_encoder_weights_are_rejected(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SaliencyError, match="is corrupt"):
        create_initial_network(replace(PRESETS["hct-lite"], size=32), 0, [], tmp_path / name, pretrained=True)


@pytest.mark.integration
def test_hct_requires_encoder_weights_unless_pretrained_is_false():
    with pytest.raises(SaliencyError, match=r"T2T_ViTt_14.*`pretrained=False`"):
        create_initial_network(SMALL_HCT, 0, [], None, pretrained=True)


@pytest.mark.integration
def test_vgg_encoders_load_classifier_weights_and_return_stages_3_to_5(tmp_path):
    features = timm.create_model("vgg16", num_classes=0, mlp_ratio=0.01).features
    network = create_from_weights(features.state_dict(prefix="features."), tmp_path, replace(PRESETS["tffm"], size=32))
    image = torch.randn(1, 3, 32, 32)
    for encoder in (network.rgb_encoder, network.depth_encoder):
        assert_close(encoder(image)[1:], [features[:end](image) for end in (16, 23, 30)])


@torch.no_grad()
def test_token_transformer_adds_value_and_scales_by_input_width():
    block, tokens = TokenTransformer(147), 3 * torch.randn(1, 6, 147)
    q, k, v = block.attn.qkv(block.norm1(tokens[0])).chunk(3, -1)
    attended = v + block.attn.proj(slow_maths.compute_attention(q, k, v, scale=147**-0.5))
    assert_close(block(tokens)[0], attended + block.mlp.fc2(F.gelu(block.mlp.fc1(block.norm2(attended)))))


def test_unfold_patches_orders_by_channel_row_column_with_zero_padding():
    image = torch.randn(1, 2, 4, 4)
    assert_close(unfold_patches(image, 3, 2, 1)[0, 1], F.pad(image, [1] * 4)[0, :, 0:3, 2:5].flatten())


@torch.no_grad()
@pytest.mark.integration
def test_t2t_encoder_has_three_maps_and_fixed_position_table():
    encoder = T2TEncoder(224)
    maps = encoder(torch.randn(1, 3, 224, 224))
    assert [tuple(level.shape[1:3]) for level in maps[1:]] == [(64, 56), (64, 28), (384, 14)]
    angle = 100 / 10000 ** (10 / 384)
    assert encoder.pos_embed[0, 100, 10:12].tolist() == pytest.approx([math.sin(angle), math.cos(angle)], abs=1e-4)
    assert (encoder.blocks[0].attn.scale, encoder.blocks[0].norm1.eps) == (64**-0.5, 1e-5)


@torch.no_grad()
@pytest.mark.integration
def test_imagenet_encoder_receives_nearness_as_grey_image():
    encoder, nearness = T2TEncoder(32), torch.rand(1, 1, 32, 32)
    grey = torch.cat([(nearness - mean) / std for mean, std in ((0.485, 0.229), (0.456, 0.224), (0.406, 0.225))], 1)
    assert_close(encoder(nearness), encoder(grey))
