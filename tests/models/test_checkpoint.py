import json
from dataclasses import asdict, replace

import pytest
import torch
from safetensors.torch import save_file
from torch.testing import assert_close

from rgbd_saliency.engines.model_source import find_model_file
from rgbd_saliency.models.checkpoint import load_checkpoint, save_checkpoint
from rgbd_saliency.models.presets import PRESETS, create_network
from rgbd_saliency.stream import SaliencyError

LITE = {"version": 2, "architecture": "hct", "config": asdict(PRESETS["hct-lite"])}


def write_checkpoint(path, header, tensors=None):
    save_file(tensors or {"weight": torch.zeros(1)}, path, header and {"rgbd_saliency": json.dumps(header)})
    return path


@pytest.mark.integration
def test_checkpoint_round_trips_each_shipped_preset(shipped_preset, tmp_path):
    shipped = load_checkpoint(find_model_file(shipped_preset))
    save_checkpoint(shipped, tmp_path / "copy.safetensors")
    copy = load_checkpoint(tmp_path / "copy.safetensors")
    assert (
        copy.config == shipped.config == replace(PRESETS[shipped_preset], has_boundaries=shipped_preset != "hct-dino")
    )
    assert_close(copy.state_dict(), shipped.state_dict(), atol=0, rtol=0)


def test_shipped_weights_fit_size_budgets(root):
    assert sum(path.stat().st_size for path in root.glob("*/shipped/**/*.*")) <= 45e6
    assert sum(parameter.numel() for parameter in create_network(PRESETS["hct-lite"]).parameters()) <= 4e6


@pytest.mark.integration
def test_load_checkpoint_rejects_different_hub_weights(dinov2, tmp_path):
    network = create_network(replace(PRESETS["hct-dino"], size=56))
    network.rgb_encoder.transformer.norm.bias[0] += 1
    save_checkpoint(network, tmp_path / "other.safetensors")
    with pytest.raises(SaliencyError, match="DINOv2 weights that differ"):
        load_checkpoint(tmp_path / "other.safetensors")


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (None, "not a checkpoint"),
        ([2], "not a checkpoint"),
        ({"version": 99}, "Upgrade"),
        (LITE | {"architecture": "unet"}, "unknown architecture"),
        (LITE | {"config": LITE["config"] | {"size": 10**6}}, "size input should be less"),
        (LITE | {"config": LITE["config"] | {"rgb_encoder": "hf-hub:someone/model"}}, "timm has no model"),
        (LITE, "does not match its own configuration"),
    ],
)
def test_load_checkpoint_rejects_invalid_header(header, message, tmp_path):
    with pytest.raises(SaliencyError, match=message):
        load_checkpoint(write_checkpoint(tmp_path / "other.safetensors", header))
